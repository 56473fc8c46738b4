"""The final run: each table's winner on all its rows, until it converges."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends.native import SINGULAR
from gaussmix.engine.batch import Estimate, overwrite, pick
from gaussmix.engine.loop import RemainingGain, State, default_tolerance, run
from gaussmix.engine.rule import Rule
from gaussmix.engine.rules.robust import NOISE_REMEDY
from gaussmix.engine.rules.steady import Steadying
from gaussmix.engine.single import run_single
from gaussmix.errors import InputError, Note
from gaussmix.models.joins import Joins
from gaussmix.search.problem import Problem
from gaussmix.search.settings import Settings
from gaussmix.search.steadying import settle
from gaussmix.search.tables import Tables
from gaussmix.stats import ERRORS

# A lighter steadying has kept the search's clusters if it leaves this share of the rows in them.
_SAME_CLUSTERS = 0.9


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
        allowed = tol * np.squeeze(problem.survey.total)
        return RemainingGain(allowed, wary=True)

    def converge(self, start: Start, *, while_sound: bool = False, is_near: bool = False) -> Run:
        """For a lone table."""
        problem, watch, steps_taken = self
        settings, k = problem.settings, start.estimate.weights.shape[1]
        rule = problem.rule(start.steadying, least_weight=start.least_weight)

        def heard(step: int, state: State) -> bool:
            if watch:
                watch(steps_taken + step, state, start)
            # Checks at steps 1, 2, 4 and so on cost little, and waste at most as many steps as were needed.
            return while_sound and step.bit_count() == 1 and self.flaw(state) > 0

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

    def flaw(self, state: State) -> int:
        return self.problem.check.worst(state, self.problem.survey)

    def converge_all(self, start: Start, *, while_sound: bool = False) -> Runs:
        """Only a plain run is checked for flaws."""
        problem, settings, (m, k) = self.problem, self.problem.settings, start.estimate.weights.shape
        histories: Any
        if isinstance(problem.sample, Tables):
            rule = problem.rule(start.steadying, least_weight=start.least_weight)
            first, stop = rule.adopt(start.estimate), self.stopping(rule, k)
            ran = run(
                problem.source,
                rule,
                first,
                max_iter=settings.max_iter,
                stop=stop,
                accelerate=settings.accelerate,
            )
            state, converged = ran.state, ran.converged
            histories = (
                own[: steps + 1].copy() for own, steps in zip(ran.history, ran.n_iter.tolist(), strict=True)
            )
        else:
            # A collapse is worth stopping early on many rows, and where too few make it certain.
            watched = not problem.sample.is_all or problem.sample.is_scarce(problem.form)
            lone = self.converge(start, while_sound=while_sound and watched, is_near=True)
            state, converged, histories = lone.state, np.array([lone.converged]), [lone.history]
        flaws = np.zeros(m, np.intp)
        if start.steadying is None:
            flaws = problem.check.flaws(state, problem.survey).max(axis=1)
        return Runs(np.arange(m), state, converged, np.fromiter(histories, object, m), start, flaws)

    def near(self, winners: State) -> list[Runs]:
        """The plain optimum that EM reaches from each steadied one. Where that is unsound, a steadied estimate."""
        plain = self.converge_all(Start(winners.estimate), while_sound=True)
        if not (unsound := plain.flaws > 0).any() or not self.problem.settings.may_steady:
            return [plain]
        (lost,) = plain.where(unsound)
        steadied = self.of(lost.tables).steadied(pick(winners, unsound))
        return [
            *plain.where(~unsound),
            steadied._replace(tables=lost.tables, flaws=lost.flaws, collapsed=lost.state),
        ]

    def steadied(self, winners: State) -> Runs:
        """Blur only the columns that have collapsed, which distorts least, unless the clusters then slide away."""
        sample, runs = self.problem.sample, self._settled(winners, 0.0)
        positions, owners = sample.members()
        moved = sample.labels(runs.state.estimate.components) != sample.labels(winners.estimate.components)
        slid = np.bincount(owners, moved[positions]) > (1 - _SAME_CLUSTERS) * np.bincount(owners)
        if slid.all():
            return self._settled(winners, sample.scales.blur)
        if slid.any():
            final = self.of(tables := np.flatnonzero(slid))
            again = final._settled(pick(winners, slid), final.problem.sample.scales.blur)
            overwrite(runs, slid, again._replace(tables=tables))
        return runs

    def _settled(self, winners: State, least_blur: Floats | float) -> Runs:
        def converge(steadying: Steadying, start: State, tables: Ints) -> Runs:
            # A prior pulls by itself.
            steadying = Steadying(steadying.blur) if self.problem.settings.prior else steadying
            return self.of(tables).converge_all(Start(start.estimate, steadying))._replace(tables=tables)

        return settle(self.problem.sample, self.problem.survey, winners, converge, least_blur)
