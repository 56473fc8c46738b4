"""Users' matrices, checked and turned into Covariances."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gaussmix._types import Floats, Mask, Names
from gaussmix.backends.native import NativeBackend
from gaussmix.errors import column_label
from gaussmix.models.covariances import ByCovariance, ByPrecision, Covariances, Diagonal

# As a share of the two standard deviations. Matrices that were made in float32 pass.
_ASYMMETRY = 1e-6
# What rounding alone can leave of a variance that the other columns explain in full.
_ROUNDING = 2e-15


def of_covariances(
    covs: Floats, names: Names, what: str = "The covariance", each: str = "component"
) -> Covariances:
    """Check a (k, d) or (k, d, d) stack, and keep it in the most compact form that holds it."""
    subject = _subject(what, len(covs), each)
    if covs.ndim == 3:
        covs = _symmetric(covs, names, subject)
        variances = covs.diagonal(axis1=1, axis2=2)
        if np.count_nonzero(covs) == np.count_nonzero(variances):
            covs = variances.copy()
        elif (covs == covs[0]).all():
            covs = covs[:1].copy()
    return of_factors(_factored(covs, names, subject), covs)


def is_covariance(matrix: Floats) -> bool:
    try:
        of_covariances(matrix[None], None)
    except ValueError:
        return False
    return True


def of_factors(factors: Floats, covs: Any = None, precisions: Any = None, roots: Any = None) -> Covariances:
    """Unchecked, from a compact stack and whatever else is known of it."""
    kind = Diagonal if factors.ndim == 2 else ByCovariance if precisions is None else ByPrecision
    return kind(factors, covs=covs, precisions=precisions, roots=roots)


def of_precision(precision: Floats, names: Names) -> Covariances:
    subject = _subject("The precision", 1)
    precision = _symmetric(precision, names, subject)
    _factored(precision, names, subject)
    # Cholesky from the last column back gives Λ = U Uᵀ with U upper triangular.
    return ByPrecision(np.linalg.cholesky(precision[:, ::-1, ::-1])[:, ::-1, ::-1], precisions=precision)


def of_root(root: Floats, names: Names) -> Covariances:
    if np.triu(root[0], 1).any():
        raise ValueError(
            "L has entries above its diagonal. Give the lower-triangular factor, with cov = L Lᵀ."
        )
    pivots = root[0].diagonal()
    if not pivots.all():
        raise _not_definite("L Lᵀ", column_label(int(np.abs(pivots).argmin()), names), True)
    return ByCovariance.of_roots(root * np.sign(pivots) + 0.0)


def _subject(what: str, k: int, each: str = "component") -> Callable[[int], str]:
    return lambda component: what if k == 1 else f"{what} of {each} {component}"


def _symmetric(stack: Floats, names: Names, subject: Callable[[int], str]) -> Floats:
    sds = np.sqrt(np.abs(stack.diagonal(axis1=1, axis2=2)))
    apart = stack.mT - stack
    if len(lopsided := np.argwhere(np.abs(apart) > _ASYMMETRY * sds[:, :, None] * sds[:, None, :])):
        c, i, j = lopsided[0].tolist()
        raise ValueError(
            f"{subject(c)} is not symmetric: for {column_label(i, names)} and {column_label(j, names)} "
            f"it has both {stack[c, i, j]:g} and {stack[c, j, i]:g}. Correct one of them."
        )
    return stack / 2 + stack.mT / 2 if apart.any() else stack


def _factor(stack: Floats) -> tuple[Floats, Mask]:
    """Return the inverses' factors, and which matrices are not positive definite beyond rounding."""
    factors, status = (part[0] for part in NativeBackend().factorize(np.ascontiguousarray(stack[None]), None))
    if stack.ndim == 2:
        return factors, status != 0
    with np.errstate(all="ignore"):
        inflation = np.square(factors * np.sqrt(stack.diagonal(axis1=1, axis2=2))[..., None]).sum(axis=1)
    return factors, (status != 0) | ~(inflation.max(axis=1) * _ROUNDING < 1)


def _factored(stack: Floats, names: Names, subject: Callable[[int], str]) -> Floats:
    factors, failed = _factor(stack)
    if not failed.any():
        return factors
    component = int(failed.argmax())
    matrix = stack[component]
    variances = matrix if matrix.ndim == 1 else matrix.diagonal()
    if variances.min() <= 0:
        raise _not_definite(subject(component), column_label(int(variances.argmin()), names), False)
    sound, unsound = 1, len(matrix)
    while unsound - sound > 1:
        size = (sound + unsound) // 2
        sound, unsound = (sound, size) if _factor(matrix[None, :size, :size])[1][0] else (size, unsound)
    raise _not_definite(subject(component), column_label(unsound - 1, names), True)


def _not_definite(subject: str, column: str, dependent: bool) -> ValueError:
    cause = (
        f"{column} is a linear function of the columns before it, or its correlations with them are impossible"
        if dependent
        else f"the diagonal entry of {column} is not above 0"
    )
    return ValueError(
        f"{subject} is not positive definite: {cause}. Drop that column, or add a small amount to the diagonal."
    )
