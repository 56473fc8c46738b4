"""One column's cells, whichever library held them: a NumPy array, an Arrow array, or ``Cells``."""

from __future__ import annotations

import datetime as dt
import sys
from collections.abc import Sequence
from contextlib import suppress
from numbers import Number
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gaussmix._types import Floats, Ints, Mask
from gaussmix.data.arrays import GAP_TYPES, as_array, as_cells, is_instance
from gaussmix.data.arrow import is_text, pa

Vector: TypeAlias = Any
_TIMES = (dt.date, dt.time, dt.timedelta, np.datetime64, np.timedelta64)
# Python is quicker than a call to Arrow or pandas for fewer cells than this.
_FEW_CELLS = 100
_USUAL = tuple(map(np.dtype, (np.float64, np.int64, object)))
_NUMPY_FAMILIES = dict.fromkeys("fiu", "number") | dict.fromkeys("SUT", "label") | dict.fromkeys("Mm", "time")


class Cells(NamedTuple):
    """A column as its distinct values, and each cell's place among them: (n,), with −1 for a gap.

    ``ordered`` is None unless the column was stored so, as categories. Some of those may be unused.
    """

    values: Vector
    places: Ints
    ordered: bool | None = None

    @staticmethod
    def of(cells: Vector) -> Cells:
        """With the values as a list of Python's own."""
        if not isinstance(cells, Cells | np.ndarray) and len(cells) < _FEW_CELLS and is_text(cells.type):
            cells = objects(cells.to_pylist())
        found = factorised(cells)
        return found._replace(values=as_list(found.values))

    def counts(self, weights: Floats | None = None) -> Floats:
        """How often each value comes."""
        return np.bincount(self.places + 1, weights, len(self.values) + 1)[1:].astype(np.float64)


def as_vector(values: Any, what: str) -> Vector:
    """Anything that a user may give as a column. A single value is a column of one."""
    if type(values) in (float, int, str):
        return single(values)
    if isinstance(values, Cells) or (
        type(values) is np.ndarray and values.ndim == 1 and values.dtype in _USUAL
    ):
        return values
    if (library := type(values).__module__.partition(".")[0]) == "pyarrow":
        return _of_arrow(values if hasattr(values, "null_count") else pa.array([values]))
    if library == "pandas" and hasattr(values, "ndim") and values.ndim == 1:
        return of_pandas(values)
    if is_instance(values, "polars", "Series"):
        return _of_polars(values)
    if is_instance(values, "numpy.ma", "MaskedArray") and values.dtype.kind == "f":
        values = as_array(values, what)
    try:
        cells = np.atleast_1d(as_cells(values, what))
    except ValueError:
        if not isinstance(values, list | tuple):
            raise
        cells = objects(values)
    if cells.ndim > 1:
        return objects(cells.tolist())
    if cells.dtype.kind == "f" and cells.itemsize not in (4, 8):
        with np.errstate(over="ignore"):
            return cells.astype(np.float32 if cells.itemsize < 4 else np.float64)
    return cells if cells.dtype.isnative else cells.astype(cells.dtype.newbyteorder("="))


def single(value: Any) -> Vector:
    """A column of one cell."""
    return (
        np.array([value]) if type(value) is int or isinstance(value, float | np.number) else objects([value])
    )


def of_pandas(series: Any) -> Vector:
    """From a Series or an Index. Its ``array`` converts several times as quickly as it does."""
    dtype, array, pd = series.dtype, getattr(series, "array", series), sys.modules["pandas"]
    if isinstance(dtype, pd.CategoricalDtype):
        return Cells(of_pandas(dtype.categories), array.codes.astype(np.intp), bool(dtype.ordered))
    if isinstance(dtype, np.dtype | pd.SparseDtype | pd.IntervalDtype | pd.PeriodDtype):
        return as_vector(np.asarray(array), "A column")
    return _of_arrow(pa.array(array if hasattr(array, "__arrow_array__") else series))


