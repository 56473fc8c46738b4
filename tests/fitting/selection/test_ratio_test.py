import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import gaussmix as gx
from gaussmix.fitting.selection import ratio_test

PAIR = gx.Mixture([0.6, 0.4], [[0, 0], [5, 2]], [[[1, 0.5], [0.5, 1]]] * 2)
ROWS = PAIR.sample(80, seed=0)
QUICK = {"resamples": 9, "covariance": "tied", "effort": 0.25}


def reference(shared_data, name, k, resamples):
    case = json.loads((shared_data / "models.json").read_text())["bootstrap_lrt"]["cases"][name]
    options = {"covariance": case["family"], "columns": case["columns"], "resamples": resamples}
    return case, gx.likelihood_ratio_test(shared_data / case["file"], k, **options)


@pytest.mark.parametrize("k", [1, 2])
def test_old_faithful_gives_mclust_s_statistics(shared_data, k):
    case, test = reference(shared_data, "faithful_EEE", k, 99)
    assert test.statistic == pytest.approx(case["observed_converged"][k - 1], abs=5e-3)
    assert test.p_value == 0.01
    # mclust starts each resample once, so its null statistics are the smaller.
    assert (np.quantile(test.null_statistics, [0.5, 0.9]) > case["null_quantiles_50_90_95"][k - 1][:2]).all()


@pytest.mark.parametrize("k", [1, 2, 3])
def test_diabetes_gives_mclust_s_verdicts_from_optima_as_high(shared_data, k):
    case, test = reference(shared_data, "diabetes_VVV", k, 39)
    assert test.loglik > case["fits"][k - 1]["loglik"] - 5e-3
    assert test.loglik + test.statistic / 2 > case["fits"][k]["loglik"] - 5e-3
    assert (test.p_value < 0.05) == (case["p_value"][k - 1] < 0.05)


def test_p_values_are_uniform_under_the_null():
    rng, tables, p = np.random.default_rng(0), 40, []
    for _ in range(tables):
        rows = PAIR[0].sample(40, seed=rng)
        rows[:10, 0] = np.nan
        p.append(gx.likelihood_ratio_test(rows, 1, seed=rng, **QUICK).p_value)
    assert stats.kstest(p - rng.random(tables) / 10, "uniform").pvalue > 0.05


def test_resamples_have_the_gaps_and_the_search_of_the_data(monkeypatch):
    seen, fits = [], ratio_test._Test._fits
    monkeypatch.setattr(ratio_test._Test, "_fits", lambda *call: (seen.append(call[1].rows), fits(*call))[1])
    rows = np.where(np.arange(160).reshape(80, 2) % 7, ROWS, np.nan)
    test, options = (
        gx.likelihood_ratio_test(rows, 2, seed=3, **QUICK),
        {"covariance": "tied", "effort": 0.25, "seed": 3},
    )
    tables, statistics = (
        [rows, *seen[1].values.reshape(9, 80, 2)[:3]],
        [test.statistic, *test.null_statistics],
    )
    for table, statistic in zip(tables, statistics, strict=False):
        assert_array_equal(np.isnan(table), np.isnan(rows))
        gain = gx.fit(table, 3, **options).loglik - gx.fit(table, 2, **options).loglik
        assert statistic == pytest.approx(2 * max(gain, 0), abs=1e-9 if table is rows else 0.02)


def test_a_weight_repeats_a_row_and_an_empty_row_is_no_row():
    weights = np.arange(80) % 3
    repeated = gx.likelihood_ratio_test(ROWS.repeat(weights, axis=0), 2, **QUICK)
    frame = pd.DataFrame(ROWS).assign(w=weights).rename(columns=str)
    frame.loc[80] = [np.nan, np.nan, 4]
    weighted = gx.likelihood_ratio_test([frame[:30], frame[30:]], 2, sample_weight="w", threads=1, **QUICK)
    assert weighted.statistic == repeated.statistic
    assert_array_equal(weighted.null_statistics, repeated.null_statistics)


def test_units_do_not_matter():
    plain, scaled = (gx.likelihood_ratio_test(rows, 1, **QUICK) for rows in (ROWS, 1e6 * ROWS + 1e9))
    assert plain.p_value == 0.1
    assert "p = 0.1 in 9 resamples, the least that they can give" in repr(plain)
    assert_allclose(scaled.statistic, plain.statistic, atol=5e-3)
    assert_allclose(scaled.null_statistics, plain.null_statistics, atol=0.05)


@pytest.mark.filterwarnings("ignore::gaussmix.ConvergenceWarning")
def test_memory_does_not_grow_with_the_resamples(monkeypatch):
    monkeypatch.setattr(ratio_test, "_MOST_CELLS", 8000)
    rows, peaks, heard = PAIR.sample(2000, seed=0), [], []
    for resamples in (4, 24):
        tracemalloc.start()
        gx.likelihood_ratio_test(rows, 1, resamples=resamples, effort=0, max_iter=2, progress=heard.append)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]
    assert heard[-1] == ("resampling", 24, 24)


