"""The modes of mixtures in two or more columns, by climbing from the means and from where ridges cross."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.models.algebra import student

_MOST_STEPS = 500
# In standard deviations: the longest Newton step, the last step, and two maxima that are one.
_TRUST_RADIUS, _LAST_STEP, _SAME_MODE = 0.5, 1e-9, 1e-3
# Work arrays of this many numbers stay in cache.
_BLOCK_CELLS = 2**16
# To score all k² / 2 crossings would be cubic. This many for each component are all of them up to k = 17.
_CROSSINGS_EACH = 8
# One mixture can afford more, which are all of them up to k = 63.
_CROSSINGS_OF_ONE = 2000
# A crossing that makes a mode lies almost on it, so its height ranks it well, and only the highest are climbed.
_CLIMBED_CROSSINGS = 8
# In nats. Two ridges make a mode of their own only where they cross within this of the lower peak.
_MOST_FALL = 8


class _Derivatives(NamedTuple):
    """log p at some points, its gradient, and its Hessian as ``scatter − precision``."""

    height: Floats
    gradient: Floats
    precision: Floats
    scatter: Floats


class ModeFinder(NamedTuple):
    """n mixtures of k components in d columns.

    Attributes:
        peaks: (n, k). The log of weight × density at each component's own mean.
        means: (n, k, d).
        precisions: (n, k, d, d), or (1, k, d, d) if the mixtures share them.
        dof: (n, k), for t components.
    """

    peaks: Floats
    means: Floats
    precisions: Floats
    dof: Floats | None = None

    def _fall(self, dof: Floats | None, squares: Floats) -> Floats:
        """How far the log density has fallen from its peak."""
        return squares / 2 if dof is None else (dof + self.means.shape[2]) / 2 * np.log1p(squares / dof)

    def _dof(self, whose: Ints, components: Ints | slice = slice(None)) -> Floats | None:
        return None if self.dof is None else self.dof[whose, components].T

    def _precisions(self, whose: Ints, components: Ints) -> Floats:
        chosen: Floats = self.precisions[whose if len(self.precisions) > 1 else 0, components]
        return chosen

    def _shares(self, whose: Ints, points: Floats) -> tuple[Floats, Floats, Floats, Any]:
        """log p at p points, and each component's share, (k, p), gradient of its log, (k, d, p), and t's pull."""
        toward = self.means.transpose(1, 2, 0).take(whose, axis=2) - np.ascontiguousarray(points.T)
        if len(self.precisions) == 1:
            pulls = self.precisions[0] @ toward
        else:
            pulls = np.einsum("pkij,kjp->kip", self.precisions[whose], toward)
        squares, dof = np.einsum("kip,kip->kp", toward, pulls), self._dof(whose)
        scores = self.peaks.T.take(whose, axis=1) - self._fall(dof, squares)
        u = student.pull(dof, squares, len(points.T))
        shares = np.exp(scores - (top := scores.max(axis=0)))
        total = shares.sum(axis=0)
        return top + np.log(total), shares / total, pulls if dof is None else pulls * u[:, None], u

    def _blocks(self, count: int) -> list[slice]:
        step = max(64, _BLOCK_CELLS // self.means[0].size)
        return [slice(start, start + step) for start in range(0, max(count, 1), step)]

    def _heights(self, whose: Ints, points: Floats) -> Floats:
        return np.concatenate([self._shares(whose[b], points[b])[0] for b in self._blocks(len(points))])

    def _derivatives(self, whose: Ints, points: Floats) -> _Derivatives:
        parts = []
        for block in self._blocks(len(points)):
            height, shares, pulls, u = self._shares(whose[block], points[block])
            gradient = np.einsum("kp,kip->ip", shares, pulls)
            if len(self.precisions) == 1:
                precision = np.tensordot((shares * u).T, self.precisions[0], 1)
            else:
                precision = np.einsum("kp,pkij->pij", shares * u, self.precisions[whose[block]])
            spread = (pulls - gradient) * np.sqrt(shares)[:, None]
            if (dof := self._dof(whose[block])) is not None:
                spread = np.vstack([spread, pulls * np.sqrt(2 * shares / (dof + len(gradient)))[:, None]])
            spread = spread.T.copy()
            parts.append((height, gradient.T, precision, spread @ spread.mT))
        return _Derivatives(*map(np.concatenate, zip(*parts, strict=True)))

    def _climb(self, whose: Ints, starts: Floats) -> Floats:
        """The fixed-point step always climbs, but slowly. Newton's is taken where it is short and goes up."""
        points, fallbacks, heights = starts.copy(), starts.copy(), np.full(len(starts), -np.inf)
        going = np.arange(len(starts))
        for _ in range(_MOST_STEPS):
            height, gradient, precision, scatter = self._derivatives(whose[going], points[going])
            fixed_point = np.linalg.solve(precision, gradient[..., None])[..., 0]
            newton = np.linalg.solve((1 + 1e-12) * precision - scatter, gradient[..., None])[..., 0]
            length = np.sqrt(np.abs(np.einsum("pi,pij,pj->p", newton, precision, newton)))
            uphill = np.einsum("pi,pi->p", newton, gradient) > 0
            short = np.einsum("pi,pi->p", fixed_point, gradient) < _TRUST_RADIUS**2
            newton *= (_TRUST_RADIUS / np.maximum(length, _TRUST_RADIUS))[:, None]
            step = np.where((uphill & short)[:, None], newton, fixed_point)
            fell = height < heights[going] - 1e-13 * (1 + np.abs(height))
            here = points[going]
            points[going] = np.where(fell[:, None], fallbacks[going], here + step)
            fallbacks[going], heights[going] = here + fixed_point, np.where(fell, -np.inf, height)
            going = going[fell | ((length > _LAST_STEP) & (points[going] != here).any(axis=1))]
            if not len(going):
                break
        return points

    def _crossings(self, whose: Ints, i: Ints, j: Ints) -> tuple[Floats, Floats]:
        """A point on the ridge between each pair of components, and the lower of their scores there."""
        first, second = self._precisions(whose, i), self._precisions(whose, j)
        apart = (self.means[whose, j] - self.means[whose, i])[..., None]
        along = np.linalg.solve(first + second, second @ apart)
        scores = [
            self.peaks[whose, c] - self._fall(self._dof(whose, c), (step.mT @ precision @ step)[:, 0, 0])
            for c, precision, step in ((i, first, along), (j, second, along - apart))
        ]
        return self.means[whose, i] + along[..., 0], np.minimum(*scores)

    def highest_modes(self) -> Floats:
        """(n, d)."""
        # At the highest mode some component gives a k-th of the density, and so at least that at its mean.
        least = self.peaks.max(axis=1, keepdims=True) - np.log(k := self.peaks.shape[1])
        strong = self.peaks >= least
        paired, crossings = self._high_crossings(np.broadcast_to(least, strong.shape), _CROSSINGS_EACH * k)
        kept = _places(paired, self._heights(paired, crossings)) < _CLIMBED_CROSSINGS
        whose = np.concatenate([np.nonzero(strong)[0], paired[kept]])
        maxima = self._climb(whose, np.concatenate([self.means[strong], crossings[kept]]))
        first, highest = _places(whose, self._heights(whose, maxima)) == 0, np.empty(self.means[:, 0].shape)
        highest[whose[first]] = maxima[first]
        return highest

    def _high_crossings(self, floors: Floats, most: int) -> tuple[Ints, Floats]:
        """Where two components both score above the lower of their (n, k) floors: whose points, and the points.

        Each mixture keeps the ``most`` that are highest above their floors.
        """
        d, reaching = self.means.shape[2], (self.peaks >= floors) & (self.peaks > -np.inf)
        whose, i, j = np.nonzero(np.triu(reaching[:, :, None] & reaching[:, None, :], 1))
        points, lower = np.empty((len(whose), d)), np.empty(len(whose))
        for start in range(0, len(whose), step := max(1, _BLOCK_CELLS // d**2)):
            b = slice(start, start + step)
            points[b], lower[b] = self._crossings(whose[b], i[b], j[b])
        above = lower - np.minimum(floors[whose, i], floors[whose, j])
        high = np.flatnonzero(above >= 0)
        high = high[_places(whose[high], above[high]) < most]
        return whose[high], points[high]

    def all_modes(self) -> Floats:
        """The modes of one mixture, the highest first: (m, d)."""
        most = max(_CROSSINGS_EACH * self.peaks.size, _CROSSINGS_OF_ONE)
        crossings = self._high_crossings(self.peaks - _MOST_FALL, most)[1]
        starts = np.vstack([self.means[self.peaks > -np.inf], crossings])
        maxima = self._climb(whose := np.zeros(len(starts), np.intp), starts)
        height, _, precision, scatter = self._derivatives(whose, maxima)
        modes: list[int] = []
        for p in np.argsort(-height):
            apart = maxima[modes] - maxima[p]
            if (np.einsum("mi,ij,mj->m", apart, precision[p], apart) > _SAME_MODE**2).all():
                scale = precision[p].diagonal() ** -0.5
                curvature = ((1 + 1e-6) * precision[p] - scatter[p]) * scale * scale[:, None]
                if np.linalg.eigvalsh(curvature)[0] > 0:
                    modes.append(int(p))
        return maxima[modes]


def _places(whose: Ints, heights: Floats) -> Ints:
    """Each height's place among those of its owner, from 0 for the highest."""
    order, places = np.lexsort((-heights, whose)), np.empty(len(whose), np.intp)
    owners = whose[order]
    places[order] = np.arange(len(order)) - owners.searchsorted(owners)
    return places
