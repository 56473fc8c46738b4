"""From rows to an ensemble: try each view at several sizes on held-out rows, then make more of what did well."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends.native import NativeBackend
from gaussmix.data import Column
from gaussmix.engine.batch import Estimate
from gaussmix.learning import weighing
from gaussmix.learning.ensemble import Ensemble
from gaussmix.learning.members.member import Member
from gaussmix.learning.members.training import Recipe, Trainer
from gaussmix.learning.members.viewing import make_views
from gaussmix.learning.members.views import View
from gaussmix.progress import Report

# A table with more than this share of gaps is "gappy", and takes the second of each pair of settings below.
_FEW_GAPS = 0.03
# The finest members have about this many rows a component, and each coarser size has so many times more.
# A row with gaps tells less, and the first rows go to finding the shape that all components share.
_ROWS_A_COMPONENT, _FIRST_ROWS, _COARSER = {False: 11, True: 22}, 15, 3.5
# Steps of EM, without gaps and with. More would make the members more alike, and no better together.
_STEPS = {False: 8, True: 3}
_MOST_COMPONENTS, _MANY_ROWS = 150, 3000
# Limits on a member's covariance entries, and on the multiply-adds of its pass.
_MOST_ENTRIES, _MOST_WORK = 300_000, 2e9
# A quarter of the rows is held out, up to this many times the root of their number.
_HELD_OUT_ROOTS = {False: 10, True: 6}
# Fewer rows than this cannot spare any, and every recipe gets the same weight.
_FEWEST_TO_HOLD_OUT = 12
# Multiples of a recipe's pull and decorrelation, among which held-out rows choose. Past the third, they stop at a fall.
_SHRINKAGES = ((1, 1), (4, 1), (4, 8), (16, 8), (64, 32), (256, 32))
# A table of so many numeric columns also tries factors and a diagonal, with this pull for each row, until a fall.
_WIDE, _RANKS, _FACTOR_PULL = 40, (1, 2, 4, 8, 16, 32), 10
# Passes over rows with gaps cost several times as much, so such a table gets fewer members.
_MORE_MEMBERS = {False: 16, True: 4}
# How much the density, the draws and the columns each count in sharing those members out.
_DEMAND = {False: np.array([0.3, 0.1, 0.6]), True: np.array([0.1, 0.1, 0.8])}
# An average has less variance than the one member that chose the pull, and needs only this share of it.
_AVERAGED_PULL = 0.4
# Rows unlike any seen get the probability of this many rows. More would hide broken relations among columns.
_RESERVED_ROWS = 1e-4


class Trial(NamedTuple):
    """A recipe, fitted without the held-out rows and judged on them. ``trainer`` has all the rows."""

    trainer: Trainer
    recipe: Recipe
    estimate: Estimate
    marks: weighing.Marks


class _Table(NamedTuple):
    views: list[View]
    for_density: set[str]
    rows: Floats
    weights: Floats
    gappy: bool


def _shrunk(
    part: Trainer, judge: Trainer, recipe: Recipe, rng: np.random.Generator
) -> tuple[Recipe, Estimate]:
    """Fit a recipe, and let the judge's rows choose how far its last step shrinks."""
    moments, best = part.moments(part.start(recipe, 1, rng), recipe, recipe.steps), -np.inf
    for number, (a, b) in enumerate(_SHRINKAGES):
        tried = recipe._replace(pull=a * recipe.pull, decorrelation=1 - (1 - recipe.decorrelation) ** b)
        estimate = part.estimate(moments, tried)
        if (loglik := judge.loglik(estimate)) > best or not number:
            best, chosen = loglik, (tried, estimate)
        elif number > 1:
            break
    previous = -np.inf
    for rank in _RANKS if len(part.view.scales) >= _WIDE else ():
        tried = recipe._replace(pull=_FACTOR_PULL * len(part.weights), decorrelation=1.0, rank=rank)
        estimate = part.estimate(moments, tried)
        if (loglik := judge.loglik(estimate)) > best:
            best, chosen = loglik, (tried, estimate)
        if loglik < previous:
            break
        previous = loglik
    return chosen


def _thrift(n: int) -> float:
    """With many rows a component, members vary less, and fewer members and steps do as well."""
    return min(1.0, math.sqrt(_MANY_ROWS / n))


def _recipes(n: int, d: int, gappy: bool) -> list[Recipe]:
    finest = min(
        (n - _FIRST_ROWS) / _ROWS_A_COMPONENT[gappy],
        _MOST_COMPONENTS,
        _MOST_ENTRIES / d**2,
        _MOST_WORK / (n * d**2),
    )
    recipes, steps = {}, max(_STEPS[True], round(_STEPS[gappy] * math.sqrt(_thrift(n))))
    for size in range(3):
        k = max(1, round(finest / _COARSER**size))
        recipes[k] = Recipe(k, steps + size * gappy if k > 1 else 2, math.sqrt(d), 0.3 * d / (0.3 * d + n))
    return list(recipes.values())


