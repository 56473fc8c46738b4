"""Linear maps and linear observations of a stack of Gaussians."""

import numpy as np

from gaussmix._types import Floats, Names
from gaussmix.distributions.covariances import ByCovariance, ByPrecision, Covariances, lower_root
from gaussmix.errors import column_label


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
) -> tuple[Floats, Floats, Covariances]:
    """Bayes' rule for y = H x + noise: each component's log evidence, its new mean, and the new covariances.

    Prior and observation are whitened into one least-squares problem. A vague prior or a sharp
    observation then costs no digits, as it would in Σ − Σ Hᵀ S⁻¹ H Σ.
    """
    (k, d), m = means.shape, len(values)
    system = np.zeros((k, m + d, d + 1))
    # The columns go in reverse, so that the triangle comes out as the precision's upper factor.
    system[:, :m, :d] = noise.whiten(matrix[None])[..., ::-1]
    system[:, :m, d] = noise.whiten((values - means @ matrix.T)[..., None])[..., 0]
    system[:, m:, :d] = covariances.matrices(covariances.factors).mT[..., ::-1]
    # Householder reflections keep a light row's digits only if the heavy rows come first.
    heft = np.abs(system[..., :d] * np.sqrt(covariances.variances)[:, None, ::-1]).max(axis=2)
    system = np.take_along_axis(system, np.argsort(-heft, axis=1, kind="stable")[..., None], axis=1)
    solved = lower_root(system.mT).mT
    triangle, target, residual = solved[:, :d, :d], solved[:, :d, d:], solved[:, d, d]
    updated = ByPrecision(triangle.mT[: len(covariances.factors), ::-1, ::-1])
    evidence = covariances.log_peaks + noise.log_peaks - updated.log_peaks - residual * residual / 2
    return evidence, means + np.linalg.solve(triangle, target)[:, ::-1, 0], updated
