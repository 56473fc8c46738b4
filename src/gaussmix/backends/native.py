"""The C++ kernel behind the seam, and the k-means, factorisations and tail sums that run on it."""

from __future__ import annotations

import os
from functools import cache
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussmix import _native
from gaussmix._types import Floats, Ints, Rows
from gaussmix.backends.base import Backend, float32_suffices, unscored
from gaussmix.backends.joint import accumulate_jointly, evaluate_jointly
from gaussmix.backends.threads import default_threads
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.stats import (
    EVERY_FEATURE,
    GATE,
    LEVELS,
    LOADINGS,
    NOISE,
    SLOPES,
    TAILS,
    Components,
    Request,
    Scores,
    Stats,
    Survey,
    blank_sums,
)

# Below this many rows × columns × components a pass is too short for float32 lanes to be worth a digit.
_FLOAT32_WORK = 500_000
# Below this a call runs on one thread anyway, and need not ask how many there are.
_THREADED_WORK = 4_000

# The status of a covariance that has no factor. One that was raised to its floor has 1.
SINGULAR = 2


class Shortlists(NamedTuple):
    """List i is ``members[starts[i]:starts[i + 1]]``: row i's components if diagonal, else component i's rows."""

    starts: NDArray[np.int64]
    members: NDArray[np.int32]


@cache
def _engine(target: str | None, threads: int) -> _native.Engine:
    targets = _native.targets()
    if target and target not in targets:
        raise ValueError(
            f"GAUSSMIX_TARGET is {target!r}, but this machine has {targets}. Unset it or pick one."
        )
    return _native.Engine(target or targets[0], threads)


