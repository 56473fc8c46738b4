"""A RobustMixture's verbs, against SciPy's t and integrals of its density."""

import json
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import integrate, stats

import gaussmix as gx
from gaussmix.models.model_file import from_text

SAMPLE = Path(__file__).parents[1] / "model_files" / "v2-robust.json"
MEANS, BOX = np.array([[0.0, 1, -1], [3, 0, 2]]), np.array([[-9.0, -8, -7], [10, 12, 11]])
SCALE = np.array([[2, 0.8, 0.3], [0.8, 1, -0.2], [0.3, -0.2, 1.5]])
SCALES = {"full": [SCALE, np.eye(3) + 0.5], "tied": [SCALE] * 2, "diag": [np.diag([1.0, 2, 3]), np.eye(3)]}
ROWS = np.array([[0.5, 1, 0], [4, np.nan, 1], [np.nan, np.nan, 6], [-5, 7, 3], [np.nan] * 3])


def made(dof=(3.5, 9), noise=0.1, form="full"):
    weights, box = np.array([0.4, 0.6]) * (1 - noise), BOX if noise else None
    return gx.RobustMixture(
        weights, MEANS, SCALES[form], dof, noise_weight=noise, noise_box=box, names=list("abc")
    )


@pytest.fixture(params=[{}, {"noise": 0}, {"dof": None}, {"form": "tied"}, {"form": "diag"}], ids=str)
def model(request):
    return made(**request.param)


def terms(model, row):
    """Weight times density, for each component and the noise."""
    seen = ~np.isnan(row)
    own = [
        stats.multivariate_t(mean[seen], scale[np.ix_(seen, seen)], dof).pdf(row[seen]) if seen.any() else 1
        for mean, scale, dof in zip(model.means, model.scales, model.dof, strict=True)
    ]
    return np.append(model.weights * own, model.noise_weight / (BOX[1] - BOX[0])[seen].prod())


def integral(model, row, j, power=0, upper=np.inf):
    """Of x^power times the density of cell j given the others."""

    def at(x):
        return np.where(np.arange(3) == j, x, row)

    own = integrate.quad(
        lambda x: x**power * terms(model, at(x))[:-1].sum(), -np.inf, upper, epsabs=0, epsrel=1e-9
    )[0]
    low, high = BOX[0, j], np.clip(upper, *BOX[:, j])
    noise = terms(model, at(0))[-1] * (high ** (power + 1) - low ** (power + 1)) / (power + 1)
    return (own + noise) / terms(model, at(np.nan)).sum()


def test_scores(model):
    expected = np.array([terms(model, row) for row in ROWS])
    assert_allclose(model.pdf(ROWS), expected.sum(axis=1), rtol=1e-12)
    shares = expected / expected.sum(axis=1, keepdims=True)
    assert_allclose(model.posterior(ROWS), shares[:, : 2 + (model.noise_weight > 0)], rtol=1e-10)
    assert_array_equal(model.predict(ROWS), np.array([0, 1, -1])[shares.argmax(axis=1)])
    assert_allclose(model.marginal(["c", "a"]).logpdf([[1, 4]]), model.logpdf(ROWS[1]))


@pytest.mark.parametrize("b", [0.5, 40, np.nan])
def test_conditionals_are_joint_over_marginal(model, b):
    row = np.array([1.5, b, -2])
    expected = np.log(terms(model, row).sum() / terms(model, row * [np.nan, 1, 1]).sum())
    given = model.condition({"c": -2, "b": b})
    assert_allclose(given.logpdf([1.5]), expected, rtol=1e-10)
    assert_array_equal(given.dof, model.dof + 2 - np.isnan(b))
    many, x = model.conditional(["b", "c"]), [row[1:]]
    assert_allclose(many.logpdf(x, [1.5]), expected, rtol=1e-10)
    assert_allclose(many.mean(x)[0], given.mean)
    assert_allclose(many.std(x) ** 2, given.cov)
    assert_allclose(many.quantile(x, [0, 0.1, 0.99])[0, 0], given.quantile([0, 0.1, 0.99]))
    assert_allclose(model.conditional("b").cov([b])[0], model.condition({"b": b}).cov)


