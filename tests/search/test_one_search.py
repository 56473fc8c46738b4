"""The same rows, options and seed give the same fit through every verb."""

import numpy as np
import pandas as pd
import pytest
from making import random_mixture, with_gaps
from numpy.testing import assert_allclose, assert_array_equal

import gaussmix as gx

pytestmark = pytest.mark.filterwarnings("ignore::gaussmix.CollapseWarning")


def awkward_tables(count):
    """Overlapping clusters, which have many optima, and tables that take each branch of the search."""
    rng = np.random.default_rng(0)
    tables = [
        random_mixture(3, 2, seed, 1.0).sample(rng.integers(70, 160), seed=seed) for seed in range(count)
    ]
    tables[0], tables[1][:, 1], tables[2], tables[3] = (
        with_gaps(tables[0], 0.1),
        7.0,
        tables[2].round(),
        tables[3][:7],
    )
    tables[4] *= 1e30
    tables[5][::3] = [100, 100] + 30 * tables[5][::3]
    tables[6][:, 0] *= rng.random(len(tables[6])) < 0.5
    return tables


def in_groups(tables, k, **options):
    keys = np.arange(len(tables)).repeat(list(map(len, tables)))
    return [row["loglik"] for row in gx.fit_groups(np.concatenate(tables), k, by=keys, **options).table]


@pytest.mark.parametrize(
    ("k", "options"),
    [
        (3, {}),
        (5, {"covariance": "diag"}),
        (3, {"covariance": "tied", "seed": 5}),
        (2, {"covariance": "VEV"}),
        (2, {"tails": 4}),
        (2, {"choose": "likelihood", "effort": 0.2}),
    ],
)
def test_a_group_gets_what_fit_gives_whatever_the_other_groups(k, options):
    tables = awkward_tables(12)
    together = in_groups(tables, k, **options)
    assert_allclose(together, [gx.fit(rows, k, **options).loglik for rows in tables], rtol=1e-9)
    assert_array_equal(in_groups(tables[::-1], k, threads=1, **options)[::-1], together)


def test_crabs_are_found_as_a_group_too(shared_data):
    crabs = pd.read_csv(shared_data.parent / "league/labelled/crabs.csv").drop(columns="label")
    assert in_groups([crabs], 4) == pytest.approx([gx.fit(crabs, 4).loglik], abs=1e-6)


@pytest.mark.parametrize("options", [{}, {"transform": "box-cox", "effort": 0.3}, {"tails": 5, "seed": 1}])
def test_one_family_is_always_finished(options):
    rng = np.random.default_rng(0)
    rows = np.exp(0.3 * (0.6 * rng.normal(size=(300, 1)) + 0.8 * rng.normal(size=(300, 3))))
    selection = gx.select(rows, [1, 2, 5], covariance="VVI", **options)
    for row in selection.table:
        assert not row["abandoned"]
        assert row["bic"] == pytest.approx(gx.fit(rows, row["k"], covariance="VVI", **options).bic, abs=1e-6)
    assert "abandoned" not in selection.summary()


def test_a_row_is_what_fit_gives_or_is_marked_as_abandoned(tmp_path):
    rows = random_mixture(3, 3, separation=2).sample(200, seed=0)
    selection = gx.select(rows, range(1, 6))
    for row, line in zip(selection.table, selection.summary().splitlines()[2:], strict=False):
        assert ("abandoned" in line) == row["abandoned"] != row["converged"]
        if not row["abandoned"] and not row["reason"]:
            assert row["loglik"] == pytest.approx(
                gx.fit(rows, row["k"], covariance=row["covariance"]).loglik, abs=1e-6
            )
    assert not selection.table[0]["abandoned"]
    selection.report(tmp_path / "page.html", rows)
    count = sum(row["abandoned"] for row in selection.table)
    assert f"left {count} behind, and they were abandoned" in (tmp_path / "page.html").read_text(
        encoding="utf-8"
    )
