"""Options with a value for each row follow the data's pandas index."""

from functools import reduce
from typing import Any

from gaussmix.data.arrays import is_instance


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
    return index.dtype.kind in "iu" and bool((index == range(len(index))).all())
