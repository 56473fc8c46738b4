"""``covariates=`` and ``predictors=``: columns that a model reads, and does not model."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gaussmix._types import Floats, Mask
from gaussmix.data import RowBlock, Schema, listing, positions
from gaussmix.data.levels import as_rows, lookalikes
from gaussmix.data.reading import means_every_column
from gaussmix.errors import InputError, InputWarning, Note, warn
from gaussmix.models import checks
from gaussmix.models.design import Design, Terms
from gaussmix.sources.base import Block, Field, Source
from gaussmix.sources.batches import batches, is_file, opened
from gaussmix.sources.fields import listed, widened

# A term with less than this share of its variance left, given the earlier ones, follows from them.
_LEAST_SHARE = 1e-9
_CELLS_AT_ONCE = 2**20


class Inputs(Field):
    """Columns, or a dict of them with each one's levels or None. A row with a gap in one is emptied.

    Attributes:
        terms: What the fit needs of them, once the rows have been checked.
    """

    holds_labels = True
    terms: Terms

    def __init__(self, option: str, columns: Any) -> None:
        self.key = self.option = self.what = option
        if hasattr(columns, "columns") or not all(
            isinstance(one, str | int | np.integer) for one in listed(columns)
        ):
            raise ValueError(f"{option} takes columns of the data, by name or position, not {columns!r:.60}.")
        levels = columns if isinstance(columns, Mapping) else dict.fromkeys(listed(columns))
        self.asked = {
            name: None if own is None else checks.levels(list(own), f"column {name!r}")
            for name, own in levels.items()
        }
        self.columns = list(self.asked)

    def find(self, names: Sequence[str], is_text: Callable[[int], bool]) -> None:
        """Among the data's columns."""
        places = positions(self.columns, names, len(names))
        self.columns = [names[j] for j in places]
        self.asked = dict(zip(self.columns, self.asked.values(), strict=True))
        self.categories = [names[j] for j in places if self.asked[names[j]] or is_text(j)]

    def settle(self, numeric: Sequence[str], raw: Source, places: Sequence[int]) -> None:
        read = {j: raw.levels[place] for j, place in enumerate(places) if place in raw.levels}
        seen = raw.reduce(partial(_Seen.of, raw.levels, places))
        if seen.infinite.any():
            raise ValueError(
                f"Column {self.columns[int(seen.infinite.argmax())]!r} holds an infinite value. Make it a gap."
            )
        levels, self._numbers = {}, {}
        for j, own in read.items():
            present = [level for level, count in zip(own, seen.levels[j], strict=True) if count]
            asked = self.asked[self.columns[j]] or present
            levels[j] = tuple(level for level in asked if level in present)
            if unlisted := [level for level in present if level not in asked]:
                raise ValueError(
                    f"Column {self.columns[j]!r} has the level {listing(unlisted)}, which is not among "
                    f"{listing(asked)}. List it, or make it a gap."
                )
            if len(levels[j]) < 2:
                raise self._redundant(
                    f"Column {self.columns[j]!r} does not vary in the rows that are fitted."
                )
            self._numbers[j] = np.array([*(levels[j].index(x) if x in levels[j] else 0 for x in own), np.nan])
        self._design = Design(Schema.of(len(places), tuple(self.columns), levels).columns)
        self.asked, self._dropped, self._gappy = self._design.asked, seen.dropped, seen.gappy

    def attach(self, rows: RowBlock, cells: Any, start: int) -> RowBlock:
        for j, numbers in self._numbers.items():
            cells[:, j] = numbers[np.nan_to_num(cells[:, j], nan=-1).astype(np.intp)]
        if self._dropped:
            lacking = np.isnan(cells).any(axis=1)
            rows.values[lacking] = np.nan
            for marks in rows.codes, rows.bounds:
                if marks is not None:
                    marks[lacking] = -1
        return replace(rows, **{self.key: self._design.matrix(cells)})

    def check(self, source: Source) -> None:
        if self._dropped:
            where = listing([name for name, gappy in zip(self.columns, self._gappy, strict=True) if gappy])
            rows = f"{self._dropped:,} row" + "s" * (self._dropped > 1)
            warn(
                note := Note(f"Left out {rows} with a gap in {where} ({self.option}).", code="no_inputs"),
                InputWarning,
            )
            source.notes += (note,)
        for column in self._design.columns:
            source.notes += tuple(lookalikes(column.levels, f"column {column.name!r}"))
        found = source.reduce(partial(_Spread.of, self.key))
        cov, (low, high) = found.scatter / max(found.total, 1e-300), found.ends
        if found.total and (why := _first_redundant(cov, low == high, self._design.terms)):
            raise self._redundant(why)
        self.terms = Terms(self._design, found.mean, np.maximum(high - found.mean, found.mean - low), cov)

    def _redundant(self, why: str) -> InputError:
        return InputError(why, f"Leave it out of {{{self.option}}}.")


def terms_of(source: Source, key: str) -> Terms | None:
    field = source.fields.get(key)
    return field.terms if isinstance(field, Inputs) else None


