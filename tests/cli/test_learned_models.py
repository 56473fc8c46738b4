"""``learn``, and the other commands on the model that it writes."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gaussmix as gx
from gaussmix.cli import run


def table(result):
    return pd.read_csv(io.StringIO(result.out))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    rng, n = np.random.default_rng(0), 200
    big = rng.random(n) < 0.5
    size = rng.normal(10 + 5 * big, 1)
    rows = pd.DataFrame(
        {
            "id": [f"P{i:04}" for i in range(n)],
            "shop": np.where(big, "city", "village"),
            "size": size,
            "rent": 3 * size + rng.normal(0, 0.5, n),
            "staff": pd.array(rng.poisson(1 + 5 * big), "Int64"),
            "opened": pd.Timestamp("2020-01-01") + pd.to_timedelta(300 * big + rng.integers(0, 50, n), "D"),
        }
    )
    for i, name in enumerate(list(rows)[1:]):
        rows.loc[i, name] = None
    folder = tmp_path_factory.mktemp("learned")
    rows.to_parquet(folder / "in.parquet")
    assert run(["learn", str(folder / "in.parquet"), "-o", str(folder / "m.json")]) == 0
    return rows, gx.load(folder / "m.json")


@pytest.fixture(autouse=True)
def saved(made, folder):
    made[0].to_csv("in.csv", index=False)
    made[0].to_parquet("in.parquet")
    made[1].save("m.json")


def test_learn_says_what_it_decided_and_can_be_overruled(cli):
    result = cli(
        "learn in.csv --exclude rent,opened --kind staff=categorical --effort 0.1 --json -o new.json"
    )
    assert json.loads(result.out)["kinds"] == {
        "shop": "categorical",
        "size": "continuous",
        "staff": "categorical",
    }
    assert result.err.count("Left out 'id'") == 1
    assert "--kind" in result.err
    assert cli("show new.json --json").out == result.out
    assert "continuous" in cli("show new.json").out


@pytest.mark.parametrize("source", ["in.csv", "in.parquet"])
def test_impute_keeps_each_type(source, made, cli):
    rows, model = made
    expected = model.impute(rows)
    assert expected.notna().all(axis=None)
    filled = table(cli(f"impute m.json {source} --sd")).astype({"opened": rows.opened.dtype})
    pd.testing.assert_frame_equal(filled[list(rows)], expected, check_dtype=False)
    assert filled.staff.dtype == np.int64
    assert filled.rent_sd.to_numpy().nonzero()[0].tolist() == [2]
    assert 0.3 < filled.rent_sd[2] < 1.2  # the noise has 0.5
    cli("impute m.json in.parquet -o out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected)
    draws = table(cli(f"impute m.json {source} --draws 4 --seed 0"))
    assert (draws.rent[8:12].nunique(), draws.rent[:4].nunique(), draws.staff.min()) == (4, 1, 0)


def test_a_filled_date_looks_like_its_neighbours(cli):
    assert set(table(cli("impute m.json in.csv")).opened.str.len()) == {10}


def test_predict_scores_outliers_and_names_the_cell(made, cli):
    rows, model = made
    rows = rows.copy()
    rows.loc[10, "staff"] = 60
    rows.to_csv("in.csv", index=False)
    found = table(cli("predict m.json in.csv"))
    np.testing.assert_allclose(found.log_density, model.logpdf(rows))
    assert (found.outlier_score.idxmax(), found.oddest_cell[10]) == (10, "staff")
    assert found.oddest_tail[10] == pytest.approx(model.explain(rows).staff[10])


def test_typical_rows_score_about_zero_with_gaps_or_without(made, cli):
    rows = made[1].sample(1000, seed=1)
    rows.loc[500:, "opened"] = None
    rows.to_csv("in.csv", index=False)
    scores = table(cli("predict m.json in.csv")).outlier_score
    assert [scores[:500].mean(), scores[500:].mean()] == pytest.approx([0, 0], abs=0.5)


def test_condition_and_sample(made, cli):
    rows, model = made
    found = json.loads(cli("condition m.json --given size=15 --json").out)["columns"]
    assert found["shop"]["likeliest"] == "city"
    assert found["rent"]["mean"] == pytest.approx(45, abs=0.5)
    assert "2020-10-27" <= found["opened"]["q0.5"] <= "2020-12-16"
    each = table(cli("condition m.json in.csv --target rent"))
    rest = model.conditional([name for name in model.names if name != "rent"])
    np.testing.assert_allclose(each["rent_q0.95"], rest.quantile(rows, [0.95])[:, 0, 0])
    drawn = table(cli("sample m.json -n 200 --seed 0 --no-gaps --given opened=2020-01-20"))
    assert list(drawn) == list(model.names)
    assert (drawn.shop == "village").mean() > 0.9
    assert drawn.staff.dtype == np.int64


def test_a_file_with_no_rows_gives_a_header(cli):
    Path("in.csv").write_text("shop,size,rent,staff,opened\n", encoding="utf-8")
    for command in "predict", "impute --sd", "impute --draws 2", "condition --target shop,opened":
        assert len(cli(f"{command} m.json in.csv").out.splitlines()) == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("predict m.json in.csv --probabilities", "no clusters"),
        ("sample m.json --labels", "no clusters"),
        ("show m.json --covariances", "no clusters"),
        ("plot m.json -o p.png", "no clusters"),
        ("sample m.json --given opened=soon", "should hold dates"),
        ("learn in.csv --kind size=big", "'continuous'"),
        ("learn in.csv --kind size", "a column and a value"),
    ],
)
def test_a_mistake(line, message, cli):
    assert message in cli(line, status=1).err


def test_a_target_is_predicted_in_a_file_that_lacks_it(made, cli):
    made[0].to_csv("all.csv", index=False)
    made[0].drop(columns="rent").to_csv("new.csv", index=False)
    cli("learn all.csv --target rent --effort 0.1 -o rent.json")
    found, rent = table(cli("predict rent.json new.csv")), made[0].rent
    assert found.rent_predicted.corr(rent) > 0.7
    assert 0.8 < rent.between(found.rent_low, found.rent_high)[rent.notna()].mean() < 0.99
