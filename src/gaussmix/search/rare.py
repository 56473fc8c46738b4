"""Clusters too small for any start to find: a grid shows where more rows crowd than the model expects."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.covariance import Form, pooled
from gaussmix.data import RowBlock
from gaussmix.engine.batch import Estimate, join, of_components, pick
from gaussmix.engine.loop import State, expect, partition_moments
from gaussmix.search import tuning
from gaussmix.search.doubling import by_component, with_noise
from gaussmix.search.moves import cheapest_merges
from gaussmix.search.race import Search
from gaussmix.search.sample import Sample
from gaussmix.search.tuning import Round
from gaussmix.sources.base import ArraySource, Source
from gaussmix.sources.labels import classes_of
from gaussmix.stats import SLOPES, Moments

# The grid is laid over an even sample of so many rows and cells, and this share as many of the least likely of all.
_ROWS, _CELLS, _UNLIKELY_SHARE = 2**17, 2**19, 1 / 3
# A cluster as wide as the others is sought among so many of those.
_LEAST_LIKELY = 1000
# Its steps, in pooled standard deviations. A wide cluster lies among the least likely rows, and a tight one anywhere.
# Steps that do not divide each other put their borders elsewhere, which matters in many columns.
_WIDE, _TIGHT = (32, 8, 2), (2, 1, 0.7, 1 / 2, 1 / 8, 1 / 32, 1 / 128, 1 / 1024)
# A dense cell has so many distinct rows, and is so many nats less likely than chance, as one in 10⁶ is.
_FEWEST_ROWS, _SURPRISE = 4, 14.0
# Below this weight, a component may have taken several rare clusters, and its rows count among the least likely.
_RARE_WEIGHT = 0.01
# So many components are offered to a cell, which shows its worth at once. All rows then judge in a few steps.
_SPARED, _ROUNDS, _ON_ALL_ROWS = 3, (Round(4, 3), Round(2, 9, 1e-5)), (Round(2, 3),)
# A rare cluster takes a component only for so many nats, and one for each parameter.
_LEAST_GAIN = 50.0


class _DenseCell(NamedTuple):
    """The rows in one cell of the grid, the nats that they stand to gain, and the cell's sides."""

    gain: float
    members: Ints
    sides: Floats


