"""Columns that say which group each row is in. Unlike categories, they may have any number of values."""

import re
from typing import Any

import numpy as np
import pyarrow as pa

from gaussmix.data.levels import Cells
from gaussmix.files.table import Batch, Kind, Table

# Numbers that have one spelling, so that "007" and "1.10" stay the names that they are.
_WHOLE, _FRACTION = (
    re.compile("0|-?[1-9][0-9]{0,17}"),
    re.compile(r"-?(0|[1-9][0-9]{0,7})\.(0|[0-9]{0,6}[1-9])"),
)


class KeyColumns:
    """Gathers the columns at ``positions`` as a table's batches go by."""

    def __init__(self, table: Table, positions: list[int]) -> None:
        self._table, self.positions = table, positions
        self._parts: dict[int, list[Any]] = {j: [] for j in positions}

    def see(self, batch: Batch) -> None:
        for j, parts in self._parts.items():
            parts.append(pa.table([batch.labels(j)], ["key"]))

    def cells(self) -> list[Cells]:
        return [self._cells(j) for j in self.positions]

    def _cells(self, position: int) -> Cells:
        table = self._table
        try:
            cells = Cells.of_arrow(pa.concat_tables(self._parts[position], promote_options="permissive")[0])
        except pa.ArrowException:
            raise ValueError(
                f"{table.label}, {table.column_label(position)} does not hold single values of one type, "
                "so it cannot name groups. Convert it, or choose another."
            ) from None
        if not table.is_text or table.kinds[position] is not Kind.NUMERIC:
            return cells
        texts = [None if str(text).lower() in table.notation.missing else str(text) for text in cells.values]
        if all(text is None or _WHOLE.fullmatch(text) or _FRACTION.fullmatch(text) for text in texts):
            numbers = [text and (float(text) if "." in text else int(text)) for text in texts]
            merged = Cells.of(np.array([*numbers, None], object))
            return Cells(merged.values, merged.places[cells.places])
        return cells._replace(values=texts)
