"""The model file: versioned JSON, which is checked in full when it is read."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gaussmix._types import Floats, Names
from gaussmix.atomic import replacing
from gaussmix.distributions import checks, factoring
from gaussmix.distributions.base import Distribution
from gaussmix.distributions.covariances import ByCovariance, ByPrecision, Covariances, Diagonal
from gaussmix.distributions.gaussian import Gaussian
from gaussmix.distributions.mixture import Mixture
from gaussmix.errors import printable, require_memory
from gaussmix.stats import log_weights
from gaussmix.tables import checked_names
from gaussmix.tables.arrays import as_numbers

FORMAT, VERSION = "gaussmix", 1


def write(model: Distribution, path: str | os.PathLike[str], fit: Mapping[str, Any] | None = None) -> None:
    text = as_text(model, fit)
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


def as_text(model: Distribution, fit: Mapping[str, Any] | None = None) -> str:
    covariances, logs = model._covariances, model._components.log_weights[0]
    structure = (
        "diag"
        if covariances.factors.ndim == 2
        else "full"
        if len(covariances.factors) == len(logs)
        else "tied"
    )
    underflowed = (logs != log_weights(model._weights)).any()
    fields = {
        "format": FORMAT,
        "version": VERSION,
        "kind": "gaussian" if isinstance(model, Gaussian) else "mixture",
        "names": model.names,
        "fit": fit,
        "structure": structure,
        "weights": model._weights.tolist(),
        "log_weights": [None if log == -np.inf else log for log in logs.tolist()] if underflowed else None,
        "means": model._means.tolist(),
        "covs": covariances.covs.tolist(),
        "precisions": covariances.precisions.tolist() if isinstance(covariances, ByPrecision) else None,
        "precision_factors": covariances.factors.tolist(),
    }
    lines = [
        f' "{key}": {json.dumps(value, allow_nan=False)}'
        for key, value in fields.items()
        if value is not None
    ]
    return "{\n" + ",\n".join(lines) + "\n}\n"


def load(path: str | os.PathLike[str]) -> Gaussian | Mixture:
    """Read a Gaussian or a Mixture that ``save`` wrote. The file is data alone, and is checked in full.

    >>> import gaussmix as gx, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gx.Gaussian(3, 4).save(f"{folder}/model.json")
    ...     gx.load(f"{folder}/model.json").mean
    array([3.])
    """
    return read(path)[0]


def read(path: str | os.PathLike[str]) -> tuple[Gaussian | Mixture, dict[str, Any] | None]:
    """Return the model, and the record of its fit if there is one."""
    label = printable(os.fspath(path))
    require_memory(8 * Path(path).stat().st_size, f"Reading {label}", "Check that it is a model file.")
    with open(path, "rb") as file:
        head = file.read(64)
        # Data given in a model's place may be huge, or endless.
        if not head.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{"):
            raise ValueError(
                f"{label} is not a gaussmix model file. Give one that `save` or `gaussmix fit -o` wrote."
            )
        return from_text(head + file.read(), label)


def from_text(text: str | bytes, label: str) -> tuple[Gaussian | Mixture, dict[str, Any] | None]:
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{label} is cut short or is not JSON ({error}). Save the model again.") from None
    if not isinstance(fields, dict) or fields.get("format") != FORMAT:
        raise ValueError(
            f"{label} is not a gaussmix model file. Give one that `save` or `gaussmix fit -o` wrote."
        )
    version = fields.get("version")
    if type(version) is int and version > VERSION:
        raise ValueError(
            f"{label} has format version {version}, which is newer than this gaussmix reads ({VERSION}). "
            "Upgrade gaussmix."
        )
    try:
        if type(version) is not int or version != VERSION:
            raise ValueError(f"version is {version!r:.40}, not {VERSION}.")
        if not isinstance(fields.get("fit"), dict | None):
            raise ValueError("fit is not an object.")
        with np.errstate(all="ignore"):
            return _model(fields), fields.get("fit")
    except ValueError as error:
        raise ValueError(f"{label} is not a valid model: {error} Or save the model again.") from None


def _numbers(fields: dict[str, Any], key: str, shape: tuple[int, ...] | None = None) -> Floats:
    if fields.get(key) is None:
        raise ValueError(f"{key} is absent. Add it.")
    numbers = checks.finite(fields[key], key)
    if shape not in (None, numbers.shape):
        raise ValueError(f"{key} has shape {numbers.shape}. Make it {shape}.")
    return numbers


def _model(fields: dict[str, Any]) -> Gaussian | Mixture:
    weights, means = checks.mixing_weights(_numbers(fields, "weights")), _numbers(fields, "means")
    if means.ndim != 2 or len(means) != len(weights) or not means.size:
        raise ValueError(f"means has shape {means.shape}. Give a row for each of the {len(weights)} weights.")
    k, d = means.shape
    kind, structure = fields.get("kind"), fields.get("structure")
    if kind != "mixture" and (kind, k) != ("gaussian", 1):
        raise ValueError(f'kind is {kind!r:.40}. Make it "mixture", or "gaussian" if there is one component.')
    if structure not in ("diag", "tied", "full"):
        raise ValueError(f'structure is {structure!r:.40}. Make it "diag", "tied" or "full".')
    if not isinstance(fields.get("names"), list | None):
        raise ValueError("names is not a list. Give a string for each column.")
    names = checked_names(fields.get("names"), d)
    covariances = _covariances(
        fields, {"diag": (k, d), "tied": (1, d, d), "full": (k, d, d)}[structure], names
    )
    return (Gaussian if kind == "gaussian" else Mixture)._of(
        weights, means, covariances, names, _logs(fields, weights)
    )


def _logs(fields: dict[str, Any], weights: Floats) -> Floats | None:
    if fields.get("log_weights") is None:
        return None
    logs = np.nan_to_num(as_numbers(fields["log_weights"], "log_weights"), nan=-np.inf, neginf=-np.inf)
    if logs.shape != weights.shape or not np.allclose(np.exp(logs), weights, rtol=1e-9, atol=1e-300):
        raise ValueError("log_weights does not agree with weights. Delete it.")
    return logs


def _covariances(fields: dict[str, Any], shape: tuple[int, ...], names: Names) -> Covariances:
    covs = _numbers(fields, "covs", shape)
    if fields.get("precision_factors") is None:
        return factoring.of_covariances(covs, names)
    factors = _numbers(fields, "precision_factors", shape)
    precisions = None if fields.get("precisions") is None else _numbers(fields, "precisions", shape)
    kind = Diagonal if len(shape) == 2 else ByCovariance if precisions is None else ByPrecision
    pivots = factors if len(shape) == 2 else factors.diagonal(axis1=1, axis2=2)
    if (pivots > 0).all() and (len(shape) == 2 or not np.tril(factors, -1).any()):
        implied = kind(factors)
        if _agree(covs, implied.covs) and (precisions is None or _agree(precisions, implied.precisions)):
            return kind(factors, covs=covs, precisions=precisions)
    factoring.of_covariances(covs, names)
    raise ValueError(
        "precision_factors does not agree with covs. If you edited covs, delete precision_factors."
    )


def _agree(stated: Floats, implied: Floats) -> bool:
    sds = np.sqrt(implied if implied.ndim == 2 else implied.diagonal(axis1=1, axis2=2))
    scale = sds * sds if implied.ndim == 2 else sds[:, :, None] * sds[:, None, :]
    return bool((np.abs(stated - implied) / scale <= 1e-6).all())
