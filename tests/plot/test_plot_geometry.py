"""What is drawn lies where the mathematics says."""

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.patches import StepPatch
from scipy import stats

import gaussmix as gx
from gaussmix import plot

CROSSED = gx.Mixture(
    [0.5, 0.3, 0.2],
    [[0, 0], [0, 0], [1, 1]],
    [[[1, 0.9995], [0.9995, 1]], [[1, -0.99], [-0.99, 1]], np.eye(2) / 100],
)
FAR = gx.Mixture([0.6, 0.4], [[0, 0], [1e7, 5]], [np.eye(2), np.eye(2) / 4])
FORK = gx.Mixture([0.5, 0.5], [[0, 5], [0, -5]], [[[1, 0.5], [0.5, 1]], [[1, -0.5], [-0.5, 1]]])


def dots(ax):
    return [
        line for line in ax.lines if line.get_linestyle() == "None" and isinstance(line.get_marker(), str)
    ]


def bars(ax):
    return next(patch for patch in ax.patches if isinstance(patch, StepPatch)).get_data()


@pytest.mark.parametrize("probability", [0.01, 0.5, 0.95, 1 - 1e-9])
@pytest.mark.parametrize("units", [(1, 1), (1e9, 1e-9), (1e-9, 1e9)])
def test_an_ellipse_is_at_the_chi_square_quantile(probability, units):
    cov = np.array([[2, -1.2], [-1.2, 1]])
    model = gx.Gaussian(np.multiply([1, 2], units), cov * np.outer(units, units))
    apart = plot.clusters(model, probability=probability, ax=Figure()).patches[0].get_xy() / units - [1, 2]
    squares = np.einsum("ni,ij,nj->n", apart, np.linalg.inv(cov), apart)
    np.testing.assert_allclose(squares, stats.chi2.isf(1 - probability, 2), rtol=1e-9)


def test_the_95_percent_ellipse_holds_95_percent_of_draws():
    cov = [[4, 1.5], [1.5, 1]]
    rows = np.random.default_rng(0).multivariate_normal([1, 2], cov, 100_000)
    outline = plot.clusters(gx.Gaussian([1, 2], cov), ax=Figure()).patches[0].get_path()
    assert outline.contains_points(rows).mean() == pytest.approx(0.95, abs=0.002)


def test_rows_are_coloured_by_all_columns_and_not_only_those_shown(three):
    rows, labels = three.sample(300, seed=0, return_labels=True)
    for component, line in enumerate(dots(plot.clusters(three, rows, ["b", "a"], ax=Figure()))[:3]):
        np.testing.assert_array_equal(line.get_xydata(), rows[labels == component][:, [1, 0]])


def test_a_row_with_one_cell_is_a_tick_on_that_axis():
    rows = [[0, 0], [1.5, np.nan], [np.nan, -2.5], [np.nan, np.nan]]
    ax = plot.clusters(gx.Gaussian([0, 0], np.eye(2)), rows, ax=Figure())
    assert [line.get_xydata().tolist() for line in ax.lines[:3]] == [[[0, 0]], [[1.5, 0]], [[0, -2.5]]]


def test_ticks_do_not_pull_the_axes_to_zero():
    rows = [[1e3, 1e3], [1e3, np.nan], [np.nan, 1e3]]
    ax = plot.clusters(gx.Gaussian([1e3, 1e3], np.eye(2)), rows, ax=Figure())
    assert min(*ax.get_xlim(), *ax.get_ylim()) > 990


def test_thinning_keeps_outliers_and_a_tiny_cluster():
    rows = np.random.default_rng(0).normal(size=(300_000, 2))
    rows[:2], rows[2:7] = [[40, 0], [0, -40]], rows[2:7] / 100 + 20
    shown = dots(plot.clusters(gx.Gaussian([0, 0], np.eye(2)), rows, ax=Figure()))[0].get_xydata()
    assert len(shown) < 11_000
    assert (shown[:, 0].max(), shown[:, 1].min()) == (40, -40)
    assert (np.abs(shown - 20).max(axis=1) < 1).any()


