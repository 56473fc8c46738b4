"""Multiple imputation keeps relations that the mixture leaves out, and carries the doubt about the parameters."""

import numpy as np
import pandas as pd
import pytest

import gaussmix as gx
from gaussmix.cli import run


def trial(n=600, seed=0):
    rng = np.random.default_rng(seed)
    treated, x = rng.random(n) < 0.5, rng.normal(size=n)
    better = rng.random(n) < np.where(treated, 0.7, 0.3)
    table = pd.DataFrame({"y": x + 0.8 * treated + rng.normal(size=n), "x": x})
    return table.assign(arm=np.where(treated, "drug", "none"), better=np.where(better, "yes", "no"))


def effects(table):
    drug = table["arm"] == "drug"
    slope = np.linalg.lstsq(np.c_[np.ones(len(table)), table["x"], drug], table["y"])[0][2]
    return slope, (table["better"] == "yes").groupby(drug).mean().diff().iloc[1]


def with_gaps(table, *columns):
    hidden = np.random.default_rng(1).random(table.shape) < 0.4
    return table.mask(hidden & table.columns.isin(columns))


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize("columns", [["arm"], ["y"], ["better"], ["y", "arm", "better"]], ids="-".join)
def test_a_category_keeps_its_relations(columns, k):
    table = with_gaps(whole := trial(4000), *columns)
    tables = gx.fit(table, k, categorical=True, effort=0, tol=1e-3).impute(table, draws=3, seed=0)
    assert np.mean(list(map(effects, tables)), axis=0) == pytest.approx(effects(whole), rel=0.1)
    assert all(own.where(table.notna()).equals(table) and own.notna().all(axis=None) for own in tables)


@pytest.mark.parametrize(
    "options",
    [
        {"columns": ["y", "arm", "better"], "categorical": True, "predictors": "x"},
        {"columns": ["y", "better"], "categorical": True, "covariates": ["x", "arm"]},
        {"columns": ["y", "better"], "categorical": True, "covariates": ["x", "arm"], "predictors": "x"},
    ],
    ids=["predictors", "covariates", "both"],
)
def test_relations_are_kept_beside_covariates_and_predictors(options):
    table = with_gaps(whole := trial(4000), *options["columns"])
    table.loc[0, ["x", "y"]] = np.nan
    with pytest.warns(gx.InputWarning, match="gap in 'x'"):
        tables = gx.fit(table, 2, effort=0, tol=1e-3, **options).impute(table, draws=3, seed=0)
    assert np.isnan(tables[0].loc[0, "y"])
    assert np.mean([effects(own[1:]) for own in tables], axis=0) == pytest.approx(effects(whole), rel=0.1)


def test_draws_keep_their_bounds_and_their_clusters():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"pay": np.exp(rng.normal(np.tile([0, 12], 150))), "kind": rng.choice(["a", "b"], 300)}
    )
    table.loc[:99, "pay"] = np.nan
    tables = gx.fit(table, 2, categorical=True, transform="log").impute(table, draws=4, seed=0)
    logs = np.log(np.concatenate([own["pay"][:100] for own in tables]))
    assert np.minimum(np.abs(logs), np.abs(logs - 12)).max() < 4.5
    assert (logs > 6).mean() == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("more", ["", "--weight-column w", "other rows"])
def test_the_command_lines_draws_carry_the_doubt(tmp_path, monkeypatch, more):
    monkeypatch.chdir(tmp_path)
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(400, 2)), columns=["x", "y"]).assign(w=0.3)
    table.loc[30:, "y"] = np.nan
    table.to_csv("t.csv", index=False)
    table[: 30 if more == "other rows" else None].to_csv("fitted.csv", index=False)
    assert not run(f"fit fitted.csv -k 1 --columns x,y -o m.json {more.replace('other rows', '')}".split())
    assert not run(["impute", "m.json", "t.csv", "--draws", "60", "--seed", "0", "-o", "out.csv"])
    spread = pd.read_csv("out.csv").groupby("draw")["y"].mean().std()
    assert spread == pytest.approx(table["y"].sem(), rel=0.3)


def test_the_command_line_keeps_a_categorys_relations_in_a_long_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (table := with_gaps(trial(), "arm")).to_csv("t.csv", index=False)
    assert not run(["fit", "t.csv", "-k", "1", "--categorical", "auto", "-o", "m.json"])
    for cells in 1 << 24, 4 * 8 * 250:
        monkeypatch.setattr("gaussmix.cli.rows._STRETCH_CELLS", cells)
        assert not run(["impute", "m.json", "t.csv", "--draws", "8", "--seed", "0", "-o", "out.csv"])
        tables = [own.reset_index(drop=True) for _, own in pd.read_csv("out.csv").groupby("draw")]
        assert np.mean(list(map(effects, tables)), axis=0) == pytest.approx(effects(table.dropna()), rel=0.15)
        assert all(own["arm"].where(table["arm"].notna()).equals(table["arm"]) for own in tables)


def test_a_few_rows_get_the_models_own_draws():
    from gaussmix.fitting.saved import SavedFit

    table = trial(100)
    fit, few = gx.fit(table, categorical=True, tails=10), table[:5].mask(np.eye(5)[:, [4] * 4] > 0)
    tables = SavedFit(fit.model, fit._record(), 40, np.random.default_rng(0)).tables(few)
    assert max(abs(own["y"][4]) for own in tables) < 8


def test_the_doubt_about_a_few_values_is_the_posteriors():
    values = np.r_[np.random.default_rng(0).normal(size=12), [np.nan] * 2000]
    means = [own[12:].mean() for own in gx.fit(values).impute(values, draws=600, seed=0)]
    assert np.std(means) == pytest.approx(np.nanstd(values, ddof=1) * (11 / 9 / 12) ** 0.5, rel=0.08)
