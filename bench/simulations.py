"""How often 95% intervals hold the truth. With 200 tables, a coverage has a standard error of 1.5 points."""

from collections import defaultdict

import numpy as np
import pandas as pd
from common import size
from scipy.special import expit

import gaussmix as gx
from gaussmix.sklearn import MixtureOutlierDetector

SHARE, TABLES, RESAMPLES, DRAWS = 0.6, size(200), 100, 10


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


def mean_of_y(table):
    return {"mean": table[:, 1].mean()}, {"mean": table[:, 1].var(ddof=1) / len(table)}


def imputed_mean(rng, apart):
    """y is missing more often where x is high."""
    rows = clusters(rng, 400, 2, apart)[0]
    rows[rng.random(400) < expit(rows[:, 0] - apart / 3 - 0.5), 1] = np.nan
    tables = gx.select(rows, [1, 2, 3], covariance="full").best.impute(rows, DRAWS, rng)
    return pooled(tables, mean_of_y, {"mean": (1 - SHARE) * apart / 2**0.5})


def imputed_normal(rng):
    rows = gx.Gaussian([0, 0], [[1, 0.6], [0.6, 1]]).sample(100, seed=rng)
    rows[rng.random(100) < np.where(rows[:, 0] > 0, 0.7, 0.2), 1] = np.nan
    return pooled(gx.fit(rows).impute(rows, DRAWS, rng), mean_of_y, {"mean": 0})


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


def coverage(setting, *arguments):
    found = defaultdict(list)
    for seed in range(TABLES):
        for part, covered in setting(np.random.default_rng(seed), *arguments):
            found[part].append(covered)
    return {part: f"{np.mean(own):.0%}" for part, own in found.items()}


def errors():
    """For the weights, the means and the variances."""
    plain = (300, 2, 5), (500, 2, 3), (500, 1, 2.5), (500, 4, 2.5), (500, 2, 2)
    for n, d, apart, weighted in [*((*own, False) for own in plain), (600, 2, 3, True)]:
        yield {
            "Rows × columns": f"{n} × {d}" + ", sampling weights" * weighted,
            "Apart, in sd": f"{apart}",
        } | {
            f"`{how}`": ", ".join(coverage(parameters, n, d, apart, how, weighted).values())
            for how in ("standard_errors", "estimates")
        }


def analyses():
    settings = {
        "`Fit.impute`: 100 rows of one Gaussian": (imputed_normal,),
        "`Fit.impute`: 400 rows, clusters 2.5 sd apart": (imputed_mean, 2.5),
        "`Fit.impute`: 200 rows, gaps in a treatment and its response": (imputed_effect, ["arm", "y"]),
        "`relate`: 600 × 4, classes 2.5 sd apart": (three_step, 2.5),
        "`covariates=`: the same": (one_step, 2.5),
        "`predictors=`: 300 rows on two crossing lines": (crossing_lines, 1),
    }
    for name, setting in settings.items():
        shares = coverage(*setting)
        yield {"Analysis": name, "Held": ", ".join(f"{part} {share}" for part, share in shares.items())}


def false_alarms():
    """Three components in five columns overfit 150 rows, and a threshold from training scores would show it."""
    normal = gx.Mixture([0.6, 0.4], [np.zeros(5), np.full(5, 4)], [np.eye(5) + 0.5, np.eye(5)])
    for alpha in 0.05, 0.2:
        rates = []
        for rng in map(np.random.default_rng, range(TABLES)):
            detector = MixtureOutlierDetector(3, alpha=alpha, effort=0).fit(normal.sample(150, seed=rng))
            fresh = normal.sample(1000, seed=rng)
            masks = False, rng.random(fresh.shape) < 0.2, np.arange(5) > 0
            rates.append([np.mean(detector.predict(np.where(gaps, np.nan, fresh)) < 0) for gaps in masks])
        shares = (f"{share:.1%}" for share in np.mean(rates, axis=0))
        yield {"`alpha`": alpha} | dict(
            zip(["Complete rows", "A fifth missing", "One cell"], shares, strict=True)
        )
