"""A model's parts as a record, and back with every field checked."""

from __future__ import annotations

import dataclasses
import math
from typing import Any

import numpy as np

from gaussmix._types import Floats, Names
from gaussmix.data import Schema, checked_names
from gaussmix.data.arrays import as_numbers
from gaussmix.errors import column_label
from gaussmix.models import checks
from gaussmix.models.algebra.low_rank import LowRank
from gaussmix.models.blocks import Categorical, Elliptical, Slopes
from gaussmix.models.covariances import ByPrecision, Covariances, of_covariances, of_factors
from gaussmix.models.design import Design
from gaussmix.models.gates import Constant, Logit
from gaussmix.models.joins import Joins, roots_after
from gaussmix.models.model_file import KINDS, Fields, numbers, only
from gaussmix.models.noise import Noise
from gaussmix.models.parts import Parts
from gaussmix.models.transforms import (
    Bounds,
    BoxCox,
    Transform,
    YeoJohnson,
    checked_transform,
    transform_named,
)

_ALWAYS = ("names", "weights", "log_weights")
_DENSE = ("structure", "means", "covs", "precisions", "precision_factors")
_LOW_RANK = ("means", "loadings", "noise_variances")
# Each kind's other keys. A model takes the earliest kind that holds it.
_KEYS = {
    "gaussian": _DENSE,
    "mixture": _DENSE,
    "low_rank_gaussian": _LOW_RANK,
    "low_rank_mixture": _LOW_RANK,
    "mixed": ("columns", *_DENSE),
    "robust": (*_DENSE, "dof", "noise"),
    "general": ("columns", *_DENSE, *_LOW_RANK, "dof", "noise", "joins", "gate", "slopes"),
}
_TRANSFORMS = (Bounds, BoxCox, YeoJohnson)


def as_record(parts: Parts, kind: str) -> Fields:
    """``kind`` is the plainest of the model's class."""
    shares, logs, (means, covariances, dof, slopes) = parts.gate.weights, parts.gate.logs, parts.numbers
    fields: Fields = {"weights": shares}
    if ((shares <= 1e-300) & (logs > -np.inf)).any():
        fields["log_weights"] = np.where(logs > -np.inf, logs, None)  # type: ignore[call-overload]
    if kind == "mixed":
        fields["columns"] = _described(parts)
    if isinstance(covariances, LowRank):
        fields |= {"means": means, "loadings": covariances.loadings.mT, "noise_variances": covariances.noise}
    elif means.size:
        fields |= _of_gaussians(means, covariances)
    if dof is not None:
        fields["dof"] = dof
    if parts.noise:
        fields["noise"] = parts.noise._asdict()
        if not parts.schema.levels:
            del fields["noise"]["probabilities"]
    if isinstance(gate := parts.gate, Logit):
        fields["gate"] = _listed(gate.design) | {"coefficients": gate.coefficients, "origin": gate.origin}
    if slopes:
        fields["slopes"] = _listed(slopes.design) | {"matrix": slopes.matrix, "origins": slopes.origins}
    if parts.joins:
        fields["joins"] = parts.joins._asdict()
    keys, plainest = fields.keys() - _ALWAYS, (kind, f"low_rank_{kind}")
    kind = next((own for own in plainest if own in _KEYS and keys.issubset(_KEYS[own])), "general")
    return {"version": KINDS[kind], "kind": kind, "names": parts.schema.names, "fit": None} | fields


