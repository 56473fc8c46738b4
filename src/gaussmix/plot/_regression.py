"""One column given another, as bands."""

from __future__ import annotations

from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from gaussmix._types import Floats, Mask
from gaussmix.models import Conditional
from gaussmix.plot._grids import refined
from gaussmix.plot._points import draw_points
from gaussmix.plot._scene import Columns, Model, Scene, levels_of, scene_of
from gaussmix.plot._style import COLOURS, INK, Canvas, add_legend, axes_for, name_axes, percent

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

# A stretch in which a band bends or branches is cut in four, this many times over.
_REFINEMENTS = 3
_QUARTERS = np.array([0.25, 0.5, 0.75])


def regression(
    model: Model,
    data: Any = None,
    columns: Columns = None,
    *,
    probability: ArrayLike = (0.5, 0.95),
    ax: Canvas = None,
) -> Axes:
    """The mean of y given x, in bands that hold its most probable values, over the rows.

    A band splits where y has several branches. The mean is dotted where it lies outside the widest band.

    Args:
        columns: (x, y); by default the first two. Other columns are marginalised out.
        probability: The share of y that each band holds, at every x.

    >>> import gaussmix as gx
    >>> from matplotlib.figure import Figure
    >>> ax = regression(gx.Gaussian([0, 0], [[1, 0.5], [0.5, 1]]), probability=0.9, ax=Figure())
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['mean', '90% band']
    """
    scene, levels = scene_of(model, data, columns, "regression", 2), levels_of(probability)
    response, x = scene.in_units.conditional(0), _abscissae(scene)
    bands = [_traced(response, x, level) for level in levels]
    ax = axes_for(ax)
    entries: dict[str, Artist] = {}
    for level, band, depth in zip(levels, bands, np.linspace(0.2, 0.45, len(levels)), strict=True):
        tint = 1 - depth * (1 - np.array(to_rgb(COLOURS[0])))
        patch = PathPatch(_outline(*band), color=tint, linewidth=0.6, joinstyle="round", zorder=1)
        entries[f"{percent(level)} band"] = ax.add_patch(patch)
    draw_points(ax, scene, INK, 0.8)
    x, ends = bands[0]
    mean = response.mean(x)
    likely = np.sum((ends[..., 0] <= mean) & (mean <= ends[..., 1]), axis=1) > 0
    entries["mean"] = ax.plot(x, np.where(likely, mean[:, 0], np.nan), color=COLOURS[1], linewidth=1.7)[0]
    if not likely.all():
        between = ~(likely & np.append(likely[1:], True) & np.append(True, likely[:-1]))
        ax.plot(x, np.where(between, mean[:, 0], np.nan), color=COLOURS[1], linewidth=1.2, linestyle=":")
    name_axes(ax, *scene.titles)
    add_legend(ax, dict(reversed(entries.items())))
    return ax


def _abscissae(scene: Scene) -> Floats:
    """Across the data, since a band beyond it would be an extrapolation; or else across the model."""
    ends, (means, sds) = scene.data_span(0), scene.means_and_sds(0)
    low, high = ends if len(ends) and np.ptp(ends) else scene.span(0, 3)
    return np.unique(scene.back(0, refined(np.linspace(low, high, 200), means, sds, sds / 3)))


def _traced(response: Conditional, x: Floats, level: float) -> tuple[Floats, Floats]:
    """More points, and the (n, intervals, 2) ends of the band at each."""
    ends = response.interval(x, level)
    for _ in range(_REFINEMENTS):
        rough = _jumps(x, ends)
        if not rough.any():
            break
        added = (x[:-1][rough, None] + np.diff(x)[rough, None] * _QUARTERS).ravel()
        parts = ends, response.interval(added, level)
        most = max(part.shape[1] for part in parts)
        padded = [np.pad(p, ((0, 0), (0, most - p.shape[1]), (0, 0)), constant_values=np.nan) for p in parts]
        x, order = np.unique(np.concatenate([x, added]), return_index=True)
        ends = np.concatenate(padded)[order]
    return x, ends


def _jumps(x: Floats, ends: Floats) -> Mask:
    """The stretches between neighbouring points in which a branch begins or ends, or moves abruptly."""
    counts = np.isfinite(ends[..., 0]).sum(axis=1)
    rises, runs = np.diff(ends, axis=0), np.diff(x)[:, None, None]
    widths = np.diff(ends, axis=2)
    slopes = np.pad(rises / runs, ((1, 1), (0, 0), (0, 0)), constant_values=np.nan)
    # A steep band is not abrupt if it goes on as it does on one side or the other.
    surprise = np.fmin(np.abs(rises - slopes[:-2] * runs), np.abs(rises - slopes[2:] * runs))
    abrupt = np.fmin(surprise, np.abs(rises)) > 0.05 * np.maximum(widths[1:], widths[:-1])
    rough: Mask = (counts[1:] != counts[:-1]) | abrupt.any(axis=(1, 2))
    return rough


def _outline(x: Floats, ends: Floats) -> Path:
    """A polygon for each branch of each smooth stretch. It reaches the next stretch, so that no seam shows."""
    polygons = []
    for start, stop in pairwise([0, *np.flatnonzero(_jumps(x, ends)) + 1, len(x)]):
        along = np.append(x[start:stop], x[min(stop, len(x) - 1)])
        for low, high in ends[[*range(start, stop), stop - 1]].transpose(1, 2, 0):
            if not np.isnan(low[0]):
                corners = [np.r_[along, along[::-1], along[0]], np.r_[low, high[::-1], low[0]]]
                polygons.append(Path(np.column_stack(corners), closed=True))
    return Path.make_compound_path(*polygons)
