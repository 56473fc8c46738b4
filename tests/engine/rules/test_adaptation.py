"""A model as the prior, against the formulas of Reynolds, Quatieri and Dunn (2000)."""

import pickle

import numpy as np
import pandas as pd
import pytest
from making import never_falls
from scipy.special import softmax
from scipy.stats import multivariate_normal

import gaussmix as gx

K, D = 40, 3
RNG = np.random.default_rng(0)
WEIGHTS, MEANS, VARIANCES = RNG.dirichlet([5] * K), 6 * RNG.normal(size=(K, D)), RNG.uniform(0.5, 2, (K, D))
ROOTS = RNG.normal(size=(K, D, D)) / 2
GENERAL = {
    "diag": gx.Mixture(WEIGHTS, MEANS, VARIANCES),
    "full": gx.Mixture(WEIGHTS, MEANS, ROOTS @ ROOTS.mT + np.eye(D)),
    "tied": gx.Mixture(WEIGHTS, MEANS, [ROOTS[0] @ ROOTS[0].T + np.eye(D)] * K),
}
ROWS = GENERAL["diag"].sample(12, seed=1) + 0.5


def closed_form(general, at, rows, relevance, frequencies=1.0):
    logs = [multivariate_normal(mean, cov).logpdf(rows) for mean, cov in zip(at.means, at.covs, strict=True)]
    shares = softmax(np.log(at.weights) + np.column_stack(logs), axis=1) * np.reshape(frequencies, (-1, 1))
    counts = shares.sum(axis=0) + relevance
    means = (shares.T @ rows + relevance * general.means) / counts[:, None]
    seconds = np.einsum("nk,ni,nj->kij", shares, rows, rows)
    seconds += relevance * (general.covs + np.einsum("ki,kj->kij", general.means, general.means))
    weights = shares.sum(axis=0) + relevance * K * general.weights
    covs = seconds / counts[:, None, None] - np.einsum("ki,kj->kij", means, means)
    return weights / weights.sum(), means, covs, counts


@pytest.mark.parametrize("n", [1, 12])
@pytest.mark.parametrize("family", GENERAL)
@pytest.mark.parametrize("given", GENERAL)
def test_one_step_is_the_closed_form(given, family, n):
    general, frequencies = GENERAL[given], 1.0 + np.arange(n) % 3
    prior = gx.Prior(model=general, relevance=4)
    fit = gx.fit(ROWS[:n], prior=prior, covariance=family, sample_weight=frequencies, max_iter=1)
    weights, means, covs, counts = closed_form(general, general, ROWS[:n], 4, frequencies)
    covs = {"full": covs, "diag": covs * np.eye(D), "tied": [np.average(covs, 0, counts)] * K}[family]
    np.testing.assert_allclose(fit.model.weights, weights, rtol=1e-12)
    np.testing.assert_allclose(fit.model.means, means, atol=1e-12)
    np.testing.assert_allclose(fit.model.covs, covs, atol=1e-11)
    assert fit.loglik == pytest.approx(frequencies @ fit.model.logpdf(ROWS[:n]), rel=1e-12)
    assert not fit.notes


def test_means_alone_with_the_usual_relevance():
    general = GENERAL["diag"]
    model = gx.fit(ROWS, prior=general, fixed=["weights", "covs"], max_iter=1).model
    np.testing.assert_allclose(model.means, closed_form(general, general, ROWS, 16)[1], atol=1e-12)
    np.testing.assert_array_equal(model.covs, general.covs)
    np.testing.assert_array_equal(model.weights, general.weights)


@pytest.mark.parametrize("family", GENERAL)
def test_the_objective_is_the_likelihood_less_divergences(family):
    general = GENERAL[family]
    fit = gx.fit(ROWS, prior=gx.Prior(model=general, relevance=2), covariance=family, tol=1e-14)
    apart = sum(general[c].kl(fit.model[c]) for c in range(K))
    apart += K * WEIGHTS @ np.log(WEIGHTS / fit.model.weights)
    assert fit.history[-1] == pytest.approx(fit.loglik - 2 * apart, rel=1e-11)
    assert fit.history[0] == pytest.approx(general.logpdf(ROWS).sum(), rel=1e-11)
    assert fit.converged
    assert never_falls(fit.history)
    np.testing.assert_allclose(fit.model.means, closed_form(general, fit.model, ROWS, 2)[1], atol=1e-6)


