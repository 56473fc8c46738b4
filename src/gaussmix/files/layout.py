"""Find the table in the first lines of a file: its width, its header and where its rows begin."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import islice
from typing import NamedTuple

from gaussmix.files.numbers import is_number

_UNIT = re.compile(r"[(\[].*[)\]]|[kcmµn]?[gms]|min|mins|minutes|sec|%|°[CF]|[-:]+|")
_TELLING = 500  # numeric columns, which is plenty to tell a header from a row


class Record(NamedTuple):
    line: int
    cells: list[str]


class Layout(NamedTuple):
    """``header`` has an entry for each column, and ``start`` is the first line that may hold a row."""

    header: tuple[str, ...] | None
    header_line: int
    width: int
    start: int
    notes: list[str]


def usual_width(records: Sequence[Record]) -> int:
    """The commonest number of cells in the later records, which are the least likely to be titles."""
    widths = Counter(len(record.cells) for record in records[len(records) // 2 :] if not is_remark(record))
    return max(widths, key=lambda width: (widths[width], width), default=1)


def is_remark(record: Record) -> bool:
    """A comment or a code fence, as opposed to a cell such as ``#N/A``."""
    return bool(record.cells) and record.cells[0].lstrip().startswith(("# ", "#\u00a0", "##", "```"))


def find_layout(
    records: Sequence[Record], header: bool | None, exact: bool, missing: Collection[str]
) -> Layout:
    """Lay out the first non-blank records. If ``exact``, nothing lies above the table."""
    head = _Head([Record(line, [cell.strip() for cell in cells]) for line, cells in records], missing)
    first = 0 if exact else head.first_row()
    named: int | None
    if header is False:
        named, first = None, min(first, len(records) - 1)
    elif exact:
        named = 0 if header or head.first_row() > 0 or head.counts_columns(0) else None
    else:
        named = head.best_header(first)
        first = min(first, len(records) - 1)
        if named is None and (header or head.counts_columns(first)):
            named = first
    if named is None:
        start = 0 if exact else next((i for i in range(first) if head.has_values(i)), first)
        notes = head.skipped(range(start), "above the table")
        if header is None:
            notes.append(
                f"Found no header, so line {head.records[start].line} is data and the columns go by "
                "position, from 0. Pass --header if that line names them."
            )
        return Layout(None, 0, head.width, head.records[start].line, notes)
    return head.under(named)


