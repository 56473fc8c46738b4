"""In a large table the search goes on through ever larger samples, where clusters overlap.

A small sample cannot tell such clusters apart, and its components fit its noise by their shapes and sizes. EM takes
hundreds of passes to undo that, if it ever does. Components that are held alike can only move, and so find clusters
that are alike. Twice as many components find those that are not.
"""

from typing import NamedTuple

import numpy as np

from gaussmix.engine.loop import RemainingGain, State, expect, run
from gaussmix.search import tuning
from gaussmix.search.doubling import doubled, merged_down
from gaussmix.search.race import Ranking, Round, Search
from gaussmix.search.sample import Sample
from gaussmix.search.soundness import Flaw
from gaussmix.sources.base import Source
from gaussmix.sources.designs import n_terms
from gaussmix.sources.pool import Pool
from gaussmix.stats import LABELS, Moments

# A second sample has this share of the rows, and few enough cells to stay in cache. It is drawn if it is so many
# times the first.
_LARGER_SHARE, _LARGER_CELLS, _LARGER_AT_LEAST = 1 / 8, 2**20, 2.5
# Clusters about 3 sd apart leave a row this much log certainty, and need nothing more.
_LITTLE_DOUBT = 0.08
# Runs on parts of the pool may leave this much a row.
_TOL = 1e-6
# Steps while held alike, on a small part and on a large one, and then under each lighter pull.
_SHRUNK_STEPS, _RELAXED_STEPS = (60, 42), 15
# Steps enough for the halves of doubled components to part, and a pull that just averts their collapse.
_DOUBLED_STEPS, _LEAST_SHRINKAGE = 30, 0.003


def on_more_rows(search: Search, leader: Ranking) -> Ranking:
    """A lone table's leader, taken further on a larger sample."""
    problem, sample, state = search.problem, search.sample, leader.state
    if sample.is_all or state.log_certainty[0] > -_LITTLE_DOUBT * state.moments.counts.sum():
        return leader
    most = _LARGER_CELLS // (sample.width + n_terms(problem.source))
    size = min(int(problem.survey.n_rows * _LARGER_SHARE), most)
    if pool := problem.pool(problem.k):
        larger = pool.part(most)
    elif size > _LARGER_AT_LEAST * len(sample.rows):
        larger = Sample(problem.source, size, problem.seed, problem.backend).source
    else:
        return leader
    leader = search.race(state.estimate, leader.jobs, [Round(1, tuning.LARGER_STEPS, 1e-4)], larger)
    # Variational Bayes is meant to empty components, and held values belong to particular ones.
    may_move = (
        problem.settings.effort and problem.settings.method == "em" and not problem.settings.holds_values
    )
    return _on_pool(search, pool, leader) if pool and may_move and leader.flaws[0] < Flaw.FAILED else leader


def _on_pool(search: Search, pool: Pool, leader: Ranking) -> Ranking:
    runs = _PoolRuns(search, pool)
    best = runs.scored(leader.state.moments, 0.0, _RELAXED_STEPS)
    if tuning.SHRINKAGES and runs.beats(rival := runs.annealed(leader.state.moments), best):
        best = rival
    # Labels belong to particular components. The cuts are random, so one doubling that fails says little.
    failures = 0
    for _ in range(0 if LABELS in pool.source.fields or not search.problem.d else tuning.DOUBLINGS):
        if runs.beats(rival := runs.doubled_and_merged(best.state.moments), best):
            best = rival
        elif (failures := failures + 1) == tuning.FAILED_DOUBLINGS:
            break
    found = search.race(search.rule.adopt(best.state.estimate), leader.jobs, [Round(1, 0)], pool.source)
    return leader if found.flaws[0] > leader.flaws[0] else found


class _Scored(NamedTuple):
    """A model of half the pool, and its log-likelihood on the other half. That is −inf if it is unsound."""

    state: State
    score: float


class _PoolRuns:
    """Runs on nested parts of the pool. A ``shrinkage`` is a pull, as a share of an average component's rows."""

    def __init__(self, search: Search, pool: Pool) -> None:
        self.search, self.problem, self.pool = search, search.problem, pool
        self.rng, self.half = self.problem.generator(0, 1), pool.part(pool.size // 2)

    def beats(self, rival: _Scored, best: _Scored) -> bool:
        """By more than two fits of one optimum differ."""
        parameters = self.search.rule.n_parameters(self.problem.k, self.problem.d)
        return bool(rival.score > best.score + parameters**0.5 * self.pool.row_weight)

    def annealed(self, moments: Moments) -> _Scored:
        """Held alike at first, and let go for as long as fresh rows approve."""
        most, *rest = tuning.SHRINKAGES
        placed = self._fitted(self.pool.part(self.pool.size // 8), moments, most, _SHRUNK_STEPS[0])
        best = self.scored(placed.moments, most, _SHRUNK_STEPS[1])
        for shrinkage in rest:
            freer = self.scored(best.state.moments, shrinkage, _RELAXED_STEPS)
            if not freer.score > best.score:
                break
            best = freer
        return best

    def doubled_and_merged(self, moments: Moments) -> _Scored:
        floor, quarter = self.search.sample.floor, self.pool.part(self.pool.size // 4)
        twice = self._fitted(quarter, doubled(moments, floor, self.rng), _LEAST_SHRINKAGE, _DOUBLED_STEPS)
        return self.scored(merged_down(twice.moments, floor, self.problem.k), 0.0, _DOUBLED_STEPS)

    def scored(self, moments: Moments, shrinkage: float, steps: int) -> _Scored:
        state = self._fitted(self.half, moments, shrinkage, steps)
        if self.search.check.worst(state, self.half.survey):
            return _Scored(state, -np.inf)
        on_all, on_own = (
            expect(rows, state.estimate.bare()).objective for rows in (self.pool.source, self.half)
        )
        return _Scored(state, float(on_all[0] - on_own[0]))

    def _fitted(self, source: Source, moments: Moments, shrinkage: float, steps: int) -> State:
        problem, total = self.problem, source.survey.total
        rule = problem.steadied_rule(shrinkage * total / problem.k) if shrinkage else self.search.rule
        moments = moments._replace(counts=moments.counts * (total / moments.counts.sum()))
        outcome = run(
            source, rule, moments, max_iter=steps, stop=RemainingGain(_TOL * total), accelerate=True
        )
        problem.spent[1] += int(outcome.n_iter[0])
        return outcome.state
