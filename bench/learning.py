"""``gx.learn``: its time beside missForest's and LightGBM's, and the coverage of its intervals."""

import json
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import QUICK, SHARED, duration, figure, size

import gaussmix as gx


def small_tables():
    from sklearn import datasets

    found = {name: getattr(datasets, f"load_{name}")(as_frame=True).frame for name in ("diabetes", "wine")}
    found["wine"]["target"] = found["wine"]["target"].astype(str)
    return found | {"penguins": pd.read_csv(Path(__file__).parents[1] / "examples/penguins.csv").dropna()}


def targets():
    """Each table's name, its rows, its target, and the share of the rows to leave out."""
    untidy = SHARED / "league" / "untidy"
    for name, about in json.loads((untidy / "tables.json").read_text()).items():
        target, without = about["predict"]["target"], about["ids"] + about["predict"]["without"]
        yield (
            name,
            pd.read_parquet(untidy / f"{name}.parquet").drop(columns=without).dropna(subset=target),
            target,
            0.25,
        )
    for path in sorted((SHARED / "league" / "published" / "regression").glob("*.parquet")):
        yield path.stem, pd.read_parquet(path), "target", 0.1


def intervals():
    """The share of unseen targets within their 90% intervals. A table of under 2,000 rows is split ten times."""
    for name, table, target, left_out in (
        [("penguins", small_tables()["penguins"], "body_mass_g", 0.5)] if QUICK else targets()
    ):
        covered, n = [], min(int(left_out * len(table)), 2500)
        for seed in range(10 if len(table) < 2000 and not QUICK else 1):
            rows = table.sample(frac=1, random_state=seed)
            model = gx.learn(rows[n:], target=target)
            given = model.conditional([other for other in model.names if other != target])
            covered.extend(rows[target][:n].between(*given.quantile(rows[:n], [0.05, 0.95])[:, 0].T))
        yield {
            "Table": name,
            "Rows": f"{len(table):,}",
            "Target's values": f"{table[target].nunique():,}",
            "Forecasts": f"{len(covered):,}",
            "Covered": f"{np.mean(covered):.1%}",
        }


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


def density():
    """CPU time to learn a table and fill its gaps, which are a fifth of the small tables' cells."""
    methods = (lambda table: gx.learn(table).impute(table), miss_forest)
    for method in methods:  # Loading the libraries is no part of the comparison.
        method(pd.DataFrame({"a": [1, 2, 4, None], "b": [None, 1, 3, 4]}))
    for name, table in list(small_tables().items())[-1 if QUICK else 0 :]:
        hidden = np.random.default_rng(0).random(table.shape) < 0.2
        (ours, cpu), (theirs, their_cpu) = (timed(method, table.mask(hidden)) for method in methods)
        yield {
            "Table": f"{name}, {len(table):,} × {table.shape[1]}",
            "Learn and impute": duration(cpu),
            "missForest": duration(their_cpu),
            "Error as a share of its": f"{error(table, ours, hidden) / error(table, theirs, hidden):.2f}",
        }
    for n in size(10_000), size(100_000):
        yield {
            "Table": f"mixed, {n:,} × 20",
            "Learn and impute": duration(timed(methods[0], mixed_table(n))[1]),
        }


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


def boosted(inputs, y):
    """A mean and two quantiles, at LightGBM's defaults."""
    from lightgbm import LGBMRegressor

    objectives = [{}, *({"objective": "quantile", "alpha": alpha} for alpha in (0.05, 0.95))]
    return [LGBMRegressor(verbose=-1, n_jobs=1, **own).fit(inputs, y) for own in objectives]


def target():
    """Thirty columns, of which the target depends on six. Times are CPU seconds on one thread."""
    boosted(np.eye(30), np.arange(30))
    gx.learn(mixed_table(300), target="c0", effort=0.1)
    for n in size(20_000), size(200_000):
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
        row = {"Rows": f"{n:,}", "Learning": duration(ours), "Times LightGBM's": figure(ours / their_time)}
        row["RMSE as a share of its"] = f"{error:.2f}"
        for kind, one in ("pandas", inputs[-1:]), ("a dict", inputs[-1:].to_dict("list")):
            row[f"One row from {kind}"] = duration(
                np.median([timed(model.predict, one)[1] for _ in range(100)])
            )
        yield row
