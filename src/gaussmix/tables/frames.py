"""Data with labelled columns: pandas, polars, Arrow, dicts of columns and structured arrays."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gaussmix._types import Rows
from gaussmix.tables.arrays import as_array, as_floats, is_instance
from gaussmix.tables.arrow import with_float_metadata


class Frame(ABC):
    """Labelled columns, read and replaced by position.

    Attributes:
        labels: Each column's label, which need not be a string.
        is_series: Whether the user gave one column, rather than a table.
    """

    labels: list[Any]
    is_series = False

    @abstractmethod
    def column(self, position: int) -> NDArray[Any]:
        """Return one column's values, of any type."""

    @abstractmethod
    def replaced(self, columns: Mapping[int, Rows], *, keep_others: bool) -> Any:
        """Return a copy of what the user gave, with new values in these columns."""

    def rows(self, positions: list[int]) -> Rows:
        columns = [as_floats(self.column(p), partial(self._refusal, p)) for p in positions]
        if len({column.shape for column in columns}) > 1 or columns[0].ndim != 1:
            shapes = {self.labels[p]: column.shape for p, column in zip(positions, columns, strict=True)}
            raise ValueError(f"The columns have shapes {shapes}. Give each one number for each row.")
        return np.stack(columns).T

    def _refusal(self, position: int, found: str, index: tuple[int, ...] = ()) -> str:
        where = f" in row {index[0]}" if index else ""
        return (
            f"Column {self.labels[position] or position!r} holds {found}{where}, and only real numbers "
            "can be modelled. Convert it, or choose the numeric columns with columns=[...]."
        )


class _Pandas(Frame):
    """pandas is read directly: its labels may repeat or be of any type, and its blocks need no copy."""

    def __init__(self, data: Any) -> None:
        self.is_series = data.ndim == 1
        self.data = data
        self.frame = data.to_frame() if self.is_series else data
        self.labels = self.frame.columns.tolist()

    def rows(self, positions: list[int]) -> Rows:
        whole = positions == list(range(len(self.labels)))
        chosen = self.frame if whole else self.frame.take(positions, axis=1)
        types = set(chosen.dtypes)
        if not all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in types):
            return super().rows(positions)
        rows: Rows = chosen.to_numpy(np.float32 if types == {np.dtype(np.float32)} else np.float64)
        return rows

    def column(self, position: int) -> NDArray[Any]:
        series = self.frame.iloc[:, position]
        dtype = series.dtype
        if dtype.name == "category":
            raise ValueError(self._refusal(position, "categories"))
        if dtype.kind in "fiub":
            single = dtype.type is np.float32 or str(dtype) == "float[pyarrow]"
            return np.asarray(series.to_numpy(np.float32 if single else np.float64, na_value=np.nan))
        return np.asarray(series)

    def replaced(self, columns: Mapping[int, Rows], *, keep_others: bool) -> Any:
        import pandas as pd

        frame = self.frame.copy()
        for position, values in columns.items():
            dtype = frame.dtypes.iloc[position]
            if dtype.kind != "f":
                dtype = np.float64 if isinstance(dtype, np.dtype) else "Float64"
            frame.isetitem(position, pd.Series(values, index=frame.index).astype(dtype))
        if self.is_series:
            return frame.iloc[:, 0].rename(self.data.name)
        return frame if keep_others else frame.take(sorted(columns), axis=1)


class _Narwhals(Frame):
    def __init__(self, data: Any) -> None:
        self.is_series = not hasattr(data, "columns")
        self.frame = data.to_frame() if self.is_series else data
        self.labels = [None] if self.is_series and not data.name else list(self.frame.columns)

    def column(self, position: int) -> NDArray[Any]:
        import narwhals as nw

        series = self.frame.get_column(self.frame.columns[position])
        dtype = series.dtype
        if dtype.is_numeric() or dtype in (nw.Boolean, nw.Object, nw.Unknown):
            return np.asarray(series.to_numpy())
        if series.null_count() == len(series):
            return np.full(len(series), np.nan)
        raise ValueError(self._refusal(position, "text" if dtype == nw.String else f"values of type {dtype}"))

    def replaced(self, columns: Mapping[int, Rows], *, keep_others: bool) -> Any:
        import narwhals as nw

        names, schema = self.frame.columns, self.frame.schema
        series = [
            nw.new_series(
                names[position],
                values.astype(np.float32 if schema[names[position]] == nw.Float32 else np.float64),
                backend=self.frame.implementation,
            )
            for position, values in sorted(columns.items())
        ]
        frame = self.frame.with_columns(series) if keep_others else self.frame.select(series)
        result = (frame.get_column(names[0]) if self.is_series else frame).to_native()
        return with_float_metadata(result) if is_instance(result, "pyarrow", "Table") else result


class _Columns(Frame):
    """A dict of columns, or of single values for one row."""

    def __init__(self, data: Mapping[Any, Any]) -> None:
        self.labels, self.values = list(data), list(data.values())

    def column(self, position: int) -> NDArray[Any]:
        return np.atleast_1d(as_array(self.values[position], f"Column {self.labels[position]!r}"))

    def replaced(self, columns: Mapping[int, Rows], *, keep_others: bool) -> Any:
        return {
            self.labels[p]: columns[p].reshape(np.shape(values))[()] if p in columns else values
            for p, values in enumerate(self.values)
            if keep_others or p in columns
        }


class _Records(_Columns):
    def __init__(self, data: NDArray[Any]) -> None:
        super().__init__({name: data[name] for name in data.dtype.names or ()})

    def replaced(self, columns: Mapping[int, Rows], *, keep_others: bool) -> Any:
        fields = super().replaced(columns, keep_others=keep_others)
        return np.rec.fromarrays(list(fields.values()), names=list(fields))  # type: ignore[call-overload]


def as_frame(data: Any) -> Frame | None:
    """Return labelled data as a Frame, and anything else as None."""
    if isinstance(data, np.ndarray):
        return _Records(data) if data.dtype.names else None
    if isinstance(data, Mapping):
        # One of SciPy's sparse formats is a dict.
        return None if hasattr(data, "nnz") else _Columns(data)
    if isinstance(data, list | tuple | float | int | np.generic):
        return None
    if is_instance(data, "pandas", "DataFrame") or is_instance(data, "pandas", "Series"):
        return _Pandas(data)
    return _through_narwhals(data)


def _through_narwhals(data: Any) -> Frame | None:
    import narwhals as nw
    from narwhals.exceptions import DuplicateError

    if is_instance(data, "pyarrow", "RecordBatch"):
        import pyarrow as pa

        data = pa.table(data)
    try:
        wrapped = nw.from_native(data, pass_through=True, allow_series=True)
    except DuplicateError as error:
        raise ValueError(f"Give each column its own name. {error}") from None
    if isinstance(wrapped, nw.LazyFrame):
        raise ValueError("The data is a lazy frame. Collect it first.")
    return _Narwhals(wrapped) if isinstance(wrapped, nw.DataFrame | nw.Series) else None
