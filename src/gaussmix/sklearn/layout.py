"""Between scikit-learn's four shapes of covariance and the core's stacks."""

from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import Floats
from gaussmix.engine.rules.families import Family
from gaussmix.models import checks
from gaussmix.models.covariances import of_covariances, upper_root


class Layout(NamedTuple):
    """k components in d columns, with covariances of one of the four kinds."""

    kind: str
    k: int
    d: int

    @property
    def family(self) -> Family:
        return Family.named(self.kind, self.d)

    @property
    def shape(self) -> tuple[int, ...]:
        kind, k, d = self
        return {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}[kind]

    def compact(self, stack: Floats) -> Floats:
        """A stack's first model, in scikit-learn's shape."""
        own = (
            stack[0, :1] if self.kind == "tied" else stack[0, :, 0] if self.kind == "spherical" else stack[0]
        )
        return own.reshape(self.shape)

    def stack(self, values: Any, name: str) -> Floats:
        """Check values in scikit-learn's shape, and return them as a batch of one."""
        kind, k, d = self
        numbers = shaped(values, name, self.shape)
        if d == 1 or kind == "spherical":
            return np.broadcast_to(numbers.reshape(-1, 1), (1, k, d)).copy()
        return numbers[None, None] if kind == "tied" else numbers[None]

    def definite(self, values: Any, name: str) -> Floats:
        """As ``stack``, for matrices that must be symmetric and positive definite."""
        stack = self.stack(values, name)
        of_covariances(stack[0], None, name)
        return stack / 2 + stack.mT / 2 if stack.ndim == 4 else stack

    def factors(self, values: Any, name: str) -> Floats:
        """As ``stack``, for any square roots of the precisions. NumPy's Cholesky factors are lower triangular."""
        stack = self.stack(values, name)
        if stack.ndim == 4 and (np.tril(stack, -1).any() or stack.diagonal(axis1=2, axis2=3).min() < 0):
            stack = np.ascontiguousarray(upper_root(stack))
        if not (stack if stack.ndim == 3 else stack.diagonal(axis1=2, axis2=3)).min() > 0:
            raise ValueError(f"{name} is not the factor of a precision. Its diagonal must be above 0.")
        return stack


def shaped(values: Any, name: str, shape: tuple[int, ...]) -> Floats:
    """A finite float64 copy."""
    numbers = checks.finite(values, name)
    if numbers.shape != shape:
        raise ValueError(
            f"{name} has shape {numbers.shape}. These components, columns and covariance_type need {shape}."
        )
    return numbers
