"""Where parsed numbers wait: in memory while they are few, then in a temporary file."""

import tempfile
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple

import numpy as np

from gaussmix._platform import read_at
from gaussmix._types import Rows
from gaussmix.files.streams import scratch_space

IN_MEMORY = 1 << 27  # bytes of numbers


class _Piece(NamedTuple):
    positions: list[int]
    length: int
    offset: int


class Spool:
    """Batches of numbers, each for some of a table's columns.

    The system removes the file, however the process ends.
    """

    def __init__(self, label: str, dtype: type[np.floating[Any]]) -> None:
        self._label, self._dtype = label, dtype
        self._pieces: list[_Piece] = []
        self._held: list[Rows] = []
        self._size = 0
        self._file: IO[bytes] | None = None

    @property
    def on_disk(self) -> bool:
        return self._file is not None

    def add(self, positions: list[int], rows: Rows) -> None:
        self._pieces.append(_Piece(positions, len(rows), self._size))
        self._held.append(np.ascontiguousarray(rows.T, self._dtype))
        self._size += self._held[-1].nbytes
        if self._size > IN_MEMORY:
            with scratch_space(self._label):
                self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (see close)
                for columns in self._held:
                    rest = columns.reshape(-1).view(np.uint8)
                    while len(rest):
                        rest = rest[self._file.write(rest.data) :]
            self._held.clear()

    def read(self, positions: Sequence[int]) -> Iterator[Rows]:
        """Yield the batches again. A column that a batch lacks was empty there."""
        for number, (stored, length, offset) in enumerate(self._pieces):
            if self._file is None:
                columns = self._held[number]
            else:
                columns = np.empty((len(stored), length), self._dtype)
                read_at(self._file, columns.reshape(-1).view(np.uint8).data, offset)
            if stored != positions:
                by_position = dict(zip(stored, columns, strict=True))
                empty = np.full(length, np.nan, self._dtype)
                columns = np.stack([by_position.get(j, empty) for j in positions])
            yield columns.T

    def close(self) -> None:
        self._held.clear()
        if self._file is not None:
            self._file.close()
