"""A column's values in classes, to be drawn, and in at most 254 bins, to be tested by later columns' trees."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.data import Column
from gaussmix.data.clues import FEWEST_ROWS
from gaussmix.learning.drawing.trees import GAP, OTHER, Bins

# Values that are not common share a class with their neighbours, of at least this share of the rows.
_CLASS_SHARE = 1e-3
# Bins are cut at so many even shares of the rows, and beside each value that has this share.
_EVEN_BINS, _HEAVY_SHARE = 200, 0.02
# A trend has so many terms at most, of which a column of levels offers its commonest so many.
_MOST_TERMS, _LEVELS_AS_TERMS, _TREND_ROWS = 8, 12, 4000
# Levels are compared in so many rows.
_PROFILE_ROWS = 16_000
# A term must gain this many nats.
_TERM_PENALTY = 6.0
# A cell's state: it has a value, is a gap, or holds its column's first code, second code and so on.
PRESENT, EMPTY = 0, 1


class Stretches(NamedTuple):
    """Classes on the line, ascending. A value that five rows hold is one, and the others fill stretches evenly.

    A stretch's ends come from its quartiles, so they are no row's value, and a wild cell does not move them.
    """

    lows: Floats
    highs: Floats

    @staticmethod
    def of(x: Floats) -> tuple[Stretches, Ints]:
        """Also each cell's class, or −1 for a gap."""
        seen, classes = ~np.isnan(x), np.full(len(x), -1)
        _, places, counts = np.unique(x[seen], return_inverse=True, return_counts=True)
        common, size = counts >= FEWEST_ROWS, max(FEWEST_ROWS, _CLASS_SHARE * len(places))
        # Between two common values, the rest are cut into parts of equal rows.
        runs, rare = common.cumsum(), counts * ~common
        totals = np.bincount(runs, rare)
        before = rare.cumsum() - rare - (totals.cumsum() - totals)[runs]
        parts = before * np.maximum(totals // size, 1)[runs] // np.maximum(totals, 1)[runs]
        starts = np.r_[True, common[1:] | common[:-1] | (np.diff(parts) != 0)]
        own = starts.cumsum() - 1
        # Too few rows at either end join their neighbours.
        sizes = np.bincount(own, counts).astype(np.intp)
        enough = np.flatnonzero(sizes >= min(FEWEST_ROWS, sizes.max()))
        ordered, firsts = np.sort(x[seen]), sizes.cumsum() - sizes
        low, middle, high = (ordered[firsts + (sizes - 1) * quarter // 4] for quarter in (1, 2, 3))
        ends = np.array([_beyond(low, middle), _beyond(high, middle)])
        size_of_ends = np.abs(ends) + 1e-300
        digit = 10 ** np.floor(np.log10((ends[1] - ends[0]).clip(1e-12 * size_of_ends, size_of_ends)) - 1)
        lows, highs = np.where(common[starts], middle, np.round(ends / digit) * digit)
        few = np.flatnonzero(sizes < FEWEST_ROWS)
        lows[few], highs[few] = highs[few - 1], lows[(few + 1) % len(lows)]
        classes[seen] = own.clip(enough[0], enough[-1])[places] - enough[0]
        kept = slice(enough[0], enough[-1] + 1)
        return Stretches(np.minimum(lows, highs)[kept], np.maximum(lows, highs)[kept]), classes

    def drawn(self, classes: Ints, rng: np.random.Generator) -> Floats:
        """Even in the log, so that values over many orders of magnitude keep their scale."""
        x = self.lows[classes]
        wide = np.flatnonzero((self.highs > self.lows)[classes])
        low, high, share = x[wide], self.highs[classes[wide]], rng.random(len(wide))
        with np.errstate(all="ignore"):
            x[wide] = np.where(
                (low > 0) & (high > 2 * low), low * (high / low) ** share, low + share * (high - low)
            )
        return x

    def edges(self, classes: Ints) -> Floats:
        """Where bins begin: at even shares of the rows, and on both sides of a value that many hold."""
        counts, starts = np.bincount(classes[classes >= 0]), np.arange(len(self.lows))
        if len(starts) > OTHER:
            heavy = np.flatnonzero(counts > _HEAVY_SHARE * counts.sum())
            even = counts.cumsum().searchsorted(np.arange(_EVEN_BINS) * counts.sum() / _EVEN_BINS)
            starts = np.unique(np.r_[even, heavy + 1])
        starts = starts[(starts > 0) & (starts < len(counts))]
        return np.unique((self.highs[starts - 1] + self.lows[starts]) / 2)


def _beyond(quartile: Floats, median: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.where((quartile > 0) & (median > 0), quartile * (quartile / median), 2 * quartile - median)


def binned(edges: Floats, x: Floats) -> Bins:
    return np.where(np.isnan(x), OTHER, edges.searchsorted(x)).astype(np.uint8)


def level_classes(column: Column, x: Floats, features: TreeInputs) -> Floats:
    """Each level's class. Levels whose rows are alike in the features are neighbours, and the rarest share the last."""
    codes = x[x >= 0].astype(np.intp)
    counts = np.bincount(codes, minlength=len(column.levels))
    common = np.sort(
        np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts >= FEWEST_ROWS), OTHER)]
    )
    if len(common) > 2 and not (column.ordered or column.dates) and (terms := features.design(_PROFILE_ROWS)):
        from scipy.cluster.hierarchy import leaves_list, linkage  # slow to load

        members = x[:_PROFILE_ROWS] == common[:, None]
        profiles = members @ np.array(list(terms.values())).T / members.sum(axis=1, keepdims=True).clip(1)
        common = common[leaves_list(linkage(profiles, "ward"))]
    classes = np.full(len(counts), float(OTHER))
    classes[common] = np.arange(len(common))
    return classes


class Trend(NamedTuple):
    """A column's regression on the bins before it, which saves its trees many splits. ``edges`` bin the result.

    A term is (feature, bin), which is 1 in that bin, or (feature, −1) for the feature's own value.
    """

    terms: Ints
    slopes: Floats
    edges: Floats


class TreeInputs:
    """What a column's trees can test in n rows: its own trend, and then the columns before it."""

    def __init__(self, d: int, n: int) -> None:
        self.bins, self.nominal = np.zeros((d + 1, n), np.uint8), [False]
        self.numbers: list[tuple[Floats, Floats] | None] = [None]
        self._offered = cache(self._terms_of)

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

    def term(self, feature: int, which: int, n: int | None = None) -> Floats:
        bins, numbers = self.bins[feature, :n], self.numbers[feature]
        if which >= 0 or numbers is None:
            return np.asarray(bins == which, float)
        return np.where(bins < OTHER, straightened(numbers[0][:n], numbers[1]), 0.0)

    def _terms_of(self, feature: int, n: int) -> dict[tuple[int, int], Floats]:
        counts = np.bincount(bins := self.bins[feature, :n], minlength=GAP + 1)
        listed = [GAP, 0] if self.numbers[feature] else np.argsort(-counts)[:_LEVELS_AS_TERMS].tolist()
        listed = [which for which in listed if len(bins) / 200 < counts[which] < len(bins)]
        return {
            (feature, which): self.term(feature, which, n)
            for which in listed + [-1] * bool(self.numbers[feature])
        }

    def design(self, n: int) -> dict[tuple[int, int], Floats]:
        """All the terms that a trend may have, with their values in the first n rows."""
        return {term: x for j in range(1, len(self.nominal)) for term, x in self._offered(j, n).items()}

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


def trend_of(features: TreeInputs, y: Floats) -> Trend | None:
    """By forward selection."""
    seen = ~np.isnan(y := y[:_TREND_ROWS])
    if not (terms := features.design(_TREND_ROWS)) or seen.sum() < 2:
        return None
    values = np.array([x[seen] for x in terms.values()])
    values -= values.mean(axis=1, keepdims=True)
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
    stretches, classes = Stretches.of(
        features.along(trend := Trend(np.array(list(terms))[chosen], slopes, slopes))
    )
    return trend._replace(edges=stretches.edges(classes))
