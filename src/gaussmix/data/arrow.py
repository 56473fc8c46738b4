"""Arrow, which is loaded only when some data needs it, and what its tables remember of pandas."""

import json
import re
from importlib import import_module
from typing import Any

UNNAMED_INDEX = re.compile("__index_level_[0-9]+__|__null_dask_index__")


class _Deferred:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        setattr(self, name, found := getattr(import_module(self._module), name))
        return found


pa: Any = _Deferred("pyarrow")
pc: Any = _Deferred("pyarrow.compute")


def is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind))


def arrow_type(name: str) -> Any:
    """The type that prints as ``name``."""
    if zoned := re.fullmatch(r"timestamp\[(\w+), tz=(.+)\]", name):
        return pa.timestamp(*zoned.groups())
    if digits := re.fullmatch(r"(decimal(?:32|64|128|256))\((\d+), (-?\d+)\)", name):
        return getattr(pa, digits[1])(int(digits[2]), int(digits[3]))
    return pa.uuid() if name == "extension<arrow.uuid>" else pa.type_for_alias(name)


def index_columns(schema: Any) -> list[int]:
    """The positions of the columns in which pandas or Dask stored the rows' labels."""
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [j for j, name in enumerate(schema.names) if name in index or UNNAMED_INDEX.fullmatch(name)]


def with_float_metadata(table: Any) -> Any:
    """Record the columns that imputation widened, which pandas would else cast back to their old integers."""
    record = table.schema.pandas_metadata
    if not record:
        return table
    types = dict(zip(table.schema.names, table.schema.types, strict=True))
    for column in record.get("columns", ()):
        now, before = types.get(column.get("field_name"), pa.null()), str(column.get("pandas_type"))
        if pa.types.is_floating(now) and not before.startswith("float"):
            name = f"float{now.bit_width}"
            column.update(pandas_type=name, numpy_type=name, metadata=None)
        elif now == pa.int64() and before.startswith(("int", "uint")) and before != "int64":
            column.update(pandas_type="int64", numpy_type="int64")
    return table.replace_schema_metadata(table.schema.metadata | {b"pandas": json.dumps(record)})
