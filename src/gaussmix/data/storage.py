"""How a column's cells are stored, and so how they become numbers and how numbers become cells again."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from gaussmix._types import Floats, Mask
from gaussmix.data import dates
from gaussmix.data.arrow import arrow_type, is_text, pa, pc
from gaussmix.data.dates import DAY
from gaussmix.data.levels import GAP_WORDS, Level
from gaussmix.data.vectors import Cells, Vector, as_arrow, family, is_gap, narrowed, objects

_NUMPY_NAMES = {"float64": "double", "float32": "float"}
_PLAIN_TYPES = re.compile(r"double|float|bool|u?int(8|16|32|64)")
_PLAIN_CELLS = {float, int, bool, type(None)}
_UUID = "extension<arrow.uuid>"
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
# Python's dates run from the year 1 to 9999.
_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_402_300_799


@dataclass(frozen=True)
class Storage:
    """A type, as plain values that a model file can hold.

    Attributes:
        dtype: Arrow's name for the type of the values, or "object" (a mixture), "interval" or "period[M]".
        layout: How text or whole numbers write dates.
        ordered: Whether the categories have an order; None if the cells are not stored as categories.
        categories: Those that the type lists.
        native: What the table's own library calls the type, where that says more.
        label: The column's label, if that is a number.
    """

    dtype: str = "double"
    layout: str | None = None
    ordered: bool | None = None
    categories: tuple[Level, ...] = ()
    native: str | None = None
    label: float | None = None

    @staticmethod
    def of(cells: Vector) -> Storage:
        if isinstance(cells, Cells):
            return replace(Storage.of(cells.values), ordered=cells.ordered)
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "fiubc":
            return Storage(_NUMPY_NAMES.get(cells.dtype.name, cells.dtype.name))
        if isinstance(cells, np.ndarray) and cells.dtype.kind in "OUT":
            values = [value for value in cells if not is_gap(value)]
            kinds = set(map(type, values))
            if all(issubclass(kind, str) for kind in kinds):
                return Storage("string")
            if len(kinds) == 1 and (name := type(values[0]).__name__) in ("Interval", "Period", "UUID"):
                period = f"period[{getattr(values[0], 'freqstr', '')}]"
                return Storage({"Interval": "interval", "UUID": _UUID}.get(name, period))
            if is_text((cells := as_arrow(cells)).type) or (len(kinds) > 1 and bool in kinds):
                return Storage("object")
            if pa.types.is_decimal128(cells.type):  # Python's have no limit
                return Storage(str(pa.decimal128(38, cells.type.scale)))
        return Storage(str(as_arrow(cells).type))

    def _is(self, *prefixes: str) -> bool:
        return self.dtype.startswith(prefixes)

    @property
    def is_text(self) -> bool:
        return self.dtype in ("string", "large_string")

    @property
    def is_number(self) -> bool:
        return bool(_PLAIN_TYPES.fullmatch(self.dtype)) or self._is("decimal")

    @property
    def is_whole(self) -> bool:
        return self.is_number and "int" in self.dtype

    @property
    def is_time(self) -> bool:
        return self._is("timestamp", "date", "time32", "time64", "duration")

    @property
    def is_known(self) -> bool:
        """Whether it holds single values that can be written again."""
        is_label = self.is_text or self.dtype in ("object", "interval", _UUID) or self._is("period[")
        return is_label or self.is_number or self.is_time

    @property
    def is_duration(self) -> bool:
        return self._is("duration")

    @property
    def is_time_of_day(self) -> bool:
        return self._is("time32", "time64") or (self.layout or "").replace("%-", "%") in dates.CLOCKS

    @property
    def zone(self) -> str | None:
        return self.dtype.partition("tz=")[2][:-1] or dates.offset_of(self.layout)

    def numbers(self, cells: Vector) -> Floats:
        """Cells of any type as float64, with NaN for a gap. Raises ValueError if they are not numbers."""
        if isinstance(cells, Cells):
            return np.append(self.numbers(cells.values), np.nan)[cells.places]
        is_plain = isinstance(cells, np.ndarray) and cells.dtype.kind in "fiub"
        if is_plain or (
            getattr(cells, "dtype", None) == np.object_ and set(map(type, cells)) <= _PLAIN_CELLS
        ):
            return np.array(cells, np.float64)
        if is_text((cells := as_arrow(cells)).type):
            cells = _bare(cells)
        try:
            return np.array(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
        except pa.ArrowNotImplementedError:
            raise ValueError(f"it holds {cells.type}") from None

    def seconds(self, cells: Vector, local: bool = False) -> Floats:
        """Times of any type as seconds: since 1970 in UTC, or with ``local`` on this zone's own clock."""
        if isinstance(cells, Cells):
            return np.append(self.seconds(cells.values, local), np.nan)[cells.places]
        cells = as_arrow(cells)
        if family(cells) == "number" and self.layout in dates.COMPACT:
            cells = _digits(cells)
        if is_text(cells.type):
            cells = dates.as_times(_bare(cells), self.layout)
        if family(cells) != "time":
            seconds = self.numbers(cells)
            if not self.is_number and (np.abs(seconds) > _LAST_SECOND).any():
                raise ValueError("a number stands for seconds since 1970, and these are too large for that")
            return seconds
        if self.zone and pa.types.is_date(cells.type):
            cells = cells.cast(pa.timestamp("s"))
        if self.zone and pa.types.is_timestamp(cells.type):
            if local and cells.type.tz:
                cells = pc.local_timestamp(cells.cast(pa.timestamp(cells.type.unit, self.zone)))
            elif not (local or cells.type.tz):
                cells = _in_zone(cells, self.zone)
        return self.numbers(cells.view(_ticks_type(cells.type))) / _per_second(cells.type)

    def holding(self, x: Floats, widen: bool = True) -> Vector:
        """Numbers as cells. One that the type cannot hold widens it, or else goes to the nearest that it can."""
        absent = np.isnan(x)
        if self.is_whole and (x[~absent] % 1 == 0).all():
            for dtype in (self.dtype, "int64") if widen else (self.dtype,):
                whole = _whole(x, dtype)
                if not widen or (whole == x)[~absent].all():
                    return pa.array(whole, mask=absent) if absent.any() else whole
        if self.is_text:
            return as_arrow(x).cast(self.dtype)
        if self._is("decimal"):
            kind = arrow_type(self.dtype)
            most = 10.0 ** (kind.precision - kind.scale) - 10.0**-kind.scale
            for own in (kind, pa.decimal128(38, kind.scale)):
                with suppress(pa.ArrowInvalid):
                    return as_arrow(x if widen else x.clip(-most, most)).cast(own)
        return x.astype(np.float32) if self.dtype == "float" and not (np.abs(x) > 3e38).any() else x

    def times(self, seconds: Floats, zone: str | None = None, local: bool = False) -> Vector:
        """Seconds as cells. ``zone`` and ``local`` are those by which they were counted."""
        if not (self.is_time or self.layout):
            return self.holding(seconds)
        absent = np.isnan(seconds)
        if not self.is_duration:
            seconds = np.clip(seconds, _FIRST_SECOND, _LAST_SECOND)
        # The same moment, on the clock that these cells show.
        if zone and (local if self.zone else not local):
            stamps = pa.array(_whole(seconds * 1e6, "int64")).view(
                pa.timestamp("us", None if local else zone)
            )
            moved = _in_zone(stamps, zone) if local else pc.local_timestamp(stamps)
            seconds = moved.view(pa.int64()).to_numpy() / 1e6
        if self.layout:
            stamps = pa.array(_whole(seconds * 1e6, "int64")).view(pa.timestamp("us", self.zone))
            clock = (pc.local_timestamp(stamps) if self.zone else stamps).to_numpy()
            text = pa.array(dates.written(clock, self.layout), pa.string(), mask=absent)
            if self.is_text or self.is_number:
                return text.cast(self.dtype, safe=False)
            cells = objects(text.to_pylist())
            cells[~absent] = self.typed(cells[~absent].tolist())
            return cells
        kind = arrow_type(self.dtype)
        if pa.types.is_date(kind):
            seconds = np.floor(seconds / DAY) * DAY
        ticks = _whole(seconds * _per_second(kind), str(_ticks_type(kind)))
        if self.is_time_of_day:
            ticks = ticks.clip(0, round(DAY * _per_second(kind)) - 1)
        return pa.array(ticks, mask=absent).view(kind)

    def typed(self, levels: Sequence[Level]) -> Vector:
        """Levels, which are plain values, as cells."""
        if _PLAIN_TYPES.fullmatch(self.dtype):
            return np.array(levels, {"float": "float32"}.get(self.dtype, self.dtype))
        if self.is_text or self._is("decimal"):
            values = levels if self.is_text else [Decimal(str(level)) for level in levels]
            return pa.array(values, arrow_type(self.dtype))
        if self.dtype == _UUID:
            return pa.array([UUID(str(level)).bytes for level in levels], pa.uuid())
        if self._is("interval", "period"):
            with suppress(ValueError, ImportError):
                return objects([_of_pandas(str(level), self.dtype) for level in levels])
        return narrowed(levels)

    def of_dates(self, cells: Vector) -> Storage:
        """With the layout that these cells of its type have, if they write dates for certain."""
        return replace(self, layout=dates.layout_for(date_text(cells), self.layout))


