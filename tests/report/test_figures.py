"""The figures behind a report, against what the public verbs and other libraries give."""

import numpy as np
import pytest
from scipy import stats
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import gaussmix as gx
from gaussmix.report import review as reviewing
from gaussmix.report.profiles import Profiles
from gaussmix.report.views import best_columns, discriminants
from gaussmix.sources.options import RowOptions


def reviewed(model, data, **options):
    with RowOptions(**options).unweighted(data) as source:
        return reviewing.review(model, source, [0, 2])


def test_sizes_and_gaps_whatever_the_parts(truth, gappy, monkeypatch):
    rows, weights = gappy
    used = (weights > 0) & ~np.isnan(rows).all(axis=1)
    whole = reviewed(truth, rows, sample_weight=weights)
    monkeypatch.setattr(reviewing, "_CELLS_AT_ONCE", 1000)
    parts = reviewed(truth, rows, sample_weight=weights)
    shares = truth.posterior(rows)
    for found in (whole, parts):
        np.testing.assert_allclose(found.sizes, np.bincount(shares.argmax(axis=1), weights * used, 4))
        assert found.clear.sum() == pytest.approx(weights @ (used & (shares.max(axis=1) >= 0.9)))
        assert found.gaps.tolist() == np.isnan(rows[used]).sum(axis=0).tolist()
        drawn = np.bincount(found.drawn.labels, minlength=4) / len(found.drawn)
        np.testing.assert_allclose(drawn, found.sizes / found.sizes.sum(), atol=0.02)
    assert whole.positions.tolist() == parts.positions.tolist()


def test_the_oddest_rows_and_their_cells(truth):
    rows = truth.sample(500, seed=1)
    rows[17, 1] += 9
    cells = reviewing.blamed(truth, reviewed(truth, rows))
    assert [cell.position for cell in cells] == truth.logpdf(rows).argsort()[:10].tolist()
    assert [cell.column for cell in cells] == truth.explain(rows[[c.position for c in cells]]).argmin(
        1
    ).tolist()


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_gaps_make_no_row_odd_in_any_units(unit):
    model = gx.Mixture([1], [[0, 0, 0]], [np.diag([1, unit**2, 1])])
    rows = np.array([[0, 0, 0], [0, np.nan, 0], [3, np.nan, 0], [0, 2.5 * unit, 0]])
    first, second, *_ = reviewing.blamed(model, reviewed(model, rows))
    assert (first.position, first.column, second.position, second.column) == (2, 0, 3, 1)
    assert (first.expected, first.tail) == pytest.approx((0, 2 * stats.norm.sf(3)))


def test_contrasts():
    model = gx.Mixture([0.5, 0.5], [[0, -3, 1], [0, 3, -1]], [np.diag([1, 16, 3])] * 2)
    contrasts = Profiles(model)
    np.testing.assert_allclose(contrasts.separations, [0, 9 / 25, 1 / 4], atol=1e-15)
    np.testing.assert_allclose(contrasts.shifts[1], [0, 0.6, -0.5])
    assert contrasts.ranked == [1, 2, 0]
    assert [(mark["word"], mark["name"]) for mark in contrasts.marks(1)] == [
        ("high", "column 1"),
        ("low", "column 2"),
    ]


def test_a_copy_of_a_column_adds_nothing_to_a_view():
    cov = [[1, 0.999, 0], [0.999, 1, 0], [0, 0, 1]]
    assert best_columns(gx.Mixture([0.5, 0.5], [[0, 0, 0], [4, 4, 2]], [cov] * 2), 2) == [0, 2]


def test_discriminants_are_fishers(truth):
    labels = truth.predict(rows := truth.sample(4000, seed=0))
    parts = [rows[labels == c] * [1e-3, 1, 1e3] for c in range(3)]
    model = gx.Mixture(
        [len(p) / 4000 for p in parts], [p.mean(0) for p in parts], [np.cov(p.T, ddof=0) for p in parts]
    )
    matrix, rows = discriminants(model)[0], rows * [1e-3, 1, 1e3]
    own, theirs = rows @ matrix, LinearDiscriminantAnalysis().fit_transform(rows, labels)
    assert np.abs(np.corrcoef(own.T, theirs.T)[[0, 1], [2, 3]]).min() > 0.999
    np.testing.assert_allclose(np.cov(own.T, ddof=0), np.eye(2), atol=0.01)
