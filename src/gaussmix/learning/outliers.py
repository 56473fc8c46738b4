"""An outlier score that has no units, and that ranks rows with different gaps alike.

A density will not do: it adds probabilities of spikes to densities in the columns' units, and it has a place for any
group of rows, however far out. So a row is set beside draws from the model, in two ways, and the worse counts:
how far it lies from the rows near it, and how far into the tails of their columns its cells are.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import logsumexp

from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends.native import NativeBackend
from gaussmix.data import Column
from gaussmix.learning.members.scales import ValueCounts
from gaussmix.learning.members.training import MOST_ENTRIES, Recipe, Trainer
from gaussmix.learning.members.views import plain_view

N_DRAWS = 4000
# On ADBench, finer mixtures give the outliers a place, and coarser ones miss new rows among the old.
_MEMBERS, _COMPONENTS, _STEPS = 4, 16, 4
# Differences below the root of this, in standard deviations, make no row odd.
_BLUR = 2e-3
# A level that is new to a closed column is as odd as a number so many standard deviations out.
_NEW_LEVEL = 5.0
# With less than this chance of a new level, a column is closed.
_OPEN = 0.01
# Rows are compared within so many groups, by their share of gaps.
_GROUPS = 6


class OutlierScore:
    """Call it on (n, columns) rows. ``draws`` are complete rows from the model."""

    def __init__(self, columns: Sequence[Column], draws: Floats) -> None:
        self._columns, self._draws, rng = columns, draws, np.random.default_rng(0)
        self._view = view = plain_view(columns, draws, rng, ValueCounts.raw)
        trainer, d = Trainer.of(view, draws, np.ones(len(draws)), NativeBackend(), _BLUR), len(view.owners)
        recipe = Recipe.of(max(1, min(_COMPONENTS, MOST_ENTRIES // d**2)), _STEPS, len(draws), d)
        self._members = [
            trainer.member(trainer.fit(recipe, rng)) for _ in range(_MEMBERS if recipe.k > 1 else 1)
        ]
        self._sorted = np.sort(draws, axis=0)
        self._complete = self._surprises(draws)
        self._centres, self._spreads = _centres_and_spreads(self._complete)
        self._typical = np.median(_worse((self._complete - self._centres) / self._spreads))

    def __call__(self, rows: Floats) -> Floats:
        new = (rows < 0) & [bool(column.levels) for column in self._columns]
        rows = np.where(new, np.nan, rows)
        gaps, surprises = np.isnan(rows), self._surprises(rows)
        surprises += _NEW_LEVEL**2 / 2 * (new @ [float(c.novel < _OPEN) for c in self._columns])[:, None]
        scores = (surprises - self._centres) / self._spreads
        if (gappy := gaps.any(axis=1)).any():
            costs, centres, spreads = self._allowances
            group = _groups(gaps[gappy])
            scores[gappy] = (surprises[gappy] + gaps[gappy] @ costs - centres[group]) / spreads[group]
        return np.where(gaps.all(axis=1) & ~new.any(axis=1), 0.0, np.arcsinh(_worse(scores) - self._typical))

    def _surprises(self, rows: Floats) -> Floats:
        """(n, 2): minus the mean log density, with numeric gaps at their likeliest, and minus the cells' log tails."""
        seen, local = self._view.see(rows), np.zeros(len(rows))
        numeric = np.isin(self._view.owners, list(self._view.scales))
        gappy = np.flatnonzero(np.isnan(seen.points[:, numeric]).any(axis=1))
        lacking = self._view.see(rows[gappy])
        for member in self._members:
            points = seen.points.copy()
            if len(gappy):
                likeliest = member.log_joint(lacking).argmax(axis=1)
                own = gappy[order := likeliest.argsort(kind="stable")]
                points[own] = np.where(numeric, member.fill(points[own], likeliest[order])[0], points[own])
            local -= logsumexp(member.log_joint(seen._replace(points=points), whole=True), axis=1)
        tails = sum(map(self._log_tails, self._columns, self._sorted.T, rows.T))
        return np.column_stack([local / len(self._members), -tails])

    @staticmethod
    def _log_tails(column: Column, drawn: Floats, x: Floats) -> Floats:
        below, at_most = drawn.searchsorted(x), drawn.searchsorted(x, "right")
        # Each day is beyond all those before it.
        if column.dates:
            counts = np.full(len(x), len(drawn))
        elif column.levels:
            counts = (at_most - below) * max(len(column.levels) / 2, 1)
        else:
            counts = np.minimum(at_most, len(drawn) - below)
        return np.where(np.isnan(x), 0.0, np.log(np.minimum(2 * (counts + 1) / len(drawn), 1)))

    @cached_property
    def _allowances(self) -> tuple[Floats, Floats, Floats]:
        """What a gap in each column takes from the surprises, and their centres and spreads in each group of rows."""
        (n, d), rng = self._draws.shape, np.random.default_rng(0)
        gaps = rng.random((n, d)).argsort(axis=1) < np.ceil((d - 1) * rng.random((n, 1)) ** 2)
        surprises = self._surprises(np.where(gaps, np.nan, self._draws))
        lost = self._complete - surprises
        mean = lost.sum(axis=0) / max(gaps.sum(), 1)
        # Columns with few gaps here keep near the mean.
        costs = mean + np.linalg.solve(
            gaps.T @ gaps.astype(float) + d * np.eye(d), gaps.T @ (lost - gaps.sum(axis=1)[:, None] * mean)
        )
        surprises, groups = surprises + gaps @ costs, _groups(gaps)
        own = [groups == group if group in groups else groups >= 0 for group in range(_GROUPS)]
        centres, spreads = zip(*(_centres_and_spreads(surprises[rows]) for rows in own), strict=True)
        return costs, np.array(centres), np.array(spreads)


def _worse(scores: Floats) -> Floats:
    """A soft maximum, to which a row that is rather odd in both ways adds both."""
    return np.asarray(np.logaddexp(*scores.T))


def _groups(gaps: Mask) -> Ints:
    return np.asarray(np.minimum(_GROUPS * gaps.sum(axis=1) // gaps.shape[1], _GROUPS - 1))


def _centres_and_spreads(surprises: Floats) -> tuple[Floats, Floats]:
    low, middle, high = np.quantile(surprises, [0.25, 0.5, 0.75], axis=0)
    # Rows of a few levels may nearly all score alike. One Gaussian column has a spread of 0.6.
    return middle, np.maximum(high - low, 0.5)
