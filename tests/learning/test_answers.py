"""Against the law that the rows were drawn from, and against the rules of probability."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gaussmix as gx


def test_probabilities_of_discrete_cells_add_up_to_one(learned):
    cells = itertools.product(["city", "farm", "town"], range(40), [False, True])
    grid = pd.DataFrame(cells, columns=["place", "visits", "member"])
    for model in (learned, learned.condition({"size": 1.0, "debt": 0})):
        assert model.marginal(list(grid)).pdf(grid).sum() == pytest.approx(1, abs=1e-4)


def test_a_spike_and_its_density_add_up_to_one(learned):
    debt, x = learned.marginal("debt"), np.geomspace(1e-6, 500, 1500)
    (spike,) = debt.pdf([0.0])
    assert spike == pytest.approx(0.4, abs=0.06)
    assert spike + np.trapezoid(debt.pdf(x), x) == pytest.approx(1, abs=3e-3)


def test_a_rounded_column_has_a_density_and_many_levels_have_probabilities():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.gamma(2, size=600).round(1), "c": (rng.zipf(1.2, 600) % 90).astype(str)})
    model = gx.learn(table, effort=0.1)
    assert len(model.levels["c"]) > 64
    assert 0.1 * model.marginal("x").pdf(np.arange(400) / 10).sum() == pytest.approx(1, abs=1e-4)
    assert model.marginal("c").pdf({"c": model.levels["c"]}).sum() == pytest.approx(1, abs=1e-4)
    assert set(model.sample(500, seed=0).c) <= set(table.c)


def test_the_density_is_near_the_true_one(learned, shop):
    new = shop(500, seed=1)
    true = stats.norm.logpdf(new.spend, 2 * new["size"] + 3 * (new.place == "city"), 0.5)
    found = learned.marginal(["place", "size", "spend"]).conditional(["place", "size"]).logpdf(new, new)
    assert -0.02 < (true - found).mean() < 0.1


def test_quantiles_and_moments_follow_the_law(learned, shop):
    new = shop(1000, seed=1)
    spend = learned.marginal(["place", "size", "spend"]).conditional(["place", "size"])
    centre = (2 * new["size"] + 3 * (new.place == "city")).to_numpy()
    low, middle, high = spend.quantile(new, [0.05, 0.5, 0.95])[:, 0].T
    assert 0.87 < ((low <= new.spend) & (new.spend <= high)).mean() < 0.94
    assert np.abs(middle - centre).mean() < 0.1
    assert np.abs(spend.mean(new)[:, 0] - centre).mean() < 0.1
    assert np.median(spend.std(new)) == pytest.approx(0.5, abs=0.07)


def test_quantiles_invert_the_tails_that_explain_gives(learned, shop):
    new = shop(20, seed=2)
    spend = learned.conditional([name for name in new if name != "spend"])
    new["spend"] = spend.quantile(new, [0.02])[:, 0, 0]
    np.testing.assert_allclose(learned.explain(new).spend, 0.04, atol=1e-4)


def test_probabilities_of_levels_follow_bayes_rule(learned):
    found = learned.conditional("member").probabilities({"member": [True, None]}, "place")
    joint = np.array([0.5 * 0.2, 0.2 * 0.9, 0.3 * 0.2])
    np.testing.assert_allclose(found, [joint / joint.sum(), [0.5, 0.2, 0.3]], atol=0.07)
    np.testing.assert_allclose(found.sum(axis=1), 1)


def test_a_gap_is_the_same_as_a_column_left_out(learned, shop):
    new = shop(40, seed=3)
    gappy, rest = new.assign(spend=np.nan), learned.marginal([name for name in new if name != "spend"])
    # One complete row keeps the gaps from being shared by all, which takes another route.
    both = pd.concat([gappy, new[:1]], ignore_index=True)
    np.testing.assert_allclose(learned.logpdf(both)[:-1], rest.logpdf(new), atol=1e-6)
    np.testing.assert_allclose(learned.impute(both).spend[:-1], learned.impute(gappy).spend, atol=1e-8)


def test_explain_names_the_odd_cell_and_no_score_is_absurd(learned, shop):
    new = shop(5, seed=4)
    new.loc[0, "spend"], new.loc[1, "visits"], new.loc[2, "place"], new.loc[3, "debt"] = 1e9, -1, "moon", 1e4
    assert learned.explain(new).idxmin(axis=1)[:4].tolist() == ["spend", "visits", "place", "debt"]
    scores = learned.logpdf(new)
    assert (scores[:4] < scores[4] - 5).all()
    assert scores.min() > -100


def test_draws_are_valid_and_like_the_table(learned):
    drawn = learned.sample(4000, seed=0)
    assert drawn.equals(learned.sample(4000, seed=0))
    assert min(drawn.visits.min(), drawn.debt.min()) == 0
    assert (drawn.debt == 0).mean() == pytest.approx(0.4, abs=0.05)
    assert drawn.member[drawn.place == "farm"].mean() == pytest.approx(0.9, abs=0.08)
    noise = drawn.spend - 2 * drawn["size"] - 3 * (drawn.place == "city")
    assert noise.std() == pytest.approx(0.5, abs=0.1)
    city = learned.condition({"place": "city", "size": 1}).sample(1000, seed=0)
    assert city.spend.mean() == pytest.approx(5, abs=0.2)


def test_imputing_from_a_table_with_gaps(shop):
    whole = shop(600)
    gaps = np.random.default_rng(0).random(whole.shape) < 0.15
    table = whole.mask(gaps)
    model = gx.learn(table, effort=0.3)
    # Given its causes, spend has a mean absolute error of 0.40, and two draws differ by 0.56.
    told = gaps[:, 2] & ~gaps[:, :2].any(axis=1)
    for filled, error in ((model.impute(table), 0.52), (model.impute(table, draws=1, seed=0)[0], 0.8)):
        assert filled.mask(gaps).equals(table)
        assert filled.notna().all(axis=None)
        assert (filled.visits == filled.visits.round().abs()).all()
        assert (filled.spend - whole.spend)[told].abs().mean() < error


def test_exact_sums_and_products_are_kept():
    rng = np.random.default_rng(0)
    a, b, (price, mass) = rng.poisson(3, 400), rng.geometric(0.1, 400), rng.lognormal(size=(2, 400))
    table = pd.DataFrame({"all": a + b, "a": a, "b": b, "price": price, "mass": mass, "cost": price * mass})
    model = gx.learn(table, effort=0.2)
    drawn = model.sample(500, seed=0)
    assert (drawn["all"] == drawn.a + drawn.b).mean() > 0.99
    np.testing.assert_allclose(drawn.cost, drawn.price * drawn.mass, rtol=0.3)
    assert np.median(np.abs(drawn.cost / drawn.price / drawn.mass - 1)) < 1e-3
    filled = model.impute(table.assign(a=np.nan, mass=np.nan))
    assert (filled.a == a).all()
    np.testing.assert_allclose(filled.mass, mass, rtol=0.01)


def test_units_change_nothing(shop):
    table = shop(200)[["size", "spend"]]
    one, other = gx.learn(table, effort=0.1), gx.learn(table * 2.0**-40, effort=0.1)
    np.testing.assert_allclose(other.logpdf(table * 2.0**-40), one.logpdf(table) + 80 * np.log(2), atol=1e-6)


def test_weights_shift_the_model_and_counts_repeat_rows():
    x = np.random.default_rng(0).normal(size=1000)
    tilted = gx.learn({"x": x, "w": np.exp(x / 2)}, sample_weight="w", effort=0.1)
    assert tilted.sample(4000, seed=0)["x"].mean() == pytest.approx(0.5, abs=0.12)
    cells = {"a": ["u", "u", "v", "v", "w"], "b": ["x", "y", "x", "y", "y"]}
    counted = gx.learn(cells, sample_weight=[500, 20, 180, 300, 0], effort=0.1)
    assert counted.levels["a"] == ("u", "v")
    np.testing.assert_allclose(counted.pdf(cells), [0.5, 0.02, 0.18, 0.3, 0], atol=0.01)


def test_one_wild_row_does_not_spoil_the_others():
    a, b = np.random.default_rng(0).normal(size=(2, 300))
    model = gx.learn(np.column_stack([np.r_[a, 1e12], np.r_[b, -1e9]]), effort=0.2)
    true = stats.norm.logpdf(a) + stats.norm.logpdf(b)
    assert np.median(model.logpdf(np.column_stack([a, b])) - true) == pytest.approx(0, abs=0.3)
    assert np.median(np.abs(model.sample(500, seed=0))) == pytest.approx(0.67, abs=0.12)
