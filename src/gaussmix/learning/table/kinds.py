"""Working out what kind of thing each column holds."""

import math
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussmix._types import Floats, Ints
from gaussmix.learning.table.columns import TableColumn, is_text, refuse_infinite
from gaussmix.learning.table.dates import layouts_of
from gaussmix.learning.table.frames import Cells, plain_type

KINDS = ("continuous", "rounded", "count", "boolean", "categorical", "date", "ignore")

_IDENTIFIER = re.compile(
    r"(?i:(^|[ _.-])(id|idx|index|key|uuid|row|rownames|no|nr|#)|^(unnamed: 0)?)$|[a-z]I[dD]$"
)
# With fewer rows than this, values that never or always repeat may do so by chance.
_ENOUGH_ROWS = 20
# A value with this many rows, and this share of them, is no accident: it is a spike, or a bound if it is outermost.
_SPIKE_ROWS, _SPIKE_SHARE = 8, 0.02
# With this many rows on the outermost value, any value beyond it would have been seen.
_BOUND_ROWS = 20
_MOST_DECIMALS = 9


class LeftOut(Exception):
    """The column cannot be modelled, for the reason given."""


def describe(name: str, cells: Cells, weights: Floats, kind: str | None, asked: bool) -> TableColumn:
    """``kind`` overrules the guess. A column that was ``asked`` for is not taken for an identifier."""
    ordered = cells.type.ordered if pa.types.is_dictionary(cells.type) else None
    stored = plain_type(cells.type)
    if cells.null_count == len(cells):
        raise LeftOut("empty")
    if pa.types.is_decimal(stored):
        stored = pa.float64()
    if not (is_text(stored) or pa.types.is_primitive(stored)) or pa.types.is_interval(stored):
        raise LeftOut(f"of type {stored}")
    zone = getattr(stored, "tz", None)
    dtype = "string" if is_text(stored) else str(pa.timestamp(stored.unit) if zone else stored)
    dates = kind == "date" or pa.types.is_temporal(stored)
    column = TableColumn(name, kind or "", dtype, zone, ordered=ordered, dates=dates)
    guesses = is_text(stored) and (kind == "date" or (kind is None and ordered is None))
    if guesses and len(layouts := layouts_of(cells.cast(pa.string()))) == 1:
        column = replace(column, dates=True, layout=layouts[0])
    if is_text(stored) and not column.dates and kind in (None, "boolean", "categorical"):
        return _of_text(column, cells, weights, asked or kind is not None)
    x = column.encode(cells)
    seen = ~np.isnan(x)
    refuse_infinite(x, name)
    values, codes, counts = np.unique(x[seen], return_inverse=True, return_counts=True)
    if np.abs(values).max() > 1e150:
        raise ValueError(f"The squares of column {name!r} overflow float64. Divide it by a large constant.")
    two = len(values) == 2 and (len(codes) >= _ENOUGH_ROWS or values.tolist() == [0, 1]) and not column.dates
    if len(values) == 1 or kind in ("boolean", "categorical") or (not kind and (two or ordered is not None)):
        return _with_levels(column, values.tolist(), np.bincount(codes, weights[seen]))
    whole = bool((values == values.round()).all())
    if whole and not (asked or kind or column.dates) and _IDENTIFIER.search(name) and counts.max() == 1:
        raise LeftOut("identifier")
    return _on_the_line(column, values, counts, whole)


def _of_text(column: TableColumn, cells: Cells, weights: Floats, asked: bool) -> TableColumn:
    listed = cells.dictionary if column.ordered is not None else pc.unique(cells).drop_null().sort()
    column = replace(column, levels=tuple(listed.to_pylist()))
    column = replace(column, categories=column.levels if column.ordered is not None else ())
    codes = column.encode(cells)
    seen = codes >= 0
    counts = np.bincount(codes[seen].astype(np.intp), minlength=len(listed))
    lone = (counts == 1).sum() / seen.sum()
    if not asked and (lone > 0.5 if seen.sum() >= _ENOUGH_ROWS else lone == 1 and seen.sum() > 4):
        words = np.mean([level.count(" ") + 1 for level in column.levels[:200]])
        raise LeftOut("free text" if words > 3 else "identifier")
    totals = np.bincount(codes[seen].astype(np.intp), weights[seen], len(listed))
    return _with_levels(column, [column.levels[i] for i in np.flatnonzero(counts)], totals[counts > 0])


