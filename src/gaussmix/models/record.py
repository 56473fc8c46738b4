"""A model's record: named arrays and plain values, written as JSON and checked when they are read."""

import gzip
import json
import math
import os
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from gaussmix._types import Floats, Names
from gaussmix.atomic import replacing
from gaussmix.data import checked_names
from gaussmix.errors import require_memory
from gaussmix.models import checks

Fields: TypeAlias = dict[str, Any]
FORMAT = "gaussmix"
_PACKED_FROM, _PACKED_TYPES = 64, ("<u1", "<i2", "<f4", "<f8")


def write(fields: Fields, path: str | os.PathLike[str]) -> None:
    """A name that ends in .gz is compressed."""
    text = as_text(fields).encode()
    with replacing(path) as file:
        file.write(gzip.compress(text, 6, mtime=0) if os.fspath(path).lower().endswith(".gz") else text)


def as_text(fields: Fields) -> str:
    """A learned table is not for reading, and its long arrays are packed."""
    least = _PACKED_FROM if fields["kind"] == "table" else math.inf
    encode = json.JSONEncoder(
        allow_nan=False, default=lambda x: _packed(x) if x.size >= least else x.tolist()
    ).encode
    lines = [f' "{key}": {encode(value)}' for key, value in fields.items() if value is not None]
    return f'{{\n "format": "{FORMAT}",\n' + ",\n".join(lines) + "\n}\n"


def _packed(array: Floats) -> Fields:
    """In the narrowest type that holds it exactly, with all first bytes before all second ones, which deflates well."""
    with np.errstate(all="ignore"):
        dtype = next(
            dtype for dtype in _PACKED_TYPES if dtype == "<f8" or (array.astype(dtype) == array).all()
        )
    planes = np.ascontiguousarray(array, dtype).reshape(-1, 1).view(np.uint8).T
    return {"type": dtype, "shape": array.shape, "data": b64encode(zlib.compress(planes.tobytes())).decode()}


def _unpacked(packed: Fields, key: str) -> Floats:
    try:
        dtype, shape = np.dtype(_PACKED_TYPES[_PACKED_TYPES.index(packed["type"])]), tuple(packed["shape"])
        size = math.prod(shape) * dtype.itemsize
        require_memory(16 * size, f"Reading {key}", "Undo any edit.")
        data = (stream := zlib.decompressobj()).decompress(
            b64decode(packed["data"], validate=True), max(size, 1)
        )
        if not stream.eof:
            raise zlib.error
        planes = np.frombuffer(data, np.uint8).reshape(dtype.itemsize, -1)
        return np.stack(planes, axis=1).view(dtype).reshape(shape).astype(np.float64)  # type: ignore[call-overload,no-any-return]
    except (KeyError, TypeError, ValueError, OverflowError, zlib.error):
        raise ValueError(f"{key} is not a packed array as `save` wrote it. Undo any edit.") from None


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
    given = _unpacked(fields[key], key) if isinstance(fields[key], dict) else fields[key]
    found = checks.finite(given, key)
    if not isinstance(given, np.ndarray) and bool in set(map(type, np.array(given, object).flat)):
        raise ValueError(f"{key} holds true or false. Give numbers.")
    if shape not in (None, found.shape):
        raise ValueError(f"{key} has shape {found.shape}. Make it {shape}.")
    return found


def names(fields: Fields, d: int) -> Names:
    if not isinstance(fields.get("names"), list | tuple | None):
        raise ValueError("names is not a list. Give a string for each column.")
    return checked_names(fields.get("names"), d)
