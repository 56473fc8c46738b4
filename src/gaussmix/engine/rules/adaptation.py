"""A given model as the prior: each component has already seen some rows of that model's own.

The means and covariances are those of Reynolds, Quatieri and Dunn (2000). The objective is the log-likelihood
less ``relevance`` times each component's KL divergence from its original, and k times that of the weights.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gaussmix.covariance import LOG_2PI, Form
from gaussmix.engine.batch import Estimate
from gaussmix.engine.rule import Around, Pull, Stages, adopted
from gaussmix.models import Mixture


@dataclass(frozen=True)
class Adapted(Around):
    """Adds the original's rows to the moments, and hands them to a family's own M-step."""

    original: Mixture
    relevance: float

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
        return self.inner.stages | {"pulls": (pull,)}

    def adopt(self, estimate: Estimate) -> Estimate:
        return adopted(self.stages, estimate)
