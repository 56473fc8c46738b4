"""An EM iteration in every library, from one start: python bench/compare.py [--write]

It takes about a quarter of an hour. --write replaces the table and the chart in docs/.
"""

import argparse
import re
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import peers
from common import SHAPES, dgemm_rate, machine
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
# Okabe and Ito's colours.
COLOURS = ["#D55E00", "#0072B2", "#56B4E9", "#009E73", "#CC79A7", "#E69F00", "#777777"]


def table(results, rate):
    def row(label, cells):
        return f"| {label} | " + " | ".join(cells) + " |"

    ours = [result[0] for result in results["gaussmix"]]
    lines = [row("Milliseconds", SHAPES), "|---|" + "--:|" * len(SHAPES)]
    for name, own in results.items():
        lines.append(row(name, (r if isinstance(r, str) else f"{r[0]:,.{int(r[0] < 100)}f}" for r in own)))
    pairs = zip(results["scikit-learn"], ours, strict=True)
    lines.append(
        row(
            "**Times scikit-learn**", (r if isinstance(r, str) else f"**{r[0] / ms:.1f}**" for r, ms in pairs)
        )
    )
    shares = (f"{shape.flops / ms / 1e6 / rate:.0%}" for shape, ms in zip(SHAPES.values(), ours, strict=True))
    lines.append(row(f"Share of dgemm's {rate:.0f} GFLOP/s", shares))
    return "\n".join([*lines, "", f"Measured on {machine()}, with scikit-learn {version('scikit-learn')}."])


def chart(results):
    figure = Figure(figsize=(11, 2.8), layout="constrained")
    axes = figure.subplots(1, len(SHAPES), sharey=True)
    for place, (ax, (label, shape)) in enumerate(zip(axes, SHAPES.items(), strict=True)):
        cells = [own[place] for own in results.values()]
        times = [0 if isinstance(cell, str) else cell[0] for cell in cells]
        words = [cell if isinstance(cell, str) else f"{cell[0]:,.0f}" for cell in cells]
        ax.bar_label(ax.barh(list(results), times, color=COLOURS), words, padding=3, fontsize=9)
        ax.set_title(
            f"{label}: {shape.n:,} × {shape.d}\nk = {shape.k}, {shape.covariance}", fontsize=10, loc="left"
        )
        ax.set(xlim=(0, 1.35 * max(times)), xticks=[])
        ax.spines[["top", "right", "bottom"]].set_visible(False)
        ax.tick_params(left=False)
    axes[0].invert_yaxis()
    figure.supxlabel("Milliseconds an EM iteration (shorter is better)", fontsize=10)
    return figure


def check_likelihoods(results):
    for name, own in results.items():
        for label, result, ours in zip(SHAPES, own, results["gaussmix"], strict=True):
            if not isinstance(result, str) and not np.isclose(
                result[1], ours[1], rtol=1e-4 if name == "gmmx" else 1e-9
            ):
                sys.exit(
                    f"On {label}, {name} reaches {result[1]} and gaussmix {ours[1]}: the times do not compare."
                )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true")
    write = parser.parse_args().write
    rate = dgemm_rate()
    results = {}
    for name in peers.LIBRARIES:
        print(f"Timing {name}", file=sys.stderr, flush=True)
        results[name] = peers.measure(name, list(SHAPES.values()), budget=1.5, patience=100)
    text = table(results, max(rate, dgemm_rate()))
    print(text)
    check_likelihoods(results)
    if write:
        page = DOCS / "performance.md"
        page.write_text(
            re.sub(
                r"(?s)(?<=<!-- compare -->\n).*(?=\n<!-- end -->)", f"\n{text}\n", page.read_text("utf-8")
            ),
            "utf-8",
        )
        chart(results).savefig(DOCS / "images" / "speed.png", dpi=110)