@pytest.mark.parametrize("apart", [3, 1e3, 1e9])
def test_the_density_resolves_every_component(apart):
    weights, means, sds = [0.5, 0.3, 0.2], [0, apart, apart / 2], [1, 0.01, 0.2]
    model = gx.Mixture(weights, means, np.square(sds))
    ax = plot.density(model, model.sample(20_000, seed=0), ax=Figure())
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(y, stats.norm.pdf(x[:, None], means, sds) @ weights, rtol=1e-9, atol=1e-300)
    heights, edges, _ = bars(ax)
    assert heights @ np.diff(edges) == pytest.approx(1)
    assert np.trapezoid(y, x) == pytest.approx(1, abs=2e-3)
    for line, weight, sd in zip(ax.lines[1:], weights, sds, strict=True):
        assert np.nanmax(line.get_ydata()) == pytest.approx(weight * stats.norm.pdf(0, 0, sd))
    assert heights.max() == pytest.approx(y.max(), rel=0.15)


def test_bins_do_not_alias_on_rounded_data():
    values = np.tile(np.arange(100.0), 30) / 10
    heights, _, _ = bars(plot.density(gx.Gaussian(5, 8), values, ax=Figure()))
    np.testing.assert_allclose(heights[:-1], 0.1)


def test_given_bins_show_a_share_of_all_rows():
    heights, edges, _ = bars(plot.density(gx.Gaussian(0, 1), [0.5, 1.5, 1.5, 9], bins=[0, 1, 2], ax=Figure()))
    assert (heights.tolist(), edges.tolist()) == ([0.25, 0.5], [0, 1, 2])


@pytest.mark.parametrize("probability", [0.1, 0.95, 0.9999])
def test_a_gaussians_contour_is_its_ellipse(probability):
    model = gx.Gaussian([1e9, 0], [[1, 9e-7], [9e-7, 1e-12]])
    points = plot.contours(model, probability=probability, ax=Figure()).lines[0].get_xydata()
    squares = model.mahalanobis(points[~np.isnan(points[:, 0])]) ** 2
    np.testing.assert_allclose(squares, stats.chi2.ppf(probability, 2), rtol=4e-3)


@pytest.mark.parametrize("model", [CROSSED, FAR, FORK])
def test_contours_hold_their_probability_and_have_no_holes(model):
    levels, rows = [0.5, 0.9], model.sample(200_000, seed=0)
    logs = model.logpdf(rows)
    for line, level in zip(plot.contours(model, probability=levels, ax=Figure()).lines, levels, strict=True):
        points = line.get_xydata()[~np.isnan(line.get_xdata())]
        height = np.median(model.logpdf(points))
        assert (logs > height).mean() == pytest.approx(level, abs=0.004)
        # Every draw that happens to lie on the contour has a drawn point beside it.
        for row in rows[np.abs(logs - height) < 1e-3]:
            own = model[model.predict(row)[0]]
            assert own.mahalanobis(points - row + own.mean).min() < 0.3


@pytest.mark.parametrize("model", [CROSSED, FAR])
def test_the_surface_reaches_the_highest_peak(model):
    ax = plot.surface(model, ax=Figure())
    assert ax.zz_dataLim.x1 == pytest.approx(model.pdf(model.modes())[0], rel=0.02)


def test_a_gaussians_band_is_the_textbook_one():
    ax = plot.regression(gx.Gaussian([1, 2], [[4, 2.4], [2.4, 4]]), probability=0.9, ax=Figure())
    x, y = ax.patches[0].get_path().vertices.T
    np.testing.assert_allclose(np.abs(y - 2 - 0.6 * (x - 1)), 1.6 * stats.norm.ppf(0.95), rtol=1e-7)
    x, y = ax.lines[0].get_data()
    np.testing.assert_allclose(y, 2 + 0.6 * (x - 1), atol=1e-12)


