"""The pictures of a fit's rows. Clusters are drawn where the model is Gaussian, with ticks in the user's units."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.linalg import eigh

from gaussmix._types import Floats, Mask
from gaussmix.engine.batch import Fitted
from gaussmix.inference.record import FitRecord
from gaussmix.models import Mixture
from gaussmix.models.transforms import Transform
from gaussmix.plot._clusters import draw_clusters, draw_pairs
from gaussmix.plot._density import draw_density, histogram
from gaussmix.plot._regression import draw_lines, draw_membership
from gaussmix.plot._scene import Scene, scene_of
from gaussmix.plot._style import INK, MOST_IN_LEGEND, axes_for, name_axes
from gaussmix.report.pictures import WIDTH, Picture, legend, picture
from gaussmix.report.review import Review
from gaussmix.report.wording import short

# The pictures are of so many of the numeric columns that tell most by themselves.
MOST_COLUMNS = 64
_MOST_PAIRED = 4
_ELLIPSE = [0.95]
# A wild row would squeeze the clusters into a corner. At most this share is left out at each end of an axis.
_FAR_SHARE = 0.01
_TITLE_WIDTH, _PAIRED_TITLE_WIDTH = 44, 32
_MOST_DESIGN_COLUMNS = 4
# Added to the standardised covariance, so that a direction in which the rows hardly vary is not chosen.
_RIDGE = 1e-3
# Two components differ in one direction only. This gives the second to the widest spread that is left.
_TIE_BREAK = 1e-7


def views(fit: FitRecord, found: Review, columns: list[int]) -> dict[str, Any]:
    """``columns`` are those of the review's sample."""
    scene = scene_of(fit, None, columns, "report", None)
    names, maps = scene.titles, scene.transforms
    rows = np.vstack([found.drawn.values, found.odd.values[:, columns]])
    for j, transform in enumerate(maps):
        rows[:, j] = transform.forward(rows[:, j]) if transform else rows[:, j]
    is_odd = np.arange(len(rows)) >= len(found.drawn)
    scene = scene._replace(
        model=scene.model.gaussians,
        titles=[short(name, _TITLE_WIDTH) for name in names],
        rows=rows,
        labels=np.r_[found.drawn.labels, found.odd.labels],
    )
    best, blends = best_columns(scene.model._base, _MOST_PAIRED), []
    main, main_maps = scene.only(*best[:2]), [maps[j] for j in best[:2]]
    if fit.k > 1 and len(columns) > _MOST_PAIRED:
        base = scene.model._base
        matrix, correlations = discriminants(base)
        blends = [[names[j] for j in np.argsort(-np.abs(own))[:2]] for own in correlations.T]
        covs = matrix.T @ base.covs @ matrix
        plain = Mixture(base.weights, (base.means - base.mean) @ matrix, (covs + covs.mT) / 2)
        seen = plain._with(
            numbers=plain._parts.numbers._replace(dof=fit.model._dof), joins=fit.model._parts.joins
        )
        titles, main_maps = ["first blend of the columns", "second blend"], [None, None]
        main = Scene(seen, titles, (base.impute(rows) - base.mean) @ matrix, scene.labels)
    near, paired = _near(main), scene.only(*best)
    has_pairs = len(best) > 2 and fit.k <= MOST_IN_LEGEND
    pairs_near = _near(paired) if has_pairs else near
    # The oddest rows are drawn even if the sample lacks them, but are no part of a histogram.
    shown = near & ~is_odd if len(best) == 1 else near
    return {
        "is_line": len(best) == 1,
        "blends": blends,
        "stretched": any(maps[j] for j in best),
        "cut": not (near & pairs_near).all(),
        "main": _main(_of_rows(main, shown), main_maps, main.rows[near & is_odd]),
        "pairs": has_pairs and _pairs(_of_rows(paired, pairs_near & ~is_odd), [maps[j] for j in best]),
    }


def _scatter(model: Mixture) -> tuple[Floats, Floats, Floats]:
    """The columns' standard deviations, and in those units the covariance between components and in all."""
    sds = np.sqrt(np.diag(model.cov))
    shifts = (model.means - model.mean) / sds
    return sds, (shifts.T * model.weights) @ shifts, model.cov / sds / sds[:, None]


def best_columns(model: Mixture, most: int) -> list[int]:
    """Each adds most to the separation of those before it (Pillai's trace). A tie goes to the earlier."""
    _, between, total = _scatter(model)

    def separation(j: int) -> float:
        part, ridge = np.ix_(*[[*chosen, j]] * 2), _RIDGE * np.eye(len(chosen) + 1)
        return round(float(np.trace(np.linalg.solve(total[part] + ridge, between[part]))), 9)

    chosen: list[int] = []
    for _ in range(min(most, len(total))):
        chosen.append(max((j for j in range(len(total)) if j not in chosen), key=separation))
    return chosen


def discriminants(model: Mixture) -> tuple[Floats, Floats]:
    """The (d, 2) map to Fisher's first two coordinates, of variance near 1, and their correlations with the columns."""
    sds, between, total = _scatter(model)
    axes = eigh(between + _TIE_BREAK * total @ total, total + _RIDGE * np.eye(len(sds)))[1][:, :-3:-1]
    correlations = total @ axes
    signs = np.sign(correlations[np.abs(correlations).argmax(axis=0), [0, 1]])
    return signs * axes / sds[:, None], signs * correlations


