"""What each column of a mixed model is, and the way between a user's rows and the model's own."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gaussmix._types import Column, Floats, Ints, Names, Rows
from gaussmix.data import RowBlock, as_block, matched, on_device, positions, with_gaps_filled
from gaussmix.errors import column_label
from gaussmix.models import checks
from gaussmix.models.mixed.transforms import Transform, forward_rows


@dataclass(frozen=True)
class Columns:
    """d columns, of which some have levels and some a transform. Both mappings are keyed by position.

    In *coded* rows, a categorical column holds the number of its level, and NaN marks any gap.
    """

    d: int
    names: Names
    levels: Mapping[int, tuple[Any, ...]]
    transforms: Mapping[int, Transform]

    @cached_property
    def numeric(self) -> list[int]:
        return [j for j in range(self.d) if j not in self.levels]

    @cached_property
    def spans(self) -> dict[int, slice]:
        """Where each categorical column's levels lie, among all levels laid end to end."""
        ends = np.cumsum([0, *(len(self.levels[j]) for j in sorted(self.levels))]).tolist()
        return {j: slice(ends[i], ends[i + 1]) for i, j in enumerate(sorted(self.levels))}

    @property
    def numeric_transforms(self) -> list[Transform | None]:
        return [self.transforms.get(j) for j in self.numeric]

    def key(self, j: int) -> Column:
        return self.names[j] if self.names else j

    def among_numeric(self, columns: Sequence[int]) -> list[int]:
        """The Gaussians' own positions of those columns that are numeric."""
        places = {j: place for place, j in enumerate(self.numeric)}
        return [places[j] for j in columns if j in places]

    def categorical(self, column: Column) -> int:
        (j,) = positions([column], self.names, self.d)
        if j not in self.levels:
            raise ValueError(f"The model's {column_label(j, self.names)} is numeric, and has no levels.")
        return j

    def pick(self, kept: Sequence[int]) -> Columns:
        return Columns(
            len(kept),
            self.names and tuple(self.names[j] for j in kept),
            {new: self.levels[j] for new, j in enumerate(kept) if j in self.levels},
            {new: self.transforms[j] for new, j in enumerate(kept) if j in self.transforms},
        )

    def coded(self, X: Any) -> Rows:
        if on_device(X):
            raise ValueError(
                "A model with categories or transforms takes no array on a GPU. Copy it to the host."
            )
        rows: Rows = matched(X, self.names, self.d, self.levels)
        return rows

    def block(self, rows: Rows, first_row: int = 0) -> tuple[RowBlock, Floats]:
        """Coded rows as a back end reads them, on the Gaussian scale, and their log Jacobians."""
        checks.no_infinite(rows, self.names, first_row)
        moved, logs = forward_rows(rows, self.transforms, self.names, first_row)
        return as_block(moved, self.levels), logs

    def split(self, rows: Rows, first_row: int = 0) -> tuple[Floats, Ints]:
        """Coded rows as their Gaussian values, and their places among all levels, with −1 for a gap."""
        block = self.block(rows, first_row)[0]
        return block.values, np.empty((len(rows), 0), np.intp) if block.codes is None else block.codes

    def table(self, rows: Floats) -> Any:
        """Coded rows without gaps, in the levels' own types: a structured array if there are names for its fields."""
        if not self.levels:
            return rows
        columns = [
            _typed(self.levels[j])[rows[:, j].astype(np.intp)] if j in self.levels else rows[:, j]
            for j in range(self.d)
        ]
        if self.names:
            table: Any = np.empty(
                len(rows), list(zip(self.names, (part.dtype for part in columns), strict=True))
            )
        else:
            exact = all(
                type(level) in (int, float) and abs(level) < 2**53
                for own in self.levels.values()
                for level in own
            )
            table = np.empty(rows.shape, np.float64 if exact else object)
        for j, part in enumerate(columns):
            table[table.dtype.names[j] if table.dtype.names else (slice(None), j)] = part
        return table

    def restored(self, X: Any, rows: Rows, filled: Floats) -> Any:
        """A copy of X with its gaps filled. A value that float32 would round onto a bound moves inside it."""
        result = with_gaps_filled(X, self.names, rows, filled, self.levels)
        with np.errstate(over="ignore"):
            at_risk = [
                j
                for j, t in self.transforms.items()
                if t.outside(filled[:, j].astype(np.float32).astype(float)).any()
            ]
        if not at_risk:
            return result
        stored = matched(result, self.names, self.d, self.levels)
        for j in at_risk:
            low, high = np.array(self.transforms[j].domain, np.float32)
            spoilt = self.transforms[j].outside(stored[:, j].astype(float))
            filled[spoilt, j] = filled[spoilt, j].clip(np.nextafter(low, high), np.nextafter(high, low))
        return with_gaps_filled(X, self.names, rows, filled, self.levels)


def _typed(levels: tuple[Any, ...]) -> Any:
    kinds = set(map(type, levels))
    fits = kinds in ({bool}, {float}) or (kinds == {int} and max(map(abs, levels)) < 2**63)
    return np.array(levels, None if fits else object)


def checked_levels(values: object, label: str) -> tuple[Any, ...]:
    listed = list(values) if isinstance(values, list | tuple | range | np.ndarray) else []
    levels = tuple(value.item() if isinstance(value, np.generic) else value for value in listed)
    plain = all(
        type(level) in (str, bool, int) or (type(level) is float and math.isfinite(level)) for level in levels
    )
    if not (levels and plain and len(set(levels)) == len(levels)):
        raise ValueError(
            f"The levels of {label} are {values!r:.80}. List distinct strings, booleans or finite numbers."
        )
    return levels


def checked_probabilities(values: object, shape: tuple[int, int], label: str) -> Floats:
    what = f"The table of probabilities of {label}"
    table = checks.finite(values, what)
    if table.shape != shape:
        raise ValueError(f"{what} has shape {table.shape}. Make it {shape}: components by levels.")
    totals = table.sum(axis=1, keepdims=True)
    if table.min() < 0 or not np.abs(totals - 1).max() < 1e-5:
        raise ValueError(f"{what} needs rows that add up to 1, with no entry below 0. Correct it.")
    return np.where(np.abs(totals - 1) < 1e-12, table, table / totals)


def checked_transform(transform: Transform, label: str) -> Transform:
    if not transform._is_onto:
        raise ValueError(
            f"The transform of {label}, {transform}, reaches only part of the line. "
            "Give it a span: the least and the greatest value of the data."
        )
    with np.errstate(all="ignore"):
        if not np.isfinite(
            [*transform._kinks, *transform.log_jacobian(transform.inverse(transform._kinks))]
        ).all():
            raise ValueError(f"The transform of {label}, {transform}, overflows. Give it a milder exponent.")
    return transform
