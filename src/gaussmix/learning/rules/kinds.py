"""The kinds of rule. Each says which rows break it, and what one of its cells must be, given the others.

Rows are as the schema encodes them. A rule says nothing where one of its other cells is NaN or an unseen level.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.data import Column

Columns = Sequence[Column]
OptionalRng = np.random.Generator | None
_MOST_SHOWN = 4


def amounts(column: Column, x: Floats) -> Floats:
    return np.append(column.numbers, np.nan)[np.where(x >= 0, x, -1).astype(np.intp)] if column.levels else x


def _nearest(column: Column, x: Floats) -> Floats:
    """Amounts as the encoded values that the column can hold."""
    if not column.levels:
        return column.snapped(x)
    return np.where(np.isnan(x), np.nan, np.abs(x[:, None] - column.numbers).argmin(axis=1))


def _is_known(column: Column, x: Floats) -> Mask:
    return x >= 0 if column.levels else ~np.isnan(x)


def _some_level(column: Column, allowed: Ints, n: int, rng: OptionalRng) -> Ints:
    """By their shares, or the commonest."""
    shares = np.take(column.shares, allowed)
    return rng.choice(allowed, n, p=shares / shares.sum()) if rng else np.full(n, allowed[shares.argmax()])


@dataclass(frozen=True)
class TableRule(ABC):
    """
    Attributes:
        at: The positions of its columns. The last is the one that follows from the others.
        n_rows, n_broken: Of the learned rows, how many it applies to, and how many of those break it.
        broken_rows: The first of those.
    """

    at: tuple[int, ...]
    _: KW_ONLY
    n_rows: int = 0
    n_broken: int = 0
    broken_rows: tuple[int, ...] = ()

    @abstractmethod
    def checked(self, columns: Columns, rows: Floats) -> tuple[Mask, Mask]:
        """The rows that it applies to, and those that break it."""

    @abstractmethod
    def enforced(self, columns: Columns, rows: Floats, j: int, rng: OptionalRng) -> Floats:
        """Column j, moved to where the rule holds. NaN stays unless just one value would do."""

    @abstractmethod
    def text(self, columns: Columns) -> str: ...


@dataclass(frozen=True)
class Formula(TableRule):
    """``constant`` + Σ term × column, or with ``is_product`` ``constant`` × Π column ^ term, on its own grid."""

    terms: tuple[float, ...]
    constant: float
    is_product: bool

    def _solved(self, columns: Columns, rows: Floats, j: int) -> Floats:
        terms = dict(zip(self.at, (*self.terms, -1.0), strict=True))
        own, total = -terms.pop(j), np.full(len(rows), self.constant)
        with np.errstate(all="ignore"):
            for k, term in terms.items():
                x = amounts(columns[k], rows[:, k])
                total = (
                    total + term * x if not self.is_product else total / x if term == -1 else total * x**term
                )
            total = total ** (1 / own) if self.is_product else total / own
        return np.where(np.isfinite(total), total, np.nan)

    def checked(self, columns: Columns, rows: Floats) -> tuple[Mask, Mask]:
        column, expected = columns[self.at[-1]], self._solved(columns, rows, self.at[-1])
        apart = np.abs(amounts(column, rows[:, self.at[-1]]) - expected)
        is_single = any(
            own.storage and own.storage.dtype == "float" for own in map(columns.__getitem__, self.at)
        )
        noise = (1e-6 if is_single else 1e-12) * (np.abs(expected) + abs(column.centre) + column.spread)
        return ~np.isnan(apart), apart > column.step / 2 + noise

    def enforced(self, columns: Columns, rows: Floats, j: int, rng: OptionalRng) -> Floats:
        found = _nearest(columns[j], self._solved(columns, rows, j))
        return np.where(np.isnan(found), rows[:, j], found)

    def text(self, columns: Columns) -> str:
        pairs = [(columns[j].name, term) for j, term in zip(self.at, self.terms, strict=False)]
        if self.is_product:
            parts = [
                f"{'×' if term > 0 else '/'} {name}" + f"^{abs(term):g}" * (abs(term) != 1)
                for name, term in sorted(pairs, key=lambda pair: pair[1] < 0)
            ]
            right = " ".join([f"{self.constant:.12g}", *parts]).removeprefix("1 × ")
        else:
            parts = [
                f"{'+' if term > 0 else '−'} " + f"{abs(term):.12g} × " * (abs(term) != 1) + name
                for name, term in pairs
            ]
            parts += [f"{'+' if self.constant > 0 else '−'} {abs(self.constant):.12g}"] * bool(self.constant)
            right = " ".join(parts).removeprefix("+ ")
        return f"{columns[self.at[-1]].name} = {right}"


@dataclass(frozen=True)
class Order(TableRule):
    """The second column is at least the first, plus ``margin``."""

    margin: float

    def checked(self, columns: Columns, rows: Floats) -> tuple[Mask, Mask]:
        apart = rows[:, self.at[1]] - rows[:, self.at[0]]
        return ~np.isnan(apart), apart < self.margin / 2

    def enforced(self, columns: Columns, rows: Floats, j: int, rng: OptionalRng) -> Floats:
        """A draw is reflected, so that draws do not pile up on the edge."""
        sign, other = (1, self.at[0]) if j == self.at[1] else (-1, self.at[1])
        x, edge = rows[:, j], rows[:, other] + sign * self.margin
        return np.where(self.checked(columns, rows)[1], columns[j].snapped(2 * edge - x if rng else edge), x)

    def text(self, columns: Columns) -> str:
        return f"{columns[self.at[0]].name} {'<' if self.margin else '≤'} {columns[self.at[1]].name}"


@dataclass(frozen=True)
class Lookup(TableRule):
    """Each of the first column's ``keys``, which ascend, fixes the second's value."""

    keys: tuple[float, ...]
    values: tuple[float, ...]

    @cached_property
    def _table(self) -> Floats:
        return np.array([self.keys, self.values], float)

    def _found(self, x: Floats) -> Floats:
        keys, values = self._table
        places = keys.searchsorted(x).clip(max=len(keys) - 1)
        return np.where(keys[places] == x, values[places], np.nan)

    def checked(self, columns: Columns, rows: Floats) -> tuple[Mask, Mask]:
        found, x = self._found(rows[:, self.at[0]]), rows[:, self.at[1]]
        applies = ~np.isnan(found) & _is_known(columns[self.at[1]], x)
        return applies, applies & ~np.isclose(found, x, 0, columns[self.at[1]].half)

    def enforced(self, columns: Columns, rows: Floats, j: int, rng: OptionalRng) -> Floats:
        x, (keys, values) = rows[:, j].copy(), self._table
        if j == self.at[1]:
            return np.where(np.isnan(found := self._found(rows[:, self.at[0]])), x, found)
        wanted = np.where(self.checked(columns, rows)[1], rows[:, self.at[1]], np.nan)
        for value in np.intersect1d(wanted, values):
            own, fitting = wanted == value, keys[values == value]
            if columns[j].levels:
                x[own] = _some_level(columns[j], fitting.astype(np.intp), int(own.sum()), rng)
            else:
                x[own] = fitting[np.abs(x[own, None] - fitting).argmin(axis=1)]
        return x

    def text(self, columns: Columns) -> str:
        return f"{columns[self.at[0]].name} fixes {columns[self.at[1]].name}"


@dataclass(frozen=True)
class Absence(TableRule):
    """The second column is 0, or a gap, where the first has one of the ``keys``, and with ``only`` nowhere else.

    No keys stand for a gap in the first. A rule about gaps shapes only the gaps that are drawn.
    """

    keys: tuple[float, ...]
    is_gap: bool
    only: bool

    def holds(self, x: Floats) -> Mask:
        return np.isin(x, self.keys) if self.keys else np.isnan(x)

    def checked(self, columns: Columns, rows: Floats) -> tuple[Mask, Mask]:
        """A cell may be a gap for any reason, so only a value can break a rule about gaps."""
        key, x = rows[:, self.at[0]], rows[:, self.at[1]]
        holds = self.holds(key)
        if self.is_gap:
            return holds, holds & ~np.isnan(x)
        applies = _is_known(columns[self.at[0]], key) & ~np.isnan(x) & (holds | self.only)
        return applies, applies & (holds != (x == 0))

    def enforced(self, columns: Columns, rows: Floats, j: int, rng: OptionalRng) -> Floats:
        column, x = columns[j], rows[:, j].copy()
        if self.is_gap:
            return x
        broken, little = self.checked(columns, rows)[1], column.step or column.spread / 10
        if j == self.at[1]:
            return np.where(self.holds(rows[:, self.at[0]]), 0.0, np.where(broken, little, x))
        if not column.levels:
            return np.where(broken, np.where(x == 0, little, 0.0), x)
        is_key = np.isin(np.arange(len(column.levels)), self.keys)
        for own, allowed in (broken & self.holds(x), ~is_key), (broken & ~self.holds(x), is_key):
            if own.any() and allowed.any():
                x[own] = _some_level(column, np.flatnonzero(allowed), int(own.sum()), rng)
        return x

    def text(self, columns: Columns) -> str:
        first, second = (columns[j] for j in self.at)
        keys = [str(first.cell(key)) if first.levels else "0" for key in self.keys[:_MOST_SHOWN]] or ["empty"]
        more = f" or {len(self.keys) - _MOST_SHOWN} more" * (len(self.keys) > _MOST_SHOWN)
        where = f"{'just ' * self.only}where {first.name} is {' or '.join(keys)}{more}"
        return f"{second.name} is {'empty' if self.is_gap else '0'} {where}"
