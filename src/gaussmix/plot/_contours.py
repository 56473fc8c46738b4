"""The outlines of the densest regions in two columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import contourpy
import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from gaussmix._types import Floats
from gaussmix.models import Gaussian
from gaussmix.plot._points import draw_points
from gaussmix.plot._scene import Columns, Model, Scene, levels_of, scene_of
from gaussmix.plot._style import GREY, Canvas, add_legend, axes_for, name_axes, percent

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

LEVELS = (0.25, 0.5, 0.75, 0.95)
_SIDE = np.linspace(-1, 1, 121)
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))
# A traced point whose log density is further than this from its level comes from too coarse a grid.
_ASTRAY = 0.1
_ABOVE_NOISE = 1e-3
# A Jacobian tilts the density, so contours are then sought out to this many standard deviations.
_TILTED_REACH = 4.5


def contours(
    model: Model,
    data: Any = None,
    columns: Columns = None,
    *,
    probability: ArrayLike = LEVELS,
    ax: Canvas = None,
) -> Axes:
    """Contours of the density in two columns, over the rows.

    Args:
        columns: (x, y); by default the first two.
        probability: The share of the whole model that each contour encloses.

    >>> import gaussmix as gx
    >>> from matplotlib.figure import Figure
    >>> ax = contours(gx.Gaussian([0, 0], [[1, 0.5], [0.5, 1]]), probability=[0.5, 0.9], ax=Figure())
    >>> [text.get_text() for text in ax.get_legend().get_texts()]
    ['50%', '90%']
    """
    scene, levels = scene_of(model, data, columns, "contours", 2), levels_of(probability)
    ax = axes_for(ax)
    entries = draw_contours(ax, scene, levels)
    name_axes(ax, *scene.titles)
    add_legend(ax, entries)
    return ax


def draw_contours(ax: Axes, scene: Scene, levels: Sequence[float]) -> dict[str, Artist]:
    draw_points(ax, scene, GREY)
    colours = colormaps["Blues"](np.linspace(1, 0.5, len(levels)))
    outlines = _outlines(scene, _log_heights(scene, levels))[::-1]
    return {
        percent(level): ax.plot(
            *scene.placed(outline).T, color=colour, linewidth=1.4, solid_capstyle="round"
        )[0]
        for level, outline, colour in zip(levels[::-1], outlines, colours, strict=True)
    }


def _log_heights(scene: Scene, levels: Sequence[float]) -> Floats:
    """The log density above which each probability lies, by quadrature on a spiral around each component."""
    if scene.robust:
        # No spiral reaches the end of a heavy tail, so a fixed sample stands in.
        drawn = _heights(scene, scene.robust.sample(100_000, seed=0))
        return np.asarray(np.quantile(drawn, 1 - np.array(levels)))
    n = max(2_000, 100_000 // len(scene.present))
    rings = np.linspace(0, np.hypot(scene.radius_holding(0, max(levels)), 4), n + 1)
    radii, angles = (rings[1:] + rings[:-1]) / 2, np.arange(n) * _GOLDEN_ANGLE
    spiral = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    model = scene.model
    logs = np.concatenate([_heights(scene, _placed(model[c], spiral)) for c in scene.present])
    masses = np.outer(model.weights[scene.present], -np.diff(np.exp(-(rings**2) / 2))).ravel()
    order = np.argsort(logs)
    below = masses[order].cumsum() - masses[order] / 2
    return np.asarray(np.interp(1 - np.array(levels), below, logs[order]))


def _heights(scene: Scene, points: Floats) -> Floats:
    """The log density in the user's units, at points of the Gaussian scale."""
    logs: Floats = (scene.robust or scene.model).logpdf(points) + scene.log_jacobian(points)
    return logs


def _placed(component: Gaussian, standard: Floats) -> Floats:
    return component.mean + standard @ component.cholesky.T


def _outlines(scene: Scene, heights: Floats) -> list[Floats]:
    """An (n, 2) line for each height, broken by NaN.

    No single grid resolves components that are thin, slanted or far apart. So each gets a grid in its
    own standard units, and traces whatever no narrower component's grid has covered.
    """
    model, gap, lowest = scene.model, np.full((1, 2), np.nan), heights.min()
    if scene.robust and (noise := scene.robust._noise) and not any(scene.transforms):
        # The components need give only what the noise leaves. A contour on the noise's plateau has no place.
        plateau = np.log(scene.robust.noise_weight) - np.log(noise.widths).sum()
        heights = np.maximum(heights, plateau + _ABOVE_NOISE)
        lowest = heights.min() + np.log(-np.expm1(plateau - heights.min()))
    pieces: list[list[Floats]] = [[gap] for _ in heights]
    covered: list[tuple[Gaussian, float]] = []
    for c in sorted(scene.present, key=lambda c: model[c].entropy()):
        component = model[c]
        # On a contour, some component gives at least a k-th of the density.
        headroom = np.log(model.weights[c] * len(model)) + component.logpdf(component.mean)[0] - lowest
        if any(scene.transforms):
            headroom = _TILTED_REACH**2 / 2
        elif headroom <= 0:
            continue
        radius = scene.radius(c, headroom) + 0.5
        # A heavy tail is smooth and reaches far, so its grid widens outwards.
        side = radius * _SIDE if scene.dof(c) == np.inf else np.sinh(np.arcsinh(radius) * _SIDE)
        square = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
        logs = _heights(scene, _placed(component, square)).reshape(len(side), -1)
        tracer = contourpy.contour_generator(side, side, logs, line_type="Separate")
        for height, found in zip(heights, pieces, strict=True):
            lines: Any = tracer.lines(height)
            points = _placed(component, np.concatenate([gap, *(np.vstack([line, gap]) for line in lines)]))
            found.append(_trusted(points, np.abs(_heights(scene, points) - height) < _ASTRAY, covered))
        covered.append((component, radius - 0.25))
    return [np.concatenate(found) for found in pieces]


def _trusted(points: Floats, accurate: Any, covered: list[tuple[Gaussian, float]]) -> Floats:
    fresh = ~np.isnan(points[:, 0])
    for component, radius in covered:
        if fresh.any():
            fresh[fresh] = component.mahalanobis(points[fresh]) > radius
    # One more point at each end makes a piece meet its neighbour.
    kept = (fresh | np.roll(fresh, 1) | np.roll(fresh, -1)) & accurate
    line: Floats = np.where(kept[:, None], points, np.nan)[kept | np.roll(kept, 1)]
    return line
