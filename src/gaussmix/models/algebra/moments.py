"""The moments, in the user's units, of columns that are Gaussian on a transformed scale.

On a log scale a t has no mean. Under any transform, the Gaussian with its centre and scale stands in for it.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np

from gaussmix._types import Floats
from gaussmix.models.transforms import Bounds, Transform

# The ends of the quadrature's panels, in standard deviations. An inverse that grows exponentially moves the
# weight of an integral far out.
_PANELS = np.array([-24.0, -16, -10, -6, -3, 0, 3, 6, 10, 16, 24])
# Nodes a panel: for a mean and a variance, and for the polynomials of a covariance, which oscillate.
_NODES, _MORE_NODES = 10, 16
# A bend that is this many standard deviations from the mean has no effect on a Gauss-Hermite sum.
_CLEAR = 7.0
# The terms of the series for a covariance. They fall as the powers of the correlation, and faster.
_TERMS = 32
_BLOCK = 128
# A cut normal is integrated, with so many nodes, until its log density has fallen by so much.
_CUT_NODES, _FALL = 64, 72
# A component whose weight is below this is left out of a mean, to spare its quadrature.
NEGLIGIBLE = 1e-30


@cache
def _legendre(count: int) -> tuple[Floats, Floats]:
    return np.polynomial.legendre.leggauss(count)


@cache
def _hermite(count: int) -> tuple[Floats, Floats]:
    nodes, weights = np.polynomial.hermite_e.hermegauss(count)
    return nodes, weights / weights.sum()


def _quadratures(
    transform: Transform, means: Floats, sds: Floats, count: int
) -> Iterator[tuple[slice, Floats, Floats, Floats]]:
    """For a block of flat normals at a time: standard points, their weights and their values, (block, nodes) each."""
    nodes, weights = _legendre(count)
    bends = transform._bends
    for start in range(0, len(means), _BLOCK):
        block = slice(start, start + _BLOCK)
        mean, sd = means[block, None], sds[block, None]
        own = ((bends - mean) / sd).clip(_PANELS[0], _PANELS[-1])
        ends = np.sort(np.hstack([own, np.broadcast_to(_PANELS, (len(mean), len(_PANELS)))]), axis=1)
        halves = np.diff(ends, axis=1)[..., None] / 2
        points = (ends[:, :-1, None] + halves * (1 + nodes)).reshape(len(mean), -1)
        masses = (halves * weights).reshape(len(mean), -1) * np.exp(-points * points / 2)
        yield block, points, masses / masses.sum(axis=1, keepdims=True), transform.inverse(mean + sd * points)


def _weighted(masses: Floats, values: Floats) -> tuple[Floats, Floats]:
    mean = (masses * values).sum(axis=-1)
    return mean, (masses * np.square(values - mean[..., None])).sum(axis=-1)


def mean_and_variance(transform: Transform | None, means: Floats, sds: Floats) -> tuple[Floats, Floats]:
    """Of the inverse of each normal. ``sds`` broadcasts to the shape of ``means``, which the results have."""
    sds = np.broadcast_to(sds, means.shape)
    if transform is None:
        return means, sds * sds
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(transform, Bounds) and transform.high - transform.low == math.inf:
            sign = 1 if transform.high == math.inf else -1
            variances = np.expm1(sds * sds) * np.exp(2 * sign * means + sds * sds)
            return transform._inverse(means + sign * sds * sds / 2), variances
        mean, variance = _integrated(transform, means.ravel(), sds.ravel())
    return mean.reshape(means.shape), variance.reshape(means.shape)


def _integrated(transform: Transform, means: Floats, sds: Floats) -> tuple[Floats, Floats]:
    """Ever longer Gauss-Hermite sums serve where two agree and the inverse has no kink in reach."""
    mean, variance = np.empty(len(means)), np.full(len(means), np.nan)
    kinked = (np.abs(transform._kinks[:, None] - means) <= _CLEAR * sds).any(axis=0)
    left = np.flatnonzero(~kinked)
    for nodes, masses in map(_hermite, (10, 16, 28, 48)):
        before = variance[left]
        mean[left], variance[left] = _weighted(
            masses, transform.inverse(means[left, None] + sds[left, None] * nodes)
        )
        left = left[~(np.abs(before - variance[left]) <= 1e-9 * before)]
    left = np.concatenate([left, np.flatnonzero(kinked)])
    for block, _, masses, values in _quadratures(transform, means[left], sds[left], _NODES):
        mean[left[block]], variance[left[block]] = _weighted(masses, values)
    return mean, variance


def _coefficients(transform: Transform | None, means: Floats, sds: Floats) -> Floats:
    """(terms, n). Those of each inverse in the orthonormal Hermite polynomials, from the first degree on."""
    found = np.zeros((_TERMS, len(means)))
    if transform is None:
        found[0] = sds
        return found
    for block, points, masses, values in _quadratures(transform, means, sds, _MORE_NODES):
        weighted = masses * (values - _weighted(masses, values)[0][:, None])
        before, polynomial = np.ones_like(points), points
        for degree in range(1, _TERMS + 1):
            found[degree - 1, block] = np.einsum("np,np->n", weighted, polynomial)
            following = (points * polynomial - math.sqrt(degree) * before) / math.sqrt(degree + 1)
            before, polynomial = polynomial, following
    return found


def means_and_covs(
    transforms: Sequence[Transform | None], means: Floats, covs: Floats
) -> tuple[Floats, Floats]:
    """Of the inverses of Gaussians with means (..., d) and covs (..., d, d), by Mehler's series."""
    d = means.shape[-1]
    flat, matrices = means.reshape(-1, d), np.broadcast_to(covs, (*means.shape, d)).reshape(-1, d, d)
    sds = np.sqrt(matrices.diagonal(axis1=1, axis2=2))
    columns = list(zip(transforms, flat.T, sds.T, strict=True))
    centres, variances = np.stack([mean_and_variance(*column) for column in columns], axis=2)
    total = np.zeros(matrices.shape)
    if d > 1:
        correlations = matrices / sds[:, :, None] / sds[:, None, :]
        with np.errstate(over="ignore", invalid="ignore"):
            for terms in np.stack([_coefficients(*column) for column in columns], axis=2)[::-1]:
                total = (total + terms[:, :, None] * terms[:, None, :]) * correlations
    total[:, range(d), range(d)] = variances
    return centres.reshape(means.shape), total.reshape(*means.shape, d)


