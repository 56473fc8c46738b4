"""The model file: versioned JSON, which is checked in full when it is read."""

import gzip
import json
import os
import zlib
from collections import Counter
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from gaussmix.errors import printable, require_memory
from gaussmix.models import record, storing
from gaussmix.models.model import Model

# Each kind's version of the file, and its class, which is imported only if a file needs it.
KINDS = {
    kind: (version, "models.Gaussian" if kind.endswith("gaussian") else "models.MixtureModel")
    for kind, (version, _) in storing.KINDS.items()
} | {"table": (3, "learning.model.TableModel")}
VERSION = max(version for version, _ in KINDS.values())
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


def write(model: Model, path: str | os.PathLike[str], fit: record.Fields) -> None:
    record.write(model._record() | {"fit": fit}, path)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a model of any kind that ``save`` wrote. The file is data alone, and is checked in full.

    >>> import gaussmix as gx, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gx.Gaussian(3, 4).save(f"{folder}/model.json")
    ...     gx.load(f"{folder}/model.json").mean
    array([3.])
    """
    return read(path)[0]


def read(path: str | os.PathLike[str]) -> tuple[Any, record.Fields | None]:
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


def from_text(text: str | bytes, label: str) -> tuple[Any, record.Fields | None]:
    try:
        fields = json.loads(text, object_pairs_hook=_object)
    except KeyError as error:
        raise ValueError(f"{label} has the key {error.args[0]!r:.40} twice. Delete one.") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{label} is cut short or is not JSON ({error}). Save the model again.") from None
    if not isinstance(fields, dict) or fields.get("format") != record.FORMAT:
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


def _object(pairs: list[tuple[str, Any]]) -> record.Fields:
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


def _model(fields: record.Fields, version: int) -> Model:
    kinds = [kind for kind, (own, _) in KINDS.items() if own == version or (kind, version) == ("table", 2)]
    if fields.get("kind") not in kinds:
        raise ValueError(f"kind is {fields.get('kind')!r:.40}. In version {version}, make it one of {kinds}.")
    module, _, name = KINDS[fields["kind"]][1].rpartition(".")
    model: Model = getattr(import_module(f"gaussmix.{module}"), name)._from_record(fields)
    return model
