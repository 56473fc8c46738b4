import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal

import gaussmix as gx
from gaussmix.sklearn import MixtureRegressor


def survey(n=600, seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(n, 2)), rng.lognormal(0, 1, n)


def kish(weights):
    return weights.sum() ** 2 / np.square(weights).sum()


def codes(fit):
    return [note.code for note in fit.notes]


def test_criteria_count_the_effective_rows():
    rows, weights = survey()
    fit = gx.fit(rows, sample_weight=weights)
    truth = multivariate_normal(np.average(rows, 0, weights), np.cov(rows.T, aweights=weights, ddof=0))
    loglik = kish(weights) * np.average(truth.logpdf(rows), weights=weights)
    assert (fit.weight_kind, fit.n_rows, codes(fit)) == ("sampling", 600, ["weights"])
    assert (fit.effective_rows, fit.loglik) == pytest.approx((kish(weights), loglik))
    assert fit.bic == pytest.approx(5 * np.log(kish(weights)) - 2 * loglik)


@pytest.mark.parametrize("options", [{}, {"prior": True}, {"transform": "yeo-johnson"}, {"tails": 5}])
def test_only_the_ratios_of_sampling_weights_matter(options):
    rows, weights = survey(200)
    rows[:80] += 6
    small, large = (gx.fit(rows, 2, sample_weight=weights * scale, **options) for scale in (1e-9, 4812.37))
    assert small.bic == pytest.approx(large.bic, abs=1e-3)
    assert small.model.means == pytest.approx(large.model.means, abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_population_weights_invent_no_clusters(seed):
    rows, weights = survey(seed=seed)
    assert gx.select(rows, [1, 2, 3], covariance="full", sample_weight=5000 * weights).best.k == 1


def test_a_few_heavy_rows_make_no_cluster():
    for seed in range(6):
        rng = np.random.default_rng(seed)
        rows, weights = rng.normal(size=(1000, 3)), rng.lognormal(0, 2, 1000)
        assert gx.select(rows, [1, 2, 3], covariance="full", sample_weight=weights).best.k == 1
        assert gx.fit_groups(rows, [1, 2], by=np.zeros(1000), sample_weight=weights)[0].k == 1


def test_the_kind_can_be_given():
    rows, weights = survey()
    counts = gx.fit(rows, sample_weight=weights, weight_kind="counts")
    assert (counts.effective_rows, counts.notes) == (pytest.approx(weights.sum()), ())
    whole = np.ceil(1000 * weights)
    sampling = gx.fit(rows, sample_weight=whole, weight_kind="sampling")
    assert (sampling.effective_rows, sampling.notes) == (pytest.approx(kish(whole)), ())
    with pytest.raises(ValueError, match="weight_kind must be"):
        gx.fit(rows, weight_kind="survey")


def test_rows_that_are_not_used_do_not_count():
    rows, weights = survey()
    rows[:50], weights[50:100] = np.nan, 0
    assert gx.fit(rows, sample_weight=weights).effective_rows == pytest.approx(kish(weights[100:]))
    weights[50:] = 2
    assert gx.fit(rows, sample_weight=weights).weight_kind == "counts"


def test_the_kind_is_that_of_all_the_weights_wherever_the_rows_are(tmp_path):
    rows, weights = survey()
    weights[:300] = 2
    table = pd.DataFrame({"x": rows[:, 0], "y": rows[:, 1], "w": weights})
    table.to_csv(path := tmp_path / "survey.csv", index=False)
    expected = gx.fit(rows, sample_weight=weights).bic
    for data in table, path, [table[:300], table[300:]], dd.from_pandas(table, 2):
        assert gx.fit(data, sample_weight="w").bic == pytest.approx(expected)


def test_an_open_source_keeps_its_own_weights(tmp_path):
    rows, weights = survey()
    pd.DataFrame({"x": rows[:, 0], "w": weights}).to_csv(path := tmp_path / "survey.csv", index=False)
    with gx.open_files(path, weight_column="w") as source:
        assert gx.fit(source).effective_rows == pytest.approx(kish(weights))
        assert gx.fit(source, weight_kind="counts").effective_rows == pytest.approx(weights.sum())


def test_whole_weights_like_a_surveys_get_a_message():
    rows, weights = survey()
    answers = np.random.default_rng(0).integers(0, 3, (600, 3))
    for data, options in (rows, {}), (rows[:, 0], {}), (answers, {"categorical": "all"}):
        with pytest.warns(gx.InputWarning, match="weight_kind='sampling'"):
            fit = gx.fit(data, sample_weight=np.ceil(1000 * weights), **options)
        assert (fit.weight_kind, codes(fit)[0]) == ("counts", "survey_weights")


def test_tables_of_counts_get_no_message():
    rng = np.random.default_rng(0)
    counts, edges = np.histogram(rng.normal(size=50_000), 60)
    assert not gx.fit(edges[1:], sample_weight=counts).notes
    for columns in rng.integers(0, 3, (9000, 3)), rng.normal(size=(90_000, 2)).round(1):
        cells, counts = np.unique(columns, axis=0, return_counts=True)
        assert not gx.fit(cells, sample_weight=counts).notes


def test_standard_errors_are_the_designs():
    rows, weights = survey()
    table = pd.DataFrame({"x": rows[:, 0], "w": 300 * weights})
    fit = gx.fit(table, sample_weight="w")
    design = np.linalg.norm(weights * (rows[:, 0] - fit.model.mean[0])) / weights.sum()
    assert fit.standard_errors(table, 400).means[0, 0] == pytest.approx(design, rel=0.12)


@pytest.fixture
def shuffled():
    """Rows in another order than ``low``, which marks those near 0."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(np.repeat([0, 9], 60)), "low": np.arange(120) < 60})
    return table.sample(frac=1, random_state=0)[["x"]], table["low"]


VERBS = {
    "sample_weight": lambda data, low: gx.fit(data, sample_weight=low * 1).model.means,
    "labels": lambda data, low: gx.fit(data, labels=low).model.means,
    "init": lambda data, low: gx.fit(data, init=low * 1, max_iter=0).model.means,
    "error_cov": lambda data, low: gx.fit(data, error_cov=low * 9.0).model.means,
    "select": lambda data, low: gx.select(data, 1, sample_weight=low * 1).best.bic,
    "chunks": lambda data, low: gx.fit([data[:50], data[50:]], sample_weight=low * 1).bic,
    "stream": lambda data, low: gx.Stream(1).update(data, low * 1).model.means,
    "logpdf": lambda data, low: gx.Gaussian(0, 1).logpdf(data, error_cov=low * 9.0),
    "denoise": lambda data, low: gx.Gaussian(0, 1).denoise(data, low * 9.0)[0],
    "learn": lambda data, low: gx.learn(data, sample_weight=low * 1, effort=0.1).logpdf(data),
    "errors": lambda data, low: gx.fit(data, sample_weight=low * 1).standard_errors(
        data, 3, sample_weight=low * 1
    )[1],
    "regressor": lambda data, low: MixtureRegressor(1).fit(data, data["x"] ** 2, low * 1).predict(data),
}


@pytest.mark.parametrize("verb", VERBS)
def test_a_series_follows_the_index(shuffled, verb):
    data, low = shuffled
    assert np.array_equal(VERBS[verb](data, low), VERBS[verb](data, low[data.index].to_numpy()))


def test_a_series_follows_the_index_of_a_dask_frame(shuffled):
    data, low = shuffled
    expected, lazy = gx.fit(data, sample_weight=low * 1).bic, dd.from_pandas(data, 2, sort=False)
    for weights in low, dd.from_pandas(low, 2), lazy["x"] < 4.5:
        assert gx.fit(lazy, sample_weight=weights * 1).bic == pytest.approx(expected)


def test_an_index_that_cannot_be_matched_is_refused(shuffled):
    data, low = shuffled
    with pytest.raises(ValueError, match="labels that repeat"):
        gx.fit(data.set_axis(data.index // 2), labels=low.set_axis(low.index // 2))
    with pytest.raises(ValueError, match="another index than the data"):
        gx.fit(data, labels=low.set_axis(low.index + 5))


def test_an_index_that_only_numbers_the_rows_goes_by_position(shuffled):
    data, low = shuffled
    named = data.set_axis([f"row {j}" for j in data.index])
    assert gx.fit(named, sample_weight=low * 1).bic == gx.fit(named, sample_weight=low.to_numpy() * 1).bic
