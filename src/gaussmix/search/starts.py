"""Partitions to start from. No one kind suits all data, so the search races several."""

from __future__ import annotations

import math
from collections import defaultdict
from functools import cached_property
from itertools import cycle, islice

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends.native import NativeBackend
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.engine.rules.categories import Categories
from gaussmix.engine.rules.likelihood import Fixed
from gaussmix.search import tuning
from gaussmix.search.lines import Lines
from gaussmix.search.sample import Sample
from gaussmix.stats import Components

# Held values belong to particular components, so this many partitions enter, each under so many numberings.
_RENUMBERED, _NUMBERINGS = 3, 6
# In k-means a categorical column has half the variance of a standardised one, since it splits so cleanly, and less
# if it is nearly constant. Rarer levels than its commonest few steer no start.
_INDICATOR_VARIANCE, _LEAST_DIVERSITY, _MOST_INDICATORS = 0.5, 0.25, 16


def kmeans(
    backend: NativeBackend,
    points: RowBlock,
    maps: Floats,
    k: int,
    count: int,
    rng: np.random.Generator,
    steps: int = tuning.LLOYD_STEPS,
) -> Ints:
    """(count, n) partitions of rows without gaps, seen through (d,) scales or a (d, e) matrix.

    With 0 steps the centres are random rows.
    """
    whole, origin = np.array([[0, len(points)]]), np.median(points.values[:99], axis=0)[None].astype(float)
    maps, draws = np.ascontiguousarray(maps[None]), _draws(k, count, rng)
    return backend.partition_ranges(points, whole, origin, maps, k, draws, np.full(count, steps))[0]


def _draws(k: int, count: int, rng: np.random.Generator) -> Floats:
    """For greedy k-means++, which tries 2 + log k rows for each centre after the first."""
    return rng.random((count, 1 + (k - 1) * (2 + int(math.log(k)))))


class Starts:
    """Makes (s, n) int32 partitions of a sample's rows. Each table is cut by itself, and all take the same draws.

    Attributes:
        points: The rows as k-means sees them: their numbers with the gaps filled, and then their categories.
        origins: (tables, e). A point amid each table.
    """

    def __init__(self, sample: Sample, *, in_units: bool = True) -> None:
        self._in_units = in_units  # whether some starts may go by the columns' own units
        self.sample, self.d, values = sample, sample.rows.shape[1], sample.filled
        if sample.categories:
            values = np.hstack([values, _indicators(sample.categories, sample.source.rows.codes)])
        self.points = RowBlock(values, sample.weights)
        self.origins = self.beside_levels(sample.scales.middle, 0.0)
        self._made: dict[tuple[int, int], tuple[Ints, Mask]] = {}
        self._maps: dict[str | int, Floats] = {}

    def beside_levels(self, numbers: Floats, other: float) -> Floats:
        """(tables, e), from something of each numeric column, and one value for the categories."""
        both = np.full((len(self.sample.ranges), self.points.values.shape[1]), other, np.float64)
        both[:, : self.d] = numbers.reshape(len(both), self.d)
        return both

    def make(self, k: int, how_many: int, fixed: Fixed) -> tuple[Ints, Mask]:
        """The partitions, and (s, tables): in which tables each is unlike all before it."""
        if k == 1:
            return np.zeros((1, len(self.points)), np.int32), np.ones((1, len(self.origins)), bool)
        if (k, how_many) not in self._made:
            rng = np.random.default_rng([self.sample.seed, k])
            labels, fresh = self._cut(k, how_many, rng)
            informed = self._informed(k, fixed, rng)
            if self.sample.source.rows.predictors is not None:
                lines = Lines(self.sample, rng)
                informed += lines.starts(k, how_many)
                # Groups may also lie apart in the predictors.
                joint = np.vstack([lines.x[1:], lines.y]).T
                informed += [
                    *kmeans(self.sample.backend, RowBlock(joint), np.ones(joint.shape[1]), k, 2, rng)
                ]
            if informed:
                labels, fresh = np.vstack([*informed, labels]), np.vstack([*[True] * len(informed), fresh])
            self._made[k, how_many] = self.agreeing(labels, k), fresh
        return self._made[k, how_many]

    def agreeing(self, partitions: Ints, k: int) -> Ints:
        """With each labelled row in its own part."""
        known = self.sample.source.rows.labels
        return partitions if known is None else np.stack([_agreeing(own, known, k) for own in partitions])

    def _cut(self, k: int, how_many: int, rng: np.random.Generator) -> tuple[Ints, Mask]:
        sample, draws = self.sample, _draws(k, how_many, rng)
        labels = np.zeros((how_many, len(sample.rows)), np.int32)
        hashes = np.empty((how_many, len(sample.ranges)), np.uint64)
        by_space, steps = defaultdict[str | int, list[int]](list), np.full(how_many, tuning.LLOYD_STEPS)
        steps[len(tuning.STARTS) : 2 * len(tuning.STARTS)] = tuning.ROUGH_STEPS
        # Latent classes are usually started at random.
        columns = cycle(list[str | int](range(self.d)) or ["random"])
        for place, kind in enumerate(islice(cycle(tuning.STARTS), how_many)):
            by_space[next(columns) if kind == "column" else kind].append(place)
        for space, own in by_space.items():
            if space == "random":
                labels[own], hashes[own, 0] = rng.integers(k, size=labels[own].shape), own
            else:
                labels[own], hashes[own] = sample.backend.partition_ranges(
                    self.points, sample.ranges, self.origins, self._map(space), k, draws[own], steps[own]
                )
        order, fresh = hashes.argsort(axis=0, kind="stable"), np.ones(hashes.shape, bool)
        ordered = hashes[order, tables := np.arange(hashes.shape[1])]
        fresh[order[1:], tables] = ordered[1:] != ordered[:-1]
        return labels, fresh

    def _map(self, space: str | int) -> Floats:
        """(tables, e) scales, or (tables, e, f) matrices. A number is one column, the most promising first."""
        if space in self._maps:
            return self._maps[space]
        sample, d, maps = self.sample, self.d, self._scales
        if space == "raw" and d and self._in_units:
            # Categories have no units to compare with those of the numbers.
            maps = self.beside_levels(maps[:, :d].min(axis=1).repeat(d), 0.0)
        elif space == "whitened" and d > 1 and sample.shows_correlations:
            maps = np.eye(maps.shape[1]) * maps[:, None]
            maps[:, :d, :d] = sample.overall(Form.FULL).factors[:, 0]
        elif isinstance(space, int):
            # A column's narrow slices are far narrower than the whole where it falls into groups.
            spreads = np.where(sample.scales.constant, np.inf, sample.scales.spread).reshape(-1, d)
            column = (spreads * np.square(maps[:, :d])).argsort(kind="stable")[:, [space]]
            maps = np.where(np.arange(maps.shape[1]) == column, maps, 0)[..., None]
        return self._maps.setdefault(space, maps)

    @cached_property
    def _scales(self) -> Floats:
        return self.beside_levels(self.sample.variances**-0.5, 1.0)

    def _informed(self, k: int, fixed: Fixed, rng: np.random.Generator) -> list[Ints]:
        """Partitions of a lone table that follow from its labels or held values. Their numbering matters."""
        sample, found = self.sample, []
        if (known := sample.source.rows.labels) is not None:
            found.append(_around_labels((self.points.values - self.origins) * self._scales, known, k, rng))
            # The unlabelled rows then say nothing in the first step.
            found.append(np.where(known < 0, rng.integers(k, size=len(known), dtype=np.int32), known))
        if fixed.means is not None:
            factors = np.broadcast_to(self._scales[:, : self.d], fixed.means.shape).copy()
            spheres = Components(np.zeros((1, k)), fixed.means, factors, Form.DIAGONAL)
            found.append(sample.evaluate(spheres, sample.numbers.rows, labels=True).labels.astype(np.int32))
        elif fixed.weights is not None or fixed.covs is not None:
            for labels in self._cut(k, _RENUMBERED, rng)[0]:
                orders = [rng.permutation(k) for _ in range(_NUMBERINGS)] + [np.arange(k)[::-1]]
                if fixed.weights is not None:
                    by_size = np.bincount(labels, minlength=k).argsort().argsort()
                    orders.append(fixed.weights[0].argsort()[by_size])
                found += [order.astype(np.int32)[labels] for order in orders]
        return found

    @cached_property
    def without_wild_rows(self) -> Starts | None:
        """Those of a lone table's other rows, if a few are wild. k-means would give the wild ones a part."""
        sample, (low, high) = self.sample, self.sample.scales.fences()
        wild = np.asarray(((sample.rows < low) | (sample.rows > high)).any(axis=1))
        if not 0 < 2 * np.count_nonzero(wild) < len(wild):
            return None
        return Starts(
            Sample(sample.part(~wild), len(wild), sample.seed, sample.backend), in_units=self._in_units
        )


