"""Kinds of column, kinds of table, and the model file."""

import json
import pickle
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gaussmix as gx

QUICK = {"effort": 0.05}


@pytest.fixture(scope="module")
def motley():
    rng, n = np.random.default_rng(0), 80
    return pd.DataFrame(
        {
            "row_id": np.arange(n),
            "code": [f"u{i}" for i in range(n)],
            "remark": [f"this is remark number {i}" for i in range(n)],
            "nothing": np.nan,
            "real": rng.normal(size=n),
            "tenths": rng.normal(size=n).round(1).astype(np.float32),
            "count": pd.array(rng.poisson(2, n), dtype="UInt8"),
            "flag": pd.array(rng.random(n) < 0.5, dtype="boolean"),
            "grade": pd.Categorical(rng.choice(["low", "high"], n), ["low", "mid", "high"], ordered=True),
            "word": rng.choice(["None", "NA", "a"], n),
            "when": pd.Timestamp("2020-06-01", tz="Europe/Paris")
            + pd.to_timedelta(rng.integers(0, 999, n), "h"),
            "day": [f"2021-03-{i % 28 + 1:02}" for i in range(n)],
            "same": 3.3,
        }
    )


def test_kinds_are_worked_out_and_types_come_back(motley):
    with pytest.warns(gx.InputWarning, match="Left out"):
        model = gx.learn(motley, **QUICK)
    kinds = "continuous rounded count boolean categorical categorical date date constant"
    assert list(model.kinds.values()) == kinds.split()
    for fact in (
        "'row_id', 'code' (identifier)",
        "'remark' (free text)",
        "'nothing' (empty)",
        "steps of 0.1",
    ):
        assert fact in model.summary()
    drawn = model.sample(50, seed=0)
    assert drawn.dtypes.equals(motley.dtypes[4:])
    assert (drawn.when.dt.minute == 0).all()
    assert drawn.day.str.fullmatch(r"2021-\d\d-\d\d").all()
    assert set(drawn.same) == {3.3}
    gappy = motley.mask(np.random.default_rng(0).random(motley.shape) < 0.2)
    for table in (gappy, pl.from_pandas(gappy), pa.Table.from_pandas(gappy)):
        filled = model.impute(table)
        assert type(filled) is type(table)
        before, after = pa.table(table), pa.table(filled)
        assert after.schema.types == before.schema.types
        assert [name for name in after.column_names if after[name].null_count] == list(motley)[:4]


def test_kinds_can_be_overruled(motley):
    kinds = {"row_id": "count", "count": "categorical", "tenths": "continuous", "real": "ignore"}
    model = gx.learn(motley[list(kinds)], kinds=kinds, **QUICK)
    assert model.kinds == {name: kind for name, kind in kinds.items() if kind != "ignore"}


@pytest.mark.parametrize(
    "table",
    [
        {"a": [1.5], "b": ["x"]},
        {"a": [1.5, 2, None], "b": ["x", None, "y"], "c": [1, 5, 9]},
        {"a": [1.0, 2, 4, 7] * 5 + [None] * 20, "b": [None] * 20 + [0.5, 2.2, 3, 9] * 5},
        {"a": [0.0] * 59 + [5], "b": [*np.sin(np.arange(59)), 1e12]},
        np.random.default_rng(0).normal(size=(15, 30)),
        np.random.default_rng(0).choice(list("abc"), (60, 4)),
        np.array([[1.5, "a"], [None, "b"], [2.5, None], [4, "a"]] * 8, object),
        np.sin(np.arange(30)),
    ],
    ids=["one row", "three rows", "never together", "wild", "wide", "all text", "objects", "flat"],
)
def test_awkward_tables(table):
    model = gx.learn(table, **QUICK)
    filled, drawn = model.impute(table), model.sample(20, seed=0)
    assert type(filled) is type(drawn) is type(table)
    assert pd.DataFrame(filled).notna().all(axis=None)
    assert np.isfinite([*model.logpdf(table), *model.logpdf(drawn)]).all()
    assert pd.DataFrame(model.explain(filled)).map(lambda p: 0 < p <= 1).all(axis=None)


