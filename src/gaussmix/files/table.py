"""What every format opens as: a table that knows its columns and yields its rows in batches."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussmix._types import Ints, Rows
from gaussmix.data import positions as find_positions
from gaussmix.data.arrow import is_text
from gaussmix.data.levels import nfc
from gaussmix.errors import InputError, located
from gaussmix.files.dialect import Dialect
from gaussmix.files.numbers import (
    ABOVE,
    ACCOUNTING,
    AMBIGUOUS,
    BELOW,
    BOUND,
    PLAIN_NUMBER,
    STATISTIC,
    TOTAL,
    WITH_UNIT,
    Array,
    Notation,
    Style,
    is_number,
    joined,
    may_mark_gap,
    nulled,
)
from gaussmix.files.records import quoted
from gaussmix.files.streams import LINE_END, Bytes

BATCH_CELLS = 1 << 21
# Under this key, a table's metadata has each column's "label", "values" and "missing", as SPSS keeps them.
CODEBOOK = b"gaussmix.codebook"


class Kind(Enum):
    NUMERIC = auto()
    LABELS = auto()  # text, truth values or categories
    OTHER = auto()  # times or nested values
    EMPTY = auto()  # so far: a later batch may change it
    INDEX = auto()  # the rows' labels, as pandas and R store them


class Table(ABC):
    """Rows of a file, read once from top to bottom unless ``n_rows`` is known.

    Attributes:
        label: The file, as messages call it.
        header: The columns' names as written, or None where the file has none.
        kinds: What each column holds, judged by the rows read so far.
        header_line: Where a typed table has them, or 0.
        paths: The files that each new reading opens.
        notes: What was assumed or skipped so far, a sentence each.
        converted: The columns that have been read as numbers. Only those may come as such in later batches of text.
        n_rows: Known only for formats that are cheap to read again.
        is_text: Whether cells arrive as the text that was typed.
        metadata: What the file says of itself, such as which column is pandas' index, or its value labels.
        place: What the file calls a row's position.
    """

    header: tuple[str, ...] | None
    kinds: list[Kind]
    header_line = 0
    paths: Sequence[str] = ()
    n_rows: int | None = None
    is_text = False
    metadata: dict[bytes, bytes] | None = None
    place = "row"

    def __init__(self, label: str, dialect: Dialect) -> None:
        self.label, self.dialect, self.notes = label, dialect, list[str]()
        self.notation = Notation(dialect.decimal, dialect.gap_marks[None])
        self._own_gaps: dict[str, Notation] = {}
        self.converted: set[int] = set()

    @abstractmethod
    def batches(self, positions: Sequence[int] | None = None) -> Iterator[Batch]:
        """Yield at least one batch, with at least these columns' values. None means all, as they were typed."""

    def close(self) -> None:  # noqa: B027 (a table of several files has each open only while it is read)
        """Release the file."""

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

    def gaps(self, position: int) -> Notation:
        """What marks a gap in this column: the file's words and codes, and any of its own."""
        marks = self.dialect.gap_marks
        if len(marks) == 1:
            return self.notation
        if (name := self.name(position)) not in self._own_gaps:
            own = [
                mark for key in (name, position, position - len(self.kinds)) for mark in marks.get(key, ())
            ]
            self._own_gaps[name] = Notation(None, marks[None] + own) if own else self.notation
        return self._own_gaps[name]

    def check_gap_columns(self) -> None:
        try:
            for column in self.dialect.gap_marks.keys() - {None}:
                find_positions(column, self.names(), len(self.kinds))  # type: ignore[arg-type]
        except ValueError as error:
            raise located(f"{self.label} cannot take that code for a gap", error) from None

    def holds_labels(self, position: int) -> bool:
        return self.kinds[position] is Kind.LABELS

    def precision(self, positions: Sequence[int]) -> type[np.floating[Any]]:
        """The type that holds these columns exactly."""
        return np.float64

    def arrays(self, positions: Sequence[int]) -> Iterator[Rows]:
        """Yield these columns as numbers, without looking for infinite ones."""
        dtype = self.precision(positions)
        return (batch.settled(positions).convert(positions, dtype) for batch in self.batches(positions))


