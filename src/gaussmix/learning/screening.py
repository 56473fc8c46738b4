"""What the members may learn from: each row once, and none of the cells that only a handful of rows vouch for."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends.native import NativeBackend
from gaussmix.data import Column
from gaussmix.data.clues import FEWEST_ROWS
from gaussmix.learning.ensemble import Ensemble
from gaussmix.learning.members.training import Recipe, Trainer
from gaussmix.learning.members.viewing import plain_view

# Equal rows are copies of one if independent cells would give less than this share of their number.
_CHANCE = 0.02
# A handful is this many times the root of the number of rows. More rows that lie apart are a group of their own.
_HANDFUL = 0.4
# A cell is wild beyond this many standard deviations, as the rest of its column measures them.
_WILD = 6.0
# So few rows measure a standard deviation so roughly that the limit is doubled.
_ROUGH_ROWS = 20
# The judging mixture has one component for so many rows and so many more for each coordinate, up to a limit.
_ROWS_A_COMPONENT, _ROWS_A_COORDINATE, _MOST_COMPONENTS = 60, 6, 10
_TRIMMING_STEPS = 4


def distinct(rows: Floats, weights: Floats) -> tuple[Floats, Floats]:
    """Merge copies of a row, such as a join leaves, and add up their weights.

    Where columns have few values, equal rows are different observations, and they stay.
    """
    keys = np.ascontiguousarray(np.where(np.isnan(rows), np.inf, rows + 0.0))
    _, first, which, counts = np.unique(
        keys.view(f"V{8 * rows.shape[1]}").ravel(), return_index=True, return_inverse=True, return_counts=True
    )
    if len(first) == len(rows):
        return rows, weights
    expected = np.full(len(first), float(len(rows)))
    for column in keys[first].T:
        _, places, times = np.unique(column, return_inverse=True, return_counts=True)
        expected *= times[places] / len(first)
    # A few distinct rows cannot show whether their values recur.
    copies = (expected < _CHANCE * counts) & (len(first) >= _ROUGH_ROWS)
    heads = np.where(copies[which], first[which], np.arange(len(rows)))
    kept = np.unique(heads)
    return rows[kept], np.bincount(heads, weights)[kept]


def without_wild_cells(
    columns: Sequence[Column], rows: Floats, rng: np.random.Generator, backend: NativeBackend
) -> Floats:
    """The rows, with gaps for cells that are far from the rest of their column, or from what their row implies."""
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
    view, relations = plain_view(columns, rows, np.ones(n), rng, logs=True)
    d, handful = len(view.owners), _handful(n)
    if not (k := min(n // (_ROWS_A_COMPONENT + _ROWS_A_COORDINATE * d), _MOST_COMPONENTS) or n > 10 * d):
        return wild
    everyone, recipe = Trainer(view, relations, rows, np.ones(n), backend), Recipe.of(int(k), 1, n, d)
    estimate = everyone.start(recipe, 1, rng)
    # Gaps change a density's units, so a row is ranked by its distance from its component.
    for _ in range(_TRIMMING_STEPS):
        ranked: Ints = np.argsort(everyone.remoteness(estimate))
        trimmed = everyone.part(ranked[: -2 * handful])
        estimate = trimmed.improve(estimate, recipe, 1, fewest=handful + 1)
    suspects = np.argsort(everyone.remoteness(estimate))[-3 * handful :]
    tails = Ensemble.of(columns, trimmed.members(estimate)).tail_probabilities(rows[suspects], numeric)
    z = -ndtri(np.nan_to_num(tails, nan=1.0) / 2)
    # Where more than a handful are far out, the tails are heavy or the mixture is too coarse.
    stretch = np.maximum(np.sort(z, axis=0)[-handful - 1] / -ndtri((handful + 0.5) / n / 2), 1)
    wild[suspects[:, None], numeric] = z > _WILD * stretch
    # A column of very few cells has no pattern to judge them by.
    return np.asarray(wild & ((~np.isnan(rows)).sum(axis=0) >= 3 * handful))


def _unexplained(columns: Sequence[Column], rows: Floats, wild: Mask) -> Mask:
    """Cells are not wild if enough of them share a level, and most of that level's rows are like them."""
    wild = wild.copy()
    for j in np.flatnonzero(wild.sum(axis=0) >= FEWEST_ROWS):
        for levels in (x for column, x in zip(columns, rows.T, strict=True) if column.levels):
            for level, count in zip(*np.unique(levels[wild[:, j]], return_counts=True), strict=True):
                if count >= max(FEWEST_ROWS, np.count_nonzero(levels == level) / 2):
                    wild[levels == level, j] = False
    return wild
