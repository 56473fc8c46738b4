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
from gaussmix.engine.rule import Rule, Stages, adopted
from gaussmix.engine.rules.families import Family
from gaussmix.engine.rules.prior import Conjugate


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

    @cached_property
    def stages(self) -> Stages:
        added, floor, backend = self.regulariser
        return {
            "family": self.family,
            "form": self.form,
            "pulls": () if self.prior is None else (self.prior.pull,),
            "fixed": self.fixed,
            "least_weight": self.least_weight,
            "added": added,
            "floor": floor,
            "backend": backend,
        }

    def adopt(self, estimate: Estimate) -> Estimate:
        return estimate.bare() if self.prior is None else adopted(self.stages, estimate)
