"""How a fit went, how the candidates of a selection compare, and how components join into clusters."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import MaxNLocator

from gaussmix.engine.rules.families import CODES
from gaussmix.inference.merging import Merging
from gaussmix.inference.record import VALLEYS, FitRecord, SelectionRecord, listed_options, spelt
from gaussmix.models.joins import Joins
from gaussmix.models.valleys import valleys
from gaussmix.plot._scene import Model, mixture_of
from gaussmix.plot._style import COLOURS, GREY, INK, Canvas, add_legend, axes_for, look, name_axes
from gaussmix.search.shapes import LEAST_DEPTH, LEAST_REPEATABILITY

# Differences in a criterion below this are weak evidence, and get a linear scale.
_CLOSE = 10
# More steps, or components, than these would crowd their marks and numbers.
_MOST_MARKED, _MOST_NUMBERED = 60, 30


def _count_along(ax: Axes) -> None:
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))


def _ring(ax: Axes, x: float, y: float) -> Artist:
    return ax.plot(x, y, "o", markersize=12, markerfacecolor="none", color=INK, zorder=3)[0]


def convergence(fit: FitRecord, *, ax: Canvas = None) -> Axes:
    """The objective at the start of a fit's final run, and after each step.

    >>> import gaussmix as gx
    >>> from matplotlib.figure import Figure
    >>> convergence(gx.fit([1.0, 2.0, 3.0, 6.0]), ax=Figure()).get_ylabel()
    'log-likelihood'
    """
    if not isinstance(fit, FitRecord):
        raise ValueError(f"convergence takes the Fit that gaussmix.fit returns, not {type(fit).__name__}.")
    ax, history = axes_for(ax), fit.history
    marker = "o" if len(history) <= _MOST_MARKED else ""
    ax.plot(history, color=COLOURS[0], linewidth=1.5, marker=marker, markersize=3.5)
    _count_along(ax)
    ax.ticklabel_format(axis="y", useOffset=bool(np.ptp(history) < 1e-5 * abs(history[-1])))
    is_loglik = math.isclose(history[-1], fit.loglik, rel_tol=1e-9, abs_tol=1e-9)
    steps = "step" if fit.converged else "step (not converged)"
    name_axes(ax, steps, "log-likelihood" if is_loglik else "objective")
    return ax


def family_of(row: dict[str, Any]) -> str:
    """All that tells a selection's candidate from the others, but its k."""
    ranked = [f"rank {row['rank']}"] if row.get("rank") else []
    return ", ".join(
        [row["covariance"], *ranked, *(f"{name} {spelt(row[name])}" for name in listed_options(row))]
    )


def selection(result: SelectionRecord, *, ax: Canvas = None) -> Axes:
    """Each candidate's criterion above the best one's, against k, with a line for each covariance family.

    The scale is linear up to 10 and logarithmic beyond. A candidate that failed or collapsed leaves a gap.
    Under ``shape="any"`` it shows how repeatable each number of clusters is.

    >>> import gaussmix as gx
    >>> from matplotlib.figure import Figure
    >>> rows = gx.Mixture([0.5, 0.5], [0, 10], [1, 1]).sample(300, seed=0)
    >>> selection(gx.select(rows, k=[1, 2, 3]), ax=Figure()).get_xlabel()
    'number of components'
    """
    if not isinstance(result, SelectionRecord):
        raise ValueError(f"selection takes what gaussmix.select returns, not {type(result).__name__}.")
    if result.criterion == VALLEYS:
        return _valleys(result, axes_for(ax))
    best, criterion = result.best, result.criterion
    least = result.table[0][criterion]
    least = getattr(best, criterion, math.nan) if least is None else least
    titles = list(map(family_of, result.table))
    scores = {(title, row["k"]): row[criterion] for title, row in zip(titles, result.table, strict=True)}
    sizes = sorted({k for _, k in scores})
    order = {name: place for place, name in enumerate(CODES)}
    families = sorted({name for name, _ in scores}, key=lambda name: (order.get(name[:3], -1), name))
    ax = axes_for(ax, size=(6.2, 4.0))
    entries: dict[str, Artist] = {}
    for place, family in enumerate(families):
        colour, marker, dashes = look(place)
        above = np.array([scores.get((family, k)) for k in sizes], float) - least
        width = 2.0 if family == titles[0] else 1.0
        entries[family] = ax.plot(sizes, above, color=colour, marker=marker, ls=dashes, lw=width, ms=4.5)[0]
    ring = _ring(ax, best.k, 0)
    ax.set_yscale("symlog", linthresh=_CLOSE, linscale=0.7)
    highest = max((score - least for score in scores.values() if score is not None), default=0)
    ax.set_ylim(-1.5, max(1.4 * highest, 1.1 * _CLOSE))
    ax.yaxis.set_major_formatter("{x:,.0f}")
    _count_along(ax)
    name_axes(ax, "number of components", f"{criterion.upper()} above the best ({least:,.1f})")
    entries[f"best: {titles[0]}, {best.k}"] = ring
    add_legend(ax, entries, loc="center left", bbox_to_anchor=(1, 0.5), handlelength=2.6, frameon=False)
    return ax


