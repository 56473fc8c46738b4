"""Users' parameters, checked and turned into spreads."""

from collections.abc import Callable
from numbers import Integral

import numpy as np

from gaussmix._types import Floats, Mask, Names
from gaussmix.backends.native import NativeBackend
from gaussmix.distributions.spread import ByCovariance, ByPrecision, Diagonal, Spread
from gaussmix.errors import column_label
from gaussmix.tables.arrays import as_numbers

# As a share of the two standard deviations. Matrices that were made in float32 pass.
_ASYMMETRY = 1e-6
# What rounding alone can leave of a variance that the other columns explain in full.
_ROUNDING = 2e-15


def finite(values: object, what: str) -> Floats:
    """Return a float64 copy."""
    numbers = np.array(as_numbers(values, what), order="C")
    if not np.isfinite(numbers).all():
        where = f" at {tuple(np.argwhere(~np.isfinite(numbers))[0].tolist())}" if numbers.ndim else ""
        raise ValueError(f"{what} is missing or infinite{where}. Give finite numbers.")
    return numbers


def vector(values: object, what: str, size: int | None = None) -> Floats:
    numbers = np.atleast_1d(finite(values, what))
    if numbers.ndim != 1 or not numbers.size or size not in (None, numbers.size):
        wanted = "at least one number" if size is None else f"shape ({size},)"
        raise ValueError(f"{what} has shape {numbers.shape}. Give a flat list with {wanted}.")
    return numbers


def square(values: object, what: str, d: int) -> Floats:
    """Return a stack of one d×d matrix. With one column, a number will do."""
    numbers = finite(values, what)
    if numbers.shape != (d, d) and not (numbers.size == d == 1):
        raise ValueError(
            f"{what} has shape {numbers.shape}, and {d} columns need {(d, d)}. "
            "Give the whole matrix; np.diag makes one from a diagonal."
        )
    return numbers.reshape(1, d, d)


def one_value(value: object, what: str) -> float:
    """Return one number, or NaN for a gap."""
    numbers = as_numbers(value, f"The value of {what}")
    if numbers.size != 1 or np.isinf(numbers).any():
        raise ValueError(f"The value of {what} is {value!r:.80}. Give one finite number.")
    return float(numbers.item())


def mixing_weights(values: object) -> Floats:
    weights = vector(values, "weights")
    if weights.min() < 0:
        raise ValueError(
            f"The weight of component {weights.argmin()} is {weights.min()}. Make it at least 0."
        )
    if not abs((total := weights.sum()) - 1) < 1e-5:
        raise ValueError(f"The weights add up to {total:.10g}, not 1. Divide them by their sum.")
    return weights if abs(total - 1) < 1e-14 else weights / total


def probabilities(values: object, what: str) -> Floats:
    numbers = finite(values, what)
    if ((numbers < 0) | (numbers > 1)).any():
        raise ValueError(f"{what} must lie between 0 and 1, not {values!r:.80}. For 95%, give 0.95.")
    return numbers


def count(value: object, what: str, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{what} must be an integer of at least {least}, not {value!r:.80}.")
    return int(value)


def generator(seed: object) -> "np.random.Generator":
    try:
        return np.random.default_rng(seed)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise ValueError(
            f"seed must be an integer of at least 0, a Generator or None, not {seed!r:.80}."
        ) from None


def of_covariances(covs: Floats, names: Names, what: str = "The covariance") -> Spread:
    """Check a (k, d) or (k, d, d) stack, and keep it in the most compact form that holds it."""
    subject = _subject(what, len(covs))
    if covs.ndim == 3:
        covs = _symmetric(covs, names, subject)
        variances = covs.diagonal(axis1=1, axis2=2)
        if np.count_nonzero(covs) == np.count_nonzero(variances):
            covs = variances.copy()
        elif (covs == covs[0]).all():
            covs = covs[:1].copy()
    factors = _factored(covs, names, subject)
    return (Diagonal if covs.ndim == 2 else ByCovariance)(factors, covs=covs)


def of_precision(precision: Floats, names: Names) -> Spread:
    subject = _subject("The precision", 1)
    precision = _symmetric(precision, names, subject)
    _factored(precision, names, subject)
    # Cholesky from the last column back gives Λ = U Uᵀ with U upper triangular.
    return ByPrecision(np.linalg.cholesky(precision[:, ::-1, ::-1])[:, ::-1, ::-1], precisions=precision)


def of_root(root: Floats, names: Names) -> Spread:
    if np.triu(root[0], 1).any():
        raise ValueError(
            "L has entries above its diagonal. Give the lower-triangular factor, with cov = L Lᵀ."
        )
    pivots = root[0].diagonal()
    if not pivots.all():
        raise _not_definite("L Lᵀ", column_label(int(np.abs(pivots).argmin()), names), True)
    return ByCovariance.of_roots(root * np.sign(pivots) + 0.0)


def _subject(what: str, k: int) -> Callable[[int], str]:
    return lambda component: what if k == 1 else f"{what} of component {component}"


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
