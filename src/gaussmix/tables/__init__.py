"""Users' in-memory data to rows, and back."""

from gaussmix.tables.arrays import as_weights, on_device
from gaussmix.tables.block import RowBlock
from gaussmix.tables.columns import checked_names, positions
from gaussmix.tables.levels import Levels, as_block
from gaussmix.tables.reader import Reader
from gaussmix.tables.reading import Table, as_table, column_names, matched
from gaussmix.tables.writing import shaped_like, with_gaps_filled

__all__ = [
    "Levels",
    "Reader",
    "RowBlock",
    "Table",
    "as_block",
    "as_table",
    "as_weights",
    "checked_names",
    "column_names",
    "matched",
    "on_device",
    "positions",
    "shaped_like",
    "with_gaps_filled",
]
