"""Fitting rows with gaps, and drawing conclusions from completed tables."""

import numpy as np
import pandas as pd
import pytest
from making import FAMILIES, assert_same_model, direct_logpdf, never_falls, random_mixture, steps, with_gaps
from scipy import stats

import gaussmix as gx


@pytest.mark.parametrize("backend", ["native", "reference"])
def test_airquality(shared_data, reference, backend, monkeypatch):
    monkeypatch.setenv("GAUSSMIX_BACKEND", backend)
    entry = reference["missing"]["airquality"]
    fit = gx.fit(pd.read_csv(shared_data / entry["file"]), columns=entry["columns"])
    assert_same_model(
        fit.model, gx.Mixture([1], [entry["amelia"]["mean"]], [entry["amelia"]["covariance"]]), 1e-6
    )
    assert fit.loglik == pytest.approx(entry["amelia"]["loglik"], abs=1e-6)
    assert (fit.n_rows, fit.n_missing) == (entry["n"], entry["n_missing_cells"])


@pytest.mark.filterwarnings("ignore::gaussmix.ConvergenceWarning")
@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("share", [0.15, 0.6])
def test_the_observed_likelihood_never_falls(family, share):
    rows, labels = random_mixture(2, 4).sample(400, seed=0, return_labels=True)
    rows, weights = with_gaps(rows * [1e3, 1, 1, 1e-2], share), np.random.default_rng(0).random(400) * 2
    fit = gx.fit(
        rows, init=labels, covariance=family, sample_weight=weights, weight_kind="counts", max_iter=40
    )
    assert never_falls(fit.history)
    assert fit.loglik == pytest.approx(weights @ direct_logpdf(fit.model, rows), rel=1e-10)


@pytest.mark.parametrize("covariance", ["full", "tied", "diag"])
def test_the_gradient_vanishes_at_the_fit(covariance):
    truth = random_mixture(2, 3)
    rows = with_gaps(truth.sample(300, seed=0), 0.3)
    model = gx.fit(rows, init=truth, covariance=covariance, tol=1e-14).model
    rng = np.random.default_rng(0)
    shift, stretch = rng.normal(size=(2, 3)), rng.normal(size=3)

    def loglik(step):
        scale = 1 + step * stretch
        moved = gx.Mixture(model.weights, model.means + step * shift, model.covs * scale * scale[:, None])
        return direct_logpdf(moved, rows).sum()

    assert abs(loglik(1e-5) - loglik(-1e-5)) / 2e-5 < 1e-3


@pytest.mark.parametrize("covariance", ["full", "diag", "VEE"])
def test_clusters_are_found_where_no_row_is_complete(covariance):
    truth = random_mixture(3, 5, separation=4)
    rows = with_gaps(truth.sample(900, seed=0), 0.25)
    rows[np.arange(900), np.arange(900) % 5] = np.nan
    assert (
        gx.fit(rows, 3, covariance=covariance).loglik
        > gx.fit(rows, init=truth, covariance=covariance).loglik - 1
    )


def test_an_empty_row_adds_nothing():
    truth = random_mixture(2, 2)
    rows = truth.sample(100, seed=0)
    plain, padded = steps(rows, 3, init=truth), steps(np.r_[rows, np.full((5, 2), np.nan)], 3, init=truth)
    assert_same_model(padded.model, plain.model, 1e-12)
    assert (padded.n_rows, padded.bic) == (100, pytest.approx(plain.bic))
    np.testing.assert_allclose(plain.model.posterior([None, None])[0], plain.model.weights)


def test_rubin_s_rules():
    pooled = gx.pool([[1.0, 5], [2.0, 5], [6.0, 5]], [[2.0, 4], [3.0, 4], [4.0, 4]])
    total = 3 + 4 / 3 * 7
    dof = 2 * (1 + 3 / (4 / 3 * 7)) ** 2
    np.testing.assert_allclose(pooled[:3], [[3, 5], [np.sqrt(total), 2], [dof, np.inf]])
    np.testing.assert_allclose(
        pooled.interval(0.9)[1], [3 + total**0.5 * stats.t.ppf(0.95, dof), 5 + 2 * 1.6448536]
    )
