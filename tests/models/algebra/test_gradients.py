"""``grad_logpdf`` against mpmath's derivatives of densities written out in full, and closed forms."""

import tracemalloc

import mpmath as mp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gaussmix as gx
from gaussmix.models.transforms import Bounds, BoxCox, YeoJohnson

RNG = np.random.default_rng(0)
WEIGHTS, MEANS, LOADINGS = np.array([0.3, 0.7]), RNG.normal(size=(2, 3)), RNG.normal(size=(2, 3, 2))
NOISE = RNG.uniform(0.2, 1, (2, 3))
DIAGONALS = NOISE[..., None] * np.eye(3)
COVS = LOADINGS @ LOADINGS.mT + DIAGONALS
ROWS = np.array([[0.3, -1, 2], [np.nan, 1.5, -0.4], [np.nan, 3, np.nan], [np.nan] * 3])
BOX = {"noise_weight": 0.2, "noise_box": [[-4, -5, -6], [4, 5, 6]]}
MODELS = {
    "full": gx.Mixture(WEIGHTS, MEANS, COVS, list("abc")),
    "tied": gx.Mixture(WEIGHTS, MEANS, COVS[[0, 0]]),
    "diagonal": gx.Mixture(WEIGHTS, MEANS, DIAGONALS),
    "low rank": gx.Mixture.from_loadings(WEIGHTS, MEANS, LOADINGS, NOISE),
    "t": gx.RobustMixture(WEIGHTS, MEANS, COVS, [3, 8]),
    "diagonal t": gx.RobustMixture(WEIGHTS, MEANS, DIAGONALS, [3, 8]),
    "noise": gx.RobustMixture(0.8 * WEIGHTS, MEANS, COVS, **BOX),
    "t and noise": gx.RobustMixture(0.8 * WEIGHTS, MEANS, COVS[[0, 0]], [3, 8], **BOX),
}


def log_density(model, seen, *cells):
    total, p = mp.mpf(0), len(seen)
    if share := getattr(model, "noise_weight", 0):
        total += share / np.diff(model.noise_box, axis=0)[0, seen].prod()
    scales, dofs = getattr(model, "scales", model.covs), getattr(model, "dof", [np.inf] * 2)
    for weight, mean, scale, dof in zip(model.weights, model.means, scales, dofs, strict=True):
        matrix, apart = mp.matrix(scale[np.ix_(seen, seen)]), mp.matrix(cells) - mp.matrix(mean[seen])
        squared, height = (apart.T * mp.lu_solve(matrix, apart))[0], weight / mp.sqrt(mp.det(matrix))
        if dof == np.inf:
            total += height * mp.exp(-squared / 2) / (2 * mp.pi) ** (p / 2)
        else:
            height *= mp.gamma((dof + p) / 2) / mp.gamma(dof / 2) / (dof * mp.pi) ** (p / 2)
            total += height * (1 + squared / dof) ** (-(dof + p) / 2)
    return mp.log(total)


@pytest.mark.parametrize("name", MODELS)
def test_against_mpmath(name):
    model, expected = MODELS[name], np.full(ROWS.shape, np.nan)
    for row, slopes in zip(ROWS, expected, strict=True):
        seen = np.flatnonzero(~np.isnan(row))
        for j, order in zip(seen, np.eye(len(seen), dtype=int).tolist(), strict=True):
            slopes[j] = mp.diff(lambda *x, seen=seen: log_density(model, seen, *x), row[seen].tolist(), order)
    assert_allclose(model.grad_logpdf(ROWS), expected, rtol=1e-11)
    # Many blocks, with gaps and without.
    assert_allclose(model.grad_logpdf(ROWS.repeat(6000, axis=0))[5999::6000], expected, rtol=1e-11)
    assert_allclose(
        model.conditional([1]).grad_logpdf(ROWS[:, [1]], ROWS[:, ::2]), expected[:, ::2], rtol=1e-11
    )


