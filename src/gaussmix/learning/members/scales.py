"""Increasing maps from a column's values to a coordinate of about unit spread, straight between knots."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import ndtr, ndtri

from gaussmix._types import Floats, Ints
from gaussmix.data import Column
from gaussmix.data.clues import FEWEST_ROWS

# Farther than this, a coordinate says nothing more, and its square must not overflow.
_FARTHEST = 1e4
# A value this many spreads out is wild. It must not set a scale, or shape a component.
WILD = 100
# The logs go on for this factor beyond the ends, and then the scale is straight.
_LOG_KNOTS, _LOG_REACH = 200, 4
# Logs suit a column with this much skew, and enough values to make a tail of.
_SKEWED, _MANY_VALUES = 0.7, 30
_SPIKE_WIDTHS = np.geomspace(0.06, 4, 16)
_MOST_HEAPS = 256
# A value keeps to itself the rows that it has beyond one of these. No single row can make a heap.
_DISCOUNTS = (np.inf, 30.0, 8.0, 3.0, 1.0)


@dataclass(frozen=True)
class Scale:
    """Knots in the column's units, ``x``, and their coordinates, ``z``. Both rise strictly."""

    x: Floats
    z: Floats

    @cached_property
    def _continued(self) -> tuple[Floats, Floats]:
        """With the outermost pieces carried on."""
        x, z = self.x, self.z
        left, right = _FARTHEST / self._slopes[[0, -1]]
        return np.hstack([x[0] - left, x, x[-1] + right]), np.hstack([z[0] - _FARTHEST, z, z[-1] + _FARTHEST])

    @cached_property
    def _slopes(self) -> Floats:
        return np.diff(self.z) / np.diff(self.x)

    def forward(self, x: Floats) -> Floats:
        return np.interp(x, *self._continued)

    def inverse(self, z: Floats) -> Floats:
        return np.asarray(np.interp(z, *self._continued[::-1]))

    def slope(self, x: Floats) -> Floats:
        return self._slopes[self.x[1:-1].searchsorted(x)]


