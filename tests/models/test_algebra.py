"""Densities and the rest of the algebra, against closed forms, mpmath and SciPy."""

import pickle

import mpmath
import numpy as np
import pytest
from making import direct_logpdf, random_mixture
from numpy.testing import assert_allclose
from scipy import stats

import gaussmix as gx


def test_a_tiny_variance_is_no_singularity():
    assert_allclose(gx.Gaussian([0, 0], np.diag([1, 1e-10])).logpdf([1, 1e-5]), 8.675048398560882, rtol=1e-15)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda: gx.Gaussian([0, 0], [[2, 9], [0.5, 1]]), "not symmetric"),
        (lambda: gx.Gaussian([0, 0], np.eye(2)).logpdf(np.ones((3, 1))), r"\(3, 1\).*\(n, 2\)"),
        (lambda: gx.Gaussian([0, 0, 0], [[1, 0, 1], [0, 1, 1], [1, 1, 2]], ["a", "b", "sum"]), "'sum'.*Drop"),
        (lambda: gx.Gaussian.from_cholesky([0, 0], [[1, 1], [0, 1]]), "lower-triangular"),
        (lambda: gx.Gaussian([0, np.nan], np.eye(2)), "mean"),
        (lambda: gx.Mixture([0.5, 0.6], [0, 1], [1, 1]), "add up to 1.1"),
        (lambda: gx.Gaussian([0, 0], np.eye(2)).quantile(0.5), "marginal"),
        (lambda: gx.Gaussian(0, 1).quantile(95), "0.95"),
        (lambda: gx.Gaussian([0, 0], np.eye(2)).condition({0: 1, 1: 1}), "Every column"),
        (lambda: gx.Gaussian([0, 0], np.eye(2)).affine([[1, 1], [2, 2]]), "(?i)rank|linear"),
        (lambda: gx.Gaussian(0, 1).sample(10**14), "memory"),
    ],
)
def test_refusals(action, message):
    with pytest.raises(ValueError, match=message):
        action()


def test_asymmetry_from_rounding_is_accepted():
    cov = gx.Gaussian([0, 0], [[2, 0.5], [0.5 + 1e-15, 1]]).cov
    assert cov[0, 1] == cov[1, 0]


def test_a_model_is_immutable_and_pickles():
    model = random_mixture(3, 2)
    with pytest.raises(ValueError, match="read-only"):
        model.means[0, 0] = 1
    with pytest.raises(AttributeError, match="immutable"):
        model.weights = [1, 0, 0]
    assert pickle.loads(pickle.dumps(model)).logpdf([1, 2]) == model.logpdf([1, 2])


def test_density_moments_and_draws():
    model = random_mixture(3, 4)
    rows, labels = model.sample(200_000, seed=0, return_labels=True)
    assert_allclose(model.logpdf(rows[:50]), direct_logpdf(model, rows[:50]), rtol=1e-12)
    assert_allclose(rows.mean(axis=0), model.mean, atol=0.03)
    assert_allclose(np.cov(rows.T), model.cov, atol=0.1)
    assert_allclose(np.bincount(labels[:20_000]) / 20_000, model.weights, atol=0.015)


def test_close_models_give_close_draws():
    draws = [gx.Gaussian([0, 0], [[1, tilt], [tilt, 1]]).sample(100, seed=0) for tilt in (0, 1e-9, -1e-9)]
    assert np.ptp(draws, axis=0).max() < 1e-8


def test_the_95_percent_region_holds_95_percent():
    model = random_mixture(1, 2)[0]
    inside = model.mahalanobis(model.sample(100_000, seed=0)) ** 2 < stats.chi2.ppf(0.95, 2)
    assert inside.mean() == pytest.approx(0.95, abs=0.003)


def test_affine_maps():
    model, A = random_mixture(3, 4), np.random.default_rng(0).normal(size=(2, 4))
    mapped = model.affine(A, [1, 2])
    assert_allclose(mapped.means, model.means @ A.T + [1, 2])
    assert_allclose(mapped.covs, A @ model.covs @ A.T)


