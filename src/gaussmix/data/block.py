"""Rows, with all that belongs to each of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gaussmix._types import Floats, Mask


@dataclass
class RowBlock:
    """Each field has the rows as its first axis, or is None. A new one is sliced and joined with no more code.

    Attributes:
        values: (n, d) float32 or float64 in any layout, with NaN for a gap. n may be 0.
        weights: (n,) float64. None means all ones.
        codes: (n, c) contiguous int32, for categorical columns. Each cell's place among all their levels, laid
            end to end, or −1 for a gap. With these, d may be 0.
        labels: (n,) int32. The component that a row is known to belong to, or −1.
        errors: Contiguous float64. Each row's measurement error: (n, d) variances or (n, d, d).
        bounds: (n, c, 3) contiguous float64, for cells that are known only to lie in intervals: a column, its low and
            its high, or −1 for the column. ``values`` has a stand-in there, which no pass reads.
        covariates: (n, q) contiguous float64. The terms that a logit gate reads, without the intercept.
        predictors: (n, p) likewise, for components whose means are linear in them.
    """

    values: Any
    weights: Any = None
    codes: Any = None
    labels: Any = None
    errors: Any = None
    bounds: Any = None
    covariates: Any = None
    predictors: Any = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, which: Any) -> RowBlock:
        return self.each(lambda field: field[which])

    def each(self, change: Callable[[Any], Any]) -> RowBlock:
        return RowBlock(*(None if field is None else change(field) for field in vars(self).values()))

    def arrays(self) -> Iterator[Any]:
        return (field for field in vars(self).values() if field is not None)

    @staticmethod
    def joined(blocks: Sequence[RowBlock]) -> RowBlock:
        fields = zip(*(vars(block).values() for block in blocks), strict=True)
        return RowBlock(*(None if parts[0] is None else np.concatenate(parts) for parts in fields))

    @property
    def frequencies(self) -> Floats:
        """The weight of each row that is *used*: one with a positive weight and an observed cell. Others get 0."""
        empty = np.isnan(self.values).all(axis=1) & (self.codes is None or (self.codes < 0).all(axis=1))
        return np.where(empty, 0.0, 1.0 if self.weights is None else self.weights)

    @property
    def used(self) -> Mask:
        return self.frequencies > 0
