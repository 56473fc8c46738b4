"""The options of a fit that say which rows and columns it reads, and what else each row has."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

from gaussmix._types import Names
from gaussmix.data import aligned
from gaussmix.sources import open_source
from gaussmix.sources.base import Field, Source
from gaussmix.sources.designs import Inputs
from gaussmix.sources.intervals import Intervals
from gaussmix.sources.labels import Labels
from gaussmix.sources.measured import MeasurementErrors
from gaussmix.sources.weights import KINDS, weighted

_KINDS: dict[str, Any] = {
    "labels": Labels,
    "error_cov": MeasurementErrors,
    "intervals": Intervals,
    # These come last, since they empty some rows.
    "covariates": partial(Inputs, "covariates"),
    "predictors": partial(Inputs, "predictors"),
}
_MAY_BE_EMPTY = "intervals", "covariates", "predictors"


@dataclass(frozen=True)
class RowOptions:
    """Each is the keyword of ``fit`` with that name."""

    columns: Any = None
    sample_weight: Any = None
    weight_kind: str | None = None
    categorical: Any = None
    labels: Any = None
    error_cov: Any = None
    intervals: Any = None
    covariates: Any = None
    predictors: Any = None
    device: str | None = None
    threads: int | None = None

    def __post_init__(self) -> None:
        if self.weight_kind is not None and not (
            isinstance(self.weight_kind, str) and self.weight_kind in KINDS
        ):
            raise ValueError(f"weight_kind must be 'counts' or 'sampling', not {self.weight_kind!r:.80}.")

    @contextmanager
    def open(self, data: Any, names: Names = None) -> Iterator[Source]:
        """Yield the rows. Where the data has names and ``columns`` is None, ``names`` picks them."""
        with self.unweighted(data, names) as source:
            yield weighted(source, self.weight_kind)

    def unweighted(self, data: Any, names: Names = None) -> AbstractContextManager[Source]:
        """As ``open``, with the weights as they were given."""
        return open_source(
            data,
            columns=self.columns,
            sample_weight=self.sample_weight,
            names=names,
            categorical=self.categorical,
            device=self.device,
            threads=self.threads,
            fields=self.fields(data),
        )

    def fields(self, data: Any) -> list[Field]:
        return row_fields(**{option: aligned(getattr(self, option), data, option) for option in _KINDS})


def row_fields(**options: Any) -> list[Field]:
    """A field for each option that is not None. The command line gives some ready made."""
    return [
        value if isinstance(value, Field) else _KINDS[option](value)
        for option, value in options.items()
        if value is not None
        and not (option in _MAY_BE_EMPTY and isinstance(value, dict | list | tuple) and not value)
    ]
