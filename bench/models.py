"""Models other than plain Gaussians, each beside the library that its users run."""

import tempfile
import time
from contextlib import redirect_stdout
from functools import partial

import numpy as np
import pandas as pd
import peers
from common import QUICK, Shape, beside, clusters, duration, in_r, seconds, seconds_per_step, size
from scipy.fft import dctn
from sklearn.datasets import load_sample_images
from sklearn.feature_extraction.image import extract_patches_2d

import gaussmix as gx

STARTS = 10
FLEXMIX = """
suppressMessages(library(flexmix)); a <- commandArgs(TRUE); t <- read.csv(a[1]); set.seed(0)
time <- system.time(f <- stepFlexmix(y ~ x0 + x1 + x2, data = t, k = 3, nrep = as.integer(a[2]), verbose = FALSE))
cat(time[["user.self"]], logLik(f))
"""


def plain_steps(rows, start, **options):
    """A function that takes so many steps of EM without acceleration."""
    plain = {"init": start, "tol": 0, "accelerate": False, "choose": "likelihood"}
    return lambda steps: gx.fit(rows, max_iter=steps, **plain, **options)


def gaps():
    rows, means = clusters(shape := Shape(size(100_000), 16, 8))
    rows[np.random.default_rng(1).random(rows.shape) < 0.1] = np.nan
    ours, loglik = peers.iteration(peers.gaussmix(rows, means, "full"))
    theirs, their_loglik = peers.iteration(peers.tgmm(rows, means, "full", missing="em"))
    np.testing.assert_allclose(loglik, their_loglik, rtol=1e-6)
    return beside(f"Gaps in 10% of the cells; {shape}", ours / 1000, "tgmm", theirs / 1000)


def categories():
    from stepmix import StepMix

    rng, k, n, counts = np.random.default_rng(0), 5, size(50_000), {"a": 2, "b": 3, "c": 5, "d": 8}
    start = gx.MixedMixture(
        gx.Mixture(
            [1 / k] * k, rng.normal(size=(k, 4)), [np.eye(4) + 0.1 * j for j in range(k)], list("wxyz")
        ),
        levels={name: range(count) for name, count in counts.items()},
        probabilities={name: rng.dirichlet(np.full(count, 3), k) for name, count in counts.items()},
    )
    table = pd.DataFrame(start.sample(n, seed=0))
    parts = {"x": {"model": "gaussian_full", "n_columns": 4}, "c": {"model": "categorical", "n_columns": 4}}
    options = {"measurement": parts, "abs_tol": 0, "rel_tol": 0, "random_state": 0, "progress_bar": 0}

    def stepmix(steps):
        assert StepMix(k, max_iter=steps, **options).fit(table).n_iter_ == steps

    ours, theirs = seconds_per_step(plain_steps(table, start), 20, 120), seconds_per_step(stepmix, 2, 8, 2)
    return beside(f"4 numbers and 4 categories; {n:,} rows, k = {k}, full", ours, "StepMix", theirs)


def tails():
    from studenttmixture import EMStudentMixture

    rows, means = clusters(shape := Shape(size(100_000), 8, 8))
    rows /= np.sqrt(np.random.default_rng(1).chisquare(8, (shape.n, 1)) / 8)
    peer = partial(EMStudentMixture, shape.k, tol=1e-300, fixed_df=False, init_type="k++", random_state=0)
    with redirect_stdout(None):  # it says each time that it has not converged
        theirs = seconds_per_step(lambda steps: peer(max_iter=steps).fit(rows), 2, 8, 2)
    ours = seconds_per_step(plain_steps(rows, peers.start_model(means), tails="t"), 10, 60)
    return beside(f"Student's t; {shape}", ours, "studenttmixture", theirs)


def error_bars():
    import pygmmis

    rng, (n, d, k, _) = np.random.default_rng(1), (shape := Shape(size(20_000), 4, 8))
    (exact, means), roots = clusters(shape), 0.4 * rng.normal(size=(n, d, d))
    rows, errors = exact + (roots @ rng.normal(size=(n, d, 1)))[..., 0], roots @ roots.mT
    ours = plain_steps(rows, start := peers.start_model(means), error_cov=errors, reg=0)

    def theirs(steps):
        model = pygmmis.GMM(k, d)
        model.amp[:], model.mean[:], model.covar[:] = start.weights, start.means, start.covs
        pygmmis.fit(model, rows, covar=errors, init_method="none", tol=0, miniter=steps, maxiter=steps)
        return model

    # Later steps differ a little, since pyGMMis takes each covariance about the previous mean.
    np.testing.assert_allclose(ours(1).model.means, theirs(1).mean, atol=1e-6)
    times = seconds_per_step(ours, 5, 55), seconds_per_step(theirs, 1, 4, 2)
    return beside(f"An error matrix for each row; {shape}", times[0], "pyGMMis", times[1])


