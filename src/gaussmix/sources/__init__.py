"""Sources feed rows to the EM loop. ``options.RowOptions`` opens any data as one."""

from gaussmix.sources.base import Source
from gaussmix.sources.batches import is_paths

__all__ = ["Source", "is_paths"]
