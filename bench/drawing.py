"""Rows drawn from ``gx.learn``'s model, and its file: python bench/drawing.py TABLE.parquet ...

The AUC is that of boosted trees at telling drawn rows from held-out real ones, where 0.5 is perfect.
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from common import machine, seconds
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score

import gaussmix as gx


def for_trees(cells):
    if pd.api.types.is_datetime64_any_dtype(cells):
        return (cells - cells.min()).dt.total_seconds()
    if pd.api.types.is_numeric_dtype(cells):
        return cells.astype(float)
    return cells.astype(object).where(cells.isin(cells.value_counts().index[:250])).astype("category")


def measure(path, folder):
    table = pd.read_parquet(path).sample(frac=1, random_state=0)
    n = min(len(table) // 4, 2500)
    gx.learn(table[n:]).save(saved := Path(folder, "model.json.gz"))
    drawn = (model := gx.load(saved)).sample(n, seed=0)
    both = pd.concat([table[:n][list(drawn)], drawn], ignore_index=True)
    judge, folds = (
        HistGradientBoostingClassifier(random_state=0),
        StratifiedKFold(3, shuffle=True, random_state=0),
    )
    rows = pd.DataFrame({name: for_trees(cells) for name, cells in both.items()})
    auc = cross_val_score(judge, rows, np.arange(2 * n) >= n, cv=folds, scoring="roc_auc").mean()
    load, draw = seconds(lambda: gx.load(saved), 3), seconds(lambda: model.sample(100_000, seed=0), 2)
    size = saved.stat().st_size / 1e6
    print(
        f"{Path(path).stem:10} AUC {auc:.2f}  {size:.1f} MB  load {load:.2f} s  100,000 rows {draw:.2f} s",
        flush=True,
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", gx.InputWarning)
    print(machine())
    with tempfile.TemporaryDirectory() as scratch:
        for given in sys.argv[1:]:
            measure(given, scratch)
