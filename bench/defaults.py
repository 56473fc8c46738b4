"""What the search for the best fit costs.

python bench/defaults.py [tiny] [small] [large] [many_rows] [select] [acceleration]
"""

import sys
import time
import warnings

import numpy as np
import peers
from common import SHAPES, Shape, clusters, keep_freed_memory, machine, overlapping, real_table, seconds
from scipy.spatial.distance import pdist
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import gaussmix as gx

SMALL = {
    "faithful": (3, 4),
    "iris": (3, 4),
    "diabetes": (3,),
    "watermelon": (3,),
    "mcycle": (3, 4),
    "penguins": (3, 4),
}


def once(action):
    start = time.perf_counter()
    return action(), time.perf_counter() - start


def peer_seconds(action, repeats=3):
    """With one thread or all, whichever suits it: on small tables its threads can cost more than they save."""
    with threadpool_limits(1):
        alone = seconds(action, repeats)
    return min(alone, seconds(action, repeats))


def small():
    print("A default fit, against scikit-learn's n_init=10")
    for name, sizes in SMALL.items():
        rows = real_table(name)
        for k in sizes:
            ours = seconds(lambda rows=rows, k=k: gx.fit(rows, k))
            theirs = peer_seconds(lambda x=rows, k=k: GaussianMixture(k, n_init=10, random_state=0).fit(x))
            print(f"  {name:11} k = {k}  {1000 * ours:4.0f} ms, {ours / theirs:.2f} of its time")


def tiny():
    print("A default fit of 200 rows, against scikit-learn's single start")
    tables = {
        f"{d} columns, k = {k}, {apart} sd apart": (spaced(d, k, apart), k)
        for apart in (6, 4, 2)
        for d, k in ((1, 2), (2, 2), (4, 2), (4, 3))
    }
    for name, (rows, k) in (tables | {"faithful": (real_table("faithful")[:200], 2)}).items():
        ours = seconds(lambda rows=rows, k=k: gx.fit(rows, k), 7)
        theirs = peer_seconds(lambda rows=rows, k=k: GaussianMixture(k, random_state=0).fit(rows), 7)
        print(f"  {name:32}{1000 * ours:5.1f} ms, {ours / theirs:4.1f} times its time")


def spaced(d, k, apart):
    rng = np.random.default_rng(0)
    means = rng.normal(size=(k, d))
    return means[rng.integers(k, size=200)] * apart / pdist(means).min() + rng.normal(size=(200, d))


def large():
    print("A default fit, against scikit-learn's single one")
    for label in "ABC":
        for separation in (1, 10):
            (rows, _), k = clusters(SHAPES[label], separation), SHAPES[label].k
            fit, ours = once(lambda rows=rows, k=k: gx.fit(rows, k))
            peer, theirs = once(lambda rows=rows, k=k: GaussianMixture(k, random_state=0).fit(rows))
            ahead = fit.loglik - peer.score_samples(rows).sum()
            print(
                f"  {label}, separation {separation:2}  {ours:5.2f} s, "
                f"{ours / theirs:.2f} of its time, {ahead:+,.1f} nats",
                flush=True,
            )


def many_rows():
    print("A default fit of overlapping clusters, in the time of plain iterations")
    shape = Shape(10_000_000, 8, 16)
    for unlike in 0, 0.1:
        truth = overlapping(shape, unlike)
        rows = truth.sample(shape.n, seed=1)
        step = peers.in_turns(peers.gaussmix(rows, truth.means, "full"), rounds=2, steps=3)[0] / 1000
        fit, spent = once(lambda rows=rows: gx.fit(rows, shape.k))
        ahead = fit.loglik / shape.n - truth.logpdf(rows).mean()
        print(
            f"  {shape}, {'unlike' if unlike else 'alike':7}{spent:5.1f} s, {spent / step:.1f} iterations' time, "
            f"{fit.n_iter} steps, {ahead:+.1e} a row against the true model",
            flush=True,
        )


def select():
    print("select, against Mclust()")
    tables = {name: real_table(name) for name in SMALL} | {"20,000 × 5": clusters(Shape(20_000, 5, 4), 3)[0]}
    for name, rows in tables.items():
        bic, ours = gx.select(rows).best.bic, seconds(lambda rows=rows: gx.select(rows))
        run = peers.mclust(rows, rows[:0], "select")
        theirs, their_bic = min(run(0) for _ in range(3 if len(rows) < 1000 else 1))
        print(
            f"  {name:11}{ours:6.2f} s, {ours / theirs:.2f} of its time, BIC {bic:.1f} against {their_bic:.1f}",
            flush=True,
        )


def acceleration():
    print("Passes to one tolerance, plain and accelerated")
    for shape in (Shape(20_000, 1, 2), Shape(20_000, 2, 3), Shape(20_000, 8, 6), Shape(20_000, 8, 6, "diag")):
        rows, means = clusters(shape)
        options = {
            "init": peers.start_model(means),
            "covariance": shape.covariance,
            "tol": 1e-8,
            "max_iter": 100_000,
        }
        plain, quick = (gx.fit(rows, accelerate=on, **options) for on in (False, True))
        print(f"  {shape!s:28}{plain.n_iter:6} and {quick.n_iter:4}, {quick.loglik - plain.loglik:+.4f} nats")


if __name__ == "__main__":
    keep_freed_memory()
    warnings.simplefilter("ignore")
    print(machine())
    parts = {part.__name__: part for part in (tiny, small, large, many_rows, select, acceleration)}
    for name in sys.argv[1:] or parts:
        parts[name]()
