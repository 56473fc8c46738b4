"""Refitting under random weights, for standard errors, multiple imputation and stability."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gaussmix._stored import stored
from gaussmix._types import ColumnKey, Floats, Ints, Seed
from gaussmix.covariance import Form
from gaussmix.engine.batch import Estimate, Fitted, on_gaussian_scale, pick
from gaussmix.engine.rules.families import Family
from gaussmix.errors import require_memory
from gaussmix.inference.identification import seen_together
from gaussmix.inference.imputation import completed
from gaussmix.inference.reopening import fitted_rows, scaled
from gaussmix.models import checks
from gaussmix.search.exponents import powers_of
from gaussmix.search.final import FinalRuns, Start
from gaussmix.search.problem import Problem
from gaussmix.search.refits import matching, reweighted
from gaussmix.search.shapes import best_shaped, converged_roughly
from gaussmix.sources.base import ArraySource

if TYPE_CHECKING:
    from gaussmix.inference.record import FitRecord

# Refits go so many cells at a time, and the loop holds about so many copies of a model.
_CELLS_AT_ONCE, _COPIES = 2**20, 16

# The mean log probability of a row's likeliest class, for two Gaussians 4 sd apart.
_OVERLAPPING, _FEW_ROWS = -0.03, 20_000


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
    probabilities: dict[ColumnKey, Floats]


def parameters(model: Fitted) -> dict[str, Floats]:
    """A model's arrays by name, on the scale of any transforms. The matrices of a t are its scales."""
    found = {"weights": model.weights}
    if base := model._base:
        found |= {
            "means": base.means,
            "variances": np.broadcast_to(base._covariances.variances, base.means.shape),
        }
        found |= {} if base.rank else {"covs": base.covs}
    if "covariates" in model._parts.designs:
        found["logit"] = model.logit
    if "predictors" in model._parts.designs:
        found["coefficients"] = model.coefficients
    if model._dof is not None:
        found["dof"] = model._dof
    if model._noise:
        found["noise_weight"] = np.array(model.noise_weight)
    if model.levels:
        found["probabilities"] = model._probabilities
    return found | {
        f"exponent {j}": np.array(own.exponent) for j, own in powers_of(model._transforms).items()
    }


def standard_errors(
    fit: FitRecord, data: Any, resamples: int, seed: Seed, by_row: Mapping[str, Any]
) -> StandardErrors | MixedErrors:
    fit._require_parameters()
    resamples, model = checks.count(resamples, "resamples", 2), fit.model
    held = fitted_rows(fit, data, **by_row)

    def arrays(refit: Any) -> dict[str, Floats]:
        """In the user's units, as the model's own are."""
        return parameters(refit) | {
            "means": refit.means,
            "covs": refit.covs if refit._dof is None else refit.scales,
        }

    errors = bootstrap_errors(fit, held, resamples, checks.generator(seed), arrays)
    shared = errors["weights"], errors["means"], errors["covs"]
    if not model.levels:
        return StandardErrors(*shared)
    tables = np.split(errors["probabilities"], np.cumsum(list(map(len, model.levels.values())))[:-1], axis=1)
    return MixedErrors(*shared, dict(zip(model.levels, tables, strict=True)))


def search_matters(fit: FitRecord) -> bool:
    """Whether another sample might lead the search elsewhere, as where clusters overlap and the rows are few.

    Refits that go on from the fit then stay too near it, and their intervals covered as little as 80%.
    """
    is_quick = fit.n_rows <= _FEW_ROWS and not (fit.rank or fit.model._transforms or fit.model._parts.designs)
    return is_quick and fit._searched[0] > 1 and fit._log_certainty < _OVERLAPPING * fit._total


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
    for batch in _batches(fit, held, resamples, rng, afresh=search_matters(fit)):
        for name, parts in batch.stacked(arrays).items():
            sums[name] += [(apart := parts - fitted[name]).sum(axis=0), np.square(apart).sum(axis=0)]
    errors = {
        name: np.sqrt(np.maximum(squares - total**2 / resamples, 0) / (resamples - 1))
        for name, (total, squares) in sums.items()
    }
    if fit._has_note("unseen_pair"):
        errors["covs"][:, ~seen_together(held.rows)] = np.inf
    return errors


def completed_tables(
    fit: FitRecord, data: Any, draws: int, seed: Seed, by_row: Mapping[str, Any]
) -> list[Any]:
    draws, rng = checks.count(draws, "draws", 1), checks.generator(seed)
    if "error_cov" in dict(fit._fields):
        raise ValueError("draws does not go with a fit that had error_cov. Use fit.model.denoise.")
    # What is not a table in memory is refused before any refit.
    fit.model._read(data, **fit._intervals)
    require_memory(
        8.0 * draws * fit.n_rows * fit.model._d, f"{draws:,} completed tables", "Ask for fewer draws."
    )
    held = fitted_rows(fit, data, **by_row)
    # On few values the bootstrap is narrower than the posterior. This gives a regression's mean its t variance.
    seen = held.survey.observed.min(initial=np.inf)
    evenness = max(1 - (len(fit._centre) * len(fit.model) + 3) / seen, 0.5)
    return [
        completed(model, data, weights * held.rows.used, rng, **fit._intervals)
        for model, weights in refits(fit, held, draws, rng, evenness=evenness)
    ]


