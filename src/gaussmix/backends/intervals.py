"""The reference stage for cells that are known only to lie in intervals.

Given its exact cells, a row's other cells are a Gaussian cut to a box. Expectation propagation stands a Gaussian
q in for that (Cunningham, Hennig and Lacoste-Julien 2011). For each interval in turn, it takes that interval's
effect out of q, which leaves the *cavity*, cuts the cavity to the interval, and gives q the resulting mean and
variance. With one interval in a row, or independent ones, the first sweep is exact.
"""

from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.covariance import LOG_2PI

# Where a density has fallen by exp(−_FALL), what lies beyond is below rounding.
_FALL = 38
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(44)
_MOST_SWEEPS, _SETTLED = 100, 1e-10


class Truncated(NamedTuple):
    """With z = (x − peak) / sd, the density is in proportion to exp(−slope z − z² / 2). The rest are in z."""

    peak: float
    sd: float
    slope: float
    area: float
    mean: float
    variance: float

    @staticmethod
    def of(centre: float, sd: float, low: float, high: float) -> "Truncated":
        """By quadrature, since the closed forms cancel in a far tail and in a narrow interval."""
        peak = min(max(centre, low), high)
        slope = (peak - centre) / sd
        reach = 2 * _FALL / (abs(slope) + np.sqrt(slope * slope + 2 * _FALL))
        start, stop = max((low - peak) / sd, -reach), min((high - peak) / sd, reach)
        z = (start + stop) / 2 + (stop - start) / 2 * _NODES
        mass = _NODE_WEIGHTS * np.exp(-z * (slope + z / 2))
        mean = mass @ z / mass.sum()
        variance = max(mass @ (z - mean) ** 2 / mass.sum(), 1e-100)
        return Truncated(peak, sd, slope, mass.sum() * (stop - start) / 2, mean, variance)


def within(
    row: Floats, bounds: Floats, mean: Floats, precision: Floats
) -> tuple[Floats, Ints, Floats, float]:
    """For one row and its ``RowBlock.bounds``, under one component.

    Returns:
        The row with expected values in its intervals and gaps, those columns, their covariance, and what to add
        to the filled row's log density to get the row's own.
    """
    ends = {int(column): (low, high) for column, low, high in bounds if column >= 0}
    unknown = np.union1d(np.flatnonzero(np.isnan(row)), list(ends))
    block, x = precision[np.ix_(unknown, unknown)], row.copy()
    x[unknown] = mean[unknown]
    cov, log_det = np.linalg.inv(block), -np.linalg.slogdet(block)[1]
    x[unknown] -= cov @ precision[unknown] @ (x - mean)
    sites: dict[int, Truncated] = {}
    for _ in range(_MOST_SWEEPS):
        moved = 0.0
        for a, j in enumerate(unknown.tolist()):
            if j not in ends:
                continue
            # The usual 1 / cov[a, a] − (the site's precision) would cancel for a narrow interval.
            cavity = cov[a, a] / (block[a] @ cov[a])
            site = sites[a] = Truncated.of(x[j] - precision[j] @ (x - mean) * cavity, cavity**0.5, *ends[j])
            step, ratio = site.peak + site.sd * site.mean - x[j], site.variance * cavity / cov[a, a]
            moved = max(moved, abs(step) / site.sd, abs(site.variance - cov[a, a] / cavity))
            own = cov[a].copy()
            x[unknown] += own / own[a] * step
            cov += (ratio - 1) * np.outer(own, own / own[a])
            cov[a] = cov[:, a] = own * ratio
            log_det += np.log(ratio)
        if not moved > _SETTLED:
            break
    # −KL(q ‖ the Gaussian), and for each interval its log probability under the cavity plus KL(q ‖ cavity).
    correction = (log_det - (block * cov).sum() + (len(unknown) - len(sites)) * (LOG_2PI + 1)) / 2
    for a, site in sites.items():
        z, variance = (x[unknown[a]] - site.peak) / site.sd, cov[a, a] / site.sd**2
        correction += np.log(site.area / variance**0.5) + z * (site.slope + z / 2) + variance / 2
    return x, unknown, cov, correction
