"""The final run: each table's winner on all its rows, until it converges."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussmix._types import Ints, Mask
from gaussmix.backends.native import SINGULAR
from gaussmix.engine.batch import Estimate, pick
from gaussmix.engine.loop import RemainingGain, State, default_tolerance, run
from gaussmix.engine.rule import Rule
from gaussmix.engine.rules.robust import NOISE_REMEDY
from gaussmix.engine.rules.steady import Steadying
from gaussmix.engine.single import run_single
from gaussmix.errors import InputError, Note
from gaussmix.models.joins import Joins
from gaussmix.search.problem import Problem
from gaussmix.search.settings import Settings
from gaussmix.sources.base import RangeSource
from gaussmix.stats import ERRORS


class Start(NamedTuple):
    """A model for each table, with the steadying of its run if it has any, and the floor under its weights."""

    estimate: Estimate
    steadying: Steadying | None = None
    least_weight: float = 0.0


# Told of each step, from step 0.
Watch = Callable[[int, State, Start], None]


class Run(NamedTuple):
    """How the final run of a lone table ended.

    Attributes:
        history: Its objective at the start and after each step.
        collapsed: Where plain EM had got to, if that was unsound and this run is a steadied one.
        from_init: Whether the caller gave the start.
        searched: The starts and moves that the search ran, and their steps in all.
        joins, note: Under ``shape="any"``, the clusters of the components, and which kind of clusters was taken.
        is_sound: Whether it has been checked already, and has no flaw.
    """

    state: State
    converged: bool
    history: list[float]
    start: Start
    collapsed: State | None = None
    from_init: bool = False
    searched: tuple[int, int] = (0, 0)
    joins: Joins | None = None
    note: Note | None = None
    is_sound: bool = False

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


class Runs(NamedTuple):
    """As ``Run``, for some of a problem's tables, of which all are steadied or none.

    Attributes:
        tables: (m,). Which they are.
        history: (m,) objects.
        flaws: (m,). The worst flaw of the plain run.
    """

    tables: Ints
    state: State
    converged: Mask
    history: NDArray[Any]
    start: Start
    flaws: Ints
    collapsed: State | None = None

    def lone(self) -> Run:
        ran = Run(self.state, bool(self.converged[0]), list(self.history[0]), self.start, self.collapsed)
        return ran._replace(is_sound=self.start.steadying is None and not self.flaws[0])

    def where(self, wanted: Mask) -> list[Runs]:
        return [self] if wanted.all() else [pick(self, wanted)] if wanted.any() else []


class FinalRuns(NamedTuple):
    """``steps_taken`` by an earlier call count towards ``max_iter``."""

    problem: Problem
    watch: Watch | None = None
    steps_taken: int = 0

    def of(self, tables: Ints) -> FinalRuns:
        return self._replace(problem=self.problem.of(tables))

    def stopping(self, rule: Rule, k: int) -> RemainingGain:
        problem, settings = self.problem, self.problem.settings
        n: Any = np.squeeze(problem.survey.n_rows)[()]
        if (tol := settings.tol) is None:
            # With errors the last digits take thousands of steps, however cheap each may be.
            work = np.inf if ERRORS in problem.source.fields else rule.pass_work(n, problem.d, k)
            tol = default_tolerance(n, work, rule.n_parameters(k, problem.d), k)
        return RemainingGain(tol * np.squeeze(problem.survey.total), wary=True)

    def converge(self, start: Start, *, while_sound: bool = False, is_near: bool = False) -> Run:
        """For a lone table."""
        problem, watch, steps_taken = self
        settings, k = problem.settings, start.estimate.weights.shape[1]
        rule = problem.rule(start.steadying, least_weight=start.least_weight)

        def heard(step: int, state: State) -> bool:
            if watch:
                watch(steps_taken + step, state, start)
            # Checks at steps 1, 2, 4 and so on cost little, and waste at most as many steps as were needed.
            return while_sound and step.bit_count() == 1 and problem.check.worst(state, problem.survey) > 0

        ran = run_single(
            problem.source,
            rule,
            rule.adopt(start.estimate),
            max_iter=max(settings.max_iter - steps_taken, 0),
            stop=self.stopping(rule, k),
            accelerate=settings.accelerate,
            watch=heard if watch or while_sound else None,
            pool=lambda: problem.pool(k, small=True),
            is_near=is_near,
        )
        return Run(ran.state, bool(ran.converged[0]), ran.history[0].tolist(), start)

    def converge_all(self, start: Start, *, while_sound: bool = False) -> Runs:
        """Only a plain run is checked for flaws."""
        problem, settings, (m, k) = self.problem, self.problem.settings, start.estimate.weights.shape
        histories: Any
        if isinstance(problem.source, RangeSource):
            rule = problem.rule(start.steadying, least_weight=start.least_weight)
            first, stop, steps = rule.adopt(start.estimate), self.stopping(rule, k), settings.max_iter
            ran = run(problem.source, rule, first, max_iter=steps, stop=stop, accelerate=settings.accelerate)
            state, converged = ran.state, ran.converged
            histories = (own[: n + 1].copy() for own, n in zip(ran.history, ran.n_iter.tolist(), strict=True))
        else:
            # A collapse is worth stopping early on many rows, and where too few make it certain.
            watched = not problem.sample.is_all or problem.sample.is_scarce(problem.form)
            lone = self.converge(start, while_sound=while_sound and watched, is_near=True)
            state, converged, histories = lone.state, np.array([lone.converged]), [lone.history]
        flaws = np.zeros(m, np.intp)
        if start.steadying is None:
            flaws = problem.check.flaws(state, problem.survey).max(axis=1)
        return Runs(np.arange(m), state, converged, np.fromiter(histories, object, m), start, flaws)
