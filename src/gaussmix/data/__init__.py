"""Users' in-memory data to rows, and back."""

from gaussmix.data.arrays import as_weights, on_device
from gaussmix.data.block import RowBlock
from gaussmix.data.column import Column
from gaussmix.data.columns import checked_names, positions
from gaussmix.data.levels import Levels, as_block
from gaussmix.data.reader import Reader
from gaussmix.data.reading import Table, as_table, column_names, matched
from gaussmix.data.schema import Schema

__all__ = [
    "Column",
    "Levels",
    "Reader",
    "RowBlock",
    "Schema",
    "Table",
    "as_block",
    "as_table",
    "as_weights",
    "checked_names",
    "column_names",
    "matched",
    "on_device",
    "positions",
]
