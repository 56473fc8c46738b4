"""Clusters of any shape: many small components, joined wherever no valley of the density parts them."""

from __future__ import annotations

import math
from copy import copy
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends.threads import single_threaded_blas
from gaussmix.data import RowBlock
from gaussmix.engine.batch import Estimate, Fitted, pick
from gaussmix.engine.loop import expect, partition_moments, run
from gaussmix.errors import Note
from gaussmix.models import Mixture
from gaussmix.models.display import counted
from gaussmix.models.joins import Joins, jaccard
from gaussmix.models.valleys import Valleys, valleys
from gaussmix.progress import Report, silent
from gaussmix.search.choosing import best_run
from gaussmix.search.final import FinalRuns, Run, Start, Watch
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
# Plain Gaussians are kept unless more components gain this much, in nats a cell, after paying for their parameters.
_GAIN = 0.02
# Rows that a cluster needs for each column, to show a shape: enough for four components.
_FEWEST_ROWS = 12
# Two halves of the averaged fits must give the same clusters to this adjusted Rand index.
_AGREEMENT = 0.7
# Clusters whose shares have less of the most entropy are one cluster and some stray rows, as 98% and 2% are.
_ENTROPY = 0.15
# A share of the rows that may lie on the wrong side of a valley from their component, and not matter.
_STRAYS = 0.002
# The last run stops at this gain, in nats a cell. Pieces slide along a cluster for hundreds of steps, to no purpose.
_TOL = 5e-3
# How many times the rows are split in two, to see which valleys come back.
_SPLITS = 4
# The rows of a cluster that can be repeated, for each column and one more.
_LEAST_CLUSTER = 2
# In a valley, the density must fall to half that of the lower peak. Two equal Gaussians are then 3.3 apart.
LEAST_DEPTH = float(np.log(2))
# Jaccard similarities. Chance valleys in one blob come back with about a half.
_HOPELESS, LEAST_REPEATABILITY, _SAME = 0.4, 0.7, 0.85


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
            above = model._parts.score(rows).logpdf - model._noise.log_density(rows) - math.log(_ABOVE_NOISE)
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
        posterior = density.model._parts.score(self._compared, posterior=True).posterior
        return [density.joins(k).summed(posterior).argmax(axis=1) for k in ks]

    def labels(self, ran: Run) -> Ints:
        """The components of the compared rows."""
        labels: Ints = self.sample.evaluate(ran.state.estimate.components, self._compared, labels=True).labels
        return labels

    def table(self, first: Ints, second: Ints, k: int) -> Floats:
        """(k, k). The weight of the compared rows that two partitions put in each pair of clusters."""
        return np.bincount(first * k + second, self._compared.frequencies, k * k).reshape(k, k)  # type: ignore[return-value]


# BLAS's threads would spin, after each product of posteriors, on the cores that the next fit needs.
@single_threaded_blas()
def best_shaped(problem: Problem, report: Report = silent, watch: Watch | None = None) -> Run:
    """The problem's k clusters, as plain Gaussians or as groups of components. The run's note says which."""
    final, k = FinalRuns(problem, watch), problem.k
    pieces, is_all = Pieces(problem), problem.sample.is_all
    plain = best_run(problem, report, watch) if is_all else _plain(pieces, k)
    report("following valleys", 0, 2)
    has_rows = pieces.n_rows >= _FEWEST_ROWS * k * problem.d
    size, score = pieces.best_size(k) if has_rows else (k, -np.inf)
    if not has_rows:
        why = "the rows are too few to show other shapes"
    elif _will_do(pieces, plain, score):
        why = "they explain the rows about as well as more components do"
    else:
        report("following valleys", 1, 2)
        fits = pieces.fits(pieces.finer(size, k)) if k > 1 else []
        density = Density.of(fits or pieces.best)
        if k == 1 or _agree(pieces, density, [Density.of(fits[::2]), Density.of(fits[1::2])], k):
            return _joined(final, pieces, density, pieces.best + fits)
        why = f"the density has no valleys that part it reliably into {k:,}"
    ran = plain if is_all else best_run(problem, report, watch)
    return ran._replace(note=Note(f"The clusters are plain Gaussians, since {why}.", code="plain_shapes"))


def _plain(pieces: Pieces, k: int, rows: Mask | None = None) -> Run:
    """The search for k Gaussians, on the sample or some of its rows."""
    problem, source = pieces.problem, pieces.sample.source if rows is None else pieces.sample.part(rows)
    return best_run(Problem(source, problem.settings, k, problem.family, problem.seed))


def _will_do(pieces: Pieces, plain: Run, best_aic: float) -> bool:
    return not best_aic > pieces.aic(plain.state.estimate) + _GAIN * pieces.problem.d


def _agree(pieces: Pieces, whole: Density, halves: list[Density], k: int) -> bool:
    if min(len(half.model) for half in halves) < k:
        return False
    own, first, second = (pieces.partitions(density, [k])[0] for density in (whole, *halves))
    sizes = pieces.table(own, own, k).diagonal()
    shares = sizes[sizes > 0] / sizes.sum()
    return bool(
        -shares @ np.log(shares) > _ENTROPY * np.log(k)
        and _adjusted_rand(pieces.table(first, second, k)) > _AGREEMENT
    )


def _adjusted_rand(table: Floats) -> float:
    """For many rows, so that it does not depend on the scale of their weights."""
    both, first, second = (np.square(own / table.sum()).sum() for own in (table, table.sum(0), table.sum(1)))
    return float((both - first * second) / max((first + second) / 2 - first * second, 1e-12))


