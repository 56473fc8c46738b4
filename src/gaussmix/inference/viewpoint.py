"""Where to look at a mixture from: the columns, or the two blends of columns, that show its components apart."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats
from gaussmix.models import Mixture

# Added to the standardised covariance, so that a direction in which the rows hardly vary is not chosen.
_RIDGE = 1e-3
# Two components differ in one direction only. This gives the second to the widest spread that is left.
_TIE_BREAK = 1e-7


class Projection(NamedTuple):
    """``model`` is that of (rows − ``centre``) @ ``matrix``, whose (d, 2) ``correlations`` with the columns name it."""

    model: Mixture
    centre: Floats
    matrix: Floats
    correlations: Floats


def _scatter(model: Mixture) -> tuple[Floats, Floats, Floats]:
    """The columns' standard deviations, and in those units the covariance between components and in all."""
    sds = np.sqrt(np.diag(model.cov))
    shifts = (model.means - model.mean) / sds
    return sds, (shifts.T * model.weights) @ shifts, model.cov / sds / sds[:, None]


def best_columns(model: Mixture, most: int) -> list[int]:
    """Each adds most to the separation of those before it (Pillai's trace). A tie goes to the earlier."""
    _, between, total = _scatter(model)

    def separation(chosen: list[int]) -> float:
        part = np.ix_(chosen, chosen)
        return round(
            float(np.trace(np.linalg.solve(total[part] + _RIDGE * np.eye(len(chosen)), between[part]))), 9
        )

    chosen: list[int] = []
    for _ in range(min(most, len(total))):
        chosen.append(
            max((j for j in range(len(total)) if j not in chosen), key=lambda j: separation([*chosen, j]))
        )
    return chosen


def discriminants(model: Mixture) -> Projection:
    """Fisher's first two discriminant coordinates, each with a variance of about 1."""
    from scipy.linalg import eigh

    sds, between, total = _scatter(model)
    axes = eigh(between + _TIE_BREAK * total @ total, total + _RIDGE * np.eye(len(sds)))[1][:, :-3:-1]
    correlations = total @ axes
    signs = np.sign(correlations[np.abs(correlations).argmax(axis=0), [0, 1]])
    matrix = signs * axes / sds[:, None]
    covs = matrix.T @ model.covs @ matrix
    seen = Mixture(model.weights, (model.means - model.mean) @ matrix, (covs + covs.mT) / 2)
    return Projection(
        seen._with(joins=model._parts.joins),  # type: ignore[arg-type]
        model.mean,
        matrix,
        signs * correlations,
    )
