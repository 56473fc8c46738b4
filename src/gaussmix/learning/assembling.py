"""From rows to an ensemble: try each view at several sizes on held-out rows, then make more of what did well."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints
from gaussmix.backends.native import NativeBackend
from gaussmix.data import Column
from gaussmix.data.clues import FEWEST_ROWS
from gaussmix.engine.batch import Estimate
from gaussmix.learning import groupings, screening, tuning, weighing
from gaussmix.learning.calibration import Calibration, fences
from gaussmix.learning.ensemble import Ensemble
from gaussmix.learning.members.member import Member
from gaussmix.learning.members.training import MOST_ENTRIES, Recipe, Trainer
from gaussmix.learning.members.views import Views, make_views
from gaussmix.learning.tuned import Tuned
from gaussmix.progress import Report

# A table with more than this share of gaps is "gappy", and takes the second of each pair of settings below.
_FEW_GAPS = 0.03
# The finest members have about this many rows a component, and each coarser size has so many times more.
# A row with gaps tells less, and the first rows go to finding the shape that all components share.
_ROWS_A_COMPONENT, _FIRST_ROWS, _COARSER = {False: 11, True: 22}, 15, 3.5
# Steps of EM, without gaps and with. More would make the members more alike, and no better together.
_STEPS = {False: 8, True: 3}
# Where a column has this share of selective gaps, the few cells among them move a component slowly. It then takes
# so many steps, or fewer once its pass has more multiply-adds than this.
_MANY_GAPS, _SELECTIVE_STEPS, _LITTLE_WORK = 0.15, 25, 1e5
_MOST_COMPONENTS, _MANY_ROWS = 150, 3000
# Each member learns from its own sample of at most so many rows, or so many beside a target, so that more rows never
# make it coarser. Its last step takes all the rows, unless that pass would have more multiply-adds than this.
_MEMBER_ROWS, _MEMBER_ROWS_WITH_A_TARGET, _MOST_WORK = 8000, 1200, 2e9
# A quarter of the rows is held out, up to this many times the root of their number.
_HELD_OUT_ROOTS = {False: 10, True: 6}
# They are judged in so many copies, and each cell is hidden in one. Rows with gaps lose little by having more.
_TURNS = {False: 10, True: 4}
# The search for shared errors takes so many times the root of the rows, if so many are unseen.
_SEARCHED_ROOTS = 12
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
# Measured on held-out cells of real and of Gaussian tables, down to tails of 1e-3.
_FLARE = 0.4
# Rows for each coordinate, in the column that has the fewest.
_TALL = 10
_PLAIN_VIEWS = ("raw", "log")
# With this share of gaps in some column, so many pairs of members are fitted to halves of the rows.
# Each has at most so many components, and pairs of one component are two or four times as many.
_FOR_HALVES, _PAIRS, _MOST_IN_A_HALF = 0.05, 8, 24


class Trial(NamedTuple):
    """A recipe, fitted without the held-out rows and judged on them. ``trainer`` has all the rows."""

    trainer: Trainer
    recipe: Recipe
    estimate: Estimate
    member: Member
    losses: weighing.Losses


def _is_tall(trainer: Trainer) -> bool:
    """With so many rows, shrunk correlations gain little, and they bias the slopes of any analysis of the fills."""
    return bool((~np.isnan(trainer.rows)).sum(axis=0).min() >= _TALL * len(trainer.blur))


def _shrunk(
    part: Trainer, judge: Trainer, recipe: Recipe, rng: np.random.Generator
) -> tuple[Recipe, Estimate]:
    """Fit a recipe, and let the judge's rows choose how far its last step shrinks."""
    moments = part.moments(recipe, part.start(recipe.k, rng))
    if recipe.k == 1 and _is_tall(part):
        return recipe, part.estimate(recipe, moments)
    shrunk = [
        recipe._replace(pull=a * recipe.pull, decorrelation=1 - (1 - recipe.decorrelation) ** b)
        for a, b in _SHRINKAGES
    ]
    factored = [
        recipe._replace(pull=_FACTOR_PULL * len(part.weights), decorrelation=1.0, rank=rank)
        for rank in (_RANKS if len(part.view.scales) >= _WIDE else ())
    ]
    tried: list[tuple[float, Recipe, Estimate]] = []
    for series, fewest in (shrunk, 3), (factored, 2):
        logliks = []
        for own in series:
            estimate = part.estimate(own, moments)
            logliks.append(judge.weights @ judge.scores(estimate).logpdf)
            tried.append((logliks[-1], own, estimate))
            if len(logliks) >= fewest and logliks[-1] < max(logliks):
                break
    return max(tried, key=lambda own: own[0])[1:]


