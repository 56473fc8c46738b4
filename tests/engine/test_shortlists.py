"""Steps over shortlists: their sums, when they are taken, and that what is reported stays exact."""

from collections import Counter

import numpy as np
import pytest
from making import never_falls
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d

import gaussmix as gx
from gaussmix import _native
from gaussmix.backends.native import NativeBackend, Shortlists
from gaussmix.data import RowBlock
from gaussmix.engine.shortlists import MARGIN, listing
from gaussmix.stats import Request

pytestmark = pytest.mark.filterwarnings(
    "ignore::gaussmix.ConvergenceWarning", "ignore::gaussmix.CollapseWarning"
)
N, K, D = 8000, 400, 16


def clusters(apart=2.5):
    rng = np.random.default_rng(0)
    means = apart * rng.normal(size=(K, D))
    rows = means[np.arange(N) % K] + rng.normal(size=(N, D))
    return rows, gx.Mixture(np.full(K, 1 / K), means + rng.normal(size=(K, D)), np.full((K, D), 2.0))


@pytest.fixture
def calls(monkeypatch):
    counted = Counter()

    def count(name, method):
        def counting(*arguments):
            counted[name] += 1
            return method(*arguments)

        monkeypatch.setattr(NativeBackend, name, counting)

    for name in ("accumulate", "shortlist", "accumulate_listed"):
        count(name, getattr(NativeBackend, name))
    return counted


@pytest.mark.parametrize("target", _native.targets())
@pytest.mark.parametrize(("d", "dtype"), [(1, np.float64), (11, np.float32), (16, np.float64)])
@pytest.mark.parametrize("diagonal", [True, False])
def test_listed_sums_are_those_of_the_listed_pairs(monkeypatch, target, d, dtype, diagonal):
    monkeypatch.setenv("GAUSSMIX_TARGET", target)
    rng, n, k = np.random.default_rng(d), 500, 21
    roots = rng.normal(size=(k, d, d)) / d * (np.eye(d) if diagonal else 1)
    weights = np.append(rng.dirichlet([5] * (k - 1)), 0)
    model = gx.Mixture(weights, 1e3 + rng.normal(size=(k, d)), roots @ roots.mT + np.eye(d))
    diagonal |= d == 1
    rows, frequencies = model.sample(n, seed=0).astype(dtype), rng.integers(3, size=n).astype(float)
    listed = (rng.random((n, k)) < rng.random((n, 1))) | (np.arange(k) == 0)
    listed[:, 1] = False
    by_owner = listed if diagonal else listed.T
    lists = Shortlists(np.append(0, by_owner.sum(axis=1).cumsum()), by_owner.nonzero()[1].astype(np.int32))
    with np.errstate(divide="ignore"):
        logs = np.log(weights * listed) + np.column_stack(
            [multivariate_normal(own.mean, own.cov).logpdf(rows) for own in model]
        )
    shares = softmax(logs, axis=1)
    for centres in None, model.means[None] + 1:
        stats = NativeBackend().accumulate_listed(
            RowBlock(rows, frequencies), Request(model._components, centres), lists
        )
        apart = rows[:, None] - stats.centres[0]
        scatter = np.einsum("n,nk,nki,nkj->kij", frequencies, shares, apart, apart)
        np.testing.assert_allclose(stats.counts[0], frequencies @ shares, atol=1e-10)
        np.testing.assert_allclose(
            stats.first[0], np.einsum("n,nk,nki->ki", frequencies, shares, apart), atol=1e-10
        )
        np.testing.assert_allclose(
            stats.scatter[0], np.einsum("kii->ki", scatter) if diagonal else scatter, atol=1e-10
        )
        assert stats.loglik[0] == pytest.approx(frequencies @ logsumexp(logs, axis=1), rel=1e-13)
        assert stats.log_certainty[0] == pytest.approx(frequencies @ np.log(shares.max(axis=1)), rel=1e-11)


@pytest.mark.parametrize("target", _native.targets())
@pytest.mark.parametrize("diagonal", [True, False])
def test_lists_hold_the_nearest_and_all_that_matter(monkeypatch, target, diagonal):
    monkeypatch.setenv("GAUSSMIX_TARGET", target)
    (rows, start), n = clusters(4), 4001
    rows, frequencies = rows[:n], np.arange(n) % 3 + 0.0
    rows[0] = np.inf
    shares = np.append(0, np.full(K - 1, 1 / (K - 1)))
    covs = start.covs + (0 if diagonal else 0.01)
    # The component without weight differs, so that the model is not a tied one.
    model = gx.Mixture(shares, start.means, covs * np.where(shares, 1, 2)[:, None, None])
    lists, stats = listing(NativeBackend(), RowBlock(rows, frequencies), Request(model._components), K)
    listed, used = np.zeros((n, K), bool), frequencies > 0
    owners = np.repeat(np.arange(len(lists.starts) - 1), np.diff(lists.starts))
    (listed if diagonal else listed.T)[owners, lists.members] = True
    squares = (
        cdist(rows[used] @ (white := np.linalg.cholesky(np.linalg.inv(covs[1]))), model.means[1:] @ white)
        ** 2
    )
    logs = multivariate_normal(cov=covs[1]).logpdf(np.zeros(D)) - squares / 2 - np.log(K - 1)
    ranked = np.sort(logs, axis=1)
    assert listed[used, 1:][logs >= np.minimum(ranked[:, [-8]], ranked[:, [-1]] - MARGIN)].all()
    assert listed[used].sum(axis=1).mean() < 12
    assert not listed[~used].any()
    assert not listed[:, 0].any()
    assert stats.loglik[0] == pytest.approx(frequencies[used] @ logsumexp(logs, axis=1), rel=1e-13)


