"""Any table in memory, by its columns: pandas, polars, Arrow, arrays, dicts of columns and lists of dicts."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gaussmix._types import Rows
from gaussmix.data.arrays import as_array, as_cells, as_floats, detached, is_instance, is_tensor, on_device
from gaussmix.data.arrow import index_columns, is_text, pa, with_float_metadata
from gaussmix.data.dicts import DictRows, as_dicts, is_dicts
from gaussmix.data.names import positions
from gaussmix.data.vectors import (
    Cells,
    Vector,
    as_arrow,
    as_list,
    as_numpy,
    as_vector,
    expanded,
    family,
    is_gap,
    length,
    objects,
    of_pandas,
    single,
)

CONTAINERS = ("pandas", "polars", "arrow", "numpy", "dict", "dicts")
Natives = Sequence[str | None]


class Frame(ABC):
    """Columns, read and replaced by position.

    Attributes:
        container: The kind of table, as ``build`` takes it.
        labels: Each column's label, which need not be a string. An array's are its positions.
        is_series: Whether the user gave one column, rather than a table.
        is_ordered: Whether the order of the columns means anything, so that they may be matched by position.
    """

    container: str
    labels: list[Any]
    is_series = False
    is_ordered = True

    @abstractmethod
    def column(self, position: int) -> Vector: ...

    @abstractmethod
    def replaced(self, columns: Mapping[int, Vector], *, keep_others: bool = True) -> Any:
        """Return a copy of what the user gave, with new cells in these columns."""

    def values(self, position: int) -> Vector:
        """A column whose type does not matter, in whichever is quickest to get."""
        return self.column(position)

    def index(self) -> list[int]:
        """The positions of columns that only hold the rows' labels."""
        return []

    def native(self, position: int) -> str | None:
        """What the table's library calls a column's type, where its cells alone do not show that."""
        return None

    def like(self, columns: Mapping[Any, Vector], natives: Natives = ()) -> Any:
        """A table of the same kind, with other columns for the same rows."""
        return build(self.container, columns, natives)

    def assigned(self, columns: Mapping[str, Rows]) -> Any:
        """Return a copy of the table with these columns of numbers, which need not be in it yet."""
        return {label: self.column(j) for j, label in enumerate(self.labels)} | dict(columns)

    @cached_property
    def n_rows(self) -> int:
        return length(self.column(0)) if self.labels else 0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.n_rows, len(self.labels)

    @property
    def has_names(self) -> bool:
        return any(isinstance(label, str) for label in self.labels)

    @property
    def is_numbered(self) -> bool:
        return self.labels in (list(range(len(self.labels))), [None])

    @property
    def names(self) -> list[str]:
        """The labels as text, or x0, x1 and so on where they only number the columns."""
        if self.is_numbered:
            return [f"x{j}" for j in range(len(self.labels))]
        return list(map(str, self.labels))

    def positions(self, columns: Any) -> list[int]:
        """Of some columns, or of all for None."""
        d, labels = len(self.labels), None if self.is_numbered else self.labels
        if not (chosen := list(range(d)) if columns is None else positions(columns, labels, d)):
            raise ValueError("The data has no columns. Pass at least one.")
        return chosen

    def label(self, position: int) -> str:
        return f"column {self.labels[position] or position!r}"

    def holds_labels(self, position: int) -> bool:
        """Whether a column's type is text, true and false, or categories."""
        return family(self.column(position)) == "label"

    def cells(self, position: int) -> Cells:
        """Return one column as categories."""
        try:
            return Cells.of(self.column(position))
        except TypeError:
            raise ValueError(
                f"The cells of {self.label(position)} are not single values. Leave it out."
            ) from None

    def numbers(self, position: int) -> Rows:
        """Return one column as float32 or float64, if its type is one of numbers."""
        cells, refusal = self.column(position), partial(self._refusal, position)
        if isinstance(cells, Cells):
            raise ValueError(refusal("categories"))
        if isinstance(cells, np.ndarray):
            return as_floats(cells, refusal)
        if family(cells) == "number" or cells.type == pa.bool_():
            return as_numpy(cells if cells.type == pa.float32() else cells.cast(pa.float64(), safe=False))
        if cells.null_count < len(cells):
            raise ValueError(refusal("text" if is_text(cells.type) else f"values of type {cells.type}"))
        return np.full(len(cells), np.nan)

    def rows(self, chosen: Sequence[int]) -> Rows:
        return self.stacked(chosen, list(map(self.numbers, chosen)))

    def stacked(self, chosen: Sequence[int], columns: Sequence[Rows]) -> Rows:
        if len({len(column) for column in columns}) > 1:
            lengths = {self.labels[p]: len(column) for p, column in zip(chosen, columns, strict=True)}
            raise ValueError(f"The columns have lengths {lengths}. Give each one value for each row.")
        return np.stack(columns).T

    def _refusal(self, position: int, found: str, index: tuple[int, ...] = ()) -> str:
        where = f" in row {index[0]}" if index else ""
        return (
            f"Column {self.labels[position] or position!r} holds {found}{where}, and only real numbers "
            "can be modelled as such. Convert it, choose the numeric columns with columns=[...], or give it "
            "to fit as a category, with categorical=[...]."
        )


