"""What text files and sheets share: cells that were typed, under a header that must be found."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussmix.files.layout import Record, find_layout, is_remark, quoted
from gaussmix.files.numbers import ANY_NUMBER, joined
from gaussmix.files.table import Batch, Kind, Table

HEAD_RECORDS = 400  # a title may be half as long
_WITH_UNIT = r"^[$€£¥]\s?[-+]?[0-9.,]+$|^[-+]?[0-9][0-9.,]*\s?[^0-9.,\s]{1,5}$"


class Grid(Table):
    """A subclass calls ``_begin``, and supplies the rows."""

    is_text = True
    place = "line"

    @abstractmethod
    def _read(self) -> Iterator[Batch]:
        """Yield the rows from line ``self._start`` on."""

    def _begin(self, head: Sequence[Record]) -> None:
        if not head:
            raise ValueError(f"{self.label} has no rows: it is empty. Check the export that wrote it.")
        dialect = self.dialect
        layout = find_layout(head, dialect.header, dialect.skip_rows is not None, self.notation.missing)
        self.header, self.header_line, self._start = layout.header, layout.header_line, layout.start
        self.kinds = [Kind.EMPTY] * layout.width
        self.notes += layout.notes
        self._remarks: list[Record] = []
        batches = map(self._judge, filter(len, self._read()))
        first = next(batches, None) or self._batch_of([])
        self._batches = chain([first], batches)

    def batches(self, positions: Sequence[int] | None = None) -> Iterator[Batch]:
        waiting: list[Batch] = []  # rows of bare delimiters, which count only if a row follows them
        for batch in self._batches:
            end = _filled_length(batch)
            if end:
                yield from waiting
                waiting.clear()
            yield batch.slice(0, end)
            waiting += [batch.slice(end, len(batch))] if end < len(batch) else []
        if waiting:
            self.notes.append(f"Skipped the empty rows at the end, from {self.place} {waiting[0].places[0]}.")
        if self._remarks:
            line, cells = self._remarks[0]
            self.notes.append(f"Skipped comments among the rows, first on line {line}: {quoted(cells[0])}.")

    def _batch_of(self, records: Iterable[Record]) -> Batch:
        """Gather records one by one, which copes with blank lines, comments and spare delimiters."""
        width, rows, lines = len(self.kinds), [], []
        for record in records:
            line, cells = record
            if line < self._start or self.dialect.skips(line):
                continue
            if len(cells) != width or width == 1:
                if not "".join(cells).strip() and (width > 1 or cells != [""]):
                    continue
                if is_remark(record):
                    self._remarks = self._remarks or [record]
                    continue
                if len(cells) < width or "".join(cells[width:]).strip():
                    raise self._ragged(record)
            rows.append(cells[:width])
            lines.append(line)
        columns = zip(*rows, strict=True) if rows else [()] * width
        cells_by_position = {j: pa.chunked_array([column], pa.string()) for j, column in enumerate(columns)}
        return Batch(self, cells_by_position, np.array(lines, np.int64))

    def _ragged(self, record: Record) -> ValueError:
        line, cells = record
        return ValueError(
            f"{self.label}, line {line} has {len(cells)} {'cell' if len(cells) == 1 else 'cells'} where the "
            f"table has {len(self.kinds)}: {quoted(' | '.join(cells))}. Correct the line, or leave it out "
            f"with --skip-line {line}. If the table was misread, pass --delimiter or --skip-rows."
        )

    def _judge(self, batch: Batch) -> Batch:
        """Decide what is still open: the kinds of columns that were empty, and the decimal mark."""
        undecided = [j for j, kind in enumerate(self.kinds) if kind is Kind.EMPTY]
        if undecided:
            cells = self.notation.blanked(joined(batch.columns[j] for j in undecided))
            numbers = pc.match_substring_regex(cells, ANY_NUMBER).fill_null(False)
            n_numbers, n_filled = (
                marks.to_numpy().reshape(len(undecided), -1).sum(axis=1)
                for marks in (numbers, cells.is_valid())
            )
            for j, some, filled in zip(undecided, n_numbers, n_filled, strict=True):
                if filled:
                    self.kinds[j] = Kind.NUMERIC if 2 * some >= filled else Kind.OTHER
                if self.kinds[j] is Kind.OTHER:
                    self._point_out(batch, j, bool(some))
        if self.notation.decimal is None:
            numeric = (batch.columns[j] for j, kind in enumerate(self.kinds) if kind is Kind.NUMERIC)
            self.notation.settle(joined(numeric))
            if self.notation.decimal == ",":
                self.notes.append("Read commas in numbers as decimal marks.")
            if self.notation.grouped:
                self.notes.append(
                    f"Read {'points' if self.notation.decimal == ',' else 'commas'} as thousands marks."
                )
        return batch

    def _point_out(self, batch: Batch, position: int, has_numbers: bool) -> None:
        """Say why a column counts as text, where it may have been meant as numbers."""
        cells = self.notation.blanked(batch.columns[position][:200])
        words = cells.filter(pc.invert(pc.match_substring_regex(cells, ANY_NUMBER)))
        if not len(words):
            return
        if pc.all(pc.match_substring_regex(words, _WITH_UNIT)).as_py():
            remedy = "remove the unit from its cells"
        elif has_numbers and len(words.unique()) == 1:
            remedy = f"pass --missing {quoted(words[0].as_py())}, if that marks a gap"
        else:
            return
        self.notes.append(
            f"{batch.where(pc.index(cells, words[0]).as_py(), position)}: {quoted(words[0].as_py())} is not "
            f"a plain number, and most cells are like it, so the column counts as text. To use it, {remedy}."
        )


def _filled_length(batch: Batch) -> int:
    """The number of rows up to the last that has a cell."""
    columns = batch.columns.values()
    if not len(batch) or len(columns) == 1 or any(str(cells[-1]).strip() for cells in columns):
        return len(batch)
    filled = pc.not_equal(pc.utf8_trim_whitespace(joined(columns)), "").to_numpy()
    return int(np.flatnonzero(filled.reshape(len(columns), -1).any(axis=0)).max(initial=-1)) + 1
