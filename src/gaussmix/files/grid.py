"""What text files and sheets share: cells that were typed, under a header that must be found."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussmix.errors import InputError, Note
from gaussmix.files.layout import GridLayout, find_layout
from gaussmix.files.numbers import (
    ACCOUNTING,
    ANY_NUMBER,
    WITH_UNIT,
    Array,
    count,
    is_number,
    joined,
    may_mark_gap,
)
from gaussmix.files.records import Record, quoted, usual_width
from gaussmix.files.table import BATCH_CELLS, Batch, FileTable, Kind

HEAD_RECORDS = 400  # a title may be half as long
_OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9]?[0-9])"
_ADDRESS = rf"^(?:{_OCTET}\.){{3}}{_OCTET}$"  # 192.168.100.101 is not 192 billion
_CODE = r"^\pL.*[0-9]|^[0-9]+[\pL/-]+[0-9]"
_FEWEST_CODES, _CODES_SHARE = 5, 0.02  # more than slips of the hand would make


class Grid(FileTable):
    """A subclass's ``_open`` calls ``_begin``, and supplies the rows."""

    is_text = True
    place = "line"

    @abstractmethod
    def _read(self) -> Iterator[Batch]:
        """Yield the rows from line ``self._start`` on."""

    def _lay_out(self, head: Sequence[Record], aligned: bool = False) -> GridLayout:
        if not head:
            raise ValueError(f"{self.label} has no rows: it is empty. Check the export that wrote it.")
        dialect = self.dialect
        dialect.on_width(usual_width(head))
        missing = self.notation.missing.union(*(map(str.lower, own) for own in dialect.gap_marks.values()))
        return find_layout(head, dialect.header, dialect.skip_rows is not None, missing, aligned)

    def _begin(self, layout: GridLayout, kinds: list[Kind] | None = None) -> None:
        self.header, self.header_line, self._start = layout.header, layout.header_line, layout.start
        self.kinds, self._numeric = kinds or [Kind.EMPTY] * layout.width, layout.numeric
        self.notes += layout.notes
        self._once: dict[str, str] = {}  # notes that only the first line of their kind gets
        batches = map(self._judge, filter(len, self._read()))
        first = next(batches, None) or self._batch_of([])
        if set(self.kinds) != {Kind.NUMERIC}:
            # In a column of text, NA may be North America. It is a gap if the numbers' gaps are spelt so.
            numbers = joined(first.columns[j] for j, kind in enumerate(self.kinds) if kind is not Kind.LABELS)
            gaps = numbers.filter(self.notation.blanked(numbers).is_null())
            self.notation.no_label.update(["?"], (word.strip() for word in gaps.unique().to_pylist()))
        self._batches = chain([first], batches)

    def batches(self, positions: Sequence[int] | None = None) -> Iterator[Batch]:
        # Rows of bare delimiters count only if a row follows them.
        vacant = first_vacant = 0
        for batch in self._batches:
            if end := _filled_length(batch):
                yield from self._vacant_rows(first_vacant, vacant)
                vacant = 0
            yield batch if end == len(batch) else batch.slice(0, end)
            if end < len(batch):
                first_vacant = first_vacant if vacant else batch.places[end]
                vacant += len(batch) - end
        if vacant:
            self.notes.append(f"Skipped the empty rows at the end, from {self.place} {first_vacant}.")
        self.notes += self._once.values()

    def _vacant_rows(self, first: int, count: int) -> Iterator[Batch]:
        step = BATCH_CELLS // len(self.kinds) + 1
        for start in range(first, first + count, step):
            places = np.arange(start, min(start + step, first + count))
            cells = pa.chunked_array([pa.repeat("", len(places))])
            yield Batch(self, dict.fromkeys(range(len(self.kinds)), cells), places)

    def _is_comment(self, record: Record) -> bool:
        """A line that begins with # or % is a comment, unless it fits the table as a row."""
        cells, width, where = record.cells, len(self.kinds), f"{self.place} {record.line}"
        if not record.signed or cells[0].strip().lower() in self.notation.missing:
            return False
        if len(cells) >= width and not "".join(cells[width:]).strip():
            measured = [cells[j].strip() for j in self._numeric if j]
            filled = [cell for cell in measured if cell.lower() not in self.notation.missing]
            numbers = sum(map(is_number, filled))
            if 0 in self._numeric:  # where #1.5 is a row that was commented out
                fits = numbers > 0 and not record.is_prose and not is_number(cells[0].strip()[1:])
            else:
                fits = numbers == len(filled) > 0 if record.is_prose else numbers > 0 or not filled
            if fits:
                if record.is_prose:
                    text = f"Used {where}, which begins as a comment does but fits the table."
                    note = Note(text, "If it is one, pass {skip_lines}.", skip_lines=[record.line])
                    self._once.setdefault("signed row", note)
                return False
        shown = quoted(" ".join(cells).strip())
        self._once.setdefault("comment", f"Skipped comments among the rows, first on {where}: {shown}.")
        return True

    def _rows_of(self, records: Iterable[Record]) -> Iterator[Record]:
        """Leave out blank lines and comments, and drop spare delimiters."""
        width = len(self.kinds)
        for record in records:
            cells = record.cells
            if record.line < self._start or self.dialect.skips(record.line) or self._is_comment(record):
                continue
            if len(cells) != width or width == 1:
                if record.is_blank and (width > 1 or cells != [""]):
                    continue
                if len(cells) < width or "".join(cells[width:]).strip():
                    raise self._ragged(record)
            yield record

    def _batch_of(self, records: Iterable[Record]) -> Batch:
        rows = list(self._rows_of(records))
        width, n = len(self.kinds), len(rows)
        cells = pa.chunked_array([[row.cells[j] for j in range(width) for row in rows]], pa.string())
        columns = {j: cells.slice(j * n, n) for j in range(width)}
        return Batch(self, columns, np.array([row.line for row in rows], np.int64))

    def _ragged(self, record: Record) -> ValueError:
        cells = record.cells
        return InputError(
            f"{self.label}, line {record.line} has {len(cells)} {'cell' if len(cells) == 1 else 'cells'} where "
            f"the table has {len(self.kinds)}: {quoted(' | '.join(cells))}.",
            "Correct the line, or leave it out with {skip_lines}.",
            "If the table was misread, pass {delimiter} or {skip_rows}.",
            skip_lines=list(range(record.line, record.last + 1)),
        )

    def _judge(self, batch: Batch) -> Batch:
        """Decide the kinds of the columns that were empty so far."""
        undecided = [j for j, kind in enumerate(self.kinds) if kind is Kind.EMPTY]
        if undecided:
            columns = ((batch.columns[j], self.gaps(j)) for j in undecided)
            own = (cells if gaps is self.notation else gaps.blanked(cells) for cells, gaps in columns)
            cells = self.notation.blanked(joined(own))
            numbers, addresses = (pc.match_substring_regex(cells, form) for form in (ANY_NUMBER, _ADDRESS))
            counts = (
                marks.fill_null(False).to_numpy().reshape(len(undecided), -1).sum(axis=1).tolist()
                for marks in (numbers, addresses, cells.is_valid())
            )
            for j, n_numbers, n_addresses, filled in zip(undecided, *counts, strict=True):
                if filled:
                    self.kinds[j] = Kind.NUMERIC if 2 * n_numbers >= filled > n_addresses else Kind.LABELS
                if self.kinds[j] is Kind.NUMERIC and _are_codes(batch.columns[j], n_numbers, filled):
                    self.kinds[j] = Kind.LABELS
                elif self.kinds[j] is Kind.LABELS and n_addresses < filled:
                    self._point_out(batch, j, bool(n_numbers))
        return batch

    def _point_out(self, batch: Batch, position: int, has_numbers: bool) -> None:
        """Say why a column counts as text, where it may have been meant as numbers."""
        cells = self.gaps(position).blanked(batch.columns[position][:200])
        words = cells.filter(pc.invert(pc.match_substring_regex(cells, ANY_NUMBER)))
        if not len(words):
            return
        word = words[0].as_py()
        if count(words, ACCOUNTING) == len(words):
            if has_numbers:  # it is refused where it is used, as one with fewer such cells is
                self.kinds[position] = Kind.NUMERIC
                return
            remedy = "To use it, write negative numbers with a minus in front."
        elif count(words, WITH_UNIT) == len(words):
            remedy = "To use it, remove the unit from its cells."
        elif has_numbers and len(words.unique()) == 1 and may_mark_gap(word):
            remedy = "If that marks a gap, pass {missing}."
        else:
            return
        text = (
            f"{batch.where(pc.index(cells, word).as_py(), position)}: {quoted(word)} is not a plain number, "
            "and most cells are like it, so the column counts as text."
        )
        self.notes.append(Note(text, remedy, missing=word))


def _are_codes(cells: Array, n_numbers: int, filled: int) -> bool:
    """Whether whole numbers stand among codes such as PC 17599, as opposed to among slips or bounds."""
    if filled - n_numbers < max(_FEWEST_CODES, _CODES_SHARE * filled):
        return False
    distinct = pc.utf8_trim_whitespace(cells).unique()
    return count(distinct, _CODE) >= _FEWEST_CODES and not count(distinct, "^-?[0-9]*[.,][0-9]+$")


def _filled_length(batch: Batch) -> int:
    """The number of rows up to the last that has a cell."""
    columns = batch.columns.values()
    if not len(batch) or len(columns) == 1 or any(str(cells[-1]).strip() for cells in columns):
        return len(batch)
    filled = pc.not_equal(pc.utf8_trim_whitespace(joined(columns)), "").to_numpy()
    return int(np.flatnonzero(filled.reshape(len(columns), -1).any(axis=0)).max(initial=-1)) + 1
