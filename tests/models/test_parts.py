"""Models that hold several parts at once, against integrals of their own density and SciPy."""

from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import gaussmix as gx

MEANS, SCALES = [[0.0, -2, 1], [1, 2, 0]], [np.eye(3) * 0.3 + 0.2, np.diag([1.0, 0.2, 0.6]) - 0.05]


def made(dof=(2.5, 9), noise=0.1, transform=None):
    box = [[-4, -5, -4], [4, 6, 4]] if noise else None
    weights, names = np.array([0.4, 0.6]) * (1 - noise), list("xyz")
    model = gx.RobustMixture(weights, MEANS, SCALES, dof, noise_weight=noise, noise_box=box, names=names)
    return gx.MixedMixture(model, transforms={"y": transform}) if transform else model


KINDS = {"t": {"noise": 0}, "noise": {"dof": None}, "both": {}, "log": {"transform": "log"}}


@pytest.mark.parametrize("probability", [0.5, 0.9, 0.99])
@pytest.mark.parametrize("kind", KINDS)
def test_an_interval_holds_its_probability_between_ends_of_one_height(kind, probability):
    model = made(**KINDS[kind]).marginal(["x", "y"])
    for x in (0.5, 3.0, 60.0):
        ends, line = model.conditional("x").interval([x], probability)[0], model.condition({"x": x})
        assert line.cdf(ends[:, 1], lower=ends[:, 0]).sum() == pytest.approx(probability, abs=1e-7)
        if kind != "log" or (probability < 0.95 and x < 1):
            assert np.ptp(line.logpdf(ends[ends > 0] if kind == "log" else ends.ravel())) < (
                0.01 if kind == "log" else 1e-6
            )


@pytest.mark.parametrize("kind", ["t", "noise", "both"])
def test_modes_are_the_highest_points(kind):
    model = made(**KINDS[kind])
    for given in ({"x": 0.4}, {"x": -3.0}, {"x": 0.4, "z": 0.5}):
        found, free = model.conditional(list(given)).mode([list(given.values())])[0], model.condition(given)
        climbs = [optimize.minimize(lambda y, m=free: -m.logpdf([y])[0], centre) for centre in free.means]
        assert_allclose(found, min(climbs, key=lambda climb: climb.fun).x, atol=1e-3)
        assert_allclose(free.modes()[0], found, atol=1e-7)
        assert_allclose(free.grad_logpdf([found]), 0, atol=1e-7)
    assert np.isfinite(model.conditional("x").mode([1e3])).all()


@pytest.mark.parametrize("kind", KINDS)
def test_the_likeliest_component_changes_at_each_boundary(kind):
    line = made(**KINDS[kind]).marginal("y")
    points = line.boundaries()
    assert len(points)
    assert (line.predict(points - 1e-8) != line.predict(points + 1e-8)).all()


def test_boundaries_lie_between_clusters_of_any_shape():
    rng = np.random.default_rng(0)
    model = gx.fit(np.r_[rng.exponential(1, 400), 14 - rng.exponential(1, 400)], 2, shape="any", seed=0).model
    assert len(model) > model.n_clusters == 2
    (point,) = model.boundaries()
    assert_allclose(model.posterior([point]), [[0.5, 0.5]], atol=1e-6)


def test_the_pole_of_a_log_t_at_0_is_no_interval():
    logs = gx.RobustMixture([1], [[0, 3]], [np.diag([1, 0.004])], 5, names=["x", "y"])
    y = gx.MixedMixture(logs, transforms={"y": "log"}).conditional("x")
    ((ends,),) = y.interval([0], 0.9)
    assert np.diff(stats.t.cdf(np.log(ends), 6, 3, np.sqrt(0.004 * 5 / 6))) == pytest.approx(0.9, abs=1e-9)


def test_a_box_under_t_components_and_noise():
    model, low, high = made(transform="log"), [-1, 0.1, -np.inf], [1.5, 6, 0.7]
    rows = model.sample(200_000, seed=0)
    assert_allclose(model.cdf(high, lower=low), ((rows > low) & (rows <= high)).all(axis=1).mean(), atol=3e-3)


def test_an_affine_map_of_a_t_is_a_t():
    line = made(noise=0)[0].affine([[1, 2, 0]], [3])
    assert_allclose(line.cdf([0.5]), stats.t(2.5, -1, np.sqrt(0.3 * 5 + 0.2 * 9)).cdf(0.5))
    with pytest.raises(ValueError, match="noise"):
        made().affine([[1, 2, 0]])
    with pytest.raises(ValueError, match="Gaussian components"):
        made(noise=0).observe([[1, 2, 0]], [1], 1)


def test_a_wild_cell_under_a_t_keeps_the_digits_of_its_tail():
    model = made(noise=0)
    tail = model.condition({"x": 0.3, "z": 1}).cdf(np.inf, lower=1e9)
    assert_allclose(model.explain([[0.3, 1e9, 1]])[:, 1], 2 * tail, rtol=1e-9)


@pytest.mark.parametrize(("low", "high"), [(0, 0.65), (2, 9), (30, np.inf)])
def test_an_interval_on_a_log_scale_is_filled_with_its_mean(low, high):
    model = made(dof=None, transform="log").marginal(["x", "y"])
    table, ends = {"x": [0.8], "low": [low], "high": [high]}, {"y": ("low", "high")}
    line, (bottom, top) = model.condition({"x": 0.8}), model.noise_box[:, 1]

    def moment(power):
        def density(y):
            noise = line.noise_weight / 11 / y
            return y**power * (line.pdf([y])[0] - noise * (not bottom < y < top))

        cuts = np.unique(np.clip([1e-9, bottom, 1, top, 3e3, 1e5], max(low, 1e-9), min(high, 1e5)))
        return sum(integrate.quad(density, *pair)[0] for pair in pairwise(cuts))

    filled, std = model.impute(table, return_std=True, intervals=ends)
    mass, mean, square = map(moment, range(3))
    assert_allclose(
        [filled["y"][0], std["y"][0] ** 2], [mean / mass, square / mass - (mean / mass) ** 2], rtol=1e-6
    )
    assert_allclose(model.pdf(table, intervals=ends), model.marginal("x").pdf([0.8]) * mass, rtol=1e-7)
    many = {name: cells * 3000 for name, cells in table.items()}
    drawn = model.impute(many, draws=1, seed=0, intervals=ends)[0]["y"]
    assert low <= drawn.min() <= drawn.max() <= high
    assert abs(drawn.mean() - filled["y"][0]) < 4 * std["y"][0] / 3000**0.5


def test_an_interval_outside_a_transforms_domain_is_refused():
    model = gx.MixedMixture(gx.Gaussian(0, 1, ["y"]), transforms={"y": "log"})
    with pytest.raises(ValueError, match="only values above 0"):
        model.logpdf({"low": [-2], "high": [-1]}, intervals={"y": ("low", "high")})
    assert model.logpdf({"low": [-2], "high": [None]}, intervals={"y": ("low", "high")}) == 0


def test_categories_alone_keep_their_noise_in_a_file(tmp_path):
    levels = {"levels": {"k": ["a", "b"]}, "probabilities": {"k": [[0.9, 0.1], [0.2, 0.8]]}}
    model = gx.MixedMixture(made(), **levels).marginal("k")
    model.save(tmp_path / "model.json")
    assert_allclose(gx.load(tmp_path / "model.json").posterior({"k": ["a"]}), [[0.675, 0.225, 0.1]])
