"""The levels of a file's categorical columns, found in its one reading."""

from collections import Counter
from typing import Any

import numpy as np

from gaussmix._types import Floats, Rows
from gaussmix.data.levels import Level, Levels, Tally, coded
from gaussmix.data.vectors import Cells
from gaussmix.files.columns import LABELS, meant, typed
from gaussmix.files.table import Batch, Table


class Numbering:
    """Levels are numbered as they first come, and those numbers are put in order once all are known."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._tallies: dict[int, Tally] = {}
        self._meanings: dict[int, list[Any]] = {}

    def see(self, batch: Batch, position: int, weights: Floats | None) -> Rows:
        """Return one column's provisional numbers."""
        label, stored = self._table.column_label(position), typed(batch, {position: LABELS})[position]
        try:
            cells = Cells.of(stored)
        except TypeError:
            raise ValueError(
                f"{self._table.label}, {label} holds {stored.type}, not labels. Leave it out."
            ) from None
        earlier = self._tallies.get(position, Tally(label, Counter()))
        tally = self._tallies[position] = earlier + Tally.of(cells, label, weights)
        return coded(cells, list(tally.counts))

    def levels(self, positions: list[int]) -> Levels:
        """Those of these columns, by their place in the list, once every row has been seen."""
        levels = {}
        for place, j in enumerate(positions):
            if tally := self._tallies.get(j):
                self._meanings[j], counts = meant(self._table, list(tally.counts)), Counter[Level]()
                for level, count in zip(self._meanings[j], tally.counts.values(), strict=True):
                    counts += Counter({} if level is None else {level: count})
                levels[place] = Tally(tally.label, counts, tally.gaps, tally.order).levels()
        return levels

    def in_order(self, rows: Rows, positions: list[int], levels: Levels) -> Rows:
        """These columns' rows, with the final numbers."""
        rows = rows.copy("K") if levels else rows
        for place, own in levels.items():
            j, numbers = positions[place], np.nan_to_num(rows[:, place], nan=-1).astype(np.intp)
            rows[:, place] = coded(Cells(self._meanings[j], numbers), own)
        return rows
