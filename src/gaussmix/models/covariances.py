"""Covariances that travel with their triangular factors, and that split in the form they came in.

Each is a stack over components: (k, d) if diagonal, (1, d, d) if tied, or else (k, d, d).
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from gaussmix._types import Floats, Ints, Mask, Names
from gaussmix.backends.native import NativeBackend
from gaussmix.covariance import LOG_2PI, Form
from gaussmix.errors import column_label
from gaussmix.stats import Components

# As a share of the two standard deviations. Matrices that were made in float32 pass.
_ASYMMETRY = 1e-6
# What rounding alone can leave of a variance that the other columns explain in full.
_ROUNDING = 2e-15


class Split(NamedTuple):
    """p(given, free) = p(given) p(free | given), where the free mean moves by ``gain`` (x − mean)."""

    given: Covariances
    gain: Any  # (k or 1, free, given), or what multiplies as that; None if the columns are independent
    free: Covariances


class Covariances(ABC):
    """``factors`` holds the upper-triangular U with precision U Uᵀ."""

    form = Form.FULL

    def __init__(self, factors: Floats, **known: Floats | None) -> None:
        self.factors = np.ascontiguousarray(factors)
        # What the caller gave is kept to the bit, in place of what would be derived.
        self._known = {name: stack for name, stack in known.items() if stack is not None}
        self.__dict__.update(self._known)

    def components(self, logs: Floats, means: Floats) -> Components:
        """As a back end reads them, with (k,) log weights and (k, d) means."""
        return Components(logs[None], means[None], self.factors[None], Form.of(self.factors[None]))

    @property
    def dense(self) -> Covariances:
        """The same covariances, held by triangular factors."""
        return self

    @cached_property
    def roots(self) -> Floats:
        """The lower-triangular L with covariance L Lᵀ."""
        return inverse_upper(self.factors).mT

    @cached_property
    def covs(self) -> Floats:
        return self.roots @ self.roots.mT

    @cached_property
    def precisions(self) -> Floats:
        return cast(Floats, self.form.precisions(self.factors[None])[0])

    @property
    def variances(self) -> Floats:
        return cast(Floats, self.form.diagonals(self.covs[None])[0])

    @property
    def log_peaks(self) -> Floats:
        """The log density at the mean: (k,) or (1,)."""
        logs = self.form.log_root_det(self.factors[None])[0]
        return cast(Floats, logs - self.factors.shape[1] / 2 * LOG_2PI)

    def whiten(self, deviations: Floats) -> Floats:
        """Turn (k, d, n) deviations from the means into independent standard normals."""
        return self.factors.mT @ deviations

    def colour(self, normals: Floats) -> Floats:
        """The inverse of ``whiten``."""
        return self.roots @ normals

    def completed(self, deviations: Floats, missing: Mask) -> Floats:
        """Replace the zeros in the gaps of (k, d, n) deviations by conditional means, in place."""
        for places, columns in by_gaps(missing) if self.factors.ndim > 2 and missing.any() else ():
            if columns.size:
                complete(self.precisions, own := deviations[..., places], columns)
                deviations[..., places] = own
        return deviations

    def solve(self, deviations: Floats, missing: Mask) -> Floats:
        """The precision of each row's observed cells times their (k, d, n) deviations, which are 0 in the gaps."""
        # With conditional means in the gaps, the whole precision gives what the marginal's would.
        white = self.whiten(self.completed(deviations, missing))
        return self.factors[..., None] * white if self.factors.ndim == 2 else self.factors @ white

    def times(self, ratios: Floats) -> Covariances:
        """Each component's covariance times its own of (k,) numbers."""
        each = ratios.reshape(-1, *[1] * (self.factors.ndim - 1))
        kind = ByVariances if self.factors.ndim == 2 else ByCovariance
        return kind(self.factors / np.sqrt(each), covs=self.covs * each)

    def pick(self, component: int) -> Covariances:
        if len(self.factors) == 1:
            return self
        own = slice(component, component + 1)
        return type(self)(self.factors[own], **{name: stack[own] for name, stack in self._known.items()})

    def matrices(self, stack: Floats, k: int | None = None) -> Floats:
        """One of the stacks as whole matrices, k of them if k is given."""
        return cast(Floats, self.form.dense(stack[None], k or len(stack))[0])

    @abstractmethod
    def marginal(self, columns: list[int]) -> Covariances: ...

    @abstractmethod
    def split(self, given: list[int], free: list[int]) -> Split:
        """Between them, the two lists hold every column."""


class ByVariances(Covariances):
    form = Form.DIAGONAL

    @cached_property
    def roots(self) -> Floats:
        return 1 / self.factors

    @cached_property
    def covs(self) -> Floats:
        return self.roots * self.roots

    def whiten(self, deviations: Floats) -> Floats:
        return self.factors[..., None] * deviations

    def colour(self, normals: Floats) -> Floats:
        return self.roots[..., None] * normals

    def marginal(self, columns: list[int]) -> Covariances:
        return ByVariances(self.factors[:, columns], covs=self.covs[:, columns])

    def split(self, given: list[int], free: list[int]) -> Split:
        return Split(self.marginal(given), None, self.marginal(free))


