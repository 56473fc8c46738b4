"""The stages of Student's t and of noise, against SciPy and each other."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from gaussmix import _native
from gaussmix.backends.native import NativeBackend
from gaussmix.backends.reference import ReferenceBackend
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.stats import NOISE, TAILS, Components, Request

N, D, K = 500, 5, 3
RNG = np.random.default_rng(0)
ROWS, WEIGHTS = RNG.standard_t(2, (N, D)), RNG.uniform(0.5, 2, N) * (RNG.random(N) > 0.1)
GAPPY = np.where(RNG.random((N, D)) < 0.3, np.nan, ROWS)
EXTRAS = {TAILS: np.array([[0.7, 4, 150], [3, 3, 30.5]]), NOISE: RNG.uniform(-2, 3, (2, 1, 1 + 2 * D))}


def components(form, names):
    rng = np.random.default_rng(1)
    factors = np.triu(rng.normal(0, 0.2, (2, K, D, D)), 1) + np.eye(D) * rng.uniform(0.5, 2, (2, K, D, 1))
    factors = {Form.FULL: factors, Form.TIED: factors[:, :1], Form.DIAGONAL: Form.FULL.diagonals(factors)}[
        form
    ]
    logs = np.array([np.log([0.2, 0.3, 0.5]), [np.log(0.4), -np.inf, np.log(0.6)]])
    return Components(
        logs, rng.normal(size=(2, K, D)), factors.copy(), form, {name: EXTRAS[name] for name in names}
    )


@pytest.mark.parametrize("names", [[TAILS], [NOISE], [TAILS, NOISE]])
@pytest.mark.parametrize("form", [Form.DIAGONAL, Form.TIED, Form.FULL])
@pytest.mark.parametrize(
    "rows", [RowBlock(ROWS), RowBlock(ROWS.astype("f4"), WEIGHTS), RowBlock(GAPPY, WEIGHTS)]
)
def test_every_instruction_set_matches_the_reference(rows, form, names):
    request, backend = Request(components(form, names)), NativeBackend()
    expected = ReferenceBackend().accumulate(rows, request)
    first = request.components.pick(np.array([True, False]))
    scores = ReferenceBackend().evaluate(rows, first, posterior=True)
    for backend.target in _native.targets():
        found = backend.accumulate(rows, request)
        for part in ("counts", "first", "scatter", "loglik", "log_certainty"):
            assert_allclose(getattr(found, part), getattr(expected, part), rtol=1e-10, atol=1e-10)
        for name in names:
            assert_allclose(found.extras[name], expected.extras[name], rtol=1e-9, atol=1e-11)
        own = backend.evaluate(rows, first, posterior=True)
        assert_allclose(own.logpdf, scores.logpdf, rtol=1e-11, atol=1e-12)
        assert_allclose(own.posterior, scores.posterior, atol=1e-11)


def one(dof, d):
    extras = {TAILS: np.array([[dof]])}
    return Components(np.zeros((1, 1)), np.zeros((1, 1, d)), np.ones((1, 1, d)), Form.DIAGONAL, extras)


def test_the_sums_hold_the_derivatives_in_the_degrees_of_freedom():
    low, at, high = (
        stats.multivariate_t(np.zeros(D), df=dof).logpdf(ROWS).sum() for dof in (2.999, 3, 3.001)
    )
    found = NativeBackend().accumulate(RowBlock(ROWS), Request(one(3.0, D)))
    assert_allclose(found.loglik, at, rtol=1e-13)
    assert_allclose(
        found.extras[TAILS][0, 0, 2:], [(high - low) / 2e-3, (high + low - 2 * at) / 1e-6], rtol=1e-5
    )


@pytest.mark.parametrize("dof", [0.01, 1.0, 23.9, 24.0, 1e4, 1e12])
@pytest.mark.parametrize("d", [1, 400])
def test_the_density_keeps_its_digits(dof, d):
    points = np.array([0, 1e-3, 1, 30, 1e100])
    with mpmath.workdps(50):
        v = mpmath.mpf(dof)
        peak = mpmath.loggamma((v + d) / 2) - mpmath.loggamma(v / 2) - d * mpmath.log(v * mpmath.pi) / 2
        expected = [float(peak - (v + d) / 2 * mpmath.log1p(mpmath.mpf(x) ** 2 / v)) for x in points]
    rows = RowBlock(points[:, None] * np.eye(1, d))
    assert_allclose(NativeBackend().evaluate(rows, one(dof, d)).logpdf, expected, rtol=1e-11)
