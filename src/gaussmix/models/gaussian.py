"""One multivariate normal distribution."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from gaussmix._types import Floats, Names
from gaussmix.data import checked_names
from gaussmix.models import checks
from gaussmix.models.algebra.updates import observed
from gaussmix.models.blocks import Elliptical
from gaussmix.models.covariances import ByPrecision, of_covariances, of_precision, of_root
from gaussmix.models.distribution import Distribution
from gaussmix.models.gates import ONE
from gaussmix.models.model import read_only, row_wise
from gaussmix.models.parts import Parts


def _unpack(
    vector: ArrayLike, matrix: ArrayLike, names: Any, what: tuple[str, str]
) -> tuple[Floats, Floats, Names]:
    checked = checks.vector(vector, what[0])
    return checked[None], checks.square(matrix, what[1], len(checked)), checked_names(names, len(checked))


class Gaussian(Distribution):
    """An immutable normal distribution in d columns, from a mean (d,) and a covariance (d, d).

    It marginalises and conditions in the form that it was given in, so neither matrix is inverted on the way.

    >>> Gaussian([170, 65], [[100, 60], [60, 144]], names=["height", "weight"])
    Gaussian in 2 columns (mean ± sd)
    height  170 ± 10
    weight   65 ± 12
    """

    _KIND = "gaussian"

    def __init__(self, mean: ArrayLike, cov: ArrayLike, names: Iterable[str] | None = None) -> None:
        means, covs, named = _unpack(mean, cov, names, ("mean", "cov"))
        self._hold(Parts.of_numbers(ONE, Elliptical(means, of_covariances(covs, named)), named))

    def _like(self, parts: Parts) -> Gaussian:
        return self._holding(parts)

    @classmethod
    def from_precision(
        cls, mean: ArrayLike, precision: ArrayLike, names: Iterable[str] | None = None
    ) -> Gaussian:
        """From a mean (d,) and the inverse of the covariance, (d, d)."""
        means, precisions, named = _unpack(mean, precision, names, ("mean", "precision"))
        return cls._of(np.ones(1), means, of_precision(precisions, named), named)

    @classmethod
    def from_natural(cls, h: ArrayLike, precision: ArrayLike, names: Iterable[str] | None = None) -> Gaussian:
        """From h = precision × mean, (d,), and the precision, (d, d)."""
        shifts, precisions, named = _unpack(h, precision, names, ("h", "precision"))
        covariances = of_precision(precisions, named)
        means = covariances.colour(np.linalg.solve(covariances.factors, shifts[..., None]))[..., 0]
        return cls._of(np.ones(1), means, covariances, named)

    @classmethod
    def from_cholesky(cls, mean: ArrayLike, L: ArrayLike, names: Iterable[str] | None = None) -> Gaussian:
        """From a mean (d,) and a lower-triangular L, (d, d), with covariance L Lᵀ."""
        means, roots, named = _unpack(mean, L, names, ("mean", "L"))
        return cls._of(np.ones(1), means, of_root(roots, named), named)

    @property
    def mean(self) -> Floats:
        """(d,)."""
        return cast(Floats, read_only(self._means)[0])

    @property
    def cov(self) -> Floats:
        """(d, d)."""
        return self._whole(self._covariances.covs)

    @property
    def precision(self) -> Floats:
        """The inverse of the covariance: (d, d)."""
        return self._whole(self._covariances.precisions)

    @property
    def cholesky(self) -> Floats:
        """The lower-triangular L with covariance L Lᵀ: (d, d)."""
        return self._whole(self._covariances.roots)

    @property
    def natural(self) -> tuple[Floats, Floats]:
        """``(h, precision)``, as :meth:`from_natural` takes them."""
        return read_only(self.precision @ self.mean), self.precision

    def _whole(self, stack: Floats) -> Floats:
        return cast(Floats, self._covariances.matrices(read_only(stack))[0])

    @row_wise
    def mahalanobis(self, X: Any) -> Floats:
        """Each row's distance from the mean in standard deviations, not squared: (n, d) to (n,).

        A row with gaps gets the distance of its observed cells.

        >>> Gaussian([0, 0], [[1, 0], [0, 4]]).mahalanobis([[3, 8]])
        array([5.])
        """
        rows = np.asarray(self._parts.read(X).values)
        if not np.isfinite(rows).all():
            rows = self._parts.score(rows, fill=True).filled
        white = self._covariances.whiten((rows - self.mean).T[None])[0]
        distances: Floats = np.sqrt(np.einsum("in,in->n", white, white))
        return distances

    def entropy(self) -> float:
        """The differential entropy, in nats."""
        return float(self._d / 2 - self._covariances.log_peaks[0])

    def kl(self, other: Gaussian) -> float:
        """KL(self ‖ other), in nats. Columns are matched by name where both have names.

        >>> Gaussian(0, 1).kl(Gaussian(2, 1))
        2.0
        """
        other = self._other_gaussian(other, "kl")
        relative = other._covariances.dense.whiten(self.cholesky[None])[0]
        ratios = relative.diagonal()
        shift = other._covariances.whiten((self._means - other._means)[..., None])
        # Each term is at least 0 by itself, so two close Gaussians do not cancel.
        stretch = np.maximum((ratios - 1) * (ratios + 1) - 2 * np.log(ratios), 0)
        return float(stretch.sum() + np.square(np.tril(relative, -1)).sum() + np.square(shift).sum()) / 2

    def product(self, other: Gaussian) -> tuple[Gaussian, float]:
        """Return ``(gaussian, log_scale)``, where the two densities multiply to exp(log_scale) × gaussian's.

        >>> Gaussian(0, 1).product(Gaussian(4, 1))[0].mean.round(12)
        array([2.])
        """
        other = self._other_gaussian(other, "product")
        evidence, means, factors = observed(
            self._means, self._covariances, np.eye(self._d), other._means[None], other._covariances
        )
        product = self._of(np.ones(1), means[0, 0], ByPrecision(factors[0]), self._names or other._names)
        return product, evidence.item()

    def _other_gaussian(self, other: Gaussian, what: str) -> Gaussian:
        if not isinstance(other, Gaussian):
            raise ValueError(
                f"{what} takes a Gaussian, not {type(other).__name__}. A mixture's components are m[i]."
            )
        aligned: Gaussian = self._aligned(other, what)
        return aligned
