"""How well each library recovers known classes, and scores unseen rows: python bench/clusters.py [FOLDER]

FOLDER holds CSV files with a column called label. Each library is told the number of classes. The density is
that of every third row under a fit to the others, after spreading each cell evenly over its rounding step:
tied values would otherwise reward a collapsed component without limit.
"""

import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import peers
from common import machine
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

import gaussmix as gx

SEEDS = range(3)
MCLUST = """
suppressMessages(library(mclust)); a <- commandArgs(TRUE); x <- read.csv(a[1]); y <- read.csv(a[2])
fit <- Mclust(x, G = as.integer(a[3]), verbose = FALSE)
cat(mean(dens(y, fit$modelName, fit$parameters, logarithm = TRUE)), fit$classification)
"""
MCLUST_SECONDS = 40


def ours(choose):
    def run(rows, unseen, k, seed):
        model = gx.fit(rows, k, seed=seed, choose=choose).model
        return model.predict(rows), model.logpdf(unseen).mean()

    return run


def scikit_learn(rows, unseen, k, seed):
    model = GaussianMixture(k, random_state=seed).fit(rows)
    return model.predict(rows), model.score(unseen)


def mclust(rows, unseen, k, seed):
    """It chooses among its families too. It has no seed, so it runs once."""
    if seed or not peers.has_mclust():
        return None
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, name) for name in "xy"]
        for path, table in zip(paths, (rows, unseen), strict=True):
            pd.DataFrame(table).to_csv(path, index=False)
        try:
            said = subprocess.check_output(["Rscript", "-e", MCLUST, *paths, str(k)], timeout=MCLUST_SECONDS)
        except subprocess.SubprocessError:
            return None
    density, *labels = map(float, said.split())
    return labels, density


def scores(run, rows, labels):
    k, held = labels.nunique(), np.arange(len(rows)) % 3 == 0
    steps = [np.median(np.diff(values)) if len(values) > 1 else 0 for values in map(np.unique, rows.T)]
    unseen = rows[held] + steps * np.random.default_rng(0).uniform(-0.5, 0.5, rows[held].shape)
    whole, part = (
        [found for seed in SEEDS if (found := run(x, unseen, k, seed))] for x in (rows, rows[~held])
    )
    return {
        "ARI": np.mean([adjusted_rand_score(labels, found) for found, _ in whole]),
        "density": np.mean([density for _, density in part]),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = (
        Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).resolve().parents[2] / "shared/league/labelled"
    )
    runs = {
        "steady": ours("steady"),
        "likelihood": ours("likelihood"),
        "scikit-learn": scikit_learn,
        "mclust": mclust,
    }
    results = {}
    for path in sorted(folder.glob("*.csv")):
        table = pd.read_csv(path)
        labels = table.pop("label")
        found = {name: scores(run, table.to_numpy(float), labels) for name, run in runs.items()}
        results[path.stem] = pd.DataFrame(found).stack()
    results = pd.DataFrame(results).T
    print(
        machine(), results.to_string(float_format="{:.4g}".format), results["ARI"].mean().round(3), sep="\n"
    )
