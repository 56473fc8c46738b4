"""Weights that were given as an array, for rows that come a block at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from gaussmix._types import Floats
from gaussmix.sources.base import Block, Source, Sum
from gaussmix.tables import as_weights


@dataclass
class _Length:
    rows: int

    def __add__(self, later: "_Length") -> "_Length":
        return _Length(self.rows + later.rows)


class WeightedSource(Source):
    def __init__(self, source: Source, sample_weight: object) -> None:
        self.source, self.names, self.notes = source, source.names, source.notes
        try:
            length = source.reduce(lambda block: _Length(len(block.rows))).rows
            self.weights = np.asarray(as_weights(sample_weight, length))
        except BaseException:
            source.close()
            raise

    def reduce(self, task: Callable[[Block], Sum]) -> Sum:
        total = self.source.reduce(partial(_with_weights, self.weights, task))
        self.source.require_order("an array of weights")
        return total

    def close(self) -> None:
        self.source.close()


def _with_weights(weights: Floats, task: Callable[[Block], Sum], block: Block) -> Sum:
    return task(block._replace(weights=weights[block.start : block.start + len(block.rows)]))
