"""A fit holds no rows. What needs them again opens them here, in the model's columns."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np

from gaussmix.backends import choose
from gaussmix.data import Levels
from gaussmix.data.levels import numeric_positions
from gaussmix.data.reader import Places
from gaussmix.engine.batch import Fitted
from gaussmix.errors import require_memory
from gaussmix.models.mixed.mixture import MixedMixture
from gaussmix.sources import Source, open_source
from gaussmix.sources.memory import ArraySource
from gaussmix.sources.options import row_fields
from gaussmix.sources.transformed import TransformedSource

if TYPE_CHECKING:
    from gaussmix.fitting.result import Fit


def levels_of(model: Fitted) -> Levels:
    return model._levels if isinstance(model, MixedMixture) else {}


def scaled(source: Source, model: Fitted) -> Source:
    """The rows on the scale on which the model is Gaussian."""
    if not isinstance(model, MixedMixture) or not model._transforms:
        return source
    numeric = numeric_positions(model._d, model._levels)
    return TransformedSource(source, {numeric.index(j): own for j, own in model._transforms.items()})


@contextmanager
def opened_for(
    model: Fitted, data: Any, sample_weight: Any, fields: Iterable[tuple[str, Any]] = ()
) -> Iterator[Source]:
    """``fields`` are a fit's."""
    if lost := [option for option, asked in fields if asked is None]:
        raise ValueError(
            f"This needs {lost[0]} again, and a fit keeps no array. Fit a table, with {lost[0]} naming its columns."
        )
    with open_source(
        data,
        sample_weight=sample_weight,
        names=model.names,
        categorical=Places(levels_of(model)),
        fields=row_fields(**dict(fields)),
    ) as source:
        yield source


def fitted_rows(fit: Fit, data: Any, sample_weight: Any) -> ArraySource:
    """The rows in memory and in their own units, if they are the ones that were fitted."""
    model = fit.model
    with opened_for(model, data, sample_weight, fit._fields) as source:
        survey = source.survey
        width = len(survey.mean) + len(source.levels)
        if (survey.n_rows, width) != (fit.n_rows, model._d) or not np.isclose(survey.total, fit._total):
            raise ValueError(
                f"This data has {survey.n_rows:,} rows of weight {survey.total:g} in {width} columns, "
                f"and the fit had {fit.n_rows:,} of weight {fit._total:g} in {model._d}. Pass the data and "
                "weights that were fitted. To fill other rows, use fit.model.impute."
            )
        seen = scaled(source, model).survey
        if (
            np.abs(seen.mean - fit._centre) > 1e-6 * np.sqrt(seen.variance) + 1e-13 * np.abs(seen.mean)
        ).any() or not _same_levels(levels_of(model), source):
            raise ValueError(
                "This data has other values than the fit had. Pass the columns that were fitted, in the same order."
            )
        require_memory(16.0 * survey.length * (model._d + 2), "The bootstrap", "Fit a sample of the rows.")
        rows = source.take(np.arange(survey.length))
    held = ArraySource(rows, model.names, choose(threads=fit._settings.threads), source.levels)
    held.fields = source.fields
    return held


def _same_levels(levels: Levels, source: Source) -> bool:
    found = compress((level for own in source.levels.values() for level in own), source.survey.levels)
    return list(found) == [level for j in sorted(levels) for level in levels[j]]