class _Budget(NamedTuple):
    """``lift`` multiplies every cap, and ``n`` is how many rows a member takes."""

    n: int
    gappy: bool
    lift: float
    most_work: float

    @staticmethod
    def of(rows: Floats, effort: float, has_target: bool) -> "_Budget":
        n, gappy, lift = len(rows), bool(np.isnan(rows).mean() > _FEW_GAPS), max(effort, 1)
        if not has_target:
            return _Budget(min(n, round(lift * _MEMBER_ROWS)), gappy, lift, lift * _MOST_WORK)
        # A small table is cheap, and is where the untuned members predict best.
        most = round(lift * _MEMBER_ROWS_WITH_A_TARGET)
        return _Budget(n if n < 2 * most else most, gappy, lift, 0)

    @property
    def economy(self) -> float:
        """With many rows a component, members vary less, and fewer members and steps do as well."""
        return min(1.0, math.sqrt(_MANY_ROWS * self.lift / self.n))


def _recipes(budget: _Budget, d: int, slow: bool) -> list[Recipe]:
    n, gappy, lift, _ = budget
    finest = min(
        (n - _FIRST_ROWS) / _ROWS_A_COMPONENT[gappy], lift * _MOST_COMPONENTS, lift * MOST_ENTRIES / d**2
    )
    recipes, steps = {}, max(_STEPS[True], round(_STEPS[gappy] * math.sqrt(budget.economy)))
    steps = max(steps, round(_SELECTIVE_STEPS * min(1, lift * _LITTLE_WORK / (n * d**2)))) if slow else steps
    for size in range(3):
        k = max(1, round(finest / _COARSER**size))
        recipes[k] = Recipe.of(k, steps + size * gappy if k > 1 else 2, n, d)
    return list(recipes.values())


def _trials(
    views: Views,
    rows: Floats,
    weights: Floats,
    n_held: int,
    budget: _Budget,
    rng: np.random.Generator,
    backend: NativeBackend,
    report: Report,
) -> list[Trial]:
    """The first view is tried at every size. The others keep to its best, and the plain ones to the extremes too."""
    n, d, order = budget.n, len(views.views[0].owners), np.arange(len(rows))
    held, kept = order[: n_held or None], order[n_held:][-n:]
    slow = np.isnan(rows[:, views.selective]).mean(axis=0).max(initial=0) > _MANY_GAPS
    recipes = _recipes(budget, d, slow)
    turns = rng.permuted(np.tile(np.arange(rows.shape[1]) % _TURNS[budget.gappy], (len(held), 1)), axis=1)
    trials: list[Trial] = []
    for number, view in enumerate(views.views):
        report("searching", number, len(views.views))
        sizes = list(recipes)
        if trials:
            first = [trial.losses for trial in trials[: len(recipes)]]
            best = recipes[weighing.column_weights(first, [r.k for r in recipes], []).sum(axis=0).argmax()]
            sizes = [recipes[0], best] if view.name in views.for_density else [best]
        if view.name in _PLAIN_VIEWS and np.isnan(rows).mean(axis=0).max() > _FOR_HALVES:
            sizes.append(Recipe.of(1, 2, n, d))
        validation = weighing.Validation(view, rows[held], weights[held], turns)
        whole = replace(Trainer.of(view, rows, weights, backend), flat=views.flat, selective=views.selective)
        part, judge = whole.part(kept), whole.part(held)
        for size in dict.fromkeys(sizes):
            recipe, estimate = _shrunk(part, judge, size, rng)
            member = part.member(estimate)
            trials.append(Trial(whole, recipe, estimate, member, validation.losses(member)))
    return trials


