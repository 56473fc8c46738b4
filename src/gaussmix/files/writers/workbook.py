"""An xlsx workbook of one sheet. A column that Excel's own types would change is written as text."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gaussmix.data.arrow import is_text
from gaussmix.files.numbers import Array, count
from gaussmix.files.table import is_numeric
from gaussmix.files.writers.base import plain
from gaussmix.files.writers.typed import PYTHON_CELLS, WholeColumns, has_few_digits, without_gaps

MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS = 1_048_576, 16_384, 32_767
_INSTEAD = "Write .csv or .parquet instead."
# Excel takes 1900 for a leap year, and other programs do not.
_FIRST_DAY, _LAST_DAY = datetime(1900, 3, 1), datetime(9999, 12, 31, 23, 59, 59)
_ISO = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[ T][0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?)?$"
_WIDTHS = 11, 40  # of a column, in characters

# How a column is stored. Of those that its batches need, the last in this order serves them all.
_NUMBER, _TRUTH, _DAY, _SECOND, _MILLISECOND, _TEXT = range(6)
_FORMATS = {
    _DAY: "yyyy-mm-dd",
    _SECOND: "yyyy-mm-dd hh:mm:ss",
    _MILLISECOND: "yyyy-mm-dd hh:mm:ss.000",
    _TEXT: "@",
}


class _Exact(float):
    """The library formats a number to 16 digits, and a float64 may need 17."""

    def __format__(self, _: str) -> str:
        return repr(self).removesuffix(".0").upper()


class Workbook(WholeColumns):
    """All rows wait, so that the limits are checked before the slow part, and each column gets one type."""

    _n_rows = 0

    def expect(self, n_rows: int) -> None:
        if n_rows >= MOST_ROWS:
            raise ValueError(
                f"A sheet holds {MOST_ROWS - 1:,} rows under its header, and there are more. {_INSTEAD}"
            )

    def _write(self, table: Any) -> None:
        self.expect(self._n_rows + len(table))
        if table.num_columns > MOST_COLUMNS:
            raise ValueError(
                f"A sheet holds {MOST_COLUMNS:,} columns, and there are {table.num_columns:,}. {_INSTEAD}"
            )
        names = table.column_names
        columns = [plain(name, cells, "a sheet") for name, cells in zip(names, table.columns, strict=True)]
        if (j := _too_long(pa.chunked_array([names]))) is not None:
            raise _past_length(f"The name of column {j}")
        for name, cells in zip(names, columns, strict=True):
            if is_text(cells.type) and (row := _too_long(cells)) is not None:
                raise _past_length(f"Row {self._n_rows + row + 1:,} of column {name!r}")
        self._n_rows += len(table)
        self._keep(pa.table(columns, names))

    def _storages(self) -> list[int]:
        needed = defaultdict[int, set[int]](set)
        for table in self._kept():
            for j, cells in enumerate(table.columns):
                filled = (without_gaps(cells) if is_text(cells.type) else cells).drop_null()
                needed[j] |= {_storage(filled, self.from_text)} if len(filled) else set()
        return [_TEXT if not own or (_TRUTH in own and len(own) > 1) else max(own) for own in needed.values()]

    def _rows(self, storages: list[int]) -> Iterator[tuple[Any, ...]]:
        for table in self._kept():
            for start in range(0, len(table), step := PYTHON_CELLS // table.num_columns + 1):
                yield from zip(*map(_values, table.slice(start, step).columns, storages), strict=True)

    def finish(self) -> None:
        import xlsxwriter

        folder = self._stack.enter_context(tempfile.TemporaryDirectory())
        book = xlsxwriter.Workbook(self._file, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
        sheet, storages = book.add_worksheet(), self._storages()
        formats = {storage: book.add_format({"num_format": code}) for storage, code in _FORMATS.items()}
        heading, styles = book.add_format({"bold": True, "num_format": "@"}), list(map(formats.get, storages))
        for j, (name, storage) in enumerate(zip(self._schema.names, storages, strict=True)):
            width = max(len(name), len(_FORMATS.get(storage, "")), _WIDTHS[0])
            sheet.set_column(j, j, min(width, _WIDTHS[1]) + 2)
            sheet.write_string(0, j, name, heading)
        sheet.freeze_panes(1, 0)
        # The library's general `write` would take text for formulas and links.
        writers = {
            str: sheet.write_string,
            _Exact: sheet.write_number,
            bool: sheet.write_boolean,
            datetime: sheet.write_datetime,
        }
        for i, row in enumerate(self._rows(storages), 1):
            for j, value in enumerate(row):
                if value is not None and value != "":
                    writers[type(value)](i, j, value, styles[j])
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None


def _too_long(cells: Array) -> int | None:
    """Excel counts UTF-16 units."""
    suspects = pc.indices_nonzero(pc.greater(pc.binary_length(cells), MOST_CHARACTERS)).to_pylist()
    return next(
        (i for i in suspects if len(cells[i].as_py().encode("utf-16-le")) > 2 * MOST_CHARACTERS), None
    )


def _past_length(what: str) -> ValueError:
    return ValueError(
        f"{what} is longer than the {MOST_CHARACTERS:,} characters that a cell holds. {_INSTEAD}"
    )


def _storage(cells: Array, from_text: bool) -> int:
    """The least that holds these cells, which have no gaps."""
    if pa.types.is_floating(cells.type):
        return _NUMBER
    if is_numeric(cells.type):
        return _NUMBER if has_few_digits(cells) else _TEXT
    if cells.type == pa.bool_() or (from_text and _all_match(cells, "^(?i:true|false)$")):
        return _TRUTH
    if is_text(cells.type) and not (from_text and _all_match(cells, _ISO)):
        return _TEXT
    try:
        times = _times(cells)
        ends = pc.min_max(times).as_py()
    except (pa.ArrowInvalid, OverflowError, ValueError):  # no such day, or finer than Excel's milliseconds
        return _TEXT
    if ends["min"] < _FIRST_DAY or ends["max"] > _LAST_DAY:
        return _TEXT
    units = {_DAY: "day", _SECOND: "second", _MILLISECOND: "millisecond"}
    return next(storage for storage, unit in units.items() if pc.floor_temporal(times, unit=unit) == times)


def _times(cells: Array) -> Array:
    return cells.cast(pa.timestamp("us")).cast(pa.timestamp("ms"))


def _all_match(cells: Array, pattern: str) -> bool:
    return is_text(cells.type) and count(cells[:1], pattern) == 1 and count(cells, pattern) == len(cells)


def _values(cells: Array, storage: int) -> Any:
    if storage == _TEXT:
        return cells.cast(pa.string()).to_pylist()
    if storage != _NUMBER:
        cells = without_gaps(cells) if is_text(cells.type) else cells
        return (cells.cast(pa.bool_()) if storage == _TRUTH else _times(cells)).to_pylist()
    # A sheet has no infinity, so that is spelt. A decimal goes through text to reach its nearest float.
    cells = cells.cast(pa.string()) if pa.types.is_decimal(cells.type) else cells
    numbers = cells.cast(pa.float64()).to_pylist()
    return [None if x is None or x != x else _Exact(x) if x - x == 0 else str(x) for x in numbers]
