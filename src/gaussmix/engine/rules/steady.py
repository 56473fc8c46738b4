"""The steadied M-step, whose objective has no reward for a thin, tiny or tied component.

That objective is the log-likelihood of rows blurred by noise of variance ``blur``, less ``pull`` times each
covariance's KL divergence from a target, plus ``weight_pull`` times each log weight.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussmix._stored import stored
from gaussmix._types import Floats, Ints
from gaussmix.covariance import Form, pooled
from gaussmix.engine.batch import Estimate, pick
from gaussmix.engine.rule import Around, Pull, Stages, adopted, by_update, maximised
from gaussmix.engine.rules.likelihood import MaximumLikelihood
from gaussmix.stats import Moments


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
class Steadied(Around):
    """Steadies the moments, and hands them to a family's own M-step."""

    inner: MaximumLikelihood
    steadying: Steadying

    def fewest_rows(self, d: int) -> int:
        return 1 if self.steadying.pulls else self.inner.fewest_rows(d)

    def for_models(self, models: Ints) -> Steadied:
        if self.steadying.blur.ndim == 1:
            return self
        return Steadied(self.inner.for_models(models), pick(self.steadying, models))

    @cached_property
    def stages(self) -> Stages:
        steadying = self.steadying
        # Leading factors take an eigenproblem of every column, at which LAPACK is the quicker.
        if steadying.rank and steadying.target is None:
            return by_update(self)
        return self._stages(steadying.target)

    def _stages(self, target: Floats | None) -> Stages:
        (blur, rows, decorrelation, weight_rows, *_), stages = self.steadying, self.inner.stages
        offset = None
        if target is not None:
            factors = self.inner.regulariser.factorize(target.copy())[0]
            offset = blur.shape[-1] / 2 - Form.of(factors).log_root_det(factors)
        pulled = rows if self.steadying.pulls else None
        pull = Pull(pulled, target, None, None, blur, weight_rows, offset, decorrelation)
        return stages | {"pulls": (pull, *stages["pulls"])}

    def update(self, moments: Moments, memory: Floats) -> Estimate:
        stages = self.stages if "family" in self.stages else self._stages(self.steadying.target_for(moments))
        return maximised(stages, moments, memory)

    def adopt(self, estimate: Estimate) -> Estimate:
        return adopted(self.stages if "family" in self.stages else self._stages(None), estimate)
