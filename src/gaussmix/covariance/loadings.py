"""The M-step of loadings, by parameter-expanded EM (Liu, Rubin and Wu 1998).

The factors are given a free mean and covariance, which are then folded into the model's. That is a step of
subspace iteration, where plain EM would creep. The symmetric root rotates nothing, so leaps can extrapolate it.
"""

import numpy as np

from gaussmix._types import Floats

# A factor with less than this share of the second moment is rounding, as in a component without rows.
_LEAST_SHARE = 1e-14


def regressed(variances: Floats, shifts: Floats, products: Floats) -> tuple[Floats, Floats]:
    """Split (m, k, d) variances into those of the noise, and (m, k, q, d) loadings.

    ``products`` holds the means of z (x − centre, z, 1)ᵀ for factors z, and ``shifts`` those of x − centre.
    """
    d = shifts.shape[2]
    means, second = products[..., -1:], np.nan_to_num(products[..., d:-1])
    spreads, axes = np.linalg.eigh(second - np.nan_to_num(means * means.mT))
    kept = spreads > _LEAST_SHARE * np.einsum("mkii->mk", second)[..., None]
    inverse_root = (axes * (kept / np.sqrt(np.where(kept, spreads, 1)))[..., None, :]) @ axes.mT
    loadings = inverse_root @ (products[..., :d] - means * shifts[..., None, :])
    return np.maximum(variances - np.einsum("mkqd,mkqd->mkd", loadings, loadings), 0), loadings