def from_record(fields: Fields, *, trusted: bool = False) -> Parts:
    """The factors of a ``trusted`` record, such as Dask unpickles for each task, are not inverted to check them."""
    keys = _KEYS[kind := fields["kind"]]
    if KINDS[kind] > 1:
        only(fields, _ALWAYS + keys)
    else:
        fields = {key: fields.get(key) for key in _ALWAYS + keys}
    gate = _gate(fields)
    k = len(gate.weights)
    if kind == "mixed" or fields.get("columns") is not None:
        schema, table = _columns(fields, k)
    else:
        if (means := numbers(fields, "means")).ndim != 2 or len(means) != k or not means.size:
            raise ValueError(f"means has shape {means.shape}. Give a row for each of {k} weights.")
        d, table = means.shape[1], np.empty((k, 0))
        schema = Schema.of(d, _names(fields, d))
    if kind.endswith("gaussian") and k > 1:
        raise ValueError('kind is "gaussian", and there are several components. Make it "mixture".')
    numeric = schema.pick(schema.numeric) if schema.levels else schema
    block = _elliptical(fields, k, numeric, low_rank="low_rank" in kind, trusted=trusted)
    noise = None if fields.get("noise") is None else _noise(fields["noise"], schema)
    if kind == "robust" and block.dof is None and noise is None:
        raise ValueError("There is neither dof nor noise. Give one of them, or make it a Mixture.")
    joins = None if fields.get("joins") is None else _joins(fields["joins"], k)
    if fields.get("slopes") is not None:
        design, own = _design(fields, "slopes", ("matrix", "origins"), schema)
        matrix = numbers(own, "matrix", (k, len(design.terms), block.d))
        block = block._replace(slopes=Slopes(design, matrix, numbers(own, "origins", matrix.shape[:2])))
        if isinstance(block.covariances, LowRank):
            raise ValueError("It has both slopes and loadings. Delete one of them.")
    parts = Parts(schema, gate, block, Categorical(table), noise, joins)
    if fields.get("gate") is not None:
        design, own = _design(fields, "gate", ("coefficients", "origin"), schema)
        origin = numbers(own, "origin", (len(design.terms),))
        logit = Logit(*gate, design, numbers(own, "coefficients", (k, 1 + len(origin))), origin)
        parts = dataclasses.replace(parts, gate=logit)
    if any(column not in parts.inputs.columns for own in parts.designs.values() for column in own.columns):
        raise ValueError("gate and slopes give one column different levels. Make them agree.")
    return parts


def _names(fields: Fields, d: int) -> Names:
    if not isinstance(fields.get("names"), list | tuple | None):
        raise ValueError("names is not a list. Give a string for each column.")
    return checked_names(fields.get("names"), d)


def _listed(design: Design) -> Fields:
    levels = {own.name: {"levels": list(own.levels)} if own.levels else {} for own in design.columns}
    return {"columns": [{"name": name} | own for name, own in levels.items()]}


def _design(fields: Fields, key: str, others: tuple[str, ...], schema: Schema) -> tuple[Design, Fields]:
    own = fields[key] if isinstance(fields[key], dict) else {}
    entries = _objects(
        own.get("columns"), f"{key} has no list of columns. Give an object with a name for each."
    )
    only(own, ("columns", *others), key)
    if not schema.names:
        raise ValueError(f"names is absent, and a model with {key} needs it. Add it.")
    names: list[Any] = [entry.get("name") for entry in entries]
    checked_names([*schema.names, *names], len(schema) + len(names))
    levels: dict[int, Any] = {}
    for j, entry in enumerate(entries):
        only(entry, ("name", "levels"), label := f"column {names[j]!r}")
        levels |= {j: checks.levels(entry["levels"], label)} if "levels" in entry else {}
    return Design(Schema.of(len(names), tuple(names), levels).columns), own


def _joins(fields: object, k: int) -> Joins:
    if not isinstance(fields, dict) or k < 2:
        raise ValueError("joins is not an object, or there is one component. Delete it.")
    only(fields, Joins._fields, "joins")
    clusters, pairs = numbers(fields, "clusters", (k,)), numbers(fields, "pairs", (k - 1, 2))
    if np.isin(np.append(clusters, pairs), range(k)).all():
        joins = Joins(clusters.astype(np.intp), pairs.astype(np.intp), numbers(fields, "heights", (k - 1,)))
        roots = roots_after(joins.pairs[: k - joins.n_clusters], k)
        is_cut = (clusters == clusters[roots]).all() and len(set(joins.clusters)) == joins.n_clusters
        if is_cut and not roots_after(joins.pairs, k).any():
            return joins
    raise ValueError(
        "joins is not a tree of the components, cut into clusters from 0. Delete it, or fit again."
    )


