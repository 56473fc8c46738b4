"""Rows as dots: all of them, or as many as the eye can tell apart."""

import numpy as np
from matplotlib.axes import Axes

from gaussmix._types import Floats, Ints
from gaussmix.plot._scene import Scene
from gaussmix.plot._style import look

_MOST_DOTS, _MOST_VECTOR_DOTS, _MOST_TICKS = 10_000, 1_000, 200
_CELLS = 48


def thinned(x: Floats, y: Floats, most: int) -> Ints:
    """A fixed random sample, and a row from each occupied patch of the plot, so that no outlier is lost."""
    if len(x) <= most:
        return np.arange(len(x))
    across, up = (((v - v.min()) / (np.ptp(v) or 1) * (_CELLS - 1)).astype(np.intp) for v in (x, y))
    patches, sample = across * _CELLS + up, np.random.default_rng(0).choice(len(x), most, replace=False)
    witnesses = np.full(_CELLS**2, -1)
    witnesses[patches] = np.arange(len(x))
    witnesses[patches[sample]] = -1
    return np.union1d(sample, witnesses[witnesses >= 0])


def draw_points(ax: Axes, scene: Scene, colour: str | None = None, scale: float = 1.0) -> None:
    """Dots in one colour, or else by component. A row that lacks one of the two cells is a tick on the other's axis."""
    x, y = scene.rows.T
    has_x, has_y = ~np.isnan(x), ~np.isnan(y)
    whole = np.flatnonzero(has_x & has_y)
    dots = whole[thinned(x[whole], y[whole], int(_MOST_DOTS * scale**2))]
    ticks = [np.flatnonzero(only) for only in (has_x & ~has_y, has_y & ~has_x)]
    on_x, on_y = (rows[:: 1 + len(rows) // _MOST_TICKS] for rows in ticks)
    crowding = max(len(dots) / 300, 1)
    dot = {
        "markersize": scale * max(4 * crowding**-0.25, 1.8),
        "markeredgewidth": 0,
        "alpha": max(0.75 * crowding**-0.2, 0.35),
        "rasterized": len(dots) > _MOST_VECTOR_DOTS * scale**2,
    }
    tick = {"markersize": 6 * scale, "markeredgewidth": 0.7, "alpha": 0.7}
    labels = np.zeros_like(scene.labels) if colour else scene.labels
    for c in np.unique(labels[np.concatenate([dots, on_x, on_y])]).tolist():
        shared = {"color": colour or look(c).colour, "linestyle": "none", "zorder": 1.5}
        own, own_x, own_y = (rows[labels[rows] == c] for rows in (dots, on_x, on_y))
        ax.plot(x[own], y[own], marker=look(c).marker, **dot, **shared)  # type: ignore[arg-type]
        if len(own_x):
            ax.plot(x[own_x], 0 * own_x, marker=2, transform=ax.get_xaxis_transform(), **tick, **shared)  # type: ignore[arg-type]
        if len(own_y):
            ax.plot(0 * own_y, y[own_y], marker=1, transform=ax.get_yaxis_transform(), **tick, **shared)  # type: ignore[arg-type]
