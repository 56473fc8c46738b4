"""Refitting under random weights, for standard errors and for multiple imputation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints, Seed
from gaussmix.backends import choose
from gaussmix.distributions import Mixture, checks
from gaussmix.errors import require_memory
from gaussmix.fitting.final import FinalRuns
from gaussmix.fitting.problem import Problem
from gaussmix.fitting.rules.families import Family
from gaussmix.fitting.search.finalists import Start
from gaussmix.sources import open_source
from gaussmix.sources.memory import ArraySource

if TYPE_CHECKING:
    from gaussmix.fitting.result import Fit


class StandardErrors(NamedTuple):
    """The standard error of each parameter, in the shapes of the model's own: (k,), (k, d) and (k, d, d)."""

    weights: Floats
    means: Floats
    covs: Floats


def standard_errors(fit: Fit, data: Any, resamples: int, seed: Seed, sample_weight: Any) -> StandardErrors:
    resamples = checks.count(resamples, "resamples", 2)
    fitted = fit.model.weights, fit.model.means, fit.model.covs
    sums, squares = ([np.zeros(part.shape) for part in fitted] for _ in range(2))
    for model in _refits(fit, data, resamples, checks.generator(seed), sample_weight):
        for i, part in enumerate((model.weights, model.means, model.covs)):
            sums[i] += part - fitted[i]
            squares[i] += np.square(part - fitted[i])
    spreads = (
        np.maximum(square - total**2 / resamples, 0) for total, square in zip(sums, squares, strict=True)
    )
    return StandardErrors(*(np.sqrt(spread / (resamples - 1)) for spread in spreads))


def completed_tables(fit: Fit, data: Any, draws: int, seed: Seed, sample_weight: Any) -> list[Any]:
    draws, rng = checks.count(draws, "draws", 1), checks.generator(seed)
    fit.model._rows(data)  # What is not a table in memory is refused before any refit.
    require_memory(
        8.0 * draws * fit.n_rows * fit.model._d, f"{draws:,} completed tables", "Ask for fewer draws."
    )
    return [
        model.impute(data, draws=1, seed=rng)[0] for model in _refits(fit, data, draws, rng, sample_weight)
    ]


def _refits(
    fit: Fit, data: Any, count: int, rng: np.random.Generator, sample_weight: Any
) -> Iterator[Mixture]:
    """Each row gets a Gamma weight whose mean is its own (Rubin's Bayesian bootstrap).

    Resampling rows would drop a third of them, and with them now and then a small component or a rare column.
    """
    model, backend = fit.model, choose(threads=fit._settings.threads)
    with open_source(data, sample_weight=sample_weight, names=model.names) as source:
        survey = source.survey
        if (survey.n_rows, len(survey.mean)) != (fit.n_rows, model._d) or not np.isclose(
            survey.total, fit._total
        ):
            raise ValueError(
                f"This data has {survey.n_rows:,} rows of weight {survey.total:g} in {len(survey.mean)} columns, "
                f"and the fit had {fit.n_rows:,} of weight {fit._total:g} in {model._d}. Pass the data and "
                "weights that were fitted. To fill other rows, use fit.model.impute."
            )
        if (
            np.abs(survey.mean - fit._centre) > 1e-6 * np.sqrt(survey.variance) + 1e-13 * np.abs(survey.mean)
        ).any():
            raise ValueError(
                "This data has other values than the fit had. Pass the columns that were fitted, in the same order."
            )
        require_memory(16.0 * survey.length * (model._d + 2), "The bootstrap", "Fit a sample of the rows.")
        rows = source.take(np.arange(survey.length))
    family = Family.named(fit.covariance, model._d)
    # A hundredth of a nat is far below what the resamples differ by.
    settings = replace(fit._settings, max_iter=max(fit._settings.max_iter, 1000), tol=1e-3 / survey.total)
    original = Problem(ArraySource(rows, model.names, backend), settings, fit.k, family.form, rng)
    for _ in range(count):
        drawn = rng.standard_gamma(np.ones(len(rows)) if rows.weights is None else rows.weights)
        problem = original.reweighted(
            ArraySource(replace(rows, weights=drawn * (survey.total / drawn.sum())), model.names, backend)
        )
        rule = problem.rule(family)
        ran = FinalRuns(problem, family).converge(Start(rule.start(model), steadying=fit._steadying))
        ran.require_success(settings)
        refit = rule.model(ran.state.estimate, slice(None), model.names)
        yield (
            refit
            if settings.holds_values
            else rule.model(ran.state.estimate, matching(model, refit), model.names)
        )


def matching(model: Mixture, refit: Mixture) -> Ints:
    """For each of the model's components, the refit's that is nearest, no two the same."""
    if len(model) == 1:
        return np.zeros(1, np.intp)
    from scipy.optimize import linear_sum_assignment

    # KL between components, in each column by itself; spreads tell apart components that share a mean.
    ratios = refit._covariances.variances[None] / model._covariances.variances[:, None]
    apart = np.square(refit.means[None] - model.means[:, None]) / model._covariances.variances[:, None]
    order: Ints = linear_sum_assignment((apart + ratios - np.log(ratios)).sum(axis=2))[1]
    return order
