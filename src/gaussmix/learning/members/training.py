"""Fitting a member to a view: the search's starts and race, with one entrant and a few steps of steadied EM."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.backends.native import NativeBackend
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.data.clues import FEWEST_ROWS
from gaussmix.engine.batch import Estimate, State
from gaussmix.engine.loop import expect, moments_under, partition_moments
from gaussmix.engine.rule import Rule
from gaussmix.engine.rules.families import Family
from gaussmix.engine.rules.likelihood import MaximumLikelihood, Regulariser
from gaussmix.engine.rules.steady import Steadied, Steadying
from gaussmix.inference import logit
from gaussmix.learning.members.member import Member
from gaussmix.learning.members.scales import WILD
from gaussmix.learning.members.views import FlatDirections, View, ViewRows
from gaussmix.models.algebra.drawing import choose_components
from gaussmix.search.race import Round, race
from gaussmix.search.starts import kmeans
from gaussmix.sources.base import ArraySource
from gaussmix.stats import Components, Moments, Scores

# Added to the variance of a level's coordinates, whose points are 1 apart, so that no component is sure of one.
_LEVEL_BLUR = 0.015
# A number's blur is its rounding variance, between these.
_LEAST_BLUR, _MOST_BLUR = 1e-4, 0.03
# The least variance along a flat direction. Much less would cost the factors their digits.
_THINNEST = 1e-9
# In a start, levels lie this much farther apart, so that few components hold several.
_LEVEL_STRETCH = 2.0
# Rows added to each component's weight, and to its levels in the table's own proportions.
_WEIGHT_PULL, _LEVEL_PULL = 0.3, 0.1
# One Gaussian cannot collapse onto a value, and EM would magnify any more blur in the slopes that fill gaps.
_GAUSSIAN_BLUR = 1e-4
# The Gaussian that first fills the gaps is run to within so many nats a parameter, in at most so many steps.
_GAUSSIAN_NATS, _GAUSSIAN_STEPS = 0.002, 60
# The regression that guesses a level has at most so many levels and rows, and this ridge for each term.
_FEW_LEVELS, _MOST_REGRESSED, _RIDGE = 8, 3000, 0.1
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
    def of(k: int, steps: int, n: int, d: int) -> Recipe:
        """With the least shrinkage that suits n rows of d coordinates."""
        return Recipe(k, steps, math.sqrt(d), 0.3 * d / (0.3 * d + n))


@dataclass(frozen=True)
class _Flattened(Rule):
    """Restores every component's variance along the flat directions, which steadying would thicken."""

    rule: Steadied
    flat: FlatDirections

    @property
    def form(self) -> Form:
        return Form.FULL

    def n_parameters(self, k: int, d: int) -> int:
        return self.rule.n_parameters(k, d - len(self.flat.offsets))

    def fewest_rows(self, d: int) -> int:
        return self.rule.fewest_rows(d)

    def update(self, moments: Moments, memory: Floats) -> Estimate:
        estimate, (normals, offsets, variances) = self.rule.update(moments, memory), self.flat
        along = np.eye(len(normals)) - normals @ normals.T
        covs = along @ estimate.covs @ along + (normals * (variances + _THINNEST)) @ normals.T
        factors, status = self.rule.inner.regulariser.factorize(covs)
        means = estimate.means @ along + normals @ offsets
        return estimate._replace(means=means, covs=covs, factors=factors, status=status)


