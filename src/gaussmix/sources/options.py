"""The arguments of a fit that give each row something besides its values."""

from typing import Any

from gaussmix.sources.base import Field
from gaussmix.sources.intervals import Intervals
from gaussmix.sources.labels import Labels
from gaussmix.sources.measured import MeasurementErrors

_KINDS: dict[str, Any] = {
    "labels": Labels,
    "error_cov": MeasurementErrors,
    "intervals": Intervals,
}


def row_fields(**options: Any) -> list[Field]:
    """A field for each option that is not None. The command line gives some ready made."""
    return [
        value if isinstance(value, Field) else _KINDS[option](value)
        for option, value in options.items()
        if value is not None and not (option == "intervals" and isinstance(value, dict) and not value)
    ]
