"""Many mixtures on the line at once: their moments, tails, quantiles, modes and highest-density regions."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.backends.native import NativeBackend
from gaussmix.models.algebra import student
from gaussmix.models.algebra.moments import NEGLIGIBLE, flat, mean_and_variance, mixed
from gaussmix.models.algebra.roots import find_roots
from gaussmix.models.transforms import Transform

_ROOT_2PI = math.sqrt(2 * math.pi)
# Under a transform the density is tabulated at these scales from each centre. The height of a region's end is then
# right to about 0.1%, while the probability between the ends is exact.
_STEPS = np.linspace(-7.5, 7.5, 151)
# Under a transform, the density of a t rises without end towards a bound. An interval that the bound closes is left
# out of a region unless it holds this share of its probability.
_LEAST_AT_BOUND = 1e-5
_HALVINGS = 48
_BLOCK_CELLS = 2**18


def _total(weights: Floats, values: Floats) -> Floats:
    sums: Floats = np.einsum("k...,k...->...", weights, values)
    return sums


def find_quantiles(
    sums: Callable[[Floats, Ints | None], Any],
    levels: Floats,
    low: Floats,
    high: Floats,
    start: Floats,
    enough: Floats,
) -> Floats:
    """As ``find_roots``, for the points below which ``levels`` lie. ``sums`` answers as ``Line.sums`` does."""
    from scipy.special import ndtri

    probits = ndtri(levels)

    def probe(x: Floats, which: Ints | None) -> tuple[Floats, Floats]:
        q, probit = (levels, probits) if which is None else (levels[which], probits[which])
        passed, tails, density, rise = sums(x, which)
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

    return find_roots(probe, low, high, start, enough)


class Uniform(NamedTuple):
    """The noise of n mixtures: its (n,) weights, and where it lies."""

    weights: Floats
    centre: Any
    width: Any

    def below(self, x: Floats) -> Floats:
        mass: Floats = self.weights * ((x - self.centre) / self.width + 0.5).clip(0, 1)
        return mass


class Line(NamedTuple):
    """n mixtures of k Gaussians or t's, and noise. Each array is (k, n); ``scales`` and ``dof`` may be (k, 1).

    The components lie on the scale of the ``transform``, if there is one. ``below``, ``above``, ``two_sided`` and
    ``sums`` take points on that scale, and the other methods answer in the user's units.
    """

    weights: Floats
    means: Floats
    scales: Floats
    dof: Floats | None = None
    noise: Uniform | None = None
    transform: Transform | None = None

    def take(self, which: Ints | None) -> Line:
        if which is None:
            return self
        weights, means = (part.take(which, axis=1) for part in (self.weights, self.means))
        scales, dof = (own if own is None or own.shape[1] == 1 else own.take(which, 1) for own in self[2:4])
        noise = self.noise and Uniform(*(part[which] if np.ndim(part) else part for part in self.noise))
        return Line(weights, means, scales, dof, noise, self.transform)  # type: ignore[arg-type]

    def _mirrored(self, sign: Any = -1.0) -> Line:
        """The digits of an upper tail would be lost beside 1."""
        noise = self.noise and self.noise._replace(centre=sign * self.noise.centre)
        return self._replace(means=sign * self.means, noise=noise)

    def _back(self, z: Floats) -> Floats:
        return z if self.transform is None else self.transform.inverse(z)

    def _span(self, points: Floats) -> tuple[Floats, Floats]:
        """The least and the greatest of a point for each component that has weight."""
        present = self.weights > 0
        return np.where(present, points, np.inf).min(axis=0), np.where(present, points, -np.inf).max(axis=0)

    @property
    def _narrowest(self) -> Floats:
        return np.broadcast_to(self.scales.min(axis=0), self.means.shape[1])

    def moments(self) -> tuple[Floats, Floats]:
        """The mean and the variance."""
        weights, each = self.weights, np.zeros((2, *self.means.shape))
        if self.transform is None:
            each[0], each[1] = self.means, np.square(self.scales) * student.variance_ratio(self.dof)
        else:
            own, scales = weights > NEGLIGIBLE, np.broadcast_to(self.scales, weights.shape)
            each[:, own] = mean_and_variance(self.transform, self.means[own], scales[own])
        if self.noise:
            shares, centre, width = self.noise
            uniform = np.reshape(flat(self.transform, centre - width / 2, centre + width / 2), (2, 1, 1))
            weights, each = np.vstack([weights, shares]), np.hstack([each, uniform * np.ones(len(shares))])
        return mixed(self.transform, weights, *each)

    def mean(self) -> Floats:
        return self.moments()[0]

    def std(self) -> Floats:
        return np.sqrt(self.moments()[1])

    def below(self, x: Floats) -> Floats:
        with np.errstate(over="ignore"):
            mass = _total(self.weights, student.below(self.dof, (x - self.means) / self.scales))
        return mass + self.noise.below(x) if self.noise else mass

    def above(self, x: Floats) -> Floats:
        return self._mirrored().below(-x)

    def two_sided(self, x: Floats) -> Floats:
        tails: Floats = np.minimum(2 * np.minimum(self.below(x), self.above(x)), 1)
        return tails

    def sums(self, x: Floats) -> Floats:
        """As ``NativeBackend.line_sums``. Weights and tails add up apart, so that a tail counts between clusters."""
        if self.dof is None:
            sums = NativeBackend().line_sums(self.weights, self.means, self.scales, x)
        else:
            z = (x - self.means) / self.scales
            heights = np.exp(student.log_fall(self.dof, z * z, 1)) / self.scales
            tails = np.where(z >= 0, 1, -1) * student.below(self.dof, -np.abs(z))
            terms = z >= 0, tails, heights, heights * student.pull(self.dof, z * z, 1) * z / -self.scales
            sums = np.array([(self.weights * term).sum(axis=0) for term in terms])
        if noise := self.noise:
            sums[0] += noise.below(x)
            sums[2] += noise.weights * (np.abs(x - noise.centre) < noise.width / 2) * _ROOT_2PI / noise.width
        return sums

    def quantile(self, q: Floats | float) -> Floats:
        """The quantile of each mixture at one level, or at a level of its own."""
        return self._back(self._quantile(q))

    def quantiles(self, levels: Floats) -> Floats:
        """(n, levels)."""
        found = [self.quantile(level) for level in levels.tolist()]
        return np.reshape(found, (len(levels), self.means.shape[1])).T

    def _quantile(self, q: Floats | float) -> Floats:
        sign, tail = np.where(q > 0.5, -1.0, 1.0), np.broadcast_to(np.minimum(q, 1 - q), self.means.shape[1])
        found = self._mirrored(sign)._lower_quantile(np.where(tail > 0, tail, 0.5))
        return sign * np.where(tail > 0, found, -np.inf)

    def _lower_quantile(self, levels: Floats) -> Floats:
        from scipy.special import ndtri, stdtrit

        probits = ndtri(levels)
        mean = _total(self.weights, self.means)
        sd = np.sqrt(_total(self.weights, np.square(self.means - mean) + np.square(self.scales)))
        # The mixture's quantile lies among those of its components.
        each = self.means + self.scales * (probits if self.dof is None else stdtrit(self.dof, levels))
        (low, high), start, enough = self._span(each), mean + probits * sd, 1e-5
        if self.dof is not None or self.noise:
            start, enough = np.take_along_axis(each, self.weights.argmax(axis=0)[None], axis=0)[0], 1e-10
        if self.noise:
            own = self.noise.centre + (levels - 0.5) * self.noise.width
            low, high = np.minimum(low, own), np.maximum(high, own)
        tolerance = enough * self._narrowest / (1 - probits)
        return find_quantiles(lambda x, which: self.take(which).sums(x), levels, low, high, start, tolerance)

    def _log_density(self, x: Floats) -> tuple[Floats, Floats, Floats]:
        """log p and its first two derivatives, less the noise, which is flat and so moves no mode or contour."""
        z = (x - self.means) / self.scales
        with np.errstate(divide="ignore"):
            scores = np.log(self.weights / (self.scales * _ROOT_2PI)) + student.log_fall(self.dof, z * z, 1)
        top = scores.max(axis=0)
        shares, pulls, bends = np.exp(scores - top), z / -self.scales, self.scales**-2
        if self.dof is not None:
            u = student.pull(self.dof, z * z, 1)
            pulls, bends = u * pulls, u * bends - 2 * np.square(u * pulls) / (self.dof + 1)
        total = shares.sum(axis=0)
        slope = _total(shares, pulls) / total
        return top + np.log(total), slope, _total(shares, np.square(pulls - slope) - bends) / total

    def turning_points(self, probes: int) -> tuple[Ints, Floats, Floats]:
        """Each mixture's modes and the dips between them, from left to right: whose, where, and log p.

        A mode lies within one scale of some centre, where the slope is tried at ``probes`` points.
        """
        k, n = self.means.shape
        grid = (self.means + np.linspace(-1, 1, probes)[:, None, None] * self.scales).reshape(-1, n)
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

    def mode(self) -> Floats:
        """The highest, on the scale of the components."""
        whose, points, heights = self.turning_points(5)
        order = np.lexsort((-heights, whose))
        return points[order[whose.searchsorted(np.arange(self.means.shape[1]))]]

    def region(self, probability: float) -> Floats:
        """The shortest set that holds this probability: (n, intervals, 2), padded with NaN."""
        k, n = self.means.shape
        if self.transform is None:
            whose, x = self._region(probability)
        else:
            parts = np.array_split(np.arange(n), min(n, 1 + n * k * len(_STEPS) // _BLOCK_CELLS))
            found = [_tabulated_region(self.take(part), self.transform, probability) for part in parts]
            whose = np.concatenate([part[own] for part, (own, _) in zip(parts, found, strict=True)])
            x = np.concatenate([own for _, own in found])
        place = np.arange(len(whose)) - whose.searchsorted(whose)
        ends = np.full((n, place.max(initial=1) + 1), np.nan)
        ends[whose, place] = x
        return ends.reshape(n, -1, 2)

    def _region(self, probability: float) -> tuple[Ints, Floats]:
        from scipy.special import ndtri

        (k, n), tail, turns = self.means.shape, (1 - probability) / 2, self.turning_points(9)
        firsts, reach = turns[0].searchsorted(np.arange(n)), float(ndtri(tail))
        peak = np.maximum.reduceat(turns[2], firsts)
        levels = peak - reach**2 / 2
        if self.dof is None and not self.noise:
            # Below this level, no component leaves more than 1 − probability outside.
            least = np.log(2 * tail / (k * _ROOT_2PI * self.scales.max(axis=0))) - reach**2 / 2
        else:
            # Below this level, the region holds all between the two quantiles.
            ends = [self._log_density(self._quantile(q))[0] for q in (tail, 1 - tail)]
            least = np.min([*ends, np.minimum.reduceat(turns[2], firsts)], axis=0)
        low = np.minimum(least, levels) - 1
        pieces = _MonotonePieces(self, *turns, low)

        def probe(level: Floats, which: Ints | None) -> tuple[Floats, Floats]:
            levels[slice(None) if which is None else which] = level
            cut, x = pieces.cut(levels, which)
            lines, whose, side = self.take(pieces.whose[cut]), pieces.whose[cut], pieces.side[cut]
            passed, tails, density, _ = lines.sums(x)
            mass = np.bincount(whose, side * (passed - tails), n)
            rate = np.bincount(whose, density / np.abs(lines._log_density(x)[1]), n) / _ROOT_2PI
            chosen = slice(None) if which is None else which
            short: Any = probability - mass[chosen]
            return short, -short / rate[chosen]

        cut, x = pieces.cut(find_roots(probe, low, peak, levels.copy(), np.full(n, 1e-8 * reach**2)), None)
        return pieces.whose[cut], x

    def boundaries(self, logs: Floats, clusters: Ints) -> Floats:
        """The points, ascending, at which one mixture's likeliest cluster changes. ``logs`` are of its weights."""
        groups = [clusters == c for c in range(clusters.max() + 1)]
        if self.dof is None and not self.noise and len(groups) == len(clusters):
            return _gaussian_boundaries(logs, self.means[:, 0], self.scales[:, 0])

        def likeliest(x: Floats) -> Ints:
            falls = student.log_fall(self.dof, np.square((x - self.means) / self.scales), 1)
            scores = logs[:, None] - np.log(self.scales * _ROOT_2PI) + falls
            scores = np.array([np.logaddexp.reduce(scores[own]) for own in groups])
            floor = np.log(self.noise.weights / self.noise.width) if self.noise else -np.inf
            return np.where(scores.max(axis=0) < floor, -1, scores.argmax(axis=0))

        grid = np.sort(self.means + self.scales * np.sinh(np.linspace(-20, 20, 2001)), axis=None)
        changes = np.flatnonzero(np.diff(labels := likeliest(grid)))
        low, high = grid[changes], grid[changes + 1]
        for _ in range(_HALVINGS):
            same = likeliest(middle := low / 2 + high / 2) == labels[changes]
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        return high


