"""Fitting under transforms, with the exponents of powers by joint maximum likelihood.

EM maximises over the mixture, and a quasi-Newton search over the exponents. At EM's maximum, the slope of
that profile is the slope with the mixture held still, which one pass gives.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import Floats
from gaussmix.covariance import Form
from gaussmix.engine.batch import Estimate
from gaussmix.engine.loop import default_tolerance
from gaussmix.engine.rules.families import Family
from gaussmix.models.blocks import Elliptical
from gaussmix.models.transforms import Power, Transform
from gaussmix.search.choosing import best_run
from gaussmix.search.final import FinalRuns, Run
from gaussmix.search.problem import Problem
from gaussmix.search.scales import SPIKE_SHARE
from gaussmix.search.settings import Settings
from gaussmix.sources.base import Block, Source
from gaussmix.sources.transformed import TransformedSource, counted_values, forward
from gaussmix.stats import BOUNDS, NOISE, Components, Request, criteria

# An exponent stays within ±this, and the power of the data's ends below e to this: their squares then leave
# a float64 some digits for the other rows.
_MOST_EXPONENT = 15.0
# In the search's units, a step of 1 bends a typical value by a quarter of its distance from the centre.
_FIRST_STEP = 0.25
# The step of a central difference, in those units.
_NUDGE = 1e-4
# The search takes some 5 to 30 steps. A worse objective than any real one turns it back from a collapse.
_MOST_STEPS, _REPELLING = 100, 1e3
# Rows at a time, which bounds the memory of the slopes.
_CELLS_AT_ONCE = 2**20

OnGain = Callable[[Problem, Run], None]


class Solved(NamedTuple):
    """A final run with its problem, and its family's name."""

    problem: Problem
    name: str
    ran: Run

    @property
    def bic(self) -> float:
        problem, state = self.problem, self.ran.state
        size = problem.n_parameters(state.estimate.weights.size)
        return float(criteria(problem.rescored(state).loglik[0], 0.0, size, problem.survey.total)["bic"])


def solve_transformed(
    raw: Problem,
    transforms: Mapping[int, Transform],
    solve: Callable[[Source], Solved],
    *,
    search: bool,
    trial: Callable[[Source], Solved] | None = None,
    on_gain: OnGain = lambda *_: None,
) -> Solved:
    """``solve`` fits under given exponents. With ``search``, these are sought from several starts.

    ``trial`` stands in for ``solve`` at those starts, and ``on_gain`` hears of each better run on all the rows.
    """
    if not transforms:
        return solve(raw.source)
    if not powers_of(transforms) or not raw.settings.max_iter:
        return solve(TransformedSource(raw.source, transforms))
    trials = []
    if search and raw.k > 1 and raw.settings.effort:
        # Clusters look like skew to one Gaussian, and skew like clusters to several, so both views are tried.
        rows = raw.source if raw.sample.is_all else raw.sample.source
        starts = transforms, _as_one_gaussian(raw, transforms)
        trials = [with_best_exponents((trial or solve)(TransformedSource(rows, start))) for start in starts]
        transforms = min(trials, key=lambda one: one.bic).problem.source.transforms
    last = with_best_exponents(solve(TransformedSource(raw.source, transforms)), on_gain)
    # The last table is the fairest, so only a clearly better trial displaces it.
    better = [one for one in trials if raw.sample.is_all and one.bic < last.bic - 0.01]
    best = min(better, key=lambda one: one.bic, default=last)
    on_gain(best.problem, best.ran)
    return best


def powers_of(transforms: Mapping[int, Transform]) -> dict[int, Power]:
    return {j: transform for j, transform in transforms.items() if isinstance(transform, Power)}


def _as_one_gaussian(raw: Problem, transforms: Mapping[int, Transform]) -> Mapping[int, Transform]:
    source = TransformedSource(raw.sample.numbers, transforms)
    family = Family.named(name := "diag" if raw.form is Form.DIAGONAL else "full", raw.d)
    problem = Problem(source, Settings(threads=raw.settings.threads, choose="steady"), 1, family, raw.seed)
    solved = Solved(problem, name, best_run(problem))
    return with_best_exponents(solved).problem.source.transforms