def n_terms(source: Source) -> int:
    return sum(len(field.terms.origin) for field in source.fields.values() if isinstance(field, Inputs))


def to_read(
    data: Any, fields: Sequence[Field], columns: Any, categorical: Any, spared: Any = None
) -> tuple[Any, Any]:
    """The columns and categories to read, once any inputs have found theirs in the first rows.

    "all" then leaves out the fields' columns, and the name or list of names that is ``spared``.
    """
    inputs, names, is_numbered = [field for field in fields if isinstance(field, Inputs)], list[str](), False
    if isinstance(data, Source):
        for field in inputs:
            field.find(data.names or field.columns, lambda _: False)
    elif inputs and not isinstance(data, Iterator):
        with opened(data) as table:
            first: Any = table if is_file(table) else next(batches(table)).frame
            names, is_numbered = (
                (first.names(), False) if is_file(table) else (first.names, first.is_numbered)
            )
            for field in inputs:
                field.find(names, first.holds_labels)
    if names and columns is not None:
        made = [name for field in fields for name in field.makes]
        columns = [one if one in made else _name(one, names) for one in listed(columns)]
    if names and means_every_column(categorical, names):
        others = {name for field in fields for name in (*field.columns, *field.makes)}
        others |= set(listed(spared))
        categorical = [name for name in columns or names if name not in others]
    columns, _, categorical = widened(fields, columns, None, categorical)
    if is_numbered:
        columns = columns and positions(columns, names, len(names))
        categorical = (
            positions(categorical, names, len(names)) if isinstance(categorical, list) else categorical
        )
    return columns, categorical


def _name(column: Any, names: Sequence[str]) -> str:
    return names[positions(column, names, len(names))[0]]


def _first_redundant(cov: Floats, constant: Mask, terms: Sequence[str]) -> str | None:
    if not np.isfinite(cov).all():
        return f"The squares of {terms[int(np.isfinite(cov.diagonal()).argmin())]!r} overflow float64."
    left = cov.copy()
    for j, term in enumerate(terms):
        if constant[j]:
            return f"{term!r} does not vary in the rows that are fitted."
        if left[j, j] <= _LEAST_SHARE * cov[j, j]:
            return f"{term!r} follows from {listing(terms[:j])}, so its effect cannot be told from theirs."
        left -= np.outer(left[j], left[j] / left[j, j])
    return None


def _parts(rows: RowBlock, width: int) -> Iterator[RowBlock]:
    step = _CELLS_AT_ONCE // (width + 1) + 1
    return (rows[start : start + step] for start in range(0, max(len(rows), 1), step))


@dataclass
class _Seen:
    """Of rows with a weight: how many lack one of some columns, and the levels of the others, by column."""

    dropped: int
    gappy: Mask
    infinite: Mask
    levels: dict[int, Any]

    @staticmethod
    def of(levels: Any, places: Sequence[int], block: Block) -> _Seen:
        cells = as_rows(block.rows, levels)[:, places]
        cells = cells if block.rows.weights is None else cells[block.rows.weights > 0]
        whole = ~(gaps := np.isnan(cells)).any(axis=1)
        counts = {
            j: np.bincount(cells[whole, j].astype(np.intp), minlength=len(levels[place]))
            for j, place in enumerate(places)
            if place in levels
        }
        return _Seen(len(cells) - int(whole.sum()), gaps.any(axis=0), np.isinf(cells).any(axis=0), counts)

    def __add__(self, later: _Seen) -> _Seen:
        levels = {j: counts + later.levels[j] for j, counts in self.levels.items()}
        return _Seen(
            self.dropped + later.dropped, self.gappy | later.gappy, self.infinite | later.infinite, levels
        )


@dataclass
class _Spread:
    """The used rows' weight, and their terms' mean, scatter, and lows and highs."""

    total: float
    mean: Floats
    scatter: Floats
    ends: Floats

    @staticmethod
    def of(key: str, block: Block) -> _Spread:
        q = getattr(block.rows, key).shape[1]
        whole = _Spread(0.0, np.zeros(q), np.zeros((q, q)), np.outer([1, -1], np.full(q, np.inf)))
        for rows in _parts(block.rows, q):
            if (used := (weights := rows.frequencies) > 0).any():
                terms, weights = np.ascontiguousarray(getattr(rows, key)[used].T), weights[used]
                apart = terms - (mean := terms @ weights / weights.sum())[:, None]
                ends = np.array([terms.min(axis=1), terms.max(axis=1)])
                with np.errstate(over="ignore", invalid="ignore"):
                    whole += _Spread(weights.sum(), mean, apart * weights @ apart.T, ends)
        return whole

    def __add__(self, later: _Spread) -> _Spread:
        total, apart = self.total + later.total, later.mean - self.mean
        share = later.total / total if total else 0.0
        scatter = self.scatter + later.scatter + np.outer(self.total * share * apart, apart)
        ends = np.array([np.minimum(self.ends[0], later.ends[0]), np.maximum(self.ends[1], later.ends[1])])
        return _Spread(total, self.mean + share * apart, scatter, ends)
