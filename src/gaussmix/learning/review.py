"""One pass over a learned table, for a report: real rows beside drawn ones, and the oddest rows."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.data import Column
from gaussmix.learning.scope import Scope
from gaussmix.report.pictures import Bars
from gaussmix.report.review import MOST_DRAWN, MOST_ODD, OddCell

# Scoring is slow, so of a larger table only a sample of this size, and each column's extremes, are searched.
_MOST_SCORED, _MOST_SCORED_CELLS = 20_000, 1_000_000
_MOST_DRAWN_CELLS, _FEWEST_DRAWN = 200_000, 500
_MOST_LEVELS, _BINS, _MOST_STEPS = 8, 24, 40
# The bars leave out this share at either end, where one far value would squeeze the rest.
_TRIMMED = 0.005


class TableReview:
    """``model`` is a ``TableModel``, and ``parts`` are (n, d) rows as the model encodes them, each with its weights.

    Attributes:
        length, n_rows, n_scored: The rows that were read, that have a value and a weight, and that were searched.
        gaps: (d,) the missing cells.
        real, weights: A random sample of the rows.
        is_learned: Whether these are as many rows as the model learned from.
    """

    def __init__(self, model: Any, parts: Iterable[tuple[Floats, Floats]]) -> None:
        self._model, d, rng = model, model._d, np.random.default_rng(0)
        self._most = int(np.clip(_MOST_DRAWN_CELLS // d, _FEWEST_DRAWN, MOST_DRAWN))
        self.length, self.n_rows, self.gaps = 0, 0, np.zeros(d, int)
        # A line holds a random key, the position, the weight and the row. The least keys are a fair sample.
        held: Floats = np.empty((0, 3 + d))
        extremes = held
        most = min(_MOST_SCORED, _MOST_SCORED_CELLS // d)
        for rows, weights in parts:
            used = np.flatnonzero((weights > 0) & ~np.isnan(rows).all(axis=1))
            lines = np.column_stack([rng.random(len(used)), self.length + used, weights[used], rows[used]])
            self.length, self.n_rows = self.length + len(rows), self.n_rows + len(used)
            self.gaps += np.isnan(rows[used]).sum(axis=0)
            held = np.r_[held, lines[lines[:, 0] < (held[-1, 0] if len(held) == most else 1)]]
            held, extremes = held[held[:, 0].argsort()[:most]], _extremes(np.r_[extremes, lines])
        if not self.n_rows:
            raise ValueError(
                "The data has no row with a value and a weight. Pass the table that was learned."
            )
        lines = np.r_[held, extremes[~np.isin(extremes[:, 1], held[:, 1])]]
        self._positions, self._rows = lines[:, 1], lines[:, 3:]
        self.real, self.weights = held[: self._most, 3:], held[: self._most, 2]
        self.n_scored, self.is_learned = len(lines), self.n_rows <= model.n_rows <= self.length

    @cached_property
    def drawn(self) -> Floats:
        return np.asarray(self._model._scope.sample(self._most, np.random.default_rng(0), codes=False))

    def blamed(self) -> list[OddCell]:
        odd = np.argsort(-self._model._outlier_scores(self._rows), kind="stable")[:MOST_ODD]
        return _blamed(self._model._scope, self._rows[odd], self._positions[odd])

    def bars(self, j: int) -> Bars | None:
        """None for a column without a value."""
        column, seen, drawn = self._model._columns[j], ~np.isnan(self.real[:, j]), self.drawn[:, j]
        if not (seen.any() and len(drawn := drawn[~np.isnan(drawn)])):
            return None
        real, weights = self.real[seen, j], self.weights[seen] / self.weights[seen].sum()
        if column.levels:
            # A level that the model has not seen has the number −1.
            size = len(column.levels) + 1
            own = np.bincount(real.astype(np.intp) % size, weights, size).astype(float)
            other = np.bincount(drawn.astype(np.intp), minlength=size) / len(drawn)
            top = np.argsort(-own[:-1], kind="stable")[:_MOST_LEVELS]
            top = np.sort(top) if column.is_numeric or column.ordered else top
            return Bars(own[top], other[top], float(np.abs(own - other).sum() / 2), levels=top)
        places = np.unique(np.r_[real, drawn], return_inverse=True)[1]
        apart = np.bincount(places, np.r_[weights, np.full(len(drawn), -1 / len(drawn))]).cumsum()
        edges = _edges(column, *np.quantile(np.r_[real, drawn], [_TRIMMED, 1 - _TRIMMED], method="nearest"))
        shares = np.histogram(real, edges, weights=weights)[0], np.histogram(drawn, edges)[0] / len(drawn)
        return Bars(*shares, float(np.abs(apart).max()), edges=edges)

    def closest_pair(self, columns: list[int]) -> tuple[int, int] | None:
        """Of these columns, the two on the line whose real values are most correlated."""
        own = [
            j for j in columns if not self._model._columns[j].levels and not np.isnan(self.real[:, j]).all()
        ]
        if len(own) < 2:
            return None
        centred = np.nan_to_num(self.real[:, own] - np.nanmean(self.real[:, own], axis=0))
        centred /= np.maximum(np.linalg.norm(centred, axis=0), 1e-300)
        first, second = np.triu_indices(len(own), 1)
        best = np.abs(centred.T @ centred)[first, second].argmax()
        return own[first[best]], own[second[best]]


def _extremes(lines: Floats) -> Floats:
    if not len(lines):
        return lines
    cells = lines[:, 3:]
    ends: Ints = np.unique([np.nan_to_num(side, nan=np.inf).argmin(axis=0) for side in (cells, -cells)])
    return lines[ends]


def _blamed(scope: Scope, rows: Floats, positions: Floats) -> list[OddCell]:
    tails = np.nan_to_num(scope.tails(rows), nan=np.inf)
    which, blank, own = tails.argmin(axis=1), rows.copy(), scope.columns
    blank[np.arange(len(rows)), which] = np.nan
    return [
        OddCell(int(position), j, _cell(own[j], row[j]), _cell(own[j], usual[j]), float(tail[j]))
        for position, j, row, usual, tail in zip(
            positions, which.tolist(), rows, scope.predicted(blank), tails, strict=True
        )
    ]


def _edges(column: Column, low: float, high: float) -> Floats:
    """Rounded values would alias, unless each bar spans a whole number of steps."""
    if not column.step:
        return np.histogram_bin_edges([low, high], _BINS)
    steps = round((high - low) / column.step) + 1
    each = 1 if steps <= _MOST_STEPS else -(-steps // _BINS)
    return low + column.step * (each * np.arange(-(-steps // each) + 1.0) - 0.5)


def _cell(column: Column, x: float) -> Any:
    if column.levels and x < 0:
        return "a level not seen before"
    return column.cell(x) if column.levels or column.dates else float(x)
