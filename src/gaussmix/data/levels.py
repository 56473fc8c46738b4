"""The levels of categorical columns: finding them, numbering cells by them, and the way back."""

from __future__ import annotations

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np

from gaussmix._types import Floats, Rows
from gaussmix.data.block import RowBlock
from gaussmix.data.names import listing
from gaussmix.data.vectors import Cells, as_list, is_gap
from gaussmix.errors import InputError, InputWarning, Note, warn

Level: TypeAlias = str | bool | int | float
# The levels of each categorical column, by its position among the model's columns.
Levels: TypeAlias = Mapping[int, Sequence[Level]]
NO_LEVELS: Levels = {}
UNSEEN = -2
# In lower case. Among numbers or dates they mark a gap, and among labels they may be meant.
GAP_WORDS = ("", "?", "na", "n/a", "n.a.", "nan", "-nan", "null", "none", "#n/a", "#na", "<na>", "\\n")

# Each level costs every component a parameter, and the limit bounds the memory that finding them takes.
MOST_LEVELS = 1000
# More levels than this, with fewer than two rows each, tell rows apart and say nothing of groups.
_FEW_LEVELS = 10
# Up to this many, gaps count among those rows: a column of classes may name each just once.
_SPARSE_LEVELS = 100


def plain(value: Any) -> Level | None:
    """A cell as a value that a model file can hold, or None for a gap. Dates, intervals and the like become text."""
    if type(value) in (str, int, bool):
        return value  # type: ignore[no-any-return]
    if is_gap(value):
        return None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, np.datetime64 | np.timedelta64):
        (value,) = as_list(np.array([value]))
    if isinstance(value, timedelta) and value.days >= 0:  # as pandas spells it
        return f"{value.days} days {(datetime.min + value % timedelta(1)).time()}"
    if isinstance(value, Integral):
        return int(value)
    return float(value) if isinstance(value, Real) and math.isfinite(value) else str(value)


def nfc(value: Any) -> Any:
    """Text with each accent on its letter, since some systems store them apart. Other values are left alone."""
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


def in_order(levels: Iterable[Level]) -> list[Level]:
    """Sorted, numbers before text, so that the order and the cutting of the rows do not matter."""
    return sorted(levels, key=lambda level: (isinstance(level, str), level))


def _spelling(value: Any) -> str:
    """What a file would hold, since it cannot tell True from "True", or a day from its midnight."""
    text = re.sub(r"^'(?=[=+\-@])", "", nfc(str(value)))  # CSV gets that guard before a sign
    if text.lower() in ("true", "false"):
        return text.lower()
    if moment := re.fullmatch(r"(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:(\.\d*[1-9])0*|\.0+)?", text):
        return f"{moment[1]} {moment[2]}{moment[3] or ''}".removesuffix(" 00:00:00")
    return text


def _amount(value: Any) -> Any:
    """The number that a value is or spells, with a fraction as float32 holds it. None if there is none."""
    if isinstance(value, str) and not re.fullmatch(r"[-+]?(\d+[.,]?\d*|\.\d+)", value):
        return None
    if not isinstance(value, str | Real | Decimal):
        return None
    number: Any = Decimal(value.replace(",", ".")) if isinstance(value, str) else value
    if not abs(number) < 1e38:
        return None
    return int(number) if number == int(number) else float(np.float32(float(number)))


def _unique(keys: Iterable[tuple[Any, int]]) -> dict[Any, int]:
    """A key that two levels share stands for neither."""
    found: dict[Any, int] = {}
    for key, j in keys:
        found[key] = UNSEEN if key in found or key is None else j
    return found


def level_numbers(values: Sequence[Any], levels: Sequence[Any]) -> list[int]:
    """Each value's number among the levels, −1 for a gap, or ``UNSEEN``.

    A value that is no level stands for the one that it spells. Two texts are never compared as numbers:
    "1.1" is not "1.10".
    """
    exact: dict[Level | None, int] = {plain(level): j for j, level in enumerate(levels)} | {None: -1}
    numbers = [exact.get(plain(value), UNSEEN) for value in values]
    if UNSEEN not in numbers:
        return numbers
    spelt = _unique((_spelling(level), j) for j, level in enumerate(levels))
    amounts = _unique((_amount(level), j) for j, level in enumerate(levels))
    for i, value in enumerate(values):
        if numbers[i] != UNSEEN:
            continue
        if (j := spelt.get(_spelling(value), UNSEEN)) == UNSEEN:
            j = amounts.get(_amount(value), UNSEEN)
            j = UNSEEN if j < 0 or (isinstance(value, str) and isinstance(levels[j], str)) else j
        numbers[i] = j
    return numbers


def coded(cells: Cells, levels: Sequence[Any], label: str | None = None, unseen: float = math.nan) -> Rows:
    """Each cell's level by number, as float32 so that it widens no other column. A gap is NaN.

    With a ``label``, values that are no level get a warning.
    """
    numbers = np.array([*level_numbers(cells.values, levels), -1])
    if label and (numbers == UNSEEN).any() and (counts := cells.counts() * (numbers[:-1] == UNSEEN)).any():
        found = listing([plain(cells.values[j]) for j in np.flatnonzero(counts)])
        text = f"The model has not seen {found} in {label}, so those cells tell it nothing."
        warn(
            Note(f"{text} Its levels are {listing(list(map(plain, levels)))}.", code="unseen_level"),
            InputWarning,
        )
    codes = numbers.astype(np.float32)
    codes[numbers == -1], codes[numbers == UNSEEN] = np.nan, unseen
    return codes[cells.places]


