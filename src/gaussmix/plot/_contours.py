"""The density in two columns: as contours, cut at values of one column, or as a surface."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

import contourpy
import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray

from gaussmix._types import Floats
from gaussmix.models import Gaussian, checks
from gaussmix.models.display import mean_and_sd
from gaussmix.plot._density import curve, draw_density, histogram, refined
from gaussmix.plot._scene import Columns, Model, Scene, draw_points, levels_of, scene_of
from gaussmix.plot._style import GREY, Canvas, add_legend, axes_for, grid_for, look, name_axes, percent, plain

_LEVELS = (0.25, 0.5, 0.75, 0.95)
_SIDE = np.linspace(-1, 1, 121)
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))
# A traced point whose log density is further than this from its level comes from too coarse a grid.
_TOLERANCE = 0.1
# In nats. The lowest contour lies at least so far above the noise.
_ABOVE_NOISE = 1e-3
# A Jacobian tilts the density, so contours are then sought out to this many standard deviations.
_TILTED_REACH = 4.5
# A component of a cut that is lighter than this is not seen, and its extrapolated mean would stretch the axis.
_LEAST_VISIBLE = 1e-4
_EVEN_POINTS, _RIDGE_POINTS = 50, 60


def contours(
    model: Model,
    data: Any = None,
    columns: Columns = None,
    *,
    probability: ArrayLike = _LEVELS,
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
    entries = _draw_contours(ax, scene, levels)
    name_axes(ax, *scene.titles)
    add_legend(ax, entries)
    return ax


def _draw_contours(ax: Axes, scene: Scene, levels: Sequence[float]) -> dict[str, Artist]:
    draw_points(ax, scene.rows, scene.labels, GREY)
    colours = colormaps["Blues"](np.linspace(1, 0.5, len(levels)))
    outlines = _outlines(scene, _log_heights(scene, levels))[::-1]
    style: Any = {"linewidth": 1.4, "solid_capstyle": "round"}
    return {
        percent(level): ax.plot(*scene.placed(outline).T, color=colour, **style)[0]
        for level, outline, colour in zip(levels[::-1], outlines, colours, strict=True)
    }


def _log_heights(scene: Scene, levels: Sequence[float]) -> Floats:
    """The log density above which each probability lies, by quadrature on a spiral around each component."""
    if scene.model._parts.is_robust:
        # No spiral reaches the end of a heavy tail, so a fixed sample stands in.
        drawn = _heights(scene, scene.model.gaussians.sample(100_000, seed=0))
        return np.asarray(np.quantile(drawn, 1 - np.array(levels)))
    n = max(2_000, 100_000 // len(scene.present))
    rings = np.linspace(0, np.hypot(scene.radius_holding(0, max(levels)), 4), n + 1)
    radii, angles = (rings[1:] + rings[:-1]) / 2, np.arange(n) * _GOLDEN_ANGLE
    spiral = radii[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    model = scene.model._base
    logs = np.concatenate([_heights(scene, _placed(model[c], spiral)) for c in scene.present])
    masses = np.outer(model.weights[scene.present], -np.diff(np.exp(-(rings**2) / 2))).ravel()
    order = np.argsort(logs)
    below = masses[order].cumsum() - masses[order] / 2
    return np.asarray(np.interp(1 - np.array(levels), below, logs[order]))


def _heights(scene: Scene, points: Floats) -> Floats:
    """The log density in the user's units, at points of the Gaussian scale."""
    logs: Floats = scene.model.gaussians.logpdf(points)
    for z, transform in zip(points.T, scene.transforms, strict=True):
        logs += transform.log_jacobian(transform.inverse(z)) if transform else 0
    return logs


def _placed(component: Gaussian, standard: Floats) -> Floats:
    return component.mean + standard @ component.cholesky.T


