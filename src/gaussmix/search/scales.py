"""What each column's sorted values say about its spread, its rounding and its ties."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.stats import Survey

# So many rows show a column's grid and spikes; its slices are narrower than any sizeable cluster.
_MOST_SORTED, _SLICES = 2048, 32
# The variance floor, as a share of the spread: far below any real cluster's, and above the rounding of sums.
_FLOOR = 1e-10
# The relative error of a computed mean.
_ROUNDING_ERROR = 4e-15
# Continuous values leave about 4% of their gaps this near to the median gap. A grid leaves most of them.
_SAME_GAP, _GAPS_ON_GRID = 0.05, 1 / 3
# A value is a spike from so many rows. A smaller share of them than this has little to offer a component.
_SPIKE_ROWS, SPIKE_SHARE = 5, 0.1
# A rating from 0 to 10 has the most values that are usually codes.
_MOST_CODES = 11
# A constant column's variance, as a share of the spread. A new row that differs there by a standard deviation
# loses 50 nats: odd, but not absurd.
_CONSTANT_BLUR = 1e-2
# A wild row lies far outside the range of all but the outer sixteenth of a column's values on each side.
_FENCED = 16


def is_constant(survey: Survey) -> Mask:
    constant: Mask = survey.variance <= np.square(_ROUNDING_ERROR * survey.mean)
    return constant


class _Spikes(NamedTuple):
    """For some columns: the commonest value and its share of the rows, and the other values' mean and variance."""

    value: Floats
    share: Floats
    mean: Floats
    variance: Floats


