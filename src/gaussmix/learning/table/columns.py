"""What is known of each column, and how its cells become numbers and come back."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussmix._types import Floats, Mask
from gaussmix.files.table import composed
from gaussmix.learning.table.dates import as_text, as_times
from gaussmix.learning.table.frames import Cells, plain_type

_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
DAY = 86_400


def is_text(arrow_type: Any) -> bool:
    return bool(pa.types.is_string(arrow_type) or pa.types.is_large_string(arrow_type))


def _ticks_per_second(arrow_type: Any) -> float:
    if pa.types.is_date(arrow_type):
        return 1 / DAY if arrow_type == pa.date32() else 1000
    return _PER_SECOND[arrow_type.unit]


def _ticks_type(arrow_type: Any) -> Any:
    return pa.int32() if arrow_type.bit_width == 32 else pa.int64()


def as_numbers(cells: Cells) -> Floats:
    """Cells as float64, with NaN for a gap and times in seconds. Raises an ArrowException if they are not that."""
    cells = cells.cast(plain_type(cells.type))
    if pa.types.is_temporal(cells.type):
        return as_numbers(cells.view(_ticks_type(cells.type))) / _ticks_per_second(cells.type)
    return np.array(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))


@dataclass(frozen=True)
class TableColumn:
    """A column of levels, whose number is a level's position, or a column on the line.

    Attributes:
        dtype: The Arrow type of its cells, with any time ``zone`` apart.
        pandas_type: The pandas dtype that it had, if any.
        ordered: Whether it was stored as ordered categories; None if not as categories at all.
        categories: Those categories, seen or not, if they are text.
        levels: Text, or numbers where the cells are numbers, truth values or times.
        shares: How often each level is seen.
        step: The distance between neighbouring values, which lie on ``origin``; 0 if they lie anywhere.
        low, high: No value lies beyond these. A bound that is among the ``spikes`` takes all that would.
        spikes: Values that many rows share exactly.
        centre, spread: A typical value, and a typical distance from it.
        layout: How its text writes dates, unless as ISO 8601 does.
    """

    name: str
    kind: str
    dtype: str
    zone: str | None = None
    pandas_type: str | None = None
    ordered: bool | None = None
    categories: tuple[str, ...] = ()
    dates: bool = False
    levels: tuple[Any, ...] = ()
    shares: tuple[float, ...] = ()
    step: float = 0.0
    origin: float = 0.0
    low: float = -math.inf
    high: float = math.inf
    spikes: tuple[float, ...] = ()
    centre: float = 0.0
    spread: float = 1.0
    layout: str | None = None

    @cached_property
    def arrow_type(self) -> Any:
        kind = pa.type_for_alias(self.dtype)
        return pa.timestamp(kind.unit, self.zone) if self.zone else kind

    @property
    def is_numeric(self) -> bool:
        """Whether it has a mean and quantiles."""
        return not self.levels or not isinstance(self.levels[0], str)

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

    def snapped(self, x: Floats) -> Floats:
        """The nearest values that the column can hold."""
        if self.step:
            x = self.origin + np.floor((x - self.origin) / self.step + 0.5) * self.step
            digits = 6 - math.floor(math.log10(min(self.step, 1.0)))
            x = np.round(x, digits) if self.step % 1 else x
        else:
            for spike in self.spikes:
                x = np.where(np.abs(x - spike) <= 2 * self.half, spike, x)
        return np.clip(x, self.low, self.high) + 0.0

    def encode(self, cells: Cells) -> Floats:
        """Cells as numbers, with NaN for a gap and −1 for a level that is not known."""
        try:
            if not self.is_numeric:
                return self._text_codes(cells)
            if self.dtype == "bool" and is_text(cells.type):
                cells = cells.cast(pa.bool_())
            if self.dates and is_text(plain_type(cells.type)):
                cells = as_times(cells.cast(pa.string()), self.layout)
            x = as_numbers(cells)
        except (pa.ArrowException, ValueError) as error:
            wanted = "dates" if self.dates else "numbers" if self.is_numeric else "text"
            raise ValueError(
                f"Column {self.name!r} should hold {wanted}, and does not ({error}). Correct or convert it."
            ) from None
        refuse_infinite(x, self.name)
        if not self.levels:
            return x
        levels = np.array(self.levels)
        order = levels.argsort()
        codes = order[((levels[order][1:] + levels[order][:-1]) / 2).searchsorted(x)]
        known = np.abs(levels[codes] - x) <= (0 if self.dates else 1e-7) * np.abs(x) * (x != np.floor(x))
        return np.where(np.isnan(x), np.nan, np.where(known, codes, -1.0))

    def _text_codes(self, cells: Cells) -> Floats:
        cells = cells.cast(plain_type(cells.type))
        levels = pa.array(self.levels, pa.string())
        if pa.types.is_boolean(cells.type):
            levels = pc.utf8_lower(levels)
        found = pc.index_in(text := cells.cast(pa.string()), value_set=levels)
        if found.null_count > cells.null_count:
            found = pc.coalesce(found, pc.index_in(composed(text), value_set=composed(levels)))
        codes = found.fill_null(-1).to_numpy()
        return np.where(cells.is_null().to_numpy(zero_copy_only=False), np.nan, codes)

    def decode(self, x: Floats) -> Cells:
        """Numbers that the column can hold, as cells of its own type."""
        if not self.levels:
            return self.cells_of(x)
        return self.level_cells.take(x.astype(np.int64))

    @cached_property
    def level_cells(self) -> Cells:
        return self.cells_of(np.array(self.levels)) if self.is_numeric else pa.array(self.levels, pa.string())

    def stored(self, x: Floats) -> Cells:
        """``decode``, but as categories if the column was stored so."""
        if self.ordered is None or not self.levels:
            return self.decode(x)
        listed = pa.array(self.categories) if self.categories else self.level_cells
        return pa.DictionaryArray.from_arrays(
            pc.index_in(self.decode(x), listed), listed, ordered=self.ordered
        )

    def cells_of(self, values: Floats) -> Cells:
        kind = self.arrow_type
        if is_text(kind):
            if not self.dates:
                return pa.array(values)
            if self.layout:
                return as_text(_whole(values, pa.int64()).view(pa.timestamp("s")), self.layout)
            kind = pa.timestamp("s") if self.step % DAY or (values % DAY).any() else pa.date32()
        if pa.types.is_temporal(kind):
            ticks = _whole(values * _ticks_per_second(kind), _ticks_type(kind)).view(kind)
            return ticks.cast(self.arrow_type)
        return _whole(values, kind) if pa.types.is_integer(kind) else pa.array(values).cast(kind, safe=False)


def _whole(values: Floats, kind: Any) -> Cells:
    limits = np.iinfo(kind.to_pandas_dtype())
    return pa.array(
        np.clip(values.round(), limits.min, np.nextafter(limits.max + 1.0, 0)).astype(limits.dtype)
    )


def refuse_infinite(x: Floats, name: str) -> None:
    if np.isinf(x).any():
        raise ValueError(
            f"Column {name!r} holds an infinite value. Remove its row, or set the cell to NaN to mark a gap."
        )
