"""A learned table of any size once more, a part at a time, as the numbers that the model reads."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gaussmix._types import Floats
from gaussmix.data import as_weights
from gaussmix.files.places import RowPlaces
from gaussmix.files.table import BATCH_CELLS, Table
from gaussmix.learning.table.columns import TableColumn
from gaussmix.learning.table.files import as_learned
from gaussmix.learning.table.frames import as_frame
from gaussmix.learning.table.gathering import _chunks, _weights_in
from gaussmix.learning.table.origin import Origin
from gaussmix.sources import Source


def encoded(
    data: Any, origin: Origin, columns: Sequence[TableColumn], weights: Any, places: RowPlaces | None
) -> Iterator[tuple[Floats, Floats]]:
    """Yield (n, columns) rows with their (n,) weights. ``places`` hears of a file's batches."""
    by_name, start = isinstance(weights, str), 0
    given = None if by_name or weights is None else as_weights(weights, np.size(weights))
    for chunk, own in _parts(data, columns, weights if by_name else None, places):
        frame = as_frame(chunk, len(columns))
        rows = origin.match(frame, columns, warns=False).rows
        if by_name:
            own = as_weights(_weights_in(frame, weights), len(rows))
        elif given is not None:
            own = given[start : start + len(rows)]
        start += len(rows)
        if own is None or len(own) == len(rows):
            yield rows, np.ones(len(rows)) if own is None else own
    if given is not None:
        as_weights(given, start)


def _parts(
    data: Any, columns: Sequence[TableColumn], weight: str | None, places: RowPlaces | None
) -> Iterator[tuple[Any, Floats | None]]:
    if isinstance(data, Source):
        step, length = 4 * BATCH_CELLS // len(columns), data.survey.length
        for start in range(0, length, step):
            rows = data.take(np.arange(start, min(start + step, length)))
            yield (
                dict(zip(data.names, rows.values.T, strict=True)) if data.names else rows.values,
                rows.weights,
            )
    elif isinstance(data, Table):
        assert places is not None
        # A column that was left out may hold anything.
        names = {column.name for column in columns}
        wanted = [j for j, name in enumerate(data.names()) if name in names or name == weight]
        for batch, part in as_learned(
            data, columns, wanted if names <= set(data.names()) else range(len(data.kinds))
        ):
            places.see(batch)
            yield part, None
    else:
        yield from ((chunk, None) for chunk in _chunks(data))
