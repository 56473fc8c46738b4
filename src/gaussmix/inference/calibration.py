"""Correcting a regression's quantiles by where unseen targets fall among them.

Levels are handled as probits, on which a model that is merely too sure is wrong by a straight line.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from scipy.special import ndtr, ndtri

from gaussmix._types import Floats, Rows
from gaussmix.data import RowBlock
from gaussmix.data.arrays import first_values
from gaussmix.engine.rules.families import Family
from gaussmix.inference.reopening import scaled
from gaussmix.models import Conditional, Mixture
from gaussmix.search import tuning
from gaussmix.search.choosing import best_run
from gaussmix.search.final import FinalRuns, Start
from gaussmix.search.problem import Problem
from gaussmix.sources.base import ArraySource

if TYPE_CHECKING:
    from gaussmix.inference.record import FitRecord

# The levels that are measured. Those between are interpolated, which smooths the noise of the ranks.
_LEVELS = np.array([0.001, 0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99, 0.999])
# A target is placed among the quantiles at these probits. Beyond them, a level cannot be told from 1.
_PROBITS = np.linspace(-8, 8, 49)
# This many rows measure the coverage of a 90% band to within half a point.
_ENOUGH_ROWS = 5000
# With this many rows a parameter, a model fits its own rows no better than others, to that precision.
_ROWS_A_PARAMETER = 200


class LevelCorrection(NamedTuple):
    """For a target to lie below it with the ``wanted`` probit, ask the model for the ``asked`` one. Both ascend."""

    wanted: Floats
    asked: Floats

    def levels(self, q: Floats) -> Floats:
        wanted, asked, probits = self.wanted, self.asked, ndtri(q)
        beyond = probits - probits.clip(wanted[0], wanted[-1])
        slope = max(1.0, np.ptp(asked) / np.ptp(wanted))
        found = np.minimum(np.interp(probits, wanted, asked) + slope * beyond, _PROBITS[-1])
        return np.where(q == 1, 1.0, ndtr(np.where(q == 0, found, np.maximum(found, -37))))


def each_target(model: Mixture, inputs: int) -> Iterator[Conditional]:
    """The conditional of each column after the first ``inputs``, given those."""
    given = list(range(inputs))
    return (model.marginal([*given, j]).conditional(given) for j in range(inputs, model._d))


def calibrate(
    fit: FitRecord, rows: RowBlock, inputs: int, rng: np.random.Generator
) -> list[LevelCorrection] | None:
    """One for each target, which has no gaps. None if the rows are too few to hold some out."""
    scored = list(_unseen(fit, rows[rng.permutation(np.flatnonzero(rows.used))], rng))
    n = sum(len(held) for _, held in scored)
    # A level below 1 / (n + 1) is beyond the least of n rows.
    levels = _LEVELS[np.minimum(_LEVELS, 1 - _LEVELS) * (n + 1) > 0.999]
    if len(levels) < 3:
        return None
    probits = np.hstack([_probits(model, held.values, inputs) for model, held in scored])
    weights = np.concatenate([held.frequencies for _, held in scored])
    weights, calibrations = weights / weights.mean(), []
    for own in probits:
        order = own.argsort()
        ranks = weights[order].cumsum() + (1 - weights[order]) / 2
        calibrations.append(LevelCorrection(ndtri(levels), np.interp(levels * (n + 1), ranks, own[order])))
    return calibrations


def _probits(model: Mixture, rows: Rows, inputs: int) -> Floats:
    """Where each target lies in its predicted distribution: (targets, n)."""
    found = []
    for targets, conditional in zip(rows[:, inputs:].T, each_target(model, inputs), strict=True):
        quantiles = conditional.quantile(rows[:, :inputs], ndtr(_PROBITS))[:, 0]
        found.append([np.interp(y, own, _PROBITS) for y, own in zip(targets, quantiles, strict=True)])
    return np.array(found)


def _unseen(fit: FitRecord, rows: RowBlock, rng: np.random.Generator) -> Iterator[tuple[Mixture, RowBlock]]:
    """Models like the fit's, each with some of the shuffled rows that are as good as new to it."""
    if len(rows) >= _ROWS_A_PARAMETER * fit.n_parameters:
        yield cast(Mixture, fit.model), rows[:_ENOUGH_ROWS]
        return
    k, family = len(fit.model), Family.named(fit.covariance, rows.values.shape[1], fit.rank)
    settings = replace(fit._settings, effort=fit._settings.effort / tuning.FOLDS)
    original = settings.prior.model if settings.prior else None
    folds = np.arange(len(rows)) % tuning.FOLDS
    folds[first_values(rows.values)] = -1  # no fold holds these out
    for fold in range(min(tuning.FOLDS, math.ceil(_ENOUGH_ROWS * tuning.FOLDS / len(rows)))):
        if not 0 < np.count_nonzero(folds == fold) <= len(rows) - (k if original is None else 1):
            continue
        # A search of its own, since a start from the fit would remember the held-out rows.
        source = scaled(ArraySource(rows[folds != fold]), fit.model)
        problem = Problem(source, settings, k, family, int(rng.integers(2**63)))
        if original is None:
            state = best_run(problem).state
        else:
            state = FinalRuns(problem).converge(Start(problem.rule().start(original))).state
        if state.objective[0] > -np.inf:
            yield (
                cast(Mixture, problem.model(state.estimate, slice(None))),
                rows[folds == fold][:_ENOUGH_ROWS],
            )
