"""Components as ellipses, over rows coloured by component."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon

from gaussmix.models.display import noun
from gaussmix.plot._points import draw_points
from gaussmix.plot._scene import Columns, Model, Scene, levels_of, scene_of
from gaussmix.plot._style import (
    GREY,
    INK,
    MOST_IN_LEGEND,
    Canvas,
    add_legend,
    axes_for,
    look,
    name_axes,
    percent,
)

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

_ANGLES = np.linspace(0, 2 * np.pi, 180, endpoint=False)
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
# The outline of a cluster of several components is found on a grid of this side, at a height that these draws give.
_GRID, _DRAWS = 200, 10_000


def clusters(
    model: Model,
    data: Any = None,
    columns: Columns = None,
    *,
    probability: ArrayLike = 0.95,
    ax: Canvas = None,
) -> Axes:
    """An ellipse for each component, over the rows, each coloured by its most probable component.

    A cluster of several components gets one outline, around its densest part.

    Args:
        columns: (x, y); by default the first two.
        probability: The share of its component that an ellipse holds. Give several for nested ellipses.

    >>> import gaussmix as gx
    >>> from matplotlib.figure import Figure
    >>> model = gx.Mixture([0.5, 0.5], [[0, 0], [4, 4]], [np.eye(2)] * 2)
    >>> len(clusters(model, model.sample(300, seed=0), probability=[0.5, 0.95], ax=Figure()).patches)
    4
    """
    scene, levels = scene_of(model, data, columns, "clusters", 2), levels_of(probability)
    ax = axes_for(ax)
    draw_clusters(ax, scene, levels)
    name_axes(ax, *scene.titles)
    add_legend(ax, cluster_entries(scene, levels, MOST_IN_LEGEND))
    return ax


def draw_clusters(ax: Axes, scene: Scene, levels: Sequence[float], scale: float = 1.0) -> None:
    draw_points(ax, scene, scale=scale)
    for c in scene.clusters if scene.model._parts.joins else ():
        _outline(ax, scene.alone(c), c, levels, scale)
    for c in () if scene.model._parts.joins else scene.present:
        component, (colour, marker, dashes) = scene.model[c], look(c)
        for level in levels:
            # Through the Cholesky factor, since axes and an angle lose their digits in columns of unlike units.
            outline = component.mean + scene.radius_holding(c, level) * _CIRCLE @ component.cholesky.T
            style = {"edgecolor": colour, "facecolor": to_rgba(colour, 0.07), "linestyle": dashes}
            ax.add_patch(Polygon(scene.placed(outline), linewidth=1.3 * scale, zorder=2, **style))  # type: ignore[arg-type]
        x, y = scene.placed(component.mean[None])[0]
        ax.plot(x, y, marker=marker, color=colour, mec=INK, mew=0.9 * scale, markersize=7 * scale, zorder=3)
        if len(scene.present) > MOST_IN_LEGEND and scale == 1:
            box = {"boxstyle": "round,pad=0.1", "color": "white", "alpha": 0.7, "linewidth": 0}
            ax.annotate(
                str(c), (x, y), (5, 4), textcoords="offset points", color=INK, size="x-small", bbox=box
            )
    ax.autoscale_view()


def _outline(ax: Axes, scene: Scene, cluster: int, levels: Sequence[float], scale: float) -> None:
    model, style = scene.robust or scene.model, look(cluster)
    draws = model.sample(_DRAWS, seed=0)
    floors = np.quantile(logs := model.logpdf(draws), 1 - np.array(levels))
    inside = draws[logs >= floors[0]]
    margin = np.ptp(inside, axis=0) / 10
    x, y = np.linspace(inside.min(axis=0) - margin, inside.max(axis=0) + margin, _GRID).T
    heights = model.logpdf(np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)).reshape(_GRID, _GRID)
    lines: dict[str, Any] = {"colors": style.colour, "linestyles": style.dashes, "linewidths": 1.3 * scale}
    drawn = ax.contour(scene.back(0, x), scene.back(1, y), heights, np.unique(floors), zorder=2, **lines)
    del drawn.sticky_edges.x[:], drawn.sticky_edges.y[:]


def cluster_entries(scene: Scene, levels: Sequence[float], most: int) -> dict[str, Artist]:
    entries: dict[str, Artist] = {
        f"{noun(scene.model._parts)} {c}" if c >= 0 else "noise": Line2D(
            [], [], color=look(c).colour, marker=look(c).marker, linestyle="none", ms=5
        )
        for c in (scene.clusters if 1 < len(scene.clusters) <= most else [])
        + [-1] * bool((scene.labels < 0).any())
    }
    held, shape = (
        ", ".join(map(percent, reversed(levels))),
        "region" if any(scene.transforms) or scene.model._parts.joins else "ellipse",
    )
    return entries | {f"{held} {shape}{'s' * (len(levels) > 1)}": Line2D([], [], color=GREY, linewidth=1.3)}
