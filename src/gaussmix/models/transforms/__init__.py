"""Transforms by name, and their use on rows."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from gaussmix._types import Floats, Names
from gaussmix.data import RowBlock
from gaussmix.errors import InputError, column_label, infinite_value
from gaussmix.models.transforms.bounds import Bounds, Transform
from gaussmix.models.transforms.powers import BoxCox, Power, YeoJohnson

__all__ = [
    "Bounds",
    "BoxCox",
    "Power",
    "Transform",
    "YeoJohnson",
    "checked_transform",
    "forward_block",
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


def checked_transform(transform: Transform, label: str) -> Transform:
    if not transform._is_onto:
        raise ValueError(
            f"The transform of {label}, {transform}, reaches only part of the line. "
            "Give it a span: the least and the greatest value of the data."
        )
    with np.errstate(all="ignore"):
        if not np.isfinite(
            [*transform._kinks, *transform.log_jacobian(transform.inverse(transform._kinks))]
        ).all():
            raise ValueError(f"The transform of {label}, {transform}, overflows. Give it a milder exponent.")
    return transform


def forward_block(
    block: RowBlock, transforms: Mapping[int, Transform], names: Names, first_row: int = 0
) -> tuple[RowBlock, Floats]:
    """A float64 copy on the transformed scale, intervals too, and the log Jacobian of each row's exact cells."""
    moved, logs = np.array(block.values, np.float64), np.zeros(len(block))
    bounds = None if block.bounds is None else block.bounds.copy()
    for j, transform in transforms.items():
        x, rough = moved[:, j].copy(), np.empty(0, np.intp)
        if bounds is not None:
            rough, slots = np.nonzero(bounds[..., 0] == j)
            given, stand_ins = bounds[rough, slots, 1:], x[rough]
            ends = bounds[rough, slots, 1:] = transform.forward_ends(given)
            # An interval that covers the domain is a gap. One that misses it is refused by its nearer end.
            whole, missed = (ends == [-np.inf, np.inf]).all(axis=1), ends == [np.inf, -np.inf]
            bounds[rough[whole], slots[whole], 0] = -1
            x[rough] = np.where(missed[:, 0], given[:, 0], np.where(missed[:, 1], given[:, 1], np.nan))
        if (outside := transform.outside(x)).any():
            row = int(outside.argmax())
            raise _outside(float(x[row]), transform, first_row + row, j, names)
        logs += np.where(np.isnan(x), 0, transform.log_jacobian(x))
        # A value whose power overflows is far away, but it is not infinite.
        moved[:, j] = np.clip(transform.forward(x), -1e300, 1e300)
        if len(rough):
            middles, finite = transform.forward_ends(stand_ins), np.where(np.isinf(ends[:, 0]), *ends.T[::-1])
            moved[rough, j] = np.where(whole, np.nan, np.where(np.isinf(middles), finite, middles))
    return replace(block, values=moved, bounds=bounds), logs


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
