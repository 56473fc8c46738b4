"""Columns that a model reads and does not model: covariates and predictors."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gaussmix._types import Floats, Rows
from gaussmix.data import Column, RowBlock

Array = TypeVar("Array", bound=Any)


class Design(NamedTuple):
    """A number is one *term*. A category has one for each level but its first, which is the baseline."""

    columns: tuple[Column, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def terms(self) -> tuple[str, ...]:
        return tuple(term for _, term in self.owned_terms)

    @property
    def owned_terms(self) -> list[tuple[str, str]]:
        """Each term's column and name."""
        return [
            (column.name, term)
            for column in self.columns
            for term in (
                [f"{column.name}={level}" for level in column.levels[1:]] if column.levels else [column.name]
            )
        ]

    @property
    def asked(self) -> dict[str, Any]:
        """As the option of ``fit`` that asks for it."""
        return {column.name: column.levels or None for column in self.columns}

    def taken(self, other: Design, values: Floats, absent: Floats | None = None) -> Floats:
        """Values for another's terms, along the first axis, for its own. Those that it lacks are ``absent``, or 0."""
        taken = np.zeros((len(self.terms), *values.shape[1:])) if absent is None else absent.copy()
        for place, term in enumerate(self.terms):
            if term in other.terms:
                taken[place] = values[other.terms.index(term)]
        return taken

    def matrix(self, cells: Rows) -> Floats:
        """(n, terms), from (n, columns) numbers and level numbers. A gap gives 0."""
        parts = (
            x[:, None] == np.arange(1, len(column.levels)) if column.levels else np.nan_to_num(x[:, None])
            for column, x in zip(self.columns, cells.T, strict=True)
        )
        return np.ascontiguousarray(np.hstack(list(parts)), np.float64)


class Terms(NamedTuple):
    """A design's (q,) mean in the rows of a fit, how far from that they reach, and their (q, q) covariance."""

    design: Design
    origin: Floats
    reach: Floats
    cov: Floats

    def no_slopes(self, m: int, k: int, d: int) -> Floats:
        """``stats.SLOPES`` for means that do not move."""
        return np.tile(np.column_stack([np.zeros((len(self.origin), d)), self.origin]), (m, k, 1, 1))


def union(designs: Iterable[Design]) -> tuple[Column, ...]:
    return tuple({column.name: column for design in designs for column in design.columns}.values())


def blanked(result: Array, rows: RowBlock, blank: Any = np.nan) -> Array:
    """A result for each row, without those that have a gap in a covariate or predictor, and so no weight."""
    if rows.weights is not None and result is not None:
        result[rows.weights == 0] = blank
    return result
