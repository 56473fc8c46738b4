"""A column's values in classes, to be drawn, and in at most 254 bins, to be tested."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.data import Column
from gaussmix.data.clues import FEWEST_ROWS
from gaussmix.learning.drawing.trees import OTHER, Bins

# Values that are not common share a class with their neighbours, of at least this share of the rows.
_CLASS_SHARE = 1e-3
_EVEN_BINS, _HEAVY_SHARE = 200, 0.02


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


def level_classes(column: Column, x: Floats, profiles: Floats | None) -> Floats:
    """Each level's class. Levels whose rows have like ``profiles`` are neighbours, and the rarest share the last."""
    codes = x[x >= 0].astype(np.intp)
    counts = np.bincount(codes, minlength=len(column.levels))
    common = np.sort(
        np.argsort(-counts, kind="stable")[: min(np.count_nonzero(counts >= FEWEST_ROWS), OTHER)]
    )
    if len(common) > 2 and profiles is not None and profiles.size and not (column.ordered or column.dates):
        from scipy.cluster.hierarchy import leaves_list, linkage  # slow to load

        members = x[: len(profiles)] == common[:, None]
        common = common[
            leaves_list(linkage(members @ profiles / members.sum(axis=1, keepdims=True).clip(1), "ward"))
        ]
    classes = np.full(len(counts), float(OTHER))
    classes[common] = np.arange(len(common))
    return classes
