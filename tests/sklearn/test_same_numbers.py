"""The same seed gives scikit-learn's fit."""

import inspect
import re

import numpy as np
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_wine
from threadpoolctl import threadpool_limits

from gaussmix.sklearn import BayesianGaussianMixture, GaussianMixture

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True, scope="module")
def one_thread():
    # On a busy machine, OpenMP takes longer to start than scikit-learn's k-means to run.
    with threadpool_limits(1):
        yield


def twin(ours):
    return getattr(sklearn.mixture, type(ours).__name__)(**ours.get_params())


def assert_close(actual, expected, name=""):
    expected = np.asarray(expected)
    assert_allclose(actual, expected, rtol=1e-8, atol=1e-8 * np.abs(expected).max(), err_msg=name)


def assert_same_fit(ours, theirs, rows, but=()):
    assert ours.n_iter_ == theirs.n_iter_
    assert_array_equal(ours.predict(rows), theirs.predict(rows))
    for name, expected in vars(theirs).items():
        if name.endswith("_") and name not in but:
            # scikit-learn wraps a tied Bayesian bound in an array of one.
            expected = np.ravel(expected) if name.startswith("lower_bound") else expected
            assert name.startswith("lower_bound") or np.shape(getattr(ours, name)) == np.shape(expected), name
            assert_close(np.array(getattr(ours, name), float), np.array(expected, float), name)


def fit_both(ours, rows):
    theirs = twin(ours).fit(rows)
    return ours.fit(rows), theirs


def test_same_signature(mixture_class):
    def described(cls):
        return [(p.name, p.kind, p.default) for p in inspect.signature(cls).parameters.values()]

    assert described(mixture_class) == described(getattr(sklearn.mixture, mixture_class.__name__))


@pytest.mark.parametrize("data", ["wine", "generated"])
def test_twenty_seeds(make, data, overlapping):
    rows = load_wine().data[:, :6] if data == "wine" else overlapping
    for seed in range(20):
        assert_same_fit(*fit_both(make(3, random_state=seed, max_iter=25), rows), rows)


@pytest.mark.parametrize("name", ["faithful", "iris"])
def test_twenty_seeds_on_rounded_data(kind, name, dataset):
    # A trace of noise breaks the exact ties in k-means.
    rows = dataset(name)
    rows = rows + np.random.default_rng(0).normal(0, 1e-6, rows.shape)
    for seed in range(20):
        assert_same_fit(*fit_both(GaussianMixture(3, covariance_type=kind, random_state=seed), rows), rows)


def test_one_column(make):
    rows = np.random.default_rng(0).lognormal(size=(400, 1))
    assert_same_fit(*fit_both(make(4, max_iter=20), rows), rows)


@pytest.mark.parametrize("start", ["random", "k-means++", "random_from_data"])
def test_other_starts(make, kind, start, overlapping):
    if kind == "tied" and start != "random":
        pytest.skip("scikit-learn's tied covariance of single rows is wrong; see the faults")
    ours, theirs = fit_both(make(3, init_params=start, max_iter=15), overlapping)
    # scikit-learn's first bound comes from weights that do not add up to 1.
    assert_same_fit(ours, theirs, overlapping, but=["lower_bounds_"] * (start != "random"))


def test_several_starts_share_one_random_state(make, overlapping):
    ours, theirs = make(5, n_init=3, max_iter=4), twin(make(5, n_init=3, max_iter=4))
    for estimator in (ours, theirs):
        estimator.set_params(random_state=np.random.RandomState(3)).fit(overlapping)
    assert_same_fit(ours, theirs, overlapping)
    assert ours.random_state.random() == theirs.random_state.random()


def test_warm_starts(make, overlapping):
    ours = make(3, warm_start=True, max_iter=2, tol=0.01)
    theirs = twin(ours)
    for _ in range(8):
        assert_same_fit(ours.fit(overlapping), theirs.fit(overlapping), overlapping)


@pytest.mark.parametrize("weights", ["dirichlet_process", "dirichlet_distribution"])
def test_given_priors(kind, weights, overlapping):
    scale = {"diag": [1, 2, 3], "spherical": 2.5}.get(kind, np.eye(3) + 0.5)
    ours = BayesianGaussianMixture(
        n_components=5,
        covariance_type=kind,
        weight_concentration_prior_type=weights,
        weight_concentration_prior=0.01,
        mean_precision_prior=0.3,
        mean_prior=[1, 2, 3],
        degrees_of_freedom_prior=4.5,
        covariance_prior=scale,
        max_iter=40,
        random_state=0,
    )
    assert_same_fit(*fit_both(ours, overlapping), overlapping)


