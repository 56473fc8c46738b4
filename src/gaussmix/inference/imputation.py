"""One completed table of a multiple imputation.

In a mixture only the components carry the relations of a category or a covariate, and a criterion keeps too few for
that. So the model's draws are followed by chained equations, in which each column is the model's conditional,
adjusted by a regression on the others. Where the model is right that regression finds nothing, and where it has one
component it is the usual one.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from gaussmix._types import Floats, Mask
from gaussmix.data import RowBlock
from gaussmix.inference import logit
from gaussmix.models import Conditional, gaps
from gaussmix.models.algebra.drawing import choose_components

# The chain starts from the model's draws, and so is near its end already.
_SWEEPS = 5
# A regression takes the predictors that are most related to what the model leaves, and the commonest levels of each.
_MOST_PREDICTORS, _ROWS_A_PREDICTOR, _MOST_LEVELS = 30, 5, 20
# A prior sd of 2 for a standardised logit, which matters only where a predictor separates the levels.
_RIDGE = 0.5
# On fewer rows a regression is noise, which the sweeps would feed on. So would they on a wild predictor.
_FEWEST_ROWS, _MOST_PROBIT = 20, 6.0


def completed(model: Any, data: Any, weights: Floats, rng: np.random.Generator, **fields: Any) -> Any:
    """A copy of the data with its gaps drawn. The regressions give the rows these (n,) weights."""
    X, rows = model._read(data, **fields)
    values, missing = gaps.drawn(model._parts, rows, rng), np.isnan(rows.values)
    if rows.bounds is not None:
        members, slots = np.nonzero(rows.bounds[..., 0] >= 0)
        columns = np.take(model._schema.numeric, rows.bounds[members, slots, 0].astype(np.intp))
        missing[members, columns] = False
    # A row that lacks a covariate or a predictor gets no answer.
    usable = np.arange(len(rows)) if rows.weights is None else np.flatnonzero(rows.weights)
    chain = RowBlock(values, covariates=rows.covariates, predictors=rows.predictors)[usable]
    missing, weights = missing[usable], weights[usable]
    is_chained = rows.covariates is not None or (model._levels and (model._d > 1 or model._parts.designs))
    gappy = np.flatnonzero(missing.any(axis=0)).tolist() if is_chained else []
    for j in gappy * (_SWEEPS if gappy[1:] else 1):
        own = weights * ~missing[:, j]
        # A table of counts may have few rows of levels, but a spread needs many distinct numbers.
        seen = int(own.sum() if j in model._levels else min(own.sum(), np.count_nonzero(own)))
        if seen >= _FEWEST_ROWS:
            most = min(seen // _ROWS_A_PREDICTOR, _MOST_PREDICTORS)
            redraw = _levels if j in model._levels else _numbers
            chain.values[missing[:, j], j] = redraw(model, chain, j, missing[:, j], own, most, rng)
    values[usable] = chain.values
    return model._schema.restore(X, rows.values, values)


def _levels(
    model: Any, rows: RowBlock, j: int, missing: Mask, weights: Floats, most: int, rng: np.random.Generator
) -> Any:
    parts, blanked = model._parts, rows.values.copy()
    blanked[:, j] = np.nan
    posterior = parts.score_scaled(parts.scaled(replace(rows, values=blanked))[0], posterior=True).posterior
    expected = posterior @ parts.all_categories.probabilities[:, model._schema.spans[j]]
    found = rows.values[:, [j]] == np.arange(expected.shape[1])
    offset, seen = np.log(expected + 1e-300), weights > 0
    design = _design(model, rows, j, found - expected, weights, most)
    slopes = logit.fitted_logit(design[seen], found[seen], weights[seen], _RIDGE, offset[seen], tol=1e-4)
    chances = logit.probabilities(slopes, design[missing], offset[missing])
    return choose_components(chances, rng.random(missing.sum()))


def _numbers(
    model: Any, rows: RowBlock, j: int, missing: Mask, weights: Floats, most: int, rng: np.random.Generator
) -> Any:
    """The regression is of normal scores, so tails, bounds and branches stay as the model has them."""
    others = np.delete(np.arange(model._d), j).tolist()
    given = replace(rows, values=rows.values[:, others])
    ((_, slices),) = Conditional(model, others)._cut(given, 0, for_peaks=False)
    line = slices.line(0)
    scaled = model._parts.scaled(rows)[0].values[:, model._schema.numeric.index(j)]
    scores = ndtri(line.below(scaled).clip(0, 1)).clip(-_MOST_PROBIT, _MOST_PROBIT)
    design = _design(model, rows, j, scores[:, None], weights, most)
    terms, total = design.shape[1], weights.sum()
    weighted = design.T * weights
    slopes = np.linalg.solve(weighted @ design + 1e-6 * np.eye(terms), weighted @ scores)
    spread = np.sqrt(weights @ np.square(scores - design @ slopes) / (total - terms))
    drawn = design[missing] @ slopes + spread * rng.standard_normal(missing.sum())
    return line.take(np.flatnonzero(missing)).quantile(ndtr(drawn.clip(-_MOST_PROBIT, _MOST_PROBIT)))


def _design(model: Any, rows: RowBlock, j: int, left: Floats, weights: Floats, most: int) -> Floats:
    """Ones and standardised predictors of column j, of which the model has ``left`` (n, m) unexplained."""
    values, numbers = rows.values, model._parts.scaled(rows)[0].values
    columns = [numbers[:, np.not_equal(model._schema.numeric, j)]]
    columns += [terms for terms in (rows.covariates, rows.predictors) if terms is not None]
    for other in model._levels.keys() - {j}:
        commonest = np.argsort(-np.bincount(values[:, other].astype(np.intp), weights), kind="stable")
        columns.append(values[:, [other]] == commonest[1:_MOST_LEVELS])
    design = logit.standardised(np.hstack(columns), weights)[0].clip(-_MOST_PROBIT, _MOST_PROBIT)
    related = np.square((left.T * weights) @ design[:, 1:]).sum(axis=0)
    return design[:, np.r_[0, 1 + np.argsort(-related, kind="stable")[:most]]]
