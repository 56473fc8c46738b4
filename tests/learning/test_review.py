"""The figures behind a learned model's report."""

import numpy as np
import pytest
from scipy import stats

import gaussmix as gx
from gaussmix.learning import review


def test_a_large_table_is_sampled_but_its_extremes_are_searched(monkeypatch):
    monkeypatch.setattr(review, "_MOST_SCORED", 200)
    rows = np.random.default_rng(0).normal(size=(1000, 2))
    rows[777, 1], rows[5] = 50, np.nan
    model = gx.learn(rows, effort=0.1)
    found = review.TableReview(model, ((part, np.ones(100)) for part in np.split(rows, 10)))
    assert (found.length, found.n_rows, len(found.real)) == (1000, 999, 200)
    assert found.blamed()[0][:3] == (777, 1, 50)
    assert found.bars(0).distance == pytest.approx(
        stats.ks_2samp(found.real[:, 0], found.drawn[:, 0], nan_policy="omit").statistic
    )


def test_each_half_can_be_judged_though_a_column_is_nearly_empty_or_constant():
    rows = np.random.default_rng(0).normal(size=(60, 3)).round(3)
    rows[2:, 1], rows[3:, 2] = np.nan, 0.0
    model = gx.learn(rows, effort=0.1, kinds=dict.fromkeys(range(3), "continuous"))
    cells = review.TableReview(model, [(rows, np.ones(60))]).blamed()
    assert len(cells) == 10
    assert all(0 <= cell.tail <= 1 and cell.value == rows[cell.position, cell.column] for cell in cells)