@dataclass(frozen=True)
class Trainer:
    """Some distinct rows in one view, with weights that average about 1. Its estimates are batches of one.

    Attributes:
        blur: (coordinates,). Added to every component's variances.
        selective: The columns whose gaps depend on other columns.
    """

    view: View
    rows: Floats
    weights: Floats
    blur: Floats
    backend: NativeBackend
    flat: FlatDirections | None = None
    selective: Sequence[int] = ()

    @staticmethod
    def of(
        view: View, rows: Floats, weights: Floats, backend: NativeBackend, least_blur: float = _LEAST_BLUR
    ) -> Trainer:
        blur = np.full(len(view.owners), _LEVEL_BLUR)
        for j in view.scales:
            lower, upper = view.edges(j, rows[:2000, j][~np.isnan(rows[:2000, j])])
            rounding = np.square(upper - lower) / 12 if len(lower) else np.zeros(1)
            blur[view.spans[j]] = min(rounding.mean(), np.median(rounding), _MOST_BLUR) + least_blur
        return Trainer(view, rows, weights, blur, backend)

    def part(self, rows: Ints) -> Trainer:
        return replace(self, rows=self.rows[rows], weights=self.weights[rows])

    @cached_property
    def seen(self) -> ViewRows:
        seen = self.view.see(self.rows)
        seen.points[np.abs(seen.points) > WILD] = np.nan
        return seen

    @cached_property
    def _source(self) -> ArraySource:
        """A coordinate that is a gap in all of these rows gets one cell, at the view's centre."""
        points = self.seen.points.copy()
        points[0, np.isnan(points).all(axis=0)] = 0
        return ArraySource(
            RowBlock(points, self.weights if np.ptp(self.weights) else None), None, self.backend
        )

    def scores(self, estimate: Estimate, **wanted: bool) -> Scores:
        return self.backend.evaluate(RowBlock(self.seen.points), estimate.components, **wanted)

    def _rule(self, recipe: Recipe) -> Rule:
        d, blur = len(self.blur), self.blur if recipe.k > 1 else np.minimum(self.blur, _GAUSSIAN_BLUR)
        floor = Regulariser(0.0, np.full(d, _THINNEST), self.backend)
        steadying = Steadying(blur, recipe.pull, recipe.decorrelation, _WEIGHT_PULL, rank=recipe.rank)
        rule = Steadied(MaximumLikelihood(Family.named("full", d), floor), steadying)
        if not (self.flat and self.flat.columns):
            return rule
        return _Flattened(rule, self.flat._replace(normals=self.flat.normals[self.view.owners]))

    def _raced(self, recipe: Recipe, start: Moments | Estimate, steps: int, tol: float = 0.0) -> State:
        """Only a run to convergence is accelerated. Leaps would make the members more alike."""
        rounds, job = [Round(1, steps, tol)], np.zeros(1, np.intp)
        return race(self._source, self._rule(recipe), start, job, rounds, accelerate=tol > 0).state

    @cached_property
    def _gaussian(self) -> Estimate:
        """A member's few steps leave gaps near where this puts them, so it must have converged."""
        n, d = self.seen.points.shape
        start = partition_moments(self._source, np.zeros((1, n), np.int32), 1, Form.FULL)
        recipe = Recipe(1, _GAUSSIAN_STEPS, d * min(1, 5 * d / n) ** 2, 1.0)
        return self._raced(recipe, start, recipe.steps, _GAUSSIAN_NATS * d**2 / n).estimate

    @cached_property
    def _filled(self) -> Floats:
        return np.asarray(self.scores(self._gaussian, fill=True).filled)

    @cached_property
    def _guessed(self) -> Trainer:
        """With the selective gaps among a few levels drawn by logistic regression.

        A Gaussian would fill them on a straight line, which bends no chance towards 0 or 1.
        """
        columns = [j for j in self.selective if 0 < len(self.view.columns[j].levels) <= _FEW_LEVELS]
        if not columns:
            return self
        rows = self.rows.copy()
        for j in columns:
            span, points, gaps = self.view.spans[j], self.seen.points.copy(), np.isnan(rows[:, j])
            if gaps.all() or not gaps.any():
                continue
            points[:, span] = np.nan
            filled = self.backend.evaluate(RowBlock(points), self._gaussian.components, fill=True).filled
            design = logit.standardised(np.delete(filled, span, axis=1), self.weights)[0]
            own = np.flatnonzero(~gaps)[:_MOST_REGRESSED]
            known = np.eye(len(self.view.columns[j].levels))[rows[own, j].astype(np.intp)]
            ridge = _RIDGE * design.shape[1]
            slopes = logit.fitted_logit(design[own], known, self.weights[own], ridge, tol=1e-3)
            chances = logit.probabilities(slopes, design[gaps])
            # Evenly spread draws add less noise than random ones.
            uniforms = (chances[:, 0].argsort().argsort() + 1) * _GOLDEN % 1
            rows[gaps, j] = choose_components(chances, uniforms)
        return replace(self, rows=rows, selective=())

    def start(self, k: int, rng: np.random.Generator) -> Moments:
        """Of a partition about random rows. Those of k-means++ would spend the components on outliers."""
        labels: Ints = np.zeros((1, len(self.weights)), np.int32)
        own = self._guessed
        has_gaps = np.isnan(own.seen.points).any()
        if k > 1:
            stretch = np.where(np.isin(self.view.owners, list(self.view.codings)), _LEVEL_STRETCH, 1.0)
            points = RowBlock(own._filled if has_gaps else own.seen.points, self.weights)
            labels = kmeans(self.backend, points, stretch, k, 1, rng, steps=0)
        if not has_gaps:
            return partition_moments(own._source, labels, k, Form.FULL)
        # Fills at their means would leave the gaps no variance. Each part takes the Gaussian's expected moments.
        one = own._gaussian.components
        logs, means, factors = (part.repeat(k, axis=1) for part in (one.log_weights, one.means, one.factors))
        return moments_under(own._source, Components(logs, means, factors, one.form), labels)

    def moments(self, recipe: Recipe, start: Moments | Estimate, fewest: int = FEWEST_ROWS) -> Moments:
        """What the last of the recipe's passes finds, without the components that have too few rows in it."""
        own = self._guessed if recipe.k == 1 else self
        state = own._raced(recipe, start, recipe.steps - 1)
        counts, estimate = state.moments.counts / self.weights[0], state.estimate
        if fewest and np.ptp(self.weights):
            counts = own.scores(estimate, posterior=True).posterior.sum(axis=0)
        if not (small := (counts < min(fewest, counts.max())) & (state.moments.counts > 0)).any():
            return state.moments
        # The others can only gain rows.
        weights, logs = np.where(small, 0.0, estimate.weights), np.where(small, -np.inf, estimate.log_weights)
        return expect(own._source, estimate._replace(weights=weights, log_weights=logs)).moments

    def estimate(self, recipe: Recipe, moments: Moments) -> Estimate:
        return self._rule(recipe).update(moments, np.empty((1, 0)))

    def fit(self, recipe: Recipe, rng: np.random.Generator, fewest: int = FEWEST_ROWS) -> Estimate:
        return self.estimate(recipe, self.moments(recipe, self.start(recipe.k, rng), fewest))

    def step(self, recipe: Recipe, start: Estimate, fewest: int = FEWEST_ROWS) -> Estimate:
        return self.estimate(recipe, self.moments(recipe._replace(steps=1), start, fewest))

    def member(self, estimate: Estimate) -> Member:
        present, shares = estimate.weights[0] > 0, {}
        if self.view.codings:
            posterior = self.scores(estimate, posterior=True).posterior[:, present].T * self.weights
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
