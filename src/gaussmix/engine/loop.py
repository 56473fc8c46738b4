"""The EM loop, which runs in ``native/em``. It takes a batch of models, and never sees a row."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends.native import NativeBackend
from gaussmix.covariance import Form
from gaussmix.engine.batch import Estimate
from gaussmix.engine.batch import State as State
from gaussmix.engine.rule import Rule, Stages
from gaussmix.sources.base import ArraySource, RangeSource, Source
from gaussmix.sources.designs import terms_of
from gaussmix.stats import (
    BOUNDS,
    ERRORS,
    GATE,
    LEVELS,
    LOADINGS,
    NOISE,
    SLOPES,
    TAILS,
    Components,
    Moments,
    Request,
    Stats,
)

# Gains a row. Up to this many rows and multiply-adds a pass, the last digits cost milliseconds.
_EXACT, _FEW_ROWS, _LITTLE_WORK = 1e-10, 500, 3e6
# Beyond that, a fit may leave these nats a parameter, and no more than these a row.
_NATS_A_PARAMETER, _LOOSEST = 0.1, 3e-3
# One component has one optimum, which gaps only delay.
ONE_COMPONENT = 1e-14
# The first loadings take so many passes, beside noise with this share of each standard deviation.
_POWER_STEPS, _FIRST_NOISE = 3, 0.5
# Gaps settle at their part's mean and variance in so many passes.
_FILLING_STEPS = 4
# From so many columns, a diagonal pass that finds the means costs less than the risk of a second whole one.
_MANY_COLUMNS = 16
_KERNEL_EXTRAS = frozenset([GATE, LEVELS, NOISE, TAILS])

# Told of each step, with the models that are still running. True ends their runs, as converged.
Watch = Callable[[int, State], bool | None]


def default_tolerance(n_rows: Any, work: Any, n_parameters: Any, k: Any) -> Any:
    """The gain a row that may be left, where the caller has not said. ``work`` is a pass's multiply-adds.

    Small fits are cheap, and are taken to their last digits. In a large one, chance alone is worth half
    a nat for each parameter, and the last fifth of that costs most of the passes.
    """
    loosest = np.minimum(_NATS_A_PARAMETER * n_parameters / n_rows, _LOOSEST)
    size = np.maximum(np.minimum((work / _LITTLE_WORK) ** 3, (n_rows / _FEW_ROWS) ** 4), 1)
    return np.where(k == 1, ONE_COMPONENT, np.minimum(_EXACT * size, loosest))[()]


class RemainingGain(NamedTuple):
    """A run has converged once the gains still to come are below ``allowed`` nats, which may be (m,).

    A quick part of the convergence can hide a slow one. ``wary`` assumes that it does. 0 nats take every step.
    """

    allowed: float | Floats
    wary: bool = False


_NEVER = RemainingGain(0.0)


class Outcome(NamedTuple):
    """``history`` is (m, most steps + 1): the objective at the start and after each step, and then NaN."""

    state: State
    converged: Mask
    history: Floats

    @property
    def n_iter(self) -> Ints:
        steps: Ints = (self.history[:, 1:] == self.history[:, 1:]).sum(axis=1)
        return steps


def run(
    source: Source,
    rule: Rule,
    start: State | Estimate | Moments,
    *,
    max_iter: int,
    stop: RemainingGain = _NEVER,
    accelerate: bool,
    watch: Watch | None = None,
) -> Outcome:
    """Step each model until it converges, fails or has taken ``max_iter`` steps of one pass each.

    With rows in memory, a rule that is all data and no ``watch``, each model runs to its end on one thread.
    Otherwise the models go in step, and Python is called once a step for whichever of those it has to do.
    """
    stages, first = rule.stages, start.estimate if isinstance(start, State) else start
    rows = _rows(source, first, in_kernel=not rule.rank)
    loop = _backend(source, stages).loop(_work(source, first))
    state, converged, history = loop.run(
        rows, stages, start, max_iter, stop.allowed, accelerate, stop.wary, watch
    )
    return Outcome(state, converged.view(bool), history)


def expect(source: Source, estimate: Estimate) -> State:
    """The E-step: one pass, and a second where a mean moved so far that the sums cancelled."""
    loop = _backend(source, {}).loop(_work(source, estimate))
    state: State = loop.run(_rows(source, estimate), {}, estimate, 0, 0.0, False, False, None)[0]
    return state


def _work(source: Source, first: Estimate | Moments) -> int:
    """Enough to tell whether threads could pay."""
    rows = len(source.rows) if isinstance(source, ArraySource | RangeSource) else first.means.shape[2]
    return rows * max(first.covs.size, len(first.covs))


def _backend(source: Source, stages: Stages) -> NativeBackend:
    backend = getattr(source, "backend", None)
    return backend if isinstance(backend, NativeBackend) else stages.get("backend") or NativeBackend(1)


def _rows(source: Source, first: Estimate | Moments, *, in_kernel: bool = True) -> Any:
    """The rows themselves where the loop can read them, and else a function that takes a pass."""
    if (
        in_kernel
        and isinstance(source, ArraySource | RangeSource)
        and isinstance(source.backend, NativeBackend)
        and first.extras.keys() <= _KERNEL_EXTRAS
        and (fields := source.backend.in_float64(source.rows, first.means.shape[1]))
    ):
        return fields, source.ranges if isinstance(source, RangeSource) else None
    return partial(_summarize, source, None)


def _summarize(
    source: Source, labels: Ints | None, models: Ints | None, components: Components, centres: Floats | None
) -> Stats:
    """For these models of the batch, or all."""
    if models is not None:
        source = source.for_models(models)
        labels = labels if labels is None or len(labels) == 1 else labels[models]
    return source.summarize(Request(components, centres, labels))


def moments_under(source: Source, components: Components, labels: Ints) -> Moments:
    """The moments of partitions, whose gaps the components fill."""
    loop = _backend(source, {}).loop(components.means.size)
    return loop.partition_moments(partial(_summarize, source, labels), components)


def partition_moments(source: Source, labels: Ints, k: int, form: Form, rank: int = 0) -> Moments:
    """The moments of (m, n) partitions. A gap takes the mean and variance that its column has in its part.

    Where each model has its own rows, one (1, n) partition serves them all.
    """
    survey, zeros = source.survey, np.zeros((len(labels), k, 1))
    means = survey.mean + zeros
    variances = np.where(survey.squares > 0, survey.variance, 1.0)
    m, _, d = means.shape
    components = Components(np.zeros((m, k)), means, variances**-0.5 + zeros, Form.DIAGONAL)
    if survey.levels.size:
        components.extras = {LEVELS: np.zeros((m, k, survey.levels.size))}
    if terms := terms_of(source, SLOPES):
        components.extras = {**components.extras, SLOPES: terms.no_slopes(m, k, d)}
    needs_means = rank > 0 or (
        form is not Form.DIAGONAL and (d >= _MANY_COLUMNS or not {ERRORS, BOUNDS}.isdisjoint(source.fields))
    )
    for _ in range(_FILLING_STEPS if np.count_nonzero(survey.n_missing) and d else needs_means):
        found = moments_under(source, components, labels)
        components.means, components.factors = found.means, np.maximum(found.covs, 1e-16 * variances) ** -0.5
        if terms:
            components.extras = {**components.extras, SLOPES: found.extras[SLOPES][..., : d + 1]}
    if form is not Form.DIAGONAL:
        # The parts' variances differ, so even a tied rule gets a matrix for each.
        components.factors, components.form = components.factors[..., None] * np.eye(d), Form.FULL
    if rank:
        # Subspace iteration, from arbitrary directions towards each part's principal axes of correlation.
        directions = np.random.default_rng(0).standard_normal((rank, d))
        components.extras = {**components.extras, LOADINGS: directions / components.factors[:, :, None]}
        components.factors = components.factors / _FIRST_NOISE
        for _ in range(_POWER_STEPS):
            loadings = moments_under(source, components, labels).extras[LOADINGS]
            components.extras = {**components.extras, LOADINGS: loadings}
    return moments_under(source, components, labels)


def moments_near(source: Source, labels: Ints, centres: Floats, form: Form) -> Moments:
    """As ``partition_moments`` for rows without gaps, in one pass if the parts lie near the (m, k, d) centres."""
    form = form if form is Form.DIAGONAL else Form.FULL
    factors = np.zeros((len(centres), *form.shape(*centres.shape[1:])))
    form.diagonals(factors)[:] = np.where(source.survey.squares > 0, source.survey.variance, 1.0) ** -0.5
    return moments_under(source, Components(np.zeros(centres.shape[:2]), centres, factors, form), labels)


def from_partition(source: Source, rule: Rule, labels: Ints, k: int) -> Estimate:
    """One M-step from each of (m, n) int32 partitions into at most k parts."""
    moments = partition_moments(source, labels, k, rule.form, rule.rank)
    return rule.update(moments, np.empty((len(moments.counts), 0)))
