"""``Conditional.mode`` climbs from few of the crossings, and still finds the highest peak."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import gaussmix as gx


def needles(k, seed):
    """Thin components in all directions, whose crossings are higher than their means."""
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.normal(size=(k, 3, 3)))[0] * [2, 1, 0.1]
    return gx.Mixture(np.full(k, 1 / k), rng.normal(size=(k, 3)), axes @ axes.mT)


@pytest.mark.parametrize("k", [5, 30, 80])
def test_no_point_is_higher(k):
    model = needles(k, seed=k)
    given = np.linspace(-1.5, 1.5, 5)[:, None]
    for x, mode in zip(given, model.conditional(0).mode(given), strict=True):
        free = model.condition({0: x[0]})
        rivals = np.concatenate([free.sample(20_000, seed=0), free.modes()])
        assert free.logpdf(mode)[0] >= free.logpdf(rivals).max() - 1e-12
        assert_allclose(free.grad_logpdf(mode), 0, atol=1e-7)


def test_rows_do_not_sway_each_other():
    response = needles(20, seed=0).conditional([0])
    given = np.array([[0.3], [np.nan], [-2], [9]])
    assert_allclose(response.mode(given), [response.mode(row)[0] for row in given], atol=1e-8)
