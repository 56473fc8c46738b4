"""``intervals={name: (low, high)}``: from pairs of columns to a block's ``bounds``."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gaussmix._types import Floats, Names
from gaussmix.data.arrays import as_array
from gaussmix.data.dicts import without_names
from gaussmix.data.frames import any_frame
from gaussmix.data.reading import as_table, frame_for, places

Pairs = dict[str, tuple[str, str]]


def checked_pairs(intervals: Any) -> Pairs:
    """The columns of an array go by their positions, or by x0, x1 and so on."""

    def name(column: Any) -> Any:
        return f"x{column}" if isinstance(column, int | np.integer) else column

    if isinstance(intervals, Mapping) and all(isinstance(ends, tuple | list) for ends in intervals.values()):
        pairs: Any = {name(key): tuple(map(name, ends)) for key, ends in intervals.items()}
        is_named = all(isinstance(one, str) for key, ends in pairs.items() for one in (key, *ends))
        if is_named and all(len(ends) == 2 for ends in pairs.values()):
            return dict(pairs)
    raise ValueError(
        'intervals gives each such column of the model two of the data, as in {"dose": ("dose_low", "dose_high")}.'
    )


def as_bounds(
    ends: Floats, columns: Sequence[int], names: Sequence[str], start: int = 0
) -> tuple[Floats, Floats]:
    """From (n, 2c) lows and highs in turn, the (n, c) exact cells, with NaN for the rest, and the ``bounds``."""
    bounds = np.empty((len(ends), len(columns), 3))
    low, high = bounds[..., 1], bounds[..., 2]
    low[:], high[:] = np.fmax(ends[:, ::2], -np.inf), np.fmin(ends[:, 1::2], np.inf)
    if (empty := (low > high) | (low == np.inf) | (high == -np.inf)).any():
        row, j = np.argwhere(empty)[0]
        raise ValueError(
            f"In row {start + row}, {names[j]!r} has the low {low[row, j]} and the high {high[row, j]}, and no number "
            "lies between them. Put the lower end first, and leave an open end empty."
        )
    bounds[..., 0] = np.where((low == high) | (np.isinf(low) & np.isinf(high)), -1, columns)
    return np.where(low == high, low, np.nan), bounds


def with_intervals(data: Any, names: Names, d: int, intervals: Any) -> tuple[Any, Floats | None]:
    """A copy of the data with the columns that ``intervals`` names, empty where not exact, and its ``bounds``."""
    if intervals is None or not (pairs := checked_pairs(intervals)):
        return data, None
    side = [column for ends in pairs.values() for column in ends]
    frame = frame_for(data, tuple(side), 2)
    if unnamed := not frame.has_names:
        frame = any_frame(
            {f"x{j}": column for j, column in enumerate(as_array(as_table(frame), "The data").T)}
        )
    if not (names or frame.is_ordered or d == 1):
        raise without_names()
    own = [label for label in dict.fromkeys([*frame.labels, *pairs]) if label in pairs or label not in side]
    by_name = list(names if names and not unnamed else own)
    if absent := [column for column in side if column not in frame.labels]:
        raise ValueError(f"There is no column {absent[0]!r} for the intervals. Add it, or correct intervals.")
    if absent := [name for name in pairs if name not in by_name]:
        raise ValueError(f"intervals names {absent[0]!r}, which is no column of the model. Correct it.")
    ends = np.column_stack([frame.rows(places(frame, (column,), 1)) for column in side])
    exact, bounds = as_bounds(ends, list(map(by_name.index, pairs)), list(pairs))
    data = frame.assigned(dict(zip(pairs, exact.T, strict=True)))
    return data if names and not unnamed else as_table(data, own), bounds
