"""Regressions as joint Gaussians, in which the predictors come first and have no density of their own.

A pivot of 0 in a precision factor says that of a column. The joint moments then hold the normal equations.
"""

from dataclasses import replace

import numpy as np

from gaussmix.backends.base import Backend
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.stats import NOISE, SLOPES, Components, Request, Scores, Stats


def _joint(block: RowBlock, components: Components) -> tuple[RowBlock, Components]:
    extras, (m, k, d), (n, p) = dict(components.extras), components.means.shape, block.predictors.shape
    packed = extras.pop(SLOPES)
    factors = np.zeros((m, k, p + d, p + d))
    factors[:, :, p:, p:] = own = components.form.dense(components.factors, k)
    factors[:, :, :p, p:] = -packed[..., :d] @ own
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
    if np.isnan(block.values[:, 0].sum()):
        rows.weights = block.frequencies
    origins = joint.means[..., :p]
    stats = backend.accumulate(
        rows, request._replace(components=joint, centres=np.dstack([origins, centres]))
    )
    own, parts = stats.scatter[:, :, p:, p:], [stats.first[..., :p], origins * stats.counts[..., None]]
    sums = np.concatenate(
        [stats.scatter[:, :, :p, p:], stats.scatter[:, :, :p, :p], np.stack(parts, axis=3)], axis=3
    )
    if form is not Form.FULL:
        own = Form.FULL.diagonals(own) if form is Form.DIAGONAL else own.sum(axis=1, keepdims=True)
    first, extras = stats.first[..., p:].copy(), {**stats.extras, SLOPES: sums}
    return replace(stats, centres=centres, form=form, first=first, scatter=own.copy(), extras=extras)


def evaluate_with_predictors(
    backend: Backend, block: RowBlock, components: Components, **wanted: bool
) -> Scores:
    scores, own = (
        backend.evaluate(*_joint(block, components), **wanted),
        np.s_[:, block.predictors.shape[1] :],
    )
    if scores.filled is None:
        return scores
    return scores._replace(filled=scores.filled[own], variances=scores.variances[own])
