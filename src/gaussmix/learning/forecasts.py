"""What several members say of one numeric column in many rows: a mixture of normals on each view's scale."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from gaussmix._types import Floats, Ints, Mask
from gaussmix.data import Column
from gaussmix.learning.members.member import Parts
from gaussmix.learning.members.scales import Scale
from gaussmix.learning.members.views import View
from gaussmix.models.algebra.cells import level_tails
from gaussmix.models.algebra.roots import find_roots
from gaussmix.models.line import Line

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
# The flare leaves the 90% interval as it is.
_UNFLARED = ndtri(0.95)


class Normals(NamedTuple):
    """Normal distributions of a coordinate, each with its row and its share of that row's forecast."""

    rows: Ints
    shares: Floats
    means: Floats
    sds: Floats

    @staticmethod
    def of(parts: Parts, view: View, j: int, wanted: Mask, weight: float = 1.0) -> "Normals":
        """For the ``wanted`` rows, which are numbered among themselves."""
        own = np.flatnonzero(wanted[parts.rows])
        means, variances = parts.of(view.spans[j], own)
        rows = (wanted.cumsum() - 1)[parts.rows[own]]
        return Normals(rows, weight * parts.shares[own], means[:, 0], np.sqrt(variances[:, 0]))

    def below(self, z: Floats, n: int) -> Floats:
        """The share below each of (n, points) coordinates."""
        shares = self.shares[:, None] * ndtr((z[self.rows] - self.means[:, None]) / self.sds[:, None])
        return np.column_stack([np.bincount(self.rows, column, n) for column in shares.T])

    def variances(self, n: int) -> Floats:
        """Of each row's mixture, times its share."""
        total, mean = (np.bincount(self.rows, own, n) for own in (self.shares, self.shares * self.means))
        apart = self.means - (mean / np.maximum(total, 1e-300))[self.rows]
        return np.asarray(
            np.bincount(self.rows, self.shares * (np.square(self.sds) + np.square(apart)), n), float
        )

    def dense(self, n: int) -> Line:
        order = self.rows.argsort(kind="stable")
        rows = self.rows[order]
        at = np.arange(len(rows)) - rows.searchsorted(rows), rows
        weights, means, sds = (np.full((at[0].max() + 1, n), fill) for fill in (0.0, 0.0, 1.0))
        weights[at], means[at], sds[at] = self.shares[order], self.means[order], self.sds[order]
        return Line(weights, means, sds)


class Forecast(NamedTuple):
    """``widths``, (n,), and ``flare`` calibrate it: they stretch the normal score of each quantile's level."""

    column: Column
    widths: Floats
    flare: float
    views: list[tuple[Scale, Normals]]

    def _stretched(self, z: Floats) -> Floats:
        """The mixture's normal score at the quantile whose own is z."""
        if self.flare:
            z = np.sinh(self.flare * z) * _UNFLARED / np.sinh(self.flare * _UNFLARED)
        return self.widths * z

    def _unstretched(self, z: Floats) -> Floats:
        z = z / self.widths
        return np.arcsinh(z * np.sinh(self.flare * _UNFLARED) / _UNFLARED) / self.flare if self.flare else z

    @property
    def n(self) -> int:
        return len(self.widths)

    def _expected(self, power: int, about: Floats) -> Floats:
        total = np.zeros(self.n)
        for scale, normals in self.views:
            x = scale.inverse(normals.means[:, None] + normals.sds[:, None] * _NODES)
            x = np.clip(x, self.column.low, self.column.high) - about[normals.rows, None]
            total += np.bincount(normals.rows, normals.shares * (x**power @ _NODE_WEIGHTS), self.n)
        return np.asarray(total / np.sqrt(2 * np.pi))

    def mean(self) -> Floats:
        centre = np.full(self.n, self.column.centre)
        return np.asarray(np.clip(centre + self._expected(1, centre), self.column.low, self.column.high))

    def std(self) -> Floats:
        return self.widths * np.sqrt(self._expected(2, self.mean()))

    def best(self) -> Floats:
        return self.column.snapped(self.mean())

    def tails(self, x: Floats) -> Floats:
        """Twice the smaller of the probabilities of at most x, and of at least x."""
        lower, upper = self.column.edges(x[:, None])
        at_most = sum(normals.below(scale.forward(upper), self.n) for scale, normals in self.views)
        at_least = sum(
            normals._replace(means=-normals.means).below(-scale.forward(lower), self.n)
            for scale, normals in self.views
        )
        at_most = np.where(x >= self.column.high, 1, np.ravel(at_most))
        smaller = np.minimum(at_most, np.where(x <= self.column.low, 1, np.ravel(at_least)))
        return 2 * ndtr(self._unstretched(ndtri(np.minimum(smaller, 0.5))))

    def quantiles(self, levels: Floats) -> Floats:
        """(n, levels), as values that the column can hold."""
        views = [(scale, normals.dense(self.n)) for scale, normals in self.views]
        found = [self._quantile(views, level) if 0 < level < 1 else None for level in levels.tolist()]
        ends = [np.full(self.n, self.column.high if level else self.column.low) for level in levels]
        return np.column_stack([end if x is None else x for x, end in zip(found, ends, strict=True)])

    def _quantile(self, views: list[tuple[Scale, Line]], asked: float) -> Floats:
        level = np.clip(ndtr(self._stretched(ndtri(asked))), 1e-300, 1 - 1e-15)

        def probe(x: Floats, which: Ints | None) -> tuple[Floats, Floats]:
            excess, density = -(level if which is None else level[which]), np.zeros(len(x))
            for scale, mixtures in views:
                passed, tails, height, _ = mixtures.take(which).sums(scale.forward(x))
                excess += passed - tails
                density += height * scale.slope(x)
            return excess, -excess * np.sqrt(2 * np.pi) / density

        # The quantile of an average lies between those of its terms.
        own = np.array(
            [
                scale.inverse(
                    mixtures._replace(weights=mixtures.weights / mixtures.weights.sum(axis=0)).quantile(level)
                )
                for scale, mixtures in views
            ]
        )
        enough = np.full(self.n, 1e-10 * self.column.spread)
        return self.column.snapped(
            find_roots(probe, own.min(axis=0), own.max(axis=0), own.mean(axis=0), enough)
        )


class LevelForecast(NamedTuple):
    """The same answers from the (n, levels) probabilities of a column's levels. Moments need numeric ones."""

    column: Column
    probabilities: Floats

    def best(self) -> Floats:
        return np.asarray(self.probabilities.argmax(axis=1).astype(float))

    def tails(self, x: Floats) -> Floats:
        return np.nan_to_num(level_tails(self.probabilities, x.astype(np.intp)))

    def mean(self) -> Floats:
        return np.asarray(self.probabilities @ self.column.numbers)

    def std(self) -> Floats:
        squares = np.square(self.column.numbers - self.mean()[:, None])
        return np.asarray(np.sqrt((self.probabilities * squares).sum(axis=1)))

    def quantiles(self, levels: Floats) -> Floats:
        order = self.column.numbers.argsort()
        passed = self.probabilities[:, order].cumsum(axis=1)[:, :-1, None] < levels
        return np.asarray(self.column.numbers[order][passed.sum(axis=1)])
