"""The density in two columns as a surface."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from gaussmix._types import Floats
from gaussmix.plot._grids import refined
from gaussmix.plot._scene import Columns, Model, Scene, scene_of
from gaussmix.plot._style import Canvas, axes_for, name_axes

_LEAST_LINES, _MOST_LINES = 70, 160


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
    x, y = np.meshgrid(_mesh_lines(scene, 0), _mesh_lines(scene, 1))
    heights = scene.model.pdf(np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)
    space: Any = axes_for(ax, "3d", (5.6, 4.6))
    space.plot_surface(
        x, y, heights, rstride=1, cstride=1, cmap="viridis", linewidth=0, antialiased=False, rasterized=True
    )
    name_axes(space, *scene.titles, width=30)
    space.set_zlabel("density", labelpad=8)
    space.locator_params(nbins=5)
    space.ticklabel_format(axis="z", scilimits=(-2, 4))
    # Layout engines do not count the labels of 3-D Axes, so the box leaves room for them.
    space.set_box_aspect((4, 4, 2.6), zoom=0.88)
    drawn: Axes = space
    return drawn


def _mesh_lines(scene: Scene, column: int) -> Floats:
    means, sds = scene.means_and_sds(column)
    # A slanted ridge is crossed in one conditional standard deviation, which is less than the marginal one.
    across = np.array([scene.model[c].precision[column, column] ** -0.5 for c in scene.present])
    steps, even = np.clip(across / 3, sds / 12, sds / 4), np.linspace(*scene.span(column), _LEAST_LINES)
    for coarseness in (1, 1.5, 2, 3, 4, 6, 12):
        lines = refined(even, means, sds, np.minimum(coarseness * steps, 1.5 * sds))
        if len(lines) <= _MOST_LINES:
            break
    return lines