def exact_fills(cells: Vector, x: Floats, gaps: Mask) -> Vector | None:
    """The gaps' values in a column's own type, if it has decimal places or integers that floats would round."""
    if isinstance(cells, np.ndarray) and cells.dtype != object:
        return None
    is_long = bool((np.abs(x[~gaps]) >= 2**53).any())
    # Arrow is not loaded for Python's usual numbers.
    if isinstance(cells, np.ndarray) and not (is_long or Decimal in map(type, cells)):
        return None
    kind = as_arrow(cells).type
    if pa.types.is_decimal(kind) and (is_long or kind.scale > 0):
        return Storage.of(cells).holding(x[gaps])
    return Storage.of(cells).holding(x[gaps].round()) if is_long and pa.types.is_integer(kind) else None


def date_text(cells: Vector) -> Any:
    """The distinct cells as text, if text or whole numbers are what they are. Any others give none."""
    cells = as_arrow(cells.values if isinstance(cells, Cells) else cells)
    with suppress(ValueError):
        cells = _digits(cells) if family(cells) == "number" else cells
    return pc.unique(_bare(cells)).drop_null() if is_text(cells.type) else pa.array([], pa.string())


def _bare(text: Any) -> Any:
    """Trimmed, with nulls in place of the words for a gap."""
    text = pc.utf8_trim_whitespace(text.cast(pa.string()))
    return pc.if_else(
        pc.is_in(pc.ascii_lower(text), pa.array(GAP_WORDS)), pa.nulls(len(text), text.type), text
    )


