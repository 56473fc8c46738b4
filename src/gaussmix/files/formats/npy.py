"""A NumPy .npy file. It is read, not mapped, because mapped pages stay resident."""

import io
import os
from collections.abc import Iterator, Sequence
from tokenize import TokenError
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib import format as npy
from numpy.typing import NDArray

from gaussmix._platform import read_at
from gaussmix._types import Rows
from gaussmix.files.table import BATCH_CELLS, Batch, FileTable, Kind

MAX_HEADER = 1 << 22  # bytes, or some 100,000 named fields


class NpyTable(FileTable):
    n_rows: int

    def _open(self) -> None:
        self._file = self._source.random_access()
        shape, self._by_column, self._dtype = self._read_header()
        self._offset, self.header = self._file.tell(), self._dtype.names
        types = [self._dtype[name] for name in self.header] if self.header else [self._dtype]
        allowed = "biufU" if self.header else "biuf"
        if len(shape) not in ((1,) if self.header else (1, 2)) or any(t.kind not in allowed for t in types):
            raise ValueError(
                f"{self.label} holds {self._dtype} of shape {shape}. Save real numbers of shape (rows, columns)."
            )
        self.n_rows, self._width = shape[0], shape[1] if len(shape) == 2 else 1
        size = self._offset + self.n_rows * self._width * self._dtype.itemsize
        if min(shape) < 0 or os.fstat(self._file.fileno()).st_size < size:
            raise self._damaged()
        if not self.n_rows:
            raise ValueError(f"{self.label} has no rows.")
        self.kinds = [Kind.LABELS if t.kind == "U" else Kind.NUMERIC for t in types] * self._width

    def _read_header(self) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
        """NumPy offers no reader for version 3, which is version 2 in UTF-8."""
        version = self._file.read(8)[6:7]
        length = int.from_bytes(self._file.read(2 if version == b"\1" else 4), "little")
        if length > MAX_HEADER:
            raise ValueError(f"{self.label} has a header of over {MAX_HEADER:,} bytes. Save a plain array.")
        try:
            text = self._file.read(length).decode("utf-8" if version == b"\3" else "latin-1")
            header = text.encode("ascii", "backslashreplace")
            framed = io.BytesIO(len(header).to_bytes(4, "little") + header)
            return npy.read_array_header_2_0(framed, max_header_size=len(header))
        except (ValueError, TypeError, SyntaxError, TokenError, RecursionError):
            raise self._damaged() from None

    def precision(self, positions: Sequence[int]) -> type[np.floating[Any]]:
        return np.float32 if self._dtype.kind == "f" and self._dtype.itemsize <= 4 else np.float64

    def batches(self, positions: Sequence[int] | None = None) -> Iterator[Batch]:
        positions, done = range(len(self.kinds)) if positions is None else positions, 0
        for block in self._blocks():
            columns = {
                j: _to_arrow(block[self.header[j]][:, 0] if self.header else block[:, j]) for j in positions
            }
            yield Batch(self, columns, np.arange(done + 1, done + 1 + len(block)))
            done += len(block)

    def arrays(self, positions: Sequence[int]) -> Iterator[Rows]:
        if self.header or any(self.dialect.gap_marks.values()):
            return super().arrays(positions)
        wanted = slice(None) if list(positions) == list(range(self._width)) else list(positions)
        return (block[:, wanted].astype(self.precision(positions), copy=False) for block in self._blocks())

    def _blocks(self) -> Iterator[NDArray[Any]]:
        step = max(BATCH_CELLS // max(len(self.kinds), 8), 16)
        for start in range(0, self.n_rows, step):
            shape = (min(step, self.n_rows - start), self._width)
            block = np.empty(shape, self._dtype, order="F" if self._by_column else "C")
            if self._by_column:
                for j in range(self._width):
                    self._fill(block[:, j], j * self.n_rows + start)
            else:
                self._fill(block.reshape(-1), start * self._width)
            yield block

    def _fill(self, values: NDArray[Any], index: int) -> None:
        position = self._offset + index * self._dtype.itemsize
        if read_at(self._file, values.view(np.uint8).data, position) < values.nbytes:
            raise self._damaged()

    def _damaged(self) -> ValueError:
        return ValueError(f"{self.label} is damaged, cut short or still being written. Save it again.")


def _to_arrow(values: NDArray[Any]) -> Any:
    if values.dtype.kind == "f" and values.itemsize > 8:
        values = values.astype(np.float64)
    return pa.chunked_array([pa.array(values.astype(values.dtype.newbyteorder("="), copy=False))])
