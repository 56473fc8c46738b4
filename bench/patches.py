"""Many components on image patches, by accelerated steps and by plain ones: python bench/patches.py [CASES]

Both runs take the same number of steps from one start. A step's processor time includes its share of the exact passes,
and leaves out what a fit of no steps takes. "Near" counts a row's components with a probability above 1e-3.
"""

import argparse
import time
import warnings
from typing import NamedTuple

import numpy as np
from common import machine
from scipy.fft import dctn
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d

import gaussmix as gx


class Case(NamedTuple):
    n: int
    side: int
    covariance: str
    cosines: bool = False
    k: int = 1024


CASES = {
    "pixels": Case(100_000, 8, "diag"),
    "full": Case(60_000, 5, "full"),
    # Without their brightness, flat patches are near a great many components.
    "cosines": Case(50_000, 8, "diag", cosines=True),
}


def patches(case):
    """Of scikit-learn's two photographs, with each level spread over its step."""
    images = [image.mean(axis=2) for image in load_sample_images().images]
    shape = case.side, case.side
    cut = np.concatenate(
        [extract_patches_2d(x, shape, max_patches=case.n // 2, random_state=0) for x in images]
    )
    cut = cut + np.random.default_rng(0).random(cut.shape)
    return (
        dctn(cut, axes=(1, 2), norm="ortho").reshape(case.n, -1)[:, 1:]
        if case.cosines
        else cut.reshape(case.n, -1)
    )


def fitter(case):
    rows = patches(case)
    means = np.random.default_rng(0).choice(rows, case.k, replace=False)
    seeds = gx.Mixture(np.full(case.k, 1 / case.k), means, np.ones(means.shape))
    options = {"covariance": case.covariance, "tol": 0, "reg": 1, "choose": "likelihood"}
    start = gx.fit(rows, init=seeds.predict(rows), max_iter=0, **options).model

    def fit(steps, accelerate):
        begun = time.process_time()
        result = gx.fit(rows, init=start, max_iter=steps, accelerate=accelerate, **options)
        return time.process_time() - begun, result

    return rows, fit


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--steps", type=int, default=30)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(machine())
    print(
        "           rows  columns  near  plain ms  accelerated  share  of whole fit  plain loglik  accelerated"
    )
    for name in arguments.cases:
        rows, fit = fitter(CASES[name])
        fixed, _ = fit(0, False)
        (slow, plain), (quick, listed) = (fit(arguments.steps, accelerate) for accelerate in (False, True))
        np.testing.assert_allclose(listed.loglik, listed.model.logpdf(rows).sum(), rtol=1e-12)
        near = (listed.model.posterior(rows[::25]) > 1e-3).sum(axis=1).mean()
        (n, d), (before, after) = rows.shape, (1e3 * (x - fixed) / arguments.steps for x in (slow, quick))
        print(
            f"{name:8}{n:7,}{d:9}{near:6.1f}{before:10.0f}{after:13.0f}{after / before:7.2f}{quick / slow:14.2f}"
            f"{plain.loglik / n:14.3f}{listed.loglik / n:13.3f}",
            flush=True,
        )