def _gate(fields: Fields) -> Constant:
    shares = checks.mixing_weights(numbers(fields, "weights"))
    if fields.get("log_weights") is None:
        return Constant.of(shares)
    logs = np.nan_to_num(as_numbers(fields["log_weights"], "log_weights"), nan=-np.inf, neginf=-np.inf)
    if logs.shape != shares.shape or not np.allclose(np.exp(logs), shares, rtol=1e-9, atol=1e-300):
        raise ValueError("log_weights does not agree with weights. Delete it.")
    return Constant.of(shares, logs)


def _elliptical(fields: Fields, k: int, numeric: Schema, *, low_rank: bool, trusted: bool) -> Elliptical:
    if not (d := len(numeric)):
        only(fields, (*_ALWAYS, "columns", "noise", "gate", "joins"))
        return Elliptical.empty(k)
    means = numbers(fields, "means", (k, d))
    covariances: Covariances
    if low_rank or fields.get("loadings") is not None:
        only(fields, set(fields) - set(_DENSE) | {"means"})
        covariances = LowRank.checked(numbers(fields, "loadings"), numbers(fields, "noise_variances"), k, d)
    elif trusted:
        covariances = of_factors(fields["precision_factors"], fields.get("covs"), fields.get("precisions"))
    else:
        covariances = _covariances(fields, k, d, numeric.names)
    dof = None if fields.get("dof") is None else checks.dof(numbers(fields, "dof", (k,)), k)
    return Elliptical(means, covariances, dof)


def _noise(fields: object, schema: Schema) -> Noise:
    if not isinstance(fields, dict):
        raise ValueError("noise is not an object. Give it a centre, widths and log_odds.")
    only(fields, Noise._fields[: 4 if schema.levels else 3], "noise")
    centre, widths = (numbers(fields, key, (len(schema.numeric),)) for key in ("centre", "widths"))
    if (widths <= 0).any():
        raise ValueError(f"The noise has a width of {widths.min():g}. Make each one positive.")
    noise = Noise(centre, widths, float(numbers(fields, "log_odds", ())))
    if not schema.levels:
        return noise
    table = numbers(fields, "probabilities", (sum(map(len, schema.levels.values())),))
    for span in schema.spans.values():
        checks.level_probabilities(table[None, span], (1, span.stop - span.start), "the noise")
    return noise._replace(probabilities=table)


def _of_gaussians(means: Floats, covariances: Covariances) -> Fields:
    factors = covariances.factors
    return {
        "structure": "diag" if factors.ndim == 2 else "full" if len(factors) == len(means) else "tied",
        "means": means,
        "covs": covariances.covs,
        "precisions": covariances.precisions if isinstance(covariances, ByPrecision) else None,
        "precision_factors": factors,
    }


def _covariances(fields: Fields, k: int, d: int, names: Names) -> Covariances:
    if (structure := fields.get("structure")) not in ("diag", "tied", "full"):
        raise ValueError(f'structure is {structure!r:.40}. Make it "diag", "tied" or "full".')
    shape = {"diag": (k, d), "tied": (1, d, d), "full": (k, d, d)}[structure]
    covs = numbers(fields, "covs", shape)
    precisions = None if fields.get("precisions") is None else numbers(fields, "precisions", shape)
    if fields.get("precision_factors") is None:
        # The way to edit covs is to delete the factors, and so the precisions of the old covs have no say.
        return of_covariances(covs, names)
    factors = numbers(fields, "precision_factors", shape)
    pivots = factors if len(shape) == 2 else factors.diagonal(axis1=1, axis2=2)
    if (pivots > 0).all() and (len(shape) == 2 or not np.tril(factors, -1).any()):
        implied = of_factors(factors)
        if _agree(covs, implied.covs):
            if precisions is not None and not _agree(precisions, implied.precisions):
                raise ValueError("precisions does not agree with covs. Delete it.")
            return of_factors(factors, covs, precisions)
    of_covariances(covs, names)
    raise ValueError("precision_factors does not agree with covs. If you edited covs, delete that key.")


