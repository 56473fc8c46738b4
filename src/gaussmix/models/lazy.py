"""A model's methods of rows, mapped over the partitions of a Dask array or frame."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gaussmix.backends.threads import one_thread
from gaussmix.data.arrays import is_instance
from gaussmix.data.error_bars import ErrorColumns
from gaussmix.errors import located
from gaussmix.models import checks


def is_array(collection: Any) -> bool:
    return is_instance(collection, "dask.array", "Array")


def whole_rows(collection: Any) -> Any:
    """Return the array or frame with each row in one partition."""
    if not is_array(collection):
        if not any(is_instance(collection, "dask.dataframe", kind) for kind in ("DataFrame", "Series")):
            raise ValueError(
                f"The data is a Dask {type(collection).__name__}. Pass a Dask array or data frame."
            )
        return collection
    if collection.ndim not in (1, 2):
        raise ValueError(f"The data has shape {collection.shape}. Pass a 2-D table: rows by columns.")
    if collection.ndim == 1:
        return collection
    if np.isnan(collection.shape[1]):
        collection = collection.copy().compute_chunk_sizes()
    return collection if collection.numblocks[1] == 1 else collection.rechunk({1: -1}, method="tasks")


def without_rows(collection: Any) -> Any:
    """An empty partition, on which a call's arguments are checked before any work is done."""
    if is_array(collection):
        return np.empty((0, *collection.shape[1:]), collection.dtype)
    return collection._meta


@contextmanager
def in_partition(number: int) -> Iterator[None]:
    """Messages count rows within a partition, so they must say which."""
    try:
        yield
    except ValueError as error:
        raise located(f"Partition {number}", error) from None


class _Call(NamedTuple):
    """A method that gives one result for a partition.

    Attributes:
        item: Which of the method's results to keep, if it has several.
        entropy: With a partition's number, it seeds that partition's draws.
    """

    model: Any
    method: str
    options: Mapping[str, Any]
    item: int | None = None
    entropy: int | None = None

    def on(self, rows: Any, partition: int = 0) -> Any:
        seeded = {} if self.entropy is None else {"seed": np.random.default_rng([self.entropy, partition])}
        result = getattr(self.model, self.method)(rows, **self.options, **seeded)
        result = result if self.item is None else result[self.item]
        if isinstance(result, np.ndarray) and hasattr(rows, "index"):
            import pandas as pd

            if result.ndim == 1:
                return pd.Series(result, rows.index, name=self.method, copy=False)
            return pd.DataFrame(result, rows.index, copy=False)
        return result


class _OnPartition:
    """Dask passes a block's place to an array's function as ``block_id``, and to a frame's as ``partition_info``."""

    def __init__(self, call: _Call, dtypes: Any = None) -> None:
        self.call, self.dtypes, self.__name__ = call, dtypes, call.method

    def block(self, rows: Any, block_id: tuple[int, ...] = (0,)) -> Any:
        with in_partition(block_id[0]), one_thread():
            return self.call.on(rows, block_id[0])

    def frame(self, rows: Any, partition_info: Mapping[str, int] | None = None) -> Any:
        result = self.block(rows, (partition_info["number"] if partition_info else 0,))
        return result if self.dtypes is None else result.astype(self.dtypes)


def map_rows(model: Any, method: str, X: Any, args: tuple[Any, ...], options: Mapping[str, Any]) -> Any:
    """Arrays give lazy arrays. Frames give lazy series or frames, with their own index."""
    given = inspect.signature(getattr(model, method)).bind(X, *args, **options).arguments
    X = whole_rows(X)
    if X.ndim == 1 and model._d > 1 and X.dtype.kind != "V":
        raise ValueError(f"The data is flat, and the model needs shape (n, {model._d}). Pass a 2-D table.")
    if given.get("error_cov") is not None:
        if not (named := ErrorColumns.of(given["error_cov"])):
            raise ValueError("With Dask, error_cov must name columns. Put the errors in the same frame.")
        items = (0, 1) if method == "denoise" else (None,)
        results = tuple(
            _mapped(X, _Call(model, method, {**options, "error_cov": named}, item)) for item in items
        )
        return results if len(results) > 1 else results[0]
    draws, return_std = given.get("draws"), given.get("return_std", False)
    known = {name: value for name, value in options.items() if name not in ("draws", "seed", "return_std")}
    if draws is not None:
        rng, draws = checks.generator(given.get("seed")), checks.count(draws, "draws", 1)
        one_draw = {"draws": 1, "return_std": return_std} | known
        seeds = rng.integers(2**63, size=draws).tolist()
        replicates = zip(model._replicates(draws, rng), seeds, strict=True)
        return [_mapped(X, _Call(own, method, one_draw, 0, seed)) for own, seed in replicates]
    plain = _mapped(X, _Call(model, method, known))
    return (plain, _mapped(X, _Call(model, method, {"return_std": True} | known, 1))) if return_std else plain


def _mapped(X: Any, call: _Call) -> Any:
    empty = call.on(without_rows(X))
    if is_array(X):
        return X.map_blocks(
            _OnPartition(call).block,
            token=call.method,
            chunks=(X.chunks[0], *((size,) for size in empty.shape[1:])),
            drop_axis=1 if empty.ndim < X.ndim else None,
            new_axis=1 if empty.ndim > X.ndim else None,
            meta=np.asarray(empty),
        )
    dtypes = _filled_dtypes(without_rows(X), call) if call.method == "impute" and call.item != 1 else None
    task, meta = _OnPartition(call, dtypes).frame, empty if dtypes is None else empty.astype(dtypes)
    if call.entropy is None:
        return X.map_partitions(task, meta=meta, token=call.method, enforce_metadata=False)
    from dask import dataframe, delayed

    # Dask renumbers partitions when only some are asked for, and they would then share a seed.
    X, task = X.optimize(), delayed(task)
    parts = [task(part, {"number": i}) for i, part in enumerate(X.to_delayed(optimize_graph=False))]
    return dataframe.from_delayed(parts, meta, X.divisions, prefix=call.method, verify_meta=False)


def _filled_dtypes(empty: Any, call: _Call) -> Any:
    """A nullable integer column becomes floats where it has a gap, and must then do so in every partition."""
    gaps = empty.reset_index(drop=True).reindex([0])
    filled = call.on(gaps)
    if empty.ndim == 1:
        return None if filled.dtype == gaps.dtype else filled.dtype
    return {name: dtype for name, dtype in filled.dtypes.items() if dtype != gaps.dtypes.get(name)} or None
