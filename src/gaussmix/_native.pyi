from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from gaussmix._types import Floats, Ints, Rows
from gaussmix.stats import Components, Moments

_Record = TypeVar("_Record")

# The fields of a RowBlock.
_Block = tuple[Rows, Floats | None, Ints | None, Ints | None, Floats | None, Floats | None, Floats | None]
# Log weights, means, factors, form, levels, degrees of freedom, noise and gate.
_Models = tuple[Floats, Floats, Floats, int, Floats | None, Floats | None, Floats | None, Floats | None]

def targets() -> list[str]: ...
def use_records(
    forms: tuple[Any, ...], components: type, moments: type, estimate: type, state: type, /
) -> None: ...

class Loop:
    """It takes and returns the records of ``gaussmix.engine``."""

    def run(
        self,
        rows: Any,
        stages: Mapping[str, object],
        start: Any,
        max_iter: int,
        allowed: Floats | float,
        accelerate: bool,
        wary: bool,
        watch: Any,
        /,
    ) -> tuple[Any, NDArray[np.int8], Floats]: ...
    def partition_moments(self, summarize: Any, components: Components, /) -> Moments: ...
    def maximise(self, stages: Mapping[str, object], moments: Moments, memory: Floats, /) -> Any: ...
    def adopt(self, stages: Mapping[str, object], estimate: _Record, /) -> _Record: ...
    def project(self, family: Any, moments: Moments, /) -> Floats: ...

def grow_trees(
    features: NDArray[np.uint8],
    nominal: NDArray[np.uint8],
    classes: Ints,
    weights: Floats,
    fewest: int,
    penalty: float,
    /,
) -> tuple[bytes, bytes]: ...
def draw_classes(
    nodes: Ints, sets: NDArray[np.uint8], features: NDArray[np.uint8], uniforms: Floats, classes: Ints, /
) -> None: ...

class Engine(Loop):
    def __init__(self, target: str, threads: int, /) -> None: ...
    def accumulate(
        self,
        rows: _Block,
        models: _Models,
        centres: Floats | None,
        labels: Ints | None,
        single: bool,
        counts: Floats,
        first: Floats,
        scatter: Floats,
        loglik: Floats,
        log_certainty: Floats,
        levels: Floats | None,
        tails: Floats | None,
        noise: Floats | None,
        gate: Floats | None,
        ranges: Ints | None,
        /,
    ) -> None: ...
    def evaluate_ranges(
        self, rows: _Block, models: _Models, ranges: Ints, logpdf: Floats, labels: Ints, certainty: Floats, /
    ) -> None: ...
    def survey_ranges(
        self, rows: Rows, weights: Floats | None, ranges: Ints, totals: Floats, columns: Floats, /
    ) -> None: ...
    def partition_ranges(
        self,
        rows: Rows,
        weights: Floats | None,
        ranges: Ints,
        origins: Floats,
        maps: Floats,
        k: int,
        uniforms: Floats,
        steps: Ints,
        labels: NDArray[np.int32],
        hashes: NDArray[np.uint64],
        /,
    ) -> None: ...
    def evaluate(
        self,
        rows: _Block,
        models: _Models,
        logpdf: Floats,
        labels: NDArray[np.int64] | None,
        certainty: Floats | None,
        posterior: Floats | None,
        filled: Floats | None,
        variances: Floats | None,
        /,
    ) -> None: ...
    def accumulate_low_rank(
        self,
        rows: _Block,
        models: _Models,
        loadings: Floats,
        width: int,
        centres: Floats | None,
        labels: Ints | None,
        sums: Floats,
        /,
    ) -> None: ...
    def evaluate_low_rank(
        self,
        rows: _Block,
        models: _Models,
        loadings: Floats,
        width: int,
        *scores: Floats | NDArray[np.int64] | None,
    ) -> None: ...
    def shortlist(
        self,
        rows: Rows,
        weights: Floats | None,
        models: _Models,
        nearest: int,
        margin: float,
        starts: NDArray[np.int64],
        members: NDArray[np.int32],
        totals: Floats,
        /,
    ) -> bool: ...
    def accumulate_listed(
        self,
        rows: Rows,
        weights: Floats | None,
        models: _Models,
        centres: Floats | None,
        starts: NDArray[np.int64],
        members: NDArray[np.int32],
        *sums: Floats,
    ) -> None: ...
    def survey(
        self, rows: Rows, weights: Floats | None, columns: Floats, /
    ) -> tuple[float, float, float]: ...
    def factorize(
        self, covs: Floats, floor: Floats | None, factors: Floats, status: NDArray[np.int8], /
    ) -> None: ...
    def line_sums(
        self, weights: Floats, means: Floats, scales: Floats, points: Floats, sums: Floats, /
    ) -> None: ...
    def rectangles(self, sides: Floats, correlations: Floats, masses: Floats, /) -> None: ...
    def left_out(
        self,
        points: Floats,
        starts: NDArray[np.int64],
        classes: NDArray[np.int64],
        tilts: Floats,
        heights: Floats,
        means: Floats,
        precisions: Floats,
        cutoff: float,
        *results: Floats,
    ) -> None: ...
    def seed_centres(
        self, rows: Rows, weights: Floats | None, uniforms: Floats, chosen: NDArray[np.int64], /
    ) -> None: ...
    def lloyd(
        self,
        rows: Rows,
        weights: Floats | None,
        chosen: Ints,
        max_steps: int,
        tolerance: float,
        labels: NDArray[np.int32],
        /,
    ) -> None: ...

class Tuner:
    def __init__(self, engine: Engine, /) -> None: ...
    def encode(self, rows: Floats, *arrays: NDArray[Any]) -> None: ...
    def view(self, features: tuple[Any, ...], parameters: NDArray[Any], views: Floats, /) -> None: ...
    def tune(self, features: tuple[Any, ...], *arguments: Any) -> float: ...
