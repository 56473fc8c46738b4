"""The one route from any data to frames: a table in memory, chunks, Dask, files or an open source."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gaussmix._types import Floats
from gaussmix.data import RowBlock, Schema, aligned, as_weights, positions
from gaussmix.data.arrays import is_instance
from gaussmix.data.clues import may_be_identifier
from gaussmix.data.dicts import is_dicts, is_one_row
from gaussmix.data.frames import Frame, any_frame
from gaussmix.data.levels import as_rows
from gaussmix.data.vectors import as_arrow, expanded
from gaussmix.models.lazy import whole_rows, without_rows
from gaussmix.sources.base import Source
from gaussmix.sources.chunks import RereadSource, first_chunk

if TYPE_CHECKING:
    from gaussmix.files.table import Batch

_PARTITIONS_AT_ONCE = 4
OF_OPEN_FILES = "These are arguments of gaussmix.open_files(path, ...)."


class Part(NamedTuple):
    """Consecutive rows, their (n,) weights if they have any, and a file's own cells if they came from one."""

    frame: Frame
    weights: Floats | None = None
    batch: Batch | None = None


def is_paths(data: Any) -> bool:
    listed = data if isinstance(data, list | tuple) and data else [data]
    return all(isinstance(item, str | os.PathLike) for item in listed)


def is_file(data: Any) -> bool:
    """Whether it is an open ``files.Table``."""
    return is_instance(data, "gaussmix.files.table", "Table")


def is_dask(data: Any) -> bool:
    return type(data).__module__.startswith("dask.")


def is_chunks(data: Any) -> bool:
    """A list holds chunks if its items are tables, and rows otherwise."""
    if type(data) is np.ndarray:
        return False
    if is_dicts(data):
        return not is_one_row(data[0])
    if isinstance(data, list | tuple):
        first = data[0] if data else None
        return len(getattr(first, "shape", ())) == 2 or hasattr(first, "keys") or is_dicts(first)
    is_table = any(
        hasattr(data, trait) for trait in ("shape", "__array__", "keys", "collect", "__buffer__", "tolist")
    )
    return isinstance(data, Iterable) and not is_table and not isinstance(data, range | bytes | set)


@contextmanager
def opened(data: Any, on_width: Callable[[int], None] = lambda _: None) -> Iterator[Any]:
    """Paths as an open table, and any other data as it is."""
    if not is_paths(data):
        yield data
        return
    from gaussmix.files import Dialect, open_table

    (dialect := Dialect()).on_width = on_width
    with open_table(data, dialect) as table:
        yield table


def batches(
    data: Any, weights: Any = None, reading: Mapping[int, str | None] | None = None, totals: bool = False
) -> Iterator[Part]:
    """Go once through any data that has been ``opened``.

    Args:
        weights: An array for all the rows, or a column's name.
        reading: The columns of a file to read, each as ``files.columns.typed`` takes it. None means all.
        totals: Whether to refuse a file with a totals row.
    """
    by_name, start = isinstance(weights, str), 0
    weights = weights if by_name else aligned(weights, data, "sample_weight")
    given = None if by_name or weights is None else as_weights(weights, np.size(weights))
    for part in _parts(data, weights if by_name else None, reading, totals):
        frame, own = part.frame, part.weights
        if by_name:
            (place,) = positions(weights, frame.names, len(frame.labels))
            own = as_weights(frame.numbers(place), frame.n_rows)
        elif given is not None:
            own = given[start : start + frame.n_rows]
        start += frame.n_rows
        if own is None or len(own) == frame.n_rows:
            yield part._replace(weights=own)
    if given is not None:
        as_weights(given, start)


def _parts(
    data: Any, weight: str | None, reading: Mapping[int, str | None] | None, totals: bool
) -> Iterator[Part]:
    if is_file(data):
        from gaussmix.files.choice import locate
        from gaussmix.files.columns import NUMBERS, typed_batches

        reading = dict.fromkeys(range(len(data.kinds))) if reading is None else reading
        reading = {**reading, **dict.fromkeys(locate(data, weight or []), NUMBERS)}
        for batch, columns in typed_batches(data, reading, totals):
            yield Part(any_frame({data.name(j): cells for j, cells in columns.items()}), None, batch)
    elif isinstance(data, Source):
        blocks = data.chunks() if isinstance(data, RereadSource) else data.reduce(lambda block: [block.rows])
        yield from (Part(_decoded(rows, data), rows.weights) for rows in blocks)
    elif is_dask(data):
        import dask

        parts = list(np.ravel(np.array(whole_rows(data).to_delayed(), object)))
        for start in range(0, len(parts), _PARTITIONS_AT_ONCE):
            computed = dask.compute(*parts[start : start + _PARTITIONS_AT_ONCE])
            yield from (Part(any_frame(part)) for part in computed)
    else:
        yield from (Part(any_frame(chunk)) for chunk in (data if is_chunks(data) else [data]))


def _decoded(rows: RowBlock, source: Source) -> Frame:
    values = as_rows(rows, source.levels)
    return any_frame(Schema.of(values.shape[1], source.names, source.levels).decode(values, "dict"))


def first_rows(data: Any) -> Any:
    """What shows the columns: an open file, or a frame of a table in memory or of the first of some chunks.

    Dask's frame has no rows, unless a column may be an identifier.
    """
    if is_file(data):
        return data
    if not is_dask(data):
        return any_frame(first_chunk(data) if is_chunks(data) else data)
    head = any_frame(without_rows(whole_rows(data)))
    is_suspect = not head.is_series and any(map(may_be_identifier, head.labels))
    return any_frame(data.partitions[0].compute()) if is_suspect else head


def in_memory(data: Any, schema: Schema) -> Any:
    """Files as one Arrow table, with a model's columns as it reads them. Any other data is left as it is."""
    if not is_paths(data):
        return data
    from gaussmix.data.arrow import pa
    from gaussmix.files.columns import joined_batches, reading_for

    with opened(data) as table:
        every = dict.fromkeys(range(len(table.kinds))) | reading_for(table, schema)
        frames = [part.frame for part in batches(table, reading=every)]
    columns = (joined_batches([frame.column(j) for frame in frames]) for j in range(len(frames[0].labels)))
    return pa.table([as_arrow(expanded(cells)) for cells in columns], frames[0].labels)
