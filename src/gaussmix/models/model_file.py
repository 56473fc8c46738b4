"""The model file: a record of named arrays and plain values as versioned JSON, checked in full when it is read."""

from __future__ import annotations

import gzip
import json
import math
import os
import zlib
from base64 import b64decode, b64encode
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from gaussmix._stored import class_of
from gaussmix._types import Floats
from gaussmix.atomic import replacing
from gaussmix.errors import printable, require_memory
from gaussmix.models import checks

Fields: TypeAlias = dict[str, Any]
FORMAT = "gaussmix"
_PACKED_FROM, _PACKED_TYPES = 64, ("<u1", "<i2", "<f4", "<f8")
# The version of the file that brought each kind of model.
KINDS = {
    **dict.fromkeys(["gaussian", "mixture"], 1),
    **dict.fromkeys(["low_rank_gaussian", "low_rank_mixture", "mixed", "robust"], 2),
    **dict.fromkeys(["general", "table"], 3),
}
VERSION = max(KINDS.values())
_FIT_FIELDS: dict[str, Callable[[Any], bool]] = {
    **dict.fromkeys(
        ["k", "n_rows", "n_missing", "n_parameters", "n_iter"], lambda n: type(n) is int and n >= 0
    ),
    **dict.fromkeys(["loglik", "bic", "aic", "icl"], lambda x: type(x) in (int, float)),
    "covariance": lambda name: isinstance(name, str),
    "converged": lambda flag: isinstance(flag, bool),
    "notes": lambda notes: isinstance(notes, list) and all(isinstance(note, str) for note in notes),
}
_READ_AT_ONCE = 1 << 24
_FOREIGN = "is not a gaussmix model file. Give one that `save` or `gaussmix fit -o` wrote."


def write(model: Any, path: str | os.PathLike[str], fit: Fields | None = None) -> None:
    """``fit`` describes the model's fit. A name that ends in .gz is compressed."""
    text = as_text(model._record() | {"fit": fit}).encode()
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


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model of any kind that ``save`` wrote. The file is data alone, and is checked in full.

    >>> import gaussmix as gx, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gx.Gaussian(3, 4).save(f"{folder}/model.json")
    ...     gx.load(f"{folder}/model.json").mean
    array([3.])
    """
    return read(path)[0]


def read(path: str | os.PathLike[str]) -> tuple[Any, Fields | None]:
    """Return the model, and the record of its fit if there is one."""
    label = printable(os.fspath(path))
    with open(path, "rb") as stored:
        file: Any = gzip.GzipFile(fileobj=stored) if stored.peek(2).startswith(b"\x1f\x8b") else stored
        try:
            text = bytearray(file.read(64))
            # Data given in a model's place may be huge, or endless.
            if not text.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{"):
                raise ValueError(f"{label} {_FOREIGN}")
            size = Path(path).stat().st_size
            while more := file.read(_READ_AT_ONCE):
                require_memory(8 * max(size, len(text)), f"Reading {label}", "Check that it is a model file.")
                text += more
        except (EOFError, gzip.BadGzipFile, zlib.error):
            raise ValueError(f"{label} is cut short or damaged. Save the model again.") from None
    return from_text(bytes(text), label)


def from_text(text: str | bytes, label: str) -> tuple[Any, Fields | None]:
    try:
        fields = json.loads(text, object_pairs_hook=_object)
    except KeyError as error:
        raise ValueError(f"{label} has the key {error.args[0]!r:.40} twice. Delete one.") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{label} is cut short or is not JSON ({error}). Save the model again.") from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise ValueError(f"{label} {_FOREIGN}")
    version = fields.get("version")
    if type(version) is int and version > VERSION:
        raise ValueError(
            f"{label} has format version {version}, which is newer than this gaussmix reads ({VERSION}). "
            "Upgrade gaussmix."
        )
    try:
        if type(version) is not int or version < 1:
            raise ValueError(f"version is {version!r:.40}, not a number from 1 to {VERSION}.")
        _check_fit(fields.get("fit"))
        with np.errstate(all="ignore"):
            return _model(fields, version), fields.get("fit")
    except ValueError as error:
        raise ValueError(f"{label} is not a valid model: {error} Or save the model again.") from None


def _object(pairs: list[tuple[str, Any]]) -> Fields:
    if len(fields := dict(pairs)) < len(pairs):
        raise KeyError(Counter(key for key, _ in pairs).most_common(1)[0][0])
    return fields


def _check_fit(fit: Any) -> None:
    """It only describes the fit, so keys that a later release adds may hold anything that JSON can."""
    if not isinstance(fit, dict | None):
        raise ValueError("fit is not an object. Delete it.")
    for key, value in (fit or {}).items():
        try:
            json.dumps(value, allow_nan=False)
        except (ValueError, RecursionError):
            raise ValueError(
                f"The fit's {key!r:.40} is not finite, or is nested too deeply. Delete it."
            ) from None
        if key in _FIT_FIELDS and not _FIT_FIELDS[key](value):
            raise ValueError(f"The fit's {key} cannot be {value!r:.40}. Delete it.")


def _model(fields: Fields, version: int) -> Any:
    kinds = [kind for kind, own in KINDS.items() if own == version or (kind, version) == ("table", 2)]
    if (kind := fields.get("kind")) not in kinds:
        raise ValueError(f"kind is {kind!r:.40}. In version {version}, make it one of {kinds}.")
    name = "TableModel" if kind == "table" else "Gaussian" if kind.endswith("gaussian") else "Mixture"
    return class_of(name)._from_record(fields)
