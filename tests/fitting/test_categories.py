"""Fits with categorical columns, against closed forms, other tools and invariances."""

import json

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from making import never_falls
from numpy.testing import assert_allclose

import gaussmix as gx
from gaussmix.backends import Backend
from gaussmix.engine.rules.families import CODES

TRUTH = gx.MixedMixture(
    gx.Mixture([0.6, 0.4], [[0, 0], [2, 1]], [np.eye(2), [[1, 0.5], [0.5, 1]]], names=["x", "y"]),
    levels={"kind": ["NA", "a", "b"], "size": [1, 5]},
    probabilities={"kind": [[0.8, 0.15, 0.05], [0.1, 0.2, 0.7]], "size": [[0.9, 0.1], [0.2, 0.8]]},
    names=["kind", "x", "size", "y"],
)
ASKED = {"categorical": ["size", "kind"]}
QUICK = {"effort": 0.05, **ASKED}


@pytest.fixture(scope="module")
def table():
    whole = pd.DataFrame(TRUTH.sample(600, seed=0))
    return whole.mask(np.random.default_rng(0).random(whole.shape) < 0.1).astype({"size": "Int64"})


def assert_same_fit(a, b, tolerance=1e-7):
    assert (a.model.levels, a.n_parameters) == (b.model.levels, b.n_parameters)
    assert_allclose(a.loglik, b.loglik, rtol=tolerance)
    for column, probabilities in a.model.probabilities.items():
        assert_allclose(probabilities, b.model.probabilities[column], atol=tolerance)


@pytest.mark.parametrize("kind", ["mixed", "latent_class"])
def test_the_search_reaches_the_optima_of_stepmix_and_polca(shared_data, kind):
    for name, case in json.loads((shared_data / "models.json").read_text())[kind]["cases"].items():
        rows = pd.read_csv(shared_data / case["file"])[[*case["columns"], *case["categorical"]]]
        if kind == "mixed":
            rows = rows.dropna(subset=case["columns"] if case["categorical_gaps"] else None)
        options = {"covariance": case.get("family", "full"), "choose": "likelihood", "reg": 0}
        fit = gx.fit(rows, case["k"], categorical=list(case["categorical"]), **options)
        assert fit.loglik > case["loglik"] - 1e-3, name
        assert fit.n_parameters == case["n_parameters"], name
        assert_allclose(fit.model.logpdf(rows).sum(), fit.loglik, rtol=1e-12)


def test_one_component_is_each_column_by_itself(table):
    fit = gx.fit(table, reg=0, **ASKED)
    loglik = gx.fit(table[["x", "y"]], reg=0).loglik
    for column in ("kind", "size"):
        counts = table[column].value_counts().sort_index().to_numpy(float)
        assert_allclose(fit.model.probabilities[column][0], counts / counts.sum())
        loglik += counts @ np.log(counts / counts.sum())
    assert_allclose(fit.loglik, loglik)
    assert (fit.n_rows, fit.n_missing, fit.n_parameters) == (600, table.isna().sum().sum(), 5 + 2 + 1)


def test_the_truth_is_recovered_from_a_sample_of_the_rows():
    fit = gx.fit(TRUTH.sample(30_000, seed=1), 2, **QUICK)
    assert fit.model.names == TRUTH.names
    assert fit.model.levels == TRUTH.levels
    assert_allclose(fit.model.probabilities["kind"], TRUTH.probabilities["kind"], atol=0.015)
    assert_allclose(fit.model.means, TRUTH.means, atol=0.04)


def test_categories_steer_the_search_where_the_numbers_mislead():
    rng = np.random.default_rng(0)
    group = rng.integers(3, size=900)
    rows = {f"q{j}": np.where(rng.random(900) < 0.9, group, rng.integers(3, size=900)) for j in range(5)}
    decoy = {"x": rng.normal(size=900) + 4 * rng.integers(3, size=900)}
    for data in (rows, rows | decoy):
        labels = gx.fit(data, 3, categorical=list(rows), effort=0.2).model.predict(data)
        assert pd.crosstab(labels, group).max().sum() > 0.98 * 900
    assert gx.select(rows, range(1, 6), categorical=list(rows), effort=0.2).best.k == 3


