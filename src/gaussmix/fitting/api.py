"""``fit``: from the caller's arguments to one run of the loop."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussmix._types import Column, Ints, Seed
from gaussmix.backends.threads import blas_kept_aside
from gaussmix.distributions import Mixture, checks
from gaussmix.fitting.beginning import as_start, from_labels, matched_model, numbered_like_fixed
from gaussmix.fitting.checkpoint import Checkpoint
from gaussmix.fitting.choosing import best_run, steadied_from
from gaussmix.fitting.conclusion import conclude
from gaussmix.fitting.em.loop import State
from gaussmix.fitting.final import FinalRuns, Run
from gaussmix.fitting.problem import Problem
from gaussmix.fitting.progress import ProgressOption, Report, reporting
from gaussmix.fitting.result import Fit
from gaussmix.fitting.rules.families import Family
from gaussmix.fitting.rules.prior import Prior
from gaussmix.fitting.search.finalists import Start
from gaussmix.fitting.search.soundness import CollapseCheck, Flaw
from gaussmix.fitting.search.starts import Starts
from gaussmix.fitting.settings import Settings, as_prior, components_wanted, held_values, with_values
from gaussmix.sources import open_source

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def fit(
    data: Any,
    k: int | None = None,
    *,
    covariance: str = "full",
    columns: Column | Iterable[Column] | None = None,
    sample_weight: ArrayLike | str | None = None,
    init: Mixture | ArrayLike | None = None,
    max_iter: int = 1000,
    tol: float | None = None,
    reg: float | None = None,
    accelerate: bool = True,
    seed: Seed = 0,
    threads: int | None = None,
    progress: ProgressOption = None,
    effort: float = 1.0,
    prior: Prior | bool | None = None,
    fixed: str | Iterable[str] | Mapping[str, ArrayLike] | None = None,
    method: str = "em",
    checkpoint: str | os.PathLike[str] | None = None,
    device: str | None = None,
    choose: str = "steady",
) -> Fit:
    """Fit a mixture of k Gaussians, searching for the optimum that best shows the groups.

    Args:
        data: n rows of d columns: an array, a frame, a path or glob, a re-iterable of chunks, or a Dask
            collection. A flat vector is one column. NaN, None, nulls and masked cells are gaps.
        k: The number of components. None means ``init``'s, or else 1. They come in descending weight,
            unless ``init`` or ``fixed`` gave an order.
        covariance: "full", "tied", "diag", "spherical", or a three-letter family such as "VEV".
        columns: The columns to fit, by name or position. None means all.
        sample_weight: (n,) frequencies, or the name of their column. 2 means the row twice.
        init: A Mixture, or (n,) labels from 0 to k − 1. It turns the search off.
        max_iter: The most steps of the final run. Each is about one pass over the rows.
        tol: Stop when the estimated gain still to come, in log-likelihood a row, is below this. None suits
            it to the number of rows, and 0 takes all ``max_iter`` steps.
        reg: A number to add to each variance. None is a floor that follows the data's units.
        accelerate: Whether to leap ahead of plain EM. The objective never falls either way.
        seed: An integer or a Generator. It fixes the result.
        threads: The most threads to use. The result does not depend on it.
        progress: True for a bar, or a function that takes a :class:`Progress`.
        effort: How hard to search, as a multiple of the usual time. 0 is a single k-means start.
        prior: True or a :class:`Prior`, for the posterior mode.
        fixed: Which of "weights", "means" and "covs" keep ``init``'s values, or a dict of their values.
        method: "em", or "variational" for variational Bayes, which empties the components it does not need.
        checkpoint: A file that keeps the latest model. The same call goes on from it.
        device: "cuda" to run the passes on a GPU.
        choose: "steady" searches under an objective that gives thin, tiny and tied components no reward, and
            returns the likelihood's maximum near its winner. "likelihood" takes the highest sound likelihood.

    >>> import gaussmix as gx
    >>> rows = gx.Mixture([0.7, 0.3], [0, 10], [1, 4]).sample(10_000, seed=0)
    >>> gx.fit(rows, k=2).model.weights.round(1)
    array([0.7, 0.3])
    """
    settings = Settings(
        max_iter, tol, reg, accelerate, effort, as_prior(prior), method, threads=threads, choose=choose
    )
    Family.named(covariance, 1)
    fixed = list(fixed) if isinstance(fixed, Iterator) else fixed
    start, rng = as_start(init), checks.generator(seed)
    model = start if isinstance(start, Mixture) else None
    k = components_wanted(_implied_k(start, held_values(fixed, model)) if k is None else k)
    opened = open_source(
        data,
        columns=columns,
        sample_weight=sample_weight,
        names=None if model is None else model.names,
        device=device,
        threads=threads,
    )
    with reporting(progress) as report, opened as source:
        n, d = source.survey.n_rows, len(source.survey.mean)
        if k > n:
            raise ValueError(f"k is {k:,}, but there are only {n:,} rows to fit. Ask for fewer components.")
        family = Family.named(covariance, d)
        problem = Problem(source, settings, k, family.form, rng)
        if model is not None:
            start = model = matched_model(model, k, source.names, d)
            problem.names = source.names or model.names
        if values := held_values(fixed, model):
            held, holder = with_values(values, k, d, model)
            problem.settings, start = replace(settings, fixed=held), start if model is None else holder
        saved = None if checkpoint is None else Checkpoint(checkpoint, problem, family, start, seed)
        with blas_kept_aside(d):
            return _solve(problem, covariance, start, saved, report)


def _implied_k(start: Mixture | Ints | None, held: Mapping[str, Any]) -> int:
    if start is None:
        return next((len(np.atleast_1d(values)) for values in held.values()), 1)
    return len(start) if isinstance(start, Mixture) else int(start.max()) + 1


def _solve(
    problem: Problem,
    name: str,
    init: Mixture | Ints | None,
    checkpoint: Checkpoint | None,
    report: Report,
) -> Fit:
    family = Family.named(name, problem.d)

    def watch(step: int, state: State, start: Start) -> None:
        if checkpoint:
            checkpoint.note(step, state, start.steadying)
        if step:
            report("fitting", step, problem.settings.max_iter)

    final = FinalRuns(problem, family, watch)
    # How few rows are too few is a rule for choosing among fits. The caller who gave the start has chosen.
    check = problem.collapse_check(family)
    check = check if init is None else replace(check, fewest=min(check.fewest, 1))
    try:
        ran = checkpoint and checkpoint.resumed(final, check)
        if ran is None:
            ran = _searched(final, report) if init is None else _from_init(final, init, check)
    finally:
        if checkpoint:
            checkpoint.write()
    estimate, settings = ran.state.estimate, problem.settings
    order = np.arange(problem.k) if init is not None or settings.holds_values else estimate.order()
    if isinstance(init, Mixture) and not settings.max_iter and not family.holds(estimate.covs, estimate.form):
        name = "full"  # The start comes back as it is, and must be charged for its own parameters.
    return conclude(problem, name, ran, order, check)


def _searched(final: FinalRuns, report: Report) -> Run:
    problem = final.problem
    starts = Starts(problem.sample, [problem.k], problem.rng)
    return best_run(
        final, starts, problem.k, problem.settings.effort, numbered_like_fixed(problem, starts), report
    )


def _from_init(final: FinalRuns, init: Mixture | Ints, check: CollapseCheck) -> Run:
    problem, settings = final.problem, final.problem.settings
    start = (
        problem.rule(final.family).start(init)
        if isinstance(init, Mixture)
        else from_labels(problem, final.family, init)
    )
    ran = final.converge(Start(start))
    flaw = check.worst(ran.state, problem.survey)
    # A run that was cut short gives the steps that were asked for, and an empty component harms no score.
    if settings.may_steady and (
        (ran.converged and flaw not in (Flaw.NONE, Flaw.EMPTY)) or flaw == Flaw.FAILED
    ):
        steadied = steadied_from(final, problem.sample.labels(start.components), problem.k)
        return steadied._replace(collapsed=ran.state)
    return ran
