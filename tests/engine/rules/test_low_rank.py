"""Fits with ``rank``."""

import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, roc_auc_score

import gaussmix as gx


def factor_rows(n=400, d=9, q=2, k=2):
    rng = np.random.default_rng(0)
    parts = 2 * rng.normal(size=(k, d)), rng.normal(size=(k, d, q)), rng.uniform(0.5, 1, (k, d))
    return gx.Mixture.from_loadings(np.full(k, 1 / k), *parts).sample(n, seed=0, return_labels=True)


ROWS, GROUPS = factor_rows()


def test_reference_optima(shared_data):
    for case in json.loads((shared_data / "models.json").read_text())["factor"]["cases"].values():
        rows = pd.read_csv(shared_data / case["file"])[case["columns"]].dropna().to_numpy()
        stored = gx.Mixture.from_loadings(**case["params"])
        assert stored.logpdf(rows).sum() == pytest.approx(case["loglik"], abs=1e-9)
        fit = gx.fit(rows, case["k"], rank=case["q"], choose="likelihood", reg=0)
        assert (fit.loglik, fit.n_parameters) == (
            pytest.approx(case["loglik"], abs=1e-6),
            case["n_parameters"],
        )
        assert_allclose(fit.model.noise_variances, stored.noise_variances, rtol=2e-3)


def test_embeddings_show_their_sources_and_a_new_one(shared_data):
    stored = np.load(shared_data / "embeddings.npz")
    rows, sources = stored["X"] * stored["scale"], stored["y"]
    unseen = (sources == 5) | (np.arange(len(rows)) % 3 == 0)
    model, known = gx.fit(rows[~unseen], 5, rank=4).model, sources < 5
    assert adjusted_rand_score(sources[known], model.predict(rows[known])) > 0.3
    assert roc_auc_score(sources[unseen] == 5, -model.logpdf(rows[unseen])) > 0.85


def test_a_sphere_gives_probabilistic_pca():
    n, fit = len(ROWS), gx.fit(ROWS, rank=3, covariance="spherical")
    assert_allclose(fit.model.covs[0], PCA(3).fit(ROWS).get_covariance() * (n - 1) / n, atol=1e-5)


@pytest.mark.parametrize("choose", ["steady", "likelihood"])
def test_gaps_weights_and_units(choose, assert_same):
    rng = np.random.default_rng(1)
    rows, weights = np.where(rng.random(ROWS.shape) < 0.15, np.nan, ROWS), rng.integers(3, size=len(ROWS))
    fit = gx.fit(rows, 2, rank=2, sample_weight=weights, choose=choose, effort=0.2)
    assert adjusted_rand_score(GROUPS, fit.model.predict(rows)) > 0.9
    assert np.diff(fit.history).min() > -1e-8
    assert weights @ fit.model.logpdf(rows) == pytest.approx(fit.loglik)
    units = 10.0 ** np.arange(-4, 5)
    other = gx.fit(
        rows.repeat(weights, axis=0) * units + 1e4 * units, 2, rank=2, choose=choose, effort=0.2, tol=1e-10
    )
    assert_same(other.model.affine(np.diag(1 / units), -1e4), fit.model, 2e-3)


def test_every_source_gives_the_same_fit(tmp_path, assert_same):
    dask = pytest.importorskip("dask.array")
    np.save(path := tmp_path / "rows.npy", ROWS)
    options = {"rank": 2, "init": GROUPS, "max_iter": 9, "tol": 0}
    with pytest.warns(gx.ConvergenceWarning):
        fits = [
            gx.fit(data, **options)
            for data in (ROWS, path, [ROWS[:77], ROWS[77:]], dask.from_array(ROWS, (150, 9)))
        ]
    for fit in fits[1:]:
        assert_same(fit.model, fits[0].model, 1e-8)


def test_labels_starts_and_the_bootstrap():
    fit = gx.fit(ROWS, rank=2, labels=np.where(np.arange(400) < 20, 1 - GROUPS, np.nan), effort=0.2)
    assert (fit.model.predict(ROWS) != GROUPS).mean() > 0.97
    fit = gx.fit(ROWS, rank=2, init=fit.model)
    assert gx.fit(ROWS, init=fit.model).loglik > fit.loglik
    sds = np.sqrt(np.einsum("kii->ki", fit.model.covs) / (400 * fit.model.weights[:, None]))
    assert (fit.standard_errors(ROWS, 30).means / sds).mean() == pytest.approx(1, abs=0.15)


@pytest.mark.parametrize("choose", ["steady", "likelihood"])
def test_vanishing_noise_is_floored_and_named(choose):
    table = pd.DataFrame(ROWS[GROUPS == 0]).add_prefix("x").assign(twice=lambda own: 2 * own["x3"])
    fit = gx.fit(table, rank=2, choose=choose)
    (note,) = fit.notes
    assert "'x3'" in note
    assert "'twice'" in note
    assert 1e-4 < fit.model.noise_variances[0, 3] / table["x3"].var() < 1e-2
    assert fit.converged


def test_a_fit_forms_no_square_matrix():
    rows, groups = factor_rows(60, d := 3000)
    rows[0, :9] = np.nan
    tracemalloc.start()
    fit = gx.fit(rows, 2, rank=2, effort=0.2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < d * d * 8 / 2
    assert adjusted_rand_score(groups, fit.model.predict(rows)) == 1


def test_select_compares_ranks():
    found = gx.select(ROWS, [1, 2, 3], rank=[None, 1, 2, 3], covariance="full", effort=0.2)
    assert (found.best.k, found.best.rank, found.table[0]["rank"], len(found.table)) == (2, 2, 2, 12)
    assert "rank 2" in found.summary(1)


def test_select_tries_low_rank_on_wide_data():
    best = gx.select(factor_rows(200, 40)[0], [1, 2], effort=0).best
    assert (type(best.model), best.k, best.rank) == (gx.Mixture, 2, 2)
    assert "rank" not in gx.select(ROWS, 1, effort=0).table[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 9}, "below the number of columns"),
        ({"rank": -1}, "rank must be"),
        ({"rank": [1, 2]}, "select"),
        ({"rank": 1, "covariance": "tied"}, "rank does not go with covariance"),
        ({"rank": 1, "init": gx.Gaussian(np.zeros(9), np.eye(9))}, "rank does not go with init"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        gx.fit(ROWS, **options)