class Scales:
    """Each attribute is (d,). A repeated row and a weighted one count alike.

    Rows may be (n, ..., d), for several tables at once. Each then has those further axes.

    Attributes:
        middle: The median of the distinct values, which no wild cell moves.
        constant: Whether the column has one value.
    """

    def __init__(self, rows: Floats, weights: Floats | None, whole: Survey) -> None:
        every = slice(None, None, len(rows) // _MOST_SORTED + 1)
        self._rows = rows[every]
        self._weights = None if weights is None else weights[every, ..., None]
        self._whole = whole
        values = np.sort(self._rows, axis=0)
        repeated = values[1:] == values[:-1]
        self._repeats = repeated.sum(axis=0)
        if self._repeats.any():
            values[1:][repeated] = np.nan
            values.sort(axis=0)
        # Each column's distinct values, then NaN.
        self._distinct = values
        self._last = np.maximum(np.count_nonzero(~np.isnan(values), axis=0) - 1, 0)
        middle = np.take_along_axis(self._distinct, self._last[None] // 2, axis=0)[0]
        self.middle: Floats = np.where(np.isnan(middle), whole.mean, middle)
        self.constant = is_constant(whole)

    @property
    def are_codes(self) -> bool:
        """Whether every column holds a few whole numbers, as a survey's answers do."""
        return bool(self._last.max(initial=0) < _MOST_CODES and not (self._distinct % 1 > 0).any())

    @cached_property
    def _sliced_spread(self) -> Floats:
        """The narrow slices of a sorted column do not span the space between clusters."""
        edges = np.multiply.outer(np.arange(_SLICES + 1), self._last) // _SLICES
        widths = np.diff(np.take_along_axis(self._distinct, edges, axis=0), axis=0)
        widths = np.sort(np.where(widths > 0, widths, np.inf), axis=0)
        narrow = np.take_along_axis(widths, np.isfinite(widths).sum(axis=0, keepdims=True) // 3, axis=0)[0]
        # At its peak, a Gaussian's density is 1 / (2.5 sd).
        spread: Floats = np.square(narrow * _SLICES / 2.5)
        return spread

    @cached_property
    def spread(self) -> Floats:
        """About the variance within clusters, before any is known. A constant column borrows the others'."""
        spread = np.minimum(self._sliced_spread, self._whole.variance)
        varying = (spread > 0) & ~self.constant
        if not varying.all():
            logs = np.log(np.where(varying, spread, 1)).sum(axis=-1, keepdims=True)
            spread = np.where(varying, spread, np.exp(logs / varying.sum(axis=-1, keepdims=True).clip(1)))
        return spread

    @cached_property
    def floor(self) -> Floats:
        """The variance floor. It is fixed for a fit, so that objectives compare."""
        least = np.maximum(np.square(_ROUNDING_ERROR * self.middle), 1e-300)
        floor: Floats = np.maximum(_FLOOR * self.spread, least)
        return floor

    @cached_property
    def rounding(self) -> Floats:
        """The variance that rounding adds: step² / 12.

        The step is the median gap between distinct values if many gaps are that wide, or else the least.
        """
        # Most columns have many values, none of which recurs. Their gaps say nothing, and are slow to sort.
        rounding, coarse = np.zeros(self._last.shape), (self._repeats > 0) | (self._last < _SLICES)
        if coarse.any() and len(self._distinct) > 1:
            rounding[coarse] = _rounding(_columns(self._distinct, coarse), self._last[coarse])
        return rounding

    @cached_property
    def least_blur(self) -> Floats:
        """The rounding variance, with a stand-in where a constant column shows no step."""
        return np.where(self.constant, _CONSTANT_BLUR * self.spread, self.rounding)

    @cached_property
    def blur(self) -> Floats:
        """``least_blur``, or as much more as leaves a component nothing to gain from a spike, such as zeros."""
        blur, (columns, spikes) = self.least_blur.copy(), self._spikes
        if spikes and (large := spikes.share >= SPIKE_SHARE).any():
            neutral = np.minimum(_neutral_blur(spikes), self._sliced_spread[columns])
            blur[columns] = np.maximum(blur[columns], large * neutral)
        return blur

    def spike_shares(self) -> Floats:
        """The share of its commonest value, where that recurs and a column has several others. Else 0."""
        shares, (columns, spikes) = np.zeros(self._last.shape), self._spikes
        if spikes:
            shares[columns] = spikes.share
        return shares

    def counted(self, column: int) -> tuple[Floats, Any]:
        """A column's distinct values, and the rows that each has."""
        values = self._distinct[: self._last[column] + 1, column]
        weights = None if self._weights is None else self._weights[:, 0] / self._whole.row_weight
        # Gaps sort to the end, and are dropped with the last bin.
        return values, np.bincount(values.searchsorted(self._rows[:, column]), weights, len(values) + 1)[:-1]

    @cached_property
    def _spikes(self) -> tuple[Mask, _Spikes | None]:
        """The columns that may have one, and what they have."""
        weights = 1.0 if self._weights is None else self._weights / np.expand_dims(self._whole.row_weight, -1)
        most = weights if self._weights is None else np.max(weights, axis=0)
        columns = ((self._repeats + 1) * most >= _SPIKE_ROWS) & (self._last > 1)
        if not columns.any():
            return columns, None
        cells, each = _columns(self._rows, columns), np.arange(np.count_nonzero(columns))
        if self._weights is None:
            cells.sort(axis=0)
        else:
            order, weights = cells.argsort(axis=0), np.broadcast_to(weights, self._rows.shape)
            cells, weights = cells[order, each], _columns(weights, columns)[order, each]
        counts = np.where(np.isnan(cells), 0.0, weights)
        through = counts.cumsum(axis=0)
        before = np.zeros(cells.shape)
        before[1:] = np.where(cells[1:] == cells[:-1], 0, through[:-1])
        runs = through - np.maximum.accumulate(before, axis=0)
        value, rows = cells[runs.argmax(axis=0), each], runs.max(axis=0)
        shares = np.where(cells == value, 0, counts)
        shares /= shares.sum(axis=0)
        apart = np.where(shares > 0, cells - value, 0)
        mean = (shares * apart).sum(axis=0)
        variance = (shares * np.square(apart - mean)).sum(axis=0)
        share = (rows >= _SPIKE_ROWS) * rows / through[-1]
        return columns, _Spikes(value, share, value + mean, variance)

    def fences(self) -> tuple[Floats, Floats]:
        """The ends of the range of all but the outer values, widened on each side by its own length."""
        places = np.multiply.outer([1, _FENCED - 1], self._last + 1) // _FENCED
        low, high = np.take_along_axis(self._distinct, np.minimum(places, self._last), axis=0)
        return 2 * low - high, 2 * high - low


def _columns(cells: Floats, which: Mask) -> Floats:
    """(n, c), from (n, ..., d)."""
    columns: Floats = cells.transpose(*range(1, cells.ndim), 0)[which].T
    return columns


def _rounding(distinct: Floats, last: Ints) -> Floats:
    """From each column's sorted distinct values, and the place of the last of them."""
    gaps = np.sort(distinct[1:] - distinct[:-1], axis=0)
    median = gaps[np.maximum(last - 1, 0) // 2, np.arange(len(last))]
    alike = (np.abs(gaps - median) < _SAME_GAP * median).sum(axis=0)
    step = np.where(alike >= _GAPS_ON_GRID * last, median, gaps[0])
    rounding: Floats = np.fmax(step * step / 12, 0)
    return rounding


def _neutral_blur(spikes: _Spikes) -> Floats:
    """The least blur under which a column fits no better with its spike split off; at most the rest's variance."""
    share, rest = spikes.share.clip(1e-9, 1 - 1e-9), np.maximum(spikes.variance, 1e-290)
    whole = (1 - share) * (rest + share * (spikes.mean - spikes.value) ** 2)
    blurs = rest * 2 ** np.linspace(-20, 0, 41)[:, None]
    split = share * np.log(blurs / share**2) + (1 - share) * np.log((rest + blurs) / (1 - share) ** 2)
    neutral: Floats = np.where(split >= np.log(whole + blurs), blurs, rest).min(axis=0)
    return neutral
