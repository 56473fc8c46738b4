"""Covariates beside StepMix, and mixtures of regressions beside flexmix: python bench/designs.py [job ...]

covariates, regressions: CPU seconds and log-likelihoods, at the least effort that gives the peer's number of starts.
crossing: how often the search reaches the optimum that EM finds from the true classes.
memory: the peak of a fit whose rows come in chunks.
"""

import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings

import numpy as np
import pandas as pd

import gaussmix as gx

SIZES, STARTS = (5000, 20_000), 10
FLEXMIX = """
suppressMessages(library(flexmix)); t <- read.csv("{path}"); set.seed(0)
time <- system.time(f <- stepFlexmix(y ~ x0 + x1 + x2, data = t, k = 3, nrep = {starts}, verbose = FALSE))
cat(time[["user.self"]], logLik(f))
"""


def classes(n, seed=0):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(n, 3))
    label = (z @ [[0, 1, -0.5], [0, 0.5, 0.5], [0, 0, 1]] + rng.gumbel(size=(n, 3))).argmax(axis=1)
    y = rng.normal(size=(n, 6)) + np.array([[0] * 6, [1.2] * 6, [1.2, -1.2] * 3])[label]
    return pd.DataFrame(np.c_[y, z], columns=[*"abcdef", "z0", "z1", "z2"])


def lines(n, k=3, p=3, seed=0):
    """They all cross at the middle of the rows."""
    rng = np.random.default_rng(seed)
    x, label = rng.normal(size=(n, p)), rng.integers(k, size=n)
    y = (x * rng.normal(0, 2 / p**0.5, (k, p))[label]).sum(axis=1) + rng.normal(0, 0.5, n)
    return pd.DataFrame(x).add_prefix("x").assign(y=y), label


def ours(table, **options):
    for effort in 0.25, 0.5, 0.75, 1, 1.25, 1.5, 2, 4:
        if (fit := gx.fit(table, 3, effort=effort, **options))._searched[0] >= STARTS:
            break
    times = []
    for _ in range(5):
        start = time.process_time()
        gx.fit(table, 3, effort=effort, threads=1, **options)
        times.append(time.process_time() - start)
    print(f"gaussmix  {min(times):8.3f} s  {fit.loglik:.3f}  {fit._searched[0]} starts, effort {effort}")
    return min(times)


def beside(name, own, seconds, loglik):
    print(f"{name:9} {seconds:8.3f} s  {loglik:.3f}  {STARTS} starts  {seconds / own:.0f} times as long")


def covariates(n):
    from stepmix import StepMix

    table = classes(n)
    own, (y, z) = (
        ours(table, covariance="diag", covariates=["z0", "z1", "z2"]),
        np.hsplit(table.to_numpy(), [6]),
    )
    peer = StepMix(
        3, measurement="gaussian_diag", structural="covariate", n_init=STARTS, random_state=0, progress_bar=0
    )
    start = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        peer.fit(y, z)
    beside("StepMix", own, time.process_time() - start, peer.score(y, z) * n)


def regressions(n):
    own = ours(table := lines(n)[0], predictors=["x0", "x1", "x2"])
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := f"{folder}/lines.csv", index=False)
        script = FLEXMIX.format(path=path, starts=STARTS)
        beside("flexmix", own, *map(float, subprocess.check_output(["Rscript", "-e", script]).split()))


def crossing(tables=10):
    for n, k, p in (150, 2, 1), (300, 3, 2), (600, 4, 3), (1000, 3, 10), (2000, 6, 2):
        reached = 0
        for seed in range(tables):
            table, label = lines(n, k, p, seed)
            with warnings.catch_warnings(action="ignore"):
                found, known = (
                    gx.fit(table, k, predictors=list(table)[:p], init=own) for own in (None, label)
                )
            reached += found.loglik > known.loglik - 0.5
        print(f"{n} rows, {k} lines, {p} predictors: {reached} of {tables}")


def memory():
    class Chunks:
        def __init__(self, count):
            self.count = count

        def __iter__(self):
            return (classes(20_000, seed) for seed in range(self.count))

    for count in 40, 160:
        tracemalloc.start()
        gx.fit(Chunks(count), 3, covariance="diag", covariates=["z0", "z1"], predictors="z2")
        print(f"{20_000 * count:,} rows: {tracemalloc.get_traced_memory()[1] / 2**20:.0f} MiB at the peak")
        tracemalloc.stop()


if __name__ == "__main__":
    for job in sys.argv[1:] or ["covariates", "regressions", "crossing", "memory"]:
        for size in [[n] for n in SIZES] if job in ("covariates", "regressions") else [[]]:
            print(job, *size)
            globals()[job](*size)
