"""The final run: one model on all the rows, until it converges."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gaussmix._types import Mask
from gaussmix.backends.native import SINGULAR
from gaussmix.engine.loop import State, Trajectory, expect, run
from gaussmix.engine.rules.families import Family
from gaussmix.engine.rules.robust_options import NOISE_REMEDY
from gaussmix.engine.rules.steady import Steadying
from gaussmix.engine.shortcuts import run_with_shortcuts
from gaussmix.engine.stopping import RemainingGain, default_tolerance
from gaussmix.engine.strides import Strides
from gaussmix.errors import InputError
from gaussmix.search import tuning
from gaussmix.search.finalists import Start
from gaussmix.search.problem import Problem
from gaussmix.search.settings import Settings
from gaussmix.search.steadying import settle
from gaussmix.sources.corrected import CORRECTABLE
from gaussmix.sources.shortlisted import shortlisted
from gaussmix.stats import ERRORS

# Told of each step, from step 0.
Watch = Callable[[int, State, Start], None]


class Run(NamedTuple):
    """How the final run ended.

    Attributes:
        history: Its objective at the start and after each step.
        collapsed: Where plain EM had got to, if that was unsound and this run is a steadied one.
        from_init: Whether the caller gave the start.
        set_aside: By how many nats the search knows another sound optimum to be likelier.
        searched: The starts and moves that the search ran, and their steps in all.
    """

    state: State
    converged: bool
    history: list[float]
    start: Start
    collapsed: State | None = None
    from_init: bool = False
    set_aside: float = 0.0
    searched: tuple[int, int] = (0, 0)

    def require_success(self, settings: Settings) -> None:
        if self.state.objective[0] > -np.inf:
            return
        when = f"after step {len(self.history) - 1}" if len(self.history) > 1 else "at the start"
        if not (singular := self.state.estimate.status[0] == SINGULAR).any():
            if settings.noise:
                raise InputError(f"The noise takes every row {when}.", NOISE_REMEDY)
            raise ValueError(
                f"The log-likelihood overflowed {when}. Check the data and init for extreme values."
            )
        whose = f"of component {singular.argmax()}" if len(singular) > 1 else "of the model"
        raise InputError(
            f"The covariance {whose} is singular {when}: its rows are too few, or lie in a plane.",
            "Set {reg}, or use fewer components."
            if settings.reg is None
            else "Leave {reg} at its default or raise it, or use fewer components.",
        )


class FinalRuns(NamedTuple):
    """Runs of one family. ``steps_taken`` by an earlier call count towards ``max_iter``."""

    problem: Problem
    family: Family
    watch: Watch | None = None
    steps_taken: int = 0

    def converge(self, start: Start, *, while_sound: bool = False) -> Run:
        problem, family, watch, steps_taken = self
        settings, survey, k = problem.settings, problem.survey, start.estimate.weights.shape[1]
        rule, tol = problem.rule(family, start.least_weight, start.steadying), settings.tol
        if tol is None:
            work = rule.pass_work(survey.n_rows, problem.d, k)
            # With errors the last digits take thousands of steps, however cheap each may be.
            work = np.inf if ERRORS in problem.source.fields else work
            tol = default_tolerance(survey.n_rows, work, rule.n_parameters(k, problem.d), k)
        remaining = RemainingGain(tol * survey.total, settings.accelerate, wary=settings.tol is not None)
        source, steps = problem.source, max(settings.max_iter - steps_taken, 0)
        if may_cut := settings.accelerate and steps > 1:
            source = shortlisted(source, start.estimate.components, rule.form)
        state, history = expect(source, rule.adopt(start.estimate)), []

        def record(step: int, state: State) -> None:
            history.append(float(state.objective[0]))
            if watch and history[-1] > -np.inf:
                watch(steps_taken + step, state, start)

        def stop(step: int, state: State, trajectory: Trajectory) -> Mask:
            record(step, state)
            # Checks at steps 1, 2, 4 and so on cost little, and waste at most as many steps as were needed.
            collapsed = while_sound and step.bit_count() == 1 and self.flaw(state) > 0
            return remaining(step, state, trajectory) | collapsed

        def strides() -> Strides | None:
            pool = problem.pool_for(family, k) if set(state.moments.extras) <= CORRECTABLE else None
            return Strides(problem.source, pool, rule, remaining, k) if pool else None

        record(0, state)
        steps = steps if history[0] > -np.inf else 0
        if may_cut and steps:
            outcome = run_with_shortcuts(source, rule, state, steps, stop, strides)
        else:
            outcome = run(source, rule, state, max_iter=steps, stop=stop, accelerate=settings.accelerate)
        return Run(outcome.state, bool(outcome.converged[0]), history, start)

    def flaw(self, state: State) -> int:
        return self.problem.collapse_check(self.family).worst(state, self.problem.survey)

    def first_sound(self, starts: list[Start]) -> Run:
        """A start can still collapse in the final run, and the next is then tried."""
        runs = []
        for start in starts:
            runs.append(ran := self.converge(start))
            if len(starts) == 1 or not self.flaw(ran.state):
                return ran
        return max(runs, key=lambda ran: ran.history[-1] > -np.inf)

    def near(self, winner: State) -> Run:
        """The plain optimum that EM reaches from a steadied one. If that is unsound, a steadied estimate."""
        plain = self.converge(Start(winner.estimate), while_sound=True)
        if not self.flaw(plain.state) or not self.problem.settings.may_steady:
            return plain
        return self.steadied(winner)._replace(collapsed=plain.state)

    def steadied(self, winner: State) -> Run:
        """Blur only the columns that have collapsed, which distorts least, unless the clusters then slide away."""
        problem, sample, runs = self.problem, self.problem.sample, []

        def converge(steadying: Steadying, start: State) -> State:
            # A prior pulls by itself.
            steadying = Steadying(steadying.blur) if problem.settings.prior else steadying
            runs.append(self.converge(Start(start.estimate, steadying=steadying)))
            return runs[-1].state

        state = settle(sample, problem.survey, winner, converge)[1]
        kept = sample.labels(state.estimate.components) == sample.labels(winner.estimate.components)
        if kept.mean() < tuning.SAME_CLUSTERS:
            settle(sample, problem.survey, winner, converge, sample.scales.blur)
        return runs[-1]
