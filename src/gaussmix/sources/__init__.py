"""Sources feed rows to the EM loop."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, cast

from gaussmix._types import ColumnKey, Names
from gaussmix.data import Reader, aligned
from gaussmix.data.reading import Places, asked_categories
from gaussmix.errors import InputWarning, Note, warn
from gaussmix.sources.base import ArraySource, Field, Source, backend_for
from gaussmix.sources.batches import first_frame, is_chunks, is_dask, is_paths
from gaussmix.sources.chunks import ChunkSource, RereadSource
from gaussmix.sources.designs import Inputs, to_read
from gaussmix.sources.fields import widened, with_fields
from gaussmix.sources.intervals import with_censored

__all__ = ["Source", "is_chunks", "is_paths", "open_source"]


@contextmanager
def open_source(
    data: Any,
    *,
    columns: ColumnKey | Iterable[ColumnKey] | None = None,
    sample_weight: Any = None,
    names: Names = None,
    categorical: Any = None,
    device: str | None = None,
    threads: int | None = None,
    fields: Sequence[Field] = (),
) -> Iterator[Source]:
    """Yield any kind of data as a source. Where the data has names and ``columns`` is None, ``names`` picks them.

    ``categorical`` is that of ``fit``, or the ``Places`` of the model that gave ``names``.
    """
    categorical = asked_categories(categorical)
    if isinstance(data, Source):
        asks = categorical and not isinstance(categorical, Places)
        if asks or columns is not None or sample_weight is not None or device is not None:
            raise ValueError(
                "The data is already open. Choose its columns, categories, weights and device where you open it."
            )
        to_read(data, fields, None, None)
        yield with_fields(data, with_censored(fields, data))
        return
    columns = list(columns) if isinstance(columns, Iterator) else columns
    weight_column = sample_weight if (by_name := isinstance(sample_weight, str)) else None
    wanted = names if columns is None else columns
    if any(isinstance(field, Inputs) for field in fields):
        names, (columns, categorical) = None, to_read(data, fields, wanted, categorical, weight_column)
    elif any(field.columns for field in fields):
        columns, names, categorical = widened(fields, columns, names, categorical)
    else:
        wanted = None
    reader = Reader(columns, names, weight_column, None, categorical)
    weights = None if by_name else aligned(sample_weight, data, "sample_weight")
    spared, notes = [name for field in fields for name in field.columns], tuple[str, ...]()
    if columns is None and not names and (first := first_frame(data)):
        notes = reader.leave_out(first, spared)
    with _opened(data, reader, weights, device, threads) as source:
        source.notes += notes
        if weights is not None and (is_paths(data) or is_chunks(data)):
            cast(ArraySource | RereadSource, source).weigh(weights)
        for note in source.notes:
            warn(Note(note).spelt(_reading_option) if is_paths(data) else note, InputWarning)
        # A model's names pick nothing among columns that have none.
        yield with_fields(source, fields, wanted if source.names or columns is not None else None, columns)


def _reading_option(name: str, value: Any) -> str:
    """A fit of a path has no options for reading it."""
    option = f"{name}={'' if value is None else repr(value)}"
    return option if name in ("columns", "categorical") else f"open_files(path, {option})"


def _opened(data: Any, reader: Reader, weights: Any, device: str | None, threads: int | None) -> Source:
    backend = backend_for(data, reader.categorical, device, threads)
    if is_dask(data):
        from gaussmix.sources.dask import DaskSource

        return DaskSource(data, reader, weights, device, threads)
    if is_paths(data):
        from gaussmix.sources.files import open_files

        chosen = reader.names if reader.columns is None else reader.columns
        return open_files(
            data,
            columns=chosen,
            weight_column=reader.weight_column,
            device=device,
            threads=threads,
            categorical=reader.categorical,
        )
    if is_chunks(data):
        return ChunkSource(data, reader, backend)
    if reader.categorical:
        reader.levels = reader.tally(data, weights).levels()
    return ArraySource(backend.place(reader.read(data, weights)), reader.names, backend, reader.levels)
