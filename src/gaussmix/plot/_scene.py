"""The caller's model, data and columns, checked and cut down to what a plot shows, and its rows as dots."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from gaussmix._types import ColumnKey, Floats, Ints, Mask
from gaussmix.data import column_names, positions
from gaussmix.errors import column_label
from gaussmix.inference.record import FitRecord
from gaussmix.models import Distribution, MixtureModel, checks
from gaussmix.models.display import counted
from gaussmix.models.gates import Constant
from gaussmix.models.mixture import as_mixture, assembled
from gaussmix.models.transforms import BoxCox, Transform
from gaussmix.plot._style import look

Model: TypeAlias = Distribution | FitRecord
Columns: TypeAlias = ColumnKey | Iterable[ColumnKey] | None

# Without data, an axis reaches this many standard deviations beyond each mean.
_REACH = 3.5
_MOST_DOTS, _MOST_VECTOR_DOTS, MOST_TICKS = 10_000, 1_000, 200
# A thinned scatter keeps a row from each occupied patch, of so many a side.
_PATCHES = 48


class Scene(NamedTuple):
    """What a plot shows. Shapes are worked out on the Gaussian scale, and drawn in the user's units.

    Attributes:
        model: The marginal of the plotted columns.
        rows: (n, columns), in the user's units.
        labels: Each row's cluster, or −1 for noise.
    """

    model: MixtureModel
    titles: list[str]
    rows: Floats
    labels: Ints

    @property
    def transforms(self) -> list[Transform | None]:
        return self.model._parts.transforms

    @property
    def present(self) -> list[int]:
        """The components that have weight, however little the noise leaves them."""
        return np.flatnonzero(self.model._parts.gate.weights).tolist()

    @property
    def clusters(self) -> list[int]:
        """Those that have weight."""
        return sorted(set(self.model.clusters[self.present].tolist()))

    def only(self, *columns: int) -> Scene:
        titles = [self.titles[j] for j in columns]
        return Scene(self.model.marginal(columns), titles, self.rows[:, columns], self.labels)

    def among(self, components: Mask) -> Scene:
        """Without the other components."""
        weights = self.model._parts.gate.weights * components
        return self._replace(model=self.model._with(gate=Constant.of(weights / weights.sum())))

    def radius(self, component: int, fall: float) -> float:
        """The distance, in scales, at which a component's log density in two columns has fallen by so much."""
        dof = self.model.dof[component]
        return math.sqrt(2 * fall if dof == math.inf else dof * math.expm1(2 * fall / (dof + 2)))

    def radius_holding(self, component: int, probability: float) -> float:
        """In two columns, the mass beyond a distance is the density's fall to the power ν / (ν + 2)."""
        return self.radius(component, -math.log1p(-probability) * (1 + 2 / self.model.dof[component]))

    def back(self, column: int, z: Floats) -> Floats:
        return z if (transform := self.transforms[column]) is None else transform.inverse(z)

    def placed(self, points: Floats) -> Floats:
        """(n, columns) points of the Gaussian scale, in the user's units."""
        return np.column_stack([self.back(j, z) for j, z in enumerate(points.T)])

    def values(self, column: int) -> Floats:
        """A column's observed cells."""
        values: Floats = self.rows[:, column][~np.isnan(self.rows[:, column])]
        return values

    def data_span(self, column: int) -> Floats:
        """The least and the greatest observed cell on the Gaussian scale, or nothing."""
        values, transform = self.values(column), self.transforms[column]
        ends = np.array([values.min(), values.max()]) if len(values) else values
        return ends if transform is None else transform.forward(ends)

    def means_and_sds(self, column: int) -> tuple[Floats, Floats]:
        """Of the components that have weight, on the Gaussian scale. A t gives its centre and scale."""
        line = self.model._parts.whole.line(column)
        return line.means[self.present, 0], line.scales[self.present, 0]

    def span(self, column: int, reach: float = _REACH) -> tuple[float, float]:
        """The range of the Gaussian scale that holds the data and every component."""
        means, sds = self.means_and_sds(column)
        ends, transform = self.data_span(column), self.transforms[column]
        low, high = (means - reach * sds).min(), (means + reach * sds).max()
        if transform is not None:
            # A stretched tail would squeeze all else into a corner, and a squeezed one may pile up at a bound.
            left, right = transform.inverse(np.array([(means - 2 * sds).min(), (means + 2 * sds).max()]))
            limits = transform.inside(np.array([1.5 * left - 0.5 * right, 1.5 * right - 0.5 * left]))
            if isinstance(transform, BoxCox) and transform._knots[0] < right:
                limits[0] = max(limits[0], transform._knots[0])
            least, most = transform.forward(limits)
            low, high = max(low, least), min(high, most)
        return float(ends.min(initial=low)), float(ends.max(initial=high))


