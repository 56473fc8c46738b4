"""One column given another: as bands, as the lines of a mixture of regressions, or as class probabilities."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import PathPatch
from matplotlib.path import Path
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike

from gaussmix._types import Floats, Ints, Mask
from gaussmix.data import RowBlock, positions
from gaussmix.models import Conditional, MixtureModel
from gaussmix.models.design import Design
from gaussmix.plot._density import refined
from gaussmix.plot._scene import (
    MOST_TICKS,
    Columns,
    Model,
    Scene,
    draw_points,
    levels_of,
    mixture_of,
    scene_of,
)
from gaussmix.plot._style import (
    COLOURS,
    GREY,
    INK,
    MOST_IN_LEGEND,
    Canvas,
    add_legend,
    axes_for,
    look,
    name_axes,
    name_ticks,
    percent,
)

# A stretch in which a band bends or branches is cut in four, this many times over.
_REFINEMENTS = 3
_QUARTERS = np.array([0.25, 0.5, 0.75])
# The points along a line, and the rows over whose other covariates a probability is averaged.
_POINTS, _MOST_AVERAGED = 101, 2000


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
    response, x = scene.model.conditional(0), _abscissae(scene)
    bands = [_traced(response, x, level) for level in levels]
    ax = axes_for(ax)
    entries: dict[str, Artist] = {}
    for level, band, depth in zip(levels, bands, np.linspace(0.2, 0.45, len(levels)), strict=True):
        tint = 1 - depth * (1 - np.array(to_rgb(COLOURS[0])))
        patch = PathPatch(_outline(*band), color=tint, linewidth=0.6, joinstyle="round", zorder=1)
        entries[f"{percent(level)} band"] = ax.add_patch(patch)
    draw_points(ax, scene.rows, scene.labels, INK, 0.8)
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


def lines(model: Model, data: Any, columns: Columns = None, *, ax: Canvas = None) -> Axes:
    """Each component's regression on one predictor, over the rows in their components' colours.

    The other predictors are held at each component's own means. A transformed column's line is its median.

    Args:
        columns: A predictor, and then perhaps a numeric column; by default the first of each.

    >>> import gaussmix as gx
    >>> from matplotlib.figure import Figure
    >>> table = {"x": [1, 2, 3, 4, 5], "y": [2.1, 3.8, 6.3, 7.9, 10.2]}
    >>> lines(gx.fit(table, predictors="x"), table, ax=Figure()).get_xlabel()
    'x'
    """
    mixture, design = _with_design("predictors", model, "lines")
    listed = [0] if columns is None else [columns] if isinstance(columns, str | int) else list(columns)
    if not 1 <= len(listed) <= 2:
        raise ValueError(f"lines shows a predictor and a column, and columns lists {len(listed)}.")
    (y,) = mixture._schema.positions(listed[1:] or mixture._schema.numeric[:1])
    if y in mixture._levels:
        raise ValueError(
            f"lines shows a numeric column, and {listed[1]!r} is categorical. Use plot.profiles for it."
        )
    rows = _rows_with_inputs(mixture, data)
    labels = mixture._parts.score(rows, labels=True).labels
    return draw_lines(axes_for(ax), mixture, rows, labels, _place(design, listed[0]), y)


def membership(model: Model, data: Any, columns: Columns = None, *, ax: Canvas = None) -> Axes:
    """Each component's probability against one covariate, averaged over the others as the rows have them.

    Args:
        data: It gives the covariate's range, the ticks along the axis, and the other covariates.
        columns: The covariate; by default the first.
    """
    mixture, design = _with_design("covariates", model, "membership")
    place = _place(design, 0 if columns is None else columns)
    return draw_membership(axes_for(ax), mixture, _rows_with_inputs(mixture, data), place)


def _with_design(option: str, model: Model, plot: str) -> tuple[MixtureModel, Design]:
    if not (design := (mixture := mixture_of(model, plot))._parts.designs.get(option)):
        raise ValueError(f"{plot} needs a model with {option}, and this has none. Fit one with them.")
    return mixture, design


def _place(design: Design, column: Any) -> int:
    if len(places := positions(column, design.names, len(design.names))) != 1:
        raise ValueError(f"This plot has one column along its x axis, and columns lists {len(places)}.")
    return places[0]


def _rows_with_inputs(model: MixtureModel, data: Any) -> RowBlock:
    rows = model._parts.read(data, on_host=True)
    if not len(rows := rows if rows.weights is None else rows[rows.weights > 0]):
        raise ValueError("The data has no row to draw. Pass rows that have every covariate and predictor.")
    return rows


class _Axis:
    """One column of a design along x, and the ``cells`` that (n, terms) rows have in it."""

    def __init__(self, design: Design, place: int, terms: Floats) -> None:
        self.column = column = design.columns[place]
        self.own = np.array([name == column.name for name, _ in design.owned_terms])
        self.cells = terms[:, self.own] @ np.arange(1.0, 1 + self.own.sum())

    def across(self, cells: Floats, others: Floats) -> tuple[Floats, Floats]:
        """Points that span these cells, and their terms beside the ``others``."""
        n_levels = len(self.column.levels)
        x = np.arange(float(n_levels)) if n_levels else np.linspace(cells.min(), cells.max(), _POINTS)
        terms = np.tile(others, (len(x), 1))
        terms[:, self.own] = Design((self.column,)).matrix(x[:, None])
        return x, terms

    def draw(self, ax: Axes, curves: dict[int, tuple[Floats, Floats]], title: str) -> Axes:
        levels, entries = self.column.levels, {}
        for c, (x, y) in curves.items():
            colour, marker, dashes = look(c)
            style: dict[str, Any] = {"marker": marker, "linestyle": ":"} if levels else {"linestyle": dashes}
            entries[f"component {c}"] = ax.plot(x, y, color=colour, linewidth=1.8, **style)[0]
        if levels:
            name_ticks(ax.xaxis, range(len(levels)), map(str, levels), 16)
            ax.set_xlim(-0.5, len(levels) - 0.5)
        name_axes(ax, self.column.name, title)
        add_legend(ax, dict(entries) if 1 < len(entries) <= MOST_IN_LEGEND else {})
        return ax


def draw_lines(ax: Axes, model: MixtureModel, rows: RowBlock, labels: Ints, place: int, y: int) -> Axes:
    """``rows`` have all the model's columns, in the user's units."""
    numbers, j, curves = model._parts.numbers, model._schema.numeric.index(y), {}
    assert numbers.slopes
    axis, transform = _Axis(numbers.slopes.design, place, rows.predictors), model._parts.transforms[j]
    for c in np.flatnonzero(model.weights).tolist():
        own = axis.cells[labels == c]
        x, terms = axis.across(own if len(own) > 1 else axis.cells, numbers.slopes.origins[c])
        centres = numbers.pick(c).centres(RowBlock(x, predictors=terms))[0, :, j]
        curves[c] = x, transform.inverse(centres) if transform else centres
    spread = np.random.default_rng(0).uniform(-0.2, 0.2, len(rows)) * bool(axis.column.levels)
    dots = np.column_stack([axis.cells + spread, rows.values[:, y]])
    draw_points(ax, dots, labels, scale=0.9)
    return axis.draw(ax, curves, str(model._schema.key(y)))


def draw_membership(ax: Axes, model: MixtureModel, rows: RowBlock, place: int) -> Axes:
    gate: Any = model._parts.gate
    axis = _Axis(gate.design, place, rows.covariates)
    x, terms = axis.across(axis.cells, gate.origin)
    others = rows.covariates[np.random.default_rng(0).permutation(len(rows))[:_MOST_AVERAGED]]
    at_each = (RowBlock(others, covariates=np.where(axis.own, own, others)) for own in terms)
    shares = np.transpose([np.exp(gate.log_weights(block)).mean(axis=1) for block in at_each])
    if not axis.column.levels:
        ticks = axis.cells[:: 1 + len(rows) // MOST_TICKS]
        ax.plot(ticks, 0 * ticks - 0.04, marker=2, linestyle="none", color=GREY, mew=0.6, alpha=0.7)
    ax.set_ylim(-0.04, 1.02)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    return axis.draw(ax, {c: (x, own) for c, own in enumerate(shares) if gate.weights[c]}, "probability")
