"""The search and the final run for a batch of data sets. Every batch of models here has one for each set."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussmix._types import Floats, Ints, Mask
from gaussmix.fitting.em.batch import Estimate, join, overwrite, pick
from gaussmix.fitting.em.loop import State, Trajectory, expect, from_partition, run
from gaussmix.fitting.em.rule import Rule
from gaussmix.fitting.em.stopping import ONE_COMPONENT, RemainingGain
from gaussmix.fitting.grouped.sets import Sets
from gaussmix.fitting.problem import Problem
from gaussmix.fitting.rules.families import Family
from gaussmix.fitting.rules.steady import Steadying
from gaussmix.fitting.search import tuning
from gaussmix.fitting.search.soundness import CollapseCheck, Flaw
from gaussmix.fitting.settings import Settings

# Starts for each component after the first. Four is one of each of the main kinds.
_STARTS = 4
# Steps, and the nats a row that may be left. All starts take the first round. Then so many times fewer go on, for
# as long as that leaves several.
_ROUNDS, _THINNING = ((6, 1e-3), (18, 1e-5), (45, 1e-5)), 4
# The final run leaves about a hundredth of a nat in a few hundred rows: a seventh of a standard error.
_FINAL_TOL = 3e-5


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
        self.everyone, self.totals = np.arange(len(sets.sizes)), np.ravel(sets.whole.survey.total)

    def best(self) -> Found:
        """The likeliest sound optimum. Where there is none, and the settings allow it, a steadied estimate."""
        problem = self.problem
        rule, check = problem.rule(self.family), problem.collapse_check(self.family)
        (leader, _), *others = self._race(rule, check)
        ended = self._converge(rule, leader.estimate, self.everyone)
        flaws = self._flaws(check, ended.state)
        for other, own_flaws in others:
            # A leader can still collapse in the final run.
            if not len(again := np.flatnonzero((flaws > 0) & (own_flaws == 0))):
                break
            tried = pick(ended, self.everyone)
            overwrite(tried, again, self._converge(rule, pick(other.estimate, again), again))
            mended = (found := self._flaws(check, tried.state)) < flaws
            overwrite(ended, mended, pick(tried, mended))
            flaws = np.minimum(flaws, found)
        best = self._found(ended, flaws, self._steadying(ended.state))
        if problem.settings.may_steady and len(unsound := np.flatnonzero(flaws)):
            rest = SetSearch(self.sets.some(unsound), self.k, self.family, problem.settings, self.seed)
            overwrite(
                best,
                unsound,
                rest.steadied()._replace(collapse=flaws[unsound], stand_ins=best.stand_ins[unsound]),
            )
        return best

    def steadied(self) -> Found:
        rule, check = self.problem.steadied_search(self.family)
        leader = self._race(rule, check)[0][0]
        steadying = self._steadying(leader)
        ended = self._converge(
            self.problem.rule(self.family, steadying=steadying), leader.estimate, self.everyone
        )
        return self._found(ended, self._flaws(check, ended.state), steadying)

    def _steadying(self, state: State) -> Steadying:
        steadying = self.sets.steadying(self.sets.scales.least_blur)._replace(weight_pull=0.0)
        return steadying._replace(target=steadying.target_for(state.moments))

    def _found(self, ended: _Ended, flaws: Ints, steadying: Steadying) -> Found:
        state = self.problem.rescored(ended.state)
        loglik = np.where(flaws == Flaw.FAILED, -np.inf, state.loglik)
        stand_ins = self.problem.stand_ins(self.family) + np.zeros(steadying.blur.shape) > 0
        estimate = state.estimate.bare()._replace(memory=np.empty((len(flaws), 0)))
        return Found(
            estimate,
            loglik,
            ended.state.loglik.copy(),
            state.log_certainty,
            flaws,
            *ended[1:],
            steadying,
            0 * flaws,
            stand_ins,
        )

    def _flaws(self, check: CollapseCheck, state: State) -> Ints:
        worst: Ints = check.flaws(state, self.problem.survey, np.full(len(self.everyone), self.k)).max(axis=1)
        return worst

    def _race(self, rule: Rule, check: CollapseCheck) -> list[tuple[State, Ints]]:
        """Each set's best few models and their flaws, the best first. Failed ones fill up a set that has fewer."""
        problem, ranked = self.problem, []
        n_starts = max(1, round(_STARTS * (self.k - 1) * problem.settings.effort))
        keep = -(-n_starts // _THINNING)
        spared = max(2 * keep, tuning.FINALISTS)
        for labels, new in self.sets.partitions(self.k, n_starts, problem.rng):
            source, own = problem.source.for_models(new), rule.for_models(new)
            entrant = expect(source, from_partition(source, own, labels, self.k))
            if n_starts > 1:
                entrant = self._advance(rule, entrant, new, *_ROUNDS[0])
            ranked.append(self._entered(check, entrant, new, ranked[0][0] if ranked else entrant))
            if len(ranked) > 2 * spared:
                ranked = _leading(ranked, spared)
        for steps, tol in _ROUNDS[1:]:
            if keep == 1:
                break
            ranked = _leading(ranked, spared)
            for place, (state, _) in enumerate(ranked[:keep]):
                if len(alive := np.flatnonzero(state.objective > -np.inf)):
                    ranked[place] = self._entered(
                        check, self._advance(rule, pick(state, alive), alive, steps, tol), alive, state
                    )
            keep = -(-keep // _THINNING)
        return _leading(ranked, spared)

    def _entered(self, check: CollapseCheck, state: State, which: Ints, filling: State) -> tuple[State, Ints]:
        """The models of some sets, as a batch in which the other sets' have failed, with their flaws."""
        if len(which) < len(self.everyone):
            state, own = pick(filling, self.everyone), state
            state.objective[:] = -np.inf
            overwrite(state, which, own)
        return state, self._flaws(check, state)

    def _advance(self, rule: Rule, state: State, which: Ints, steps: int, tol: float) -> State:
        source, stop = (
            self.problem.source.for_models(which),
            RemainingGain(tol * self.totals[which], True),
        )
        return run(source, rule.for_models(which), state, max_iter=steps, stop=stop, accelerate=True).state

    def _converge(self, rule: Rule, start: Estimate, which: Ints) -> _Ended:
        source, rule, settings = (
            self.problem.source.for_models(which),
            rule.for_models(which),
            self.problem.settings,
        )
        tol = settings.tol if settings.tol is not None else _FINAL_TOL if self.k > 1 else ONE_COMPONENT
        remaining = RemainingGain(
            tol * self.totals[which], settings.accelerate, wary=settings.tol is not None
        )
        state = expect(source, rule.adopt(start))
        steps = [(np.arange(len(which)), state.objective)]

        def stop(step: int, state: State, trajectory: Trajectory) -> Mask:
            steps.append((trajectory.models, state.objective.copy()))
            return remaining(step, state, trajectory)

        state, n_iter, converged = run(
            source, rule, state, max_iter=settings.max_iter, stop=stop, accelerate=settings.accelerate
        )
        ends = np.cumsum(n_iter + 1)
        firsts, objectives = ends - n_iter - 1, np.empty(ends[-1])
        for step, (models, objective) in enumerate(steps):
            objectives[firsts[models] + step] = objective
        histories = (objectives[first:end] for first, end in zip(firsts.tolist(), ends.tolist(), strict=True))
        return _Ended(state, converged, n_iter, np.fromiter(histories, object, len(which)))


def _leading(ranked: list[tuple[State, Ints]], keep: int) -> list[tuple[State, Ints]]:
    """Deal each set's models out again: the sound before the unsound, then the likeliest, then the earliest."""
    if len(ranked) == 1:
        return ranked
    states, flaws = join([state for state, _ in ranked]), np.array([flaws for _, flaws in ranked])
    order = np.lexsort((-states.objective.reshape(flaws.shape), flaws), axis=0)[:keep]
    return [
        (pick(states, row), flaws.ravel()[row]) for row in order * flaws.shape[1] + np.arange(flaws.shape[1])
    ]
