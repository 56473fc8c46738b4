"""EM's steps against the textbook, scikit-learn and mclust."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import FAMILIES, TYPES, assert_same_model, direct_logpdf, never_falls, random_mixture, steps
from sklearn.mixture import GaussianMixture

import gaussmix as gx


def model_of(entry):
    return gx.Mixture(entry["weights"], entry["means"], entry["covariances"])


def test_watermelon(reference, dataset):
    entry, rows = reference["watermelon"], dataset("watermelon")
    start = model_of(entry["init"])
    one = steps(rows, 1, init=start)
    assert_same_model(one.model, model_of(entry["one_round"]), 1e-12)
    np.testing.assert_allclose(start.posterior(rows), entry["one_round"]["posterior"], atol=1e-12)
    expected = entry["one_round"]["loglik_initial"], entry["one_round"]["loglik_after_one_round"]
    np.testing.assert_allclose(one.history, expected, rtol=1e-12)
    printed = entry["printed"]
    assert start.posterior(rows[0])[0].round(3).tolist() == printed["posterior_x1"]
    for ours, theirs in ("weights", "weights"), ("means", "means"), ("covs", "covariances"):
        assert getattr(one.model, ours).round(3).tolist() == printed[theirs]
    assert gx.fit(rows, init=start).loglik == pytest.approx(entry["converged"]["loglik"], abs=1e-7)


@pytest.mark.filterwarnings("ignore:Best performing")
@pytest.mark.parametrize("covariance", TYPES)
@pytest.mark.parametrize("reg", [0, 1e-3])
def test_twenty_steps_match_scikit_learn(covariance, reg):
    k, d = 4, 5
    truth = random_mixture(k, d, separation=1.0)
    rows, start = truth.sample(1500, seed=1), gx.Mixture(np.full(k, 1 / k), truth.means, [np.eye(d)] * k)
    unit = {"full": start.covs, "tied": np.eye(d), "diag": np.ones((k, d)), "spherical": np.ones(k)}[
        covariance
    ]
    peer = GaussianMixture(k, covariance_type=covariance, reg_covar=reg, tol=0, max_iter=20)
    peer.set_params(weights_init=start.weights, means_init=start.means, precisions_init=unit).fit(rows)
    covs = peer.covariances_
    covs = (
        covs.reshape(k, -1, 1) * np.eye(d)
        if covariance in ("diag", "spherical")
        else np.broadcast_to(covs, (k, d, d))
    )
    fit = steps(rows, 20, init=start, covariance=covariance, reg=reg)
    assert_same_model(fit.model, gx.Mixture(peer.weights_, peer.means_, covs), 1e-9)
    assert (fit.n_iter, len(fit.history), fit.converged) == (20, 21, False)
    assert (fit.bic, fit.aic) == pytest.approx((peer.bic(rows), peer.aic(rows)), rel=1e-11)


@pytest.mark.parametrize("family", FAMILIES)
def test_families_match_mclust(reference, dataset, family):
    checked = 0
    for name, entry in reference["mclust"].items():
        for partition in entry.get("fixed_partition", {}).values():
            rows, theirs = dataset(name), partition["models"].get(family)
            if theirs is None or theirs["loglik"] is None:
                continue
            audit, labels = theirs["audit"], np.array(partition["labels"])
            one = steps(rows, 0, init=labels, covariance=family)
            last = gx.fit(rows, init=labels, covariance=family, reg=0, accelerate=False, max_iter=20_000)
            assert last.n_parameters == theirs["n_parameters"]
            assert never_falls(last.history)
            if family == "VVE":
                own = sum(one.model[c].logpdf(rows[labels == c]).sum() for c in range(one.k))
                own += np.log(one.model.weights[labels]).sum()
                assert own >= audit["mstep_objective_mclust"] - 1e-8
                assert own == pytest.approx(audit["mstep_objective"], abs=1e-4)
            elif audit["one_step_agrees"]:
                assert one.loglik == pytest.approx(theirs["one_step_loglik"], abs=1e-4)
            if audit["loglik_agrees"]:
                assert last.loglik == pytest.approx(theirs["loglik"], abs=1e-3)
                assert last.bic == pytest.approx(-theirs["bic"], abs=2e-3)
                assert last.icl == pytest.approx(-theirs["icl"], abs=0.05)
            checked += 1
    assert checked >= 3


@pytest.mark.parametrize("family", FAMILIES)
def test_a_fit_has_its_family_s_structure(family):
    fit = gx.fit(random_mixture(3, 3).sample(400, seed=0), 3, covariance=family, effort=0.1)
    covs = fit.model.covs
    volumes = np.linalg.det(covs) ** (1 / 3)
    shapes = np.linalg.eigvalsh(covs) / volumes[:, None]
    commute = np.allclose(covs[0] @ covs[1], covs[1] @ covs[0], atol=1e-9)
    volume = "E" if np.allclose(volumes, volumes[0]) else "V"
    shape = "I" if np.allclose(shapes, 1) else "E" if np.allclose(shapes, shapes[0]) else "V"
    orientation = "I" if not np.triu(covs, 1).any() else "E" if commute else "V"
    assert volume + shape + orientation == family
    assert never_falls(fit.history)


@given(st.sampled_from(FAMILIES), st.integers(1, 3), st.integers(1, 4), st.integers(0, 99))
def test_whole_weights_repeat_rows(family, k, d, seed):
    truth = random_mixture(k, d, seed)
    rows, counts = truth.sample(150, seed=seed), np.random.default_rng(seed).integers(0, 4, 150)
    weighted = steps(rows, 3, init=truth, covariance=family, sample_weight=counts)
    repeated = steps(rows.repeat(counts, axis=0), 3, init=truth, covariance=family)
    assert_same_model(weighted.model, repeated.model, 1e-7)
    assert (weighted.bic, weighted.icl) == pytest.approx((repeated.bic, repeated.icl), rel=1e-8)
    assert weighted.n_rows == np.count_nonzero(counts)
    assert weighted.loglik == pytest.approx(counts @ direct_logpdf(weighted.model, rows), rel=1e-11)


@given(st.sampled_from(["full", "tied", "diag"]), st.integers(0, 99))
def test_a_fit_follows_units_and_order(covariance, seed):
    rng, truth = np.random.default_rng(seed), random_mixture(2, 3, seed)
    change = np.diag(10.0 ** rng.integers(-8, 8, 3))[rng.permutation(3)]
    rows = truth.sample(200, seed=seed)
    plain = steps(rows, 5, init=truth, covariance=covariance, reg=None)
    moved = steps(
        rng.permutation(rows) @ change.T, 5, init=truth.affine(change), covariance=covariance, reg=None
    )
    assert_same_model(moved.model, plain.model.affine(change), 1e-9)


def test_one_m_step_from_labels():
    rows, labels = random_mixture(3, 2).sample(90, seed=0, return_labels=True)
    parts = [rows[labels == c] for c in range(3)]
    expected = gx.Mixture(
        np.bincount(labels) / 90, [p.mean(0) for p in parts], [np.cov(p.T, bias=True) for p in parts]
    )
    assert_same_model(gx.fit(rows, init=labels, max_iter=0, reg=0).model, expected, 1e-13)


@pytest.mark.parametrize("covariance", TYPES)
def test_a_start_far_from_the_rows_loses_no_digits(covariance):
    rows = random_mixture(1, 3).sample(300, seed=0)
    far = steps(rows, 1, init=gx.Mixture([1], [[1e9, -1e9, 1e8]], [np.eye(3)]), covariance=covariance)
    assert_same_model(far.model, gx.fit(rows, covariance=covariance).model, 1e-12)


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "VEV"])
def test_acceleration_halves_the_passes_and_never_falls(covariance):
    truth = random_mixture(3, 2, seed=3, separation=0.8)
    rows = truth.sample(3000, seed=0)
    options = {"init": truth, "covariance": covariance, "tol": 1e-9, "max_iter": 20_000}
    plain, quick = gx.fit(rows, accelerate=False, **options), gx.fit(rows, **options)
    assert quick.n_iter < plain.n_iter / 2
    assert quick.loglik > plain.loglik - 1e-4
    assert never_falls(quick.history[1:])


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("tol", [1e-5, 1e-7])
def test_tol_bounds_what_is_left_to_gain(accelerate, tol):
    truth = gx.Mixture([0.8, 0.2], [0, 2], [1, 1])
    rows, start = truth.sample(4000, seed=0), gx.Mixture([0.5, 0.5], [-0.5, 1.5], [1, 1])
    limit = gx.fit(rows, init=start, tol=1e-14, max_iter=20_000).loglik
    stopped = gx.fit(rows, init=start, tol=tol, accelerate=accelerate, max_iter=20_000).loglik
    assert 0 <= limit - stopped < 3 * tol * len(rows)


def test_the_reference_back_end_gives_the_same_fit(monkeypatch):
    truth = random_mixture(3, 3)
    rows = truth.sample(300, seed=0)
    native = steps(rows, 5, init=truth)
    monkeypatch.setenv("GAUSSMIX_BACKEND", "reference")
    assert_same_model(steps(rows, 5, init=truth).model, native.model, 1e-12)


@pytest.mark.parametrize("origin", TYPES)
@pytest.mark.parametrize("family", FAMILIES)
def test_any_model_starts_any_family(origin, family):
    rows = random_mixture(3, 3).sample(300, seed=0)
    start = gx.fit(rows, 3, covariance=origin, effort=0).model
    # Variation far below the tolerance keeps the same model in the most general form.
    general = gx.Mixture(start.weights, start.means, start.covs + 1e-14 * np.arange(1, 4)[:, None, None])
    first, second = (steps(rows, 1, init=model, covariance=family).model for model in (start, general))
    assert_same_model(first, second, 1e-8)


def test_a_start_that_takes_no_step_is_charged_for_its_own_parameters():
    rows = random_mixture(2, 3).sample(300, seed=0)
    full, diagonal = (gx.fit(rows, 2, covariance=kind) for kind in ("full", "diag"))
    for fit in (full, diagonal):
        assert gx.fit(rows, init=fit.model, covariance="diag", max_iter=0).bic == pytest.approx(fit.bic)