def test_every_source_gives_the_same_model_from_a_bounded_sample(shop, tmp_path):
    table = shop(2500)[["place", "size", "visits"]].round(3)
    table.to_csv(tmp_path / "shop.csv")
    table.to_parquet(tmp_path / "shop.parquet")
    seen = []
    model = gx.learn(table, effort=0.01, progress=seen.append)
    assert "1,000 rows drawn from 2,500 rows" in model.summary()
    assert {step.stage for step in seen} == {"reading", "searching", "fitting"}
    chunks = (table[start : start + 300] for start in range(0, 2500, 300))
    lazy = dd.from_pandas(table, npartitions=3)
    expected = model.logpdf(table[:30])
    for source in (chunks, lazy, tmp_path / "shop.csv", tmp_path / "shop.parquet"):
        np.testing.assert_allclose(gx.learn(source, effort=0.01).logpdf(table[:30]), expected)
    gappy = table[:30].mask(np.eye(30, 3, dtype=bool))
    lazy = dd.from_pandas(gappy, npartitions=2)
    np.testing.assert_allclose(model.logpdf(lazy).compute(), model.logpdf(gappy))
    assert model.impute(lazy).compute().to_dict() == model.impute(gappy).to_dict()


def test_saved_and_pickled_models_give_the_same_answers(learned, shop, tmp_path):
    model, new = learned.condition({"place": "farm"}), shop(10)
    model.save(tmp_path / "model.json")
    for copy in (gx.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.logpdf(new), model.logpdf(new))
        assert copy.sample(10, seed=0).equals(model.sample(10, seed=0))
        assert copy.summary() == model.summary()


@pytest.mark.parametrize(
    "damage",
    [
        lambda fields: fields.update(extra=1),
        lambda fields: fields.pop("views"),
        lambda fields: fields.update(names=["other"]),
        lambda fields: fields["weights"].__setitem__(0, 7),
        lambda fields: fields["columns"][0].update(spread=-1),
        lambda fields: fields["columns"][1].update(levels=["a"]),
        lambda fields: fields["members"][0]["factors"][0].__setitem__(0, 0),
        lambda fields: fields["members"][0].update(view="other"),
    ],
)
def test_a_damaged_file_is_refused(damage, tmp_path):
    gx.learn({"x": [1, 2, 4.5], "c": ["a", "b", "a"]}).save(path := tmp_path / "model.json")
    damage(fields := json.loads(path.read_text()))
    path.write_text(json.dumps(fields))
    with pytest.raises(ValueError, match="not a valid model"):
        gx.load(path)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: gx.learn({"x": []}), "no rows"),
        (lambda _: gx.learn({"x": [None, None]}), "no column to learn"),
        (lambda _: gx.learn({"x": [1, np.inf]}), "infinite"),
        (lambda _: gx.learn({"x": [1, 2]}, effort=0), "effort"),
        (lambda _: gx.learn({"x": [1, 2]}, kinds={"x": "real"}), "Map each column"),
        (lambda _: gx.learn({"x": [1, 2.5]}, kinds={"x": "count"}), "fractional"),
        (lambda _: gx.learn({"x": [1, 2]}, sample_weight=[1]), "each of the 2 rows"),
        (lambda _: gx.learn(np.zeros((2, 1001))), "at most 1,000"),
        (lambda _: gx.learn([{"x": [1, 2]}, {"x": ["a"]}]), "different chunks"),
        (lambda model: model.logpdf({"size": [1]}), "lacks the model's column"),
        (lambda model: model.marginal("size").logpdf({"size": ["big"]}), "should hold numbers"),
        (lambda model: model.condition({"place": "moon"}), "no level 'moon'"),
        (lambda model: model.conditional("place").probabilities(["city"], "size"), "no levels"),
    ],
)
def test_mistakes_are_named(learned, call, message):
    with pytest.raises(ValueError, match=message):
        call(learned)


def test_an_unseen_level_is_kept_and_tells_nothing(learned, shop):
    row = shop(1).assign(place="moon", spend=np.nan)
    with pytest.warns(gx.InputWarning, match="moon"):
        filled = learned.impute(row)
    assert filled.place[0] == "moon"
    assert filled.spend[0] == pytest.approx(learned.impute(row.assign(place=None)).spend[0])


def test_a_stored_model_gives_the_answers_that_it_gave():
    model = gx.load(Path(__file__).with_name("v2-table.json"))
    np.testing.assert_allclose(
        model.logpdf({"x": [0.5, -1.0], "c": ["a", "b"]}), [-1.022080573, -1.069105669]
    )


def test_a_wide_table_gets_factors():
    rng = np.random.default_rng(0)
    loadings = rng.normal(size=(3, 60))
    rows = rng.normal(size=(400, 3)) @ loadings + rng.normal(size=(400, 60))
    truth = gx.Gaussian(np.zeros(60), loadings.T @ loadings + np.eye(60))
    # Estimating 300 parameters from 80 rows costs about 2 nats a row. Shrinkage alone loses over 6.
    assert gx.learn(rows[:80], effort=0.3).logpdf(rows[80:]).mean() > truth.logpdf(rows[80:]).mean() - 4
