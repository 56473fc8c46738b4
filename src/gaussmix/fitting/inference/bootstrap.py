"""Refitting under random weights, for standard errors and for multiple imputation."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gaussmix._types import Column, Floats, Ints, Seed
from gaussmix.backends import choose
from gaussmix.distributions import checks
from gaussmix.distributions.mixed.mixture import MixedMixture
from gaussmix.distributions.robust import RobustMixture
from gaussmix.errors import require_memory
from gaussmix.fitting.em.batch import Fitted, on_gaussian_scale
from gaussmix.fitting.exponents import Solved, with_best_exponents
from gaussmix.fitting.final import FinalRuns
from gaussmix.fitting.problem import Problem
from gaussmix.fitting.rules.families import Family
from gaussmix.fitting.search.finalists import Start
from gaussmix.sources import Source, open_source
from gaussmix.sources.memory import ArraySource
from gaussmix.sources.options import row_fields
from gaussmix.sources.transformed import TransformedSource
from gaussmix.tables import Levels
from gaussmix.tables.intervals import with_intervals
from gaussmix.tables.levels import numeric_positions
from gaussmix.tables.reader import Places

if TYPE_CHECKING:
    from gaussmix.fitting.result import Fit


class StandardErrors(NamedTuple):
    """The standard error of each parameter, in the shapes of the model's own: (k,), (k, d) and (k, d, d)."""

    weights: Floats
    means: Floats
    covs: Floats


class MixedErrors(NamedTuple):
    """As ``StandardErrors``, with those of each categorical column's (k, levels) probabilities."""

    weights: Floats
    means: Floats
    covs: Floats
    probabilities: dict[Column, Floats]


def _parameters(model: Fitted) -> list[Floats]:
    tables = model.probabilities.values() if isinstance(model, MixedMixture) else ()
    return [
        model.weights,
        model.means,
        model.scales if isinstance(model, RobustMixture) else model.covs,
        *tables,
    ]


def standard_errors(
    fit: Fit, data: Any, resamples: int, seed: Seed, sample_weight: Any
) -> StandardErrors | MixedErrors:
    resamples = checks.count(resamples, "resamples", 2)
    fitted = _parameters(fit.model)
    sums, squares = ([np.zeros(part.shape) for part in fitted] for _ in range(2))
    for model in _refits(fit, data, resamples, checks.generator(seed), sample_weight):
        for i, part in enumerate(_parameters(model)):
            sums[i] += part - fitted[i]
            squares[i] += np.square(part - fitted[i])
    spreads = (
        np.maximum(square - total**2 / resamples, 0) for total, square in zip(sums, squares, strict=True)
    )
    weights, means, covs, *tables = (np.sqrt(spread / (resamples - 1)) for spread in spreads)
    if not tables:
        return StandardErrors(weights, means, covs)
    return MixedErrors(weights, means, covs, dict(zip(fit.model.levels, tables, strict=True)))


def completed_tables(fit: Fit, data: Any, draws: int, seed: Seed, sample_weight: Any) -> list[Any]:
    draws, rng = checks.count(draws, "draws", 1), checks.generator(seed)
    if "error_cov" in dict(fit._fields):
        raise ValueError("draws does not go with a fit that had error_cov. Use fit.model.denoise.")
    # What is not a table in memory is refused before any refit.
    fit.model._rows(with_intervals(data, fit.model.names, fit.model._d, fit._intervals.get("intervals"))[0])
    require_memory(
        8.0 * draws * fit.n_rows * fit.model._d, f"{draws:,} completed tables", "Ask for fewer draws."
    )
    return [
        model.impute(data, draws=1, seed=rng, **fit._intervals)[0]
        for model in _refits(fit, data, draws, rng, sample_weight)
    ]


