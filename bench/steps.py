"""A step on the two shapes where a peer comes nearest: python bench/steps.py [small | wide]"""

import sys
import warnings

import numpy as np
import peers
from common import Shape, clusters, keep_freed_memory, machine


def small():
    rows, means = clusters(shape := Shape(100, 4, 3, "diag"))
    runs = peers.gaussmix(rows, means, "diag"), peers.armadillo(rows, means, "diag")
    # Not in turns, since starting Armadillo's process empties the caches.
    ours, theirs = (1000 * peers.in_turns(run, rounds=50, steps=100)[0] for run in runs)
    print(f"{shape}: {ours:.1f} µs, and Armadillo {theirs:.1f} µs")


def wide():
    rows, means = clusters(shape := Shape(4096, 256, 2))
    runs = [peers.gaussmix(rows.astype(dtype), means, "full") for dtype in (np.float64, np.float32)]
    double, single, theirs = peers.in_turns(*runs, peers.gmmx(rows, means, "full"), rounds=6, steps=8)
    print(
        f"{shape}: {double:.1f} ms in float64 and {single:.1f} ms in float32, and gmmx {theirs:.1f} ms in float32"
    )


if __name__ == "__main__":
    keep_freed_memory()
    warnings.simplefilter("ignore")
    print(machine())
    for case in small, wide:
        if sys.argv[1:] in ([], [case.__name__]):
            case()
