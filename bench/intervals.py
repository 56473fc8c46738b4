"""What intervals cost a pass, and how far off several in a row are: python bench/intervals.py [rows]"""

import sys
import time

import numpy as np
from scipy.stats import norm

import gaussmix as gx
from gaussmix.sources import open_source
from gaussmix.sources.options import row_fields
from gaussmix.stats import Request

D, K = 4, 8


def quickest(work):
    times = []
    for _ in range(7):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return min(times)


def passes(n, rng):
    roots = rng.normal(size=(K, D, D)) / D**0.5
    covs = roots @ roots.mT + 0.3 * np.eye(D)
    model = gx.Mixture(np.ones(K) / K, 2 * rng.normal(size=(K, D)), covs, [f"x{j}" for j in range(D)])
    table = dict(zip(model.names, model.sample(n, seed=0).T, strict=True))

    def below(share):
        return lambda x: (np.where(x <= (limit := np.quantile(x, share)), np.nan, x), np.maximum(x, limit))

    def binned(x):
        return np.floor(x), np.floor(x) + 1

    cases = {
        "no intervals": (0, None),
        "zero width": (1, lambda x: (x, x)),
        "one censored cell in all": (1, below(0)),
        "20% of one column censored": (1, below(0.2)),
        "20% of every column censored": (D, below(0.2)),
        "one column binned": (1, binned),
        "every column binned": (D, binned),
    }
    print(f"A pass over {n:,} x {D} rows with k = {K}, on one thread")
    for label, (count, ends) in cases.items():
        intervals, data = {name: (name, f"{name} high") for name in model.names[:count]}, dict(table)
        for name, pair in intervals.items():
            data |= zip(pair, ends(table[name]), strict=True)
        with open_source(data, threads=1, fields=row_fields(intervals=intervals or None)) as source:
            seconds = quickest(lambda source=source: source.summarize(Request(model._components)))
        print(f"{label:30} {seconds / n * 1e9:8.0f} ns a row")
    y = rng.normal(size=(n, D))

    def by_numpy():
        total, apart = covs + np.eye(D), (y[:, None] - model.means).transpose(1, 2, 0)
        solved = np.linalg.inv(total) @ apart
        weights = np.exp(-(apart * solved).sum(axis=1) / 2 - np.linalg.slogdet(total)[1][:, None] / 2)
        return np.einsum("kn,kdn->nd", weights / weights.sum(axis=0), model.means[..., None] + covs @ solved)

    ratio = quickest(lambda: model.observe(np.eye(D), y, 1).mean) / quickest(by_numpy)
    print(f"observe takes {ratio:.1f} times as long as batched NumPy")


def errors(rng, boxes=200):
    """With equal correlations the cells are independent given one factor, and the truth is one integral."""
    factor = np.linspace(-9, 9, 901)[:, None, None]
    print(f"\nThe worst error over {boxes} rows: log probability / mean in standard deviations")
    for kind in "censored", "binned":
        for m in 2, 4, 8:
            cells = []
            for rho in 0.3, 0.6, 0.9:
                names, sd = [f"x{j}" for j in range(m)], (1 - rho) ** 0.5
                model = gx.Gaussian(np.zeros(m), rho + (1 - rho) * np.eye(m), names)
                low = np.floor(model.sample(boxes, seed=0))
                high = low + 1
                if kind == "censored":
                    low, high = low - np.inf, rng.uniform(-2, 1, (boxes, 1)) + rng.normal(0, 0.3, low.shape)
                a, b = ((end - rho**0.5 * factor) / sd for end in (low, high))
                each = np.maximum(norm.cdf(b) - norm.cdf(a), 1e-300)
                mass = norm.pdf(factor) * each.prod(axis=2, keepdims=True) * 0.02
                means = (mass * (rho**0.5 * factor + sd * (norm.pdf(a) - norm.pdf(b)) / each)).sum(axis=0)
                rows, ends = np.hstack([low, high]), {j: (j, m + j) for j in range(m)}
                logs = model.logpdf(rows, intervals=ends) - np.log(mass.sum(axis=0))[:, 0]
                fills = model.impute(rows, intervals=ends) - means / mass.sum(axis=0)
                cells.append(f"r = {rho}: {abs(logs).max():.2g} / {abs(fills).max():.2g}")
            print(f"{m} {kind:9}", *cells, sep="   ")


if __name__ == "__main__":
    passes(int(sys.argv[1]) if len(sys.argv) > 1 else 200_000, np.random.default_rng(0))
    errors(np.random.default_rng(0))
