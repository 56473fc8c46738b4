"""Split lines into cells, tell comments from rows, and find the delimiter."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gaussmix.files.numbers import is_number

Line = tuple[int, str]  # its number, and its text with the line feed

SPACES = " "
WIDE_SPACES = "  "  # two or more, so that a cell may hold single ones
DELIMITERS = {
    "\t": "tabs",
    ";": "semicolons",
    "|": "bars",
    ",": "commas",
    SPACES: "spaces",
    WIDE_SPACES: "two or more spaces",
}
# Cells begin with these signs too, as #1 and %fat do. A spreadsheet's #N/A or #DIV/0! is never a comment.
SIGN = re.compile(r" *(?:#(?![Nn]/?[Aa]\b|[A-Z/0]+[!?])|%|```)|\s*[#%] ")
# With a space or a second sign after it, the line was most likely meant as a comment.
PROSE = re.compile(r"\s*(?:[#%](?: |$)|##|%%|```)")


class Record(NamedTuple):
    """The cells on lines ``line`` to ``last``. If ``signed``, it begins as a comment does, outside quotes."""

    line: int
    last: int
    cells: list[str]
    signed: bool = False

    @property
    def is_blank(self) -> bool:
        return not "".join(self.cells).strip()

    @property
    def is_prose(self) -> bool:
        return self.signed and PROSE.match(self.cells[0]) is not None

    @property
    def is_remark(self) -> bool:
        """Whether it looks more like a comment than a row, while the table's shape is still unknown."""
        return self.is_prose or (self.signed and not any(is_number(c.strip()) for c in self.cells[1:]))


def later_half(records: Sequence[Record]) -> list[Record]:
    """The records that are least likely to be titles."""
    rows = [record for record in records if not record.is_remark]
    return rows[len(rows) // 2 :]


def usual_width(records: Sequence[Record]) -> int:
    widths = Counter(len(record.cells) for record in later_half(records))
    return max(widths, key=lambda width: (widths[width], width), default=1)


class Splitter(NamedTuple):
    """How a file separates and quotes its cells."""

    delimiter: str
    quote: str = '"'
    escape: str | None = None

    @property
    def separator(self) -> str:
        """The character between the cells of a tidy line."""
        return "\t" if self.delimiter == WIDE_SPACES else self.delimiter

    @property
    def is_aligned(self) -> bool:
        return self.delimiter in (SPACES, WIDE_SPACES)

    def tidy(self, line: str) -> str:
        """Give a line of space-aligned text one separator between cells."""
        if self.delimiter == WIDE_SPACES:
            return re.sub(r"\s{2,}", "\t", line.strip()) + "\n"
        if self.delimiter == SPACES:
            line = line.replace("\t", " ").strip(" \n")
            return (line if self.quote in line else " ".join(filter(None, line.split(" ")))) + "\n"
        return line

    def pads_quotes(self, text: str) -> bool:
        """Whether spaces stand before an opening quote, or, in aligned text, anywhere."""
        if self.delimiter == SPACES:
            return "  " in text
        pattern = f"(?m)(?:^|{re.escape(self.separator)}) +{self.quote}"
        return f" {self.quote}" in text and re.search(pattern, text) is not None

    def records(self, lines: Iterable[Line]) -> Iterator[Record]:
        """A quoted cell may span several lines, but a quote in a comment opens nothing."""
        lines, last = iter(lines), 0

        def onwards(text: str) -> Iterator[str]:
            nonlocal last
            yield text
            for number, more in () if PROSE.match(text) else lines:
                last = number
                yield self.tidy(more)

        for first, line in lines:
            last, text = first, self.tidy(line)
            if self.quote in text:
                reader = csv.reader(
                    onwards(text),
                    delimiter=self.separator,
                    quotechar=self.quote,
                    escapechar=self.escape,
                    skipinitialspace=self.pads_quotes(text),
                )
                cells = next(reader)
            else:
                cells = text[:-1].split(self.separator) if text != "\n" else []
            yield Record(first, last, cells, SIGN.match(text) is not None)

    def fitted(self, record: Record, width: int) -> Record:
        """Tabs are doubled to line cells up. Where a row is too long by just its empty cells, they go."""
        if self.delimiter == "\t" and "".join(record.cells[width:]).strip():
            filled = [cell for cell in record.cells if cell.strip()]
            if len(filled) == width:
                return record._replace(cells=filled)
        return record


def guess_delimiter(lines: Sequence[Line]) -> str | None:
    """Return the delimiter that gives rows of one width and most numbers, or None for a single column."""
    # A line with a quote may end a cell, and a lone first line such as "% of fat" may be the header.
    plain = [line for line in lines if not PROSE.match(line[1]) or '"' in line[1]]
    lines = lines if len(plain) == len(lines) - 1 and lines[0][1].startswith("% ") else plain
    tables = {delimiter: _filled(lines, delimiter) for delimiter in DELIMITERS}
    scores = {delimiter: _score(records) for delimiter, records in tables.items() if usual_width(records) > 1}
    best = max(scores, key=scores.__getitem__, default=None)
    if best is None or (best in (",", SPACES) and _is_one_column([text for _, text in lines])):
        return None
    return best


def _filled(lines: Sequence[Line], delimiter: str) -> list[Record]:
    try:
        return [record for record in Splitter(delimiter).records(lines) if not record.is_blank]
    except csv.Error:
        return []


def _score(records: list[Record]) -> tuple[float, bool]:
    width, body = usual_width(records), later_half(records)
    regular = [record.cells for record in body if len(record.cells) == width]
    filled = [cell.strip() for cells in regular[-20:] for cell in cells[:200] if cell.strip()]
    numbers = sum(map(is_number, filled)) / max(len(filled), 1)
    has_header = any(len(r.cells) == width and not any(map(is_number, r.cells)) for r in records[:20])
    return round(len(regular) / len(body) * (1 + numbers), 1), has_header


def _is_one_column(lines: list[str]) -> bool:
    """One name above numbers such as 3,6: decimal commas, not two columns. A comment is no name."""
    name, *cells = (line.strip() for line in lines)
    is_name = "," not in name and not is_number(name) and not name.startswith("#")
    return bool(cells) and is_name and all(("," in c or c.isdigit()) and is_number(c) for c in cells)


def quoted(text: str) -> str:
    """Show a file's text in a message: short, and with control codes spelled out."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
