"""Odd rows, gaps that are missing at random, the coverage of intervals, and what a model holds of single rows."""

import json
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import gaussmix as gx


@pytest.fixture(scope="module")
def people():
    """Rows 0 to 5 have a weight ten times too large, and row 6 one that is ordinary but not for its height."""
    rng = np.random.default_rng(0)
    height = rng.normal(170, 9, 600)
    table = pd.DataFrame({"height": height, "weight": 0.8 * height - 65 + rng.normal(0, 1.5, 600)})
    table["pay"], table["town"] = rng.lognormal(10, 0.4, 600).round(2), rng.choice(["Ayr", "Bude"], 600)
    table.loc[:5, "weight"] *= 10
    table.loc[6, ["height", "weight"]] = 185, 60
    return table, gx.learn(table, effort=0.2)


def test_slips_in_the_learned_rows_are_found(people):
    table, model = people
    assert set(np.argsort(-model.outlier_score(table))[:7]) == set(np.argsort(model.logpdf(table))[:7])
    assert set(np.argsort(-model.outlier_score(table))[:7]) == set(range(7))
    tails = model.explain(table[:7])
    assert (tails.weight < 1e-5).all()
    assert (tails.drop(columns="weight")[:6] > 1e-3).all(axis=None)


def test_wild_cells_move_neither_fills_nor_draws(people):
    table, model = people
    assert model.impute(table[7:].assign(weight=np.nan)).weight.mean() == pytest.approx(71, abs=0.7)
    assert model.impute(table[:6].assign(height=np.nan)).height.between(160, 180).all()
    assert model.sample(5000, seed=0).weight.max() < 120


def test_a_rare_level_may_have_values_of_its_own():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"kind": ["whale"] * 7 + ["seal", "otter"] * 200, "length": rng.normal(2, 0.2, 407)})
    table.loc[:6, "length"] += 20
    filled = gx.learn(table, effort=0.1).impute({"kind": ["whale"], "length": [np.nan]})
    assert filled["length"][0] == pytest.approx(22, abs=3)


def test_outlier_scores_compare_rows_with_different_gaps(learned, shop):
    new = shop(1500, seed=1)
    whole = learned.outlier_score(new)
    assert abs(np.median(whole)) < 0.2
    assert (whole > 2).mean() < 0.02
    for lacking in ["spend"], ["size", "spend"], ["place", "debt"], ["visits", "member", "size"]:
        scores = learned.outlier_score(new.assign(**dict.fromkeys(lacking)))
        assert 0.01 < (scores > np.quantile(whole, 0.95)).mean() < 0.1
        assert abs(np.median(scores)) < 0.3
    odd = pd.concat([new[:1].assign(spend=30, debt=None), new[:1].assign(place="moon")])
    assert (learned.outlier_score(odd) > np.quantile(whole, 0.99)).all()


def test_outlier_scores_have_no_units(shop):
    table = shop(300)[["debt", "spend"]]
    one, other = (gx.learn(own, effort=0.1).outlier_score(own) for own in (table * 2.0**20, table * 2.0**-30))
    assert np.corrcoef(one, other)[0, 1] > 0.98


def test_fills_follow_the_trend_and_draws_carry_the_doubt():
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 400)
    table = pd.DataFrame({"x": x, "y": np.where(x < 0.5, np.nan, x + 0.5 * rng.normal(size=400))})
    line, cov = np.polyfit(*table.dropna().to_numpy().T, 1, cov=True)
    model, at = gx.learn(table), np.array([x.mean(), 1])
    assert model.impute(table).y.mean() == pytest.approx(line @ at, abs=0.05)
    columns = [done.y for done in model.impute(table, draws=30, seed=0)]
    pooled = gx.pool([y.mean() for y in columns], [y.sem() ** 2 for y in columns])
    assert pooled.estimate == pytest.approx(line @ at, abs=0.06)
    assert pooled.stderr == pytest.approx(np.sqrt(at @ cov @ at + x.var() / 400), rel=0.35)


def test_a_level_that_is_seldom_seen_is_drawn_as_often_as_it_occurs():
    rng = np.random.default_rng(0)
    x = rng.normal(size=1500)
    ill = rng.random(1500) < expit(1.5 * x - 2)
    table = pd.DataFrame(
        {"x": x, "ill": pd.Series(np.where(ill, "y", "n")).mask(rng.random(1500) < expit(2 * x))}
    )
    drawn = gx.learn(table, effort=0.2).impute(table, draws=10, seed=0)
    assert (table.ill.dropna() == "y").mean() < 0.5 * ill.mean()
    assert np.mean([done.ill == "y" for done in drawn]) == pytest.approx(ill.mean(), abs=0.04)


