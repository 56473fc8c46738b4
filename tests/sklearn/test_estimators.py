"""The regressor, classifier, outlier detector and imputer."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.datasets import load_digits, load_iris, load_wine, make_moons
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

import gaussmix as gx
from gaussmix.sklearn import MixtureClassifier, MixtureImputer, MixtureOutlierDetector, MixtureRegressor

NORMAL = gx.Mixture([0.6, 0.4], [np.zeros(5), np.full(5, 4)], [np.eye(5) + 0.5, np.eye(5)])


def with_gaps(rows, seed=0, share=0.2):
    return np.where(np.random.default_rng(seed).random(rows.shape) < share, np.nan, rows)


def test_one_component_is_least_squares(overlapping):
    X, y = overlapping[:, :1], overlapping[:, 1:]
    weights = np.arange(300) % 3
    line = LinearRegression().fit(X, y, sample_weight=weights)
    sds = np.sqrt(np.average((y - line.predict(X)) ** 2, axis=0, weights=weights))
    fitted = MixtureRegressor(1).fit(X, y, sample_weight=weights)
    means, stds = fitted.predict(X, return_std=True)
    assert_allclose(means, line.predict(X))
    assert_allclose(stds, np.tile(sds, (300, 1)))
    assert_allclose(
        fitted.predict_quantiles(X, [0.1, 0.9]), stats.norm.ppf([0.1, 0.9], means[..., None], stds[..., None])
    )
    assert_allclose(fitted.predict([[np.nan]]), [np.average(y, axis=0, weights=weights)])


def test_quantiles_follow_a_changing_spread():
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, 6000)
    X, y = x[:, None], np.abs(x) + rng.normal(size=6000) * np.where(x < 0, 0.1, 0.6)
    fitted = MixtureRegressor(range(1, 6), effort=0.1).fit(X[:1000], y[:1000])
    low, high = fitted.predict_quantiles(X[1000:], [0.05, 0.95]).T
    inside = (low < y[1000:]) & (y[1000:] < high)
    assert_allclose([inside[x[1000:] < 0].mean(), inside[x[1000:] > 0].mean()], 0.9, atol=0.04)
    assert_allclose(fitted.predict([[-2], [2]], return_std=True), [[2, 2], [0.1, 0.6]], atol=0.1)
    assert fitted.predict_quantiles(X[:7], 0.5).shape == (7,)


def test_the_regressor_names_its_columns(blobs):
    frame = pd.DataFrame(blobs, columns=["a", "b"])
    assert MixtureRegressor(1).fit(frame[["a"]], frame["b"]).model_.names == ("a", "b")
    assert MixtureRegressor(1).fit(frame[["a"]], blobs[:, 1]).conditional_.free == ("y",)


def test_a_masked_target_is_refused(blobs):
    for estimator in (MixtureRegressor(1), MixtureClassifier(1)):
        with pytest.raises(ValueError, match="y contains NaN"):
            estimator.fit(blobs, np.ma.array(np.arange(200) % 2, mask=np.arange(200) == 3))


def test_class_probabilities_are_bayes_rule():
    X, y = (part[20:] for part in load_iris(return_X_y=True))
    fitted = MixtureClassifier(1, shrinkage=0).fit(X, y)
    joint = [
        np.mean(y == c) * stats.multivariate_normal(X[y == c].mean(0), np.cov(X[y == c].T, ddof=0)).pdf(X)
        for c in range(3)
    ]
    assert_allclose(fitted.predict_proba(X), (joint / np.sum(joint, axis=0)).T, atol=1e-9)
    assert_allclose(fitted.predict_proba([[np.nan] * 4]), [np.bincount(y) / len(y)])


def test_curved_classes_get_several_components():
    X, y = make_moons(1000, noise=0.15, random_state=0)
    fitted = MixtureClassifier(effort=0.1).fit(with_gaps(X[:500], share=0.05), y[:500])
    assert min(map(len, fitted.models_)) > 1
    assert fitted.score(X[500:], y[500:]) > 0.97


def test_small_classes_and_constant_columns_in_any_units():
    X, y = load_digits(return_X_y=True)
    units = 10.0 ** (np.arange(64) % 9 - 4)
    plain, scaled = (MixtureClassifier(1).fit(rows[::6], y[::6]).predict(rows) for rows in (X, X * units))
    assert np.mean(plain == y) > 0.93
    assert_array_equal(plain, scaled)


def test_the_classifier_names_a_class_that_it_cannot_fit(blobs):
    labels = np.where(np.arange(200) < 2, "rare", "usual")
    with pytest.raises(ValueError, match="class 'rare' has n_samples = 2"):
        MixtureClassifier(3).fit(blobs, labels)
    blobs[:2, 1] = np.nan
    with pytest.raises(ValueError, match="Class 'rare' has no value in column 1"):
        MixtureClassifier().fit(blobs, labels)


def test_p_values_agree_with_flags():
    detector = MixtureOutlierDetector(effort=0).fit(with_gaps(NORMAL.sample(2000, seed=0), share=0.1))
    rows = with_gaps(NORMAL.sample(3000, seed=1))
    p_values = detector.p_values(rows)
    assert_array_equal(p_values <= 0.05, detector.predict(rows) < 0)
    assert_array_equal(detector.decision_function(rows) < 0, detector.predict(rows) < 0)
    assert stats.kstest(p_values, "uniform").statistic < 0.06
    assert_array_equal(detector.predict([[0, 4, 0, 4, -4], [np.nan] * 4 + [12], [np.nan] * 5]), [-1, -1, 1])


def test_too_few_rows_to_flag_is_warned_of(blobs):
    with pytest.warns(gx.InputWarning, match="nothing will be flagged"):
        detector = MixtureOutlierDetector(1, alpha=0.001).fit(blobs)
    assert detector.predict([[1e6, 0]]) == 1


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize(("load", "masks", "ceiling"), [(load_iris, 10, 0.47), (load_wine, 3, 1)])
def test_the_imputer_beats_scikit_learns(load, masks, ceiling):
    truth = stats.zscore(load().data)

    def error(imputer):
        gappy = [with_gaps(truth, seed) for seed in range(masks)]
        return np.mean(
            [np.sqrt(np.mean((imputer().fit_transform(x) - truth)[np.isnan(x)] ** 2)) for x in gappy]
        )

    assert error(MixtureImputer) < min(error(IterativeImputer), error(KNNImputer), ceiling)


def test_the_imputer_keeps_cells_and_follows_units(overlapping):
    rows, units = with_gaps(overlapping[:100]), np.array([1e-8, 1, 1e8])
    filled = MixtureImputer().fit_transform(rows)
    assert_array_equal(filled[~np.isnan(rows)], rows[~np.isnan(rows)])
    assert_allclose(MixtureImputer().fit_transform((rows + 100) * units) / units - 100, filled, atol=1e-4)


def test_the_imputer_in_a_pipeline(overlapping):
    frame = pd.DataFrame(with_gaps(overlapping), columns=[*"abc"], index=range(300, 0, -1))
    imputer = MixtureImputer(3, covariance_type="full", shrinkage=1).set_output(transform="pandas")
    assert (
        make_pipeline(imputer, LinearRegression())
        .fit(frame, overlapping.sum(1))
        .score(frame, overlapping.sum(1))
        > 0.9
    )
    pd.testing.assert_frame_equal(imputer.transform(frame), imputer.model_.impute(frame))
    assert (imputer.n_components_, imputer.covariance_type_, imputer.shrinkage_) == (3, "full", 1)


def test_the_imputer_takes_awkward_tables(kind):
    rng = np.random.default_rng(0)
    factor = rng.normal(size=(25, 1))
    truth = factor * rng.normal(size=40) + 0.1 * rng.normal(size=(25, 40))
    truth[:, 0], rows = 7.0, with_gaps(truth)
    rows[:, 0], rows[1:, 1], rows[0, 1], rows[5] = with_gaps(truth[:, 0]), np.nan, 2.0, np.nan
    filled = MixtureImputer(covariance_type=kind).fit_transform(rows)
    assert_allclose(filled[:, :2], np.tile([7.0, 2.0], (25, 1)), atol=1e-6 if kind != "spherical" else 0.1)
    assert np.sqrt(np.mean(np.delete(filled - truth, 5, axis=0)[:, 2:] ** 2)) < (
        0.1 if kind in ("full", "tied") else 0.4
    )


@pytest.mark.parametrize("options", [{"tails": 4}, {"noise": True}, {"transform": "log"}, {"rank": 1}])
def test_the_options_of_fit_reach_the_mixture(options):
    rng = np.random.default_rng(0)
    X = np.exp(rng.normal(size=(200, 2)) / 3)
    y = X[:, 0] * np.exp(rng.normal(size=200) / 10)
    regressor = MixtureRegressor(1, calibrate=True, options=options).fit(X, y)
    np.testing.assert_allclose(regressor.model_.means, gx.fit(np.c_[X, y], **options).model.means, rtol=1e-3)
    low, high = regressor.predict_quantiles(X, [0.1, 0.9]).T
    assert ((low < y) & (y < high)).mean() == pytest.approx(0.8, abs=3 * (0.8 * 0.2 / 200) ** 0.5)
    assert MixtureClassifier(1, shrinkage=0, options=options).fit(X, y > 1).score(X, y > 1) > 0.8
    assert MixtureOutlierDetector(1, options=options).fit(X).predict([[1, 1], [90, 0.01]]).tolist() == [1, -1]


def test_options_that_an_estimator_settles_are_refused():
    with pytest.raises(ValueError, match="settles columns itself"):
        MixtureRegressor(options={"columns": [0]}).fit(np.eye(4), np.arange(4))
