"""Judging members on held-out rows, and turning their losses into weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.learning.calibration import needed_width
from gaussmix.learning.ensemble import FOR_MEANS
from gaussmix.learning.forecasts import Normals
from gaussmix.learning.members.member import Member, normalised
from gaussmix.learning.members.views import View

# The ranked probability score is summed at these distances from the truth, in units of the column's spread.
_DISTANCES = np.geomspace(0.004, 30, 8)
# No one cell counts for more than one of this density, in units of its column's spread.
_SURPRISE = 1e-3
_DENSITY_KEENNESS = 0.7
# A member whose loss is higher by one part in this times √rows has 1/e of the weight.
_KEENNESS = 0.8
# One member is judged, but several are averaged, which takes about this share off the finest ones' loss.
_AVERAGING_GAIN = 0.08
# What the other columns' losses say about a column counts for this many of its own rows.
_BORROWED_ROWS = 60
# Weights below this share of the largest are not worth their time.
_LEAST_WEIGHT = 0.08
_FEWEST_RANKS, _WIDTHS = 10, (0.5, 1.5)
# A width is believed halfway once it rests on this many rows.
_WIDTH_ROWS = 150
# The final average has more members than the one that was judged. Where that was too wide, because its members
# disagreed, the final one is too wide by as much again, less this allowance for chance over √rows.
_CHANCE = 1.0
# Where gaps are selective, one Gaussian starts so many nats ahead.
_PLAIN_LEAD = 4.0


class Losses(NamedTuple):
    """Weighted sums over each column's hidden cells: of the loss, the weight and the log density.

    ``ranks`` has for each numeric column the forecast probability below each hidden cell's two ends, and then the
    forecast's variance in the view's units: (cells, 3).
    """

    errors: Floats
    rows: Floats
    logliks: Floats
    ranks: dict[int, Floats]


class Validation:
    """Held-out rows, copied so that each cell is hidden in one copy, the one that ``turns`` names."""

    def __init__(self, view: View, rows: Floats, weights: Floats, turns: Ints) -> None:
        hidden = (turns == np.arange(turns.max() + 1)[:, None, None]) & ~np.isnan(rows)
        copy, origins = np.nonzero(hidden.any(axis=2))
        self.view, self.rows, self.weights, self.hidden = (
            view,
            rows[origins],
            weights[origins],
            hidden[copy, origins],
        )
        self.masked = view.see(np.where(self.hidden, np.nan, self.rows))

    def losses(self, member: Member) -> Losses:
        parts, losses, logliks = member.parts(self.masked, FOR_MEANS), [], []
        ranks = {}
        for j, hidden in enumerate(self.hidden.T):
            x, weights = self.rows[hidden, j], self.weights[hidden]
            if j in self.view.scales:
                errors, likelihoods, ranks[j] = self._of_numbers(
                    Normals.of(parts, self.view, j, hidden), j, x
                )
            else:
                shares, at = (
                    member.class_probabilities(parts, j, hidden),
                    (np.arange(len(x)), self.view.class_of(j, x)),
                )
                likelihoods = shares[at]
                errors = np.square(shares).sum(axis=1) - 2 * likelihoods + 1
            losses.append(weights @ errors)
            logliks.append(weights @ np.log(likelihoods + _SURPRISE))
        return Losses(np.array(losses), self.weights @ self.hidden, np.array(logliks), ranks)

    def _of_numbers(self, normals: Normals, j: int, x: Floats) -> tuple[Floats, Floats, Floats]:
        """Each cell's ranked probability score, the density in its own narrow interval, and its ranks."""
        column = self.view.columns[j]
        offsets = np.r_[-_DISTANCES, _DISTANCES] * column.spread
        half = np.where(column.is_discrete(x), column.half, _DISTANCES[0] * column.spread)
        points = np.column_stack([x[:, None] + offsets, x - half, x + half])
        below = normals.below(self.view.scales[j].forward(points), len(x))
        below = np.where(points < column.low, 0, np.where(points > column.high, 1, below))
        # Within half a step of the truth, a draw would be rounded to it.
        widths = np.tile(_DISTANCES, 2) * (np.abs(offsets) > column.step / 4)
        width = np.where(np.isin(x, column.spikes), 1, np.minimum(2 * half / column.spread, 1))
        errors, ranks = np.square(below[:, :-2] - (offsets > 0)) @ widths, below[:, -2:]
        densities = np.maximum(ranks[:, 1] - ranks[:, 0], 0) / width
        return errors, densities, np.column_stack([ranks, normals.variances(len(x))])


