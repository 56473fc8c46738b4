"""A view gives each row Gaussian coordinates: one for a number, and a few for a level.

No one view suits every table, or every column of one, so several are made.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.data import Column
from gaussmix.data.clues import FEWEST_ROWS
from gaussmix.learning.members.scales import WILD, Scale, ValueCounts, blend

# A column of levels has at most so many classes, times the effort, and so many coordinates.
_MOST_CLASSES, _MOST_COORDINATES = 64, 7
# Levels that the other columns cannot tell apart are moved apart at random by this much.
_SCATTER = 0.3
# A direction is flat if the standardised columns have less variance along it than this, with so many rows to spare.
_FLAT, _SPARE_ROWS = 1e-4, 10
# Gaps are selective if their rows differ from the others by this many standard deviations, beyond chance.
_SELECTIVE = 0.1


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
        column, forward = self.columns[j], self.scales[j].forward
        if not (column.step or column.spikes):
            return (z := forward(x)), z
        lower, upper = column.edges(x)
        return forward(lower), forward(upper)

    def class_of(self, j: int, x: Floats) -> Ints:
        """A gap and an unknown level get −1."""
        return np.append(self.codings[j].classes, -1)[np.where(x >= 0, x, -1).astype(np.intp)]

    def see(self, rows: Floats) -> "ViewRows":
        points = np.empty((len(rows), len(self.owners)))
        classes = {j: self.class_of(j, rows[:, j]) for j in self.codings}
        for j, coding in self.codings.items():
            padded = np.vstack([coding.points, np.full(coding.points.shape[1], np.nan)])
            points[:, self.spans[j]] = padded[classes[j]]
        for j in self.scales:
            lower, upper = self.edges(j, rows[:, j])
            points[:, self.spans[j].start] = (lower + upper) / 2
        return ViewRows(points, classes)


class ViewRows(NamedTuple):
    """Rows in a view: (n, coordinates) with NaN for a gap, and the classes of each column of levels."""

    points: Floats
    classes: dict[int, Ints]


class FlatDirections(NamedTuple):
    """Combinations of columns that hardly vary, on the raw or the log scale. They need not be exact, as rules are.

    Attributes:
        normals: (columns, r). Orthonormal weights on the columns' coordinates.
        offsets, variances: (r,). The mean and the variance of each combination.
    """

    normals: Floats
    offsets: Floats
    variances: Floats

    @property
    def columns(self) -> list[int]:
        return np.flatnonzero(self.normals.any(axis=1)).tolist()


class Views(NamedTuple):
    """
    Attributes:
        for_density: The names of the views that suit the density.
        selective: The columns whose gaps depend on other columns.
        ranges: Each numeric column's ``ValueCounts.range``.
    """

    views: list[View]
    for_density: set[str]
    flat: FlatDirections
    selective: list[int]
    ranges: dict[int, tuple[float, float, float]]


def _tallies(columns: Sequence[Column], rows: Floats, weights: Floats) -> dict[int, ValueCounts]:
    return {j: ValueCounts.of(c, rows[:, j], weights) for j, c in enumerate(columns) if not c.levels}


def plain_view(
    columns: Sequence[Column], rows: Floats, rng: np.random.Generator, scale: Callable[[ValueCounts], Scale]
) -> View:
    scales = {j: scale(tally) for j, tally in _tallies(columns, rows, np.ones(len(rows))).items()}
    profiles = _profiles(columns, rows, scales, _MOST_CLASSES)
    maps = [scales.get(j) or _coding(column, profiles.get(j), rng) for j, column in enumerate(columns)]
    return View("plain", columns, maps, sorted(range(len(columns)), key=scales.__contains__))


def make_views(
    columns: Sequence[Column], rows: Floats, weights: Floats, rng: np.random.Generator, lift: float
) -> Views:
    """Related columns keep, in every view, the scale on which their relation is straight.

    ``lift`` multiplies the classes that a column may have.
    """
    tallies = _tallies(columns, rows, weights)
    raw, scores = {j: t.raw() for j, t in tallies.items()}, {j: t.scores() for j, t in tallies.items()}
    selective, plain = _selective(columns, rows, scores), {j: t.log_if_skewed() for j, t in tallies.items()}
    # The scores of cells that were seen selectively would bend a trend just where it must go on.
    scores |= {j: plain[j] for j in selective if j in plain}
    sums = _flat_directions(rows, raw)
    wide = [j for j, t in tallies.items() if 0 < 2 * t.values[0] < t.values[-1] and j not in sums.columns]
    products = _flat_directions(rows, logs := {j: tallies[j].log() for j in wide})
    kept = {j: raw[j] for j in sums.columns} | {j: logs[j] for j in products.columns}
    choices = {
        "blend": {j: plain[j] if j in selective else blend(scores[j], raw[j]) for j in tallies},
        "scores": scores,
        "log": plain,
        "raw": raw,
    }
    spiked = any(t.has_thin_spikes for j, t in tallies.items() if j not in kept)
    if not (spiked or any(t.is_skewed for j, t in tallies.items() if j not in kept)):
        del choices["log"]
    if len(kept) == len(tallies):
        choices = {"raw": raw}
    # A total is drawn after its parts, so that their bounds hold.
    last = sorted(kept, key=lambda j: (np.ptp(tallies[j].values), tallies[j].values[-1]))
    order = (
        [j for j in range(len(columns)) if j not in tallies] + [j for j in tallies if j not in kept] + last
    )
    profiles = _profiles(columns, rows, scores, round(_MOST_CLASSES * lift))
    views = []
    for name, scales in choices.items():
        maps = [(scales | kept).get(j) or _coding(c, profiles.get(j), rng) for j, c in enumerate(columns)]
        views.append(View(name, columns, maps, order))
    # Heaps would make any row of common values look ordinary, and the raw scale has no room for a spike.
    return Views(
        views,
        {"log"} if spiked else {"log", "raw"},
        FlatDirections(*(np.concatenate(pair, axis=-1) for pair in zip(sums, products, strict=True))),
        selective,
        {j: tally.range for j, tally in tallies.items()},
    )


def _features(columns: Sequence[Column], rows: Floats, scales: dict[int, Scale]) -> list[Floats]:
    """Each column as a few numbers of about unit spread, with 0 for a gap."""
    return [
        np.nan_to_num(scales[j].forward(rows[:, j, None]))
        if j in scales
        else 2.0 * (rows[:, j, None] == np.argsort(column.shares)[-3:])
        for j, column in enumerate(columns)
    ]


def _selective(columns: Sequence[Column], rows: Floats, scores: dict[int, Scale]) -> list[int]:
    """The columns whose gaps lie in rows that differ, in some other column, by more than chance."""
    gaps = np.isnan(rows)
    if not len(gappy := np.flatnonzero(np.minimum(gaps.sum(axis=0), (~gaps).sum(axis=0)) >= FEWEST_ROWS)):
        return []
    features = _features(columns, rows, scores)
    seen = (~gaps).repeat([part.shape[1] for part in features], axis=1).astype(float)
    values, lacking = np.hstack(features), gaps[:, gappy].T.astype(float)
    counts = np.maximum([lacking @ seen, (1 - lacking) @ seen], 1e-9)
    means = [lacking @ values, (1 - lacking) @ values] / counts
    # The largest of so many differences is about this many standard errors by chance.
    chance = np.sqrt(2 * np.log(values.shape[1]) + 4) * np.sqrt((1 / counts).sum(axis=0))
    return [int(j) for j in gappy[(np.abs(means[0] - means[1]) - chance).max(axis=1) > _SELECTIVE]]


def _flat_directions(rows: Floats, scales: dict[int, Scale]) -> FlatDirections:
    none = FlatDirections(np.zeros((rows.shape[1], 0)), np.zeros(0), np.zeros(0))
    if len(scales) < 2:
        return none
    z = np.zeros(rows.shape)
    for j, scale in scales.items():
        z[:, j] = scale.forward(rows[:, j])
    if len(z := z[(np.abs(z) < WILD).all(axis=1)]) < len(scales) + _SPARE_ROWS:
        return none
    # A column that is nearly always one value fits any relation by accident.
    varied = np.flatnonzero((z != np.median(z, axis=0)).sum(axis=0) >= _SPARE_ROWS)
    if len(varied) < 2:
        return none
    variances, axes = np.linalg.eigh(np.cov(z[:, varied].T))
    flat = variances < _FLAT
    involved = varied[(np.square(axes[:, flat]) > np.maximum(variances[flat], 1e-13)).any(axis=1)]
    if len(involved) < 2 or len(np.unique(z[:2000], axis=0)) < len(varied) + _SPARE_ROWS // 2:
        return none
    variances, axes = np.linalg.eigh(np.cov(z[:, involved].T))
    flat = variances < _FLAT
    normals = np.zeros((rows.shape[1], flat.sum()))
    normals[involved] = axes[:, flat]
    return FlatDirections(normals, z.mean(axis=0) @ normals, np.abs(variances[flat]))


def _classes(column: Column, most: int) -> Ints:
    ranks = np.argsort(np.argsort(-np.array(column.shares), kind="stable"))
    return np.minimum(ranks, most - 1)


def _profiles(
    columns: Sequence[Column], rows: Floats, scores: dict[int, Scale], most: int
) -> dict[int, Floats]:
    """For each column of many levels, where its classes lie along the directions in which they differ most."""
    many = [j for j, column in enumerate(columns) if len(column.levels) > _MOST_COORDINATES + 1]
    if not many:
        return {}
    features = _features(columns, rows, scores)
    profiles: dict[int, Floats] = {}
    for j in many:
        seen = rows[:, j] >= 0
        classes = _classes(columns[j], most)[rows[seen, j].astype(np.intp)]
        others = np.hstack([*features[:j], *features[j + 1 :], np.zeros((len(rows), 1))])[seen]
        counts = np.bincount(classes, minlength=min(len(columns[j].levels), most))
        means = np.zeros((len(counts), others.shape[1]))
        np.add.at(means, classes, others - others.mean(axis=0))
        means *= ((counts >= FEWEST_ROWS) / (counts + 2))[:, None]
        axes = np.linalg.svd(means * np.sqrt(counts[:, None]), full_matrices=False)[2][:_MOST_COORDINATES]
        places = means @ axes.T
        profiles[j] = np.zeros((len(counts), _MOST_COORDINATES))
        profiles[j][:, : len(axes)] = places / (np.sqrt(counts @ places**2 / counts.sum()) + 1e-9)
    return profiles


def _coding(column: Column, profile: Floats | None, rng: np.random.Generator) -> Coding:
    """A few levels are the corners of a simplex with sides of 1. Many keep about that far apart."""
    if profile is not None:
        points = (profile + _SCATTER * rng.standard_normal(profile.shape)) / np.sqrt(_MOST_COORDINATES + 1)
        return Coding(_classes(column, len(points)), points)
    n = len(column.levels)
    corners = np.linalg.qr(np.eye(n) - 1 / n)[0][:, : n - 1] / np.sqrt(2) if n > 1 else np.zeros((1, 1))
    return Coding(np.arange(n), corners)
