"""A pytest plugin that runs scikit-learn's installed mixture tests on our classes.

Exceptions and warnings must have the same types, but need not have the same wording.
"""

import inspect
import re

import pytest
import sklearn.mixture

import gaussmix.sklearn

sklearn.mixture.GaussianMixture = gaussmix.sklearn.GaussianMixture
sklearn.mixture.BayesianGaussianMixture = gaussmix.sklearn.BayesianGaussianMixture

# Private functions and methods. The array API is off by default, and is not offered here.
NOT_PUBLIC = re.compile(
    r"\b_(estimate|compute|log|check|initialize|calculate)_?\w*\(|side_effect=_|array_api"
)


def any_wording(expecting):
    return lambda *kinds, match=None: expecting(*kinds)


def uses_public_api(item):
    source = inspect.getsource(item.function)
    return "GaussianMixture" in source and not NOT_PUBLIC.search(source.partition("):")[2])


def pytest_collection_modifyitems(config, items):
    pytest.raises, pytest.warns = any_wording(pytest.raises), any_wording(pytest.warns)
    config.hook.pytest_deselected(items=[item for item in items if not uses_public_api(item)])
    items[:] = filter(uses_public_api, items)
