"""Components as ellipses, over rows coloured by component: in two columns, or in every pair."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon
from numpy.typing import ArrayLike, NDArray

from gaussmix.models.display import noun
from gaussmix.plot._density import draw_density, histogram
from gaussmix.plot._scene import Columns, Model, Scene, draw_points, levels_of, scene_of
from gaussmix.plot._style import (
    GREY,
    INK,
    MOST_IN_LEGEND,
    Canvas,
    add_legend,
    axes_for,
    grid_for,
    look,
    markers,
    name_axes,
    percent,
)

_ANGLES = np.linspace(0, 2 * np.pi, 180, endpoint=False)
_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)])
# The outline of a cluster of several components is found on a grid of this side, at a height that these draws give.
_GRID, _DRAWS = 200, 10_000
_MOST_COLUMNS = 12
# The size of marks in a small panel, and the length of a line of its label.
_SCALE, _LABEL_WIDTH = 0.7, 20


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
    add_legend(ax, _legend_entries(scene, levels, MOST_IN_LEGEND))
    return ax


def draw_clusters(ax: Axes, scene: Scene, levels: Sequence[float], scale: float = 1.0) -> None:
    draw_points(ax, scene.rows, scene.labels, scale=scale)
    (_draw_outlines if scene.model._parts.joins else _draw_ellipses)(ax, scene, levels, scale)
    ax.autoscale_view()


def _draw_ellipses(ax: Axes, scene: Scene, levels: Sequence[float], scale: float) -> None:
    for c in scene.present:
        component, (colour, marker, dashes) = scene.model._base[c], look(c)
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


def _draw_outlines(ax: Axes, scene: Scene, levels: Sequence[float], scale: float) -> None:
    for c in scene.clusters:
        model = scene.among(scene.model.clusters == c).model.gaussians._with(noise=None)
        draws = model.sample(_DRAWS, seed=0)
        floors = np.quantile(logs := model.logpdf(draws), 1 - np.array(levels))
        inside = draws[logs >= floors[0]]
        margin = np.ptp(inside, axis=0) / 10
        x, y = np.linspace(inside.min(axis=0) - margin, inside.max(axis=0) + margin, _GRID).T
        heights = model.logpdf(np.stack(np.meshgrid(x, y), axis=-1).reshape(-1, 2)).reshape(_GRID, _GRID)
        style: Any = {"colors": look(c).colour, "linestyles": look(c).dashes, "linewidths": 1.3 * scale}
        drawn = ax.contour(scene.back(0, x), scene.back(1, y), heights, np.unique(floors), zorder=2, **style)
        del drawn.sticky_edges.x[:], drawn.sticky_edges.y[:]


def _legend_entries(scene: Scene, levels: Sequence[float], most: int) -> dict[str, Artist]:
    parts, listed = scene.model._parts, scene.clusters if 1 < len(scene.clusters) <= most else []
    entries = markers(listed + [-1] * bool((scene.labels < 0).any()), noun(parts))
    held = ", ".join(map(percent, reversed(levels)))
    shape = "region" if any(scene.transforms) or parts.joins else "ellipse"
    return entries | {f"{held} {shape}{'s' * (len(levels) > 1)}": Line2D([], [], color=GREY, linewidth=1.3)}


def pairs(
    model: Model, data: Any = None, columns: Columns = None, *, probability: ArrayLike = 0.95, ax: Any = None
) -> NDArray[Any]:
    """Every pair of m columns as in :func:`clusters`, below a diagonal of densities: an (m, m) array of Axes.

    Args:
        columns: Up to 12; by default all.
        probability: The share of its component that an ellipse holds.
        ax: An (m, m) array of Axes, or a Figure.

    >>> import gaussmix as gx
    >>> from matplotlib.figure import Figure
    >>> pairs(gx.Gaussian([0, 0, 0], np.eye(3)), ax=Figure()).shape
    (3, 3)
    """
    scene, levels = scene_of(model, data, columns, "pairs", None), levels_of(probability)
    m = len(scene.titles)
    if m > _MOST_COLUMNS:
        raise ValueError(
            f"pairs shows at most {_MOST_COLUMNS} columns, not {m}. Choose some with columns=[...]."
        )
    grid = draw_pairs(ax, scene, levels)
    if m > 1:
        entries = _legend_entries(scene, levels, 5 * m)
        add_legend(grid[0, -1], entries, loc="upper right", ncols=1 + len(entries) // 12)
        grid[0, -1].get_legend().set_in_layout(False)
    return grid


def draw_pairs(ax: Any, scene: Scene, levels: Sequence[float]) -> NDArray[Any]:
    m = len(scene.titles)
    side = max(1.7 * m + 0.6, 4.6)
    grid: NDArray[Any] = grid_for(ax, (m, m), (side, side))
    for (i, j), panel in np.ndenumerate(grid):
        if j > i:
            panel.set_axis_off()
            continue
        if j < i:
            panel.sharex(grid[j, j])
            if j:
                panel.sharey(grid[i, 0])
            draw_clusters(panel, scene.only(j, i), levels, _SCALE)
        else:
            line = scene.only(j)
            draw_density(panel, line, histogram(line), scale=_SCALE)
            panel.set_yticks([])
        x = scene.titles[j] if i == m - 1 else None
        y = None if j else scene.titles[i] if i else "density"
        name_axes(panel, x, y, width=_LABEL_WIDTH)
        panel.tick_params(labelbottom=x is not None, labelleft=y is not None, labelsize="small")
        for axis, title in ((panel.xaxis, x), (panel.yaxis, y)):
            axis.get_offset_text().set(visible=title is not None, size="x-small")
    return grid
