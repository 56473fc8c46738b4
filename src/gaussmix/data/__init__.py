"""Users' in-memory data to rows, and back."""

from gaussmix.data.arrays import aligned, as_weights, on_device
from gaussmix.data.block import RowBlock
from gaussmix.data.column import Column
from gaussmix.data.levels import Levels, as_block
from gaussmix.data.names import checked_names, listed, listing, positions
from gaussmix.data.reading import Reader, as_table, column_names, matched
from gaussmix.data.schema import Schema

__all__ = [
    "Column",
    "Levels",
    "Reader",
    "RowBlock",
    "Schema",
    "aligned",
    "as_block",
    "as_table",
    "as_weights",
    "checked_names",
    "column_names",
    "listed",
    "listing",
    "matched",
    "on_device",
    "positions",
]
