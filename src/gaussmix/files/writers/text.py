"""CSV and TSV. Arrow's own writer quotes every cell of text, and numbers kept as typed are text."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gaussmix.errors import printable
from gaussmix.files.numbers import ANY_NUMBER, Array
from gaussmix.files.writers.base import Writer, as_text, unwritable

_FORMULA = r"^\s*[=+\-@]\s*\S"
# These begin as a formula does, but name no function and no cell: a telephone number, and a row of dashes.
_HARMLESS = r"^\+[0-9(][0-9 ()./\-]*$|^-+$"
# Some spreadsheets split at semicolons or tabs whatever the file uses, and readers trim padding and skip comments.
_NEEDS_QUOTES = '[,;\t"\r\n]|^[ #%\ufeff]'


class Text(Writer):
    keeps_text = True

    def __init__(self, file: Any, delimiter: str, verbatim: bool) -> None:
        super().__init__(file)
        self._delimiter, self._verbatim, self._started = delimiter, verbatim, False

    def _write(self, table: Any) -> None:
        if not self._started:
            self._started = True
            names = self._escaped(pa.array(table.column_names)).to_pylist()
            self._file.write(f"{self._delimiter.join(names)}\n".encode())
        if len(table):
            cells = [self._cells(*column) for column in zip(table.column_names, table.columns, strict=True)]
            lines = pc.binary_join_element_wise(*cells, self._delimiter, null_handling="replace")
            if len(cells) == 1:  # a blank line would not count as a row
                lines = pc.if_else(pc.equal(lines, ""), '""', lines)
            whole = pa.ListArray.from_arrays([0, len(lines)], lines)
            self._file.write(pc.binary_join(whole, "\n")[0].as_buffer())
            self._file.write(b"\n")

    def _cells(self, name: str, column: Array) -> Any:
        try:
            cells = as_text(column).combine_chunks()
        except pa.ArrowException:
            raise unwritable(name, column, "CSV") from None
        return cells if pa.types.is_primitive(column.type) or _all_numbers(cells) else self._escaped(cells)

    def _escaped(self, cells: Any) -> Any:
        """Keep text from being run by a spreadsheet or a terminal, and quote it where CSV needs that."""
        if not self._verbatim and _any(formula := pc.match_substring_regex(cells, _FORMULA)):
            safe = pc.match_substring_regex(pc.utf8_trim_whitespace(cells), f"{ANY_NUMBER}|{_HARMLESS}")
            cells = pc.if_else(pc.and_not(formula, safe), pc.binary_join_element_wise("'", cells, ""), cells)
        if self.on_terminal:
            cells = pa.array([cell and printable(cell) for cell in cells.to_pylist()], pa.string())
        if _any(special := pc.match_substring_regex(cells, _NEEDS_QUOTES)):
            in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(cells, '"', '""'), '"', "")
            cells = pc.if_else(special, in_quotes, cells)
        return cells


def _any(marks: Any) -> bool:
    return bool(pc.any(marks).as_py())


def _all_numbers(cells: Any) -> bool:
    """Far quicker than the patterns, for the commonest column. A failed cast is slow, so a few cells go first."""
    try:
        cells[:16].cast(pa.float64())
        return not _any(pc.is_nan(cells.cast(pa.float64())))  # "-nan(A1)" parses
    except pa.ArrowInvalid:
        return False
