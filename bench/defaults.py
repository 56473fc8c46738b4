"""What the search for the best fit costs."""

import numpy as np
import peers
from common import (
    QUICK,
    SHAPES,
    Shape,
    beside,
    clusters,
    duration,
    figure,
    once,
    overlapping,
    real_table,
    seconds,
    size,
)
from scipy.spatial.distance import pdist
from sklearn.mixture import GaussianMixture
from threadpoolctl import threadpool_limits

import gaussmix as gx

REAL = "faithful", "iris", "diabetes", "watermelon", "mcycle", "penguins"


def spaced(d, k, apart):
    rng = np.random.default_rng(0)
    means = rng.normal(size=(k, d))
    return means[rng.integers(k, size=200)] * apart / pdist(means).min() + rng.normal(size=(200, d))


def beside_scikit_learn(job, rows, k, starts):
    """The two take turns. The peer has one thread or all, whichever suits it."""
    peer, ours, theirs = GaussianMixture(k, n_init=starts, random_state=0), np.inf, np.inf
    for _ in range(1 if QUICK else 3):
        with threadpool_limits(1):
            alone = seconds(lambda: peer.fit(rows))
        ours, theirs = (
            min(ours, seconds(lambda: gx.fit(rows, k), 6)),
            min(theirs, alone, seconds(lambda: peer.fit(rows))),
        )
    return beside(job, ours, f"scikit-learn, `n_init={starts}`", theirs)


def small():
    for apart in 6, 2:
        for d, k in (1, 2), (2, 2), (4, 2), (4, 3):
            yield beside_scikit_learn(f"200 × {d}, k = {k}, {apart} sd apart", spaced(d, k, apart), k, 1)
    for name in REAL:
        rows = real_table(name)
        yield beside_scikit_learn(f"{name}, {len(rows)} × {rows.shape[1]}, k = 3", rows, 3, 10)


def large():
    for shape in map(SHAPES.get, "ABC"):
        for separation, kind in (1, "overlapping"), (10, "distinct"):
            rows, peer = clusters(shape, separation)[0], GaussianMixture(shape.k, random_state=0)
            fit, ours = once(lambda rows=rows, k=shape.k: gx.fit(rows, k))
            theirs = once(lambda rows=rows, peer=peer: peer.fit(rows))[1]
            ahead = fit.loglik - peer.score_samples(rows).sum()
            yield beside(f"{shape}, {kind}", ours, "scikit-learn", theirs) | {"Nats ahead": f"{ahead:+,.0f}"}
    truth = overlapping(shape := Shape(size(10_000_000), 8, 16), 0.1)
    rows = truth.sample(shape.n, seed=1)
    step = peers.in_turns(peers.gaussmix(rows, truth.means, "full"), rounds=2, steps=3)[0] / 1000
    fit, spent = once(lambda: gx.fit(rows, shape.k))
    yield {
        "Job": f"{shape}, overlapping",
        "gaussmix": f"{duration(spent)}, or {figure(spent / step)} iterations",
        "Peer": "The true model",
        "Nats ahead": f"{fit.loglik - truth.logpdf(rows).sum():+,.0f}",
    }


def select():
    tables = {name: real_table(name) for name in REAL} | {"drawn": clusters(Shape(size(20_000), 5, 4), 3)[0]}
    for name, rows in tables.items():
        bic, ours = gx.select(rows).best.bic, seconds(lambda rows=rows: gx.select(rows), 5)
        run = peers.mclust(rows, rows[:0], "select")
        theirs, their_bic = min(run(0) for _ in range(3 if len(rows) < 1000 and not QUICK else 1))
        row = beside(f"{name}, {len(rows):,} × {rows.shape[1]}", ours, "`Mclust()`", theirs)
        yield row | {"BIC less the peer's": f"{round(bic - their_bic, 1) + 0:.1f}"}


def acceleration():
    """Passes to one tolerance."""
    for d, k, covariance in (1, 2, "full"), (2, 3, "full"), (8, 6, "full"), (8, 6, "diag"):
        rows, means = clusters(shape := Shape(size(20_000), d, k, covariance))
        options = {
            "init": peers.start_model(means),
            "covariance": covariance,
            "tol": 1e-8,
            "max_iter": 100_000,
        }
        plain, quick = (gx.fit(rows, accelerate=on, **options) for on in (False, True))
        yield {
            "Shape": str(shape),
            "Plain passes": f"{plain.n_iter:,}",
            "Accelerated": f"{quick.n_iter:,}",
            "Nats ahead": f"{quick.loglik - plain.loglik:+.3f}",
        }
