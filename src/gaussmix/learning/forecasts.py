"""What several members say of one numeric column in many rows: a mixture of normals on each view's scale."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from gaussmix._types import Floats, Ints, Mask
from gaussmix.data import Column
from gaussmix.learning.members.chain import log_between
from gaussmix.learning.members.member import Pairs
from gaussmix.learning.members.scales import Scale
from gaussmix.learning.members.views import View
from gaussmix.models.algebra.drawing import choose_components
from gaussmix.models.explain import level_tails
from gaussmix.models.line import Line, find_quantiles

_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
# A density is the probability of an interval of twice this many spreads, over its width.
_SLIVER = 1e-7
# The flare leaves the 90% interval as it is.
_UNFLARED = ndtri(0.95)


class Normals(NamedTuple):
    """A sparse ``Line``: normal distributions of a coordinate, each with its row and its share of that row."""

    rows: Ints
    shares: Floats
    means: Floats
    sds: Floats

    @staticmethod
    def of(parts: Pairs, view: View, j: int, wanted: Mask, weight: float = 1.0) -> "Normals":
        """For the ``wanted`` rows, which are numbered among themselves."""
        own = np.flatnonzero(wanted[parts.rows])
        means, variances = parts.of(view.spans[j], own)
        rows = (wanted.cumsum() - 1)[parts.rows[own]]
        return Normals(rows, weight * parts.shares[own], means[:, 0], np.sqrt(variances[:, 0]))

    @staticmethod
    def of_lines(weighted: Sequence[tuple[float, Line]]) -> "Normals":
        parts = [
            np.broadcast_arrays(weight * line.weights, line.means, line.scales) for weight, line in weighted
        ]
        shares, means, sds = np.concatenate(parts, axis=1)
        return Normals(np.arange(shares.size) % shares.shape[1], shares.ravel(), means.ravel(), sds.ravel())

    def scaled(self, shares: Floats, places: Ints) -> "Normals":
        """With its rows moved to these places, and multiplied by the shares there."""
        rows = places[self.rows]
        return self._replace(rows=rows, shares=self.shares * shares[rows])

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

    def line(self, n: int) -> Line:
        order = self.rows.argsort(kind="stable")
        rows = self.rows[order]
        at = np.arange(len(rows)) - rows.searchsorted(rows), rows
        weights, means, sds = (np.full((at[0].max(initial=0) + 1, n), fill) for fill in (0.0, 0.0, 1.0))
        weights[at], means[at], sds[at] = self.shares[order], self.means[order], self.sds[order]
        return Line(weights, means, sds)


class Forecast(NamedTuple):
    """``widths``, (n,), and ``flare`` calibrate it: they stretch the normal score of each quantile's level.

    Its variance counts no value as farther out than the quantiles of the ``far_tail``.
    """

    column: Column
    widths: Floats
    flare: float
    views: list[tuple[Scale, Normals]]
    far_tail: float = 0.0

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

    def mixed(self, other: Any, shares: Floats) -> "Forecast":
        """With (n,) shares of another forecast, which is of just the rows whose share is above 0."""
        widths, places = self.widths ** (1 - shares), np.flatnonzero(shares)
        widths[places] *= other.widths ** shares[places]
        views = [(scale, own.scaled(1 - shares, np.arange(self.n))) for scale, own in self.views]
        views += [(scale, own.scaled(shares, places)) for scale, own in other.views]
        return self._replace(widths=widths, views=views)

    def variances(self) -> Floats:
        """In the views' units, and before calibration."""
        return np.asarray(np.sum([normals.variances(self.n) for _, normals in self.views], axis=0))

    def _expected(self, power: int, about: Floats, ends: Floats | None = None) -> Floats:
        """Of the distance from ``about``, for values held within the column's bounds and any (n, 2) ``ends``."""
        total = np.zeros(self.n)
        for scale, normals in self.views:
            x = scale.inverse(normals.means[:, None] + normals.sds[:, None] * _NODES)
            if ends is not None:
                x = x.clip(
                    ends[normals.rows, :1] - self.column.half, ends[normals.rows, 1:] + self.column.half
                )
            x = np.clip(x, self.column.low, self.column.high) - about[normals.rows, None]
            total += np.bincount(normals.rows, normals.shares * (x**power @ _NODE_WEIGHTS), self.n)
        return np.asarray(total / np.sqrt(2 * np.pi))

    def mean(self) -> Floats:
        centre, ends = np.full(self.n, self.column.centre), (self.column.low, self.column.high)
        return np.asarray(np.clip(centre + self._expected(1, centre), *ends))

    def std(self) -> Floats:
        ends = self.quantiles(np.array([self.far_tail, 1 - self.far_tail])) if self.far_tail else None
        return self.widths * np.sqrt(self._expected(2, self.mean(), ends))

    def best(self) -> Floats:
        return self.column.snapped(self.mean())

    def _score(self, x: Floats) -> Floats:
        """The normal score of the probability below x, by the nearer tail."""
        below, above = np.zeros((2, self.n))
        for scale, normals in self.views:
            z = (scale.forward(x)[normals.rows] - normals.means) / normals.sds
            far = ndtr(-np.abs(z))
            below += np.bincount(normals.rows, normals.shares * np.where(z < 0, far, 1 - far), self.n)
            above += np.bincount(normals.rows, normals.shares * np.where(z < 0, 1 - far, far), self.n)
        return self._unstretched(
            np.copysign(ndtri(np.minimum(below, above).clip(1e-308, 0.5)), below - above)
        )

    def scores(self, x: Floats, half: Floats) -> tuple[Floats, Floats]:
        """The normal scores of x − half and x + half. A bound's own cell takes all that lies beyond it."""
        lower, upper = self._score(x - half), self._score(x + half) if half.any() else None
        return (
            np.where(x <= self.column.low, -np.inf, lower),
            np.where(x >= self.column.high, np.inf, lower if upper is None else upper),
        )

    def tails(self, x: Floats) -> Floats:
        """Twice the smaller of the probabilities of at most x, and of at least x."""
        lower, upper = self.scores(x, self.column.half * self.column.is_discrete(x))
        return np.asarray(2 * ndtr(np.minimum(np.minimum(upper, -lower), 0)))

    def log_density(self, x: Floats) -> Floats:
        """In the units of ``logpdf``, by the difference of two quantiles' levels."""
        column, discrete = self.column, self.column.is_discrete(x)
        half = np.where(discrete, column.half, np.maximum(_SLIVER * column.spread, 1e-13 * np.abs(x)))
        lower, upper = self.scores(np.where(discrete, x, x.clip(column.low + half, column.high - half)), half)
        logs = log_between(lower, np.maximum(upper, lower)) - np.where(
            discrete, column.log_unit, np.log(2 * half)
        )
        # A bound that is no value of the column cuts the forecast off.
        low, high = (
            self._score(np.full(self.n, end))
            if np.isfinite(end) and not column.is_discrete(np.array(end))
            else np.full(self.n, beyond)
            for end, beyond in ((column.low, -np.inf), (column.high, np.inf))
        )
        return np.asarray(logs - np.maximum(log_between(low, high), -700))

    @property
    def _lines(self) -> list[tuple[Scale, Line]]:
        return [(scale, normals.line(self.n)) for scale, normals in self.views]

    def quantiles(self, levels: Floats) -> Floats:
        """(n, levels), as values that the column can hold."""
        lines, ends = self._lines, {0.0: self.column.low, 1.0: self.column.high}
        found = [np.full(self.n, ends[q]) if q in ends else self._quantile(lines, q) for q in levels.tolist()]
        return np.column_stack(found)

    def draw(self, rng: np.random.Generator) -> Floats:
        return self._quantile(self._lines, rng.random(self.n))

    def _quantile(self, lines: list[tuple[Scale, Line]], asked: Floats | float) -> Floats:
        levels = np.clip(ndtr(self._stretched(np.asarray(ndtri(asked)))), 1e-300, 1 - 1e-15)
        # The search runs on the first scale, where a spike is as wide as any other value.
        first = lines[0][0]

        def sums(z: Floats, which: Ints | None) -> Floats:
            x, total = first.inverse(z), lines[0][1].take(which).sums(z)
            for scale, line in lines[1:]:
                slope = scale.slope(x) / first.slope(x)
                total += line.take(which).sums(scale.forward(x)) * slope ** np.c_[[0, 0, 1, 2]]
            return total

        # The mixture's quantile lies among those of its components.
        spans = [
            scale.inverse(np.array(line._span(line.means + line.scales * ndtri(levels))))
            for scale, line in lines
        ]
        lows, highs = first.forward(np.stack(spans, axis=1))
        low, high = lows.min(axis=0), highs.max(axis=0)
        found = find_quantiles(sums, levels, low, high, low / 2 + high / 2, np.full(self.n, 1e-9))
        return self.column.snapped(first.inverse(found))


class LevelForecast(NamedTuple):
    """The same answers from the (n, levels) probabilities of a column's levels. Moments need numeric ones."""

    column: Column
    probabilities: Floats

    @property
    def n(self) -> int:
        return len(self.probabilities)

    def mixed(self, other: Any, shares: Floats) -> "LevelForecast":
        probabilities = (1 - shares[:, None]) * self.probabilities
        probabilities[shares > 0] += shares[shares > 0, None] * other.probabilities
        return LevelForecast(self.column, probabilities)

    def best(self) -> Floats:
        return np.asarray(self.probabilities.argmax(axis=1).astype(float))

    def log_density(self, x: Floats) -> Floats:
        return np.asarray(np.log(self.probabilities[np.arange(self.n), x.astype(np.intp)] + 1e-300))

    def draw(self, rng: np.random.Generator) -> Floats:
        return choose_components(self.probabilities, rng.random(self.n)).astype(float)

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
