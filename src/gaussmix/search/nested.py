"""In a large table the search goes on through ever larger samples, where clusters overlap.

A small sample cannot tell such clusters apart, and its components fit its noise by their shapes and sizes. EM takes
hundreds of passes to undo that, if it ever does. Components that are held alike can only move, and so find clusters
that are alike. Twice as many components find those that are not.
"""

from typing import NamedTuple

import numpy as np

from gaussmix.engine.batch import Estimate, join, pick
from gaussmix.engine.loop import State, expect, run
from gaussmix.engine.stopping import RemainingGain
from gaussmix.search import tuning
from gaussmix.search.doubling import doubled, merged_down
from gaussmix.search.race import Ranking, Search
from gaussmix.search.soundness import Flaw
from gaussmix.search.tuning import Round
from gaussmix.sources.base import Source
from gaussmix.sources.pool import Pool
from gaussmix.stats import LABELS, Moments


def on_more_rows(search: Search, ranking: Ranking) -> Ranking:
    """Let fresh rows rank a lone table's models, since what fits a sample best has fitted its noise too."""
    problem, sample, objective = search.problem, search.sample, ranking.state.objective
    if sample.is_all or (k := ranking.state.estimate.weights.shape[1]) == 1:
        return ranking
    pool = problem.pool_for(k)
    larger = pool.part(tuning.LARGER_CELLS // sample.width) if pool else sample.larger
    if larger is None:
        near = objective >= objective[0] - tuning.FAR_BEHIND * sample.source.survey.total
        if len((ranking := pick(ranking, near)).jobs) == 1:
            return ranking
    rounds = tuning.ON_ALL_ROWS if larger is None else tuning.ON_LARGER_SAMPLE
    ranking = search.race(ranking.state.estimate, ranking.jobs, rounds, larger or sample.whole).best(2)
    return _on_nested_samples(search, pool, ranking) if pool and problem.settings.effort else ranking


def _on_nested_samples(search: Search, pool: Pool, ranking: Ranking) -> Ranking:
    """The best of the leader and its rivals, and the leader as it was in case that collapses."""
    settings, leader = search.problem.settings, ranking.best(1)
    state, flaw = leader.state, leader.flaws[0]
    are_apart = state.log_certainty[0] > -tuning.LITTLE_DOUBT * state.moments.counts.sum()
    # Variational Bayes is meant to empty components, and held values belong to particular ones.
    if settings.method != "em" or settings.holds_values or flaw == Flaw.FAILED or are_apart:
        return ranking
    nest = _Nest(search, pool, state.estimate)
    best = nest.tried(state.moments, 0.0, tuning.RELAXED_STEPS)
    if nest.beats(rival := nest.annealed(state.moments), best):
        best = rival
    # Labels belong to particular components. The cuts are random, so one doubling that fails says little.
    misses = 0
    for _ in range(0 if LABELS in pool.source.fields or not state.estimate.means.size else tuning.DOUBLINGS):
        if nest.beats(rival := nest.doubled_and_merged(best.state.moments), best):
            best = rival
        elif (misses := misses + 1) == tuning.PATIENCE:
            break
    found = search.race(search.rule.adopt(best.state.estimate), leader.jobs, [Round(1, 0)], pool.source)
    if found.flaws[0] > flaw:
        return ranking
    # The two were scored on different rows, and the old leader is only a reserve.
    return join([found, leader._replace(state=state._replace(objective=found.state.objective - 1))])


class _Tried(NamedTuple):
    """A model on the largest part of the pool, and its log-likelihood on the rest. That is −inf if it is unsound."""

    state: State
    score: float


class _Nest:
    """Runs on parts of the pool. A ``shrinkage`` is a pull, as a share of an average component's rows."""

    def __init__(self, search: Search, pool: Pool, like: Estimate) -> None:
        self.search, self.pool = search, pool
        self.rng = search.problem.generator(0, 1)
        _, self.k, d = like.means.shape
        self.large = self._part(tuning.NESTED_SHARES[2])
        # Two fits of one optimum differ by about so much.
        self.by_chance: float = search.rule.n_parameters(self.k, d) ** 0.5 * pool.row_weight

    def beats(self, rival: _Tried, best: _Tried) -> bool:
        return rival.score > best.score + self.by_chance

    def annealed(self, moments: Moments) -> _Tried:
        """Held alike at first, and let go for as long as fresh rows approve."""
        (most, *rest), small = tuning.SHRINKAGES, self._part(tuning.NESTED_SHARES[0])
        placed = self._fitted(small, moments, most, tuning.SHRUNK_STEPS[0])
        best = self.tried(placed.moments, most, tuning.SHRUNK_STEPS[1])
        for shrinkage in rest:
            if (
                not (freer := self.tried(best.state.moments, shrinkage, tuning.RELAXED_STEPS)).score
                > best.score
            ):
                break
            best = freer
        return best

    def doubled_and_merged(self, moments: Moments) -> _Tried:
        blur, middle = self.search.sample.floor, self._part(tuning.NESTED_SHARES[1])
        twice = self._fitted(
            middle, doubled(moments, blur, self.rng), tuning.LEAST_SHRINKAGE, tuning.DOUBLED_STEPS
        )
        return self.tried(merged_down(twice.moments, blur, self.k), 0.0, tuning.DOUBLED_STEPS)

    def tried(self, moments: Moments, shrinkage: float, steps: int) -> _Tried:
        state = self._fitted(self.large, moments, shrinkage, steps)
        if self.search.check.worst(state, self.large.survey):
            return _Tried(state, -np.inf)
        on_all, on_own = (
            expect(rows, state.estimate.bare()).objective for rows in (self.pool.source, self.large)
        )
        return _Tried(state, float(on_all[0] - on_own[0]))

    def _part(self, share: float) -> Source:
        return self.pool.part(int(share * self.pool.size))

    def _fitted(self, source: Source, moments: Moments, shrinkage: float, steps: int) -> State:
        total = source.survey.total
        rule = (
            self.search.problem.steadied_rule(shrinkage * total / self.k) if shrinkage else self.search.rule
        )
        moments = moments._replace(counts=moments.counts * (total / moments.counts.sum()))
        stop = RemainingGain(tuning.NESTED_TOL * total)
        outcome = run(source, rule, moments, max_iter=steps, stop=stop, accelerate=True)
        self.search.problem.spent[1] += int(outcome.n_iter[0])
        return outcome.state
