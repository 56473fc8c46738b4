"""Clusters of any shape, beside HDBSCAN and Genie.

Two moons and a ring around a blob are turned at random into 2 or 10 columns, with the same noise in each.
gaussmix and Genie are told that there are four clusters. HDBSCAN is told that each has a twentieth of the rows.
Each run has a process of its own, which is stopped after SECONDS, and is not tried on more rows after that.
"""

import subprocess
import sys

import numpy as np
from common import duration, once, size
from sklearn.metrics import adjusted_rand_score

SECONDS = 15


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
    found, spent = once(lambda: cluster(rows))
    print(f"{duration(spent)} ({adjusted_rand_score(labels, found):.2f})")


def speed():
    for d in 2, 10:
        late = set()
        for n in map(size, (10**4, 10**5, 10**6)):
            row = {"Rows × columns": f"{n:,} × {d}"}
            for name, method in {"gaussmix": gaussmix, "HDBSCAN": hdbscan, "Genie": genie}.items():
                row[name] = f"over {SECONDS} s"
                if name not in late:
                    command = [sys.executable, __file__, method.__name__, str(n), str(d)]
                    try:
                        row[name] = subprocess.check_output(command, text=True, timeout=SECONDS).strip()
                    except subprocess.TimeoutExpired:
                        late.add(name)
            yield row


if __name__ == "__main__":
    timed(globals()[sys.argv[1]], *map(int, sys.argv[2:]))
