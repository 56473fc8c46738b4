"""One pass over a table of any size, which keeps a bounded random sample of its rows."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from gaussmix._types import Column, Floats
from gaussmix.data import as_weights, positions
from gaussmix.data.columns import listing
from gaussmix.files import Choice, Dialect, open_table
from gaussmix.files.table import Table
from gaussmix.learning.table import files
from gaussmix.learning.table.columns import as_numbers
from gaussmix.learning.table.frames import Cells, Frame, as_frame, plain_type
from gaussmix.models.lazy import whole_rows
from gaussmix.progress import Report
from gaussmix.sources import Source, is_chunks, is_paths

_PARTITIONS_AT_ONCE = 4


class Request(NamedTuple):
    columns: Column | Iterable[Column] | None
    exclude: Column | Iterable[Column]
    weights: Any

    def chosen(self, names: list[str]) -> tuple[list[int], int | None]:
        """The positions of the columns to learn, and that of the weights."""
        d = len(names)
        weight = positions(self.weights, names, d)[0] if isinstance(self.weights, str) else None
        out = {*positions(self.exclude, names, d), weight}
        offered = range(d) if self.columns is None else positions(self.columns, names, d)
        return positions([names[j] for j in offered if j not in out], names, d), weight


class Gathered(NamedTuple):
    """A sample of the rows.

    Attributes:
        source: The names of all the table's columns, chosen or not.
        n_rows: How many rows of positive weight the table has.
    """

    cells: dict[str, Cells]
    pandas_types: dict[str, str | None]
    weights: Floats
    source: list[str]
    container: str
    n_rows: int
    notes: list[str]


class _Reservoir:
    """Priority sampling (Duffield, Lund and Thorup 2007): the rows of highest weight / uniform are kept."""

    def __init__(self, most: int, rng: np.random.Generator) -> None:
        self.most, self.rng, self.threshold, self.n_rows = most, rng, 0.0, 0
        self.parts: list[list[Cells]] = []
        self.keys, self.weights = np.empty(0), np.empty(0)

    def add(self, frame: Frame, chosen: list[int], weights: Floats | None) -> None:
        weights = np.ones(frame.shape[0]) if weights is None else weights
        keys = weights / (1 - self.rng.random(len(weights)))
        self.n_rows += int(np.count_nonzero(weights))
        contenders = np.r_[self.keys, keys[keys > self.threshold]]
        if len(contenders) > self.most:
            self.threshold = max(self.threshold, np.partition(contenders, -self.most - 1)[-self.most - 1])
        rows = np.flatnonzero(keys > self.threshold)
        self.parts.append([frame.cells(j, None if len(rows) == len(keys) else rows) for j in chosen])
        self.keys, self.weights = np.r_[self.keys, keys[rows]], np.r_[self.weights, weights[rows]]

    def compact(self, names: list[str]) -> list[Cells]:
        kept = np.flatnonzero(self.keys > self.threshold)
        self.parts = [[_joined(name, own).take(kept) for name, *own in zip(names, *self.parts, strict=True)]]
        self.keys, self.weights = self.keys[kept], self.weights[kept]
        return self.parts[0]


def _joined(name: str, parts: list[Cells]) -> Cells:
    """A chunk in which a column is empty says nothing of its type."""
    types = {part.type for part in parts if part.null_count < len(part)} or {pa.null()}
    try:
        if len(types) > 1:
            schemas = [pa.schema([(name, plain_type(kind))]) for kind in types]
            types = {pa.unify_schemas(schemas, promote_options="permissive").field(0).type}
        (kind,) = types
        return pa.concat_arrays(
            [part.cast(kind) if part.null_count < len(part) else pa.nulls(len(part), kind) for part in parts]
        )
    except pa.ArrowException:
        raise ValueError(
            f"Column {name!r} has the types {listing(sorted(map(str, types)))} in different chunks. "
            "Give it one type."
        ) from None


def gather(data: Any, request: Request, most: int, rng: np.random.Generator, report: Report) -> Gathered:
    if is_paths(data):
        with open_table(data, Dialect()) as table:
            return gather(table, request, most, rng, report)
    if isinstance(data, Source):
        return _of_source(data, request, most, rng, report)
    if not isinstance(data, Table):
        return _sampled(_chunks(data), request, most, rng, report)
    weight = request.weights if isinstance(request.weights, str) else None
    chunks = files.chunks(data, Choice(data, request.columns, request.exclude, weight))
    found = _sampled(chunks, Request(None, (), request.weights), most, rng, report)
    cells = {name: files.narrowed(own) if data.is_text else own for name, own in found.cells.items()}
    return found._replace(cells=cells, source=data.names(), container="pandas", notes=list(data.notes))


def _of_source(
    source: Source, request: Request, most: int, rng: np.random.Generator, report: Report
) -> Gathered:
    """What ``open_files`` returns, which has its columns and weights already."""
    if request.weights is not None or source.levels:
        raise ValueError(
            "The data is already open, and cannot take weights or categories now. Pass its path."
        )
    if source.censored:
        raise ValueError("learn takes no censored cells. Open the file without censored, or use fit.")
    n = source.survey.length
    block = source.take(np.sort(rng.choice(n, min(n, most), replace=False)))
    table = dict(zip(source.names, block.values.T, strict=True)) if source.names else block.values
    found = _sampled([table], request._replace(weights=block.weights), most, rng, report)
    return found._replace(n_rows=source.survey.n_rows, container="pandas", notes=list(source.notes))


def _chunks(data: Any) -> Iterator[Any]:
    if type(data).__module__.startswith("dask."):
        import dask

        parts = list(np.ravel(np.array(whole_rows(data).to_delayed(), object)))
        for start in range(0, len(parts), _PARTITIONS_AT_ONCE):
            yield from dask.compute(*parts[start : start + _PARTITIONS_AT_ONCE])
    elif is_chunks(data):
        yield from data
    else:
        yield data


def _sampled(
    chunks: Iterable[Any], request: Request, most: int, rng: np.random.Generator, report: Report
) -> Gathered:
    reservoir, first, start = _Reservoir(most, rng), None, 0
    listed = request.weights is not None and not isinstance(request.weights, str)
    given = as_weights(request.weights, np.size(request.weights)) if listed else None
    for frame in map(as_frame, chunks):
        n, own = frame.shape[0], frame.names
        if first is None:
            chosen, _ = request.chosen(own)
            names, types = [own[j] for j in chosen], {own[j]: frame.pandas_type(j) for j in chosen}
            first = Gathered({}, types, np.empty(0), own, frame.container, 0, [])
        weights = None if given is None else given[start : start + n]
        if isinstance(request.weights, str):
            weights = as_weights(_weights_in(frame, request.weights), n)
        start += n
        if weights is None or len(weights) == n:
            reservoir.add(frame, positions(names, own, len(own)), weights)
        if len(reservoir.keys) > 2 * most:
            reservoir.compact(names)
        report("reading", start, start)
    if listed:
        as_weights(given, start)
    if first is None or not reservoir.n_rows:
        raise ValueError("The data has no rows, or all have weight 0. Pass at least one.")
    cells = dict(zip(names, reservoir.compact(names), strict=True))
    weights = np.maximum(reservoir.weights, reservoir.threshold)
    return first._replace(cells=cells, weights=weights, n_rows=reservoir.n_rows)


def _weights_in(frame: Frame, name: str) -> Floats:
    try:
        return as_numbers(frame.cells(positions(name, frame.names, frame.shape[1])[0]))
    except pa.ArrowException:
        raise ValueError(f"Column {name!r} does not hold numbers. Name a column of weights.") from None
