"""A view gives each row Gaussian coordinates: one for a number, and a few for a level."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.data import Column
from gaussmix.learning.members.scales import Scale


@dataclass(frozen=True)
class Coding:
    """Levels as points. Rare levels of a column with very many share a class.

    Attributes:
        classes: (levels,). Each level's class.
        points: (classes, q). Each class's coordinates.
    """

    classes: Ints
    points: Floats


@dataclass(frozen=True)
class View:
    """``order`` lists the columns as their coordinates are laid out, which is also how rows are drawn."""

    name: str
    columns: Sequence[Column]
    maps: Sequence[Scale | Coding]
    order: Sequence[int]

    @cached_property
    def spans(self) -> dict[int, slice]:
        """Each column's coordinates, in ``order``."""
        widths = [m.points.shape[1] if isinstance(m := self.maps[j], Coding) else 1 for j in self.order]
        ends = np.cumsum([0, *widths]).tolist()
        return {j: slice(*pair) for j, pair in zip(self.order, pairwise(ends), strict=True)}

    @cached_property
    def owners(self) -> Ints:
        """Each coordinate's column."""
        return np.repeat(self.order, [span.stop - span.start for span in self.spans.values()])

    @cached_property
    def codings(self) -> dict[int, Coding]:
        return {j: m for j, m in enumerate(self.maps) if isinstance(m, Coding)}

    @cached_property
    def scales(self) -> dict[int, Scale]:
        return {j: m for j, m in enumerate(self.maps) if isinstance(m, Scale)}

    def of_columns(self, kept: Sequence[int]) -> "View":
        """``kept`` ascends."""
        order = [kept.index(j) for j in self.order if j in kept]
        return View(self.name, [self.columns[j] for j in kept], [self.maps[j] for j in kept], order)

    def edges(self, j: int, x: Floats) -> tuple[Floats, Floats]:
        lower, upper = self.columns[j].edges(x)
        return self.scales[j].forward(lower), self.scales[j].forward(upper)

    def class_of(self, j: int, x: Floats) -> Ints:
        """A gap and an unknown level get −1."""
        return np.append(self.codings[j].classes, -1)[np.where(x >= 0, x, -1).astype(np.intp)]

    def see(self, rows: Floats) -> "Seen":
        points = np.empty((len(rows), len(self.owners)))
        classes = {j: self.class_of(j, rows[:, j]) for j in self.codings}
        for j, coding in self.codings.items():
            padded = np.vstack([coding.points, np.full(coding.points.shape[1], np.nan)])
            points[:, self.spans[j]] = padded[classes[j]]
        for j in self.scales:
            lower, upper = self.edges(j, rows[:, j])
            points[:, self.spans[j].start] = (lower + upper) / 2
        return Seen(points, classes)


class Seen(NamedTuple):
    """Rows in a view: (n, coordinates) with NaN for a gap, and the classes of each column of levels."""

    points: Floats
    classes: dict[int, Ints]

    def take(self, rows: Ints) -> "Seen":
        return Seen(self.points[rows], {j: classes[rows] for j, classes in self.classes.items()})
