"""The ``columns`` of a mixed model's record: an object for each, which is empty for a plain number."""

from __future__ import annotations

import math
from dataclasses import asdict, fields
from typing import Any

import numpy as np

from gaussmix._types import Floats
from gaussmix.errors import column_label
from gaussmix.models import record
from gaussmix.models.mixed.columns import (
    Columns,
    checked_levels,
    checked_probabilities,
    checked_transform,
)
from gaussmix.models.mixed.transforms import Bounds, BoxCox, Transform, YeoJohnson

_TRANSFORMS = (Bounds, BoxCox, YeoJohnson)


def described(columns: Columns, probabilities: Floats) -> list[record.Fields]:
    entries: list[record.Fields] = [{} for _ in range(columns.d)]
    for j, span in columns.spans.items():
        entries[j] = {"levels": list(columns.levels[j]), "probabilities": probabilities[:, span]}
    for j, transform in columns.transforms.items():
        settings = asdict(transform).items()  # type: ignore[call-overload]
        stated = {key: value for key, value in settings if value not in (None, -math.inf, math.inf)}
        entries[j] = {"transform": transform.name, **stated}
    return entries


def read(whole: record.Fields, k: int) -> tuple[Columns, Floats]:
    """The columns, and the (k, levels) probabilities of all their levels."""
    entries = whole.get("columns")
    if not (isinstance(entries, list) and entries and all(isinstance(entry, dict) for entry in entries)):
        raise ValueError("columns is not a list of objects. Give one for each column.")
    names = record.names(whole, len(entries))
    levels, transforms = {}, {}
    tables: list[Floats] = [np.empty((k, 0))]
    for j, entry in enumerate(entries):
        label = column_label(j, names)
        if "transform" in entry:
            transforms[j] = checked_transform(_transform(entry, label), label)
        elif entry:
            record.only(entry, ["levels", "probabilities"], label)
            levels[j] = checked_levels(entry.get("levels"), label)
            tables.append(
                checked_probabilities(record.numbers(entry, "probabilities"), (k, len(levels[j])), label)
            )
    return Columns(len(entries), names, levels, transforms), np.hstack(tables)


def _transform(entry: record.Fields, label: str) -> Transform:
    kind: Any = next((kind for kind in _TRANSFORMS if kind.name == entry["transform"]), None)
    if kind is None:
        known = [kind.name for kind in _TRANSFORMS]
        raise ValueError(f"The transform of {label} is {entry['transform']!r:.40}. Make it one of {known}.")
    record.only(entry, ["transform", *(field.name for field in fields(kind))], label)
    if kind is not Bounds:
        record.numbers(entry, "exponent", ())
    transform: Transform = kind(**{key: value for key, value in entry.items() if key != "transform"})
    return transform
