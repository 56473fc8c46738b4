"""A model cut at many rows of its given columns: one mixture over the free columns for each row."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from gaussmix._types import Floats, Ints, Mask, Rows
from gaussmix.models.algebra.low_rank import LowRank
from gaussmix.models.algebra.modes import Landscape
from gaussmix.models.covariances import Covariances, Diagonal, Split, inverse_upper
from gaussmix.stats import log_weights

if TYPE_CHECKING:
    from gaussmix.models.algebra.univariate import Univariate


class Slices(NamedTuple):
    """n mixtures in a free columns. Rows come last, so that NumPy's inner loops are long.

    Attributes:
        weights: (k, n).
        means: (k, a, n).
        covariances: The covariances, which all rows share.
        gap_root: (k or 1, n, a, m). Where m given cells are missing, each covariance gains its outer product.
    """

    weights: Floats
    means: Floats
    covariances: Covariances
    gap_root: Floats | None = None

    def mean(self) -> Floats:
        means: Floats = np.einsum("kn,kan->an", self.weights, self.means).T
        return means

    def std(self) -> Floats:
        variances = self.covariances.variances[..., None] + np.square(self.means - self.mean().T)
        if self.gap_root is not None:
            variances += np.square(self.gap_root).sum(axis=3).mT
        return np.sqrt(self._replace(means=variances).mean())

    def _covs(self) -> Floats:
        """(n or 1, k, a, a)."""
        covs = self.covariances.matrices(self.covariances.covs, len(self.weights))[None]
        return covs if self.gap_root is None else covs + (self.gap_root @ self.gap_root.mT).swapaxes(0, 1)

    def cov(self) -> Floats:
        apart = ((self.means - self.mean().T) * np.sqrt(self.weights)[:, None]).T
        total: Floats = np.einsum("kn,nkab->nab", self.weights, self._covs()) + apart @ apart.mT
        return total

    def univariate(self, column: int) -> Univariate:
        from gaussmix.models.algebra.univariate import Univariate

        variances = np.broadcast_to(self.covariances.variances[:, column, None], (len(self.weights), 1))
        if self.gap_root is not None:
            variances = variances + np.square(self.gap_root[:, :, column]).sum(axis=2)
        weights, means = np.ascontiguousarray(self.weights), np.ascontiguousarray(self.means[:, column])
        return Univariate(weights, means, np.sqrt(variances))

    def landscape(self) -> Landscape:
        logs, means = log_weights(self.weights).T, self.means.transpose(2, 0, 1).copy()
        if self.gap_root is None:
            precisions = self.covariances.matrices(self.covariances.precisions, len(self.weights))
            return Landscape(logs + self.covariances.log_peaks, means, precisions[None])
        factors = inverse_upper(np.linalg.cholesky(self._covs()).mT)
        peaks = logs + np.log(factors.diagonal(axis1=2, axis2=3)).sum(axis=2)
        return Landscape(peaks, means, factors @ factors.mT)


def by_gaps(missing: Mask) -> Iterator[tuple[Ints, Ints]]:
    """For each number m of gaps: the n rows that have so many, and their (n, m) columns."""
    gaps = missing.sum(axis=1)
    for m in np.unique(gaps).tolist():
        places = np.flatnonzero(gaps == m)
        yield places, np.nonzero(missing[places])[1].reshape(len(places), m)


def complete(precisions: Floats, deviations: Floats, columns: Ints) -> Floats:
    """Put conditional means in the gaps of (k, d, n) deviations. Return roots of the gaps' covariances."""
    rows = np.arange(len(columns))[:, None]
    patterns, pattern_of = np.unique(columns, axis=0, return_inverse=True)
    blocks = precisions[:, patterns[:, :, None], patterns[:, None, :]]
    roots: Floats = inverse_upper(np.linalg.cholesky(blocks).mT)[:, pattern_of.ravel()]
    pulls = (precisions @ deviations)[:, columns, rows]
    deviations[:, columns, rows] = -(roots @ (roots.mT @ pulls[..., None]))[..., 0]
    return roots


def complete_all(covariances: Covariances, deviations: Floats, missing: Mask) -> Floats:
    """Replace the zeros in the gaps of (k, d, n) deviations by conditional means, in place."""
    for places, columns in by_gaps(missing) if covariances.factors.ndim > 2 and missing.any() else ():
        if columns.size:
            complete(covariances.precisions, own := deviations[..., places], columns)
            deviations[..., places] = own
    return deviations


class Slicer(NamedTuple):
    """The components' means in the given columns, (k, b), and in the free ones, (k, a)."""

    given: Floats
    means: Floats
    split: Split

    def _deviations(self, rows: Rows) -> Floats:
        return np.ascontiguousarray(rows.T) - self.given[..., None]

    def _means(self, deviations: Floats) -> Floats:
        if self.split.gain is None:
            return np.broadcast_to(self.means[..., None], (*self.means.shape, deviations.shape[2]))
        means: Floats = self.means[..., None] + self.split.gain @ deviations
        return means

    def cut(self, rows: Rows, weights: Floats) -> Iterator[tuple[Ints | slice, Slices]]:
        """The slices of a block with (k, n) weights, in groups of rows that have as many gaps as each other."""
        missing = np.isnan(rows)
        if self.split.gain is None or not missing.any():
            yield slice(None), Slices(weights, self._means(self._deviations(rows)), self.split.free)
            return
        if isinstance(given := self.split.given, LowRank):
            # Given the factors, the free columns are independent.
            factors, roots = given.factors_given(self._deviations(rows).mT, missing)
            loadings, noise = self.split.gain.loadings, Diagonal(1 / cast(LowRank, self.split.free).sds)
            means = self.means[..., None] + loadings @ factors.mT
            yield slice(None), Slices(weights, means, noise, loadings[:, None] @ roots)
            return
        for places, columns in by_gaps(missing):
            deviations, gap_root = np.nan_to_num(self._deviations(rows[places])), None
            if columns.size:
                roots = complete(self.split.given.precisions, deviations, columns)
                gap_root = self.split.gain[:, :, columns].swapaxes(1, 2) @ roots
            yield places, Slices(weights[:, places], self._means(deviations), self.split.free, gap_root)

    def log_density(self, priors: Floats, given: Floats, free: Floats) -> Floats:
        """The conditional log density of complete rows, with no subtraction of two large numbers."""
        deviations = self._deviations(given)
        logs = priors + self.split.given.log_densities(deviations)
        logs -= logs.max(axis=0)
        joint = logs + self.split.free.log_densities(free.T - self._means(deviations))
        densities: Floats = np.logaddexp.reduce(joint, axis=0) - np.logaddexp.reduce(logs, axis=0)
        return densities
