"""``gx.learn``: the coverage of its intervals, its CPU time beside missForest's, its time against the rows,
and its time with a target beside LightGBM's.

    python bench/learning.py coverage [CSV ...]
    python bench/learning.py impute [CSV ...]
    python bench/learning.py rows [N ...]
    python bench/learning.py target [N ...]

With no files, the tables are scikit-learn's bundled ones and the penguins.
"""

import argparse
import resource
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import gaussmix as gx

# A column with fewer values than this is discrete, and its intervals must cover more than they claim.
CONTINUOUS_VALUES = 50


def tables(paths):
    if paths:
        return {Path(path).stem: pd.read_csv(path) for path in paths}
    from sklearn import datasets

    found = {name: getattr(datasets, f"load_{name}")(as_frame=True).frame for name in ("diabetes", "wine")}
    found["wine"]["target"] = found["wine"]["target"].astype(str)
    return found | {"penguins": pd.read_csv(Path(__file__).parents[1] / "examples/penguins.csv").dropna()}


def coverage(paths):
    """The share of unseen values within the 90% interval given the row's other cells."""
    everything = []
    for name, table in tables(paths).items():
        table = table.sample(frac=1, random_state=0)
        train, test = table[: 2 * len(table) // 3], table[2 * len(table) // 3 :]
        model, shares = gx.learn(train), []
        for column in table[list(model.names)].select_dtypes("number"):
            if table[column].nunique() >= CONTINUOUS_VALUES:
                others = model.conditional([other for other in model.names if other != column])
                low, high = others.quantile(test, [0.05, 0.95])[:, 0].T
                shares.append(test[column].between(low, high).mean())
        if shares:
            print(f"{name:12} {np.mean(shares):.1%} over {len(shares)} columns", flush=True)
        everything += shares
    print(f"{np.mean(everything):.1%} over all {len(everything)} columns")


def miss_forest(table):
    """Stekhoven and Bühlmann's algorithm (2012), with 100 trees a column and three rounds."""
    from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

    numeric = set(table.select_dtypes("number"))
    filled = table.fillna({c: table[c].mean() if c in numeric else table[c].mode()[0] for c in table})
    for column in list(table) * 3:
        forest = (RandomForestRegressor if column in numeric else RandomForestClassifier)(
            max_features=0.33, random_state=0
        )
        inputs, gaps = pd.get_dummies(filled.drop(columns=column)), table[column].isna()
        filled.loc[gaps, column] = forest.fit(inputs[~gaps], table[column][~gaps]).predict(inputs[gaps])
    return filled


def error(table, filled, hidden):
    """The mean over columns of the error in the hidden cells, as a share of the mean's or the mode's."""
    errors = []
    for column, gaps in zip(table, hidden.T, strict=True):
        truth, guess = table[column][gaps], filled[column][gaps]
        if pd.api.types.is_numeric_dtype(truth):
            errors.append(np.sqrt(np.square(truth - guess).mean()) / table[column].std())
        else:
            errors.append((truth != guess).mean() / (1 - table[column].value_counts(normalize=True).max()))
    return np.mean(errors)


def timed(work, *args):
    began = time.process_time()
    return work(*args), time.process_time() - began


def impute(paths):
    """A fifth of the cells is hidden."""
    methods, totals = (lambda table: gx.learn(table).impute(table), miss_forest), np.zeros(2)
    for method in methods:  # Loading the libraries is no part of the comparison.
        method(pd.DataFrame({"a": [1, 2, 4, None], "b": [None, 1, 3, 4]}))
    for name, table in tables(paths).items():
        hidden = np.random.default_rng(0).random(table.shape) < 0.2
        (ours, cpu), (theirs, their_cpu) = (timed(method, table.mask(hidden)) for method in methods)
        totals += cpu, their_cpu
        ratio = error(table, ours, hidden) / error(table, theirs, hidden)
        print(
            f"{name:12} error {ratio:.2f} of missForest's; CPU {cpu:.2f} s against {their_cpu:.1f} s",
            flush=True,
        )
    print(f"{totals[0] / totals[1]:.3f} of missForest's CPU time")


def mixed_table(n, d=20, missing=0.02):
    """Columns of five kinds that depend on three hidden ones."""
    rng = np.random.default_rng(0)
    loadings, columns = rng.normal(size=(d, 3)), {}
    hidden = rng.normal(size=(n, 3))
    for j, loading in enumerate(loadings):
        z = np.tanh(hidden @ loading / 2) * 2 + 0.5 * rng.normal(size=n)
        levels = pd.Categorical.from_codes(np.digitize(z, [-1, 0, 1]), list("abcd"))
        values = [z, np.exp(z).round(2), rng.poisson(np.exp(z / 2)), np.maximum(z, 0), levels][j % 5]
        columns[f"c{j}"] = pd.Series(values).mask(rng.random(n) < missing)
    return pd.DataFrame(columns)


def rows(sizes):
    for n in map(int, map(float, sizes or ["1e5", "1e6"])):
        table = mixed_table(n)
        model, learning = timed(gx.learn, table)
        _, imputing = timed(model.impute, table)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{n:>9,} rows: learn {learning:.1f} s, impute {imputing:.1f} s of CPU; peak {peak:,.0f} MiB",
            flush=True,
        )


def boosted(inputs, y):
    """A mean and two quantiles, at LightGBM's defaults."""
    from lightgbm import LGBMRegressor

    objectives = [{}, *({"objective": "quantile", "alpha": alpha} for alpha in (0.05, 0.95))]
    return [LGBMRegressor(verbose=-1, n_jobs=1, **own).fit(inputs, y) for own in objectives]


def target(sizes):
    """Thirty columns, of which the target depends on six. Times are CPU seconds on one thread."""
    boosted(np.eye(30), np.arange(30))
    for n in map(int, map(float, sizes or ["2e4", "2e5"])):
        inputs = mixed_table(n + 2000, 29, 0)
        y = (
            np.sin(2 * inputs.c0) * inputs.c5
            + np.log1p(inputs.c1) * (inputs.c4 == "a")
            + inputs.c3 * inputs.c10 / 2
        )
        y += np.random.default_rng(1).normal(0, 0.3, len(y))
        model, ours = timed(lambda table: gx.learn(table, target="y", threads=1), inputs.assign(y=y)[:n])
        (theirs, *_), their_time = timed(boosted, inputs[:n], y[:n])
        error = np.divide(*((own.predict(inputs[n:]) - y[n:]).std() for own in (model, theirs)))
        print(f"{n:>9,} rows: {ours:.1f} s, {ours / their_time:.1f} of LightGBM's; RMSE {error:.2f} of its")
        for kind, row in ("pandas", inputs[-1:]), ("dict", inputs[-1:].to_dict("list")):
            seconds = np.median([timed(model.predict, row)[1] for _ in range(100)])
            print(f"{'':16}one row as {kind}: {1e3 * seconds:.2f} ms")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=["coverage", "impute", "rows", "target"])
    parser.add_argument("inputs", nargs="*")
    options = parser.parse_args()
    warnings.simplefilter("ignore", gx.InputWarning)
    globals()[options.job](options.inputs)
