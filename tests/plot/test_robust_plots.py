"""Outlines hold the share that they claim, with t components and noise too."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.path import Path

import gaussmix as gx

SCALE = [[[2, 1], [1, 1]]]
HEAVY = gx.RobustMixture([1], [[0, 0]], SCALE, 1.5)
NOISY = gx.RobustMixture([0.85], [[0, 0]], SCALE, noise_weight=0.15, noise_box=[[-9, -9], [9, 9]])


@pytest.mark.parametrize(("plot", "model"), [("clusters", HEAVY), ("contours", HEAVY), ("contours", NOISY)])
def test_outlines(plot, model):
    ax = getattr(gx.plot, plot)(model, probability=0.8, ax=Figure())
    points = ax.patches[0].get_xy() if plot == "clusters" else ax.lines[-1].get_xydata()
    inside = Path(points[np.isfinite(points[:, 0])]).contains_points(model.sample(20_000, seed=1))
    assert inside.mean() == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize("plot", ["clusters", "density"])
def test_noise_is_in_the_legend(plot):
    ax = getattr(gx.plot, plot)(NOISY, NOISY.sample(200, seed=0), ax=Figure())
    assert "noise" in [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_cut_has_the_conditional_density():
    heights, y = gx.plot.conditioning(HEAVY, at=3, ax=Figure())[2].lines[0].get_data()
    np.testing.assert_allclose(heights, HEAVY.condition({0: 3}).pdf(y))