class ByCovariance(Covariances):
    """Marginals are blocks of Σ, and conditionals are Schur complements."""

    @staticmethod
    def of_roots(roots: Floats, covs: Floats | None = None) -> ByCovariance:
        return ByCovariance(inverse_upper(roots.mT), roots=roots, covs=covs)

    def marginal(self, columns: list[int]) -> Covariances:
        return self.of_roots(lower_root(self.roots[:, columns]), _block(self.covs, columns))

    def split(self, given: list[int], free: list[int]) -> Split:
        # With the given columns first, the Schur complement's root is the last block of the root.
        root, b = lower_root(self.roots[:, given + free]), len(given)
        marginal = self.of_roots(root[:, :b, :b], _block(self.covs, given))
        return Split(marginal, root[:, b:, :b] @ marginal.factors.mT, self.of_roots(root[:, b:, b:]))


class ByPrecision(Covariances):
    """Conditionals are blocks of Λ, and marginals are Schur complements."""

    def marginal(self, columns: list[int]) -> Covariances:
        return self.split(columns, sorted(set(range(self.factors.shape[1])) - set(columns))).given

    def split(self, given: list[int], free: list[int]) -> Split:
        factor, b = upper_root(self.factors[:, given + free]), len(given)
        conditional = ByPrecision(factor[:, b:, b:], precisions=_block(self.precisions, free))
        return Split(ByPrecision(factor[:, :b, :b]), -conditional.roots @ factor[:, :b, b:].mT, conditional)


def by_gaps(missing: Mask) -> Iterator[tuple[Ints, Ints]]:
    """For each number m of gaps: the n rows that have so many, and their (n, m) columns."""
    gaps = missing.sum(axis=1)
    for m in np.unique(gaps).tolist():
        places = np.flatnonzero(gaps == m)
        yield places, np.nonzero(missing[places])[1].reshape(len(places), m)


def complete(precisions: Floats, deviations: Floats, columns: Ints) -> Floats:
    """Put conditional means in the gaps of (k, d, n) deviations. Return roots of the gaps' covariances."""
    rows = np.arange(len(columns))[:, None]
    patterns, pattern_of = np.unique(columns, axis=0, return_inverse=True)
    blocks = precisions[:, patterns[:, :, None], patterns[:, None, :]]
    roots: Floats = inverse_upper(np.linalg.cholesky(blocks).mT)[:, pattern_of.ravel()]
    pulls = (precisions @ deviations)[:, columns, rows]
    deviations[:, columns, rows] = -(roots @ (roots.mT @ pulls[..., None]))[..., 0]
    return roots


def inverse_upper(triangles: Floats) -> Floats:
    """LU finds nothing to pivot or eliminate in an upper triangle, so this is back substitution."""
    return np.linalg.inv(triangles)


def lower_root(rows: Floats) -> Floats:
    """The lower-triangular L with L Lᵀ = rows rowsᵀ. Rotations do not square the condition number."""
    root = np.asarray(np.linalg.qr(rows.mT, mode="r")).mT
    return np.asarray(root * np.where(root.diagonal(axis1=-2, axis2=-1) < 0, -1.0, 1.0)[..., None, :] + 0.0)


def upper_root(rows: Floats) -> Floats:
    """The upper-triangular U with U Uᵀ = rows rowsᵀ."""
    return lower_root(rows[..., ::-1, ::-1])[..., ::-1, ::-1]


def _block(stack: Floats, columns: list[int]) -> Floats:
    return stack.take(columns, axis=1).take(columns, axis=2)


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
    return of_factors(_factors_or_error(covs, names, subject), covs)


def is_covariance(matrix: Floats) -> bool:
    try:
        of_covariances(matrix[None], None)
    except ValueError:
        return False
    return True


def of_factors(factors: Floats, covs: Any = None, precisions: Any = None, roots: Any = None) -> Covariances:
    """Unchecked, from a compact stack and whatever else is known of it."""
    kind = ByVariances if factors.ndim == 2 else ByCovariance if precisions is None else ByPrecision
    return kind(factors, covs=covs, precisions=precisions, roots=roots)


def of_precision(precision: Floats, names: Names) -> Covariances:
    subject = _subject("The precision", 1)
    precision = _symmetric(precision, names, subject)
    _factors_or_error(precision, names, subject)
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
    if len(asymmetric := np.argwhere(np.abs(apart) > _ASYMMETRY * sds[:, :, None] * sds[:, None, :])):
        c, i, j = asymmetric[0].tolist()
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


def _factors_or_error(stack: Floats, names: Names, subject: Callable[[int], str]) -> Floats:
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
