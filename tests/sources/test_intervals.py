import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import kstest, norm, truncnorm

import gaussmix as gx

pytestmark = pytest.mark.filterwarnings("ignore::gaussmix.ConvergenceWarning")

TRUTH = gx.Mixture(
    [0.6, 0.4], [[0, 0], [4, 3]], [[[1, 0.6], [0.6, 1]], [[1, -0.5], [-0.5, 2]]], names=["a", "b"]
)
B = {"b": ("low", "high")}
BOTH = {"a": ("a0", "a1"), "b": ("b0", "b1")}


def clipped(n, floor=0.0, ceiling=4.0):
    a, b = TRUTH.sample(n, seed=0).T
    low, high = np.where(b < floor, np.nan, b.clip(max=ceiling)), np.where(b > ceiling, np.nan, b.clip(floor))
    return pd.DataFrame({"a": a, "low": low, "high": high})


def assert_same(found, expected, rtol=1e-9):
    assert found.loglik == pytest.approx(expected.loglik, rel=rtol)
    assert_allclose(found.model.means, expected.model.means, atol=rtol * 100)
    assert_allclose(found.model.covs, expected.model.covs, atol=rtol * 100)


def test_reference_fits(shared_data):
    for name, case in json.loads((shared_data / "models.json").read_text())["censored"]["cases"].items():
        table, columns, params = pd.read_csv(shared_data / case["file"]), case["columns"], case["params"]
        intervals = {columns[-1]: (f"{columns[-1]}_lo", f"{columns[-1]}_hi")}
        stored = gx.Mixture(params["weights"], params["means"], params["covariances"], names=columns)
        assert stored.logpdf(table, intervals=intervals).sum() == pytest.approx(case["loglik"], abs=1e-8), (
            name
        )
        fit = gx.fit(
            table, case["k"], columns=columns, intervals=intervals, choose="likelihood", reg=0, tol=1e-13
        )
        assert fit.loglik == pytest.approx(case["loglik"], abs=1e-7), name
        assert (fit.n_rows, fit.n_parameters) == (case["n"], case["n_parameters"])
        assert_allclose(np.sort(fit.model.means, axis=0), np.sort(stored.means, axis=0), rtol=1e-5)


@pytest.mark.parametrize("covariance", ["full", "tied", "diag"])
def test_no_width_is_the_plain_fit_and_no_ends_is_a_gap(covariance):
    a, b = TRUTH.sample(300, seed=1).T
    for values in b, np.where(a > 4, np.nan, b):
        table = {"a": a, "low": np.nan_to_num(values, nan=-np.inf), "high": values}
        plain = gx.fit({"a": a, "b": values}, 2, covariance=covariance)
        assert_same(found := gx.fit(table, 2, covariance=covariance, intervals=B), plain, 1e-14)
        assert found.n_missing == plain.n_missing
    # Ends that are merely far away go through the interval stage.
    table = {"a": a, "low": np.nan_to_num(values, nan=-1e99), "high": np.nan_to_num(values, nan=1e99)}
    exact = {"covariance": covariance, "init": plain.model, "tol": 0, "max_iter": 3}
    assert_same(gx.fit(table, intervals=B, **exact), gx.fit({"a": a, "b": values}, **exact))


@pytest.mark.parametrize("choose", ["steady", "likelihood"])
def test_the_truth_is_recovered_where_the_naive_fit_is_biased(choose):
    table = clipped(20_000)
    fit = gx.fit(table, 2, intervals=B, choose=choose, effort=0.1)
    assert_allclose(fit.model.means, TRUTH.means, atol=0.04)
    assert_allclose(fit.model.covs, TRUTH.covs, atol=0.08)
    assert not fit.notes
    assert fit.model.logpdf(table, intervals=B).sum() == pytest.approx(fit.loglik)
    naive = gx.fit({"a": table.a, "b": table.low.fillna(table.high)}, init=TRUTH).model
    assert naive.means[0, 1] > 0.3