def _plain_first(trials: list[Trial], shares: Floats) -> Floats:
    plain = [trial.recipe.k == 1 and trial.trainer.view.name in _PLAIN_VIEWS for trial in trials]
    return weighing.plain_first([trial.losses for trial in trials], shares, np.array(plain))


def _shares(trials: list[Trial], views: Views, gaps: Floats) -> Floats:
    """(2 + columns, trials): their weights in the density, in draws, and in what is said of each column."""
    losses, sizes = [trial.losses for trial in trials], [trial.recipe.k for trial in trials]
    # A coarse member would fill in the empty space between clusters, where odd rows lie.
    finest = [
        i for i, k in enumerate(sizes) if k == max(sizes) and trials[i].trainer.view.name in views.for_density
    ]
    density = np.zeros(len(trials))
    density[finest] = weighing.density_weights([losses[i] for i in finest])
    by_column = weighing.column_weights(losses, sizes, views.flat.columns)
    for j in set(views.selective) - set(views.flat.columns):
        share = min(gaps[j] / _MANY_GAPS, 1)
        by_column[j] += share * (_plain_first(trials, np.eye(len(gaps))[j]) - by_column[j])
    return weighing.pruned(np.vstack([density, weighing.density_weights(losses), by_column]))


def _members(trial: Trial, count: int, budget: _Budget, rng: np.random.Generator) -> list[Member]:
    """The one that was tried, after one more step, and the rest from new starts."""
    trainer, recipe = trial.trainer, trial.recipe
    if recipe.k == 1:
        return [trainer.member(trainer.fit(recipe._replace(steps=1), rng))]
    n, d, members = len(trainer.rows), len(trainer.blur), []
    for number in range(count):
        own = trainer.part(rng.permutation(n)[: budget.n]) if budget.n < n else trainer
        last = trainer if n * recipe.k * d**2 <= budget.most_work else own
        estimate = trial.estimate
        if number:
            recipe = trial.recipe._replace(
                pull=_AVERAGED_PULL * trial.recipe.pull, steps=trial.recipe.steps - 1
            )
            estimate = own.fit(recipe, rng, fewest=0)
        members.append(last.member(last.step(recipe, estimate)))
    return members


