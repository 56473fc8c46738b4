"""The M-step of maximum likelihood, and of the posterior mode."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussmix._stored import stored
from gaussmix._types import Floats, Ints
from gaussmix.backends.native import NativeBackend
from gaussmix.covariance import Form
from gaussmix.engine.batch import Estimate
from gaussmix.engine.rule import Rule
from gaussmix.engine.rules.families import Family
from gaussmix.engine.rules.prior import Conjugate
from gaussmix.stats import Moments, log_weights


class Regulariser(NamedTuple):
    """What keeps covariances positive definite.

    Attributes:
        added: Added to every variance.
        floor: (d,). The least variance of a column given the earlier ones. It changes nothing until it
            is reached. With None, a singular covariance fails. It is (m, 1, d) where each model has its own.
        backend: Factors the covariances.
    """

    added: float
    floor: Floats | None
    backend: NativeBackend

    @staticmethod
    def adding(amount: float, d: int, backend: NativeBackend) -> Regulariser:
        # A floor of 0 still catches an amount that rounding swallows beside large variances.
        return Regulariser(amount, np.zeros(d) if amount else None, backend)

    def add(self, moments: Moments, *, with_floor: bool = False) -> Floats:
        """Return a contiguous copy of the covariances, with the amount added."""
        covs = moments.covs.copy()
        if self.added:
            moments.form.diagonals(covs)[...] += self.added
        elif with_floor and self.floor is not None:
            moments.form.diagonals(covs)[...] += self.floor
        return covs

    def factorize(self, covs: Floats) -> tuple[Floats, NDArray[np.int8]]:
        """Return factors and status. The covariances are raised to the floor in place."""
        return self.backend.factorize(covs, self.floor)


@stored
class Fixed(NamedTuple):
    """Parameters that keep their values, as a batch of one."""

    weights: Floats | None = None
    means: Floats | None = None
    covs: Floats | None = None


@dataclass(frozen=True)
class MaximumLikelihood(Rule):
    """The M-step of a covariance family; with a prior, the posterior mode."""

    family: Family
    regulariser: Regulariser
    prior: Conjugate | None = None
    fixed: Fixed = field(default_factory=Fixed)
    least_weight: float = 0.0

    @cached_property
    def form(self) -> Form:
        return self.family.form if self.fixed.covs is None else Form.of(self.fixed.covs)

    def n_parameters(self, k: int, d: int) -> int:
        counts = (k - 1, k * d, self.family.n_parameters(k, d))
        return sum(count for count, held in zip(counts, self.fixed, strict=True) if held is None)

    def fewest_rows(self, d: int) -> int:
        # A prior or a held covariance needs no rows to stand on.
        return self.family.fewest_rows(d) if self.prior is None and self.fixed.covs is None else 1

    def for_models(self, models: Ints) -> MaximumLikelihood:
        if (floor := self.regulariser.floor) is None or floor.ndim == 1:
            return self
        return replace(self, regulariser=self.regulariser._replace(floor=floor[models]))

    def adopt(self, estimate: Estimate) -> Estimate:
        estimate = estimate.bare()
        if self.prior is None:
            return estimate
        return estimate._replace(
            penalty=self.prior.log_density(estimate.weights, estimate.means, estimate.factors, estimate.form)
        )

    def update(self, moments: Moments, memory: Floats) -> Estimate:
        counts, m, form = moments.counts, len(moments.counts), self.form
        weights, means, covs = (None if held is None else held.repeat(m, axis=0) for held in self.fixed)
        if weights is None:
            weights = counts / counts.sum(axis=1, keepdims=True)
            weights = _at_least(weights, self.least_weight) if self.least_weight else weights
        if self.prior is not None:
            moments = self.prior.update(moments, means)
        elif means is not None:
            moments = moments.about(means)
        if covs is None:
            covs, memory = self._covariances(moments, memory)
        factors, status = self.regulariser.factorize(covs)
        penalty = (
            np.zeros(m)
            if self.prior is None
            else self.prior.log_density(counts, moments.means, factors, form)
        )
        return Estimate(
            weights, moments.means, covs, factors, log_weights(weights), penalty, status, memory, form
        )

    def _covariances(self, moments: Moments, memory: Floats) -> tuple[Floats, Floats]:
        covs = self.regulariser.add(moments, with_floor=not self.family.is_linear)
        if self.family.is_linear:
            covs, memory = self.family.estimate(moments.counts, covs, moments.form, memory)
            return np.ascontiguousarray(covs), memory
        # A singular covariance turns into NaN here, which the factorisation then reports.
        with np.errstate(all="ignore"):
            sound = np.isfinite(covs).reshape(len(covs), -1).all(axis=1)
            covs[~sound] = 0
            covs, memory = self.family.estimate(moments.counts, covs, moments.form, memory)
        return np.ascontiguousarray(covs), memory


def _at_least(weights: Floats, least: float) -> Floats:
    """The likeliest weights above a floor: those under it are raised, and the rest shrink in proportion."""
    held = np.zeros(weights.shape, bool)
    while (weights < least).any():
        held |= weights < least
        free = np.where(held, 0.0, weights)
        left = 1 - least * held.sum(axis=1, keepdims=True)
        weights = np.where(held, least, free * left / free.sum(axis=1, keepdims=True))
    return weights
