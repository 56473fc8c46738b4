"""Linear maps and linear observations of a stack of Gaussians."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from gaussmix._stored import stored
from gaussmix._types import Floats, Names
from gaussmix.covariance import LOG_2PI
from gaussmix.errors import column_label
from gaussmix.models.covariances import ByCovariance, ByPrecision, Covariances, inverse_upper, lower_root
from gaussmix.models.model import read_only


def mapped(covariances: Covariances, matrix: Floats, names: Names) -> Covariances:
    """The covariances of A x."""
    m, d = matrix.shape
    if m > d:
        raise ValueError(
            f"A maps {d} columns to {m}, which leaves a singular covariance. Give it at most {d} rows."
        )
    roots = covariances.matrices(covariances.roots)
    root = lower_root(matrix @ roots)
    rounding = 8 * d * np.finfo(float).eps * np.linalg.norm(np.abs(matrix) @ np.abs(roots), axis=2)
    if (flat := (root.diagonal(axis1=1, axis2=2) <= rounding).any(axis=0)).any():
        raise ValueError(
            f"The result's covariance is not positive definite: its {column_label(int(flat.argmax()), names)} "
            "is constant, or a linear function of the columns before it. Drop that row of A."
        )
    return ByCovariance.of_roots(root)


def observed(
    means: Floats, covariances: Covariances, matrix: Floats, values: Floats, noise: Covariances
) -> tuple[Floats, Floats, Floats]:
    """Bayes' rule for y = H x + noise, for (g, n, m) ``values``: n rows under each of g noise covariances.

    Prior and observation are whitened into one least-squares problem. A vague prior or a sharp
    observation then costs no digits, as it would in Σ − Σ Hᵀ S⁻¹ H Σ.

    Returns:
        Each component's log evidence (g, n, k), its new mean (g, n, k, d), and the new precision factors
        (g, k, d, d), with 1 for k where the components share a covariance.
    """
    (k, d), (g, n, m) = means.shape, values.shape
    whitening = noise.matrices(noise.factors).mT[:, None]
    apart = values.mT[:, None] - (means @ matrix.T)[..., None]
    # Many rows are quicker to reach through the answers for a unit step in each of y's columns.
    system = np.zeros((g, k, m + d, d + min(n, m)))
    # The columns go in reverse, so that the triangle comes out as the precision's upper factor.
    system[..., :m, :d] = (whitening @ matrix)[..., ::-1]
    system[..., :m, d:] = whitening if n > m else whitening @ apart
    system[..., m:, :d] = covariances.matrices(covariances.factors).mT[..., ::-1]
    # Householder reflections keep a light row's digits only if the heavy rows come first.
    sizes = np.abs(system[..., :d] * np.sqrt(covariances.variances)[:, None, ::-1]).max(axis=-1)
    system = np.take_along_axis(system, np.argsort(-sizes, axis=-1, kind="stable")[..., None], axis=-2)
    solved = lower_root(system.mT).mT
    triangle, residuals = solved[..., :d, :d], solved[..., d:, d:]
    steps = np.linalg.solve(triangle, solved[..., :d, d:])[..., ::-1, :]
    if n > m:
        steps, residuals = steps @ apart, residuals @ apart
    factors = triangle.mT[:, : len(covariances.factors), ::-1, ::-1]
    peaks = np.log(factors.diagonal(axis1=-2, axis2=-1)).sum(axis=-1) - d / 2 * LOG_2PI
    evidence = (covariances.log_peaks + noise.log_peaks[:, None] - peaks)[..., None]
    evidence = evidence - np.einsum("gkin,gkin->gkn", residuals, residuals) / 2
    return evidence.mT, means + np.moveaxis(steps, -1, 1), factors


@stored
class Posteriors:
    """The distribution of x given each of n rows by itself. ``posteriors[i]`` is row i's, as a model.

    Attributes:
        weights: (n, k). Each component's probability. A Gaussian has k = 1.
        means: (n, k, d). Each component's mean.
        log_evidence: (n,). The log density of each row of y.
    """

    def __init__(self, logs: Floats, means: Floats, factors: Floats, prior: Any) -> None:
        """``logs`` are of weight × evidence. ``factors`` are (n, k, d, d), with 1 along an axis that shares them."""
        top = logs.max(axis=1, keepdims=True)
        if len(far := np.flatnonzero(~(top > -np.inf))):
            raise ValueError(f"Row {far[0]} of y is so far out that its distance overflows. Check it.")
        shares = np.exp(logs - top)
        total = shares.sum(axis=1, keepdims=True)
        self.weights, self.log_evidence = read_only(shares / total), read_only((top + np.log(total))[:, 0])
        self.means, self._logs, self._factors, self._prior = read_only(means), logs, factors, prior

    def _state(self) -> dict[str, Any]:
        return {"logs": self._logs, "means": self.means, "factors": self._factors, "prior": self._prior}

    @classmethod
    def _from_state(cls, record: dict[str, Any]) -> Posteriors:
        return cls(**record)

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, row: int) -> Any:
        logs, factors = self._logs[operator.index(row)], self._factors[row if len(self._factors) > 1 else 0]
        return self._prior._weighed(logs, self.means[row], ByPrecision(factors))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"Posteriors of {len(self):,} rows in {self.means.shape[2]} columns"

    @cached_property
    def covs(self) -> Floats:
        """Each component's covariance: (n, k, d, d). Shared ones take no memory."""
        inverse = inverse_upper(self._factors)
        return np.broadcast_to(inverse.mT @ inverse, self.means.shape + self.means.shape[-1:])

    @cached_property
    def mean(self) -> Floats:
        """(n, d)."""
        return read_only(np.einsum("nk,nkd->nd", self.weights, self.means))

    @property
    def cov(self) -> Floats:
        """(n, d, d)."""
        apart = (self.means - self.mean[:, None]) * np.sqrt(self.weights)[..., None]
        cov: Floats = np.einsum("nk,nkij->nij", self.weights, self.covs) + apart.mT @ apart
        return cov

    @property
    def std(self) -> Floats:
        """(n, d)."""
        squares = self.covs.diagonal(axis1=2, axis2=3) + np.square(self.means - self.mean[:, None])
        std: Floats = np.sqrt(np.einsum("nk,nkd->nd", self.weights, squares))
        return std
