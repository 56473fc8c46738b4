"""One JSON object a line.

Arrow's reader would turn text that looks like a date into one, and refuses a key whose type varies.
"""

import json
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from gaussmix.errors import InputError
from gaussmix.files.numbers import Array
from gaussmix.files.records import quoted
from gaussmix.files.streams import LineReader
from gaussmix.files.table import Batch, FileTable, Kind, kind_of

BLOCK = 1 << 21  # bytes; the first block gives the keys


class JsonLinesTable(FileTable):
    place = "line"

    def _open(self) -> None:
        self._lines = LineReader(self._source, self.dialect.encoding or "utf_8", self.notes)
        blocks = self._objects()
        first = next(blocks, {})
        self.header = tuple(dict.fromkeys(key for row in first.values() for key in row))
        if not self.header:
            raise ValueError(f"{self.label} has no rows with a value. Check the export that wrote it.")
        if not all(key.isprintable() or key.encode(errors="ignore").decode() == key for key in self.header):
            raise ValueError(f"{self.label} has a key that is not valid Unicode. Export it again.")
        self.kinds = [Kind.EMPTY] * len(self.header)
        self._batches = chain([self._batch_of(first)], map(self._batch_of, blocks))

    def batches(self, positions: Sequence[int] | None = None) -> Iterator[Batch]:
        return self._batches

    def _objects(self) -> Iterator[dict[int, dict[str, Any]]]:
        """Each block's rows, by line."""
        while block := self._lines.block(BLOCK):
            lines = (line for line in block.filled_lines() if not self.dialect.skips(line[0]))
            if rows := {number: self._object(number, text) for number, text in lines}:
                yield rows

    def _object(self, number: int, line: str) -> dict[str, Any]:
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise InputError(
                f"{self.label}, line {number} is not a whole JSON object: {quoted(line.strip())}.",
                "Correct the line, or leave it out with {skip_lines}.",
                skip_lines=[number],
            )
        return row

    def _batch_of(self, rows: dict[int, dict[str, Any]]) -> Batch:
        header = self.header or ()
        keys = set(header)
        for number, row in rows.items():
            if not row.keys() <= keys:
                raise ValueError(
                    f"{self.label}, line {number} has the key {quoted(min(row.keys() - keys))}, which the first "
                    "lines lack. Add it to the first line, as null."
                )
        batch = Batch(self, {}, np.fromiter(rows, np.int64))
        for j, key in enumerate(header):
            values = [row.get(key) for row in rows.values()]
            batch.columns[j], numbers = _column(values)
            if numbers is not None:
                batch.typed[j] = numbers
            if self.kinds[j] is Kind.EMPTY:
                is_mixed = numbers is not None and 2 * numbers.null_count <= len(values) + values.count(None)
                self.kinds[j] = Kind.NUMERIC if is_mixed else kind_of(batch.columns[j].type)
        return batch


def _column(values: list[Any]) -> tuple[Array, Array | None]:
    """The values in their own type. If they have several, as text, with the numbers beside them."""
    types = set(map(type, values)) - {type(None)}
    if len(types) < 2 or types == {int, float}:
        try:
            return pa.chunked_array([pa.array(values)]), None
        except (pa.ArrowException, OverflowError, UnicodeError):
            pass
    text = [v if v is None else _as_text(v) for v in values]
    numbers = [float(str(v)) if type(v) in (int, float) else None for v in values]
    return pa.chunked_array([text], pa.string()), pa.chunked_array([numbers], pa.float64())


def _as_text(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text.encode(errors="backslashreplace").decode()
