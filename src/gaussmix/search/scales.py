"""What each column's sorted values say about its spread, its rounding and its ties."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.search import tuning
from gaussmix.stats import Survey


class Spike(NamedTuple):
    """A column's commonest value, its rows and their share, and the other values with their rows."""

    value: float
    rows: float
    share: float
    others: Floats
    counts: Floats


class Scales:
    """Each attribute is (d,). A repeated row and a weighted one count alike.

    Rows may be (n, ..., d), for several tables at once. All but the spikes then have those further axes.

    Attributes:
        middle: The median of the distinct values, which no wild cell moves.
        constant: Whether the column has one value.
    """

    def __init__(self, rows: Floats, weights: Floats | None, whole: Survey) -> None:
        every = slice(None, None, len(rows) // tuning.MOST_SORTED + 1)
        self._rows, self._weights, self._whole = (
            rows[every],
            None if weights is None else weights[every],
            whole,
        )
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
        self.constant: Mask = whole.variance <= np.square(tuning.ROUNDING_ERROR * whole.mean)

    @property
    def are_codes(self) -> bool:
        """Whether every column holds a few whole numbers, as a survey's answers do."""
        return bool(self._last.max(initial=0) < tuning.MOST_CODES and not (self._distinct % 1 > 0).any())

    @cached_property
    def _sliced_spread(self) -> Floats:
        """The narrow slices of a sorted column do not span the space between clusters."""
        edges = np.multiply.outer(np.arange(tuning.SLICES + 1), self._last) // tuning.SLICES
        widths = np.diff(np.take_along_axis(self._distinct, edges, axis=0), axis=0)
        widths = np.sort(np.where(widths > 0, widths, np.inf), axis=0)
        narrow = np.take_along_axis(widths, np.isfinite(widths).sum(axis=0, keepdims=True) // 3, axis=0)[0]
        # At its peak, a Gaussian's density is 1 / (2.5 sd).
        spread: Floats = np.square(narrow * tuning.SLICES / 2.5)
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
        least = np.maximum(np.square(tuning.ROUNDING_ERROR * self.middle), 1e-300)
        floor: Floats = np.maximum(tuning.FLOOR * self.spread, least)
        return floor

    @cached_property
    def rounding(self) -> Floats:
        """The variance that rounding adds: step² / 12.

        The step is the median gap between distinct values if many gaps are that wide, or else the least.
        """
        return rounding_of(self._distinct, self._last)

    @cached_property
    def least_blur(self) -> Floats:
        """The rounding variance, with a stand-in where a constant column shows no step."""
        return np.where(self.constant, tuning.CONSTANT_BLUR * self.spread, self.rounding)

    @cached_property
    def blur(self) -> Floats:
        """``least_blur``, or as much more as leaves a component nothing to gain from a spike, such as zeros."""
        blur = self.least_blur.copy()
        for column, spike in self.large_spikes.items():
            blur[column] = max(blur[column], min(_neutral_blur(spike), self._sliced_spread[column]))
        return blur

    @property
    def large_spikes(self) -> dict[int, Spike]:
        return {column: spike for column, spike in self.spikes.items() if spike.share >= tuning.SPIKE_SHARE}

    @cached_property
    def spikes(self) -> dict[int, Spike]:
        """By column, where one value recurs and there are several others."""
        weights = np.ones(len(self._rows)) if self._weights is None else self._weights
        weights = weights / min(weights.mean(), 1)
        spikes = {}
        may_recur = (self._repeats + 1) * weights.max() >= tuning.SPIKE_ROWS
        for column in np.flatnonzero(may_recur & (self._last > 1)).tolist():
            values, cells = self._distinct[: self._last[column] + 1, column], self._rows[:, column]
            # Gaps sort to the end, and are dropped with the last bin.
            counts = np.bincount(values.searchsorted(cells), weights, len(values) + 1)[:-1]
            if counts[top := counts.argmax()] >= tuning.SPIKE_ROWS:
                others = np.arange(len(values)) != top
                spikes[column] = Spike(
                    values[top], counts[top], counts[top] / counts.sum(), values[others], counts[others]
                )
        return spikes


def rounding_of(distinct: Floats, last: Ints) -> Floats:
    """From each column's sorted distinct values, and the place of the last of them."""
    if len(distinct) < 2:
        return np.zeros(last.shape)
    gaps = np.sort(np.diff(distinct, axis=0), axis=0)
    median = np.take_along_axis(gaps, np.maximum(last - 1, 0)[None] // 2, axis=0)[0]
    alike = np.count_nonzero(np.abs(gaps - median) < tuning.SAME_GAP * median, axis=0)
    step = np.where(alike >= tuning.GAPS_ON_GRID * last, median, gaps[0])
    rounding: Floats = np.nan_to_num(step * step / 12)
    return rounding


def _neutral_blur(spike: Spike) -> float:
    """The least blur under which a column fits no better with its spike split off; at most the rest's variance."""
    share, shares = spike.share, spike.counts / spike.counts.sum()
    mean = shares @ spike.others
    rest = shares @ np.square(spike.others - mean)
    whole = (1 - share) * (rest + share * (mean - spike.value) ** 2)
    blurs = rest * 2 ** np.linspace(-20, 0, 41)
    split = share * np.log(blurs / share**2) + (1 - share) * np.log((rest + blurs) / (1 - share) ** 2)
    return float(blurs[split >= np.log(whole + blurs)].min(initial=rest))
