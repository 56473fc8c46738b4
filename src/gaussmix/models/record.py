"""A model's record: named arrays and plain values, written as JSON and checked when they are read."""

import json
import os
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from gaussmix._types import Floats, Names
from gaussmix.atomic import replacing
from gaussmix.data import checked_names
from gaussmix.data.arrays import as_numbers
from gaussmix.models import checks, factoring
from gaussmix.models.covariances import ByPrecision, Covariances

Fields: TypeAlias = dict[str, Any]
FORMAT = "gaussmix"
GAUSSIAN_KEYS = ("structure", "means", "covs", "precisions", "precision_factors")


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


def weights(fields: Fields) -> tuple[Floats, Floats | None]:
    """The weights, and their logs if the record has them."""
    shares = checks.mixing_weights(numbers(fields, "weights"))
    if fields.get("log_weights") is None:
        return shares, None
    logs = np.nan_to_num(as_numbers(fields["log_weights"], "log_weights"), nan=-np.inf, neginf=-np.inf)
    if logs.shape != shares.shape or not np.allclose(np.exp(logs), shares, rtol=1e-9, atol=1e-300):
        raise ValueError("log_weights does not agree with weights. Delete it.")
    return shares, logs


def of_weights(shares: Floats, logs: Floats) -> Fields:
    underflowed = ((shares <= 1e-300) & (logs > -np.inf)).any()
    return {"weights": shares, "log_weights": np.where(logs > -np.inf, logs, None) if underflowed else None}  # type: ignore[call-overload]


def of_gaussians(means: Floats, covariances: Covariances) -> Fields:
    factors = covariances.factors
    return {
        "structure": "diag" if factors.ndim == 2 else "full" if len(factors) == len(means) else "tied",
        "means": means,
        "covs": covariances.covs,
        "precisions": covariances.precisions if isinstance(covariances, ByPrecision) else None,
        "precision_factors": factors,
    }


def covariances(fields: Fields, k: int, d: int, names: Names) -> Covariances:
    if (structure := fields.get("structure")) not in ("diag", "tied", "full"):
        raise ValueError(f'structure is {structure!r:.40}. Make it "diag", "tied" or "full".')
    shape = {"diag": (k, d), "tied": (1, d, d), "full": (k, d, d)}[structure]
    covs = numbers(fields, "covs", shape)
    precisions = None if fields.get("precisions") is None else numbers(fields, "precisions", shape)
    if fields.get("precision_factors") is None:
        # The way to edit covs is to delete the factors, and so the precisions of the old covs have no say.
        return factoring.of_covariances(covs, names)
    factors = numbers(fields, "precision_factors", shape)
    pivots = factors if len(shape) == 2 else factors.diagonal(axis1=1, axis2=2)
    if (pivots > 0).all() and (len(shape) == 2 or not np.tril(factors, -1).any()):
        implied = factoring.of_factors(factors)
        if _agree(covs, implied.covs):
            if precisions is not None and not _agree(precisions, implied.precisions):
                raise ValueError("precisions does not agree with covs. Delete it.")
            return factoring.of_factors(factors, covs, precisions)
    factoring.of_covariances(covs, names)
    raise ValueError("precision_factors does not agree with covs. If you edited covs, delete that key.")


def _agree(stated: Floats, implied: Floats) -> bool:
    sds = np.sqrt(implied if implied.ndim == 2 else implied.diagonal(axis1=1, axis2=2))
    scale = sds * sds if implied.ndim == 2 else sds[:, :, None] * sds[:, None, :]
    return bool((np.abs(stated - implied) / scale <= 1e-6).all())
