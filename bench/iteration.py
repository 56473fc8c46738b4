"""An EM iteration in every library, from one start."""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import peers
from common import QUICK, SHAPES, Shape, beside, clusters, dgemm_rate, figure, in_r, machine
from matplotlib.figure import Figure

from gaussmix import __version__, _native

CHART = Path(__file__).parents[1] / "docs" / "images" / "speed.png"
# Okabe and Ito's colours.
COLOURS = ["#D55E00", "#0072B2", "#56B4E9", "#009E73", "#CC79A7", "#E69F00", "#777777"]


def setup():
    numbers = in_r('for (name in c("mclust", "flexmix", "mice")) cat(unlist(packageVersion(name))[1:3], "")')
    in_cran = [
        f"{name} {'.'.join(f'{part:.0f}' for part in numbers[3 * place : 3 * place + 3])}"
        for place, name in enumerate(["mclust", "flexmix", "mice"])
    ]
    names = "numpy scipy scikit-learn gmmx tgmm pomegranate stepmix lightgbm genieclust"
    compiler = subprocess.check_output(["c++", "-dumpfullversion"], text=True).strip()
    facts = {
        "Machine": f"{machine()}, {_native.targets()[0].upper()}",
        "gaussmix": f"{__version__}, on Python {sys.version.split()[0]}, built by GCC {compiler}",
        "Libraries": ", ".join([*(f"{name} {version(name)}" for name in names.split()), *in_cran]),
    }
    return ({"Measured with": name, "": fact} for name, fact in facts.items())


def libraries():
    results = {name: peers.measure(name, list(SHAPES.values())) for name in peers.LIBRARIES}
    for name, own in results.items():
        for label, result, (_, loglik) in zip(SHAPES, own, results["gaussmix"], strict=True):
            close = isinstance(result, str) or np.isclose(
                result[1], loglik, 1e-4 if name == "gmmx" else 1e-9, 0
            )
            assert close, f"On {label}, {name} reaches {result[1]} and gaussmix {loglik}."
    times = {name: [r if isinstance(r, str) else r[0] for r in own] for name, own in results.items()}
    ours, *others = ([np.nan if isinstance(ms, str) else ms for ms in own] for own in times.values())
    rate = dgemm_rate()
    lines = {
        name: [ms if isinstance(ms, str) else figure(ms) for ms in own] for name, own in times.items()
    } | {
        "**Times scikit-learn**": [f"**{figure(ratio)}**" for ratio in np.divide(others[0], ours)],
        "Times the fastest peer": map(figure, np.nanmin(others, axis=0) / ours),
        f"Share of dgemm's {rate:.0f} GFLOP/s": [
            f"{shape.flops / ms / 1e6 / rate:.0%}" for shape, ms in zip(SHAPES.values(), ours, strict=True)
        ],
    }
    if "BENCH_WRITE" in os.environ:
        chart(times).savefig(CHART, dpi=110)
    return ({"Milliseconds": name} | dict(zip(SHAPES, cells, strict=True)) for name, cells in lines.items())


def chart(times):
    canvas = Figure(figsize=(11, 2.8), layout="constrained")
    axes = canvas.subplots(1, len(SHAPES), sharey=True)
    for ax, (label, shape), *cells in zip(axes, SHAPES.items(), *times.values(), strict=True):
        lengths = [0 if isinstance(cell, str) else cell for cell in cells]
        words = [cell if isinstance(cell, str) else f"{cell:,.0f}" for cell in cells]
        ax.bar_label(ax.barh(list(times), lengths, color=COLOURS), words, padding=3, fontsize=9)
        ax.set_title(
            f"{label}: {shape.n:,} × {shape.d}\nk = {shape.k}, {shape.covariance}", fontsize=10, loc="left"
        )
        ax.set(xlim=(0, 1.35 * max(lengths)), xticks=[])
        ax.spines[["top", "right", "bottom"]].set_visible(False)
        ax.tick_params(left=False)
    axes[0].invert_yaxis()
    canvas.supxlabel("Milliseconds an EM iteration (shorter is better)", fontsize=10)
    return canvas


def nearest():
    """The two shapes on which a peer comes nearest."""
    rows, means = clusters(shape := Shape(100, 4, 3, "diag"))
    runs = peers.gaussmix(rows, means, "diag"), peers.armadillo(rows, means, "diag")
    # Not in turns, since starting Armadillo's process empties the caches.
    ours, theirs = (peers.in_turns(run, rounds=50, steps=100)[0] / 1000 for run in runs)
    yield beside(str(shape), ours, "Armadillo", theirs)
    # On wide rows JAX now and then waits for ever, so it gets a capped process and several tries.
    shape = Shape(4096, 16 if QUICK else 256, 2)
    tries = [peers.measure("gmmx", [shape], 0.3, 2)[0] for _ in range(4)]
    theirs = np.median([one[0] for one in tries if not isinstance(one, str)])
    (ours,) = peers.in_turns(peers.gaussmix(*clusters(shape), "full"), rounds=6, steps=8)
    yield beside(str(shape), ours / 1000, "gmmx, in float32", theirs / 1000)


def sized(d, k, covariance="full"):
    """Rows enough for every component to stand on, and few enough for the slowest peer."""
    needed = 8 * k * (d if covariance == "full" else 4)
    return Shape(max(needed, 8 * d, min(20_000, 400_000 // k, 1_000_000 // d)), d, k, covariance)


def sweep():
    """Look for cliffs: many shapes, beside the fastest peer that did the same work. The manual leaves it out."""
    kinds = "tied", "diag", "spherical"
    points = [
        *(sized(d, 8) for d in (1, 2, 3, 5, 8, 9, 13, 16, 17, 32, 64, 128)),
        *(sized(d, 2) for d in (256, 512)),
        *(sized(4, k) for k in (1, 2, 3, 33, 256, 1024)),
        *(Shape(n, 4, 3) for n in (100, 1000, 100_000)),
        *(sized(d, k, kind) for kind in kinds for d, k in ((2, 2), (13, 8), (16, 8), (16, 1024), (512, 8))),
        *(Shape(100, 4, 3, kind) for kind in kinds),
    ][: 2 if QUICK else None]
    ours = peers.measure("gaussmix", points, budget=0.3)
    theirs = {
        name: peers.measure(name, points, budget=0.15, patience=2) for name in list(peers.LIBRARIES)[1:]
    }
    for shape, (ms, loglik), *results in zip(points, ours, *theirs.values(), strict=True):
        same = [
            (result[0], name)
            for name, result in zip(theirs, results, strict=True)
            if not isinstance(result, str) and result[0] > 0 and np.isclose(result[1], loglik, rtol=1e-4)
        ]
        least, name = min(same, default=(np.nan, "none"))
        yield beside(str(shape), ms / 1000, name, least / 1000)
