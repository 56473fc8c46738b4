"""The probability of a box."""

import numpy as np
from scipy.special import ndtr

from gaussmix._types import Floats
from gaussmix.backends.native import NativeBackend
from gaussmix.models.covariances import Covariances

# A side with less than this share of the tail that it lies in has lost digits to the subtraction.
_THIN = 0.1


def box_probability(mean: Floats, covariances: Covariances, lower: Floats, upper: Floats) -> Floats:
    """The mass of one Gaussian in each of n boxes, whose corners are (n, d)."""
    sds = np.sqrt(covariances.variances[0])
    with np.errstate(invalid="ignore", over="ignore"):
        low, high = (lower - mean) / sds, (upper - mean) / sds
        sides = np.stack([low, high, np.where(upper > lower, (upper - lower) / sds, 0)], axis=-1)
    margins = _margins(sides)
    mass: Floats = margins.prod(axis=1)
    if covariances.factors.ndim == 2:
        return mass
    correlation = covariances.covs[0] / sds / sds[:, None]
    bounded = np.isfinite(low) | np.isfinite(high)
    counts = bounded.sum(axis=1) * margins.all(axis=1)
    pairs = np.flatnonzero(counts == 2)
    columns = bounded[pairs].nonzero()[1].reshape(-1, 2)
    mass[pairs] = NativeBackend().rectangles(sides[pairs[:, None], columns], correlation[*columns.T])
    for row in np.flatnonzero(counts > 2):
        used = bounded[row]
        mass[row] = min(
            _integrate(correlation[np.ix_(used, used)], low[row, used], high[row, used]), margins[row].min()
        )
    return mass


def _margins(sides: Floats) -> Floats:
    """A standard normal's mass in each (low, high, width)."""
    low, high = sides[..., 0], sides[..., 1]
    # The upper tail is mirrored, since its digits would be lost beside 1.
    tail = ndtr(np.minimum(high, -low))
    mass: Floats = tail - ndtr(np.minimum(low, -high))
    if len(thin := sides[mass < _THIN * tail]):
        strips = np.stack(np.broadcast_arrays(thin, [-np.inf, np.inf, np.inf]), axis=1)
        mass[mass < _THIN * tail] = NativeBackend().rectangles(strips, np.zeros(len(thin)))
    return mass


def _integrate(correlation: Floats, low: Floats, high: Floats) -> float:
    from scipy.stats import multivariate_normal

    # A fixed seed makes the quasi-random integral the same on every call.
    normal = multivariate_normal(np.zeros(len(low)), correlation, allow_singular=True, seed=0)
    return max(float(normal.cdf(high, lower_limit=low)), 0.0)
