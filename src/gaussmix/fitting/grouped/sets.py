"""A batch of data sets in the place of one fit's sample, so that a ``Problem`` makes their rules and checks."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends import choose
from gaussmix.backends.native import NativeBackend
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.search import tuning
from gaussmix.search.sample import Sample, too_few
from gaussmix.search.scales import Scales, Spike, rounding_of
from gaussmix.sources.ranges import RangeSource

# A few of Lloyd's steps start EM as well as twenty do.
_LLOYD_STEPS = 4


def between(edges: Ints) -> Ints:
    """(m, 2) ranges, from the (m + 1,) edges of sets that lie end to end."""
    return np.column_stack([edges[:-1], edges[1:]]).astype(np.int64)


def end_to_end(sizes: Ints) -> Ints:
    return between(np.concatenate([[0], np.cumsum(sizes)]))


def gathered(rows: RowBlock, positions: Ints | slice) -> RowBlock:
    """Some rows. Whole columns are quickest both to gather and for the kernel to read."""
    if isinstance(positions, slice):
        return rows[positions]
    columns = np.empty((rows.values.shape[1], len(positions)))
    for to, column in zip(columns, rows.values.T, strict=True):
        to[:] = column[positions]
    return RowBlock(columns.T, None if rows.weights is None else rows.weights[positions])


class _SetScales(Scales):
    @cached_property
    def rounding(self) -> Floats:
        """It is 0 for a column of many values of which none recurs. Most are such, and their gaps are slow to sort."""
        rounding, coarse = np.zeros(self._last.shape), (self._repeats > 0) | (self._last < tuning.SLICES)
        rounding[coarse] = rounding_of(np.moveaxis(self._distinct, 0, -1)[coarse].T, self._last[coarse])
        return rounding

    @cached_property
    def spikes(self) -> dict[int, Spike]:
        """They are sought a column at a time, which would cost more than the fits."""
        return {}


class Sets(Sample):
    """What a sample gives as (d,) is here (m, 1, d), and each estimate is a batch with one model for each set.

    Every row must be used. The sets must be alike in whether they have gaps and in whether their rows are
    scarce, since those choose the steps that the whole batch takes.
    """

    whole: RangeSource

    def __init__(self, rows: RowBlock, ranges: Ints, backend: NativeBackend) -> None:
        self.sizes = ranges[:, 1] - ranges[:, 0]
        self.ranges, self.backend, self.is_all = end_to_end(self.sizes), backend, True
        # Each row's set, and its place in that.
        self.owners = np.arange(len(ranges)).repeat(self.sizes)
        self.places = np.arange(len(self.owners)) - self.ranges[:, 0].repeat(self.sizes)
        self.block = gathered(rows, self.places + ranges[:, 0].repeat(self.sizes))
        self.rows = self.block.values
        self.whole = RangeSource(self.block, self.ranges, choose(threads=backend.threads))
        self.source = self.numbers = self.whole  # type: ignore[assignment]
        self.totals, self._overall = np.ravel(self.whole.survey.total), {}

    def some(self, which: Ints) -> Sets:
        return Sets(self.block, self.ranges[which], self.backend)

    @cached_property
    def _is_incomplete(self) -> bool:
        return bool(np.any(self.whole.survey.n_missing))

    def is_scarce(self, form: Form) -> bool:
        return form is not Form.DIAGONAL and bool(scarce(self.rows[: self.sizes[0]], self.ranges[:1])[0])

    @cached_property
    def scales(self) -> Scales:
        rows, owners, places, most = self.rows, self.owners, self.places, tuning.MOST_SORTED - 1
        if self.sizes.max() > most:
            places, skipped = np.divmod(places, -(-self.sizes // most)[owners])
            rows, owners, places = (part[skipped == 0] for part in (rows, owners, places))
        # Gaps pad the shorter sets.
        padded = np.full((rows.shape[1], len(self.sizes), min(self.sizes.max(), most)), np.nan)
        cells = owners * padded.shape[2] + places
        for to, column in zip(padded, rows.T, strict=True):
            to.reshape(-1)[cells] = column
        return _SetScales(padded.T[:, :, None], None, self.whole.survey)

    def partitions(self, k: int, how_many: int, rng: np.random.Generator) -> Iterator[tuple[Ints, Ints]]:
        """(1, n) labels that cut each set in k parts, with the sets for which that partition is a new one.

        All sets take the same draws, so that none depends on its place among the others.
        """
        if k == 1:
            yield np.zeros((1, len(self.rows)), np.int32), np.arange(len(self.sizes))
            return
        marks, slots, seen = np.sqrt(self.places + 2.0), self.owners * k, np.empty((0, len(self.sizes)))
        for _, (maps, steps) in zip(range(how_many), self._views(), strict=False):
            draws = rng.random(1 + (k - 1) * (2 + int(np.log(k)) if steps else 1))
            labels, _ = self.backend.partition_ranges(
                self.block, self.ranges, self.scales.middle, maps, k, draws[None], np.array([steps])
            )
            # One sum for each part tells partitions apart, whatever their numbering.
            sums = np.sort(np.bincount(slots + labels[0], marks, len(self.sizes) * k).reshape(-1, k))
            mark = (sums * np.sqrt(np.arange(k) + 2.0)).sum(axis=1)
            if len(new := np.flatnonzero((seen != mark).all(axis=0))):
                yield labels, new
            seen = np.vstack([seen, mark])

    def _views(self) -> Iterator[tuple[Floats, int]]:
        """(m, d, e) maps into the spaces that ``Starts`` uses, each with the number of Lloyd's steps to take there."""
        variances, d = self.whole.survey.variance + self.floor, self.rows.shape[1]
        standardised = np.eye(d) * variances**-0.5
        yield standardised, _LLOYD_STEPS
        raw = np.eye(d) * variances.max(axis=2, keepdims=True) ** -0.5
        yield raw, _LLOYD_STEPS
        simple = d > tuning.MOST_WHITENED or self.is_scarce(Form.FULL)
        whitened = standardised if simple else self.overall(Form.FULL).factors[:, 0]
        # A column's narrow slices are far narrower than the whole where it falls into groups.
        clustered = np.where(self.scales.constant, np.inf, self.scales.spread / variances).argsort(
            kind="stable"
        )
        while True:
            for column in range(d):
                yield (
                    np.take_along_axis(standardised, clustered[..., column, None], axis=2),
                    _LLOYD_STEPS * (d > 1),
                )
                yield whitened, 0
                yield standardised, 0
                yield whitened, _LLOYD_STEPS
                yield raw, 0
                yield standardised, _LLOYD_STEPS


def scarce(rows: Floats, ranges: Ints) -> Mask:
    """Which of these sets have too few rows for even one Gaussian with correlations."""
    sizes, d = ranges[:, 1] - ranges[:, 0], rows.shape[1]
    found: Mask = too_few(sizes, 0, d)
    if found.any():
        complete = np.concatenate([[0], np.cumsum(~np.isnan(rows).any(axis=1))])
        found = too_few(sizes, complete[ranges[:, 1]] - complete[ranges[:, 0]], d)
    return found
