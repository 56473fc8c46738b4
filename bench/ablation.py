"""What each mechanism and constant of the search earns: python bench/ablation.py [NAME ...]

Each line changes some of search/tuning.py, and gives the mean adjusted Rand index on the labelled tables, the share of
drawn tables on which the fit ends over two nats below a run from the true model, and the CPU time of all those fits.
"""

import sys
import time
import warnings
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
from common import machine
from sklearn.metrics import adjusted_rand_score

import gaussmix as gx
from gaussmix.search import tuning

CHANGES = {
    "default": {},
    "no moves": {"TURNS": 0, "TIGHT": 0.0},
    "always moves": {"MOVED_FROM": 2},
    "half the starts": {"STARTS_A_CONTRAST": tuning.STARTS_A_CONTRAST / 2},
    "twice the starts": {"STARTS_A_CONTRAST": tuning.STARTS_A_CONTRAST * 2},
    "no tight rival": {"TIGHT": 0.0},
    "no weight pull": {"WEIGHT_PULL": 0.0},
    "no decorrelation": {"DECORRELATION": 1e-3},
    "half the pull": {"PULL": tuning.PULL / 2},
    "twice the pull": {"PULL": tuning.PULL * 2},
}


def labelled():
    """All but digits, which takes longer than the others together."""
    for path in sorted((Path(__file__).resolve().parents[2] / "shared/league/labelled").glob("*.csv")):
        table = pd.read_csv(path)
        if path.stem != "digits":
            labels = table.pop("label")
            yield table.to_numpy(float), labels


def drawn(count=120):
    """Distinct clusters of unequal sizes, shapes and units, with the log-likelihood near the truth."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        d, k = rng.choice([1, 2, 3, 5, 8]), rng.choice([2, 2, 3, 3, 4, 5, 7, 12])
        roots = (np.eye(d) + 0.4 * rng.normal(size=(k, d, d))) * np.exp(0.6 * rng.normal(size=(k, 1, 1)))
        means, units = rng.normal(size=(k, d)) * 5 * k ** (1 / d) / d**0.5, np.exp(rng.normal(size=d))
        roots = (roots + 0.2 * np.eye(d)) * units
        truth = gx.Mixture(rng.dirichlet(np.full(k, 3.0)) * 0.7 + 0.3 / k, means * units, roots.mT @ roots)
        rows = truth.sample(k * (40 + 12 * d), seed=rng)
        yield rows, k, gx.fit(rows, init=truth).loglik


def measure(tables, known):
    began = time.process_time()
    agreement = [
        adjusted_rand_score(labels, gx.fit(rows, labels.nunique(), seed=seed).model.predict(rows))
        for rows, labels in tables
        for seed in range(3)
    ]
    missed = [gx.fit(rows, k).loglik < loglik - 2 for rows, k, loglik in known]
    return f"{np.mean(agreement):.3f} | {np.mean(missed):.1%} | {time.process_time() - began:.1f} s"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    tables, known = list(labelled()), list(drawn())
    print(f"{machine()}\n| Search | ARI | Missed | CPU |")
    for name in sys.argv[1:] or CHANGES:
        with patch.dict(vars(tuning), CHANGES[name]):
            print(f"| {name} | {measure(tables, known)} |", flush=True)
