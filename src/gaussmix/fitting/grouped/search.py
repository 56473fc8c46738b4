"""From a race to the final run of each set of a batch, and to a steadied estimate where that is called for."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussmix._types import Floats, Ints, Mask
from gaussmix.engine.batch import Estimate, overwrite, pick
from gaussmix.engine.loop import State, Trajectory, expect, run
from gaussmix.engine.rule import Rule
from gaussmix.engine.rules.families import Family
from gaussmix.engine.rules.steady import Steadying
from gaussmix.engine.stopping import ONE_COMPONENT, RemainingGain
from gaussmix.fitting.grouped.race import Entrant, SetRace
from gaussmix.fitting.grouped.sets import Sets
from gaussmix.progress import silent
from gaussmix.search import tuning
from gaussmix.search.choosing import best_run
from gaussmix.search.final import FinalRuns
from gaussmix.search.problem import Problem
from gaussmix.search.settings import Settings
from gaussmix.search.soundness import Flaw
from gaussmix.search.starts import Starts
from gaussmix.search.steadying import settle
from gaussmix.sources.memory import ArraySource

# A set of so many rows is a batch by itself, and gets a single fit's search, which is quicker on its sample.
LARGE_SET = 100_000
# The final run leaves about a fiftieth of a nat in 200 rows, which is a fifth of a standard error.
_FINAL_TOL = 1e-4


class Found(NamedTuple):
    """The best model of each set.

    Attributes:
        loglik: (m,). −inf where it failed.
        merit: (m,). That of rows blurred as the rule blurs them, to which tied values add nothing.
        flaw: (m,). Its worst ``Flaw``. A steadied estimate is judged only by its rows.
        history: (m,) objects. The objective at the start of its final run, and after each step.
        steadying: What steadied it, where ``collapse`` is not 0.
        collapse: (m,). The flaw of the best plain optimum, where a steadied estimate stands in for that.
        stand_ins: (m, 1, d). Which columns have no variance of their own.
    """

    estimate: Estimate
    loglik: Floats
    merit: Floats
    log_certainty: Floats
    flaw: Ints
    converged: Mask
    n_iter: Ints
    history: NDArray[Any]
    steadying: Steadying
    collapse: Ints
    stand_ins: Mask


class _Ended(NamedTuple):
    state: State
    converged: Mask
    n_iter: Ints
    history: NDArray[Any]


class SetSearch:
    def __init__(self, sets: Sets, k: int, family: Family, settings: Settings, seed: int) -> None:
        # Further sweeps of an M-step would go on until every set had settled, and so tie the sets together.
        self.sets, self.k, self.family, self.seed = sets, k, replace(family, sweeps=1), seed
        self.problem = Problem(sets.whole, settings, k, family.form, np.random.default_rng([seed, k]))
        self.problem.sample = sets
        self.plain = SetRace(
            sets, k, self.problem.rule(self.family), self.problem.collapse_check(self.family)
        )

    def best(self) -> Found:
        """The likeliest sound optimum, unless the settings allow a steadied estimate and that is clearly better."""
        settings, start = self.problem.settings, self._start_if_large()
        best = self._first_sound(self._entrants(self.plain, start))
        # Where the true clusters are thin or tied, the sound optima are those that miss them.
        margin = tuning.CLEARLY_LIKELIER * np.ravel(self.problem.survey.row_weight)
        to_beat = np.where(best.flaw > 0, -np.inf, best.merit + margin)
        if settings.may_steady and len(doubted := np.flatnonzero(self.plain.unsound >= to_beat)):
            again = SetSearch(self.sets.some(doubted), self.k, self.family, settings, self.seed)
            other = again.near_steadied(start)
            wins = (best.flaw[doubted] > 0) | ((other.flaw == 0) & (other.merit > to_beat[doubted]))
            overwrite(best, doubted[wins], pick(other, wins))
        return best

    def near_steadied(self, start: Estimate | None) -> Found:
        """The plain optimum that EM reaches from the steadied race's winner, or if that is unsound, a steadied one."""
        race = SetRace(self.sets, self.k, *self.problem.steadied_search(self.family))
        winner = self._entrants(race, start)[0]
        near = self._first_sound([winner])
        if len(unsound := np.flatnonzero(near.flaw)):

            def converge(steadying: Steadying, start: State) -> _Ended:
                rule = self.problem.rule(self.family, steadying=steadying)
                return self._converge(rule, start.estimate, race.everyone)

            steadying, state = settle(
                self.sets, self.problem.survey, winner.state, lambda *a: converge(*a).state
            )
            ended = converge(steadying, state)
            steadied = self._found(ended, race.judged(ended.state).flaws, steadying)
            overwrite(near, unsound, pick(steadied._replace(collapse=near.flaw), unsound))
        return near

    def _start_if_large(self) -> Estimate | None:
        if self.sets.sizes[0] < LARGE_SET or self.k == 1:
            return None
        source, settings = ArraySource(self.sets.block, None, self.sets.whole.backend), self.problem.settings
        single = Problem(source, settings, self.k, self.family.form, self.problem.rng)
        final, starts = FinalRuns(single, self.family), Starts(single.sample, [self.k], single.rng)
        return best_run(final, starts, self.k, settings.effort, (), silent, noting=False).state.estimate

    def _entrants(self, race: SetRace, start: Estimate | None) -> list[Entrant]:
        if start is None:
            return race.run(self.problem.settings.effort, self.problem.rng)
        return [race.judged(expect(self.sets.whole, start.bare()))]

    def _first_sound(self, entrants: list[Entrant]) -> Found:
        """A leader can still collapse in the final run, and the next is then tried."""
        race, everyone = self.plain, self.plain.everyone
        ended = self._converge(race.rule, entrants[0].state.estimate, everyone)
        flaws = race.judged(ended.state).flaws
        for other in entrants[1:]:
            if not len(again := np.flatnonzero((flaws > 0) & (other.flaws == 0))):
                break
            tried = pick(ended, everyone)
            overwrite(tried, again, self._converge(race.rule, pick(other.state.estimate, again), again))
            mended = (found := race.judged(tried.state).flaws) < flaws
            overwrite(ended, mended, pick(tried, mended))
            flaws = np.minimum(flaws, found)
        return self._found(ended, flaws, self._steadying(ended.state))

    def _steadying(self, state: State) -> Steadying:
        steadying = self.sets.steadying(self.sets.scales.least_blur)._replace(weight_pull=0.0)
        return steadying._replace(target=np.zeros(state.moments.covs.shape))

    def _found(self, ended: _Ended, flaws: Ints, steadying: Steadying) -> Found:
        state = self.problem.rescored(ended.state)
        return Found(
            estimate=state.estimate.bare()._replace(memory=np.empty((len(flaws), 0))),
            loglik=np.where(flaws == Flaw.FAILED, -np.inf, state.loglik),
            merit=np.where(flaws == Flaw.FAILED, -np.inf, ended.state.loglik),
            log_certainty=state.log_certainty,
            flaw=flaws,
            converged=ended.converged,
            n_iter=ended.n_iter,
            history=ended.history,
            steadying=steadying,
            collapse=np.zeros_like(flaws),
            stand_ins=self.problem.stand_ins(self.family) > np.zeros(steadying.blur.shape),
        )

    def _converge(self, rule: Rule, start: Estimate, which: Ints) -> _Ended:
        source, rule = self.sets.whole.for_models(which), rule.for_models(which)
        settings, usual = self.problem.settings, _FINAL_TOL if self.k > 1 else ONE_COMPONENT
        allowed = (usual if settings.tol is None else settings.tol) * self.sets.totals[which]
        remaining = RemainingGain(allowed, settings.accelerate, wary=settings.tol is not None)
        state = expect(source, rule.adopt(start))
        steps: list[tuple[Ints, Floats]] = [(np.arange(len(which)), state.objective)]

        def stop(step: int, state: State, trajectory: Trajectory) -> Mask:
            steps.append((trajectory.models, state.objective.copy()))
            return remaining(step, state, trajectory)

        state, n_iter, converged, _ = run(
            source, rule, state, max_iter=settings.max_iter, stop=stop, accelerate=settings.accelerate
        )
        ends = np.cumsum(n_iter + 1)
        firsts, objectives = ends - n_iter - 1, np.empty(ends[-1])
        for step, (models, objective) in enumerate(steps):
            objectives[firsts[models] + step] = objective
        histories = (objectives[first:end] for first, end in zip(firsts.tolist(), ends.tolist(), strict=True))
        return _Ended(state, converged, n_iter, np.fromiter(histories, object, len(which)))
