import numpy as np
import pytest

import gaussmix as gx


@pytest.fixture(scope="session")
def truth():
    covs = [[[1, 0.6, 0], [0.6, 2, -0.5], [0, -0.5, 1]], np.diag([0.5, 1, 3]), 0.6 * np.eye(3) + 0.4]
    return gx.Mixture([0.5, 0.3, 0.2], [[0, 0, 0], [4, 1, -3], [-2, 5, 2]], covs, names=["a", "b", "c"])


@pytest.fixture(scope="session")
def start(truth):
    return gx.Mixture(np.full(3, 1 / 3), truth.means + 0.7, [2 * np.eye(3)] * 3)


@pytest.fixture(scope="session")
def gappy(truth):
    """3,000 rows with gaps, some of them empty, and weights, some of them 0."""
    rng, rows = np.random.default_rng(1), truth.sample(3000, seed=0)
    rows[rng.random(rows.shape) < 0.15] = np.nan
    weights = rng.gamma(2, size=len(rows)) * (rng.random(len(rows)) > 0.1)
    rows.flags.writeable = weights.flags.writeable = False
    return rows, weights


@pytest.fixture(scope="session")
def assert_same():
    def check(model, expected, tolerance=1e-10):
        for part in ("weights", "means", "covs"):
            np.testing.assert_allclose(getattr(model, part), getattr(expected, part), rtol=0, atol=tolerance)

    return check
