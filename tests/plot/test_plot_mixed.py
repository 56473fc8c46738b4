"""Plots of categorical and transformed columns are in the user's units, and hold what they say."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path
from mixed_models import PROBABILITIES, mixed, sampled
from numpy.testing import assert_allclose

import gaussmix as gx
from gaussmix import plot

PAIR = ["pay", "share"]


@pytest.mark.parametrize("kind", ["both", "powers"])
def test_a_region_holds_its_share_of_the_component(kind):
    model = mixed(kind)
    ax = plot.clusters(model, sampled(model, 50, gaps=0.2), PAIR, probability=0.8, ax=Figure())
    for component, patch in zip(model, ax.patches, strict=True):
        rows = component.marginal(PAIR).sample(20_000, seed=0)
        assert Path(patch.get_xy()).contains_points(rows).mean() == pytest.approx(0.8, abs=0.01)


def test_a_contour_follows_the_density_in_the_users_units():
    pair = mixed("both").marginal(PAIR)
    points = plot.contours(pair, probability=0.7, ax=Figure()).lines[-1].get_xydata()
    heights = pair.logpdf(points[~np.isnan(points[:, 0])])
    assert np.ptp(heights) < 0.02
    assert (pair.logpdf(pair.sample(50_000, seed=0)) > heights.mean()).mean() == pytest.approx(0.7, abs=0.01)


@pytest.mark.parametrize("column", PAIR)
def test_a_density_has_the_jacobian(column):
    model = mixed("both")
    x, y = plot.density(model, sampled(model, 200), column, ax=Figure()).lines[0].get_data()
    assert np.trapezoid(y, x) == pytest.approx(1, abs=0.01)


def test_bands_and_cuts_are_in_the_users_units():
    model = mixed("both")
    x, mean = plot.regression(model, columns=PAIR, probability=0.99, ax=Figure()).lines[0].get_data()
    assert_allclose(mean, model.marginal(PAIR).conditional("pay").mean(x)[:, 0])
    heights, y = plot.conditioning(model, columns=PAIR, at=2, ax=Figure())[2].lines[0].get_data()
    assert_allclose(heights, model.condition({"pay": 2}).marginal("share").pdf(y))
    assert plot.surface(model, PAIR, ax=Figure()).xy_dataLim.y1 == pytest.approx(10, abs=1)


def test_profiles_show_each_level():
    model = mixed("both")
    rows = sampled(model, 200, gaps=0.1)
    ax = plot.profiles(model, rows[["flag", "job"]], ax=Figure())
    assert_allclose([line.get_xdata() for line in ax.lines], np.hstack(list(PROBABILITIES.values())))
    assert_allclose(
        [bar.get_width() for bar in ax.patches[3:]], rows["flag"].value_counts(normalize=True).sort_index()
    )
    assert len(plot.density(model, rows.to_numpy(), "job", ax=Figure()).patches) == 3


def test_levels_stay_text():
    model = gx.MixedMixture([1], levels={"a": ["$x_{$", "\x1b"]}, probabilities={"a": [[0.5, 0.5]]})
    ax = plot.density(model, ax=Figure())
    ax.figure.savefig(io.BytesIO(), format="svg")
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a = $x_{$", "a = \\x1b"]


def test_other_plots_keep_to_numeric_columns():
    assert plot.pairs(mixed("both"), ax=Figure()).shape == (3, 3)
    with pytest.raises(ValueError, match=r"'job' is categorical\. Use plot\.profiles"):
        plot.clusters(mixed("both"), columns=["pay", "job"])
    with pytest.raises(ValueError, match=r"has 0\. Use plot\.profiles"):
        plot.pairs(mixed("latent"))
    with pytest.raises(ValueError, match="has none"):
        plot.profiles(mixed("transformed"))