def _refits(
    fit: Fit, data: Any, count: int, rng: np.random.Generator, sample_weight: Any
) -> Iterator[Fitted]:
    """Each row gets a Gamma weight whose mean is its own (Rubin's Bayesian bootstrap).

    Resampling rows would drop a third of them, and with them now and then a small component or a rare column.
    """
    model, backend = fit.model, choose(threads=fit._settings.threads)
    levels, own = (model._levels, model._transforms) if isinstance(model, MixedMixture) else ({}, {})
    numeric = numeric_positions(model._d, levels)
    transforms = {numeric.index(j): transform for j, transform in own.items()}
    if lost := [option for option, asked in fit._fields if asked is None]:
        raise ValueError(
            f"The refits need {lost[0]}, and a fit keeps no array. Fit a table, with {lost[0]} naming its columns."
        )
    fields = row_fields(**dict(fit._fields))
    with open_source(
        data, sample_weight=sample_weight, names=model.names, categorical=Places(levels), fields=fields
    ) as source:
        survey = source.survey
        width = len(survey.mean) + len(source.levels)
        if (survey.n_rows, width) != (fit.n_rows, model._d) or not np.isclose(survey.total, fit._total):
            raise ValueError(
                f"This data has {survey.n_rows:,} rows of weight {survey.total:g} in {width} columns, "
                f"and the fit had {fit.n_rows:,} of weight {fit._total:g} in {model._d}. Pass the data and "
                "weights that were fitted. To fill other rows, use fit.model.impute."
            )
        seen = TransformedSource(source, transforms).survey if transforms else survey
        if (
            np.abs(seen.mean - fit._centre) > 1e-6 * np.sqrt(seen.variance) + 1e-13 * np.abs(seen.mean)
        ).any() or not _same_levels(levels, source):
            raise ValueError(
                "This data has other values than the fit had. Pass the columns that were fitted, in the same order."
            )
        require_memory(16.0 * survey.length * (model._d + 2), "The bootstrap", "Fit a sample of the rows.")
        rows = source.take(np.arange(survey.length))
    family = Family.named(fit.covariance, len(survey.mean), fit.rank)
    # A hundredth of a nat is far below what the resamples differ by.
    settings = replace(fit._settings, max_iter=max(fit._settings.max_iter, 1000), tol=1e-3 / survey.total)
    held = ArraySource(rows, model.names, backend, source.levels)
    held.fields = source.fields

    def scaled(source: Source) -> Source:
        return TransformedSource(source, transforms) if transforms else source

    original = Problem(scaled(held), settings, fit.k, family.form, rng)
    start = Start(original.rule(family).start(on_gaussian_scale(model)), steadying=fit._steadying)
    for _ in range(count):
        drawn = rng.standard_gamma(np.ones(len(rows)) if rows.weights is None else rows.weights)
        problem = original.reweighted(
            scaled(held.holding(replace(rows, weights=drawn * (survey.total / drawn.sum()))))
        )
        ran = FinalRuns(problem, family).converge(start)
        ran.require_success(settings)
        if transforms:
            problem, _, ran, _ = with_best_exponents(Solved(problem, fit.covariance, ran))
        refit = problem.model(family, ran.state.estimate, slice(None))
        yield (
            refit
            if settings.holds_values or fit.classes
            else problem.model(family, ran.state.estimate, matching(model, refit))
        )


def _same_levels(levels: Levels, source: Source) -> bool:
    found = compress((level for own in source.levels.values() for level in own), source.survey.levels)
    return list(found) == [level for j in sorted(levels) for level in levels[j]]


def matching(model: Fitted, refit: Fitted) -> Ints:
    """For each of the model's components, the refit's that is nearest, no two the same."""
    if len(model) == 1:
        return np.zeros(1, np.intp)
    from scipy.optimize import linear_sum_assignment

    order: Ints = linear_sum_assignment(_divergences(model, refit))[1]
    return order


def _divergences(model: Any, refit: Any) -> Any:
    """(k, k): about twice the KL divergence between components, in each column by itself."""
    if isinstance(model, RobustMixture):
        return _divergences(model._base, refit._base)
    if isinstance(model, MixedMixture):
        apart = np.sqrt(refit._probabilities[None]) - np.sqrt(model._probabilities[:, None])
        of_numbers = 0 if model.gaussians is None else _divergences(model.gaussians, refit.gaussians)
        return 4 * np.square(apart).sum(axis=2) + of_numbers
    # Spreads tell apart components that share a mean.
    ratios = refit._covariances.variances[None] / model._covariances.variances[:, None]
    apart = np.square(refit.means[None] - model.means[:, None]) / model._covariances.variances[:, None]
    return (apart + ratios - np.log(ratios)).sum(axis=2)
