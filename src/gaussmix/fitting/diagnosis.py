"""The notes and warnings of a fit: what is unsound in the model, and what a careful analyst would see in the data."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.covariance import Form
from gaussmix.data import listing
from gaussmix.data.clues import far_values
from gaussmix.data.levels import lookalikes
from gaussmix.engine.loop import State, expect
from gaussmix.engine.rules.designs import WithGate
from gaussmix.engine.rules.loadings import by_column, loadings_in, rank_of
from gaussmix.engine.rules.robust import LEAST_DOF, MOST_DOF, NOISE_REMEDY, noise_box
from gaussmix.errors import CollapseWarning, ConvergenceWarning, InputWarning, Note, column_label, warn
from gaussmix.fitting.combinations import goes_with
from gaussmix.inference import identification
from gaussmix.search.final import Run
from gaussmix.search.problem import Problem
from gaussmix.search.soundness import CollapseCheck, thinnest
from gaussmix.sources.base import Block, taken
from gaussmix.sources.designs import n_terms
from gaussmix.sources.labels import classes_of
from gaussmix.stats import ERRORS, NOISE, SLOPES, TAILS

# A row distorts a component if it alone gives this share of the variance in some direction, and Gaussian
# data would hold such a row only once in e^7, or a thousand, tables.
_LEVERAGE, _LOG_ODDS = 0.2, 7.0
# So few rows are not a cluster, in a table with this many rows a component.
_LONE_ROWS, _ROWS_A_COMPONENT = 3.5, 10
_MOST_NAMED, _MOST_SUSPECTS = 5, 100
# A component should have seen a column, if its share of the sample's values there is this many.
_EXPECTED_CELLS = 5.0
# A variance below this share of its standard error is lost in the measurement errors.
_RESOLVED = 0.25
# With fewer rows than this, and two for each column, any criterion often takes noise for clusters.
_ROWS_TO_CHOOSE = 20
STEADIED = "This is the steadied estimate, since the likelihood has no sound maximum near it"


def fit_notes(problem: Problem, ran: Run, state: State, order: Ints, check: CollapseCheck) -> Iterator[Note]:
    """``state`` is the run's under the plain likelihood, and ``order`` lists its components as the caller sees them."""
    settings, classes = problem.settings, classes_of(problem.source)
    # One step is the classical adaptation, and no run cut short.
    if not ran.converged and settings.max_iter > int(settings.adapts):
        remedies = "Raise {max_iter}.", "Or go on from here, with {init}fit.model."
        warn(Note(f"EM had not converged after {len(ran.history) - 1} steps.", *remedies), ConvergenceWarning)
    if ran.note:
        yield ran.note
    if classes:
        rest = " The rest are groups that have no label." * (len(order) > len(classes))
        yield Note(f"From component 0 on, the labels are {listing(classes)}.{rest}", code="classes")
    yield from _flat_columns(problem, ran)
    if problem.family.rank:
        yield from _heywood_cases(problem, ran, order)
    yield from _separation(problem, ran)
    # The components of a cluster of any shape are steadied, and mean nothing one by one.
    if not ran.joins:
        yield from _soundness(problem, ran, order, check)
    if settings.max_iter and settings.method == "em":
        yield from _gap_codes(problem)
        for j, levels in problem.source.levels.items():
            yield from lookalikes(levels, column_label(j, problem.names))
        # An adapted component is meant to have few rows, or none.
        if not (ran.joins or settings.adapts):
            yield from _of_components(problem, ran, state, order)
        if not ran.joins and settings.is_robust:
            yield from _of_tails_and_noise(problem, state, order)


def _of_components(problem: Problem, ran: Run, state: State, order: Ints) -> Iterator[Note]:
    if problem.d and not problem.settings.is_robust:
        pull = ran.start.steadying.pull if ran.start.steadying else 0.0
        yield from _wild_rows(problem, state, order.argsort(), pull)
    if not problem.settings.holds_values:
        yield from _unidentified(problem, state)
    if ERRORS in problem.source.fields:
        yield from _unresolved(problem, state, order)
    if problem.survey.n_missing and len(order) > 1:
        yield from _unseen_columns(problem, state, order.argsort())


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