def test_coarse_bins_in_every_column():
    low = np.floor(TRUTH.sample(4000, seed=0) / 1.5) * 1.5
    table = dict(zip(["a0", "b0", "a1", "b1"], [*low.T, *(low.T + 1.5)], strict=True))
    fit = gx.fit(table, 2, intervals=BOTH, effort=0)
    assert_allclose(fit.model.covs, TRUTH.covs, atol=0.12)
    assert np.diff(fit.history).min() > -1e-6


def test_select_finds_no_cluster_at_the_limit():
    assert gx.select(clipped(600), range(1, 5), covariance=["full", "diag"], intervals=B).best.k == 2


def test_every_source_and_weights_give_the_same_fit(tmp_path):
    import dask.dataframe as dd

    table = clipped(400).assign(w=np.arange(400) % 3)
    table.loc[::7, "a"] = np.nan
    table.loc[0, ["low", "high"]] = 2, 1
    table.to_csv(tmp_path / "t.csv", index=False)
    options = {"intervals": B, "init": TRUTH, "max_iter": 5, "tol": 0}
    expected = gx.fit(table.loc[table.index.repeat(table.w)].drop(columns="w"), **options)
    for data in table, [table[:90], table[90:]], tmp_path / "t.csv", dd.from_pandas(table, 3):
        assert_same(gx.fit(data, sample_weight="w", **options), expected)
    by_position = options | {
        "intervals": {1: (1, 2)},
        "init": gx.Mixture(TRUTH.weights, TRUTH.means, TRUTH.covs),
    }
    assert_same(gx.fit(table.to_numpy()[:, :3], sample_weight=table.w, **by_position), expected)


def test_standard_errors_and_multiple_imputation_keep_the_intervals():
    table = clipped(300)
    fit = gx.fit(table, 2, intervals=B)
    assert 0.03 < fit.standard_errors(table, 20).means[0, 1] < 0.2
    for filled in [fit.impute(table), *fit.impute(table, 2, seed=0)]:
        assert filled.b.between(table.low.fillna(-np.inf), table.high.fillna(np.inf)).all()


def test_fills_stay_inside_in_every_kind_of_table():
    import dask.dataframe as dd
    import polars as pl

    table = pd.DataFrame(
        {"a": [0, np.nan, 1, 2], "low": [np.nan, 300, 1, 5], "high": [-40, np.nan, 1, 5 + 1e-12]}
    )
    filled, std = TRUTH.impute(table, intervals=B, return_std=True)
    assert list(filled) == ["a", "low", "high", "b"]
    assert "b" not in table
    assert (std.b > 0).tolist() == [True, True, False, True]
    for one in [filled, *TRUTH.impute(table, 3, seed=0, intervals=B)]:
        assert one.b.between(table.low.fillna(-41), table.high.fillna(301)).all()
        assert one.a.notna().all()
    assert_allclose(TRUTH.impute(pl.DataFrame(table.to_dict("list")), intervals=B)["b"], filled.b)
    assert_allclose(TRUTH.impute(table.to_dict("list"), intervals=B)["b"], filled.b)
    assert_allclose(TRUTH.impute(table.to_numpy(), intervals={1: (1, 2)}), filled[["a", "b"]])
    lazy = dd.from_pandas(table, 2)
    assert_allclose(TRUTH.impute(lazy, intervals=B).compute(), filled)
    assert_allclose(TRUTH.posterior(lazy, intervals=B).compute(), TRUTH.posterior(table, intervals=B))


def test_scores_of_a_limit_alone():
    row = {"a": None, "low": None, "high": 1.0}
    joint = TRUTH.weights * norm.cdf(1, [0, 3], [1, 2**0.5])
    assert_allclose(TRUTH.logpdf(row, intervals=B), np.log([joint.sum()]))
    assert_allclose(TRUTH.posterior(row, intervals=B), [joint / joint.sum()])
    assert TRUTH.predict(row, intervals=B) == [0]


def test_a_model_of_low_rank_takes_intervals():
    thin = gx.fit(
        dict(zip("abc", gx.Gaussian([0] * 3, 1 + np.eye(3)).sample(50, seed=0).T, strict=True)), rank=1
    ).model
    whole, table = gx.Mixture(thin.weights, thin.means, thin.covs, thin.names), clipped(9).assign(c=1)
    assert_allclose(thin.logpdf(table, intervals=B), whole.logpdf(table, intervals=B))
    assert_allclose(thin.impute(table, intervals=B), whole.impute(table, intervals=B))


