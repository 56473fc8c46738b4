import numpy as np
import pytest

from gaussmix.sklearn import BayesianGaussianMixture, GaussianMixture


@pytest.fixture(params=["full", "tied", "diag", "spherical"])
def kind(request):
    return request.param


@pytest.fixture(params=[GaussianMixture, BayesianGaussianMixture], ids=["em", "bayes"])
def mixture_class(request):
    return request.param


@pytest.fixture
def make(mixture_class, kind):
    """Builds each of the two mixtures with each kind of covariance."""

    def build(k=2, **arguments):
        return mixture_class(n_components=k, **{"covariance_type": kind, "random_state": 0} | arguments)

    return build


@pytest.fixture
def blobs():
    """200 rows in two columns, of unit variance, about (0, 0) and then (10, 10)."""
    return np.random.default_rng(0).normal(size=(200, 2)) + np.repeat([[0], [10]], 100, axis=0)


@pytest.fixture
def overlapping():
    rng = np.random.default_rng(1)
    return rng.normal(size=(300, 3)) @ [[1, 0.5, 0], [0, 1, 0.3], [0, 0, 1]] + 2.5 * rng.integers(
        3, size=(300, 1)
    )