class NativeBackend(Backend):
    """``GAUSSMIX_TARGET`` forces an instruction set: avx512, avx2, baseline or neon."""

    features = EVERY_FEATURE

    def __init__(self, threads: int | None = None) -> None:
        if threads is not None and (not isinstance(threads, Integral) or threads < 1):
            raise ValueError(f"threads must be a positive integer or None, not {threads!r}.")
        self.threads = threads
        self.target = os.environ.get("GAUSSMIX_TARGET")

    def _engine(self, work: int) -> _native.Engine:
        return _engine(self.target, 1 if work < _THREADED_WORK else self.threads or default_threads())

    def loop(self, work: int) -> _native.Loop:
        """The EM loop, for about so many multiply-adds a step."""
        return self._engine(work)

    def in_float64(self, block: RowBlock, k: int) -> tuple[Any, ...] | None:
        """The rows as the loop reads them, unless float32 lanes could pay under k components."""
        may_be_single = block.values.itemsize == 4 and _cells(block) * k >= _FLOAT32_WORK
        return None if may_be_single else _fields(block, block.weights)

    def accumulate(self, block: RowBlock, request: Request) -> Stats:
        if _needs_joint(block, request.components, has_ranges=request.ranges is not None):
            return accumulate_jointly(self, block, request)
        if LOADINGS in request.components.extras:
            return self._accumulate_low_rank(block, request)
        (components, centres, labels), rows, weights = request[:3], block.values, block.weights
        means = components.means
        m, k, _ = means.shape
        work = _cells(block) * k
        single = (
            rows.itemsize == 4
            and work >= _FLOAT32_WORK
            and labels is None
            and request.ranges is None
            and not components.extras
            and centres is None
            and (weights is None or 1e-6 < weights.max() < 1e6)
            and float32_suffices(components)
        )
        sums, extras = _zeros(components), blank_sums(components.extras)
        more = extras.get(LEVELS), extras.get(TAILS), extras.get(NOISE), extras.get(GATE)
        given = _fields(block, weights), _arrays(components), centres, labels, bool(single)
        self._engine(work * m).accumulate(*given, *sums, *more, request.ranges)
        return Stats(means if centres is None else centres, components.form, *sums, extras=extras)

    def shortlist(
        self, block: RowBlock, request: Request, nearest: int, margin: float, room: float
    ) -> tuple[Shortlists, Stats] | None:
        """One model's lists, and statistics whose ``loglik`` is exact.

        A row lists its ``nearest`` components, and all within ``margin`` nats of its best. None if the rows have gaps,
        or list more than ``room`` each on average.
        """
        components, (n, d) = request.components, block.values.shape
        k, form = components.means.shape[1], components.form
        starts = np.empty((n if form is Form.DIAGONAL else k) + 1, np.int64)
        members, totals = np.empty(int(n * room), np.int32), np.empty(2)
        given = block.values, block.weights, _arrays(components)
        if not self._engine(n * d * k).shortlist(*given, nearest, margin, starts, members, totals):
            return None
        lists = Shortlists(starts, members[: starts[-1]].copy())
        stats = self.accumulate_listed(block, request, lists)
        stats.loglik, stats.log_certainty = totals[:1], totals[1:]
        return lists, stats

    def accumulate_listed(self, block: RowBlock, request: Request, lists: Shortlists) -> Stats:
        """As ``accumulate`` for one model, where a row can come only from the components that list it."""
        components, centres, sums = request.components, request.centres, _zeros(request.components)
        self._engine(_cells(block)).accumulate_listed(
            block.values, block.weights, _arrays(components), centres, *lists, *sums
        )
        return Stats(components.means if centres is None else centres, components.form, *sums)

    def _accumulate_low_rank(self, block: RowBlock, request: Request) -> Stats:
        components, centres, labels = request[:3]
        (m, k, q, d), width = (loadings := components.extras[LOADINGS]).shape, _width(components)
        size, levels = k * (q + 2) * width, components.extras.get(LEVELS, np.empty(0)).shape[-1]
        sums = np.zeros((m, size + 3 + k * (4 + levels)))
        self._engine(_cells(block) * m * k * q).accumulate_low_rank(
            _fields(block, block.weights), _arrays(components), loadings, width, centres, labels, sums
        )
        own, totals = sums[:, :size].reshape(m, k, q + 2, width), sums[:, size : size + 3]
        more = sums[:, size + 3 :].reshape(m, k, 4 + levels)
        found = {
            LOADINGS: own[:, :, :q, : d + q + 1],
            NOISE: totals[:, 2:],
            TAILS: more[..., :4],
            LEVELS: more[..., 4:],
        }
        counts = (
            more[..., 1] / components.extras[TAILS] if TAILS in components.extras else own[:, :, q, d + q]
        )
        return Stats(
            components.means if centres is None else centres,
            components.form,
            *map(np.copy, (counts, own[:, :, q, :d], own[:, :, q + 1, :d], totals[:, 0], totals[:, 1])),
            extras={name: found[name].copy() for name in components.extras},
        )

    def evaluate(
        self,
        block: RowBlock,
        components: Components,
        *,
        labels: bool = False,
        posterior: bool = False,
        fill: bool = False,
    ) -> Scores:
        if _needs_joint(block, components):
            return evaluate_jointly(self, block, components, labels=labels, posterior=posterior, fill=fill)
        n, rows, means = len(block), block.values, components.means
        scores = Scores(
            np.empty(n),
            np.empty(n, np.int64) if labels else None,
            np.empty(n) if labels else None,
            np.empty((n, means.shape[1])) if posterior else None,
            np.array(rows, np.float64, order="C") if fill else None,
            np.zeros(rows.shape) if fill else None,
        )
        engine = self._engine(_cells(block) * means.shape[1])
        given = _fields(block, None), _arrays(components)
        if LOADINGS in components.extras:
            engine.evaluate_low_rank(*given, components.extras[LOADINGS], _width(components), *scores)
        else:
            engine.evaluate(*given, *scores)
        return scores

    def evaluate_ranges(self, block: RowBlock, components: Components, ranges: Ints) -> Scores:
        if LOADINGS in components.extras or SLOPES in components.extras:
            return super().evaluate_ranges(block, components, ranges)
        scores, engine = unscored(len(block)), self._engine(_cells(block))
        engine.evaluate_ranges(_fields(block, None), _arrays(components), ranges, *scores[:3])
        return scores

    def survey_ranges(self, block: RowBlock, ranges: Ints) -> Survey:
        totals, columns = np.empty((3, len(ranges))), np.empty((3, len(ranges), block.values.shape[1]))
        self._engine(_cells(block)).survey_ranges(block.values, block.weights, ranges, totals, columns)
        return Survey.of_ranges(block, ranges, totals, columns)

    def survey(self, block: RowBlock) -> Survey:
        rows, weights = block.values, block.weights
        columns = np.empty((3, rows.shape[1]))
        n_rows, n_missing, total = self._engine(rows.size).survey(rows, weights, columns)
        infinite = None if np.isfinite(columns).all() else _first_infinite(block)
        observed, mean, squares = columns
        return Survey(len(rows), int(n_rows), int(n_missing), total, observed, mean, squares, infinite)

    def factorize(self, covs: Floats, floor: Floats | None) -> tuple[Floats, NDArray[np.int8]]:
        """Return the precision Cholesky factors of a contiguous stack, and the status of each.

        Where a column's variance given the earlier ones is below ``floor``, ``covs`` is raised in place.
        The floor is (d,), or (m, 1, d) where each model has its own.
        """
        factors, status = np.empty(covs.shape), np.zeros(covs.shape[:2], np.int8)
        if covs.size:
            self._engine(covs.size).factorize(covs, floor, factors, status)
        return factors, status

    def line_sums(self, weights: Floats, means: Floats, sds: Floats, points: Floats) -> Floats:
        """For (k, n) mixtures on the line, each at its point, return (4, n): passed, tails, density and slope.

        F is ``passed − tails``, where ``passed`` is the weight of the means at or below the point. The density
        and its slope lack their factor 1 / √(2π). ``sds`` may be (k, 1).
        """
        sums = np.empty((4, len(points)))
        self._engine(0).line_sums(weights, means, 1 / sds, points, sums)
        return sums

    def rectangles(self, sides: Floats, correlations: Floats) -> Floats:
        """The mass of two standard normals in each of n rectangles. ``sides`` is (n, 2, 3): low, high and width."""
        masses = np.empty(len(correlations))
        self._engine(0).rectangles(sides, correlations, masses)
        return masses

    def seed_centres(self, rows: Rows, weights: Floats | None, first: int, uniforms: Floats) -> Ints:
        """Greedy k-means++ from row ``first``: the positions of k rows, for (k − 1, trials) uniform draws."""
        chosen = np.full(len(uniforms) + 1, first, np.int64)
        self._engine(rows.size * len(chosen)).seed_centres(rows, weights, uniforms, chosen)
        return chosen

    def lloyd(
        self, rows: Rows, weights: Floats | None, chosen: Ints, max_steps: int, tolerance: float
    ) -> Ints:
        """k-means labels, from the chosen rows until the centres' squared moves sum to ``tolerance``."""
        labels = np.empty(len(rows), np.int32)
        self._engine(rows.size * len(chosen)).lloyd(rows, weights, chosen, max_steps, tolerance, labels)
        return labels

    def partition_ranges(
        self,
        block: RowBlock,
        ranges: Ints,
        origins: Floats,
        maps: Floats,
        k: int,
        uniforms: Floats,
        steps: Ints,
    ) -> tuple[Ints, NDArray[np.uint64]]:
        """s partitions of each of (m, 2) ascending ranges: (s, n) labels, 0 outside them, and (s, m) hashes.

        A range's rows are seen as (row − origin) @ map, for (m, d) origins and (m, d, e) maps or (m, d) scales,
        with gaps at the origin. Every range takes the same (s, 1 + (k − 1) × trials) draws, for greedy k-means++
        and (s,) Lloyd's steps. 0 steps mean random centres. Equal partitions have equal hashes.
        """
        labels = np.zeros((len(steps), len(block)), np.int32)
        hashes = np.zeros((len(steps), len(ranges)), np.uint64)
        self._engine(_cells(block) * k).partition_ranges(
            block.values, block.weights, ranges, origins, maps, k, uniforms, steps, labels, hashes
        )
        return labels, hashes


