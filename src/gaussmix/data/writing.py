"""Putting results back into the kind of thing that the user gave."""

from typing import Any

import numpy as np

from gaussmix._types import Names
from gaussmix.data.arrays import as_cells, is_instance, on_device
from gaussmix.data.frames import Frame, by_position
from gaussmix.data.levels import Levels
from gaussmix.data.reading import frame_for, places, shaped_rows


def with_gaps_filled(data: Any, names: Names, rows: Any, filled: Any, levels: Levels | None = None) -> Any:
    """Return a copy of ``data`` whose gaps, the NaN of its matched ``rows``, are taken from ``filled``.

    Columns without gaps keep their type, and so do floating-point columns with them. A column with
    ``levels`` is given by their numbers, and keeps its type and any level that the model has not seen.
    """
    return _restored(data, names, filled, rows, levels or {})


def shaped_like(data: Any, names: Names, values: Any, levels: Levels | None = None) -> Any:
    """Return (n, d) values, in the model's column order, labelled and laid out as ``data`` is."""
    return _restored(data, names, values, None, levels or {})


def _restored(data: Any, names: Names, values: Any, rows: Any, levels: Levels) -> Any:
    if on_device(data) and not levels:
        return _like_device_array(data, values)
    d = values.shape[1]
    frame = frame_for(data, names, d)
    if frame is None:
        single = rows is not None and rows.dtype == np.float32
        result = values.astype(np.float32 if single else np.float64, copy=False)
        if levels:
            given = shaped_rows(as_cells(data, "The data"), names, d)
            columns = _new_columns(by_position(given), list(range(d)), values, rows, levels)
            result = np.column_stack(list(by_position(given).replaced(columns, keep_others=True).values()))
        result = result.reshape(np.shape(data))
        return _like_series(data, result) if is_instance(data, "pandas", "Series") else result
    columns = _new_columns(frame, places(frame, names, d), values, rows, levels)
    result = frame.replaced(columns, keep_others=rows is not None)
    was_a_row = is_instance(data, "pandas", "Series") and not frame.is_series
    return result.iloc[0].rename(data.name) if was_a_row else result


def _new_columns(frame: Frame, chosen: list[int], values: Any, rows: Any, levels: Levels) -> dict[int, Any]:
    changed = np.ones(len(chosen), bool) if rows is None else np.isnan(rows).any(axis=0)
    return {
        place: frame.cells(place).rewritten(levels[j], values[:, j], keep_unseen=rows is not None)
        if j in levels
        else values[:, j]
        for j, place in enumerate(chosen)
        if changed[j]
    }


def _like_series(series: Any, values: Any) -> Any:
    return type(series)(values, index=series.index, name=series.name)


def _like_device_array(data: Any, values: Any) -> Any:
    values = values.reshape(data.shape)
    if is_instance(data, "torch", "Tensor"):
        return values.to(data.dtype) if data.is_floating_point() else values
    return values.astype(data.dtype) if data.dtype.kind == "f" else values
