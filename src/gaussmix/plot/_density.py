"""One column at a time: a number's density, or the probabilities of levels."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from gaussmix._types import Floats
from gaussmix.data import column_names, positions
from gaussmix.models import checks
from gaussmix.models.display import noun
from gaussmix.plot._scene import Columns, Model, Scene, mixture_of, scene_of
from gaussmix.plot._style import (
    INK,
    MOST_IN_LEGEND,
    PALE,
    SIZE,
    Canvas,
    add_legend,
    axes_for,
    look,
    name_axes,
    name_ticks,
)

# In standard deviations: how far around a narrow component the points are made denser.
_REACH = 4.5
_MOST_BINS = 120
# More lines than this cannot be told apart on a page.
_MOST_LEVELS = 120
_INCHES_A_LEVEL = 0.22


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
        bins = _bin_edges(values, scene.model._parts.gate.weights[scene.present], means, sds)
    try:
        counts, edges = np.histogram(values, bins)
    except (TypeError, ValueError) as error:
        raise ValueError(f"bins must be a count, a rule's name or ascending edges: {error}") from None
    return counts / len(values) / np.diff(edges), edges


def curve(scene: Scene) -> Floats:
    """Points on which every component's bell is smooth, reaches its peak, and comes down to the axis."""
    (means, sds), noise = scene.means_and_sds(0), scene.model._noise
    ends = [*scene.span(0), *(noise.box[:, 0] if noise else ())]
    even = np.linspace(min(ends), max(ends), 400)
    landmarks = (means + sds * np.array([[-12], [-6], [0], [6], [12]])).clip(even[0], even[-1])
    return scene.back(0, np.union1d(refined(even, means, sds, sds / 10), landmarks))


def draw_density(
    ax: Axes, scene: Scene, bars: tuple[Floats, Floats] | None, *, sideways: bool = False, scale: float = 1.0
) -> dict[str, Artist]:
    """Draw, and return the entries for a legend. ``sideways`` turns the plot, and leaves the components out."""
    model, x = scene.model, curve(scene)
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
    if (noise := model._noise) and not sideways:
        slopes = np.exp(transform.log_jacobian(x)) if (transform := scene.transforms[0]) else np.ones(len(x))
        level, (colour, _, dashes) = slopes * model.noise_weight / noise.widths[0], look(-1)
        entries["noise"] = line(level, color=colour, linestyle=dashes, linewidth=1.2 * scale)
    return entries


def refined(points: Floats, means: Floats, sds: Floats, steps: Floats) -> Floats:
    """Around each component for which the points are too sparse, put points ``steps`` apart, one at its mean."""
    low, high = points[0], points[-1]
    for c in np.argsort(-steps):
        reach = np.ceil(_REACH * sds[c] / steps[c])
        own = means[c] + steps[c] * np.arange(-reach, reach + 1)
        first, last = points.searchsorted([own[0] - steps[c] / 2, own[-1] + steps[c] / 2])
        if np.diff(points[max(first - 1, 0) : last + 1]).max(initial=0) > 1.5 * steps[c]:
            points = np.unique([low, *points[:first], *own[(own > low) & (own < high)], *points[last:], high])
    return points


def _bin_edges(values: Floats, weights: Floats, means: Floats, sds: Floats) -> Floats:
    """Even bins that suit a typical component, with finer ones under any that is much narrower than a bin."""
    suited = 2.5 * sds * np.clip(len(values) * weights, 8, 10_000) ** (-1 / 3)
    low, high = values.min(), values.max()
    width = max(float(np.exp(weights @ np.log(suited))), (high - low) / _MOST_BINS)
    # Rounded data would alias, unless each bin spans a whole number of its steps.
    gaps = np.diff(np.unique(values[:: 1 + len(values) // 5000]))
    unit = float(np.median(gaps)) if 0 < len(gaps) < 0.75 * min(len(values), 2500) else 0.0
    if not 0 < unit < 4 * width:
        unit = 0.0
    else:
        width = unit * max(1, round(width / unit))
    start = low - (unit or width) / 2
    edges = start + width * np.arange((high - start) // width + 2)
    narrow = np.maximum(sds, unit) < width / 2
    return np.unique(refined(edges, means[narrow], sds[narrow], np.maximum(suited, unit)[narrow]))


def profiles(model: Model, data: Any = None, columns: Columns = None, *, ax: Canvas = None) -> Axes:
    """The probability of each level in each component, over bars of its share of the data, or of the model.

    Args:
        columns: Categorical columns; by default all.

    >>> import gaussmix as gx
    >>> from matplotlib.figure import Figure
    >>> model = gx.MixedMixture([0.5, 0.5], levels={"a": ["no", "yes"]}, probabilities={"a": [[0.9, 0.1], [0.2, 0.8]]})
    >>> [label.get_text() for label in profiles(model, ax=Figure()).get_yticklabels()]
    ['a = no', 'a = yes']
    """
    mixture = mixture_of(model, "profiles")
    if not mixture.levels:
        raise ValueError("profiles shows categorical columns, and the model has none. Use plot.density.")
    listed = list(mixture.levels) if columns is None else positions(columns, mixture.names, mixture._d)
    chosen = [checks.categorical(mixture._schema, column) for column in listed]
    shown = mixture._parts.marginal(chosen)
    schema, table, spans = shown.schema, shown.categories.probabilities, shown.schema.spans
    if not 0 < table.shape[1] <= _MOST_LEVELS:
        raise ValueError(
            f"profiles shows 1 to {_MOST_LEVELS} levels, not {table.shape[1]}. Choose other columns."
        )
    shares = shown.whole.weights[:, 0] @ shown.all_categories.probabilities
    if data is not None:
        by_name = mixture.names and set(mixture.names) & set(column_names(data) or ())
        cells = schema.encode(data) if by_name else mixture._schema.encode(data)[:, chosen]
        codes = schema.block(cells).codes
        counts = np.bincount(codes[codes >= 0], minlength=len(shares))
        shares = np.concatenate([counts[span] / max(counts[span].sum(), 1) for span in spans.values()])
    # Half a line is left between columns.
    y = np.concatenate([np.arange(span.start, span.stop) + j / 2 for j, span in spans.items()])
    ax = axes_for(ax, size=(SIZE[0] + 1, max(SIZE[1], 1 + _INCHES_A_LEVEL * y[-1])))
    entries: dict[str, Artist] = {"model" if data is None else "data": ax.barh(y, shares, 0.8, color=PALE)[0]}
    present = np.flatnonzero(shown.weights).tolist()
    for place, c in enumerate(present):
        offset, style = 0.6 * ((place + 0.5) / len(present) - 0.5), look(c)
        (dots,) = ax.plot(table[c], y + offset, style.marker, color=style.colour, ms=5, clip_on=False)
        if len(present) <= 2 * MOST_IN_LEGEND:
            entries[f"component {c}"] = dots
    titles = [mixture.names[j] if mixture.names else f"column {j}" for j in chosen]
    labels = [f"{titles[j]} = {level}" for j in spans for level in schema.levels[j]]
    name_ticks(ax.yaxis, y, labels, 40, size="small")
    ax.set(xlim=(0, 1), ylim=(y[-1] + 0.7, -0.7), xlabel="probability")
    add_legend(ax, entries, loc="upper left", bbox_to_anchor=(1.01, 1))
    return ax
