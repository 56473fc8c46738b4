"""Some columns of a mixed model as a function of the others, for many rows."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussmix._types import Column, Floats, Ints, Rows, Seed
from gaussmix.errors import column_label
from gaussmix.models import checks
from gaussmix.models.algebra.slices import Slicer, Slices
from gaussmix.models.conditional import Conditional
from gaussmix.models.covariances import Split
from gaussmix.models.mixed.moments import means_and_covs, mixed_cov, mixed_moments
from gaussmix.models.mixed.regions import densest_region
from gaussmix.models.mixed.transforms import inverse_rows

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from gaussmix.models.algebra.univariate import Univariate
    from gaussmix.models.mixed.mixture import MixedMixture

# Below this log density of the given columns, joint less marginal would keep fewer than 11 decimals.
_FAR = -1e5


class MixedConditional(Conditional):
    """The slices are on the Gaussian scale, and every answer is brought back from it."""

    _model: MixedMixture  # type: ignore[assignment]
    _marginal: MixedMixture  # type: ignore[assignment]

    def _prepare(self) -> None:
        columns = self._model._columns
        self._marginal, self._response = self._model._pick(self._given), columns.pick(self._free)
        self._numeric = [self._free[j] for j in self._response.numeric]
        self._transforms = self._response.numeric_transforms
        self._is_transformed = bool(self._response.transforms)
        if self._numeric:
            gaussians: Any = self._model.gaussians
            given, free = columns.among_numeric(self._given), columns.among_numeric(self._free)
            whole = gaussians._covariances
            split = whole.split(given, free) if given else Split(whole, None, whole)
            self._slicer = Slicer(gaussians._means[:, given], gaussians._means[:, free], split)

    def _responses(self, Y: Any) -> Rows:
        return self._response.coded(Y)

    def _cut(self, rows: Rows, first_row: int) -> Iterable[tuple[Ints | slice, Slices]]:
        weights = self._marginal._score(rows, first_row, posterior=True).posterior.T
        return self._slicer.cut(self._marginal._columns.split(rows)[0], weights)

    def _moments(self, slices: Slices) -> Floats:
        """(2, n, numeric): the means and the variances."""
        found = [mixed_moments(own, *slices.univariate(i)) for i, own in enumerate(self._transforms)]
        return np.stack(found, axis=2)

    def mean(self, X: Any) -> Floats:
        return self._map(X, (self._a,), lambda slices: self._moments(slices)[0], 2)

    def std(self, X: Any) -> Floats:
        return self._map(X, (self._a,), lambda slices: np.sqrt(self._moments(slices)[1]), 2)

    def cov(self, X: Any) -> Floats:
        def covs(slices: Slices) -> Floats:
            means, within = means_and_covs(self._transforms, slices.means.transpose(2, 0, 1), slices._covs())
            return mixed_cov(slices.weights.T, means, within)

        return self._map(X, (self._a,) * 2, covs, 8 * self._a) if self._is_transformed else super().cov(X)

    def quantile(self, X: Any, q: ArrayLike) -> Floats:
        found = super().quantile(X, q)
        return inverse_rows(
            found, {i: transform for i, transform in enumerate(self._transforms) if transform}
        )

    def _region(self, mixtures: Univariate, probability: float) -> Floats:
        if (transform := self._transforms[0]) is None:
            return mixtures.densest_region(probability)
        return densest_region(mixtures, transform, probability)

    def mode(self, X: Any) -> Floats:
        if self._is_transformed:
            raise ValueError(
                "mode takes no transformed column, whose density may pile up at a bound. "
                "Use quantile(X, 0.5) or interval, or take the marginal of the other columns first."
            )
        return super().mode(X)

    def probabilities(self, X: Any, column: Column) -> Floats:
        j = self._model._columns.categorical(column)
        if j in self._given:
            raise ValueError(
                f"The model's {column_label(j, self._model.names)} is given. Name a free column."
            )
        posterior = self._marginal._score(self._rows(X), posterior=True).posterior
        table: Floats = posterior @ self._model._probabilities[:, self._model._columns.spans[j]]
        return table

    def logpdf(self, X: Any, Y: Any) -> Floats:
        x, y = self._rows(X), self._responses(Y)
        joint, marginal = self._joined(x, y), self._marginal._score(x).logpdf
        if len(marginal) and marginal.min() == -np.inf:
            self._marginal._score(x, posterior=True)  # It refuses levels that cannot occur together.
        with np.errstate(invalid="ignore"):
            logs: Floats = self._model._score(joint).logpdf - marginal
        for i in np.flatnonzero(np.broadcast_to(marginal < _FAR, len(joint))):
            given = self._model._given(joint[i], self._given, self._free)
            logs[i] = given._score(joint[i : i + 1, self._free]).logpdf[0]
        return logs

    def sample(self, X: Any, seed: Seed = None) -> Any:
        drawn = self._model._draw_gaps(self._joined(self._rows(X)), checks.generator(seed))
        return self._response.table(drawn[:, self._free])
