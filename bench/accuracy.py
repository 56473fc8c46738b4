"""Accuracy on real tables, and of the one approximation in a likelihood."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import QUICK, SHARED, duration, in_r, seconds, size
from scipy.stats import norm
from sklearn import datasets
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import gaussmix as gx
from gaussmix.sklearn import MixtureImputer, MixtureRegressor

LEAGUE = SHARED / "league"
MCLUST = """
suppressMessages(library(mclust)); a <- commandArgs(TRUE)
cat(Mclust(read.csv(a[1]), G = as.integer(a[2]), verbose = FALSE)$classification)
"""
# Each script ends on a line that has the mean over its tables, and then the worst.
YARDSTICKS = {
    "league.py impute": ("Fill a fifth of the cells", "RMSE or wrong levels, as a share of missForest's"),
    "league.py intervals": ("Quantiles of each column", "Pinball loss, as a share of a quantile forest's"),
    "league.py synthetic": ("Draw rows", "A judge's AUC, as a share of that on an adversarial forest's rows"),
    "league.py outliers": ("Find an unseen class", "1.02 − AUC, as a share of the best of two detectors'"),
    "untidy.py predict": ("Predict a number", "RMSE, as a share of LightGBM's"),
    "untidy.py classify": ("Predict a class", "Log loss + 0.05, as a share of LightGBM's"),
    "untidy.py draw": ("Draw untidy rows", "A judge's AUC, where 0.5 is perfect"),
}
PUBLISHED = {
    "regression": "`learn(target=)` on 8 UCI sets",
    "odd": "`outlier_score` on 25 ADBench sets that hold their outliers",
    "novel": "The same, learned from normal rows",
    "shapes": '`shape="any"` on 49 sets of Gagolewski\'s suite',
}


def tables(folder, pattern="*.csv"):
    return sorted((LEAGUE / folder).glob(pattern))[: 2 if QUICK else None]


def mclust(rows, k):
    """It chooses among its families too."""
    with tempfile.NamedTemporaryFile() as file:
        pd.DataFrame(rows).to_csv(file.name, index=False)
        return in_r(MCLUST, file.name, k)


def classes():
    """The adjusted Rand index against known classes, when told their number."""
    methods = {
        "gaussmix": lambda rows, k, seed: gx.fit(rows, k, seed=seed).model.predict(rows),
        '`choose="likelihood"`': lambda rows, k, seed: gx.fit(
            rows, k, seed=seed, choose="likelihood"
        ).model.predict(rows),
        "scikit-learn": lambda rows, k, seed: GaussianMixture(k, random_state=seed).fit_predict(rows),
    }
    scores = {}
    for path in tables("labelled"):
        labels = (table := pd.read_csv(path)).pop("label")
        rows, k = table.to_numpy(float), labels.nunique()
        scores[path.stem] = {
            name: np.mean([adjusted_rand_score(labels, method(rows, k, seed)) for seed in range(3)])
            for name, method in methods.items()
        } | {"mclust": adjusted_rand_score(labels, mclust(rows, k))}
    scores["**Mean**"] = pd.DataFrame(scores).mean(axis=1).to_dict()
    return ({"Table": name} | {key: f"{ari:.2f}" for key, ari in own.items()} for name, own in scores.items())


def verdict(command):
    script, job = command.split()
    printed = subprocess.check_output([sys.executable, LEAGUE / script, job], text=True)
    print(printed, file=sys.stderr, flush=True)
    return printed.splitlines()[-1]


def specialists():
    for command, (job, loss) in list(YARDSTICKS.items())[: 1 if QUICK else None]:
        mean, worst = re.fullmatch(r"([\d.]+) .* worst table ([\d.]+)", verdict(command)).groups()
        yield {"Job": job, "Loss": loss, "Geometric mean": f"{float(mean):.2f}", "Worst table": worst}


def published():
    for job, name in list(PUBLISHED.items())[3 if QUICK else 0 :]:
        result = re.sub(r"at worst -([\d.]+) behind", r"at worst \1 ahead of", verdict(f"published.py {job}"))
        yield {"Benchmark": name, "Result": result}


def imputers():
    """The RMSE in 20% of the cells of standardised tables, over five masks."""
    for name in ["iris", "wine", "diabetes", "breast_cancer"][: 1 if QUICK else None]:
        rows = getattr(datasets, f"load_{name}")().data
        truth, errors = (rows - rows.mean(axis=0)) / rows.std(axis=0), {}
        masks = [np.random.default_rng(seed).random(rows.shape) < 0.2 for seed in range(5)]
        for imputer in MixtureImputer, IterativeImputer, KNNImputer:
            misses = [
                (imputer().fit_transform(np.where(gaps, np.nan, truth)) - truth)[gaps] for gaps in masks
            ]
            errors[f"`{imputer.__name__}`"] = f"{np.mean([np.sqrt(np.mean(own**2)) for own in misses]):.2f}"
        yield {"Table": f"{name.replace('_', ' ')}, {len(rows)} × {rows.shape[1]}"} | errors


def bands():
    """The share of unseen values in MixtureRegressor's 90% bands, for three continuous columns of each table."""

    def covered(table, target, calibrate):
        X = pd.get_dummies(table.drop(columns=target), drop_first=True, dtype=float)
        y, cut = table[target], 2 * len(table) // 3
        fitted = MixtureRegressor(calibrate=calibrate).fit(X[:cut], y[:cut])
        return y[cut:].between(*fitted.predict_quantiles(X[cut:], [0.05, 0.95]).T).mean()

    for calibrate in True, False:
        shares = []
        for path in tables("mixed"):
            table = pd.read_csv(path).sample(frac=1, random_state=0)
            targets = table.select_dtypes("number").nunique().nlargest(3).index
            shares.append(np.mean([covered(table, target, calibrate) for target in targets]))
        ends = {"Least": min(shares), "Mean": np.mean(shares), "Most": max(shares)}
        yield {"`calibrate`": str(calibrate)} | {name: f"{share:.0%}" for name, share in ends.items()}