@dataclass
class Tally:
    """How many rows hold each level of one column, and their ``order`` if it has one. Parts merge by addition."""

    label: str
    counts: Counter[Level]
    gaps: int = 0
    order: tuple[Any, ...] = ()

    def __post_init__(self) -> None:
        if len(self.counts) > MOST_LEVELS:
            raise self._refusal(f"more than {MOST_LEVELS:,} levels, which is the limit")

    @staticmethod
    def of(cells: Cells, label: str, weights: Floats | None = None) -> Tally:
        rows = cells.counts(None if weights is None else np.maximum(weights, 1))
        counts, gaps = Counter[Level](), int(np.count_nonzero(cells.places < 0))
        for j in np.flatnonzero(rows):
            if (level := plain(cells.values[j])) is None:
                gaps += int(rows[j])
            elif len(counts) <= MOST_LEVELS:
                counts[level] += rows[j]
            else:
                break
        return Tally(label, counts, gaps, tuple(map(plain, cells.values)) if cells.ordered else ())

    def __add__(self, later: Tally) -> Tally:
        order = tuple(dict.fromkeys(self.order + later.order))
        return Tally(self.label, self.counts + later.counts, self.gaps + later.gaps, order)

    def listed(self) -> list[Level]:
        return [
            level for level in dict.fromkeys([*self.order, *in_order(self.counts)]) if level in self.counts
        ]

    def levels(self) -> tuple[Level, ...]:
        """Those that a fit can take."""
        if not self.counts:
            raise ValueError(f"Every cell of {self.label} is missing. Leave that column out.")
        rows = self.counts.total() + self.gaps * (len(self.counts) <= _SPARSE_LEVELS)
        if len(self.counts) > max(_FEW_LEVELS, rows / 2):
            raise self._refusal(f"{len(self.counts):,} levels in {rows:,.0f} rows")
        return tuple(self.listed())

    def _refusal(self, found: str) -> InputError:
        return InputError(
            f"{self.label[0].upper()}{self.label[1:]} has {found}, and looks like an identifier or a measurement.",
            "Leave it out of {categorical} and {columns}, or merge its rare levels.",
            "To keep all other columns of a file, pass {exclude}.",
            code="identifier",
        )


class Tallies(dict[int, Tally]):
    """The tally of each categorical column, by its position among the model's."""

    def __add__(self, later: Tallies) -> Tallies:
        return Tallies({j: tally + later[j] for j, tally in self.items()})

    def levels(self) -> Levels:
        return {j: tally.levels() for j, tally in self.items()}


def lookalikes(levels: Sequence[Level], label: str) -> Iterator[Note]:
    """A note if levels differ only in case, spaces, invisible or wide characters, or a final stop."""
    alike: dict[str, list[str]] = {}
    for level in levels:
        if isinstance(level, str):
            seen = (c for c in unicodedata.normalize("NFKC", level) if c.isprintable() and not c.isspace())
            key = "".join(seen).rstrip(".")
            # In a short code, such as the genotypes Aa and AA, case may be meant.
            alike.setdefault(key.casefold() if len(key) > 2 or key.lower() == "no" else key, []).append(level)
    if groups := [group for group in alike.values() if len(group) > 1]:
        more = ", and so do others" * (len(groups) > 1)
        yield Note(
            f"In {label}, {listing(groups[0])} look alike but count as different levels{more}.",
            "If they are the same, spell them one way.",
            code="lookalikes",
        )


def numeric_positions(width: int, levels: Levels) -> list[int]:
    return [j for j in range(width) if j not in levels]


def as_rows(block: RowBlock, levels: Levels) -> Any:
    """The reverse of ``as_block``."""
    if not levels:
        return block.values
    rows, first = np.empty((len(block), block.values.shape[1] + len(levels)), order="F"), 0
    rows[:, numeric_positions(rows.shape[1], levels)] = block.values
    for j, codes in zip(sorted(levels), block.codes.T, strict=True):
        rows[:, j], first = np.where(codes < 0, np.nan, codes - first), first + len(levels[j])
    return rows


def as_block(rows: Any, levels: Levels, weights: Any = None) -> RowBlock:
    """Part (n, D) rows, whose categorical columns hold level numbers, into values and codes."""
    if not levels:
        return RowBlock(rows, weights)
    categorical = sorted(levels)
    firsts = np.cumsum([0, *(len(levels[j]) for j in categorical[:-1])])
    codes = np.empty((len(rows), len(categorical)), np.int32)
    for column, j, first in zip(codes.T, categorical, firsts, strict=True):
        column[:] = np.nan_to_num(rows[:, j], nan=-1 - first) + first
    return RowBlock(rows[:, numeric_positions(rows.shape[1], levels)], weights, codes)