@pytest.mark.parametrize(
    "options", [{"covariance": code} for code in CODES] + [{"prior": True}, {"reg": 0.1}], ids=str
)
def test_every_family_climbs_and_reports_its_own_likelihood(table, options):
    fit = gx.fit(table, 2, effort=0, **ASKED, **options)
    assert "reg" in options or never_falls(fit.history)
    assert_allclose(fit.model.logpdf(table).sum(), fit.loglik, rtol=1e-12)
    assert_allclose(fit.model.weights, TRUTH.weights, atol=0.1)


def test_smoothing_keeps_new_rows_finite_and_reg_0_turns_it_off():
    rows = {"x": np.r_[np.arange(20.0), np.arange(20.0) + 1000], "kind": ["a"] * 20 + ["b"] * 20}
    assert_allclose(gx.fit(rows, 2, categorical=True).model.probabilities["kind"].min(), 0.05 / 20.1)
    assert gx.fit(rows, 2, categorical=True, reg=0).model.probabilities["kind"].min() == 0


def test_weights_are_frequencies_and_a_weightless_level_is_no_level(table):
    times, options = np.random.default_rng(0).integers(3, size=600), {"init": TRUTH, "max_iter": 5, "tol": 0}
    marked = table.assign(kind=table.kind.where(times > 0, "never"))
    with pytest.warns(gx.ConvergenceWarning):
        fits = (
            gx.fit(marked, sample_weight=times, **options),
            gx.fit(table.loc[table.index.repeat(times)], **options),
        )
    assert_same_fit(*fits, 1e-10)


def test_every_source_gives_the_same_fit(table, tmp_path, monkeypatch):
    table = table.assign(w=np.arange(600) % 3 + 0.5).sort_values("kind", ascending=False, ignore_index=True)
    table.to_csv(tmp_path / "rows.csv", index=False)
    table.to_parquet(tmp_path / "rows.parquet", row_group_size=100)
    expected = gx.fit(table, 2, sample_weight="w", **QUICK)
    chunks = [table[start : start + 70] for start in range(0, 600, 70)]
    for data in (chunks, dd.from_pandas(table, 7), tmp_path / "rows.csv", tmp_path / "rows.parquet"):
        fit = gx.fit(data, 2, sample_weight="w", **QUICK)
        assert_same_fit(fit, expected)
        assert [type(level) for level in fit.model.levels["size"]] == [int, int]
        assert_allclose(gx.fit(data, init=fit, sample_weight="w", max_iter=0).loglik, fit.loglik, rtol=1e-12)
    monkeypatch.setattr("gaussmix.sources.files.IN_MEMORY", 100)
    assert_same_fit(gx.fit(tmp_path / "rows.parquet", 2, sample_weight="w", **QUICK), expected)


def test_a_file_of_categories_alone(table, tmp_path):
    table[["kind", "size"]].astype({"size": "string"}).replace("5", "big").to_csv(
        tmp_path / "rows.csv", index=False
    )
    fit = gx.fit(tmp_path / "rows.csv", **ASKED)
    assert fit.model.levels == {"kind": ("NA", "a", "b"), "size": ("1", "big")}
    assert "latent classes" in fit.summary()


def test_a_files_levels_are_numbers_only_if_all_are(tmp_path):
    (tmp_path / "rows.csv").write_text(
        "n,zip,kids,x\n1,02134,0,1\n1.0,90210,1,2\nNA,02134,3+,4\n2, 90210 ,1,8\n"
    )
    fit = gx.fit(tmp_path / "rows.csv", categorical=["n", "zip", "kids"], reg=0)
    assert fit.model.levels == {"n": (1, 2), "zip": ("02134", "90210"), "kids": ("0", "1", "3+")}
    assert_allclose(fit.model.probabilities["n"], [[2 / 3, 1 / 3]])


def test_starts_of_every_kind_reach_the_same_optimum(table):
    best = gx.fit(table, 2, tol=1e-13, **QUICK)
    lacking = gx.fit(table[table.kind != "a"], init=TRUTH)
    for init in (
        TRUTH,
        lacking,
        TRUTH.gaussians,
        TRUTH.predict(table),
        TRUTH.marginal(["y", "size", "x", "kind"]),
    ):
        assert_same_fit(gx.fit(table, init=init, columns=list(table), tol=1e-13, **ASKED), best, 1e-5)
    held = gx.fit(table, init=TRUTH, fixed=["means", "weights"])
    assert_allclose(held.model.means, TRUTH.means, rtol=0)
    assert held.n_parameters == best.n_parameters - 5
    assert_allclose(
        gx.fit(table, fixed={"means": TRUTH.means}, **QUICK).model.weights, TRUTH.weights, atol=0.06
    )


