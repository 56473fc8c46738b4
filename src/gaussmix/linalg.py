"""Stacks of matrices in their three forms: diagonal (m, k, d), tied (m, 1, d, d), full (m, k, d, d)."""

import math
from enum import IntEnum
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from gaussmix._types import Floats

LOG_2PI = math.log(2 * math.pi)


class Form(IntEnum):
    DIAGONAL = 0
    TIED = 1
    FULL = 2


def form_of(stack: Floats) -> Form:
    """Tell a stack's form by its shape. With one component, tied and full are the same."""
    if stack.ndim == 3:
        return Form.DIAGONAL
    return Form.TIED if stack.shape[1] == 1 else Form.FULL


def diagonals(stack: Floats) -> Floats:
    """Return the diagonals, (m, k, d) or (m, 1, d), as a view that can be written through."""
    return stack if stack.ndim == 3 else np.einsum("mkii->mki", stack)


def dense(stack: Floats, k: int) -> Floats:
    """Return the stack as (m, k, d, d), possibly as a read-only view."""
    if stack.ndim == 3:
        stack = stack[..., None] * np.eye(stack.shape[-1])
    return np.broadcast_to(stack, (len(stack), k, *stack.shape[2:]))


def outer(vectors: Floats, like: Floats) -> Floats:
    """Return v vᵀ for each of the (m, k, d) vectors: just its diagonal if ``like`` is diagonal."""
    return vectors * vectors if like.ndim == 3 else vectors[..., :, None] * vectors[..., None, :]


def per_matrix(values: NDArray[Any], like: Floats) -> NDArray[Any]:
    """Shape (m, k) values so that they broadcast over a stack."""
    return values[..., None] if like.ndim == 3 else values[..., None, None]


def log_root_det(factors: Floats) -> Floats:
    """Return Σ log Uii, which is half the log determinant of the precision: (m, k) or (m, 1)."""
    total: Floats = np.log(diagonals(factors)).sum(axis=-1)
    return total


def precisions(factors: Floats) -> Floats:
    """Return U Uᵀ in the form of the factors."""
    return factors * factors if factors.ndim == 3 else factors @ factors.swapaxes(-1, -2)


def as_form(stack: Floats, form: Form, k: int) -> Floats:
    """Return a contiguous stack in a form at least as general as its own.

    Diagonals that differ between components cannot be tied, and become full.
    """
    if form is Form.DIAGONAL or form is form_of(stack):
        return stack
    return np.ascontiguousarray(dense(stack, k))


def pooled(stack: Floats, counts: Floats) -> Floats:
    """Return the average of each model's matrices, weighted by (m, k) counts, as a stack with k = 1."""
    if stack.shape[1] == 1:
        return stack
    shares = counts / counts.sum(axis=1, keepdims=True)
    return cast(
        Floats, (shares[:, None] @ stack.reshape(*counts.shape, -1)).reshape(len(stack), 1, *stack.shape[2:])
    )


def trace_of_product(a: Floats, b: Floats) -> Floats:
    """Return tr(A B) for two stacks of symmetric matrices, both diagonal or both not: (m, k)."""
    traces: Floats = np.einsum("mki,mki->mk" if a.ndim == 3 else "mkij,mkij->mk", a, b)
    return traces


def log_weights(weights: Floats) -> Floats:
    """Return the logs, with −inf and no warning for 0."""
    if weights.all():
        return np.log(weights)
    return np.log(weights, out=np.full(weights.shape, -np.inf), where=weights > 0)
