"""From the final run to a ``Fit``, with what the caller is told of it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from gaussmix._types import Ints
from gaussmix.data import listing
from gaussmix.data.levels import Level
from gaussmix.engine.rules.designs import WithGate
from gaussmix.engine.rules.loadings import loadings_in
from gaussmix.errors import CollapseWarning, ConvergenceWarning, Note, warn
from gaussmix.fitting.diagnosis import data_notes
from gaussmix.fitting.result import Fit
from gaussmix.search.final import Run
from gaussmix.search.problem import Problem
from gaussmix.search.soundness import CollapseCheck
from gaussmix.sources.labels import classes_of

_REMEDY = "Try fewer components, a simpler {covariance}, or {prior}."
STEADIED = "This is the steadied estimate, since the likelihood has no sound maximum near it"
_MOST_NAMED = 5


def conclude(
    problem: Problem, name: str, ran: Run, order: Ints, check: CollapseCheck, notes: Iterable[str] = ()
) -> Fit:
    """``order`` lists the components as the caller is to see them."""
    survey, settings = problem.survey, problem.settings
    ran.require_success(settings)
    state = problem.rescored(ran.state)
    pull = ran.start.steadying.pull if ran.start.steadying else 0.0
    # One step is the classical adaptation, and no run cut short.
    if not ran.converged and settings.max_iter > int(settings.adapts):
        remedies = "Raise {max_iter}.", "Or go on from here, with {init}fit.model."
        warn(Note(f"EM had not converged after {len(ran.history) - 1} steps.", *remedies), ConvergenceWarning)
    classes, n_parameters = classes_of(problem.source), problem.n_parameters(len(order))
    model = problem.model(ran.state.estimate, order)
    return Fit(
        model=model._with(joins=ran.joins.among(order, model.weights)) if ran.joins else model,
        covariance=name,
        n_rows=survey.n_rows,
        n_missing=survey.n_missing,
        loglik=float(state.loglik[0]),
        n_parameters=n_parameters,
        n_iter=len(ran.history) - 1,
        converged=ran.converged,
        history=np.array(ran.history),
        notes=(
            *problem.source.notes,
            *filter(None, [ran.note]),
            *_classes(classes, len(order)),
            *_flat_columns(problem, ran),
            *_floored_noise(problem, ran, order),
            *_separation(problem, ran),
            # A cluster's pieces are steadied, and mean nothing one by one.
            *(() if ran.joins else _soundness(problem, ran, order, check)),
            *(
                data_notes(problem, state, order, pull, n_parameters, pieces=bool(ran.joins))
                if settings.max_iter and settings.method == "em"
                else ()
            ),
            *notes,
        ),
        _total=survey.total,
        _centre=survey.mean,
        _log_certainty=float(state.log_certainty[0]),
        _settings=settings,
        _steadying=ran.start.steadying and ran.start.steadying.in_order(order),
        _searched=ran.searched,
        classes=classes,
        weight_kind=problem.source.weight_kind,
        _fields=tuple((field.option, field.asked) for field in problem.source.fields.values()),
    )


def _classes(classes: tuple[Level, ...], k: int) -> Iterator[Note]:
    if classes:
        rest = " The rest are groups that have no label." * (k > len(classes))
        yield Note(f"From component 0 on, the labels are {listing(classes)}.{rest}", code="classes")


def _flat_columns(problem: Problem, ran: Run) -> Iterator[Note]:
    sample, estimate = problem.sample, ran.state.estimate
    if problem.settings.reg is None and not problem.settings.is_steady and estimate.status.all():
        flat = np.flatnonzero(sample.at_floor(sample.overall(estimate.form))[0, 0])
    else:
        flat = np.flatnonzero(problem.stand_ins)
    if len(flat):
        which = problem.label(int(flat[0])) + (f" and {len(flat) - 1} more" if len(flat) > 1 else "")
        yield flat_note(which)


def flat_note(which: str) -> Note:
    return Note(
        f"The rows do not vary in {which}, once the earlier columns are known. A small variance stands in "
        "there, which steadies the estimate and adds a constant to the log-likelihood.",
        code="flat_columns",
    )


def _floored_noise(problem: Problem, ran: Run, order: Ints) -> Iterator[Note]:
    if not problem.family.rank:
        return
    rule = loadings_in(problem.rule())
    floored = (
        rule.is_floored(ran.state.estimate, ran.state.moments)[0, order] & ~problem.sample.scales.constant
    )
    if len(cases := np.argwhere(floored).tolist()):
        named = ", ".join(f"{problem.label(column)} in component {c}" for c, column in cases[:_MOST_NAMED])
        more = f" and {len(cases) - _MOST_NAMED:,} more" if len(cases) > _MOST_NAMED else ""
        yield Note(
            f"The noise variance heads for 0, and is held at a floor, for {named}{more}. "
            "The factors explain nearly all of such a column (a Heywood case).",
            "Try a lower {rank}, or leave out a column that repeats others.",
            "A small {reg} replaces the floor.",
            code="noise_floor",
        )


def _separation(problem: Problem, ran: Run) -> Iterator[Note]:
    if isinstance(rule := problem.rule(), WithGate) and (names := rule.separated(ran.state.moments)):
        yield Note(
            f"Some values of {listing(names)} rule a component out (separation), so the likeliest logits are infinite. "
            "A weak ridge keeps them finite: trust their signs, and not their sizes or standard errors.",
            "Merge rare levels, or leave such a column out of {covariates}.",
            code="separation",
        )


def _soundness(problem: Problem, ran: Run, order: Ints, check: CollapseCheck) -> Iterator[Note]:
    collapse = None if ran.is_sound else check.describe(ran.collapsed or ran.state, problem.survey, order)
    if ran.collapsed:
        text = STEADIED + (f": under plain EM, {collapse}." if collapse else ".")
        codes = problem.sample.scales.are_codes and not problem.categories
        remedy = ["If the values are codes, as a survey's are, pass {categorical}."] * codes
        note = Note(text, *remedy, code="steadied", categorical="all")
        # Ties in some columns are ordinary, unlike a component with no spread, or leaving the caller's start.
        if ran.from_init or _has_no_spread(problem, ran):
            warn(note, CollapseWarning)
        yield note
    elif collapse:
        warn(
            note := Note(f"The fit is not sound: {collapse}.", _REMEDY, code="unsound", prior=True),
            CollapseWarning,
        )
        yield note
    weights, least = ran.state.estimate.weights[0, order], ran.start.least_weight
    for component in np.flatnonzero((weights == least) & (least > 0)):
        text = f"The weight of component {component} is held at {least:.3g}. Left free, it would keep too few rows."
        yield Note(text, code="held_weight")


def _has_no_spread(problem: Problem, ran: Run) -> bool:
    """Whether some component is empty, or its rows are all the same."""
    sample = problem.sample
    labels = sample.labels(ran.state.estimate.components)
    parts = (sample.rows[labels == component] for component in range(ran.state.estimate.weights.size))
    return any(not (part[1:] != part[:1]).any() for part in parts) and ran.state.estimate.weights.size > 1