@pytest.mark.parametrize("options", [{}, {"choose": "likelihood", "effort": 0}, {"reg": 0, "effort": 0}])
@pytest.mark.parametrize("kind", ["flag", "few rows"])
def test_a_larger_model_that_needs_steadying_is_evidence(kind, options):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(110, 6)) + 10 * (np.arange(110) >= (50 if kind == "flag" else 100))[:, None]
    if kind == "flag":
        rows[:, 0] = (rows[:, 0] > 5) & (rng.random(110) < 0.5)
    test = gx.likelihood_ratio_test(rows, 1, resamples=9, **options)
    assert test.p_value == 0.1
    assert "k = 2 is a steadied estimate" in test.summary()


def test_a_flag_beside_clusters_that_overlap_costs_the_larger_model_nothing():
    rng = np.random.default_rng(1)
    rows = np.c_[
        PAIR.sample(300, seed=0) * [0.5, 1] + rng.normal(size=(300, 2)) * 0.3, rng.random(300) < 0.02
    ]
    assert gx.likelihood_ratio_test(rows, 1, resamples=9).p_value == 0.1


def test_latent_classes_are_tested_as_rows_or_as_counts():
    rng = np.random.default_rng(0)
    rows = (rng.random((600, 5)) < np.where(rng.random((600, 1)) < 0.3, 0.8, 0.15)).astype(int)
    patterns, counts = np.unique(rows, axis=0, return_counts=True)
    options = {"categorical": "all", "resamples": 4, "effort": 0.3}
    one, tabulated = (
        gx.likelihood_ratio_test(x, 1, sample_weight=w, **options)
        for x, w in ((rows, None), (patterns, counts))
    )
    gain = gx.fit(rows, 2, categorical="all").loglik - gx.fit(rows, 1, categorical="all").loglik
    assert_allclose([one.statistic, tabulated.statistic], 2 * gain, atol=0.01)
    # Six more parameters gain about six, and seldom 25.
    assert 0 < one.null_statistics.min() <= one.null_statistics.max() < 25 < one.statistic


@pytest.mark.parametrize(
    ("rows", "options"),
    [
        (np.exp(ROWS), {"transform": "log"}),
        (np.exp(ROWS / 3), {"transform": "box-cox", "effort": 0}),
        (ROWS, {"sample_weight": np.linspace(500.5, 2000, 80)}),
        (ROWS, {"tails": 4}),
        (ROWS, {"prior": True}),
        (ROWS, {"error_cov": np.full((80, 2), 0.1), "tol": 1e-4}),
    ],
)
def test_it_takes_the_options_of_fit(rows, options):
    options = {"covariance": "tied", "effort": 0.25} | options
    test = gx.likelihood_ratio_test(rows, 1, resamples=3, **options)
    fewer, more = (gx.fit(rows, k, **options).loglik for k in (1, 2))
    assert (test.loglik, test.statistic) == pytest.approx((fewer, 2 * (more - fewer)))
    assert test.null_statistics.max() < 15 < test.statistic


def test_fits_that_are_cut_short_are_reported():
    with pytest.warns(gx.ConvergenceWarning, match="not converged after 1 step\\..*max_iter"):
        assert gx.likelihood_ratio_test(ROWS, 2, max_iter=1, **QUICK).notes


@pytest.mark.parametrize(
    ("data", "options", "words"),
    [
        (ROWS, {"init": PAIR}, "Leave out init"),
        (ROWS, {"sample_weight": np.full(80, 0.5), "weight_kind": "counts"}, "whole number"),
        (ROWS, {"sample_weight": np.full(80, 1e13), "weight_kind": "counts"}, "memory"),
        (ROWS, {"resamples": 0}, "resamples"),
        (ROWS, {"effort": "x"}, "effort"),
        (ROWS, {"k": 0}, "k must"),
        (ROWS, {"k": 80}, "too few rows"),
        (ROWS[:8], {"k": 3}, "no sound fit.*smaller k"),
        (np.ones((9, 2)), {}, "all the same"),
        (np.c_[ROWS, np.ones(80)], {}, "constant"),
        (np.c_[ROWS, ROWS.sum(axis=1)], {}, "follows exactly"),
    ],
)
def test_refusals(data, options, words):
    with pytest.raises(ValueError, match=words):
        gx.likelihood_ratio_test(data, **{"k": 1} | options)


def test_a_misspelt_option():
    with pytest.raises(TypeError, match="'resample'"):
        gx.likelihood_ratio_test(ROWS, 1, resample=9)


def test_errors_as_matrices_give_the_statistic_of_their_variances():
    variances = np.tile([0.2, 0.5], (len(ROWS), 1))
    plain, whole = (
        gx.likelihood_ratio_test(ROWS, 1, error_cov=errors, **QUICK)
        for errors in (variances, variances[..., None] * np.eye(2))
    )
    assert whole.statistic == pytest.approx(plain.statistic, abs=1e-3)
    assert_allclose(whole.null_statistics, plain.null_statistics, atol=0.05)
