import numpy as np
import pandas as pd
import pytest

import gaussmix as gx


@pytest.fixture(scope="module")
def rows():
    """A far cluster, and a round one that has no best place to be cut."""
    rng = np.random.default_rng(0)
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    ring = np.column_stack([np.cos(angles), np.sin(angles)])
    return np.vstack([ring, rng.normal(30, 0.5, (40, 2))])


def test_a_real_cluster_comes_back_and_an_arbitrary_cut_does_not(rows):
    steps = []
    stable = gx.fit(rows, 3, covariance="EII", effort=0.1).stability(rows, 60, progress=steps.append)
    assert (stable.jaccard[2], stable.recovered[2], stable.dissolved[2]) == (1, 1, 0)
    # Half rings turned by t have a similarity of (π − t) / (π + t), whose mean up to π / 2 is 4 log 1.5 − 1.
    # Its standard deviation is 0.19, so this is three standard errors.
    np.testing.assert_allclose(stable.jaccard[:2], 4 * np.log(1.5) - 1, atol=0.09)
    assert steps[-1] == ("resampling", 60, 60)


def test_a_poor_optimum_is_found_out():
    """Refits that began at the fit would stay with it."""
    rows = gx.Mixture([1 / 3] * 3, [0, 20, 40], [1, 1, 1]).sample(150, seed=0)
    stuck = gx.fit(rows, init=gx.Mixture([0.2, 0.2, 0.6], [-0.7, 0.7, 30], [0.5, 0.5, 100]), effort=0.1)
    assert (stuck.stability(rows, 3).jaccard[2] < 0.6).all()


@pytest.mark.parametrize(
    "options",
    [{"noise": True}, {"categorical": "c", "transform": {"x": "log"}}, {"fixed": {"weights": [0.25, 0.75]}}],
)
def test_other_models_with_gaps_and_weights(options):
    rng, far = np.random.default_rng(0), np.arange(120) < 30
    table = pd.DataFrame({"x": rng.normal(10 + 30 * far), "y": rng.normal(30 * far), "w": np.arange(120) % 3})
    table.loc[::7, "y"] = table.loc[6, "x"] = np.nan
    table = table.assign(c=np.where(far, "a", "b")) if "categorical" in options else table
    fit = gx.fit(table, 2, sample_weight="w", effort=0.1, **options)
    stable = fit.stability(table, 2, sample_weight="w")
    assert stable.similarities.shape == (2, 2 + ("noise" in options))
    assert (stable.jaccard[:2] > 0.9).all()
    assert ("noise" in stable.summary()) == ("noise" in options)
    with pytest.raises(ValueError, match="Pass the data and weights that were fitted"):
        fit.stability(table[:50], sample_weight="w")
