"""A given model as the prior: each component has already seen some rows of that model's own.

The means and covariances are those of Reynolds, Quatieri and Dunn (2000). The objective is the log-likelihood
less ``relevance`` times each component's KL divergence from its original, and k times that of the weights.
"""

from dataclasses import dataclass

import numpy as np

from gaussmix._types import Floats
from gaussmix.covariance import LOG_2PI, Form
from gaussmix.engine.batch import Estimate
from gaussmix.engine.rule import Rule
from gaussmix.engine.rules.likelihood import MaximumLikelihood
from gaussmix.models import Mixture
from gaussmix.stats import Moments, log_weights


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

    def update(self, moments: Moments, memory: Floats) -> Estimate:
        estimate = self.plain.update(self._moments(moments.form).merged(moments), memory)
        if self.plain.fixed.weights is None:
            counts = moments.counts + self._counts
            estimate = estimate._replace(weights=counts / counts.sum(axis=1, keepdims=True))
        return self.adopt(estimate)

    def adopt(self, estimate: Estimate) -> Estimate:
        form, original, logs = estimate.form, self.original, log_weights(estimate.weights)
        d, covs = original._d, self._moments(form).about(estimate.means).covs
        fall = (form.trace_of_product(form.precisions(estimate.factors), covs) - d + d * LOG_2PI) / 2
        gains = form.log_root_det(estimate.factors) - fall - original._covariances.log_peaks
        penalty = self.relevance * len(original) * gains.mean(axis=1)
        # A component that is absent has no weight to charge for.
        ratios = np.divide(estimate.weights, original.weights, np.ones(logs.shape), where=self._counts > 0)
        penalty += np.log(ratios, np.zeros(logs.shape), where=ratios > 0) @ self._counts
        return estimate._replace(log_weights=logs, penalty=penalty)

    @property
    def _counts(self) -> Floats:
        """For the weights, all the original's rows are shared out as it would share them."""
        return self.relevance * len(self.original) * self.original.weights

    def _moments(self, form: Form) -> Moments:
        original, k = self.original, len(self.original)
        counts = np.full((1, k), self.relevance)
        if form is Form.DIAGONAL:
            covs = np.broadcast_to(original._covariances.variances, (1, k, original._d))
        else:
            covs = form.shared_out(original.covs[None], counts)
        return Moments(counts, original.means[None], covs, form)
