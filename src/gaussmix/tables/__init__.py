"""Users' in-memory data to rows, and back."""

from gaussmix.tables.arrays import as_weights, on_device
from gaussmix.tables.columns import checked_names, positions
from gaussmix.tables.reading import Table, as_table, column_names, columns_to_fit, matched
from gaussmix.tables.writing import shaped_like, with_gaps_filled

__all__ = [
    "Table",
    "as_table",
    "as_weights",
    "checked_names",
    "column_names",
    "columns_to_fit",
    "matched",
    "on_device",
    "positions",
    "shaped_like",
    "with_gaps_filled",
]
