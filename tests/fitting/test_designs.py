"""``covariates=`` and ``predictors=``. ``test_combinations`` has them beside the other options."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal

import gaussmix as gx
from gaussmix.errors import InputWarning

RNG = np.random.default_rng(0)
N = 300
X, SEX = RNG.uniform(-2, 2, N), RNG.choice(["f", "m"], N)
GROUP = RNG.random(N) < np.where(SEX == "f", 0.15, 0.6)
TABLE = pd.DataFrame({"y": np.where(GROUP, 2 * X, -X) + RNG.normal(0, 0.3, N), "x": X, "sex": SEX})
BOTH = {"predictors": "x", "covariates": "sex", "effort": 0.1}


@pytest.fixture(scope="module")
def fit():
    return gx.fit(TABLE, 2, **BOTH)


@pytest.mark.parametrize(
    ("section", "name", "options"),
    [
        ("regression", "tone", {"choose": "likelihood"}),
        ("regression", "co2", {}),
        ("regression", "ethanol", {}),
        ("regression", "ethanol_concomitant", {}),
        ("covariates_gaussian", "bfi_scales", {"covariance": "VVI"}),
        ("covariates_categorical", "bfi_items", {"categorical": "all", "reg": 0}),
    ],
)
def test_references(shared_data, section, name, options):
    case = json.loads((shared_data / "related" / "references.json").read_text())[section][name]
    asked = {key: case.get(key) for key in ("covariates", "predictors")} | options
    columns = case.get("indicators") or [case["response"]]
    fit = gx.fit(pd.read_csv(shared_data / "related" / case["file"]), case["k"], columns=columns, **asked)
    assert (fit.loglik, fit.n_parameters) == (pytest.approx(case["loglik"], abs=0.01), case["n_parameters"])
    assert_allclose(fit.model.weights, case["weights"], atol=2e-3)
    assert_allclose(fit.model.logit, case["logit"], rtol=0.03, atol=5e-3)
    assert_array_equal(pickle.loads(pickle.dumps(fit.model)).logit, fit.model.logit)
    if "coefficients" in case:
        assert_allclose(fit.model.coefficients[:, 0], case["coefficients"], rtol=5e-3, atol=2e-3)


def test_lines_that_cross_are_found(fit):
    model = fit.model
    assert (model.names, model.predictor_terms) == (("y",), ("intercept", "x"))
    assert_allclose(model.coefficients[:, 0], [[0, -1], [0, 2]], atol=0.1)
    assert model.covariate_terms == ("intercept", "sex=m")
    assert_allclose(model.logit, [[0, 0], [-1.7, 2.1]], atol=0.5)
    assert_allclose(model.logpdf(TABLE).sum(), fit.loglik)
    assert "logit: sex=m" in fit.summary()
    assert "y: residual sd" in fit.summary()


def test_one_component_is_least_squares_in_any_units():
    seconds = 1.7e9 + 100 * X
    model = gx.fit(TABLE.assign(x=seconds), columns="y", predictors=["x", "sex"]).model
    found = np.linalg.lstsq(np.c_[np.ones(N), seconds - 1.7e9, SEX == "m"], TABLE.y)[0]
    assert_allclose(model.coefficients[0, 0, 1:], found[1:], rtol=1e-7)


def test_a_dict_picks_the_baseline(fit):
    other = gx.fit(TABLE, 2, **BOTH | {"covariates": {"sex": ["m", "f"]}}).model
    assert other.covariate_terms == ("intercept", "sex=f")
    assert_allclose(other.logit[1, 1], -fit.model.logit[1, 1], atol=1e-3)


@pytest.mark.parametrize("kind", ["path", "chunks", "dask", "array"])
def test_every_source_gives_one_fit(fit, kind, tmp_path):
    TABLE.to_csv(path := tmp_path / "t.csv", index=False)
    data, options = {"path": path, "chunks": [TABLE[:7], TABLE[7:]]}.get(kind), BOTH
    if kind == "dask":
        data = pytest.importorskip("dask.dataframe").from_pandas(TABLE, 3)
        assert_array_equal(fit.model.predict(data).compute(), fit.model.predict(TABLE))
    if kind == "array":
        data, options = (
            np.c_[X, SEX == "m", TABLE.y],
            BOTH | {"predictors": 0, "covariates": [1], "columns": [2]},
        )
    other = gx.fit(data, 2, **options)
    assert_allclose(other.loglik, fit.loglik)
    if kind == "array":
        assert_allclose(other.model.logpdf(data), fit.model.logpdf(TABLE), atol=1e-4)
        assert_allclose(gx.fit(data, init=other.model, max_iter=0).loglik, other.loglik)


def test_a_gap_in_an_input_drops_its_row(fit):
    gappy = TABLE.assign(x=TABLE.x.mask(TABLE.index < 3))
    with pytest.warns(InputWarning, match="Left out 3 rows with a gap in 'x'"):
        found = gx.fit(gappy, 2, **BOTH)
    assert (found.n_rows, found.loglik) == (N - 3, pytest.approx(gx.fit(TABLE[3:], 2, **BOTH).loglik))
    with pytest.warns(InputWarning, match="3 of 300 rows"):
        assert_array_equal(fit.model.predict(gappy)[:4] < 0, [True, True, True, False])


@pytest.mark.parametrize("reg", [None, 0])
@pytest.mark.parametrize("cause", [GROUP * 1.0 + RNG.random(N) / 2, GROUP & (X > 1)])
def test_separation_is_finite_and_named(cause, reg):
    table = pd.DataFrame({"y": 9 * GROUP + TABLE.y / 3, "age": X[::-1], "cause": cause})
    found = gx.fit(table, 2, covariates=["age", "cause"], effort=0.1, reg=reg)
    assert found.converged
    assert 3 < found.model.logit[1, 2] < 100
    assert ["of 'cause' rule" in note for note in found.notes if note.code == "separation"] == [True]


def test_a_far_covariate_does_not_stiffen_the_ridge():
    table = pd.DataFrame({"y": 9 * GROUP + TABLE.y / 3, "z": GROUP + X})
    far = pd.concat([table, pd.DataFrame({"y": [9], "z": [1e4]})])
    near, found = (gx.fit(own, 2, covariates="z", effort=0) for own in (table, far))
    assert_allclose(found.model.logit, near.model.logit, rtol=0.01)
    assert not found.notes


def test_a_misspelt_level_is_pointed_out():
    table = TABLE.assign(sex=TABLE.sex.mask(TABLE.index < 2, "f."))
    assert any("'f.'" in note for note in gx.fit(table, predictors=["x", "sex"]).notes)


def test_select_counts_the_lines(fit):
    assert gx.select(TABLE, [1, 2, 3], covariance="full", **BOTH).best.loglik == pytest.approx(fit.loglik)


def test_the_ratio_test_draws_at_the_rows_own_inputs():
    test = gx.likelihood_ratio_test(TABLE, 2, resamples=3, **BOTH | {"effort": 0})
    assert (test.null_statistics < 40).all()
    assert test.loglik == pytest.approx(gx.fit(TABLE, 2, **BOTH | {"effort": 0}).loglik)


def test_draws_follow_the_lines():
    table = TABLE.assign(y=TABLE.y.mask(X > 1.5), kind=np.where(GROUP, "a", "b"))
    (drawn,) = gx.fit(table, 2, categorical="kind", **BOTH).impute(table, draws=1)
    assert np.abs(drawn.y - TABLE.y).max() < 1.5


def test_plots_and_the_report(fit, tmp_path):
    ax = gx.plot.lines(fit, TABLE, ax=Figure())
    x, y = ax.lines[-1].get_data()
    assert_allclose(y, np.polyval(fit.model.coefficients[1, 0, ::-1], x))
    shares = [line.get_ydata() for line in gx.plot.membership(fit, TABLE, ax=Figure()).lines]
    assert_allclose(shares[1], [fit.model.condition({"sex": sex, "x": 0}).weights[1] for sex in "fm"])
    fit.report(path := tmp_path / "r.html", TABLE)
    assert "sex=m" in path.read_text(encoding="utf-8")


def test_membership_is_averaged_over_the_rows_other_covariates():
    fit = gx.fit(TABLE, 2, columns="y", covariates=["sex", "x"], effort=0.1)
    drawn = gx.plot.membership(fit, TABLE, ax=Figure()).lines[1].get_ydata()
    each = [fit.model.posterior(TABLE.assign(sex=sex, y=np.nan))[:, 1].mean() for sex in "fm"]
    assert_allclose(drawn, each)


def test_the_mean_of_a_transformed_response_needs_its_predictors():
    model = gx.fit(TABLE.assign(y=np.exp(TABLE.y)), columns="y", predictors="x", transform="log").model
    with pytest.raises(ValueError, match="mean depends on 'x'"):
        _ = model.mean


def test_verbs_ask_for_inputs_by_name(fit):
    with pytest.raises(ValueError, match="depends on 'sex'"):
        fit.model.predict(TABLE[["y", "x"]])
    with pytest.raises(ValueError, match="depends on 'sex', 'x'"):
        fit.model.sample(3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": "height"}, "height"),
        ({"covariates": X}, "by name or position"),
        ({"covariates": "one"}, "'one' does not vary"),
        ({"predictors": ["x", "twice"]}, "'twice' follows from 'x'"),
        ({"predictors": "far"}, "'far' holds an infinite"),
        ({"covariates": {"sex": ["f", "x"]}}, "has the level 'm'"),
        ({"covariates": "y"}, "no column to fit"),
    ],
)
def test_refusals(options, message):
    table = TABLE.assign(one=0.1, twice=2 * X + 1, far=np.where(X > 1, np.inf, X))
    with pytest.raises(ValueError, match=message):
        gx.fit(table, 2, columns="y", **options)
