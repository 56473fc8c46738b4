"""Any table in memory as Arrow columns, and Arrow columns as the kind of table that the user gave."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from typing import Any, TypeAlias

import narwhals as nw
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussmix._types import Ints
from gaussmix.data.arrays import as_array, is_instance
from gaussmix.data.dicts import DictRows, as_dicts, is_dicts

Cells: TypeAlias = Any  # a pyarrow Array

CONTAINERS = ("pandas", "polars", "arrow", "numpy", "dict", "dicts")


def as_cells(values: Any) -> Cells:
    """A column as one Arrow array, with null for every gap. A column of mixed types becomes text."""
    if isinstance(values, np.ma.MaskedArray):
        values = values.tolist()
    if is_instance(values, "polars", "Series"):
        values = values.to_arrow()
    if not isinstance(values, pa.Array | pa.ChunkedArray):
        try:
            values = pa.array(values, from_pandas=True)
        except (pa.ArrowException, OverflowError):
            values = pa.array([None if _is_gap(value) else str(value) for value in values], pa.string())
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if values.type == pa.string_view():
        return values.cast(pa.large_string())
    if pa.types.is_floating(values.type):
        numbers = values.to_numpy(zero_copy_only=False)
        return pa.array(numbers.astype(np.promote_types(numbers.dtype, np.float32)), from_pandas=True)
    return values


def _is_gap(value: object) -> bool:
    return value is None or str(value) in ("nan", "NaT", "<NA>")


class Frame:
    """Columns by position. This class holds a dict of them, and the others differ from it where they must.

    Attributes:
        labels: Each column's name, or None where the table has no names.
    """

    container = "dict"
    labels: list[str] | None

    def __init__(self, data: Any) -> None:
        self.data, self.labels = data, [str(key) for key in data]
        self._columns = [
            values if hasattr(values, "__len__") and not isinstance(values, str) else [values]
            for values in data.values()
        ]
        if len({len(values) for values in self._columns}) > 1:
            lengths = dict(zip(self.labels, map(len, self._columns), strict=True))
            raise ValueError(f"The columns have lengths {lengths}. Give each one value for each row.")
        self.shape = len(self._columns[0]) if self._columns else 0, len(self._columns)

    @property
    def names(self) -> list[str]:
        return self.labels or [f"x{j}" for j in range(self.shape[1])]

    def cells(self, position: int, rows: Ints | None = None) -> Cells:
        cells = as_cells(self._columns[position])
        return cells if rows is None else cells.take(rows)

    def pandas_type(self, position: int) -> str | None:
        return None

    def filled(self, fills: Mapping[int, tuple[Ints, Cells]]) -> Any:
        """A copy, with new cells at some rows of some columns."""
        return {
            key: _put(np.asarray(self._columns[j]), *fills[j]) if j in fills else values
            for j, (key, values) in enumerate(self.data.items())
        }

    def like(self, columns: Mapping[str, Cells], pandas_types: Sequence[str | None] = ()) -> Any:
        """Other columns for the same rows."""
        return build(self.container, columns, pandas_types)


def _put(values: Any, rows: Ints, cells: Cells) -> Any:
    values = values.copy()
    values[rows] = cells.to_numpy(zero_copy_only=False)
    return values


class _Dicts(Frame):
    container = "dicts"

    def __init__(self, data: Any) -> None:
        self.data = DictRows(data)
        self.labels, self.shape = self.data.keys, (len(data), len(self.data.keys))

    def cells(self, position: int, rows: Ints | None = None) -> Cells:
        cells = as_cells(self.data.column(position))
        return cells if rows is None else cells.take(rows)

    def filled(self, fills: Mapping[int, tuple[Ints, Cells]]) -> Any:
        copies = [dict(row) for row in self.data.rows]
        for j, (rows, cells) in fills.items():
            for row, value in zip(rows.tolist(), cells.to_pylist(), strict=True):
                copies[row][self.names[j]] = value
        return copies


class _Array(Frame):
    container = "numpy"

    def __init__(self, data: Any, width: int | None) -> None:
        # NumPy would turn the numbers in a list of mixed rows into text.
        array = data if isinstance(data, np.ndarray) else np.asarray(data)
        self.data = array = (
            np.asarray(data, object) if array is not data and array.dtype.kind == "U" else array
        )
        self.labels = list(array.dtype.names) if array.dtype.names else None
        if self.labels:
            self._columns = [np.atleast_1d(array[name]) for name in self.labels]
        else:
            rows = array.reshape(-1, 1) if width in (None, 1) and array.ndim < 2 else np.atleast_2d(array)
            if rows.ndim != 2 or (width is None and array.ndim == 0):
                raise ValueError(f"The data has shape {array.shape}. Pass a 2-D table: rows by columns.")
            self._columns = list(rows.T)
        self.shape = len(self._columns[0]) if self._columns else 0, len(self._columns)

    def cells(self, position: int, rows: Ints | None = None) -> Cells:
        return as_cells(self._columns[position][slice(None) if rows is None else rows])

    def filled(self, fills: Mapping[int, tuple[Ints, Cells]]) -> Any:
        copy = _Array(self.data.copy(), self.shape[1])
        for j, (rows, cells) in fills.items():
            copy._columns[j][rows] = cells.to_numpy(zero_copy_only=False)
        return copy.data


class _Pandas(Frame):
    container = "pandas"

    def __init__(self, data: Any) -> None:
        self.data, self._frame = data, data.to_frame() if data.ndim == 1 else data
        self.shape, labels = self._frame.shape, self._frame.columns.tolist()
        self.labels = None if labels == list(range(len(labels))) else [str(label) for label in labels]

    def cells(self, position: int, rows: Ints | None = None) -> Cells:
        series = self._frame.iloc[slice(None) if rows is None else rows, position]
        return as_cells(series)

    def pandas_type(self, position: int) -> str | None:
        return str(self._frame.dtypes.iloc[position])

    def filled(self, fills: Mapping[int, tuple[Ints, Cells]]) -> Any:
        frame = self._frame.copy()
        for j, (rows, cells) in fills.items():
            series, values = frame.iloc[:, j].copy(), cells.to_pandas()
            if series.dtype == "category":
                series = series.cat.add_categories(values[~values.isin(series.cat.categories)].unique())
            try:
                series.iloc[rows] = values.astype(series.dtype).array
            except (TypeError, ValueError):
                # A column that holds only gaps has no type of its own yet.
                series = series.astype(object)
                series.iloc[rows] = values.array
            frame.isetitem(j, series)
        return frame if self.data.ndim == 2 else frame.iloc[:, 0].rename(self.data.name)

    def like(self, columns: Mapping[str, Cells], pandas_types: Sequence[str | None] = ()) -> Any:
        return super().like(columns, pandas_types).set_axis(self._frame.index)


class _Narwhals(Frame):
    def __init__(self, frame: Any) -> None:
        self.data, self.labels, self.shape = frame, list(frame.columns), frame.shape
        self.container = "polars" if frame.implementation.is_polars() else "arrow"

    def cells(self, position: int, rows: Ints | None = None) -> Cells:
        series = self.data.get_column(self.names[position])
        return as_cells((series if rows is None else series[rows]).to_arrow())

    def filled(self, fills: Mapping[int, tuple[Ints, Cells]]) -> Any:
        columns = {}
        for j, (rows, cells) in fills.items():
            old, order = self.cells(j), np.arange(self.shape[0])
            order[rows] = len(order) + np.arange(len(rows))
            kind = cells.type if old.null_count == len(old) else plain_type(old.type)
            new = pa.concat_arrays([old.cast(kind), cells.cast(kind, safe=False)]).take(order)
            columns[self.names[j]] = _as_categories(new, old) if pa.types.is_dictionary(old.type) else new
        if not columns:
            return self.data.to_native()
        new, types = nw.from_arrow(pa.table(columns), backend=self.data.implementation), self.data.schema
        return self.data.with_columns(
            new[name].cast(types[name]) if types[name] == nw.Enum else new[name] for name in columns
        ).to_native()


def _as_categories(cells: Cells, like: Cells) -> Cells:
    listed = pc.unique(pa.concat_arrays([like.dictionary.cast(cells.type), cells]))
    codes = pc.index_in(cells, listed).cast(like.type.index_type)
    return pa.DictionaryArray.from_arrays(codes, listed, ordered=like.type.ordered)


def plain_type(arrow_type: Any) -> Any:
    return arrow_type.value_type if pa.types.is_dictionary(arrow_type) else arrow_type


def as_frame(data: Any, width: int | None = None) -> Frame:
    """A flat vector is one row if the model's ``width`` is above 1, and otherwise one column."""
    if isinstance(data, Frame):
        return data
    if hasattr(data, "nnz"):
        raise ValueError("The data is a sparse matrix. Pass its toarray().")
    if isinstance(data, Mapping):
        return Frame(data)
    if is_dicts(data):
        return _Dicts(data)
    if is_instance(data, "torch", "Tensor"):
        return _Array(as_array(data, "The data"), width)
    if is_instance(data, "pandas", "Series") and (width or 1) > 1:
        return _Pandas(data.to_frame().T.infer_objects())
    if is_instance(data, "pandas", "DataFrame") or is_instance(data, "pandas", "Series"):
        return _Pandas(data)
    wrapped = nw.from_native(
        pa.table(data) if isinstance(data, pa.RecordBatch) else data, pass_through=True, allow_series=True
    )
    if isinstance(wrapped, nw.LazyFrame):
        raise ValueError("The data is a lazy frame. Collect it first.")
    if isinstance(wrapped, nw.DataFrame | nw.Series):
        return _Narwhals(wrapped.to_frame() if isinstance(wrapped, nw.Series) else wrapped)
    return _Array(data, width)


def build(container: str, columns: Mapping[str, Cells], pandas_types: Sequence[str | None] = ()) -> Any:
    """A new table. Where the container's library is not installed, it is an Arrow table."""
    if container == "dicts":
        return as_dicts({name: cells.to_pylist() for name, cells in columns.items()})
    if container in ("numpy", "dict"):
        arrays = {name: cells.to_numpy(zero_copy_only=False).copy() for name, cells in columns.items()}
        if container == "dict":
            return arrays
        numeric = all(array.dtype.kind in "fiub" for array in arrays.values())
        return np.column_stack([array if numeric else array.astype(object) for array in arrays.values()])
    table = pa.table(dict(columns))
    if container == "arrow" or not find_spec(container):
        return table
    if container == "polars":
        return nw.from_arrow(table, backend="polars").to_native()
    return table.to_pandas().astype({n: t for n, t in zip(columns, pandas_types, strict=False) if t})