@dataclass(frozen=True)
class ValueCounts:
    """A column's distinct values, ascending, and the weight and the rows of each."""

    column: Column
    values: Floats
    counts: Floats
    rows: Ints

    @staticmethod
    def of(column: Column, x: Floats, weights: Floats) -> "ValueCounts":
        seen = ~np.isnan(x)
        values, places = np.unique(column.snapped(x[seen]), return_inverse=True)
        return ValueCounts(
            column, values, np.bincount(places, weights[seen]).astype(float), np.bincount(places)
        )

    @cached_property
    def blurred(self) -> Floats:
        """Each value, or where it has too few rows, the mean of those around it. Knots are made of these."""
        ranked = self.values.repeat(self.rows)
        width = min(FEWEST_ROWS, len(ranked))
        means = np.convolve(ranked, np.ones(width), "valid") / width
        first = np.clip(self.rows.cumsum() - (self.rows + width + 1) // 2, 0, len(means) - 1)
        return np.where(self.rows < width, means[first], self.values)

    @property
    def range(self) -> tuple[float, float, float]:
        """The ends, and a distance beyond them that is as far as they are apart. A long tail reaches farther."""
        low, high = self.blurred[[0, -1]].tolist()
        return low, high, max(high - low, self.column.spread) * (3 if abs(self._skew) > _SKEWED else 1)

    def _standardised(self, knots: Floats, heights: Floats) -> Scale:
        reach = WILD * self.column.spread
        z = Scale(knots, heights).forward(self.values.clip(knots[0] - reach, knots[-1] + reach))
        mean = np.average(z, weights=self.counts)
        size = np.abs(z - mean).max() or 1.0
        sd = size * np.sqrt(np.average(np.square((z - mean) / size), weights=self.counts)) or 1.0
        return Scale(knots, (heights - mean) / sd)

    def raw(self) -> Scale:
        ends = self.column.centre + np.array([0.0, self.column.spread])
        return self._standardised(ends, np.array([0.0, 1.0]))

    @cached_property
    def _skew(self) -> float:
        z = self.raw().forward(self.values)
        return float(np.average(z * z * z, weights=self.counts))

    @property
    def is_skewed(self) -> bool:
        long = len(self.values) >= _MANY_VALUES
        return bool(long and self._skew > _SKEWED and self.values[0] >= 0 and not self.column.dates)

    @property
    def has_thin_spikes(self) -> bool:
        return bool(self.column.spikes) and self.column.step < _SPIKE_WIDTHS[0] * self.column.spread

    def with_spikes(self, scale: Scale) -> Scale:
        """Widen thin spikes until one normal distribution, fitted to all the values, gives each its share."""
        column, shares, widths = self.column, self.counts / self.counts.sum(), _SPIKE_WIDTHS[:, None]
        for spike in column.spikes if self.has_thin_spikes else ():
            edges = np.concatenate(column.edges(np.array([spike])))
            raised = np.interp(self.values, edges, [0, 1])
            z = scale.forward(self.values) + widths * raised
            means = z @ shares[:, None]
            sds = np.sqrt(np.square(z - means) @ shares[:, None])
            passed = ndtr((scale.forward(edges) + widths * [0, 1] - means) / (sds + 1e-12))
            held = (1 if spike == column.high else passed[:, 1]) - (
                0 if spike == column.low else passed[:, 0]
            )
            width = widths[np.abs(held - shares @ ((raised > 0) & (raised < 1))).argmin(), 0]
            x = np.unique(np.r_[scale.x, edges, edges + np.array([-1, 1]) * column.spread])
            scale = _rising(x, scale.forward(x) + np.interp(x, edges, [0, width]))
        return self._standardised(scale.x, scale.z)

    def log_if_skewed(self) -> Scale:
        return self.with_spikes(self.log() if self.is_skewed else self.raw())

    def log(self) -> Scale:
        """Where there are zeros, a small value is added first."""
        values, positive = self.blurred, self.values > 0
        running = self.counts[positive].cumsum()
        shift = 0.0 if positive.all() else values[positive][running.searchsorted(0.1 * running[-1])]
        knots = np.geomspace((values[0] + shift) / _LOG_REACH, (values[-1] + shift) * _LOG_REACH, _LOG_KNOTS)
        knots = np.unique(knots - shift)
        return self._standardised(knots, np.log(knots + shift))

    def scores(self) -> Scale:
        """Normal scores of a smooth distribution, plus heaps at the values that are too common for it."""
        column, values, counts, n = self.column, self.values, self.counts, self.counts.sum()
        lower, upper = column.edges(values)
        spikes = np.isin(values, column.spikes)
        may_heap = column.is_discrete(values) & (counts >= np.sort(counts)[-_MOST_HEAPS:][0])
        may_heap &= self.rows >= FEWEST_ROWS
        best = -np.inf
        for discount in _DISCOUNTS if column.step else _DISCOUNTS[:1]:
            tried = np.maximum(counts - np.where(spikes, 1.0, discount), 0) * may_heap
            curve = self._smooth(counts - tried)
            cells = (ndtr(curve.forward(upper)) - ndtr(curve.forward(lower))) * (n - tried.sum())
            left_out = counts @ np.log(np.maximum(tried - 1, 0) + np.abs(cells) + 1e-12)
            if left_out > best:
                best, heaps, smooth = left_out + 1, tried, curve
        heaped = heaps > 0
        edges = np.column_stack([lower[heaped], upper[heaped]]).ravel()
        knots = np.unique(np.r_[smooth.x, edges])
        knots = knots[np.r_[True, np.diff(knots) > 1e-3 * column.half]]
        below = ndtr(smooth.forward(knots)) * (n - heaps.sum())
        if heaped.any():
            below += np.interp(knots, edges, np.r_[0, heaps[heaped].cumsum()].repeat(2)[1:-1])
        # A little of the raw scale keeps the map rising where the distribution is flat to all digits.
        z = ndtri((below + 0.25) / (n + 0.5)) + 1e-3 * self.raw().forward(knots)
        inner = np.interp([z[0] + 1, z[-1] - 1], z, knots)
        reach = np.maximum(np.abs(knots[[0, -1]] - inner), 0.1 * column.spread)
        return _rising(np.r_[knots[0] - reach[0], knots, knots[-1] + reach[1]], np.r_[z[0] - 1, z, z[-1] + 1])

    def _smooth(self, counts: Floats) -> Scale:
        n = counts.sum()
        probits = ndtri(np.clip((counts.cumsum() - counts / 2) / n, 1e-9, 1 - 1e-9))
        # The outermost knots stand for several rows each.
        values = self.blurred
        first, last = probits[values == values[0]].mean(), probits[values == values[-1]].mean()
        z = np.linspace(first, last, round(1 + 1.2 * max(n, 1) ** (1 / 3)))
        x = np.r_[values[0], np.interp(z[1:-1], probits, values), values[-1]]
        return _rising(x, z) if z[-1] > z[0] and x[-1] > x[0] else self.raw()


def _rising(x: Floats, z: Floats) -> Scale:
    kept = np.r_[True, (x[1:] > np.maximum.accumulate(x)[:-1]) & (z[1:] > np.maximum.accumulate(z)[:-1])]
    return Scale(x[kept], z[kept])


def blend(scores: Scale, raw: Scale) -> Scale:
    return _rising(scores.x, (scores.z + raw.forward(scores.x)) / 2)
