"""What a caller may say about a file, in place of what would be assumed."""

import codecs
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from gaussmix._types import ColumnKey

_Marks: TypeAlias = str | float | Collection[str | float]
Missing: TypeAlias = _Marks | Mapping[str, _Marks] | Mapping[int, _Marks]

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
        missing: More spellings of an empty cell, such as ``?`` or ``-999``. For one column, ``q1=8,9`` or
            ``{"q1": [8, 9]}``.
        sheet: The name of a workbook's sheet.
        keep_totals: Use a row even though it looks like a totals row.
        gap_marks: What ``missing`` says, by column. None stands for every column.
        on_width: Hears how many columns there are before any row is parsed, and may refuse them.
    """

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_rows: int | None = None
    skip_lines: Collection[int] = ()
    missing: Missing = ()
    sheet: str | None = None
    keep_totals: bool = False

    def __post_init__(self) -> None:
        self.gap_marks, self.skip_lines = _by_column(self.missing), _several(self.skip_lines)
        self.on_width: Callable[[int], None] = lambda _: None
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


def _by_column(missing: Missing) -> dict[ColumnKey | None, list[str]]:
    marks: dict[ColumnKey | None, list[str]] = {None: []}
    if isinstance(missing, Mapping):
        return marks | {column: list(map(str, _several(own))) for column, own in missing.items()}
    for text in map(str, _several(missing)):
        if not re.match("[^=<>][^=]*=", text):  # <=0 and =NA() name no column
            marks[None].append(text)
            continue
        name, _, rest = text.partition("=")
        for part in rest.split(","):
            if "=" in part:
                name, _, part = part.partition("=")
            marks.setdefault(name.strip(), []).append(part)
    return marks


def _several(value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, Iterable) and not isinstance(value, str) else (value,)