def _of_rows(scene: Scene, kept: Mask) -> Scene:
    return scene._replace(rows=scene.rows[kept], labels=scene.labels[kept])


def _near(scene: Scene) -> Mask:
    """The rows that are within the clusters' own width of them."""
    near, bare = np.ones(len(scene.rows), bool), scene._replace(rows=scene.rows[:0])
    for j, column in enumerate(scene.rows.T):
        if len(values := scene.values(j)):
            ends = np.r_[bare.span(j), np.quantile(values, [_FAR_SHARE, 1 - _FAR_SHARE], method="nearest")]
            near &= ~(np.abs(column - (ends.min() + ends.max()) / 2) > np.ptp(ends))
    return near


def _tick(axis: Any, transform: Transform | None, count: int) -> None:
    """About so many round values, evenly spaced."""
    if transform is None:
        axis.set_major_locator(MaxNLocator(count, steps=[1, 2, 2.5, 5, 10]))
        return
    (low, high), ticks = axis.get_view_interval(), {}
    step = (high - low) / count
    with np.errstate(all="ignore"):
        for z in low + step * (np.arange(count) + 0.5):
            x = transform.inverse(np.array([z]))[0]
            power = np.sign(x) * 10 ** np.round(np.log10(abs(x)))
            rounded = np.array([0, power, *(float(f"{x:.{digits}g}") for digits in range(1, 12))])
            places = transform.forward(rounded)
            for i in np.flatnonzero((np.abs(places - z) < step / 4) & ~transform.outside(rounded))[:1]:
                ticks[places[i]] = f"{rounded[i]:.11g}".replace("-", "−")
    axis.set_ticks(list(ticks), ticks.values())


def _fit_to_rows(ax: Any, scene: Scene, column: int) -> None:
    """The noise's own density reaches the farthest row."""
    if scene.model.noise_weight:
        outline = max(scene.radius_holding(c, _ELLIPSE[0]) for c in scene.present)
        ax.set_xlim(scene.span(column, outline + 1))


def _main(scene: Scene, maps: list[Transform | None], odd: Floats) -> Picture:
    """One column's density, or two columns' clusters with a ring around each of the ``odd`` rows."""

    def line(figure: Figure) -> None:
        entries = draw_density(ax := axes_for(figure), scene, histogram(scene))
        name_axes(ax, scene.titles[0], "density")
        ax.set_yticks([])
        _fit_to_rows(ax, scene, 0)
        _tick(ax.xaxis, maps[0], 7)
        legend(figure, [], {name.replace("component", "cluster"): own for name, own in entries.items()})

    def plane(figure: Figure) -> None:
        draw_clusters(ax := axes_for(figure), scene, _ELLIPSE)
        (rings,) = ax.plot(*odd.T, "o", markersize=10, markerfacecolor="none", color=INK, markeredgewidth=0.8)
        name_axes(ax, *scene.titles)
        for axis, transform in zip((ax.xaxis, ax.yaxis), maps, strict=True):
            _tick(axis, transform, 7)
        legend(figure, scene.clusters + [-1] * bool((scene.labels < 0).any()), {"oddest rows": rings})

    return picture(line, 3.2) if len(maps) == 1 else picture(plane, 4.1)


def _pairs(scene: Scene, maps: list[Transform | None]) -> Picture:
    def draw(figure: Figure) -> None:
        titles = [short(title, _PAIRED_TITLE_WIDTH) for title in scene.titles]
        grid = draw_pairs(figure, scene._replace(titles=titles), _ELLIPSE)
        for panel in grid.flat:
            for axis in (panel.xaxis, panel.yaxis):
                axis.label.set_size("small")
            # As outlines, the dots of all the panels would take a megabyte.
            panel.set_rasterization_zorder(1.6)
        for j, transform in enumerate(maps):
            _fit_to_rows(grid[j, j], scene, j)
            _tick(grid[-1, j].xaxis, transform, 3)
            if j:
                _tick(grid[j, 0].yaxis, transform, 4)
        grid[0, 0].set_ylabel("")

    return picture(draw, WIDTH * 0.9)


def against(option: str, model: Fitted, found: Review, columns: list[int]) -> list[Picture]:
    """The clusters' chances against each of the first "covariates", or their lines against the "predictors"."""
    values = np.full((len(found.drawn), model._d), np.nan)
    values[:, columns] = found.drawn.values
    rows = replace(found.drawn, values=values)

    def draw(place: int, figure: Figure) -> None:
        if option == "covariates":
            ax = draw_membership(axes_for(figure), model, rows, place)
        else:
            ax = draw_lines(axes_for(figure), model, rows, rows.labels, place, columns[0])
        # The plot's own legend would lie over its curves.
        ax.legend([], []).remove()
        legend(figure, range(len(model)))

    places = range(len(model._parts.designs[option].columns))[:_MOST_DESIGN_COLUMNS]
    return [picture(partial(draw, place), 3.2) for place in places]
