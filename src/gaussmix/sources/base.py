"""A source is rows that can be read many times, one block after another."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from gaussmix._types import Floats, Ints, Mask, Names
from gaussmix.backends import Backend, choose
from gaussmix.data import RowBlock
from gaussmix.data.arrays import as_array
from gaussmix.data.levels import NO_LEVELS, Levels, numeric_positions
from gaussmix.errors import InputError, column_label, infinite_value
from gaussmix.models.transforms import Transform
from gaussmix.stats import LEVELS, Components, Request, Stats, Survey

if TYPE_CHECKING:
    from gaussmix.files.places import RowPlaces

_SCORED_AT_ONCE, _CELLS_AT_ONCE = 2**18, 2**22
# Beyond these, sums of squares overflow, or the variance floor underflows.
_MOST_SQUARES, _LEAST_VARIANCE = 1e300, 1e-290
# A count that has been through a division and a product may be off by rounding.
_WHOLE = 1e-12


class _Addable(Protocol):
    def __add__(self, later: Self, /) -> Self: ...


Sum = TypeVar("Sum", bound=_Addable)


class Block(NamedTuple):
    """Consecutive rows, the position of the first among all rows, and the back end that reads them."""

    rows: RowBlock
    start: int
    backend: Backend


def backend_for(data: Any, categorical: Any, device: str | None, threads: int | None) -> Backend:
    """The back end for these rows, if it can do what is asked of it."""
    backend = choose(data, device=device, threads=threads)
    if categorical and not backend.supports({LEVELS}):
        raise InputError(
            "The GPU back end does not fit categorical columns.",
            "Leave out {device} and keep the rows on the host, or leave out {categorical}.",
        )
    return backend


class Field(ABC):
    """Something that each row has, named as columns of the data or given as an array. It must pickle.

    Attributes:
        key: The attribute of ``RowBlock`` that it fills. A back end lists it among its ``features``.
        option: The argument that asks for it.
        what: Its name in a message, such as "measurement errors".
        columns: The data's columns that hold it. They are left out of the model.
        asked: The option's value, if that only names columns and can so be kept with a fit.
        given: Without ``columns``, an array whose first axis is the rows.
        makes: Columns of the model that it fills, and that the data need not have.
        holds_labels: Whether its columns may be categories.
        categories: Those that are to be read as such.
    """

    key: str
    option: str
    what: str
    columns: Sequence[str] = ()
    asked: Any = None
    given: Any = None
    makes: Sequence[str] = ()
    holds_labels = False
    categories: Sequence[str] = ()

    def find(self, names: Sequence[str], is_text: Callable[[int], bool]) -> None:  # noqa: B027
        """Hear the names of the data's columns, before any is read."""

    def settle(self, numeric: Sequence[str], own: Source, levels: Levels) -> None:  # noqa: B027
        """Hear the names of the model's numeric columns, and look at its ``own``, which have these ``levels``."""

    @abstractmethod
    def attach(self, rows: RowBlock, cells: Any, start: int) -> RowBlock:
        """Return the rows from position ``start`` with this field.

        ``cells`` is their part of ``given``, or else (n, len(columns)) float64.
        """

    def check(self, source: Source) -> None:  # noqa: B027
        """Look once at the rows with this field attached, and refuse bad ones."""


