"""Delimited and space-aligned text, and Weka's ARFF."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gaussmix._types import Ints
from gaussmix.errors import InputError
from gaussmix.files.grid import HEAD_RECORDS, Grid
from gaussmix.files.layout import GridLayout
from gaussmix.files.records import (
    DELIMITERS,
    PROSE,
    SPACES,
    Line,
    Record,
    Splitter,
    guess_delimiter,
    quoted,
    usual_width,
)
from gaussmix.files.streams import LineReader, TextBlock
from gaussmix.files.table import Batch, Kind

FIRST_BLOCK = 1 << 20  # bytes; the kinds of the columns are judged on these
BLOCK = 1 << 22
MAX_PREAMBLE = 20_000  # lines of comments above the table
_HEAD = 1 << 16  # characters in which the delimiter and the header are looked for
_FEWEST_LINES = 8  # that show the layout, however long they are
_ARROW_ROWS = 1 / 200  # for each column. With fewer, Arrow's 8 kB a column outweigh the cells
_NO_DELIMITER = "\x1f"
_ATTRIBUTE = re.compile(r"""(?i)@attribute\s+(?:(['"])((?:\\.|(?!\1)[^\\])*)\1|([^\s{]+))\s*(\S*)""")
_NUMERIC = re.compile("(?i)numeric|real|integer")


class TextTable(Grid):
    def _open(self) -> None:
        self._lines = LineReader(self._source, self.dialect.encoding, self.notes)
        self._ahead: deque[TextBlock] = deque()  # read, but not yet split into rows
        self._for_numbers: Sequence[int] = ()
        self._read_head()

    def _read_head(self) -> None:
        lines = self._head()
        self._splitter = splitter = Splitter(self.dialect.delimiter or self._choose_delimiter(lines))
        try:
            head = [record for record in splitter.records(lines) if not record.is_blank]
        except csv.Error:
            raise self._runaway(lines[0][0]) from None
        width = usual_width(head)
        head = [splitter.fitted(record, width) for record in head]
        self.notation.suspects_points = splitter.delimiter == ";"
        self._begin(self._lay_out(head, splitter.is_aligned))

    def batches(self, positions: Sequence[int] | None = None) -> Iterator[Batch]:
        self._for_numbers = positions or ()
        return super().batches(positions)

    def _look_ahead(self) -> Iterator[Line]:
        """Yield the lines that are neither blank nor skipped, and keep their blocks for the rows."""
        while block := self._lines.block(FIRST_BLOCK):
            if block.last > (self.dialect.skip_rows or 0) and block.text.strip("\n"):
                self._ahead.append(block)
                yield from (line for line in block.filled_lines() if not self.dialect.skips(line[0]))

    def _head(self) -> list[Line]:
        head: list[Line] = []
        size = rows = 0
        for line in self._look_ahead():
            head.append(line)
            if not PROSE.match(line[1]):
                size, rows = size + len(line[1]), rows + 1
            if rows >= HEAD_RECORDS or (rows >= _FEWEST_LINES and size > _HEAD):
                break
            if len(head) - rows > MAX_PREAMBLE:
                if rows:
                    break
                raise InputError(
                    f"{self.label} begins with more than {MAX_PREAMBLE:,} lines of comments.",
                    "Give the number of lines above the table as {skip_rows}.",
                )
        return head

    def _choose_delimiter(self, head: list[Line]) -> str:
        declared = re.fullmatch("sep=([!#-~\t])\n", head[0][1]) if head else None
        if declared:
            del head[0]
        delimiter = declared[1] if declared else guess_delimiter(head)
        if delimiter not in (",", None):
            self.notes.append(f"Split the cells at {DELIMITERS.get(delimiter, repr(delimiter))}.")
        return delimiter or _NO_DELIMITER

    def _next_block(self) -> TextBlock | None:
        size = min(max(BLOCK, 2000 * len(self.kinds)), 16 * BLOCK)
        if not self._ahead:
            return self._lines.block(size)
        # Each batch costs something for every column, so the few rows of a wide table go together.
        block = self._ahead.popleft()
        while self._ahead and self._ahead[0].first == block.last + 1 and len(block.text) < size:
            more = self._ahead.popleft()
            block = TextBlock(block.first, more.last, block.text + more.text, block.raw + more.raw)
        return block

    def _read(self) -> Iterator[Batch]:
        while block := self._next_block():
            block = block.starting_at(self._start)
            if block.text.strip("\n"):
                batch = self._regular(block)
                yield self._batch_of(self._records(block)) if batch is None else batch

    def _regular(self, block: TextBlock) -> Batch | None:
        """Split a block at Arrow's speed, provided that each line is one row, or is to be left out."""
        text, places = block.text, np.arange(block.first, block.last + 1)
        is_plain = not (
            self._splitter.is_aligned
            or (len(self.kinds) == 1 and (" " in text or "\t" in text))
            or (any(sign in text for sign in "#%`") and re.search(r"\n[ \t]*[#%`]", "\n" + text))
            or any(block.first <= n <= block.last for n in self.dialect.skip_lines)
        )
        if is_plain and (batch := self._one_row_a_line(text, places)):
            return batch
        noted = dict(self._once)
        text, kept = self._sifted(text, places)
        batch = None if is_plain and len(kept) == len(places) else self._one_row_a_line(text, kept)
        if batch is None:
            self._once = noted  # what looked like a comment may lie inside a quoted cell
        return batch

    def _sifted(self, text: str, places: Ints) -> tuple[str, Ints]:
        """Drop the lines that are blank, skipped or comments."""
        lines = pc.split_pattern(pa.array([text[:-1]]), "\n").values
        keep = pc.binary_length(lines).to_numpy() > 0
        lines, places = lines.filter(keep), places[keep]
        padding = " \t".replace(self._splitter.separator * (not self._splitter.is_aligned), "")
        bare = pc.ascii_ltrim(lines, padding)
        keep = (pc.binary_length(bare).to_numpy() > 0) & ~np.isin(places, list(self.dialect.skip_lines))
        signed = np.flatnonzero(keep & np.array(pc.match_substring_regex(bare, "^[#%`]")))
        known: dict[str, bool] = {}
        for i, line in zip(signed.tolist(), lines.take(signed).to_pylist(), strict=True):
            if line not in known:
                try:
                    (record,) = self._splitter.records([(int(places[i]), line + "\n")])
                except csv.Error:
                    raise self._runaway(int(places[i])) from None
                is_open = not record.is_prose and record.cells[-1].endswith("\n")
                known[line] = is_open or not self._is_comment(record)
            keep[i] = known[line]
        lines = lines.filter(keep)
        if self._splitter.is_aligned:
            return "".join(map(self._splitter.tidy, lines.to_pylist())), places[keep]
        whole = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
        return whole[0].as_py() + "\n", places[keep]

    def _one_row_a_line(self, text: str, places: Ints) -> Batch | None:
        if not len(places):
            return self._batch_of([])
        splitter = self._splitter
        has_quotes = splitter.quote in text
        if len(places) < _ARROW_ROWS * len(self.kinds) - 1 or (has_quotes and splitter.pads_quotes(text)):
            return None
        if text.startswith("\ufeff"):  # Arrow would drop it from the cell
            return None
        data = text.encode()
        table = self._with_numbers(data) if self._for_numbers and not has_quotes else None
        table = table or self._split(data, {}, threads=not has_quotes)
        if table is None or len(table) != len(places):
            return None
        if has_quotes and "\n" in table.columns[-1][-1].as_py():
            return None
        return Batch(self, dict(enumerate(table.columns)), places)

    def _with_numbers(self, data: bytes) -> Any:
        """Where the digits are not wanted, plain numbers need never become strings."""
        numeric = [j for j in self._for_numbers if j in self.converted and self.kinds[j] is Kind.NUMERIC]
        if not numeric or self.notation.decimal is None:
            return None
        table = self._split(data, dict.fromkeys(map(str, numeric), pa.float64()), threads=True)
        if table is None:
            self._for_numbers = ()
        # An empty last row may be one of many at the end, which are told by their text.
        return table if table and any(table.column(j)[-1].is_valid for j in numeric) else None

    def _split(self, data: bytes, types: dict[str, Any], threads: bool) -> Any:
        names, splitter = [str(j) for j in range(len(self.kinds))], self._splitter
        part = max(len(data) // 8, 1 << 18, 200 * len(names)) if threads else len(data) + 1
        try:
            return pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=threads, block_size=part),
                pyarrow.csv.ParseOptions(
                    delimiter=splitter.separator,
                    quote_char=splitter.quote,
                    escape_char=splitter.escape or False,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()) | types,
                    null_values=[spelt for word in self.notation.missing for spelt in (word, word.upper())],
                    decimal_point=self.notation.decimal or ".",
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None

    def _records(self, block: TextBlock) -> Iterator[Record]:
        """Split a block line by line, and read on where it ends inside a quoted cell."""
        end, start, current = block.last, block.first, block
        ends: list[str] = []  # of the lines of the record in hand

        def lines() -> Iterable[Line]:
            nonlocal current
            while True:
                for number, match, own in zip(
                    count(current.first), re.finditer(".*\n", current.text), current.ends()
                ):
                    ends.append(own)
                    yield number, "\n" if number == start and self.dialect.skips(number) else match[0]
                if not (following := self._next_block()):
                    raise csv.Error
                current = following

        records = self._splitter.records(lines())
        while start <= end:
            try:
                record = next(records)
            except csv.Error:
                raise self._runaway(start) from None
            if record.last > start:
                note = f"Lines {start} to {record.last} are one row, because a quoted cell spans them."
                self._once.setdefault("spanning", note)
                record = _with_ends(record, ends)
            ends.clear()
            fitted = self._splitter.fitted(record, len(self.kinds))
            if fitted is not record and not record.signed:
                self._once.setdefault(
                    "tabs", f"Read doubled tabs as one, first on line {start}, which was too long."
                )
            start = record.last + 1
            yield fitted
        if current is not block:
            self._ahead.appendleft(current.starting_at(start))

    def _runaway(self, line: int) -> ValueError:
        return InputError(
            f"{self.label}, from line {line}: a quote is never closed, or a quoted cell has over "
            f"{csv.field_size_limit():,} characters. Close or remove the quote.",
            "If the table was misread, pass {delimiter}.",
        )


def _with_ends(record: Record, ends: list[str]) -> Record:
    """Give the line breaks in its cells back their spelling."""
    own = iter(ends)
    return record._replace(cells=[re.sub("\n", lambda _: next(own), cell) for cell in record.cells])


class ArffTable(TextTable):
    """Declarations of the columns, then rows of text."""

    def _read_head(self) -> None:
        lines, names, kinds = self._look_ahead(), [], []
        start = comments = 0
        for number, line in lines:
            text = line.strip()
            if text.lower().startswith("@data"):
                start = number + 1
                break
            if found := _ATTRIBUTE.match(text):
                if found[4].lower() == "relational":
                    raise ValueError(
                        f"{self.label}, line {number} nests a table in a column. Flatten it first."
                    )
                names.append(found[3] or re.sub(r"\\(.)", r"\1", found[2]))
                kinds.append(Kind.NUMERIC if _NUMERIC.match(found[4]) else Kind.LABELS)
            elif (comments := comments + 1) > MAX_PREAMBLE:
                break
        if not (start and names):
            raise ValueError(
                f"{self.label} begins as ARFF does, but lacks @attribute or @data. Export it again."
            )
        rows = [line for _, line in islice(lines, MAX_PREAMBLE) if not line.lstrip().startswith("%")]
        if rows and rows[0].lstrip().startswith("{"):
            raise ValueError(
                f"{self.label} has sparse rows, such as {quoted(rows[0].strip())}. Save it as CSV."
            )
        has_commas = len(names) == 1 or any("," in row for row in rows)
        quote = re.search("""(?m)(?:^|[, \t])(['"])""", "".join(rows))
        delimiter = self.dialect.delimiter or ("," if has_commas else SPACES)
        self._splitter = Splitter(delimiter, quote[1] if quote else "'", "\\")
        numeric = [j for j, kind in enumerate(kinds) if kind is Kind.NUMERIC]
        self._begin(GridLayout(tuple(names), 0, len(names), start, numeric, []), kinds)
