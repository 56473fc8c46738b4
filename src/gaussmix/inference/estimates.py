"""Every parameter of a fit by name, with its standard error and interval."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from itertools import combinations, product
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from gaussmix._types import Floats, Seed
from gaussmix.covariance import Form
from gaussmix.engine.rules.families import Family
from gaussmix.errors import Note
from gaussmix.inference.bootstrap import bootstrap_errors, parameters, search_matters
from gaussmix.inference.information import Information
from gaussmix.inference.record import FitRecord
from gaussmix.inference.reopening import in_memory, scaled, verified
from gaussmix.inference.table import ResultTable
from gaussmix.models import checks
from gaussmix.search.exponents import powers_of
from gaussmix.sources import Source

_RESAMPLES = 200
# The likelihood is far from quadratic where a share's error is above this part of the share, and is also this many
# times what known classes would give. The information's 95% intervals then held the truth as seldom as 74%.
_VAGUE_SHARE, _LOST_TO_OVERLAP = 0.15, 1.5
_CAVEATS = "unidentified", "unseen_pair", "steadied", "separation"


def estimates(
    fit: FitRecord,
    data: Any,
    probability: float,
    resamples: int | None,
    seed: Seed,
    arrays: Mapping[str, Any],
) -> ResultTable:
    fit._require_parameters()
    z, (count, may_derive) = critical_value(probability), plan(fit, resamples)
    notes: list[str] = ["Means and spreads are on the transformed scale."] * bool(fit.model._transforms)
    notes += [note for note in map(Note, fit.notes) if note.code in _CAVEATS]
    method = "sandwich" if fit.weight_kind == "sampling" else "observed information"
    with verified(fit, data, **arrays) as source:
        errors = _from_information(fit, scaled(source, fit.model)) if may_derive else None
        if errors is not None and _is_far_from_quadratic(fit, errors["weights"]):
            text = "The classes overlap so much that the likelihood is far from quadratic"
            # Only refits that search afresh do better.
            if resamples is None and search_matters(fit):
                errors, remedy = None, f"For the {method}, pass {{resamples}}."
                notes.append(Note(f"{text}, so the bootstrap was used.", remedy, code="weak", resamples=0))
            else:
                notes.append(Note(f"{text}, and intervals may be too short.", code="weak"))
        if errors is None:
            errors = bootstrap_errors(fit, in_memory(fit, source), count, checks.generator(seed))
            method = "bootstrap"
    values = parameters(fit.model)
    rows = (row(*names, values[key][at], errors[key][at], z, method) for key, at, names in _listed(fit))
    return ResultTable(rows, title("Estimates", probability, method, count), notes)


def _is_far_from_quadratic(fit: FitRecord, errors: Floats) -> bool:
    shares = fit.model.weights
    binomial = np.sqrt(shares * (1 - shares).clip(0) / fit._total)
    return bool(((errors > _VAGUE_SHARE * shares) & (errors > _LOST_TO_OVERLAP * binomial)).any())


def plan(fit: FitRecord, resamples: int | None) -> tuple[int, bool]:
    """The size of any bootstrap, and whether the information may stand in for it."""
    if resamples is None or resamples == 0:
        return _RESAMPLES, Information.applies(fit)
    return checks.count(resamples, "resamples", 2), False


def critical_value(probability: float) -> float:
    return float(ndtri((1 + checks.coverage(probability, "probability")) / 2))


def title(what: str, probability: float, method: str, resamples: int) -> str:
    source = f"{resamples:,} bootstrap resamples" if method == "bootstrap" else f"the {method}"
    return f"{what}, with standard errors from {source} and {100 * probability:g}% intervals"


def row(
    part: str,
    component: int | None,
    column: Any,
    term: Any,
    value: float,
    error: float,
    z: float,
    method: str,
) -> dict[str, Any]:
    """A share's interval is Wilson's, for as many rows as its error implies. A spread's is made on the log scale."""
    steps = np.array([-z, z]) * error
    with np.errstate(all="ignore"):
        if part in ("weight", "probability") and 0 < value < 1:
            pull = (z * error) ** 2 / (value * (1 - value))
            ends = (value + pull / 2 + np.sign(steps) * np.hypot(z * error, pull / 2)) / (1 + pull)
            ends = np.where(np.isfinite(ends), ends, [0, 1])
        elif part in ("variance", "scale", "dof") and term is None:
            ends = value * np.exp(steps / value)
        else:
            ends = value + steps
        p_value = float(2 * ndtr(-np.abs(value / error))) if part in ("logit", "coefficient") else None
    names = {"part": part, "component": component, "column": column, "term": term}
    numbers = dict(zip(("estimate", "stderr", "low", "high"), map(float, (value, error, *ends)), strict=True))
    return names | numbers | {"p_value": p_value, "method": method}


