"""scikit-learn's own checks, run from the installed package."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, parametrize_with_checks

from gaussmix import sklearn as ours

ESTIMATORS = [
    ours.GaussianMixture(),
    ours.BayesianGaussianMixture(),
    ours.MixtureRegressor([1, 2], effort=0),
    ours.MixtureClassifier([1, 2], effort=0),
    ours.MixtureOutlierDetector([1, 2], effort=0),
    ours.MixtureImputer(),
]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_its_mixture_tests_pass_on_our_classes(tmp_path):
    paths = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    result = subprocess.run(
        [sys.executable, *"-m pytest -q -p swap -p no:cacheprovider --pyargs sklearn.mixture".split()],  # noqa: SIM905
        env=os.environ | {"PYTHONPATH": paths, "SKLEARN_RUN_FLOAT32_TESTS": "1"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout[-5000:]
    # scikit-learn 1.6 has 59 of them, and 1.9 has 76.
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) >= 59


@parametrize_with_checks(ESTIMATORS)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda estimator: type(estimator).__name__)
def test_feature_names(estimator):
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
