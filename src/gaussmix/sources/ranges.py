"""Many data sets laid end to end, of which each model of a batch reads its own."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property

from gaussmix._types import Ints, Mask
from gaussmix.backends import Backend
from gaussmix.data import RowBlock
from gaussmix.sources.base import Block, Source, Sum
from gaussmix.stats import Request, Stats, Survey


class RangeSource(Source):
    """``ranges`` is (m, 2) int64: the first row of each model, and the row after its last."""

    def __init__(self, rows: RowBlock, ranges: Ints, backend: Backend) -> None:
        self.rows, self.ranges, self.backend = rows, ranges, backend

    def reduce(self, task: Callable[[Block], Sum]) -> Sum:
        return task(Block(self.rows, 0, self.backend))

    def summarize(self, request: Request) -> Stats:
        return self.backend.accumulate(self.rows, request._replace(ranges=self.ranges))

    def for_models(self, models: Ints | Mask) -> RangeSource:
        return RangeSource(self.rows, self.ranges[models], self.backend)

    @cached_property
    def survey(self) -> Survey:
        """Of each range, as ``Backend.survey_ranges`` lays it out. It refuses nothing."""
        return self.backend.survey_ranges(self.rows, self.ranges)
