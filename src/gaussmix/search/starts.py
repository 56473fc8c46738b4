"""Partitions to start from. No one kind suits all data, so the search races several."""

from collections.abc import Iterator
from functools import cached_property
from itertools import chain, count, islice
from typing import cast

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.covariance import Form
from gaussmix.search import tuning
from gaussmix.search.kmeans import plus_plus
from gaussmix.search.labelled import around_labels
from gaussmix.search.sample import Sample


class Starts:
    """Makes (n,) int32 partitions of a sample into k parts, for each k of ``sizes``."""

    def __init__(self, sample: Sample, sizes: list[int], rng: np.random.Generator) -> None:
        self.sample, self.sizes, self.most, self.rng = sample, sizes, max(sizes), rng
        numbers = sample.filled
        self.standardised = self.with_levels(numbers / _deviations(numbers - numbers.mean(axis=0), sample))
        # Categories have no units to compare with those of the numbers, and join only where there are none.
        self.raw = numbers if numbers.size else self.standardised
        self._begun: dict[int, Iterator[Ints]] = {}

    def with_levels(self, numbers: Floats) -> Floats:
        """The sample's numeric columns, in units of their spread, with its categories beside them."""
        indicators = self.sample.indicators
        return numbers if indicators is None else np.hstack([numbers, indicators.rows])

    @cached_property
    def whitened(self) -> Floats:
        if not 0 < self.sample.rows.shape[1] <= tuning.MOST_WHITENED or self.sample.is_scarce(Form.FULL):
            return self.standardised
        return self.with_levels(self.raw @ self.sample.overall(Form.FULL).factors[0, 0])

    def preview(self, k: int, how_many: int) -> list[Ints]:
        """The partitions that ``make`` will begin with, repeats and all."""
        first = list(islice(kinds := self._kinds(k), how_many))
        self._begun[k] = chain(first, kinds)
        return first

    def make(self, k: int, how_many: int) -> list[Ints]:
        """Distinct partitions into k parts, the most dependable kinds first."""
        if k == 1:
            return [np.zeros(len(self.raw), np.int32)]
        found: dict[bytes, Ints] = {}
        kinds = self._begun.pop(k) if k in self._begun else self._kinds(k)
        for labels in islice(kinds, how_many + how_many // 2):
            # The parts' sizes and one sum tell partitions apart, whatever their numbering.
            found.setdefault(np.sort(np.bincount(labels, self._fingerprint, k)).tobytes(), labels)
            if len(found) == how_many:
                break
        return list(found.values())

    @cached_property
    def _fingerprint(self) -> Floats:
        return cast(Floats, np.sqrt(np.arange(len(self.raw)) + 2.0))

    def _kinds(self, k: int) -> Iterator[Ints]:
        if (known := self.sample.source.rows.labels) is not None:
            yield around_labels(self.standardised, known, k, self.rng)
            # The unlabelled rows then say nothing in the first step.
            yield np.where(known < 0, self.rng.integers(k, size=len(known), dtype=np.int32), known)
            yield around_labels(self.whitened, known, k, self.rng)
        yield self._kmeans_of_all(self.standardised, k)
        yield self._kmeans_of_all(self.raw, k)
        yield self._grown[k]
        for turn in count():
            yield self._kmeans_of_all(self.whitened, k)
            yield self._along_one_column(k, turn)
            for space in (self.standardised, self.raw, self.whitened):
                yield self._random_rows(space, k)
            yield self._kmeans_of_all(self.raw, k)
            yield self._kmeans_of_all(self.standardised, k)

    def _kmeans_of_all(self, rows: Floats, k: int) -> Ints:
        return self.kmeans(rows, k, self.sample.weights)

    def kmeans(self, rows: Floats, k: int, weights: Floats | None) -> Ints:
        chosen = plus_plus(self.sample.backend, rows, weights, k, self.rng)
        return self.sample.backend.lloyd(rows, weights, chosen, tuning.LLOYD_STEPS, 0.0)

    def _random_rows(self, rows: Floats, k: int) -> Ints:
        chosen = self.rng.choice(len(rows), k, replace=k > len(rows))
        return self.sample.backend.lloyd(rows, self.sample.weights, chosen, 0, 0.0)

    @cached_property
    def _columns_by_structure(self) -> Ints:
        # Kurtosis less squared skewness is least for a column that falls into two groups.
        rows = self.standardised[:: len(self.raw) // tuning.MOST_SORTED + 1, : self.raw.shape[1]]
        rows = rows - rows.mean(axis=0)
        squares = rows * rows
        spread = (squares * squares).mean(axis=0) - (squares * rows).mean(axis=0) ** 2
        return np.where(squares.any(axis=0), spread, np.inf).argsort()

    def _along_one_column(self, k: int, turn: int) -> Ints:
        if not self.sample.rows.size:
            # A level cuts the rows only in two. Latent classes are usually started at random.
            return self.rng.integers(k, size=len(self.raw), dtype=np.int32)
        column = self._columns_by_structure[turn % self.raw.shape[1]]
        return self._kmeans_of_all(self.standardised[:, column : column + 1], k)

    def bisect(self, rows: Floats, members: Ints) -> tuple[float, Ints]:
        """Split a part by 2-means. Returns the fall in its sum of squares, and the rows that leave."""
        if len(members) < 2:
            return 0.0, members[:0]
        own, weights = rows[members], self.sample.weights
        leaving = self.kmeans(own, 2, None if weights is None else weights[members]) == 1
        size = np.count_nonzero(leaving)
        if size in (0, len(members)):
            return 0.0, members[:0]
        contrast = np.where(leaving, 1 / size, -1 / (len(members) - size)) @ own
        return float(contrast @ contrast) * size * (1 - size / len(members)), members[leaving]

    @cached_property
    def _grown(self) -> dict[int, Ints]:
        """Growth by splitting: again and again, the part that gains most is cut in two."""
        labels = np.zeros(len(self.raw), np.int32)
        splits = [self.bisect(self.standardised, np.arange(len(labels)))]
        partitions: dict[int, Ints] = {}
        for k in range(2, self.most + 1):
            best = max(range(k - 1), key=lambda part: splits[part][0])
            labels[splits[best][1]] = k - 1
            if k in self.sizes:
                partitions[k] = labels.copy()
            if k < self.most:
                splits[best] = self.bisect(self.standardised, np.flatnonzero(labels == best))
                splits.append(self.bisect(self.standardised, np.flatnonzero(labels == k - 1)))
        return partitions


def _deviations(rows: Floats, sample: Sample) -> Floats:
    """Each column's root mean square, never 0."""
    deviations: Floats = np.sqrt(np.einsum("ij,ij->j", rows, rows) / len(rows) + sample.floor)
    return deviations
