"""Quick fits of many small components to a sample, whose average is a fine picture of its density."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.data import RowBlock
from gaussmix.engine.batch import Estimate, Fitted, pick
from gaussmix.engine.loop import expect, partition_moments, run
from gaussmix.models import Mixture
from gaussmix.models.joins import Joins
from gaussmix.models.valleys import Valleys, valleys
from gaussmix.search.final import Run
from gaussmix.search.problem import Problem
from gaussmix.search.starts import kmeans
from gaussmix.stats import NOISE, Moments

# Steps of EM from k-means. The valleys show long before the likelihood has settled.
_STEPS = 20
# In rows for each column. The usual pull is four times this, and fattens the pieces of a thin curve.
_PULL = 0.5
# At most so many components for the root of the rows, which counts up to a limit, and so few rows a column in each.
_PER_ROOT, _MOST_COUNTED, _ROWS_A_COLUMN = 2.8, 2500, 3
# The fits that are averaged, as multiples of the size that is best for the density. Valleys need finer ones.
_FINER = (1.0, 1.0, 1.4, 1.4, 2.0, 2.0)
# A row is taken for clutter where the density is under so many times the noise's.
_ABOVE_NOISE = 3.0
# Labels are compared on so many rows.
_COMPARED = 2000


class Density(NamedTuple):
    """The average of several fits."""

    model: Mixture
    valleys: Valleys

    @staticmethod
    def of(fits: list[Fitted]) -> Density:
        each = [(own.weights, own.means, own.covs) for own in (fit._base for fit in fits)]
        weights, means, covs = map(np.concatenate, zip(*each, strict=True))
        kept = weights > 0
        model = Mixture(weights[kept] / weights.sum(), means[kept], covs[kept])
        return Density(model, valleys(model))

    def joins(self, k: int) -> Joins:
        return self.valleys.cut(self.model.weights, k)


class Pieces:
    """Each fit has the problem's own family, weights, gaps and noise.

    Attributes:
        n_rows: What the sample counts as. Many copies of a row say no more about shapes than one does.
        best: The fit that ``best_size`` found, if it has found one.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.sample = problem, problem.sample
        self.rule, survey = problem.steadied_rule(self.pull), self.sample.source.survey
        self.n_rows = min(survey.n_rows, survey.total / survey.row_weight)
        self.best: list[Fitted] = []
        self._rng = problem.generator(0, 0, 1)
        self._metric = np.diag((self.sample.numbers.survey.variance + self.sample.floor) ** -0.5)
        # Starts are made of whole rows, since a filled one may lie in a valley, and without the clutter.
        self._whole: Mask = np.isnan(self.sample.rows).sum(axis=1) == 0
        self._clear: Mask = np.ones(len(self._whole), bool)

    @property
    def pull(self) -> float:
        return float(_PULL * self.problem.d * self.sample.source.survey.row_weight)

    def sizes(self, k: int) -> list[int]:
        """The numbers of components that are worth trying for k clusters, each about twice the last."""
        n, d = self.n_rows, self.problem.d
        most = min(2 * k + _PER_ROOT * math.sqrt(min(n, _MOST_COUNTED)), n / (_ROWS_A_COLUMN * d))
        return sorted({size for halvings in range(10) if (size := round(most / 2**halvings)) >= 1.4 * k})

    def finer(self, size: int, k: int) -> list[int]:
        """The sizes to average. A few long components can fit a curve well, and yet bridge a valley."""
        most = self.sizes(k)[-1]
        # A thin curve in a small table may want more than were tried.
        is_short = size == most and self.n_rows < _MOST_COUNTED
        limit = min(1.5 * most, self.n_rows / (_ROWS_A_COLUMN * self.problem.d)) if is_short else most
        return [round(min(max(size, most / 3 * (self.problem.d > 1)) * factor, limit)) for factor in _FINER]

    def aic(self, estimate: Estimate) -> float:
        """A batch of one's log-likelihood less its parameters, for each row of the sample."""
        source, size = self.sample.source, int(np.count_nonzero(estimate.weights))
        loglik = expect(source, estimate.bare()).loglik[0] / source.survey.total
        return float(loglik - self.rule.n_parameters(size, self.problem.d) / self.n_rows)

    def best_size(self, k: int) -> tuple[int, float]:
        """The best of ``sizes`` and its ``aic``. The best fit so far tells later ones how to start."""
        best = k, -math.inf
        for size in self.sizes(k):
            estimate = self._estimates(size, 1)
            if len(estimate.weights) and (score := self.aic(estimate)) > best[1]:
                best = size, score
                self.best = [self._model(estimate)]
                self._learn_from(*self.best)
        return best

    def _learn_from(self, model: Fitted) -> None:
        # In units of the spread within components, k-means wastes no centres on columns that are only noise.
        base = model._base
        self._metric = np.linalg.inv(np.linalg.cholesky(np.tensordot(base.weights, base.covs, 1))).T
        if model._noise:
            # Components would soak up the clutter, so its share is found from the rows that are about that sparse.
            rows, share = self.sample.source.rows, 0.5
            above = model._score(rows).logpdf - model._noise.log_density(rows) - math.log(_ABOVE_NOISE)
            for _ in range(10):
                self._clear = above > math.log(share)
                share = max(min(float(np.average(~self._clear, weights=rows.weights)), 0.5), 1 / len(rows))

    def seeds(self, size: int, rows: Mask | bool = True) -> Mask:
        """Those of these rows from which a start of this size is made."""
        wanted = self._whole & self._clear, self._clear, np.ones_like(self._clear)
        enough = _ROWS_A_COLUMN * self.problem.d * size / 2
        return next((own & rows for own in wanted if (own & rows).sum() >= enough), wanted[-1] & rows)

    def moments(self, seeds: Mask, partitions: Ints, size: int) -> Moments:
        moments = partition_moments(
            self.sample.part(seeds), partitions.astype(np.int32), size, self.rule.form
        )
        if self.problem.settings.noise and 0 < (share := 1 - self._clear.mean()) < 1:
            return moments._replace(extras={NOISE: np.full((len(partitions), 1), share / (1 - share))})
        return moments

    def _estimates(self, size: int, count: int, rows: Mask | None = None) -> Estimate:
        sample, seeds = self.sample, self.seeds(size, True if rows is None else rows)
        points = RowBlock(sample.filled, sample.weights)[seeds]
        partitions = kmeans(sample.backend, points, self._metric, size, count, self._rng)
        source = sample.source if rows is None else sample.part(rows)
        start = self.moments(seeds, partitions, size)
        state = run(source, self.rule, start, max_iter=_STEPS, accelerate=False).state
        return pick(state.estimate, state.objective > -np.inf)

    def _model(self, estimate: Estimate) -> Fitted:
        return self.rule.model(estimate, slice(None), None)

    def fits(self, sizes: list[int], rows: Mask | None = None) -> list[Fitted]:
        """One of each size, to all the sample or to some of its rows."""
        batches = (self._estimates(size, sizes.count(size), rows) for size in sorted(set(sizes)))
        return [self._model(pick(own, slice(i, i + 1))) for own in batches for i in range(len(own.weights))]

    @cached_property
    def _compared(self) -> RowBlock:
        seeds = np.flatnonzero(self.seeds(1))
        return replace(
            self.sample.source.rows[self._rng.permutation(seeds)[:_COMPARED]], errors=None, bounds=None
        )

    def partitions(self, density: Density, ks: list[int]) -> list[Ints]:
        """The clusters of the compared rows, for each number of clusters."""
        posterior = density.model._score(self._compared, posterior=True).posterior
        return [density.joins(k).summed(posterior).argmax(axis=1) for k in ks]

    def labels(self, ran: Run) -> Ints:
        """The components of the compared rows."""
        labels: Ints = self.sample.evaluate(ran.state.estimate.components, self._compared, labels=True).labels
        return labels

    def table(self, first: Ints, second: Ints, k: int) -> Floats:
        """(k, k). The weight of the compared rows that two partitions put in each pair of clusters."""
        return np.bincount(first * k + second, self._compared.frequencies, k * k).reshape(k, k)  # type: ignore[return-value]
