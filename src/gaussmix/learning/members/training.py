"""Fitting members to a view, a batch at a time, by a few steps of steadied EM from rough partitions."""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.backends.native import NativeBackend
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.data.clues import FEWEST_ROWS
from gaussmix.engine.batch import Estimate, pick
from gaussmix.engine.loop import expect, from_partition, moments_under, run
from gaussmix.engine.rule import Rule
from gaussmix.engine.rules.families import Family
from gaussmix.engine.rules.likelihood import MaximumLikelihood, Regulariser
from gaussmix.engine.rules.steady import Steadied, Steadying
from gaussmix.engine.stopping import RemainingGain
from gaussmix.inference import logit
from gaussmix.learning.members.member import Member
from gaussmix.learning.members.scales import WILD
from gaussmix.learning.members.viewing import Relations
from gaussmix.learning.members.views import Seen, View
from gaussmix.models.algebra.drawing import choose_components
from gaussmix.sources.base import ArraySource
from gaussmix.stats import Components, Moments, Request

# Added to the variance of a level's coordinates, whose points are 1 apart, so that no component is sure of one.
_LEVEL_BLUR = 0.015
# A number's blur is its rounding variance, between these.
_LEAST_BLUR, _MOST_BLUR = 1e-4, 0.03
# The least variance across an exact relation. Much less would cost the factors their digits.
_THINNEST = 1e-9
# Each start stretches the columns at random by about this factor's log, so that members err in different ways.
_STRETCH = 0.35
_LLOYD_STEPS = 3
# Rows added to each component's weight, and to its levels in the table's own proportions.
_WEIGHT_PULL, _LEVEL_PULL = 0.3, 0.1
# One Gaussian cannot collapse onto a value, and EM would magnify any more blur in the slopes that fill gaps.
_GAUSSIAN_BLUR = 1e-4
# The Gaussian that first fills the gaps is run to within so many nats, in at most so many steps.
_GAUSSIAN_NATS, _GAUSSIAN_STEPS = 0.002, 60
# The regression that guesses a level has at most so many classes and rows, and this ridge for each term.
_FEW_CLASSES, _MOST_REGRESSED, _RIDGE = 8, 3000, 0.1
_GOLDEN = (5**0.5 - 1) / 2
# A limit on the entries of a member's covariances.
MOST_ENTRIES = 300_000


class Recipe(NamedTuple):
    """How to make a member.

    Attributes:
        pull: How many rows of the pooled covariance each component's is averaged with.
        decorrelation: The share by which the pooled covariance's correlations are shrunk.
        rank: How many of its leading factors are spared that.
    """

    k: int
    steps: int
    pull: float
    decorrelation: float
    rank: int = 0

    @staticmethod
    def of(k: int, steps: int, n: int, d: int) -> "Recipe":
        """With the least shrinkage that suits n rows of d coordinates."""
        return Recipe(k, steps, math.sqrt(d), 0.3 * d / (0.3 * d + n))


@dataclass(frozen=True)
class _KeepingRelations(Rule):
    """Puts every component back on the planes of the exact relations, which steadying would thicken."""

    rule: Steadied
    relations: Relations

    @property
    def form(self) -> Form:
        return Form.FULL

    def n_parameters(self, k: int, d: int) -> int:
        return self.rule.n_parameters(k, d - len(self.relations.offsets))

    def fewest_rows(self, d: int) -> int:
        return self.rule.fewest_rows(d)

    def update(self, moments: Moments, memory: Floats) -> Estimate:
        estimate, (normals, offsets, variances) = self.rule.update(moments, memory), self.relations
        along = np.eye(len(normals)) - normals @ normals.T
        covs = along @ estimate.covs @ along + (normals * (variances + _THINNEST)) @ normals.T
        factors, status = self.rule.plain.regulariser.factorize(covs)
        means = estimate.means @ along + normals @ offsets
        return estimate._replace(means=means, covs=covs, factors=factors, status=status)