def test_bands_show_both_branches_and_not_the_space_between():
    ax = plot.regression(FORK, ax=Figure())
    for band in ax.patches:
        assert band.get_path().contains_points([[0, 5], [0, -5], [0, 0]]).tolist() == [True, True, False]
    solid, dotted = ax.lines
    assert np.isnan(solid.get_ydata()).all()
    assert dotted.get_linestyle() == ":"


def test_a_band_that_jumps_between_branches_is_not_joined_up():
    steps = gx.Mixture([0.5, 0.5], [[0, 0], [1000, 100]], [np.eye(2)] * 2)
    band = plot.regression(steps, probability=0.9, ax=Figure()).patches[0].get_path()
    assert not band.contains_points(
        np.column_stack([np.linspace(490, 510, 20_001), np.full(20_001, 50)])
    ).any()


@pytest.mark.parametrize("model", [CROSSED, FORK])
def test_a_band_holds_its_probability(model):
    rows = model.sample(20_000, seed=1)
    band = plot.regression(model, rows, probability=0.8, ax=Figure()).patches[0].get_path()
    assert band.contains_points(rows).mean() == pytest.approx(0.8, abs=0.01)


def test_conditioning_shows_the_marginal_and_the_slice():
    model = gx.Gaussian([0, 1], [[1, 1.2], [1.2, 4]])
    joint, marginal, given = plot.conditioning(model, at=2, ax=Figure())
    for panel, mean, sd in ((marginal, 1, 2), (given, 3.4, 1.6)):
        heights, y = panel.lines[0].get_data()
        np.testing.assert_allclose(heights, stats.norm.pdf(y, mean, sd))
        assert panel.get_ylim() == joint.get_ylim()
    assert joint.lines[-1].get_xdata() == [2, 2]


def test_a_cut_that_meets_only_noise_is_flat():
    rng = np.random.default_rng(0)
    rows = np.vstack([rng.normal(size=(200, 2)), rng.uniform(-100, 100, (40, 2))])
    model = gx.fit(rows, noise=True).model
    heights, y = plot.conditioning(model, at=80, ax=Figure())[2].lines[0].get_data()
    low, high = model.noise_box[:, 1]
    np.testing.assert_allclose([y[0], y[-1]], [low, high])
    np.testing.assert_allclose(heights[1:-1], 1 / (high - low))


def test_pairs_puts_each_pair_in_its_panel(three):
    rows = three.sample(50, seed=0)
    grid = plot.pairs(three, rows, ["c", "a", "b"], ax=Figure())
    assert [panel.get_xlabel() for panel in grid[-1]] == ["c", "a", "b"]
    assert [panel.get_ylabel() for panel in grid[:, 0]] == ["density", "a", "b"]
    shown = np.vstack([line.get_xydata() for line in dots(grid[2, 0])[:3]])
    assert sorted(shown.tolist()) == sorted(rows[:, [2, 1]].tolist())
    assert grid[2, 0].get_xlim() == grid[0, 0].get_xlim()


def test_convergence_shows_the_history(three):
    fit = gx.fit(three.sample(200, seed=0), init=np.arange(200) % 3)
    ax = plot.convergence(fit, ax=Figure())
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), fit.history)
    assert ax.get_ylabel() == "log-likelihood"
    assert (
        plot.convergence(gx.fit(three.sample(50, seed=0), prior=True), ax=Figure()).get_ylabel()
        == "objective"
    )


def test_selection_shows_every_candidate_and_leaves_gaps_for_failures():
    rows = gx.Mixture([0.5, 0.5], [0, 10], [1, 1]).sample(40, seed=0)
    result = gx.select(rows, k=[1, 2, 3, 50], criterion="icl")
    ax = plot.selection(result, ax=Figure())
    lines = dict(zip(["E", "V"], ax.lines, strict=False))
    for row in result.table:
        shown = dict(lines[row["covariance"]].get_xydata())[row["k"]]
        assert np.isnan(shown) if row["reason"] else shown == pytest.approx(row["icl"] - result.best.icl)
    assert ax.lines[-1].get_xydata().tolist() == [[result.best.k, 0]]
    assert ax.get_ylabel().startswith("ICL")
