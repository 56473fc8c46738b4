"""Anything array-like to real floating-point numbers, with NaN for each kind of gap."""

import sys
from collections.abc import Callable, Iterator
from functools import reduce
from numbers import Complex, Number, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gaussmix._types import Floats, Ints, Rows
from gaussmix.errors import InputWarning, Note, warn

# These compare equal to native byte order only.
FLOAT_TYPES = (np.dtype(np.float64), np.dtype(np.float32))
GAP_TYPES = ("NoneType", "NAType", "NaTType", "MaskedConstant")
_KINDS = {"c": "complex numbers", "U": "text", "S": "text", "T": "text", "M": "dates", "m": "durations"}
_DEVICE_ARRAYS = (("torch", "Tensor"), ("cupy", "ndarray"))


def is_instance(value: object, module: str, name: str) -> bool:
    """Test for a class of another library, without importing that library."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def is_tensor(data: object) -> bool:
    """Say whether this is a torch or CuPy array."""
    return type(data) is not np.ndarray and any(is_instance(data, *kind) for kind in _DEVICE_ARRAYS)


def on_device(data: object) -> bool:
    """Say whether this is a torch or CuPy array on a GPU, which its own back end reads where it lies."""
    return is_tensor(data) and getattr(data, "is_cuda", True)


def detached(data: Any, what: str) -> Any:
    """A tensor apart from its graph, with a warning if gradients were meant to flow through it."""
    if not getattr(data, "requires_grad", False):
        return data
    if sys.modules["torch"].is_grad_enabled():
        text = (
            f"{what} is a tensor that requires gradients, and none will flow back to it. Pass its .detach(). "
            "A model's grad_logpdf gives the gradient of its log density."
        )
        warn(Note(text, code="detached"), InputWarning)
    return data.detach()


def _to_host(data: Any) -> NDArray[Any]:
    if hasattr(data, "detach"):
        data = data.cpu()
        # NumPy has no bfloat16.
        return np.asarray(data.double() if data.is_floating_point() and data.element_size() < 4 else data)
    return np.asarray(data.get())


def as_array(data: Any, what: str) -> NDArray[Any]:
    """Return a NumPy array of any type, in which masked entries have become gaps."""
    if is_tensor(data):
        return _to_host(detached(data, what))
    if hasattr(data, "nnz") and hasattr(data, "todense"):
        raise ValueError(f"{what} is a sparse matrix, and Gaussians are dense. Pass its .toarray().")
    if isinstance(data, Iterator):
        raise ValueError(f"{what} is an iterator, which can be read only once. Collect it in an array.")
    if is_instance(data, "numpy.ma", "MaskedArray"):
        values = np.asarray(data.data)
        return np.where(np.ma.getmaskarray(data), np.nan, values) if values.dtype.kind in "fiubO" else values
    if isinstance(data, list | tuple) and "numpy.ma" in sys.modules:
        masked = np.ma.MaskedArray
        if any(issubclass(kind, masked) for kind in set(map(type, data))):
            data = [as_array(row, what) for row in data]
    try:
        return np.asarray(data)
    except ValueError:
        raise ValueError(f"{what} has rows of unequal length. Mark each gap with NaN.") from None


def as_cells(data: Any, what: str) -> NDArray[Any]:
    """As ``as_array``, for values that may be text: NumPy would make text of the numbers and gaps beside it."""
    if is_instance(data, "numpy.ma", "MaskedArray"):
        return np.where(np.ma.getmaskarray(data), np.array(None), data.data.astype(object))
    values = as_array(data, what)
    return np.array(data, object) if values.dtype.kind in "SU" and isinstance(data, list | tuple) else values


def as_floats(values: NDArray[Any], refusal: Callable[[str, tuple[int, ...]], str]) -> Rows:
    """Return float32 or float64 as it is, and other real numbers as float64.

    ``refusal`` words the error, from what was found and its index (empty if it is everywhere).
    """
    if values.dtype in FLOAT_TYPES:
        return values if values.flags.aligned else values.copy()
    kind = values.dtype.kind
    if kind in "fiub":
        with np.errstate(over="ignore"):
            return values.astype(np.float64)
    if kind != "O":
        raise ValueError(refusal(_KINDS.get(kind, f"values of type {values.dtype}"), ()))
    kinds = set(map(type, values.flat))
    gaps = {kind for kind in kinds if kind.__name__ in GAP_TYPES}
    if strays := {kind for kind in kinds - gaps if not _is_real(kind)}:
        index, stray = next(cell for cell in np.ndenumerate(values) if type(cell[1]) in strays)
        raise ValueError(refusal(f"{stray!r:.40} ({type(stray).__name__})", index))
    cells = (np.nan if type(cell) in gaps else cell for cell in values.flat)
    try:
        return np.fromiter(cells, np.float64, values.size).reshape(values.shape)
    except OverflowError:
        raise ValueError(refusal("an integer too large for float64", ())) from None


def _is_real(kind: type) -> bool:
    if issubclass(kind, np.timedelta64):
        return False
    # Decimal is a Number, but neither Real nor Complex.
    return issubclass(kind, Real | np.bool_) or (issubclass(kind, Number) and not issubclass(kind, Complex))


def as_numbers(data: object, what: str) -> Floats:
    """Return an argument as float64 of any shape. It may share memory with the argument."""
    values = as_floats(as_array(data, what), lambda found, _: f"{what} holds {found}. Pass real numbers.")
    return values.astype(np.float64, copy=False)


def as_weights(sample_weight: object, n: int) -> Floats | None:
    """Return n finite, non-negative frequencies as contiguous float64, or None for None."""
    if sample_weight is None:
        return None
    weights = as_numbers(sample_weight, "sample_weight")
    if weights.shape not in ((n,), (n, 1)):
        raise ValueError(
            f"sample_weight has shape {weights.shape}. Give one weight for each of the {n} rows, or a column's name."
        )
    weights = np.ascontiguousarray(weights.reshape(n))
    if n and not 0 <= weights.min() <= weights.max() < np.inf:
        row = int((np.isfinite(weights) & (weights >= 0)).argmin())
        raise ValueError(f"sample_weight is {weights[row]} in row {row}. Make it finite and not negative.")
    return weights


def aligned(option: Any, data: Any, name: str) -> Any:
    """``option`` in the order of the data's rows, if both have an index. Anything else goes by position.

    So does an index that only numbers the rows, beside one with other labels: it has nothing to match.
    """
    if not _is_indexed(option):
        return option
    parts = data if isinstance(data, list | tuple) and data else [data]
    if not all(map(_is_indexed, parts)) or _share_partitions(option, data):
        return option
    wanted = reduce(lambda first, later: first.append(later), (_in_memory(part.index) for part in parts))
    index = (option := _in_memory(option)).index
    if len(index) != len(wanted) or index.equals(wanted):
        return option
    if index.nlevels == wanted.nlevels and wanted.isin(index).all() and index.isin(wanted).all():
        if index.is_unique:
            return option.iloc[index.get_indexer(wanted)]
        problem = "the data's index in another order, and labels that repeat"
    elif _only_numbers_rows(index) or _only_numbers_rows(wanted):
        return option
    else:
        problem = "another index than the data"
    raise ValueError(
        f"{name} has {problem}, so its rows cannot be matched. Make it a column of the data, or pass its "
        ".to_numpy() if it is in the data's order."
    )


def _is_indexed(value: Any) -> bool:
    return any(
        is_instance(value, module, kind)
        for module in ("pandas", "dask.dataframe")
        for kind in ("Series", "DataFrame")
    )


def _in_memory(value: Any) -> Any:
    return value.compute() if hasattr(value, "dask") else value


def _share_partitions(option: Any, data: Any) -> bool:
    """Whether two Dask frames have the same index in each partition. Neither is then held in memory."""
    if not (hasattr(option, "dask") and hasattr(data, "dask") and option.npartitions == data.npartitions):
        return False
    import dask

    pairs = zip(option.index.to_delayed(), data.index.to_delayed(), strict=True)
    return all(dask.compute(*(own.equals(other) for own, other in pairs)))


def _only_numbers_rows(index: Any) -> bool:
    return index.dtype.kind in "iu" and bool((index == np.arange(len(index))).all())


def first_values(rows: Floats) -> Ints:
    """For each column that has gaps, the first row with a value in it. A part that keeps these can fit every column."""
    gaps = np.isnan(rows)
    places: Ints = gaps.argmin(axis=0)[gaps.any(axis=0)]
    return places
