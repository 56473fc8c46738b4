"""The default search finds real groups, and always gives a model that can be used."""

import warnings

import numpy as np
import pandas as pd
import pytest
from making import FAMILIES, TYPES, never_falls, random_mixture, same_partition, steps, two_blobs, with_gaps
from scipy.stats import multivariate_normal
from sklearn.metrics import adjusted_rand_score

import gaussmix as gx

pytestmark = pytest.mark.filterwarnings("error")


def codes(fit):
    return {note.code for note in fit.notes}


def blobs(rng, n=500, apart=4):
    group = rng.integers(2, size=n)
    return rng.normal(size=(n, 2)) + apart * group[:, None], group


TIED = {
    "coin": lambda rng, n: rng.integers(2, size=n),
    "rare flag": lambda rng, n: rng.random(n) < 0.05,
    "rare count": lambda rng, n: rng.poisson(0.1, n) * rng.integers(1, 4, n),
    "likert": lambda rng, n: rng.choice(5, n, p=[0.5, 0.2, 0.15, 0.1, 0.05]),
    "half zeros": lambda rng, n: rng.exponential(size=n) * (rng.random(n) < 0.5),
    "mostly zeros": lambda rng, n: rng.gamma(2, size=n) * (rng.random(n) < 0.15),
}


@pytest.mark.parametrize("covariance", ["full", "tied", "diag"])
@pytest.mark.parametrize("kind", TIED)
def test_a_tied_column_does_not_hide_the_groups(kind, covariance):
    rng = np.random.default_rng(1)
    rows, group = blobs(rng)
    rows = np.c_[rows, TIED[kind](rng, len(rows))]
    assert adjusted_rand_score(group, gx.fit(rows, 2, covariance=covariance).model.predict(rows)) > 0.95


@pytest.mark.parametrize("kind", ["coin", "rare flag", "half zeros"])
def test_a_tied_column_does_not_make_groups(kind):
    rng = np.random.default_rng(2)
    rows = np.c_[rng.normal(size=(400, 2)), TIED[kind](rng, 400)]
    best = gx.select(rows, range(1, 5), covariance=["EEI", "EEE"] if kind == "coin" else "EEI").best
    # The skew of the values that are not zero is real, and may earn components. The ties alone may not.
    assert best.k == 1 or (kind == "half zeros" and best.model.covs[:, 2, 2].min() > 0.01)


@pytest.mark.parametrize("verb", ["fit", "select"])
def test_a_column_may_be_constant_within_a_cluster(verb):
    rng = np.random.default_rng(0)
    rows, group = blobs(rng)
    rows = np.c_[rows, group * rng.normal(5, 1, len(rows)).round()]
    fit = gx.fit(rows, 2) if verb == "fit" else gx.select(rows, range(1, 5), covariance=TYPES[:3]).best
    assert fit.k == 2
    assert same_partition(fit.model.predict(rows), group)
    assert "steadied" in codes(fit)
    assert np.linalg.eigvalsh(fit.model.covs).min() >= 1 / 12
    assert fit.loglik == pytest.approx(fit.model.logpdf(rows).sum())


def test_zeros_beside_a_gaussian_are_split_off():
    values = np.r_[np.zeros(300), np.random.default_rng(0).normal(10, 2, 700)]
    with pytest.warns(gx.CollapseWarning, match="steadied"):
        model = gx.fit(values, 2).model
    np.testing.assert_allclose(model.weights, [0.7, 0.3], atol=1e-6)
    np.testing.assert_allclose(model.means[:, 0], [values[300:].mean(), 0], atol=1e-3)
    assert model.covs[0, 0, 0] == pytest.approx(values[300:].var(), rel=0.01)


@pytest.mark.parametrize("covariance", TYPES)
def test_a_sound_result_is_a_maximum_of_the_plain_likelihood(covariance):
    rows = random_mixture(3, 3, separation=1.5).sample(300, seed=0).round(1)
    fit = gx.fit(rows, 3, covariance=covariance)
    assert "steadied" not in codes(fit)
    assert steps(rows, 20, init=fit.model, covariance=covariance).loglik == pytest.approx(
        fit.loglik, abs=1e-5
    )


@pytest.mark.parametrize("n", [100, 5000])
def test_tight_clusters_beside_a_wide_one_are_not_pooled_away(n):
    rng, labels = np.random.default_rng(0), np.arange(3 * n) % 3
    values = np.array([0, 1, 150])[labels] + np.array([0.02, 0.02, 20])[labels] * rng.normal(size=3 * n)
    assert same_partition(gx.fit(values, 3).model.predict(values), labels)


@pytest.mark.parametrize("gaps", [0, 0.15])
@pytest.mark.parametrize("covariance", FAMILIES)
def test_more_columns_than_rows(covariance, gaps):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(120, 24)) + 4 * (np.arange(120) % 2)[:, None]
    fit = gx.fit(with_gaps(rows[:20], gaps), 2, covariance=covariance)
    assert same_partition(fit.model.predict(rows), np.arange(120) % 2)
    # The true model scores −34.7.
    assert fit.model.logpdf(rows[20:]).mean() > -70
    assert never_falls(fit.history)
    assert fit.converged