class _MonotonePieces:
    """The two sides of every mode, from left to right. On each, the density only falls away from the mode."""

    def __init__(self, lines: Line, whose: Ints, points: Floats, heights: Floats, least: Floats) -> None:
        """From the turning points. The outermost pieces reach down to the level ``least``."""
        modes = np.flatnonzero((np.arange(len(whose)) - whose.searchsorted(whose)) % 2 == 0).repeat(2)
        self.lines, self.whose, self.side = lines, whose[modes], np.tile([-1, 1], len(modes) // 2)
        self.mode, self.top = points[modes], heights[modes]
        dips = (modes + self.side).clip(0, len(whose) - 1)
        outer = (whose[dips] != self.whose) | (dips == modes)
        with np.errstate(over="ignore"):
            # No density is above that of a Gaussian at its mean, so at this fall all together are below the level.
            fall = np.maximum(-np.log(lines.scales * _ROOT_2PI) - least, 1)
            squares = 2 * fall if lines.dof is None else lines.dof * np.expm1(2 * fall / (lines.dof + 1))
        reach = np.sqrt(squares).clip(40, 1e100) * lines.scales
        left, right = lines._span(lines.means - reach)[0], lines._span(lines.means + reach)[1]
        beyond = np.where(self.side < 0, left[self.whose], right[self.whose])
        self.foot = np.where(outer, beyond, points[dips])
        self.bottom = np.where(outer, -np.inf, heights[dips])
        self.latest = self.mode + self.side * 2 * lines._narrowest[self.whose]

    def cut(self, levels: Floats, mixtures: Ints | None) -> tuple[Ints, Floats]:
        """The pieces of these mixtures that pass through their level of log p, and where."""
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


def _tabulated_region(lines: Line, transform: Transform, probability: float) -> tuple[Ints, Floats]:
    """The Jacobian tilts the density, so its peaks are not those of the components."""
    n = lines.means.shape[1]
    steps = _STEPS if lines.dof is None else np.union1d(_STEPS, np.sinh(2 * _STEPS[::3]))
    grid = (lines.means + steps[:, None, None] * lines.scales).reshape(-1, n)
    jumps = transform._kinks
    if noise := lines.noise:
        box = noise.centre + noise.width * np.linspace(-0.5, 0.5, len(_STEPS))
        grid, jumps = np.vstack([grid, box[:, None] + 0 * grid[0]]), np.append(jumps, box[[0, -1]])
    # The density may jump at a kink or at the end of the noise, so there is a point on each side.
    sides = jumps[:, None, None] + np.array([[-1e-9], [1e-9]]) * lines._narrowest
    grid = np.sort(np.vstack([grid, sides.reshape(-1, n).clip(grid.min(axis=0), grid.max(axis=0))]), axis=0)
    heights = np.full(grid.shape, -np.inf)
    with np.errstate(all="ignore"):
        for c, (weight, mean, scale) in enumerate(zip(lines.weights, lines.means, lines.scales, strict=True)):
            dof = None if lines.dof is None else lines.dof[c]
            fall = student.log_fall(dof, np.square((grid - mean) / scale), 1)
            heights = np.logaddexp(heights, np.log(weight / scale) + fall)
        if noise:
            inside = np.abs(grid - noise.centre) <= noise.width / 2
            heights = np.logaddexp(heights, np.log(inside * noise.weights * _ROOT_2PI / noise.width))
        heights = np.fmax(heights + transform.log_jacobian(transform.inverse(grid)), -1e4).T
    # A point beyond each end, below every level, closes an interval that runs up to a bound.
    heights = np.pad(heights, ((0, 0), (1, 1)), constant_values=-2e4)
    grid = np.pad(grid.T, ((0, 0), (1, 1)), "edge")

    def intervals(levels: Floats) -> tuple[Ints, Floats, Floats]:
        """Those above each level: whose they are, their (m, 2) ends, and their probabilities."""
        whose, cell = np.nonzero(np.diff(heights > levels[:, None], axis=1))
        share = (levels[whose] - heights[whose, cell]) / (heights[whose, cell + 1] - heights[whose, cell])
        z = grid[whose, cell] + share * (grid[whose, cell + 1] - grid[whose, cell])
        passed, tails, _, _ = lines.take(whose).sums(z)
        z = np.where(z == grid[whose, 0], -np.inf, np.where(z == grid[whose, -1], np.inf, z)).reshape(-1, 2)
        masses = (passed - tails)[1::2] - (passed - tails)[::2]
        kept = np.isfinite(z).all(axis=1) | (masses >= _LEAST_AT_BOUND * probability)
        return whose[::2][kept], z[kept], masses[kept]

    low, high = np.full(n, -1.5e4), heights.max(axis=1)
    for _ in range(_HALVINGS):
        whose, _, masses = intervals(middle := (low + high) / 2)
        enough = np.bincount(whose, masses, n) >= probability
        low, high = np.where(enough, middle, low), np.where(enough, high, middle)
    whose, z, _ = intervals(low)
    return whose.repeat(2), transform.inverse(z.ravel())


def _gaussian_boundaries(log_weights: Floats, means: Floats, sds: Floats) -> Floats:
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
