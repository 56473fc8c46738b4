"""The EM loop. It runs a batch of models in step, and never sees a row."""

from collections.abc import Callable
from typing import NamedTuple, cast

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends.native import SINGULAR
from gaussmix.covariance import Form
from gaussmix.engine.acceleration import CYCLE, FIRST_REACH, leap, next_reach
from gaussmix.engine.batch import Estimate, join, overwrite, pick
from gaussmix.engine.rule import Rule
from gaussmix.sources.base import Source
from gaussmix.stats import LEVELS, LOADINGS, NOISE, Components, Moments, Request, Stats

# Sums about a point lose digits as the square of its distance from the mean, in standard deviations.
_FARTHEST_SQUARED = 64.0
# Long enough to hold two plain steps that no leap has disturbed, which show the true rate.
_TRAIL = 6 * CYCLE + 1
# A move of less than this, squared, in the model's standard deviations cancels nothing above the floor.
_NEAR_SQUARED = 1e-6
# The first loadings take so many passes, beside noise with this share of each standard deviation.
_POWER_STEPS, _FIRST_NOISE = 3, 0.5


class State(NamedTuple):
    """Models, and what a pass under them found. A model that failed has an objective of −inf."""

    estimate: Estimate
    moments: Moments
    loglik: Floats
    log_certainty: Floats
    objective: Floats


class Trajectory(NamedTuple):
    """How each model of a batch is getting on.

    Attributes:
        models: (m,). Its place in the batch that the loop was given.
        trail: (m, 19). Its latest objectives, newest last; NaN before the start.
        reach: (m,). The longest leap that it may take.
        slowness: (m,). 1 / (1 − rate of convergence), as its recent leaps saw it.
    """

    models: Ints
    trail: Floats
    reach: Floats
    slowness: Floats


class Outcome(NamedTuple):
    state: State
    n_iter: Ints
    converged: Mask
    history: Floats  # (m, most steps + 1). The objective at the start and after each step, and then NaN.


# Called after each step with its number, for the models still running; says which have converged.
Stop = Callable[[int, State, Trajectory], Mask]
# Offered each step of a lone model. It takes one pass to an exact state that is no worse, or declines with None.
Stride = Callable[[State], State | None]


def run(
    source: Source,
    rule: Rule,
    start: State | Estimate | Moments,
    *,
    max_iter: int,
    stop: Stop,
    accelerate: bool,
    stride: Stride | None = None,
) -> Outcome:
    """Step each model until it converges, fails or has taken ``max_iter`` steps of one pass each."""
    start = rule.update(start, np.empty((len(start.counts), 0))) if isinstance(start, Moments) else start
    state = expect(source, start) if isinstance(start, Estimate) else start
    m, history = len(state.objective), [state.objective.copy()]
    if max_iter == 0:
        return Outcome(state, np.zeros(m, np.int64), np.zeros(m, bool), history[0][:, None])
    trajectory = Trajectory(np.arange(m), np.full((m, _TRAIL), np.nan), np.full(m, FIRST_REACH), np.ones(m))
    trajectory.trail[:, -1] = state.objective
    path: list[Moments] = []
    ended: list[tuple[Ints, Outcome]] = []
    for step in range(1, max_iter + 1):
        if stride and (further := stride(state)):
            # What a stride gained says nothing of the rate of plain steps.
            state, path, trajectory.trail[:] = further, [], np.nan
        elif len(path) == CYCLE - 1:
            state, path = _try_leap(source, rule, state, path, trajectory), []
        else:
            following = expect(source, rule.update(state.moments, state.estimate.memory))
            # A start from another family lies off the path that the rule's steps follow.
            if accelerate and state.moments.covs.shape == following.moments.covs.shape:
                path.append(state.moments)
            state = following
        trajectory.trail[:, :-1], trajectory.trail[:, -1] = trajectory.trail[:, 1:], state.objective
        failed = state.objective == -np.inf
        converged = stop(step, state, trajectory) & ~failed
        done = converged | failed
        history.append(np.full(m, np.nan))
        history[-1][trajectory.models] = state.objective
        # On arrays this small, count_nonzero takes a fraction of the time of any or all.
        n_done = np.count_nonzero(done)
        if step == max_iter or n_done == len(done):
            ended.append((trajectory.models, Outcome(state, np.full(len(done), step), converged, done * 0.0)))
            break
        if n_done:
            ended.append(
                (
                    trajectory.models[done],
                    pick(Outcome(state, np.full(len(done), step), converged, done * 0.0), done),
                )
            )
            going = np.flatnonzero(~done)
            source, rule = source.for_models(going), rule.for_models(going)
            state, trajectory, path = (
                pick(state, going),
                pick(trajectory, going),
                [pick(past, going) for past in path],
            )
    if len(ended) == 1:
        return ended[0][1]._replace(history=np.stack(history, axis=1))
    models, outcomes = zip(*ended, strict=True)
    return cast(Outcome, pick(join(outcomes), np.concatenate(models).argsort()))._replace(
        history=np.stack(history, axis=1)
    )


