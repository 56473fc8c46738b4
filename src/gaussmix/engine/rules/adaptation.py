"""A given model as the prior: each component has already seen some rows of that model's own.

The means and covariances are those of Reynolds, Quatieri and Dunn (2000). The objective is the log-likelihood
less ``relevance`` times each component's KL divergence from its original, and k times that of the weights.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaussmix.covariance import LOG_2PI, Form
from gaussmix.engine.batch import Estimate
from gaussmix.engine.rule import Pull, Rule, Stages, adopted
from gaussmix.engine.rules.likelihood import MaximumLikelihood
from gaussmix.models import Mixture


@dataclass(frozen=True)
class Adapted(Rule):
    """Adds the original's rows to the moments, and hands them to a family's own M-step."""

    plain: MaximumLikelihood
    original: Mixture
    relevance: float

    @property
    def form(self) -> Form:
        return self.plain.form

    def n_parameters(self, k: int, d: int) -> int:
        return self.plain.n_parameters(k, d)

    def fewest_rows(self, d: int) -> int:
        return 0

    @cached_property
    def stages(self) -> Stages:
        original, rows = self.original, self.relevance
        own, weights = original._covariances, original.weights
        diagonal = self.form is Form.DIAGONAL or own.dense.covs.ndim == 2
        # For the weights, all the original's rows are shared out as it would share them.
        counts = rows * len(original) * weights
        entropies = -counts * np.log(weights, np.zeros(len(weights)), where=weights > 0)
        offset = original._d * (1 - LOG_2PI) / 2 - own.log_peaks + entropies / rows
        target = own.variances if diagonal else own.dense.covs
        pull = Pull(
            rows, target[None], rows, original.means[None], None, counts[None], offset[None], revives=True
        )
        return self.plain.stages | {"pulls": (pull,)}

    def adopt(self, estimate: Estimate) -> Estimate:
        return adopted(self.stages, estimate)
