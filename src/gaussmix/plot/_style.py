"""Colours, markers, labels and figures. Nothing here touches matplotlib's global settings."""

from __future__ import annotations

import functools
import os
import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import FigureBase
from matplotlib.lines import Line2D

from gaussmix.errors import printable

Canvas: TypeAlias = Axes | FigureBase | None

# Okabe and Ito's palette for colour-blind readers, without its yellow, which is faint on white.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#444444")
# Seven colours and nine markers give 63 components a pair of their own.
_MARKERS = "o^sDvPX<>"
_DASHES = ("-", "--", "-.", ":")
INK, GREY, PALE = "#1A1A1A", "#8C8C8C", "#DCDCDC"
MOST_IN_LEGEND = len(COLOURS)
SIZE = (5.2, 3.8)


class Look(NamedTuple):
    colour: str
    marker: str
    dashes: str


def look(index: int) -> Look:
    if index < 0:  # noise
        return Look(GREY, "X", _DASHES[1])
    lap, place = divmod(index, len(COLOURS))
    return Look(COLOURS[place], _MARKERS[index % len(_MARKERS)], _DASHES[lap % len(_DASHES)])


def percent(probability: float) -> str:
    return f"{100 * probability:.10g}%"


def plain(text: str, width: int = 48) -> tuple[str, dict[str, Any]]:
    """A user's text in at most three lines, and the Text properties under which it is not read as markup."""
    text = printable(text)
    if len(text) > width:
        text = textwrap.fill(text, width, max_lines=3, placeholder="…")
    properties: dict[str, Any] = {"parse_math": False, "usetex": False}
    if not text.isascii():
        properties["fontfamily"] = _families(text)
    return text, properties


def _families(text: str) -> list[str]:
    """The current fonts, then installed ones for the letters that those lack."""
    current = font_manager.FontProperties()
    families = list(current.get_family())
    lacking = set(map(ord, text.replace("\n", ""))) - _letters(font_manager.findfont(current))
    for font in font_manager.fontManager.ttflist:
        regular = font.style == "normal" and font.weight == 400 and "Last Resort" not in font.name
        if lacking and regular and os.path.exists(font.fname) and (found := lacking & _letters(font.fname)):
            families.append(font.name)
            lacking -= found
    return families


@functools.lru_cache(maxsize=32)
def _letters(path: str) -> frozenset[int]:
    return frozenset(font_manager.get_font(path).get_charmap())


def name_axes(ax: Axes, x: str | None, y: str | None, *, width: int = 48) -> None:
    for set_label, title in ((ax.set_xlabel, x), (ax.set_ylabel, y)):
        if title is not None:
            text, properties = plain(title, width)
            set_label(text, **properties)


def name_ticks(axis: Any, places: Any, names: Iterable[str], width: int, **style: Any) -> None:
    """Users' text along an axis."""
    labels = [plain(name, width) for name in names]
    axis.set_ticks(places, [text for text, _ in labels], **style)
    for label, (_, properties) in zip(axis.get_ticklabels(), labels, strict=True):
        label.set(**properties)


def markers(labels: Iterable[int], noun: str) -> dict[str, Artist]:
    """A legend's entries for the rows with these labels."""
    return {
        f"{noun} {c}" if c >= 0 else "noise": Line2D(
            [], [], color=look(c).colour, marker=look(c).marker, linestyle="none", ms=5
        )
        for c in labels
    }


def add_legend(ax: Axes, entries: dict[str, Artist], **options: Any) -> None:
    if entries:
        style: Any = {"fontsize": "small", "framealpha": 0.8, "edgecolor": "none", "handlelength": 1.6}
        legend = ax.legend(entries.values(), entries.keys(), **style | options)
        for text in legend.get_texts():
            text.set(parse_math=False, usetex=False)


def _figure(ax: FigureBase | None, size: tuple[float, float]) -> FigureBase:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.figure(figsize=size, layout="constrained")


def axes_for(ax: Canvas, projection: str = "rectilinear", size: tuple[float, float] = SIZE) -> Axes:
    """The caller's Axes as they are, or new ones."""
    if ax is None or isinstance(ax, FigureBase):
        ax = _figure(ax, size).add_subplot(projection=projection)
        ax.spines[["top", "right"]].set_visible(False)
    if not isinstance(ax, Axes):
        raise ValueError(f"ax must be one matplotlib Axes or a Figure, not {type(ax).__name__}.")
    if projection == "3d" and ax.name != "3d":
        raise ValueError("A surface needs 3-D Axes. Make them with figure.add_subplot(projection='3d').")
    return ax


def grid_for(ax: Any, shape: tuple[int, ...], size: tuple[float, float], **layout: Any) -> Any:
    """The caller's array of Axes, or a new one of this shape."""
    if ax is None or isinstance(ax, FigureBase):
        rows, columns = (1, *shape)[-2:]
        ax = _figure(ax, size).subplots(rows, columns, squeeze=False, **layout).reshape(shape)
        for panel in ax.flat:
            panel.spines[["top", "right"]].set_visible(False)
    grid = np.asarray(ax, dtype=object)
    if grid.shape != shape or not all(isinstance(panel, Axes) for panel in grid.flat):
        raise ValueError(
            f"ax must be a Figure, or an array of Axes of shape {shape}, not of shape {grid.shape}."
        )
    return grid