def _valleys(result: SelectionRecord, ax: Axes) -> Axes:
    cuts = sorted((row["k"], row["repeatability"], row["depth"]) for row in result.table if row["k"] > 1)
    k, repeatability, depth = np.reshape(cuts, (-1, 3)).T
    deep, entries = depth >= LEAST_DEPTH, dict[str, Artist]()
    ax.plot(k, repeatability, color=COLOURS[0], linewidth=1)
    for name, own, fill in ("deep valleys", deep, COLOURS[0]), ("a shallow one", ~deep, "white"):
        entries[name] = ax.plot(k[own], repeatability[own], "o", color=COLOURS[0], markerfacecolor=fill)[0]
    entries["least to pass"] = ax.axhline(LEAST_REPEATABILITY, color=INK, linestyle="--", linewidth=0.8)
    best = result.table[0]
    ring = _ring(ax, best["k"], best["repeatability"] or 1)
    ax.set_ylim(0, 1.06)
    _count_along(ax)
    name_axes(ax, "number of clusters", "repeatability")
    add_legend(ax, entries | {f"best: {best['k']}": ring})
    return ax


def tree(model: Model | Merging, *, ax: Canvas = None) -> Axes:
    """How components join into clusters. Tall branches are distinct, and the dashed line is the cut.

    It shows a fit with ``shape="any"``, what :func:`gaussmix.merge_components` returns, or else the valleys
    between any mixture's components.

    >>> import gaussmix as gx
    >>> from matplotlib.figure import Figure
    >>> tree(gx.Mixture([0.4, 0.3, 0.3], [0, 2, 12], [1, 1, 1]), ax=Figure()).get_xlabel()
    'component'
    """
    joins = model._joins if isinstance(model, Merging) else _joins_of(model)
    clusters, ax = joins.clusters, axes_for(ax)
    k, members = len(clusters), [[c] for c in range(len(clusters))]
    for a, b in joins.pairs:
        both = [*min(members[a], members[b], key=lambda own: clusters[own].min())]
        both += members[b] if both == members[a] else members[a]
        for c in both:
            members[c] = both
    order = members[0]
    tops = np.column_stack([np.argsort(order), np.zeros(k)])
    roots, lines, colours = np.arange(k), [], []
    for step, (pair, height) in enumerate(zip(joins.pairs, joins.heights, strict=True)):
        a, b = roots[pair]
        is_within = step < k - joins.n_clusters
        lines.append([tuple(tops[a]), (tops[a, 0], height), (tops[b, 0], height), tuple(tops[b])])
        colours.append(look(clusters[a]).colour if is_within else GREY)
        tops[a], roots[roots == b] = ((tops[a, 0] + tops[b, 0]) / 2, height), a
    ax.add_collection(LineCollection(lines, colors=colours, linewidths=1.3))
    for c in range(joins.n_clusters):
        places = np.flatnonzero(clusters[order] == c)
        ax.plot(places, 0 * places, look(c).marker, color=look(c).colour, ms=min(5, 200 / k), clip_on=False)
    if 1 < joins.n_clusters < k:
        cut = joins.heights[k - joins.n_clusters - 1 :][:2].mean()
        ax.axhline(cut, color=INK, linestyle="--", linewidth=0.8)
    if k <= _MOST_NUMBERED:
        ax.set_xticks(range(k), map(str, order), size="small" if k <= 20 else "x-small")
    else:
        middles = [np.flatnonzero(clusters[order] == c).mean() for c in range(joins.n_clusters)]
        ax.set_xticks(middles, map(str, range(joins.n_clusters)))
    ax.set(xlim=(-1, k), ylim=(0, 1.05 * joins.heights.max(initial=0) or 1))
    ax.tick_params(axis="x", length=0, pad=7)
    upwards = "1 − overlap" if isinstance(model, Merging) else "worth of the valley"
    name_axes(ax, "component" if k <= _MOST_NUMBERED else "cluster", upwards)
    return ax


def _joins_of(model: Model) -> Joins:
    mixture = mixture_of(model, "tree")
    if mixture._parts.joins:
        return mixture._parts.joins
    if mixture._base is None:
        raise ValueError(
            "Categories have no valleys. Draw the tree of gaussmix.merge_components(model, data)."
        )
    found = valleys(mixture._base)
    return Joins(mixture.clusters, found.pairs, found.heights)
