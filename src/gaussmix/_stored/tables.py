"""A learned table in version 2 of the model file, as version 3 has it."""

from typing import Any

import numpy as np

Record = dict[str, Any]
_DAY = 86_400
_STORAGE = ("dtype", "zone", "pandas_type", "ordered", "categories", "layout")


def of_version_2(old: Record) -> Record:
    """A member had a table of shares for each column of levels."""
    members = [own | {"shares": np.hstack(own["shares"] or [[]])} for own in old["members"]]
    return old | {"columns": list(map(_column, old["columns"])), "members": members}


def _column(old: Record) -> Record:
    """It held every level that is not text as a float, and wrote ISO dates in one of two ways."""
    dtype, levels = old["dtype"], list(old.get("levels", ()))
    storage = {key: old[key] for key in ("ordered", "categories", "layout") if old.get(key) is not None}
    storage |= {"dtype": f"{dtype[:-1]}, tz={old['zone']}]" if old.get("zone") else dtype}
    if native := old.get("pandas_type"):
        storage["native"] = "arrow" if native.endswith("[pyarrow]") else native
    if old.get("dates") and dtype == "string" and "layout" not in storage:
        has_times = any(x % _DAY for x in (old.get("step", 0), old.get("origin", 0), *levels)) or not (
            levels or old.get("step")
        )
        storage["layout"] = "0000-00-00 00:00:00" if has_times else "0000-00-00"
    if old.get("dates"):
        levels = [round(level * 1e6) for level in levels]
    elif dtype == "bool" or "int" in dtype:
        levels = list(map(bool if dtype == "bool" else int, levels))
    elif dtype == "string" and not (levels and isinstance(levels[0], str)):
        storage = {"dtype": "double"}
    return {key: value for key, value in old.items() if key not in _STORAGE} | {
        "levels": levels,
        "storage": storage,
    }