def _outlines(scene: Scene, heights: Floats) -> list[Floats]:
    """An (n, 2) line for each height, broken by NaN.

    No single grid resolves components that are thin, slanted or far apart. So each gets a grid in its
    own standard units, and traces whatever no narrower component's grid has covered.
    """
    model, gap, lowest = scene.model._base, np.full((1, 2), np.nan), heights.min()
    if (noise := scene.model._noise) and not any(scene.transforms):
        # The components need give only what the noise leaves. A contour on the noise's plateau has no place.
        plateau = np.log(scene.model.noise_weight) - np.log(noise.widths).sum()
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
        side = radius * _SIDE if scene.model.dof[c] == np.inf else np.sinh(np.arcsinh(radius) * _SIDE)
        square = np.stack(np.meshgrid(side, side), axis=-1).reshape(-1, 2)
        logs = _heights(scene, _placed(component, square)).reshape(len(side), -1)
        tracer = contourpy.contour_generator(side, side, logs, line_type="Separate")
        for height, found in zip(heights, pieces, strict=True):
            lines: Any = tracer.lines(height)
            points = _placed(component, np.concatenate([gap, *(np.vstack([line, gap]) for line in lines)]))
            found.append(_uncovered(points, np.abs(_heights(scene, points) - height) < _TOLERANCE, covered))
        covered.append((component, radius - 0.25))
    return [np.concatenate(found) for found in pieces]


def _uncovered(points: Floats, accurate: Any, covered: list[tuple[Gaussian, float]]) -> Floats:
    fresh = ~np.isnan(points[:, 0])
    for component, radius in covered:
        if fresh.any():
            fresh[fresh] = component.mahalanobis(points[fresh]) > radius
    # One more point at each end makes a piece meet its neighbour.
    kept = (fresh | np.roll(fresh, 1) | np.roll(fresh, -1)) & accurate
    line: Floats = np.where(kept[:, None], points, np.nan)[kept | np.roll(kept, 1)]
    return line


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
    at = scene.model.marginal(0).quantile(0.5) if at is None else at
    cuts = checks.finite(at, "at").ravel().tolist()
    if not cuts:
        raise ValueError("at is empty. Give a value of x to cut at.")
    response, narrowest = scene.only(1), scene.means_and_sds(0)[1].min()
    models = [scene.model.condition({0: x}) for x in cuts]
    grid: NDArray[Any] = grid_for(ax, (3,), (8.0, 3.8), width_ratios=[2.6, 1, 1], sharey=True)
    joint, marginal, given = grid
    add_legend(joint, _draw_contours(joint, scene, levels_of(_LEVELS)))
    draw_density(marginal, response, histogram(response), sideways=True)
    entries: dict[str, Artist] = {}
    for place, (x, cut) in enumerate(zip(cuts, models, strict=True)):
        style = {"color": look(place + 1).colour, "linestyle": ("-", "--", "-.")[place % 3]}
        joint.axvline(x, linewidth=1.2, **style)
        bare = response._replace(model=cut, rows=response.rows[:0])
        y = curve(bare.among(cut._parts.gate.weights > _LEAST_VISIBLE))
        label = f"{x:.4g}" if scene.transforms[0] else mean_and_sd(x, narrowest).partition(" ±")[0]
        entries[label] = given.plot(cut.pdf(y), y, linewidth=1.7, **style)[0]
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
    heights = scene.model.pdf(np.column_stack([x.ravel(), y.ravel()])).reshape(x.shape)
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
    return cast(Axes, space)


def _mesh(scene: Scene) -> tuple[Floats, Floats]:
    """Lines of constant x, on which points gather about each component's ridge, however thin and slanted."""
    means, sds = scene.means_and_sds(0)
    each = max(2, _RIDGE_POINTS // len(means))
    x = refined(np.linspace(*scene.span(0), _EVEN_POINTS), means, sds, sds * min(max(4 / each, 0.15), 0.4))
    span = scene.span(1)
    y = [np.broadcast_to(np.linspace(*span, _EVEN_POINTS), (len(x), _EVEN_POINTS))]
    across = np.linspace(-4, 4, 2 * min(each, 24) + 1)
    for c in scene.present:
        ridge = scene.model._base[c].conditional(0)
        y.append(ridge.mean(x) + np.sqrt(ridge.cov(x[:1]).item()) * across)
    ordered = np.sort(np.hstack(y).clip(*span), axis=1)
    return np.broadcast_to(x[:, None], ordered.shape), ordered
