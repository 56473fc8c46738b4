"""The shapes, data and timing that the benchmarks share."""

import ctypes
import json
import os
import platform
import re
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}
SHARED = Path(__file__).resolve().parents[2] / "shared"
QUICK = "BENCH_QUICK" in os.environ


def size(n):
    """A number of rows or of trials, which --quick shrinks."""
    return max(n // 50, 2) if QUICK else n


class Shape(NamedTuple):
    n: int
    d: int
    k: int
    covariance: str = "full"

    def __str__(self):
        return f"{self.n:,} × {self.d}, k = {self.k}, {self.covariance}"

    @property
    def flops(self):
        n, d, k, covariance = self
        return n * k * (2 * d * (d + 1) + 4 * d if covariance == "full" else 8 * d)


SHAPES = {
    "A": Shape(size(1_000_000), 2, 8),
    "B": Shape(size(200_000), 8, 16),
    "C": Shape(size(50_000), 32, 32),
    "D": Shape(20_000, 8 if QUICK else 128, 16),
    "E": Shape(50_000, 40, size(256), "diag"),
}


def clusters(shape, separation=1.0):
    """Return rows and starting means. At separation 1 the clusters overlap, so no work can be skipped."""
    rng = np.random.default_rng(0)
    means = rng.normal(size=(shape.k, shape.d)) * 2 * separation / np.sqrt(shape.d)
    rows = means[rng.integers(shape.k, size=shape.n)] + rng.normal(size=(shape.n, shape.d))
    return rows, means + 0.1 * rng.normal(size=means.shape)


def overlapping(shape, unlike=0.0, seed=0):
    """The mixture behind ``clusters``. ``unlike`` gives its components other weights, sizes and shapes."""
    import gaussmix as gx

    rng, (_, d, k, _) = np.random.default_rng(seed), shape
    means = rng.normal(size=(k, d)) * 2 / np.sqrt(d)
    roots = (np.eye(d) + unlike * rng.normal(size=(k, d, d))) * np.exp(unlike * rng.normal(size=(k, 1, 1)))
    weights = rng.dirichlet(np.full(k, 3.0)) if unlike else np.full(k, 1 / k)
    return gx.Mixture(weights, means, roots @ roots.swapaxes(1, 2))


def seconds(action, repeats=3):
    """The shortest of several runs, which is the one least disturbed by the rest of the machine."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def once(action):
    """The result, and the seconds that it took."""
    start = time.perf_counter()
    return action(), time.perf_counter() - start


def seconds_per_step(run, short, long, repeats=3):
    """The difference between two run lengths, which leaves out start-up, per step."""
    return (seconds(lambda: run(long), repeats) - seconds(lambda: run(short), repeats)) / (long - short)


def figure(value):
    """Two or three digits, which is all that a timing has."""
    return f"{value:,.{0 if value >= 9.95 else 1 if value >= 0.995 else 2}f}"


def duration(spent):
    scale, unit = (1, "s") if spent >= 1 else (1e3, "ms") if spent >= 1e-3 else (1e6, "µs")
    return f"{figure(spent * scale)} {unit}"


def beside(job, ours, peer, theirs):
    """A row that sets our seconds beside a peer's."""
    return {"Job": job, "gaussmix": duration(ours), "Peer": peer, "Times as fast": figure(theirs / ours)}


def peak_memory():
    """Returns a function that gives the most megabytes held since, beyond those held at the start. Linux only."""

    def megabytes(field):
        return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6

    ctypes.CDLL(None).malloc_trim(0)  # kept pages would hide what is allocated next
    Path("/proc/self/clear_refs").write_text("5")
    before = megabytes("VmRSS")
    return lambda: megabytes("VmHWM") - before


def in_r(script, *arguments, timeout=600):
    """The numbers that an R script prints."""
    command = ["Rscript", "-", *map(str, arguments)]
    done = subprocess.run(
        command, input=script, stdout=subprocess.PIPE, text=True, check=True, timeout=timeout
    )
    return [float(word) for word in done.stdout.split()]


def keep_freed_memory():
    """Start again with malloc told to keep its pages: page faults would overstate the peers' times."""
    if any(os.environ.get(name) != value for name, value in KEEP_FREED_MEMORY.items()):
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | KEEP_FREED_MEMORY)


def machine():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    name = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), "")
    return f"{name} {platform.machine()}, {os.cpu_count()} cores".strip()


def dgemm_rate():
    """NumPy's float64 matrix product, in GFLOP/s."""
    square = np.random.default_rng(0).normal(size=(3000, 3000))
    return 2 * 3000**3 / seconds(lambda: square @ square, 5) / 1e9


def real_table(name):
    """The complete rows of a reference set. Those lie beside the checkout."""
    import pandas as pd

    folder = SHARED / "data"
    if not folder.is_dir():
        sys.exit("This benchmark needs the reference data in ../shared/data.")
    entry = json.loads((folder / "reference.json").read_text())["mclust"][name]
    return pd.read_csv(folder / entry["file"])[entry["columns"]].dropna().to_numpy(float)
