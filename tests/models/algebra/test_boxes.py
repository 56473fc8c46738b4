"""``cdf`` in two columns keeps its digits, in the tails, in small boxes and at correlations near 1."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import gaussmix as gx

INF = np.inf
CORRELATIONS = [1e-3, 0.3, 0.7, 0.71, 0.9, 0.999, 1 - 1e-8, 1 - 1e-13]


def standard(r):
    return gx.Gaussian([0, 0], [[1, r], [r, 1]])


@mp.workdps(35)
def exact(low, high, r):
    """The integral over x of the density times the conditional mass of y."""
    a, c, b, d, r = (mp.mpf(float(v)) for v in (*np.maximum(low, -50), *np.minimum(high, 50), r))
    s = mp.sqrt(1 - r * r)

    def slice_(x):
        near, far = (min(max((end - r * x) / s, -99), 99) for end in (c, d))
        return mp.npdf(x) * (mp.ncdf(-near) - mp.ncdf(-far) if near > 0 else mp.ncdf(far) - mp.ncdf(near))

    bends = [a, b, 0, c * r, d * r, c / r, d / r]
    steps = [-3, -9 * s, -s, 0, s, 9 * s, 3]
    cuts = sorted({x + step for x in bends for step in steps if a <= x + step <= b})
    # mpmath's tolerance is absolute.
    top = max(map(slice_, cuts))
    return float(top * mp.quad(lambda x: slice_(x) / top, cuts, method="gauss-legendre", maxdegree=5))


@pytest.mark.parametrize(
    ("low", "high", "r"),
    [
        ([-INF, -INF], [0.3, -1.2], 0.5),
        ([-INF, -INF], [-8, -9], 0.3),
        ([-INF, -INF], [-6, -5], -0.9),
        ([30, 25], [INF, INF], 0.8),
        ([-INF, -INF], [-20, -20], 1 - 1e-10),
        ([-INF, -INF], [1, -1.00001], -1 + 1e-12),
        ([-1, -2], [2, 0.5], 0.99),
        ([7, -9], [8, -8], -0.75),
        ([1, 2], [1 + 1e-9, 2 + 1e-12], 0.6),
        ([3, 3], [3 + 1e-7, 3.5], 1 - 1e-9),
    ],
)
def test_against_mpmath(low, high, r):
    truth = exact(low, high, r)
    # Rounding an exponent moves the result in proportion to its log.
    assert_allclose(standard(r).cdf(high, low), truth, rtol=2e-15 * (1 - np.log(truth)))


@pytest.mark.parametrize("r", [*CORRELATIONS, *np.negative(CORRELATIONS)])
def test_parts_add_up_to_the_whole(r):
    assert_allclose(standard(r).cdf([0, 0]), np.arccos(-r) / (2 * np.pi), rtol=3e-15)
    rng, n = np.random.default_rng(0), 3000
    cut = standard(r).sample(n, seed=0) * rng.choice([0.5, 2, 7], (n, 1))
    below, above = rng.choice([INF, INF, 1e300, 3, 0.5, 1e-3, 1e-6, 1e-11], (2, n, 2))
    low, high = cut - below, cut + above
    parts = sum(
        standard(r).cdf(np.where(upper, high, cut), np.where(upper, cut, low))
        for upper in ([0, 0], [0, 1], [1, 0], [1, 1])
    )
    assert_allclose(standard(r).cdf(high, low), parts, rtol=5e-13, atol=1e-290)


def test_a_mixture_in_its_own_units():
    weights, means, sds = [0.3, 0.7], np.array([[1, -2], [4, 64]]), np.array([[2, 0.5], [1, 8]])
    rs = [0.875, -0.5]
    covs = [np.array([[1, r], [r, 1]]) * np.outer(sd, sd) for r, sd in zip(rs, sds, strict=True)]
    for corner in np.array([[2.0, 60], [-14, -5]]):
        parts = [exact([-INF, -INF], z, r) for z, r in zip((corner - means) / sds, rs, strict=True)]
        assert_allclose(gx.Mixture(weights, means, covs).cdf(corner), np.dot(weights, parts), rtol=1e-13)


def test_only_the_bounded_columns_count():
    cov = np.array([[1, 0.5, -0.8], [0.5, 1, -0.2], [-0.8, -0.2, 1]])
    corners = [[0, 0, INF], [0, np.nan, 0], [INF, 0, 0], [INF, INF, 1], [INF] * 3, [0, -INF, 0], [0, 0, 0]]
    pairs = np.arccos([-0.5, 0.8, 0.2]) / (2 * np.pi)
    found = gx.Gaussian(np.zeros(3), cov).cdf(corners)
    assert_allclose(found[:-1], [*pairs, stats.norm.cdf(1), 1, 0], rtol=3e-15)
    assert_allclose(found[-1], (pairs.sum() - 0.5) / 2, atol=2e-5)


def test_a_thin_interval_in_one_column():
    assert_allclose(gx.Gaussian(0, 9).cdf(6 + 2**-50, 6), stats.norm.pdf(2) * 2**-50 / 3, rtol=1e-14)
    assert gx.Gaussian(0, 1).cdf([1, INF], [1, INF]).tolist() == [0, 0]
