"""The four estimators with ``learn=True``, and the choice of optimum without it."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.utils.estimator_checks import check_sample_weight_equivalence_on_dense_data

import gaussmix as gx
from gaussmix.sklearn import MixtureClassifier, MixtureImputer, MixtureOutlierDetector, MixtureRegressor

QUICK = {"learn": True, "effort": 0.2}


def shops(n, seed):
    """Sales are twice the size, and 10 more in town, with noise of 1."""
    rng = np.random.default_rng(seed)
    size, town = rng.normal(10, 2, n), rng.random(n) < 0.4
    sales = 2 * size + 10 * town + rng.normal(size=n)
    return pd.DataFrame({"y": size, "place": np.where(town, "town", "village"), "sales": sales})


KNOWN, FRESH = shops(600, 0), shops(1500, 1)


@pytest.mark.parametrize("container", [pd.DataFrame, pl.from_pandas])
def test_the_regressor_reads_text(container):
    fitted = MixtureRegressor(**QUICK).fit(container(KNOWN[["y", "place"]]), KNOWN["sales"])
    fitted, X = pickle.loads(pickle.dumps(fitted)), container(FRESH[["y", "place"]])
    means, sds = fitted.predict(X, return_std=True)
    assert np.abs(means - 2 * FRESH["y"] - 10 * (FRESH["place"] == "town")).mean() < 0.3
    assert_array_equal(sds, fitted.conditional_.std(X)[:, 0])
    assert FRESH["sales"].between(*fitted.predict_quantiles(X, [0.05, 0.95]).T).mean() == pytest.approx(
        0.9, abs=0.04
    )
    with pytest.raises(ValueError, match="feature names should match"):
        fitted.predict(container(FRESH[["place", "y"]]))


def test_the_classifier_keeps_its_classes_in_order_and_changes_back():
    X, labels = KNOWN[["y", "sales"]].to_numpy(), np.r_[["none"], KNOWN["place"][1:]]
    fitted = MixtureClassifier(**QUICK).fit(X, labels, sample_weight=labels != "none")
    assert fitted.classes_.tolist() == ["town", "village"]
    assert fitted.score(FRESH[["y", "sales"]].to_numpy(), FRESH["place"]) > 0.99
    assert_allclose(
        fitted.predict_proba([[np.nan, np.nan], [10, 30]]), [fitted.class_prior_, [1, 0]], atol=0.03
    )
    fitted.set_params(learn=False, n_components=1).fit(X, KNOWN["place"])
    assert not hasattr(fitted, "model_")
    assert fitted.predict([[10, 20]]) == "village"


def test_the_detector_keeps_its_rate_and_sees_a_wrong_level():
    # The rate is alpha on average over the splits. One split of 239 held-out rows is off by 0.02 or so.
    detectors = [
        MixtureOutlierDetector(alpha=0.1, random_state=seed, **QUICK).fit(KNOWN) for seed in range(4)
    ]
    for rows in FRESH, FRESH.assign(y=np.nan):
        assert np.mean([detector.predict(rows) < 0 for detector in detectors]) == pytest.approx(0.1, abs=0.05)
    odd = pd.DataFrame({"y": [10, 10, None], "place": ["town", "village", None], "sales": [20, 20, None]})
    assert_array_equal(detectors[0].predict(odd), [-1, 1, 1])


def test_the_imputer_fills_frames_and_arrays():
    hidden = FRESH.index % 5 == 0
    filled = MixtureImputer(learn=True).fit(KNOWN).transform(FRESH.assign(place=FRESH["place"].mask(hidden)))
    pd.testing.assert_frame_equal(filled, FRESH)
    rows = KNOWN[["y", "sales"]].to_numpy(np.float32)[KNOWN["place"] == "town"]
    filled = MixtureImputer(learn=True).fit(rows).transform(np.float32([[9, np.nan]]))
    assert_allclose(filled, np.float32([[9, 28]]), atol=0.4, strict=True)
    with pytest.raises(ValueError, match="'sales' has no value"):
        MixtureImputer(learn=True).fit(KNOWN.assign(sales=np.nan))


@pytest.mark.parametrize(
    "argument", [{"n_components": np.arange(1, 3)}, {"choose": "likelihood"}, {"calibrate": True}]
)
def test_an_argument_that_learn_would_ignore_is_refused(argument):
    with pytest.raises(ValueError, match=f"Leave out {next(iter(argument))}"):
        MixtureRegressor(learn=True, **argument).fit(KNOWN[["y"]], KNOWN["sales"])


def test_choose_reaches_the_search():
    X, cultivar = load_wine(return_X_y=True)
    steady, likeliest = (
        MixtureRegressor(3, calibrate=False, **options).fit(X[:, :-1], X[:, -1]).model_
        for options in ({}, {"choose": "likelihood"})
    )
    assert isinstance(steady, gx.Mixture)
    assert adjusted_rand_score(cultivar, steady.predict(X)) > 0.9
    assert likeliest.logpdf(X).sum() > steady.logpdf(X).sum()


def test_set_output_keeps_the_types_of_another_librarys_frame():
    import polars as pl

    table = pl.DataFrame({"x": [1.5, None, 2.5, 4.0] * 10, "c": ["a", "b"] * 20})
    filled = MixtureImputer(learn=True).set_output(transform="pandas").fit_transform(table)
    assert (filled.x.dtype, filled.c.tolist()) == (np.float64, table["c"].to_list())


@pytest.mark.parametrize("kind", [MixtureRegressor, MixtureClassifier])
def test_whole_weights_are_repeated_rows(kind):
    check_sample_weight_equivalence_on_dense_data(kind.__name__, kind(learn=True, effort=0.1))
