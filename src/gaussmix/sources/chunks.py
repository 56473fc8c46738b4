"""Rows that are read afresh for each pass, a chunk at a time, while the last chunk is being computed."""

from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import reduce
from operator import add
from typing import Any, TypeVar

import numpy as np

from gaussmix.backends import Backend
from gaussmix.data import Reader, RowBlock
from gaussmix.data.dicts import is_dicts
from gaussmix.errors import located
from gaussmix.sources.base import Block, Source, Sum

Item = TypeVar("Item")
Result = TypeVar("Result")

_AHEAD = 3  # chunks, which evens out the reader's pauses
_BLOCK_CELLS = 1 << 21


def overlapped(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """``map``, with the work on a second thread.

    The items are fetched on the caller's thread, which a database cursor may insist on.
    """
    worker = ThreadPoolExecutor(1, "gaussmix")
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(worker.submit(work, item))
            while pending and (len(pending) > _AHEAD or pending[0].done()):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        worker.shutdown(cancel_futures=True)


class RereadSource(Source):
    """A subclass supplies ``chunks``. Only a few of them are in memory at once."""

    backend: Backend

    @abstractmethod
    def chunks(self) -> Iterator[RowBlock]:
        """Yield at least one chunk, in arrays that nobody will write to."""

    def reduce(self, task: Callable[[Block], Sum]) -> Sum:
        return reduce(add, overlapped(task, self._blocks()))

    def _blocks(self) -> Iterator[Block]:
        start = 0
        for rows in self.chunks():
            yield Block(rows, start, self.backend)
            start += len(rows)


class ChunkSource(RereadSource):
    """Any re-iterable of arrays or frames. The ``reader`` has seen the first, to which frames are matched by name."""

    def __init__(self, chunks: Iterable[Any], reader: Reader, backend: Backend) -> None:
        self.backend, self._chunks, self._reader = backend, chunks, reader
        self._fingerprint: tuple[int, int] | None = None
        self._ends: list[int] | None = None
        if reader.categorical:
            self.levels = reader.levels = reduce(add, self._each(reader.tally)).levels()
        self.names, self._step = reader.names, max(_BLOCK_CELLS // (reader.width or 1), 256)

    def _each(self, read: Callable[[Any], Result]) -> Iterator[Result]:
        for number, chunk in enumerate(self._chunks):
            try:
                if _has_rows(chunk):
                    yield read(chunk)
            except ValueError as error:
                raise located(f"Chunk {number}", error) from None

    def chunks(self) -> Iterator[RowBlock]:
        length = total = 0
        ends: list[int] = []
        for rows in self._each(lambda chunk: self._reader.read(chunk).each(np.asarray)):
            length += len(rows)
            ends = [ends[0] if ends else checksum(rows[:1]), checksum(rows[-1:])]
            for start in range(0, len(rows), self._step):
                # The iterable may refill its array while this part is still being computed.
                part = rows[start : start + self._step].each(np.copy)
                total += checksum(part)
                yield part
        self._require_same(length, total % 2**64)
        # A shuffle all but surely changes the first row or the last.
        self._ends = self._ends or ends
        self.keeps_order &= ends == self._ends

    def _require_same(self, length: int, total: int) -> None:
        before = self._fingerprint = self._fingerprint or (length, total)
        if not length or before != (length, total):
            change = "other values" if length and length == before[0] else f"{length:,} rows"
            raise ValueError(
                f"The chunks changed between passes: this one gave {change}. Make each iteration give "
                "the same rows, or use a streaming fit, such as gaussmix.Stream or partial_fit."
            )


def first_chunk(chunks: Iterable[Any]) -> Any:
    if isinstance(chunks, Iterator):
        raise ValueError(
            "The data is an iterator, which can be read only once, and a fit reads its rows many times. "
            "Pass a list, or an object whose __iter__ starts again. To learn in one pass, use a "
            "streaming fit: gaussmix.Stream, or partial_fit on gaussmix.sklearn.GaussianMixture."
        )
    if (first := next(filter(_has_rows, chunks), None)) is None:
        raise ValueError("The data has no rows. Pass at least one chunk that has some.")
    is_records = getattr(getattr(first, "dtype", None), "names", None)
    if not (is_records or is_dicts(first) or hasattr(first, "columns")) and np.ndim(first) == 1:
        raise ValueError(
            "The data's first item is flat, and may be one row or a chunk of one column. "
            "Put rows in one array or list, and give each chunk the shape (n, d)."
        )
    return first


def _has_rows(chunk: Any) -> bool:
    return not hasattr(chunk, "__len__") or len(chunk) > 0


def checksum(rows: RowBlock) -> int:
    """The same for any order of the rows, and for any way of cutting them into chunks."""
    on_host = (field for field in rows.arrays() if isinstance(field, np.ndarray))
    return sum(int(field.view(f"u{field.itemsize}").sum(dtype=np.uint64)) for field in on_host)
