"""Stepwise EM (Cappé and Moulines 2009): the usual E-step and M-step, with running moments between them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from gaussmix._stored import Record
from gaussmix._types import Floats, Rows
from gaussmix.backends import Backend
from gaussmix.backends.native import SINGULAR, NativeBackend
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.engine.batch import Estimate
from gaussmix.engine.loop import expect
from gaussmix.engine.rule import Rule
from gaussmix.engine.rules.families import Family
from gaussmix.engine.rules.likelihood import MaximumLikelihood, Regulariser
from gaussmix.engine.rules.steady import Steadied, Steadying
from gaussmix.models import Mixture
from gaussmix.sources.base import ArraySource
from gaussmix.stats import Moments, log_weights

# After n rows, the recent moments span about the geometric mean of n and this many rows.
_SPAN = 1000
_STEPS_IN_SPAN = 4
_LEAST_STEP = 16
# A step brings a fifth of the recent rows, so ordinary ones cannot raise a variance this many times.
_JUMP = 4.0
# A start's variances set its floor, which only a far larger excess makes wrong. Long tails stay below this.
_EXCESS = 100.0
# After this many times 1 / forgetting rows, all that came before is under 1% of the weight.
FORGOTTEN_AFTER = 5.0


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

    def record(self) -> Record:
        rule: Any = self.method.rule
        plain, stand_ins = (rule.inner, rule.steadying.blur) if isinstance(rule, Steadied) else (rule, None)
        return {
            "floor": plain.regulariser.floor,
            "stand_ins": stand_ins,
            "fewest": self.method.fewest,
            "rows": self.rows,
            "guide": self.guide[:4],
            "memory": self.guide.memory,
            "recent": self.recent[:3],
            "whole": self.whole[:3],
        }

    @staticmethod
    def of_record(record: Record, family: Family, reg: float, backend: Backend, forgetting: float) -> Learner:
        plain = MaximumLikelihood(family, Regulariser(float(reg), record["floor"], NativeBackend()))
        rule = plain if record["stand_ins"] is None else Steadied(plain, Steadying(record["stand_ins"]))
        recent, whole = (Moments._make((*record[key], family.form, {})) for key in ("recent", "whole"))
        guide = dict(zip(("weights", "means", "covs", "factors"), record["guide"], strict=True))
        guide |= {"log_weights": log_weights(guide["weights"]), "memory": record["memory"]}
        method = Method(rule, backend, forgetting, record["fewest"])
        return Learner(
            method, rule.update(recent, record["memory"])._replace(**guide), recent, whole, record["rows"]
        )

    def estimate(self) -> Estimate:
        return _maximised(self.method.rule, self.whole, self.guide.memory)

    def after(self, rows: RowBlock) -> Learner:
        """Learn from rows that all count, in steps whose size suits what is known already."""
        learner, done, order = self, 0, None
        if len(rows) > self.step_rows and not self.method.forgetting:
            # Without forgetting the order means nothing, and a sorted chunk would drag the guide about.
            order = np.random.default_rng(len(rows)).permutation(len(rows))
        while done < len(rows):
            end = done + learner.step_rows
            part = slice(done, end) if order is None else order[done:end]
            learner, done = learner._step(rows[part]), end
        return learner

    @property
    def _span(self) -> float:
        return min(self.rows, math.sqrt(_SPAN * self.rows))

    @property
    def step_rows(self) -> int:
        return max(int(self._span / _STEPS_IN_SPAN), _LEAST_STEP)

    def _step(self, rows: RowBlock) -> Learner:
        method, n = self.method, len(rows)
        state = expect(ArraySource(rows, None, method.backend), self.guide)
        if state.objective[0] == -np.inf:
            raise ValueError("The log-likelihood of the chunk overflowed. Check it for extreme values.")
        total = self.whole.counts.sum()
        least, kept = method.fewest * total / self.rows, (1 - method.forgetting) ** n
        whole = _faded(self.whole, kept, least).merged(state.moments)
        room = max(self._span - n, 0) * total / self.rows
        recent = _faded(self.recent, min(room / self.recent.counts.sum(), kept), least).merged(state.moments)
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


def implied_moments(model: Mixture, total: float, form: Form, added: float) -> Moments:
    """The moments of rows, of this total weight, whose fit would be the model."""
    estimate = Estimate.of(model, form)
    counts, covs = total * estimate.weights, estimate.covs
    if form is Form.DIAGONAL:
        covs = np.broadcast_to(estimate.variances, estimate.means.shape)
    covs = form.shared_out(covs, counts).copy()
    # The M-step will add its amount again. A model with less than that was not fitted with it.
    if added and (covs if form is Form.DIAGONAL else np.linalg.eigvalsh(covs)).min() >= 0.999 * added:
        form.diagonals(covs)[...] -= added
    return Moments(counts, estimate.means, covs, form)


def is_shock(before: Estimate, after: Estimate) -> bool:
    """Whether one step has made a column's variance jump, within the components or over all.

    A wild row stretches a component until it wins no more rows, or makes tied components merge. Neither mends as
    the row fades, so a stream that forgets learns again from the rows that follow.
    """
    return bool((_variances(after) > _JUMP * _variances(before)).any())


def _variances(estimate: Estimate) -> Floats:
    weights, means = estimate.weights[0], estimate.means[0]
    within = (weights[:, None] * estimate.variances[0]).sum(axis=0)
    return np.array([within, within + weights @ np.square(means - weights @ means)])


def spoilt_start(rows: Rows, weights: Floats, fewest: int) -> bool:
    """Whether a few of the rows hold a component, of these weights, or nearly all of a column's variance."""
    squares = np.sort(np.nan_to_num(np.square(rows - np.nanmedian(rows, axis=0), dtype=float)), axis=0)
    outweighed = squares[-fewest:].sum(axis=0) > _EXCESS * squares[:-fewest].sum(axis=0)
    return bool(weights.min() * len(rows) < fewest or outweighed.any())