class _Head:
    def __init__(self, records: list[Record], missing: Collection[str]) -> None:
        self.records, self.missing = records, missing
        self.width = usual_width(records)
        self.body = [r.cells for r in records[len(records) // 2 :] if len(r.cells) == self.width]
        columns = list(zip(*self.body, strict=True))
        self.used_width = sum(map(any, columns)) or self.width
        numeric = (j for j, column in enumerate(columns) if self._is_numeric(column))
        self.numeric = list(islice(numeric, _TELLING))

    def _is_word(self, cell: str) -> bool:
        return cell.lower() not in self.missing and not is_number(cell)

    def _is_numeric(self, column: Sequence[str]) -> bool:
        return sum(map(is_number, column)) >= max(1, sum(map(self._is_word, column)))

    def _measured(self, i: int) -> list[str]:
        """The record's cells in numeric columns."""
        cells = self.records[i].cells
        return [cells[j] for j in self.numeric] if len(cells) == self.width else []

    def has_values(self, i: int) -> bool:
        return not is_remark(self.records[i]) and any(c and not self._is_word(c) for c in self._measured(i))

    def first_row(self) -> int:
        """The first record that is plainly data. In a table without numbers, the one after the header."""
        for i in range(len(self.records)):
            cells = self._measured(i)
            if self.has_values(i) and any(map(is_number, cells)) and not any(map(self._is_word, cells)):
                return i
        full = (i for i, r in enumerate(self.records) if len(r.cells) == self.width and not is_remark(r))
        return next(full, 0) + 1

    def counts_columns(self, i: int) -> bool:
        """Whether a record of numbers is a header after all: 0, 1, 2 or a run of years, above other data."""
        cells = self._measured(i)
        if len(cells) < 2 or not all(re.fullmatch("[0-9]{1,4}", cell) for cell in cells):
            return False
        start = int(cells[0])
        if [int(cell) for cell in cells] != list(range(start, start + len(cells))):
            return False
        below = [row[j] for row in self.body for j in self.numeric if is_number(row[j])]
        if start == 0:
            return 2 * sum(not cell.isdigit() for cell in below) > len(below)
        return 1900 <= start <= 2100 and not any(
            re.fullmatch("(19|20)[0-9]{2}", cell) for cell in below[-20:]
        )

    def best_header(self, first: int) -> int | None:
        """Of the records above the data, the one with most names; of equals, the last that is not units."""
        ranked = []
        for i, record in enumerate(self.records[:first]):
            names = self._names(i)
            words = [name for name in names if self._is_word(name)]
            filled = [name for name in names if name]
            fits = len(names) == self.width or (
                not any(names[self.width :]) and len(filled) >= self.width - 1
            )
            enough = 2 * len(filled) > self.used_width or (len(names) == self.width and all(names[1:]))
            # In a table that starts with text columns, a row of gaps has words too.
            is_row = self.has_values(i) and not any(map(self._is_word, self._measured(i)))
            if not words or is_row or (is_remark(record) and (len(names) != self.width or len(names) == 1)):
                continue
            if (fits and enough) or (i == first - 1 and len(words) == len(names) > 1):
                is_units = all(_UNIT.fullmatch(name) for name in names)
                ranked.append((fits, not is_remark(record), not is_units, len(set(words)), i))
        return max(ranked)[-1] if ranked else None

    def _names(self, i: int) -> list[str]:
        names = list(self.records[i].cells)
        if is_remark(self.records[i]) or (names[0] == "#" and len(names) > self.width):
            # NumPy writes its header as a comment.
            names[0] = names[0].lstrip("# \u00a0")
            names = names if names[0] else names[1:]
        return [unicodedata.normalize("NFC", " ".join(name.splitlines())) for name in names]

    def _has_row_names(self) -> bool:
        """R and pandas leave out the first column's name where it labels the rows."""
        labels = [row[0] for row in self.body]
        if len(set(labels)) < len(labels):
            return False
        return 0 not in self.numeric or all(label.isdigit() for label in labels)

    def under(self, named: int) -> Layout:
        """The layout with this record as its header."""
        names, line = self._names(named), self.records[named].line
        notes = self.skipped(range(named), "above the header")
        if len(names) == self.width - 1 and any(row[-1] for row in self.body) and self._has_row_names():
            names.insert(0, "")
        elif not any(cell for row in self.body for cell in row[len(names) :]):
            names += [""] * (self.width - len(names))
        while len(names) > self.width and not names[-1]:
            names.pop()
        if any(map(is_number, names)):
            notes.append(
                f"Took line {line} as the header, though it has numbers. Pass --no-header if it is data."
            )
        start = named + 1
        while start < min(len(self.records) - 1, named + 3) and self._is_subheading(start):
            start += 1
        notes += self.skipped(range(named + 1, start), "under the header, with no numbers")
        return Layout(tuple(names), line, len(names), self.records[start - 1].line + 1, notes)

    def _is_subheading(self, i: int) -> bool:
        """Units or a rule. Words in a few of the numeric columns are stray words instead."""
        cells = self._measured(i)
        if any(map(is_number, self.records[i].cells)) or not any(map(self._is_word, cells)):
            return False
        return (
            all(_UNIT.fullmatch(cell) for cell in cells)
            or 2 * sum(map(self._is_word, cells)) > len(cells) > 1
        )

    def skipped(self, indices: range, where: str) -> list[str]:
        if not indices:
            return []
        first, last = self.records[indices[0]], self.records[indices[-1]]
        lines = f"line {first.line}" if first is last else f"lines {first.line} to {last.line}"
        return [f"Skipped {lines} {where}: {quoted(' '.join(filter(None, first.cells)))}."]


def quoted(text: str) -> str:
    """Show a file's text in a message: short, and with control codes spelled out."""
    return repr(text if len(text) <= 60 else text[:57] + "...")
