"""Figures as SVG images. Their text stays text, so that the browser's fonts show any script."""

from __future__ import annotations

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from gaussmix import plot
from gaussmix._types import Floats, Ints
from gaussmix.errors import printable
from gaussmix.inference.record import SelectionRecord
from gaussmix.plot._fits import family_of
from gaussmix.plot._style import (
    COLOURS,
    GREY,
    INK,
    MOST_IN_LEGEND,
    axes_for,
    look,
    markers,
    name_axes,
    name_ticks,
)
from gaussmix.report.wording import short

_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "gaussmix",
    "font.size": 9.5,
    "axes.edgecolor": GREY,
    "axes.formatter.limits": (-4, 7),
    "xtick.color": "#555555",
    "ytick.color": "#555555",
}
WIDTH, _PIXELS_AN_INCH, _DPI = 6.2, 112, 170
_MOST_FAMILIES = 5
_LABEL_WIDTH = 28
REAL, DRAWN = "#B4BCC6", COLOURS[1]


class Picture(NamedTuple):
    url: str
    width: int
    height: int


def picture(draw: Callable[[Figure], object], height: float, width: float = WIDTH) -> Picture:
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        draw(figure := Figure((width, height), layout="constrained"))
        figure.savefig(file := io.BytesIO(), format="svg", dpi=_DPI, metadata={"Date": None})
    url = "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
    return Picture(url, round(width * _PIXELS_AN_INCH), round(height * _PIXELS_AN_INCH))


def _label_rows(ax: Any, labels: Sequence[str], width: int) -> None:
    names = [short(printable(text), width) for text in labels]
    name_ticks(ax.yaxis, range(len(names)), names, width, color=INK)
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.tick_params(axis="y", length=0)


def legend(figure: Figure, clusters: Sequence[int], more: dict[str, Any] | None = None) -> None:
    entries = markers(clusters if 1 < len(clusters) <= MOST_IN_LEGEND + 1 else [], "cluster") | (more or {})
    if n := len(entries):
        style: dict[str, Any] = {"frameon": False, "handletextpad": 0.3, "columnspacing": 1.2}
        style |= {"loc": "outside upper center", "ncols": n if n <= 5 else -(-n // 2)}
        figure.legend(entries.values(), entries.keys(), **style)


def profile(
    labels: Sequence[str], clusters: Sequence[int], centres: Floats, spreads: Floats | None = None
) -> Picture:
    """(clusters, labels) standardised means with their spreads, or else probabilities."""
    title = "share of the cluster" if spreads is None else "standard deviations from the overall average"

    def dots(figure: Figure) -> None:
        ax, y = axes_for(figure), np.arange(len(labels))
        for band in y[::2].tolist():
            ax.axhspan(band - 0.5, band + 0.5, color="#F3F5F7", linewidth=0)
        for place, c in enumerate(clusters):
            own, (colour, marker, _) = y + 0.8 * ((place + 0.5) / len(clusters) - 0.5), look(c)
            x, half = centres[place], None if spreads is None else spreads[place]
            ends = (0 * x, x) if half is None else (x - half, x + half)
            ax.hlines(own, *ends, color=colour, linewidth=1.6, alpha=0.5)
            ax.plot(x, own, marker, color=colour, markersize=5.5, clip_on=False)
        if spreads is None:
            ax.set_xlim(0, 1.02)
            ax.xaxis.set_major_formatter(PercentFormatter(1))
        else:
            ax.axvline(0, color=GREY, linewidth=0.8, zorder=1)
        ax.spines["left"].set_visible(False)
        ax.set_xlabel(title, loc="right")
        _label_rows(ax, labels, _LABEL_WIDTH)
        ax.tick_params(axis="y", pad=7)
        legend(figure, clusters)

    def tiles(figure: Figure) -> None:
        ax = axes_for(figure)
        scale: dict[str, Any] = {"cmap": "Blues", "vmin": 0, "vmax": 1}
        scale = scale if spreads is None else {"cmap": "RdBu_r", "vmin": -2.5, "vmax": 2.5}
        image = ax.imshow(centres.T, aspect="auto", interpolation="none", **scale)
        step = 1 + len(clusters) // 21
        ax.set_xticks(range(0, len(clusters), step), map(str, clusters[::step]), size="small")
        ax.set_xlabel("cluster")
        ax.spines[:].set_visible(False)
        _label_rows(ax, labels, _LABEL_WIDTH)
        bar: dict[str, Any] = {"format": PercentFormatter(1)} if spreads is None else {"extend": "both"}
        figure.colorbar(image, location="top", label=title, aspect=40, shrink=0.8, **bar)

    if len(clusters) > MOST_IN_LEGEND:
        return picture(tiles, 1.5 + 0.24 * len(labels))
    return picture(dots, 1.0 + len(labels) * max(0.24, 0.07 * len(clusters) + 0.06 + 0.6 / len(labels)))


def scores(selection: SelectionRecord) -> Picture:
    def draw(figure: Figure) -> None:
        leading = list(dict.fromkeys(map(family_of, selection.table)))[:_MOST_FAMILIES]
        table = [row for row in selection.table if family_of(row) in leading]
        ax = plot.selection(replace(selection, table=table), ax=figure)
        name_axes(ax, "number of clusters", "points behind the best")

    return picture(draw, 3.1)


def _on_axis(values: Floats, axis: Any, dates: bool) -> Any:
    if not dates:
        axis.set_major_locator(MaxNLocator(4))
        return values
    axis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=5))  # type: ignore[no-untyped-call]
    axis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    return values / 86_400  # matplotlib counts days from 1970


