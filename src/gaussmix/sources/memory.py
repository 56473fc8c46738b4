"""Rows that are already in memory, as one block."""

from collections.abc import Callable
from dataclasses import replace

from gaussmix._types import Names
from gaussmix.backends import Backend, choose
from gaussmix.data import RowBlock, as_weights
from gaussmix.data.levels import NO_LEVELS, Levels
from gaussmix.sources.base import Block, Source, Sum


class ArraySource(Source):
    def __init__(
        self, rows: RowBlock, names: Names = None, backend: Backend | None = None, levels: Levels = NO_LEVELS
    ) -> None:
        self.rows, self.names, self.backend, self.levels = rows, names, backend or choose(), levels

    def holding(self, rows: RowBlock) -> "ArraySource":
        """Other rows of the same columns."""
        other = ArraySource(rows, self.names, self.backend, self.levels)
        other.fields, other.weight_kind = self.fields, self.weight_kind
        return other

    def weigh(self, sample_weight: object) -> None:
        self.rows = replace(self.rows, weights=as_weights(sample_weight, len(self.rows)))

    def reduce(self, task: Callable[[Block], Sum]) -> Sum:
        return task(Block(self.rows, 0, self.backend))