class _Pandas(Frame):
    """pandas is read directly: its labels may repeat or be of any type, and its blocks need no copy."""

    container = "pandas"

    def __init__(self, data: Any) -> None:
        self.is_series = data.ndim == 1
        self.data = data
        self.frame = data.to_frame() if self.is_series else data
        self.labels, self.n_rows = self.frame.columns.tolist(), len(data)

    def rows(self, chosen: Sequence[int]) -> Rows:
        frame = self.frame if chosen == list(range(len(self.labels))) else self.frame.take(chosen, axis=1)
        types = set(frame.dtypes)
        if not all(isinstance(dtype, np.dtype) and dtype.kind in "fiub" for dtype in types):
            return super().rows(chosen)
        rows: Rows = frame.to_numpy(np.float32 if types == {np.dtype(np.float32)} else np.float64)
        return rows

    def column(self, position: int) -> Vector:
        return of_pandas(self._series[position])

    def values(self, position: int) -> Vector:
        return single(self._row[position]) if self.n_rows == 1 else self.column(position)

    @cached_property
    def _row(self) -> list[Any]:
        """To make a Series of each cell would take longer than to predict from them."""
        row = self.frame.iloc[0]
        # A row of numbers has one type, which may not hold them all.
        return list(row.to_numpy() if row.dtype == object else self.frame.to_numpy(object)[0])

    @cached_property
    def _series(self) -> list[Any]:
        """Several times as quick as ``iloc`` for each."""
        return [series for _, series in self.frame.items()]

    def native(self, position: int) -> str | None:
        dtype = self._series[position].dtype
        is_plain = isinstance(dtype, np.dtype) and dtype.kind != "O"
        return None if is_plain else "arrow" if is_instance(dtype, "pandas", "ArrowDtype") else str(dtype)

    def replaced(self, columns: Mapping[int, Vector], *, keep_others: bool = True) -> Any:
        frame = self.frame.copy()
        for j, cells in columns.items():
            series, dtype = _series(cells, self.native(j)), self._series[j].dtype
            # The name of a type does not say all, such as where its text is kept.
            if str(series.dtype) == str(dtype) and (
                not isinstance(cells, Cells) or len(cells.values) == len(getattr(dtype, "categories", ()))
            ):
                series = series.astype(dtype)
            frame.isetitem(j, series.set_axis(frame.index))
        if self.is_series:
            return frame.iloc[:, 0].rename(self.data.name)
        return frame if keep_others else frame.take(sorted(columns), axis=1)

    def like(self, columns: Mapping[Any, Vector], natives: Natives = ()) -> Any:
        frame = super().like(columns, natives)
        frame.index = self.frame.index
        return frame

    def assigned(self, columns: Mapping[str, Rows]) -> Any:
        return self.frame.assign(**columns)


class PandasRow(_Pandas):
    """One row of a pandas frame, as ``df.iloc[i]`` gives it."""

    def __init__(self, row: Any) -> None:
        super().__init__(row.to_frame().T)
        self._name = row.name

    def replaced(self, columns: Mapping[int, Vector], *, keep_others: bool = True) -> Any:
        return super().replaced(columns, keep_others=keep_others).iloc[0].rename(self._name)

    def like(self, columns: Mapping[Any, Vector], natives: Natives = ()) -> Any:
        return super().like(columns, natives).iloc[0].rename(self._name)


