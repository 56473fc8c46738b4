"""Values that were measured roughly: with a known error (``error_cov=``), or to within an interval (``intervals=``)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gaussmix._types import Floats, Names
from gaussmix.data import Levels, RowBlock
from gaussmix.data.measured import (
    ErrorColumns,
    as_bounds,
    as_errors,
    checked_pairs,
    require_covariances,
    where_observed,
)
from gaussmix.sources.base import Block, Field, Source
from gaussmix.stats import BOUNDS, ERRORS


class MeasurementErrors(Field):
    key, option, what = ERRORS, "error_cov", "measurement errors"

    def __init__(self, error_cov: Any) -> None:
        self._named = ErrorColumns.of(error_cov)
        self._names: Names = None
        if self._named:
            self.columns, self.asked = self._named.columns, self._named.asked
        else:
            self.given = error_cov.compute() if hasattr(error_cov, "dask") else error_cov

    def settle(self, numeric: Sequence[str], own: Source, levels: Levels) -> None:
        if not numeric:
            raise ValueError(
                "Measurement errors belong to numeric columns, and all of these are categorical."
            )
        self._names = tuple(numeric) if own.names else None
        if not self._named:
            self.given = as_errors(self.given, self._names, len(numeric))

    def attach(self, rows: RowBlock, cells: Any, start: int) -> RowBlock:
        errors = self._named.errors(cells, self._names, rows.values.shape[1]) if self._named else cells
        return replace(rows, errors=where_observed(errors, rows))

    def check(self, source: Source) -> None:
        source.reduce(partial(_checked, self._names))


def _checked(names: Names, block: Block) -> int:
    require_covariances(block.rows.errors, names, block.start)
    return 0


class Intervals(Field):
    """Each interval's cell in ``values`` gets a plausible number, from which starts and scales are taken."""

    key, option, what = BOUNDS, "intervals", "intervals"

    def __init__(self, intervals: Any) -> None:
        self.asked = checked_pairs(intervals)
        self.makes, self.columns = list(self.asked), [end for ends in self.asked.values() for end in ends]

    def settle(self, numeric: Sequence[str], own: Source, levels: Levels) -> None:
        self._places = [numeric.index(name) for name in self.makes]
        highs, lows, rough = map(np.array, zip(*own.reduce(partial(_extent, self.makes)), strict=True))
        least, most = self._least, self._most = highs.min(axis=0), lows.max(axis=0)
        self._is_rough = rough.any()
        if len(shared := np.flatnonzero(rough.any(axis=0) & (least >= most))):
            j = shared[0]
            value = least[j] if np.isfinite(least[j]) else most[j]
            raise ValueError(
                f"Every cell of {self.makes[j]!r} allows the value {value:g}, so "
                "the data say nothing of its spread. Leave that column out."
            )

    def attach(self, rows: RowBlock, cells: Any, start: int) -> RowBlock:
        values, bounds = _bounds(cells, rows, self._places, self.makes, start)
        least, most, low, high = self._least, self._most, bounds[..., 1], bounds[..., 2]
        with np.errstate(invalid="ignore"):
            # An end that is far beyond the data, such as 1e99, is as good as none.
            open_below, open_above = low < least - (most - least), high > most + (most - least)
            middle = np.where(
                open_below, np.minimum(high, most), np.where(open_above, low, low / 2 + high / 2)
            )
        rows.values[:, self._places] = np.where(bounds[..., 0] < 0, values, middle)
        return replace(rows, bounds=bounds) if self._is_rough else rows


def _bounds(
    ends: Floats, rows: RowBlock, places: Sequence[int], names: Sequence[str], start: int
) -> tuple[Floats, Floats]:
    """Rows of weight 0 may hold anything."""
    counted = ends if rows.weights is None else np.where(rows.weights[:, None] > 0, ends, np.nan)
    return as_bounds(counted, places, names, start)


def _extent(names: Sequence[str], block: Block) -> list[tuple[Floats, Floats, Any]]:
    """For each column: its least high, its greatest low, and whether any cell is an interval."""
    column, low, high = _bounds(block.rows.values, block.rows, range(len(names)), names, block.start)[1].T
    return [(high.min(axis=1, initial=np.inf), low.max(axis=1, initial=-np.inf), (column >= 0).any(axis=1))]
