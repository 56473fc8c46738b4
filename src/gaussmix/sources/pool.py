"""A large even sample, read once, on which most steps of a fit of very many rows are taken."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.backends import Backend
from gaussmix.data import RowBlock
from gaussmix.sources.base import ArraySource, Block, Source, taken
from gaussmix.stats import BOUNDS, ERRORS

# It holds this share of the rows at most. It has up to the first number of cells, or the second if a model needs them.
_SHARE, _USUAL_CELLS, _MOST_CELLS = 1 / 8, 2**23, 2**25
# With fewer rows a parameter, chance curves a sample's likelihood more than the slow directions of EM are curved.
_ROWS_A_PARAMETER = 100
# More than this many only slow the steps, but such a small share of the rows costs little and serves rare components.
_PLENTY_A_PARAMETER, _SMALL_SHARE = 1500, 1 / 32
# A final run needs no more than this many, or the second number in all.
_ENOUGH_A_PARAMETER, _FEWEST_ROWS = 150, 2**15
# With fewer rows or multiply-adds in a whole pass, a step on the sample is mostly Python's time.
_LEAST_ROWS, _LEAST_WORK = 2**19, 2e8
# Rows are kept as float32, which halves a step, if each column lies within so many of its clusters' widths of 0.
_FLOAT32_REACH, _FLOAT32_SCALE = 300.0, 1e10
# A sample that is this far out on the total weight has missed rows that matter.
_WEIGHT_ERROR = 0.05
_ROWS_AT_ONCE = 2**13
# Not a seed that the rows themselves are likely to have been drawn with.
_SEED = 0x9E3779B9


def even_positions(length: int, size: int, rng: np.random.Generator) -> Ints:
    """One from each of ``size`` equal stretches, so that sorted rows are covered as well as shuffled ones."""
    edges = np.arange(size + 1) * length // size
    return rng.integers(edges[:-1], edges[1:])


class Pool:
    """The rows are read when first needed. Which they are depends on the sizes alone.

    Args:
        n_parameters: Those of the largest model that is to be fitted.
        spread: (d,). About each column's variance within a cluster.
        backend: Takes the passes over the sample.
        small: Whether it serves only the final run. Its size then follows the model's, and not the rows'.
    """

    def __init__(
        self, whole: Source, n_parameters: int, spread: Floats, backend: Backend, *, small: bool = False
    ) -> None:
        survey, d = whole.survey, len(spread)
        self._whole, self._backend = whole, backend
        # In cells of 4 bytes.
        width = (
            d + len(whole.levels) + 2 * d * d * (ERRORS in whole.fields) + 6 * d * (BOUNDS in whole.fields)
        )
        wanted = min(max(_USUAL_CELLS // width, _ROWS_A_PARAMETER * n_parameters), _MOST_CELLS // width)
        plenty = max(_PLENTY_A_PARAMETER * n_parameters, survey.n_rows * _SMALL_SHARE)
        enough = max(_ENOUGH_A_PARAMETER * n_parameters, _FEWEST_ROWS)
        self.size = int(min(survey.n_rows * _SHARE, wanted, enough if small else plenty))
        sds = np.sqrt(spread)
        near = np.abs(survey.mean) + np.sqrt(survey.variance) < _FLOAT32_REACH * sds
        self._is_single = bool((near & (sds < _FLOAT32_SCALE) & (sds > 1 / _FLOAT32_SCALE)).all())

    @staticmethod
    def could_pay(n_rows: int, work: float) -> bool:
        """``work`` is the multiply-adds of a pass over all rows."""
        return n_rows >= _LEAST_ROWS and work >= _LEAST_WORK

    def suits(self, n_parameters: int) -> bool:
        """Whether it can stand in for all rows under such a model. It is read, unless it is plainly too small."""
        needed = _ROWS_A_PARAMETER * n_parameters
        if self.size < needed:
            return False
        weights, survey = self._rows.weights, self._whole.survey
        if weights is None:
            return True
        error = weights.sum() / self.size * survey.n_rows / survey.total - 1
        return bool(abs(error) < _WEIGHT_ERROR and weights.sum() / self.row_weight >= needed / 2)

    @cached_property
    def row_weight(self) -> float:
        """The weight that is worth one row, given how uneven the weights are (Kish's effective size)."""
        weights = self._rows.weights
        return (
            1.0
            if weights is None
            else float(weights.max() * np.average(weights / weights.max(), None, weights))
        )

    @cached_property
    def _rows(self) -> RowBlock:
        survey = self._whole.survey
        # Rows that are empty or weigh nothing are drawn too, and dropped.
        drawn = self.size * survey.length // survey.n_rows
        positions = even_positions(survey.length, drawn, np.random.default_rng(_SEED))
        return RowBlock.joined(self._whole.reduce(partial(_kept, positions, self._is_single)))

    @cached_property
    def source(self) -> Source:
        return self._holding(self._rows)

    def part(self, size: int) -> Source:
        """About so many of its rows. A part holds every smaller one."""
        if size >= self.size:
            return self.source
        lots = np.random.default_rng(_SEED + 1).random(len(self._rows), np.float32)
        return self._holding(self._rows[lots < size / self.size])

    def _holding(self, rows: RowBlock) -> Source:
        whole, backend = self._whole, self._backend
        source = ArraySource(backend.place(rows), whole.names, backend, whole.levels)
        source.fields = whole.fields
        return source


def _kept(positions: Ints, is_single: bool, block: Block) -> list[RowBlock]:
    """A few rows at a time, since the whole sample in float64 would be the peak of a fit's memory."""
    low, high = np.searchsorted(positions, [block.start, block.start + len(block.rows)])
    parts = []
    for first in range(low, high, _ROWS_AT_ONCE):
        (rows,) = taken(positions[first : first + _ROWS_AT_ONCE], block)
        rows = rows if (used := rows.used).all() else rows[used]
        values = np.ascontiguousarray(rows.values, np.float32 if is_single else None)
        parts.append(replace(rows, values=values))
    return parts