def refits(
    fit: FitRecord,
    held: ArraySource,
    count: int,
    rng: np.random.Generator,
    *,
    afresh: bool = False,
    evenness: float = 1.0,
) -> Iterator[tuple[Fitted, Floats]]:
    """Each row gets a Gamma weight whose mean is its own (Rubin's Bayesian bootstrap).

    Resampling rows would drop a third of them, and with them now and then a small component or a rare column.
    A refit goes on from the fit, or ``afresh`` has a whole search of its own.
    An ``evenness`` below 1 spreads the weights more.
    """
    if fit.model._parts.joins or (afresh and fit._settings.shape):
        yield from (_shaped(fit, held, rng, afresh) for _ in range(count))
        return
    for batch in _batches(fit, held, count, rng, afresh=afresh, evenness=evenness):
        yield from zip(batch.models(), batch.row_weights, strict=True)


def _shaped(
    fit: FitRecord, held: ArraySource, rng: np.random.Generator, afresh: bool
) -> tuple[Fitted, Floats]:
    """One refit of clusters of any shape. Going on from the fit, each component stays in its cluster."""
    (weights,), family = _drawn_weights(held, 1, rng), Family.named(fit.covariance, len(fit._centre))
    rows = scaled(held.holding(replace(held.rows, weights=weights)), fit.model)
    problem = Problem(rows, fit._settings, fit.k, family, int(rng.integers(2**63)))
    start = Start(problem.rule().start(on_gaussian_scale(fit.model)), fit._steadying)
    ran = (
        best_shaped(problem)
        if afresh
        else converged_roughly(FinalRuns(problem), start)._replace(joins=fit.model._parts.joins)
    )
    ran.require_success(fit._settings)
    return problem.model(ran.state.estimate, slice(None))._with(joins=ran.joins), weights


class _Batch(NamedTuple):
    """Refits, the (m, k) orders in which their components match the fit's, and their (m, n) row weights."""

    problem: Problem
    estimate: Estimate
    orders: Ints
    row_weights: Floats

    def models(self) -> Iterator[Fitted]:
        for place, order in enumerate(self.orders):
            yield self.problem.model(pick(self.estimate, [place]), order)

    def stacked(self, arrays: Callable[[Any], dict[str, Floats]]) -> dict[str, Floats]:
        """Each array of all the models. To build a plain mixture takes longer than to refit it."""
        estimate, own = self.estimate, (np.arange(len(self.orders))[:, None], self.orders)
        if not (estimate.extras or self.problem.source.transforms):
            covs = estimate.form.dense(estimate.covs, self.problem.k)[own]
            found = {"weights": estimate.weights[own], "means": estimate.means[own]}
            return found | {"covs": covs, "variances": Form.FULL.diagonals(covs)}
        each = list(map(arrays, self.models()))
        return {name: np.array([one[name] for one in each]) for name in each[0]}


def _batches(
    fit: FitRecord,
    held: ArraySource,
    count: int,
    rng: np.random.Generator,
    *,
    afresh: bool = False,
    evenness: float = 1.0,
) -> Iterator[_Batch]:
    model, survey = fit.model, held.survey
    family = Family.named(fit.covariance, len(survey.mean), fit.rank)
    # A thousandth of a nat is far below what the resamples differ by.
    settings = replace(fit._settings, max_iter=max(fit._settings.max_iter, 1000), tol=1e-3 / survey.total)
    original = Problem(scaled(held, model), settings, fit.k, family, int(rng.integers(2**63)))
    start = Start(original.rule().start(on_gaussian_scale(model)), fit._steadying)
    size = sum(field.size for field in held.rows.arrays()) + _COPIES * start.estimate.covs.size
    most = max(_CELLS_AT_ONCE // size, 1)
    for done in range(0, count, most):
        weights = _drawn_weights(held, min(most, count - done), rng, evenness)
        for problem, batch in reweighted(held, original, fit.covariance, None if afresh else start, weights):
            own, weights = np.split(weights, [len(batch.weights)])
            numbered = np.tile(np.arange(fit.k), (len(own), 1))
            orders = (
                numbered if settings.holds_values or fit.classes else matching(start.estimate, batch, held)
            )
            yield _Batch(problem, batch, orders, own)


def _drawn_weights(held: ArraySource, count: int, rng: np.random.Generator, evenness: float = 1.0) -> Floats:
    """(count, n), each with the rows' total.

    A count is so many rows, each with a weight of its own. A sampled row is one, however much it weighs.
    """
    given, shape = held.rows.weights, (count, len(held.rows))
    if given is None:
        drawn = rng.standard_gamma(evenness, shape)
    elif held.weight_kind == "sampling":
        drawn = given * rng.standard_gamma(evenness, shape)
    else:
        drawn = rng.standard_gamma(evenness * given, shape)
    drawn *= held.survey.total / drawn.sum(axis=1, keepdims=True)
    return drawn
