"""A t is a Gaussian whose covariance is stretched at random. Given some cells, it is a t again.

ν is the degrees of freedom, or None for a Gaussian, and δ the squared distance of p cells. Arrays broadcast.
"""

from typing import Any

import numpy as np

from gaussmix._types import Floats


def log_fall(dof: Any, squares: Any, p: Any) -> Any:
    """The log density at δ, less that of the Gaussian with the same scale at its mean."""
    if dof is None:
        return squares / -2
    from scipy.special import betaln, gammaln

    # The beta function keeps the digits that a difference of two log gammas would lose for a large ν.
    half = np.maximum(p, 1) / 2
    peak = np.where(p > 0, gammaln(half) - betaln(dof / 2, half) - half * np.log(dof / 2), 0)
    return peak - (dof + p) / 2 * np.log1p(squares / dof)


def pull(dof: Any, squares: Any, p: Any) -> Any:
    """What multiplies the Gaussian's gradient."""
    return 1.0 if dof is None else (dof + p) / (dof + squares)


def given(dof: Any, squares: Any, p: Any) -> tuple[Floats, Floats]:
    """The other cells' degrees of freedom, and what multiplies their Gaussian conditional's covariance."""
    return dof + p, (dof + squares) / (dof + p)


def below(dof: Any, z: Any) -> Any:
    """The distribution function in one column."""
    from scipy.special import ndtr, stdtr

    return ndtr(z) if dof is None else stdtr(dof, z)


def variance_ratio(dof: Any) -> Any:
    """The variance over the squared scale."""
    with np.errstate(divide="ignore"):
        return 1.0 if dof is None else 1 / np.maximum(1 - 2 / dof, 0)


def stretches(dof: Floats, rng: "np.random.Generator") -> Any:
    """Random factors that turn standard normal rows into those of a t."""
    return np.sqrt(dof / np.maximum(rng.chisquare(dof), 1e-300))
