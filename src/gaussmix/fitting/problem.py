"""Data and settings together: the rule that they imply, the final run, and its result."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gaussmix._types import Ints, Mask, Names
from gaussmix.backends.native import NativeBackend
from gaussmix.covariance import Form
from gaussmix.errors import require_memory
from gaussmix.fitting import remarks
from gaussmix.fitting.em.batch import Estimate
from gaussmix.fitting.em.loop import State, Trajectory, expect, run
from gaussmix.fitting.em.rule import Rule
from gaussmix.fitting.em.stopping import RemainingGain, default_tolerance
from gaussmix.fitting.result import Fit
from gaussmix.fitting.rules.families import Family
from gaussmix.fitting.rules.likelihood import MaximumLikelihood, Regulariser
from gaussmix.fitting.rules.prior import Conjugate
from gaussmix.fitting.search.race import sample_size
from gaussmix.fitting.search.sample import Sample
from gaussmix.fitting.search.soundness import CollapseCheck
from gaussmix.fitting.settings import Settings
from gaussmix.sources.base import Source

# The loop and its leaps hold about this many copies of each covariance.
_COPIES = 16
_LARGER_SAMPLE_CELLS = 2**20

# Told of each step of the final run, from step 0.
Watch = Callable[[int, State], None]


class Start(NamedTuple):
    """A batch of one for the final run, and the floor under its weights."""

    estimate: Estimate
    least_weight: float = 0.0


class Run(NamedTuple):
    """How the final run ended. ``history`` is its objective at the start and after each step."""

    state: State
    converged: bool
    history: list[float]
    least_weight: float


class Problem:
    """``k`` and ``form`` are the most components and the most general covariances that will be fitted."""

    def __init__(
        self, source: Source, settings: Settings, k: int, form: Form, rng: np.random.Generator
    ) -> None:
        self.source, self.settings, self.k, self.form, self.rng = source, settings, k, form, rng
        self.survey, self.backend = source.survey, NativeBackend(settings.threads)
        self.d = d = len(self.survey.mean)
        self.names: Names = source.names
        require_room(k, d, form)

    def reweighted(self, source: Source) -> Problem:
        """The same rows under other weights. The floor and the prior stay as they are."""
        other = Problem(source, self.settings, self.k, self.form, self.rng)
        other.sample = self.sample
        return other

    @cached_property
    def sample(self) -> Sample:
        return Sample(
            self.source, sample_size(self.d, self.k, self.form, self.settings.effort), self.rng, self.backend
        )

    @cached_property
    def larger_sample(self) -> Source | None:
        """A step between the sample and all the rows, where those are far apart."""
        size = min(self.survey.n_rows // 8, _LARGER_SAMPLE_CELLS // self.d)
        return (
            Sample(self.source, size, self.rng, self.backend).source
            if size > 2.5 * len(self.sample.rows)
            else None
        )

    @cached_property
    def _regulariser(self) -> Regulariser:
        if self.settings.reg is None:
            return Regulariser(0.0, self.sample.floor, self.backend)
        return Regulariser.adding(float(self.settings.reg), self.d, self.backend)

    def rule(self, family: Family, least_weight: float = 0.0) -> Rule:
        settings = self.settings
        if settings.method == "variational":
            from gaussmix.fitting.rules.variational import variational_rule

            if settings.holds_values:
                raise ValueError("fixed does not go with method='variational'. Leave one of them out.")
            return variational_rule(family, self._regulariser, self.sample, self.k, settings.prior)
        prior = None
        if settings.prior is not None:
            prior = Conjugate.resolve(
                settings.prior, self.sample.whole.survey.mean, self.sample.overall(family.form).covs
            )
        return MaximumLikelihood(family, self._regulariser, prior, settings.fixed, least_weight)

    def collapse_check(self, family: Family) -> CollapseCheck:
        settings = self.settings
        if settings.method == "variational":
            return CollapseCheck(self.sample, 0)
        # A prior or a held covariance needs no rows to stand on.
        supported = settings.prior is not None or settings.fixed.covs is not None
        return CollapseCheck(self.sample, 1 if supported else family.fewest_rows(self.d))

    def n_parameters(self, family: Family, k: int) -> int:
        counts = (k - 1, k * self.d, family.n_parameters(k, self.d))
        return sum(count for count, held in zip(counts, self.settings.fixed, strict=True) if held is None)

    def converge(
        self,
        family: Family,
        start: Start,
        steps_taken: int = 0,
        watch: Watch | None = None,
    ) -> Run:
        """The final run of a batch of one on all rows."""
        settings, k = self.settings, start.estimate.weights.shape[1]
        tol = settings.tol
        if tol is None:
            work = family.form.pass_work(self.survey.n_rows, self.d, k)
            # One component has one optimum, which gaps only delay.
            tol = (
                1e-14 if k == 1 else default_tolerance(self.survey.n_rows, work, self.n_parameters(family, k))
            )
        remaining = RemainingGain(tol * self.survey.total, settings.accelerate, wary=settings.tol is not None)
        state = expect(self.source, start.estimate)
        history: list[float] = []

        def record(step: int, state: State) -> None:
            history.append(float(state.objective[0]))
            if watch and history[-1] > -np.inf:
                watch(steps_taken + step, state)

        def stop(step: int, state: State, trajectory: Trajectory) -> Mask:
            record(step, state)
            return remaining(step, state, trajectory)

        record(0, state)
        steps = max(settings.max_iter - steps_taken, 0) if history[0] > -np.inf else 0
        rule = self.rule(family, start.least_weight)
        outcome = run(self.source, rule, state, max_iter=steps, stop=stop, accelerate=settings.accelerate)
        return Run(outcome.state, bool(outcome.converged[0]), history, start.least_weight)

    def first_sound(
        self, family: Family, starts: list[Start], steps_taken: int = 0, watch: Watch | None = None
    ) -> Run:
        """A start can still collapse in the final run, and the next is then tried."""
        collapse_check, runs = self.collapse_check(family), []
        for start in starts:
            runs.append(ran := self.converge(family, start, steps_taken, watch))
            if (
                len(starts) == 1
                or not collapse_check.flaws(
                    ran.state, self.survey, np.array([ran.state.estimate.weights.size])
                ).any()
            ):
                return ran
        return max(runs, key=lambda ran: ran.history[-1] > -np.inf)

    def result(self, name: str, ran: Run, order: Ints) -> Fit:
        state, history, survey = ran.state, ran.history, self.survey
        if state.objective[0] == -np.inf:
            raise remarks.failure(state, len(history) - 1)
        model = state.estimate.mixture(order, self.names)
        if self.settings.method != "em":
            state = expect(self.source, Estimate.of(model, Form.DIAGONAL))
        flat = remarks.flat_columns(self.sample, state, self.names) if self.settings.reg is None else ()
        return Fit(
            model=model,
            covariance=name,
            n_rows=survey.n_rows,
            n_missing=survey.n_missing,
            loglik=float(state.loglik[0]),
            n_parameters=self.n_parameters(Family.named(name, self.d), len(order)),
            n_iter=len(history) - 1,
            converged=ran.converged,
            history=np.array(history),
            notes=self.source.notes + flat + remarks.held_weights(model, ran.least_weight),
            _total=survey.total,
            _centre=survey.mean,
            _log_certainty=float(state.log_certainty[0]),
            _settings=self.settings,
        )


def require_room(k: int, d: int, form: Form) -> None:
    require_memory(
        8.0 * _COPIES * max(math.prod(form.shape(k, d)), k * d),
        f"Fitting {k:,} components in {d:,} columns",
        "Use fewer columns or components"
        + ("." if form is Form.DIAGONAL else ", or diagonal covariances (diag)."),
    )


def heaviest_first(state: State) -> Ints:
    return np.argsort(-state.estimate.weights[0], kind="stable")
