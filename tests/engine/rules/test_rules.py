"""Priors, held parameters and the bootstrap."""

import numpy as np
import pandas as pd
import pytest
from making import FAMILIES, never_falls, random_mixture, steps, two_blobs
from scipy.optimize import minimize
from scipy.stats import invwishart, multivariate_normal

import gaussmix as gx


@pytest.mark.parametrize("covariance", ["full", "diag"])
def test_the_prior_gives_the_posterior_mode(covariance):
    rows, centre, scale = two_blobs()[:8], np.array([1.0, -1.0]), np.array([[2.0, 0.5], [0.5, 1.0]])

    def unpack(x):
        root = np.array([[np.exp(x[2]), 0], [x[4] * (covariance == "full"), np.exp(x[3])]])
        return x[:2], root @ root.T

    def cost(x):
        mean, cov = unpack(x)
        prior = multivariate_normal.logpdf(mean, centre, cov / 3) + invwishart.logpdf(cov, 5, scale)
        return -multivariate_normal.logpdf(rows, mean, cov).sum() - prior

    mean, cov = unpack(minimize(cost, np.zeros(5), tol=1e-9).x)
    fit = gx.fit(rows, covariance=covariance, prior=gx.Prior(3, 5, centre, scale))
    np.testing.assert_allclose(fit.model.means[0], mean, atol=1e-5)
    np.testing.assert_allclose(fit.model.covs[0], cov, atol=1e-5)
    assert fit.loglik == pytest.approx(fit.model.logpdf(rows).sum())


@pytest.mark.parametrize("family", FAMILIES)
def test_the_posterior_never_falls(family):
    rows = random_mixture(3, 3, separation=1).sample(60, seed=0)
    fit = gx.fit(rows, init=np.arange(60) % 3, covariance=family, prior=True)
    assert fit.n_iter > 3
    assert never_falls(fit.history)


@pytest.mark.filterwarnings("error")
def test_a_prior_prevents_a_collapse():
    rows = np.r_[two_blobs()[:100], [[20.0, 20.0]] * 5]
    assert np.linalg.eigvalsh(gx.fit(rows, 2, prior=True).model.covs).min() > 1e-3


@pytest.mark.parametrize("covariance", ["full", "tied", "diag"])
@pytest.mark.parametrize("held", [["weights"], ["means"], ["covs"], ["weights", "covs"]])
def test_held_values_stay_and_the_rest_is_fitted(covariance, held):
    truth = random_mixture(3, 2)
    rows = truth.sample(500, seed=0)
    fit = gx.fit(rows, init=truth, fixed=held, covariance=covariance)
    for name in ("weights", "means", "covs"):
        assert (getattr(fit.model, name) == getattr(truth, name)).all() == (name in held)
    free = {"weights": 2, "means": 6, "covs": {"full": 9, "tied": 3, "diag": 6}[covariance]}
    assert fit.n_parameters == sum(count for name, count in free.items() if name not in held)
    assert never_falls(fit.history[1:])


def test_covariances_are_taken_about_held_means():
    rows, mean = two_blobs()[:100], np.array([2.0, -1.0])
    fit = steps(rows, 1, fixed={"means": [mean]})
    np.testing.assert_allclose(fit.model.covs[0], (rows - mean).T @ (rows - mean) / 100, rtol=1e-12)


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1], [1, 0, 2]])
@pytest.mark.parametrize("name", ["weights", "means", "covs"])
def test_the_search_gives_held_values_to_the_right_clusters(name, order):
    truth = gx.Mixture(*(np.array(part)[order] for part in ([0.6, 0.3, 0.1], [0, 30, 60], [1, 9, 0.1])))
    fit = gx.fit(truth.sample(600, seed=0), fixed={name: getattr(truth, name)})
    np.testing.assert_allclose(fit.model.means, truth.means, atol=1)


def test_standard_errors_match_the_closed_forms():
    truth = gx.Mixture([0.7, 0.3], [[0, 0], [20, 0]], [np.diag([1, 4]), np.diag([9, 1])], names=["a", "b"])
    frame = pd.DataFrame(truth.sample(2000, seed=0), columns=["a", "b"])
    errors = gx.fit(frame, 2).standard_errors(frame[["b", "a"]], 300)
    counts, variances = 2000 * truth.weights[:, None], np.einsum("kii->ki", truth.covs)
    np.testing.assert_allclose(errors.weights, np.sqrt(0.21 / 2000), rtol=0.2)
    np.testing.assert_allclose(errors.means, np.sqrt(variances / counts), rtol=0.2)
    np.testing.assert_allclose(np.einsum("kii->ki", errors.covs), variances * np.sqrt(2 / counts), rtol=0.25)


def test_equal_weights_do_not_swap_components_between_resamples():
    rows = two_blobs()
    assert gx.fit(rows, 2).standard_errors(rows, 50).means.max() < 0.15


def test_the_bootstrap_wants_the_fitted_rows():
    with pytest.raises(ValueError, match="data and weights that were fitted"):
        gx.fit(two_blobs(), 2).standard_errors(two_blobs()[:50])
