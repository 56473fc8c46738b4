"""What the loop asks of an update rule."""

from typing import Protocol

from gaussmix._types import Floats
from gaussmix.covariance import Form
from gaussmix.distributions import Mixture
from gaussmix.fitting.em.batch import Estimate
from gaussmix.stats import Moments


class Rule(Protocol):
    @property
    def form(self) -> Form:
        """The form of the covariances that it makes, and the least that it needs of the moments."""

    def start(self, model: Mixture) -> Estimate:
        """A caller's model, as a batch of one."""
        return Estimate.of(model, self.form)

    def update(self, moments: Moments, memory: Floats) -> Estimate:
        """The M-step. It leaves its arguments as they are, and marks a failed model SINGULAR."""