def scene_of(model: Model, data: Any, columns: Columns, plot: str, count: int | None) -> Scene:
    """``count`` is the number of columns that the plot takes, or None for any."""
    mixture = mixture_of(model, plot)
    names, d = mixture.names, mixture._d
    numeric = mixture._schema.numeric
    if mixture._parts.numbers.slopes:
        raise ValueError(
            f"{plot} takes no model with predictors. Use plot.lines, or give them to condition first."
        )
    if len(numeric) < (count or 1):
        needs = counted(count or 1, "numeric column" if mixture.levels else "column")
        other = "density" if numeric else "profiles"
        raise ValueError(f"{plot} needs {needs}, and the model has {len(numeric)}. Use plot.{other}.")
    chosen = positions(numeric[:count] if columns is None else columns, names, d)
    if count and len(chosen) != count:
        raise ValueError(f"{plot} shows {counted(count, 'column')}, and columns lists {len(chosen)}.")
    if categorical := [j for j in chosen if j not in numeric]:
        label = column_label(categorical[0], names)
        raise ValueError(
            f"{plot} shows numeric columns, and {label} is categorical. Use plot.profiles for it."
        )
    shown = assembled(mixture._parts.marginal(chosen).averaged())
    scene = Scene(
        shown,
        [names[j] if names else f"column {j}" for j in chosen],
        np.empty((0, len(chosen))),
        np.empty(0, np.intp),
    )
    if data is None:
        return scene
    # A row's colour draws on every column that the data has, and not only on those in the picture.
    known = _known_columns(data, mixture, chosen)
    judge = mixture if len(known) == d else mixture.marginal(known)
    rows = judge._parts.read(data, on_host=True)
    values = np.array(rows.values[:, [known.index(j) for j in chosen]], np.float64, order="F")
    return scene._replace(rows=values, labels=judge._parts.score(rows, labels=True).labels)


def mixture_of(model: Model, plot: str) -> MixtureModel:
    if isinstance(model, FitRecord):
        return model.model
    if not isinstance(model, Distribution):
        raise ValueError(
            f"{plot} takes a Gaussian, a Mixture or a Fit first, not {type(model).__name__}. "
            "The data comes second, and a Selection's fit is its .best."
        )
    mixture: MixtureModel = as_mixture(model)
    return mixture


def _known_columns(data: Any, model: MixtureModel, chosen: list[int]) -> list[int]:
    """A frame may lack the columns that are not plotted."""
    labels = set(column_names(data) or ())
    if model.names is None or not labels.intersection(model.names):
        return list(range(model._d))
    return [j for j, name in enumerate(model.names) if name in labels or j in chosen]


def levels_of(probability: ArrayLike) -> Sequence[float]:
    """One probability or several, the largest first."""
    levels = np.unique(checks.vector(probability, "probability")).tolist()
    return [checks.coverage(level, "probability") for level in levels[::-1]]


def _thinned(x: Floats, y: Floats, most: int) -> Ints:
    """A fixed random sample, and a row from each occupied patch of the plot, so that no outlier is lost."""
    if len(x) <= most:
        return np.arange(len(x))
    across, up = (((v - v.min()) / (np.ptp(v) or 1) * (_PATCHES - 1)).astype(np.intp) for v in (x, y))
    patches, sample = across * _PATCHES + up, np.random.default_rng(0).choice(len(x), most, replace=False)
    kept = np.full(_PATCHES**2, -1)
    kept[patches] = np.arange(len(x))
    kept[patches[sample]] = -1
    return np.union1d(sample, kept[kept >= 0])


def draw_points(
    ax: Axes, points: Floats, labels: Ints, colour: str | None = None, scale: float = 1.0
) -> None:
    """Dots in one colour, or else by component. A row that lacks one of the two cells is a tick on the other's axis."""
    x, y = points.T
    has_x, has_y = ~np.isnan(x), ~np.isnan(y)
    whole = np.flatnonzero(has_x & has_y)
    dots = whole[_thinned(x[whole], y[whole], int(_MOST_DOTS * scale**2))]
    ticks = [np.flatnonzero(only) for only in (has_x & ~has_y, has_y & ~has_x)]
    on_x, on_y = (rows[:: 1 + len(rows) // MOST_TICKS] for rows in ticks)
    crowding = max(len(dots) / 300, 1)
    dot = {
        "markersize": scale * max(4 * crowding**-0.25, 1.8),
        "markeredgewidth": 0,
        "alpha": max(0.75 * crowding**-0.2, 0.35),
        "rasterized": len(dots) > _MOST_VECTOR_DOTS * scale**2,
    }
    tick = {"markersize": 6 * scale, "markeredgewidth": 0.7, "alpha": 0.7}
    labels = np.zeros_like(labels) if colour else labels
    for c in np.unique(labels[np.concatenate([dots, on_x, on_y])]).tolist():
        shared = {"color": colour or look(c).colour, "linestyle": "none", "zorder": 1.5}
        own, own_x, own_y = (rows[labels[rows] == c] for rows in (dots, on_x, on_y))
        ax.plot(x[own], y[own], marker=look(c).marker, **dot, **shared)  # type: ignore[arg-type]
        if len(own_x):
            ax.plot(x[own_x], 0 * own_x, marker=2, transform=ax.get_xaxis_transform(), **tick, **shared)  # type: ignore[arg-type]
        if len(own_y):
            ax.plot(0 * own_y, y[own_y], marker=1, transform=ax.get_yaxis_transform(), **tick, **shared)  # type: ignore[arg-type]
