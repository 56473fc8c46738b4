"""Some columns of a robust mixture as a function of the others, for many rows."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, cast

import numpy as np

from gaussmix._types import Floats, Rows
from gaussmix.models import checks
from gaussmix.models.algebra.slices import Slicer, Slices
from gaussmix.models.conditional import Conditional
from gaussmix.models.robust import student
from gaussmix.models.robust.noise import Noise

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from gaussmix.models.robust.lines import Lines
    from gaussmix.models.robust.mixture import RobustMixture


class RobustSlices(NamedTuple):
    """The Gaussian slices of n rows, and what turns them into those of a robust mixture.

    Attributes:
        dof: (k, n).
        ratios: (k, n). They multiply the covariances.
        shares: (n,). The weight of the ``noise``, which the Gaussians' weights leave.
    """

    gaussians: Slices
    dof: Floats
    ratios: Floats
    shares: Floats
    noise: Noise

    def line(self, column: int) -> Lines:
        from gaussmix.models.robust.lines import Lines

        weights, means, sds = self.gaussians.univariate(column)
        box = self.noise.centre[column], self.noise.widths[column]
        return Lines(weights, means, sds * np.sqrt(self.ratios), self.dof, self.shares, *box)

    def each(self, answer: Callable[[Lines], Floats]) -> Floats:
        return np.stack([answer(self.line(j)) for j in range(len(self.noise.centre))], axis=1)

    def mean(self) -> Floats:
        return self.gaussians.mean() + self.shares[:, None] * self.noise.centre

    def cov(self) -> Floats:
        weights, mean = self.gaussians.weights, self.mean()
        factors = weights * np.where(weights > 0, self.ratios * student.variance_ratio(self.dof), 0)
        apart, off = ((self.gaussians.means - mean.T) * np.sqrt(weights)[:, None]).T, self.noise.centre - mean
        of_noise = np.diag(self.noise.widths**2 / 12) + off[:, :, None] * off[:, None]
        with np.errstate(invalid="ignore"):
            within = np.einsum("kn,nkab->nab", factors, self.gaussians._covs())
        return cast(Floats, within + apart @ apart.mT + self.shares[:, None, None] * of_noise)


class RobustConditional(Conditional):
    """Its ``mode`` and ``interval`` are not built."""

    _model: RobustMixture  # type: ignore[assignment]
    _marginal: RobustMixture  # type: ignore[assignment]

    def _prepare(self) -> None:
        model, given, self._numeric = self._model, self._given, self._free
        split, self._marginal = model._base._covariances.split(given, self._free), model.marginal(given)
        self._slicer = Slicer(self._marginal.means, model.means[:, self._free], split)

    def _cut(self, rows: Rows, first_row: int) -> Iterator[tuple[Any, Any]]:
        marginal, k = self._marginal, len(self._model)
        weights = marginal._score(rows, first_row, posterior=True).posterior.T
        dof: Floats = np.full((k, len(rows)), np.inf)
        ratios: Floats = np.ones(dof.shape)
        if marginal._dof is not None:
            scales = marginal._base._covariances
            dof, ratios = student.given(
                marginal._dof, scales, student.completed(marginal.means, scales, rows), rows
            )
        shares, noise = weights[k:].sum(axis=0), self._model._box.marginal(self._free)
        for own, slices in self._slicer.cut(rows, weights[:k]):
            yield own, RobustSlices(slices, dof[:, own], ratios[:, own], shares[own], noise)

    def _answers(self, X: Any, shape: tuple[int, ...], answer: Callable[[RobustSlices], Floats]) -> Floats:
        return self._map(X, (self._a, *shape), cast(Any, answer), self._model._d)

    def mean(self, X: Any) -> Floats:
        return self._answers(X, (), RobustSlices.mean)

    def std(self, X: Any) -> Floats:
        return self._answers(X, (), lambda slices: slices.each(lambda line: line.std()))

    def cov(self, X: Any) -> Floats:
        return self._answers(X, (self._a,), RobustSlices.cov)

    def quantile(self, X: Any, q: ArrayLike) -> Floats:
        levels = checks.probabilities(q, "q").ravel().tolist()

        def quantiles(line: Lines) -> Floats:
            return np.reshape([line.quantile(level) for level in levels], (len(levels), len(line.noise))).T

        return self._answers(X, (len(levels),), lambda slices: slices.each(quantiles))

    def _two_sided(self, rows: Rows, cells: Floats) -> Floats:
        """The tail probability of each row's one free cell."""
        tails = np.empty(len(rows))
        for block in self._blocks(len(rows), self._model._d):
            for own, slices in self._cut(rows[block], block.start):
                tails[block][own] = slices.line(0).two_sided(cells[block][own])
        return tails

    def mode(self, X: Any) -> NoReturn:
        raise ValueError("mode is not built for t components or noise. For the median, use quantile(X, 0.5).")

    def interval(self, X: Any, probability: float = 0.95) -> NoReturn:
        raise ValueError("interval is not built for t components or noise. Use quantile(X, [0.025, 0.975]).")

    def logpdf(self, X: Any, Y: Any) -> Floats:
        x, y = self._rows(X), self._responses(Y)
        return cast(Floats, self._model.logpdf(self._joined(x, y)) - self._marginal.logpdf(x))