class Source(ABC):
    """A new kind of source supplies ``reduce``; all that a fit needs follows from it.

    Attributes:
        names: The columns' names, if they have any.
        levels: Those of the categorical columns, by position. Blocks hold these columns as codes.
        transforms: Those that the values have been through, by position among the numeric columns.
        fields: What else its blocks hold, by key.
        censored: The ``intervals`` that a file's own cells gave, which every fit of it takes.
        notes: What was assumed or left out in reading the rows, a sentence each.
        places: Where the rows stand in their files, if they came from any.
        keeps_order: Whether every pass so far has given the rows in the same order.
        weight_kind: "sampling" if the weights have been scaled to add up to the effective number of rows.
    """

    names: Names = None
    levels: Levels = NO_LEVELS
    transforms: Mapping[int, Transform] = MappingProxyType({})
    fields: Mapping[str, Field] = MappingProxyType({})
    censored: Mapping[str, tuple[str, str]] = MappingProxyType({})
    notes: tuple[str, ...] = ()
    places: RowPlaces | None = None
    keeps_order = True
    weight_kind = "counts"

    @abstractmethod
    def reduce(self, task: Callable[[Block], Sum]) -> Sum:
        """Run a picklable task on every block (at least one, even if empty) and add up in row order."""

    def close(self) -> None:  # noqa: B027 (most sources hold nothing)
        """Release temporary files and workers."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def require_order(self, what: str) -> None:
        if not self.keeps_order:
            raise ValueError(
                f"The rows come in another order on each pass, so {what} cannot be matched to them. "
                "Stop shuffling them."
            )

    def mapped(self, change: Callable[[Block], RowBlock], matches: Sequence[str] = ()) -> Source:
        """These rows after a picklable change, which ``matches`` these arrays to them by position."""
        changed = Mapped(self, change, matches)
        if hasattr(self, "backend"):
            vars(changed)["backend"] = self.backend
        return changed

    def summarize(self, request: Request) -> Stats:
        return self.reduce(partial(_accumulate, request))

    def for_models(self, models: Ints | Mask) -> Source:
        """The rows that these models of a batch read. It is all of them, unless each has its own."""
        return self

    @cached_property
    def survey(self) -> Survey:
        """The survey of all rows. Rows that cannot be fitted are refused here."""
        survey = self.reduce(partial(_survey, sum(map(len, self.levels.values()))))
        numeric = numeric_positions(len(survey.mean) + len(self.levels), self.levels)
        if survey.infinite:
            raise infinite_value(survey.infinite[0], numeric[survey.infinite[1]], self.names)
        if not survey.length:
            raise ValueError("The data has no rows. Pass at least one.")
        if not survey.n_rows:
            raise ValueError("Every row is empty or has weight 0. Pass at least one row with a value.")
        # Most tables are far from every limit, and the checks below cost as much as a small pass.
        least = _LEAST_VARIANCE * survey.total
        if all(least < squares < _MOST_SQUARES for squares in survey.squares.tolist()):
            return survey
        for message, columns in column_faults(survey).items():
            if columns.any():
                raise ValueError(message.format(column_label(numeric[columns.argmax()], self.names)))
        return survey

    def take(self, positions: Ints) -> RowBlock:
        """Return the rows at these ascending positions."""
        return RowBlock.joined(self.reduce(partial(taken, positions)))

    def least_likely(self, components: Components, limit: float, most: int) -> UnlikelyRows:
        """The rows whose log density under one model is below ``limit``, or the lowest ``most`` of them."""
        return self.reduce(partial(_unlikely, components, limit, most))


def column_faults(survey: Survey) -> dict[str, Mask]:
    """Why a column cannot be fitted, with a place for its name, and the columns of which that is so."""
    with np.errstate(invalid="ignore"):
        # Squares that vanish altogether leave a column that looks constant, but for its tiny mean.
        size = np.where(survey.squares > 0, survey.variance**0.5, np.abs(survey.mean))
    return {
        "Every cell of {} is missing. Leave that column out.": survey.observed == 0,
        "The squares of {} overflow float64. Divide it by a large constant.": ~(
            survey.squares < _MOST_SQUARES
        ),
        "The squares of {} underflow float64. Multiply it by a large constant.": (size > 0)
        & (size < _LEAST_VARIANCE**0.5),
    }


@dataclass
class UnlikelyRows:
    rows: RowBlock
    positions: Ints
    logpdf: Floats
    most: int

    def __add__(self, later: UnlikelyRows) -> UnlikelyRows:
        logpdf = np.concatenate([self.logpdf, later.logpdf])
        positions = np.concatenate([self.positions, later.positions])
        kept = np.sort(logpdf.argsort(kind="stable")[: self.most])
        return UnlikelyRows(
            RowBlock.joined([self.rows, later.rows])[kept], positions[kept], logpdf[kept], self.most
        )


def _accumulate(request: Request, block: Block) -> Stats:
    if request.labels is not None:
        request = request._replace(labels=request.labels[:, block.start : block.start + len(block.rows)])
    return block.backend.accumulate(block.rows, request)


def _survey(n_levels: int, block: Block) -> Survey:
    rows, survey = block.rows, _survey_of_cells(n_levels, block)
    if rows.weights is None or not survey.n_rows:
        return replace(survey, effective_rows=survey.n_rows)
    weights = as_array(rows.weights, "sample_weight")
    if survey.n_rows < np.count_nonzero(weights):
        weights = rows.each(partial(as_array, what="The data")).frequencies
    return replace(
        survey,
        effective_rows=float(1 / np.square(weights / survey.total).sum()),
        whole_weights=bool((np.abs(weights - weights.round()) <= _WHOLE * weights).all()),
    )


def _survey_of_cells(n_levels: int, block: Block) -> Survey:
    rows = block.rows
    if rows.codes is None:
        return block.backend.survey(rows)
    numbers = Survey(len(rows), 0, 0, 0.0, np.zeros(0), np.zeros(0), np.zeros(0))
    if rows.values.shape[1]:
        numbers = block.backend.survey(replace(rows, codes=None))
    weights = rows.frequencies
    gaps = np.isnan(rows.values).sum(axis=1) + (rows.codes < 0).sum(axis=1)
    return replace(
        numbers,
        n_rows=int(np.count_nonzero(weights)),
        n_missing=int(gaps[weights > 0].sum()),
        total=float(weights.sum()),
        levels=np.sum(
            [np.bincount(column + 1, weights, n_levels + 1)[1:] for column in rows.codes.T], axis=0
        ),
    )


def taken(positions: Ints, block: Block) -> list[RowBlock]:
    low, high = np.searchsorted(positions, [block.start, block.start + len(block.rows)])
    return [block.rows.each(lambda field: block.backend.take(field, positions[low:high] - block.start))]


def _unlikely(components: Components, limit: float, most: int, block: Block) -> UnlikelyRows:
    found, backend = (
        UnlikelyRows(taken(np.arange(0), block)[0], np.arange(0), np.empty(0), most),
        block.backend,
    )
    step = min(_SCORED_AT_ONCE, _CELLS_AT_ONCE // (components.means.shape[2] + 1) + 1)
    for start in range(0, len(block.rows), step):
        rows = block.rows[start : start + step]
        logpdf = backend.take(backend.evaluate(rows, components).logpdf, np.arange(len(rows)))
        low = np.flatnonzero(logpdf < limit)
        (worst,) = taken(positions := block.start + start + low, block)
        found += UnlikelyRows(worst[used := worst.used], positions[used], logpdf[low[used]], most)
    return found


class Mapped(Source):
    """Another source's rows, changed block by block in each pass."""

    def __init__(self, raw: Source, change: Callable[[Block], RowBlock], matches: Sequence[str] = ()) -> None:
        self.raw, self._change, self._matches = raw, change, matches
        self.names, self.levels, self.fields, self.notes = raw.names, raw.levels, raw.fields, raw.notes
        self.places, self.keeps_order, self.weight_kind = raw.places, raw.keeps_order, raw.weight_kind

    def reduce(self, task: Callable[[Block], Sum]) -> Sum:
        total = self.raw.reduce(partial(_after, self._change, task))
        self.keeps_order = self.raw.keeps_order
        for what in self._matches:
            self.require_order(f"an array of {what}")
        return total


