"""Plots take what users have, leave matplotlib as they found it, and refuse bad input by name."""

import io
import subprocess
import sys
import warnings

import matplotlib as mpl
import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib.figure import Figure

import gaussmix as gx
from gaussmix import plot

WITH_DATA = [plot.density, plot.clusters, plot.contours, plot.regression, plot.pairs, plot.conditioning]


def saved(drawn, kind="svg"):
    file = io.BytesIO()
    np.ravel(drawn)[0].figure.savefig(file, format=kind)
    return file.getvalue()


def draw(function, model, rows):
    return function(model, ax=Figure()) if function is plot.surface else function(model, rows, ax=Figure())


@pytest.mark.parametrize("function", [*WITH_DATA, plot.surface])
def test_names_stay_text_and_settings_stay_put(function):
    before = dict(mpl.rcParams.copy())
    model = gx.Gaussian([0, 0], [[1, 0.5], [0.5, 1]], names=["$a_{$\\x", "_b\x1b\nЖ"])
    with mpl.rc_context({"svg.fonttype": "none"}):
        text = saved(draw(function, model, model.sample(20, seed=0))).decode()
    assert "$a_{$\\x</text>" in text
    assert function is plot.density or ">_b\\x1b\\nЖ</text>" in text
    assert dict(mpl.rcParams.copy()) == before


def test_a_letter_that_the_font_lacks_comes_from_another_font():
    ax = plot.density(gx.Gaussian(0, 1, names=["の"]), ax=Figure())
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        saved(ax, "png")
    assert ax.get_xlabel() == "の"


def test_a_very_long_name_is_cut():
    label = plot.density(gx.Gaussian(0, 1, names=["word " * 5000]), ax=Figure()).get_xlabel()
    assert label.count("\n") == 2
    assert label.endswith("…")


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, dict])
def test_frames_are_matched_by_name_and_may_lack_other_columns(three, frame):
    a, b, _ = three.sample(30, seed=0).T
    ax = plot.contours(three, frame({"note": ["x"] * 30, "b": b, "a": a}), ax=Figure())
    np.testing.assert_array_equal(ax.lines[0].get_data(), [a, b])


@pytest.mark.parametrize("function", WITH_DATA)
@pytest.mark.parametrize(
    "case", ["constant column", "no rows", "one row", "empty column", "no weight", "diag"]
)
def test_awkward_input_is_drawn_within_finite_limits(function, case):
    rows = np.random.default_rng(0).normal(size=(40, 2))
    model = gx.Mixture([1, 0], [[0, 0], [1e6, 1e6]], [np.eye(2)] * 2)
    if case == "constant column":
        rows[:, 0] = 7
    if case in ("constant column", "diag"):
        model = gx.fit(rows, 2, covariance="diag")
    rows = {"no rows": rows[:0], "one row": rows[:1], "empty column": rows * [np.nan, 1]}.get(case, rows)
    for panel in np.ravel(function(model, rows, ax=Figure())):
        assert np.abs(panel.get_xlim()).max() < (np.inf if panel.get_xlabel() == "density" else 100)


def test_many_components_each_have_their_own_look():
    model = gx.Mixture(np.full(40, 1 / 40), np.arange(80).reshape(40, 2), [np.eye(2)] * 40)
    ax = plot.clusters(model, ax=Figure())
    assert len({(line.get_color(), line.get_marker()) for line in ax.lines}) == 40
    assert [text.get_text() for text in ax.texts] == [str(c) for c in range(40)]


@pytest.mark.parametrize("function", [plot.density, plot.clusters, plot.contours, plot.regression])
def test_vector_files_stay_small(three, function):
    assert len(saved(function(three, three.sample(300_000, seed=0), ax=Figure()), "pdf")) < 300_000


def test_the_callers_axes_are_used_and_returned(three):
    ax = Figure().subplots()
    assert plot.clusters(three, ax=ax) is ax
    assert ax.spines["top"].get_visible()
    for function, grid in (
        (plot.pairs, Figure().subplots(3, 3)),
        (plot.conditioning, Figure().subplots(1, 3)),
    ):
        assert (function(three, ax=grid) == grid).all()


def test_pyplot_is_used_only_when_there_is_no_ax_and_a_refusal_opens_no_figure():
    script = """
import sys, gaussmix as gx
from matplotlib.figure import Figure
model = gx.Gaussian([0, 0], [[1, 0], [0, 1]])
gx.plot.clusters(model, ax=Figure())
assert "matplotlib.pyplot" not in sys.modules
import matplotlib.pyplot as plt
plt.switch_backend("svg")
try:
    gx.plot.clusters(model, probability=95)
except ValueError:
    print(plt.get_fignums(), gx.plot.density(model).figure is plt.gcf(), plt.get_backend())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[] True svg\n"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: plot.clusters(np.zeros((3, 2))), "takes a Gaussian, a Mixture or a Fit"),
        (lambda m: plot.clusters(m.marginal("a")), "needs 2 columns"),
        (lambda m: plot.clusters(m, columns="a"), "shows 2 columns"),
        (lambda m: plot.density(m, columns="z"), "no column 'z'"),
        (lambda m: plot.density(m, [[0, 0, 0]], bins=-1), "bins must be"),
        (lambda m: plot.clusters(m, np.zeros((5, 2))), r"shape \(5, 2\)"),
        (lambda m: plot.clusters(m, {"a": [1], "c": [2]}), "lacks the model's column 'b'"),
        (lambda m: plot.density(m, [[0, 0, 0], [np.inf, 0, 0]]), "Row 1, column 'a' is infinite"),
        (lambda m: plot.contours(m, probability=[0.5, 1]), "below 1"),
        (lambda m: plot.regression(m, probability=[]), "probability"),
        (lambda m: plot.conditioning(m, at=np.nan), "at is missing"),
        (lambda m: plot.pairs(gx.Gaussian(np.zeros(13), np.eye(13))), "at most 12"),
        (lambda m: plot.pairs(m, ax=Figure().subplots()), r"shape \(3, 3\)"),
        (lambda m: plot.clusters(m, ax=Figure().subplots(2)), "one matplotlib Axes"),
        (lambda m: plot.surface(m, ax=Figure().subplots()), "3-D Axes"),
        (lambda m: plot.convergence(m), "takes the Fit"),
        (lambda m: plot.selection(m), "gaussmix.select"),
    ],
)
def test_bad_input_is_named(three, call, message):
    with pytest.raises(ValueError, match=message):
        call(three)
