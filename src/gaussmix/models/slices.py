"""A model cut at many rows of its given columns: one mixture over the free numeric columns for each row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.models.algebra import student
from gaussmix.models.algebra.low_rank import LowRank
from gaussmix.models.algebra.modes import ModeFinder
from gaussmix.models.algebra.moments import flat, means_and_covs
from gaussmix.models.covariances import ByVariances, Covariances, Split, by_gaps, complete, inverse_upper
from gaussmix.models.line import Line, Uniform
from gaussmix.models.noise import Noise
from gaussmix.models.transforms import Transform
from gaussmix.stats import log_weights


class Slices(NamedTuple):
    """n mixtures in a columns. Rows come last, so that NumPy's inner loops are long. Answers are in the user's units.

    Attributes:
        weights: (k, n), and one more row for the ``noise``.
        means: (k, a, n).
        covariances: The covariances or scale matrices, which all rows share.
        gap_root: (k or 1, n, a, m). Where m given cells are missing, each covariance gains its outer product.
        dof: (k, n), for t components.
        ratios: (k, n). They multiply the scale matrices.
    """

    weights: Floats
    means: Floats
    covariances: Covariances
    gap_root: Floats | None = None
    dof: Floats | None = None
    ratios: Floats | None = None
    noise: Noise | None = None
    transforms: Sequence[Transform | None] = ()

    def line(self, column: int) -> Line:
        k, noise = len(self.means), self.noise
        variances = np.broadcast_to(self.covariances.variances[:, column, None], (k, 1))
        if self.gap_root is not None:
            variances = variances + np.square(self.gap_root[:, :, column]).sum(axis=2)
        weights, means = np.ascontiguousarray(self.weights[:k]), np.ascontiguousarray(self.means[:, column])
        scales = np.sqrt(variances if self.ratios is None else variances * self.ratios)
        uniform = noise and Uniform(self.weights[k], noise.centre[column], noise.widths[column])
        return Line(weights, means, scales, self.dof, uniform, self.transforms[column])

    def _lines(self) -> Iterator[Line]:
        return map(self.line, range(self.means.shape[1]))

    def _averaged(self, values: Floats) -> Floats:
        """(k, a, n) to (n, a)."""
        average: Floats = np.einsum("kn,kan->an", self.weights, values).T
        return average

    def mean(self) -> Floats:
        if self.noise or any(self.transforms):
            return np.column_stack([line.mean() for line in self._lines()])
        return self._averaged(self.means)

    def std(self) -> Floats:
        if self.noise or any(self.transforms) or self.dof is not None or self.gap_root is not None:
            return np.column_stack([line.std() for line in self._lines()])
        # In place, since fresh arrays of this size cost more in page faults than in arithmetic.
        squares = self.means - self.mean().T
        squares *= squares
        squares += self.covariances.variances[..., None]
        return np.sqrt(self._averaged(squares))

    def quantiles(self, levels: Floats) -> Floats:
        return np.stack([line.quantiles(levels) for line in self._lines()], axis=1)

    def _scales(self) -> Floats:
        """(n or 1, k, a, a)."""
        covs = self.covariances.matrices(self.covariances.covs, len(self.means))[None]
        covs = covs if self.gap_root is None else covs + (self.gap_root @ self.gap_root.mT).swapaxes(0, 1)
        return covs if self.ratios is None else covs * self.ratios.T[..., None, None]

    def of_components(self) -> tuple[Floats, Floats]:
        """Each component's means, (n, k, a), and covariance, (n or 1, k, a, a)."""
        means, covs = self.means.transpose(2, 0, 1), self._scales()
        if any(self.transforms):
            means, covs = means_and_covs(self.transforms, means, covs)
        if self.dof is not None:
            plain = [transform is None for transform in self.transforms]
            wider = np.where(plain, np.sqrt(student.variance_ratio(self.dof)).T[..., None], 1)
            with np.errstate(invalid="ignore"):
                covs = covs * wider[..., None] * wider[..., None, :]
        return means, covs

    def cov(self) -> Floats:
        weights, (k, a, n), compact = self.weights.T, self.means.shape, self.covariances.covs
        if self.gap_root is None and self.dof is None and not any(self.transforms):
            # Diagonal or shared covariances are not written out for each component.
            means, shares = self.means.transpose(2, 0, 1), weights[:, :k]
            within = np.tensordot(shares if len(compact) == k else shares.sum(axis=1)[:, None], compact, 1)
            within = within[..., None] * np.eye(a) if within.ndim == 2 else within
        else:
            means, covs = self.of_components()
            present = weights[:, :k, None, None] > 0
            with np.errstate(invalid="ignore"):
                within = np.einsum("nk,nkab->nab", weights[:, :k], np.where(present, covs, 0))
        if self.noise:
            middles, variances = np.transpose(list(map(flat, self.transforms, *self.noise.box)))
            means = np.hstack([means, np.broadcast_to(middles, (n, 1, a))])
            within = within + weights[:, k, None, None] * np.diag(variances)
        apart = (means - weights[:, None] @ means) * np.sqrt(weights)[..., None]
        total: Floats = within + apart.mT @ apart
        return total

    def mode_finder(self) -> ModeFinder:
        """Of the components alone. The noise is flat, and moves no mode."""
        (k, a, _), dof = self.means.shape, None if self.dof is None else self.dof.T
        logs = log_weights(self.weights[:k]).T + student.log_fall(dof, 0.0, a)
        means = self.means.transpose(2, 0, 1)
        if self.gap_root is None and self.ratios is None:
            precisions = self.covariances.matrices(self.covariances.precisions, k)
            return ModeFinder(logs + self.covariances.log_peaks, means.copy(), precisions[None], dof)
        factors = inverse_upper(np.linalg.cholesky(self._scales()).mT)
        peaks = logs + np.log(factors.diagonal(axis1=2, axis2=3)).sum(axis=2)
        return ModeFinder(peaks, means.copy(), factors @ factors.mT, dof)


def conditioned(
    split: Split, deviations: Floats, centres: Floats, missing: Mask
) -> Iterator[tuple[Ints | slice, Floats, Covariances, Floats | None]]:
    """Groups of rows that have as many gaps as each other, with their Gaussians' fields of ``Slices``.

    ``deviations`` are (k, b, n), from the centres of the given columns. The free ones' are (k, a, n or 1).
    """
    given, gain, free = split
    centres = np.broadcast_to(centres, (*centres.shape[:2], len(missing)))
    if gain is None:
        yield slice(None), centres, free, None
    elif not missing.any():
        means = gain @ deviations
        means += centres
        yield slice(None), means, free, None
    elif isinstance(given, LowRank):
        # Given the factors, the free columns are independent.
        factors, roots = given.factors_given(deviations.mT, missing)
        noise = ByVariances(1 / cast(LowRank, free).sds)
        yield slice(None), centres + gain.loadings @ factors.mT, noise, gain.loadings[:, None] @ roots
    else:
        for places, columns in by_gaps(missing):
            own, gap_root = np.nan_to_num(deviations.take(places, axis=2), copy=False), None
            if columns.size:
                gap_root = gain[:, :, columns].swapaxes(1, 2) @ complete(given.precisions, own, columns)
            yield places, centres[..., places] + gain @ own, free, gap_root