@pytest.mark.parametrize("columns", [None, ["kind", "size"]])
def test_a_checkpoint_goes_on(table, tmp_path, columns):
    options = {"columns": columns, "init": TRUTH.predict(table), "accelerate": False, "tol": 0, **ASKED}
    with pytest.warns(gx.ConvergenceWarning):
        fits = [gx.fit(table, max_iter=steps, checkpoint=tmp_path / "c.json", **options) for steps in (3, 8)]
    with pytest.warns(gx.ConvergenceWarning):
        assert_same_fit(fits[1], gx.fit(table, max_iter=8, **options), 1e-12)
    with pytest.raises(ValueError, match="differs in categorical"):
        gx.fit(table.replace({"kind": {"b": "c"}}), checkpoint=tmp_path / "c.json", **options)


def test_standard_errors_are_binomial_and_imputations_are_levels(table):
    fit = gx.fit(table, **ASKED)
    shares = fit.model.probabilities["kind"]
    errors = fit.standard_errors(table, 150).probabilities["kind"]
    assert_allclose(errors, np.sqrt(shares * (1 - shares) / table.kind.count()), rtol=0.2)
    for columns in (list(table), ["kind", "size"]):
        first, second = gx.fit(table, 2, columns=columns, **QUICK).impute(table, draws=2, seed=0)
        assert first.dtypes.equals(table.dtypes)
        assert (set(first.kind), set(first["size"])) == ({"NA", "a", "b"}, {1, 5})
        assert not first.kind.equals(second.kind)
    with pytest.raises(ValueError, match="other values"):
        fit.standard_errors(table.replace({"kind": {"b": "c"}}))


@pytest.mark.parametrize("criterion", ["bic", "cv"])
def test_select_counts_the_probabilities(table, criterion):
    chosen = gx.select(table, [1, 2], covariance=["diag", "full"], criterion=criterion, **QUICK)
    assert chosen.best.k == 2
    assert {row["n_parameters"] for row in chosen.table} == {4 + 3, 5 + 3, 9 + 6, 11 + 6}
    assert chosen.summary().splitlines()[1].split()[:2] == ["covariance", "k"]


def test_a_selection_of_latent_classes_shows_no_covariance(table):
    chosen = gx.select(table[["size", "kind"]], [1, 2], **QUICK)
    assert chosen.summary().splitlines()[1].split()[:2] == ["k", "parameters"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "variational", **ASKED}, "does not go with categorical"),
        ({"init": TRUTH, "categorical": "kind"}, "disagree on whether column 'size' is categorical"),
        ({"categorical": "x", "columns": ["x", "y"]}, "'x' has .* levels .* identifier"),
        ({"categorical": {"kind": ["a", "b"]}}, "not a dict"),
        ({}, "categorical="),
    ],
)
def test_refusals_name_their_options(table, options, message):
    with pytest.raises(ValueError, match=message):
        gx.fit(table, 2, **options)


def test_a_back_end_without_categories_refuses_them(table, monkeypatch):
    monkeypatch.setattr(
        "gaussmix.backends.gpu.gpu_backend", lambda rows, device: device and type("Plain", (Backend,), {})()
    )
    with pytest.raises(ValueError, match="GPU back end does not fit categorical"):
        gx.fit(table, 2, device="cuda", **ASKED)


def test_all_takes_a_survey_of_codes_and_a_note_offers_it(tmp_path):
    rng = np.random.default_rng(0)
    keen = rng.random((300, 1)) < 0.4
    survey = pd.DataFrame(1 + rng.binomial(2, np.where(keen, 0.9, 0.1), (300, 4)), columns=list("abcd"))
    survey.to_csv(tmp_path / "survey.csv")
    assert any("categorical='all'" in note for note in gx.fit(survey, 3).notes)
    listed = gx.fit(survey, 2, categorical=list("abcd"))
    for data in (survey, survey.to_numpy(), tmp_path / "survey.csv"):
        assert gx.fit(data, 2, categorical="all").loglik == pytest.approx(listed.loglik)
    assert list(gx.fit(survey.rename(columns={"a": "all"}), 1, categorical="all").model.levels) == ["all"]