def test_observing_is_bayes_rule():
    model, rng = random_mixture(3, 3, separation=1), np.random.default_rng(0)
    H, y, noise, rows = rng.normal(size=(2, 3)), [0.5, -1], [[0.5, 0.1], [0.1, 0.3]], model.sample(6, seed=0)
    joint = model.logpdf(rows) + stats.multivariate_normal.logpdf(rows @ H.T, y, noise)
    evidence = gx.Mixture(model.weights, model.means @ H.T, H @ model.covs @ H.T + noise).logpdf(y)
    assert_allclose(model.observe(H, y, noise).logpdf(rows), joint - evidence, rtol=1e-11)


def test_products_entropy_and_divergence():
    p, q = random_mixture(2, 3, separation=1)
    product, log_scale = p.product(q)
    rows, apart, precision = p.sample(5, seed=0), p.mean - q.mean, np.linalg.inv(q.cov)
    assert_allclose(product.logpdf(rows) + log_scale, p.logpdf(rows) + q.logpdf(rows))
    assert_allclose(p.entropy(), stats.multivariate_normal(p.mean, p.cov).entropy())
    ratio = precision @ p.cov
    assert_allclose(
        p.kl(q), (ratio.trace() - 3 - np.linalg.slogdet(ratio)[1] + apart @ precision @ apart) / 2
    )
    alone = gx.Mixture([1], [p.mean], [p.cov])
    for (value, error), exact in (
        (alone.estimate_kl(q, seed=0), p.kl(q)),
        (alone.estimate_entropy(seed=0), p.entropy()),
    ):
        assert abs(value - exact) < 3 * error < 0.1


@pytest.mark.parametrize("level", [1e-300, 1e-15, 0.01, 0.3, 0.5, 1 - 1e-6, 1 - 2**-50])
def test_quantiles_far_into_both_tails(level):
    weights, means, sds = [0.25, 0.5, 0.25], [-3, 0, 40], [0.1, 1, 5]
    x = float(gx.Mixture(weights, means, np.square(sds)).quantile(level))
    with mpmath.workdps(50):
        below = sum(w * mpmath.ncdf(x, m, s) for w, m, s in zip(weights, means, sds, strict=True))
        ratio = below / level if level <= 0.5 else (1 - below) / (1 - level)
    assert float(ratio) == pytest.approx(1, rel=1e-11)


def test_modes_and_boundaries_on_a_line():
    model = gx.Mixture([0.5, 0.3, 0.2], [0, 1, 6], [1, 1, 0.25])
    grid = np.linspace(-3, 9, 120_001)
    density, labels = model.pdf(grid), model.predict(grid)
    peaks = grid[1:-1][(density[1:-1] > density[:-2]) & (density[1:-1] > density[2:])]
    assert_allclose(model.modes()[:, 0], peaks, atol=1e-4)
    changes = grid[1:][labels[1:] != labels[:-1]]
    assert_allclose(model.boundaries(), changes[changes < 6], atol=1e-4)


def test_a_lattice_of_ridges_has_a_mode_at_each_crossing():
    places, along = np.arange(-10.0, 11), [400, 0.01]
    means = np.r_[np.c_[0 * places, places], np.c_[places, 0 * places]]
    modes = gx.Mixture([1 / 42] * 42, means, [along] * 21 + [along[::-1]] * 21).modes()
    assert len(modes) == len(np.unique(modes.round(), axis=0)) == 21**2


def test_a_path_is_no_table():
    with pytest.raises(ValueError, match=r"a path or one value.*gaussmix predict"):
        gx.Gaussian([0, 0], np.eye(2)).logpdf("rows.csv")


def test_a_mode_where_no_component_is():
    crossing = gx.Mixture([0.5, 0.5], [[1, 0], [0, 1]], [np.diag([1, 0.02]), np.diag([0.02, 1])])
    modes = crossing.modes()
    assert len(modes) == 3
    assert np.abs(modes[0]).max() < 0.05