def test_categories_beside_intervals():
    table = clipped(400)
    table.insert(0, "g", np.where((table.a > 2) ^ (np.arange(400) % 5 == 0), "x", "y"))
    fit = gx.fit(table, 2, intervals=B, categorical="g", effort=0)
    model, own = fit.model, table.assign(g=None)
    assert model.logpdf(table, intervals=B).sum() == pytest.approx(fit.loglik)
    assert_allclose(model.gaussians.means, TRUTH.means, atol=0.3)
    assert_allclose(model.impute(own, intervals=B).b, model.gaussians.impute(own, intervals=B).b)
    drawn = fit.impute(table, 1, seed=0)[0]
    assert drawn.b.between(table.low.fillna(-np.inf), table.high.fillna(np.inf)).all()


def test_draws_follow_the_truncated_law():
    n = 2000
    table = {"a": np.full(n, 1.0), "low": np.full(n, 2.0), "high": np.full(n, np.inf)}
    drawn = TRUTH[0].impute(table, 1, seed=0, intervals=B)[0]["b"]
    assert kstest(drawn, truncnorm(1.4 / 0.8, np.inf, 0.6, 0.8).cdf).pvalue > 0.01
    table = {"a0": [None] * n, "a1": [1] * n, "b0": [0.5] * n, "b1": [3.5] * n}
    drawn, free = TRUTH.impute(table, 1, seed=0, intervals=BOTH)[0], TRUTH.sample(50_000, seed=1)
    kept = free[(free[:, 0] < 1) & (free[:, 1] > 0.5) & (free[:, 1] < 3.5)]
    assert kstest(drawn["a"] + drawn["b"], kept.sum(axis=1)).pvalue > 0.01


def test_a_back_end_without_the_stage_refuses(monkeypatch):
    for name in "native.NativeBackend", "reference.ReferenceBackend":
        monkeypatch.setattr(f"gaussmix.backends.{name}.features", frozenset())
    with pytest.raises(ValueError, match="GPU back end does not fit intervals"):
        gx.fit(clipped(20), intervals=B)


def test_refusals():
    table = clipped(50)
    crossed = table.copy()
    crossed.loc[31, ["low", "high"]] = 2, 1
    for call in gx.fit, TRUTH.logpdf, lambda data, **given: gx.fit([data[:20], data[20:]], **given):
        with pytest.raises(ValueError, match=r"row 31, 'b' has the low 2\.0 and the high 1\.0"):
            call(crossed, intervals=B)
    for call in gx.fit, TRUTH.logpdf:
        with pytest.raises(ValueError, match="two of the data"):
            call(table, intervals={"b": "low"})
        with pytest.raises(ValueError, match="column 'top'"):
            call(table, intervals={"b": ("low", "top")})
    with pytest.raises(ValueError, match="no column of the model"):
        TRUTH.logpdf(table, intervals={"c": ("low", "high")})
    with pytest.raises(ValueError, match="say nothing of its spread"):
        gx.fit(table.assign(low=np.nan), intervals=B)
    with pytest.raises(ValueError, match="allows the value 9"):
        gx.fit({"low": [0, 9, 9], "high": [9, 20, None]}, intervals=B)
    assert gx.fit([1.0, 3.0], intervals={}).model.mean == 2


def test_a_named_start_goes_with_an_array_of_intervals():
    rows = gx.Gaussian([0, 5], [[1, 0.5], [0.5, 1]]).sample(200, seed=0)
    rows = np.c_[np.floor(rows[:, 0]), rows[:, 1], np.floor(rows[:, 0]) + 1]
    fits = [
        gx.fit(rows, init=gx.Gaussian([0, 5], np.eye(2), names), intervals={0: (0, 2)})
        for names in (None, ["dose", "age"])
    ]
    assert fits[1].loglik == fits[0].loglik
    assert fits[1].model.names == ("dose", "age")
