"""A source is rows that can be read many times, one block after another."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol, Self, TypeVar

import numpy as np

from gaussmix._types import Floats, Ints, Names, Rows
from gaussmix.backends import Backend
from gaussmix.errors import column_label, infinite_value
from gaussmix.stats import Components, Request, Stats, Survey

_SCORED_AT_ONCE = 2**18


class _Addable(Protocol):
    def __add__(self, later: Self, /) -> Self: ...


Sum = TypeVar("Sum", bound=_Addable)


class Block(NamedTuple):
    """Consecutive rows, the position of the first among all rows, and the back end that reads them."""

    rows: Any
    weights: Any
    start: int
    backend: Backend


class Source(ABC):
    """A new kind of source supplies ``reduce``; all that a fit needs follows from it.

    Attributes:
        names: The columns' names, if they have any.
        notes: What was assumed or left out in reading the rows, a sentence each.
        keeps_order: Whether every pass so far has given the rows in the same order.
    """

    names: Names = None
    notes: tuple[str, ...] = ()
    keeps_order = True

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

    def summarize(self, request: Request) -> Stats:
        return self.reduce(partial(_accumulate, request))

    @cached_property
    def survey(self) -> Survey:
        """The survey of all rows. Rows that cannot be fitted are refused here."""
        survey = self.reduce(_survey)
        if survey.infinite:
            raise infinite_value(*survey.infinite, self.names)
        if not survey.length:
            raise ValueError("The data has no rows. Pass at least one.")
        if not survey.n_rows:
            raise ValueError("Every row is empty or has weight 0. Pass at least one row with a value.")
        if not survey.observed.all():
            label = column_label(int(survey.observed.argmin()), self.names)
            raise ValueError(f"Every cell of {label} is missing. Leave that column out.")
        if not (survey.squares < 1e300).all():
            label = column_label(int((survey.squares < 1e300).argmin()), self.names)
            raise ValueError(f"The squares of {label} overflow float64. Divide it by a large constant.")
        return survey

    def take(self, positions: Ints) -> tuple[Rows, Floats]:
        """Return the rows at these ascending positions, and their weights."""
        taken = self.reduce(partial(_take, positions))
        return np.concatenate(taken.rows), np.concatenate(taken.weights)

    def least_likely(self, components: Components, limit: float, most: int) -> Strays:
        """The rows whose log density under one model is below ``limit``, or the lowest ``most`` of them."""
        return self.reduce(partial(_strays, components, limit, most))


@dataclass
class Strays:
    rows: Rows
    weights: Floats
    logpdf: Floats
    most: int

    def __add__(self, later: Strays) -> Strays:
        pairs = (self.rows, later.rows), (self.weights, later.weights), (self.logpdf, later.logpdf)
        rows, weights, logpdf = map(np.concatenate, pairs)
        kept = np.sort(logpdf.argsort(kind="stable")[: self.most])
        return Strays(rows[kept], weights[kept], logpdf[kept], self.most)


@dataclass
class _Taken:
    rows: list[Rows]
    weights: list[Any]

    def __add__(self, later: _Taken) -> _Taken:
        return _Taken(self.rows + later.rows, self.weights + later.weights)


def _accumulate(request: Request, block: Block) -> Stats:
    if request.labels is not None:
        request = request._replace(labels=request.labels[:, block.start : block.start + len(block.rows)])
    return block.backend.accumulate(block.rows, block.weights, request)


def _survey(block: Block) -> Survey:
    return block.backend.survey(block.rows, block.weights)


def _take(positions: Ints, block: Block) -> _Taken:
    low, high = np.searchsorted(positions, [block.start, block.start + len(block.rows)])
    local = positions[low:high] - block.start
    weights = np.ones(len(local)) if block.weights is None else block.backend.take(block.weights, local)
    return _Taken([block.backend.take(block.rows, local)], [weights])


def _strays(components: Components, limit: float, most: int, block: Block) -> Strays:
    found, backend = Strays(np.empty((0, block.rows.shape[1])), np.empty(0), np.empty(0), most), block.backend
    for start in range(0, len(block.rows), _SCORED_AT_ONCE):
        rows = block.rows[start : start + _SCORED_AT_ONCE]
        logpdf = backend.evaluate(rows, components).logpdf
        logpdf = logpdf if isinstance(logpdf, np.ndarray) else backend.take(logpdf, np.arange(len(rows)))
        low = np.flatnonzero(logpdf < limit)
        taken = _take(block.start + start + low, block)
        used = (taken.weights[0] > 0) & ~np.isnan(taken.rows[0]).all(axis=1)
        found += Strays(taken.rows[0][used], taken.weights[0][used], logpdf[low[used]], most)
    return found
