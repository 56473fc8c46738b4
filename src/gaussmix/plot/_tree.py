"""The tree that joins components into clusters."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from gaussmix.inference.merging import Merging
from gaussmix.models.joins import Joins
from gaussmix.models.valleys import valleys
from gaussmix.plot._scene import Model, mixture_of
from gaussmix.plot._style import GREY, INK, Canvas, axes_for, look, name_axes

_MOST_NUMBERED = 30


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
        ax.axhline(
            joins.heights[k - joins.n_clusters - 1 :][:2].mean(), color=INK, linestyle="--", linewidth=0.8
        )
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
