"""One column's density."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from gaussmix._types import Floats
from gaussmix.models.display import noun
from gaussmix.plot._grids import bin_edges, curve_points
from gaussmix.plot._profiles import profiles
from gaussmix.plot._scene import Columns, Model, Scene, mixture_of, scene_of
from gaussmix.plot._style import INK, MOST_IN_LEGEND, PALE, Canvas, add_legend, axes_for, look, name_axes

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


def density(
    model: Model,
    data: Any = None,
    columns: Columns = None,
    *,
    bins: int | str | ArrayLike | None = None,
    ax: Canvas = None,
) -> Axes:
    """One column's density and its weighted components, over a histogram of the data.

    Args:
        columns: The column; by default the first numeric one. A categorical one is drawn by :func:`profiles`.
        bins: As for :func:`numpy.histogram`. By default they suit the components' widths.

    >>> import gaussmix as gx
    >>> from matplotlib.figure import Figure
    >>> model = gx.Mixture([0.3, 0.7], [0, 4], [1, 1], names=["x"])
    >>> density(model, model.sample(500, seed=0), ax=Figure()).get_ylabel()
    'density'
    """
    mixture = mixture_of(model, "density")
    chosen = mixture._schema.positions(mixture._schema.numeric[:1] or 0 if columns is None else columns)
    if len(chosen) == 1 and chosen[0] in mixture._levels:
        return profiles(model, data, chosen, ax=ax)
    scene = scene_of(model, data, columns, "density", 1)
    bars = histogram(scene, bins)
    ax = axes_for(ax)
    entries = draw_density(ax, scene, bars)
    name_axes(ax, scene.titles[0], "density")
    add_legend(ax, entries if len(entries) > 1 else {})
    return ax


def histogram(scene: Scene, bins: Any = None) -> tuple[Floats, Floats] | None:
    """The heights and edges of the bars, as a density of all observed cells."""
    values = scene.values(0)
    if not len(values):
        return None
    if bins is None:
        means, sds = scene.means_and_sds(0)
        if scene.transforms[0]:
            means, sds = scene.back(0, means), scene.back(0, means + sds / 2) - scene.back(0, means - sds / 2)
        bins = bin_edges(values, scene.model.weights[scene.present], means, sds)
    try:
        counts, edges = np.histogram(values, bins)
    except (TypeError, ValueError) as error:
        raise ValueError(f"bins must be a count, a rule's name or ascending edges: {error}") from None
    return counts / len(values) / np.diff(edges), edges


def curve(scene: Scene) -> Floats:
    box = None if scene.robust is None else scene.robust.noise_box
    ends = np.array([*scene.span(0), *(() if box is None else box[:, 0])])
    return scene.back(0, curve_points((ends.min(), ends.max()), *scene.means_and_sds(0)))


def draw_density(
    ax: Axes, scene: Scene, bars: tuple[Floats, Floats] | None, *, sideways: bool = False, scale: float = 1.0
) -> dict[str, Artist]:
    """Draw, and return the entries for a legend. ``sideways`` turns the plot, and leaves the components out."""
    model, x = scene.in_units, curve(scene)
    entries: dict[str, Artist] = {}

    def line(heights: Floats, **style: Any) -> Artist:
        drawn = ax.plot(*((heights, x) if sideways else (x, heights)), **style)[0]
        (drawn.sticky_edges.x if sideways else drawn.sticky_edges.y).append(0)
        return drawn

    if bars is not None:
        orientation: Any = "horizontal" if sideways else "vertical"
        entries["data"] = ax.stairs(*bars, fill=True, color=PALE, linewidth=0, orientation=orientation)
    entries["model"] = line(model.pdf(x), color=INK, linewidth=1.9 * scale)
    for c in scene.clusters if len(scene.clusters) > 1 and not sideways else ():
        colour, _, dashes = look(c)
        members = np.flatnonzero(model.clusters == c).tolist()
        heights = model.weights[members] @ [model[j].pdf(x) for j in members]
        # Far tails would pile up along the axis, in the last component's colour.
        heights[heights < 1e-3 * heights.max()] = np.nan
        drawn = line(heights, color=colour, linestyle=dashes, linewidth=1.2 * scale)
        if len(scene.clusters) <= MOST_IN_LEGEND:
            entries[f"{noun(model._parts)} {c}"] = drawn
        elif scale == 1:
            peak = x[np.nanargmax(heights)], np.nanmax(heights)
            ax.annotate(
                str(c), peak, (0, 2), textcoords="offset points", ha="center", color=colour, size="x-small"
            )
    if scene.robust and (noise := scene.robust._noise) and not sideways:
        slopes = np.exp(transform.log_jacobian(x)) if (transform := scene.transforms[0]) else np.ones(len(x))
        level = slopes * scene.robust.noise_weight / noise.widths[0]
        entries["noise"] = line(
            level, color=look(-1).colour, linestyle=look(-1).dashes, linewidth=1.2 * scale
        )
    return entries
