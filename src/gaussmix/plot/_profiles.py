"""Categorical columns: the probability of each level in each component."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from gaussmix.data import column_names, positions
from gaussmix.models import checks
from gaussmix.plot._scene import Columns, Model, mixture_of
from gaussmix.plot._style import MOST_IN_LEGEND, PALE, SIZE, Canvas, add_legend, axes_for, look, plain

# More lines than this cannot be told apart on a page.
_MOST_LEVELS = 120
_INCHES_A_LEVEL = 0.22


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
    shown = mixture._like(mixture._parts.marginal(chosen))
    table, spans = shown._probabilities, shown._schema.spans
    if not 0 < table.shape[1] <= _MOST_LEVELS:
        raise ValueError(
            f"profiles shows 1 to {_MOST_LEVELS} levels, not {table.shape[1]}. Choose other columns."
        )
    shares = shown._parts.whole.weights[:, 0] @ shown._parts.all_categories.probabilities
    if data is not None:
        by_name = mixture.names and set(mixture.names) & set(column_names(data) or ())
        codes = shown._schema.block(shown._rows(data) if by_name else mixture._rows(data)[:, chosen]).codes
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
    labels = [plain(f"{titles[j]} = {level}", 40) for j in spans for level in shown._levels[j]]
    ax.set_yticks(y, [text for text, _ in labels], size="small", parse_math=False, usetex=False)
    for label, (_, properties) in zip(ax.get_yticklabels(), labels, strict=True):
        label.set(**properties)
    ax.set(xlim=(0, 1), ylim=(y[-1] + 0.7, -0.7), xlabel="probability")
    add_legend(ax, entries, loc="upper left", bbox_to_anchor=(1.01, 1))
    return ax
