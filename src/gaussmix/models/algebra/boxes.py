"""The probability of a box."""

import numpy as np
from scipy.special import ndtr, stdtr

from gaussmix._types import Floats
from gaussmix.backends.native import NativeBackend
from gaussmix.models.covariances import ByVariances, Covariances

# A side with less than this share of the tail that it lies in has lost digits to the subtraction.
_THIN = 0.1
# So many points integrate a t to about 1e-5, as SciPy does a Gaussian by default.
_T_POINTS = 50_000


def box_probability(
    mean: Floats, covariances: Covariances, dof: float | None, lower: Floats, upper: Floats
) -> Floats:
    """The mass of one Gaussian or t in each of n boxes, whose corners are (n, d)."""
    sds = np.sqrt(covariances.variances[0])
    with np.errstate(invalid="ignore", over="ignore"):
        low, high = (lower - mean) / sds, (upper - mean) / sds
        sides = np.stack([low, high, np.where(upper > lower, (upper - lower) / sds, 0)], axis=-1)
    if dof is None:
        margins = _margins(sides)
    else:
        margins = stdtr(dof, np.minimum(high, -low)) - stdtr(dof, np.minimum(low, -high))
    # This is right for independent columns, and for bounds in one column.
    mass: Floats = margins.prod(axis=1)
    if dof is None and isinstance(covariances, ByVariances):
        return mass
    correlation = covariances.matrices(covariances.covs)[0] / sds / sds[:, None]
    bounded = np.isfinite(low) | np.isfinite(high)
    counts = bounded.sum(axis=1) * margins.all(axis=1)
    pairs = (counts == 2) & (dof is None)
    columns = bounded[pairs].nonzero()[1].reshape(-1, 2)
    mass[pairs] = NativeBackend().rectangles(
        sides[pairs.nonzero()[0][:, None], columns], correlation[*columns.T]
    )
    for row in np.flatnonzero((counts > 1) & ~pairs):
        used = bounded[row]
        found = _integrate(correlation[np.ix_(used, used)], low[row, used], high[row, used], dof)
        mass[row] = np.clip(found, 0, margins[row].min())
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


def _integrate(correlation: Floats, low: Floats, high: Floats, dof: float | None) -> float:
    from scipy.stats import multivariate_normal, multivariate_t

    # A fixed seed makes the quasi-random integral the same on every call.
    if dof is not None:
        t = multivariate_t(np.zeros(len(low)), correlation, dof, allow_singular=True, seed=0)  # type: ignore[arg-type]
        return float(t.cdf(high, lower_limit=low, maxpts=_T_POINTS))
    normal = multivariate_normal(np.zeros(len(low)), correlation, allow_singular=True, seed=0)
    return float(normal.cdf(high, lower_limit=low))
