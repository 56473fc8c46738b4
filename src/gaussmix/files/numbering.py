"""The levels of a file's categorical columns, found in its one reading."""

import math
import re
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from gaussmix._types import Floats, Rows
from gaussmix.data.levels import Cells, Level, Levels, Tally
from gaussmix.files.numbers import Style
from gaussmix.files.table import Batch, Table, is_numeric

# A leading zero or more digits than a float holds make a code, which must stay as it is spelt.
_CODE = re.compile(r"0\d|.*\d{16}")


class Numbering:
    """Levels are numbered as they first come, and those numbers are put in order once all are known."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._tallies: dict[int, Tally] = {}
        self._meanings: dict[int, list[Any]] = {}

    def see(self, batch: Batch, position: int, weights: Floats | None) -> Rows:
        """Return one column's provisional numbers."""
        label, stored = self._table.column_label(position), batch.labels(position)
        if pa.types.is_nested(stored.type):
            raise ValueError(f"{self._table.label}, {label} holds {stored.type}, not labels. Leave it out.")
        cells = Cells.of_arrow(
            self._table.notation.without_codes(stored) if is_numeric(stored.type) else stored
        )
        earlier = self._tallies.get(position, Tally(label, Counter()))
        tally = self._tallies[position] = earlier + Tally.of(cells, label, weights)
        return cells.coded(list(tally.counts), label)

    def levels(self, positions: list[int]) -> Levels:
        """Those of these columns, by their place in the list, once every row has been seen."""
        levels = {}
        for place, j in enumerate(positions):
            if tally := self._tallies.get(j):
                self._meanings[j], counts = self._meant(list(tally.counts)), Counter[Level]()
                for level, count in zip(self._meanings[j], tally.counts.values(), strict=True):
                    counts += Counter({} if level is None else {level: count})
                levels[place] = Tally(tally.label, counts, tally.gaps).levels()
        return levels

    def _meant(self, spellings: list[Any]) -> list[Any]:
        """Typed text stands for numbers if all of it does, so that 1 and 1.0 are one level, but "3+" is no error."""
        table = self._table
        if table.n_rows is not None or not all(isinstance(s, str) and not _CODE.match(s) for s in spellings):
            return spellings
        parsed = table.notation.parse(pa.chunked_array([spellings], pa.string()), Style())
        if parsed is None or parsed.null_count == len(parsed):
            return spellings
        numbers = [
            None if n is None or math.isnan(n) else n
            for n in table.notation.without_codes(parsed).to_pylist()
        ]
        whole = all(n is None or n.is_integer() for n in numbers)
        return [n if n is None or not whole else int(n) for n in numbers]

    def in_order(self, rows: Rows, positions: list[int], levels: Levels) -> Rows:
        """These columns' rows, with the final numbers."""
        rows = rows.copy("K") if levels else rows
        for place, own in levels.items():
            j, numbers = positions[place], np.nan_to_num(rows[:, place], nan=-1).astype(np.intp)
            rows[:, place] = Cells(self._meanings[j], numbers).coded(own, self._tallies[j].label)
        return rows
