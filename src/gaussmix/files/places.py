"""Where a table's rows stand in its files, so that a row can be named as the user would look it up."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from gaussmix._types import Ints
from gaussmix.files.table import Batch, Table


class Place(NamedTuple):
    """Such as line 12 of a.csv. Rows that came from no file have no ``file``."""

    file: str | None
    unit: str
    number: int


class RowPlaces:
    """The first of each run of consecutive lines. ``reread`` supplies the batches, if ``see`` was not given them.

    Attributes:
        source, columns: The table's label and names.
        weight: The name of the column that gave the weights, if any did.
    """

    def __init__(
        self, table: Table, weight: int | None = None, reread: Callable[[], Iterable[Batch]] = tuple
    ) -> None:
        self.source, self.columns = table.label, table.names()
        self.weight = None if weight is None else table.name(weight)
        self._reread, self._length = reread, 0
        self._starts: list[int] = []
        self._runs: list[tuple[str, str, Ints, Ints]] = []

    def see(self, batch: Batch) -> None:
        if len(batch):
            firsts = np.flatnonzero(np.diff(batch.places, prepend=-1) != 1)
            self._starts.append(self._length)
            self._runs.append((batch.table.label, batch.table.place, firsts, batch.places[firsts]))
            self._length += len(batch)

    def label(self, position: int) -> str:
        """As "12", or "12 of b.csv" among several files."""
        place = self.of(position)
        return f"{place.number}" + ("" if place.file == self.source else f" of {place.file}")

    def of(self, position: int) -> Place:
        """The place of the row at this position among all the rows read."""
        for batch in () if self._length else self._reread():
            self.see(batch)
        which = bisect_right(self._starts, position) - 1
        (file, unit, firsts, numbers), row = self._runs[which], position - self._starts[which]
        run = firsts.searchsorted(row, "right") - 1
        return Place(file, unit, int(numbers[run] + row - firsts[run]))
