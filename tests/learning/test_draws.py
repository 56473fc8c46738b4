"""Drawn rows have the table's gaps, values and relations, and the model's file is small."""

import gzip
import json

import numpy as np
import pandas as pd
import pytest

import gaussmix as gx

QUICK = {"effort": 0.05}
pytestmark = pytest.mark.filterwarnings("ignore::gaussmix.InputWarning")


@pytest.mark.parametrize("n", [150, 1500])
def test_gaps_codes_few_values_and_ticks_are_drawn_as_the_table_has_them(n):
    rng = np.random.default_rng(0)
    x = rng.normal(size=n)
    table = pd.DataFrame({"x": x, "y": np.where(x > 0.5, np.nan, x + rng.normal(size=n))})
    table["fee"], table["smokes"] = rng.choice([0, 4.99, 9.99], n), np.where(rng.random(n) < 0.2, "Yes", None)
    table["age"] = np.where(rng.random(n) < 0.1, -999, rng.integers(20, 70, n))
    model = gx.learn(table, **QUICK)
    drawn = model.sample(3000, seed=0)
    assert (drawn.y.isna() == (drawn.x > 0.5)).mean() > 0.97
    assert set(drawn.fee) == set(model.condition({"x": 0}).sample(300, seed=0).fee) == {0, 4.99, 9.99}
    assert (drawn.smokes == "Yes").mean() == pytest.approx((table.smokes == "Yes").mean(), abs=0.04)
    assert (drawn.age == -999).mean() == pytest.approx((table.age == -999).mean(), abs=0.03)
    assert model.kinds["smokes"] == "boolean"
    assert model.impute(table).smokes.equals(table.smokes)
    complete = model.sample(1000, seed=0, gaps=False)
    assert complete.y.notna().all()
    assert complete.y[complete.x > 0.5].mean() > 0.5


@pytest.mark.parametrize("n", [100, 400])
def test_values_over_many_orders_of_magnitude_keep_their_scale(n):
    rng = np.random.default_rng(0)
    table = {"p": 10 ** -rng.uniform(0, 200, n), "x": rng.normal(size=n)}
    drawn = gx.learn(table, **QUICK).sample(2000, seed=0)["p"]
    for limit in 1e-150, 1e-50, 1e-10:
        assert (drawn < limit).mean() == pytest.approx((table["p"] < limit).mean(), abs=0.08)


def test_draws_have_the_correlations_and_the_weights_and_copy_no_value():
    rng = np.random.default_rng(0)
    cov = 0.8 ** np.abs(np.subtract.outer(range(4), range(4)))
    rows = rng.multivariate_normal(np.zeros(4), cov, 2000)
    drawn = gx.learn(rows, **QUICK).sample(20_000, seed=0)
    np.testing.assert_allclose(np.cov(drawn.T), np.cov(rows.T), atol=0.06)
    assert not np.isin(drawn, rows).any()
    weights = np.where(rows[:, 0] > 0, 2.5, 0.5)
    heavier = gx.learn(rows, sample_weight=weights, **QUICK).sample(20_000, seed=0)
    np.testing.assert_allclose(heavier.mean(axis=0), np.average(rows, 0, weights), atol=0.05)


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    rng = np.random.default_rng(0)
    answers = np.digitize(rng.normal(size=(520, 1)) + rng.normal(size=(520, 8)), [-1, 0, 1])
    table = pd.DataFrame(np.array(list("abcd"))[answers]).add_prefix("q").assign(x=rng.normal(size=520))
    (model := gx.learn(table, **QUICK)).save(path := tmp_path_factory.mktemp("saved") / "model.json.gz")
    return table, model, path


def test_a_file_is_compressed_and_small_and_loses_nothing(saved):
    table, model, path = saved
    assert len(gzip.decompress(path.read_bytes())) < 50 * len(table.to_csv(index=False))
    np.testing.assert_array_equal(gx.load(path).logpdf(table), model.logpdf(table))


@pytest.mark.parametrize(
    "damage",
    [
        lambda fields: fields["members"][0]["factors"].update(shape=[10**9, 10**9]),
        lambda fields: fields["members"][0]["factors"].update(data="AAAA"),
        lambda fields: fields["members"][0]["factors"].update(type="O"),
        lambda fields: fields["chain"].pop(),
        lambda fields: fields["chain"][1].pop("values"),
        lambda fields: fields["chain"][1]["values"].update(nodes=[[-1], [9], [0], [0]]),
        lambda fields: fields["chain"][1]["values"].update(nodes=[[50], [9], [-1], [-1]]),
        lambda fields: fields["chain"][1]["values"].update(nodes=[[-1], [9], [-900], [-1]]),
        lambda fields: fields.update(rules=[{"rule": "order", "at": [0, 99], "margin": 0}]),
        lambda fields: fields.update(rules=[{"rule": "lookup", "at": [0, 1], "keys": [0], "values": [77]}]),
    ],
)
def test_a_damaged_file_is_refused(damage, saved, tmp_path):
    damage(fields := json.loads(gzip.decompress(saved[2].read_bytes())))
    (tmp_path / "model.json").write_text(json.dumps(fields))
    with pytest.raises(ValueError, match="not a valid model"):
        gx.load(tmp_path / "model.json")


def test_a_compressed_file_that_is_cut_short_is_refused(saved, tmp_path):
    (tmp_path / "model.gz").write_bytes(saved[2].read_bytes()[:-200])
    with pytest.raises(ValueError, match="cut short"):
        gx.load(tmp_path / "model.gz")


def test_a_gap_of_one_row_is_not_drawn():
    x = np.r_[np.nan, np.random.default_rng(0).normal(size=59)]
    assert not np.isnan(gx.learn({"x": x, "y": np.arange(60) % 3}, **QUICK).sample(999, seed=0)["x"]).any()
