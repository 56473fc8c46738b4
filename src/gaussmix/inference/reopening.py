"""A fit holds no rows. What needs them again opens them here, in the model's columns."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussmix.backends import choose
from gaussmix.calls import Call, Variable
from gaussmix.data import Levels
from gaussmix.data.levels import numeric_positions
from gaussmix.data.reading import Places
from gaussmix.engine.batch import Fitted
from gaussmix.errors import InputWarning, require_memory
from gaussmix.sources import Source, is_paths
from gaussmix.sources.base import ArraySource
from gaussmix.sources.files import open_files
from gaussmix.sources.options import RowOptions
from gaussmix.sources.transformed import TransformedSource

if TYPE_CHECKING:
    from gaussmix.inference.record import FitRecord

# In standard deviations: how far a mean may move when the rows are stored as float32, or as text.
_MOVED = 1e-4


def scaled(source: Source, model: Fitted) -> Source:
    """The rows on the scale on which the model is Gaussian."""
    if not model._transforms:
        return source
    numeric = numeric_positions(model._d, model._levels)
    return TransformedSource(source, {numeric.index(j): own for j, own in model._transforms.items()})


@contextmanager
def opened_for(model: Fitted, data: Any, options: RowOptions) -> Iterator[Source]:
    """The rows in a model's columns."""
    with replace(options, categorical=Places(model._levels)).open(data, model.names) as source:
        if source.names and model.names and source.names != model.names:
            raise ValueError(
                "This data was opened with other columns than the fit had. Open it as for the fit."
            )
        yield source


def row_options(fit: FitRecord, data: Any, **arrays: Any) -> RowOptions:
    """How the fit read its rows. ``arrays`` are the options with a value for each row, which it does not keep."""
    called = {} if fit._call is None or isinstance(data, Source) else fit._call.options
    options: dict[str, Any] = {"sample_weight": called.get("sample_weight"), "weight_kind": fit.weight_kind}
    options |= {option: Variable(option) if asked is None else asked for option, asked in fit._fields}
    if not (fit.model.names or isinstance(called.get("columns"), Variable)):
        options["columns"] = called.get("columns")
    if unknown := arrays.keys() - {field.name for field in fields(RowOptions)}:
        raise TypeError(f"Got an unexpected keyword argument {min(unknown)!r}.")
    options |= {option: value for option, value in arrays.items() if value is not None}
    if lost := [option for option, value in options.items() if isinstance(value, Variable)]:
        raise ValueError(f"The fit had an array for {lost[0]}, and keeps none. Pass it again, as {lost[0]}=.")
    return RowOptions(**options)


@contextmanager
def reopened(fit: FitRecord, data: Any, **arrays: Any) -> Iterator[Source]:
    """The rows as the fit saw them. A path is read with the options that ``open_files`` had."""
    with ExitStack() as stack:
        # They are the fit's notes already.
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            data = as_opened(data, fit._call, stack)
            source = stack.enter_context(opened_for(fit.model, data, row_options(fit, data, **arrays)))
        yield source


def as_opened(data: Any, call: Call | None, stack: ExitStack) -> Any:
    if call and isinstance(call.data, Call) and is_paths(data):
        return stack.enter_context(open_files(data, **call.data.options))
    return data


@contextmanager
def refitted(fit: FitRecord, data: Any, **arrays: Any) -> Iterator[Source]:
    """As ``reopened``, if they are the rows that were fitted."""
    model, shape = fit.model, np.shape(data[:1]) if isinstance(data, list) else getattr(data, "shape", None)
    if (
        fit._call
        and "columns" in fit._call.options
        and not model.names
        and shape
        and math.prod(shape[1:]) == model._d
    ):
        arrays["columns"] = range(model._d)  # The caller has picked them already.
    with reopened(fit, data, **arrays) as source:
        survey = source.survey
        width = len(survey.mean) + len(source.levels)
        if (survey.n_rows, width) != (fit.n_rows, model._d) or not np.isclose(survey.total, fit._total):
            raise ValueError(
                f"This data has {survey.n_rows:,} rows of weight {survey.total:g} in {width} columns, "
                f"and the fit had {fit.n_rows:,} of weight {fit._total:g} in {model._d}. Pass the data and "
                "weights that were fitted. To fill other rows, use fit.model.impute."
            )
        if not (is_of(fit, source) and _same_levels(model._levels, source)):
            raise ValueError(
                "This data has other values than the fit had. Pass the columns that were fitted, in the same order."
            )
        yield source


def is_of(fit: FitRecord, source: Source) -> bool:
    """Whether these are the rows that were fitted, as far as their counts and means show."""
    seen = scaled(source, fit.model).survey
    near = np.abs(seen.mean - fit._centre) <= _MOVED * np.sqrt(seen.variance) + 1e-7 * np.abs(seen.mean)
    total = seen.effective_rows if fit.weight_kind == "sampling" else seen.total
    return bool(seen.n_rows == fit.n_rows and np.isclose(total, fit._total) and near.all())


def fitted_rows(fit: FitRecord, data: Any, **arrays: Any) -> ArraySource:
    """The rows that were fitted, in memory and in their own units."""
    with refitted(fit, data, **arrays) as source:
        return in_memory(fit, source)


def in_memory(fit: FitRecord, source: Source) -> ArraySource:
    model, length = fit.model, source.survey.length
    require_memory(16.0 * length * (model._d + 2), "Holding the rows", "Fit a sample of them.")
    held = ArraySource(
        source.take(np.arange(length)), model.names, choose(threads=fit._settings.threads), source.levels
    )
    held.fields, held.weight_kind = source.fields, source.weight_kind
    return held


def _same_levels(levels: Levels, source: Source) -> bool:
    found = compress((level for own in source.levels.values() for level in own), source.survey.levels)
    return list(found) == [level for j in sorted(levels) for level in levels[j]]
