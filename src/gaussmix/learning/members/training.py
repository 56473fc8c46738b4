"""Fitting members to a view, a batch at a time, by a few steps of steadied EM from rough partitions."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends.native import NativeBackend
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.engine.batch import Estimate, pick
from gaussmix.engine.loop import State, Trajectory, expect, from_partition, run
from gaussmix.engine.rule import Rule
from gaussmix.engine.rules.families import Family
from gaussmix.engine.rules.likelihood import MaximumLikelihood, Regulariser
from gaussmix.engine.rules.steady import Steadied, Steadying
from gaussmix.learning.members.member import Member
from gaussmix.learning.members.scales import WILD
from gaussmix.learning.members.viewing import Relations
from gaussmix.learning.members.views import View
from gaussmix.sources.memory import ArraySource
from gaussmix.stats import Moments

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
    """Some rows in one view. Their weights should average about 1."""

    def __init__(
        self, view: View, relations: Relations, rows: Floats, weights: Floats, backend: NativeBackend
    ) -> None:
        self.view, self.weights, self.backend = view, weights, backend
        self.seen = view.see(rows)
        self.seen.points[np.abs(self.seen.points) > WILD] = np.nan
        self.relations = relations._replace(normals=relations.normals[view.owners])
        self.blur = np.full(len(view.owners), _LEVEL_BLUR)
        for j in view.scales:
            lower, upper = view.edges(j, rows[:2000, j][~np.isnan(rows[:2000, j])])
            rounding = np.square(upper - lower) / 12 if len(lower) else np.zeros(1)
            self.blur[view.spans[j]] = min(rounding.mean(), np.median(rounding), _MOST_BLUR) + _LEAST_BLUR
        self.source = self._source(self.seen.points)

    def _source(self, points: Floats) -> ArraySource:
        return ArraySource(
            RowBlock(points, None if np.ptp(self.weights) == 0 else self.weights), None, self.backend
        )

    def _rule(self, recipe: Recipe) -> Rule:
        d = len(self.blur)
        plain = MaximumLikelihood(
            Family.named("full", d), Regulariser(0.0, np.full(d, _THINNEST), self.backend)
        )
        rule = Steadied(
            plain, Steadying(self.blur, recipe.pull, recipe.decorrelation, _WEIGHT_PULL, rank=recipe.rank)
        )
        return _KeepingRelations(rule, self.relations) if self.relations.columns else rule

    @cached_property
    def _completed(self) -> ArraySource:
        """The rows with their gaps filled by one Gaussian, which is enough to partition them."""
        points, gaps = self.seen.points, np.isnan(self.seen.points)
        if not gaps.any():
            return self.source
        means = np.nansum(points, axis=0) / np.maximum((~gaps).sum(axis=0), 1)
        recipe = Recipe(1, 2, len(self.blur), 1.0)
        flat = self._source(np.where(gaps, means, points))
        start = from_partition(flat, self._rule(recipe), np.zeros((1, len(points)), np.int32), 1)
        components = self.improve(start, recipe, recipe.steps).components
        return self._source(self.backend.evaluate(RowBlock(points), components, fill=True).filled)

    def _partition(self, k: int, rng: np.random.Generator) -> Ints:
        stretch = np.exp(_STRETCH * rng.standard_normal(len(self.view.columns)))
        stretch[list(self.view.codings)] *= 2
        points = self._completed.rows.values * stretch[self.view.owners]
        # Seeds drawn by distance, as k-means++ does, would spend the components on outliers.
        seeds = rng.choice(len(points), k, replace=k > len(points), p=self.weights / self.weights.sum())
        return self.backend.lloyd(points, self.weights, seeds, _LLOYD_STEPS, 0.0)

    def start(self, recipe: Recipe, m: int, rng: np.random.Generator) -> Estimate:
        labels = np.stack([self._partition(recipe.k, rng) for _ in range(m)])
        return from_partition(self._completed, self._rule(recipe), labels, recipe.k)

    def moments(self, start: Estimate, recipe: Recipe, steps: int) -> Moments:
        """What the last of so many passes finds."""

        def never(step: int, state: State, trajectory: Trajectory) -> Mask:
            return np.zeros(len(state.objective), bool)

        rule, first = self._rule(recipe), expect(self.source, start)
        return run(self.source, rule, first, max_iter=steps - 1, stop=never, accelerate=False).state.moments

    def estimate(self, moments: Moments, recipe: Recipe) -> Estimate:
        return self._rule(recipe).update(moments, np.empty((len(moments.counts), 0)))

    def improve(self, start: Estimate, recipe: Recipe, steps: int) -> Estimate:
        return self.estimate(self.moments(start, recipe, steps), recipe)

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
            counts = (
                posterior @ (self.seen.classes[j][:, None] == np.arange(len(overall))) + _LEVEL_PULL * overall
            )
            shares[j] = counts / counts.sum(axis=1, keepdims=True)
        weights, means, factors = (
            part[0, present] for part in (estimate.weights, estimate.means, estimate.factors)
        )
        # With one coordinate, the rule keeps its variances as diagonals.
        return Member(self.view, weights, means, np.triu(factors.reshape(*means.shape, -1)), shares)
