"""Starts race within each set of a batch. Every batch of models here has one for each set."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gaussmix._types import Ints
from gaussmix.engine.batch import join, overwrite, pick
from gaussmix.engine.loop import State, expect, from_partition, run
from gaussmix.engine.rule import Rule
from gaussmix.engine.stopping import RemainingGain
from gaussmix.fitting.grouped.sets import Sets
from gaussmix.search import tuning
from gaussmix.search.soundness import CollapseCheck

# The starts at effort 1: so many for two components, and so many more for each further one. A fourth start for
# two gained 0.05 nats a set.
_FIRST_STARTS, _FURTHER_STARTS = 3, 4
# Beyond so many components, more starts cost much and add little.
_MOST_COUNTED = 12
# Steps, and the nats a row that may be left. All starts take the first round. Then so many times fewer go on, for
# as long as that leaves several.
_ROUNDS, _THINNING = ((6, 1e-3), (18, 1e-5), (45, 1e-5)), 4


class Entrant(NamedTuple):
    """A model for each set, and its worst flaw. Where a set has none, a failed one fills its place."""

    state: State
    flaws: Ints


class SetRace:
    """``unsound`` is (m,): the highest objective that a flawed model of each set has reached."""

    def __init__(self, sets: Sets, k: int, rule: Rule, check: CollapseCheck) -> None:
        self.sets, self.k, self.rule, self.check = sets, k, rule, check
        self.everyone, self.unsound = np.arange(len(sets.sizes)), np.full(len(sets.sizes), -np.inf)

    def judged(self, state: State) -> Entrant:
        sizes = np.full(len(self.everyone), self.k)
        flaws = self.check.flaws(state, self.sets.whole.survey, sizes).max(axis=1)
        np.maximum(self.unsound, state.objective, out=self.unsound, where=flaws > 0)
        return Entrant(state, flaws)

    def run(self, effort: float, rng: np.random.Generator) -> list[Entrant]:
        """Each set's best few models, the best first."""
        usual = _FIRST_STARTS + _FURTHER_STARTS * (min(self.k, _MOST_COUNTED) - 2)
        n_starts = max(1, round(usual * effort))
        keep, entrants = -(-n_starts // _THINNING), list[Entrant]()
        spared = max(2 * keep, tuning.FINALISTS)
        for labels, new in self.sets.partitions(self.k, n_starts, rng):
            source = self.sets.whole.for_models(new)
            state = expect(source, from_partition(source, self.rule.for_models(new), labels, self.k))
            if n_starts > 1:
                state = self._advanced(state, new, *_ROUNDS[0])
            entrants.append(self._entered(state, new, entrants[0].state if entrants else state))
            if len(entrants) > 2 * spared:
                entrants = _leading(entrants, spared)
        for steps, tol in _ROUNDS[1:]:
            if keep == 1:
                break
            entrants = _leading(entrants, spared)
            for place, (state, _) in enumerate(entrants[:keep]):
                if len(alive := np.flatnonzero(state.objective > -np.inf)):
                    further = self._advanced(pick(state, alive), alive, steps, tol)
                    entrants[place] = self._entered(further, alive, state)
            keep = -(-keep // _THINNING)
        return _leading(entrants, spared)

    def _advanced(self, state: State, which: Ints, steps: int, tol: float) -> State:
        source, rule = self.sets.whole.for_models(which), self.rule.for_models(which)
        stop = RemainingGain(tol * self.sets.totals[which], accelerated=True)
        return run(source, rule, state, max_iter=steps, stop=stop, accelerate=True).state

    def _entered(self, state: State, which: Ints, filling: State) -> Entrant:
        """From the models of some sets."""
        if len(which) < len(self.everyone):
            state, own = pick(filling, self.everyone), state
            state.objective[:] = -np.inf
            overwrite(state, which, own)
        return self.judged(state)


def _leading(entrants: list[Entrant], keep: int) -> list[Entrant]:
    """Deal each set's models out again: the sound before the unsound, then the likeliest, then the earliest."""
    if len(entrants) == 1:
        return entrants
    whole, count = join(entrants), len(entrants[0].flaws)
    order = np.lexsort((-whole.state.objective.reshape(-1, count), whole.flaws.reshape(-1, count)), axis=0)
    return [pick(whole, row) for row in order[:keep] * count + np.arange(count)]
