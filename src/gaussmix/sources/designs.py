"""``covariates=`` and ``predictors=``: columns that a model reads, and does not model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np

from gaussmix._types import Floats, Mask
from gaussmix.data import Levels, RowBlock, Schema, listed, listing, positions
from gaussmix.data.levels import lookalikes
from gaussmix.errors import InputError, InputWarning, Note, warn
from gaussmix.models import checks
from gaussmix.models.design import Design, Terms
from gaussmix.models.display import counted
from gaussmix.sources.base import Block, Field, Source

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
        places = positions(self.columns, names, len(names))
        self.columns = [names[j] for j in places]
        self.asked = dict(zip(self.columns, self.asked.values(), strict=True))
        self.categories = [names[j] for j in places if self.asked[names[j]] or is_text(j)]

    def settle(self, numeric: Sequence[str], own: Source, levels: Levels) -> None:
        sums: list[Any] = [sum(parts) for parts in zip(*own.reduce(partial(_seen, levels)), strict=True)]
        self._dropped, gaps, infinite, *counts = sums
        if np.any(infinite):
            raise ValueError(
                f"Column {self.columns[int(np.argmax(infinite))]!r} holds an infinite value. Make it a gap."
            )
        self._gappy = list(compress(self.columns, gaps))
        used, self._numbers = {}, {}
        for (j, read), rows in zip(levels.items(), counts, strict=True):
            present = list(compress(read, rows))
            asked = self.asked[self.columns[j]] or present
            used[j] = tuple(level for level in asked if level in present)
            if unlisted := [level for level in present if level not in asked]:
                raise ValueError(
                    f"Column {self.columns[j]!r} has the level {listing(unlisted)}, which is not among "
                    f"{listing(asked)}. List it, or make it a gap."
                )
            if len(used[j]) < 2:
                raise self._redundant(
                    f"Column {self.columns[j]!r} does not vary in the rows that are fitted."
                )
            self._numbers[j] = np.array([*(used[j].index(x) if x in used[j] else 0 for x in read), np.nan])
        self._design = Design(Schema.of(len(self.columns), tuple(self.columns), used).columns)
        self.asked = self._design.asked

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
            rows = counted(int(self._dropped), "row")
            note = Note(
                f"Left out {rows} with a gap in {listing(self._gappy)} ({self.option}).", code="no_inputs"
            )
            warn(note, InputWarning)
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


def _seen(levels: Levels, block: Block) -> list[tuple[Any, ...]]:
    """Counts of the rows with a weight: with any gap, with a gap or infinity in each column, and whole, by level."""
    rows = block.rows
    cells = rows.values if rows.weights is None else rows.values[rows.weights > 0]
    whole = ~(gaps := np.isnan(cells)).any(axis=1)
    counts = [np.bincount(cells[whole, j].astype(np.intp), minlength=len(own)) for j, own in levels.items()]
    return [(np.count_nonzero(~whole), gaps.sum(axis=0), np.isinf(cells).sum(axis=0), *counts)]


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
        for start in range(0, len(block.rows), step := _CELLS_AT_ONCE // (q + 1) + 1):
            rows = block.rows[start : start + step]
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
