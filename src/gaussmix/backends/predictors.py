"""Regressions as joint Gaussians, in which the predictors come first and have no density of their own.

A pivot of 0 in a precision factor says that of a column. The joint moments then hold the normal equations.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from gaussmix.backends.base import Backend
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.stats import NOISE, SLOPES, Components, Request, Scores, Stats


def _joint(block: RowBlock, components: Components) -> tuple[RowBlock, Components]:
    extras, (m, k, d), (n, p) = dict(components.extras), components.means.shape, block.predictors.shape
    packed = extras.pop(SLOPES)
    factors = np.zeros((m, k, p + d, p + d))
    own = (
        components.factors[..., None] * np.eye(d) if components.form is Form.DIAGONAL else components.factors
    )
    factors[:, :, :p, p:], factors[:, :, p:, p:] = -packed[..., :d] @ own, own
    if NOISE in extras:
        extras[NOISE] = np.ascontiguousarray(np.insert(extras[NOISE], [1] * p + [1 + d] * p, 0, axis=2))
    values = np.empty((n, p + d), order="F")
    values[:, :p], values[:, p:] = block.predictors, block.values
    bounds = None if block.bounds is None else block.bounds + (block.bounds[..., :1] >= 0) * [p, 0, 0]
    means = np.concatenate([packed[..., d], components.means], axis=2)
    joint = Components(components.log_weights, means, factors, Form.FULL, extras)
    return replace(block, values=values, bounds=bounds, predictors=None), joint


def accumulate_with_predictors(backend: Backend, block: RowBlock, request: Request) -> Stats:
    components, p = request.components, block.predictors.shape[1]
    centres, form = components.means if request.centres is None else request.centres, components.form
    rows, joint = _joint(block, components)
    # The kernel no longer sees that a row is empty.
    if np.isnan(block.values[:, 0].sum()):
        rows.weights = block.frequencies
    about = np.concatenate([origins := joint.means[..., :p], centres], axis=2)
    stats = backend.accumulate(rows, Request(joint, about, *request[2:]))
    own, of_x = stats.scatter[:, :, p:, p:], stats.scatter[:, :, :p]
    last = stats.first[..., :p, None], (origins * stats.counts[..., None])[..., None]
    sums = np.concatenate([of_x[..., p:], of_x[..., :p], *last], axis=3)
    if form is not Form.FULL:
        own = Form.FULL.diagonals(own) if form is Form.DIAGONAL else own.sum(axis=1, keepdims=True)
    first, extras = stats.first[..., p:].copy(), {**stats.extras, SLOPES: sums}
    return Stats(
        centres, form, stats.counts, first, own.copy(), stats.loglik, stats.log_certainty, extras=extras
    )


def evaluate_with_predictors(
    backend: Backend, block: RowBlock, components: Components, **wanted: Any
) -> Scores:
    scores = backend.evaluate(*_joint(block, components), **wanted)
    own = np.s_[:, block.predictors.shape[1] :]
    if scores.filled is None:
        return scores
    return scores._replace(filled=scores.filled[own], variances=scores.variances[own])
