import numpy as np
import pandas as pd
import pytest
from making import FAMILIES, random_mixture, two_blobs, with_gaps
from scipy.special import entr

import gaussmix as gx


@pytest.mark.parametrize("name", ["faithful", "iris", "diabetes", "watermelon", "mcycle", "penguins"])
@pytest.mark.parametrize(("seed", "choose"), [(0, "likelihood"), (1, "likelihood"), (0, "steady")])
def test_the_best_bic_is_mclust_s_or_better(reference, dataset, name, seed, choose):
    best = gx.select(dataset(name), seed=seed, choose=choose).best
    assert best.bic <= -reference["mclust"][name]["default"]["bic"] + 1
    assert best.converged


@pytest.mark.parametrize("criterion", ["bic", "icl", "aic"])
def test_the_table_holds_every_candidate_in_order(criterion):
    rows = two_blobs()
    selection = gx.select(rows, range(1, 5), criterion=criterion)
    table, best = pd.DataFrame(selection.table), selection.best
    assert sorted(zip(table.covariance, table.k, strict=True)) == [
        (f, k) for f in sorted(FAMILIES) for k in range(1, 5)
    ]
    assert table[criterion].dropna().round(5).is_monotonic_increasing
    assert (table.k[0], table.covariance[0], table[criterion][0]) == (
        best.k,
        best.covariance,
        getattr(best, criterion),
    )
    assert best.loglik == pytest.approx(best.model.logpdf(rows).sum())
    np.testing.assert_allclose(table.bic, table.n_parameters * np.log(200) - 2 * table.loglik)
    assert criterion == "aic" or (best.k, best.covariance) == (2, "EII")
    assert best.covariance in repr(selection)


@pytest.mark.parametrize("seed", range(4))
def test_rounded_values_do_not_become_components(seed):
    selection = gx.select(np.random.default_rng(seed).normal(0, 1.5, 500).round())
    assert selection.best.k == 1
    assert {row["covariance"] for row in selection.table} == {"E", "V"}


def test_failures_have_reasons():
    table = gx.select(two_blobs()[95:105], [1, 2, 4, 20], covariance=["full", "EII"]).table
    reasons = {(row["covariance"], row["k"]): row["reason"] for row in table}
    assert reasons["EII", 2] is None
    assert "needs 24 rows" in reasons["full", 4]
    assert "there are 10" in reasons["EII", 20]
    assert all((row["bic"] is None) == (row["reason"] is not None) for row in table)


def test_where_all_collapse_one_is_returned_with_a_warning():
    with pytest.warns(gx.CollapseWarning):
        assert gx.select(np.repeat([0.0, 1.0], 30), [3, 4], covariance="V").best.k == 3


@pytest.mark.parametrize(("n", "gaps"), [(600, 0.15), (30_000, 0)])
def test_the_true_k_is_chosen(n, gaps):
    rows = with_gaps(random_mixture(4, 3, separation=5).sample(n, seed=0), gaps)
    seen = []
    best = gx.select(rows, range(2, 7), covariance=["full", "VEV", "diag"], progress=seen.append).best
    assert best.k == 4
    assert seen[-1].done == seen[-1].total


def test_weights_count_as_rows():
    rows, counts = two_blobs(), np.random.default_rng(0).integers(1, 3, 200)
    options = {"k": [1, 2], "covariance": ["EII", "VVV"]}
    weighted, repeated = (
        gx.select(rows, sample_weight=counts, **options),
        gx.select(rows.repeat(counts, 0), **options),
    )
    assert [row["bic"] for row in weighted.table] == pytest.approx([row["bic"] for row in repeated.table])


@pytest.mark.parametrize("seed", range(3))
def test_components_do_not_sit_on_the_diagonals_of_a_grid(seed):
    rows = np.random.default_rng(seed).multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 500).round()
    assert gx.select(rows, range(1, 8), covariance=["EEI", "EEE"]).best.k == 1


def test_the_winner_hangs_neither_on_the_seed_nor_on_the_range(shared_data):
    rows, families = pd.read_csv(shared_data / "scales.csv"), ["EEI", "VVI", "EEE", "VVV"]
    fits = [gx.select(rows, range(1, 6 + seed), covariance=families, seed=seed).best for seed in range(4)]
    assert len({(fit.k, fit.covariance, round(fit.bic)) for fit in fits}) == 1


def test_a_wide_table_gets_a_model_that_scores_new_rows():
    rows = np.random.default_rng(0).normal(size=(130, 40)) + 3 * (np.arange(130) % 2)[:, None]
    assert gx.select(rows[:30], [1, 2, 3]).best.model.logpdf(rows[30:]).mean() > -62


def test_cross_validation_estimates_the_likelihood_of_new_rows():
    truth = random_mixture(3, 2, separation=5)
    selection = gx.select(truth.sample(1500, seed=0), range(1, 5), covariance=["full", "EII"], criterion="cv")
    table = pd.DataFrame(selection.table)
    assert table.cv.is_monotonic_increasing
    assert (table.cv > -2 * table.loglik).all()
    assert selection.best.covariance == "full"
    expected = -2 * 1500 * truth.logpdf(truth.sample(100_000, seed=1)).mean()
    assert table.cv[0] == pytest.approx(expected, rel=0.02)
    assert "CV" in repr(selection)


def test_cross_validation_deals_out_a_count():
    rng = np.random.default_rng(0)
    rows = (rng.random((3000, 5)) < np.where(rng.random((3000, 1)) < 0.3, 0.8, 0.15)).astype(int)
    patterns, counts = np.unique(rows, axis=0, return_counts=True)
    options = {"k": [1, 2], "categorical": "all", "criterion": "cv", "effort": 0.3}
    listed, tabulated = gx.select(rows, **options), gx.select(patterns, sample_weight=counts, **options)
    assert [row["cv"] for row in tabulated.table] == pytest.approx(
        [row["cv"] for row in listed.table], abs=25
    )
    assert tabulated.best.k == 2
    values, counts = np.unique(rng.normal(size=400).round(), return_counts=True)
    assert gx.select(values, [1, 2], criterion="cv", sample_weight=counts).table[0]["cv"] > 1000


@pytest.mark.parametrize(
    "options",
    [{}, {"noise": True, "tails": 5}, {"transform": "yeo-johnson"}, {"rank": 1}, {"criterion": "sabic"}],
)
def test_the_table_describes_the_classes(gappy, options):
    rows, weights = (part[:500] for part in gappy)
    selection = gx.select(
        rows,
        [1, 3],
        covariance="diag",
        sample_weight=weights,
        weight_kind="counts",
        effort=0.1,
        tol=1e-4,
        **options,
    )
    weights = weights * ~np.isnan(rows).all(axis=1)
    best, one = selection.table
    z, n = selection.best.model.posterior(rows), weights.sum()
    assert best["sabic"] == pytest.approx(best["n_parameters"] * np.log((n + 2) / 24) - 2 * best["loglik"])
    assert best["relative_entropy"] == pytest.approx(
        1 - weights @ entr(z).sum(axis=1) / n / np.log(z.shape[1])
    )
    assert best["smallest_class"] == pytest.approx(np.bincount(z.argmax(axis=1), weights)[:3].min() / n)
    assert "noise" in options or (one["relative_entropy"], one["smallest_class"]) == (None, 1)
    assert f"{best['relative_entropy']:.3f}     {best['smallest_class']:.3f}" in selection.summary()
