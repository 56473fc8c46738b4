"""Finding wild cells, which only a handful of rows vouch for. The members learn them as gaps."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends.native import NativeBackend
from gaussmix.data import Column
from gaussmix.data.arrays import first_values
from gaussmix.data.clues import FEWEST_ROWS
from gaussmix.engine.batch import Estimate
from gaussmix.learning.ensemble import Ensemble
from gaussmix.learning.members.scales import ValueCounts
from gaussmix.learning.members.training import Recipe, Trainer
from gaussmix.learning.members.views import plain_view

# A handful is this many times the root of the number of rows. More rows that lie apart are a group of their own.
_HANDFUL = 0.4
# A cell is wild beyond this many standard deviations, as the rest of its column measures them.
_WILD = 6.0
# So few rows measure a standard deviation so roughly that the limit is doubled.
_ROUGH_ROWS = 20
# The judging mixture has one component for so many rows and so many more for each coordinate, up to a limit.
_ROWS_A_COMPONENT, _ROWS_A_COORDINATE, _MOST_COMPONENTS = 60, 6, 10
# It is fitted to so many rows, in so many steps.
_MOST_FITTED, _TRIMMING_STEPS = 4000, 4


def without_wild_cells(
    columns: Sequence[Column], rows: Floats, rng: np.random.Generator, backend: NativeBackend
) -> Floats:
    """Rows in random order, with gaps for cells that are far from their column, or from what their row implies."""
    wild = np.column_stack([far_out(column, x) for column, x in zip(columns, rows.T, strict=True)])
    rows = np.where(_unexplained(columns, rows, wild), np.nan, rows)
    return np.where(_unexplained(columns, rows, _off_the_pattern(columns, rows, rng, backend)), np.nan, rows)


def _handful(n: int) -> int:
    return max(FEWEST_ROWS, round(_HANDFUL * math.sqrt(n)))


def far_out(column: Column, x: Floats) -> Mask:
    """A long tail is not wild, so a cell must be far out on the log scale too."""
    ordinary = ~np.isnan(x) & ~np.isin(x, column.spikes)
    wild, values = np.zeros(len(x), bool), x[ordinary]
    if column.levels or (n := len(values)) < 3 * FEWEST_ROWS:
        return wild
    handful = min(_handful(n), n // 4)
    low, middle, high = np.sort(values)[[handful, n // 2, -handful - 1]]
    if low == high:
        return wild
    limit = _WILD * (1 + _ROUGH_ROWS / n) / -ndtri((handful + 0.5) / n)
    half = (high - low) / 2
    top, bottom = middle + limit * max(high - middle, half), middle - limit * max(middle - low, half)
    if high - middle > 1.5 * (middle - low) > 0:
        zero = 0 if low >= 0 else 2 * low - middle
        top = max(top, zero + (middle - zero) * min((high - zero) / (middle - zero), 1e9) ** limit)
    wild[ordinary] = (values > top) | (values < bottom)
    return wild


def _off_the_pattern(
    columns: Sequence[Column], rows: Floats, rng: np.random.Generator, backend: NativeBackend
) -> Mask:
    """Judged by a coarse mixture that is fitted without its least likely rows."""
    wild, n = np.zeros(rows.shape, bool), len(rows)
    numeric = [j for j, column in enumerate(columns) if not column.levels]
    if not numeric or len(columns) < 2 or n < _ROWS_A_COMPONENT:
        return wild
    fitted = np.union1d(np.arange(min(n, _MOST_FITTED)), first_values(rows))
    view = plain_view(columns, rows[fitted], rng, ValueCounts.log_if_skewed)
    d, handful, trimmed = len(view.owners), _handful(n), _handful(len(fitted))
    if not (k := min(n // (_ROWS_A_COMPONENT + _ROWS_A_COORDINATE * d), _MOST_COMPONENTS) or n > 10 * d):
        return wild
    everyone, recipe = Trainer.of(view, rows, np.ones(n), backend), Recipe.of(int(k), 1, len(fitted), d)
    sample = everyone.part(fitted)
    estimate = sample.estimate(recipe, sample.start(recipe.k, rng))
    for _ in range(_TRIMMING_STEPS):
        nearest = sample.part(_by_distance(sample, estimate)[: -2 * trimmed])
        estimate = nearest.step(recipe, estimate, fewest=trimmed + 1)
    suspects = _by_distance(everyone, estimate)[-3 * handful :]
    tails = Ensemble.of(columns, [nearest.member(estimate)]).tail_probabilities(rows[suspects], numeric)
    z = -ndtri(np.nan_to_num(tails, nan=1.0) / 2)
    # Where more than a handful are far out, the tails are heavy or the mixture is too coarse.
    stretch = np.maximum(np.sort(z, axis=0)[-handful - 1] / -ndtri((handful + 0.5) / n / 2), 1)
    wild[suspects[:, None], numeric] = z > _WILD * stretch
    # A column of very few cells has no pattern to judge them by.
    return np.asarray(wild & ((~np.isnan(rows)).sum(axis=0) >= 3 * handful))


def _by_distance(trainer: Trainer, estimate: Estimate) -> Ints:
    """The rows, by their squared distance from their component less its mean. Gaps would change a density's units."""
    scores, d = trainer.scores(estimate, labels=True, fill=True), len(trainer.blur)
    squares = np.zeros(len(scores.labels))
    for c in np.unique(scores.labels):
        own = scores.labels == c
        apart = (scores.filled[own] - estimate.means[0, c]) @ estimate.factors[0, c].reshape(d, d)
        squares[own] = np.einsum("nd,nd->n", apart, apart)
    return np.argsort(squares - (~np.isnan(trainer.seen.points)).sum(axis=1))


def _unexplained(columns: Sequence[Column], rows: Floats, wild: Mask) -> Mask:
    """Cells are not wild if enough of them share a level, and most of that level's rows are like them."""
    wild = wild.copy()
    for j in np.flatnonzero(wild.sum(axis=0) >= FEWEST_ROWS):
        for levels in (x for column, x in zip(columns, rows.T, strict=True) if column.levels):
            for level, count in zip(*np.unique(levels[wild[:, j]], return_counts=True), strict=True):
                if count >= max(FEWEST_ROWS, np.count_nonzero(levels == level) / 2):
                    wild[levels == level, j] = False
    return wild
