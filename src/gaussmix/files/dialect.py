"""What a caller may say about a file, in place of what would be assumed."""

import codecs
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


@dataclass
class Dialect:
    """None means "work it out from the file".

    Attributes:
        delimiter: One character, or ``tab``. ``space`` means any run of spaces and tabs.
        decimal: ``.`` or ``,``. Giving it lets the other one separate thousands.
        encoding: Any that Python knows.
        header: Whether the table's first line names the columns.
        skip_rows: How many lines lie above the table.
        skip_lines: Lines to leave out, wherever they are, counted from 1.
        missing: More spellings of an empty cell, such as ``?`` or ``-999``.
        sheet: The name of a workbook's sheet.
        keep_totals: Use a row even though it looks like a totals row.
    """

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    skip_lines: Collection[int] = ()
    missing: Collection[str] = ()
    sheet: str | None = None
    keep_totals: bool = False

    def __post_init__(self) -> None:
        self.missing, self.skip_lines = tuple(map(str, _several(self.missing))), _several(self.skip_lines)
        if self.delimiter is not None:
            self.delimiter = _NAMED_DELIMITERS.get(self.delimiter, self.delimiter)
            if len(self.delimiter) != 1 or not self.delimiter.isascii() or self.delimiter in '"\r\n\0':
                raise ValueError(
                    f"{self.delimiter!r} cannot be the delimiter. Give one character, 'tab' or 'space'."
                )
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"The decimal mark must be '.' or ',', not {self.decimal!r}.")
        if self.encoding is not None:
            try:
                "".encode(codecs.lookup(self.encoding).name)
            except LookupError:
                raise ValueError(
                    f"There is no text encoding called {self.encoding!r}. Try utf-8, utf-16 or cp1252."
                ) from None

    def skips(self, line: int) -> bool:
        return line <= (self.skip_rows or 0) or line in self.skip_lines


def _several(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
