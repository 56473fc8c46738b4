"""A t is a Gaussian whose covariance is stretched at random. Given some cells, it is a t again."""

from __future__ import annotations

from typing import cast

import numpy as np

from gaussmix._types import Floats, Ints, Rows
from gaussmix.models.algebra.drawing import members
from gaussmix.models.algebra.slices import complete_all
from gaussmix.models.covariances import Covariances


def completed(centres: Floats, scales: Covariances, rows: Rows) -> Floats:
    """The (k, d, n) deviations of the rows from (k, d) centres, with conditional means in the gaps."""
    missing = np.isnan(rows)
    return complete_all(scales, np.where(missing.T, 0, rows.T - centres[..., None]), missing)


def given(dof: Floats, scales: Covariances, deviations: Floats, rows: Rows) -> tuple[Floats, Floats]:
    """The degrees of freedom given each row's cells, and what multiplies the Gaussian conditional's covariance.

    Each is (k, n): ν + p and (ν + δ) / (ν + p), for p cells at a squared distance δ.
    """
    more = dof[:, None] + np.count_nonzero(~np.isnan(rows), axis=1)
    return more, (dof[:, None] + np.square(scales.whiten(deviations)).sum(axis=1)) / more


def variance_ratio(dof: Floats) -> Floats:
    """A t's variance over its squared scale. Infinite degrees of freedom are a Gaussian's."""
    with np.errstate(divide="ignore"):
        return cast(Floats, 1 / np.maximum(1 - 2 / dof, 0))


def stretches(dof: Floats, rng: np.random.Generator) -> Floats:
    """Random factors that turn standard normal rows into those of a t."""
    return cast(Floats, np.sqrt(dof / np.maximum(rng.chisquare(dof), 1e-300)))


def stretch_gaps(
    drawn: Floats,
    rows: Rows,
    labels: Ints,
    centres: Floats,
    scales: Covariances,
    dof: Floats,
    rng: np.random.Generator,
) -> None:
    """Turn Gaussian draws of the rows' gaps, each from its own component, into those of a t, in place."""
    for c, own in members(labels, rows.shape[1] ** 2):
        deviations = completed(centres[[c]], scales.pick(c), rows[own])
        more, ratio = given(dof[[c]], scales.pick(c), deviations, rows[own])
        middle, factors = centres[c] + deviations[0].T, np.sqrt(ratio[0]) * stretches(more[0], rng)
        drawn[own] = np.where(
            np.isnan(rows[own]), middle + factors[:, None] * (drawn[own] - middle), rows[own]
        )