def _with_levels(column: TableColumn, levels: list[object], totals: Floats | Ints) -> TableColumn:
    if column.kind == "boolean" and len(levels) > 2:
        raise ValueError(
            f"Column {column.name!r} has {len(levels)} values. Call it 'categorical', not 'boolean'."
        )
    truth = len(levels) == 2 and not column.kind and _is_truth(levels)
    kind = (
        "constant" if len(levels) == 1 else "boolean" if truth or column.kind == "boolean" else "categorical"
    )
    return replace(column, kind=kind, levels=tuple(levels), shares=tuple((totals / totals.sum()).tolist()))


def _is_truth(levels: list[object]) -> bool:
    return {str(level).lower() for level in levels} in ({"0.0", "1.0"}, {"true", "false"}, {"yes", "no"})


def _on_the_line(column: TableColumn, values: Floats, counts: Ints, whole: bool) -> TableColumn:
    n, least, most = counts.sum(), float(values[0]), float(values[-1])
    left, centre, right = values[counts.cumsum().searchsorted(n * np.array([0.1, 0.5, 0.9]))]
    spread = float(right - left) / 2.56 or float(np.abs(values - centre).mean())
    step = 0.0 if column.kind == "continuous" else _step(values, spread, column.dtype == "float")
    if column.kind == "count":
        if not whole or least < 0:
            raise ValueError(f"Column {column.name!r} has negative or fractional values. Call it 'rounded'.")
        step = 1.0
    kind = "date" if column.dates else "count" if whole and step == 1 and least >= 0 else "rounded"
    kind = "continuous" if not step and not column.dates else "rounded" if column.kind == "rounded" else kind
    if step and column.dtype == "float":
        values = np.round(values / step * 1e3) * step / 1e3
        least, most = float(values[0]), float(values[-1])
    piled = counts >= max(_SPIKE_ROWS, _SPIKE_SHARE * n)
    piled[[0, -1]] |= counts[[0, -1]] >= _BOUND_ROWS
    low, high = -math.inf, math.inf
    if not column.dates:
        low = -math.inf if least < 0 else least % step or min(step, least) if step else 0.0
        high = (
            1.0
            if least >= 0 and 0.5 < most <= 1
            else 100.0
            if least >= 0 and 90 < right <= most <= 100
            else high
        )
        high = 100.0 if least >= 0 and most == 100 else high
    low, high = least if piled[0] else low, most if piled[-1] else high
    if step:
        # On a grid every value repeats, so a spike must stand out from its neighbours.
        around = np.maximum(np.r_[0, counts[:-1]], np.r_[counts[1:], 0])
        piled &= (counts > 4 * around + _SPIKE_ROWS) | (values == low) | (values == high)
    return replace(
        column,
        kind=kind,
        step=step,
        origin=least if step else 0.0,
        low=low,
        high=high,
        spikes=tuple(values[piled].tolist()),
        centre=float(centre),
        spread=spread,
    )


def _step(values: Floats, spread: float, single: bool) -> float:
    """The widest decimal grid that holds all the distinct values, or 0."""
    for decimals in range(_MOST_DECIMALS + 1):
        scaled = values * 10.0**decimals
        ticks, noise = scaled.round(), np.abs(scaled) * (1.2e-7 if single else 1e-15)
        if (noise.max() > 0.05 and decimals) or np.abs(ticks).max() > 2**62:
            break
        if (np.abs(scaled - ticks) <= noise * (decimals > 0)).all():
            apart = np.diff(ticks.astype(np.int64))
            # A few values may share a factor by chance.
            step = float(
                np.gcd.reduce(apart) if len(values) > 8 or (len(values) > 3 and apart.min() > 4) else 1
            )
            step /= 10**decimals
            return step if decimals <= 4 or step > 1e-4 * spread else 0.0
    return 0.0