def between(transform: Transform, means: Any, sds: Any, low: Any, high: Any) -> tuple[Floats, Floats]:
    """The mean and the variance of the inverse of normals that are cut to intervals. The arguments broadcast."""
    peak = np.clip(means, low, high)
    slope = (peak - means) / sds
    reach = 2 * _FALL / (np.abs(slope) + np.sqrt(slope * slope + 2 * _FALL))
    start, stop = np.maximum((low - peak) / sds, -reach), np.minimum((high - peak) / sds, reach)
    nodes, weights = _legendre(_CUT_NODES)
    z = ((start + stop) / 2)[..., None] + ((stop - start) / 2)[..., None] * nodes
    masses = weights * np.exp(-z * (slope[..., None] + z / 2))
    with np.errstate(over="ignore", invalid="ignore"):
        values = transform.inverse(peak[..., None] + np.asarray(sds)[..., None] * z)
        return _weighted(masses / masses.sum(axis=-1, keepdims=True), values)


def flat(transform: Transform | None, low: Any, high: Any) -> tuple[Floats, Floats]:
    """The mean and the variance of the inverse of uniforms."""
    middle, width = np.asarray(low / 2 + high / 2), np.asarray(high - low)
    if transform is None:
        return middle, width * width / 12
    return between(transform, middle, 1e9 * width + 1e-300, low, high)


def mixed(
    transform: Transform | None, weights: Floats, means: Floats, variances: Floats
) -> tuple[Floats, Floats]:
    """The mean and the variance of n mixtures, from (k, n) arrays. A component without weight has no say."""
    counted = weights > (0 if transform is None else NEGLIGIBLE)
    with np.errstate(over="ignore", invalid="ignore"):
        mean = np.where(counted, weights * means, 0).sum(axis=0)
        variance = np.where(counted, weights * (variances + np.square(means - mean)), 0).sum(axis=0)
    return mean if transform is None else transform.inside(mean), variance
