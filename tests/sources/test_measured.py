"""Rows that were measured with a known error."""

import io
import json

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

import gaussmix as gx
from gaussmix import _native
from gaussmix.backends.native import NativeBackend
from gaussmix.backends.reference import ReferenceBackend
from gaussmix.cli import run
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.stats import Components, Request

TRUTH = gx.Mixture(
    [0.6, 0.4], [[0, 0], [5, 2]], [[[1, 0.8], [0.8, 1]], [[0.5, -0.3], [-0.3, 1]]], names=["x", "y"]
)
VARIANCES = ["vx", "vy"]


def measured(n=300):
    """The table, and the error-free values."""
    rng, exact = np.random.default_rng(0), TRUTH.sample(n, seed=1)
    sds = rng.uniform(0.3, 1.5, exact.shape)
    cells = np.hstack([exact + sds * rng.normal(size=exact.shape), sds**2])
    return pd.DataFrame(cells, columns=["x", "y", *VARIANCES]), exact


def test_reference_fits(shared_data):
    for case in json.loads((shared_data / "models.json").read_text())["measurement_error"]["cases"].values():
        data, stored, errors = pd.read_csv(shared_data / case["file"]), case["params"], case["error_columns"]
        model = gx.Mixture(stored["weights"], stored["means"], stored["covariances"], case["columns"])
        assert_allclose(model.logpdf(data, error_cov=errors).sum(), case["loglik"], rtol=1e-11)
        fit = gx.fit(data, case["k"], columns=case["columns"], error_cov=errors, choose="likelihood", reg=0)
        assert_allclose(fit.loglik, case["loglik"], atol=1e-6)
        assert_allclose(fit.model.covs, model.covs[np.argsort(-model.weights)], atol=2e-4)
        assert fit.n_parameters == case["n_parameters"]


