"""A stack holds the matrices of m models of k components. Its form travels beside it, and does its algebra."""

from __future__ import annotations

import math
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from gaussmix._types import Floats

LOG_2PI = math.log(2 * math.pi)


class Form:
    """The algebra of whole matrices, one for each component. Other forms override what differs."""

    DIAGONAL: ClassVar[Form]
    TIED: ClassVar[Form]
    FULL: ClassVar[Form]
    # The kernel's ``enum class Form``. A more general form has a higher code.
    code: ClassVar[int]

    @staticmethod
    def of(stack: Floats) -> Form:
        """The form of a stack that comes from outside a fit, where a single matrix serves every component."""
        return Form.DIAGONAL if stack.ndim == 3 else Form.TIED if stack.shape[1] == 1 else Form.FULL

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (Form, type(self).__name__.upper())

    def __lt__(self, other: Form) -> bool:
        return self.code < other.code

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        """Of one model's stack."""
        return k, d, d

    def pass_work(self, rows: int, d: int, k: int) -> float:
        """About how many multiply-adds one model's pass and update take."""
        products = 0 if self is Form.DIAGONAL else math.prod(self.shape(k, d))
        return (rows + 4 * d + 300) * (products + k * (4 * d + 40))

    def diagonals(self, stack: Floats) -> Floats:
        """(m, k, d) or (m, 1, d), as a view that can be written through."""
        view = stack.diagonal(0, 2, 3)
        view.setflags(write=stack.flags.writeable)
        return view

    def dense(self, stack: Floats, k: int) -> Floats:
        """The stack as (m, k, d, d), possibly as a read-only view."""
        return np.broadcast_to(stack, (len(stack), k, *stack.shape[2:]))

    def outer(self, vectors: Floats) -> Floats:
        """v vᵀ for each of the (m, k, d) vectors."""
        return vectors[..., :, None] * vectors[..., None, :]

    def crossed(self, u: Floats, v: Floats) -> Floats:
        """u vᵀ + v uᵀ for each pair of (m, k, d) vectors, added up where the components share a matrix."""
        half = u[..., :, None] * v[..., None, :]
        return half + half.swapaxes(2, 3)

    def per_matrix(self, values: NDArray[Any]) -> NDArray[Any]:
        """Shape (m, k) values so that they broadcast over a stack."""
        return values[..., None, None]

    def precisions(self, factors: Floats) -> Floats:
        return factors @ factors.swapaxes(-1, -2)

    def trace_of_product(self, a: Floats, b: Floats) -> Floats:
        """tr(A B) for two stacks of symmetric matrices: (m, k)."""
        traces: Floats = np.einsum("mkij,mkij->mk", a, b)
        return traces

    def log_root_det(self, factors: Floats) -> Floats:
        """Σ log Uii, which is half the log determinant of the precision: (m, k) or (m, 1)."""
        total: Floats = np.log(self.diagonals(factors)).sum(axis=-1)
        return total

    def shared_out(self, stack: Floats, counts: Floats) -> Floats:
        """From a matrix for each component, of (m, k) counts, to as many as this form keeps."""
        return stack

    def rows_behind(self, counts: Floats) -> Floats:
        """From each component's count to each matrix's."""
        return counts


class Full(Form):
    """(m, k, d, d)."""

    code = 2


class Tied(Form):
    """(m, 1, d, d): the components share one matrix."""

    code = 1

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return 1, d, d

    def crossed(self, u: Floats, v: Floats) -> Floats:
        total: Floats = super().crossed(u, v).sum(axis=1, keepdims=True)
        return total

    def shared_out(self, stack: Floats, counts: Floats) -> Floats:
        return pooled(stack, counts)

    def rows_behind(self, counts: Floats) -> Floats:
        total: Floats = counts.sum(axis=1, keepdims=True)
        return total


class Diagonal(Form):
    """(m, k, d): only the diagonals are kept."""

    code = 0

    def shape(self, k: int, d: int) -> tuple[int, ...]:
        return k, d

    def diagonals(self, stack: Floats) -> Floats:
        return stack

    def dense(self, stack: Floats, k: int) -> Floats:
        return super().dense(stack[..., None] * np.eye(stack.shape[-1]), k)

    def outer(self, vectors: Floats) -> Floats:
        return vectors * vectors

    def crossed(self, u: Floats, v: Floats) -> Floats:
        return 2 * u * v

    def per_matrix(self, values: NDArray[Any]) -> NDArray[Any]:
        return values[..., None]

    def precisions(self, factors: Floats) -> Floats:
        return factors * factors

    def trace_of_product(self, a: Floats, b: Floats) -> Floats:
        traces: Floats = np.einsum("mki,mki->mk", a, b)
        return traces


Form.DIAGONAL, Form.TIED, Form.FULL = Diagonal(), Tied(), Full()


def pooled(stack: Floats, counts: Floats) -> Floats:
    """The average of each model's matrices, in any form, weighted by (m, k) counts: a stack with k = 1."""
    if stack.shape[1] == 1:
        return stack
    shares = counts / counts.sum(axis=1, keepdims=True)
    flat = stack.reshape(*counts.shape, math.prod(stack.shape[2:]))
    average: Floats = (shares[:, None] @ flat).reshape(len(stack), 1, *stack.shape[2:])
    return average
