"""The gradient of a mixture's log density in the row: its components' own, weighed by their posterior."""

from collections.abc import Callable

import numpy as np

from gaussmix._types import Floats, Mask
from gaussmix.backends.threads import in_parallel
from gaussmix.data import RowBlock
from gaussmix.models.algebra.low_rank import LowRank
from gaussmix.models.blocks import Elliptical
from gaussmix.models.covariances import Covariances

# The work arrays of a block hold about this many numbers, and so stay in cache.
_BLOCK_CELLS = 2**16
# A row is scaled down to within 2 to this power of standard deviations, so that no square overflows.
_FARTHEST = 200


def gradients(numbers: Elliptical, given: RowBlock, posterior: Callable[[slice], Floats]) -> Floats:
    """(n, d), with NaN for a gap. ``posterior`` gives that of some of the rows, or refuses them.

    A column of the posterior beyond the components' is of the noise, which is flat.
    """
    (k, d), covariances, dof, rows = numbers.means.shape, numbers.covariances, numbers.dof, given.values
    result = np.empty(rows.shape)
    # Each row with gaps has a matrix of its own.
    width = covariances.loadings.shape[1] if isinstance(covariances, LowRank) else d // 8
    step = max(32, _BLOCK_CELLS // (k * d * (1 + width * bool(np.isnan(rows.min(initial=0))))))
    exponents = np.frexp(np.sqrt(covariances.variances).min(axis=0))[1]

    def fill(start: int) -> None:
        part = slice(start, start + step)
        block = np.asarray(rows[part], np.float64)
        shares, missing = posterior(part)[:, :k].T, np.isnan(block)
        deviations = np.ascontiguousarray(block.T) - numbers.centres(given[part]).mT
        if missing.any():
            deviations[:, missing.T] = 0
        reach = (np.frexp(deviations[0].T)[1] - exponents).max(axis=1)
        if (shifts := np.maximum(reach - _FARTHEST, 0)).any():
            deviations = np.ldexp(deviations, -shifts)
        solved = _solved(covariances, deviations, missing)
        if dof is not None:
            seen, own = d - missing.sum(axis=1), dof[:, None]
            distances = np.einsum("kdn,kdn->kn", deviations, solved)
            shares, shifts = shares * (own + seen) / (np.ldexp(own, -2 * shifts) + distances), -shifts
        with np.errstate(over="ignore"):
            found = np.ldexp(np.einsum("kn,kdn->dn", shares, solved), shifts).T
        result[part] = np.where(missing, np.nan, 0 - found)

    in_parallel(fill, range(0, len(rows), step))
    return result


def _solved(covariances: Covariances, deviations: Floats, missing: Mask) -> Floats:
    """The precision of each row's observed cells times their (k, d, n) deviations."""
    if isinstance(covariances, LowRank):
        factors = covariances.factors_given(deviations.mT, missing)[0]
        return (deviations - (factors @ covariances.loadings).mT) / covariances.noise[..., None]
    # With conditional means in the gaps, the whole precision gives what the marginal's would.
    white, factors = covariances.whiten(covariances.completed(deviations, missing)), covariances.factors
    return factors[..., None] * white if factors.ndim == 2 else factors @ white
