"""Each group's best candidate, among the sizes and families that were fitted."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gaussmix._types import Ints, Mask
from gaussmix.covariance import Form
from gaussmix.engine.batch import Estimate, pick
from gaussmix.engine.rules.families import Family
from gaussmix.fitting.grouped.batches import ManySets
from gaussmix.fitting.grouped.search import Found
from gaussmix.progress import Report
from gaussmix.search.soundness import Flaw
from gaussmix.stats import criteria


class Candidate(NamedTuple):
    """One kind of model, and the ascending ``groups`` that have it. ``found`` has one model for each of those."""

    covariance: str
    n_parameters: int
    groups: Ints
    found: Found


def best_candidates(
    sets: ManySets, sizes: list[int], families: dict[str, Family], seed: int, report: Report
) -> tuple[list[Candidate], dict[int, str]]:
    """The candidates that some group chose, and a reason for each group that has none."""
    count, d, totals = len(sets.sizes), sets.rows.values.shape[1], np.ravel(sets.survey.total)
    tiers, scores, chosen = np.full(count, 3), np.full(count, np.inf), np.full(count, -1)
    candidates, is_singular = list[Candidate](), np.zeros(count, bool)
    for name, family in families.items():
        for k, (groups, found) in sets.fit(sizes, family, seed, report).items():
            n_parameters = k - 1 + k * d + family.n_parameters(k, d)
            rows = found.estimate.weights.min(axis=1) * np.maximum(totals[groups], sets.sizes[groups])
            tier = _tiers(found, rows < family.fewest_rows(d))
            # Where no candidate has the rows that it needs, the likelihood is no guide and the simplest wins.
            score = np.where(
                tier, n_parameters, criteria(found.merit, 0, n_parameters, totals[groups])["bic"]
            )
            better = (tier < tiers[groups]) | ((tier == tiers[groups]) & (score < scores[groups]))
            won = groups[better := better & (tier < 3)]
            tiers[won], scores[won], chosen[won] = tier[better], score[better], len(candidates)
            is_singular[groups[found.flaw == Flaw.FAILED]] = True
            candidates.append(pick(Candidate(name, n_parameters, groups, found), better))
    reasons = {
        j: sets.reasons.get(j) or _reason(int(sets.sizes[j]), sizes[0], is_singular[j])
        for j in np.flatnonzero(chosen < 0).tolist()
    }
    kept = (pick(one, chosen[one.groups] == j) for j, one in enumerate(candidates))
    return [
        one._replace(found=one.found._replace(estimate=_heaviest_first(one.found.estimate)))
        for one in kept
        if len(one.groups)
    ], reasons


def _tiers(found: Found, too_small: Mask) -> Ints:
    """0 for a model that can be compared by BIC, 1 or 2 for a last resort, and 3 for no model."""
    tiers = np.where(found.flaw > 0, 2, (found.collapse > 0) & too_small)
    return np.where(found.flaw >= Flaw.EMPTY, 3, tiers)


def _reason(n_rows: int, k: int, is_singular: bool) -> str:
    if n_rows < k:
        return f"It has only {n_rows:,} rows, for {k:,} components."
    if is_singular:
        return "A covariance is singular: its rows are too few, or lie in a plane."
    return f"It has too few distinct rows for {k:,} components."


def _heaviest_first(estimate: Estimate) -> Estimate:
    own = np.arange(len(estimate.weights))[:, None], estimate.orders()
    names = ["weights", "means", "log_weights"] + ["covs", "factors", "status"] * (
        estimate.form is not Form.TIED
    )
    return estimate._replace(**{name: getattr(estimate, name)[own] for name in names})
