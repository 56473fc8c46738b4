"""``fit_groups``: a mixture for each group of a table's rows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends import choose
from gaussmix.covariance import Form
from gaussmix.engine.batch import pick
from gaussmix.errors import CollapseWarning, ConvergenceWarning, InputWarning, Note, warn
from gaussmix.fitting.api import concluded
from gaussmix.fitting.grouped.reading import Keyed, in_order, read
from gaussmix.fitting.grouped.result import BatchFits, GroupFits
from gaussmix.fitting.many import fit_each
from gaussmix.fitting.options import Keywords, Options, takes_options
from gaussmix.fitting.result import Fit
from gaussmix.progress import Report, reporting
from gaussmix.search.batches import ManyTables
from gaussmix.search.choosing import RunScores
from gaussmix.search.exponents import Solved
from gaussmix.search.final import Run, Runs
from gaussmix.search.problem import Problem
from gaussmix.search.soundness import Flaw
from gaussmix.search.tables import gathered
from gaussmix.sources.labels import sizes_for_labels
from gaussmix.sources.weights import per_group, weighted
from gaussmix.stats import criteria

# A model that can be compared by BIC, two kinds of last resort, and no model.
_COMPARABLE, _FEW_ROWS, _UNSOUND, _NONE = range(4)
# Its square is far from overflow.
_LARGEST = 1e100


@takes_options()
def fit_groups(data: Any, k: int | Iterable[int], *, by: Any, **keywords: Unpack[Keywords]) -> GroupFits:
    """Fit a mixture to each group of rows, all at once. No group's result depends on the others.

    Each gets what :func:`fit` gives for its rows, or else a reason in the result's ``table``.

    Args:
        data: n rows: a frame, an array, or a path or glob. They are held in memory. NaN, None and nulls are gaps.
        k: The number of components, or several, of which each group takes the best by BIC.
        by: The column that holds each row's key, a list of such columns, or (n,) or (n, c) keys in the order of
            the rows. A row whose key has a gap is left out.
        covariance: A family as :func:`fit` names it, a list of them to choose from by BIC, or "all".
        columns: The columns to fit. None means all but the keys and the weights; of a file, the numeric ones.

    The other arguments are those of :func:`fit`.

    >>> import gaussmix as gx
    >>> groups = gx.fit_groups("examples/penguins.csv", [1, 2], by="species", columns="body_mass_g")
    >>> list(groups), groups["Gentoo"].model.mean.round()
    (['Adelie', 'Chinstrap', 'Gentoo'], array([5076.]))
    """
    options = group_options(data, k, keywords)
    return fit_keyed(read(data, by, options.rows), options)


def group_options(data: Any, k: Any, keywords: Any) -> Options:
    options = Options.parse(data, 1 if k is None else k, keywords, several=True)
    options.refuse("shape", "checkpoint", "device", "covariates", "predictors", beside="by")
    if isinstance(options.init, np.ndarray):
        options.refuse("init", beside="by, unless it is a model")
    return options


def fit_keyed(keyed: Keyed, options: Options) -> GroupFits:
    settings = options.settings
    rows, keys, count = keyed.source.rows, keyed.keys, len(keyed.keys.columns[0])
    if not count:
        raise ValueError(
            "No row has a key. Check by." if len(rows) else "The data has no rows. Pass at least one."
        )
    order, edges = in_order(keys.places, count)
    source = keyed.source.holding(gathered(rows, order))
    source.backend = choose(threads=settings.threads)
    options = replace(options, sizes=tuple(sizes_for_labels(source, list(options.sizes), implied=False)))
    if rows.weights is not None:
        # A fault in one group's cells must not stop the others.
        tame = np.nan_to_num(source.rows.values).clip(-_LARGEST, _LARGEST)
        weighed = weighted(source.holding(replace(source.rows, values=tame)), options.rows.weight_kind)
        keyed, source.weight_kind = keyed._replace(notes=keyed.notes + weighed.notes), weighed.weight_kind
        if source.weight_kind == "sampling":
            source.rows = per_group(source.rows, edges)
    tables = ManyTables(source, edges, options.search_seed, settings.threads)
    with reporting(options.progress) as report:
        batches, fits, reasons = _best_fits(tables, options, report)
    notes = list(keyed.notes)

    def tell(category: type[Warning], text: str, *remedies: str, code: str) -> None:
        notes.append(Note(text, *remedies, code=code))
        warn(notes[-1], category)

    if keyless := len(rows) - int(edges[-1]):
        tell(InputWarning, f"Left out {keyless:,} of {len(rows):,} rows, which have no key.", code="no_key")
    if reasons:
        first, reason = next(iter(reasons.items()))
        text = f"{len(reasons):,} of {count:,} groups could not be fitted, and the table says why. "
        tell(InputWarning, f"{text}The first is {keys.listed[first]!r:.80}. {reason}", code="failed_groups")
    flawed = [one.flaw > 0 for one in batches] + [[fit._has_note("unsound") for fit in fits.values()]]
    if unsound := np.count_nonzero(np.concatenate(flawed)):
        text = f"The fits of {unsound:,} of {count:,} groups are not sound, as their notes say."
        tell(CollapseWarning, text, "Leave out {reg}, or try fewer components.", code="unsound")
    ended = [one.converged for one in batches] + [[fit.converged for fit in fits.values()]]
    if settings.max_iter and (slow := np.count_nonzero(np.concatenate(ended) == 0)):
        text = f"EM had not converged in {slow:,} of {count:,} groups after {settings.max_iter} steps."
        tell(ConvergenceWarning, text, "Raise {max_iter}.", code="not_converged")
    survey: Any = tables.survey
    means = survey.mean[:, 0, : rows.values.shape[1]]
    sizes = survey.n_rows[:, 0], survey.n_missing[:, 0], survey.total[:, 0], means
    found = batches, fits, reasons, settings, source.weight_kind
    return GroupFits(keyed.layout, keys.columns, keys.listed, tuple(notes), sizes, *found)


class _Entry(NamedTuple):
    groups: Ints
    tiers: Ints
    scores: Floats
    is_singular: Mask
    fits: BatchFits | Fit


def _best_fits(
    tables: ManyTables, options: Options, report: Report
) -> tuple[list[BatchFits], dict[int, Fit], dict[int, str]]:
    """The fits that were found in batches, those that were found alone, and a reason for each group that has none."""
    count, sizes, failures = len(tables.sizes), list(options.sizes), dict[int, ValueError]()
    tiers, scores, chosen = np.full(count, _NONE), np.full(count, np.inf), np.full(count, -1)
    kept, is_singular, done = dict[int, _Entry](), np.zeros(count, bool), 0
    families = options.families(tables.rows.values.shape[1])
    total = count * len(sizes) * len(families) * len(options.variants)
    report("fitting", 0, total)
    for variant in options.variants:
        for family, name in families.items():
            one = options.one(name, family, variant)
            for entry in fit_each(tables, sizes, one, partial(_entry, one, name), failures):
                groups, tier, score = entry[:3]
                better = (tier < tiers[groups]) | ((tier == tiers[groups]) & (score < scores[groups]))
                won = groups[better := better & (tier < _NONE)]
                tiers[won], scores[won], chosen[won] = tier[better], score[better], done
                is_singular[groups] |= entry.is_singular
                if len(won):
                    kept[done] = entry
                report("fitting", done := done + len(groups), total)
    report("fitting", total, total)
    if failures and (chosen < 0).all():
        # The options themselves may be at fault.
        raise next(iter(failures.values()))
    reasons = tables.reasons | {j: str(error) for j, error in failures.items()}
    reasons = {
        j: reasons.get(j) or _reason(int(tables.sizes[j]), sizes[0], is_singular[j])
        for j in np.flatnonzero(chosen < 0).tolist()
    }
    winners = [
        (fits, groups, own)
        for key, (groups, *_, fits) in kept.items()
        if (own := chosen[groups] == key).any()
    ]
    batches = [
        fits if own.all() else pick(fits, own) for fits, _, own in winners if isinstance(fits, BatchFits)
    ]
    return batches, {int(groups[0]): fits for fits, groups, _ in winners if isinstance(fits, Fit)}, reasons


def _entry(options: Options, name: str, groups: Ints, problem: Problem, ran: Run | Runs) -> _Entry:
    scores, n_parameters = RunScores.of(problem, ran), problem.n_parameters(problem.k)
    tiers = np.select(
        [scores.flaw == Flaw.FAILED, scores.flaw > 0, ~scores.has_rows], [_NONE, _UNSOUND, _FEW_ROWS]
    )
    for place in np.flatnonzero(scores.flaw == Flaw.EMPTY):
        rows = problem.starts.points.values[slice(*problem.sample.ranges[place])]
        tiers[place] = _NONE if len(np.unique(rows, axis=0)) < problem.k else _UNSOUND
    # Where no candidate has the rows that it needs, the likelihood is no guide and the simplest wins.
    bic = criteria(scores.blurred, 0, n_parameters, np.ravel(problem.survey.total))["bic"]
    if isinstance(ran, Run):
        fits: BatchFits | Fit = concluded(Solved(problem, name, ran), options.init)
    else:
        estimate, steadying = scores.state.estimate, ran.start.steadying
        order = np.arange(len(groups))[:, None], estimate.orders()
        own = slice(None) if estimate.form is Form.TIED else order
        fits = BatchFits(
            name,
            n_parameters,
            groups,
            estimate.weights[order],
            estimate.means[order],
            estimate.covs[own],
            estimate.factors[own],
            scores.state.loglik,
            scores.state.log_certainty,
            ran.converged,
            ran.history,
            scores.flaw,
            scores.collapse,
            problem.stand_ins > np.zeros(problem.survey.mean.shape),
            steadying and steadying._replace(target=steadying.target[own]),  # type: ignore[index]
        )
    return _Entry(groups, tiers, np.where(tiers, n_parameters, bic), scores.flaw == Flaw.FAILED, fits)


def _reason(n_rows: int, k: int, is_singular: bool) -> str:
    if n_rows < k:
        return f"It has only {n_rows:,} rows, for {k:,} components."
    if is_singular:
        return "A covariance is singular: its rows are too few, or lie in a plane."
    return f"It has too few distinct rows for {k:,} components."
