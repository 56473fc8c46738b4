"""Split lines into cells, and find the delimiter that does so best."""

import csv
import re
from collections.abc import Iterable, Iterator

from gaussmix.files.layout import Record, is_remark, usual_width
from gaussmix.files.numbers import is_number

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


def tidy(line: str, delimiter: str) -> str:
    """Give a line of space-aligned text one delimiter between cells."""
    if delimiter == WIDE_SPACES:
        return re.sub(r"\s{2,}", "\t", line.strip()) + "\n"
    if delimiter == SPACES:
        line = (
            line.replace("\t", " ").strip()
            if '"' in line
            else " ".join(filter(None, re.split("[ \t\n]", line)))
        )
        return re.sub("^# ", "#\u00a0", line) + "\n"
    return line


def separator(delimiter: str) -> str:
    """The character between the cells of a tidy line."""
    return "\t" if delimiter == WIDE_SPACES else delimiter


def split(lines: Iterable[str], delimiter: str, first: int) -> Iterator[Record]:
    """Yield each record with the number of its first line. A quoted cell may span several."""
    tidied = (tidy(line, delimiter) for line in lines)
    reader = csv.reader(tidied, delimiter=separator(delimiter), skipinitialspace=True)
    done = 0
    for cells in reader:
        yield Record(first + done, cells)
        done = reader.line_num


def guess_delimiter(lines: list[str]) -> str | None:
    """Return the delimiter that gives rows of one width and most numbers, or None for a single column."""
    tables = {delimiter: _filled(lines, delimiter) for delimiter in DELIMITERS}
    scores = {delimiter: _score(records) for delimiter, records in tables.items() if usual_width(records) > 1}
    best = max(scores, key=scores.__getitem__, default=None)
    if best is None or (best in (",", SPACES) and _is_one_column(lines)):
        return None
    return best


def _filled(lines: list[str], delimiter: str) -> list[Record]:
    try:
        return [record for record in split(lines, delimiter, 1) if "".join(record.cells).strip()]
    except csv.Error:
        return []


def _score(records: list[Record]) -> tuple[float, bool]:
    width = usual_width(records)
    body = [record.cells for record in records[len(records) // 2 :] if not is_remark(record)]
    regular = [cells for cells in body if len(cells) == width]
    filled = [cell.strip() for cells in regular[-20:] for cell in cells[:200] if cell.strip()]
    numbers = sum(map(is_number, filled)) / len(filled)
    has_header = any(len(r.cells) == width and not any(map(is_number, r.cells)) for r in records[:20])
    return round(len(regular) / len(body) * (1 + numbers), 1), has_header


def _is_one_column(lines: list[str]) -> bool:
    """One name above numbers such as 3,6: decimal commas, not two columns."""
    name, *cells = (line.strip() for line in lines if line.strip())
    return (
        bool(cells)
        and "," not in name
        and not is_number(name)
        and all("," in c or c.isdigit() for c in cells)
        and all(map(is_number, cells))
    )
