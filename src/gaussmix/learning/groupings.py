"""Finding the columns that depend on a level, a code or the calendar in ways that the untuned members miss.

Those members merge rare levels, and take a code or a date for an amount. Rows that share one then share their errors.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.sparse import csc_array

from gaussmix._types import Floats
from gaussmix.data import Column
from gaussmix.data.dates import DAY
from gaussmix.learning.ensemble import FOR_MEANS, Ensemble
from gaussmix.learning.forecasts import LevelForecast
from gaussmix.learning.terms import cycles

# The members give each of so many levels a corner of its own, and can follow a number through so many values.
_FEW_VALUES = 8
# Errors are shared if they correlate within groups by this much, which is 5% of their size, and by so many
# standard errors.
_SHARED, _SURE = 0.1, 4.0
# An error of less than the root of this, in the column's spreads, is not worth mending.
_NEGLIGIBLE = 1e-4


def missed(ensemble: Ensemble, rows: Floats, asked: Sequence[int]) -> dict[int, set[int]]:
    """The ``asked`` columns whose errors in these unseen rows are shared, each with the columns that group them."""
    groupings = [
        (j, groups) for j, column in enumerate(ensemble.columns) for groups in _groups(column, rows[:, j])
    ]
    if not (groupings and asked):
        return {}
    blocks = [_errors(ensemble, rows[block], asked) for block in ensemble.blocks(len(rows), len(asked))]
    errors, seen = np.vstack(blocks), ~np.isnan(rows[:, asked])
    widths = [len(ensemble.columns[j].levels) or 1 for j in asked]
    errors -= seen.repeat(widths, axis=1) * errors.sum(axis=0) / seen.sum(axis=0).clip(1).repeat(widths)

    def by_column(values: Floats) -> Floats:
        return np.add.reduceat(values, np.cumsum(widths) - widths, axis=1)

    squares, found = by_column(np.square(errors)), dict[int, set[int]]()
    variances = squares.sum(axis=0) / seen.sum(axis=0).clip(1) + _NEGLIGIBLE
    for source, groups in groupings:
        places = np.unique(groups, return_inverse=True)[1]
        adding = csc_array((1.0 * ~np.isnan(groups), places, np.arange(len(rows) + 1)))
        sizes, sums = (adding @ seen).clip(1), adding @ squares
        # The products of each two errors in a group, and their variance if the groups meant nothing.
        products = ((by_column(np.square(adding @ errors)) - sums) / sizes).sum(axis=0)
        chance = 2 * (np.abs(np.square(sums) - adding @ np.square(squares)) / np.square(sizes)).sum(axis=0)
        least = np.maximum(_SHARED * variances * (sizes - 1).sum(axis=0), _SURE * np.sqrt(chance))
        for j in set(np.compress(products > least + 1e-9, asked).tolist()) - {source}:
            found.setdefault(j, set()).add(source)
    return found


def _groups(column: Column, x: Floats) -> Iterator[Floats]:
    """Each way in which a column groups the rows, with NaN for a gap."""
    if len(values := np.unique(x[~np.isnan(x)])) <= _FEW_VALUES:
        return
    if column.dates and not column.levels:
        yield x // DAY
        yield from (x % period * parts // period for period, parts in cycles(column, values))
    elif column.levels or column.step >= 1:
        yield x


def _errors(ensemble: Ensemble, rows: Floats, asked: Sequence[int]) -> Floats:
    """Of each cell given the rest of its row: one for a number, one for each level, and 0 for a gap."""
    errors = {j: np.zeros((len(rows), len(ensemble.columns[j].levels) or 1)) for j in asked}
    for j, forecast in ensemble.left_out(rows, asked, FOR_MEANS).items():
        y = rows[seen := ~np.isnan(rows[:, j]), j]
        if isinstance(forecast, LevelForecast):
            errors[j][seen] = (y[:, None] == np.arange(errors[j].shape[1])) - forecast.probabilities
        else:
            errors[j][seen, 0] = np.tanh((y - forecast.mean()) / ensemble.columns[j].spread)
    return np.hstack(list(errors.values()))