def _heywood_cases(problem: Problem, ran: Run, order: Ints) -> Iterator[Note]:
    floored = loadings_in(problem.rule()).is_floored(ran.state.estimate, ran.state.moments)[0, order]
    if cases := np.argwhere(floored & ~problem.sample.scales.constant).tolist():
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
        remedy = ["Try fewer components, a simpler {covariance}, or {prior}."]
        note = Note(f"The fit is not sound: {collapse}.", *remedy, code="unsound", prior=True)
        warn(note, CollapseWarning)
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


def _of_tails_and_noise(problem: Problem, state: State, order: Ints) -> Iterator[Note]:
    if problem.settings.tails == "t":
        yield from _dof_at_limits(state.estimate.extras[TAILS][0, order])
    if problem.settings.noise and state.estimate.extras[NOISE][0, 0, 0] > 0:
        yield Note("The noise takes more than half of the rows.", NOISE_REMEDY, code="mostly_noise")
    if problem.noise and (mass := _noise_mass(problem)) > 1 + 1e-6:
        yield Note(
            f"Over the range of the rows, the given density of the noise adds up to {mass:.3g}, not 1. That inflates "
            "the log-likelihood, so BIC and the other criteria do not compare with those of other models.",
            "For a density that adds up to 1, pass {noise}.",
            code="noise_density",
            noise=True,
        )


def _noise_mass(problem: Problem) -> float:
    """The noise scores every row by its density, also outside the box in which that adds up to 1."""
    if problem.settings.noise is True or not (given := problem.noise):
        return 1.0
    constant = problem.sample.scales.constant
    around = noise_box(problem.source, None, True, constant * np.square(given.widths) / (2 * np.pi))
    assert around is not None
    return math.exp(min(np.log(around.widths / given.widths).sum(), 700))


def selection_notes(problem: Problem, k: int, sizes: list[int]) -> Iterator[Note]:
    rows = problem.survey.total / problem.survey.row_weight
    if len(sizes) > 1 and rows < _ROWS_TO_CHOOSE + 2 * problem.sample.width:
        yield Note(
            f"{rows:.0f} rows are too few to choose k reliably in {problem.sample.width} columns. "
            "Fix k from what you know, or use fewer columns.",
            code="few_rows",
        )
    elif len(sizes) > 1 and (k == sizes[-1] or k == sizes[0] > max(1, len(classes_of(problem.source)))):
        end, way = ("largest", "higher") if k == sizes[-1] else ("smallest", "lower")
        yield Note(
            f"k = {k} is the {end} that was tried, and a {way} k may be better.", "Widen {k}.", code="range"
        )


def _dof_at_limits(dof: Floats) -> Iterator[Note]:
    def which(held: Mask) -> str:
        return "component" + "s" * int(held.sum() > 1) + " " + ", ".join(map(str, np.flatnonzero(held)))

    if (capped := dof >= MOST_DOF).any():
        yield Note(
            f"The degrees of freedom are at their cap of {MOST_DOF:g} in {which(capped)}: "
            "the tails there are no heavier than a Gaussian's.",
            code="dof_cap",
        )
    if (floored := dof <= LEAST_DOF * (1 + 1e-6)).any():
        yield Note(
            f"The degrees of freedom are at their floor of {LEAST_DOF:g} in {which(floored)}: the tails there are "
            "heavier still, or hold rows of another kind, and rare values are likelier than the model says.",
            "Try {noise}, or more components.",
            "A lower number can be fixed, as in {tails}.",
            code="dof_floor",
            noise=True,
            tails=0.5,
        )


def _unidentified(problem: Problem, state: State) -> Iterator[Note]:
    sample, estimate, d = problem.sample, state.estimate, problem.d
    k, rank, levels = estimate.weights.size, rank_of(estimate) or 0, problem.source.levels
    sizes, n_parameters = list(map(len, levels.values())), problem.n_parameters(k)
    cells = identification.bracket_cells(sample.source.rows) if d else math.prod(sizes)
    is_identified = n_parameters < cells if d else identification.classes_are_identified(sizes, k)
    # Labels and covariates tell the cells of a table apart.
    if not (is_identified or classes_of(problem.source) or n_terms(problem.source)):
        note = Note(
            f"The model is not identified: its {n_parameters:,} parameters cannot be told from a table of "
            f"{cells:,} cells, and other values fit exactly as well.",
            "Lower {k}, or add columns." if k > 1 else "Use finer limits.",
            code="unidentified",
        )
        warn(note, InputWarning)
        yield note
    if rank > identification.most_factors(d):
        yield Note(
            f"The loadings are not identified: {d} columns determine at most {identification.most_factors(d)} "
            "factors. The covariances themselves are.",
            "Lower {rank}.",
            code="loadings",
        )
    if problem.survey.n_missing and estimate.form is not Form.DIAGONAL:
        together = identification.seen_together(sample.source.rows)
        if not (together.all() or sample.is_all):
            together = problem.source.reduce(_seen_together)
        if len(pairs := np.argwhere(np.triu(~together, 1)).tolist()):
            more = f", nor {len(pairs) - 1:,} more such pairs" if pairs[1:] else ""
            yield Note(
                f"No row has both {' and '.join(map(problem.label, pairs[0]))}{more}. Their covariance is not "
                "identified, so what the model says or imputes of one from the other is a guess.",
                code="unseen_pair",
            )


