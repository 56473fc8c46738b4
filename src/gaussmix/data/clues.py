"""What a column's name and values give away: identifiers, codes for gaps, grids, and rows that are one individual."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from gaussmix._types import Floats
from gaussmix.data.columns import listing
from gaussmix.data.frames import Frame
from gaussmix.data.vectors import Cells, as_list, family
from gaussmix.errors import Note

# Nothing that a learned model stores rests on fewer rows than this, but for a level, which needs two.
FEWEST_ROWS = 5
# With fewer rows than this, values that never or always repeat may do so by chance.
ENOUGH_ROWS = 20
# So few values may well be the names of categories, whatever they look like.
FEW_VALUES = 10
_MOST_DECIMALS = 9
# A code for gaps lies this many times the other values' range from them, or below this where none is negative.
_FAR_RANGES, _NEGATIVE_CODE = 2.0, -7.0
# A table whose columns' values combine in at most so many ways for each row is a table of counts.
_COMBINATIONS_A_ROW = 20

NAMES_THINGS = re.compile(r"(?i:(^|[ _.-])(id|uuid|code|zip|zipcode|postcode))$|[a-z]I[dD]$")
_NAMES_ROWS = re.compile(r"(?i)((^|[ _.-])(idx|index|key|row|rownames|no|nr|#)|^(unnamed: 0)?)$")
_CODE = re.compile(r"-?(9+[0-9]?|([678])\2+)|-[78]|-9+\.[0-9]+")


def may_be_identifier(name: object) -> bool:
    return isinstance(name, str) and bool(NAMES_THINGS.search(name) or _NAMES_ROWS.search(name))


def is_identifier(name: object, x: Floats) -> bool:
    """Whether these numbers, with NaN for a gap, only tell rows apart: whole, distinct, and under such a name."""
    if not may_be_identifier(name) or len(x := x[~np.isnan(x)]) < FEWEST_ROWS:
        return False
    # Beyond 2⁵³, distinct integers are equal as floats.
    return bool((x == x.round()).all() and (len(np.unique(x)) == len(x) or np.abs(x).min() > 2**53))


def identifiers(frame: Frame, among: Iterable[int]) -> list[int]:
    """Those of these columns that are a stored index, or numbers that only tell the rows apart."""

    def tells_apart(j: int) -> bool:
        is_suspect = may_be_identifier(frame.labels[j]) and family(frame.column(j)) == "number"
        return is_suspect and is_identifier(frame.labels[j], frame.numbers(j))

    index = frame.index()
    return [j for j in among if j in index or tells_apart(j)]


def left_out(names: Sequence[object], why: str, *remedies: str) -> Note:
    return Note(f"Left out {listing(names)} ({why}).", *remedies, code="left out")


def tells_rows_apart(counts: Floats) -> bool:
    """Whether values with these numbers of rows mostly belong to one row each."""
    rows, lone = counts.sum(), np.count_nonzero(counts == 1)
    if rows < ENOUGH_ROWS:
        return bool(lone == rows >= FEWEST_ROWS)
    return bool(lone > rows / 2 or (lone > np.count_nonzero(counts) / 2 and lone > rows / 4))


def looks_coded(value: float) -> bool:
    """Such as 99, 998, 888 and −999.9."""
    return bool(_CODE.fullmatch(f"{value:.7g}"))


def far_values(values: Floats, counts: Floats, suspect: Callable[[float], bool] = looks_coded) -> list[float]:
    """Of a column's ascending distinct values, those that recur far from all others, as codes for gaps do.

    They are the commonest value, or up to three that are ``suspect`` at either end.
    """
    top = int(counts.argmax())

    def outer(places: range) -> int:
        return next((n for n, j in enumerate(places[:3]) if not (j == top or suspect(values[j]))), 3)

    first, last = outer(range(len(values))), len(values) - outer(range(len(values))[::-1])
    # The commonest value is usually one of the ordinary ones.
    for start, stop in dict.fromkeys([(min(first, top), max(last, top + 1)), (first, last)]):
        if stop - start < 2:
            continue
        low, high = values[start], values[stop - 1]
        far = np.maximum(low - values, values - high) > _FAR_RANGES * (high - low)
        far |= (values <= _NEGATIVE_CODE) & (low >= 0)
        if (far := far & (counts >= FEWEST_ROWS)).any():
            return list(values[far].tolist())
    return []


def people(columns: Sequence[Cells], weights: Floats) -> Floats:
    """How many individuals each row stands for: 1, or 0 if it repeats another, or its weight in a table of counts.

    Rows agree by chance where their values are few or zero, so only a row with a fine measurement is a repeat.
    """
    key = np.zeros(len(weights), np.uint64)
    for cells in columns:
        key = (key ^ key >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15) + cells.places.astype(np.uint64)
    _, first, which, copies = np.unique(key, return_index=True, return_inverse=True, return_counts=True)
    if math.prod(len(cells.values) + 1 for cells in columns) <= _COMBINATIONS_A_ROW * len(first):
        is_counted = len(first) == len(key) and (weights == weights.round()).all()
        return np.maximum(weights, 1) if is_counted else np.ones(len(key))
    repeats = (first[which] != np.arange(len(key))) & (copies[which] < len(key) / 10)
    is_fine = np.zeros(len(key), bool)
    for cells in columns if repeats.any() else ():
        if len(cells.values) > max(ENOUGH_ROWS, len(first) / 2):
            is_fine |= np.array([value != 0 for value in as_list(cells.values)] + [False])[cells.places]
    return np.where(repeats & is_fine, 0.0, 1.0)


def decimals_of(values: Floats, single: bool) -> int | None:
    """The fewest that write all these values, if few do."""
    for decimals in range(_MOST_DECIMALS + 1):
        scaled = values * 10.0**decimals
        noise = np.abs(scaled) * (1.2e-7 if single else 1e-15)
        if (noise.max() > 0.05 and decimals) or np.abs(scaled).max() > 2**62:
            break
        if (np.abs(scaled - scaled.round()) <= noise * (decimals > 0)).all():
            return decimals
    return None


def grid_step(values: Floats, spread: float, single: bool = False) -> float:
    """The widest decimal grid that holds all the distinct values, which were float32 if ``single``, or 0."""
    if (decimals := decimals_of(values, single)) is None:
        return 0.0
    apart = np.diff((values * 10.0**decimals).round()).astype(np.int64)
    # A few values may share a factor by chance.
    ticks = np.gcd.reduce(apart) if len(values) > 8 or (len(values) > 3 and apart.min() > 4) else 1
    step = float(ticks) / 10**decimals
    return step if decimals <= 4 or step > 1e-4 * spread else 0.0
