"""Rows that are already in memory, as one block."""

from collections.abc import Callable
from typing import Any

from gaussmix._types import Names
from gaussmix.backends import Backend
from gaussmix.sources.base import Block, Source, Sum


class ArraySource(Source):
    def __init__(self, rows: Any, weights: Any, backend: Backend, names: Names = None) -> None:
        self.block = Block(rows, weights, 0, backend)
        self.names = names

    def reduce(self, task: Callable[[Block], Sum]) -> Sum:
        return task(self.block)
