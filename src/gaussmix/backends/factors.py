"""Covariances L Lᵀ + a diagonal as full ones, in which the q factors come first and are gaps in every row.

It is the reference for loadings, and the kernel's way with those that meet errors, intervals or a gate.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from gaussmix._types import Floats
from gaussmix.backends.base import Backend
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.stats import LOADINGS, NOISE, Components, Request, Scores, Stats


def _padded(array: Floats, q: int, axes: int = 1) -> Floats:
    return np.pad(array, [(0, 0)] * (array.ndim - axes) + [(q, 0)] * axes)


def _with_factors(block: RowBlock, components: Components) -> tuple[RowBlock, Components]:
    extras, scales = dict(components.extras), components.factors
    m, k, q, d = (loadings := extras.pop(LOADINGS)).shape
    factors = np.zeros((m, k, q + d, q + d))
    Form.FULL.diagonals(factors)[...] = np.concatenate([np.ones((m, k, q)), scales], axis=2)
    factors[:, :, :q, q:] = -loadings * scales[:, :, None]
    if NOISE in extras:
        extras[NOISE] = np.ascontiguousarray(np.insert(extras[NOISE], [1] * q + [1 + d] * q, 0, axis=2))
    block = replace(block, values=np.hstack([np.full((len(block), q), np.nan), block.values]))
    if block.errors is not None:
        block.errors = _padded(block.errors, q, block.errors.ndim - 1)
    if block.bounds is not None:
        block.bounds = block.bounds + (block.bounds[..., :1] >= 0) * [q, 0, 0]
    return block, Components(components.log_weights, _padded(components.means, q), factors, Form.FULL, extras)


def accumulate_with_factors(backend: Backend, block: RowBlock, request: Request) -> Stats:
    components, q = request.components, request.components.extras[LOADINGS].shape[2]
    centres = components.means if request.centres is None else request.centres
    # A partition's moments are those of the rows as they were measured.
    block, whole = _with_factors(block if request.labels is None else replace(block, errors=None), components)
    stats = backend.accumulate(block, request._replace(components=whole, centres=_padded(centres, q)))
    rows, first = stats.scatter[:, :, :q], stats.first
    products = np.concatenate([rows[..., q:], rows[..., :q], first[..., :q, None]], axis=3)
    squares, extras = Form.FULL.diagonals(stats.scatter)[..., q:].copy(), {**stats.extras, LOADINGS: products}
    return replace(
        stats,
        centres=centres,
        form=Form.DIAGONAL,
        first=first[..., q:].copy(),
        scatter=squares,
        extras=extras,
    )


def evaluate_with_factors(backend: Backend, block: RowBlock, components: Components, **wanted: Any) -> Scores:
    scores = backend.evaluate(*_with_factors(block, components), **wanted)
    own = np.s_[:, -block.values.shape[1] :]
    if scores.filled is None:
        return scores
    return scores._replace(filled=scores.filled[own], variances=scores.variances[own])
