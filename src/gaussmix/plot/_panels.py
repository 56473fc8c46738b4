"""Figures of several panels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.artist import Artist

from gaussmix.models import checks
from gaussmix.models.display import mean_and_sd
from gaussmix.plot._clusters import cluster_entries, draw_clusters
from gaussmix.plot._contours import LEVELS, draw_contours
from gaussmix.plot._density import curve, draw_density, histogram
from gaussmix.plot._scene import Columns, Model, Scene, levels_of, scene_of
from gaussmix.plot._style import add_legend, grid_for, look, name_axes, plain

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, NDArray

_MOST_COLUMNS = 12
# The size of marks in a small panel, and the length of a line of its label.
_SCALE, _LABEL_WIDTH = 0.7, 20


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
        entries = cluster_entries(scene, levels, 5 * m)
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
        _label_outer(
            panel, scene.titles[j] if i == m - 1 else None, None if j else scene.titles[i] if i else "density"
        )
    return grid


def _label_outer(panel: Any, x: str | None, y: str | None) -> None:
    name_axes(panel, x, y, width=_LABEL_WIDTH)
    panel.tick_params(labelbottom=x is not None, labelleft=y is not None, labelsize="small")
    for axis, title in ((panel.xaxis, x), (panel.yaxis, y)):
        axis.get_offset_text().set(visible=title is not None, size="x-small")


def conditioning(
    model: Model, data: Any = None, columns: Columns = None, *, at: ArrayLike | None = None, ax: Any = None
) -> NDArray[Any]:
    """The joint density of x and y, the marginal of y, and y given x: an array of three Axes that share y.

    Args:
        columns: (x, y); by default the first two. Other columns are marginalised out.
        at: The value of x to cut at, or several; by default its median.
        ax: Three Axes, or a Figure.

    >>> import gaussmix as gx
    >>> from matplotlib.figure import Figure
    >>> model = gx.Gaussian([0, 0], [[1, 0.5], [0.5, 1]], names=["x", "y"])
    >>> [panel.get_title() for panel in conditioning(model, at=[-1, 2], ax=Figure())]
    ['joint', 'marginal', 'given x']
    """
    scene = scene_of(model, data, columns, "conditioning", 2)
    cuts = (
        checks.finite(scene.in_units.marginal(0).quantile(0.5) if at is None else at, "at").ravel().tolist()
    )
    if not cuts:
        raise ValueError("at is empty. Give a value of x to cut at.")
    response, narrowest = scene.only(1), scene.means_and_sds(0)[1].min()
    models: list[Any] = [scene.in_units.condition({0: x}) for x in cuts]
    slices = [response.showing(cut)._replace(rows=response.rows[:0]) for cut in models]
    grid: NDArray[Any] = grid_for(ax, (3,), (8.0, 3.8), width_ratios=[2.6, 1, 1], sharey=True)
    joint, marginal, given = grid
    add_legend(joint, draw_contours(joint, scene, levels_of(LEVELS)))
    draw_density(marginal, response, histogram(response), sideways=True)
    entries: dict[str, Artist] = {}
    for place, (x, cut) in enumerate(zip(cuts, slices, strict=True)):
        style = {"color": look(place + 1).colour, "linestyle": ("-", "--", "-.")[place % 3]}
        joint.axvline(x, linewidth=1.2, **style)
        y = curve(_visible(cut))
        label = f"{x:.4g}" if scene.transforms[0] else mean_and_sd(x, narrowest).partition(" ±")[0]
        entries[label] = given.plot(cut.in_units.pdf(y), y, linewidth=1.7, **style)[0]
    add_legend(given, entries)
    name_axes(joint, *scene.titles)
    for panel, title in zip(grid, ["joint", "marginal", f"given {scene.titles[0]}"], strict=True):
        text, properties = plain(title, 24)
        panel.set_title(text, size="medium", **properties)
    for panel in (marginal, given):
        panel.set_xlabel("density")
        panel.set_xlim(left=0)
        panel.set_xticks([])
        if panel is not joint and joint not in panel.get_shared_y_axes().get_siblings(panel):
            panel.sharey(joint)
    joint.autoscale_view()
    return grid


def _visible(cut: Scene) -> Scene:
    """Without the components that are too light to see, whose extrapolated means would stretch the axis."""
    model = cut.model
    weights = np.where(model.weights > 1e-4, model.weights, 0)
    return cut._replace(model=model._of(weights / weights.sum(), model.means, model._covariances, None))
