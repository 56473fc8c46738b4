import numpy as np
import pytest

import gaussmix as gx


@pytest.fixture
def three():
    """Three components in three named columns."""
    cov = np.array([[1, 0.6, 0.2], [0.6, 2, -0.3], [0.2, -0.3, 1]])
    means = [[0, 0, 0], [4, 1, 30], [1, 5, -30]]
    return gx.Mixture([0.5, 0.3, 0.2], means, [cov, cov / 2, cov[::-1, ::-1]], names=["a", "b", "c"])