class Trainer:
    """Some distinct rows in one view. Their weights should average about 1."""

    def __init__(
        self,
        view: View,
        relations: Relations,
        rows: Floats,
        weights: Floats,
        backend: NativeBackend,
        least_blur: float = _LEAST_BLUR,
        selective: Sequence[int] = (),
    ) -> None:
        self.view, self.weights, self.backend, self.selective = view, weights, backend, selective
        self.seen = view.see(rows)
        self.seen.points[np.abs(self.seen.points) > WILD] = np.nan
        self.relations = relations._replace(normals=relations.normals[view.owners])
        self.blur = np.full(len(view.owners), _LEVEL_BLUR)
        for j in view.scales:
            lower, upper = view.edges(j, rows[:2000, j][~np.isnan(rows[:2000, j])])
            rounding = np.square(upper - lower) / 12 if len(lower) else np.zeros(1)
            self.blur[view.spans[j]] = min(rounding.mean(), np.median(rounding), _MOST_BLUR) + least_blur

    def part(self, rows: Ints) -> "Trainer":
        return self._of(self.seen.take(rows), self.weights[rows])

    def _of(self, seen: Seen, weights: Floats) -> "Trainer":
        other = copy(self)
        for name in ("source", "_gaussian", "_completed", "_guessed"):
            vars(other).pop(name, None)
        other.seen, other.weights = seen, weights
        return other

    @cached_property
    def source(self) -> ArraySource:
        return self._source(self.seen.points)

    def _source(self, points: Floats) -> ArraySource:
        return ArraySource(
            RowBlock(points, None if np.ptp(self.weights) == 0 else self.weights), None, self.backend
        )

    def _rule(self, recipe: Recipe) -> Rule:
        d = len(self.blur)
        plain = MaximumLikelihood(
            Family.named("full", d), Regulariser(0.0, np.full(d, _THINNEST), self.backend)
        )
        blur = self.blur if recipe.k > 1 else np.minimum(self.blur, _GAUSSIAN_BLUR)
        rule = Steadied(
            plain, Steadying(blur, recipe.pull, recipe.decorrelation, _WEIGHT_PULL, rank=recipe.rank)
        )
        return _KeepingRelations(rule, self.relations) if self.relations.columns else rule

    @cached_property
    def _gaussian(self) -> Estimate:
        """A member's few steps leave gaps near where this puts them, so it must have converged."""
        (n, d), points = self.seen.points.shape, self.seen.points
        rule = self._rule(Recipe(1, 0, d * min(1, 5 * d / n) ** 2, 1.0))
        means = np.nansum(points, axis=0) / np.maximum((~np.isnan(points)).sum(axis=0), 1)
        flat = self._source(np.where(np.isnan(points), means, points))
        start = expect(self.source, from_partition(flat, rule, np.zeros((1, n), np.int32), 1))
        stop = RemainingGain(_GAUSSIAN_NATS * d**2)
        return run(
            self.source, rule, start, max_iter=_GAUSSIAN_STEPS, stop=stop, accelerate=True
        ).state.estimate

    @cached_property
    def _completed(self) -> ArraySource:
        """The rows with their gaps filled by one Gaussian, which is enough to partition them."""
        if not np.isnan(points := self.seen.points).any():
            return self.source
        return self._source(
            self.backend.evaluate(RowBlock(points), self._gaussian.components, fill=True).filled
        )

    @cached_property
    def _guessed(self) -> "Trainer":
        """With the selective gaps among a few levels drawn by logistic regression.

        A Gaussian would fill them on a straight line, which bends no chance towards 0 or 1.
        """
        codings, seen = self.view.codings, self.seen.take(np.arange(len(self.weights)))
        if not (
            columns := [j for j in self.selective if j in codings and len(codings[j].points) <= _FEW_CLASSES]
        ):
            return self
        for j in columns:
            span, points, gaps = self.view.spans[j], self.seen.points.copy(), seen.classes[j] < 0
            if gaps.all() or not gaps.any():
                continue
            points[:, span] = np.nan
            filled = self.backend.evaluate(RowBlock(points), self._gaussian.components, fill=True).filled
            design = logit.standardised(np.delete(filled, span, axis=1), self.weights)[0]
            own = np.flatnonzero(~gaps)[:_MOST_REGRESSED]
            known = np.eye(len(codings[j].points))[seen.classes[j][own]]
            slopes = logit.fitted_logit(
                design[own], known, self.weights[own], _RIDGE * design.shape[1], tol=1e-3
            )
            chances = logit.probabilities(slopes, design[gaps])
            # Evenly spread draws add less noise than random ones.
            uniforms = (chances[:, 0].argsort().argsort() + 1) * _GOLDEN % 1
            seen.classes[j][gaps] = classes = choose_components(chances, uniforms)
            seen.points[gaps, span] = codings[j].points[classes]
        guessed = self._of(seen, self.weights)
        guessed._guessed = guessed
        return guessed

    def _partition(self, k: int, rng: np.random.Generator) -> Ints:
        stretch = np.exp(_STRETCH * rng.standard_normal(len(self.view.columns)))
        stretch[list(self.view.codings)] *= 2
        points = self._completed.rows.values * stretch[self.view.owners]
        # Seeds drawn by distance, as k-means++ does, would spend the components on outliers.
        seeds = rng.choice(len(points), k, replace=k > len(points), p=self.weights / self.weights.sum())
        return self.backend.lloyd(points, self.weights, seeds, _LLOYD_STEPS, 0.0)

    def start(self, recipe: Recipe, m: int, rng: np.random.Generator) -> Estimate:
        if self._guessed is not self:
            return self._guessed.start(recipe, m, rng)
        labels = np.stack([self._partition(recipe.k, rng) for _ in range(m)])
        if self._completed is self.source:
            return from_partition(self._completed, self._rule(recipe), labels, recipe.k)
        # Fills at their means would leave the gaps no variance. Each part takes the Gaussian's expected moments.
        one = self._gaussian.components
        logs, means, factors = (
            np.tile(part, (m, recipe.k, *[1] * (part.ndim - 2)))
            for part in (one.log_weights, one.means, one.factors)
        )
        return self.estimate(
            moments_under(self.source, Components(logs, means, factors, one.form), labels), recipe
        )

    def moments(self, start: Estimate, recipe: Recipe, steps: int, fewest: int = FEWEST_ROWS) -> Moments:
        """What the last of so many passes finds, without the components that have too few rows in it."""

        if recipe.k == 1 and self._guessed is not self:
            return self._guessed.moments(start, recipe, steps)
        rule, first = self._rule(recipe), expect(self.source, start)
        state = run(self.source, rule, first, max_iter=steps - 1, accelerate=False).state
        counts, estimate = state.moments.counts / self.weights[0], state.estimate
        if np.ptp(self.weights):
            rows = ArraySource(RowBlock(self.seen.points), None, self.backend)
            counts = rows.summarize(Request(estimate.components)).counts
        small = (counts < np.minimum(fewest, counts.max(axis=1, keepdims=True))) & (state.moments.counts > 0)
        if not small.any():
            return state.moments
        # The others can only gain rows.
        weights, logs = np.where(small, 0.0, estimate.weights), np.where(small, -np.inf, estimate.log_weights)
        return expect(self.source, estimate._replace(weights=weights, log_weights=logs)).moments

    def estimate(self, moments: Moments, recipe: Recipe) -> Estimate:
        return self._rule(recipe).update(moments, np.empty((len(moments.counts), 0)))

    def improve(self, start: Estimate, recipe: Recipe, steps: int, fewest: int = FEWEST_ROWS) -> Estimate:
        return self.estimate(self.moments(start, recipe, steps, fewest), recipe)

    def remoteness(self, estimate: Estimate) -> Floats:
        """Each row's squared distance from its component, less its mean, under a batch of one."""
        scores = self.backend.evaluate(
            RowBlock(self.seen.points), estimate.components, labels=True, fill=True
        )
        squares, d = np.zeros(len(scores.labels)), len(self.blur)
        for c in np.unique(scores.labels):
            own = scores.labels == c
            apart = (scores.filled[own] - estimate.means[0, c]) @ estimate.factors[0, c].reshape(d, d)
            squares[own] = np.square(apart).sum(axis=1)
        return np.asarray(squares - (~np.isnan(self.seen.points)).sum(axis=1))

    def loglik(self, estimate: Estimate) -> float:
        """Of this trainer's rows, under a batch of one."""
        return float(
            self.weights @ self.backend.evaluate(RowBlock(self.seen.points), estimate.components).logpdf
        )

    def members(self, batch: Estimate) -> list[Member]:
        return [self._member(pick(batch, [i])) for i in range(len(batch.weights))]

    def _member(self, estimate: Estimate) -> Member:
        present, shares = estimate.weights[0] > 0, {}
        if self.view.codings:
            scores = self.backend.evaluate(RowBlock(self.seen.points), estimate.components, posterior=True)
            posterior = scores.posterior[:, present].T * self.weights
        for j, coding in self.view.codings.items():
            overall = np.bincount(coding.classes, self.view.columns[j].shares)
            indicators = np.eye(len(overall) + 1, len(overall))
            counts = posterior @ indicators[self.seen.classes[j]] + _LEVEL_PULL * overall
            if j in self.selective:
                guessed = posterior @ indicators[self._guessed.seen.classes[j]] + _LEVEL_PULL * overall
                # Within a small component, the rows that were seen are like the others.
                counts = (
                    counts + guessed / guessed.sum(axis=1, keepdims=True) if present.sum() > 1 else guessed
                )
            shares[j] = counts / counts.sum(axis=1, keepdims=True)
        weights, means, factors = (
            part[0, present] for part in (estimate.weights, estimate.means, estimate.factors)
        )
        # With one coordinate, the rule keeps its variances as diagonals.
        return Member(self.view, weights, means, np.triu(factors.reshape(*means.shape, -1)), shares)