def test_it_keeps_up_on_image_patches_where_a_step_moves_scores_far(calls):
    rng, image = np.random.default_rng(0), load_sample_image("china.jpg").mean(axis=2)
    rows = extract_patches_2d(image, (8, 8), max_patches=N, random_state=0).reshape(N, -1)
    start = gx.Mixture(np.full(K, 1 / K), rng.choice(rows, K, replace=False), np.full((K, 64), 100.0))
    listed, plain = (
        gx.fit(rows, init=start, covariance="diag", reg=10, max_iter=15, tol=0, accelerate=accelerate)
        for accelerate in (True, False)
    )
    assert calls["accumulate_listed"] >= 10
    assert listed.loglik > plain.loglik - 2e-3 * (plain.loglik - plain.history[0])


@pytest.mark.parametrize("family", ["diag", "spherical", "full"])
def test_most_steps_are_listed_and_reach_plain_em(calls, family):
    (rows, start), weights = clusters(), np.arange(N) % 3 + 0.0
    options = {
        "init": start,
        "covariance": family,
        "sample_weight": weights,
        "reg": 0,
        "prior": family == "full",
    }
    fit = gx.fit(rows, max_iter=24, tol=0, choose="likelihood", **options)
    assert calls["accumulate_listed"] >= 20
    assert calls["shortlist"] + calls["accumulate"] <= 10
    calls.clear()
    plain = gx.fit(rows, max_iter=24, tol=0, choose="likelihood", accelerate=False, **options)
    assert set(calls) <= {"accumulate"}
    assert fit.history[-1] > plain.history[-1] - 2e-3 * N
    assert fit.loglik == pytest.approx(weights @ fit.model.logpdf(rows), rel=1e-13)
    assert fit.history[0] == pytest.approx(plain.history[0], rel=1e-13)
    assert fit.n_iter == 24
    assert never_falls(fit.history)


def test_a_start_of_another_form_is_listed_after_its_first_step(calls):
    rows, start = clusters()
    start = gx.Mixture(start.weights, start.means, start.covs + 0.01)
    fit = gx.fit(rows, init=start, covariance="diag", max_iter=5, tol=0, reg=0.5)
    assert calls["accumulate_listed"] >= 4
    assert fit.history[0] == pytest.approx(start.logpdf(rows).sum(), rel=1e-13)
    assert fit.loglik == pytest.approx(fit.model.logpdf(rows).sum(), rel=1e-13)


@pytest.mark.parametrize("tol", [None, 1e-11])
def test_it_converges_only_where_whole_passes_agree(calls, tol):
    rows, start = clusters()
    fit = gx.fit(rows, init=start, covariance="diag", tol=tol, reg=0)
    assert fit.converged
    assert calls["accumulate_listed"]
    further = gx.fit(rows, init=fit.model, covariance="diag", max_iter=3, tol=0, reg=0, accelerate=False)
    assert further.history[0] == pytest.approx(fit.loglik, rel=1e-13)
    assert further.loglik - fit.loglik < N * (tol or 3e-3)


@pytest.mark.parametrize("family", ["diag", "full"])
def test_threads_change_no_bit_and_layouts_no_digit(calls, family):
    rows, start = clusters()
    one, three, by_column, chunked = (
        gx.fit(data, init=start, covariance=family, max_iter=5, tol=0, reg=0.5, threads=threads).model
        for data, threads in [(rows, 1), (rows, 3), (np.asfortranarray(rows), 1), (np.split(rows, 2), 1)]
    )
    assert calls["accumulate_listed"] >= 20
    np.testing.assert_array_equal(one.covs, three.covs)
    np.testing.assert_array_equal(one.covs, by_column.covs)
    np.testing.assert_allclose(one.means, chunked.means, atol=1e-2)


@pytest.mark.parametrize("kind", ["overlapping", "gaps", "an empty row", "tied"])
def test_it_stays_off_elsewhere(calls, kind):
    rows, start = clusters(0.1 if kind == "overlapping" else 2.5)
    rows[1, : {"gaps": 1, "an empty row": D}.get(kind, 0)] = np.nan
    fit = gx.fit(
        rows, init=start, covariance="tied" if kind == "tied" else "diag", max_iter=4, tol=0, reg=0.5
    )
    assert not calls["accumulate_listed"]
    assert fit.loglik == pytest.approx(fit.model.logpdf(rows).sum(), rel=1e-12)


def test_an_interrupted_fit_goes_on_from_its_last_exact_pass(tmp_path):
    rows, start = clusters()
    options = {
        "init": start,
        "covariance": "diag",
        "max_iter": 15,
        "tol": 0,
        "reg": 0,
        "checkpoint": tmp_path / "fit.json",
    }

    def interrupt(progress):
        if progress.done == 9:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gx.fit(rows, progress=interrupt, **options)
    fit = gx.fit(rows, **options)
    assert fit.n_iter == 15
    assert never_falls(fit.history)
    assert fit.loglik == pytest.approx(fit.model.logpdf(rows).sum(), rel=1e-13)
