"""Judging members on held-out rows, and turning their losses into weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints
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
_KEENNESS = 1.2
# What the other columns' losses say about a column counts for this many of its own rows.
_BORROWED_ROWS = 60
# Weights below this share of the largest are not worth their time.
_LEAST_WEIGHT = 0.08


class Marks(NamedTuple):
    """Weighted sums over the hidden cells: each column's loss and weight, and all their log densities."""

    losses: Floats
    rows: Floats
    loglik: float


class Exam:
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

    def marks(self, member: Member) -> Marks:
        parts, losses, loglik = member.parts(self.masked, FOR_MEANS), [], 0.0
        for j, hidden in enumerate(self.hidden.T):
            x, weights = self.rows[hidden, j], self.weights[hidden]
            if j in self.view.scales:
                errors, likelihoods = self._of_numbers(Normals.of(parts, self.view, j, hidden), j, x)
            else:
                shares, at = (
                    member.class_probabilities(parts, j, hidden),
                    (np.arange(len(x)), self.view.class_of(j, x)),
                )
                likelihoods = shares[at]
                errors = np.square(shares).sum(axis=1) - 2 * likelihoods + 1
            losses.append(weights @ errors)
            loglik += weights @ np.log(likelihoods + _SURPRISE)
        return Marks(np.array(losses), self.weights @ self.hidden, loglik)

    def _of_numbers(self, normals: Normals, j: int, x: Floats) -> tuple[Floats, Floats]:
        """Each cell's ranked probability score, and the probability of its own narrow interval."""
        column = self.view.columns[j]
        offsets = np.r_[-_DISTANCES, _DISTANCES] * column.spread
        half = np.where(column.is_discrete(x), column.half, _DISTANCES[0] * column.spread)
        points = np.column_stack([x[:, None] + offsets, x - half, x + half])
        below = normals.below(self.view.scales[j].forward(points), len(x))
        below = np.where(points < column.low, 0, np.where(points > column.high, 1, below))
        # Within half a step of the truth, a draw would be rounded to it.
        widths = np.tile(_DISTANCES, 2) * (np.abs(offsets) > column.step / 4)
        width = np.where(np.isin(x, column.spikes), 1, np.minimum(2 * half / column.spread, 1))
        return np.square(below[:, :-2] - (offsets > 0)) @ widths, np.maximum(
            below[:, -1] - below[:, -2], 0
        ) / width


def column_weights(marks: Sequence[Marks], related: list[int]) -> Floats:
    """(columns, recipes)."""
    losses, rows = np.array([own.losses for own in marks]).T, marks[0].rows
    # Differences between losses that are all tiny mean nothing.
    logs = np.log(losses + 1e-3 * (rows[:, None] + 1))
    excess = logs - logs.min(axis=1, keepdims=True)
    if related:
        # Answers about related columns agree only if they come from the same members.
        excess[related] = excess[related].mean(axis=0)
    overall = rows @ np.minimum(excess, 0.3) / max(rows.sum(), 1e-9)
    evidence = rows[:, None] + _BORROWED_ROWS
    blended = (rows[:, None] * excess + _BORROWED_ROWS * overall) / evidence
    return normalised(-_KEENNESS * np.sqrt(evidence) * blended)


def density_weights(marks: Sequence[Marks]) -> Floats:
    """(recipes,), by the log density of the hidden cells."""
    logliks = np.array([[own.loglik for own in marks]])
    found: Floats = normalised(logliks * _DENSITY_KEENNESS / np.sqrt(marks[0].rows.sum() + 1))[0]
    return found


def pruned(weights: Floats) -> Floats:
    kept = weights * (weights >= _LEAST_WEIGHT * weights.max(axis=-1, keepdims=True))
    return kept / kept.sum(axis=-1, keepdims=True)