class Bars(NamedTuple):
    """One column's shares of real and of drawn rows, between ``edges`` or at ``levels``.

    ``distance`` is the largest difference in the share below any value, or in any set of levels.
    """

    real: Floats
    drawn: Floats
    distance: float
    edges: Floats | None = None
    levels: Ints | None = None


def real_and_drawn(bars: Bars, levels: Sequence[str], dates: bool) -> Picture:
    def draw(figure: Figure) -> None:
        ax = axes_for(figure)
        ax.spines["left"].set_visible(False)
        ax.tick_params(labelsize="small")
        if bars.edges is None:
            y = np.arange(len(levels))
            ax.barh(y - 0.18, bars.real, 0.36, color=REAL)
            ax.barh(y + 0.18, bars.drawn, 0.36, color=DRAWN)
            ax.xaxis.set(
                major_locator=MaxNLocator(3, steps=[1, 2, 5]),
                major_formatter=lambda share, _: f"{100 * share:g}%",
            )
            _label_rows(ax, levels, 14)
        else:
            edges = _on_axis(bars.edges, ax.xaxis, dates)
            ax.stairs(bars.real, edges, fill=True, color=REAL)
            ax.stairs(bars.drawn, edges, color=DRAWN, linewidth=1.4)
            ax.set_yticks([])

    return picture(draw, 1.45, 2.3)


def scatters(real: Floats, drawn: Floats, titles: Sequence[str], dates: Sequence[bool]) -> Picture:
    def draw(figure: Figure) -> None:
        panels = figure.subplots(1, 2, sharex=True, sharey=True)
        for ax, rows, colour, title in zip(
            panels, (real, drawn), ("#566270", DRAWN), ("real", "drawn"), strict=True
        ):
            x, y = map(_on_axis, rows.T, (ax.xaxis, ax.yaxis), dates)
            ax.plot(x, y, "o", color=colour, markersize=2.8, markeredgewidth=0, alpha=0.45, rasterized=True)
            ax.spines[["top", "right"]].set_visible(False)
            ax.set_title(title, size="medium")
            name_axes(ax, titles[0], titles[1] if ax is panels[0] else None, width=32)

    return picture(draw, 3.0)
