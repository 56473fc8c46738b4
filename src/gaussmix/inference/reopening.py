"""A fit holds no rows. What needs them again opens them here, in the model's columns."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from gaussmix.backends import choose
from gaussmix.calls import Call, Variable
from gaussmix.data.reading import Places
from gaussmix.engine.batch import Fitted
from gaussmix.errors import InputWarning, require_memory
from gaussmix.inference.record import FitRecord
from gaussmix.models.display import counted
from gaussmix.sources import Source, is_paths
from gaussmix.sources.base import ArraySource
from gaussmix.sources.files import open_files
from gaussmix.sources.options import RowOptions
from gaussmix.sources.transformed import TransformedSource

# In standard deviations: how far a mean may move when the rows are stored as float32, or as text.
_MOVED = 1e-4


def scaled(source: Source, model: Fitted) -> Source:
    """The rows on the scale on which the model is Gaussian."""
    if not model._transforms:
        return source
    numeric = model._schema.numeric
    return TransformedSource(source, {numeric.index(j): own for j, own in model._transforms.items()})


@contextmanager
def opened_for(model: Fitted, data: Any, options: RowOptions) -> Iterator[Source]:
    """Any rows, in a model's columns."""
    with replace(options, categorical=Places(model._levels)).open(data, model.names) as source:
        if source.names and model.names and source.names != model.names:
            raise ValueError(
                "This data was opened with other columns than the fit had. Open it as for the fit."
            )
        width, levels = len(source.survey.mean) + len(source.levels), model._levels
        if width != model._d or source.levels.keys() != levels.keys():
            raise ValueError(
                f"This data has {counted(width, 'column')} ({len(source.levels)} categorical), and the model has "
                f"{model._d} ({len(levels)}). Pass the columns that were fitted."
            )
        yield source


@contextmanager
def reopened(fit: FitRecord, data: Any, **arrays: Any) -> Iterator[Source]:
    """Any rows, read as the fit read its own. ``arrays`` are the options by row, which a fit does not keep."""
    if unknown := arrays.keys() - RowOptions.__dataclass_fields__.keys():
        raise TypeError(f"Got an unexpected keyword argument {min(unknown)!r}.")
    called = {} if fit._call is None or isinstance(data, Source) else fit._call.options
    options: dict[str, Any] = {"sample_weight": called.get("sample_weight"), "weight_kind": fit.weight_kind}
    options |= {option: Variable(option) if asked is None else asked for option, asked in fit._fields}
    options |= {option: value for option, value in arrays.items() if value is not None}
    if lost := [option for option, value in options.items() if isinstance(value, Variable)]:
        raise ValueError(f"The fit had an array for {lost[0]}, and keeps none. Pass it again, as {lost[0]}=.")
    with ExitStack() as stack:
        # They are the fit's notes already.
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            data = as_opened(data, fit._call, stack)
            reading = RowOptions(**options)
            if not fit.model.names and reading.columns is None:
                reading = _picking(fit, data, reading, called.get("columns"))
            source = stack.enter_context(opened_for(fit.model, data, reading))
        yield source


def _picking(fit: FitRecord, data: Any, options: RowOptions, columns: Any) -> RowOptions:
    """With the ``columns`` of a fit that has no names, unless the caller has picked them already."""
    if columns is None or isinstance(columns, Variable):
        return options
    picking = replace(options, columns=columns)
    shape = np.shape(data[:1]) if isinstance(data, list) else getattr(data, "shape", ())
    if not shape or math.prod(shape[1:]) != fit.model._d:
        return picking
    # The fit may only have put the columns in another order.
    for own in options, picking:
        with suppress(ValueError), opened_for(fit.model, data, own) as source:
            if is_of(fit, source):
                return own
    return options


def as_opened(data: Any, call: Call | None, stack: ExitStack) -> Any:
    """A path is read with the options that ``open_files`` had in the call."""
    if call and isinstance(call.data, Call) and is_paths(data):
        return stack.enter_context(open_files(data, **call.data.options))
    return data


@contextmanager
def verified(fit: FitRecord, data: Any, **arrays: Any) -> Iterator[Source]:
    """As ``reopened``, if they are the rows that were fitted."""
    with reopened(fit, data, **arrays) as source:
        _verify(fit, source)
        yield source


def _verify(fit: FitRecord, source: Source) -> None:
    survey, levels = source.survey, fit.model._levels
    if survey.n_rows != fit.n_rows or not np.isclose(survey.total, fit._total):
        raise ValueError(
            f"This data has {survey.n_rows:,} rows of weight {survey.total:g}, and the fit had {fit.n_rows:,} of "
            f"weight {fit._total:g}. Pass the data and weights that were fitted. To fill other rows, use "
            "fit.model.impute."
        )
    found = compress((level for own in source.levels.values() for level in own), survey.levels)
    if not is_of(fit, source) or list(found) != [level for j in sorted(levels) for level in levels[j]]:
        raise ValueError(
            "This data has other values than the fit had. Pass the columns that were fitted, in the same order."
        )


def is_of(fit: FitRecord, source: Source) -> bool:
    """Whether these are the rows that were fitted, as far as their counts and means show."""
    seen = scaled(source, fit.model).survey
    near = np.abs(seen.mean - fit._centre) <= _MOVED * np.sqrt(seen.variance) + 1e-7 * np.abs(seen.mean)
    total = seen.effective_rows if fit.weight_kind == "sampling" else seen.total
    return bool(seen.n_rows == fit.n_rows and np.isclose(total, fit._total) and near.all())


def fitted_rows(fit: FitRecord, data: Any, **arrays: Any) -> ArraySource:
    """The rows that were fitted, in memory and in their own units."""
    with verified(fit, data, **arrays) as source:
        return in_memory(fit, source)


def in_memory(fit: FitRecord, source: Source) -> ArraySource:
    model, length = fit.model, source.survey.length
    require_memory(16.0 * length * (model._d + 2), "Holding the rows", "Fit a sample of them.")
    held = ArraySource(
        source.take(np.arange(length)), model.names, choose(threads=fit._settings.threads), source.levels
    )
    held.fields, held.weight_kind = source.fields, source.weight_kind
    return held


def other_columns(fit: FitRecord, data: Any, columns: list[Any], categorical: Any) -> Any:
    """Open columns that the fit left out, as a context manager. A file is read with the fit's options."""
    call = getattr(data, "_call", None) if isinstance(data, Source) else fit._call and fit._call.data
    if not (isinstance(call, Call) and (isinstance(data, Source) or is_paths(data))):
        return RowOptions(columns, categorical=categorical).unweighted(data)
    own = {
        "columns": columns,
        "categorical": categorical,
        "exclude": (),
        "censored": (),
        "weight_column": None,
    }
    return open_files(data if is_paths(data) else call.data, **call.options | own)