class FileTable(Table):
    """A table in one file, which it takes over."""

    def __init__(self, source: Bytes, dialect: Dialect) -> None:
        super().__init__(source.label, dialect)
        self._source, self.paths = source, [source.path] if source.is_plain_file else []
        self._open()

    @abstractmethod
    def _open(self) -> None:
        """Read as much as shows the ``header`` and the ``kinds``."""

    def close(self) -> None:
        self._source.close()


@dataclass
class Batch:
    """Consecutive rows: the cells of each column by its position, and each row's place in the file.

    Where a column mixes numbers and text, as in a workbook, ``typed`` has the numbers, and nulls
    for the rest. Those cells are never parsed from their spelling. Beside a column that is not text, as
    in an SPSS file, it has the numbers that the cells stand for, and nulls for those declared missing.
    """

    table: Table
    columns: dict[int, Array]
    places: Ints
    typed: dict[int, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.places)

    def slice(self, start: int, stop: int) -> Batch:
        columns, typed = ({j: c[start:stop] for j, c in part.items()} for part in (self.columns, self.typed))
        return Batch(self.table, columns, self.places[start:stop], typed)

    def where(self, row: int, position: int) -> str:
        table = self.table
        return f"{table.label}, {table.place} {self.places[row]}, {table.column_label(position)}"

    def lines(self, row: int) -> list[int]:
        """The lines that a row takes up. Only in a text file can a cell span several."""
        cells = self._texts(row) if self.table.is_text and self.table.place == "line" else []
        breaks = sum(len(LINE_END.findall(cell)) for cell in cells)
        return list(range(self.places[row], self.places[row] + breaks + 1))

    def _texts(self, row: int) -> list[str]:
        return [cells[int(row)].as_py() or "" for cells in self.columns.values() if is_text(cells.type)]

    def numbers(self, positions: Sequence[int], dtype: type[np.floating[Any]] = np.float64) -> Rows:
        """Return these columns as (n, d) finite numbers, with NaN for a gap. They decide the decimal mark."""
        rows = self.settled(positions).convert(positions, dtype)
        if np.isinf(rows).any():
            row, column = np.argwhere(np.isinf(rows))[0]
            raise InputError(
                f"{self.where(row, positions[column])} is infinite. Remove the row, or empty the cell.",
                "If it marks a gap, pass {missing}.",
                missing=str(rows[row, column]),
            )
        return rows

    def labels(self, position: int, any_gap: bool = False) -> Array:
        """A column as categories: trimmed text, or its own type, with nulls for gaps.

        Words such as NA are levels, unless the column is of numbers or ``any_gap`` is set.
        """
        cells, gaps = self.columns[position], self.table.gaps(position)
        if not pa.types.is_dictionary(cells.type):
            return self._labels(cells, position, any_gap, self.typed.get(position))
        # The order of the levels may mean something.
        whole = cells.combine_chunks()
        levels = self._labels(pa.chunked_array([whole.dictionary]), position, any_gap, None)
        cells = levels.take(whole.indices)
        if position in self.typed:
            absent = gaps.without_codes(self.typed[position]).is_null()
            levels = nulled(levels, pc.is_in(levels, cells.filter(absent).unique()))
            cells = nulled(cells, absent)
        levels = levels.drop_null().unique()
        codes = pc.index_in(cells, levels).combine_chunks()
        return pa.chunked_array([pa.DictionaryArray.from_arrays(codes, levels, ordered=whole.type.ordered)])

    def _labels(self, cells: Array, position: int, any_gap: bool, numbers: Array | None) -> Array:
        table, gaps = self.table, self.table.gaps(position)
        if is_numeric(cells.type):
            if numbers is None and not gaps.codes:
                return cells
            return nulled(cells, gaps.without_codes(cells if numbers is None else numbers).is_null())
        if not is_text(cells.type):
            return cells
        cells = _composed(pc.utf8_trim_whitespace(_as_string(cells)) if table.is_text else _as_string(cells))
        if any_gap or table.kinds[position] is Kind.NUMERIC:
            cells = nulled(cells, gaps.blanked(cells).is_null())
            if gaps.codes:
                spelt = table.notation.style(position).plain(cells)
                numbers = pc.if_else(pc.match_substring_regex(spelt, PLAIN_NUMBER), spelt, None).cast("f8")
                cells = nulled(cells, pc.and_(numbers.is_valid(), gaps.without_codes(numbers).is_null()))
        return nulled(cells, pc.is_in(cells, pa.array(sorted(table.notation.no_label | gaps.no_label))))

    def plain(self, position: int) -> Array:
        """A column of text, trimmed, with its numbers in the same digits but with a decimal point."""
        cells, style = pc.utf8_trim_whitespace(self.columns[position]), self.table.notation.style(position)
        if style == Style():
            return cells
        typed = self.typed.get(position)
        return (
            style.plain(cells) if typed is None else pc.if_else(typed.is_valid(), cells, style.plain(cells))
        )

    def settled(self, positions: Sequence[int]) -> Self:
        """Let these columns decide their decimal marks."""
        notation = self.table.notation
        if unsettled := [j for j in notation.unsettled(positions) if is_text(self.columns[j].type)]:
            self.table.notes += notation.settle(unsettled, joined(map(self._text, unsettled)))
        return self

    def convert(self, positions: Sequence[int], dtype: type[np.floating[Any]]) -> Rows:
        self.table.converted.update(positions)
        columns, notation = np.empty((len(positions), len(self)), dtype), self.table.notation
        written: dict[tuple[Style, Notation], list[int]] = {}
        for j, position in enumerate(positions):
            if is_text(self.columns[position].type):
                written.setdefault((notation.style(position), self.table.gaps(position)), []).append(j)
            else:
                _copy(self._stored(position, pa.from_numpy_dtype(dtype)), columns[j])
        for (style, gaps), group in written.items():
            out = columns if len(group) == len(positions) else np.empty((len(group), len(self)), dtype)
            values = self._parsed([positions[j] for j in group], style, gaps)
            _copy(gaps.without_codes(values), out.reshape(-1))
            if out is not columns:
                columns[group] = out
        return columns.T

    def _stored(self, position: int, wanted: Any) -> Array:
        cells = decoded(self.typed.get(position, self.columns[position]))
        if is_numeric(cells.type):
            cells = self.table.gaps(position).without_codes(cells)
        elif not (pa.types.is_boolean(cells.type) or pa.types.is_null(cells.type)):
            raise ValueError(
                f"{self.table.label}, {self.table.column_label(position)} holds {cells.type}, not numbers. "
                "Convert it, or leave it out."
            )
        return cells if cells.type == wanted else cells.cast(wanted, safe=False)

    def _text(self, position: int) -> Array:
        """The cells that must be parsed."""
        cells = _as_string(self.columns[position])
        return nulled(cells, self.typed[position].is_valid()) if position in self.typed else cells

    def _parsed(self, positions: Sequence[int], style: Style, notation: Notation) -> Array:
        cells = joined(map(self._text, positions))
        values = notation.parse(cells, style)
        if values is None:
            unreadable = notation.unreadable(cells, style).to_numpy().reshape(len(positions), -1)
            row, column = np.argwhere(unreadable.T)[0]
            raise self._refusal(cells[column * len(self) + row].as_py().strip(), row, positions[column])
        if self.typed:
            absent = pa.chunked_array([pa.nulls(len(self), pa.float64())])
            chunks = [chunk for j in positions for chunk in self.typed.get(j, absent).chunks]
            values = pc.coalesce(pa.chunked_array(chunks, pa.float64()), values)
        return values

    def _refusal(self, cell: str, row: int, position: int) -> InputError:
        """Say why a cell is no number. A remedy is offered only where following it gives the right fit."""
        table, leave_column = self.table, "Or leave the column out with {exclude}."
        leave_row = ["Or leave the row out with {skip_lines}."] * (table.n_rows is None)
        sums = re.match(STATISTIC, cell) or any(re.match(TOTAL, text) for text in self._texts(row))
        if re.match(AMBIGUOUS, cell):
            problem = f"is ambiguous: it may be {re.sub('[.,]', '', cell)} or {cell.replace(',', '.')}."
            remedies = ["Name the decimal mark with {decimal}, and the other will separate thousands."]
        elif is_number(cell):
            problem = f"does not fit the decimal mark {table.notation.style(position).decimal!r}."
            remedies = ["Write all of its numbers one way.", leave_column]
        elif sums or cell == table.name(position):
            problem = (
                f"is not a number, and this looks like {'a totals row' if sums else 'the header again'}."
            )
            remedies = ["Remove the row.", *leave_row]
        elif table.kinds[position] is Kind.LABELS and may_mark_gap(cell):
            problem = "is not a number, and most of the column is text."
            remedies = [
                "To model it as categories, pass {categorical}.",
                "If the word marks a gap, pass {missing}.",
            ]
            remedies = remedies[: 1 if self._has_several_words(position) else 2]
        elif BOUND.match(cell):
            problem = "is a bound, not a number. Dropping such cells would bias the fit."
            as_limit = "To take them as limits, pass {censored}."
            spelt_out = "Write each limit as a number, as in <0.5, and it can be fitted as one."
            remedies = [as_limit if re.match(f"{BELOW}|{ABOVE}", cell) else spelt_out, leave_column]
        elif re.match(ACCOUNTING, cell):
            problem, remedies = "is not a plain number.", ["If it is negative, put a minus in front instead."]
        elif re.match(WITH_UNIT, cell):
            problem, remedies = "is not a plain number.", ["Write it as one, with no unit.", leave_column]
        else:
            gap = ["If it marks a gap, pass {missing}."] * may_mark_gap(cell)
            problem, remedies = "is not a number.", ["Correct it.", *gap, *leave_row, leave_column]
        return InputError(
            f"{self.where(row, position)}: {quoted(cell)} {problem}",
            *remedies,
            missing=cell,
            skip_lines=self.lines(row),
            **dict.fromkeys(("exclude", "categorical", "censored"), table.name(position)),
        )

    def _has_several_words(self, position: int) -> bool:
        cells, style = self._text(position), self.table.notation.style(position)
        return len(cells.filter(self.table.gaps(position).unreadable(cells, style)).unique()) > 1


