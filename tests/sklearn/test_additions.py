"""What the two mixtures have beyond scikit-learn's: weights, gaps, Generators, ``model_`` and ``partial_fit``."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gaussmix as gx
from gaussmix.sklearn import GaussianMixture

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

TRUTH = gx.Mixture([0.6, 0.4], [[0, 0], [4, 3]], [[[1, 0.5], [0.5, 1]], [[2, -0.5], [-0.5, 1]]])


def with_gaps(rows, share=0.2):
    return np.where(np.random.default_rng(5).random(rows.shape) < share, np.nan, rows)


@pytest.mark.parametrize("start", ["kmeans", "k-means++"])
def test_a_weight_is_a_number_of_copies(make, start, overlapping):
    weights = np.random.default_rng(0).integers(4, size=len(overlapping))
    copies = overlapping.repeat(weights, axis=0)
    weighted = make(3, init_params=start, max_iter=20).fit(overlapping, sample_weight=weights)
    repeated = make(3, init_params=start, max_iter=20).fit(copies)
    for name in ("weights_", "means_", "covariances_", "lower_bounds_"):
        assert_allclose(getattr(weighted, name), getattr(repeated, name), rtol=1e-8, atol=1e-9)
    for method in ("score", "bic", "aic"):
        if hasattr(weighted, method):
            assert_allclose(
                getattr(weighted, method)(overlapping, sample_weight=weights),
                getattr(repeated, method)(copies),
            )


@pytest.mark.parametrize("start", ["kmeans", "k-means++", "random", "random_from_data"])
def test_rows_that_do_not_count_change_nothing(mixture_class, start, blobs):
    padded = np.vstack([[[1e9, 1e9], [np.nan, np.nan]], blobs])
    estimator = mixture_class(n_components=2, init_params=start, max_iter=5, random_state=0)
    labels = estimator.fit_predict(padded, sample_weight=np.arange(202) > 0)
    assert_array_equal(estimator.means_, clone(estimator).fit(blobs).means_)
    assert_array_equal(labels, estimator.predict(padded))


@pytest.mark.parametrize("weights", [[-1] * 200, [np.nan] * 200, [0] * 200, [1, 2]])
def test_bad_weights_are_refused(mixture_class, weights, blobs):
    with pytest.raises(ValueError, match="sample_weight"):
        mixture_class().fit(blobs, sample_weight=weights)


@pytest.mark.parametrize("start", ["kmeans", "k-means++", "random", "random_from_data"])
def test_a_generator_is_a_seed(mixture_class, start, overlapping):
    def fitted(seed):
        generator = np.random.default_rng(seed)
        estimator = mixture_class(n_components=4, init_params=start, max_iter=2, random_state=generator)
        return estimator.fit(overlapping).sample(5)[0]

    assert_array_equal(fitted(0), fitted(0))
    assert not np.allclose(fitted(0), fitted(1))


def test_gaps_give_the_observed_data_optimum(kind, blobs):
    rows = with_gaps(blobs)
    fitted = GaussianMixture(2, covariance_type=kind, reg_covar=0, tol=1e-12, random_state=0).fit(rows)
    best = gx.fit(rows, 2, covariance=kind)
    assert_allclose(fitted.bic(rows), best.bic, rtol=1e-8)
    assert np.diff(fitted.lower_bounds_).min() > -1e-12
    model = fitted.model_
    expected = model.weights @ stats.norm.pdf(9.0, model.means[:, 1], np.sqrt(model.covs[:, 1, 1]))
    assert_allclose(fitted.score_samples([[np.nan, 9.0]]), np.log([expected]))
    assert_allclose(fitted.predict_proba([[np.nan, np.nan]]), [fitted.weights_])


@pytest.mark.parametrize("start", ["kmeans", "k-means++", "random", "random_from_data"])
def test_every_start_takes_gaps_and_the_bound_rises(make, start, overlapping):
    rows = overlapping.copy()
    rows[np.arange(300), np.arange(300) % 3] = np.nan
    bounds = make(3, init_params=start, max_iter=15, tol=0, reg_covar=1e-9).fit(rows).lower_bounds_
    assert np.diff(bounds).min() > -1e-8


def test_model_has_the_attributes_and_names(make, blobs):
    fitted = make().fit(pd.DataFrame(blobs, columns=["a", "b"]))
    assert fitted.model_.names == ("a", "b")
    assert_allclose(fitted.model_.weights, fitted.weights_)
    assert_array_equal(fitted.model_.means, fitted.means_)
    assert not hasattr(make(), "model_")


def test_pipelines_and_grid_search(blobs):
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(random_state=0))
    search = GridSearchCV(
        pipeline, {"gaussianmixture__n_components": [1, 2]}, cv=KFold(3, shuffle=True, random_state=0)
    )
    assert search.fit(with_gaps(blobs)).best_params_ == {"gaussianmixture__n_components": 2}


def test_partial_fit_comes_close_to_fit(kind):
    rows = with_gaps(TRUTH.sample(30_000, seed=0), 0.05)
    streamed = GaussianMixture(2, covariance_type=kind, random_state=0)
    for chunk in np.split(rows, 6):
        streamed = pickle.loads(pickle.dumps(streamed.partial_fit(chunk)))
    batch = GaussianMixture(2, covariance_type=kind, tol=1e-6, random_state=0).fit(rows)
    assert abs(streamed.score(rows) - batch.score(rows)) < 0.002
    assert streamed.covariances_.shape == batch.covariances_.shape
    assert_allclose(streamed.lower_bound_, streamed.score(chunk[~np.isnan(chunk).all(axis=1)]))


def test_partial_fit_goes_on_from_fit(kind, blobs):
    fitted = GaussianMixture(covariance_type=kind).fit(blobs[:150])
    for row, weight in zip(blobs[150:], np.arange(50) % 3, strict=True):
        fitted.partial_fit([row], sample_weight=[weight])
    weights = np.append(np.ones(150), np.arange(50) % 3)
    whole = GaussianMixture(covariance_type=kind).fit(blobs, sample_weight=weights)
    assert_allclose(fitted.means_, whole.means_)
    assert_allclose(fitted.covariances_, whole.covariances_)
    assert_allclose(fitted.fit(blobs[:100]).partial_fit(blobs[100:]).means_[0], blobs.mean(axis=0))


def test_partial_fit_starts_from_given_means(blobs):
    for means in ([[0, 0], [10, 10]], [[10, 10], [0, 0]]):
        assert_allclose(GaussianMixture(2, means_init=means).partial_fit(blobs).means_, means, atol=0.3)


def test_partial_fit_can_forget():
    rng, fitted = np.random.default_rng(0), GaussianMixture()
    for centre in (0, 0, 5, 5):
        fitted.partial_fit(rng.normal(centre, 1, (1000, 1)), forgetting=0.01)
    assert_allclose(fitted.means_, 5, atol=0.3)


def test_a_failed_partial_fit_changes_nothing(blobs):
    fitted, spared = (GaussianMixture(2, random_state=0) for _ in range(2))
    with pytest.raises(ValueError, match="1 row"):
        fitted.partial_fit(blobs[:1])
    for estimator in (fitted, spared):
        estimator.partial_fit(blobs[::2])
    with pytest.raises(ValueError, match="infinite"):
        fitted.partial_fit([[0, np.inf]])
    with pytest.raises(ValueError, match="n_components"):
        fitted.set_params(n_components=3).partial_fit(blobs)
    fitted.set_params(n_components=2)
    assert_array_equal(fitted.partial_fit(blobs[1::2]).means_, spared.partial_fit(blobs[1::2]).means_)
