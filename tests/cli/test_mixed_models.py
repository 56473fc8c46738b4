"""The commands on models with categories and transforms give what the library gives."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mixed_models import KINDS, joint, mixed, sampled

import gaussmix as gx

# "None" is a level of these models.
AS_WRITTEN = {"keep_default_na": False, "na_values": [""], "float_precision": "round_trip"}


def table(result):
    return pd.read_csv(io.StringIO(result.out), **AS_WRITTEN)


@pytest.fixture(params=KINDS)
def saved(request):
    model = mixed(request.param)
    model.save("m.json")
    rows = sampled(model, 40, gaps=0.2)
    rows.to_csv("in.csv", index=False)
    rows.to_parquet("in.parquet")
    return model, rows


@pytest.mark.parametrize("source", ["in.csv", "in.parquet"])
def test_predict_and_impute(source, saved, cli):
    model, rows = saved
    found = table(cli(f"predict m.json {source} --explain"))
    np.testing.assert_allclose(found.log_density, model.logpdf(rows), atol=1e-12)
    np.testing.assert_array_equal(found.cluster, model.predict(rows))
    tails = model.explain(rows).astype(float).dropna(how="all")
    assert found.oddest_cell.dropna().tolist() == tails.idxmin(axis=1).tolist()
    np.testing.assert_allclose(found.oddest_tail.dropna(), tails.min(axis=1))

    expected, spread = model.impute(rows, return_std=True)
    cli(f"impute m.json {source} -o out.parquet")
    with_sd = table(cli(f"impute m.json {source} --sd"))
    for filled in with_sd[list(rows)], pd.read_parquet("out.parquet"):
        pd.testing.assert_frame_equal(filled, expected, check_dtype=False)
    assert list(with_sd)[len(model.names) :] == [f"{name}_sd" for name in model.numeric]
    np.testing.assert_allclose(with_sd.filter(like="_sd"), spread[list(model.numeric)].astype(float))


def test_draws_and_samples_are_valid_rows(saved, cli):
    model, rows = saved
    draws = table(cli("impute m.json in.csv --draws 3 --seed 0"))
    seen = rows.loc[rows.index.repeat(3)].reset_index(drop=True)
    assert ((draws[list(rows)] == seen) | seen.isna()).all(axis=None)
    for drawn in draws, table(cli("sample m.json -n 50 --labels")):
        assert drawn.notna().all(axis=None)
        assert np.isfinite(model.logpdf(drawn)).all()


def test_show(saved, cli):
    model, _ = saved
    shown = json.loads(cli("show m.json --json").out)
    assert (shown["numeric"], shown["means"]) == (list(model.numeric), model.means.tolist())
    assert shown["probabilities"] == {name: own.tolist() for name, own in model.probabilities.items()}
    assert model._table(whole=True) in cli("show m.json --covariances").out


def test_condition_on_levels_and_for_them(cli):
    model = mixed("both")
    model.save("m.json")
    found = json.loads(cli("condition m.json --given flag=TRUE,pay=2 --json").out)
    masses = np.array(
        [joint(model, {"flag": True, "pay": 2, "job": job}).sum() for job in model.levels["job"]]
    )
    job = found["columns"]["job"]
    assert [job["p_cook"], job["p_None"], job["p_smith"]] == pytest.approx(masses / masses.sum())
    assert (found["given"], job["likeliest"]) == (
        {"flag": True, "pay": 2},
        model.levels["job"][masses.argmax()],
    )
    rest = model.condition({"flag": True, "pay": 2})
    assert found["columns"]["share"]["mean"] == pytest.approx(rest.mean[1])
    assert "likeliest" in cli("condition m.json --given flag=true").out
    Path("t.csv").write_text("pay,flag\n2,True\n", encoding="utf-8")
    assert table(cli("condition m.json t.csv --target job")).job_p_smith[0] == pytest.approx(job["p_smith"])
    held = table(cli("sample m.json -n 4000 --seed 0 --given flag=true --given pay=2"))
    assert held.flag.all()
    assert (held.job == "smith").mean() == pytest.approx(job["p_smith"], abs=0.03)
    assert "Give one of 'cook'" in cli("condition m.json --given job=baker", status=1).err


def test_filled_levels_are_spelt_as_the_file_spells_them(cli):
    levels = {"ok": (False, True), "zip": (1234, 99999), "sign": ("+ve", "-ve")}
    gx.MixedMixture([1.0], levels=levels, probabilities=dict.fromkeys(levels, [[0.2, 0.8]])).save("m.json")  # noqa: RUF024
    Path("t.csv").write_text("ok,zip,sign\nTRUE,01234,odd\nNA,-9,?\n", encoding="utf-8")
    result = cli("impute m.json t.csv --missing -9 -o out.csv")
    assert Path("out.csv").read_text(encoding="utf-8") == "ok,zip,sign\nTRUE,01234,odd\nTRUE,99999,'-ve\n"
    assert "has not seen 'odd'" in result.err
    assert "-ve" not in cli("predict m.json out.csv").err.partition("Its levels")[0]
    lines = cli("impute m.json t.csv --missing -9 --json").out.splitlines()
    assert [list(json.loads(line).values()) for line in lines] == [
        [True, "01234", "odd"],
        [True, "99999", "-ve"],
    ]
    Path("t.csv").write_text("ok,zip,sign\nmaybe,1234,+ve\n", encoding="utf-8")
    assert "line 2, column 'ok'" in cli("impute m.json t.csv", status=1).err


def test_parquet_categories_keep_their_type_and_order(cli):
    levels = {"size": ("L", "S"), "n": (1, 2)}
    gx.MixedMixture([1.0], levels=levels, probabilities={name: [[0.2, 0.8]] for name in levels}).save(
        "m.json"
    )
    size = pd.Categorical(["L", None, "S"], ["S", "L"], ordered=True)
    rows = pd.DataFrame({"size": size, "n": pd.array([1, None, 1], "Int8")})
    rows.to_parquet("in.parquet")
    cli("impute m.json in.parquet -o out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), rows.fillna({"size": "S", "n": 2}))


def test_a_model_without_names(cli):
    base = gx.Mixture([0.5, 0.5], [0, 10], [1, 1])
    gx.MixedMixture(base, levels={1: ("u", "v")}, probabilities={1: np.eye(2)}).save("m.json")
    Path("t.csv").write_text("0.5,u\n9,\n,v\n", encoding="utf-8")
    assert cli("impute m.json t.csv --no-header").out == "x0,x1\n0.5,u\n9,v\n10,v\n"
    assert table(cli("condition m.json t.csv --no-header --target 1")).x1_likeliest[:2].tolist() == ["u", "v"]
    assert set(table(cli("sample m.json --given 0=10 --seed 0")).x1) == {"v"}


def test_a_value_outside_a_domain_is_placed(cli):
    mixed("transformed").save("m.json")
    Path("t.csv").write_text("pay,age,share\n1,1,1\n-1,1,1\n", encoding="utf-8")
    message = cli("predict m.json t.csv", status=1).err
    assert all(part in message for part in ("t.csv", "'pay'", "-1"))


def test_fit_with_categories_then_fill_the_missing_sexes(cli):
    line = "fit penguins.csv -k 3 --categorical island,sex --exclude year -o m.json --json"
    fit, penguins = json.loads(cli(line).out), pd.read_csv("penguins.csv")
    assert fit["levels"] == {"island": ["Biscoe", "Dream", "Torgersen"], "sex": ["female", "male"]}
    assert fit["loglik"] == pytest.approx(gx.load("m.json").logpdf(penguins).sum())
    filled = table(cli("impute m.json penguins.csv"))
    assert (penguins.sex.isna().sum(), set(filled.sex)) == (11, {"female", "male"})
    assert filled.sex[penguins.sex.notna()].tolist() == penguins.sex.dropna().tolist()


def test_latent_classes_are_chosen_and_drawn(cli):
    result = cli("fit penguins.csv -k 1-2 --columns species,island --categorical auto -o m.json")
    assert "Fit of 2 components (latent classes)" in result.out
    assert (result.out + result.err).count("Widen") == result.err.count("Widen -k.") == 1
    cli("plot m.json penguins.csv -o p.svg")
    assert "species = Gentoo" in Path("p.svg").read_text(encoding="utf-8")


def test_plot_takes_the_numeric_columns(cli):
    mixed("both").save("m.json")
    sampled(mixed("both"), 30, gaps=0.1).to_csv("in.csv", index=False)
    cli("plot m.json in.csv --kind clusters -o p.svg")
    assert all(f"<!-- {name} -->" in Path("p.svg").read_text(encoding="utf-8") for name in ("pay", "age"))
    assert "--kind profiles" in cli("plot m.json --columns job,pay -o p.svg", status=1).err


@pytest.mark.parametrize(
    ("flags", "transform"),
    [
        ("log", "log"),
        ("pay,share=box-cox", {"pay": "box-cox", "share": "box-cox"}),
        ("pay=0..,3=0..10", {"pay": "log", "share": (0, 10)}),
        ("pay=yeo-johnson --transform share=..10", {"pay": "yeo-johnson", "share": (None, 10)}),
    ],
)
def test_fit_with_transforms(flags, transform, cli):
    rows = sampled(mixed("both"), 100)[["job", "pay", "flag", "share"]]
    rows.to_csv("in.csv", index=False)
    fit = json.loads(cli(f"fit in.csv -k 1 --json --transform {flags}").out)
    assert fit["loglik"] == pytest.approx(gx.fit(rows[["pay", "share"]], 1, transform=transform).loglik)
    assert list(fit["transforms"]) == ["pay", "share"]


def test_a_log_transform_of_a_file_with_no_header_is_the_log_normal(cli):
    x = np.random.default_rng(0).lognormal(size=50)
    np.savetxt("x.txt", x)
    fit = json.loads(cli("fit x.txt -k 1 --reg 0 --transform 0=log --json").out)
    assert fit["means"][0][0] == pytest.approx(np.exp(np.log(x).mean() + np.log(x).var() / 2))
