"""The regressor's quantiles hold their levels on rows that it has not seen."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from gaussmix.sklearn import MixtureRegressor

LEVELS = np.array([0.05, 0.25, 0.5, 0.75, 0.95])


def below(fitted, X, y):
    return np.mean(y[..., None] < fitted.predict_quantiles(X, LEVELS), axis=0)


@pytest.mark.filterwarnings("ignore::gaussmix.CollapseWarning")
def test_an_overfitted_model_gets_wider_bands():
    shares = []
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(700, 8))
        y = X[:, 0] + rng.normal(size=700)
        fits = (MixtureRegressor(3, effort=0, calibrate=c).fit(X[:200], y[:200]) for c in (False, None))
        shares.append([np.diff(below(fitted, X[200:], y[200:])[[0, -1]]) for fitted in fits])
    plain, calibrated = np.mean(shares, axis=0)
    assert plain < 0.85
    assert 0.88 < calibrated < 0.94


@pytest.mark.parametrize("n", [1500, 6000], ids=["folds", "own rows"])
def test_each_target_gets_the_quantiles_of_its_own_noise(n):
    rng, noises = np.random.default_rng(0), [stats.expon(), stats.uniform(scale=4)]
    X = rng.normal(size=(n, 1))
    Y = X + np.column_stack([noise.rvs(n, random_state=rng) for noise in noises])
    weights = np.r_[np.zeros(50), rng.integers(1, 3, n - 50)]
    Y[:50] += 100
    fitted = MixtureRegressor(1, calibrate=True).fit(X, Y, sample_weight=weights)
    found = fitted.predict_quantiles([[0]], LEVELS)[0]
    assert_allclose(
        [noise.cdf(own) for noise, own in zip(noises, found, strict=True)], [LEVELS] * 2, atol=0.04
    )
    assert_array_equal(fitted.predict(X), MixtureRegressor(1).fit(X, Y, sample_weight=weights).predict(X))


@pytest.mark.filterwarnings("ignore::gaussmix.CollapseWarning")
@pytest.mark.parametrize("n", [2, 3, 6, 60])
def test_quantiles_ascend_and_are_finite_on_any_number_of_rows(n):
    rows = np.random.default_rng(n).standard_t(2, size=(n, 3))
    rows[1:, 0] = np.nan
    fitted = MixtureRegressor(2, effort=0).fit(rows[:, :2], rows[:, 2])
    found = fitted.predict_quantiles(rows[:, :2], [0, 1e-300, 0.01, 0.5, 0.99, 1 - 1e-15, 1])
    assert (np.diff(found) >= 0).all()
    assert_array_equal(np.isfinite(found).all(axis=0), [0, 1, 1, 1, 1, 1, 0])
