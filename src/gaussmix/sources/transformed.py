"""Another source's rows, on the scale on which they are Gaussian."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from gaussmix._types import Floats, Names
from gaussmix.backends.native import NativeBackend
from gaussmix.backends.reference import ReferenceBackend
from gaussmix.data import RowBlock
from gaussmix.data.levels import numeric_positions
from gaussmix.errors import InputError
from gaussmix.models.transforms import Transform, forward_block
from gaussmix.sources.base import ArraySource, Block, Mapped, Source, Sum
from gaussmix.stats import Request, Stats


class TransformedSource(Mapped):
    """Its log-likelihoods include the Jacobian. ``transforms`` go by position among the numeric columns."""

    def __init__(self, raw: Source, transforms: Mapping[int, Transform]) -> None:
        numeric = numeric_positions(len(raw.survey.mean) + len(raw.levels), raw.levels)
        # Errors name a column by its position, where it has no name.
        labels: Any = tuple(raw.names[j] if raw.names else j for j in numeric)
        self.transforms, self._forward = transforms, partial(forward, transforms, labels)
        super().__init__(raw, partial(_moved, self._forward))
        # Rows in memory are transformed once, and others on every pass.
        self._kept = self._forward(Block(raw.rows, 0, raw.backend)) if isinstance(raw, ArraySource) else None

    def reduce(self, task: Callable[[Block], Sum]) -> Sum:
        return super().reduce(task) if self._kept is None else task(self._kept[0])

    @cached_property
    def log_jacobian(self) -> float:
        return self.raw.reduce(partial(_log_jacobian, self._forward)) if self._kept is None else self._kept[1]

    def summarize(self, request: Request) -> Stats:
        stats = super().summarize(request)
        stats.loglik += self.log_jacobian
        return stats


def counted_values(block: Block) -> Floats:
    """A float64 copy in which rows of weight 0, which may hold anything, are empty."""
    if not isinstance(block.backend, NativeBackend | ReferenceBackend):
        raise InputError(
            "The GPU back end does not transform columns.",
            "Leave out {device} and keep the rows on the host, or leave out {transform}.",
        )
    return np.where(block.rows.used[:, None], block.rows.values, np.float64("nan"))


def forward(transforms: Mapping[int, Transform], names: Names, block: Block) -> tuple[Block, float]:
    """The block on the Gaussian scale, and its log Jacobian."""
    rows, logs = forward_block(
        replace(block.rows, values=counted_values(block)), transforms, names, block.start
    )
    return block._replace(rows=rows), float(block.rows.frequencies @ logs)


def _moved(move: Callable[[Block], tuple[Block, float]], block: Block) -> RowBlock:
    return move(block)[0].rows


def _log_jacobian(move: Callable[[Block], tuple[Block, float]], block: Block) -> float:
    return move(block)[1]


@dataclass
class Extremes:
    """Each column's least and greatest value, (d,). Blocks merge by addition."""

    low: Floats
    high: Floats

    @staticmethod
    def of(block: Block) -> Extremes:
        values = counted_values(block)
        return Extremes(np.fmin.reduce(values, initial=np.inf), np.fmax.reduce(values, initial=-np.inf))

    def __add__(self, later: Extremes) -> Extremes:
        return Extremes(np.minimum(self.low, later.low), np.maximum(self.high, later.high))
