"""Delimited and space-aligned text."""

import csv
import re
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from gaussmix.files.delimiters import DELIMITERS, guess_delimiter, separator, split, tidy
from gaussmix.files.dialect import Dialect
from gaussmix.files.grid import HEAD_RECORDS, Grid
from gaussmix.files.layout import Record
from gaussmix.files.streams import Bytes, Lines, guess_encoding
from gaussmix.files.table import Batch, Kind

FIRST_BLOCK = 1 << 20  # characters; the kinds of the columns are judged on these
BLOCK = 1 << 22
_HEAD = 1 << 16  # characters in which the delimiter and the header are looked for
_NO_DELIMITER = "\x1f"


class TextTable(Grid):
    def __init__(self, source: Bytes, dialect: Dialect) -> None:
        super().__init__(source.label, dialect)
        self._source = source
        encoding = dialect.encoding or guess_encoding(source)
        if not dialect.encoding and encoding != "utf_8":
            self.notes.append(f"Read the text as {encoding.replace('_', '-')}; --encoding names another.")
        self._lines = Lines(source, encoding)
        self._first = self._lines.block(FIRST_BLOCK)
        while self._lines.count < (dialect.skip_rows or 0) + 8 and (more := self._lines.block(FIRST_BLOCK)):
            self._first += more
        self._spans_lines = False
        self._for_numbers: Sequence[int] = ()
        head = self._head(dialect)
        self._delimiter = dialect.delimiter or self._choose_delimiter(head)
        try:
            records = [r for r in split(head, self._delimiter, 1) if "".join(r.cells).strip()]
        except csv.Error:
            raise self._runaway(1) from None
        self._begin(records)
        if self._delimiter == ";" and self.notation.decimal == "." and self.notation.doubtful:
            self.notes.append(
                "Read points as decimal marks. If 1.234 means 1234 here, pass --decimal , instead."
            )

    def close(self) -> None:
        self._source.close()

    def batches(self, positions: Sequence[int] | None = None) -> Iterator[Batch]:
        self._for_numbers = positions or ()
        return super().batches(positions)

    def _head(self, dialect: Dialect) -> list[str]:
        """The first lines. Skipped ones are blanked, so that the others keep their numbers."""
        head: list[str] = []
        size = filled = 0
        for number, line in enumerate(_each_line(self._first), 1):
            head.append("\n" if dialect.skips(number) else line)
            size, filled = size + len(head[-1]), filled + bool(head[-1].strip())
            if filled >= HEAD_RECORDS or (size > _HEAD and filled >= 8):
                break
        return head

    def _choose_delimiter(self, head: list[str]) -> str:
        declared = re.fullmatch("sep=([!#-~\t])\n", head[0]) if head else None
        if declared:
            head[0] = "\n"
        delimiter = declared[1] if declared else guess_delimiter(head)
        if delimiter not in (",", None):
            self.notes.append(f"Split the cells at {DELIMITERS.get(delimiter, repr(delimiter))}.")
        return delimiter or _NO_DELIMITER

    def _read(self) -> Iterator[Batch]:
        size = min(max(BLOCK, 2000 * len(self.kinds)), 16 * BLOCK)
        *_, block = self._first.split("\n", self._start - 1)
        first = self._start
        while True:
            yield self._regular(block, first) or self._batch_of(self._records(block, first))
            first = self._lines.count + 1
            if not (block := self._lines.block(size)):
                return

    def _regular(self, block: str, first: int) -> Batch | None:
        """Split a block at Arrow's speed, provided that each of its lines is exactly one row."""
        last, between = self._lines.count, separator(self._delimiter)
        if self._delimiter.startswith(" "):
            block = "".join(tidy(line, self._delimiter) for line in _each_line(block))
        has_quotes = '"' in block
        if (has_quotes and f'{between} "' in block) or any(
            first <= n <= last for n in self.dialect.skip_lines
        ):
            return None
        if len(self.kinds) == 1 and ("#" in block or "`" in block):
            return None
        data = block.encode()
        table = self._with_numbers(data) if self._for_numbers and not has_quotes else None
        table = table or self._split(data, {}, threads=not has_quotes)
        if table is None or len(table) != last + 1 - first:
            return None
        if has_quotes and "\n" in table.columns[-1][-1].as_py():
            return None
        return Batch(self, dict(enumerate(table.columns)), np.arange(first, last + 1))

    def _with_numbers(self, data: bytes) -> Any:
        """Where the digits are not wanted, plain numbers need never become strings."""
        numeric = [j for j in self._for_numbers if self.kinds[j] is Kind.NUMERIC]
        if not numeric or self.notation.decimal is None:
            return None
        table = self._split(data, dict.fromkeys(map(str, numeric), pa.float64()), threads=True)
        if table is None:
            self._for_numbers = ()
        # An empty last row may be one of many at the end, which are told by their text.
        return table if table and any(table.column(j)[-1].is_valid for j in numeric) else None

    def _split(self, data: bytes, types: dict[str, Any], threads: bool) -> Any:
        names = [str(j) for j in range(len(self.kinds))]
        part = max(len(data) // 8, 1 << 18, 200 * len(names)) if threads else len(data) + 1
        try:
            return pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(column_names=names, use_threads=threads, block_size=part),
                pyarrow.csv.ParseOptions(delimiter=separator(self._delimiter)),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(names, pa.string()) | types,
                    null_values=[spelt for word in self.notation.missing for spelt in (word, word.upper())],
                    decimal_point=self.notation.decimal or ".",
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None

    def _records(self, block: str, first: int) -> Iterator[Record]:
        """Split a block line by line, and read on where it ends inside a quoted cell."""
        done = first - 1

        def lines() -> Iterator[str]:
            nonlocal done
            for line in chain(_each_line(block), iter(lambda: self._lines.block(0), "")):
                done += 1
                yield "\n" if done == start and self.dialect.skips(done) else line
            raise csv.Error

        records = split(lines(), self._delimiter, first)
        while done < self._lines.count:
            start = done + 1
            try:
                yield from islice(records, 1)
            except csv.Error:
                raise self._runaway(start) from None
            if done > start and not self._spans_lines:
                self._spans_lines = True
                self.notes.append(f"Lines {start} to {done} are one row, because a quoted cell spans them.")

    def _runaway(self, line: int) -> ValueError:
        return ValueError(
            f"{self.label}, from line {line}: a quote is never closed, or a cell has over "
            f"{csv.field_size_limit():,} characters. Close or remove the quote, or pass --delimiter."
        )


def _each_line(block: str) -> Iterator[str]:
    # str.splitlines would also split at form feeds and other codes that may stand in a cell.
    return (match[0] for match in re.finditer(".*\n", block))
