"""Clusters of any shape, beside HDBSCAN and Genie: python bench/shapes.py [ROWS ...]

Two moons and a ring around a blob are turned at random into 2 or 10 columns, with the same noise in each.
gaussmix and Genie are told that there are four clusters. HDBSCAN is told that each has a twentieth of the rows.
Each run has a process of its own, which is stopped after SECONDS, and is not tried on more rows after that.
"""

import os
import subprocess
import sys
import time
from contextlib import suppress
from importlib.util import find_spec

import numpy as np
from common import machine
from sklearn.metrics import adjusted_rand_score

SECONDS = float(os.environ.get("SECONDS_A_RUN", 120))


def shapes(n, d):
    rng = np.random.default_rng(0)
    labels, turn = rng.integers(4, size=n), rng.random(n)
    moon, ring = np.exp(1j * np.pi * turn), np.exp(2j * np.pi * turn)
    points = np.choose(labels, [moon, 1 + 0.5j - moon, 4 + ring, 4 + 0.25 * turn * ring**97])
    rows = np.column_stack([points.real, points.imag, np.zeros((n, d - 2))]) + rng.normal(0, 0.07, (n, d))
    return rows @ np.linalg.qr(rng.normal(size=(d, d)))[0], labels


def gaussmix():
    from gaussmix import fit

    return lambda rows: fit(rows, 4, shape="any").model.predict(rows)


def hdbscan():
    from sklearn.cluster import HDBSCAN

    return lambda rows: HDBSCAN(max(len(rows) // 20, 2), min_samples=10, n_jobs=-1, copy=True).fit_predict(
        rows
    )


def genie():
    from genieclust import Genie

    return lambda rows: Genie(n_clusters=4).fit_predict(rows)


def timed(method, n, d):
    cluster, (rows, labels) = method(), shapes(n, d)
    cluster(rows[:200])  # imports and compiles what it needs
    start = time.perf_counter()
    found = cluster(rows)
    print(f"{time.perf_counter() - start:.2f} s ({adjusted_rand_score(labels, found):.3f})")


def main(sizes):
    methods = [gaussmix, hdbscan] + [genie] * bool(find_spec("genieclust"))
    print(f"{machine()}: seconds to label every row (adjusted Rand index)")
    for d in 2, 10:
        late = set()
        for n in sizes:
            cells = []
            for method in methods:
                cell = f"over {SECONDS:g} s"
                if method not in late:
                    late.add(method)
                    with suppress(subprocess.TimeoutExpired):
                        command = [sys.executable, __file__, method.__name__, str(n), str(d)]
                        cell = subprocess.check_output(command, text=True, timeout=SECONDS).strip()
                        late.remove(method)
                cells.append(f"{method.__name__} {cell}")
            print(f"{n:,} × {d}: " + ", ".join(cells), flush=True)


if __name__ == "__main__":
    if sys.argv[1:2] and sys.argv[1].isalpha():
        timed(globals()[sys.argv[1]], *map(int, sys.argv[2:]))
    else:
        main([int(float(n)) for n in sys.argv[1:]] or [10**4, 10**5, 10**6])
