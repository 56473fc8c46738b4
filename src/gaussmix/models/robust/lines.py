"""Many mixtures on the line at once, of t's and a uniform."""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np
from scipy.special import poch, stdtr, stdtrit

from gaussmix._types import Floats, Ints
from gaussmix.models.algebra.roots import find_roots
from gaussmix.models.robust.student import variance_ratio

# A t with so many degrees of freedom has a Gaussian's density, closely enough to steer Newton's method.
_AS_GAUSSIAN = 1e8


class Lines(NamedTuple):
    """n mixtures. The arrays of the k components are (k, n), and infinite ``dof`` make a Gaussian.

    Attributes:
        noise: (n,). The weight of the uniform, which has this ``centre`` and ``width``.
    """

    weights: Floats
    means: Floats
    scales: Floats
    dof: Floats
    noise: Floats
    centre: float = 0.0
    width: float = 1.0

    def take(self, which: Ints | None) -> Lines:
        return self if which is None else Lines._make([*(part[..., which] for part in self[:5]), *self[5:]])

    def _mirrored(self) -> Lines:
        """The upper tail's digits would be lost beside 1."""
        return self._replace(means=-self.means, centre=-self.centre)

    def _total(self, of_components: Floats, of_noise: Floats) -> Floats:
        """A component without weight has no say, even if its term is infinite."""
        terms = self.weights * np.where(self.weights > 0, of_components, 0)
        return cast(Floats, terms.sum(axis=0) + self.noise * of_noise)

    def mean(self) -> Floats:
        return self._total(self.means, np.array(self.centre))

    def std(self) -> Floats:
        mean, within = self.mean(), np.square(self.scales) * variance_ratio(self.dof)
        return np.sqrt(
            self._total(within + np.square(self.means - mean), self.width**2 / 12 + (self.centre - mean) ** 2)
        )

    def below(self, x: Floats) -> Floats:
        return self._total(
            stdtr(self.dof, (x - self.means) / self.scales), ((x - self.centre) / self.width + 0.5).clip(0, 1)
        )

    def above(self, x: Floats) -> Floats:
        return self._mirrored().below(-x)

    def two_sided(self, x: Floats) -> Floats:
        return cast(Floats, np.minimum(2 * np.minimum(self.below(x), self.above(x)), 1))

    def quantile(self, q: float) -> Floats:
        if q > 0.5:
            return -self._mirrored().quantile(1 - q)
        if q == 0:
            return np.full(len(self.noise), -np.inf)
        dof = np.minimum(self.dof, _AS_GAUSSIAN)
        peaks = poch(dof / 2, 0.5) / np.sqrt(np.pi * dof) / self.scales

        def probe(x: Floats, which: Ints | None) -> tuple[Floats, Floats]:
            lines, own = self.take(which), slice(None) if which is None else which
            squares, mass = np.square((x - lines.means) / lines.scales), lines.below(x)
            heights = peaks[:, own] * (1 + squares / dof[:, own]) ** (-(dof[:, own] + 1) / 2)
            density = lines._total(heights, (np.abs(x - self.centre) < self.width / 2) / self.width)
            # Newton's step for log F, which is far straighter than F in a tail.
            return mass - q, np.log(q / mass) * mass / density

        # The mixture's quantile lies among those of its components.
        each = np.vstack(
            [
                self.means + self.scales * stdtrit(self.dof, q),
                0 * self.noise + self.centre + (q - 0.5) * self.width,
            ]
        )
        weights = np.vstack([self.weights, self.noise])
        start = np.take_along_axis(each, weights.argmax(axis=0)[None], axis=0)[0]
        each = np.where(weights > 0, each, start)
        return find_roots(probe, each.min(axis=0), each.max(axis=0), start, 1e-9 * self.scales.min(axis=0))