def column_weights(tried: Sequence[Losses], sizes: Sequence[int], related: list[int]) -> Floats:
    """(columns, recipes), for recipes with these numbers of components."""
    losses, rows = np.array([own.errors for own in tried]).T, tried[0].rows
    # Differences between losses that are all tiny mean nothing.
    logs = np.log(losses + 1e-3 * (rows[:, None] + 1)) - _AVERAGING_GAIN * np.divide(sizes, max(sizes)) ** 0.5
    excess = logs - logs.min(axis=1, keepdims=True)
    if related:
        # Answers about related columns agree only if they come from the same members.
        excess[related] = excess[related].mean(axis=0)
    overall = rows @ np.minimum(excess, 0.3) / max(rows.sum(), 1e-9)
    evidence = rows[:, None] + _BORROWED_ROWS
    blended = (rows[:, None] * excess + _BORROWED_ROWS * overall) / evidence
    return normalised(-_KEENNESS * np.sqrt(evidence) * blended)


def density_weights(tried: Sequence[Losses]) -> Floats:
    """(recipes,), by the log density of the hidden cells."""
    logliks = np.array([[own.logliks.sum() for own in tried]])
    found: Floats = normalised(logliks * _DENSITY_KEENNESS / np.sqrt(tried[0].rows.sum() + 1))[0]
    return found


def plain_first(tried: Sequence[Losses], shares: Floats, plain: Mask) -> Floats:
    """(recipes,), by the log density of the hidden cells, of which each column's count for a share.

    The cells that were seen say little of a trend beyond them, so the ``plain`` recipes lead until they are refuted.
    """
    logliks = np.array([own.logliks @ shares for own in tried])
    found: Floats = normalised((logliks + _PLAIN_LEAD * plain)[None])[0]
    return found


def widths(
    tried: Sequence[Losses], weights: Floats, n: int, rng: np.random.Generator
) -> tuple[Floats, Floats]:
    """How wide, in normal scores, each column's averaged 90% interval should have been, as a share of what it was.

    An average of members that are each right about their own doubt is too wide by as much as they disagree.
    Also returns the variance that few of those forecasts exceeded.
    """
    (found, rows), variances = np.zeros((2, len(weights))), np.ones(len(weights))
    for j in tried[0].ranks:
        lower, upper, spreads = np.tensordot(weights[j], [own.ranks[j] for own in tried], 1).T
        if len(lower) >= _FEWEST_RANKS:
            variances[j] = np.quantile(spreads, 0.9)
            ranks = lower + rng.random(len(lower)) * (upper - lower)
            width = needed_width(ranks, np.ones(len(ranks)))
            found[j], rows[j] = np.log(np.clip(width, *_WIDTHS)), len(ranks)
    # The columns share their rows, so together they know little more than one does.
    # Members of n rows are too sure of themselves by about 1 / √n, unless the held-out rows show otherwise.
    overall = (rows @ found / max(rows.sum(), 1) * rows.max() + _WIDTH_ROWS / n**0.5) / (
        rows.max() + _WIDTH_ROWS
    )
    logs = (rows * found + _WIDTH_ROWS * overall) / (rows + _WIDTH_ROWS)
    return np.exp(np.clip(logs + np.minimum(logs + _CHANCE / n**0.5, 0), *np.log(_WIDTHS))), variances


def pruned(weights: Floats) -> Floats:
    kept = weights * (weights >= _LEAST_WEIGHT * weights.max(axis=-1, keepdims=True))
    return np.asarray(kept / kept.sum(axis=-1, keepdims=True))
