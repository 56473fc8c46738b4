"""The held-out likelihood of each candidate."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gaussmix._types import Floats
from gaussmix.engine.loop import expect
from gaussmix.fitting.selection.tournament import Tournament
from gaussmix.progress import Report
from gaussmix.search.problem import Problem
from gaussmix.search.sample import Sample
from gaussmix.search.tuning import FOLDS
from gaussmix.sources.transformed import TransformedSource

# The folds are held in memory. A larger table is sampled.
_MOST_CELLS = 2**23


def cross_validate(whole: Tournament, report: Report) -> None:
    """Set each candidate's "cv". Every fold has a search of its own, so no held-out row helps to choose a start."""
    problem, sizes = whole.problem, sorted({one.k for one in whole.candidates})
    size = max(_MOST_CELLS // problem.sample.width, len(problem.sample.rows))
    sample = (
        problem.sample
        if problem.sample.is_all
        else Sample(problem.source, size, problem.seed, problem.backend)
    )
    rows, totals = sample.source.rows, np.zeros(len(whole.candidates))
    for fold, held in enumerate(folds := _folds(problem, sample)):
        report("validating", fold, FOLDS)
        kept, unseen = (
            sample.source.holding(replace(rows, weights=weights)[weights > 0])
            for weights in (rows.frequencies - held, held)
        )
        most = max(min(problem.k, len(kept.rows)), sizes[0])
        part = Problem(kept, problem.settings, most, problem.family, problem.seed)
        # A level that only the held-out rows have must not be impossible.
        part.categories, part.noise = problem.categories, problem.noise
        (tournament := Tournament(part, {}, whole.families, sizes)).open()
        estimates = (one.estimate for one in tournament.candidates)
        totals += [expect(unseen, estimate).loglik[0] if estimate else np.nan for estimate in estimates]
    scale = problem.survey.total / folds.sum()
    jacobian = problem.source.log_jacobian if isinstance(problem.source, TransformedSource) else 0.0
    for candidate, total in zip(whole.candidates, totals, strict=True):
        candidate.scores["cv"] = float(-2 * (scale * total + jacobian)) if np.isfinite(total) else None


def _folds(problem: Problem, sample: Sample) -> Floats:
    """(folds, n). The weight of each row that each fold holds out. A count is so many rows, and they are dealt out."""
    weights, rng = sample.source.rows.frequencies, problem.generator(0, 2)
    are_counts = problem.source.weight_kind == "counts" and weights.max() < 2**53
    counts = (
        np.maximum(np.floor(weights), 1).astype(np.int64) if are_counts else np.ones(len(weights), np.int64)
    )
    if (n := counts.sum(dtype=float)) < 2 * FOLDS:
        raise ValueError(
            f"Cross-validation needs {2 * FOLDS} rows, and there are {n:.0f}. Use another criterion."
        )
    # A column with gaps keeps its first value out of the folds, so that each of them can fit it.
    gaps, dealt = np.isnan(sample.rows), counts.copy()
    dealt[gaps.argmin(axis=0)[gaps.any(axis=0)]] -= 1
    held = np.eye(FOLDS)[rng.permutation(len(counts)) % FOLDS] * (dealt == 1)[:, None]
    held[dealt > 1] = rng.multinomial(dealt[dealt > 1], np.full(FOLDS, 1 / FOLDS))
    folds: Floats = held.T / counts * weights
    return folds
