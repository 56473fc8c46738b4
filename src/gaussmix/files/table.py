"""What every format opens as: a table that knows its columns and yields its rows in batches."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussmix._types import Ints, Rows
from gaussmix.files.dialect import Dialect
from gaussmix.files.layout import quoted
from gaussmix.files.numbers import AMBIGUOUS, Cells, Notation, is_number, joined

BATCH_CELLS = 1 << 21


class Kind(Enum):
    NUMERIC = "numeric"
    OTHER = "not numeric"
    EMPTY = "empty"  # so far: a later batch may change it
    INDEX = "row labels"


class Table(ABC):
    """Rows of a file, read once from top to bottom unless ``n_rows`` is known.

    Attributes:
        label: The file, as messages call it.
        header: The columns' names as written, or None where the file has none.
        kinds: What each column holds, judged by the rows read so far.
        header_line: Where a typed table has them, or 0.
        paths: The files that each new reading opens.
        notes: What was assumed or skipped so far, a sentence each.
        n_rows: Known only for formats that are cheap to read again.
        is_text: Whether cells arrive as the text that was typed.
        metadata: What a Parquet file says of itself, such as which column is pandas' index.
        place: What the file calls a row's position.
    """

    label: str
    header: tuple[str, ...] | None
    kinds: list[Kind]
    notes: list[str]
    dialect: Dialect
    notation: Notation
    header_line = 0
    paths: Sequence[str] = ()
    n_rows: int | None = None
    is_text = False
    metadata: dict[bytes, bytes] | None = None
    place = "row"

    def __init__(self, label: str, dialect: Dialect) -> None:
        self.label, self.dialect, self.notes = label, dialect, []
        self.notation = Notation(dialect.decimal, dialect.missing)

    @abstractmethod
    def batches(self, positions: Sequence[int] | None = None) -> Iterator[Batch]:
        """Yield at least one batch, with at least these columns' values. None means all, as they were typed."""

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def name(self, position: int) -> str:
        """The column's name, or ``x3`` where the fourth has none."""
        return (self.header[position] if self.header else "") or f"x{position}"

    def names(self) -> list[str]:
        return [self.name(position) for position in range(len(self.kinds))]

    def column_label(self, position: int) -> str:
        named = self.header and self.header[position]
        return f"column {quoted(named) if named else position}"

    def precision(self, positions: Sequence[int]) -> type[np.floating[Any]]:
        """The type that holds these columns exactly."""
        return np.float64

    def arrays(self, positions: Sequence[int]) -> Iterator[Rows]:
        """Yield these columns as numbers, without looking for infinite ones."""
        dtype = self.precision(positions)
        return (batch.convert(positions, dtype) for batch in self.batches(positions))


@dataclass
class Batch:
    """Consecutive rows: the cells of each column by its position, and each row's place in the file."""

    table: Table
    columns: dict[int, Cells]
    places: Ints

    def __len__(self) -> int:
        return len(self.places)

    def slice(self, start: int, stop: int) -> Batch:
        columns = {j: cells[start:stop] for j, cells in self.columns.items()}
        return Batch(self.table, columns, self.places[start:stop])

    def take(self, rows: Ints) -> Batch:
        return Batch(
            self.table, {j: cells.take(rows) for j, cells in self.columns.items()}, self.places[rows]
        )

    def where(self, row: int, position: int) -> str:
        table = self.table
        return f"{table.label}, {table.place} {self.places[row]}, {table.column_label(position)}"

    def numbers(self, positions: Sequence[int], dtype: type[np.floating[Any]] = np.float64) -> Rows:
        """Return these columns as (n, d) finite numbers, with NaN for a gap."""
        rows = self.convert(positions, dtype)
        if np.isinf(rows).any():
            row, column = np.argwhere(np.isinf(rows))[0]
            raise ValueError(
                f"{self.where(row, positions[column])} is infinite. Remove the row, or empty the cell."
            )
        return rows

    def convert(self, positions: Sequence[int], dtype: type[np.floating[Any]]) -> Rows:
        columns = np.empty((len(positions), len(self)), dtype)
        written, typed = [], pa.from_numpy_dtype(dtype)
        for j, position in enumerate(positions):
            if is_text(self.columns[position].type):
                written.append(j)
            else:
                _copy(self._typed(position, typed), columns[j])
        if written and len(written) == len(positions):
            _copy(self._parsed(positions), columns.reshape(-1))
        else:
            for j in written:
                _copy(self._parsed([positions[j]]), columns[j])
        for sentinel in self.table.notation.sentinels:
            columns[columns == sentinel] = np.nan
        return columns.T

    def _typed(self, position: int, wanted: Any) -> Cells:
        cells = self.columns[position]
        if cells.type == wanted:
            return cells
        if not (is_numeric(cells.type) or pa.types.is_boolean(cells.type) or pa.types.is_null(cells.type)):
            raise ValueError(
                f"{self.table.label}, {self.table.column_label(position)} holds {cells.type}, not numbers. "
                "Convert it, or leave it out."
            )
        return cells.cast(wanted, safe=False)

    def _parsed(self, positions: Sequence[int]) -> Cells:
        notation = self.table.notation
        cells = joined(_as_string(self.columns[position]) for position in positions)
        values = notation.parse(cells)
        if values is not None:
            return values
        unreadable = notation.unreadable(cells).to_numpy().reshape(len(positions), -1)
        row, column = np.argwhere(unreadable.T)[0]
        cell = cells[column * len(self) + row].as_py().strip()
        raise ValueError(f"{self.where(row, positions[column])}: {self._complaint(cell, row)}")

    def _complaint(self, cell: str, row: int) -> str:
        if re.match(AMBIGUOUS, cell):
            return (
                f"{cell!r} is ambiguous: it may be {re.sub('[.,]', '', cell)} or {cell.replace(',', '.')}. "
                "Name the decimal mark with --decimal . or --decimal , and the other will separate thousands."
            )
        if is_number(cell):
            return (
                f"{quoted(cell)} does not fit the decimal mark {self.table.notation.decimal or '.'!r}. "
                "Write all numbers one way, or name the mark with --decimal."
            )
        skip = f", --skip-line {self.places[row]} to leave the row out" if self.table.is_text else ""
        return (
            f"{quoted(cell)} is not a number. Correct it, or pass --missing {quoted(cell)} to read it "
            f"as a gap{skip}, or --exclude to leave the column out."
        )


def is_text(arrow_type: Any) -> bool:
    return arrow_type in (pa.string(), pa.large_string(), pa.string_view())


def is_numeric(arrow_type: Any) -> bool:
    return any(test(arrow_type) for test in (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal))


def _as_string(cells: Cells) -> Cells:
    return cells if cells.type == pa.string() else cells.cast(pa.string())


def _copy(values: Cells, out: Rows) -> None:
    start = 0
    for chunk in values.chunks:
        filled = pc.fill_null(chunk, np.nan) if chunk.null_count else chunk
        out[start : start + len(chunk)] = filled.to_numpy()
        start += len(chunk)
