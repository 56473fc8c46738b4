"""Find the table in the first lines of a file: its width, its header and where its rows begin."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

from gaussmix.errors import Note
from gaussmix.files.numbers import BOUND, WITH_UNIT, is_number
from gaussmix.files.records import Record, later_half, quoted, usual_width

# What stands under a name: a unit, a rule, a type, or a survey tool's record of the question.
_UNIT = re.compile(
    r"[(\[{].*[)\]}]|[kcmµn]?[gms](?:/[a-zA-Z]{1,2}[23²³]?)?|min|mins|minutes|sec|%|°[CF]|[-:=]+|"
    r"<[a-z]+>|(?:int|float|[fi])(?:32|64)|int|integer|float|double|numeric|continuous|discrete|string|"
)
_GAP_MARK = re.compile(r"[?.*]+")
_SPOILT = re.compile(
    rf"#[A-Z/0]+[!?]$|(?:\D* )?\W?\d+[.,．]\d+\W?$|{WITH_UNIT}"
)  # a value, though no plain number
_GUARD = re.compile(r"^'(?=[-+=@].*[^']$)")  # keeps a spreadsheet from running the name "-log10 p"
_ANSWER = re.compile(
    r'(?:Open-Ended )?Response$|\{"ImportId"'
)  # under a question, by SurveyMonkey and Qualtrics
_TELLING = 500  # numeric columns, which is plenty to tell a header from a row
_PREAMBLE = 400  # records
_SUBHEADINGS = 5  # rows of units, types and descriptions under the names


class GridLayout(NamedTuple):
    """``start`` is the first line that may hold a row, and ``numeric`` lists some columns of numbers."""

    header: tuple[str, ...] | None
    header_line: int
    width: int
    start: int
    numeric: list[int]
    notes: list[str]


def find_layout(
    records: Sequence[Record], header: bool | None, exact: bool, missing: Collection[str], aligned: bool
) -> GridLayout:
    """Lay out the first non-blank records. If ``exact``, nothing lies above the table.

    In ``aligned`` text, any comment of the right number of words would split as a header does.
    """
    head = _Head([r._replace(cells=[cell.strip() for cell in r.cells]) for r in records], missing, aligned)
    first, named = head.first_row(), None
    if exact and header is not False:
        named = head.best_header(first) if head.records[0].is_remark else None
        if named is None and (header or head.counts_columns(0) or (first and not head.records[0].is_remark)):
            named = 0
    elif header is not False:
        named = head.best_header(first)
        if named is None and (header or head.counts_columns(min(first, len(records) - 1))):
            named = min(first, len(records) - 1)
    if named is not None:
        return head.under(named)
    first = min(first, len(records) - 1)
    start = next(
        (i for i in range(first) if (not records[i].is_prose if exact else head.has_values(i))), first
    )
    notes, line = head.skipped(range(start), "above the table"), head.records[start].line
    if header is None:
        text = f"Found no header, so line {line} is data and the columns go by position, from 0."
        notes.append(Note(text, "Pass {header} if that line names them.", header=True))
    return GridLayout(None, 0, head.width, line, head.numeric, notes)


class _Head:
    def __init__(self, records: list[Record], missing: Collection[str], aligned: bool) -> None:
        self.records, self.missing, self.aligned = records, missing, aligned
        self.width = usual_width(records)
        self.body = [r.cells for r in later_half(records) if len(r.cells) == self.width]
        columns = list(zip(*self.body, strict=True))
        self.used_width = sum(map(any, columns)) or self.width
        numeric = (j for j, column in enumerate(columns) if self._is_numeric(column))
        self.numeric = list(islice(numeric, _TELLING))
        # A word that stands among numbers on several lines marks gaps, and is no name.
        rows = (cells for cells in map(self._measured, range(len(records))) if any(map(is_number, cells)))
        counts = Counter(
            cell for cells in set(map(tuple, rows)) for cell in set(cells) if self._is_word(cell)
        )
        self.strays = {word for word, count in counts.items() if count > 1}

    def _is_word(self, cell: str) -> bool:
        return cell.lower() not in self.missing and not is_number(cell)

    def _is_numeric(self, column: Sequence[str]) -> bool:
        words = [cell for cell in column if self._is_word(cell) and not _GAP_MARK.fullmatch(cell)]
        return sum(map(is_number, column)) >= max(1, len(words))

    def _measured(self, i: int) -> list[str]:
        """The record's cells in numeric columns."""
        cells = self.records[i].cells
        return [cells[j] for j in self.numeric] if len(cells) == self.width else []

    def _headings(self, i: int) -> list[str]:
        """Those of them that cannot be data. A gap's mark can, and so can a bound that stands beside numbers."""
        cells = self._measured(i)
        words = [c for c in cells if self._is_word(c) and not _GAP_MARK.fullmatch(c) and c not in self.strays]
        return [word for word in words if not BOUND.match(word)] if any(map(is_number, cells)) else words

    def has_values(self, i: int) -> bool:
        cells = self._measured(i)
        return not self.records[i].is_remark and sum(map(bool, cells)) > len(self._headings(i))

    def first_row(self) -> int:
        """The first record that is plainly data. In a table without numbers, the one after the header."""
        for i in range(len(self.records)):
            if self.has_values(i) and any(map(is_number, self._measured(i))) and not self._headings(i):
                return i
        full = (i for i, r in enumerate(self.records) if len(r.cells) == self.width and not r.is_prose)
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
        """Of the records above the data, the one with most names. Of equals, the last, unless it describes one."""
        # Of a long preamble, only the end can hold the names.
        candidates = range(max(first - _PREAMBLE, 0), min(first, len(self.records)))
        ranks = {i: rank for i in candidates if (rank := self._rank(i, first))}
        best = max(ranks, key=lambda i: (ranks[i], i), default=None)
        while best and ranks.get(best - 1) == ranks[best] and self._describes(best, best - 1):
            best -= 1
        return best

    def _rank(self, i: int, first: int) -> tuple[int, ...] | None:
        record, names = self.records[i], self._names(i)
        words = [name for name in names if self._is_word(name)]
        # In a table that starts with text columns, a row of gaps has words too.
        if not words or (self.has_values(i) and not self._headings(i)):
            return None
        filled = [name for name in names if name]
        is_full, is_near = len(names) == self.width, self._adjoins(i, first)
        # A title that splits by chance must not pass for a header that lacks its first name.
        fits = is_full or (not any(names[self.width :]) and len(filled) >= self.width - (1 if is_near else 0))
        is_hashed = record.is_prose and not record.cells[0].startswith("%")
        if record.is_prose and (not is_full or (is_hashed and len(names) == 1)):
            return None
        if record.is_prose and self.aligned and not all(map(self._is_units, range(i + 1, first))):
            return None
        enough = 2 * len(filled) > self.used_width or (is_full and all(names[1:]))
        is_last = i == first - 1 and is_near and len(words) == len(names) > 1 and not record.signed
        if not ((fits and enough) or is_last):
            return None
        proper = any(not (_SPOILT.match(word) or BOUND.match(word)) for word in words)
        is_plain = not record.is_prose or (not is_hashed and not self.aligned and self.width > 1)
        return fits, proper, not self._is_units(i), is_plain, len(set(words)), is_near, not record.is_remark

    def _adjoins(self, i: int, first: int) -> bool:
        """Whether no blank line parts a record from the rows, unless such lines part the rows too."""
        gaps = [lower.line - upper.last for upper, lower in pairwise(self.records[i : first + 2])]
        return max(gaps[: first - i], default=1) <= (gaps[first - i :] or [1])[0]

    def _is_units(self, i: int) -> bool:
        return i >= len(self.records) or all(_UNIT.fullmatch(name.strip("#%")) for name in self._names(i))

    def _touch(self, upper: int, lower: int) -> bool:
        return self.records[upper].last + 1 == self.records[lower].line

    def _describes(self, lower: int, upper: int) -> bool:
        """Whether a row words at length what the one above names. Two cells may be a key and its value instead."""
        prose = " ?" if self.width > 2 else "?"
        above, below = (sum(any(c in name for c in prose) for name in self._names(i)) for i in (upper, lower))
        return self._touch(upper, lower) and above < below

    def _names(self, i: int) -> list[str]:
        record = self.records[i]
        names = list(record.cells)
        # NumPy writes its header as a comment. A lone sign may also be the first name, as in "#,a,b".
        if record.signed and not names[0].strip("#%"):
            names = names[1:] if len(names) > self.width else names
        elif record.is_prose:
            names[0] = names[0].lstrip("# ")
        names = [_GUARD.sub("", " ".join(name.split("\n"))) for name in names]
        return [unicodedata.normalize("NFC", name) for name in names]

    def _has_row_names(self) -> bool:
        """R and pandas leave out the first column's name where it labels the rows."""
        labels = [row[0] for row in self.body]
        if len(set(labels)) < len(labels):
            return False
        return 0 not in self.numeric or all(label.isdigit() for label in labels)

    def _joined(self, upper: int) -> list[str] | None:
        """The names from two rows, where the upper one groups the columns and neither tells them all apart."""
        lower = upper + 1
        if upper < 0 or lower + 1 >= len(self.records) or not self._touch(upper, lower):
            return None
        rows = [self._names(upper), self._names(lower)]
        above, below = self._measured(upper), list(filter(None, self._measured(lower)))
        if any(len(row) != self.width for row in rows) or any(map(is_number, above + below)):
            return None
        if is_survey := self._is_survey_row(lower):
            # A question of several columns is named over the first, and each has its option below.
            spans = [not name or not after for name, after in pairwise([*rows[0], "end"])]
            rows[1] = [option * spanned for option, spanned in zip(rows[1], spans, strict=True)]
            if not any(rows[1]):
                return None
        elif len(set(below)) == len(below) or not 2 <= len(set(above) - {""}) < len(above):
            return None
        if self._is_units(lower) or (self.has_values(lower) and not is_survey):
            return None
        groups: Iterable[str] = accumulate(rows[0], lambda left, name: name or left)
        names = [
            f"{group} {name}".strip() if name else own for group, own, name in zip(groups, *rows, strict=True)
        ]
        filled = [name for name in names if name]
        return names if len(set(filled)) == len(filled) else None

    def under(self, named: int) -> GridLayout:
        """The layout with this record as its header."""
        names, top, notes = self._names(named), named, []
        for upper in named - 1, named:
            if joined := self._joined(upper):
                names, top, named = joined, upper, upper + 1
                notes.append(
                    f"Joined lines {self.records[top].line} and {self.records[named].line} as the names."
                )
                break
        line = self.records[top].line
        notes = self.skipped(range(top), "above the header") + notes
        if len(names) == self.width - 1 and any(row[-1] for row in self.body) and self._has_row_names():
            names.insert(0, "")
        elif not any(cell for row in self.body for cell in row[len(names) :]):
            names += [""] * (self.width - len(names))
        while len(names) > self.width and not names[-1]:
            names.pop()
        if any(map(is_number, names)):
            text = f"Took line {line} as the header, though it has numbers."
            notes.append(Note(text, "Pass {header} if it is data.", header=False))
        start = named + 1
        while start < min(len(self.records) - 1, named + 1 + _SUBHEADINGS) and self._is_subheading(start):
            start += 1
        notes += self.skipped(range(named + 1, start), "under the header, with no numbers")
        numeric = [j for j in self.numeric if j < len(names)]
        return GridLayout(tuple(names), line, len(names), self.records[start - 1].last + 1, numeric, notes)

    def _is_survey_row(self, i: int) -> bool:
        """Whether a record is a survey tool's second header, whose words may stand over answers that are words too."""
        names, cells = self.records[i - 1].cells, self.records[i].cells
        if len(cells) != self.width or len(names) != self.width or is_number(cells[0]):
            return False
        rows = [record.cells for record in self.records[i + 1 :] if len(record.cells) == self.width]
        if any(_ANSWER.match(cell) and all(row[j] != cell for row in rows) for j, cell in enumerate(cells)):
            return True
        if any(map(is_number, self._measured(i))):
            return False
        if rows and rows[0][0].startswith('{"ImportId"'):
            return True
        # Every respondent has an id, and every column is named in one of the two rows.
        has_ids = bool(names[0] and rows and not cells[0]) and all(row[0] for row in rows)
        return has_ids and "" in names and all(name or cell for name, cell in zip(names, cells, strict=True))

    def _is_subheading(self, i: int) -> bool:
        """Units or a rule. Words in a few of the numeric columns are stray words instead."""
        if self._is_survey_row(i):
            return True
        cells, words = self._measured(i), [word for word in self._headings(i) if not BOUND.match(word)]
        if not words or any(map(is_number, self.records[i].cells)):
            return False
        return all(_UNIT.fullmatch(cell) for cell in cells) or 2 * len(words) > len(cells) > 1

    def skipped(self, indices: range, where: str) -> list[str]:
        if not indices:
            return []
        first, last = self.records[indices[0]], self.records[indices[-1]]
        lines = f"line {first.line}" if first.line == last.last else f"lines {first.line} to {last.last}"
        return [f"Skipped {lines} {where}: {quoted(' '.join(filter(None, first.cells)))}."]