def with_best_exponents(solved: Solved, on_gain: OnGain = lambda *_: None) -> Solved:
    from scipy.optimize import minimize

    problem, _, first = solved
    source, total = problem.source, problem.survey.total
    assert isinstance(source, TransformedSource)
    powers, rows = powers_of(source.transforms), problem.sample.rows
    if first.collapsed:
        # A component sits on ties. Stretching the scale at a tied value would gain without limit.
        shares = problem.sample.scales.spike_shares()
        powers = {j: power for j, power in powers.items() if shares[j] < SPIKE_SHARE}
    if not powers or first.state.objective[0] == -np.inf:
        return solved
    logs = [power.by_exponent(power.inverse(rows[:, j]))[1] for j, power in powers.items()]
    units = _FIRST_STEP / np.maximum(
        [np.sqrt(np.nanmean(np.square(log))) for log in logs], 1 / _MOST_EXPONENT
    )
    limits = np.array([exponent_range(power) for power in powers.values()])
    origin = np.array([power.exponent for power in powers.values()])
    best, best_source, flaw = first, source, problem.check.worst(first.state, problem.survey)

    def cost(steps: Floats) -> tuple[float, Floats]:
        nonlocal best, best_source
        moved = {
            j: replace(p, exponent=e)
            for (j, p), e in zip(powers.items(), origin + units * steps, strict=True)
        }
        tried = TransformedSource(source.raw, {**source.transforms, **moved})
        # The floor, the prior and the steadying stay as they are, so that objectives compare.
        final = FinalRuns(problem.reweighted(tried))
        ran = final.converge(
            best.start._replace(estimate=_in_box(best.state.estimate, final.problem)),
            while_sound=not flaw and not first.collapsed,
        )
        is_worse = not first.collapsed and final.problem.check.worst(ran.state, final.problem.survey) > flaw
        if is_worse or ran.state.objective[0] == -np.inf:
            return _REPELLING, np.zeros(len(steps))
        if ran.state.objective[0] >= best.state.objective[0]:
            best, best_source = ran, tried
            on_gain(final.problem, ran._replace(history=[*first.history, ran.history[-1]]))
        estimate = ran.state.estimate
        if problem.noise or BOUNDS in source.fields:
            nudges = zip(moved, _NUDGE * units, strict=True)
            slopes = np.array([_difference(problem, tried, j, estimate, nudge) for j, nudge in nudges])
        else:
            numbers = problem.model(estimate, slice(None))._parts.numbers
            slopes = source.raw.reduce(
                partial(_slopes, tried.transforms, moved, estimate.components, numbers)
            )
        scale = -1 / (total * _FIRST_STEP**2)
        return scale * (ran.state.objective[0] - first.state.objective[0]), scale * units * slopes

    k = first.state.estimate.weights.size
    work, n = problem.form.pass_work(problem.survey.n_rows, problem.d, k), problem.survey.n_rows
    tol = problem.settings.tol or default_tolerance(n, work, problem.n_parameters(k), 2) / 10
    bounds = (limits - origin[:, None]) / units[:, None]
    options: Any = {"maxiter": _MOST_STEPS, "ftol": tol, "gtol": tol**0.5}
    found = minimize(cost, np.zeros(len(units)), jac=True, method="L-BFGS-B", bounds=bounds, options=options)
    ran = first._replace(state=best.state, converged=best.converged and found.nit < _MOST_STEPS)
    history = first.history + [float(best.state.objective[0])] * (best is not first)
    moved = problem.on(best_source)
    return solved._replace(problem=moved, ran=ran._replace(history=history))


def exponent_range(power: Power) -> Floats:
    """The least and the greatest exponent."""
    logs = power.by_exponent(np.array(power.span))[1]
    ends: Floats = np.array([-1, 1]) * _MOST_EXPONENT / np.maximum(np.abs(logs), 1.0)
    return ends


def _in_box(estimate: Estimate, problem: Problem) -> Estimate:
    """With its noise in the box around this problem's rows."""
    if not problem.noise:
        return estimate
    packed = problem.noise._replace(log_odds=estimate.extras[NOISE][0, 0, 0]).packed()
    return estimate._replace(extras={**estimate.extras, NOISE: packed[None, None]})


def _difference(
    problem: Problem, source: TransformedSource, j: int, estimate: Estimate, step: float
) -> float:
    """The slope of the log-likelihood in one exponent, where that moves the noise's box or intervals too."""
    power, logliks = powers_of(source.transforms)[j], []
    for exponent in power.exponent + step, power.exponent - step:
        moved = TransformedSource(source.raw, {**source.transforms, j: replace(power, exponent=exponent)})
        logliks.append(
            moved.summarize(Request(_in_box(estimate, problem.reweighted(moved)).components)).loglik[0]
        )
    return float(logliks[0] - logliks[1]) / (2 * step)


def _slopes(
    transforms: Mapping[int, Transform],
    powers: dict[int, Power],
    components: Components,
    numbers: Elliptical,
    block: Block,
) -> Floats:
    """The slope of a block's log-likelihood in the exponent of each of these powers."""
    slopes, size = np.zeros(len(powers)), max(_CELLS_AT_ONCE // sum(numbers.means.shape), 1)
    for start in range(0, len(block.rows), size):
        part = block._replace(rows=block.rows[start : start + size])
        raw, rows = counted_values(part), forward(transforms, None, part)[0].rows
        posterior = block.backend.evaluate(rows, components, posterior=True).posterior
        gradients = numbers.gradients(rows, posterior.__getitem__)
        for place, (j, power) in enumerate(powers.items()):
            moves, jacobians = power.by_exponent(raw[:, j])
            slopes[place] += np.nansum(rows.frequencies * (gradients[:, j] * moves + jacobians))
    return slopes
