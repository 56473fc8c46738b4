"""What an Arrow table remembers of the pandas frame that it came from."""

import json
from typing import Any


def with_float_metadata(table: Any) -> Any:
    """Record the columns that imputation made floating-point, which pandas would else cast back to integers."""
    import pyarrow as pa

    record = table.schema.pandas_metadata
    if not record:
        return table
    floats = {field.name: field.type for field in table.schema if pa.types.is_floating(field.type)}
    for column in record.get("columns", ()):
        now = floats.get(column.get("field_name"))
        if now is not None and not str(column.get("pandas_type")).startswith("float"):
            name = f"float{now.bit_width}"
            column.update(pandas_type=name, numpy_type=name, metadata=None)
    return table.replace_schema_metadata(table.schema.metadata | {b"pandas": json.dumps(record)})