def _halves(trials: list[Trial], shares: Floats, most: int, rng: np.random.Generator) -> list[Member]:
    """An estimate from half the rows lies as far from that of all as that does from the truth."""
    # The doubt rests on as many differences as there are pairs, and a small table can afford more.
    n, d = len(trials[0].trainer.rows), len(trials[0].trainer.blur)
    more = 3 if n * d**2 <= _LITTLE_WORK else 1
    pairs = round(_PAIRS * (1 + more * float(shares @ [trial.recipe.k == 1 for trial in trials])))
    members = []
    for i in np.searchsorted(shares.cumsum(), (np.arange(pairs) + 0.5) / pairs).tolist():
        trainer, recipe = trials[i][:2]
        recipe = recipe._replace(k=min(-(-recipe.k // 2), most))
        if _is_tall(trainer):
            recipe = recipe._replace(decorrelation=0.0, rank=0)
        # Each half gets its share of the rows that have the fewest gaps.
        order = np.lexsort([rng.random(len(trainer.weights)), np.isnan(trainer.rows).sum(axis=1)])
        for half in map(trainer.part, (order[::2], order[1::2])):
            members.append(half.member(half.fit(recipe, rng)))
    return members


def assemble(
    columns: Sequence[Column],
    rows: Floats,
    weights: Floats,
    effort: float,
    rng: np.random.Generator,
    backend: NativeBackend,
    report: Report,
    targets: Sequence[int] = (),
) -> Ensemble:
    """From distinct rows in random order."""
    has_value = ~np.isnan(rows).all(axis=1)
    given, weights = rows[has_value], weights[has_value]
    rows = screening.without_wild_cells(columns, given, rng, backend)
    used = np.flatnonzero(~np.isnan(rows).all(axis=1))
    rows, weights, n = rows[used], weights[used] / weights[used].mean(), len(used)
    budget, gaps = _Budget.of(rows, effort, bool(targets)), np.isnan(rows).mean(axis=0)
    views, gappy = make_views(columns, rows, weights, rng, budget.lift), budget.gappy
    n_held = (
        round(min(n / 4, _HELD_OUT_ROOTS[gappy] * math.sqrt(budget.n))) if n >= _FEWEST_TO_HOLD_OUT else 0
    )
    trials = _trials(views, rows, weights, n_held, budget, rng, backend, report)
    shares = _shares(trials, views, gaps)
    widths, variances = weighing.widths([trial.losses for trial in trials], shares[2:], len(rows), rng)
    # Beside a target there are few more members than were judged, so the intervals are narrowed only once.
    widths = np.maximum(widths, np.sqrt(widths)) if targets else widths
    calibration = Calibration(widths, variances, fences(views.ranges, len(columns)), _FLARE, len(columns))
    tried = [trial.member for trial in trials]
    judged = Ensemble(columns, tried, shares[0], shares[1], shares[2:], calibration, _RESERVED_ROWS / (n + 1))
    table = tuning.TuningRows(rows, given[used], weights, judged, n_held, backend.threads)
    unseen = rows[: max(n_held, min(n - budget.n, round(_SEARCHED_ROOTS * math.sqrt(n))))]
    tunable = [j for j, column in enumerate(columns) if tuning.can_tune(column, rows[:, j], effort)]
    asked, tuned = dict.fromkeys(targets) or groupings.missed(judged, unseen, tunable), list[Tuned]()
    for done, (j, sources) in enumerate(asked.items()):
        report("fitting", done, len(asked))
        if targets:
            tuned += tuning.tune_target(table, j, effort, rng)
        else:
            tuned.append(tuning.tune(table, j, effort, rng, sources))
    demand = _DEMAND[gappy] @ np.vstack([shares[:2], shares[2:][list(targets) or slice(None)].mean(axis=0)])
    # The untuned members get as much of their usual effort as they have of the targets' forecasts.
    needed = 1 - min((own.share for own in tuned if own.is_target), default=0)
    counts = _allotted(demand, trials, round(_MORE_MEMBERS[gappy] * effort * budget.economy * needed))
    counts |= (counts == 0) & shares.any(axis=0)
    members: list[Member] = []
    for trial, count in zip(trials, counts.tolist(), strict=True):
        report("fitting", len(members), int(counts.sum()))
        members += _members(trial, count, budget, rng) if count else []
    shares = (shares / np.maximum(counts, 1)).repeat(counts, axis=1)
    halves = []
    if gaps.max() > _FOR_HALVES and n >= 2 * FEWEST_ROWS:
        most = math.ceil(budget.lift * _MOST_IN_A_HALF * (budget.n / n if targets else 1))
        halves = _halves(trials, _plain_first(trials, gaps / gaps.max()), most, rng)
    tuned = [own for own in tuned if own.is_target or own.members]
    return Ensemble(
        columns, members, shares[0], shares[1], shares[2:], calibration, judged.reserve, halves, n, tuned
    )


def _allotted(demand: Floats, trials: list[Trial], more: int) -> Ints:
    """One member for each recipe in demand, and so many more where they lower the variance most."""
    counts, varying = (demand > 0).astype(np.int64), demand * [trial.recipe.k > 1 for trial in trials]
    for _ in range(more if varying.any() else 0):
        counts[(varying / (counts + 0.5)).argmax()] += 1
    return counts
