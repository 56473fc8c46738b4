"""``explain`` against conditioning on one row at a time."""

import numpy as np
import pandas as pd
import pytest
from making import random_mixture
from numpy.testing import assert_allclose
from scipy import stats

import gaussmix as gx

FULL = random_mixture(3, 4, separation=2)
MODELS = {
    "full": FULL,
    "tied": gx.Mixture(FULL.weights, FULL.means, FULL.covs[[0, 0, 0]]),
    "diagonal": gx.Mixture(FULL.weights, FULL.means, FULL.covs * np.eye(4)),
    "weightless": gx.Mixture([0.5, 0, 0.5], FULL.means, FULL.covs),
    "gaussian": FULL[1],
    "precision": gx.Gaussian.from_precision(FULL.means[0], FULL.covs[0]),
}


@pytest.mark.parametrize("name", MODELS)
def test_each_cell_is_judged_by_the_others(name):
    model = MODELS[name]
    rows = 1.5 * model.sample(25, seed=0)
    rows[np.random.default_rng(0).random(rows.shape) < 0.35] = np.nan
    rows[0] = np.nan
    expected = np.full(rows.shape, np.nan)
    for i, j in np.argwhere(~np.isnan(rows)).tolist():
        line = model.condition({c: rows[i, c] for c in range(4) if c != j})
        expected[i, j] = 2 * min(line.cdf(rows[i, j])[0], line.cdf(np.inf, rows[i, j])[0])
    assert_allclose(model.explain(rows), expected, rtol=1e-9)


def test_the_tails_of_the_models_own_rows_are_uniform():
    tails = FULL.explain(FULL.sample(50_000, seed=0))
    assert min(stats.kstest(column, "uniform").pvalue for column in tails.T) > 0.01


@pytest.mark.parametrize("wild", [1e3, 1e12, -1e300])
def test_a_wild_cell(wild):
    rows = FULL.means.copy()
    rows[:, 2] = wild
    for model in MODELS.values():
        tails = model.explain(rows)
        assert not tails[:, 2].any()
        assert not np.isnan(tails).any()


def test_frames_keep_their_labels_and_infinities_are_named():
    model = gx.Gaussian([0, 0], np.eye(2), names=["a", "b"])
    frame = pd.DataFrame({"id": ["x"], "b": [1.96], "a": [0]}, index=[7])
    assert model.explain(frame).round(3).to_dict() == {"b": {7: 0.05}, "a": {7: 1}}
    assert model.explain(np.empty((0, 2))).shape == (0, 2)
    with pytest.raises(ValueError, match="Row 0, column 'b' is infinite"):
        model.explain([0, np.inf])
