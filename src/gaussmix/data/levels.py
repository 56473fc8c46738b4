"""The levels of categorical columns: finding them, numbering cells by them, and the way back."""

from __future__ import annotations

import math
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gaussmix._types import Floats, Ints, Rows
from gaussmix.data.arrays import GAP_TYPES
from gaussmix.data.block import RowBlock
from gaussmix.data.columns import listing
from gaussmix.errors import InputError, InputWarning, Note, warn

Level: TypeAlias = str | bool | int | float
# The sorted levels of each categorical column, by its position among the model's columns.
Levels: TypeAlias = Mapping[int, Sequence[Level]]
NO_LEVELS: Levels = {}

# Each level costs every component a parameter, and the limit bounds the memory that finding them takes.
MOST_LEVELS = 1000
# More levels than this, with fewer than two rows each, tell rows apart and say nothing of groups.
_FEW_LEVELS = 10
# Up to this many, gaps count among those rows: a column of classes may name each just once.
_SPARSE_LEVELS = 100


def plain(value: Any) -> Level | None:
    """A cell as a value that a model file can hold, or None for a gap. Dates, intervals and the like become text."""
    if type(value).__name__ in GAP_TYPES or value != value:
        return None
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, Integral):
        return int(value)
    return float(value) if isinstance(value, Real) and math.isfinite(value) else str(value)


def nfc(value: Any) -> Any:
    """Text with each accent on its letter, since some systems store them apart. Other values are left alone."""
    return unicodedata.normalize("NFC", value) if isinstance(value, str) else value


class Cells(NamedTuple):
    """A column as its distinct values, and each cell's place among them: (n,), with −1 for a gap."""

    values: list[Any]
    places: Ints

    @staticmethod
    def of(cells: NDArray[Any]) -> Cells:
        if cells.dtype.kind in "fiubSU":
            values, places = np.unique(cells, return_inverse=True)
            return Cells(values.tolist(), places)
        seen: dict[Any, int] = {}
        places = np.fromiter((seen.setdefault(cell, len(seen)) for cell in cells), np.intp, len(cells))
        return Cells(list(seen), places)

    @staticmethod
    def of_arrow(cells: Any) -> Cells:
        import pyarrow as pa

        if pa.types.is_null(cells.type):
            return Cells([], np.full(len(cells), -1))
        encoded = (
            pa.chunked_array(getattr(cells, "chunks", [cells]), cells.type)
            .dictionary_encode()
            .combine_chunks()
        )
        return Cells(encoded.dictionary.to_pylist(), encoded.indices.cast("int64").fill_null(-1).to_numpy())

    def counts(self, weights: Floats | None = None) -> Floats:
        """How often each value comes."""
        return np.bincount(self.places + 1, weights, len(self.values) + 1)[1:].astype(np.float64)

    def _numbers(self, levels: Sequence[Level]) -> list[int]:
        """Each value's number among the levels, −1 for a gap or −2 if it is none of them."""
        # Text stands for the level that it spells, since a file cannot tell True from "True".
        known: dict[Level, int] = {nfc(str(level)): j for j, level in enumerate(levels)}
        known |= {level: j for j, level in enumerate(levels)}
        return [
            -1 if (level := plain(value)) is None else known.get(level, known.get(nfc(level), -2))
            for value in self.values
        ]

    def coded(self, levels: Sequence[Level], label: str) -> Rows:
        """Each cell's level by number, as float32 so that it widens no other column. A gap is NaN."""
        numbers = np.array([*self._numbers(levels), -1])
        if (numbers == -2).any() and (counts := self.counts() * (numbers[:-1] == -2)).any():
            unseen = listing([plain(self.values[j]) for j in np.flatnonzero(counts)])
            text = f"The model has not seen {unseen} in {label}, and takes such cells as gaps."
            warn(Note(f"{text} Its levels are {listing(levels)}.", code="unseen_level"), InputWarning)
        return np.where(numbers < 0, np.nan, numbers).astype(np.float32)[self.places]

    def rewritten(self, levels: Sequence[Level], codes: Floats, *, keep_unseen: bool) -> Cells:
        """The column that these (n,) level numbers stand for, with each level as this column spells it."""
        values, places, numbers = list(levels), codes.astype(np.intp), self._numbers(levels)
        kept = np.full(len(numbers) + 1, -1)
        for j, (value, number) in enumerate(zip(self.values, numbers, strict=True)):
            if number >= 0:
                values[number] = value
            elif number == -2 and keep_unseen:
                kept[j] = len(values)
                values.append(value)
        used, places = np.unique(
            np.where(kept[self.places] < 0, places, kept[self.places]), return_inverse=True
        )
        return Cells([values[j] for j in used], places)

    def array(self, dtype: np.dtype[Any]) -> NDArray[Any]:
        """The cells in this type, if it holds them as they are, and else as objects."""
        values = np.fromiter(self.values, object, len(self.values))
        is_text = [isinstance(value, str) for value in self.values]
        if all(is_text) if dtype.kind == "U" else dtype.kind in "fiub" and not any(is_text):
            typed = values.astype(str if dtype.kind == "U" else dtype)
            values = typed if typed.tolist() == self.values else values
        return values[self.places]


@dataclass
class Tally:
    """How many rows hold each level of one column. Parts of it merge by addition."""

    label: str
    counts: Counter[Level]
    gaps: int = 0

    def __post_init__(self) -> None:
        if len(self.counts) > MOST_LEVELS:
            raise self._refusal(f"more than {MOST_LEVELS:,} levels, which is the limit")

    @staticmethod
    def of(cells: Cells, label: str, weights: Floats | None = None) -> Tally:
        counts, tally = (
            cells.counts(None if weights is None else np.maximum(weights, 1)),
            Tally(label, Counter(), int(np.count_nonzero(cells.places < 0))),
        )
        for j in np.flatnonzero(counts):
            if (level := plain(cells.values[j])) is not None:
                tally.counts[level] += counts[j]
                tally.__post_init__()
            else:
                tally.gaps += int(counts[j])
        return tally

    def __add__(self, later: Tally) -> Tally:
        return Tally(self.label, self.counts + later.counts, self.gaps + later.gaps)

    def levels(self) -> tuple[Level, ...]:
        """Sorted, numbers before text, so that the order and the cutting of the rows do not matter."""
        if not self.counts:
            raise ValueError(f"Every cell of {self.label} is missing. Leave that column out.")
        rows = self.counts.total() + self.gaps * (len(self.counts) <= _SPARSE_LEVELS)
        if len(self.counts) > max(_FEW_LEVELS, rows / 2):
            raise self._refusal(f"{len(self.counts):,} levels in {rows:,.0f} rows")
        return tuple(sorted(self.counts, key=lambda level: (isinstance(level, str), level)))

    def _refusal(self, found: str) -> InputError:
        return InputError(
            f"{self.label[0].upper()}{self.label[1:]} has {found}, and looks like an identifier or a measurement.",
            "Leave it out of {categorical} and {columns}, or merge its rare levels.",
            "To keep all other columns, pass {exclude}.",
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