def _zeros(components: Components) -> tuple[Floats, Floats, Floats, Floats, Floats]:
    m, k, d = components.means.shape
    return np.zeros((m, k)), np.zeros((m, k, d)), np.zeros(components.factors.shape), np.zeros(m), np.zeros(m)


def _cells(block: RowBlock) -> int:
    return int(block.values.size if block.codes is None else block.values.size + block.codes.size)


def _needs_joint(block: RowBlock, components: Components, *, has_ranges: bool = False) -> bool:
    """Whether the model has predictors, or loadings beside something that the low-rank kernel does not read."""
    is_plain = not has_ranges and block.errors is None and block.bounds is None and block.covariates is None
    return SLOPES in components.extras or (LOADINGS in components.extras and not is_plain)


def _width(components: Components) -> int:
    """Of the low-rank kernel's rows, which hold the columns, the factors and a 1, in whole vectors."""
    return 16 * (sum(components.extras[LOADINGS].shape[2:]) // 16 + 1)


def _fields(block: RowBlock, weights: Floats | None) -> tuple[Any, ...]:
    return block.values, weights, block.codes, block.labels, block.errors, block.bounds, block.covariates


def _arrays(c: Components) -> _native._Models:
    get = c.extras.get
    return c.log_weights, c.means, c.factors, c.form.code, get(LEVELS), get(TAILS), get(NOISE), get(GATE)


def _first_infinite(rows: RowBlock) -> tuple[int, int] | None:
    step = max(1, 2**20 // rows.values.shape[1])
    for start in range(0, len(rows), step):
        part = rows[start : start + step]
        if len(found := np.argwhere(np.isinf(part.values) & part.used[:, None])):
            return start + int(found[0, 0]), int(found[0, 1])
    return None