def _listed(fit: FitRecord) -> Iterator[tuple[str, Any, tuple[str, int | None, Any, Any]]]:
    """Each parameter's array in ``parameters``, its place there, and its part, component, column and term."""
    model, k, held = fit.model, fit.k, parameters(fit.model)
    levels = model._levels
    keys: list[Any] = list(model.names or range(model._d))
    numeric = [key for j, key in enumerate(keys) if j not in levels]

    def each(key: str, part: str, names: Iterable[tuple[Any, Any]], first: int = 0) -> Iterator[Any]:
        for c in range(first, k) if key in held else ():
            for place, (column, term) in enumerate(names):
                yield key, (c, *np.unravel_index(place, held[key].shape[1:])), (part, c, column, term)

    plain = [(column, None) for column in numeric]
    if k > 1 or "noise_weight" in held:
        yield from each("weights", "weight", [(None, None)])
    if "noise_weight" in held:
        yield "noise_weight", (), ("weight", -1, None, None)
    yield from each("logit", "logit", [(None, term) for term in model.covariate_terms], first=1)
    if "coefficients" in held:
        yield from each("coefficients", "coefficient", list(product(numeric, model.predictor_terms)))
    else:
        yield from each("means", "mean", plain)
    yield from each("variances", "scale" if "dof" in held else "variance", plain)
    if "covs" in held and Family.named(fit.covariance, len(numeric)).form is not Form.DIAGONAL:
        part = "scale" if "dof" in held else "covariance"
        for c, (a, b) in product(range(k), combinations(range(len(numeric)), 2)):
            yield "covs", (c, a, b), (part, c, numeric[a], numeric[b])
    if fit._settings.tails == "t":
        yield from each("dof", "dof", [(None, None)])
    yield from each(
        "probabilities", "probability", [(keys[j], one) for j in sorted(levels) for one in levels[j]]
    )
    for j in powers_of(model._transforms):
        yield f"exponent {j}", (), ("exponent", None, keys[j], None)


def _from_information(fit: FitRecord, source: Source) -> dict[str, Floats] | None:
    """Laid out as ``parameters``, by the delta method."""
    information, total = Information(fit, source), source.survey.total
    if (cov := information.covariance(sums := source.reduce(information.sums))) is None:
        return None

    def through(slopes: Floats, places: Any) -> Floats:
        return np.asarray(((slopes @ cov[np.ix_(places, places)]) * slopes).sum(axis=1).clip(0))

    errors, (a, b) = np.sqrt(cov.diagonal().clip(0)), information.pairs
    covs = np.zeros(information.covs.shape)
    covs[:, a, b] = covs[:, b, a] = errors[information.of_covs]
    # With covariates a share is a mean over the rows, and so varies with the sample of them too.
    sampled = (sums.share_squares / total - (sums.shares / total) ** 2).clip(0) / total
    tables = zip(information.table, information.of_levels, strict=True)

    def at_zero(places: Any, origin: Floats) -> Floats:
        """Intercepts go back from the origin."""
        back, places = np.eye(len(origin) + 1), places.reshape(-1, len(origin) + 1)
        back[0, 1:] = -origin
        return np.sqrt([through(back, own) for own in places])

    return {
        "logit": at_zero(information.of_gate, information.origins[0]),
        "coefficients": at_zero(information.of_means, information.origins[1]).reshape(
            information.coefficients.shape
        ),
        "weights": np.sqrt(through(sums.share_slopes / total, information.of_gate.ravel()) + sampled),
        "means": errors[information.of_means],
        "covs": covs,
        "variances": covs.diagonal(axis1=1, axis2=2),
        "probabilities": np.sqrt([through(information.spread(table), places) for table, places in tables]),
    }
