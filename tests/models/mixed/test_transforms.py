"""Transforms against SciPy and mpmath, and their moments against adaptive integration."""

from dataclasses import replace

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, stats

from gaussmix.data import RowBlock
from gaussmix.models.algebra.moments import mean_and_variance, means_and_covs
from gaussmix.models.transforms import Bounds, BoxCox, YeoJohnson, forward_block, transform_named

EXPONENTS = [-2, -0.4, 0, 1e-9, 0.3, 1, 2, 2.7]
POWERS = [BoxCox(e, c, (0.5, 9)) for e in EXPONENTS for c in (1, 3)] + [
    YeoJohnson(e, c, span) for e in EXPONENTS for c, span in [(0, (-4, 9)), (3, (1, 9)), (-2, (-9, -0.5))]
]
ALL = [Bounds(0), Bounds(high=3), Bounds(-1, 4), *POWERS]


@pytest.mark.parametrize("transform", POWERS, ids=repr)
def test_within_the_span_a_power_is_the_textbook_one(transform):
    textbook = stats.boxcox if isinstance(transform, BoxCox) else stats.yeojohnson
    x, c, e = np.linspace(*transform.span, 27), transform.centre, transform.exponent
    slope = c ** (e - 1) if isinstance(transform, BoxCox) else (1 + abs(c)) ** (np.sign(c) * (e - 1))
    expected = (textbook(x, e) - textbook(np.array([c]), e)) / slope
    assert_allclose(transform.forward(x), expected, rtol=1e-11, atol=1e-12)
    up, down = (replace(transform, exponent=e + step) for step in (1e-5, -1e-5))
    for found, method in zip(transform.by_exponent(x), ("forward", "log_jacobian"), strict=True):
        assert_allclose(
            found, (getattr(up, method)(x) - getattr(down, method)(x)) / 2e-5, rtol=1e-7, atol=1e-8
        )


@pytest.mark.parametrize("transform", ALL, ids=repr)
def test_every_point_of_the_line_has_a_value(transform):
    z = np.linspace(-9, 9, 50)
    x = transform.inverse(z)
    assert_allclose(transform.forward(x)[abs(x) > 1e-200], z[abs(x) > 1e-200], rtol=1e-9)
    inner = x[np.abs(x) > 1e-200]
    step = 1e-6 * np.minimum(
        np.minimum(inner - transform.domain[0], transform.domain[1] - inner), 1 + abs(inner)
    )
    slopes = (transform.forward(inner + step) - transform.forward(inner - step)) / (2 * step)
    assert_allclose(transform.log_jacobian(inner), np.log(slopes), atol=1e-4)
    far = transform.inverse(np.array([-1e300, -1e4, 1e4, 1e300]))
    assert not transform.outside(far).any()
    assert np.isfinite(forward_block(RowBlock(far[:, None]), {0: transform}, None)[0].values).all()
    assert transform.inverse(np.array([-np.inf, np.inf])).tolist() == list(transform.domain)
    assert np.isnan([method(np.array([np.nan])) for method in (transform.forward, transform.inverse)]).all()


@pytest.mark.parametrize("kind", [BoxCox, YeoJohnson])
def test_a_centre_keeps_the_digits_of_a_steep_power(kind):
    x, shift = np.array([0.9e8, 1.2e8]), kind is YeoJohnson
    with mpmath.workdps(60):
        base = mpmath.mpf(1e8) + shift
        expected = [float(base * (((value + shift) / base) ** -5 - 1) / -5) for value in x]
    transform = kind(-5, 1e8, (1e7, 1e9))
    assert_allclose(transform.forward(x), expected, rtol=1e-12)
    assert_allclose(transform.inverse(np.array(expected)), x, rtol=1e-13)


@pytest.mark.parametrize("transform", ALL[:3] + POWERS[1::3], ids=repr)
def test_moments_in_the_users_units(transform):
    for mean, sd in [(0.3, 0.01), (-0.5, 0.4), (1, 2)]:
        z = np.linspace(-16, 16, 200_001)
        for kink in (transform._kinks - mean) / sd:
            close = np.geomspace(1e-9, 0.1, 4000)
            z = (
                np.union1d(z[abs(z - kink) > 0.1001], np.r_[kink - close, kink + close])
                if abs(kink) < 15
                else z
            )
        x, density = transform.inverse(mean + sd * z), stats.norm.pdf(z)
        expected = integrate.simpson(x * density, x=z)
        variance = integrate.simpson((x - expected) ** 2 * density, x=z)
        found = mean_and_variance(transform, np.array([mean]), np.array([sd]))
        assert_allclose(np.ravel(found), [expected, variance], rtol=2e-7)


def test_the_covariances_of_lognormal_and_plain_columns():
    mean, cov = np.array([0.5, -1, 2]), np.array([[1, 0.9, -0.5], [0.9, 1.5, -0.2], [-0.5, -0.2, 2]])
    means, covs = means_and_covs([Bounds(0), BoxCox(0), None], mean, cov)
    sizes = np.exp(mean + cov.diagonal() / 2)[:2]
    assert_allclose(means, [*sizes, 2], rtol=1e-12)
    assert_allclose(covs[:2, :2], np.outer(sizes, sizes) * np.expm1(cov[:2, :2]), rtol=1e-10)
    assert_allclose(covs[2], [*(cov[2, :2] * sizes), 2], rtol=1e-10)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize(("exponent", "least"), [(2.6, 56), (2.6, 0), (1.9, 0), (-1.5, 0)])
def test_a_power_that_has_gone_flat_draws_nothing_absurd(exponent, least, sign):
    span = sorted([sign * least, sign * 100])
    transform = YeoJohnson(1 + sign * (exponent - 1), sign * 70, span)
    low, high = transform.forward(np.array(span, float))
    flat_end = transform.inverse(np.array([low, high]) + (high - low) * np.array([-0.25, 0.25]))
    assert np.abs(flat_end).max() <= 200 + 1e-9


def test_a_mean_that_overflows_is_infinite():
    assert mean_and_variance(Bounds(0), np.zeros(1), np.array([100.0])) == (np.inf, np.inf)


def test_a_value_outside_the_domain_is_named():
    with pytest.raises(ValueError, match=r"Row 11, column 'b' is 0, .* above 0"):
        forward_block(RowBlock(np.array([[1.0, 2], [-1, 0]])), {1: transform_named("log")}, ("a", "b"), 10)


@pytest.mark.parametrize("name", ["sqrt", (1, 1), (None, None), (0, "a"), (0, np.nan), (0, 1, 2), 3])
def test_what_is_no_transform(name):
    with pytest.raises(ValueError, match=r"transform|bounds"):
        transform_named(name)
