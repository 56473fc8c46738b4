"""Multiple imputation from a model file, which holds a record of its fit but none of the rows."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from gaussmix.errors import InputWarning, warn
from gaussmix.fitting.api import fit
from gaussmix.fitting.result import Fit
from gaussmix.inference.imputation import completed
from gaussmix.sources.base import ArraySource

_NEEDED = {"covariance", "n_rows", "n_missing", "n_parameters", "loglik", "bic"}
# Drawn tables are held to this size. Beyond it the doubt is slight, and is a little overstated.
_MOST_CELLS = 2**23


class SavedFit:
    """Draws that carry the doubt about the parameters.

    The table that was fitted is refitted under bootstrap weights. Any other is filled from models that were fitted to
    tables of the original's size, drawn from the model itself.

    Attributes:
        is_certain: Whether the file says too little of the rows, or of too few, to tell that doubt.
    """

    def __init__(self, model: Any, record: Mapping[str, Any], draws: int, rng: np.random.Generator) -> None:
        self._model, self._record, self._draws, self._rng = model, record, draws, rng
        self._models: list[Any] = []
        self._rows = 0
        if record.keys() >= _NEEDED and record["n_parameters"]:
            # BIC's n, which with weights is not the number of rows.
            log_rows = (record["bic"] + 2 * record["loglik"]) / record["n_parameters"]
            self._rows = round(math.exp(min(log_rows, math.log(_MOST_CELLS / model._d))))
        self.is_certain = self._rows <= max([2 * model._parts.k, *map(len, model.levels.values())])

    def tables(self, data: Any, **fields: Any) -> list[Any]:
        model, record = self._model, self._record
        gaps = np.isnan(model._read(data, **fields)[1].values)
        if not self.is_certain and not self._models:
            loglik = np.nansum(model.logpdf(data, **fields))
            if math.isclose(loglik, record["loglik"], rel_tol=1e-6) and len(gaps) >= record["n_rows"]:
                return list(self._refit(data, **fields).impute(data, self._draws, self._rng))
            if model._parts.designs:
                warn(
                    "These are not the rows that were fitted, so the draws take the model as certain.",
                    InputWarning,
                )
                self._models = [model] * self._draws
            else:
                self._models = list(self._plausible_models(gaps[~gaps.all(axis=1)]))
        return [
            completed(own, data, len(gaps) * self._rng.dirichlet(np.ones(len(gaps))), self._rng, **fields)
            for own in self._models or [model] * self._draws
        ]

    def _refit(self, data: Any, **fields: Any) -> Fit:
        with warnings.catch_warnings(action="ignore"):  # the first fit has said it all
            return fit(
                data, init=self._model, covariance=self._record["covariance"], rank=self._model.rank, **fields
            )

    def _plausible_models(self, gaps: Any) -> Iterator[Any]:
        """``gaps`` are those of the rows at hand, and serve if they are as many as the fit had."""
        model, rng, n = self._model, self._rng, self._rows
        schema, counts = model._schema, (self._record["n_rows"], self._record["n_missing"])
        for _ in range(self._draws):
            values = model._parts.draw(n, rng)[0]
            if (len(gaps), gaps.sum()) == counts:
                hidden = gaps[rng.permutation(max(n, len(gaps)))[:n] % len(gaps)]
            else:
                hidden = rng.random(values.shape) < counts[1] / (counts[0] * len(schema))
            # Every column keeps some values, and every level a row.
            hidden[:2] = False
            values[hidden] = np.nan
            for j, levels in schema.levels.items():
                absent = np.setdiff1d(np.arange(len(levels)), values[:, j])
                values[: len(absent), j] = absent
            yield self._refit(ArraySource(schema.block(values), schema.names, levels=schema.levels)).model
