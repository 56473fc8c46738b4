"""Fits under transforms: their likelihood is that of the data's own units, and their exponents maximise it."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from making import TYPES, never_falls, same_partition, with_gaps
from scipy import stats

import gaussmix as gx

pytestmark = pytest.mark.filterwarnings("error")
GROUP = np.arange(600) % 3 == 0


def skewed(gaps=0.0):
    """Two clusters that are Gaussian in the log of a, the square root of b, and c itself."""
    z = np.random.default_rng(0).normal(size=(600, 3)) @ [[0.5, 0.3, 0], [0, 0.6, 0.3], [0, 0, 1]]
    z += np.where(GROUP[:, None], [3, 8, 7], [0, 4, 0])
    return pd.DataFrame(with_gaps(np.c_[np.exp(z[:, 0]), z[:, 1] ** 2, z[:, 2]], gaps), columns=list("abc"))


def exponents(fit):
    return [transform.exponent for transform in fit.model.transforms.values()]


def test_the_maxima_of_car_are_reached(shared_data):
    for case in json.loads((shared_data / "models.json").read_text())["power_transform"]["cases"].values():
        rows = pd.read_csv(shared_data / case["file"])[case["columns"]].dropna()
        fit = gx.fit(rows, transform=case["transform"], choose="likelihood", reg=0)
        assert fit.loglik == pytest.approx(case["loglik"], abs=1e-7)
        assert fit.n_parameters == case["n_parameters"]
        np.testing.assert_allclose(exponents(fit), case["params"]["lambdas"], atol=1e-4)


@pytest.mark.parametrize(("name", "peer"), [("box-cox", stats.boxcox), ("yeo-johnson", stats.yeojohnson)])
def test_one_column_gets_scipy_s_exponent(name, peer):
    values = np.random.default_rng(0).gamma(2, 3, 300)
    assert exponents(gx.fit(values, transform=name)) == pytest.approx([peer(values)[1]], abs=1e-5)


def test_the_log_is_a_fit_of_the_logs():
    rows = skewed(0.1)[["a", "b"]]
    fit, of_logs = gx.fit(rows, 2, transform="log"), gx.fit(np.log(rows), 2)
    assert fit.loglik == pytest.approx(of_logs.loglik - np.nansum(np.log(rows)), rel=1e-10)
    assert fit.n_parameters == of_logs.n_parameters
    variances = np.einsum("kii->ki", of_logs.model.covs)
    np.testing.assert_allclose(fit.model.means, np.exp(of_logs.model.means + variances / 2), rtol=1e-6)


@pytest.mark.parametrize("gaps", [0, 0.15])
@pytest.mark.parametrize("covariance", [*TYPES, "VEV"])
def test_the_exponents_are_a_joint_maximum(covariance, gaps):
    rows = skewed(gaps)
    weights = 1 + np.arange(600) % 2
    options = {"covariance": covariance, "sample_weight": weights}
    fit = gx.fit(rows, 2, transform={"a": "box-cox", "b": "yeo-johnson"}, **options)
    assert fit.loglik == pytest.approx(weights @ fit.model.logpdf(rows), rel=1e-10)
    assert never_falls(fit.history)
    for column, change in [("a", 0.01), ("a", -0.01), ("b", 0.01), ("b", -0.01)]:
        moved = dict(fit.model.transforms)
        moved[column] = replace(moved[column], exponent=moved[column].exponent + change)
        z = rows.assign(**{name: own.forward(rows[name].to_numpy()) for name, own in moved.items()})
        jacobian = sum(
            np.nansum(weights * own.log_jacobian(rows[name].to_numpy())) for name, own in moved.items()
        )
        assert gx.fit(z, init=fit.model.predict(rows), **options).loglik + jacobian < fit.loglik


def test_the_truth_is_recovered_and_preferred():
    rows, transform = skewed(), {"a": "box-cox", "b": "box-cox"}
    selection = gx.select(rows, range(1, 5), covariance=["tied", "full"], transform=transform)
    best = selection.best
    assert (best.k, best.covariance) == (2, "tied")
    assert same_partition(best.model.predict(rows), GROUP)
    np.testing.assert_allclose(exponents(best), [0, 0.5], atol=0.1)
    assert selection.table[0]["bic"] == best.bic < selection.table[1]["bic"]
    assert best.bic < gx.select(rows, range(1, 5), covariance=["tied", "full"]).best.bic - 50


def test_cross_validation_counts_the_jacobian():
    rows = skewed()[["a", "b"]]
    row = gx.select(rows, 2, covariance="full", transform="log", criterion="cv").table[0]
    assert 0 < row["cv"] + 2 * row["loglik"] < 60


@pytest.mark.parametrize("kind", ["chunks", "parquet", "dask"])
def test_every_source_gives_the_same_fit(kind, tmp_path):
    rows = data = skewed(0.1)
    if kind == "chunks":
        data = [rows[:250], rows[250:]]
    elif kind == "parquet":
        rows.to_parquet(data := tmp_path / "rows.parquet")
    else:
        data = pytest.importorskip("dask.dataframe").from_pandas(rows, npartitions=2)
    found, expected = (gx.fit(table, 1, transform={"a": "box-cox", "b": (0, None)}) for table in (data, rows))
    assert found.loglik == pytest.approx(expected.loglik, abs=1e-6)


def test_more_rows_than_the_sample():
    rng = np.random.default_rng(0)
    values = (rng.normal(size=40_000) + np.where(rng.random(40_000) < 0.4, 12, 6)) ** 2
    fit = gx.fit(values, 2, transform="box-cox")
    assert exponents(fit) == pytest.approx([0.5], abs=0.05)
    assert fit.loglik == pytest.approx(fit.model.logpdf(values).sum(), rel=1e-10)


def test_with_categories_gaps_and_multiple_imputation():
    rows = skewed(0.15).assign(kind=np.where(GROUP, "x", "y"))[["kind", "a", "b", "c"]]
    fit = pickle.loads(
        pickle.dumps(gx.fit(rows, 2, categorical="kind", transform={"a": "box-cox", "b": "log"}))
    )
    assert fit.loglik == pytest.approx(fit.model.logpdf(rows).sum(), rel=1e-10)
    for table in fit.impute(rows, draws=3, seed=0):
        assert (table[["a", "b"]] > 0).all(axis=None)
    errors = fit.standard_errors(rows, 30).means[0, 0]
    assert errors == pytest.approx(rows.a[~GROUP].sem(), rel=0.4)


def test_a_fit_goes_on_from_its_own_model():
    rows = skewed()
    fit = gx.fit(rows, 2, transform={"a": "box-cox"})
    again = gx.fit(rows, init=fit.model)
    assert again.loglik == pytest.approx(fit.loglik, abs=1e-6)
    assert again.n_parameters == fit.n_parameters


@pytest.mark.parametrize("transform", ["log", "box-cox", (0, 1e6)])
def test_a_cell_outside_the_domain_is_named_unless_it_has_no_weight(transform):
    rows = skewed()[["a", "b"]]
    rows.loc[417, "b"] = -2
    with pytest.raises(ValueError, match="Row 417, column 'b' is -2"):
        gx.fit([rows[:300], rows[300:]], transform=transform)
    fit = gx.fit(rows, transform=transform, sample_weight=np.arange(600) != 417)
    assert fit.loglik == pytest.approx(gx.fit(rows.drop(417), transform=transform).loglik, abs=1e-6)


def test_notes_speak_in_the_data_s_units():
    rows = skewed()[["a", "b"]]
    rows.loc[::10, "b"] = 9999
    assert any("missing=9999" in note for note in gx.fit(rows, transform="log").notes)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"fixed": {"means": [[1, 1]]}}, "fixed"),
        ({"init": gx.Gaussian([1, 1], np.eye(2))}, "init"),
        ({"method": "variational"}, "method"),
        ({"prior": gx.Prior(mean=[1, 1])}, "prior"),
        ({"transform": "sqrt"}, "box-cox"),
        ({"transform": {"z": "log"}}, "'z'"),
    ],
)
def test_what_is_not_built_is_refused_by_name(options, words):
    with pytest.raises(ValueError, match=words):
        gx.fit(skewed()[["a", "b"]], **{"transform": "box-cox"} | options)


def test_transforms_that_do_not_suit_the_data_or_the_start():
    table = {"x": [1.0, 2, 4, 9], "same": [3.0] * 4, "kind": list("abab")}
    logged = gx.fit(table, columns="x", transform="log").model
    for options, message in [
        ({"columns": "x", "init": logged, "transform": "box-cox"}, "The start has other transforms"),
        ({"categorical": "kind", "transform": {"kind": "log"}}, "'kind' is categorical"),
        ({"columns": ["x", "same"], "transform": "box-cox"}, "'same' has one value"),
    ]:
        with pytest.raises(ValueError, match=message):
            gx.fit(table, **options)
