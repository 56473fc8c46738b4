"""The steadied M-step, whose objective has no reward for a thin, tiny or tied component.

That objective is the log-likelihood of rows blurred by noise of variance ``blur``, less ``pull`` times each
covariance's KL divergence from a target, plus ``weight_pull`` times each log weight.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gaussmix._stored import stored
from gaussmix._types import Floats, Ints
from gaussmix.covariance import Form, pooled
from gaussmix.engine.batch import Estimate, pick
from gaussmix.engine.rule import Rule
from gaussmix.engine.rules.likelihood import MaximumLikelihood
from gaussmix.stats import Moments, log_weights


@stored
class Steadying(NamedTuple):
    """How much to steady. Pulls are in the units of the row weights.

    Where each model has its own rows, ``blur`` is (m, 1, d), ``target`` a stack of m, and each number may be (m, 1).

    Attributes:
        blur: (d,). Added to every component's variances.
        pull: How many rows of the target each covariance is averaged with.
        decorrelation: The share by which the target's correlations are shrunk.
        weight_pull: Added to each component's count, for its weight.
        target: A stack, of one or with one for each component. None follows each model's pooled covariance,
            and the objective then moves with it; a fixed target makes one that never falls.
        rank: So many of the target's leading factors are spared the decorrelation.
    """

    blur: Floats
    pull: float = 0.0
    decorrelation: float = 0.0
    weight_pull: float = 0.0
    target: Floats | None = None
    rank: int = 0

    @property
    def pulls(self) -> bool:
        return bool(np.count_nonzero(self.pull))

    def in_order(self, order: Ints) -> Steadying:
        """For the same model with its components in this order."""
        shared = self.target is None or self.target.shape[1] == 1
        return self if shared else self._replace(target=self.target[:, order])  # type: ignore[index]

    def target_for(self, moments: Moments) -> Floats:
        """Each model's target, as a stack with k = 1."""
        if self.target is not None:
            return self.target
        within = pooled(moments.covs, moments.counts)
        target: Floats = within * moments.form.per_matrix(1 - np.asarray(self.decorrelation))
        if self.rank:
            target += self.decorrelation * _leading_factors(within, self.blur, self.rank)
        moments.form.diagonals(target)[...] = moments.form.diagonals(within) + self.blur
        return target


def _leading_factors(covs: Floats, blur: Floats, rank: int) -> Floats:
    """L Lᵀ of probabilistic PCA (Tipping and Bishop 1999) on the correlations, in the units of whole matrices."""
    sds = np.sqrt(Form.FULL.diagonals(covs) + blur)
    values, vectors = np.linalg.eigh(covs / Form.FULL.outer(sds))
    above = values[..., -rank:] - values[..., :-rank].mean(axis=-1, keepdims=True)
    loadings = sds[..., None] * vectors[..., -rank:] * np.sqrt(above.clip(0))[..., None, :]
    products: Floats = loadings @ loadings.swapaxes(-1, -2)
    return products


@dataclass(frozen=True)
class Steadied(Rule):
    """Steadies the moments, and hands them to a family's own M-step."""

    plain: MaximumLikelihood
    steadying: Steadying

    @property
    def form(self) -> Form:
        return self.plain.form

    def n_parameters(self, k: int, d: int) -> int:
        return self.plain.n_parameters(k, d)

    def fewest_rows(self, d: int) -> int:
        return 1 if self.steadying.pulls else self.plain.fewest_rows(d)

    def for_models(self, models: Ints) -> Steadied:
        if self.steadying.blur.ndim == 1:
            return self
        return Steadied(self.plain.for_models(models), pick(self.steadying, models))

    def update(self, moments: Moments, memory: Floats) -> Estimate:
        steadying, fixed, form, counts = self.steadying, self.plain.fixed, moments.form, moments.counts
        if fixed.means is not None:
            moments = moments.about(fixed.means.repeat(len(counts), axis=0))
        covs = moments.covs.copy()
        form.diagonals(covs)[...] += steadying.blur
        if not steadying.pulls:
            return self._charged(self.plain.update(moments._replace(covs=covs), memory), None)
        target, present = steadying.target_for(moments), counts > 0
        gained = steadying.pull * present
        share = form.rows_behind(gained) / np.maximum(form.rows_behind(counts + gained), 1e-300)
        covs += form.per_matrix(share) * (target - covs)
        estimate = self.plain.update(moments._replace(counts=counts + gained, covs=covs), memory)
        if fixed.weights is None:
            weights = counts + steadying.weight_pull * present
            weights /= weights.sum(axis=1, keepdims=True)
            estimate = estimate._replace(weights=weights, log_weights=log_weights(weights))
        return self._charged(estimate, target)

    def adopt(self, estimate: Estimate) -> Estimate:
        return self._charged(self.plain.adopt(estimate), self.steadying.target)

    def _charged(self, estimate: Estimate, target: Floats | None) -> Estimate:
        """Add the steadying's terms to the objective."""
        steadying, form, penalty = self.steadying, estimate.form, estimate.penalty
        precisions, present = form.precisions(estimate.factors), estimate.weights > 0
        if target is not None:
            root = form.log_root_det(self.plain.regulariser.factorize(target.copy())[0])
            apart = form.trace_of_product(precisions, target) - steadying.blur.shape[-1]
            divergences = apart / 2 + root - form.log_root_det(estimate.factors)
            penalty = penalty - (steadying.pull * present * divergences).sum(axis=1)
        if np.count_nonzero(steadying.weight_pull):
            penalty = penalty + (steadying.weight_pull * np.where(present, estimate.log_weights, 0)).sum(
                axis=1
            )
        # On average, the blur takes this much from a row's log density under each component.
        blurred = estimate.log_weights - np.vecdot(form.diagonals(precisions), steadying.blur) / 2
        return estimate._replace(log_weights=blurred, penalty=penalty)