def _composed(cells: Array) -> Array:
    """Text with each accent joined to its letter, which Arrow's ``utf8_normalize`` does not do."""
    if not pc.any(pc.invert(pc.string_is_ascii(cells))).as_py():
        return cells
    distinct = pc.unique(cells).drop_null()
    return pa.chunked_array([list(map(nfc, distinct.to_pylist()))], cells.type).take(
        pc.index_in(cells, distinct)
    )


def is_numeric(arrow_type: Any) -> bool:
    return any(test(arrow_type) for test in (pa.types.is_floating, pa.types.is_integer, pa.types.is_decimal))


def kind_of(arrow_type: Any) -> Kind:
    if is_text(arrow_type) or pa.types.is_boolean(arrow_type) or pa.types.is_dictionary(arrow_type):
        return Kind.LABELS
    return Kind.NUMERIC if is_numeric(arrow_type) else Kind.EMPTY if arrow_type == pa.null() else Kind.OTHER


def decoded(cells: Array) -> Array:
    return cells.cast(cells.type.value_type) if pa.types.is_dictionary(cells.type) else cells


def _as_string(cells: Array) -> Array:
    return cells if cells.type == pa.string() else cells.cast(pa.string())


def _copy(values: Array, out: Rows) -> None:
    start = 0
    for chunk in values.chunks:
        filled = pc.fill_null(chunk, np.nan) if chunk.null_count else chunk
        out[start : start + len(chunk)] = filled.to_numpy()
        start += len(chunk)
