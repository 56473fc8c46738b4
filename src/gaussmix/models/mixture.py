"""A weighted sum of Gaussians."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, overload

import numpy as np

from gaussmix._types import Floats, Ints, Names, Seed
from gaussmix.data import checked_names
from gaussmix.errors import require_memory
from gaussmix.models import checks, factoring
from gaussmix.models.algebra.low_rank import LowRank
from gaussmix.models.base import Distribution
from gaussmix.models.display import components_table, counted
from gaussmix.models.gaussian import Gaussian
from gaussmix.models.model import WeightedSum, read_only

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Mixture(Distribution, WeightedSum[Gaussian]):
    """An immutable mixture of k Gaussians in d columns: weights (k,), means (k, d), covs (k, d, d).

    For diagonal covariances, ``covs`` may be (k, d) variances. Where k = d, an array that could also be one
    shared covariance matrix is refused. With one column, means and variances may be flat.
    ``m[i]`` is a component, and ``len(m)`` is k.

    >>> Mixture([0.25, 0.75], [0, 10], [1, 4], names=["x"])
    Mixture of 2 Gaussians in 1 column (mean ± sd)
    component      0       1
    weight      0.25    0.75
    x          0 ± 1  10 ± 2
    """

    _KIND = "mixture"

    def __init__(
        self, weights: ArrayLike, means: ArrayLike, covs: ArrayLike, names: Iterable[str] | None = None
    ) -> None:
        shares = checks.mixing_weights(weights)
        centres, stack = checks.finite(means, "means"), checks.finite(covs, "covs")
        k = len(shares)
        centres = centres[:, None] if centres.shape == (k,) else centres
        if centres.ndim != 2 or len(centres) != k or not centres.size:
            raise ValueError(
                f"means has shape {centres.shape}, and {k} weights need shape ({k}, d): a row each."
            )
        d = centres.shape[1]
        stack = stack[:, None] if d == 1 and stack.shape == (k,) else stack
        if stack.shape not in ((k, d, d), (k, d)):
            raise ValueError(
                f"covs has shape {stack.shape}, and means of shape {(k, d)} need {(k, d, d)}: a whole matrix each. "
                f"For diagonal ones, give {(k, d)} variances."
            )
        if k == d > 1 and stack.ndim == 2 and factoring.is_covariance(stack):
            raise ValueError(
                f"covs has shape {(k, d)}, and could be each component's variances or one matrix for all. Give whole "
                f"matrices: covs[:, :, None] * np.eye({d}) for the first, or [covs] * {k} for the second."
            )
        named = checked_names(names, d)
        self._hold(shares, centres, factoring.of_covariances(stack, named), named)

    @classmethod
    def from_loadings(
        cls,
        weights: ArrayLike,
        means: ArrayLike,
        loadings: ArrayLike,
        noise_variances: ArrayLike,
        names: Iterable[str] | None = None,
    ) -> Mixture:
        """With covariances L Lᵀ + a diagonal, from (k,) weights, (k, d) means, (k, d, q) L and (k, d) diagonals.

        >>> Mixture.from_loadings([1], [[0, 0]], [[[1], [2]]], [[1, 1]]).covs
        array([[[2., 2.],
                [2., 5.]]])
        """
        shares, centres = checks.mixing_weights(weights), checks.finite(means, "means")
        if centres.ndim != 2 or len(centres) != len(shares):
            raise ValueError(
                f"means has shape {centres.shape}. Give a row for each of {len(shares)} weights."
            )
        covariances = LowRank.checked(loadings, noise_variances, *centres.shape)
        return cls._of(shares, centres.copy(), covariances, checked_names(names, centres.shape[1]))

    @classmethod
    def _from_factors(
        cls, weights: Floats, means: Floats, covs: Floats | None, factors: Floats, names: Names
    ) -> Mixture:
        """Unchecked, from compact stacks: (k, d), (1, d, d) or (k, d, d)."""
        return cls._of(weights, means, factoring.of_factors(factors, covs), names)

    @property
    def means(self) -> Floats:
        """(k, d)."""
        return read_only(self._means)

    @property
    def covs(self) -> Floats:
        """(k, d, d), whatever the family."""
        if self._covariances.covs.ndim == 2:
            require_memory(
                8.0 * len(self) * self._d**2, "Writing the covariances out in full", "Take a marginal first."
            )
        return self._covariances.matrices(read_only(self._covariances.covs), len(self))

    @property
    def loadings(self) -> Floats | None:
        """The L of covariances L Lᵀ + a diagonal: (k, d, rank). None where ``rank`` is."""
        return read_only(own.loadings).mT if isinstance(own := self._covariances, LowRank) else None

    @property
    def noise_variances(self) -> Floats | None:
        """The diagonals that go with ``loadings``: (k, d), or None."""
        return read_only(own.noise) if isinstance(own := self._covariances, LowRank) else None

    @property
    def mean(self) -> Floats:
        """The overall mean: (d,)."""
        return read_only(self._weights @ self._means)

    @property
    def cov(self) -> Floats:
        """The overall covariance: (d, d)."""
        covs = self._covariances.covs
        within = np.tensordot(self._weights, covs, 1) if len(covs) > 1 else covs[0]
        apart = (self._means - self.mean) * np.sqrt(self._weights)[:, None]
        return read_only((np.diag(within) if within.ndim == 1 else within) + apart.T @ apart)

    def _component(self, c: int) -> Gaussian:
        return Gaussian._of(np.ones(1), self._means[c : c + 1], self._covariances.pick(c), self._names)

    @overload
    def sample(self, n: int, seed: Seed = None, return_labels: Literal[False] = False) -> Floats: ...
    @overload
    def sample(self, n: int, seed: Seed = None, *, return_labels: Literal[True]) -> tuple[Floats, Ints]: ...
    def sample(self, n: int, seed: Seed = None, return_labels: bool = False) -> Floats | tuple[Floats, Ints]:
        """Draw n rows in random order, (n, d), and on request the component of each, (n,).

        >>> Mixture([0.5, 0.5], [0, 4], [1, 1]).sample(3, seed=0).shape
        (3, 1)
        """
        rows, labels = self._draw(n, seed)
        return (rows, labels) if return_labels else rows

    def modes(self) -> Floats:
        """The local maxima of the density, the highest first: (m, d). There may be fewer than k, or more.

        >>> Mixture([0.5, 0.5], [-0.5, 0.5], [1, 1]).modes().round(9) + 0
        array([[0.]])
        """
        if self._d == 1:
            _, points, heights = self._univariate("modes").turning_points(41)
            return points[::2, None][np.argsort(-heights[::2], kind="stable")]
        from gaussmix.models.algebra.modes import Landscape

        covs = self._covariances
        precisions = covs.matrices(covs.precisions, len(self))[None]
        return Landscape(
            self._components.log_weights + covs.log_peaks, self._means[None], precisions
        ).all_modes()

    def boundaries(self, *, tails: bool = False) -> Floats:
        """The points, ascending, at which one component of a one-column model takes over from the next.

        Far out, the widest component always takes over again. ``tails`` adds the points beyond the outermost means.

        >>> Mixture([0.5, 0.5], [0, 4], [1, 1]).boundaries()
        array([2.])
        """
        from gaussmix.models.algebra.univariate import takeovers

        _, means, sds = self._univariate("boundaries")
        points = takeovers(self._components.log_weights[0], means[:, 0], sds[:, 0])
        return points if tails else points[(points >= means.min()) & (points <= means.max())]

    def estimate_entropy(self, n: int = 100_000, seed: Seed = None) -> tuple[float, float]:
        """The entropy in nats, by Monte Carlo from n draws: ``(value, stderr)``."""
        return _mean_and_error(-self.logpdf(self.sample(checks.count(n, "n", 2), seed)))

    def estimate_kl(
        self, other: Gaussian | Mixture, n: int = 100_000, seed: Seed = None
    ) -> tuple[float, float]:
        """KL(self ‖ other) in nats, by Monte Carlo from n draws: ``(value, stderr)``.

        >>> m = Mixture([0.5, 0.5], [0, 4], [1, 1])
        >>> m.estimate_kl(m, seed=0)
        (0.0, 0.0)
        """
        other = self._aligned(other, "estimate_kl")
        rows = self.sample(checks.count(n, "n", 2), seed)
        return _mean_and_error(self.logpdf(rows) - other.logpdf(rows))

    def _table(self, *, whole: bool) -> str:
        return components_table(
            self._weights, self._means, self._covariances.variances, self._names, whole=whole
        )

    def _text(self, *, whole: bool) -> str:
        size = f"{counted(len(self), 'Gaussian')} in {counted(self._d, 'column')}"
        size += f", of rank {self.rank} plus a diagonal" if self.rank else ""
        return f"Mixture of {size} (mean ± sd)\n{self._table(whole=whole)}"


def as_mixture(model: Gaussian | Mixture) -> Mixture:
    if isinstance(model, Gaussian):
        return Mixture._of(model._weights, model._means, model._covariances, model.names)
    return model


def _mean_and_error(values: Floats) -> tuple[float, float]:
    return float(values.mean()), float(values.std(ddof=1) / np.sqrt(len(values)))