def _series(cells: Vector, native: str | None) -> Any:
    """The cells in the pandas type of that name, or in its wider kin if they have outgrown it."""
    import pandas as pd

    if native == "arrow":
        return pd.Series(pd.arrays.ArrowExtensionArray(as_arrow(_plain(cells))))
    if isinstance(cells := _plain(cells), Cells):
        values = pd.Index(_series(cells.values, None))
        values = pd.Index(values.tolist(), tupleize_cols=False) if values.dtype == object else values
        return pd.Series(pd.Categorical.from_codes(cells.places, values, bool(cells.ordered)))
    is_numpy = isinstance(cells, np.ndarray)
    if native == "object" and not (is_numpy and cells.dtype.kind == "f"):
        return pd.Series(objects(as_list(cells)), dtype=object)
    if (
        native
        and native.startswith(("Int", "UInt", "Float", "boolean"))
        and as_arrow(cells).type != pa.string()
    ):
        name = str((cells := as_arrow(cells)).type).capitalize().replace("Ui", "UI")
        name = {"Double": "Float64", "Float": "Float32", "Bool": "boolean"}.get(name, name)
        return cells.to_pandas(types_mapper=lambda _: pd.api.types.pandas_dtype(name))
    series = pd.Series(cells) if is_numpy else cells.to_pandas()
    if (
        native
        and native.startswith(("str", "interval", "period", "Sparse[f"))
        and (family(cells) == ("number" if native.startswith("Sparse") else "label"))
    ):
        with suppress(TypeError, ValueError):
            return series.astype(native)
    return series


def _plain(cells: Vector) -> Vector:
    """Only cells that are stored as categories stay so."""
    return expanded(cells) if isinstance(cells, Cells) and cells.ordered is None else cells


class _Narwhals(Frame):
    """polars, Arrow, and whatever else narwhals knows."""

    def __init__(self, data: Any) -> None:
        self.is_series = not hasattr(data, "columns")
        self.frame = data.to_frame() if self.is_series else data
        self._keys, self.n_rows = list(self.frame.columns), len(data)
        self.labels = [None] if self.is_series and not data.name else self._keys
        self.container = "polars" if data.implementation.is_polars() else "arrow"

    def index(self) -> list[int]:
        return index_columns(self.frame.to_native().schema) if self.frame.implementation.is_pyarrow() else []

    def _own(self, position: int) -> Any:
        if self.container == "polars" or self.frame.implementation.is_pyarrow():
            return self.frame.to_native()[self._keys[position]]
        return self.frame.get_column(self._keys[position]).to_arrow()

    def column(self, position: int) -> Vector:
        return as_vector(self._own(position), "A column")

    def native(self, position: int) -> str | None:
        if self.container == "polars":
            return None
        if pa.types.is_dictionary((own := self._own(position)).type):
            return f"indices={own.type.index_type}"
        return "string_view" if own.type == pa.string_view() else None

    def _with(self, columns: Mapping[str, Vector], natives: Natives, keep_others: bool) -> Any:
        import narwhals as nw

        backend = self.frame.implementation
        series = [
            nw.new_series(name, cells, backend=backend)
            if isinstance(cells, np.ndarray) and cells.dtype.kind == "f"
            else nw.from_native(_polars(name, cells), series_only=True)
            if self.container == "polars"
            else nw.from_arrow(pa.table({name: _arrow(cells, native)}), backend=backend).get_column(name)
            for (name, cells), native in zip(columns.items(), natives, strict=True)
        ]
        return self.frame.with_columns(series) if keep_others else self.frame.select(series)

    def replaced(self, columns: Mapping[int, Vector], *, keep_others: bool = True) -> Any:
        named = {self._keys[j]: columns[j] for j in sorted(columns)}
        frame = self._with(named, list(map(self.native, sorted(columns))), keep_others)
        result = (frame.get_column(self._keys[0]) if self.is_series else frame).to_native()
        return with_float_metadata(result) if is_instance(result, "pyarrow", "Table") else result

    def assigned(self, columns: Mapping[str, Rows]) -> Any:
        return self._with(columns, [None] * len(columns), True).to_native()


