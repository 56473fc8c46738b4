"""Mixture regression against gmr, and one row against scikit-learn: python bench/conditioning.py"""

import tracemalloc
from timeit import timeit

import gmr
import numpy as np
from common import Shape, clusters, keep_freed_memory, machine, seconds
from sklearn.mixture import GaussianMixture

import gaussmix as gx

GIVEN, LEVELS = np.arange(6), [0.05, 0.5, 0.95]

if __name__ == "__main__":
    keep_freed_memory()
    print(machine())
    rows, _ = clusters(Shape(1_000_000, 8, 16), 2)
    peer = GaussianMixture(16, random_state=0).fit(rows[:20_000])
    parameters = peer.weights_, peer.means_, peer.covariances_
    model, theirs = gx.Mixture(*parameters), gmr.GMM(16, *parameters)
    x = np.ascontiguousarray(rows[:, GIVEN])
    some = x[:20_000]

    np.testing.assert_allclose(model.conditional(GIVEN).mean(some), theirs.predict(GIVEN, some), atol=1e-9)
    ours = seconds(lambda: model.conditional(GIVEN).mean(some), 20)
    print(
        f"Means of 20,000 rows: {1000 * ours:.1f} ms, {seconds(lambda: theirs.predict(GIVEN, some)) / ours:.0f}× gmr"
    )

    ours = seconds(lambda: model.conditional(GIVEN).quantile(x, LEVELS))
    one_by_one = seconds(lambda: [theirs.condition(GIVEN, row) for row in x[:2000]])
    print(f"Six quantiles of 1,000,000 rows: {ours:.2f} s; gmr conditions 2,000 rows in {one_by_one:.2f} s")
    tracemalloc.start()
    size = model.conditional(GIVEN).quantile(x, LEVELS).nbytes
    print(f"  a peak of {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB for {size / 1e6:.0f} MB of results")
    tracemalloc.stop()

    ours, slow = (
        min(timeit(lambda f=f: f(rows[:1]), number=500) for _ in range(9))
        for f in (model.logpdf, peer.score_samples)
    )
    print(f"One row's logpdf: {2000 * ours:.1f} µs, {slow / ours:.0f}× scikit-learn")
