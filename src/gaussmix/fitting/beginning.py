"""Starts that follow from what the caller gave."""

from __future__ import annotations

from typing import Any, TypeVar, cast

import numpy as np

from gaussmix._types import Ints, Names
from gaussmix.data.arrays import as_numbers
from gaussmix.data.levels import numeric_positions
from gaussmix.engine.batch import Estimate, Fitted
from gaussmix.engine.loop import from_partition
from gaussmix.errors import InputError, column_label
from gaussmix.models import Gaussian
from gaussmix.models.mixture import as_mixture
from gaussmix.search.problem import Problem
from gaussmix.sources import Source

Kind = TypeVar("Kind", bound=Fitted)


def as_start(init: Any) -> Fitted | Ints | None:
    """Return ``init`` as a model or as (n,) labels."""
    init = init.model if isinstance(getattr(init, "model", None), Fitted) else init
    if isinstance(init, Gaussian):
        mixture: Fitted = as_mixture(init)
        return mixture
    if init is None or isinstance(init, Fitted):
        return init
    labels = None if isinstance(init, str) else as_numbers(init, "init")
    if labels is None or labels.ndim != 1 or not labels.size:
        raise ValueError(
            f"init must be a Mixture, or a flat list with a label for each row, not {init!r:.80}."
        )
    if not (whole := (labels >= 0) & (labels < 2**31) & (labels == np.floor(labels))).all():
        raise ValueError(
            f"init has the label {labels[whole.argmin()]:g} in row {whole.argmin()}. Use 0 to k − 1."
        )
    return labels.astype(np.int32)


def matched_model(model: Kind, k: int, names: Names, d: int, what: str = "init") -> Kind:
    if len(model) != k:
        raise ValueError(
            f"k is {k}, but {what} has {len(model)} components. Leave k out, or make them agree."
        )
    if model._d != d:
        raise ValueError(f"The data has {d} columns, but {what} has {model._d}. Give both the same columns.")
    return cast(Kind, model.marginal(names)) if names and model.names and names != model.names else model


def matched_start(model: Fitted, k: int, source: Source) -> Fitted:
    """As ``matched_model``, where either may have categories. A Mixture then covers the numeric columns."""
    d, names, levels = len(source.survey.mean), source.names, source.levels
    if not model._parts.is_mixed:
        return matched_model(
            model, k, names and tuple(names[j] for j in numeric_positions(len(names), levels)), d
        )
    model = matched_model(model, k, names, d + len(levels))
    if differing := set(model._levels) ^ set(levels):
        label = column_label(min(differing), names)
        raise InputError(
            f"The start and the data disagree on whether {label} is categorical.",
            "Make {categorical} agree with {init}.",
        )
    return model


def from_labels(problem: Problem, labels: Ints) -> Estimate:
    n, k = problem.survey.length, problem.k
    if len(labels) != n:
        raise ValueError(
            f"init has {len(labels):,} labels, and the data has {n:,} rows. Give one for each row."
        )
    if labels.max() >= k:
        raise ValueError(
            f"init has the label {labels.max()} in row {labels.argmax()}, but k is {k}. Use 0 to {k - 1}."
        )
    if not (sizes := np.bincount(labels, minlength=k)).all():
        raise ValueError(f"init gives component {sizes.argmin()} no rows. Use every label from 0 to {k - 1}.")
    start = from_partition(problem.source, problem.rule(), labels[None], k)
    problem.source.require_order("the labels in init")
    return start
