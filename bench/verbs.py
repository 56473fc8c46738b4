"""Whole jobs other than the default fit: the drop-in classes, a model's verbs, and the program."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from timeit import timeit

import numpy as np
import pyarrow as pa
import pyarrow.csv
import sklearn.mixture
from common import SHAPES, Shape, beside, clusters, once, real_table, seconds, size
from scipy.stats import multivariate_normal

import gaussmix as gx
import gaussmix.sklearn

PROGRAM = str(Path(sys.executable).with_name("gaussmix"))
# The peer's log-likelihood is the one that its fit left behind, so that scoring adds nothing to its time.
PANDAS_AND_SKLEARN = """
import sys, pandas, sklearn.mixture
model = sklearn.mixture.GaussianMixture(int(sys.argv[2]), random_state=0).fit(pandas.read_csv(sys.argv[1]))
print(model.lower_bound_)
"""


def drop_in():
    """The whole default fit, start included."""
    skewed = np.random.default_rng(0).lognormal(size=(size(100_000), 1))
    cases = [
        ("Old Faithful, k = 2", "GaussianMixture", real_table("faithful"), 2, 30),
        *((str(SHAPES[own]), "GaussianMixture", clusters(SHAPES[own])[0], SHAPES[own].k, 1) for own in "AB"),
        (f"{len(skewed):,} log-normal values, k = 10", "BayesianGaussianMixture", skewed, 10, 1),
    ]
    for job, name, rows, k, repeats in cases:
        ours, theirs = (
            getattr(home, name)(n_components=k, random_state=0)
            for home in (gaussmix.sklearn, sklearn.mixture)
        )
        quick, slow = (
            seconds(partial(ours.fit, rows), 3 * repeats),
            seconds(partial(theirs.fit, rows), repeats),
        )
        assert ours.n_iter_ == theirs.n_iter_
        np.testing.assert_allclose(ours.means_, theirs.means_, atol=1e-7)
        yield beside(job, quick, f"`{name}`", slow)


def questions():
    import gmr

    rows, given = clusters(Shape(20_000, 8, 16), 2)[0], np.arange(6)
    peer = gaussmix.sklearn.GaussianMixture(16, random_state=0).fit(rows)
    model, theirs = peer.model_, gmr.GMM(16, peer.weights_, peer.means_, peer.covariances_)
    x = np.ascontiguousarray(rows[:, given])
    np.testing.assert_allclose(model.conditional(given).mean(x), theirs.predict(given, x), atol=1e-9)
    ours = seconds(lambda: model.conditional(given).mean(x), 20)
    yield beside("Conditional means of 20,000 rows", ours, "gmr", seconds(lambda: theirs.predict(given, x)))

    x = x[: size(1000)]
    ours = seconds(lambda: model.conditional(given).quantile(x, [0.05, 0.5, 0.95]), 20)
    slow = seconds(lambda: [theirs.condition(given, row) for row in x], 1)
    yield beside(f"Six quantiles of each of {len(x):,} rows", ours, "gmr, which only conditions", slow)

    scores = model.logpdf, plain(peer).score_samples
    ours, slow = (min(timeit(partial(f, rows[:1]), number=200) for _ in range(9)) / 200 for f in scores)
    yield beside("`logpdf` of one row", ours, "scikit-learn", slow)

    cov, points = [[1, 0.9], [0.9, 1]], np.random.default_rng(0).normal(size=(1000, 2))
    laws = gx.Gaussian([0, 0], cov), multivariate_normal([0, 0], cov)
    ours, slow = (seconds(partial(law.cdf, points), 15) for law in laws)
    yield beside("`cdf` of 1,000 points in two columns", ours, "SciPy", slow)


def plain(fitted):
    """The same model in scikit-learn's own class."""
    theirs = sklearn.mixture.GaussianMixture(fitted.n_components)
    for name in "weights_", "means_", "precisions_cholesky_", "n_features_in_":
        setattr(theirs, name, getattr(fitted, name))
    return theirs


def output(*command):
    return subprocess.run(list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True).stdout


def program():
    ours, theirs = (
        seconds(partial(output, *command), 7)
        for command in ([PROGRAM, "--help"], [sys.executable, "-c", "import numpy"])
    )
    yield beside("`gaussmix --help`", ours, "`import numpy`", theirs)
    shape = Shape(size(1_000_000), 8, 8)
    for kind, separation in ("distinct", 3), ("overlapping", 1):
        with tempfile.TemporaryDirectory() as folder:
            path, rows = Path(folder, "rows.csv"), clusters(shape, separation)[0]
            pyarrow.csv.write_csv(pa.table({f"v{j}": column for j, column in enumerate(rows.T)}), path)
            fit, ours = once(partial(output, PROGRAM, "fit", path, "-k", shape.k, "--json"))
            bound, theirs = once(partial(output, sys.executable, "-c", PANDAS_AND_SKLEARN, path, shape.k))
        job = f"`gaussmix fit -k {shape.k}` on a CSV of {shape.n:,} × {shape.d}, {kind}"
        ahead = json.loads(fit)["loglik"] / shape.n - float(bound)
        yield beside(job, ours, "pandas and scikit-learn", theirs) | {"Nats a row ahead": f"{ahead:+.4f}"}
