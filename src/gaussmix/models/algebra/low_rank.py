"""Covariances L Lᵀ + a diagonal: a row is its mean, plus L times q standard factors, plus independent noise.

Only the attributes that are whole matrices form any.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from gaussmix._types import Floats, Mask
from gaussmix.covariance import LOG_2PI, Form
from gaussmix.errors import require_memory
from gaussmix.models import checks
from gaussmix.models.covariances import ByCovariance, Covariances, Split, inverse_upper, lower_root
from gaussmix.stats import LOADINGS, Components

# Loadings beyond so many of the noise's standard deviations leave that noise no digits in a float64.
_MOST_STRENGTH = 1e8


class Gain(NamedTuple):
    """From given columns to factors by (k, q, b) ``reading``, and on to free ones by (k, a, q) ``loadings``."""

    loadings: Floats
    reading: Floats

    def __matmul__(self, deviations: Floats) -> Floats:
        return self.loadings @ (self.reading @ deviations)


class LowRank(Covariances):
    """``loadings`` is (k, q, d), which is Lᵀ, and ``noise`` is (k, d)."""

    def __init__(self, loadings: Floats, noise: Floats) -> None:
        self.loadings, self.noise = np.ascontiguousarray(loadings), np.ascontiguousarray(noise)
        self.sds = np.sqrt(self.noise)

    @staticmethod
    def checked(loadings: Any, noise: Any, k: int, d: int) -> LowRank:
        """From a caller's (k, d, q) loadings and (k, d) variances."""
        loadings, noise = checks.finite(loadings, "loadings"), checks.finite(noise, "noise_variances")
        if loadings.ndim != 3 or loadings.shape[:2] != (k, d) or not loadings.size:
            raise ValueError(f"loadings has shape {loadings.shape}. Make it ({k}, {d}, rank).")
        if noise.shape != (k, d):
            raise ValueError(f"noise_variances has shape {noise.shape}. Make it {(k, d)}.")
        if not (noise > 0).all() or (np.abs(loadings) > _MOST_STRENGTH * np.sqrt(noise)[..., None]).any():
            raise ValueError(
                "noise_variances must be positive, and above 1e-16 of the squared loadings. Raise them."
            )
        return LowRank(loadings.mT.copy(), noise.copy())

    def components(self, logs: Floats, means: Floats) -> Components:
        return Components(
            logs[None], means[None], 1 / self.sds[None], Form.DIAGONAL, {LOADINGS: self.loadings[None]}
        )

    @cached_property
    def dense(self) -> Covariances:
        k, d = self.noise.shape
        require_memory(48.0 * k * d * d, "Writing the covariances out in full", "Take a marginal first.")
        roots = lower_root(np.concatenate([self.loadings.mT, self.sds[..., None] * np.eye(d)], axis=2))
        return ByCovariance.of_roots(
            roots, self.loadings.mT @ self.loadings + self.noise[..., None] * np.eye(d)
        )

    @cached_property
    def factors(self) -> Floats:  # type: ignore[override]
        return self.dense.factors

    @cached_property
    def roots(self) -> Floats:
        return self.dense.roots

    @cached_property
    def covs(self) -> Floats:
        return self.dense.covs

    @cached_property
    def variances(self) -> Floats:
        return cast(Floats, self.noise + np.einsum("kqd,kqd->kd", self.loadings, self.loadings))

    @cached_property
    def _white(self) -> Floats:
        """W = Ψ^−½ L: (k, d, q)."""
        return self.loadings.mT / self.sds[..., None]

    @cached_property
    def _axes(self) -> tuple[Floats, Floats]:
        """W's orthonormal axes, and the standard deviation along each in units of the noise."""
        axes, lengths, _ = np.linalg.svd(self._white, full_matrices=False)
        return axes, np.hypot(1, lengths)[..., None]

    @cached_property
    def _factor_root(self) -> Floats:
        return _factor_roots(self._white)

    @cached_property
    def _leverages(self) -> Floats:
        return cast(Floats, np.square(self._white @ self._factor_root).sum(axis=2))

    def _given_others(self, leverages: Floats) -> Floats:
        """For (k, n, d) leverages, each observed cell's variance given the others, over that of its noise."""
        return 1 / np.maximum(1 - leverages, (self.noise / self.variances)[:, None])

    @property
    def conditional_variances(self) -> Floats:
        """Of each column given all others: (k, d)."""
        return self.noise * self._given_others(self._leverages[:, None])[:, 0]

    @property
    def log_peaks(self) -> Floats:
        logs = np.log(self._factor_root.diagonal(axis1=1, axis2=2)).sum(axis=1)
        return cast(Floats, logs - (np.log(self.sds) + LOG_2PI / 2).sum(axis=1))

    def whiten(self, deviations: Floats) -> Floats:
        (axes, spreads), scaled = self._axes, deviations / self.sds[..., None]
        return scaled + axes @ ((1 / spreads - 1) * (axes.mT @ scaled))

    def colour(self, normals: Floats) -> Floats:
        axes, spreads = self._axes
        return (normals + axes @ ((spreads - 1) * (axes.mT @ normals))) * self.sds[..., None]

    @cached_property
    def _singles(self) -> list[LowRank]:
        return [LowRank(own[None], noise[None]) for own, noise in zip(self.loadings, self.noise, strict=True)]

    def pick(self, component: int) -> Covariances:
        return self._singles[component]

    def marginal(self, columns: list[int]) -> LowRank:
        return LowRank(self.loadings[..., columns], self.noise[:, columns])

    def split(self, given: list[int], free: list[int]) -> Split:
        seen = self.marginal(given)
        loadings, root = self.loadings[..., free], seen._factor_root
        gain = Gain(loadings.mT, root @ (seen._white @ root).mT / seen.sds[:, None])
        return Split(seen, gain, LowRank(root.mT @ loadings, self.noise[:, free]))

    def canonical(self) -> LowRank:
        """The same covariances, rotated so that the factors are independent given a row, the strongest first."""
        turned = np.linalg.svd(self._white, full_matrices=False)[2] @ self.loadings
        signs = np.where((turned / np.sqrt(self.variances)[:, None]).sum(axis=2, keepdims=True) < 0, -1, 1)
        return LowRank(turned * signs, self.noise)

    def factors_given(self, deviations: Floats, missing: Mask) -> tuple[Floats, Floats]:
        """For (k, n, d) deviations: the factors' means (k, n, q), and roots of their covariances (k, n or 1, q, q)."""
        roots = self._factor_root[:, None]
        if missing.any():
            roots = _factor_roots(self._white[:, None] * ~missing[..., None])
        pulls = np.where(missing, 0, deviations / self.sds[:, None]) @ self._white
        return (roots @ (roots.mT @ pulls[..., None]))[..., 0], roots

    def completed(self, deviations: Floats, missing: Mask) -> Floats:
        if missing.any():
            fitted = self.factors_given(deviations.mT, missing)[0] @ self.loadings
            deviations[:, missing.T] = fitted.mT[:, missing.T]
        return deviations

    def solve(self, deviations: Floats, missing: Mask) -> Floats:
        factors = self.factors_given(deviations.mT, missing)[0]
        return (deviations - (factors @ self.loadings).mT) / self.noise[..., None]

    def times(self, ratios: Floats) -> Covariances:
        return LowRank(self.loadings * np.sqrt(ratios)[:, None, None], self.noise * ratios[:, None])

    def conditionals(self, deviations: Floats, missing: Mask) -> tuple[Floats, Floats, Floats, Floats]:
        """The fields of ``explain._Conditionals`` for (k, n, d) deviations, with the means as deviations too."""
        factors, roots = self.factors_given(deviations, missing)
        fitted, sds = factors @ self.loadings, self.sds[:, None]
        leverages = (
            np.square(self._white[:, None] @ roots).sum(axis=3) if missing.any() else self._leverages[:, None]
        )
        ratios = np.where(missing, 1 + leverages, self._given_others(leverages))
        peaks = (
            np.log(roots.diagonal(axis1=2, axis2=3)).sum(axis=2)
            - (np.log(self.sds) + LOG_2PI / 2) @ ~missing.T
        )
        squares = np.where(missing, 0, np.square((deviations - fitted) / sds)).sum(axis=2)
        means = np.where(missing, fitted, deviations - ratios * (deviations - fitted))
        return peaks, squares + np.square(factors).sum(axis=2), means, sds * np.sqrt(ratios)


def _factor_roots(white: Floats) -> Floats:
    """The upper-triangular root of (I + Wᵀ W)⁻¹, without squaring W."""
    q = white.shape[-1]
    stacked = np.concatenate([white, np.broadcast_to(np.eye(q), (*white.shape[:-2], q, q))], axis=-2)
    return inverse_upper(lower_root(stacked.mT).mT)
