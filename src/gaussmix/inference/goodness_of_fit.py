"""How well a fit's classes describe its rows: how surely they are assigned, and what they leave unexplained."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import chdtrc

from gaussmix._types import Floats
from gaussmix.inference.memberships import Scorer, level_places
from gaussmix.inference.record import FitRecord
from gaussmix.inference.reopening import fitted_rows, reopened, scaled
from gaussmix.inference.table import ResultTable
from gaussmix.sources.base import Block

# With fewer rows than this for each cell, the statistics are far from their chi-squared law.
_ROWS_A_CELL = 5


def classification(fit: FitRecord, data: Any, arrays: Mapping[str, Any]) -> ResultTable:
    with reopened(fit, data, weight_kind="counts", **arrays) as source:
        scorer = Scorer.of(fit.model, source)
        sums = scaled(source, fit.model).reduce(partial(_by_likeliest, scorer))
    sizes, classes = sums.sum(axis=1), [*range(fit.k), *[-1] * (scorer.classes - fit.k)]
    titles = ["posterior_noise" if c < 0 else f"posterior_{c}" for c in classes]
    rows = (
        {"class": c, "size": round(float(size), 6), "share": float(size / sizes.sum())}
        | {title: float(part / size) if size else None for title, part in zip(titles, own, strict=True)}
        for c, size, own in zip(classes, sizes, sums, strict=True)
    )
    return ResultTable(rows, "Average posterior probabilities of the rows that are assigned to each class")


def _by_likeliest(scorer: Scorer, block: Block) -> Floats:
    sums = np.zeros((scorer.classes,) * 2)
    for posterior, weights in scorer.posteriors(block):
        np.add.at(sums, posterior.argmax(axis=1), posterior * weights[:, None])
    return sums


def residuals(fit: FitRecord, data: Any, arrays: Mapping[str, Any]) -> ResultTable:
    model: Any = fit.model
    if len(model.levels) < 2:
        raise ValueError(
            "Residuals compare tables of counts, and need a fit with two categorical columns or more."
        )
    held = fitted_rows(fit, data, **arrays)
    rows = held.rows[held.rows.used]
    codes, weights = np.append(level_places(model, held), -1)[rows.codes], rows.frequencies
    shares, table = model.weights / model.weights.sum(), model._probabilities
    found, notes = list[tuple[Any, ...]](), []
    if not len(fit._centre) and (complete := (codes >= 0).all(axis=1)).any():
        patterns, places = np.unique(codes[complete], axis=0, return_inverse=True)
        counts = np.bincount(places.ravel(), weights[complete])
        expected = counts.sum() * shares @ np.exp(np.log(table + 1e-300)[:, patterns].sum(axis=2))
        # The table is summed over any covariates, so their slopes take none of its freedom.
        slopes = model.logit[1:, 1:].size
        # The cells of many columns outnumber what an integer column holds.
        cells = math.prod(map(len, model.levels.values()))
        dof = (int if cells < 2**53 else float)(cells - 1 - fit.n_parameters + slopes)
        g2, x2 = 2 * counts @ np.log(counts / expected), counts @ (counts / expected) - counts.sum()
        for name, value in ("G2", g2), ("X2", x2):
            found.append(
                (name, None, None, float(value), dof, float(chdtrc(dof, value)) if dof > 0 else None)
            )
        if not complete.all():
            notes.append(f"G2 and X2 are of the {complete.sum():,} rows that have no gap.")
        if counts.sum() < _ROWS_A_CELL * cells:
            notes.append(
                f"The table has {cells:,.0f} cells, too many for these rows: do not rely on the p-values."
            )
    found += _bivariate(model, codes, weights, shares)
    notes.append(
        "A bivariate residual is Pearson's X2 over its degrees of freedom. Above about 4, the classes leave "
        "some of that pair's association unexplained."
    )
    keys = "statistic", "column", "term", "value", "dof", "p_value"
    return ResultTable(
        (dict(zip(keys, row, strict=True)) for row in found), "Fit to the tables of counts", notes
    )


def _bivariate(model: Any, codes: Any, weights: Floats, shares: Floats) -> Iterator[tuple[Any, ...]]:
    sizes = list(map(len, model.levels.values()))
    columns = zip(model.probabilities.items(), codes.T - np.cumsum([0, *sizes[:-1]])[:, None], strict=True)
    for ((first, left), a), ((second, right), b) in combinations(columns, 2):
        both, shape = (a >= 0) & (b >= 0), (left.shape[1], right.shape[1])
        counts = np.bincount(a[both] * shape[1] + b[both], weights[both], math.prod(shape)).reshape(shape)
        expected = counts.sum() * (left.T * shares) @ right
        if (dof := (shape[0] - 1) * (shape[1] - 1)) and both.any():
            x2 = (np.square(counts - expected) / (expected + 1e-300)).sum()
            yield "bivariate", first, second, float(x2 / dof), dof, None
