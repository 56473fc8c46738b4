"""``intervals=``: the cells that are known only to lie between two others."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gaussmix._types import Floats
from gaussmix.data import RowBlock
from gaussmix.data.intervals import as_bounds, checked_pairs
from gaussmix.sources.base import Block, Field, Source
from gaussmix.stats import BOUNDS


class Intervals(Field):
    """Each interval's cell in ``values`` gets a plausible number, from which starts and scales are taken."""

    key, option, what = BOUNDS, "intervals", "intervals"

    def __init__(self, intervals: Any) -> None:
        self.asked = checked_pairs(intervals)
        self.makes, self.columns = list(self.asked), [end for ends in self.asked.values() for end in ends]

    def settle(self, numeric: Sequence[str], raw: Source, places: Sequence[int]) -> None:
        self._places = [numeric.index(name) for name in self.makes]
        among_numbers = [place - sum(j < place for j in raw.levels) for place in places]
        self._extent = extent = raw.reduce(partial(_Extent.of, among_numbers, self.makes))
        if len(shared := np.flatnonzero(extent.rough & (extent.least >= extent.most))):
            j = shared[0]
            value = extent.least[j] if np.isfinite(extent.least[j]) else extent.most[j]
            raise ValueError(
                f"Every cell of {self.makes[j]!r} allows the value {value:g}, so "
                "the data say nothing of its spread. Leave that column out."
            )

    def attach(self, rows: RowBlock, cells: Any, start: int) -> RowBlock:
        values, bounds = _bounds(cells, rows, self._places, self.makes, start)
        least, most, rough = self._extent.least, self._extent.most, self._extent.rough.any()
        low, high = bounds[..., 1], bounds[..., 2]
        with np.errstate(invalid="ignore"):
            # An end that is far beyond the data, such as 1e99, is as good as none.
            open_below, open_above = low < least - (most - least), high > most + (most - least)
            middle = np.where(
                open_below, np.minimum(high, most), np.where(open_above, low, low / 2 + high / 2)
            )
        rows.values[:, self._places] = np.where(bounds[..., 0] < 0, values, middle)
        return replace(rows, bounds=bounds) if rough else rows


def with_censored(fields: Sequence[Field], source: Source) -> Sequence[Field]:
    """The fields, with the intervals that an open file has by itself."""
    if not source.censored:
        return fields
    asked: Any = next((field.asked for field in fields if field.key == BOUNDS), {})
    return [*(field for field in fields if field.key != BOUNDS), Intervals(asked | dict(source.censored))]


def _bounds(
    ends: Floats, rows: RowBlock, places: Sequence[int], names: Sequence[str], start: int
) -> tuple[Floats, Floats]:
    """Rows of weight 0 may hold anything."""
    counted = ends if rows.weights is None else np.where(rows.weights[:, None] > 0, ends, np.nan)
    return as_bounds(counted, places, names, start)


@dataclass
class _Extent:
    """For each column: its least high, its greatest low, and whether any cell is an interval."""

    least: Floats
    most: Floats
    rough: Any

    @staticmethod
    def of(columns: Sequence[int], names: Sequence[str], block: Block) -> _Extent:
        ends = block.rows.values[:, columns]
        bounds = _bounds(np.asarray(ends, np.float64), block.rows, range(len(names)), names, block.start)[1]
        column, low, high = bounds.T
        return _Extent(
            high.min(axis=1, initial=np.inf), low.max(axis=1, initial=-np.inf), (column >= 0).any(axis=1)
        )

    def __add__(self, later: _Extent) -> _Extent:
        return _Extent(
            np.minimum(self.least, later.least), np.maximum(self.most, later.most), self.rough | later.rough
        )