def with_rare_clusters(search: Search, leader: State) -> State:
    """The leader, or a model that gives some of its components to rare clusters."""
    problem, sample = search.problem, search.sample
    # Loadings fit a sample of very wide rows so closely that all other rows look like outliers.
    too_wide = problem.family.rank and sample.width > len(sample.rows)
    if np.max(problem.survey.n_rows) < tuning.LONE_ROWS or too_wide or problem.settings.holds_values:
        return leader
    # The grid knows nothing of lines.
    if SLOPES in problem.source.fields or leader.objective[0] == -np.inf:
        return leader
    size = min(_ROWS, _CELLS // sample.width)
    if size > len(sample.rows) and not sample.is_all:
        # The large sample has been read already, which saves a pass.
        pool = problem.pool(problem.k)
        sample = Sample(pool.source if pool else problem.source, size, problem.seed, problem.backend)
    # Steadying would widen a tight cluster until nothing was left of it.
    sharp = Search.blurred(problem) if problem.settings.is_steady else search
    for _ in range(min(problem.k - 1, tuning.RARE_CLUSTERS)):
        scanned = _with_unlikely_rows(sample, problem.source, leader.estimate)
        cells = _dense_cells(scanned, leader.estimate, problem.sample.scales.middle)
        tried = zip((search, sharp), cells, strict=True)
        rivals = (_rival(own, scanned, leader.estimate, cell) for own, cell in tried if cell)
        if (rival := next(filter(None, rivals), None)) is None:
            break
        leader = rival
    return leader


def _with_unlikely_rows(sample: Sample, whole: Source, leader: Estimate) -> ArraySource:
    """The sample and the least likely of all rows, weighted to stand for all."""
    rows, survey = sample.source.rows, whole.survey
    if len(rows) == survey.n_rows:
        return sample.source
    large = leader.weights >= min(_LEAST_LIKELY / survey.n_rows, _RARE_WEIGHT, leader.weights.max())
    bulk = leader._replace(log_weights=np.where(large, leader.log_weights, -np.inf)).components
    scores = sample.evaluate(bulk).logpdf
    most = int(_UNLIKELY_SHARE * len(rows))
    limit = np.partition(scores, place := most * len(rows) // survey.n_rows)[place]
    unlikely = whole.least_likely(bulk, limit, most)
    rows = rows[scores > unlikely.logpdf.max(initial=-np.inf)]
    scale = survey.total / sample.source.survey.total
    parts = (
        replace(rows, weights=scale * rows.frequencies),
        replace(unlikely.rows, weights=unlikely.rows.frequencies),
    )
    return sample.source.holding(RowBlock.joined(parts))


def _dense_cells(scanned: ArraySource, leader: Estimate, middle: Floats) -> list[_DenseCell | None]:
    """The best cell for a wide cluster, and the best for a tight one."""
    rows, units = scanned.rows, np.sqrt(pooled(leader.variances, leader.weights)[0, 0])
    seen, weights = ~np.isnan(rows.values), rows.frequencies
    logs = scanned.backend.evaluate(rows, leader.bare().components).logpdf
    # The log of the weight that the model expects in a cell of one unit around each row.
    logs = np.maximum(logs, -1e6) + np.einsum("ij,j->i", seen, np.log(units)) + math.log(weights.sum())
    # Random sums tell cells apart. The grid is offset, so that round values lie on no border.
    draws = np.random.default_rng(0).random(
        (3, sum(field.shape[1] for field in (seen, rows.codes) if field is not None))
    )
    (offsets, marks, gaps), d = draws, len(units)
    points = np.where(seen, (rows.values - middle) / units + _WIDE[0] * offsets[:d], 0).clip(-1e12, 1e12)
    kinds, widths = np.einsum("ij,j->i", seen, gaps[:d]), seen.sum(axis=1)
    if rows.codes is not None:
        kinds += np.einsum("ij,j->i", rows.codes, marks[d:])

    def best_among(alive: Ints, steps: tuple[float, ...]) -> _DenseCell | None:
        """Only the rows of full cells go on to the next finer grid."""
        found = None
        for step in steps:
            keys = kinds[alive] + np.einsum("ij,j->i", np.floor(points.take(alive, axis=0) / step), marks[:d])
            order = keys.argsort()
            counts = np.diff(np.flatnonzero(np.diff(keys[order], prepend=-np.inf)), append=len(order))
            full = counts >= _FEWEST_ROWS
            alive, counts = alive[order[full.repeat(counts)]], counts[full]
            if not len(alive):
                break
            own, firsts = weights[alive], counts.cumsum() - counts
            parts = own, own * (logs[alive] + widths[alive] * math.log(step)), np.square(own)
            mass, expected, squares = (np.add.reduceat(part, firsts) for part in parts)
            excess = np.maximum(np.log(mass) - expected / mass, 0)
            worth = excess - 1 + np.exp(-excess)
            gains = mass * worth * (worth * mass**2 / squares > _SURPRISE)
            members = alive[firsts[best := gains.argmax()] :][: counts[best]]
            if gains[best] > (found.gain if found else _LEAST_GAIN) and _are_distinct(rows.values[members]):
                found = _DenseCell(gains[best], members, step * units)
        return found

    least_likely = logs.argpartition(count := min(_LEAST_LIKELY, len(logs) - 1))[:count]
    return [best_among(least_likely, _WIDE), best_among(np.arange(len(logs)), _TIGHT if d else ())]


def _are_distinct(rows: Floats) -> bool:
    return len(np.unique(np.nan_to_num(rows[:: len(rows) // 100 + 1]), axis=0)) >= _FEWEST_ROWS


def _rival(search: Search, scanned: ArraySource, leader: Estimate, cell: _DenseCell) -> State | None:
    """The best way to give the cell a component, if all the rows prefer it to the leader."""
    problem, rule, leader = search.problem, search.rule, search.rule.adopt(leader)
    if not (entrants := _entrants(search, scanned, expect(scanned, leader), cell)):
        return None
    starts = join([leader, rule.update(join(entrants), leader.memory.repeat(len(entrants), axis=0))])
    # The leader is a job of its own, and so stays in the race.
    raced = search.race(starts, np.minimum(np.arange(len(entrants) + 1), 1), _ROUNDS, scanned).best(1)
    margin = (_LEAST_GAIN + rule.n_parameters(problem.k, problem.d)) * problem.survey.row_weight
    if len(scanned.rows) < problem.survey.n_rows and np.diff(raced.state.objective) > margin:
        raced = search.race(raced.state.estimate, raced.jobs, _ON_ALL_ROWS, problem.source)
    gain = raced.state.objective[1] - raced.state.objective[0]
    return pick(raced.state, [1]) if gain > margin and not raced.flaws[1] else None


def _entrants(search: Search, scanned: ArraySource, leader: State, cell: _DenseCell) -> list[Moments]:
    """For each component that could be spared, the moments with it merged away, and the cell's in its place."""
    rule, moments, rows = search.rule, leader.moments, scanned.holding(scanned.rows[cell.members])
    born = partition_moments(rows, np.zeros((1, len(cell.members)), np.int32), 1, moments.form, rule.rank)
    born.form.diagonals(born.covs)[...] += np.square(cell.sides) / 12
    units = np.sqrt(pooled(leader.estimate.variances, moments.counts))
    (partners,), (losses,) = cheapest_merges(moments.means / units, moments.counts)
    # Both sides of a merge have the same loss, and the lighter one should go. Labelled components stay.
    order, entrants = (losses * moments.counts[0]).argsort(), []
    for freed in order[order >= len(classes_of(search.problem.source))][:_SPARED].tolist():
        own, partner = by_component(moments, search.sample.floor), partners[freed]
        pair = of_components(own, [partner]).merged(of_components(own, [freed]))
        for place, new in ((partner, pair), (freed, born)):
            own.counts[:, place], own.means[:, place] = new.counts[:, 0], new.means[:, 0]
            if moments.form is not Form.TIED or new is pair:
                own.covs[:, place] = new.covs[:, 0]
            for name in own.extras.keys() & new.extras.keys():
                own.extras[name][:, place] = new.extras[name][:, 0]
        entrants.append(with_noise(own, moments))
    return entrants
