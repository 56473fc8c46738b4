"""The modes of mixtures in two or more columns, by climbing from the means and from where ridges cross."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints

_MOST_STEPS = 500
# In standard deviations: the longest Newton step, the last step, and two summits that are one.
_TRUSTED, _ARRIVED, _SAME = 0.5, 1e-9, 1e-3
_BLOCK_CELLS = 2**21


class _Derivatives(NamedTuple):
    """log p at some points, its gradient, and its Hessian as ``scatter − stiffness``."""

    height: Floats
    gradient: Floats
    stiffness: Floats
    scatter: Floats


class Landscape(NamedTuple):
    """n mixtures of k components in d columns.

    Attributes:
        peaks: (n, k). The log of weight × density at each component's own mean.
        means: (n, k, d).
        precisions: (n, k, d, d), or (1, k, d, d) if the mixtures share them.
    """

    peaks: Floats
    means: Floats
    precisions: Floats

    def _precisions(self, whose: Ints, components: Ints | slice = slice(None)) -> Floats:
        return self.precisions[whose if len(self.precisions) > 1 else 0, components]

    def _derivatives(self, whose: Ints, points: Floats) -> _Derivatives:
        k, d = self.means.shape[1:]
        step = max(1, _BLOCK_CELLS // ((k + d) * d))
        if len(points) > step:
            parts = (
                self._derivatives(whose[i : i + step], points[i : i + step])
                for i in range(0, len(points), step)
            )
            return _Derivatives(*map(np.concatenate, zip(*parts, strict=True)))
        toward, precisions = self.means[whose] - points[:, None], self._precisions(whose)
        shared = precisions.ndim == 3
        pulls = (
            (toward.swapaxes(0, 1) @ precisions).swapaxes(0, 1)
            if shared
            else (precisions @ toward[..., None])[..., 0]
        )
        scores = self.peaks[whose] - np.einsum("pki,pki->pk", toward, pulls) / 2
        top = scores.max(axis=1, keepdims=True)
        shares = np.exp(scores - top)
        total = shares.sum(axis=1, keepdims=True)
        shares /= total
        gradient = np.einsum("pk,pki->pi", shares, pulls)
        stiffness = (
            np.tensordot(shares, precisions, 1) if shared else np.einsum("pk,pkij->pij", shares, precisions)
        )
        pulls = pulls - gradient[:, None]
        return _Derivatives(
            (top + np.log(total))[:, 0], gradient, stiffness, (shares[..., None] * pulls).mT @ pulls
        )

    def _climb(self, whose: Ints, starts: Floats) -> Floats:
        """The fixed-point step always climbs, but slowly. Newton's is taken where it is short and goes up."""
        points, retreats, heights = starts.copy(), starts.copy(), np.full(len(starts), -np.inf)
        going = np.arange(len(starts))
        for _ in range(_MOST_STEPS):
            height, gradient, stiffness, scatter = self._derivatives(whose[going], points[going])
            safe = np.linalg.solve(stiffness, gradient[..., None])[..., 0]
            bold = np.linalg.solve((1 + 1e-12) * stiffness - scatter, gradient[..., None])[..., 0]
            length = np.sqrt(np.abs(np.einsum("pi,pij,pj->p", bold, stiffness, bold)))
            uphill = np.einsum("pi,pi->p", bold, gradient) > 0
            short = np.einsum("pi,pi->p", safe, gradient) < _TRUSTED**2
            step = np.where(
                (uphill & short)[:, None], bold * (_TRUSTED / np.maximum(length, _TRUSTED))[:, None], safe
            )
            fell = height < heights[going] - 1e-13 * (1 + np.abs(height))
            here = points[going]
            points[going] = np.where(fell[:, None], retreats[going], here + step)
            retreats[going], heights[going] = here + safe, np.where(fell, -np.inf, height)
            going = going[fell | ((length > _ARRIVED) & (points[going] != here).any(axis=1))]
            if not len(going):
                break
        return points

    def _crossings(self, whose: Ints, i: Ints, j: Ints, share: float) -> tuple[Floats, Floats]:
        """A point on the ridge between each pair of components, and the lower of their scores there."""
        first, second = self._precisions(whose, i), self._precisions(whose, j)
        apart = (self.means[whose, j] - self.means[whose, i])[..., None]
        along = np.linalg.solve((1 - share) * first + share * second, share * second @ apart)
        falls = (along.mT @ first @ along)[:, 0, 0], ((along - apart).mT @ second @ (along - apart))[:, 0, 0]
        lower = np.minimum(self.peaks[whose, i] - falls[0] / 2, self.peaks[whose, j] - falls[1] / 2)
        return self.means[whose, i] + along[..., 0], lower

    def highest_modes(self) -> Floats:
        """(n, d)."""
        n, k = self.peaks.shape
        # At the highest mode some component gives a k-th of the density, and so at least that at its mean.
        least = self.peaks.max(axis=1) - np.log(k)
        strong = self.peaks >= least[:, None]
        whose, own = np.nonzero(strong)
        paired, i, j = np.nonzero(np.triu(strong[:, :, None] & strong[:, None, :], 1))
        crossings, lower = self._crossings(paired, i, j, 0.5)
        meeting = lower >= least[paired]
        starts = np.concatenate([self.means[whose, own], crossings[meeting]])
        crossing = np.arange(len(starts)) >= len(whose)
        whose = np.concatenate([whose, paired[meeting]])
        heights = self._derivatives(whose, starts).height
        kept = ~crossing
        kept[_best_of_each(whose, heights, n)] = True
        whose = whose[kept]
        summits = self._climb(whose, starts[kept])
        return summits[_best_of_each(whose, self._derivatives(whose, summits).height, n)]

    def all_modes(self) -> Floats:
        """The modes of the first mixture, the highest first: (m, d)."""
        present = np.flatnonzero(self.peaks[0] > -np.inf)
        starts, first = [self.means[0, present]], np.zeros(len(present), np.intp)
        for place, i in enumerate(present[:-1]):
            later = present[place + 1 :]
            points, lower = self._crossings(first[: len(later)], np.full(len(later), i), later, 0.5)
            # Two ridges can make a mode of their own only where both are still high.
            close = lower > np.minimum(self.peaks[0, i], self.peaks[0, later]) - 8
            starts.append(points[close][np.argsort(-lower[close])[:8]])
        whose = np.zeros(sum(map(len, starts)), np.intp)
        summits = self._climb(whose, np.concatenate(starts))
        height, _, stiffness, scatter = self._derivatives(whose, summits)
        modes: list[int] = []
        for p in np.argsort(-height):
            apart = summits[modes] - summits[p]
            if (np.einsum("mi,ij,mj->m", apart, stiffness[p], apart) > _SAME**2).all():
                scale = stiffness[p].diagonal() ** -0.5
                if (
                    np.linalg.eigvalsh(((1 + 1e-6) * stiffness[p] - scatter[p]) * scale * scale[:, None])[0]
                    > 0
                ):
                    modes.append(int(p))
        return summits[modes]


def _best_of_each(whose: Ints, heights: Floats, n: int) -> Ints:
    order = np.lexsort((-heights, whose))
    return order[whose[order].searchsorted(np.arange(n))]