def _of_polars(series: Any) -> Vector:
    pl, dtype = sys.modules["polars"], series.dtype
    if str(dtype).endswith("Int128"):  # which neither NumPy nor Arrow has
        return narrowed(series.to_list())
    if dtype == pl.Object:
        return objects(series.to_list())
    if dtype.is_float() or (dtype.is_integer() and not series.null_count()):
        return series.to_numpy() if dtype == pl.Float64 else as_vector(series.to_numpy(), "A column")
    cells = _of_arrow(series.to_arrow())
    return cells._replace(ordered=dtype == pl.Enum) if isinstance(cells, Cells) else cells


def _of_arrow(cells: Any) -> Vector:
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    if cells.type == pa.float64() and not cells.null_count:
        return cells.to_numpy()
    if cells.type in (pa.string(), pa.large_string()):
        return cells
    if pa.types.is_dictionary(cells.type):
        places = cells.indices.cast(pa.int64()).fill_null(-1).to_numpy()
        return _without_gaps(Cells(_of_arrow(cells.dictionary), places, bool(cells.type.ordered)))
    # Arrow has few functions for these types.
    wider = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.binary(), pa.float16(): pa.float32()}
    kind = None if isinstance(cells.type, pa.BaseExtensionType) else wider.get(cells.type)
    return cells if kind is None else cells.cast(kind)


def objects(values: Sequence[Any]) -> NDArray[Any]:
    return np.fromiter(values, object, len(values))


def narrowed(values: Sequence[Any]) -> NDArray[Any]:
    """Python's values as an array: of numbers if they are all of one such type, and else of objects."""
    kinds = set(map(type, values))
    if kinds in ({bool}, {float}) or (kinds == {int} and max(map(abs, values)) < 2**63):
        return np.array(values)
    return objects(values)


def is_gap(value: Any) -> bool:
    if type(value) is str:
        return False
    return type(value).__name__ in GAP_TYPES or (
        isinstance(value, (Number, *_TIMES)) and bool(value != value)
    )


def length(cells: Vector) -> int:
    return len(cells.places if isinstance(cells, Cells) else cells)


def gaps_in(cells: Vector) -> Mask:
    if isinstance(cells, Cells):
        return cells.places < 0
    if not isinstance(cells, np.ndarray):
        return np.asarray(cells.is_null(nan_is_null=True).to_numpy(zero_copy_only=False))
    if cells.dtype.kind in "OT":
        return np.fromiter(map(is_gap, cells), bool, len(cells))
    return np.isnan(cells) if cells.dtype.kind in "fMm" else np.zeros(len(cells), bool)


def family(cells: Vector) -> str:
    """What the type holds: "number", "time", "label" (text, true and false, or categories) or "other"."""
    if isinstance(cells, Cells):
        return "label"
    if not isinstance(cells, np.ndarray):
        kind, types = cells.type, pa.types
        if types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind):
            return "number"
        is_label = is_text(kind) or types.is_boolean(kind)
        is_time = types.is_temporal(kind) and not types.is_interval(kind)
        return "label" if is_label else "time" if is_time else "other"
    if cells.dtype != object:
        return "label" if cells.dtype == bool else _NUMPY_FAMILIES.get(cells.dtype.kind, "other")
    kinds = {kind for kind in set(map(type, cells)) if kind.__name__ not in GAP_TYPES}
    if any(issubclass(kind, _TIMES) for kind in kinds):
        return "time" if all(issubclass(kind, (float, *_TIMES)) for kind in kinds) else "label"
    # With no rows, which is all that Dask shows of a column, objects count as text.
    return (
        "number"
        if len(cells) and all(issubclass(k, Number) for k in kinds) and bool not in kinds
        else "label"
    )


def taken(cells: Vector, rows: Ints | slice) -> Vector:
    if isinstance(cells, Cells):
        return cells._replace(places=cells.places[rows])
    return cells[rows] if isinstance(cells, np.ndarray) or isinstance(rows, slice) else cells.take(rows)


