import numpy as np
import pandas as pd
import pytest
from making import FAMILIES, random_mixture, two_blobs, with_gaps

import gaussmix as gx


@pytest.mark.parametrize("name", ["faithful", "iris", "diabetes", "watermelon", "mcycle", "penguins"])
@pytest.mark.parametrize("seed", [0, 1])
def test_the_best_bic_is_mclust_s_or_better(reference, dataset, name, seed):
    best = gx.select(dataset(name), seed=seed).best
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