def _indicators(categories: Categories, codes: Ints) -> Floats:
    """A centred 0/1 axis for each of a column's commonest levels. A gap lies at the centre."""
    shares, column = categories.shares, np.arange(len(categories.sizes)).repeat(categories.sizes)
    rank = np.arange(len(shares)) - categories.firsts[column]
    kept = np.sort(np.lexsort((-shares, column))[rank < _MOST_INDICATORS])
    variances = np.maximum(categories.totals(shares * (1 - shares))[kept], _LEAST_DIVERSITY)
    own = codes[:, column[kept]]
    return np.where(own < 0, 0.0, ((own == kept) - shares[kept]) * np.sqrt(_INDICATOR_VARIANCE / variances))


def _agreeing(partition: Ints, known: Ints, k: int) -> Ints:
    """The partition numbered so that most labelled rows are in their own part, and with the others moved there."""
    from scipy.optimize import linear_sum_assignment

    has = known >= 0
    shared = np.bincount(partition[has] * k + known[has], minlength=k * k).reshape(k, k)
    # Each class has one vote, however few its labels. Where they say nothing, the numbers stay.
    votes = shared / np.maximum(shared.sum(axis=0), 1) + 1e-9 * np.eye(k)
    numbers = linear_sum_assignment(votes, maximize=True)[1]
    return np.where(has, known, numbers[partition]).astype(np.int32)


def _around_labels(rows: Floats, known: Ints, k: int, rng: np.random.Generator) -> Ints:
    """Each row with its nearest class mean. Parts with no class begin at rows far from those, as in k-means++."""
    nearest, partition = np.full(len(rows), np.inf), np.zeros(len(rows), np.int32)
    for part in range(k):
        if (own := known == part).any():
            centre = rows[own].mean(axis=0)
        else:
            chances = np.where(known < 0, np.where(np.isinf(nearest), 1, nearest), 0) + 1e-300
            centre = rows[rng.choice(len(rows), p=chances / chances.sum())]
        squares = np.square(rows - centre).sum(axis=1)
        partition[squares < nearest], nearest = part, np.minimum(squares, nearest)
    return np.where(known < 0, partition, known)