@pytest.mark.parametrize("options", [{}, {"noise": 0, "form": "diag"}, {"dof": None}], ids=str)
def test_cells_against_integrals(options):
    model = made(**options)
    (filled, std), tails = model.impute(ROWS, return_std=True), model.explain(ROWS)
    mean = integral(model, ROWS[2], 0, 1)
    assert_allclose(
        [filled[2, 0], std[2, 0] ** 2], [mean, integral(model, ROWS[2], 0, 2) - mean**2], rtol=1e-7
    )
    below = integral(model, ROWS[1], 0, upper=4)
    assert_allclose(tails[1, 0], 2 * min(below, 1 - below), rtol=1e-7)
    assert_array_equal(np.isnan(tails), np.isnan(ROWS))
    assert_array_equal(std > 0, np.isnan(ROWS))
    quantile = model.condition({"c": 6}).marginal("a").quantile(0.2)
    assert_allclose(integral(model, ROWS[2], 0, upper=quantile), 0.2, rtol=1e-7)


@pytest.mark.parametrize("dof", [0.5, 1, 2, 7, 200])
def test_one_t_far_into_its_tails(dof):
    model, truth = gx.RobustMixture([1], [3], [4], dof), stats.t(dof, 3, 2)
    levels, x = np.array([0, 1e-12, 0.3, 0.5, 1 - 1e-9, 1]), np.array([-999, 3.5, 50])
    assert_allclose(model.quantile(levels), truth.ppf(levels), rtol=1e-9)
    assert_allclose(model.cdf(np.inf, lower=x), truth.sf(x), rtol=1e-12)
    assert_allclose(model.explain(x), 2 * truth.sf(3 + abs(x - 3)), rtol=1e-12)
    assert_allclose(model.impute([np.nan], return_std=True)[1].item(), truth.std() if dof > 2 else np.inf)


def test_quantiles_invert_the_cdf(model):
    line, levels = model.marginal("b"), np.array([1e-14, 1e-4, 0.03, 0.5, 0.9, 1 - 1e-6])
    assert_allclose(line.cdf(line.quantile(levels)), levels, rtol=1e-9)


def test_draws_follow_the_model(model):
    rows, labels = model.sample(20_000, seed=0, return_labels=True)
    assert_allclose(np.mean(labels == -1), model.noise_weight, atol=0.01)
    # Cells given the others are uniform in probability only if the joint distribution is right.
    assert stats.kstest(model.explain(rows[:4000])[:, 1], "uniform").pvalue > 1e-3
    (drawn,) = model.impute(np.tile([np.nan, 6, np.nan], (8000, 1)), draws=1, seed=0)
    assert (drawn[:, 1] == 6).all()
    assert stats.kstest(drawn[:, 2], model.condition({"b": 6}).marginal("c").cdf).pvalue > 1e-3
    assert stats.kstest(model.explain(drawn[:4000])[:, 0], "uniform").pvalue > 1e-3


def test_files_and_pickles_give_the_same_scores(model, tmp_path):
    for own in (model, model.condition({"a": 1e4})):
        own.save(tmp_path / "model.json")
        rows = ROWS[:, -len(own.names) :]
        for loaded in (gx.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(own))):
            assert_array_equal(loaded.logpdf(rows), own.logpdf(rows))
            assert loaded.summary() == own.summary()


def test_the_sample_file_opens():
    assert_allclose(gx.load(SAMPLE).pdf(ROWS), [terms(made(), row).sum() for row in ROWS], rtol=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"dof": [3, 0]}, "positive"),
        ({"dof": [3]}, "shape"),
        ({"dof": None, "noise": None}, "neither"),
        ({"noise": {"centre": [0] * 3, "widths": [1, 0, 1], "log_odds": 0}}, "width of 0"),
        ({"skew": 1}, "unknown key"),
    ],
)
def test_bad_files(change, message):
    with pytest.raises(ValueError, match=message):
        from_text(json.dumps(json.loads(SAMPLE.read_text()) | change), "model.json")


def test_bad_input():
    with pytest.raises(ValueError, match="infinite"):
        made().predict([[0, np.inf, 0]])
    with pytest.raises(ValueError, match="both or neither"):
        gx.RobustMixture([0.9], [0], [1], noise_weight=0.1)
    with pytest.raises(ValueError, match="error_cov does not go with tails"):
        made().logpdf([[0, 0, 0]], error_cov=[[1, 1, 1]])
    assert made().predict([[0, 1e200, 0]]).tolist() == [-1]