def _seen_together(block: Block) -> Mask:
    return identification.seen_together(taken(block.start + np.arange(len(block.rows)), block)[0])


def _gap_codes(problem: Problem) -> Iterator[Note]:
    columns: dict[float, list[tuple[int, float]]] = {}
    for column in np.flatnonzero(problem.sample.scales.spike_shares()).tolist():
        values, counts = problem.sample.scales.counted(column)
        if transform := problem.source.transforms.get(column):
            values = transform.inverse(values)
        for value in far_values(values, counts):
            share = counts[values == value].sum() / counts.sum()
            columns.setdefault(float(f"{value:.12g}"), []).append((column, share))
    for value, found in columns.items():
        (column, share), code = found[0], int(value) if abs(value) < 1e15 and value % 1 == 0 else value
        more = f", and recurs in {len(found) - 1} more" if len(found) > 1 else ""
        yield Note(
            f"The value {code} fills {share:.{int(share < 0.01)}%} of {problem.label(column)}{more}, far from "
            "all others. If it stands for a gap, make those cells gaps.",
            "In a file, {missing} does that.",
            code="sentinel",
            missing=code,
        )


def _unresolved(problem: Problem, state: State, order: Ints) -> Iterator[Note]:
    """n rows with errors of variance e tell a variance near 0 to within √(2 / Σ e⁻²)."""
    sample, estimate, form = problem.sample, state.estimate, state.estimate.form
    rows = sample.source.rows
    errors = rows.errors if rows.errors.ndim == 2 else rows.errors.diagonal(axis1=1, axis2=2)
    spread, shares = sample.scales.spread, sample.evaluate(estimate.components, posterior=True).posterior
    sharpness = np.where(np.isnan(rows.values), 0, np.square(spread / (errors + sample.floor)))
    weights = rows.frequencies * problem.survey.total / sample.source.survey.total
    doubt = spread * np.sqrt(2 / ((shares.T * weights) @ sharpness + 1e-12))
    doubt = doubt.min(axis=0, keepdims=True) if form is Form.TIED else doubt
    reference = doubt if form is Form.DIAGONAL else doubt[:, None] * np.eye(problem.d)
    hidden = thinnest(estimate.factors, reference[None], form, _RESOLVED)[0] < _RESOLVED
    if len(which := np.flatnonzero(np.broadcast_to(hidden, order.shape)[order] & (errors.max() > 0))):
        yield Note(
            f"In some direction, the errors explain all the spread of component {listing(which.tolist())}. Its own "
            "variance there cannot be told from 0, and EM nears 0 slowly.",
            "A simpler {covariance} or {prior} may settle it.",
            code="unresolved",
            prior=True,
        )


def _unseen_columns(problem: Problem, state: State, numbers: Ints) -> Iterator[Note]:
    sample, estimate = problem.sample, state.estimate
    seen = ~np.isnan(sample.rows)
    cells = sample.evaluate(estimate.components, posterior=True).posterior.T @ seen
    expected = estimate.weights.T * seen.sum(axis=0)
    for component, column in np.argwhere((cells < 0.5) & (expected > _EXPECTED_CELLS))[:_MOST_NAMED].tolist():
        yield Note(
            f"Component {numbers[component]} has next to no values in {problem.label(column)}, so what it says or "
            "imputes there is a guess. Leave that column out, or add rows that have it.",
            code="unseen_column",
        )


