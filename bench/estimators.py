"""The whole default fit of the drop-in classes, start included: python bench/estimators.py"""

import warnings

import numpy as np
import sklearn.mixture
from common import SHAPES, clusters, keep_freed_memory, machine, real_table, seconds

import gaussmix.sklearn


def compare(label, name, rows, k, repeats):
    ours, theirs = (
        getattr(home, name)(n_components=k, random_state=0) for home in (gaussmix.sklearn, sklearn.mixture)
    )
    quick, slow = seconds(lambda: ours.fit(rows), 3 * repeats), seconds(lambda: theirs.fit(rows), repeats)
    apart = np.abs(ours.means_ - theirs.means_).max()
    print(
        f"{label:36}{1000 * quick:8.1f} ms {slow / quick:6.1f}×   "
        f"{ours.n_iter_} and {theirs.n_iter_} steps, means within {apart:.0e}",
        flush=True,
    )


if __name__ == "__main__":
    keep_freed_memory()
    warnings.simplefilter("ignore")
    print(machine())
    for label in "ABC":
        compare(
            f"{label}: {SHAPES[label]}", "GaussianMixture", clusters(SHAPES[label])[0], SHAPES[label].k, 2
        )
    compare("Old Faithful, k = 2", "GaussianMixture", real_table("faithful"), 2, 50)
    skewed = np.random.default_rng(0).lognormal(size=(100_000, 1))
    compare("Bayesian: 100,000 × 1, k = 10", "BayesianGaussianMixture", skewed, 10, 2)
