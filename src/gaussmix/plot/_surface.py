"""The density in two columns as a surface."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from gaussmix._types import Floats
from gaussmix.plot._grids import refined
from gaussmix.plot._scene import Columns, Model, Scene, scene_of
from gaussmix.plot._style import Canvas, axes_for, name_axes

_EVEN_POINTS, _RIDGE_POINTS = 50, 60


def surface(model: Model, columns: Columns = None, *, ax: Canvas = None) -> Axes:
    """The density in two columns as a 3-D surface.

    Args:
        columns: (x, y); by default the first two.
        ax: Axes made with ``projection="3d"``, or a Figure.

    >>> import gaussmix as gx
    >>> from matplotlib.figure import Figure
    >>> surface(gx.Gaussian([0, 0], [[1, 0.5], [0.5, 1]]), ax=Figure()).get_zlabel()
    'density'
    """
    scene = scene_of(model, None, columns, "surface", 2)
    x, y = (scene.back(j, z) for j, z in enumerate(_mesh(scene)))
    heights = scene.in_units.pdf(np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)
    space: Any = axes_for(ax, "3d", (5.6, 4.6))
    space.plot_surface(
        x, y, heights, rstride=1, cstride=1, cmap="viridis", linewidth=0, antialiased=False, rasterized=True
    )
    name_axes(space, *scene.titles, width=30)
    space.set_zlabel("density")
    for axis in (space.xaxis, space.yaxis, space.zaxis):
        # Ticks are written in full, since in 3-D an offset or an exponent lands on the label.
        axis.set_major_formatter("{x:.12g}")
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        letters = max(len(f"{tick:.12g}") for tick in axis.get_majorticklocs())
        axis.set_tick_params(labelsize="small", pad=letters)
        axis.labelpad = 1.8 * letters
    # Layout engines do not count the labels of 3-D Axes, so the box leaves room for them.
    space.set_box_aspect((4, 4, 2.6), zoom=0.88)
    drawn: Axes = space
    return drawn


def _mesh(scene: Scene) -> tuple[Floats, Floats]:
    """Lines of constant x, on which points gather about each component's ridge, however thin and slanted."""
    means, sds = scene.means_and_sds(0)
    each = max(2, _RIDGE_POINTS // len(means))
    x = refined(np.linspace(*scene.span(0), _EVEN_POINTS), means, sds, sds * min(max(4 / each, 0.15), 0.4))
    span = scene.span(1)
    y = [np.broadcast_to(np.linspace(*span, _EVEN_POINTS), (len(x), _EVEN_POINTS))]
    across = np.linspace(-4, 4, 2 * min(each, 24) + 1)
    for c in scene.present:
        ridge = scene.model[c].conditional(0)
        y.append(ridge.mean(x) + np.sqrt(ridge.cov(x[:1]).item()) * across)
    ordered = np.sort(np.hstack(y).clip(*span), axis=1)
    return np.broadcast_to(x[:, None], ordered.shape), ordered
