"""Data with labelled columns: pandas, polars, Arrow, dicts of columns, lists of dicts and structured arrays."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gaussmix._types import Rows
from gaussmix.data.arrays import as_array, as_cells, as_floats, is_instance
from gaussmix.data.arrow import with_float_metadata
from gaussmix.data.dicts import DictRows, as_dicts, is_dicts
from gaussmix.data.levels import Cells, Levels


class Frame(ABC):
    """Labelled columns, read and replaced by position.

    Attributes:
        labels: Each column's label, which need not be a string.
        is_series: Whether the user gave one column, rather than a table.
        is_ordered: Whether the order of the columns means anything, so that they may be matched by position.
    """

    labels: list[Any]
    is_series = False
    is_ordered = True

    @abstractmethod
    def column(self, position: int) -> NDArray[Any]:
        """Return one column's values, of any type."""

    @abstractmethod
    def _cells(self, position: int) -> Cells: ...

    @abstractmethod
    def holds_labels(self, position: int) -> bool:
        """Whether a column's type is text, true and false, or categories."""

    @abstractmethod
    def replaced(self, columns: Mapping[int, Rows | Cells], *, keep_others: bool) -> Any:
        """Return a copy of what the user gave, with new values in these columns."""

    @abstractmethod
    def assigned(self, columns: Mapping[str, Rows]) -> Any:
        """Return a copy of the table with these columns of numbers, which need not be in it yet."""

    def label(self, position: int) -> str:
        return f"column {self.labels[position] or position!r}"

    def cells(self, position: int) -> Cells:
        """Return one column as categories."""
        try:
            return self._cells(position)
        except (TypeError, NotImplementedError):
            raise ValueError(
                f"The cells of {self.label(position)} are not single values. Leave it out."
            ) from None

    def rows(self, positions: list[int], levels: Levels | None = None) -> Rows:
        """Return these columns, with level numbers in those that ``levels`` lists by their place in ``positions``."""
        columns = [
            self.cells(p).coded(levels[j], self.label(p))
            if levels and j in levels
            else as_floats(self.column(p), partial(self._refusal, p))
            for j, p in enumerate(positions)
        ]
        if len({column.shape for column in columns}) > 1 or columns[0].ndim != 1:
            shapes = {self.labels[p]: column.shape for p, column in zip(positions, columns, strict=True)}
            raise ValueError(f"The columns have shapes {shapes}. Give each one number for each row.")
        return np.stack(columns).T

    def _refusal(self, position: int, found: str, index: tuple[int, ...] = ()) -> str:
        where = f" in row {index[0]}" if index else ""
        return (
            f"Column {self.labels[position] or position!r} holds {found}{where}, and only real numbers "
            "can be modelled as such. Convert it, choose the numeric columns with columns=[...], or fit it as "
            "a category with categorical=[...]."
        )


class _Pandas(Frame):
    """pandas is read directly: its labels may repeat or be of any type, and its blocks need no copy."""

    def __init__(self, data: Any) -> None:
        self.is_series = data.ndim == 1
        self.data = data
        self.frame = data.to_frame() if self.is_series else data
        self.labels = self.frame.columns.tolist()

    def rows(self, positions: list[int], levels: Levels | None = None) -> Rows:
        whole = positions == list(range(len(self.labels)))
        chosen = self.frame if whole else self.frame.take(positions, axis=1)
        types = set(chosen.dtypes)
        if levels or not all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in types):
            return super().rows(positions, levels)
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

    def _cells(self, position: int) -> Cells:
        series = self.frame.iloc[:, position]
        if series.dtype.name == "category":
            return Cells(series.cat.categories.tolist(), series.cat.codes.to_numpy(np.intp))
        places, values = series.factorize()
        return Cells(values.tolist(), places)

    def holds_labels(self, position: int) -> bool:
        series = self.frame.iloc[:, position]
        return _holds_labels(np.asarray(series)) if series.dtype == object else series.dtype.kind in "bOSU"

    def replaced(self, columns: Mapping[int, Rows | Cells], *, keep_others: bool) -> Any:
        import pandas as pd

        frame = self.frame.copy()
        for position, values in columns.items():
            dtype = frame.dtypes.iloc[position]
            if isinstance(values, Cells):
                frame.isetitem(position, _pandas_cells(values, dtype).set_axis(frame.index))
                continue
            if dtype.kind != "f":
                dtype = np.float64 if isinstance(dtype, np.dtype) else "Float64"
            frame.isetitem(position, pd.Series(values, index=frame.index).astype(dtype))
        if self.is_series:
            return frame.iloc[:, 0].rename(self.data.name)
        return frame if keep_others else frame.take(sorted(columns), axis=1)

    def assigned(self, columns: Mapping[str, Rows]) -> Any:
        return self.frame.assign(**columns)


