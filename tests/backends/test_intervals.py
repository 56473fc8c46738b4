"""The interval stage against closed forms in high precision, and against quadrature."""

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal, norm

import gaussmix as gx
from gaussmix import _native
from gaussmix.backends.native import NativeBackend
from gaussmix.backends.reference import ReferenceBackend
from gaussmix.data import RowBlock
from gaussmix.stats import Request

INF = np.inf


@pytest.fixture(params=["reference", *_native.targets()])
def backend(request):
    if request.param == "reference":
        return ReferenceBackend()
    native = NativeBackend()
    native.target = request.param
    return native


def boxed(low, high):
    """Rows that have an interval in every column."""
    low, high = np.atleast_2d(low, high)
    columns = np.broadcast_to(np.arange(low.shape[1]), low.shape)
    return RowBlock(np.zeros(low.shape), bounds=np.stack([columns, low, high], axis=2).astype(float))


def truncated(low, high):
    """The log mass, mean and variance of a standard normal."""
    with mp.workdps(120):
        a, b = mp.mpf(low), mp.mpf(high)
        mass = mp.ncdf(-a) - mp.ncdf(-b) if a > 0 else mp.ncdf(b) - mp.ncdf(a)
        mean = (mp.npdf(a) - mp.npdf(b)) / mass
        edges = sum(sign * x * mp.npdf(x) for sign, x in [(1, a), (-1, b)] if mp.isfinite(x))
        return [float(x) for x in (mp.log(mass), mean, 1 + edges / mass - mean**2)]


def test_one_interval_keeps_its_digits_in_far_tails_and_narrow_bins(backend):
    starts, widths = (
        [-1e6, -50, -9, -3, -0.5, 0, 1, 4, 8, 40, 1e3, 1e6],
        [1e-9, 1e-3, 0.1, 0.2, 0.37, 0.7, 5, 30, INF],
    )
    ends = np.array([(a, a + w) for a in starts for w in widths] + [(-INF, a) for a in starts])
    found = backend.evaluate(boxed(ends[:, :1], ends[:, 1:]), gx.Gaussian(0, 1)._components, fill=True)
    logs, means, variances = np.array([truncated(*pair) for pair in ends]).T
    assert_allclose(found.logpdf, logs, rtol=1e-13, atol=1e-13)
    assert_allclose(found.filled[:, 0], means, rtol=1e-13, atol=1e-14)
    assert_allclose(found.variances[:, 0], variances, rtol=1e-11)


def test_an_interval_beside_a_gap_and_an_exact_cell_is_exact(backend):
    cov = np.array([[4, 1.5, -1], [1.5, 2, 0.4], [-1, 0.4, 3]])
    model = gx.Gaussian([1, 2, 3], cov)
    rows = RowBlock(np.array([[0.5, 0, np.nan]]), bounds=np.array([[[1, 4.0, INF]]]))
    given = model.condition({0: 0.5})
    sd, gain = given.cov[0, 0] ** 0.5, given.cov[0] / given.cov[0, 0]
    log, mean, variance = truncated((4 - given.mean[0]) / sd, INF)
    means, covs = given.mean + gain * sd * mean, given.cov + np.outer(gain, gain) * sd**2 * (variance - 1)
    stats = backend.accumulate(rows, Request(model._components))
    assert_allclose(stats.loglik, norm.logpdf(0.5, 1, 2) + log, rtol=1e-13)
    assert_allclose(stats.first[0, 0] + model.mean, [0.5, *means], rtol=1e-13)
    assert_allclose((stats.scatter[0, 0] - np.outer(stats.first, stats.first))[1:, 1:], covs, rtol=1e-12)


@pytest.mark.parametrize(("correlation", "error"), [(0, 1e-12), (0.5, 2e-3), (0.9, 0.04), (-0.9, 0.04)])
def test_the_error_of_two_correlated_intervals(backend, correlation, error):
    cov = np.array([[1, correlation], [correlation, 1]])
    nodes, weights = np.polynomial.legendre.leggauss(150)
    for low, high in ([-9, -9], [0, 0]), ([-9, 0.5], [-1, 9]), ([0, 1], [1, 2]), ([2, 2], [9, 9]):
        half = (np.array(high) - low) / 2
        grid = np.stack(np.meshgrid(nodes + 1, nodes + 1), axis=2) * half + low
        mass = multivariate_normal(cov=cov).pdf(grid) * np.outer(weights, weights) * half.prod()
        found = backend.evaluate(boxed(low, high), gx.Gaussian([0, 0], cov)._components, fill=True)
        assert_allclose(found.logpdf, np.log(mass.sum()), atol=error)
        assert_allclose(found.filled[0], np.tensordot(mass, grid) / mass.sum(), atol=error)


def test_narrow_correlated_bins_give_the_density_times_their_volume(backend):
    model, corner, width = gx.Gaussian([0] * 3, 0.95 + 0.05 * np.eye(3)), np.array([0.5, 1, 0.25]), 2.0**-30
    found = backend.evaluate(boxed(corner, corner + width), model._components).logpdf
    assert_allclose(found, model.logpdf(corner + width / 2) + 3 * np.log(width), rtol=1e-12)


def test_many_wide_rows_and_components(backend):
    """Their covariances overflow the room that the kernel keeps, and the components span several vectors."""
    rng = np.random.default_rng(0)
    low = rng.normal(size=(2, 9))
    model = gx.Mixture(
        np.ones(11) / 11, rng.normal(size=(11, 9)), [0.3 + np.eye(9) * c for c in range(1, 12)]
    )
    rows, request = boxed(low, low + np.c_[[1, INF]]), Request(model._components)
    expected = ReferenceBackend().accumulate(rows, request)
    copies = 1 if isinstance(backend, ReferenceBackend) else 250
    found = backend.accumulate(rows[np.tile([0, 1], copies)], request)
    for name in "loglik", "counts", "first", "scatter":
        assert_allclose(getattr(found, name) / copies, getattr(expected, name), rtol=1e-8, atol=1e-10)