def test_given_parameters(kind, overlapping):
    other = sklearn.mixture.GaussianMixture(3, covariance_type=kind, random_state=1).fit(overlapping[:60])
    given = {"weights_init": other.weights_, "means_init": other.means_, "precisions_init": other.precisions_}
    for names in (given, ["weights_init"], ["precisions_init"]):
        ours = GaussianMixture(
            3, covariance_type=kind, random_state=0, **{name: given[name] for name in names}
        )
        assert_same_fit(*fit_both(ours, overlapping), overlapping)


def test_scores_and_criteria(make, overlapping):
    ours, theirs = fit_both(make(3, max_iter=10), overlapping)
    fresh = 2 * overlapping[:50]
    for method in ("score_samples", "score", "predict_proba", "bic", "aic"):
        if hasattr(theirs, method):
            assert_close(getattr(ours, method)(fresh), getattr(theirs, method)(fresh), method)


def test_float32_types(make, blobs):
    rows = blobs.astype(np.float32)
    ours, theirs = fit_both(make(), rows)
    # scikit-learn 1.6 leaves parts of GaussianMixture in float64.
    single = np.float32 if isinstance(ours, GaussianMixture) else None
    for name in ("weights_", "means_", "covariances_", "precisions_", "precisions_cholesky_", "lower_bound_"):
        assert getattr(ours, name).dtype == (single or getattr(theirs, name).dtype), name
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-3, atol=1e-4)
    for method in ("score_samples", "predict_proba"):
        assert getattr(ours, method)(rows).dtype == (single or getattr(theirs, method)(rows).dtype)
    assert ours.predict(rows).dtype == theirs.predict(rows).dtype


def test_samples(make, kind, overlapping):
    (rows, labels), (their_rows, their_labels) = (
        e.sample(500) for e in fit_both(make(3, max_iter=5), overlapping)
    )
    assert_array_equal(labels, their_labels)
    if kind in ("diag", "spherical"):
        assert_close(rows, their_rows)


@pytest.mark.parametrize("verbose", [0, 1, 2])
def test_verbose_output(mixture_class, verbose, overlapping, capsys):
    ours = mixture_class(
        n_components=3, n_init=2, max_iter=7, verbose=verbose, verbose_interval=2, random_state=0
    )
    printed = []
    for estimator in (ours, twin(ours)):
        estimator.fit(overlapping)
        printed.append(re.sub(r"lapse \d+\.\d{5}s", "lapse", capsys.readouterr().out))
    assert printed[0] == printed[1]


def test_parameters_assigned_by_hand(kind, overlapping):
    theirs = sklearn.mixture.GaussianMixture(3, covariance_type=kind, random_state=0).fit(overlapping)
    if kind in ("full", "tied"):
        theirs.precisions_cholesky_ = np.linalg.cholesky(theirs.precisions_)
    unfitted = GaussianMixture(3, covariance_type=kind)
    for ours in (unfitted, GaussianMixture(3, covariance_type=kind).fit(overlapping[:50])):
        ours.weights_, ours.means_ = theirs.weights_, theirs.means_.tolist()
        ours.precisions_cholesky_ = theirs.precisions_cholesky_
        assert_close(ours.score_samples(overlapping), theirs.score_samples(overlapping))
        assert_close(ours.model_.logpdf(overlapping), theirs.score_samples(overlapping))
        assert_close(ours.bic(overlapping), theirs.bic(overlapping))


def test_parameters_edited_in_place(make, overlapping):
    ours, theirs = fit_both(make(3, max_iter=5), overlapping)
    before = ours.model_
    for estimator in (ours, theirs):
        estimator.means_[0] += 1
        estimator.precisions_cholesky_ *= 2
    assert_close(ours.score_samples(overlapping), theirs.score_samples(overlapping))
    assert_close(ours.model_.means[0], before.means[0] + 1)
    assert_close(ours.model_.covs, before.covs / 4)


def test_samples_follow_assigned_covariances():
    ours = GaussianMixture(random_state=0)
    ours.weights_, ours.means_, ours.covariances_ = [1.0], [[0, 5]], [[[4, 1], [1, 2]]]
    assert_allclose(np.cov(ours.sample(20_000)[0].T), [[4, 1], [1, 2]], atol=0.1)
