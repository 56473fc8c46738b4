"""What a column's name and values give away: identifiers, codes for gaps, grids, and rows that are one individual."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.data.frames import Frame
from gaussmix.data.names import listing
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
# Rows lie apart if this share of them stay distinct without any one column. One that then has this share of the
# table, and so many times the mean number of copies, is a pattern, as all zeros is.
_APART, _PATTERN_SHARE, _PATTERN_TIMES = 0.8, 0.02, 5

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
    """How many individuals each row stands for: 1, or 0 if it is a copy, or its weight in a table of counts."""
    if is_counted(columns, weights):
        return np.maximum(weights, 1)
    return np.asarray(originals(columns) == np.arange(len(weights)), float)


def is_counted(columns: Sequence[Cells], weights: Floats) -> bool:
    """Whether these are distinct rows of few-valued columns with whole weights, as in a contingency table."""
    if weights.max() <= 1 or (weights % 1).any() or not _are_few_valued(columns, len(weights)):
        return False
    return len(np.unique(_hashes(columns).sum(axis=0))) == len(weights)


def originals(columns: Sequence[Cells]) -> Ints:
    """For each row, the first of which it is a copy, such as a join leaves, or else itself.

    Equal rows are different individuals wherever chance could make them equal. It cannot if they share a fine
    measurement, or if the table's rows hardly ever agree in all columns but one.
    """
    hashes = _hashes(columns)
    keys, first, which, copies = np.unique(
        hashes.sum(axis=0), return_index=True, return_inverse=True, return_counts=True
    )
    n, distinct = len(which), len(first)
    if distinct == n or _are_few_valued(columns, distinct):
        return np.arange(n)
    is_copied = np.zeros(distinct, bool)
    for cells in columns:
        if len(cells.values) > max(ENOUGH_ROWS, distinct / 2):
            is_copied |= np.array([x != 0 for x in as_list(cells.values)] + [False])[cells.places[first]]
    if distinct >= ENOUGH_ROWS and all(
        len(np.unique(keys - own[first])) > _APART * distinct for own in hashes
    ):
        is_copied |= copies < max(_PATTERN_SHARE * n, _PATTERN_TIMES * n / distinct)
    return np.where((is_copied & (copies < n / 10))[which], first[which], np.arange(n))


def _are_few_valued(columns: Sequence[Cells], n: int) -> bool:
    return math.prod(len(cells.values) + 1 for cells in columns) <= _COMBINATIONS_A_ROW * n


def _hashes(columns: Sequence[Cells]) -> Ints:
    """(d, n). Their sum over any columns is a key of the row's cells in those."""
    rng = np.random.default_rng(0)
    return np.array([rng.integers(2**63, size=len(cells.values) + 1)[cells.places] for cells in columns])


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
