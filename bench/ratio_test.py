"""The likelihood ratio test and bootstrap errors: their speed beside mclust's, and the test's size."""

import numpy as np
from common import beside, in_r, real_table, seconds
from common import size as shrunk
from scipy.stats import kstest

import gaussmix as gx

# R has Old Faithful too. mclust cannot start above k = 1: it tests k = 1, 2, ... in turn, up to maxG.
TEST = """
suppressMessages(library(mclust)); set.seed(1); a <- commandArgs(TRUE)
n <- as.integer(a[2:3])
cat(system.time(mclustBootstrapLRT(faithful, a[1], nboot = n[1], maxG = n[2], verbose = FALSE))[[3]])
"""
BOOTSTRAP = """
suppressMessages(library(mclust)); set.seed(1); a <- commandArgs(TRUE); n <- as.integer(a[3])
fit <- Mclust(faithful, G = as.integer(a[1]), modelNames = "VVV", verbose = FALSE)
cat(system.time(MclustBootstrap(fit, n, a[2], verbose = FALSE))[[3]] / n)
"""


def speed():
    rows, resamples = real_table("faithful"), shrunk(499)
    for family in "EEE", "VVV":
        for most in 1, 2:

            def tests(family=family, most=most):
                for k in range(1, most + 1):
                    gx.likelihood_ratio_test(rows, k, covariance=family, resamples=resamples)

            job = f"The ratio test, {family}, k = {('1', '1 and 2')[most - 1]}"
            yield beside(job, seconds(tests), "`mclustBootstrapLRT`", *in_r(TEST, family, resamples, most))
    for k in 2, 3:
        fit = gx.fit(rows, k)
        ours = seconds(lambda fit=fit: fit.standard_errors(rows, shrunk(999))) / shrunk(999)
        # mclust draws random weights, as gaussmix does, or resamples the rows.
        for kind, count in ("wlbs", 49), ("bs", 499):
            (theirs,) = in_r(BOOTSTRAP, k, kind, shrunk(count))
            yield beside(f"A bootstrap refit, k = {k}", ours, f"`MclustBootstrap`, {kind}", theirs)


def size():
    """How often the test rejects, on tables for which k is right."""
    model, tables = gx.Mixture([0.6, 0.4], [[0, 0], [4, 2]], [[[1, 0.5], [0.5, 1]]] * 2), shrunk(200)
    for family, gaps in ("full", 0.0), ("tied", 0.15):
        rng, p = np.random.default_rng(0), np.empty(tables)
        for table in range(tables):
            rows = model.sample(150, seed=rng)
            rows[rng.random(rows.shape) < gaps] = np.nan
            p[table] = gx.likelihood_ratio_test(rows, 2, covariance=family, resamples=39, seed=rng).p_value
        yield {
            "Tables": f"{tables}, {family}, {gaps:.0%} gaps",
            "p ≤ 0.05": f"{(p <= 0.05).mean():.1%}",
            "p ≤ 0.5": f"{(p <= 0.5).mean():.1%}",
            "Kolmogorov–Smirnov p": f"{kstest(p - rng.random(tables) / 40, 'uniform').pvalue:.2f}",
        }