def _arrow(cells: Vector, native: str | None) -> Any:
    cells = as_arrow(_plain(cells))
    if native and native.startswith("indices=") and pa.types.is_dictionary(kind := cells.type):
        with suppress(ValueError):  # too many categories for those indices
            indices = cells.indices.cast(native.partition("=")[2])
            return pa.DictionaryArray.from_arrays(indices, cells.dictionary, ordered=kind.ordered)
    return cells.cast(native) if native == "string_view" and is_text(cells.type) else cells


def _polars(name: str, cells: Vector) -> Any:
    import polars as pl

    series = pl.Series(name, as_arrow(expanded(cells)))
    if (
        isinstance(cells, Cells)
        and cells.ordered is not None
        and is_text((listed := as_arrow(cells.values)).type)
    ):
        return series.cast(pl.Enum(listed.to_pylist()) if cells.ordered else pl.Categorical)
    return series


class _Columns(Frame):
    """A dict of columns, or of single values for one row."""

    container = "dict"

    def __init__(self, data: Mapping[Any, Any]) -> None:
        self.labels, self._columns = list(data), list(data.values())

    def column(self, position: int) -> Vector:
        return as_vector(self._columns[position], f"Column {self.labels[position]!r}")

    def replaced(self, columns: Mapping[int, Vector], *, keep_others: bool = True) -> Any:
        new = {j: as_numpy(cells) for j, cells in columns.items()}
        return {
            self.labels[j]: old if j not in new else new[j] if _is_column(old) else new[j][0]
            for j, old in enumerate(self._columns)
            if keep_others or j in new
        }


def _is_column(values: Any) -> bool:
    return (
        hasattr(values, "__len__") and not isinstance(values, str | bytes) and getattr(values, "ndim", 1) > 0
    )


class _Records(_Columns):
    container = "records"

    def __init__(self, data: NDArray[Any]) -> None:
        super().__init__({name: data[name] for name in data.dtype.names or ()})

    def replaced(self, columns: Mapping[int, Vector], *, keep_others: bool = True) -> Any:
        fields = super().replaced(columns, keep_others=keep_others)
        return np.rec.fromarrays(list(fields.values()), names=list(fields))  # type: ignore[call-overload]


class ArrayFrame(Frame):
    """An array, a list of rows or a Series, by position. A flat vector is one column, unless ``flat_is_row``."""

    container = "numpy"

    def __init__(self, data: Any, what: str = "The data", *, flat_is_row: bool = False) -> None:
        # Masked cells become gaps column by column, since numbers and categories mark them differently.
        is_kept = type(data) is np.ndarray or on_device(data) or is_instance(data, "numpy.ma", "MaskedArray")
        cells = detached(data, what) if is_kept else as_cells(data, what)
        self._given, self._shape = data, tuple(cells.shape)
        if cells.ndim > 2:
            raise ValueError(f"{what} has shape {self.shape}. Pass a 2-D table: rows by columns.")
        self._cells = cells if cells.ndim == 2 else cells.reshape((1, -1) if flat_is_row else (-1, 1))
        self.labels, self.n_rows = list(range(self._cells.shape[1])), len(self._cells)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    def column(self, position: int) -> Vector:
        return as_vector(self._cells[:, position], "The data")

    def rows(self, chosen: Sequence[int]) -> Rows:
        def refusal(found: str, index: tuple[int, ...]) -> str:
            where = f"Row {index[0]}, column {chosen[index[1]]}" if index else "The data"
            return (
                f"{where} holds {found}. Pass real numbers, or choose the numeric columns with columns=[...]."
            )

        cells: Rows = self._cells if chosen == self.labels else self._cells[:, _indexer(chosen)]
        if on_device(cells):
            return cells
        return as_floats(cells if type(cells) is np.ndarray else as_array(cells, "The data"), refusal)

    def replaced(self, columns: Mapping[int, Vector], *, keep_others: bool = True) -> Any:
        kept = self.labels if keep_others else sorted(columns)
        cells = build("numpy", {j: columns[j] if j in columns else self.column(j) for j in kept})
        return self.shaped(cells) if kept == self.labels else cells

    def shaped(self, values: Any) -> Any:
        """(n, d) values in the shape that the user gave. On a GPU they keep its floating-point type."""
        given, values = self._given, values.reshape(self.shape)
        if is_instance(given, "pandas", "Series"):
            return type(given)(values, index=given.index, name=given.name)
        if not on_device(values):
            return values
        if is_instance(given, "torch", "Tensor"):
            return values.to(given.dtype) if given.is_floating_point() else values
        return values.astype(given.dtype) if given.dtype.kind == "f" else values


