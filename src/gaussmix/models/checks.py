"""Users' numbers, checked."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from gaussmix._types import ColumnKey, Floats, Names, Rows
from gaussmix.data import Schema, positions
from gaussmix.data.arrays import as_numbers
from gaussmix.errors import column_label, infinite_value, require_memory


def finite(values: object, what: str) -> Floats:
    """Return a float64 copy."""
    numbers = np.array(as_numbers(values, what), order="C")
    if not np.isfinite(numbers).all():
        where = f" at {tuple(np.argwhere(~np.isfinite(numbers))[0].tolist())}" if numbers.ndim else ""
        raise ValueError(f"{what} is missing or infinite{where}. Give finite numbers.")
    return numbers


def vector(values: object, what: str, size: int | None = None) -> Floats:
    numbers = np.atleast_1d(finite(values, what))
    if numbers.ndim != 1 or not numbers.size or size not in (None, numbers.size):
        wanted = "at least one number" if size is None else f"shape ({size},)"
        raise ValueError(f"{what} has shape {numbers.shape}. Give a flat list with {wanted}.")
    return numbers


def square(values: object, what: str, d: int) -> Floats:
    """Return a stack of one d×d matrix. With one column, a number will do."""
    numbers = finite(values, what)
    if numbers.shape != (d, d) and not (numbers.size == d == 1):
        raise ValueError(
            f"{what} has shape {numbers.shape}, and {d} columns need {(d, d)}. "
            "Give the whole matrix; np.diag makes one from a diagonal."
        )
    return numbers.reshape(1, d, d)


def one_value(value: object, what: str) -> float:
    """Return one number, or NaN for a gap."""
    if isinstance(value, float) and math.isfinite(value):
        return value
    numbers = as_numbers(value, f"The value of {what}")
    if numbers.size != 1 or np.isinf(numbers).any():
        raise ValueError(f"The value of {what} is {value!r:.80}. Give one finite number.")
    return float(numbers.item())


def assignments(values: Any, names: Names, d: int) -> tuple[list[int], list[Any]]:
    """The positions and the values of ``{column: value}``."""
    if not hasattr(values, "items"):
        raise ValueError(
            f"condition takes a dict such as {{0: 1.5}}, not {values!r:.80}. For many rows, use conditional."
        )
    return positions([column for column, _ in values.items()], names, d), [cell for _, cell in values.items()]


def left_free(given: list[int], d: int) -> list[int]:
    if len(given) == d:
        raise ValueError("Every column is given, so none is left to describe. Leave at least one out.")
    return sorted(set(range(d)).difference(given))


def categorical(schema: Schema, column: ColumnKey) -> int:
    (j,) = schema.positions([column])
    if j not in schema.levels:
        raise ValueError(f"The model's {column_label(j, schema.names)} is numeric, and has no levels.")
    return j


def levels(values: object, label: str) -> tuple[Any, ...]:
    listed = list(values) if isinstance(values, list | tuple | range | np.ndarray) else []
    found = tuple(value.item() if isinstance(value, np.generic) else value for value in listed)
    plain = all(
        type(level) in (str, bool, int) or (type(level) is float and math.isfinite(level)) for level in found
    )
    if not (found and plain and len(set(found)) == len(found)):
        raise ValueError(
            f"The levels of {label} are {values!r:.80}. List distinct strings, booleans or finite numbers."
        )
    return found


def level_probabilities(values: object, shape: tuple[int, int], label: str) -> Floats:
    what = f"The table of probabilities of {label}"
    table = finite(values, what)
    if table.shape != shape:
        raise ValueError(f"{what} has shape {table.shape}. Make it {shape}: components by levels.")
    totals = table.sum(axis=1, keepdims=True)
    if table.min() < 0 or not np.abs(totals - 1).max() < 1e-5:
        raise ValueError(f"{what} needs rows that add up to 1, with no entry below 0. Correct it.")
    return np.where(np.abs(totals - 1) < 1e-12, table, table / totals)


def no_infinite(rows: Rows, names: Names, first_row: int = 0) -> None:
    if (infinite := np.isinf(rows)).any():
        row, column = np.argwhere(infinite)[0].tolist()
        raise infinite_value(first_row + row, column, names)


def mixing_weights(values: object) -> Floats:
    weights = vector(values, "weights")
    if weights.min() < 0:
        raise ValueError(
            f"The weight of component {weights.argmin()} is {weights.min()}. Make it at least 0."
        )
    if not abs((total := weights.sum()) - 1) < 1e-5:
        raise ValueError(f"The weights add up to {total:.10g}, not 1. Divide them by their sum.")
    return weights if abs(total - 1) < 1e-14 else weights / total


def dof(values: object, k: int) -> Floats:
    given = finite(values, "dof")
    if given.shape not in ((), (k,)) or given.min() <= 0:
        raise ValueError(f"dof must be a positive number, or one for each of {k} components.")
    return given * np.ones(k)


def probabilities(values: object, what: str) -> Floats:
    numbers = finite(values, what)
    if ((numbers < 0) | (numbers > 1)).any():
        raise ValueError(f"{what} must lie between 0 and 1, not {values!r:.80}. For 95%, give 0.95.")
    return numbers


def coverage(value: object, what: str) -> float:
    """The probability that an interval or a region is to hold."""
    if not 0 < (level := one_value(value, what)) < 1:
        raise ValueError(f"{what} must be above 0 and below 1, not {value!r}. For 95%, give 0.95.")
    return level


def count(value: object, what: str, least: int = 0) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{what} must be an integer of at least {least}, not {value!r:.80}.")
    return int(value)


def draws(value: object, cells: int) -> int:
    tables = count(value, "draws", 1)
    require_memory(8.0 * tables * (cells + 100), f"{tables:,} completed tables", "Ask for fewer draws.")
    return tables


def generator(seed: object) -> "np.random.Generator":
    try:
        return np.random.default_rng(seed)  # type: ignore[arg-type]
    except (TypeError, ValueError):
        raise ValueError(
            f"seed must be an integer of at least 0, a Generator or None, not {seed!r:.80}."
        ) from None
