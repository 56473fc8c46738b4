"""One pass over a table of any size, which keeps a bounded random sample of its rows and describes them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import ColumnKey, Floats, Ints
from gaussmix.data import Column, Schema, positions
from gaussmix.data.clues import FEWEST_ROWS, is_counted, originals
from gaussmix.data.frames import Frame, any_frame
from gaussmix.data.vectors import Vector, factorised, gaps_in, joined, length, taken
from gaussmix.errors import InputError, InputWarning, Note, warn
from gaussmix.progress import Report
from gaussmix.sources import Source
from gaussmix.sources.batches import batches, is_file, opened

MOST_COLUMNS = 1000
# Most columns show a second value within so many rows, and the rest of them need not be searched.
_FIRST_ROWS = 256
_NO_ROWS = "The data has no rows, or all have weight 0. Pass at least one."


class TableRequest(NamedTuple):
    """Which columns of a table to learn, as what, and with which weights."""

    columns: ColumnKey | Iterable[ColumnKey] | None
    exclude: ColumnKey | Iterable[ColumnKey]
    kinds: Mapping[Any, str]
    weights: Any
    targets: ColumnKey | Iterable[ColumnKey] = ()

    def check_width(self, width: int) -> None:
        """Refuse a file that must be too wide, whatever its columns are. Two may be row labels and weights."""
        spared = len(self.exclude if isinstance(self.exclude, list) else [0]) + len(self.kinds) + 2
        if self.columns is None and width - spared > MOST_COLUMNS:
            raise _too_wide(width)


def _too_wide(width: int) -> InputError:
    return InputError(
        f"The table has {width:,} columns, and learn takes at most {MOST_COLUMNS:,}.",
        "Choose some with {columns}.",
    )


class Origin(NamedTuple):
    """The table that was learned.

    Attributes:
        names: Of all its columns, whether or not they are modelled.
        container: The kind of table that it was.
        n_rows, n_used: How many rows of positive weight it had, and how many of them were kept.
    """

    names: tuple[str, ...]
    container: str
    n_rows: int
    n_used: int
    notes: tuple[str, ...]


class TableSample(NamedTuple):
    """The rows that were kept, with (n,) weights.

    Attributes:
        rows: (n, d) as the schema encodes them, with NaN for a gap, a code, or a level too rare to keep.
        states: (n, d). 0 for a value, 1 for a gap, and from 2 on for each of the column's codes.
        places: (n,). Where the rows stand in the table.
    """

    schema: Schema
    origin: Origin
    rows: Floats
    weights: Floats
    states: Ints
    places: Ints

    def observations(self, most: int, rng: np.random.Generator) -> tuple[Floats, Ints, Floats]:
        """The rows, states and weights of independent observations, in random order. The weights average 1.

        Copies of a row are one, with their summed weight, since to repeat it would be to learn it by heart.
        But in a table of counts, each row stands for so many, up to about ``most`` in all.
        """
        columns, weights = list(map(factorised, self.rows.T)), self.weights
        if is_counted(columns, weights):
            repeats = np.ceil(weights * min(most / weights.sum(), 1)).astype(np.intp)
            kept, weights = np.arange(len(weights)).repeat(repeats), weights / repeats
        else:
            first = originals(columns)
            kept, weights = np.unique(first), np.bincount(first, weights / weights.max()).astype(float)
        kept = rng.permutation(kept)
        return self.rows[kept], self.states[kept], weights[kept] / weights[kept].mean()


class _Reservoir:
    """Priority sampling (Duffield, Lund and Thorup 2007): the rows of highest weight / uniform are kept.

    So is each column's first value and the first few that differ from it, lest a rare value make it look constant.
    """

    def __init__(self, names: list[str], most: int, rng: np.random.Generator) -> None:
        self.join: Callable[[list[Vector]], Vector] = joined
        self.names, self.most, self.rng, self.threshold, self.n_rows = names, most, rng, 0.0, 0
        self.parts: list[list[Vector]] = []
        self.keys, self.weights = np.empty(0), np.empty(0)
        self.places, self.length = np.arange(0), 0
        self._first: dict[str, Vector] = {}
        self._wanted = dict.fromkeys(names, min(FEWEST_ROWS, most // (2 * len(names))))

    def add(self, columns: list[Vector], weights: Floats) -> None:
        if len(lengths := {*map(length, columns), len(weights)}) > 1:
            raise ValueError(f"The columns have lengths {sorted(lengths)}. Give each one value for each row.")
        keys = weights / (1 - self.rng.random(len(weights)))
        self.n_rows += len(used := np.flatnonzero(weights))
        for name, cells in zip(self.names, columns, strict=True):
            for rows in used[:_FIRST_ROWS], used[_FIRST_ROWS:]:
                if self._wanted[name] and len(rows):
                    keys[self._unusual(name, taken(cells, rows), rows)] = np.inf
        rows = np.flatnonzero(keys > self.threshold)
        self.parts.append([cells if len(rows) == len(keys) else taken(cells, rows) for cells in columns])
        self.keys, self.weights = np.r_[self.keys, keys[rows]], np.r_[self.weights, weights[rows]]
        self.places, self.length = np.r_[self.places, self.length + rows], self.length + len(keys)
        if len(self.keys) > 2 * self.most:
            self.compact()

    def _unusual(self, name: str, cells: Vector, rows: Ints) -> Ints:
        if not len(seen := np.flatnonzero(~gaps_in(cells))):
            return seen
        is_first = name not in self._first
        first = self._first.setdefault(name, taken(cells, seen[:1]))
        try:
            places = factorised(self.join([first, taken(cells, seen)])).places
        except TypeError:  # which is reported with all the rows in hand
            self._wanted[name] = 0
            return rows[:0]
        others = seen[places[1:] != places[0]][: self._wanted[name]]
        self._wanted[name] -= len(others)
        return rows[np.r_[seen[: int(is_first)], others]]

    def compact(self) -> list[Vector]:
        if len(self.keys) > self.most:
            self.threshold = np.partition(self.keys, -self.most - 1)[-self.most - 1]
        kept = np.flatnonzero(self.keys > self.threshold)
        self.parts = [
            [taken(self._joined(name, own), kept) for name, *own in zip(self.names, *self.parts, strict=True)]
        ]
        self.keys, self.weights, self.places = self.keys[kept], self.weights[kept], self.places[kept]
        return self.parts[0]

    def kept_weights(self) -> Floats:
        """A row that was sure to be kept stands for itself alone."""
        return np.where(np.isinf(self.keys), self.weights, np.maximum(self.weights, self.threshold))

    def _joined(self, name: str, parts: list[Vector]) -> Vector:
        try:
            return self.join(parts)
        except TypeError:
            raise ValueError(
                f"Column {name!r} has different types in different chunks. Give it one type."
            ) from None


def _chosen(request: TableRequest, names: list[str], offered: Iterable[int]) -> dict[int, str | None]:
    """The positions to learn, each with the kind that was declared for it."""
    kinds = dict(zip(positions(list(request.kinds), names, len(names)), request.kinds.values(), strict=True))
    chosen = {j: kinds.get(j) for j in offered if kinds.get(j) != "ignore"}
    if len(chosen) > MOST_COLUMNS:
        raise _too_wide(len(chosen))
    if not chosen:
        raise ValueError("The table has no column to learn from.")
    return chosen


def _in_frame(request: TableRequest, frame: Frame) -> dict[int, str | None]:
    names, weight = frame.names, [request.weights] if isinstance(request.weights, str) else []
    out = {*positions(request.exclude, names, len(names)), *positions(weight, names, len(names))}
    if request.columns is None:
        return _chosen(request, names, sorted(set(range(len(names))) - set(frame.index()) - out))
    return _chosen(request, names, (j for j in positions(request.columns, names, len(names)) if j not in out))


def _in_file(request: TableRequest, table: Any) -> tuple[dict[int, str | None], dict[int, str | None]]:
    """Also how each column is to be read."""
    from gaussmix.files import Choice
    from gaussmix.files.columns import DATES, LABELS, NUMBERS
    from gaussmix.files.table import Kind

    weight = request.weights if isinstance(request.weights, str) else None
    choice = Choice(table, request.columns, request.exclude, weight)
    offered = (j for j in choice.candidates if j != choice.weight)
    chosen = _chosen(request, table.names(), (j for j in offered if table.kinds[j] is not Kind.INDEX))
    ways = {None: None, "date": DATES, "categorical": LABELS, "boolean": LABELS}
    return chosen, {j: ways.get(kind, NUMBERS) for j, kind in chosen.items()}


def gather(
    data: Any, request: TableRequest, most: int, rng: np.random.Generator, report: Report
) -> TableSample:
    if isinstance(data, Source) and (request.weights is not None or data.censored):
        raise ValueError(
            "learn takes no censored cells, and no more weights for an open file. Pass its path."
        )
    with opened(data, request.check_width) as table:
        chosen, reading = _in_file(request, table) if is_file(table) else ({}, None)
        parts = batches(table, request.weights, reading, totals=True)
        if (first := next(parts, None)) is None:
            raise ValueError(_NO_ROWS)
        like = any_frame(dict.fromkeys(table.names(), ())) if is_file(table) else first.frame
        names, chosen = like.names, chosen or _in_frame(request, like)
        reservoir = _Reservoir([names[j] for j in chosen], most, rng)
        if is_file(table):
            from gaussmix.files.columns import joined_batches, settled

            reservoir.join = joined_batches
        for frame, weights, _ in chain([first], parts):
            columns = list(map(frame.column, positions(reservoir.names, frame.names, len(frame.labels))))
            reservoir.add(columns, np.ones(frame.n_rows) if weights is None else weights)
            report("reading", reservoir.length, reservoir.length)
    if not reservoir.n_rows:
        raise ValueError(_NO_ROWS)
    sample = dict(zip(reservoir.names, reservoir.compact(), strict=True))
    is_read = is_file(table) or isinstance(table, Source)
    if is_file(table):
        sample = {name: settled(table, cells) for name, cells in sample.items()}
    weights = reservoir.kept_weights()
    for note in (notes := list(table.notes if is_read else ())):
        warn(note, InputWarning)
    if len(weights) < reservoir.n_rows:
        notes.append(_sampling_note(len(weights), reservoir.n_rows))
    kinds = {names[j]: kind for j, kind in chosen.items() if kind}
    if isinstance(table, Source):
        kinds = {names[j]: "categorical" for j in table.levels} | kinds
    targets = [names[j] for j in positions(request.targets, names, len(names))]
    schema, more = Schema.infer(sample, weights, kinds, like, request.columns is not None, targets)
    container = "pandas" if is_read else like.container
    origin = Origin(tuple(names), container, reservoir.n_rows, len(weights), (*notes, *more))
    schema = replace(schema, source=origin.names, container=origin.container)
    rows = schema.encode(sample, warns=False)
    states = [
        _states(column, sample[column.name], x) for column, x in zip(schema.columns, rows.T, strict=True)
    ]
    return TableSample(schema, origin, rows, weights, np.array(states, np.int8).T, reservoir.places)


def _states(column: Column, cells: Vector, x: Floats) -> Ints:
    if column.levels and not column.dates:
        return (gaps_in(cells) & np.isnan(x)).astype(np.int8)
    amounts = column.amounts(cells)[:, None]
    which = np.abs(amounts - (column.codes or [0])).argmin(axis=1)
    return np.select([np.isnan(amounts[:, 0]), np.isnan(x) & bool(column.codes)], [1, 2 + which], 0)


def _sampling_note(n_used: int, n_rows: int) -> Note:
    return Note(
        f"Learned from a random {n_used:,} of the {n_rows:,} rows, so levels and extremes that fewer than "
        f"about {3 * n_rows // n_used:,} rows have may be unknown to the model.",
        "A higher {effort} keeps more rows.",
        code="sampled",
    )