def _try_leap(source: Source, rule: Rule, state: State, path: list[Moments], trajectory: Trajectory) -> State:
    moments, wanted = leap(path[0], path[1], state.moments, state.estimate, trajectory.reach)
    landed = expect(source, rule.update(moments, state.estimate.memory))
    failed = ~(landed.objective >= state.objective) | (landed.estimate.status > state.estimate.status).any(
        axis=1
    )
    trajectory.reach[:] = next_reach(trajectory.reach, wanted, failed)
    trajectory.slowness[:] = np.maximum(wanted, 0.8 * trajectory.slowness)
    if len(places := failed.nonzero()[0]) == len(failed):
        return state
    if len(places):
        overwrite(landed, places, pick(state, places))
    return landed


def expect(source: Source, estimate: Estimate) -> State:
    """The E-step: one pass, and a second where a mean moved so far that the sums cancelled."""
    request = Request(estimate.components)
    stats = source.summarize(request)
    if NOISE in stats.extras:
        # Where the noise has taken every row, nothing is left to fit.
        stats.loglik[stats.counts.sum(axis=1) < 1e-100 * stats.extras[NOISE][:, 0]] = -np.inf
    objective = stats.loglik + estimate.penalty
    if estimate.status.max() == SINGULAR or not np.isfinite(objective + stats.scatter.sum()).all():
        sums = objective + stats.scatter.reshape(len(objective), -1).sum(axis=1)
        failed = (estimate.status == SINGULAR).any(axis=1) | ~np.isfinite(sums)
        objective[failed] = -np.inf
        # Harmless sums keep the rest of the batch free of NaN.
        stats.counts[failed], stats.first[failed], stats.scatter[failed] = 1, 0, 0
        for extra in stats.extras.values():
            extra[failed] = 1
    return State(estimate, _centred(source, request, stats), stats.loglik, stats.log_certainty, objective)


def _centred(source: Source, request: Request, stats: Stats) -> Moments:
    moments = Moments.of(stats)
    for _ in range(3):
        squares = np.square(moments.means - stats.centres)
        far = squares > _FARTHEST_SQUARED * moments.form.diagonals(moments.covs)
        if not np.count_nonzero(far):
            break
        if request.labels is None:
            far &= squares * np.square(moments.form.diagonals(request.components.factors)) > _NEAR_SQUARED
        # A move within the mean's own rounding is as near as the centre can come.
        if not (far := (far & (squares > np.square(1e-15 * moments.means))).any(axis=(1, 2))).any():
            break
        chosen, labels = request.components.pick(far), request.labels
        stats.centres = moments.means.copy()
        labels = labels if labels is None or len(labels) == 1 else labels[far]
        again = source.for_models(far).summarize(Request(chosen, moments.means[far], labels))
        overwrite(moments, far, Moments.of(again))
    return moments


def partition_moments(source: Source, labels: Ints, k: int, form: Form, rank: int = 0) -> Moments:
    """The moments of (m, n) partitions. A gap takes the mean and variance that its column has in its part.

    Where each model has its own rows, one (1, n) partition serves them all.
    """
    survey, zeros = source.survey, np.zeros((len(labels), k, 1))
    means = survey.mean + zeros
    variances = np.where(survey.squares > 0, survey.variance, 1.0)
    m = len(means)
    components = Components(np.zeros((m, k)), means, variances**-0.5 + zeros, Form.DIAGONAL)
    if survey.levels.size:
        components.extras = {LEVELS: np.zeros((m, k, survey.levels.size))}
    # Cheap diagonal passes find the parts' means, about which the scatter can then be taken.
    for _ in range(4 if np.any(survey.n_missing) and means.size else form is not Form.DIAGONAL or rank > 0):
        found = Moments.of(source.summarize(Request(components, None, labels)))
        components.means, components.factors = found.means, np.maximum(found.covs, 1e-16 * variances) ** -0.5
    if form is not Form.DIAGONAL:
        # The parts' variances differ, so even a tied rule gets a matrix for each.
        components.factors, components.form = Form.DIAGONAL.dense(components.factors, k).copy(), Form.FULL
    request = Request(components, None, labels)
    if rank:
        # Subspace iteration, from arbitrary directions towards each part's principal axes of correlation.
        directions = np.random.default_rng(0).standard_normal((rank, means.shape[2]))
        components.extras = {LOADINGS: directions / components.factors[:, :, None]}
        components.factors = components.factors / _FIRST_NOISE
        for _ in range(_POWER_STEPS):
            components.extras = Moments.of(source.summarize(request)).extras
    return _centred(source, request, source.summarize(request))


def moments_near(source: Source, labels: Ints, centres: Floats, form: Form) -> Moments:
    """As ``partition_moments`` for rows without gaps, in one pass if the parts lie near the (m, k, d) centres."""
    form = form if form is Form.DIAGONAL else Form.FULL
    factors = np.zeros((len(centres), *form.shape(*centres.shape[1:])))
    form.diagonals(factors)[:] = np.where(source.survey.squares > 0, source.survey.variance, 1.0) ** -0.5
    request = Request(Components(np.zeros(centres.shape[:2]), centres, factors, form), None, labels)
    return _centred(source, request, source.summarize(request))


def from_partition(source: Source, rule: Rule, labels: Ints, k: int) -> Estimate:
    """One M-step from each of (m, n) int32 partitions into at most k parts."""
    moments = partition_moments(source, labels, k, rule.form, rule.rank)
    return rule.update(moments, np.empty((len(moments.counts), 0)))
