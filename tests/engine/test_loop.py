"""Where a run stops, how many steps it takes, and what it shares among threads."""

import signal
import sys
import time

import numpy as np
import pytest
from making import FAMILIES, never_falls, random_mixture
from scipy.optimize import minimize
from scipy.special import expit
from scipy.stats import norm

import gaussmix as gx

OVERLAPPING = gx.Mixture([0.7, 0.3], [0, 1.5], [1, 1])


@pytest.mark.parametrize("n", [10**4, 10**6, 10**8])
@pytest.mark.parametrize("apart", [1.2, 1.5, 2.5])
def test_a_fit_stops_within_sampling_error_at_any_size(apart, n):
    """Counts on a fine grid stand for the rows, and SciPy finds the maximum."""
    grid = np.linspace(-6, 9, 3001)
    shares = 0.7 * norm.pdf(grid) + 0.3 * norm.pdf(grid, apart)
    counts = np.random.default_rng(0).multinomial(n, shares / shares.sum())

    def loss(x):
        first, second = norm.pdf(grid, x[1], np.exp(x[3])), norm.pdf(grid, x[2], np.exp(x[4]))
        return -counts @ np.log(expit(x[0]) * first + expit(-x[0]) * second) / n

    best = -n * minimize(loss, [0.85, 0, apart, 0, 0], jac="3-point", options={"gtol": 1e-9}).fun
    fit = gx.fit(grid, init=gx.Mixture([0.5, 0.5], [-0.5, 1.5], [1, 1]), sample_weight=counts)
    assert fit.converged
    assert fit.loglik > best - 1
    assert fit.n_iter < 100


def test_a_million_rows_reach_their_weights():
    fit = gx.fit(OVERLAPPING.sample(1_000_000, seed=2), init=gx.Mixture([0.5, 0.5], [-0.2, 1.1], [1, 1]))
    assert fit.model.weights[0] == pytest.approx(0.7, abs=0.02)
    assert fit.n_iter < 50


@pytest.mark.parametrize("covariance", FAMILIES)
def test_threads_change_no_bit_of_a_search(covariance):
    rows = random_mixture(3, 3, separation=1).sample(400, seed=0)
    one, three = (gx.fit(rows, 3, covariance=covariance, threads=threads) for threads in (1, 3))
    np.testing.assert_array_equal(one.history, three.history)
    np.testing.assert_array_equal(one.model.covs, three.model.covs)


def test_progress_changes_no_bit():
    rows, seen = OVERLAPPING.sample(500, seed=0), []
    fit = gx.fit(rows, init=OVERLAPPING, progress=seen.append)
    np.testing.assert_array_equal(fit.history, gx.fit(rows, init=OVERLAPPING).history)
    assert [step.done for step in seen] == list(range(1, fit.n_iter + 1))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no interval timers")
def test_a_signal_ends_a_long_run_of_small_steps():
    def interrupt(*_):
        raise KeyboardInterrupt

    rows, before = OVERLAPPING.sample(2000, seed=0), signal.signal(signal.SIGVTALRM, interrupt)
    gx.fit(rows, init=OVERLAPPING)
    began = time.process_time()
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
    try:
        with pytest.raises(KeyboardInterrupt):
            gx.fit(rows, init=OVERLAPPING, tol=0, max_iter=10**6)
    finally:
        signal.signal(signal.SIGVTALRM, before)
    assert time.process_time() - began < 2


@pytest.mark.filterwarnings("ignore::gaussmix.ConvergenceWarning")
@pytest.mark.parametrize("covariance", ["diag", "full"])
def test_acceleration_ends_no_lower_with_many_components(covariance):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 3)) * np.exp(rng.normal(size=(3000, 1)))
    start = gx.Mixture(np.full(60, 1 / 60), rows[:60], np.ones((60, 3)))
    quick, plain = (
        gx.fit(rows, init=start, covariance=covariance, max_iter=30, tol=0, prior=True, accelerate=accelerate)
        for accelerate in (True, False)
    )
    assert quick.history[-1] > plain.history[-1]
    assert never_falls(quick.history)


@pytest.mark.parametrize("covariance", ["VVV", "VEV", "EVE"])
def test_a_run_learns_nothing_from_those_before_it(covariance):
    """Small runs on one thread pass their working memory on."""
    rows = np.random.default_rng(0).normal(size=(6000, 2))
    forwards, backwards = (
        [row["loglik"] for row in gx.fit_groups(rows, 2, by=by, covariance=covariance, threads=1).table]
        for by in (np.arange(100).repeat(60), np.arange(100)[::-1].repeat(60))
    )
    assert forwards == backwards[::-1]
