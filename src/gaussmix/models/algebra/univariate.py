"""Many mixtures on the line at once: their quantiles, turning points and highest-density regions."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from gaussmix._types import Floats, Ints
from gaussmix.backends.native import NativeBackend
from gaussmix.models.algebra.roots import find_roots

_ROOT_2PI = math.sqrt(2 * math.pi)


def _total(weights: Floats, values: Floats) -> Floats:
    sums: Floats = np.einsum("kn,kn->n", weights, values)
    return sums


class Univariate(NamedTuple):
    """n mixtures of k components. Each array is (k, n); ``sds`` may be (k, 1), shared by all."""

    weights: Floats
    means: Floats
    sds: Floats

    def take(self, which: Ints | None) -> Univariate:
        if which is None:
            return self
        sds = self.sds if self.sds.shape[1] == 1 else self.sds.take(which, axis=1)
        return Univariate(self.weights.take(which, axis=1), self.means.take(which, axis=1), sds)

    def _span(self, points: Floats) -> tuple[Floats, Floats]:
        """The least and the greatest of a point for each component that has weight."""
        present = self.weights > 0
        return np.where(present, points, np.inf).min(axis=0), np.where(present, points, -np.inf).max(axis=0)

    @property
    def _narrowest(self) -> Floats:
        return np.broadcast_to(self.sds.min(axis=0), self.means.shape[1])

    def _sums(self, x: Floats) -> Floats:
        """Whole weights and tails add up apart, so that a tail still counts between clusters."""
        return NativeBackend().line_sums(*self, x)

    def quantile(self, q: Floats | float) -> Floats:
        """The quantile of each mixture at one level, or at a level of its own."""
        # The upper half is mirrored, since its digits would be lost beside 1.
        sign, tail = np.where(q > 0.5, -1.0, 1.0), np.broadcast_to(np.minimum(q, 1 - q), self.means.shape[1])
        found = self._replace(means=sign * self.means)._lower_quantile(np.where(tail > 0, tail, 0.5))
        return sign * np.where(tail > 0, found, -np.inf)

    def _lower_quantile(self, levels: Floats) -> Floats:
        probits = ndtri(levels)
        mean = _total(self.weights, self.means)
        sd = np.sqrt(_total(self.weights, np.square(self.means - mean) + np.square(self.sds)))

        def probe(x: Floats, which: Ints | None) -> tuple[Floats, Floats]:
            q, probit = (levels, probits) if which is None else (levels[which], probits[which])
            passed, tails, density, rise = self.take(which)._sums(x)
            excess = (passed - q) - tails
            # Halley's step for Φ⁻¹(F(x)), which is a straight line for one component. Near the root its
            # value comes from the excess by a series, since the excess has more digits than F.
            at = ndtri(passed - tails)
            slope, near = density * np.exp(at * at / 2), excess * -_ROOT_2PI / density
            newton = np.where(
                np.abs(excess) < 1e-6 * q, near * (1 + near * slope * at / 2), (probit - at) / slope
            )
            bend = at * slope + rise / density
            return excess, newton / np.maximum(1 + newton * bend / 2, 0.5)

        low, high = self._span(self.means + probits * self.sds)
        return find_roots(probe, low, high, mean + probits * sd, 1e-5 * self._narrowest / (1 - probits))

    def _log_density(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """log p and its first two derivatives."""
        z = (x - self.means) / self.sds
        with np.errstate(divide="ignore"):
            scores = np.log(self.weights / (self.sds * _ROOT_2PI)) - z * z / 2
        top = scores.max(axis=0)
        shares = np.exp(scores - top)
        total, pulls = shares.sum(axis=0), z / -self.sds
        slope = _total(shares, pulls) / total
        return top + np.log(total), slope, _total(shares, np.square(pulls - slope) - self.sds**-2) / total

    def turning_points(self, probes: int) -> tuple[Ints, Floats, Floats]:
        """Each mixture's modes and the dips between them, from left to right: whose, where, and log p.

        A mode lies within one standard deviation of some mean, where the slope is tried at ``probes`` points.
        """
        k, n = self.means.shape
        grid = (self.means + np.linspace(-1, 1, probes)[:, None, None] * self.sds).reshape(-1, n)
        grid = np.sort(np.clip(grid, *self._span(self.means)), axis=0)
        rising = np.zeros((len(grid) + 2, n), bool)
        rising[0] = True
        step = max(1, 2**16 // (k * n))
        for start in range(0, len(grid), step):
            tried = grid[start : start + step]
            lines = self if len(tried) == 1 else self.take(np.tile(np.arange(n), len(tried)))
            slopes = lines._log_density(tried.ravel())[1].reshape(-1, n)
            rising[start + 1 : start + 1 + len(tried)] = slopes > 0
        grid = np.concatenate([grid[:1], grid, grid[-1:]])
        whose, cell = np.nonzero((rising[1:] != rising[:-1]).T)
        lines, sign = self.take(whose), np.where(rising[cell, whose], -1.0, 1.0)

        def probe(x: Floats, which: Ints | None) -> tuple[Floats, Floats]:
            _, slope, curvature = lines.take(which)._log_density(x)
            return slope * (sign if which is None else sign[which]), -slope / curvature

        low, high = grid[cell, whose], grid[cell + 1, whose]
        points = find_roots(probe, low, high, low / 2 + high / 2, 1e-8 * lines._narrowest)
        return whose, points, lines._log_density(points)[0]

    def highest_mode(self) -> Floats:
        whose, points, heights = self.turning_points(5)
        order = np.lexsort((-heights, whose))
        return points[order[whose.searchsorted(np.arange(self.means.shape[1]))]]

    def densest_region(self, probability: float) -> Floats:
        """The shortest set that holds this probability: (n, intervals, 2), padded with NaN."""
        n = self.means.shape[1]
        flanks = _Flanks(self)
        peak = np.maximum.reduceat(flanks.top, flanks.whose.searchsorted(np.arange(n)))
        # Below this level, no component leaves more than 1 − probability outside.
        reach = float(ndtri((1 - probability) / 2))
        least = np.log((1 - probability) / (len(self.sds) * _ROOT_2PI * self.sds.max(axis=0))) - reach**2 / 2
        levels = peak - reach**2 / 2

        def probe(level: Floats, which: Ints | None) -> tuple[Floats, Floats]:
            levels[slice(None) if which is None else which] = level
            cut, x = flanks.cut(levels, which)
            lines, whose, side = self.take(flanks.whose[cut]), flanks.whose[cut], flanks.side[cut]
            passed, tails, _, _ = lines._sums(x)
            mass = np.bincount(whose, side * (passed - tails), n)
            rate = np.bincount(whose, 1 / np.abs(lines._log_density(x)[1]), n) * np.exp(levels)
            chosen = slice(None) if which is None else which
            short: Any = probability - mass[chosen]
            return short, -short / rate[chosen]

        low = np.minimum(least, levels - 1)
        cut, x = flanks.cut(find_roots(probe, low, peak, levels.copy(), np.full(n, 1e-8 * reach**2)), None)
        whose = flanks.whose[cut]
        place = np.arange(len(whose)) - whose.searchsorted(whose)
        ends = np.full((n, place.max(initial=1) + 1), np.nan)
        ends[whose, place] = x
        return ends.reshape(n, -1, 2)


class _Flanks:
    """The two sides of every mode, from left to right. On each, the density only falls away from the mode."""

    def __init__(self, lines: Univariate) -> None:
        whose, points, heights = lines.turning_points(9)
        modes = np.flatnonzero((np.arange(len(whose)) - whose.searchsorted(whose)) % 2 == 0).repeat(2)
        self.lines, self.whose, self.side = lines, whose[modes], np.tile([-1, 1], len(modes) // 2)
        self.mode, self.top = points[modes], heights[modes]
        dips = (modes + self.side).clip(0, len(whose) - 1)
        outer = (whose[dips] != self.whose) | (dips == modes)
        left, right = (
            lines._span(lines.means - 40 * lines.sds)[0],
            lines._span(lines.means + 40 * lines.sds)[1],
        )
        self.foot = np.where(
            outer, np.where(self.side < 0, left[self.whose], right[self.whose]), points[dips]
        )
        self.bottom = np.where(outer, -np.inf, heights[dips])
        self.latest = self.mode + self.side * 2 * lines._narrowest[self.whose]

    def cut(self, levels: Floats, mixtures: Ints | None) -> tuple[Ints, Floats]:
        """The flanks of these mixtures that pass through their level of log p, and where."""
        level = levels[self.whose]
        crossing = (self.bottom < level) & (level < self.top)
        cut = np.flatnonzero(crossing if mixtures is None else crossing & np.isin(self.whose, mixtures))
        lines, level, side = self.lines.take(self.whose[cut]), level[cut], self.side[cut]

        def probe(x: Floats, which: Ints | None) -> tuple[Floats, Floats]:
            height, slope, _ = lines.take(which)._log_density(x)
            chosen = slice(None) if which is None else which
            return (level[chosen] - height) * side[chosen], (level[chosen] - height) / slope

        low, high = np.minimum(self.mode, self.foot)[cut], np.maximum(self.mode, self.foot)[cut]
        self.latest[cut] = find_roots(probe, low, high, self.latest[cut], 1e-8 * lines._narrowest)
        return cut, self.latest[cut]


def takeovers(log_weights: Floats, means: Floats, sds: Floats) -> Floats:
    """The points, ascending, at which the most probable of (k,) components changes."""
    present = log_weights > -np.inf
    heights, means, sds = (log_weights - np.log(sds))[present], means[present], sds[present]
    i, j = np.triu_indices(len(means), 1)
    # Two components tie where a t² + b t + c = 0, with t measured from the first mean.
    apart = (means[j] - means[i]) / sds[j]
    a, b, c = (sds[j] ** -2 - sds[i] ** -2) / 2, -apart / sds[j], heights[i] - heights[j] + apart**2 / 2
    with np.errstate(all="ignore"):
        half = -(b + np.copysign(np.sqrt(b * b - 4 * a * c), b)) / 2
        ties = np.concatenate([half / a, c / half]) + np.tile(means[i], 2)
    first, second, real = np.tile(i, 2), np.tile(j, 2), np.isfinite(ties)
    ties, first, second = ties[real], first[real], second[real]
    for other in range(len(means)):
        own = heights[first] - np.square((ties - means[first]) / sds[first]) / 2
        rival = heights[other] - np.square((ties - means[other]) / sds[other]) / 2
        kept = (rival <= own + 1e-12 * (1 + np.abs(own))) | (first == other) | (second == other)
        ties, first, second = ties[kept], first[kept], second[kept]
    return np.unique(ties)
