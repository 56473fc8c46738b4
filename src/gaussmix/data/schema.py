"""A model's columns: the way from a user's table to the model's rows, and the way back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from gaussmix._types import ColumnKey, Floats, Names, Rows
from gaussmix.data.block import RowBlock
from gaussmix.data.column import Column
from gaussmix.data.columns import positions
from gaussmix.data.levels import NO_LEVELS, Level, Levels, as_block
from gaussmix.data.reading import matched
from gaussmix.data.writing import shaped_like, with_gaps_filled


@dataclass(frozen=True)
class Schema:
    """In its *rows*, (n, d) numbers, a categorical column holds the number of its level, and NaN marks any gap."""

    columns: tuple[Column, ...]
    named: bool = True

    @staticmethod
    def of(
        d: int, names: Names = None, levels: Levels = NO_LEVELS, maps: Mapping[int, Any] | None = None
    ) -> Schema:
        """d columns of numbers, but for those with ``levels``. Both mappings are keyed by position."""
        columns = (
            Column(names[j] if names else f"x{j}", "categorical", tuple(levels[j]))
            if j in levels
            else Column(names[j] if names else f"x{j}", map=maps.get(j) if maps else None)
            for j in range(d)
        )
        return Schema(tuple(columns), names is not None)

    def __len__(self) -> int:
        return len(self.columns)

    @cached_property
    def names(self) -> Names:
        return tuple(column.name for column in self.columns) if self.named else None

    @cached_property
    def levels(self) -> dict[int, tuple[Level, ...]]:
        return {j: column.levels for j, column in enumerate(self.columns) if column.levels}

    @cached_property
    def maps(self) -> dict[int, Any]:
        return {j: column.map for j, column in enumerate(self.columns) if column.map is not None}

    @cached_property
    def numeric(self) -> list[int]:
        return [j for j in range(len(self)) if j not in self.levels]

    @cached_property
    def spans(self) -> dict[int, slice]:
        """Where each categorical column's levels lie, among all levels laid end to end."""
        ends = np.cumsum([0, *map(len, self.levels.values())]).tolist()
        return {j: slice(ends[i], ends[i + 1]) for i, j in enumerate(self.levels)}

    def key(self, j: int) -> ColumnKey:
        return self.columns[j].name if self.named else j

    def positions(self, columns: ColumnKey | Iterable[ColumnKey]) -> list[int]:
        return positions(columns, self.names, len(self))

    def pick(self, kept: Sequence[int]) -> Schema:
        """Some columns, in this order. Those without names are numbered afresh."""
        columns = [self.columns[j] for j in kept]
        if not self.named:
            columns = [c if c.name == f"x{j}" else replace(c, name=f"x{j}") for j, c in enumerate(columns)]
        return replace(self, columns=tuple(columns))

    def encode(self, X: Any) -> Any:
        """X as rows. An array of floats is not copied, and one on a GPU stays there."""
        return matched(X, self.names, len(self.columns), self.levels)

    def block(self, rows: Any, weights: Any = None) -> RowBlock:
        return as_block(rows, self.levels, weights)

    def restore(self, X: Any, rows: Rows, filled: Floats) -> Any:
        """A copy of X, which was encoded as ``rows``, with its gaps taken from ``filled``."""
        result = with_gaps_filled(X, self.names, rows, filled, self.levels)
        with np.errstate(over="ignore"):
            at_risk = [
                j
                for j, t in self.maps.items()
                if t.outside(filled[:, j].astype(np.float32).astype(float)).any()
            ]
        if not at_risk:
            return result
        stored = self.encode(result)
        for j in at_risk:
            low, high = np.array(self.maps[j].domain, np.float32)
            spoilt = self.maps[j].outside(stored[:, j].astype(float))
            filled[spoilt, j] = filled[spoilt, j].clip(np.nextafter(low, high), np.nextafter(high, low))
        return with_gaps_filled(X, self.names, rows, filled, self.levels)

    def shaped_like(self, X: Any, values: Any) -> Any:
        """(n, d) real numbers, one for each cell, labelled and laid out as X is."""
        return shaped_like(X, self.names, values)

    def decode(self, rows: Floats) -> Any:
        """Rows in the levels' own types: a structured array if there are names for its fields."""
        if not self.levels:
            return rows
        columns = [
            _typed(c.levels)[x.astype(np.intp)] if c.levels else x
            for c, x in zip(self.columns, rows.T, strict=True)
        ]
        if self.names:
            table: Any = np.empty(len(rows), [(n, c.dtype) for n, c in zip(self.names, columns, strict=True)])
        else:
            levels = (level for own in self.levels.values() for level in own)
            exact = all(type(level) in (int, float) and abs(float(level)) < 2**53 for level in levels)
            table = np.empty(rows.shape, np.float64 if exact else object)
        for j, part in enumerate(columns):
            table[table.dtype.names[j] if table.dtype.names else (slice(None), j)] = part
        return table


def _typed(levels: tuple[Any, ...]) -> Any:
    kinds = set(map(type, levels))
    fits = kinds in ({bool}, {float}) or (kinds == {int} and max(map(abs, levels)) < 2**63)
    return np.array(levels, None if fits else object)