@pytest.mark.parametrize("d", [1, 2, 4, 7])
@pytest.mark.parametrize("form", [Form.DIAGONAL, Form.TIED, Form.FULL])
@pytest.mark.parametrize("matrices", [False, True])
def test_the_kernel_agrees_with_the_reference(d, form, matrices):
    rng, n, k = np.random.default_rng(d), 53, 3
    values = np.where(rng.random((n, d)) < 0.2, np.nan, rng.normal(size=(n, d))).astype(np.float32)
    roots = rng.normal(size=(n, d, 2)) * rng.choice([0, 0.1, 3], (n, 1, 1))
    errors = roots @ roots.swapaxes(1, 2) if matrices else np.square(roots).sum(axis=2)
    rows = RowBlock(
        values, rng.integers(3, size=n) * 1.0, labels=np.arange(n, dtype=np.int32) % 3 - 1, errors=errors
    )
    factors = rng.uniform(0.5, 1, (1, *form.shape(k, d)))
    factors = factors if form is Form.DIAGONAL else np.triu(factors)
    components = Components(np.array([[-1, -0.5, -np.inf]]), rng.normal(size=(1, k, d)), factors, form)
    request, wanted = Request(components, rng.normal(size=(1, k, d))), {"posterior": True, "fill": True}

    def results(backend):
        stats, scores = (
            backend.accumulate(rows, request),
            backend.evaluate(RowBlock(values, errors=errors), components, **wanted),
        )
        return stats.counts, stats.first, stats.scatter, stats.loglik, scores.logpdf, *scores[3:]

    expected, backend = results(ReferenceBackend()), NativeBackend()
    for backend.target in _native.targets():
        for pair in zip(results(backend), expected, strict=True):
            assert_allclose(*pair, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("covariance", ["full", "tied", "diag", "VEV"])
def test_zero_error_gives_the_plain_fit(covariance):
    rows = TRUTH.sample(200, seed=0) * [1e-3, 1e3] + [0, 1e6]
    rows[::9, 0] = np.nan
    plain, fit = (gx.fit(rows, 2, covariance=covariance, error_cov=e) for e in (None, np.zeros((200, 2))))
    assert_allclose(fit.loglik, plain.loglik, rtol=1e-9)
    options = {"covariance": covariance, "init": np.arange(200) % 2, "max_iter": 5, "accelerate": False}
    with pytest.warns(gx.ConvergenceWarning):
        plain, fit = (gx.fit(rows, error_cov=e, **options) for e in (None, np.zeros((200, 2, 2))))
    assert_allclose(fit.model.covs, plain.model.covs, rtol=1e-8)


@pytest.mark.parametrize("choose", ["steady", "likelihood"])
def test_the_truth_is_recovered_where_the_naive_fit_is_biased(choose):
    data, exact = measured(20_000)
    model = gx.fit(data, 2, error_cov=VARIANCES, choose=choose, effort=0.2).model
    assert_allclose(model.covs, TRUTH.covs, atol=0.07)
    assert_allclose(model.means, TRUTH.means, atol=0.05)
    assert (gx.fit(data[["x", "y"]], 2, effort=0).model.covs - TRUTH.covs)[:, [0, 1], [0, 1]].min() > 0.6
    mean, std = model.denoise(data, VARIANCES)
    assert_allclose(((mean - exact) / std).std(), 1, atol=0.03)


def test_a_few_huge_errors_mislead_neither_the_start_nor_the_prior():
    rng = np.random.default_rng(0)
    sds = np.where(rng.random((600, 2)) < 0.05, 1000, 0.3)
    rows = TRUTH.sample(600, seed=0) + sds * rng.normal(size=sds.shape)
    fit = gx.fit(rows, 2, error_cov=sds**2, effort=0, prior=True)
    assert_allclose(fit.model.covs, TRUTH.covs, atol=0.3)
    assert not fit.notes


def test_no_spread_beyond_the_errors_is_the_weighted_mean_and_is_noted():
    values, variances = np.array([0.1, -0.2, 0.3, 0.0, 0.2]), np.array([1, 0.5, 2, 0.3, 1])
    fit = gx.fit(values, error_cov=variances)
    assert_allclose(fit.model.mean, np.average(values, weights=1 / variances), atol=1e-3)
    assert fit.model.cov < 1e-6
    assert [note.code for note in fit.notes] == ["unresolved"]


def test_select_sees_through_unequal_errors():
    rng = np.random.default_rng(0)
    variances = rng.choice([0.01, 25], 1000)
    x = rng.normal(size=1000) * np.sqrt(1 + variances)
    assert gx.select(x, [1, 2, 3]).best.k > 1
    assert gx.select(x, [1, 2, 3], error_cov=variances).best.k == 1


def test_the_verbs_against_scipy():
    data = measured(20)[0]
    rows, errors = data[["x", "y"]].to_numpy(), data[VARIANCES].to_numpy()
    joint = np.log(TRUTH.weights) + [
        [multivariate_normal(part.mean, part.cov + np.diag(e)).logpdf(x) for part in TRUTH]
        for x, e in zip(rows, errors, strict=True)
    ]
    renamed = data[["vy", "vx"]].set_axis(["y", "x"], axis=1)
    for given in VARIANCES, {"y": "vy", "x": "vx"}, errors, errors[:, None] * np.eye(2), renamed:
        assert_allclose(TRUTH.logpdf(data, error_cov=given), logsumexp(joint, axis=1))
    assert_allclose(TRUTH.posterior(data, error_cov=VARIANCES), softmax(joint, axis=1), atol=1e-14)
    assert_array_equal(TRUTH.predict(data, error_cov=VARIANCES), joint.argmax(axis=1))
    seen = TRUTH.observe(np.eye(2), rows[0], np.diag(errors[0]))
    assert_allclose(TRUTH.denoise(rows[0], errors[0]), [seen.mean, seen.cov.diagonal() ** 0.5])
    lazy = dd.from_pandas(data, 2)
    assert_allclose(TRUTH.logpdf(lazy, error_cov=VARIANCES).compute(), logsumexp(joint, axis=1))
    assert_allclose(TRUTH.denoise(lazy, VARIANCES)[1].compute(), TRUTH.denoise(rows, errors)[1])


def test_tiny_and_huge_errors_keep_their_digits():
    mean, std = gx.Gaussian(1, 4).denoise([3.0, 3.0, np.nan], [1e-30, 1e30, np.nan])
    assert_allclose([mean, std], [[3, 1, 1], [1e-15, 2, 2]], rtol=1e-14)


@pytest.mark.filterwarnings("ignore::gaussmix.ConvergenceWarning")
def test_every_source_with_weights_and_gaps(tmp_path):
    data = measured()[0].assign(w=np.arange(300) % 3)
    data.loc[::7, ["x", "vx"]], data.loc[0, "vy"] = np.nan, -1
    data.to_csv(path := tmp_path / "rows.csv", index=False)
    options = {"columns": ["x", "y"], "init": TRUTH, "max_iter": 5, "tol": 0}
    expected = gx.fit(data.loc[data.index.repeat(data.w)], error_cov=VARIANCES, **options)
    for rows in data, [data[:100], data[100:]], path, dd.from_pandas(data, 2):
        for errors in VARIANCES, da.from_array(data[VARIANCES].to_numpy()):
            fit = gx.fit(rows, error_cov=errors, sample_weight="w", **options)
            assert_allclose(fit.loglik, expected.loglik, rtol=1e-9)


def test_with_categories_labels_and_the_bootstrap():
    data, exact = measured(600)
    data["side"] = np.where(exact[:, 0] > 3, "right", "left")
    known = data.assign(kind=data.side.where(data.index < 20).map({"right": 0, "left": 1}))
    fit = gx.fit(known, labels="kind", categorical="side", error_cov=VARIANCES)
    errors = fit.standard_errors(known, 20)
    assert (np.abs(fit.model.gaussians.covs - TRUTH.covs[::-1]) < 4 * errors.covs).all()
    assert_allclose(((fit.model.denoise(data, VARIANCES)[0] - exact) ** 2).mean(), 0.3, atol=0.1)


def test_the_command_line(tmp_path, capsys):
    data, path, saved = measured()[0], str(tmp_path / "rows.csv"), str(tmp_path / "model.json")
    data.assign(vx=data.vx**0.5, vy=data.vy**0.5).to_csv(path, index=False)
    assert run(["fit", path, "-k2", "--errors", "vx,vy", "-o", saved]) == 0
    assert_allclose(
        (model := gx.load(saved)).covs, gx.fit(data, 2, error_cov=VARIANCES).model.covs, atol=1e-4
    )
    capsys.readouterr()
    assert run(["predict", saved, path, "--errors", "y=vy,x=vx", "--denoise"]) == 0
    found = pd.read_csv(io.StringIO(capsys.readouterr().out))
    assert_allclose(found.log_density, model.logpdf(data, error_cov=VARIANCES))
    assert_allclose(found.y_denoised_sd, model.denoise(data, VARIANCES)[1].y)
    assert run(["fit", path, "-k2", "--errors", "y=x"]) == 1
    assert "is negative" in capsys.readouterr().err
    data.to_csv(path, index=False)
    assert run(["fit", path, "-k2", "--error-cov", "vx,vy", "-o", saved]) == 0
    assert_allclose(gx.load(saved).covs, model.covs, atol=1e-4)
    assert run(["fit", path, "--error-cov", "vx,vy", "--errors", "vx,vy"]) == 2


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.diag([1, -1e-20, 1]), "row 7, column 1 is negative"),
        (np.diag([1, 1, np.nan]), "row 7, column 2 is missing"),
        (np.triu(np.ones((3, 3))), "row 7 is not symmetric"),
        ([[0, 1, 0], [1, 1, 0], [0, 0, 1]], "row 7 is not positive semi-definite"),
        (1e-20 * (1.6 * np.eye(3) - 0.6), "row 7 is not positive semi-definite"),
    ],
)
def test_a_bad_error_names_its_row(matrix, message):
    rows, errors = np.random.default_rng(0).normal(size=(20, 3)), np.ones((20, 3, 3))
    errors[7] = matrix
    with pytest.raises(ValueError, match=message):
        gx.fit([rows[:5], rows[5:]], error_cov=errors)
    with pytest.raises(ValueError, match=message):
        gx.Gaussian(np.zeros(3), np.eye(3)).logpdf(rows, error_cov=errors)


def test_refusals():
    data = measured(50)[0]
    for options, message in [
        ({"error_cov": ["vx"]}, "in 'vx', and the model has 3"),
        ({"error_cov": np.ones((49, 4))}, "has 49 rows"),
        ({"error_cov": 0.5}, r"has shape \(\)"),
        ({"transform": "yeo-johnson"}, "error_cov does not go with transform"),
    ]:
        with pytest.raises(ValueError, match=message):
            gx.fit(data, **{"error_cov": VARIANCES} | options)