def _turns(n: int, d: int, gappy: bool, rng: np.random.Generator) -> Ints:
    """In which copy of the held-out rows each cell is hidden. Rows with gaps lose little by having more."""
    return rng.permuted(np.tile(np.arange(d) % (4 if gappy else 10), (n, 1)), axis=1)


def _audition(
    trainers: Callable[[View, Ints], Trainer], table: _Table, rng: np.random.Generator, report: Report
) -> list[Trial]:
    """The first view is tried at every size. The others keep to its best, and for the density the finest."""
    views, for_density, rows, weights, gappy = table
    n, order = len(rows), rng.permutation(len(rows))
    held, kept = np.split(order, [round(min(n / 4, _HELD_OUT_ROOTS[gappy] * math.sqrt(n)))])
    if n < _FEWEST_TO_HOLD_OUT:
        held = kept = order
    recipes, turns = _recipes(n, len(views[0].owners), gappy), _turns(len(held), rows.shape[1], gappy, rng)
    trials: list[Trial] = []
    for number, view in enumerate(views):
        report("searching", number, len(views))
        sizes = recipes
        if trials:
            first = [trial.marks for trial in trials[: len(recipes)]]
            best = recipes[weighing.column_weights(first, [r.k for r in recipes], []).sum(axis=0).argmax()]
            sizes = list(dict.fromkeys([recipes[0], best] if view.name in for_density else [best]))
        exam = weighing.Exam(view, rows[held], weights[held], turns)
        whole, part, judge = (trainers(view, own) for own in (order, kept, held))
        for size in sizes:
            recipe, estimate = _shrunk(part, judge, size, rng)
            trials.append(Trial(whole, recipe, estimate, exam.marks(part.members(estimate)[0])))
    return trials


def _members(trial: Trial, count: int, rng: np.random.Generator) -> list[Member]:
    """The one that was tried, after a step on all the rows, and the rest from new starts."""
    trainer, recipe = trial.trainer, trial.recipe
    if count == 1:
        return trainer.members(trainer.improve(trial.estimate, recipe, 1))
    recipe = recipe._replace(pull=_AVERAGED_PULL * recipe.pull)
    more = trainer.improve(trainer.start(recipe, count - 1, rng), recipe, recipe.steps)
    return trainer.members(trainer.improve(trial.estimate, recipe, 1)) + trainer.members(more)


def assemble(
    columns: Sequence[Column],
    rows: Floats,
    weights: Floats,
    effort: float,
    rng: np.random.Generator,
    backend: NativeBackend,
    report: Report,
) -> Ensemble:
    views, for_density, relations = make_views(columns, rows, weights, rng)
    gappy = bool(np.isnan(rows).mean() > _FEW_GAPS)
    trials = _audition(
        lambda view, own: Trainer(view, relations, rows[own], weights[own], backend),
        _Table(views, for_density, rows, weights, gappy),
        rng,
        report,
    )
    marks, sizes = [trial.marks for trial in trials], np.array([trial.recipe.k for trial in trials])
    # A coarse member would fill in the empty space between clusters, where odd rows lie.
    finest = np.flatnonzero(
        [t.trainer.view.name in for_density and t.recipe.k == sizes.max() for t in trials]
    )
    density = np.zeros(len(trials))
    density[finest] = weighing.density_weights([marks[i] for i in finest])
    by_column = weighing.column_weights(marks, sizes.tolist(), relations.columns)
    shares = weighing.pruned(np.vstack([density, weighing.density_weights(marks), by_column]))
    widths = weighing.widths(marks, shares[2:], rng)
    demand = _DEMAND[gappy] @ np.vstack([shares[:2], shares[2:].mean(axis=0)])
    counts = _allotted(demand, sizes > 1, round(_MORE_MEMBERS[gappy] * effort * _thrift(len(rows))))
    members: list[Member] = []
    for trial, count in zip(trials, counts.tolist(), strict=True):
        report("fitting", len(members), int(counts.sum()))
        members += _members(trial, count, rng) if count else []
    shares = (shares / np.maximum(counts, 1)).repeat(counts, axis=1)
    return Ensemble(
        columns, members, shares[0], shares[1], shares[2:], widths, _RESERVED_ROWS / (len(rows) + 1)
    )


def _allotted(demand: Floats, varies: Mask, more: int) -> Ints:
    """One member for each recipe in demand, and so many more where they lower the variance most."""
    counts = (demand > 0).astype(np.int64)
    for _ in range(more if (demand * varies).any() else 0):
        counts[(demand * varies / (counts + 0.5)).argmax()] += 1
    return counts
