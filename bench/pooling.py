"""Coverage of pooled 95% intervals from ``gx.learn(...).impute(draws=)``, beside R's mice at its defaults.

x is normal, g is a category of three that depends on x, and y = x + (g is "c") + noise. About 45% of y, or of g, is
missing, with log odds that rise by 0.5 (mild) or 2 (strong) for each standard deviation of x. The estimates are
y's mean, or the share of "c", and the slopes of y on x and on "c". mice needs ``Rscript`` and its package.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import size
from scipy.special import expit, softmax

import gaussmix as gx

TABLES, ROWS, DRAWS = size(100), 300, 10
SCENARIOS = {
    f"In {kind}, {name} selective": (column, strength)
    for column, kind in (("y", "a number"), ("g", "a category"))
    for name, strength in (("mildly", 0.5), ("strongly", 2.0))
}
LOGITS = np.array([-0.7, 0.0, 0.7])
MICE = """
options <- commandArgs(TRUE)
suppressMessages(library(mice))
all <- read.csv(options[1], na.strings = "", stringsAsFactors = TRUE)
impute <- function(one) complete(mice(one, m = as.integer(options[2]), maxit = 1, printFlag = FALSE), "long")
set.seed(0)
done <- lapply(split(all[-1], all$table), impute)
write.csv(do.call(rbind, done)[c("x", "g", "y")], options[1], row.names = FALSE)
"""


def complete_table(n, rng):
    x = rng.normal(size=n)
    g = np.array(list("abc"))[(np.outer(x, LOGITS) + rng.gumbel(size=(n, 3))).argmax(axis=1)]
    return pd.DataFrame({"x": x, "g": g, "y": x + (g == "c") + rng.normal(size=n)})


def truth():
    nodes, weights = np.polynomial.hermite_e.hermegauss(40)
    share = weights @ softmax(np.outer(nodes, LOGITS), axis=1)[:, 2] / weights.sum()
    return np.array([share, 1, 1])


def estimates(table, column):
    """Three estimates and their variances."""
    is_c = (table.g == "c").to_numpy(float)
    inputs, y = np.column_stack([np.ones(len(table)), table.x, is_c]), table.y.to_numpy()
    slopes, (squares,), *_ = np.linalg.lstsq(inputs, y)
    variances = np.linalg.inv(inputs.T @ inputs).diagonal() * squares / (len(y) - 3)
    own = y if column == "y" else is_c
    return [own.mean(), *slopes[1:]], [own.var(ddof=1) / len(own), *variances[1:]]


def ours(tables, draws):
    return [gx.learn(table, seed=i).impute(table, draws=draws, seed=i) for i, table in enumerate(tables)]


def mice(tables, draws):
    """One column has gaps, so one round is all that mice needs."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "tables.csv")
        pd.concat(tables, keys=range(len(tables)), names=["table"]).droplevel(1).to_csv(path)
        subprocess.run(["Rscript", "-", path, str(draws)], input=MICE, text=True, check=True)
        done, n = pd.read_csv(path), len(tables[0])
    return [[done[(i * draws + m) * n :][:n] for m in range(draws)] for i in range(len(tables))]


def coverage():
    for name, (column, strength) in SCENARIOS.items():
        rng, row = np.random.default_rng(0), {"Gaps": name}
        tables = [complete_table(ROWS, rng) for _ in range(TABLES)]
        for table in tables:
            table[column] = table[column].mask(rng.random(ROWS) < expit(strength * table.x - 0.25))
        for label, method in {"`learn`": ours, "mice": mice}.items():
            pooled = [
                gx.pool(*zip(*(estimates(table, column) for table in done), strict=True))
                for done in method(tables, DRAWS)
            ]
            low, high = np.array([own.interval() for own in pooled]).swapaxes(0, 1)
            row[label] = ", ".join(
                f"{share:.0%}" for share in ((low < truth()) & (truth() < high)).mean(axis=0)
            )
        yield row