def _pandas_cells(cells: Cells, dtype: Any) -> Any:
    """The cells in their column's type, if it can hold them."""
    import pandas as pd

    values = pd.Series(cells.values, dtype=object)
    if dtype.name == "category" and (
        new := [value for value in cells.values if value not in dtype.categories]
    ):
        dtype = pd.CategoricalDtype(dtype.categories.append(pd.Index(new)), dtype.ordered)
    with suppress(TypeError, ValueError):
        if (typed := values.astype(dtype)).tolist() == cells.values:
            return typed.take(cells.places)
    return values.infer_objects().take(cells.places)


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

    def _cells(self, position: int) -> Cells:
        import narwhals as nw

        series = self.frame.get_column(self.frame.columns[position])
        return Cells.of(series.to_numpy()) if series.dtype == nw.Object else Cells.of_arrow(series.to_arrow())

    def holds_labels(self, position: int) -> bool:
        import narwhals as nw

        return self.frame.schema.dtypes()[position] in (nw.String, nw.Boolean, nw.Categorical, nw.Enum)

    def _series(self, position: int, values: Rows | Cells) -> Any:
        import narwhals as nw

        old = self.frame.get_column(self.frame.columns[position])
        new = partial(nw.new_series, old.name, backend=self.frame.implementation)
        if not isinstance(values, Cells):
            return new(values.astype(np.float32 if old.dtype == nw.Float32 else np.float64))
        distinct = new(values.values)
        # The column keeps its type, if that can hold the levels. Each library has its own errors where not.
        with suppress(Exception):
            native = old.to_native()
            typed = new(distinct.to_native().cast(native.type if hasattr(native, "type") else native.dtype))
            distinct = typed if typed.to_list() == values.values else distinct
        return distinct[values.places]

    def replaced(self, columns: Mapping[int, Rows | Cells], *, keep_others: bool) -> Any:
        series = [self._series(position, values) for position, values in sorted(columns.items())]
        frame = self.frame.with_columns(series) if keep_others else self.frame.select(series)
        result = (frame.get_column(self.frame.columns[0]) if self.is_series else frame).to_native()
        return with_float_metadata(result) if is_instance(result, "pyarrow", "Table") else result

    def assigned(self, columns: Mapping[str, Rows]) -> Any:
        import narwhals as nw

        new = (nw.new_series(*pair, backend=self.frame.implementation) for pair in columns.items())
        return self.frame.with_columns(*new).to_native()


class _Columns(Frame):
    """A dict of columns, or of single values for one row."""

    def __init__(self, data: Mapping[Any, Any]) -> None:
        self.labels, self.values = list(data), list(data.values())

    def _values(self, position: int) -> Any:
        return self.values[position]

    def column(self, position: int) -> NDArray[Any]:
        return np.atleast_1d(as_array(self._values(position), f"Column {self.labels[position]!r}"))

    def _objects(self, position: int) -> NDArray[Any]:
        return np.atleast_1d(as_cells(self._values(position), f"Column {self.labels[position]!r}"))

    def _cells(self, position: int) -> Cells:
        if (cells := self._objects(position)).ndim != 1:
            raise TypeError
        return Cells.of(cells)

    def holds_labels(self, position: int) -> bool:
        return _holds_labels(self._objects(position))

    def replaced(self, columns: Mapping[int, Rows | Cells], *, keep_others: bool) -> Any:
        arrays = {
            p: new.array(self._objects(p).dtype) if isinstance(new, Cells) else new
            for p, new in columns.items()
        }
        return {
            self.labels[p]: arrays[p].reshape(np.shape(values))[()] if p in columns else values
            for p, values in enumerate(self.values)
            if keep_others or p in columns
        }

    def assigned(self, columns: Mapping[str, Rows]) -> Any:
        return dict(zip(self.labels, self.values, strict=True)) | dict(columns)


class _Records(_Columns):
    def __init__(self, data: NDArray[Any]) -> None:
        super().__init__({name: data[name] for name in data.dtype.names or ()})

    def replaced(self, columns: Mapping[int, Rows | Cells], *, keep_others: bool) -> Any:
        fields = super().replaced(columns, keep_others=keep_others)
        return np.rec.fromarrays(list(fields.values()), names=list(fields))  # type: ignore[call-overload]


class _Dicts(_Columns):
    """A dict for each row."""

    is_ordered = False

    def __init__(self, data: Any) -> None:
        self.dicts = DictRows(data)
        self.labels = self.dicts.keys

    def _values(self, position: int) -> Any:
        return self.dicts.column(position)

    def replaced(self, columns: Mapping[int, Rows | Cells], *, keep_others: bool) -> Any:
        lists = {
            p: (new.array(np.dtype(object)) if isinstance(new, Cells) else new).tolist()
            for p, new in sorted(columns.items())
        }
        return (
            self.dicts.filled(lists) if keep_others else as_dicts({self.labels[p]: lists[p] for p in lists})
        )

    def assigned(self, columns: Mapping[str, Rows]) -> Any:
        added = as_dicts({name: values.tolist() for name, values in columns.items()})
        return [{**row, **more} for row, more in zip(self.dicts.rows, added, strict=True)]


def _holds_labels(cells: NDArray[Any]) -> bool:
    """A column of objects with no rows, which is all that Dask shows of one, counts as text."""
    if cells.dtype != object:
        return cells.dtype.kind in "bSUT"
    kinds = set(map(type, cells))
    return not kinds or any(issubclass(kind, str | bytes | bool | np.bool_) for kind in kinds)


def by_position(values: NDArray[Any]) -> Frame:
    """The columns of an (n, d) array."""
    return _Columns(dict(enumerate(values.T)))


def as_frame(data: Any) -> Frame | None:
    """Return labelled data as a Frame, and anything else as None."""
    if isinstance(data, np.ndarray):
        return _Records(data) if data.dtype.names else None
    if isinstance(data, Mapping):
        # One of SciPy's sparse formats is a dict.
        return None if hasattr(data, "nnz") else _Columns(data)
    if isinstance(data, list | tuple | float | int | np.generic):
        return _Dicts(data) if is_dicts(data) else None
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
