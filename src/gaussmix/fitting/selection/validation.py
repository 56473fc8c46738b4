"""The held-out likelihood of each candidate."""

from __future__ import annotations

import numpy as np

from gaussmix.engine.loop import expect
from gaussmix.fitting.selection.tournament import Tournament
from gaussmix.progress import Report, silent
from gaussmix.search import tuning
from gaussmix.search.problem import Problem
from gaussmix.sources.transformed import TransformedSource


def cross_validate(whole: Tournament, report: Report) -> None:
    """Set each candidate's ``cv``. Every fold has a race of its own, so no held-out row helps to choose a start."""
    problem, sample = whole.problem, whole.problem.sample
    if (n := len(sample.rows)) < 2 * tuning.FOLDS:
        raise ValueError(
            f"Cross-validation needs {2 * tuning.FOLDS} rows, and there are {n}. Use another criterion."
        )
    folds, sizes = problem.rng.permutation(n) % tuning.FOLDS, sorted({c.k for c in whole.candidates})
    # A column with gaps keeps its first value out of the folds, so that each of them can fit it.
    gaps = np.isnan(sample.rows)
    folds[gaps.argmin(axis=0)[gaps.any(axis=0)]] = -1
    totals = np.zeros(len(whole.candidates))
    for fold in range(tuning.FOLDS):
        report("validating", fold, tuning.FOLDS)
        held = folds == fold
        most = max(min(problem.k, n - int(held.sum())), sizes[0])
        part = Problem(sample.part(~held), problem.settings, most, problem.form, problem.rng)
        # A level that only the held-out rows have must not be impossible.
        part.categories, part.noise = problem.categories, problem.noise
        (tournament := Tournament(part, whole.families, sizes, "bic")).race(silent)
        unseen = sample.part(held)
        totals += [
            expect(unseen, c.state.estimate).loglik[0] if c.state else np.nan for c in tournament.candidates
        ]
    counted = folds >= 0
    scale = problem.survey.total / (
        counted.sum() if sample.weights is None else sample.weights[counted].sum()
    )
    jacobian = problem.source.log_jacobian if isinstance(problem.source, TransformedSource) else 0.0
    for candidate, total in zip(whole.candidates, totals, strict=True):
        candidate.cv = float(-2 * (scale * total + jacobian)) if np.isfinite(total) else None
