"""Transforms by name, and their use on rows."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from gaussmix._types import Floats, Names, Rows
from gaussmix.errors import InputError, column_label, infinite_value
from gaussmix.models.mixed.bounds import Bounds, Transform
from gaussmix.models.mixed.powers import BoxCox, Power, YeoJohnson

__all__ = [
    "Bounds",
    "BoxCox",
    "Power",
    "Transform",
    "YeoJohnson",
    "forward_rows",
    "inverse_rows",
    "transform_named",
]


def transform_named(name: object) -> Transform:
    """From "log", "box-cox", "yeo-johnson" or bounds ``(low, high)``, of which one may be None or infinite."""
    known = {"log": Bounds(0), BoxCox.name: BoxCox(), YeoJohnson.name: YeoJohnson()}
    if isinstance(name, Transform):
        return name
    if isinstance(name, str) and name.lower() in known:
        return known[name.lower()]
    if isinstance(name, tuple | list | np.ndarray) and np.shape(name) == (2,):
        low, high = name
        return Bounds(-math.inf if low is None else low, math.inf if high is None else high)
    raise ValueError(
        f'A transform is "log", "box-cox", "yeo-johnson" or bounds (low, high), not {name!r:.80}.'
    )


def forward_rows(
    rows: Rows, transforms: Mapping[int, Transform], names: Names, first_row: int = 0
) -> tuple[Floats, Floats]:
    """A float64 copy of (n, d) rows on the Gaussian scale, and the log Jacobian of each row's observed cells."""
    moved, logs = np.array(rows, np.float64), np.zeros(len(rows))
    for j, transform in transforms.items():
        x = moved[:, j]
        if (outside := transform.outside(x)).any():
            row = int(outside.argmax())
            raise _outside(float(x[row]), transform, first_row + row, j, names)
        logs += np.where(np.isnan(x), 0, transform.log_jacobian(x))
        # A value whose power overflows is far away, but it is not infinite.
        moved[:, j] = np.clip(transform.forward(x), -1e300, 1e300)
    return moved, logs


def inverse_rows(rows: Floats, transforms: Mapping[int, Transform]) -> Floats:
    """Turn (n, d) rows back into the user's units, in place."""
    for j, transform in transforms.items():
        rows[:, j] = transform.inverse(rows[:, j])
    return rows


def _outside(value: float, transform: Transform, row: int, column: int, names: Names) -> ValueError:
    if math.isinf(value):
        return infinite_value(row, column, names)
    low, high = transform.domain
    allowed = [f"above {low:.15g}"] * (low > -math.inf) + [f"below {high:.15g}"] * (high < math.inf)
    return InputError(
        f"Row {row}, {column_label(column, names)} is {value:.15g}, and its transform takes only values "
        f"{' and '.join(allowed)}. Correct the cell, or make it a gap, or fit with wider bounds or yeo-johnson.",
        code="outside-domain",
    )
