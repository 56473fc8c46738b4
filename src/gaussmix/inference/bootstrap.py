"""Refitting under random weights, for standard errors, multiple imputation and stability."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gaussmix._stored import stored
from gaussmix._types import Column, Floats, Ints, Seed
from gaussmix.data.intervals import with_intervals
from gaussmix.engine.batch import Fitted, on_gaussian_scale
from gaussmix.engine.rules.families import Family
from gaussmix.errors import require_memory
from gaussmix.fitting.beginning import numbered_like_fixed
from gaussmix.fitting.exponents import Solved, with_best_exponents
from gaussmix.inference.identification import seen_together
from gaussmix.inference.reopening import fitted_rows, kept_fields, scaled
from gaussmix.models import checks
from gaussmix.models.mixed.mixture import MixedMixture
from gaussmix.models.robust import RobustMixture
from gaussmix.progress import silent
from gaussmix.search.choosing import best_run
from gaussmix.search.final import FinalRuns
from gaussmix.search.finalists import Start
from gaussmix.search.problem import Problem
from gaussmix.search.starts import Starts
from gaussmix.sources.memory import ArraySource

if TYPE_CHECKING:
    from gaussmix.inference.record import FitRecord


@stored
class StandardErrors(NamedTuple):
    """The standard error of each parameter, in the shapes of the model's own: (k,), (k, d) and (k, d, d)."""

    weights: Floats
    means: Floats
    covs: Floats


@stored
class MixedErrors(NamedTuple):
    """As ``StandardErrors``, with those of each categorical column's (k, levels) probabilities."""

    weights: Floats
    means: Floats
    covs: Floats
    probabilities: dict[Column, Floats]


def parameters(model: Any) -> dict[str, Floats]:
    """A model's arrays by name. The matrices of a t are its scales, and those of low rank are left out."""
    is_t = getattr(model, "_dof", None) is not None
    found = {"weights": model.weights, "means": model.means}
    if getattr(model, "rank", None):
        found["variances"] = model._covariances.variances
    else:
        found["covs"] = model.scales if is_t else model.covs
        found["variances"] = found["covs"].diagonal(axis1=1, axis2=2)
    if is_t:
        found["dof"] = model.dof
    if getattr(model, "_noise", None):
        found["noise_weight"] = np.array(model.noise_weight)
    if model.levels:
        found["probabilities"] = model._probabilities
    transforms = sorted(getattr(model, "_transforms", {}).items())
    return found | {
        "exponents": np.array([own.exponent for _, own in transforms if hasattr(own, "exponent")])
    }


def standard_errors(
    fit: FitRecord, data: Any, resamples: int, seed: Seed, sample_weight: Any
) -> StandardErrors | MixedErrors:
    resamples, model = checks.count(resamples, "resamples", 2), fit.model
    held = fitted_rows(fit, data, sample_weight=sample_weight, **kept_fields(fit))

    def arrays(refit: Any) -> dict[str, Floats]:
        return parameters(refit) | ({"covs": refit.covs} if fit.rank else {})

    errors = bootstrap_errors(fit, held, resamples, checks.generator(seed), arrays)
    shared = errors["weights"], errors["means"], errors["covs"]
    if not model.levels:
        return StandardErrors(*shared)
    tables = np.split(errors["probabilities"], np.cumsum(list(map(len, model.levels.values())))[:-1], axis=1)
    return MixedErrors(*shared, dict(zip(model.levels, tables, strict=True)))


def bootstrap_errors(
    fit: FitRecord,
    held: ArraySource,
    resamples: int,
    rng: np.random.Generator,
    arrays: Callable[[Any], dict[str, Floats]] = parameters,
) -> dict[str, Floats]:
    """The standard deviation of each of a model's ``arrays`` among refits."""
    fitted = arrays(fit.model)
    # Refits stay near their start on a ridge of the likelihood, however long it is.
    if fit._has_note("unidentified"):
        return {name: np.full(part.shape, np.inf) for name, part in fitted.items()}
    sums = {name: np.zeros((2, *part.shape)) for name, part in fitted.items()}
    for model, _ in refits(fit, held, resamples, rng):
        for name, part in arrays(model).items():
            sums[name] += [apart := part - fitted[name], apart**2]
    errors = {
        name: np.sqrt(np.maximum(squares - total**2 / resamples, 0) / (resamples - 1))
        for name, (total, squares) in sums.items()
    }
    if fit._has_note("unseen_pair"):
        errors["covs"][:, ~seen_together(held.rows)] = np.inf
    return errors


def completed_tables(fit: FitRecord, data: Any, draws: int, seed: Seed, sample_weight: Any) -> list[Any]:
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
        for model, _ in refits(
            fit, fitted_rows(fit, data, sample_weight=sample_weight, **kept_fields(fit)), draws, rng
        )
    ]


def refits(
    fit: FitRecord, held: ArraySource, count: int, rng: np.random.Generator, *, afresh: bool = False
) -> Iterator[tuple[Fitted, Floats]]:
    """Each row gets a Gamma weight whose mean is its own (Rubin's Bayesian bootstrap).

    Resampling rows would drop a third of them, and with them now and then a small component or a rare column.
    A refit goes on from the fit, or ``afresh`` has a whole search of its own.
    """
    model, rows, survey = fit.model, held.rows, held.survey
    family = Family.named(fit.covariance, len(survey.mean), fit.rank)
    # A hundredth of a nat is far below what the resamples differ by.
    settings = replace(fit._settings, max_iter=max(fit._settings.max_iter, 1000), tol=1e-3 / survey.total)
    original = Problem(scaled(held, model), settings, fit.k, family.form, rng)
    start = Start(original.rule(family).start(on_gaussian_scale(model)), steadying=fit._steadying)
    for _ in range(count):
        drawn = _drawn_weights(held, rng)
        source = scaled(held.holding(replace(rows, weights=drawn * (survey.total / drawn.sum()))), model)
        if afresh:
            problem = Problem(source, settings, fit.k, family.form, rng)
            starts, final = Starts(problem.sample, [fit.k], rng), FinalRuns(problem, family)
            seeds = numbered_like_fixed(problem, starts)
            ran = best_run(final, starts, fit.k, settings.effort, seeds, silent, noting=False)
        else:
            problem = original.reweighted(source)
            ran = FinalRuns(problem, family).converge(start)
        ran.require_success(settings)
        if problem.source.transforms:
            problem, _, ran, _ = with_best_exponents(Solved(problem, fit.covariance, ran))
        refit = problem.model(family, ran.state.estimate, slice(None))
        if not (settings.holds_values or fit.classes):
            refit = problem.model(family, ran.state.estimate, matching(model, refit))
        yield refit, drawn


def _drawn_weights(held: ArraySource, rng: np.random.Generator) -> Floats:
    """A count is so many rows, each with a weight of its own. A sampled row is one, however much it weighs."""
    weights = np.ones(len(held.rows)) if held.rows.weights is None else held.rows.weights
    if held.weight_kind == "sampling":
        return weights * rng.standard_exponential(len(weights))
    return rng.standard_gamma(weights)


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
