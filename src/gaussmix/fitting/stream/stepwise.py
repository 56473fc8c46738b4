"""Stepwise EM (Cappé and Moulines 2009): the usual E-step and M-step, with running moments between them."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Rows
from gaussmix.backends import Backend
from gaussmix.backends.native import SINGULAR
from gaussmix.distributions import Mixture
from gaussmix.fitting.em.batch import Estimate, Moments
from gaussmix.fitting.em.loop import expect
from gaussmix.fitting.rules.likelihood import Rule
from gaussmix.linalg import Form, diagonals, per_matrix, pooled
from gaussmix.sources.memory import ArraySource

# After n rows, the recent moments span about the geometric mean of n and this many rows.
_SPAN = 1000
_STEPS_IN_SPAN = 4
_LEAST_STEP = 16


class Method(NamedTuple):
    """How to learn. No component fades below ``fewest`` rows, so none collapses onto the next row it gets."""

    rule: Rule
    backend: Backend
    forgetting: float
    fewest: int


class Learner(NamedTuple):
    """What is kept of the rows. Each step returns a new one.

    Moments of all rows would hold EM back, and those of recent rows alone are noisy. So the recent ones
    give the model that shares out the next rows, and all of them give the model that is reported.

    Attributes:
        guide: The M-step of ``recent``.
        rows: How many rows ``whole`` stands for, after forgetting.
    """

    method: Method
    guide: Estimate
    recent: Moments
    whole: Moments
    rows: float

    @staticmethod
    def begin(method: Method, moments: Moments, rows: float) -> Learner:
        guide = _maximised(method.rule, moments, np.empty((1, 0)))
        return Learner(method, guide, moments, moments, rows)

    def estimate(self) -> Estimate:
        return _maximised(self.method.rule, self.whole, self.guide.memory)

    def after(self, rows: Rows, weights: Floats) -> Learner:
        """Learn from rows that all count, in steps whose size suits what is known already."""
        learner, done, order = self, 0, None
        if len(rows) > self._step_rows and not self.method.forgetting:
            # Without forgetting the order means nothing, and a sorted chunk would drag the guide about.
            order = np.random.default_rng(len(rows)).permutation(len(rows))
        while done < len(rows):
            end = done + learner._step_rows
            part = slice(done, end) if order is None else order[done:end]
            learner, done = learner._step(rows[part], weights[part]), end
        return learner

    @property
    def _span(self) -> float:
        return min(self.rows, math.sqrt(_SPAN * self.rows))

    @property
    def _step_rows(self) -> int:
        return max(int(self._span / _STEPS_IN_SPAN), _LEAST_STEP)

    def _step(self, rows: Rows, weights: Floats) -> Learner:
        method, n = self.method, len(rows)
        state = expect(ArraySource(rows, weights, method.backend), self.guide)
        if state.objective[0] == -np.inf:
            raise ValueError("The log-likelihood of the chunk overflowed. Check it for extreme values.")
        total = self.whole.counts.sum()
        least, kept = method.fewest * total / self.rows, (1 - method.forgetting) ** n
        whole = merged(_faded(self.whole, kept, least), state.moments)
        room = max(self._span - n, 0) * total / self.rows
        recent = merged(_faded(self.recent, min(room / self.recent.counts.sum(), kept), least), state.moments)
        guide = _maximised(method.rule, recent, self.guide.memory)
        return Learner(method, guide, recent, whole, self.rows * kept + n)


def _maximised(rule: Rule, moments: Moments, memory: Floats) -> Estimate:
    estimate = rule.update(moments, memory)
    if (singular := estimate.status[0] == SINGULAR).any():
        raise ValueError(
            f"The covariance of component {singular.argmax()} has become singular. Check the chunk for "
            "extreme values, leave reg at its default or raise it, or use fewer components."
        )
    return estimate


def _faded(moments: Moments, kept: float, least: float) -> Moments:
    return moments._replace(counts=np.clip(least, kept * moments.counts, moments.counts))


def merged(earlier: Moments, later: Moments) -> Moments:
    """The moments of two sets of rows together."""
    counts = earlier.counts + later.counts
    share = later.counts / np.where(counts > 0, counts, 1.0)
    means = earlier.means + share[..., None] * (later.means - earlier.means)
    if earlier.covs.shape[1] == 1:
        share = later.counts.sum(axis=1, keepdims=True) / counts.sum(axis=1, keepdims=True)
    share = per_matrix(share, earlier.covs)
    return Moments(counts, means, (1 - share) * earlier.about(means).covs + share * later.about(means).covs)


def implied_moments(model: Mixture, total: float, form: Form, added: float) -> Moments:
    """The moments of rows, of this total weight, whose fit would be the model."""
    estimate = Estimate.of(model, form)
    counts, covs = total * estimate.weights, estimate.covs
    if form is Form.DIAGONAL:
        covs = np.broadcast_to(diagonals(covs), estimate.means.shape)
    covs = (pooled(covs, counts) if form is Form.TIED else covs).copy()
    # The M-step will add its amount again. A model with less than that was not fitted with it.
    if added and (covs if covs.ndim == 3 else np.linalg.eigvalsh(covs)).min() >= 0.999 * added:
        diagonals(covs)[...] -= added
    return Moments(counts, estimate.means, covs)
