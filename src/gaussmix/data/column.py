"""What is known of one column of a model, and how its cells become numbers and come back."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.data.dates import MONTH, is_layout, month_starts
from gaussmix.data.levels import Level, coded, level_numbers
from gaussmix.data.storage import Storage
from gaussmix.data.vectors import Cells, Vector, as_list, family, gaps_in, narrowed, put, taken

# Days in the years 1 and 9999 stand for "always" and "never". In seconds since 1970.
_FIRST_DAY, _LAST_DAY = -62_104_060_800, 253_370_678_400
_MOST_DECIMALS = 12
# So many cells show a column's type and form.
_ENOUGH_CELLS = 1000


@dataclass(frozen=True)
class Column:
    """A column of levels, whose number is a level's position, or a column on the line.

    A fitted mixture's have only the first four attributes. ``Schema.infer`` works out the others.

    Attributes:
        levels: Exact plain values, in their own order. Times are whole microseconds if ``dates`` is set.
            A tick box has one, and then None for its empty cells.
        map: The transform after which its numbers are Gaussian.
        storage: The type that its cells had.
        dates: Whether its numbers are seconds: since 1970 in UTC, or if ``local`` on its own zone's clock.
        shares: How often each level is seen.
        novel: The share of the rows whose level was too rare to keep, and so the chance of a new one.
        step: The distance between neighbouring values, which lie on ``origin``; 0 if they lie anywhere.
        into_month: For dates whose step is whole months, the seconds from their month's start.
        low, high: No value lies beyond these. A bound that is among the ``spikes`` takes all that would.
        spikes: Values that many rows share exactly.
        support: All its values, ascending, if they are few. Draws keep to them.
        codes: Values such as −999, which are no amounts. They tell nothing, and are not filled.
        centre, spread: A typical value, and a typical distance from it.
    """

    name: str
    kind: str = "continuous"
    levels: tuple[Any, ...] = ()
    map: Any = None
    storage: Storage | None = None
    dates: bool = False
    local: bool = False
    shares: tuple[float, ...] = ()
    novel: float = 0.0
    step: float = 0.0
    origin: float = 0.0
    into_month: float | None = None
    low: float = -math.inf
    high: float = math.inf
    spikes: tuple[float, ...] = ()
    support: tuple[float, ...] = ()
    codes: tuple[float, ...] = ()
    centre: float = 0.0
    spread: float = 1.0

    @property
    def ordered(self) -> bool:
        return bool(self.storage and self.storage.ordered)

    @property
    def is_ticked(self) -> bool:
        return self.levels[1:] == (None,)

    @property
    def is_closed(self) -> bool:
        """Whether a level that was never seen is a surprise worth a warning."""
        return not self.novel and self.kind != "constant"

    @property
    def is_numeric(self) -> bool:
        """Whether it has a mean and quantiles."""
        if self.is_ticked:
            return False
        if not self.levels or self.dates or (self.storage and self.storage.is_number):
            return True
        return not any(isinstance(level, str) for level in self.levels)

    @cached_property
    def numbers(self) -> Floats:
        """Numeric levels as float64."""
        return np.array([float(level) / (1e6 if self.dates else 1) for level in self.levels])

    @cached_property
    def _level_cells(self) -> Vector:
        if self.dates:
            return self._cells(self.numbers, self.storage)
        return (
            self.storage.typed(self.levels[: 1 if self.is_ticked else None])
            if self.storage
            else narrowed(self.levels)
        )

    @cached_property
    def values(self) -> tuple[Any, ...]:
        """The levels in their own types, such as dates and decimals."""
        return (
            (*as_list(self._level_cells), *[None] * self.is_ticked)
            if self.storage and self.levels
            else self.levels
        )

    @property
    def half(self) -> float:
        """Half the width of a cell that has a probability. A spike gets a sliver of the line."""
        return self.step / 2 or max(1e-9 * self.spread, 1e-14 * max(map(abs, self.spikes), default=0))

    def is_discrete(self, x: Floats) -> Mask:
        return np.ones(x.shape, bool) if self.step else np.isin(x, self.spikes)

    def edges(self, x: Floats) -> tuple[Floats, Floats]:
        """The ends of each value's cell, which are the value itself where it has only a density."""
        half = self.half * self.is_discrete(x)
        return x - half, x + half

    @property
    def log_unit(self) -> float:
        """A rounded measurement is scored as a density, its cell's probability over the cell's width."""
        return math.log(self.step) if self.kind == "rounded" else 0.0

    def is_possible(self, x: Floats) -> Mask:
        """Whether each number is a gap, or a value that the column can hold."""
        if self.levels:
            return ~(x < 0)
        slack = self.half if self.step else 0.0
        return ~(
            (x < self.low - slack) | (x > self.high + slack) | (self.kind == "count") & (x > np.floor(x))
        )

    @cached_property
    def _decimals(self) -> int:
        ends = self.step, self.origin
        fits = (
            d for d in range(_MOST_DECIMALS) if all(abs(round(x, d) - x) < 1e-6 * self.step for x in ends)
        )
        return next(fits, _MOST_DECIMALS)

    def snapped(self, x: Floats) -> Floats:
        """The nearest values that the column can hold, without the dust of arithmetic."""
        if self.step:
            x = np.round(
                self.origin + np.floor((x - self.origin) / self.step + 0.5) * self.step, self._decimals
            )
        else:
            for spike in self.spikes:
                x = np.where(np.abs(x - spike) <= 2 * self.half, spike, x)
        if self.into_month is not None:
            is_finite = np.isfinite(x)
            months = np.round((np.where(is_finite, x, 0) - self.into_month) / MONTH)
            x = np.where(is_finite, month_starts(months) + self.into_month, x)
        return np.clip(x, self.low, self.high) + 0.0

    def nearest(self, x: Floats) -> Floats:
        """Among its ``support``."""
        values = np.array(self.support)
        return np.asarray(values[((values[1:] + values[:-1]) / 2).searchsorted(x)])

    def amounts(self, cells: Vector) -> Floats:
        """Cells as the numbers that they hold, codes included."""
        storage = self.storage or Storage()
        try:
            x = storage.seconds(cells, self.local) if self.dates else storage.numbers(cells)
        except ValueError as error:
            raise ValueError(
                f"Column {self.name!r} should hold {'dates' if self.dates else 'numbers'}, and does not "
                f"({error}). Correct or convert it."
            ) from None
        if np.isinf(x).any():
            raise ValueError(
                f"Column {self.name!r} holds an infinite value. Remove its row, or set the cell to NaN to mark a gap."
            )
        return x

    def is_code(self, x: Floats) -> Mask:
        found: Mask = np.isin(x, self.codes) if self.codes else np.zeros(x.shape, bool)
        if self.codes and self.storage and self.storage.dtype == "float":
            found |= np.isin(x, np.array(self.codes, np.float32))
        is_calendar = self.dates and self.storage and (self.storage.layout or not self.storage.is_number)
        return found | (x < _FIRST_DAY) | (x >= _LAST_DAY) if is_calendar else found

    def encode(self, cells: Vector, unseen: float = -1.0, label: str | None = None) -> Any:
        """Cells as (n,) numbers, with NaN for a gap or a code. With a ``label``, unseen levels get a warning."""
        if not self.levels:
            return np.where(self.is_code(x := self.amounts(cells)), np.nan, x)
        if self.dates:
            found = Cells.of((self.amounts(cells) * 1e6).round())
            return coded(found._replace(values=list(map(int, found.values))), self.levels, label, unseen)
        try:
            found = Cells.of(cells)
        except TypeError:
            raise ValueError(
                f"The cells of column {self.name!r} are not single values. Correct them."
            ) from None
        x = coded(found, self.values, label, unseen)
        return np.where(found.places < 0, 1, x) if self.is_ticked else x

    def decode(self, x: Floats, widen: bool = True) -> Vector:
        """Numbers that the column can hold as cells of its own type, which ``Storage.holding`` may widen."""
        storage = self.storage
        if not self.levels:
            return self._cells(x, storage, widen)
        places = np.where(np.isnan(x) | (self.is_ticked & (x == 1)), -1, x).astype(np.intp)
        if storage is None or storage.ordered is None or not storage.categories:
            return Cells(self._level_cells, places, storage.ordered if storage else None)
        listed = np.array([*map(storage.categories.index, self.levels[: 1 if self.is_ticked else None]), -1])
        return Cells(storage.typed(storage.categories), listed[places], storage.ordered)

    def cell(self, x: float) -> Any:
        """One number as Python's own value."""
        return self.values[int(x)] if self.levels else as_list(self.decode(np.array([x])))[0]

    def _cells(self, x: Floats, storage: Storage | None, widen: bool = True) -> Vector:
        if storage is None or self.storage is None:
            return x
        return storage.times(x, self.storage.zone, self.local) if self.dates else storage.holding(x, widen)

    def filled(self, cells: Vector, x: Floats, unknown: Mask) -> Vector | None:
        """The cells with their gaps taken from x, in the form that the others have. None if they have no gap.

        Of the cells that were ``unknown`` to the model, codes and unseen levels are no gaps. NaN in x is no answer.
        """
        is_level = self.levels and not self.dates
        rows: Ints = np.flatnonzero(unknown & ~np.isnan(x))
        own = taken(cells, rows)
        if not len(rows := rows[gaps_in(own) if is_level else np.isnan(self.amounts(own))]):
            return None
        if is_level:
            return put(cells, rows, self._spelt(Cells.of(cells), x[rows].astype(np.intp)))
        amounts = self.numbers[x[rows].astype(np.intp)] if self.levels else x[rows]
        return put(cells, rows, self._cells(amounts, self._storage_of(cells, rows)))

    def _spelt(self, cells: Cells, codes: Ints) -> Vector:
        """Levels by number, each as these cells spell it if they have it."""
        values = list(self.values)
        if any(isinstance(value, bool) for value in values):
            words = [
                word for word in cells.values if isinstance(word, str) and word.lower() in ("true", "false")
            ]
            spell = (
                str.upper
                if words and words[0].isupper()
                else str.lower
                if words and words[0].islower()
                else str
            )
            values = [spell(str(value)) if words and isinstance(value, bool) else value for value in values]
        for value, j in zip(cells.values[::-1], level_numbers(cells.values[::-1], self.values), strict=True):
            if j >= 0:
                values[j] = value
        used, places = np.unique(codes, return_inverse=True)
        return narrowed([values[j] for j in used])[places]

    def _storage_of(self, cells: Vector, gaps: Ints) -> Storage | None:
        """That of the cells that have values, or this column's own if they show none."""
        present = np.delete(np.arange(len(gaps_in(cells))), gaps)[:_ENOUGH_CELLS]
        if not (self.storage and len(present)):
            return self.storage
        found = Storage.of(cells := taken(cells, present))
        if self.dates and (found.is_text or (found.is_number and self.storage.layout)):
            found = replace(found, layout=self.storage.layout).of_dates(cells)
            return found if found.layout or family(cells) == "number" else self.storage
        return found if found.is_text or found.is_number or found.is_time else self.storage

    def record(self) -> dict[str, Any]:
        """What ``Schema.infer`` found, as plain values, less those that are as usual."""
        own = _unusual(self)
        return own | {"storage": _unusual(self.storage)} if self.storage else own

    @staticmethod
    def from_record(record: dict[str, Any]) -> Column:
        """Raises ValueError, TypeError or KeyError for one that ``record`` cannot have written."""
        storage = Storage(**_frozen(record["storage"]))
        column = replace(Column(**_frozen(record)), storage=storage, map=None)
        grid = column.step, column.origin, column.into_month or 0
        line = [*grid, column.centre, column.spread, *column.spikes, *column.codes, *column.support]
        shares, levels = np.array(column.shares, float), column.levels
        if not (
            isinstance(column.kind, str)
            and storage.is_known
            and (storage.layout is None or is_layout(storage.layout))
            and np.isfinite(line).all()
            and min(column.step, column.novel, 1 - column.novel) >= 0 < column.spread
            and column.low < column.high
            and all(
                isinstance(level, Level)
                for level in (*levels[: 1 if column.is_ticked else None], *storage.categories)
            )
            and shares.shape == (len(set(levels)),) == (len(column.values),)
            and (not levels or ((shares > 0).all() and np.isclose(shares.sum(), 1)))
        ):
            raise ValueError(f"Column {column.name!r:.80} is not as `save` wrote it. Undo any edit.")
        column.decode(np.zeros(1))
        return column


def _unusual(record: Any) -> dict[str, Any]:
    values = asdict(record)
    return {field.name: values[field.name] for field in fields(record) if values[field.name] != field.default}


def _frozen(record: dict[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in record.items()}
