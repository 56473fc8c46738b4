"""Where clusters overlap, the search goes on through ever larger samples.

A small sample cannot tell such clusters apart, and its components fit its noise by their shapes and sizes. EM takes
hundreds of passes to undo that, if it ever does. Components that are held alike can only move, and so find clusters
that are alike. Twice as many components find those that are not.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gaussmix.engine.batch import Estimate, join, pick
from gaussmix.engine.loop import State, expect, run
from gaussmix.engine.rule import Rule
from gaussmix.engine.stopping import RemainingGain
from gaussmix.search import tuning
from gaussmix.search.doubling import doubled, merged_down
from gaussmix.search.race import Ranking, Search
from gaussmix.search.soundness import Flaw
from gaussmix.sources.base import Source
from gaussmix.sources.pool import Pool
from gaussmix.stats import LABELS, Moments


def on_nested_samples(search: Search, pool: Pool, ranking: Ranking) -> Ranking:
    """The best of the leader and its rivals, and the leader as it was in case that collapses."""
    state, flaw = pick(ranking.state, slice(1)), ranking.flaws[0]
    are_apart = state.log_certainty[0] > -tuning.LITTLE_DOUBT * state.moments.counts.sum()
    if not search.stiffened or flaw == Flaw.FAILED or are_apart:
        return ranking
    nest = _Nest(search, pool, search.stiffened, state.estimate)
    best = nest.tried(state.moments, 0.0, tuning.LOOSER_STEPS)
    if nest.beats(rival := nest.stiff_and_then_loose(state.moments), best):
        best = rival
    # Labels belong to particular components.
    for _ in range(0 if LABELS in pool.source.fields or not state.estimate.means.size else tuning.DOUBLINGS):
        if not nest.beats(rival := nest.doubled_and_merged(best.state.moments), best):
            break
        best = rival
    found = search.contest(pool.source, search.rule.adopt(best.state.estimate), ranking.sizes[:1], [])
    return join([found, pick(ranking, slice(1))]) if found.flaws[0] <= flaw else ranking


class _Tried(NamedTuple):
    """A model on the largest part of the pool, and its log-likelihood on the rest. That is −inf if it is unsound."""

    state: State
    score: float


class _Nest:
    """Runs on parts of the pool. A ``stiffness`` is a pull, as a share of an average component's rows."""

    def __init__(
        self, search: Search, pool: Pool, stiffened: Callable[[float], Rule], like: Estimate
    ) -> None:
        self.search, self.pool, self.stiffened = search, pool, stiffened
        _, self.k, d = like.means.shape
        self.large = self._part(tuning.NESTED_SHARES[2])
        # Two fits of one optimum differ by about so much.
        self.by_chance: float = search.rule.n_parameters(self.k, d) ** 0.5 * pool.row_weight

    def beats(self, rival: _Tried, best: _Tried) -> bool:
        return rival.score > best.score + self.by_chance

    def stiff_and_then_loose(self, moments: Moments) -> _Tried:
        """Held stiff at first, and let go for as long as fresh rows approve."""
        (stiffest, *looser), small = tuning.STIFFNESSES, self._part(tuning.NESTED_SHARES[0])
        placed = self._fitted(small, moments, stiffest, tuning.STIFF_STEPS[0])
        best = self.tried(placed.moments, stiffest, tuning.STIFF_STEPS[1])
        for stiffness in looser:
            if (
                not (freer := self.tried(best.state.moments, stiffness, tuning.LOOSER_STEPS)).score
                > best.score
            ):
                break
            best = freer
        return best

    def doubled_and_merged(self, moments: Moments) -> _Tried:
        starts, middle = self.search.starts, self._part(tuning.NESTED_SHARES[1])
        blur = starts.sample.floor
        twice = self._fitted(middle, doubled(moments, blur, starts.rng), tuning.LIMP, tuning.DOUBLED_STEPS)
        return self.tried(merged_down(twice.moments, blur, self.k), 0.0, tuning.DOUBLED_STEPS)

    def tried(self, moments: Moments, stiffness: float, steps: int) -> _Tried:
        state = self._fitted(self.large, moments, stiffness, steps)
        if self.search.collapse_check.worst(state, self.large.survey):
            return _Tried(state, -np.inf)
        on_all, on_own = (
            expect(rows, state.estimate.bare()).objective for rows in (self.pool.source, self.large)
        )
        return _Tried(state, float(on_all[0] - on_own[0]))

    def _part(self, share: float) -> Source:
        return self.pool.part(int(share * self.pool.size))

    def _fitted(self, source: Source, moments: Moments, stiffness: float, steps: int) -> State:
        total = source.survey.total
        rule = self.stiffened(stiffness * total / self.k) if stiffness else self.search.rule
        moments = moments._replace(counts=moments.counts * (total / moments.counts.sum()))
        start = expect(source, rule.update(moments, np.empty((1, 0))))
        stop = RemainingGain(tuning.NESTED_TOL * total, accelerated=True)
        outcome = run(source, rule, start, max_iter=steps, stop=stop, accelerate=True)
        self.search.steps += int(outcome.n_iter[0])
        return outcome.state