def test_a_model_of_few_complete_rows_leaves_doubt_too():
    rows = np.random.default_rng(0).normal(size=(30, 2))
    drawn = gx.learn(rows).impute(np.c_[np.zeros(900), np.full(900, np.nan)], draws=30, seed=0)
    assert 0.1 < np.std([done[:, 1].mean() for done in drawn]) < 0.3


def test_repeated_rows_count_as_one_with_their_weight():
    rows = np.random.default_rng(0).normal(size=(1200, 3)) @ np.triu(np.ones((3, 3)))
    model = gx.learn(rows[:200].repeat(5, axis=0), effort=0.2)
    low, high = model.conditional([0, 1]).quantile(rows[200:, :2], [0.05, 0.95])[:, 0].T
    assert 0.85 < ((low < rows[200:, 2]) & (rows[200:, 2] < high)).mean() < 0.95


def test_inputs_beyond_the_learned_range_widen_the_interval(people):
    weight = people[1].marginal(["height", "weight"]).conditional("height")
    widths = np.diff(weight.quantile([170, 260, -999, 1e9], [0.05, 0.95])[:, 0]).ravel()
    assert (widths[1:] > 3 * widths[0]).all()


def test_a_file_holds_no_extreme_and_no_component_of_few_rows(people, tmp_path):
    table, model = people
    model.save(path := tmp_path / "model.json")
    knots = np.concatenate([m.view.scales[2].x for m in model._scope.ensemble.members])
    assert not np.isclose(knots[:, None], [table.pay.min(), table.pay.max()], rtol=1e-9).any()
    assert not re.search(rf"{table.pay.min()}\b|{table.pay.max()}\b", path.read_text())
    assert min(member.weights.min() for member in gx.load(path)._scope.ensemble.members) * 600 > 4.9


def test_a_marginal_holds_nothing_of_the_other_columns(people, tmp_path):
    table, model = people
    (part := model.marginal(["weight", "height"])).save(path := tmp_path / "part.json")
    for held in path.read_bytes(), pickle.dumps(part):
        assert not re.search(rb"\b(Bude|town|pay)\b", held)
    assert len(json.loads(path.read_text())["columns"]) == 2
    asked = table[7:40].assign(weight=np.nan, pay=np.nan, town=None)
    np.testing.assert_allclose(gx.load(path).impute(asked).weight, model.impute(asked).weight)


def test_explain_with_gaps_agrees_with_each_cell_hidden_in_turn(learned, shop):
    new = shop(30, seed=5).mask(np.random.default_rng(0).random((30, 6)) < 0.3)
    tails, scope = learned.explain(new).to_numpy(float), learned._scope
    rows = scope.match(new).rows
    for j in range(6):
        seen = ~np.isnan(rows[:, j])
        hidden = np.where(np.arange(6) == j, np.nan, rows[seen])
        expected = scope.ensemble.forecasts(hidden, [j], 1e-5)[j].tails(rows[seen, j])
        np.testing.assert_allclose(tails[seen, j], expected, atol=1e-6)
        assert np.isnan(tails[~seen, j]).all()


def test_draws_keep_the_spread_of_a_column_that_is_mostly_gaps():
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=["x", "y"])
    table.loc[30:, "y"] = np.nan
    drawn = gx.learn(table, effort=0.1).impute(table, draws=20, seed=0)
    assert np.mean([done.y.std() for done in drawn]) == pytest.approx(table.y.std(), rel=0.12)


def test_rows_of_levels_that_a_join_repeats_count_once():
    answers = np.random.default_rng(0).choice(list("abc"), (150, 12))
    assert gx.learn(answers.repeat(4, axis=0), effort=0.1)._scope.ensemble.n_rows == 150


def test_a_common_pattern_is_no_set_of_copies():
    rows = np.random.default_rng(0).lognormal(size=(600, 4))
    rows[:45] = 0
    drawn = gx.learn(rows, effort=0.1).sample(4000, seed=0)
    assert (drawn == 0).all(axis=1).mean() == pytest.approx(0.075, abs=0.015)
