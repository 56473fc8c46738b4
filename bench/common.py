"""The shapes, data and timing that the benchmarks share."""

import os
import platform
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np


class Shape(NamedTuple):
    n: int
    d: int
    k: int
    covariance: str = "full"

    def __str__(self):
        return f"{self.n:,} × {self.d}, k = {self.k}, {self.covariance}"


SHAPES = {
    "A": Shape(1_000_000, 2, 8),
    "B": Shape(200_000, 8, 16),
    "C": Shape(50_000, 32, 32),
    "D": Shape(20_000, 128, 16),
    "E": Shape(50_000, 40, 256, "diag"),
}


def clusters(shape, separation=1.0):
    """Return rows and starting means. At separation 1 the clusters overlap, so no work can be skipped."""
    rng = np.random.default_rng(0)
    means = rng.normal(size=(shape.k, shape.d)) * 2 * separation / np.sqrt(shape.d)
    rows = means[rng.integers(shape.k, size=shape.n)] + rng.normal(size=(shape.n, shape.d))
    return rows, means + 0.1 * rng.normal(size=means.shape)


def seconds(action, repeats=3):
    """The shortest of several runs, which is the one least disturbed by the rest of the machine."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return min(times)


def seconds_per_step(run, short, long, repeats=3):
    """The difference between two run lengths, which leaves out start-up, per step."""
    return (seconds(lambda: run(long), repeats) - seconds(lambda: run(short), repeats)) / (long - short)


def keep_freed_memory():
    """Start again with malloc told to keep its pages: page faults would overstate the peers' times."""
    settings = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "8000000000"}
    if any(os.environ.get(name) != value for name, value in settings.items()):
        os.execve(sys.executable, [sys.executable, *sys.argv], os.environ | settings)


def machine():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    name = next((line.split(":")[1].strip() for line in lines if line.startswith("model name")), "")
    return f"{name} {platform.machine()}, {os.cpu_count()} cores".strip()
