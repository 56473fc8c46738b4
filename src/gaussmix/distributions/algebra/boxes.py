"""The probability of a box."""

import numpy as np
from scipy.special import ndtr

from gaussmix._types import Floats
from gaussmix.distributions.covariances import Covariances


def box_probability(mean: Floats, covariances: Covariances, lower: Floats, upper: Floats) -> Floats:
    """The mass of one Gaussian in each of n boxes, whose corners are (n, d)."""
    sds = np.sqrt(covariances.variances[0])
    low, high = (lower - mean) / sds, (upper - mean) / sds
    # The upper tail is mirrored, since its digits would be lost beside 1.
    sides: Floats = np.where(low > 0, ndtr(-low) - ndtr(-high), ndtr(high) - ndtr(low))
    mass: Floats = sides.prod(axis=1)
    if covariances.factors.ndim == 2:
        return mass
    correlation = covariances.covs[0] / sds / sds[:, None]
    bounded = np.isfinite(low) | np.isfinite(high)
    for row in np.flatnonzero((bounded.sum(axis=1) > 1) & sides.all(axis=1)):
        used = bounded[row]
        mass[row] = min(
            _integrate(correlation[np.ix_(used, used)], low[row, used], high[row, used]), sides[row].min()
        )
    return mass


def _integrate(correlation: Floats, low: Floats, high: Floats) -> float:
    from scipy.stats import multivariate_normal

    # A fixed seed makes the quasi-random integral the same on every call.
    normal = multivariate_normal(np.zeros(len(low)), correlation, allow_singular=True, seed=0)
    return max(float(normal.cdf(high, lower_limit=low)), 0.0)
