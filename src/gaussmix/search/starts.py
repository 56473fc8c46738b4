"""Partitions to start from. No one kind suits all data, so the search races several."""

from __future__ import annotations

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import chain, cycle, islice

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.engine.rules.likelihood import Fixed
from gaussmix.search import tuning
from gaussmix.search.labelled import agreeing, around_labels
from gaussmix.search.lines import Lines
from gaussmix.search.sample import Sample
from gaussmix.stats import Components

# The spaces in which rows are cut up. A number stands for one column alone, the most promising first.
_STANDARDISED, _RAW, _WHITENED, _NONE = -1, -2, -3, -4


class Starts:
    """Makes (s, n) int32 partitions of a sample's rows. Each table is cut by itself, and all take the same draws.

    Attributes:
        points: The rows as k-means sees them: their numbers with the gaps filled, and then their categories.
        origins: (tables, e). A point amid each table.
    """

    def __init__(self, sample: Sample, *, in_units: bool = True) -> None:
        self._in_units = in_units  # whether some starts may go by the columns' own units
        self.sample, self.d, indicators = sample, sample.rows.shape[1], sample.indicators
        values = sample.filled if indicators is None else np.hstack([sample.filled, indicators.rows])
        self.points = RowBlock(values, sample.weights)
        self.origins = self.beside_levels(sample.scales.middle, 0.0)
        self._made: dict[tuple[int, int], tuple[Ints, Mask]] = {}

    def beside_levels(self, numbers: Floats, other: float) -> Floats:
        """(tables, e), from something of each numeric column, and one value for the categories."""
        both = np.full((len(self.sample.ranges), self.points.values.shape[1]), other, np.float64)
        both[:, : self.d] = numbers.reshape(len(both), self.d)
        return both

    def make(self, k: int, how_many: int, fixed: Fixed) -> tuple[Ints, Mask]:
        """The partitions, and (s, tables): in which tables each is unlike all before it."""
        if (k, how_many) not in self._made:
            rng = np.random.default_rng([self.sample.seed, k])
            labels, fresh = self._cut(k, how_many, rng)
            informed = self._informed(k, fixed, rng)
            if k > 1 and self.sample.source.rows.predictors is not None:
                informed += Lines(self.sample, rng).starts(k, how_many)
            if informed:
                labels, fresh = np.vstack([*informed, labels]), np.vstack([*[True] * len(informed), fresh])
            self._made[k, how_many] = self.agreeing(labels, k), fresh
        return self._made[k, how_many]

    def agreeing(self, partitions: Ints, k: int) -> Ints:
        """With each labelled row in its own part."""
        known = self.sample.source.rows.labels
        return partitions if known is None else np.stack([agreeing(own, known, k) for own in partitions])

    def _cut(self, k: int, how_many: int, rng: np.random.Generator) -> tuple[Ints, Mask]:
        sample = self.sample
        labels = np.zeros((how_many if k > 1 else 1, len(sample.rows)), np.int32)
        if k == 1:
            return labels, np.ones((1, len(sample.ranges)), bool)
        hashes = np.empty((how_many, len(sample.ranges)), np.uint64)
        spaces, steps = np.array(list(islice(self._kinds(), how_many))).T
        draws = rng.random((how_many, 1 + (k - 1) * (2 + int(math.log(k)))))
        for space in set(spaces.tolist()):
            own = np.flatnonzero(spaces == space)
            if space == _NONE:
                labels[own], hashes[own, 0] = rng.integers(k, size=labels[own].shape), own
            else:
                labels[own], hashes[own] = sample.backend.partition_ranges(
                    self.points, sample.ranges, self.origins, self._map(space), k, draws[own], steps[own]
                )
        order, fresh = hashes.argsort(axis=0, kind="stable"), np.ones(hashes.shape, bool)
        ordered = hashes[order, tables := np.arange(hashes.shape[1])]
        fresh[order[1:], tables] = ordered[1:] != ordered[:-1]
        return labels, fresh

    def _kinds(self) -> Iterator[tuple[int, int]]:
        """Each start's space and steps of k-means, the most dependable first. With no steps, the centres are random."""
        sample, d, steps = self.sample, self.d, tuning.LLOYD_STEPS
        if d == self.points.values.shape[1] == 1:
            return cycle([(_STANDARDISED, steps), (_STANDARDISED, 0)])
        simple = not 1 < d <= tuning.MOST_WHITENED or sample.is_scarce(Form.FULL)
        raw = _RAW if d and self._in_units else _STANDARDISED
        whitened = _STANDARDISED if simple else _WHITENED
        # Latent classes are usually started at random.
        columns = cycle(range(d) or [_NONE])
        cuts = [(whitened, steps), (whitened, 0), (_STANDARDISED, 0), (raw, 0)]
        return chain.from_iterable(
            [(_STANDARDISED, steps), (raw, steps), (column, steps), *cuts] for column in columns
        )

    @cached_property
    def _scales(self) -> Floats:
        sample = self.sample
        return self.beside_levels(
            (sample.numbers.survey.variance + sample.floor) ** -0.5 if self.d else sample.floor, 1
        )

    def _map(self, space: int) -> Floats:
        """(tables, e) scales, or (tables, e, f) matrices."""
        scales, d = self._scales, self.d
        if space == _STANDARDISED:
            return scales
        if space == _RAW:
            # Categories have no units to compare with those of the numbers.
            return self.beside_levels(scales[:, :d].min(axis=1).repeat(d), 0.0)
        if space == _WHITENED:
            maps = np.eye(scales.shape[1]) * scales[:, None]
            maps[:, :d, :d] = self.sample.overall(Form.FULL).factors[:, 0]
            return maps
        return np.where(np.arange(scales.shape[1]) == self._columns[:, [space]], scales, 0)[..., None]

    @cached_property
    def _columns(self) -> Ints:
        """(tables, d). A column's narrow slices are far narrower than the whole where it falls into groups."""
        scales, squares = self.sample.scales, np.square(self._scales[:, : self.d])
        shares = np.where(scales.constant, np.inf, scales.spread).reshape(squares.shape) * squares
        return shares.argsort(kind="stable")

    def _informed(self, k: int, fixed: Fixed, rng: np.random.Generator) -> list[Ints]:
        """Partitions of a lone table that follow from its labels or held values. Their numbering matters."""
        sample, found = self.sample, []
        if (known := sample.source.rows.labels) is not None:
            points = self.points.values - self.origins
            for maps in map(
                self._map,
                {space for space, _ in islice(self._kinds(), 4) if space in (_STANDARDISED, _WHITENED)},
            ):
                found.append(
                    around_labels(points * maps if maps.ndim == 2 else points @ maps[0], known, k, rng)
                )
            # The unlabelled rows then say nothing in the first step.
            found.append(np.where(known < 0, rng.integers(k, size=len(known), dtype=np.int32), known))
        if fixed.means is not None:
            factors = np.broadcast_to(self._scales[:, : self.d], fixed.means.shape).copy()
            spheres = Components(np.zeros((1, k)), fixed.means, factors, Form.DIAGONAL)
            found.append(sample.evaluate(spheres, sample.numbers.rows, labels=True).labels.astype(np.int32))
        elif fixed.weights is not None or fixed.covs is not None:
            for labels in self._cut(k, tuning.RENUMBERED, rng)[0]:
                orders = [rng.permutation(k) for _ in range(tuning.NUMBERINGS)] + [np.arange(k)[::-1]]
                if fixed.weights is not None:
                    by_size = np.bincount(labels, minlength=k).argsort().argsort()
                    orders.append(fixed.weights[0].argsort()[by_size])
                found += [order.astype(np.int32)[labels] for order in orders]
        return found

    @cached_property
    def tamed(self) -> list[tuple[Ints, Starts]]:
        """The tables that have wild rows, if any, and their starts without those. k-means would give them a part."""
        if not (sample := self.sample).rows.size:
            return []
        (positions, owners), (low, high) = (
            sample.members(),
            sample.scales.fences.reshape(-1, 2, self.d).swapaxes(0, 1),
        )
        cells, wild = sample.rows[positions], np.zeros(len(sample.rows), bool)
        wild[positions] = ((cells < low[owners]) | (cells > high[owners])).any(axis=1)
        counts = np.bincount(owners, wild[positions], len(sample.ranges))
        tables = np.flatnonzero((counts > 0) & (2 * counts < np.bincount(owners)))
        return (
            [(tables, Starts(sample.of(tables).without(wild), in_units=self._in_units))]
            if len(tables)
            else []
        )