def _agree(stated: Floats, implied: Floats) -> bool:
    sds = np.sqrt(implied if implied.ndim == 2 else implied.diagonal(axis1=1, axis2=2))
    scale = sds * sds if implied.ndim == 2 else sds[:, :, None] * sds[:, None, :]
    return bool((np.abs(stated - implied) / scale <= 1e-6).all())


def _described(parts: Parts) -> list[Fields]:
    """An object for each column, which is empty for a plain number."""
    schema = parts.schema
    entries: list[Fields] = [{} for _ in schema.columns]
    for j, span in schema.spans.items():
        table = parts.categories.probabilities[:, span]
        entries[j] = {"levels": list(schema.levels[j]), "probabilities": table}
    for j, transform in schema.maps.items():
        settings = dataclasses.asdict(transform).items()
        stated = {key: value for key, value in settings if value not in (None, -math.inf, math.inf)}
        entries[j] = {"transform": transform.name, **stated}
    return entries


def checked_columns(
    shape: tuple[int, int], names: Names, categories: dict[int, tuple[Any, Any]], transforms: dict[int, Any]
) -> tuple[Schema, Floats]:
    """The schema and the levels' probabilities, for k components in d columns.

    ``categories`` are pairs of levels and probabilities. They and the ``transforms`` are keyed by position.
    """
    (k, d), levels, maps = shape, {}, {}
    tables: list[Floats] = [np.empty((k, 0))]
    for j, (values, table) in sorted(categories.items()):
        levels[j] = checks.levels(values, label := column_label(j, names))
        tables.append(checks.level_probabilities(table, (k, len(levels[j])), label))
    for j, transform in transforms.items():
        if j in levels:
            raise ValueError(f"The {column_label(j, names)} has both levels and a transform. Give it one.")
        maps[j] = checked_transform(transform_named(transform), column_label(j, names))
    return Schema.of(d, names, levels, maps), np.hstack(tables)


def _columns(fields: Fields, k: int) -> tuple[Schema, Floats]:
    entries = _objects(fields.get("columns"), "columns is not a list of objects. Give one for each column.")
    names, categories, transforms = _names(fields, len(entries)), {}, {}
    for j, entry in enumerate(entries):
        if "transform" in entry:
            transforms[j] = _transform(entry, column_label(j, names))
        elif entry:
            only(entry, ["levels", "probabilities"], column_label(j, names))
            categories[j] = entry.get("levels"), numbers(entry, "probabilities")
    return checked_columns((k, len(entries)), names, categories, transforms)


def _objects(entries: Any, otherwise: str) -> list[Fields]:
    if not (isinstance(entries, list) and entries and all(isinstance(entry, dict) for entry in entries)):
        raise ValueError(otherwise)
    return entries


def _transform(entry: Fields, label: str) -> Transform:
    kind: Any = next((kind for kind in _TRANSFORMS if kind.name == entry["transform"]), None)
    if kind is None:
        known = [kind.name for kind in _TRANSFORMS]
        raise ValueError(f"The transform of {label} is {entry['transform']!r:.40}. Make it one of {known}.")
    only(entry, ["transform", *(field.name for field in dataclasses.fields(kind))], label)
    if kind is not Bounds:
        numbers(entry, "exponent", ())
    transform: Transform = kind(**{key: value for key, value in entry.items() if key != "transform"})
    return transform