def _after(change: Callable[[Block], RowBlock], task: Callable[[Block], Sum], block: Block) -> Sum:
    return task(block._replace(rows=change(block)))


class ArraySource(Source):
    """Rows that are already in memory, as one block."""

    def __init__(
        self, rows: RowBlock, names: Names = None, backend: Backend | None = None, levels: Levels = NO_LEVELS
    ) -> None:
        self.rows, self.names, self.backend, self.levels = rows, names, backend or choose(), levels

    def holding(self, rows: RowBlock) -> ArraySource:
        """Other rows of the same columns."""
        other = ArraySource(rows, self.names, self.backend, self.levels)
        other.fields, other.weight_kind = self.fields, self.weight_kind
        return other

    def mapped(self, change: Callable[[Block], RowBlock], matches: Sequence[str] = ()) -> ArraySource:
        changed = self.holding(change(Block(self.rows, 0, self.backend)))
        changed.notes, changed.places = self.notes, self.places
        return changed

    def reduce(self, task: Callable[[Block], Sum]) -> Sum:
        return task(Block(self.rows, 0, self.backend))


class RangeSource(Source):
    """Many tables laid end to end, of which each model of a batch reads its own.

    ``ranges`` is (m, 2) int64: the first row of each model, and the row after its last.
    """

    def __init__(self, rows: RowBlock, ranges: Ints, backend: Backend) -> None:
        self.rows, self.ranges, self.backend = rows, ranges, backend

    def reduce(self, task: Callable[[Block], Sum]) -> Sum:
        return task(Block(self.rows, 0, self.backend))

    def summarize(self, request: Request) -> Stats:
        return self.backend.accumulate(self.rows, request._replace(ranges=self.ranges))

    def for_models(self, models: Ints | Mask) -> RangeSource:
        return RangeSource(self.rows, self.ranges[models], self.backend)

    @cached_property
    def survey(self) -> Survey:
        """Of each range, as ``Backend.survey_ranges`` lays it out. It refuses nothing."""
        return self.backend.survey_ranges(self.rows, self.ranges)