def _digits(numbers: Any) -> Any:
    return as_arrow(np.asarray(numbers.cast(pa.float64(), safe=False))).cast(pa.int64()).cast(pa.string())


def _in_zone(clock: Any, zone: str) -> Any:
    return pc.assume_timezone(clock, zone, ambiguous="earliest", nonexistent="latest")


def _per_second(kind: Any) -> float:
    if pa.types.is_date(kind):
        return 1 / DAY if kind == pa.date32() else 1000
    return _PER_SECOND[kind.unit]


def _ticks_type(kind: Any) -> Any:
    return pa.int32() if kind.bit_width == 32 else pa.int64()


def _whole(x: Floats, dtype: str) -> Any:
    """The nearest that the type holds, with 0 for a gap. The least int64 is NumPy's mark for one."""
    limits = np.iinfo(dtype)
    least = np.nextafter(limits.min, 0) if dtype == "int64" else limits.min
    return np.clip(np.nan_to_num(x).round(), least, np.nextafter(limits.max + 1.0, 0)).astype(dtype)


def _of_pandas(text: str, dtype: str) -> Any:
    import pandas as pd

    if dtype != "interval":
        return pd.Period(text, dtype[len("period[") : -1])
    ends = [int(end) if re.fullmatch(r"-?\d+", end) else float(end) for end in text[1:-1].split(", ")]
    closed = {"(]": "right", "[)": "left", "[]": "both"}.get(text[0] + text[-1], "neither")
    return pd.Interval(*ends, closed)