def _joined(final: FinalRuns, pieces: Pieces, density: Density, fits: list[Fitted]) -> Run:
    """One fit's components, cut back to the density's clusters, and then run on all the rows."""
    problem, joins = final.problem, density.joins(final.problem.k)
    rows = pieces.sample.source.rows[seeds := pieces.seeds(len(fits[-1]))]
    posterior = density.model._parts.score(rows, posterior=True).posterior
    clusters = joins.summed(posterior).argmax(axis=1)
    # The coarsest fit that keeps to its sides of the valleys, or else the one that strays least.
    tried = []
    for fit in fits:
        tried.append(_within(fit._base._parts.score(rows, posterior=True).posterior, clusters, problem.k))
        if tried[-1][0] < _STRAYS:
            break
    parts = min(tried, key=lambda own: own[0] // _STRAYS)[1]
    # Each part stands in the tree for the component that its rows have most of. A cluster without rows keeps one.
    nodes, vacant = np.empty_like(parts), np.setdiff1d(joins.clusters, clusters)
    for part in np.unique(parts):
        own = parts == part
        nodes[own] = np.where(joins.clusters == clusters[own][0], posterior[own].sum(axis=0), -1).argmax()
    kept = np.union1d(nodes, (joins.clusters == vacant[:, None]).argmax(axis=1))
    moments = pieces.moments(seeds, kept.searchsorted(nodes)[None], len(kept))
    steadying = problem.steadying(pieces.pull)
    steadying = steadying._replace(target=steadying.target_for(moments))
    ran = converged_roughly(final, Start(pieces.rule.update(moments, np.empty((1, 0))), steadying))
    made = f"{counted(len(kept), 'component')} are joined into {counted(problem.k, 'cluster')}"
    note = Note(f"The clusters follow the density's valleys: {made}.", code="any_shapes")
    return (
        ran._replace(joins=joins.among(kept, ran.state.estimate.weights[0]), note=note)
        if len(kept) > 1
        else ran
    )


def _within(posterior: Floats, clusters: Ints, k: int) -> tuple[float, Ints]:
    """The share of a fit's components that lies outside their main clusters, and each row's likeliest in its own."""
    shared = posterior.T @ np.eye(k)[clusters]
    inside = clusters[:, None] == shared.argmax(axis=1)
    parts = np.where(
        inside.any(axis=1), np.where(inside, posterior, -1).argmax(axis=1), len(shared) + clusters
    )
    return float(1 - shared.max(axis=1).sum() / shared.sum()), parts


def converged_roughly(final: FinalRuns, start: Start) -> Run:
    if (problem := copy(final.problem)).settings.tol is None:
        problem.settings = replace(problem.settings, tol=_TOL * problem.d)
    return final._replace(problem=problem).converge(start)


class Cut(NamedTuple):
    """The evidence for k clusters. Both figures are None for one.

    Attributes:
        depth: That of the shallowest valley between them, in nats.
        repeatability: The Jaccard similarity of the least similar cluster, between fits to two halves of the rows.
    """

    k: int
    depth: float | None
    repeatability: float | None


@single_threaded_blas()
def cuts(problem: Problem, ks: list[int], report: Report = silent) -> list[Cut]:
    """For each of these numbers of clusters."""
    pieces, several, rng = Pieces(problem), [k for k in ks if k > 1], problem.generator(0, 0, 2)
    found = [Cut(1, None, None)] * (1 in ks)
    if not several or pieces.n_rows < _FEWEST_ROWS * problem.d:
        return found + [Cut(k, 0.0, 0.0) for k in several]
    size, score = pieces.best_size(1)
    whole = Density.of(pieces.fits(sizes := pieces.finer(size, 1)))
    splits = [rng.permutation(len(pieces.sample.rows)) % 2 == 0 for _ in range(_SPLITS)]
    halves, by_half = [rows for split in splits for rows in (split, ~split)], []
    for done, rows in enumerate(halves):
        report("selecting", done, len(halves))
        by_half.append(pieces.partitions(Density.of(pieces.fits(sizes[::2], rows)), several))
    for k, own, *others in zip(several, pieces.partitions(whole, several), *by_half, strict=True):
        depth = float(whole.valleys.depths[1 - k :].min()) if k <= len(whole.model) else 0.0
        # A few far rows are the same in any fit, and no cluster.
        has_rows = whole.valleys.shares[1 - k :].min() * pieces.n_rows >= _LEAST_CLUSTER * (problem.d + 1)
        repeatability = _similarity(pieces, others, k) if has_rows else 0.0
        # Where plain Gaussians will do and give the same clusters, half the rows show them far more surely.
        if depth >= LEAST_DEPTH and _HOPELESS < repeatability < _SAME:
            plain = _plain(pieces, k)
            if _will_do(pieces, plain, score) and _similarity(pieces, [own, pieces.labels(plain)], k) > _SAME:
                refits = [pieces.labels(_plain(pieces, k, rows)) for rows in halves]
                repeatability = max(repeatability, _similarity(pieces, refits, k))
        found.append(Cut(k, depth, repeatability))
    return found


def _similarity(pieces: Pieces, partitions: list[Ints], k: int) -> float:
    """That of the least similar cluster, on average over successive pairs."""
    tables = (pieces.table(*pair, k) for pair in zip(partitions[::2], partitions[1::2], strict=True))
    return float(np.mean([jaccard(both).min() for both in tables]))
