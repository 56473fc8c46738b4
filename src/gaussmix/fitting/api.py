"""``fit``: from the caller's arguments to a run of the loop."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from gaussmix._types import Ints
from gaussmix.backends.threads import blas_kept_aside
from gaussmix.calls import remembered
from gaussmix.engine.batch import Fitted
from gaussmix.engine.loop import State
from gaussmix.engine.rules.families import Family
from gaussmix.fitting.checkpoint import Checkpoint
from gaussmix.fitting.diagnosis import fit_notes
from gaussmix.fitting.matching import from_labels, posed
from gaussmix.fitting.options import Keywords, Options, checked_size, takes_options
from gaussmix.fitting.result import Fit
from gaussmix.progress import Report, reporting, silent
from gaussmix.search.choosing import best_run, steadied_from
from gaussmix.search.exponents import Solved, solve_transformed
from gaussmix.search.final import FinalRuns, Run, Start
from gaussmix.search.problem import Problem
from gaussmix.search.shapes import best_shaped
from gaussmix.search.soundness import CollapseCheck, Flaw
from gaussmix.sources import Source
from gaussmix.sources.labels import classes_of, sizes_for_labels


@remembered
@takes_options()
def fit(data: Any, k: int | None = None, **keywords: Unpack[Keywords]) -> Fit:
    """Fit a mixture of k Gaussians, searching for the optimum that best shows the groups.

    Args:
        data: n rows of d columns: an array, a frame, a list of dicts, a path or glob, a re-iterable of chunks,
            or a Dask collection. A flat vector is one column. NaN, None, nulls and masked cells are gaps.
        k: The number of components. None means ``init``'s, or one for each label, or else 1. They come in
            descending weight, unless ``init``, ``fixed`` or ``labels`` gave an order.
        covariance: "full", "tied", "diag", "spherical", or a three-letter family such as "VEV".
        shape: "any" for clusters that may be bent, nested or skewed. k then counts clusters, each of one or more
            components, and ``predict`` and ``posterior`` answer in clusters. Plain Gaussians are kept where they
            do as well, and a note says which was taken.
        columns: The columns to fit, by name or position. None means all.
        sample_weight: (n,) weights, or the name of their column. A pandas Series follows the data's index, here
            and in the other options that give a value for each row.
        weight_kind: "counts", where 2 means the row twice, or "sampling", where only the ratios matter and the rows
            count as (Σw)² / Σw². None means counts if every weight is whole.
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
        prior: True or a :class:`Prior`, for the posterior mode. A Mixture is adapted to the rows, however
            few, and is also the default ``init``.
        fixed: Which of "weights", "means" and "covs" keep ``init``'s values, or a dict of their values.
        method: "em", or "variational" for variational Bayes, which empties the components it does not need.
        checkpoint: A file that keeps the latest model. The same call goes on from it.
        device: "cuda" to run the passes on a GPU.
        choose: "steady" searches under an objective that gives thin, tiny and tied components no reward, and
            returns the likelihood's maximum near its winner. "likelihood" takes the highest sound likelihood.
        categorical: The columns that are categories, independent given the component. True means those of text,
            bool and categorical types, and "all" every column. The model is then a :class:`MixedMixture`.
            ``reg=0`` turns off the smoothing of its probabilities.
        transform: "log", "box-cox", "yeo-johnson" or bounds ``(low, high)`` for every numeric column, or a dict of
            them by column. The model is then a :class:`MixedMixture`, and answers in the data's own units.
        labels: The rows' known classes: a column's name, or (n,) values, with gaps where unknown. The first
            components are the sorted labels, which ``Fit.classes`` lists. A larger k finds new groups.
        tails: "t" for Student's t components, each with its own degrees of freedom from 1 to 200, or a number
            that fixes them all. The model is then a :class:`RobustMixture`.
        noise: True for one more component, uniform in the box around the rows, or that component's density.
            The model is then a :class:`RobustMixture`, whose ``predict`` gives −1 for noise.
        error_cov: Each row's known measurement error, so that the model is that of the error-free values. It is
            (n, d) variances, (n, d, d) matrices, or the names of the columns that hold those: d names, a dict of
            them by column, or d lists of d. None for a name means 0. d counts the numeric columns.
        rank: For wide data. Each covariance is L Lᵀ + a diagonal, with this many columns in L. ``covariance`` may
            then name a family of diagonals, such as "spherical".
        intervals: ``{name: (low, high)}``. The model's column ``name`` lies between those two columns of the data,
            as a censored, clipped or binned value does. Equal ends are an exact value, and a gap is an open end.
        covariates: Columns in which the weights are a multinomial logit, as ``model.logit`` then has it. They are not
            modelled, and a row with a gap in one is left out. Text, and what ``categorical`` lists, has a term for
            each level but the first. A dict gives the levels in order, or None, for each column.
        predictors: Likewise, columns in which each component's means are linear: a mixture of regressions, with
            ``model.coefficients``. The likelihood is that of the other columns given these.

    >>> import gaussmix as gx
    >>> rows = gx.Mixture([0.7, 0.3], [0, 10], [1, 4]).sample(10_000, seed=0)
    >>> gx.fit(rows, k=2).model.weights.round(1)
    array([0.7, 0.3])
    """
    options = Options.parse(data, k, keywords)
    implied = k is None and options.init is None and not options.fixed
    (k,) = options.sizes or [checked_size(_implied_k(options.init, options.fixed))]
    with reporting(options.progress) as report, options.open(data) as source:
        (k,) = sizes_for_labels(source, [k], implied=implied)
        with blas_kept_aside(len(source.survey.mean)):
            return concluded(solved(source, k, options, report), options.init)


def solved(source: Source, k: int, options: Options, report: Report = silent) -> Solved:
    """The final run of one model, with every option."""
    raw, start, transforms = posed(source, k, options)
    (name,) = options.families(raw.d).values()

    def solve(source: Source, saved: Checkpoint | None = None, report: Report = report) -> Solved:
        return Solved(problem := raw.on(source), name, _run(problem, start, saved, report))

    if options.checkpoint is None:
        return solve_transformed(raw, transforms, solve, search=start is None)
    saved = Checkpoint(options.checkpoint, raw, start, options.seed, transforms)
    try:
        return solve_transformed(
            raw,
            saved.transforms,
            partial(solve, saved=saved),
            search=start is None and saved.model is None,
            trial=partial(solve, report=silent),
            on_gain=saved.note_run,
        )
    finally:
        saved.write()


def _implied_k(start: Fitted | Ints | None, held: Mapping[str, Any]) -> int:
    if start is None:
        return next((len(np.atleast_1d(values)) for values in held.values()), 1)
    return len(start) if isinstance(start, Fitted) else int(start.max()) + 1


def _run(problem: Problem, init: Fitted | Ints | None, checkpoint: Checkpoint | None, report: Report) -> Run:
    def watch(step: int, state: State, start: Start) -> None:
        if checkpoint:
            checkpoint.note(problem, step, state, start.steadying)
        if step:
            report("fitting", step, problem.settings.max_iter)

    final = FinalRuns(problem, watch if checkpoint or report is not silent else None)
    check = _collapse_check(problem, init)
    if checkpoint and (ran := checkpoint.resumed(final, check)):
        return ran
    search = best_shaped if problem.settings.shape else best_run
    return search(problem, report, final.watch) if init is None else _from_init(final, init, check)


def _collapse_check(problem: Problem, init: Fitted | Ints | None) -> CollapseCheck:
    """How few rows are too few is a rule for choosing among fits. The caller who gave the start has chosen."""
    check = problem.check
    return check if init is None else replace(check, fewest=min(check.fewest, 1))


def _from_init(final: FinalRuns, init: Fitted | Ints, check: CollapseCheck) -> Run:
    problem, settings = final.problem, final.problem.settings
    start = problem.rule().start(init) if isinstance(init, Fitted) else from_labels(problem, init)
    ran = final.converge(Start(start))
    flaw = check.worst(ran.state, problem.survey)
    # A run that was cut short gives the steps that were asked for, and an empty component harms no score.
    has_collapsed = flaw == Flaw.FAILED or (ran.converged and flaw not in (Flaw.NONE, Flaw.EMPTY))
    if settings.may_steady and has_collapsed:
        steadied = steadied_from(final, problem.sample.labels(start.components))
        return steadied._replace(collapsed=ran.state)
    return ran


def concluded(solved: Solved, init: Fitted | Ints | None = None, notes: Iterable[str] = ()) -> Fit:
    """The result of a final run. ``notes`` follow the fit's own."""
    problem, name, ran = solved
    estimate, settings, check = ran.state.estimate, problem.settings, _collapse_check(problem, init)
    ran.require_success(settings)
    order = np.arange(problem.k) if init is not None or settings.holds_values else problem.order(estimate)
    is_start = isinstance(init, Fitted) and not settings.max_iter
    if is_start and not problem.family.holds(estimate.covs, estimate.form):
        # The start comes back as it is, and must be charged for its own parameters.
        problem = problem.in_family(Family.named(name := "full", problem.d))
    survey, state, model = problem.survey, problem.rescored(ran.state), problem.model(estimate, order)
    ran = ran._replace(from_init=init is not None)
    return Fit(
        model=model._with(joins=ran.joins.among(order, model.weights)) if ran.joins else model,
        covariance=name,
        n_rows=survey.n_rows,
        n_missing=survey.n_missing,
        loglik=float(state.loglik[0]),
        n_parameters=problem.n_parameters(len(order)),
        n_iter=len(ran.history) - 1,
        converged=ran.converged,
        history=np.array(ran.history),
        notes=(*problem.source.notes, *fit_notes(problem, ran, state, order, check), *notes),
        _total=survey.total,
        _centre=survey.mean,
        _log_certainty=float(state.log_certainty[0]),
        _settings=settings,
        _steadying=ran.start.steadying and ran.start.steadying.in_order(order),
        _searched=ran.searched,
        classes=classes_of(problem.source),
        weight_kind=problem.source.weight_kind,
        _fields=tuple((field.option, field.asked) for field in problem.source.fields.values()),
    )