def _indexer(chosen: Sequence[int]) -> slice | Sequence[int]:
    """Evenly spaced columns are a view, which leaves a memory-mapped array on disk."""
    step = max(1, chosen[1] - chosen[0]) if len(chosen) > 1 else 1
    evenly = chosen == list(range(chosen[0], chosen[-1] + 1, step))
    return slice(chosen[0], chosen[-1] + 1, step) if evenly else chosen


class _Dicts(Frame):
    """A dict for each row."""

    container, is_ordered = "dicts", False

    def __init__(self, data: Any) -> None:
        self.dicts = DictRows(data)
        self.labels, self.n_rows = self.dicts.keys, len(data)

    def column(self, position: int) -> Vector:
        return as_vector(self.dicts.column(position), f"Column {self.labels[position]!r}")

    def replaced(self, columns: Mapping[int, Vector], *, keep_others: bool = True) -> Any:
        if not keep_others:
            return self.like({self.labels[j]: columns[j] for j in sorted(columns)})
        rows = [dict(row) for row in self.dicts.rows]
        for j, cells in columns.items():
            for row, value in zip(rows, as_list(cells), strict=True):
                if is_gap(old := row.get(self.labels[j])) or (isinstance(old, str) and old != value):
                    row[self.labels[j]] = value
        return rows

    def assigned(self, columns: Mapping[str, Rows]) -> Any:
        return [{**row, **more} for row, more in zip(self.dicts.rows, self.like(columns), strict=True)]


def build(container: str, columns: Mapping[Any, Vector], natives: Natives = ()) -> Any:
    """A new table. Where the container's library is not installed, it is an Arrow table."""
    pairs = list(zip(columns.items(), natives or [None] * len(columns), strict=True))
    if container == "dicts":
        return as_dicts({name: as_list(cells) for name, cells in columns.items()})
    if container == "dict":
        return {name: as_numpy(cells) for name, cells in columns.items()}
    if container == "records":
        arrays = {name: as_numpy(cells) for name, cells in columns.items()}
        (n,) = {len(part) for part in arrays.values()}
        table = np.empty(n, [(name, part.dtype) for name, part in arrays.items()])
        for name, part in arrays.items():
            table[name] = part
        return table
    if container == "numpy":
        parts = list(map(as_numpy, columns.values()))
        kinds = {part.dtype.kind for part in parts}
        is_exact = len(kinds) == 1 or (
            kinds <= set("fiu") and all(p.dtype.kind == "f" or (np.abs(p * 1.0) < 2**53).all() for p in parts)
        )
        return np.column_stack(parts if is_exact else [objects(as_list(part)) for part in parts])
    if container == "arrow" or not find_spec(container):
        return pa.table({str(name): _arrow(cells, native) for (name, cells), native in pairs})
    if container == "polars":
        import polars as pl

        return pl.DataFrame([_polars(str(name), cells) for name, cells in columns.items()])
    import pandas as pd

    return pd.DataFrame(
        {name: _series(cells, native) for (name, cells), native in pairs}, copy=len(pairs) > 1
    )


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
    return data if isinstance(data, Frame) else None if is_tensor(data) else _through_narwhals(data)


def any_frame(data: Any, what: str = "The data") -> Frame:
    """An array too, whose columns go by position. A flat vector is one column."""
    if (frame := as_frame(data) or ArrayFrame(data, what)).container == "numpy" and not frame.shape:
        raise ValueError(f"{what} has shape (). Pass a 2-D table: rows by columns.")
    return frame


def _through_narwhals(data: Any) -> Frame | None:
    import narwhals as nw
    from narwhals.exceptions import DuplicateError

    if is_instance(data, "pyarrow", "RecordBatch"):
        data = pa.table(data)
    try:
        wrapped = nw.from_native(data, pass_through=True, allow_series=True)
    except DuplicateError as error:
        raise ValueError(f"Give each column its own name. {error}") from None
    if isinstance(wrapped, nw.LazyFrame):
        raise ValueError("The data is a lazy frame. Collect it first.")
    return _Narwhals(wrapped) if isinstance(wrapped, nw.DataFrame | nw.Series) else None
