"""Rows in a Dask array or frame. A pass sends the models to the partitions, and sums come back up a tree."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import accumulate
from operator import add
from typing import Any, NamedTuple
from uuid import uuid4

import dask
import numpy as np
from dask.base import get_scheduler, named_schedulers
from dask.task_spec import Alias, DataNode, Task, TaskRef

from gaussmix.backends import Backend, choose
from gaussmix.backends.threads import default_threads
from gaussmix.data import Reader, as_weights
from gaussmix.data.levels import Tallies
from gaussmix.models.lazy import in_partition, is_array, whole_rows, without_rows
from gaussmix.sources.base import Block, Source, Sum
from gaussmix.sources.chunks import checksum

FAN_IN = 16

Graph = dict[Any, Any]


class _Place(NamedTuple):
    number: int
    start: int
    length: int


class DaskSource(Source):
    """The ``reader`` has seen the columns. The rows are computed afresh in each pass, unless they are persisted."""

    def __init__(
        self, data: Any, reader: Reader, weights: Any, device: str | None, threads: int | None
    ) -> None:
        data = whole_rows(data)
        if not reader.categorical:
            reader.read(without_rows(data))  # which refuses a column of the wrong type before any work
        self.names, self._reader = reader.names, reader
        if self.names and data.ndim == 2 and not is_array(data):
            # Dask then need not read the other columns.
            data = data[
                [name for name in dict.fromkeys([*self.names, reader.weight_column]) if name is not None]
            ]
        self._graph, keys = _partitions(data)
        self._get, kernel_threads = _scheduler(data, len(keys), threads)
        self._choose = partial(choose, device=device, threads=kernel_threads)
        lengths = self._lengths(data, keys)
        if not any(lengths):
            raise ValueError("The data has no rows. Pass at least one.")
        starts = accumulate(lengths, initial=0)
        self._places = [_Place(i, next(starts), n) for i, n in enumerate(lengths)]
        self._places = [place for place in self._places if place.length]
        self._inputs = [[TaskRef(keys[place.number])] for place in self._places]
        self._checksum: int | None = None
        if weights is not None:
            # Holding the collection keeps persisted weights on the workers.
            self._weights = _aligned(weights, tuple(filter(None, lengths)))
            graph, keys = _partitions(self._weights)
            self._graph |= graph
            for inputs, key in zip(self._inputs, keys, strict=True):
                inputs.append(TaskRef(key))
        if reader.categorical:
            self.levels = reader.levels = self._summed(partial(_tally, reader))[0].levels()

    def _lengths(self, data: Any, keys: list[Any]) -> list[int]:
        if is_array(data) and not np.isnan(data.shape[0]):
            return list(data.chunks[0])
        name = f"gaussmix-length-{uuid4().hex}"
        counts = {(name, i): Task((name, i), len, TaskRef(key)) for i, key in enumerate(keys)}
        return list(self._get(self._graph | counts, list(counts)))

    def reduce(self, task: Callable[[Block], Sum]) -> Sum:
        # Persisted rows cannot change, which saves reading them a second time for a checksum.
        checked = not all(map(_is_stored, self._graph.values()))
        total, found = self._summed(partial(_on_partition, task, self._reader, self._choose, checked))
        if self._checksum not in (None, found):
            raise _changed()
        self._checksum = found
        return total

    def _summed(self, run: Callable[..., tuple[Sum, int]]) -> tuple[Sum, int]:
        """Add up the results and checksums of ``run(start, part, weights)`` over the partitions."""
        token, graph = uuid4().hex, dict(self._graph)
        # As a node of its own, the task with its models goes to each worker once.
        shared = f"gaussmix-models-{token}"
        graph[shared] = DataNode(shared, run)
        level: list[Any] = []
        for place, inputs in zip(self._places, self._inputs, strict=True):
            level.append(key := (f"gaussmix-pass-{token}", place.number))
            graph[key] = Task(key, _apply, TaskRef(shared), *place, *inputs)
        while len(level) > 1:
            below, level = level, []
            for first in range(0, len(below), FAN_IN):
                level.append(key := (f"gaussmix-sum-{token}", len(graph)))
                graph[key] = Task(key, _added, *map(TaskRef, below[first : first + FAN_IN]))
        summed: tuple[Sum, int] = self._get(graph, level)[0]
        return summed


def _partitions(collection: Any) -> tuple[Graph, list[Any]]:
    """The graph, optimised once for all passes, and the key of each partition."""
    parts = collection.to_delayed()
    parts = list(parts.flat) if is_array(collection) else parts
    return dict(parts[0].dask), [part.key for part in parts]


def _scheduler(data: Any, partitions: int, threads: int | None) -> tuple[Callable[..., Any], int]:
    """The scheduler in force, and how many threads that leaves to each task."""
    get, threads = get_scheduler(collections=[data]), threads or default_threads()
    if get is named_schedulers["sync"]:
        return get, threads
    if get is named_schedulers["threads"]:
        at_once = min(threads, dask.config.get("num_workers", None) or threads)
        return partial(get, num_workers=at_once), threads if min(at_once, partitions) == 1 else 1
    return get, 1


def _aligned(weights: Any, lengths: tuple[int, ...]) -> Any:
    """The weights as a Dask array whose chunks have these lengths."""
    import dask.array as da

    n = sum(lengths)
    if not dask.is_dask_collection(weights):
        return da.from_array(as_weights(weights, n), (lengths,), name=False).persist()
    weights = whole_rows(weights)
    weights = weights if is_array(weights) else weights.to_dask_array()
    if np.isnan(weights.shape[0]):
        weights = weights.copy().compute_chunk_sizes()
    if weights.shape not in ((n,), (n, 1)):
        raise ValueError(
            f"sample_weight has shape {weights.shape}. Give one weight for each of the {n} rows."
        )
    return weights.rechunk({0: lengths}, method="tasks")


def _apply(run: Callable[..., Any], number: int, start: int, length: int, *inputs: Any) -> Any:
    with in_partition(number):
        if len(inputs[0]) != length:
            raise _changed()
        return run(start, *inputs)


def _tally(reader: Reader, start: int, part: Any, weights: Any = None) -> tuple[Tallies, int]:
    return reader.tally(part, weights), 0


def _on_partition(
    task: Callable[[Block], Sum],
    reader: Reader,
    choose: Callable[[Any], Backend],
    checked: bool,
    start: int,
    part: Any,
    weights: Any = None,
) -> tuple[Sum, int]:
    rows = reader.read(part, weights)
    return task(Block(rows, start, choose(rows.values))), checksum(rows) if checked else 0


def _is_stored(node: Any) -> bool:
    """Whether a node of a graph is data, or a pointer to some, rather than work."""
    return isinstance(node, Alias | DataNode | TaskRef) or hasattr(node, "shape")


def _added(*parts: tuple[Sum, int]) -> tuple[Sum, int]:
    sums, checksums = zip(*parts, strict=True)
    return reduce(add, sums), sum(checksums)


def _changed() -> ValueError:
    return ValueError(
        "The rows changed between passes, or their chunk sizes are wrong. Leave the data as it is during "
        "the fit, or pass its .persist()."
    )
