"""The gradient of a mixture's log density in the row: its components' own, weighed by their posterior."""

from collections.abc import Callable

import numpy as np

from gaussmix._types import Floats, Mask, Rows
from gaussmix.backends.threads import in_parallel
from gaussmix.models.algebra.low_rank import LowRank
from gaussmix.models.covariances import Covariances

# The work arrays of a block hold about this many numbers, and so stay in cache.
_BLOCK_CELLS = 2**16
# A row is scaled down to within 2 to this power of standard deviations, so that no square overflows.
_FARTHEST = 200


def gradients(
    rows: Rows,
    k: int,
    of_rows: Callable[[slice], tuple[Floats, Floats]],
    covariances: Covariances,
    dof: Floats | None = None,
) -> Floats:
    """(n, d), with NaN for a gap. ``of_rows`` gives some rows' posterior and (k, n or 1, d) centres, or refuses them.

    With (k,) ``dof`` the components are Student's t. Columns of the posterior beyond k are of flat components.
    """
    d, result = rows.shape[1], np.empty(rows.shape)
    # Each row with gaps has a matrix of its own.
    width = covariances.loadings.shape[1] if isinstance(covariances, LowRank) else d // 8
    step = max(32, _BLOCK_CELLS // (k * d * (1 + width * bool(np.isnan(rows.min(initial=0))))))
    exponents = np.frexp(np.sqrt(covariances.variances).min(axis=0))[1]

    def fill(start: int) -> None:
        block = np.asarray(rows[start : start + step], np.float64)
        posterior, centres = of_rows(slice(start, start + step))
        shares, missing = posterior[:, :k].T, np.isnan(block)
        deviations = np.ascontiguousarray(block.T) - centres.mT
        if missing.any():
            deviations[:, missing.T] = 0
        reach = (np.frexp(deviations[0].T)[1] - exponents).max(axis=1)
        if (shifts := np.maximum(reach - _FARTHEST, 0)).any():
            deviations = np.ldexp(deviations, -shifts)
        pulls = _pulls(covariances, deviations, missing)
        if dof is not None:
            seen, own = d - missing.sum(axis=1), dof[:, None]
            distances = np.einsum("kdn,kdn->kn", deviations, pulls)
            shares, shifts = shares * (own + seen) / (np.ldexp(own, -2 * shifts) + distances), -shifts
        with np.errstate(over="ignore"):
            found = np.ldexp(np.einsum("kn,kdn->dn", shares, pulls), shifts).T
        result[start : start + step] = np.where(missing, np.nan, 0 - found)

    in_parallel(fill, range(0, len(rows), step))
    return result


def _pulls(covariances: Covariances, deviations: Floats, missing: Mask) -> Floats:
    """The precision of each row's observed cells times their (k, d, n) deviations."""
    if isinstance(covariances, LowRank):
        factors = covariances.factors_given(deviations.mT, missing)[0]
        return (deviations - (factors @ covariances.loadings).mT) / covariances.noise[..., None]
    # With conditional means in the gaps, the whole precision gives what the marginal's would.
    white, factors = covariances.whiten(covariances.completed(deviations, missing)), covariances.factors
    return factors[..., None] * white if factors.ndim == 2 else factors @ white
