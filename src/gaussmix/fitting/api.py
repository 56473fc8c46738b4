"""``fit``: from the caller's arguments to a run of the loop."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, Unpack, cast

import numpy as np

from gaussmix._types import Ints
from gaussmix.backends.threads import blas_kept_aside
from gaussmix.calls import remembered
from gaussmix.engine.batch import Fitted, on_gaussian_scale
from gaussmix.engine.loop import State
from gaussmix.engine.rules.families import Family
from gaussmix.engine.rules.likelihood import Fixed
from gaussmix.fitting.beginning import (
    from_labels,
    matched_model,
    matched_start,
)
from gaussmix.fitting.checkpoint import Checkpoint
from gaussmix.fitting.combinations import refuse
from gaussmix.fitting.conclusion import conclude
from gaussmix.fitting.options import Keywords, Options, takes_options
from gaussmix.fitting.result import Fit
from gaussmix.fitting.transform_option import transforms_for
from gaussmix.progress import Report, reporting, silent
from gaussmix.search.choosing import best_run, steadied_from
from gaussmix.search.exponents import Solved, solve_transformed
from gaussmix.search.final import FinalRuns, Run, Start
from gaussmix.search.problem import Problem
from gaussmix.search.settings import (
    components_wanted,
    held_values,
    with_values,
)
from gaussmix.search.shapes import best_shaped
from gaussmix.search.soundness import CollapseCheck, Flaw
from gaussmix.sources import Source
from gaussmix.sources.labels import sizes_for_labels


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
    (k,) = options.sizes or [components_wanted(_implied_k(options.init, options.fixed))]
    with reporting(options.progress) as report, options.open(data) as source:
        (k,) = sizes_for_labels(source, [k], implied=implied)
        with blas_kept_aside(len(source.survey.mean)):
            return concluded(solved(source, k, options, report), options.init)


def solved(source: Source, k: int, options: Options, report: Report = silent) -> Solved:
    """The final run of one model, with every option."""
    settings, start, values = options.settings, options.init, options.fixed
    prior, checkpoint = settings.prior, options.checkpoint
    original, model = prior.model if prior else None, start if isinstance(start, Fitted) else None
    n, d = source.survey.n_rows, len(source.survey.mean)
    if prior and original is not None:
        refuse({"prior:a model": True, "categorical": source.levels})
        matched = matched_model(original, k, source.names, d, "the prior")
        settings = replace(settings, prior=replace(prior, model=matched))
    if k > n and original is None:
        raise ValueError(f"k is {k:,}, but there are only {n:,} rows to fit. Ask for fewer components.")
    ((family, covariance),) = options.families(d).items()
    raw = Problem(source, settings, k, family, options.search_seed)
    if model is not None:
        model = matched_start(model, k, source)
        raw.names = source.names or (model.names if model._d == d + len(source.levels) else None)
        start = on_gaussian_scale(model)
    own = {} if model is None else model._transforms
    transforms = transforms_for(options.transform, raw, own)
    # What is held at a start's own values is on the fit's scale, unless an exponent moves that.
    asked, scaled = raw.asked(transforms), {name: values[name] for name in values.keys() - {"weights"}}
    if own and not asked["transform:a power"]:
        scaled = {
            name: x
            for name, x in scaled.items()
            if not np.array_equal(x, held_values(name, cast(Fitted, options.init))[name])
        }
    refuse(
        asked
        | {"init": start is not None, "checkpoint": checkpoint}
        | {"fixed": values, "fixed:means or covs": scaled}
        | {f"fixed:{name}": True for name in values}
        | {"init:an untransformed model": model is not None and not own}
        | {"init:a model of another rank": model is not None and model.rank != options.ranks[0]}
    )
    if values:
        held, start = _holding(values, k, d, start)
        raw.settings = replace(settings, fixed=held)

    saved = None if checkpoint is None else Checkpoint(checkpoint, raw, start, options.seed, transforms)

    def solve(source: Source, *, trial: bool = False) -> Solved:
        problem = raw.on(source)
        return Solved(
            problem, covariance, _run(problem, start, *(None, silent) if trial else (saved, report))
        )

    if saved is None:
        return solve_transformed(raw, transforms, solve, search=start is None)
    try:
        search = start is None and saved.model is None
        return solve_transformed(
            raw,
            saved.transforms,
            solve,
            search=search,
            trial=partial(solve, trial=True),
            on_gain=saved.note_run,
        )
    finally:
        saved.write()


def _holding(
    values: Mapping[str, Any], k: int, d: int, start: Fitted | Ints | None
) -> tuple[Fixed, Fitted | Ints | None]:
    """The held values, and the start with them in place."""
    if not isinstance(start, Fitted):
        return with_values(values, k, d, None)[0], start
    held, own = with_values(values, k, d, start._base)
    numbers = start._parts.numbers._replace(means=own._means) if d else start._parts.numbers
    numbers = numbers._replace(covariances=own._covariances) if "covs" in values else numbers
    return held, start._with(gate=own._parts.gate, numbers=numbers)


def _implied_k(start: Fitted | Ints | None, held: Mapping[str, Any]) -> int:
    if start is None:
        return next((len(np.atleast_1d(values)) for values in held.values()), 1)
    return len(start) if isinstance(start, Fitted) else int(start.max()) + 1


def _run(
    problem: Problem,
    init: Fitted | Ints | None,
    checkpoint: Checkpoint | None,
    report: Report,
) -> Run:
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


def concluded(solved: Solved, init: Fitted | Ints | None) -> Fit:
    problem, name, ran = solved
    estimate, settings, check = ran.state.estimate, problem.settings, _collapse_check(problem, init)
    order = np.arange(problem.k) if init is not None or settings.holds_values else problem.order(estimate)
    if (
        isinstance(init, Fitted)
        and not settings.max_iter
        and not problem.family.holds(estimate.covs, estimate.form)
    ):
        # The start comes back as it is, and must be charged for its own parameters.
        problem = problem.in_family(Family.named(name := "full", problem.d))
    return conclude(problem, name, ran._replace(from_init=init is not None), order, check)


def _from_init(final: FinalRuns, init: Fitted | Ints, check: CollapseCheck) -> Run:
    problem, settings = final.problem, final.problem.settings
    start = problem.rule().start(init) if isinstance(init, Fitted) else from_labels(problem, init)
    ran = final.converge(Start(start))
    flaw = check.worst(ran.state, problem.survey)
    # A run that was cut short gives the steps that were asked for, and an empty component harms no score.
    if settings.may_steady and (
        (ran.converged and flaw not in (Flaw.NONE, Flaw.EMPTY)) or flaw == Flaw.FAILED
    ):
        steadied = steadied_from(final, problem.sample.labels(start.components))
        return steadied._replace(collapsed=ran.state)
    return ran
