"""A model's record: named arrays and plain values, written as JSON and checked when they are read."""

import json
import os
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from gaussmix._types import Floats, Names
from gaussmix.atomic import replacing
from gaussmix.data import checked_names
from gaussmix.models import checks

Fields: TypeAlias = dict[str, Any]
FORMAT = "gaussmix"


def write(fields: Fields, path: str | os.PathLike[str]) -> None:
    text = as_text(fields)
    with replacing(path) as file:
        file.write(text.encode())


def as_text(fields: Fields) -> str:
    encode = json.JSONEncoder(allow_nan=False, default=lambda array: array.tolist()).encode
    lines = [f' "{key}": {encode(value)}' for key, value in fields.items() if value is not None]
    return f'{{\n "format": "{FORMAT}",\n' + ",\n".join(lines) + "\n}\n"


def only(fields: Fields, keys: Iterable[str], owner: str | None = None) -> None:
    """Refuse an unknown key, of the whole record or of a part, since ignoring it could change the answers."""
    allowed = {*keys, *(() if owner else ("format", "version", "kind", "fit"))}
    if unknown := [key for key in fields if key not in allowed]:
        raise ValueError(
            f"{owner or 'It'} has the unknown key {unknown[0]!r:.40}. Delete it, or upgrade gaussmix."
        )


def numbers(fields: Fields, key: str, shape: tuple[int, ...] | None = None) -> Floats:
    if fields.get(key) is None:
        raise ValueError(f"{key} is absent. Add it.")
    found = checks.finite(fields[key], key)
    if not isinstance(fields[key], np.ndarray) and bool in set(map(type, np.array(fields[key], object).flat)):
        raise ValueError(f"{key} holds true or false. Give numbers.")
    if shape not in (None, found.shape):
        raise ValueError(f"{key} has shape {found.shape}. Make it {shape}.")
    return found


def names(fields: Fields, d: int) -> Names:
    if not isinstance(fields.get("names"), list | tuple | None):
        raise ValueError("names is not a list. Give a string for each column.")
    return checked_names(fields.get("names"), d)
