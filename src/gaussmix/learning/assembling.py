"""From rows to an ensemble: try each view at several sizes on held-out rows, then make more of what did well."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends.native import NativeBackend
from gaussmix.fitting.em.batch import Estimate
from gaussmix.fitting.progress import Report
from gaussmix.learning import weighing
from gaussmix.learning.ensemble import Ensemble
from gaussmix.learning.members.member import Member
from gaussmix.learning.members.training import Recipe, Trainer
from gaussmix.learning.members.viewing import make_views
from gaussmix.learning.table.columns import TableColumn

# The finest members have about this many rows a component, and each coarser size has so many times more.
# A row with gaps tells less, and the first rows go to finding the shape that all components share.
_ROWS_A_COMPONENT, _FIRST_ROWS, _COARSER = {False: 11, True: 22}, 15, 3.5
# Steps of EM, without gaps and with. More would make the members more alike, and no better together.
_STEPS = {False: 8, True: 3}
_MOST_COMPONENTS = 150
# Limits on a member's covariance entries, and on the multiply-adds of its pass.
_MOST_ENTRIES, _MOST_WORK = 300_000, 2e9
# A quarter of the rows is held out, up to this many times the root of their number.
_HELD_OUT_ROOTS = {False: 10, True: 6}
# Fewer rows than this cannot spare any, and every recipe gets the same weight.
_FEWEST_TO_HOLD_OUT = 12
# Multiples of a recipe's pull and decorrelation, among which held-out rows choose. Past the third, they stop at a fall.
_SHRINKAGES = ((1, 1), (4, 1), (4, 8), (16, 8), (64, 32), (256, 32))
# Passes over rows with gaps cost several times as much, so such a table gets fewer members.
_MORE_MEMBERS = {False: 16, True: 4}
# How much the density, the draws and the columns each count in sharing those members out.
_DEMAND = {False: np.array([0.3, 0.1, 0.6]), True: np.array([0.1, 0.1, 0.8])}
# An average has less variance than the one member that chose the pull, and needs only this share of it.
_AVERAGED_PULL = 0.4
_RESERVED_ROWS = 1e-4


class Trial(NamedTuple):
    """A recipe, fitted without the held-out rows and judged on them. ``trainer`` has all the rows."""

    trainer: Trainer
    recipe: Recipe
    estimate: Estimate
    marks: weighing.Marks


class _Audition:
    def __init__(self, whole: Trainer, part: Trainer, judge: Trainer, exam: weighing.Exam) -> None:
        self.whole, self.part, self.judge, self.exam = whole, part, judge, exam

    def trial(self, recipe: Recipe, rng: np.random.Generator) -> Trial:
        moments = self.part.moments(self.part.start(recipe, 1, rng), recipe, recipe.steps)
        best = -np.inf
        for number, (a, b) in enumerate(_SHRINKAGES):
            tried = recipe._replace(pull=a * recipe.pull, decorrelation=1 - (1 - recipe.decorrelation) ** b)
            estimate = self.part.estimate(moments, tried)
            if (loglik := self.judge.loglik(estimate)) > best or not number:
                best, chosen = loglik, (tried, estimate)
            elif number > 1:
                break
        (member,) = self.part.members(chosen[1])
        return Trial(self.whole, *chosen, self.exam.marks(member))


def _recipes(n: int, d: int, gappy: bool) -> list[Recipe]:
    finest = min(
        (n - _FIRST_ROWS) / _ROWS_A_COMPONENT[gappy],
        _MOST_COMPONENTS,
        _MOST_ENTRIES / d**2,
        _MOST_WORK / (n * d**2),
    )
    recipes = {}
    for size in range(3):
        k = max(1, round(finest / _COARSER**size))
        recipes[k] = Recipe(
            k, _STEPS[gappy] + size * gappy if k > 1 else 2, math.sqrt(d), 0.3 * d / (0.3 * d + n)
        )
    return list(recipes.values())


def _turns(n: int, d: int, gappy: bool, rng: np.random.Generator) -> Ints:
    """In which copy of the held-out rows each cell is hidden. Rows with gaps lose little by having more."""
    return rng.permuted(np.tile(np.arange(d) % (4 if gappy else 10), (n, 1)), axis=1)


def assemble(
    columns: Sequence[TableColumn],
    rows: Floats,
    weights: Floats,
    effort: float,
    rng: np.random.Generator,
    backend: NativeBackend,
    report: Report,
) -> Ensemble:
    n, d = rows.shape
    views, for_density, relations = make_views(columns, rows, weights, rng)
    gappy = bool(np.isnan(rows).mean() > 0.03)
    recipes = _recipes(n, len(views[0].owners), gappy)
    order = rng.permutation(n)
    held = order[: round(min(n / 4, _HELD_OUT_ROOTS[gappy] * math.sqrt(n)))]
    kept = order[len(held) :]
    if n < _FEWEST_TO_HOLD_OUT:
        held = kept = order
    turns = _turns(len(held), d, gappy, rng)
    trials: list[Trial] = []
    smooth: list[int] = []
    best = recipes[0]
    for number, view in enumerate(views):
        report("searching", number, len(views))
        trainers = (Trainer(view, relations, rows[own], weights[own], backend) for own in (order, kept, held))
        audition = _Audition(*trainers, weighing.Exam(view, rows[held], weights[held], turns))
        if view.name in for_density:
            smooth.append(len(trials))
        # The first view finds the size that suits the table, and the others keep to it.
        sizes = (
            recipes
            if not trials
            else dict.fromkeys([recipes[0], best] if view.name in for_density else [best])
        )
        trials += [audition.trial(recipe, rng) for recipe in sizes]
        if not number:
            best = recipes[weighing.column_weights([t.marks for t in trials], []).sum(axis=0).argmax()]
    marks = [trial.marks for trial in trials]
    density = np.zeros(len(trials))
    density[smooth] = weighing.density_weights([marks[i] for i in smooth])
    by_column = weighing.column_weights(marks, relations.columns)
    shares = weighing.pruned(np.vstack([density, weighing.density_weights(marks), by_column]))
    widths = weighing.widths(marks, shares[2:], rng)
    demand = _DEMAND[gappy] @ np.vstack([shares[:2], shares[2:].mean(axis=0)])
    counts = _allotted(
        demand, np.array([t.recipe.k > 1 for t in trials]), round(_MORE_MEMBERS[gappy] * effort)
    )
    members: list[Member] = []
    for trial, count in zip(trials, counts.tolist(), strict=True):
        report("fitting", len(members), int(counts.sum()))
        trainer, recipe = trial.trainer, trial.recipe
        if count > 1:
            recipe = recipe._replace(pull=_AVERAGED_PULL * recipe.pull)
        if count:
            members += trainer.members(trainer.improve(trial.estimate, recipe, 1))
        if count > 1:
            members += trainer.members(
                trainer.improve(trainer.start(recipe, count - 1, rng), recipe, recipe.steps)
            )
    shares = (shares / np.maximum(counts, 1)).repeat(counts, axis=1)
    shares /= shares.sum(axis=1, keepdims=True)
    return Ensemble(columns, members, shares[0], shares[1], shares[2:], widths, _RESERVED_ROWS / (n + 1))


def _allotted(demand: Floats, varies: Mask, more: int) -> Ints:
    """One member for each recipe in demand, and so many more where they lower the variance most."""
    counts = (demand > 0).astype(np.int64)
    for _ in range(more if (demand * varies).any() else 0):
        counts[(demand * varies / (counts + 0.5)).argmax()] += 1
    return counts
