"""Tables in files, as people really save them.

``opening`` picks a reader, each reader is a ``Table``, and ``choice`` picks its columns.
"""

from gaussmix.files.choice import Choice
from gaussmix.files.dialect import Dialect
from gaussmix.files.opening import open_table

__all__ = ["Choice", "Dialect", "open_table"]