def test_gaps_and_an_absent_component():
    general = gx.Mixture([0.5, 0.5, 0], [[0, 0], [100, 100], [0, 0]], np.ones((3, 2)))
    model = gx.fit(
        [[1, np.nan], [np.nan, 2]], prior=gx.Prior(model=general, relevance=1), covariance="diag"
    ).model
    np.testing.assert_allclose(model.means, [[0.5, 1], [100, 100], [0, 0]], atol=1e-4)
    assert model.weights[2] == 0


def test_a_fit_stands_for_its_model_and_errors_bring_no_note():
    first = gx.fit(ROWS, prior=GENERAL["diag"])
    second = gx.fit(ROWS, prior=first, max_iter=1)
    np.testing.assert_allclose(
        second.model.means, closed_form(first.model, first.model, ROWS, 16)[1], atol=1e-12
    )
    assert not gx.fit(ROWS, prior=first, error_cov=np.ones(ROWS.shape)).notes


def test_columns_are_matched_by_name():
    named = gx.Mixture(WEIGHTS, MEANS, VARIANCES, names=["a", "b", "c"])
    table = pd.DataFrame(ROWS, columns=named.names).assign(other=1.0)[["c", "other", "a", "b"]]
    model = gx.fit(table, prior=named, max_iter=1).model.marginal(named.names)
    np.testing.assert_allclose(model.means, closed_form(named, named, ROWS, 16)[1], atol=1e-12)


def test_a_checkpoint_knows_its_model_and_a_fit_pickles(tmp_path):
    general, path = GENERAL["diag"], tmp_path / "fit.json"
    fit = gx.fit(ROWS, prior=general, checkpoint=path)
    again = pickle.loads(pickle.dumps(gx.fit(ROWS, prior=general, checkpoint=path)))
    np.testing.assert_allclose(again.model.means, fit.model.means, atol=1e-5)
    assert np.isfinite(again.standard_errors(ROWS, resamples=3).means).all()
    for other in gx.Prior(model=general, relevance=1), GENERAL["full"]:
        with pytest.raises(ValueError, match="differs in prior"):
            gx.fit(ROWS, init=general, prior=other, checkpoint=path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: gx.Prior(relevance=4), "Give model too"),
        (lambda m: gx.Prior(model=m, relevance=0), "relevance must be"),
        (lambda m: gx.Prior(model=m, dof=9), "only relevance"),
        (lambda m: gx.Prior(model="m.json"), "must be a Mixture"),
        (lambda m: gx.fit(ROWS, 3, prior=m), "the prior has 40 components"),
        (lambda m: gx.fit(ROWS[:, :2], prior=m), "the prior has 3"),
        (lambda m: gx.fit(ROWS, prior=m, method="variational"), "does not go with prior .a model"),
        (lambda m: gx.fit(ROWS.round(), prior=m, categorical=[0]), "does not go with categorical"),
        (lambda m: gx.fit(ROWS, prior=m, transform="yeo-johnson"), "transform"),
        (lambda m: gx.select(ROWS, prior=m), "Use gaussmix.fit"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call(GENERAL["diag"])


@pytest.mark.parametrize(
    "variances", [[[1, 2, 3], [4, 5, 6]], [[1, 2], [3, 4]], [[1, 1], [1, 1]], [[1], [2]]]
)
def test_a_mixture_takes_variances(variances):
    d = len(variances[0])
    model = gx.Mixture([0.5, 0.5], np.zeros((2, d)), variances)
    np.testing.assert_array_equal(model.covs, [np.diag(own) for own in variances])


@pytest.mark.parametrize(
    ("covs", "message"),
    [
        ([[2, 1], [1, 2]], "one matrix for all"),
        (np.eye(2), "one matrix for all"),
        ([[1, 2], [0, 1]], "component 1"),
    ],
)
def test_variances_that_are_ambiguous_or_not_positive(covs, message):
    with pytest.raises(ValueError, match=message):
        gx.Mixture([0.5, 0.5], np.zeros((2, 2)), covs)