@pytest.mark.parametrize("size", [1e8, 1e70, 1e200, 1e305])
def test_far_rows(size):
    ray = np.array([1, -2, 0.5])
    pulls = np.linalg.solve(COVS, ray)
    for name in ("full", "low rank"):
        assert_allclose(MODELS[name].grad_logpdf(size * ray), -size * pulls[(pulls @ ray).argmin()], 1e-6)
    # The heaviest tail takes the row, and falls as a power of its distance.
    assert_allclose(MODELS["t"].grad_logpdf(size * ray), -6 * pulls[0] / (pulls[0] @ ray) / size, 1e-6)
    assert not MODELS["noise"].grad_logpdf(size * ray).any()


def test_an_offset_and_odd_units_cost_no_digits():
    units = np.array([2.0**-300, 1, 2.0**300])
    model = gx.Gaussian([0, 2.0**40, 0], COVS[0] * np.outer(units, units))
    found = model.grad_logpdf(model.mean + units * [1, 2, 3])
    assert_allclose(found * units, -np.linalg.solve(COVS[0], [1, 2, 3]), rtol=1e-12)


@pytest.mark.parametrize(
    "transform",
    [
        Bounds(0),
        Bounds(-1, 9),
        Bounds(high=9),
        *(BoxCox(power, 2, (1, 4)) for power in (-0.7, 0, 1.5)),
        *(YeoJohnson(power, 1, (-2, 4)) for power in (-0.7, 0.5, 2.5)),
    ],
    ids=str,
)
def test_transforms_and_levels(transform):
    levels = {"levels": {"job": ["x", "y"]}, "probabilities": {"job": [[0.9, 0.1], [0.2, 0.8]]}}
    model = gx.MixedMixture(MODELS["full"], transforms={"a": transform}, names=["job", *"abc"], **levels)
    a = np.array([-3, -0.5, 0.4, 2.5, 6])
    a = a[~transform.outside(a)]
    table = pd.DataFrame({"c": np.nan, "b": 1.0, "job": "y", "a": a})
    found = model.grad_logpdf(table)
    assert list(found) == ["c", "b", "a"]
    assert found["c"].isna().all()
    for name in "ab":
        logs = [model.logpdf(table.assign(**{name: table[name] + h})) for h in (-2e-4, -1e-4, 1e-4, 2e-4)]
        assert_allclose(found[name], np.dot([1, -8, 8, -1], logs) / 12e-4, rtol=1e-7, atol=1e-9)
    assert_array_equal(model.conditional("b").grad_logpdf(table, table), found[["a", "c"]])


def test_a_lognormal():
    model, x = gx.MixedMixture(gx.Gaussian(1, 4), transforms={0: "log"}), np.array([1e-200, 0.5, 1e200])
    assert_allclose(model.grad_logpdf(x), -(1 + (np.log(x) - 1) / 4) / x, rtol=1e-12)


def test_memory_does_not_grow_with_the_components():
    model, rows = (
        gx.Mixture(np.full(100, 0.01), RNG.normal(size=(100, 8)), [np.eye(8)] * 100),
        np.ones((5000, 8)),
    )
    tracemalloc.start()
    model.grad_logpdf(rows)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * rows.nbytes


def test_refusals():
    rows = np.zeros((50_000, 3))
    rows[-1, 1] = np.inf
    with pytest.raises(ValueError, match="Row 49999, column 'b' is infinite"):
        MODELS["full"].grad_logpdf(rows)
    with pytest.raises(ValueError, match="level has no gradient"):
        gx.MixedMixture([1], levels={"a": [0, 1]}, probabilities={"a": [[0.5, 0.5]]}).grad_logpdf([0])
    learned = gx.learn(RNG.normal(size=(20, 2)), effort=0.01)
    for call in (lambda: learned.grad_logpdf([0, 0]), lambda: learned.conditional(0).grad_logpdf([0], [0])):
        with pytest.raises(ValueError, match="no gradient"):
            call()
    assert MODELS["full"].grad_logpdf(rows[:0]).shape == (0, 3)
