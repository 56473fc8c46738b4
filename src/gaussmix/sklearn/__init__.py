"""scikit-learn estimators on the gaussmix kernel.

``GaussianMixture`` and ``BayesianGaussianMixture`` stand in for scikit-learn's own. Every estimator takes gaps.
"""

try:
    import sklearn as _sklearn  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "gaussmix.sklearn needs scikit-learn. Install it with: pip install 'gaussmix[sklearn]'",
        name="sklearn",
    ) from error

from gaussmix.sklearn.bayesian import BayesianGaussianMixture
from gaussmix.sklearn.gaussian import GaussianMixture

__all__ = [
    "BayesianGaussianMixture",
    "GaussianMixture",
]
