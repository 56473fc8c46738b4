"""What the loop asks of an update rule."""

from typing import Protocol

from gaussmix._types import Floats, Ints, Names
from gaussmix.covariance import Form
from gaussmix.engine.batch import Estimate, Fitted
from gaussmix.stats import Moments


class Rule(Protocol):
    """A new rule subclasses this, and supplies ``form``, ``update``, ``n_parameters`` and ``fewest_rows``."""

    @property
    def rank(self) -> int:
        """The number of loadings that its moments must have."""
        return 0

    @property
    def form(self) -> Form:
        """The form of the covariances that it makes, and the least that it needs of the moments."""

    def update(self, moments: Moments, memory: Floats) -> Estimate:
        """The M-step. It leaves its arguments as they are, and marks a failed model SINGULAR."""

    def n_parameters(self, k: int, d: int) -> int:
        """The free parameters of a model with k components."""

    def fewest_rows(self, d: int) -> int:
        """The rows that a sound component needs. 0 lets components empty."""

    def pass_work(self, rows: int, d: int, k: int) -> float:
        return self.form.pass_work(rows, d, k)

    def for_models(self, models: Ints) -> "Rule":
        """The rule of these models of a batch. It is the same, unless each has its own floor or steadying."""
        return self

    def adopt(self, estimate: Estimate) -> Estimate:
        """The same models, with the log weights and penalty of this rule's objective."""
        return estimate

    def start(self, model: Fitted) -> Estimate:
        """A caller's model, as a batch of one."""
        return self.adopt(Estimate.of(model, self.form))

    def model(self, estimate: Estimate, order: Ints | slice, names: Names) -> Fitted:
        """What the caller gets for a batch of one."""
        return estimate.mixture(order, names)