@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize("third", ["constant", "sum"])
def test_a_new_row_may_break_what_always_held(third, k):
    rows = two_blobs()
    rows = np.c_[rows, rows.sum(axis=1) if third == "sum" else np.zeros(200)]
    fit, without = gx.fit(rows, k), gx.fit(rows[:, :2], k)
    assert "flat_columns" in codes(fit)
    assert fit.model.logpdf(rows + np.array([0, 0, 1])).min() > -1e4
    np.testing.assert_allclose(fit.model.covs[:, :2, :2], without.model.covs, rtol=1e-9)


@pytest.mark.parametrize("covariance", ["EEV", "VEV", "EVE", "VVE"])
def test_families_with_axes_take_columns_of_very_different_size(covariance):
    rows = random_mixture(3, 4, separation=1).sample(300, seed=0) * [1e-4, 1, 1e5, 1]
    assert never_falls(gx.fit(rows, 3, covariance=covariance, effort=0.1).history)


def test_one_gaussian_with_many_gaps_and_few_rows():
    rows = with_gaps(np.random.default_rng(0).normal(size=(145, 40)), 0.1)
    fit = gx.fit(rows[:45])
    assert never_falls(fit.history)
    assert fit.model.logpdf(rows[45:]).mean() > -80


def test_the_steadied_objective_is_what_the_manual_says():
    rows = np.c_[two_blobs()[:, 0], np.arange(200) // 100]
    fit = gx.fit(rows, 2)
    model, (blur, pull, _, _, target, _) = fit.model, fit._steadying
    terms, penalty = [], 0
    for weight, mean, cov, own in zip(model.weights, model.means, model.covs, target[0], strict=True):
        terms.append(
            weight
            * multivariate_normal.pdf(rows, mean, cov)
            * np.exp(-np.linalg.inv(cov).diagonal() @ blur / 2)
        )
        ratio = np.linalg.solve(cov, own)
        penalty += pull * (ratio.trace() - np.log(np.linalg.det(ratio)) - 2) / 2
    assert (pull, *blur) == pytest.approx((4, 0, 1 / 12))
    assert fit.history[-1] == pytest.approx(np.log(sum(terms)).sum() - penalty, rel=1e-12)


def customers(collapse, n=300):
    """A tight cluster of n rows beside a wide one, and a third column that collapses in the first."""
    rng = np.random.default_rng(0)
    tight, wide = (
        rng.normal([30, 4, 0], [5, 1, 0], (n, 3)),
        rng.normal([5000, 300, 900], [1000, 60, 200], (100, 3)),
    )
    if collapse == "flag":
        wide[:, 2] = rng.random(100) < 0.8
    elif collapse == "sum":
        tight[:, 2] = tight[:, 0] + tight[:, 1]
    return np.r_[tight, wide]


VERBS = {
    "fit": lambda rows: gx.fit(rows, 2),
    "diag": lambda rows: gx.fit(rows, 2, covariance="diag"),
    "select": lambda rows: gx.select(rows, [1, 2], covariance="full").best,
    "groups": lambda rows: gx.fit_groups(np.r_[rows, 2 * rows], 2, by=np.repeat([0, 1], len(rows)))[0],
    "labels": lambda rows: gx.fit(rows, labels=(rows[:, 0] > 100).astype(int)),
    "init": lambda rows: gx.fit(rows, init=(rows[:, 0] > 100).astype(int)),
    "t": lambda rows: gx.fit(rows, 2, tails="t"),
    "gaps": lambda rows: gx.fit(with_gaps(rows, 0.1), 2),
}


@pytest.mark.parametrize("collapse", ["flag", "zeros", "sum"])
@pytest.mark.parametrize("verb", VERBS)
def test_a_collapse_in_one_column_leaves_the_others_alone(verb, collapse):
    rows = customers(collapse)
    with warnings.catch_warnings(action="ignore", category=gx.CollapseWarning):
        model = VERBS[verb](rows).model
    covs = model.scales if verb == "t" else model.covs
    for cov, own in zip(covs, (rows[:300], rows[300:]), strict=True):
        np.testing.assert_allclose(np.sqrt(cov.diagonal()[:2]), own[:, :2].std(axis=0), rtol=0.06)
    assert np.linalg.eigvalsh(covs).min() > 1e-3


@pytest.mark.parametrize("n", [12, 40])
def test_a_small_tight_cluster_keeps_its_size_beside_a_flag(n):
    rows = customers("flag", n)
    assert np.sqrt(gx.fit(rows, 2).model.covs[1, 0, 0]) < 1.5 * rows[:n, 0].std()


def test_the_errors_of_a_steadied_fit_are_each_components_own():
    for seed in range(3):
        rows = customers("flag", 60)[:: 1 if seed % 2 else -1]
        assert gx.fit(rows, 2, seed=seed).standard_errors(rows, 20).covs[1, 0, 0] < 10


@pytest.mark.parametrize("noise", [1e-2, 1e-3, 2e-4])
@pytest.mark.parametrize("design", ["uniform", "grid", "flag"])
def test_precise_lines_are_not_a_collapse(design, noise):
    rng = np.random.default_rng(0)
    x, first = rng.uniform(0, 10, 400), rng.random(400) < 0.5
    x = x.round() if design == "grid" else x
    rows = np.c_[x, np.where(first, 2 * x, 10 - x) + rng.normal(0, noise, 400)]
    rows = np.c_[rows, first & (rng.random(400) < 0.5)] if design == "flag" else rows
    for fit in gx.fit(rows, 2), gx.select(rows, [1, 2], covariance="full").best:
        covs = fit.model.covs
        assert np.sqrt(covs[:, 1, 1] - covs[:, 0, 1] ** 2 / covs[:, 0, 0]) == pytest.approx(
            [noise] * 2, rel=0.15
        )
        assert ("steadied" in codes(fit)) == (design == "flag")


def test_a_start_that_collapses_is_steadied_in_its_own_order():
    rows = np.r_[two_blobs()[:100], [[20.0, 20.0]] * 30]
    with pytest.warns(gx.CollapseWarning, match="steadied"):
        model = gx.fit(rows, init=(np.arange(130) < 100).astype(int)).model
    np.testing.assert_allclose(model.means[0], 20)
    assert np.linalg.eigvalsh(model.covs).min() > 0.01


def test_a_steadied_fit_is_resumed_and_resampled_as_one(tmp_path):
    rows = np.c_[with_gaps(two_blobs(), 0.1), np.arange(200) // 100]
    whole = gx.fit(rows, 2, checkpoint=tmp_path / "fit.json")
    again = gx.fit(rows, 2, checkpoint=tmp_path / "fit.json")
    np.testing.assert_allclose(again.model.covs, whole.model.covs, atol=1e-5)
    assert "steadied" in codes(again)
    assert whole.standard_errors(rows, 20).covs[:, 2, 2].max() < 1e-3


@pytest.mark.parametrize("far", [1e17, 1e20, 1e30])
def test_a_fill_value_leaves_the_clusters_alone(far):
    rows = np.r_[two_blobs(), [[far, far]]]
    with pytest.warns(gx.CollapseWarning):
        fit = gx.fit(rows, 3)
    assert same_partition(fit.model.predict(rows), np.arange(201) // 100)
    assert any("row 200 makes component 2" in note for note in fit.notes)


def test_equal_weights_have_one_order_and_the_search_is_counted():
    rows = np.random.default_rng(0).normal(size=(300, 2)) + np.repeat(
        [[28, 0], [0, 0], [14, 14]], 100, axis=0
    )
    for seed in range(4):
        fit = gx.fit(rows, 3, seed=seed)
        assert (np.diff(fit.model.means[:, 0]) > 0).all()
    assert "tries" in repr(fit)


def test_choose_is_checked():
    for verb in (gx.fit, gx.select):
        with pytest.raises(ValueError, match="'steady' or 'likelihood'"):
            verb(two_blobs(), 2, choose="best")


@pytest.fixture(scope="module")
def labelled(shared_data):
    def read(name):
        table = pd.read_csv(shared_data.parent / "league" / "labelled" / f"{name}.csv")
        return table.drop(columns="label").to_numpy(float), table["label"]

    return read


@pytest.mark.parametrize(
    ("name", "options", "least"),
    [
        ("ais", {}, 0.85),
        ("crabs", {}, 0.75),
        ("cytology", {}, 0.7),
        ("wine", {}, 0.9),
        ("wine", {"prior": True}, 0.9),
    ],
)
def test_real_classes_are_found(labelled, name, options, least):
    rows, labels = labelled(name)
    assert adjusted_rand_score(labels, gx.fit(rows, labels.nunique(), **options).model.predict(rows)) > least


def test_a_likelier_optimum_can_be_had(labelled):
    rows, _ = labelled("ais")
    with warnings.catch_warnings(action="ignore"):
        assert gx.fit(rows, 2, choose="likelihood").loglik > gx.fit(rows, 2).loglik + 5


def test_unseen_digits_score_sanely(labelled):
    rows, _ = labelled("digits")
    assert gx.fit(rows[:1200], 10).model.logpdf(rows[1200:]).mean() > -150


@pytest.mark.parametrize("seed", range(5))
def test_starts_that_agree_on_obvious_clusters_run_once(seed):
    rows, _ = blobs(np.random.default_rng(seed), 200)
    quick, thorough = gx.fit(rows, 2, seed=seed), gx.fit(rows, 2, seed=seed, effort=2)
    assert quick.loglik == pytest.approx(thorough.loglik, abs=1e-6)
    assert quick._searched[0] < 4 < thorough._searched[0]


def test_starts_that_agree_on_cutting_one_cloud_do_not_end_the_search():
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=300)
    rows = rng.normal(size=(300, 4)) + 20 * rng.normal(size=(300, 1)) + np.outer(group, [4, -4, 0, 0])
    assert adjusted_rand_score(group, gx.fit(rows, 2).model.predict(rows)) > 0.9
