"""A model's methods of rows, mapped over the partitions of a Dask array or frame."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from gaussmix.backends.threads import one_thread
from gaussmix.data.arrays import is_instance
from gaussmix.data.measured import ErrorColumns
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
        dtypes: What a frame is cast to.
    """

    model: Any
    method: str
    options: Mapping[str, Any]
    item: int | None = None
    entropy: int | None = None
    dtypes: Any = None

    def on(self, rows: Any, partition: int = 0) -> Any:
        seeded = {} if self.entropy is None else {"seed": np.random.default_rng([self.entropy, partition])}
        result = getattr(self.model, self.method)(rows, **self.options, **seeded)
        result = result if self.item is None else result[self.item]
        if isinstance(result, np.ndarray) and hasattr(rows, "index"):
            import pandas as pd

            if result.ndim == 1:
                return pd.Series(result, rows.index, name=self.method, copy=False)
            return pd.DataFrame(result, rows.index, copy=False)
        return result if self.dtypes is None else result.astype(self.dtypes)

    # Dask passes a block's place to an array's function as ``block_id``, and to a frame's as ``partition_info``.
    def on_block(self, rows: Any, block_id: tuple[int, ...] = (0,)) -> Any:
        with in_partition(block_id[0]), one_thread():
            return self.on(rows, block_id[0])

    def on_frame(self, rows: Any, partition_info: Mapping[str, int] | None = None) -> Any:
        return self.on_block(rows, (partition_info["number"] if partition_info else 0,))


def map_rows(model: Any, method: str, X: Any, args: tuple[Any, ...], options: Mapping[str, Any]) -> Any:
    """Arrays give lazy arrays. Frames give lazy series or frames, with their own index."""
    by_place = list(inspect.signature(getattr(model, method)).bind_partial(X, *args).arguments.items())[1:]
    X, known = whole_rows(X), dict(by_place, **options)
    if X.ndim == 1 and model._d > 1 and X.dtype.kind != "V":
        raise ValueError(f"The data is flat, and the model needs shape (n, {model._d}). Pass a 2-D table.")
    if known.get("error_cov") is not None:
        known["error_cov"] = ErrorColumns.of(known["error_cov"])
        if not known["error_cov"]:
            raise ValueError("With Dask, error_cov must name columns. Put the errors in the same frame.")
    draws, seed = known.pop("draws", None), known.pop("seed", None)
    if draws is not None:
        rng, draws = checks.generator(seed), checks.count(draws, "draws", 1)
        seeds = rng.integers(2**63, size=draws).tolist()
        replicates = zip(model._replicates(draws, rng), seeds, strict=True)
        return [_mapped(X, _Call(own, method, known | {"draws": 1}, 0, seed)) for own, seed in replicates]
    if method == "denoise" or known.get("return_std"):
        return tuple(_mapped(X, _Call(model, method, known, item)) for item in (0, 1))
    return _mapped(X, _Call(model, method, known))


def _mapped(X: Any, call: _Call) -> Any:
    empty = call.on(without_rows(X))
    if is_array(X):
        return X.map_blocks(
            call.on_block,
            token=call.method,
            chunks=(X.chunks[0], *((size,) for size in empty.shape[1:])),
            drop_axis=1 if empty.ndim < X.ndim else None,
            new_axis=1 if empty.ndim > X.ndim else None,
            meta=np.asarray(empty),
        )
    is_filled = call.method == "impute" and call.item != 1
    if is_filled and (dtypes := _filled_dtypes(without_rows(X), call)) is not None:
        call, empty = call._replace(dtypes=dtypes), empty.astype(dtypes)
    if call.entropy is None:
        return X.map_partitions(call.on_frame, meta=empty, token=call.method, enforce_metadata=False)
    from dask import dataframe, delayed

    # Dask renumbers partitions when only some are asked for, and they would then share a seed.
    X, task = X.optimize(), delayed(call.on_frame)
    parts = [task(part, {"number": i}) for i, part in enumerate(X.to_delayed(optimize_graph=False))]
    return dataframe.from_delayed(parts, empty, X.divisions, prefix=call.method, verify_meta=False)


def _filled_dtypes(empty: Any, call: _Call) -> Any:
    """A nullable integer column becomes floats where it has a gap, and must then do so in every partition."""
    gaps = empty.reset_index(drop=True).reindex([0])
    filled = call.on(gaps)
    if empty.ndim == 1:
        return None if filled.dtype == gaps.dtype else filled.dtype
    return {name: dtype for name, dtype in filled.dtypes.items() if dtype != gaps.dtypes.get(name)} or None
