"""The share of unseen values inside MixtureRegressor's 90% bands: python bench/bands.py FOLDER

Each CSV table in the folder is split 2 to 1. Up to three of its continuous columns are each predicted from the rest.
"""

import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from gaussmix.sklearn import MixtureRegressor

OPTIONS = {"uncalibrated": {"calibrate": False}, "default": {}, "learn=True": {"learn": True}}


def coverage(table, target, options):
    X, y, cut = table.drop(columns=target), table[target], 2 * len(table) // 3
    if not options.get("learn"):
        X = pd.get_dummies(X, drop_first=True, dtype=float)
    fitted = MixtureRegressor(**options).fit(X[:cut], y[:cut])
    low, high = fitted.predict_quantiles(X[cut:], [0.05, 0.95]).T
    return y[cut:].between(low, high).mean()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(f"{'':12}", *(f"{name:>13}" for name in OPTIONS))
    for path in sorted(Path(sys.argv[1]).glob("*.csv")):
        table = pd.read_csv(path).sample(frac=1, random_state=0)
        targets = table.select_dtypes("number").nunique().nlargest(3).index
        shares = [np.mean([coverage(table, target, own) for target in targets]) for own in OPTIONS.values()]
        print(f"{path.stem:12}", *(f"{share:13.1%}" for share in shares), flush=True)
