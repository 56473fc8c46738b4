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
from gaussmix.sklearn.classifier import MixtureClassifier
from gaussmix.sklearn.gaussian import GaussianMixture
from gaussmix.sklearn.imputer import MixtureImputer
from gaussmix.sklearn.onnx import register_onnx
from gaussmix.sklearn.outliers import MixtureOutlierDetector
from gaussmix.sklearn.regressor import MixtureRegressor

__all__ = [
    "BayesianGaussianMixture",
    "GaussianMixture",
    "MixtureClassifier",
    "MixtureImputer",
    "MixtureOutlierDetector",
    "MixtureRegressor",
    "register_onnx",
]
