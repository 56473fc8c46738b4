"""Imputation error on real data, against scikit-learn's imputers.

    python bench/imputation.py [iris wine ...] [--masks 10]

Each table is standardised, and 20% of its cells are removed at random. The figures are mean RMSEs over the masks.
"""

import argparse
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import machine
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer

from gaussmix.sklearn import MixtureImputer


def penguins():
    table = pd.read_csv(Path(__file__).parents[1] / "examples" / "penguins.csv")
    return table.filter(regex="_mm$|_g$").dropna().to_numpy()


TABLES = {
    "iris": lambda: datasets.load_iris().data,
    "penguins": penguins,
    "wine": lambda: datasets.load_wine().data,
    "diabetes": lambda: datasets.load_diabetes().data,
    "cancer": lambda: datasets.load_breast_cancer().data,
}
IMPUTERS = (MixtureImputer, IterativeImputer, KNNImputer)


def error_and_seconds(imputer, truth, seed):
    removed = np.random.default_rng(seed).random(truth.shape) < 0.2
    start = time.perf_counter()
    filled = imputer().fit_transform(np.where(removed, np.nan, truth))
    return np.sqrt(np.mean((filled - truth)[removed] ** 2)), time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES), help=", ".join(TABLES))
    parser.add_argument("--masks", type=int, default=10)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", ConvergenceWarning)
    print(machine())
    print(f"{'':20}" + "".join(f"{imputer.__name__:>20}" for imputer in IMPUTERS))
    for name in arguments.tables:
        rows = TABLES[name]()
        truth = (rows - rows.mean(axis=0)) / rows.std(axis=0)
        line = f"{name:10}{len(rows):>4} × {rows.shape[1]:<3}"
        for imputer in IMPUTERS:
            runs = [error_and_seconds(imputer, truth, seed) for seed in range(arguments.masks)]
            line += "{:>11.3f} ({:4.2f} s)".format(*np.mean(runs, axis=0))
        print(line, flush=True)


if __name__ == "__main__":
    main()
