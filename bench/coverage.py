"""How often 95% intervals hold the truth, in simulation.

    python bench/coverage.py [--tables 200] [NAME ...]

Names pick the settings that contain them. With 200 tables, a coverage has a standard error of up to 1.5 points.
"""

import argparse
import time
import warnings
from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit

import gaussmix as gx

SHARE, RESAMPLES, DRAWS = 0.6, 100, 10


def clusters(rng, n, d, apart):
    """Unit Gaussians whose means lie so far apart, along the diagonal."""
    second = rng.random(n) > SHARE
    return rng.normal(size=(n, d)) + second[:, None] * apart / d**0.5, second


def surveyed(rng, n, d, apart):
    """Rows with a high first value are sampled more often, and weigh less."""
    rows = clusters(rng, 4 * n, d, apart)[0]
    chances = expit(0.5 * rows[:, 0] + rng.normal(size=len(rows)) / 2) / 2.5
    kept = rng.random(len(rows)) < chances
    return rows[kept], 100 / chances[kept]


def parameters(rng, n, d, apart, how, weighted=False):
    rows, weights = surveyed(rng, n, d, apart) if weighted else (clusters(rng, n, d, apart)[0], None)
    fit = gx.fit(rows, 2, sample_weight=weights)
    places = fit.model.means.sum(axis=1).argsort().argsort()
    truth = {"weight": [SHARE, 1 - SHARE], "mean": [0, apart / d**0.5], "variance": [1, 1]}
    if how == "estimates":
        for row in fit.estimates(rows, sample_weight=weights):
            if row["part"] in truth:
                yield row["part"], row["low"] <= truth[row["part"]][places[row["component"]]] <= row["high"]
        return
    errors, model = fit.standard_errors(rows, RESAMPLES, sample_weight=weights), fit.model
    for part, *pair in zip(truth, (model.weights, model.means, model.covs), errors, strict=True):
        found, error = (own.diagonal(axis1=1, axis2=2) if own.ndim == 3 else own for own in pair)
        yield part, np.mean(np.abs(found.T - np.take(truth[part], places)) <= 1.96 * error.T)


def pooled(tables, analyse, truth):
    estimates, variances = zip(*map(analyse, tables), strict=True)
    low, high = gx.pool(estimates, variances, len(tables[0]) - 3).interval()
    return ((name, low[name] <= value <= high[name]) for name, value in truth.items())


def imputed_mean(rng, apart):
    """y is missing more often where x is high."""
    rows = clusters(rng, 400, 2, apart)[0]
    rows[rng.random(400) < expit(rows[:, 0] - apart / 3 - 0.5), 1] = np.nan
    tables = gx.select(rows, [1, 2, 3], covariance="full").best.impute(rows, DRAWS, rng)

    def analyse(table):
        return {"mean": table[:, 1].mean()}, {"mean": table[:, 1].var(ddof=1) / len(table)}

    return pooled(tables, analyse, {"mean": (1 - SHARE) * apart / 2**0.5})


def imputed_effect(rng, gappy):
    """A treatment's effect of 0.8, for which BIC keeps one component."""
    x, treated = rng.normal(size=200), rng.random(200) < 0.5
    table = pd.DataFrame(
        {"x": x, "y": x + 0.8 * treated + rng.normal(size=200), "arm": np.where(treated, "a", "b")}
    )
    for column in gappy:
        table.loc[rng.random(200) < expit(x - 0.7), column] = None
    tables = gx.select(table, [1, 2], covariance="full", categorical=True).best.impute(table, DRAWS, rng)

    def analyse(table):
        design = np.c_[np.ones(200), table["x"], table["arm"] == "a"]
        slopes, (left,) = np.linalg.lstsq(design, table["y"])[:2]
        variances = left / 197 * np.linalg.inv(design.T @ design).diagonal()
        return ({"slope": own[1], "effect": own[2]} for own in (slopes, variances))

    return pooled(tables, analyse, {"slope": 1, "effect": 0.8})


def study(rng, apart):
    z = rng.normal(size=600)
    second = rng.random(600) < expit(-0.5 + 0.8 * z)
    table = pd.DataFrame(rng.normal(size=(600, 4)) + second[:, None] * apart / 2, columns=list("abcd"))
    return table.assign(z=z, outcome=rng.normal(second * 0.5))


def held(rows, flipped, truth):
    """``truth`` has a value for each class, by part and term. A logit's is that of class 1."""
    for row in rows:
        if (values := truth.get((row["part"], row["term"]))) is not None:
            yield row["part"], row["low"] <= values[row["component"] ^ flipped] <= row["high"]


LOGITS = {("logit", "intercept"): [0.5, -0.5], ("logit", "z"): [-0.8, 0.8]}


def three_step(rng, apart):
    fit = gx.fit(table := study(rng, apart), 2, covariance="diag", columns=list("abcd"))
    rows = fit.relate(table, outcomes="outcome", covariates="z")
    return held(rows, int(fit.model.means.sum(axis=1).argmin()), LOGITS | {("mean", None): [0, 0.5]})


def one_step(rng, apart):
    fit = gx.fit(table := study(rng, apart), 2, covariance="diag", columns=list("abcd"), covariates="z")
    return held(fit.estimates(table), int(fit.model.means.sum(axis=1).argmin()), LOGITS)


def crossing_lines(rng, sd):
    x, second = rng.uniform(-2, 2, 300), rng.random(300) > SHARE
    table = {"x": x, "y": rng.normal(np.where(second, 1 + x, -x), sd)}
    fit = gx.fit(table, 2, predictors="x")
    truth = {("coefficient", "intercept"): [0, 1], ("coefficient", "x"): [-1, 1]}
    return held(fit.estimates(table), int(fit.model.coefficients[:, 0, 1].argmin()), truth)


SETTINGS = {}
for how in "bootstrap", "estimates":
    for n, d, apart in (300, 2, 5), (500, 2, 3), (500, 4, 2.5), (500, 2, 2), (500, 1, 2.5):
        SETTINGS[f"{how}, {n} × {d}, {apart} sd apart"] = partial(parameters, n=n, d=d, apart=apart, how=how)
    for apart in 5, 3:
        own = partial(parameters, n=600, d=2, apart=apart, how=how, weighted=True)
        SETTINGS[f"{how}, sampling weights, {apart} sd apart"] = own
SETTINGS |= {f"imputed mean, {apart} sd apart": partial(imputed_mean, apart=apart) for apart in (5, 2.5)}
for gappy in ["arm"], ["y"], ["arm", "y"]:
    SETTINGS[f"imputed effect, gaps in {' and '.join(gappy)}"] = partial(imputed_effect, gappy=gappy)
SETTINGS |= {f"three-step, {apart} sd apart": partial(three_step, apart=apart) for apart in (3.5, 2.5)}
SETTINGS |= {f"covariates, {apart} sd apart": partial(one_step, apart=apart) for apart in (3.5, 2.5)}
SETTINGS |= {f"crossing lines, sd {sd}": partial(crossing_lines, sd=sd) for sd in (0.5, 1)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--tables", type=int, default=200)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name, setting in SETTINGS.items():
        if any(part in name for part in arguments.names):
            found, began = defaultdict(list), time.process_time()
            for seed in range(arguments.tables):
                for part, covered in setting(np.random.default_rng(seed)):
                    found[part].append(covered)
            shares = ", ".join(f"{part} {np.mean(own):.1%}" for part, own in found.items())
            print(f"{name}: {shares} ({time.process_time() - began:.0f} s)", flush=True)
