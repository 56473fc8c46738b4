"""The caller's model, data and columns, checked and cut down to what a plot shows."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from gaussmix._types import Column, Floats, Ints
from gaussmix.distributions import Gaussian, Mixture, checks
from gaussmix.distributions.display import counted
from gaussmix.distributions.mixture import as_mixture
from gaussmix.fitting.result import Fit
from gaussmix.tables import column_names, matched, positions

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Model: TypeAlias = Gaussian | Mixture | Fit
Columns: TypeAlias = Column | Iterable[Column] | None

# Without data, an axis reaches this many standard deviations beyond each mean.
_REACH = 3.5


class Scene(NamedTuple):
    """The model's marginal in the plotted columns, their titles, their (n, columns) values, and each row's label."""

    model: Mixture
    titles: list[str]
    rows: Floats
    labels: Ints

    def only(self, *columns: int) -> Scene:
        kept = list(columns)
        return Scene(
            self.model.marginal(kept), [self.titles[j] for j in kept], self.rows[:, kept], self.labels
        )

    @property
    def present(self) -> list[int]:
        """The components that have weight."""
        return [c for c, weight in enumerate(self.model.weights) if weight > 0]

    def values(self, column: int) -> Floats:
        """A column's observed cells."""
        values: Floats = self.rows[:, column][~np.isnan(self.rows[:, column])]
        return values

    def means_and_sds(self, column: int) -> tuple[Floats, Floats]:
        line = self.model.marginal(column)
        return line.means[self.present, 0], np.sqrt(line.covs[self.present, 0, 0])

    def span(self, column: int, reach: float = _REACH) -> tuple[float, float]:
        """The range of a column that holds the data and every component."""
        means, sds = self.means_and_sds(column)
        values = self.values(column)
        low, high = (means - reach * sds).min(), (means + reach * sds).max()
        return float(values.min(initial=low)), float(values.max(initial=high))


def scene_of(model: Model, data: Any, columns: Columns, plot: str, count: int | None) -> Scene:
    """``count`` is the number of columns that the plot takes, or None for any."""
    mixture = _mixture(model, plot)
    names, d = mixture.names, mixture.means.shape[1]
    if d < (count or 1):
        raise ValueError(f"{plot} needs {count} columns, and the model has {d}. Use plot.density.")
    chosen = positions(range(count or d) if columns is None else columns, names, d)
    if count and len(chosen) != count:
        raise ValueError(f"{plot} shows {counted(count, 'column')}, and columns lists {len(chosen)}.")
    shown, titles = mixture.marginal(chosen), [names[j] if names else f"column {j}" for j in chosen]
    if data is None:
        return Scene(shown, titles, np.empty((0, len(chosen))), np.empty(0, np.intp))
    # A row's colour draws on every column that the data has, and not only on those in the picture.
    known = _known_columns(data, mixture, chosen)
    judge = mixture if len(known) == d else mixture.marginal(known)
    rows = np.asarray(matched(data, judge.names, len(known)))
    values = np.array(rows[:, [known.index(j) for j in chosen]], np.float64, order="F")
    return Scene(shown, titles, values, judge.predict(rows))


def _mixture(model: Model, plot: str) -> Mixture:
    if isinstance(model, Fit):
        return model.model
    if not isinstance(model, Gaussian | Mixture):
        raise ValueError(
            f"{plot} takes a Gaussian, a Mixture or a Fit first, not {type(model).__name__}. "
            "The data comes second, and a Selection's fit is its .best."
        )
    return as_mixture(model)


def _known_columns(data: Any, model: Mixture, chosen: list[int]) -> list[int]:
    """A frame may lack the columns that are not plotted."""
    labels = set(column_names(data) or ())
    if model.names is None or not labels.intersection(model.names):
        return list(range(model.means.shape[1]))
    return [j for j, name in enumerate(model.names) if name in labels or j in chosen]


def levels_of(probability: ArrayLike) -> Sequence[float]:
    """One probability or several, the largest first."""
    levels = np.unique(checks.finite(probability, "probability"))
    if not len(levels) or levels[0] <= 0 or levels[-1] >= 1:
        raise ValueError(f"probability must be above 0 and below 1, not {probability!r}. For 95%, give 0.95.")
    return [float(level) for level in levels[::-1]]