def _wild_rows(problem: Problem, state: State, numbers: Ints, pull: float) -> Iterator[Note]:
    sample, survey, estimate = problem.sample, problem.survey, state.estimate
    counts = state.moments.counts / survey.row_weight
    lone = (counts[0] < _LONE_ROWS) & (counts.sum() >= _ROWS_A_COMPONENT * counts.size)
    block = sample.source.rows
    positions: Ints = sample.positions
    if not sample.is_all:
        if not problem.source.keeps_order or not (lone.any() or _unlike_sample(problem, state)):
            return
        bulk = estimate._replace(log_weights=np.where(lone, -np.inf, estimate.log_weights))
        limit = np.median(sample.evaluate(bulk.components).logpdf) - math.log(survey.n_rows)
        strays = problem.source.least_likely(bulk.components, limit, _MOST_SUSPECTS)
        block, positions = strays.rows, strays.positions
    scores = sample.evaluate(estimate.components, block, labels=True, fill=True)
    values = scores.filled
    if block.errors is not None:
        # A row denoised by all components may lie far from each, and the caller knows it as it was measured.
        own_only = replace(block, labels=scores.labels.astype(np.int32))
        scores = sample.evaluate(estimate.components, own_only, labels=True, fill=True)
        values = np.where(np.isnan(block.values), values, block.values)
    behind = np.broadcast_to(estimate.form.rows_behind(counts + pull / survey.row_weight), counts.shape)[0]
    apart, factors = (
        scores.filled - estimate.means[0, scores.labels],
        by_column(estimate, given_others=False).factors,
    )
    for component in range(counts.size):
        members, factor = scores.labels == component, factors[0, min(component, factors.shape[1] - 1)]
        own = apart[members]
        if SLOPES in estimate.extras:
            slopes = estimate.extras[SLOPES][0, component]
            own -= (block.predictors[members] - slopes[:, -1]) @ slopes[:, :-1]
        apart[members] = own * factor if estimate.form is Form.DIAGONAL else own @ factor
    wild = lone[scores.labels] | _distorting(apart, estimate.form, behind[scores.labels], survey.n_rows)
    if not wild.any():
        return
    odd = np.abs(scores.filled[wild] - sample.scales.middle) / np.sqrt(sample.scales.spread)
    named = odd.max(axis=1).argsort()[::-1][:_MOST_NAMED]
    cases, places = [], problem.source.places
    for row, column in zip(np.flatnonzero(wild)[named], odd[named].argmax(axis=1).tolist(), strict=True):
        component, value = scores.labels[row], problem.in_own_units(values[row, column], column)
        effect = f"{'makes' if lone[component] else 'distorts'} component {numbers[component]}"
        where = f"{places.of(0).unit} {places.label(positions[row])}" if places else f"row {positions[row]}"
        cases.append(f"{where} {effect} ({problem.label(column)} is {value:g})")
    more = f"; and {len(odd) - len(named)} more" if len(odd) > len(named) else ""
    asked = problem.asked(problem.source.transforms)
    may_be_robust = goes_with("tails", asked) and goes_with("noise", asked)
    yield Note(
        f"Counting {'as in the file' if places else 'from 0'}, and almost alone, {'; '.join(cases)}{more}.",
        "Correct such cells, make them gaps, or leave the rows out.",
        *["Or fit with {tails} or {noise}, which such rows cannot bend."] * may_be_robust,
        code="wild_rows",
        tails="t",
        noise=True,
    )


def _unlike_sample(problem: Problem, state: State) -> bool:
    """A row that distorts a component makes it wider than the sample does, or is in the sample."""
    seen = expect(problem.sample.source, state.estimate).moments
    own, sampled = state.estimate.variances, seen.form.diagonals(seen.covs)
    return bool((own * (1 - _LEVERAGE) > sampled).any() or (own < sampled * (1 - _LEVERAGE)).any())


def _distorting(whitened: Floats, form: Form, rows: Floats, n: int) -> Mask:
    """Which rows hold too much of their component's variance, which has so many ``rows`` behind it."""
    if form is Form.DIAGONAL:
        squares, d, n = np.square(whitened).max(axis=1), 1, n * whitened.shape[1]
    else:
        squares, d = np.einsum("ij,ij->i", whitened, whitened), whitened.shape[1]
    leverage, odds = np.minimum(squares / np.maximum(rows - 1, 1), 1 - 1e-15), math.log(n) + _LOG_ODDS
    # Bartlett's chi-squared for leaving one row out, against Laurent and Massart's bound on its tail.
    surprise = -(rows - 2 - d / 2) * np.log1p(-leverage)
    wild: Mask = (leverage > _LEVERAGE) & (surprise > d + 2 * math.sqrt(d * odds) + 2 * odds)
    return wild