def low_rank():
    rng, n, d, k, rank = np.random.default_rng(0), 20_000, 32 if QUICK else 1024, 4, 16
    loadings = (rng.normal(size=(d, rank)) + 0.01 * rng.normal(size=(k, d, rank))) / rank**0.5
    noise = np.tile(rng.uniform(0.5, 2, d), (k, 1))
    start = gx.Mixture.from_loadings([1 / k] * k, 0.01 * rng.normal(size=(k, d)), loadings, noise)
    rows = start.sample(n, seed=0)
    low = seconds_per_step(plain_steps(rows, start, rank=rank), 1, 11, 2)
    full = seconds_per_step(plain_steps(rows, start), 1, 3, 1)
    return beside(f"Rank {rank}; {n:,} × {d:,}, k = {k}", low, "Its own full covariances", full)


def iterations():
    return (job() for job in (gaps, categories, tails, error_bars, low_rank))


def classes(n):
    rng = np.random.default_rng(0)
    z = rng.normal(size=(n, 3))
    label = (z @ [[0, 1, -0.5], [0, 0.5, 0.5], [0, 0, 1]] + rng.gumbel(size=(n, 3))).argmax(axis=1)
    y = rng.normal(size=(n, 6)) + np.array([[0] * 6, [1.2] * 6, [1.2, -1.2] * 3])[label]
    return pd.DataFrame(np.c_[y, z], columns=[*"abcdef", "z0", "z1", "z2"])


def lines(n, k=3, p=3):
    """They all cross at the middle of the rows."""
    rng = np.random.default_rng(0)
    x, label = rng.normal(size=(n, p)), rng.integers(k, size=n)
    y = (x * rng.normal(0, 2 / p**0.5, (k, p))[label]).sum(axis=1) + rng.normal(0, 0.5, n)
    return pd.DataFrame(x).add_prefix("x").assign(y=y)


def designs():
    """Default fits on one core, beside a peer with ten starts."""
    from stepmix import StepMix
    from threadpoolctl import threadpool_limits

    def row(job, table, peer, theirs, their_loglik, **options):
        fit = partial(gx.fit, table, 3, threads=1, **options)
        ahead = fit().loglik - their_loglik
        return beside(f"{job}, {n:,} rows", seconds(fit), peer, theirs) | {"Nats ahead": f"{ahead:+.2f}"}

    for n in [500] if QUICK else [5000, 20_000]:
        y, z = np.hsplit((table := classes(n)).to_numpy(), [6])
        peer = StepMix(
            3,
            measurement="gaussian_diag",
            structural="covariate",
            n_init=STARTS,
            random_state=0,
            progress_bar=0,
        )
        with threadpool_limits(1):
            theirs = seconds(partial(peer.fit, y, z), 1)
        options = {"covariance": "diag", "covariates": ["z0", "z1", "z2"]}
        yield row("6 columns and 3 covariates", table, "StepMix", theirs, peer.score(y, z) * n, **options)
        with tempfile.NamedTemporaryFile() as file:
            (table := lines(n)).to_csv(file.name, index=False)
            theirs = in_r(FLEXMIX, file.name, STARTS)
        yield row("Regressions on 3 predictors", table, "flexmix", *theirs, predictors=["x0", "x1", "x2"])


def patches(n, side):
    """Of scikit-learn's two photographs, with each level spread over its step."""
    images = [image.mean(axis=2) for image in load_sample_images().images]
    cut = [extract_patches_2d(image, (side, side), max_patches=n // 2, random_state=0) for image in images]
    return np.concatenate(cut) + np.random.default_rng(0).random((n, side, side))


def many_components(k=1024, steps=30):
    """Accelerated steps beside plain ones, from one start. A step's time includes its share of the exact passes."""
    cases = {
        "pixels, diagonal": (patches(size(100_000), 8), "diag"),
        "pixels, full": (patches(size(60_000), 5), "full"),
        # Without their brightness, flat patches are near a great many components.
        "cosines, diagonal": (
            dctn(patches(size(50_000), 8), axes=(1, 2), norm="ortho").reshape(-1, 64)[:, 1:],
            "diag",
        ),
    }
    k = size(k)
    for name, (cut, covariance) in cases.items():
        rows = cut.reshape(len(cut), -1)
        means = np.random.default_rng(0).choice(rows, k, replace=False)
        labels = gx.Mixture(np.full(k, 1 / k), means, np.ones(means.shape)).predict(rows)
        fit = partial(gx.fit, rows, covariance=covariance, tol=0, reg=1, choose="likelihood")
        start, times, logliks = fit(init=labels, max_iter=0).model, [], []
        for count, accelerate in (0, False), (steps, False), (steps, True):
            began = time.perf_counter()
            logliks.append(fit(init=start, max_iter=count, accelerate=accelerate).loglik / len(rows))
            times.append(time.perf_counter() - began)
        plain, quick = (np.array(times[1:]) - times[0]) / steps
        yield {
            "Patches": f"{len(rows):,} × {rows.shape[1]} {name}",
            "A plain step": duration(plain),
            "An accelerated step": duration(quick),
            "Gain in a row's log-likelihood": f"{logliks[2] - logliks[1]:+.2f}",
        }