def expanded(cells: Vector) -> Vector:
    """With each cell's own value, and no list of categories."""
    if not isinstance(cells, Cells):
        return cells
    values, absent = cells.values, cells.places < 0
    if not absent.any():
        return taken(values, cells.places)
    if not isinstance(values, np.ndarray) or values.dtype.kind in "iub":
        return as_arrow(values).take(pa.array(cells.places, mask=absent))
    values = values.astype(object) if values.dtype.kind in "SUT" else values
    return np.concatenate([values, np.array([None]).astype(values.dtype)])[cells.places]


def factorised(cells: Vector) -> Cells:
    """Raises TypeError where the cells are not single values."""
    if isinstance(cells, Cells):
        return cells
    if not isinstance(cells, np.ndarray):
        return _without_gaps(_factorised_arrow(cells))
    if cells.dtype.kind not in "OT":
        return _without_gaps(Cells(*np.unique(cells, return_inverse=True)))
    if len(cells) > _FEW_CELLS and (pandas := sys.modules.get("pandas")):  # ten times quicker
        places, values = pandas.factorize(cells.astype(object, copy=False))
        return _without_gaps(Cells(np.asarray(values, object), places))
    seen: dict[Any, int] = {}
    places = np.fromiter((seen.setdefault(cell, len(seen)) for cell in cells), np.intp, len(cells))
    return _without_gaps(Cells(objects(list(seen)), places))


def _factorised_arrow(cells: Any) -> Cells:
    if isinstance(cells.type, pa.BaseExtensionType):
        found = _factorised_arrow(cells.storage)
        return found._replace(values=cells.type.wrap_array(found.values))
    if pa.types.is_null(cells.type):
        return Cells(cells[:0], np.full(len(cells), -1))
    try:
        coded = cells.dictionary_encode()
    except pa.ArrowNotImplementedError:
        raise TypeError from None
    return Cells(coded.dictionary, coded.indices.cast(pa.int64()).fill_null(-1).to_numpy())


def _without_gaps(cells: Cells) -> Cells:
    if not (absent := gaps_in(cells.values)).any():
        return cells
    places = np.r_[np.where(absent, -1, (~absent).cumsum() - 1), -1][cells.places]
    return Cells(taken(cells.values, np.flatnonzero(~absent)), places, cells.ordered)


def as_arrow(cells: Vector) -> Any:
    """With null for every gap. Values of mixed types, or of one that Arrow lacks, become text."""
    if isinstance(cells, Cells):
        places = pa.array(cells.places.astype(np.int32), mask=cells.places < 0)
        return pa.DictionaryArray.from_arrays(places, as_arrow(cells.values), ordered=bool(cells.ordered))
    if not isinstance(cells, np.ndarray):
        return cells
    if cells.dtype.kind in "Mm" and (unit := np.datetime_data(cells.dtype)[0]) not in ("ms", "us", "ns"):
        is_date = cells.dtype.kind == "M" and unit in "YMWD"
        cells = cells.astype(f"{cells.dtype.kind}8[{'D' if is_date else 's'}]")
    if cells.dtype.kind not in "OT":
        return pa.array(cells, from_pandas=True)
    values = [None if is_gap(value) else value for value in cells]
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError, TypeError):
        return pa.array([None if value is None else str(value) for value in values], pa.string())


def as_list(cells: Vector) -> list[Any]:
    """Python's own values, whose times end at the microsecond."""
    if isinstance(cells := expanded(cells), np.ndarray):
        is_fine = cells.dtype.kind in "Mm" and np.datetime_data(cells.dtype)[0] == "ns"
        return list((cells.astype(f"{cells.dtype.kind}8[us]") if is_fine else cells).tolist())
    if getattr(cells.type, "unit", None) == "ns":
        kind = cells.type
        coarser = (
            pa.timestamp("us", kind.tz)
            if pa.types.is_timestamp(kind)
            else pa.type_for_alias(str(kind).replace("ns", "us"))
        )
        cells = cells.cast(coarser, safe=False)
    return list(cells.to_pylist())


