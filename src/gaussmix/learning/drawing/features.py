"""What a column's trees can test: the bins of the columns before it, and of its regression on them."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.data import Column
from gaussmix.learning.drawing.classes import Stretches, binned
from gaussmix.learning.drawing.trees import GAP, OTHER, Bins

# A trend has so many terms at most, of which a column of levels offers its commonest so many.
_MOST_TERMS, _LEVELS_AS_TERMS, _TREND_ROWS = 8, 12, 4000
# A term must gain this many nats.
_TERM_PENALTY = 6.0
# A cell's state: it has a value, is a gap, or holds its column's first code, second code and so on.
PRESENT, EMPTY = 0, 1


class Trend(NamedTuple):
    """A column's regression on the bins before it, which saves its trees many splits. ``edges`` bin the result.

    A term is (feature, bin), which is 1 in that bin, or (feature, −1) for the feature's own value.
    """

    terms: Ints
    slopes: Floats
    edges: Floats


@dataclass
class Features:
    """The first is the present column's trend, and the others are the columns so far."""

    bins: Bins
    nominal: list[bool] = field(default_factory=lambda: [False])
    numbers: list[tuple[Floats, Floats] | None] = field(default_factory=lambda: [None])

    @property
    def so_far(self) -> Bins:
        return self.bins[: len(self.nominal)]

    def add(self, column: Column, edges: Floats, x: Floats, states: Ints | Floats) -> None:
        if column.levels:
            bins = np.append(edges, OTHER).astype(np.uint8)[np.where(x >= 0, x, -1).astype(np.intp)]
        else:
            bins = binned(edges, x)
        self.bins[len(self.nominal)] = np.where(
            states == PRESENT, bins, np.where(states == EMPTY, GAP, OTHER)
        )
        self.nominal.append(bool(column.levels) and not column.ordered)
        self.numbers.append(None if column.levels or not len(edges) else (x, edges))

    def term(self, feature: int, which: int, rows: slice = slice(None)) -> Floats:
        bins, numbers = self.bins[feature, rows], self.numbers[feature]
        if which >= 0 or numbers is None:
            return np.asarray(bins == which, float)
        return np.where(bins < OTHER, straightened(numbers[0][rows], numbers[1]), 0.0)

    def design(self, rows: slice) -> tuple[list[tuple[int, int]], Floats]:
        """All the terms that a trend may have, and their centred values."""
        terms = []
        for feature, bins in enumerate(self.so_far[1:, rows], 1):
            counts = np.bincount(bins, minlength=GAP + 1)
            listed = [GAP, 0] if self.numbers[feature] else np.argsort(-counts)[:_LEVELS_AS_TERMS].tolist()
            terms += [(feature, which) for which in listed if len(bins) / 200 < counts[which] < len(bins)]
            terms += [(feature, -1)] * bool(self.numbers[feature])
        values = np.array([self.term(*term, rows) for term in terms]).reshape(
            len(terms), self.bins[0, rows].size
        )
        return terms, values - values.mean(axis=1, keepdims=True)

    def profiles(self) -> Floats:
        """(rows, terms) for the first rows."""
        return self.design(slice(4 * _TREND_ROWS))[1].T

    def follow(self, trend: Trend | None) -> None:
        self.bins[0] = 0 if trend is None else binned(trend.edges, self.along(trend))

    def along(self, trend: Trend) -> Floats:
        terms = zip(trend.terms.tolist(), trend.slopes.tolist(), strict=True)
        return sum((slope * self.term(*term) for term, slope in terms), np.zeros(self.bins.shape[1]))


def straightened(x: Floats, edges: Floats) -> Floats:
    """From −1 to 1 over its bins, and in logs if it is positive, so that products are sums."""
    low, high = edges[[0, -1]]
    if low > 0:
        x, low, high = np.log(np.maximum(x, low / 2)), np.log(low), np.log(high)
    return np.asarray(np.clip((2 * x - low - high) / (high - low or 1), -1.2, 1.2))


def trend_of(features: Features, y: Floats) -> Trend | None:
    """By forward selection."""
    seen = ~np.isnan(y := y[:_TREND_ROWS])
    terms, values = features.design(slice(_TREND_ROWS))
    if not terms or seen.sum() < 2:
        return None
    values = values[:, seen] - values[:, seen].mean(axis=1, keepdims=True)
    left = y = y[seen] - y[seen].mean()
    sizes = first = np.einsum("tn,tn->t", values, values)
    chosen, axes = list[int](), np.empty((0, len(y)))
    for _ in range(_MOST_TERMS):
        gains = np.square(values @ left) / np.where(sizes > 1e-6 * first + 1e-9, sizes, np.inf)
        if not len(y) * gains.max() > 2 * _TERM_PENALTY * (left @ left + 1e-12):
            break
        chosen.append(int(gains.argmax()))
        axis = values[chosen[-1]] - (axes @ values[chosen[-1]]) @ axes
        axes = np.vstack([axes, axis := axis / np.linalg.norm(axis)])
        left, sizes = left - (axis @ left) * axis, sizes - np.square(values @ axis)
    if not chosen:
        return None
    slopes = np.linalg.lstsq(values[chosen].T, y)[0].astype(np.float32).astype(float)
    stretches, classes = Stretches.of(features.along(trend := Trend(np.array(terms)[chosen], slopes, slopes)))
    return trend._replace(edges=stretches.edges(classes))
