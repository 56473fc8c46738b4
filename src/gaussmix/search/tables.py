"""A batch of small tables in the place of one fit's sample, so that the same rules, checks and search serve them."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends import choose
from gaussmix.backends.native import NativeBackend
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.engine.batch import Estimate, join, pick
from gaussmix.engine.loop import partition_moments
from gaussmix.engine.rule import Rule
from gaussmix.search.sample import Sample
from gaussmix.search.scales import Scales
from gaussmix.sources.base import RangeSource
from gaussmix.stats import Components, Moments


def between(edges: Ints) -> Ints:
    """(m, 2) ranges, from the (m + 1,) edges of tables that lie end to end."""
    return np.column_stack([edges[:-1], edges[1:]]).astype(np.int64)


def gathered(rows: RowBlock, positions: Ints | slice) -> RowBlock:
    """Some rows. Whole columns are quickest both to gather and for the kernel to read."""
    if isinstance(positions, slice):
        return rows[positions]
    columns = np.empty((rows.values.shape[1], len(positions)))
    for to, column in zip(columns, rows.values.T, strict=True):
        to[:] = column[positions]
    return rows.each(lambda field: columns.T if field is rows.values else field[positions])


class Tables(Sample):
    """What a sample gives as (d,) is here (m, 1, d), and each estimate is a batch with one model for each table.

    The rows are plain numbers, and all are used. The tables must be alike in whether they have gaps and in whether
    their rows are scarce, since those choose the steps that the whole batch takes.
    """

    whole: RangeSource
    categories, is_all = None, True

    def __init__(self, rows: RowBlock, ranges: Ints, seed: int, backend: NativeBackend) -> None:
        self.ranges, self.seed, self.backend = ranges, seed, backend
        block = gathered(rows, self.members()[0])
        self.ranges = between(np.concatenate([[0], np.cumsum(ranges[:, 1] - ranges[:, 0])]))
        self.rows, self.weights, self._overall = block.values, block.weights, {}
        self._read(RangeSource(block, self.ranges, choose(threads=backend.threads)))

    def _read(self, source: Any) -> None:
        self.whole = self.source = self.numbers = source

    def of(self, tables: Ints) -> Tables:
        return _Chosen(self, tables)

    def labels(self, components: Components) -> Ints:
        scores = self.whole.backend.evaluate_ranges(self.whole.rows, components, self.ranges)
        labels: Ints = scores.labels.astype(np.int32)
        return labels

    def moments(self, partitions: Ints, wanted: Mask, k: int, rule: Rule) -> Moments:
        each = zip(partitions[:, None], map(np.flatnonzero, wanted), strict=True)
        return join(
            [partition_moments(self.of(own).source, cut, k, rule.form) for cut, own in each if len(own)]
        )

    @cached_property
    def _is_incomplete(self) -> bool:
        return bool(np.any(self.whole.survey.n_missing))

    def _filled(self, components: Components) -> Floats:
        filled = np.empty_like(self.rows)
        for j, (start, stop) in enumerate(self.ranges.tolist()):
            own = components.pick(slice(j, j + 1))
            filled[start:stop] = self.evaluate(own, RowBlock(self.rows[start:stop]), fill=True).filled
        return filled

    @cached_property
    def scales(self) -> Scales:
        sizes = self.ranges[:, 1] - self.ranges[:, 0]
        held = np.arange(sizes.max()) < sizes[:, None]
        # Gaps pad the shorter tables.
        cells, weights = np.full((self.rows.shape[1], *held.shape), np.nan), None
        for to, column in zip(cells, self.rows.T, strict=True):
            to[held] = column
        if self.weights is not None:
            (weights := np.zeros(held.shape))[held] = self.weights
        return Scales(
            cells.T[:, :, None], None if weights is None else weights.T[..., None], self.whole.survey
        )


class _Chosen(Tables):
    """Some of the tables, which may repeat. All that is known of them is looked up, and no row is copied."""

    def __init__(self, every: Tables, which: Ints) -> None:
        self._every, self._which = every, which
        self.rows, self.weights = every.rows, every.weights
        self.seed, self.backend = every.seed, every.backend
        self._read(every.whole.for_models(which))
        self.ranges = self.whole.ranges
        vars(self.whole)["survey"] = _Rows(every.whole.survey, which)
        vars(self)["scales"] = _Rows(every.scales, which)

    @cached_property
    def filled(self) -> Floats:
        return self._every.filled

    def overall(self, form: Form) -> Estimate:
        return pick(self._every.overall(form), self._which)


class _Rows:
    """Gives these rows of each of another object's arrays."""

    def __init__(self, whole: object, which: Ints) -> None:
        self._whole, self._which = whole, which

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._whole, name)
        vars(self)[name] = found = found[self._which] if np.size(found) else found
        return found
