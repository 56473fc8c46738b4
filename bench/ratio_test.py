"""The likelihood ratio test and bootstrap errors against mclust's, on Old Faithful: python bench/ratio_test.py

With "null", it tests tables for which k is right, and prints how often it rejects.
"""

import subprocess
import sys
import time

import numpy as np
from common import machine, real_table, seconds
from scipy.stats import kstest

import gaussmix as gx

RESAMPLES = 499
# mclust cannot start above k = 1. It tests k = 1, 2, ... in turn, up to maxG or the first k that it accepts.
MCLUST = """
suppressMessages(library(mclust)); set.seed(1); a <- commandArgs(TRUE)
took <- system.time(r <- mclustBootstrapLRT(read.table(file("stdin")), a[1], nboot = as.integer(a[2]),
  maxG = as.integer(a[3]), verbose = FALSE))
cat(took[["elapsed"]], rbind(r$obs, r$p.value))
"""
BOOTSTRAP = """
suppressMessages(library(mclust)); set.seed(1); a <- commandArgs(TRUE)
fit <- Mclust(read.table(file("stdin")), G = as.integer(a[1]), modelNames = "VVV", verbose = FALSE)
for (type in c("wlbs", "bs")) cat(system.time(MclustBootstrap(fit, 199, type, verbose = FALSE))[["elapsed"]] / 199, "")
"""


def in_r(script, rows, *arguments):
    command = ["Rscript", "-e", script.replace("\n  ", " ").strip(), *map(str, arguments)]
    table = "\n".join(" ".join(map(str, row)) for row in rows)
    printed = subprocess.run(command, input=table, capture_output=True, text=True, check=True).stdout
    return map(float, printed.split())


def errors(rows, k):
    """mclust draws random weights, as gaussmix does, or resamples the rows."""
    weighted, resampled = in_r(BOOTSTRAP, rows, k)
    fit = gx.fit(rows, k)
    ours = seconds(lambda: fit.standard_errors(rows, 999)) / 999
    print(
        f"errors, k = {k}: {1e6 * ours:.0f} µs a resample, {weighted / ours:.0f}× wlbs, {resampled / ours:.0f}× bs"
    )


def compare(rows, family, most):
    slow, *theirs = in_r(MCLUST, rows, family, RESAMPLES, most)
    began = time.perf_counter()
    tests = [
        gx.likelihood_ratio_test(rows, k + 1, covariance=family, resamples=RESAMPLES) for k in range(most)
    ]
    quick = time.perf_counter() - began
    print(f"{family}, k up to {most}: {quick:.2f} s, {slow / quick:.1f}× mclust ({slow:.2f} s)")
    for test, statistic, p in zip(tests, theirs[::2], theirs[1::2], strict=True):
        print(
            f"  k = {test.k}: {test.statistic:.2f}, p = {test.p_value:.3f}; mclust {statistic:.2f}, p = {p:.3f}"
        )


def under_the_null(label, model, n, family, gaps=0.0, tables=200):
    rng, found = np.random.default_rng(0), []
    for _ in range(tables):
        rows = model.sample(n, seed=rng)
        rows[rng.random(rows.shape) < gaps] = np.nan
        found.append(
            gx.likelihood_ratio_test(rows, len(model), covariance=family, resamples=39, seed=rng).p_value
        )
    p = np.array(found)
    uniform = kstest(p - rng.random(tables) / 40, "uniform").pvalue
    print(
        f"{label}: p ≤ 0.05 in {(p <= 0.05).mean():.1%} of {tables} tables, p ≤ 0.5 in {(p <= 0.5).mean():.1%}; "
        f"Kolmogorov–Smirnov p = {uniform:.2f}",
        flush=True,
    )


if __name__ == "__main__":
    print(machine())
    if sys.argv[1:] == ["null"]:
        pair = gx.Mixture([0.6, 0.4], [[0, 0], [4, 2]], [[[1, 0.5], [0.5, 1]]] * 2)
        under_the_null("k = 2, full", pair, 150, "full")
        under_the_null("k = 2, tied, 15% gaps", pair, 150, "tied", gaps=0.15)
    else:
        gx.likelihood_ratio_test(real_table("faithful"), 1, resamples=9)  # imports
        for family in ("EEE", "VVV"):
            for most in (1, 2):
                compare(real_table("faithful"), family, most)
        for k in (2, 3):
            errors(real_table("faithful"), k)
