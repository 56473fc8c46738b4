"""Each group's best candidate, among the sizes and families that were fitted."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussmix._types import Floats, Ints, Mask
from gaussmix.covariance import Form
from gaussmix.engine.batch import pick
from gaussmix.engine.rules.steady import Steadying
from gaussmix.fitting.api import concluded
from gaussmix.fitting.many import fit_each
from gaussmix.fitting.options import Options
from gaussmix.fitting.result import Fit
from gaussmix.progress import Report
from gaussmix.search.batches import ManyTables
from gaussmix.search.choosing import Verdict
from gaussmix.search.exponents import Solved
from gaussmix.search.final import Run, Runs
from gaussmix.search.problem import Problem
from gaussmix.search.soundness import Flaw
from gaussmix.stats import criteria

# A model that can be compared by BIC, two kinds of last resort, and no model.
_COMPARABLE, _FEW_ROWS, _UNSOUND, _NONE = range(4)


class Batch(NamedTuple):
    """The fits of some ``groups`` that were searched together, with their components in order.

    Attributes:
        history: (m,) objects.
        flaw: (m,). The worst ``Flaw``.
        collapse: (m,). That of the plain optimum, where a steadied estimate stands in.
        stand_ins: (m, 1, d). Which columns have no variance of their own.
    """

    covariance: str
    n_parameters: int
    groups: Ints
    weights: Floats
    means: Floats
    covs: Floats
    factors: Floats
    loglik: Floats
    log_certainty: Floats
    converged: Mask
    history: NDArray[Any]
    flaw: Ints
    collapse: Ints
    stand_ins: Mask
    steadying: Steadying | None


class _Entry(NamedTuple):
    groups: Ints
    tiers: Ints
    scores: Floats
    is_singular: Mask
    fits: Batch | Fit


def best_fits(
    tables: ManyTables, options: Options, report: Report
) -> tuple[list[Batch], dict[int, Fit], dict[int, str]]:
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
    batches = [fits if own.all() else pick(fits, own) for fits, _, own in winners if isinstance(fits, Batch)]
    return batches, {int(groups[0]): fits for fits, groups, _ in winners if isinstance(fits, Fit)}, reasons


def _entry(options: Options, name: str, groups: Ints, problem: Problem, ran: Run | Runs) -> _Entry:
    verdict, n_parameters = Verdict.of(problem, ran), problem.n_parameters(problem.k)
    tiers = np.select(
        [verdict.flaw == Flaw.FAILED, verdict.flaw > 0, ~verdict.has_rows], [_NONE, _UNSOUND, _FEW_ROWS]
    )
    for place in np.flatnonzero(verdict.flaw == Flaw.EMPTY):
        rows = problem.starts.points.values[slice(*problem.sample.ranges[place])]
        tiers[place] = _NONE if len(np.unique(rows, axis=0)) < problem.k else _UNSOUND
    # Where no candidate has the rows that it needs, the likelihood is no guide and the simplest wins.
    bic = criteria(verdict.merit, 0, n_parameters, np.ravel(problem.survey.total))["bic"]
    if isinstance(ran, Run):
        fits: Batch | Fit = concluded(Solved(problem, name, ran), options.init)
    else:
        estimate, steadying = verdict.state.estimate, ran.start.steadying
        order = np.arange(len(groups))[:, None], estimate.orders()
        own = slice(None) if estimate.form is Form.TIED else order
        fits = Batch(
            name,
            n_parameters,
            groups,
            estimate.weights[order],
            estimate.means[order],
            estimate.covs[own],
            estimate.factors[own],
            verdict.state.loglik,
            verdict.state.log_certainty,
            ran.converged,
            ran.history,
            verdict.flaw,
            verdict.collapse,
            problem.stand_ins > np.zeros(problem.survey.mean.shape),
            steadying and steadying._replace(target=steadying.target[own]),  # type: ignore[index]
        )
    return _Entry(groups, tiers, np.where(tiers, n_parameters, bic), verdict.flaw == Flaw.FAILED, fits)


def _reason(n_rows: int, k: int, is_singular: bool) -> str:
    if n_rows < k:
        return f"It has only {n_rows:,} rows, for {k:,} components."
    if is_singular:
        return "A covariance is singular: its rows are too few, or lie in a plane."
    return f"It has too few distinct rows for {k:,} components."