def as_numpy(cells: Vector) -> NDArray[Any]:
    """Times with a zone are Python's, since NumPy's have none."""
    if isinstance(cells := expanded(cells), np.ndarray):
        return cells
    if getattr(cells.type, "tz", None) or isinstance(cells.type, pa.BaseExtensionType):
        return objects(as_list(cells))
    return np.array(cells.to_numpy(zero_copy_only=False))


def joined(parts: Sequence[Vector]) -> Vector:
    """End to end, in a type that holds them all, or TypeError. A part that is all gaps says nothing of the type."""
    if len(parts) == 1:
        return parts[0]
    if all(isinstance(part, np.ndarray) and part.dtype == parts[0].dtype for part in parts):
        return np.concatenate(parts)
    tell = [not gaps_in(part).all() for part in parts]
    telling = [part for part, tells in zip(parts, tell, strict=True) if tells] or parts[:1]
    if all(isinstance(part, Cells) for part in telling):
        return _joined_categories(parts, telling[0])
    telling = list(map(expanded, telling))
    if len(set(map(family, telling))) > 1:
        raise TypeError
    if any(isinstance(part, np.ndarray) and part.dtype == object for part in telling):
        return objects([value for part in parts for value in as_list(part)])
    try:
        schemas = [pa.schema([("", as_arrow(part).type)]) for part in telling]
        kind = pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        return pa.concat_arrays(
            as_arrow(expanded(part)).cast(kind) if tells else pa.nulls(length(part), kind)
            for part, tells in zip(parts, tell, strict=True)
        )
    except pa.ArrowException:
        raise TypeError from None


def _joined_categories(parts: Sequence[Vector], like: Cells) -> Cells:
    numbers: dict[Any, int] = {}
    places = []
    for part in parts:
        own = part if isinstance(part, Cells) else Cells(objects([]), np.full(length(part), -1))
        renumbered = [numbers.setdefault(value, len(numbers)) for value in as_list(own.values)]
        places.append(np.array([*renumbered, -1])[own.places])
    values = like.values if as_list(like.values) == list(numbers) else narrowed(list(numbers))
    return Cells(values, np.concatenate(places), like.ordered)


def put(old: Vector, rows: Ints, new: Vector) -> Vector:
    """A copy with new cells in these rows. It keeps its type if that holds them, and is widened if not."""
    new, order = expanded(new), np.arange(length(old))
    order[rows] = len(order) + np.arange(len(rows))
    if isinstance(old, Cells):
        return taken(_joined_categories([old, factorised(new)], old), order)
    if len(rows) == len(old) and family(old) != family(new) and getattr(old, "dtype", None) != np.object_:
        return new
    if isinstance(old, np.ndarray):
        values = _fitted_to(old.dtype, new)
        result = old.astype(values.dtype) if values.dtype != object else objects(as_list(old))
        result[rows] = values
        return result
    new = as_arrow(new)
    with suppress(pa.ArrowException):
        new = new.cast(old.type)
    return taken(joined([old, new]), order)


def _fitted_to(dtype: np.dtype[Any], new: Vector) -> NDArray[Any]:
    """The new cells in this type, or else in the narrowest that holds both."""
    values = as_numpy(new)
    if dtype.kind in "Mm":
        with suppress(ValueError, TypeError):
            return values.astype(dtype)
    if dtype.kind in "fiub" and values.dtype.kind in "fiub":
        with np.errstate(all="ignore"):
            typed = values.astype(dtype)
        rounds = dtype.kind == values.dtype.kind == "f" and np.isfinite(typed).all()
        if rounds or typed.tolist() == values.tolist():
            return typed
        wider = values.astype(np.result_type(dtype, values))
        if wider.tolist() == values.tolist():
            return wider
    return objects(as_list(new))