def learned_files():
    for path in tables("untidy", "*.parquet"):
        table, n = pd.read_parquet(path)[: 300 if QUICK else None], size(100_000)
        with tempfile.TemporaryDirectory() as folder:
            gx.learn(table).save(saved := Path(folder, "model.json.gz"))
            model = gx.load(saved)
            yield {
                "Table": f"{path.stem}, {len(table):,} × {table.shape[1]}",
                "`.json.gz`": f"{saved.stat().st_size / 1e6:.1f} MB",
                "Loading it": duration(seconds(lambda saved=saved: gx.load(saved), 2)),
                f"Drawing {n:,} rows": duration(seconds(lambda model=model, n=n: model.sample(n, seed=0), 2)),
            }


def interval_error(kind, m, rho, rng, boxes=200):
    """With equal correlations the cells are independent given one factor, and the truth is one integral."""
    factor, sd = np.linspace(-9, 9, 901)[:, None, None], (1 - rho) ** 0.5
    model = gx.Gaussian(np.zeros(m), rho + (1 - rho) * np.eye(m))
    low = np.floor(model.sample(boxes, seed=0))
    high = low + 1
    if kind == "below limits":
        low, high = low - np.inf, rng.uniform(-2, 1, (boxes, 1)) + rng.normal(0, 0.3, low.shape)
    a, b = ((end - rho**0.5 * factor) / sd for end in (low, high))
    each = np.maximum(norm.cdf(b) - norm.cdf(a), 1e-300)
    mass = norm.pdf(factor) * each.prod(axis=2, keepdims=True) * 0.02
    means = (mass * (rho**0.5 * factor + sd * (norm.pdf(a) - norm.pdf(b)) / each)).sum(axis=0)
    rows, ends = np.hstack([low, high]), {j: (j, m + j) for j in range(m)}
    logs = model.logpdf(rows, intervals=ends) - np.log(mass.sum(axis=0))[:, 0]
    fills = model.impute(rows, intervals=ends) - means / mass.sum(axis=0)
    return f"{abs(logs).max():.1g}, {abs(fills).max():.1g}"


def intervals():
    """The worst error in a row's log probability, and in a filled cell in standard deviations."""
    rng = np.random.default_rng(0)
    for m, kind in (2, "below limits"), (8, "below limits"), (8, "in bins 1 sd wide"):
        errors = {f"Correlation {rho}": interval_error(kind, m, rho, rng) for rho in (0.3, 0.6, 0.9)}
        yield {"Cells in a row": f"{m} {kind}"} | errors
