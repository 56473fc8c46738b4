"""Regressions and loadings as full Gaussians, with p more columns in front of the rows' own.

Predictors have no density of their own, which a pivot of 0 in the precision factor says. The joint moments then hold
the normal equations. Factors are gaps in every row. That is the reference for loadings, and the kernel's way with those
that meet errors, intervals or a gate.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from gaussmix.backends.base import Backend
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.stats import LOADINGS, NOISE, SLOPES, Components, Request, Scores, Stats


def _joint(block: RowBlock, components: Components) -> tuple[RowBlock, Components]:
    extras, has_slopes = dict(components.extras), SLOPES in components.extras
    slopes = extras.pop(SLOPES if has_slopes else LOADINGS)
    (m, k, d), p = components.means.shape, slopes.shape[2]
    own = components.form.dense(components.factors, k)
    factors, means = np.zeros((m, k, p + d, p + d)), np.zeros((m, k, p + d))
    factors[:, :, :p, p:], factors[:, :, p:, p:] = -slopes[..., :d] @ own, own
    values = np.empty((len(block), p + d), order="F")
    values[:, p:], means[..., p:] = block.values, components.means
    if has_slopes:
        values[:, :p], means[..., :p] = block.predictors, slopes[..., d]
    else:
        values[:, :p], factors[:, :, :p, :p] = np.nan, np.eye(p)
    if NOISE in extras:
        extras[NOISE] = np.ascontiguousarray(np.insert(extras[NOISE], [1] * p + [1 + d] * p, 0, axis=2))
    rows = replace(block, values=values, predictors=None)
    if block.errors is not None:
        rows.errors = np.pad(block.errors, [(0, 0)] + [(p, 0)] * (block.errors.ndim - 1))
    if block.bounds is not None:
        rows.bounds = block.bounds + (block.bounds[..., :1] >= 0) * [p, 0, 0]
    return rows, Components(components.log_weights, means, factors, Form.FULL, extras)


def accumulate_jointly(backend: Backend, block: RowBlock, request: Request) -> Stats:
    components, form = request.components, request.components.form
    name = SLOPES if SLOPES in components.extras else LOADINGS
    centres = components.means if request.centres is None else request.centres
    # A partition's moments are those of the rows as they were measured.
    rows, joint = _joint(block if request.labels is None else replace(block, errors=None), components)
    # Beside its predictors, an empty row does not look empty.
    if name == SLOPES and np.isnan(block.values[:, 0].sum()):
        rows.weights = block.frequencies
    origins = joint.means[..., : (p := components.extras[name].shape[2])]
    stats = backend.accumulate(rows, Request(joint, np.concatenate([origins, centres], axis=2), *request[2:]))
    own, leading = stats.scatter[:, :, p:, p:], stats.scatter[:, :, :p]
    sums = [leading[..., p:], leading[..., :p], stats.first[..., :p, None]]
    if name == SLOPES:
        sums.append((origins * stats.counts[..., None])[..., None])
    if form is not Form.FULL:
        own = Form.FULL.diagonals(own) if form is Form.DIAGONAL else own.sum(axis=1, keepdims=True)
    first, extras = stats.first[..., p:].copy(), {**stats.extras, name: np.concatenate(sums, axis=3)}
    return replace(stats, centres=centres, form=form, first=first, scatter=own.copy(), extras=extras)


def evaluate_jointly(backend: Backend, block: RowBlock, components: Components, **wanted: Any) -> Scores:
    scores = backend.evaluate(*_joint(block, components), **wanted)
    if scores.filled is None:
        return scores
    p = scores.filled.shape[1] - block.values.shape[1]
    return scores._replace(filled=scores.filled[:, p:], variances=scores.variances[:, p:])
