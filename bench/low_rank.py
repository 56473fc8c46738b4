"""A low-rank iteration against a full one, and a wide fit's memory: python bench/low_rank.py [rows] (Linux)"""

import sys
import time
import warnings
from pathlib import Path

import numpy as np
from common import machine, seconds_per_step
from footprint import megabytes

import gaussmix as gx

K, RANK = 4, 16


def truth(d, apart):
    """``apart`` is how much the components differ. Near 0 they overlap, so no work can be skipped."""
    rng = np.random.default_rng(0)
    loadings = (rng.normal(size=(d, RANK)) + apart * rng.normal(size=(K, d, RANK))) / RANK**0.5
    return gx.Mixture.from_loadings(
        np.full(K, 1 / K), apart * rng.normal(size=(K, d)), loadings, np.tile(rng.uniform(0.5, 2, d), (K, 1))
    )


def iterations(n, d=1024):
    for label, apart in (("overlapping", 0.01), ("distinct", 1.0)):
        rows = (start := truth(d, apart)).sample(n, seed=0)
        plain = {"init": start, "tol": 0, "accelerate": False, "choose": "likelihood"}

        def each(short, long, rows=rows, options=plain, **kind):
            return seconds_per_step(
                lambda steps: gx.fit(rows, max_iter=steps, **options, **kind), short, long, 2
            )

        low, full = each(1, 21, rank=RANK), each(1, 3)
        print(
            f"  {label:12}{n:,} × {d:,}: {low * 1e3:.1f} ms, full {full * 1e3:.0f} ms: {full / low:.1f} times"
        )


def memory(n, d=20_000):
    rows, labels = truth(d, 1.0).sample(n, seed=0, return_labels=True)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, start = megabytes("VmRSS"), time.perf_counter()
    fit = gx.fit(rows, K, rank=RANK)
    took, beyond = time.perf_counter() - start, megabytes("VmHWM") - before
    groups = len(set(zip(labels, fit.model.predict(rows), strict=True)))
    print(
        f"  default fit {n:,} × {d:,}: {beyond:.0f} MB beyond the data's {rows.nbytes / 1e6:.0f}, {took:.1f} s",
        end="",
    )
    print(", and the groups are found" if groups == K else ", and the groups are NOT found")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    size = int(sys.argv[1]) if sys.argv[1:] else 20_000
    print(f"{machine()}\nk = {K}, rank {RANK}")
    memory(size // 10)
    iterations(size)
