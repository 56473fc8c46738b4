"""Tuning members to predict one column, and weighing them against the untuned ones on held-out rows."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri

from gaussmix._types import Floats, Ints
from gaussmix.backends.threads import in_parallel
from gaussmix.data import Column
from gaussmix.learning.ensemble import FOR_MEANS, Ensemble
from gaussmix.learning.forecasts import Forecast, LevelForecast
from gaussmix.learning.members.member import normalised
from gaussmix.learning.members.scales import Scale, Tally
from gaussmix.learning.terms import terms_of
from gaussmix.learning.tuned import (
    COMPONENTS,
    WIDTH,
    Design,
    Layout,
    Tuned,
    TunedMember,
    kernel,
    mixtures,
    probabilities,
)

_FEWEST_ROWS, _MOST_CLASSES = 48, 1024
# Members come in pairs, and each pair holds out its own eighth of the rows, or so many. A small table gets more pairs.
_FOLDS, _MOST_HELD, _SMALL = 8, 1200, 3000
# Steps of Adam, or fewer for so many passes over the rows, in so many rounds. So many rounds without a gain end them.
_STEPS, _EPOCHS, _ROUNDS, _PATIENCE, _RATE = 2000, 800, 20, 6, 0.013
# More rows get more steps, and more slots fewer, each by the root.
_USUAL_ROWS, _USUAL_SLOTS = 20_000, 130
# Every so many steps, held-out rows move the terms' scales. A term that learns its rows by heart then fades.
_SCALE_PERIOD = 5
# The share of rows that lose columns at random, so that any columns can be given.
_MASKED = 0.1
# A feature that fewer rows have moves more slowly, by the root.
_COMMON = 100
# A term whose scale ends below this in every member is dropped.
_FADED = 0.004
# No row's density counts as less than this, in units of the column's spread.
_SURPRISE = 1e-3
# What each held-out row counts for in choosing a share, and the least share that is worth its time.
_KEENNESS, _LEAST_SHARE = 0.5, 0.2
# The tuned members start so many nats ahead, since the held-out rows chose the others' weights.
_LEAD = 3.0
# A width is believed halfway once it rests on so many rows.
_WIDTH_ROWS = 60
# Importance is measured on so many rows, and on fewer where it would take more rows × slots × columns than this.
_IMPORTANCE_ROWS, _IMPORTANCE_WORK = 600, 3e6


class Table(NamedTuple):
    """Distinct rows in random order, of which ``judged`` has not seen the first ``n_held``.

    Inputs are taken ``unscreened``, so that the members learn what to make of a wild one.
    """

    rows: Floats
    unscreened: Floats
    weights: Floats
    judged: Ensemble
    n_held: int
    threads: int | None


def can_tune(column: Column, x: Floats, effort: float) -> bool:
    enough = np.count_nonzero(~np.isnan(x)) >= _FEWEST_ROWS
    return bool(enough and 1 != len(column.levels) <= _MOST_CLASSES * max(effort, 1))


def tune(
    table: Table, j: int, effort: float, rng: np.random.Generator, fine: Collection[int] | None
) -> Tuned:
    """``fine`` are the inputs whose single values are told apart. A target, for which it is None, has all."""
    is_target = fine is None
    columns, seen = table.judged.columns, ~np.isnan(table.rows[:, j])
    rows, weights, n_held = table.unscreened[seen], table.weights[seen], int(seen[: table.n_held].sum())
    column, y, hidden = columns[j], rows[:, j], np.where(np.arange(len(columns)) == j, np.nan, rows[:n_held])
    inputs = [i for i in range(len(columns)) if i != j]
    layout = Layout(terms_of(columns, rows, inputs, inputs if fine is None else fine), len(column.levels))
    found, size = Tuned(j, layout, [], 0.0, 1.0, np.zeros(len(columns)), {}, is_target), max(n_held, 1)

    def judged(tuned: Tuned) -> Floats:
        """The held-out rows, each by the untuned members and the pair that has not seen it."""
        parts = []
        for i, start in enumerate(range(0, n_held, size)):
            own, pair = slice(start, min(start + size, n_held)), _even(tuned.members[2 * i : 2 * i + 2])
            if pair or not tuned.members:
                parts.append(
                    _judged(
                        replace(table.judged, tuned=[replace(tuned, members=pair)]), j, hidden[own], y[own]
                    )
                )
        return np.hstack(parts)

    if can_tune(column, table.rows[:, j], effort) and len(layout.terms) > 1 and n_held:
        size, pace = min(len(rows) // _FOLDS, _MOST_HELD), min(effort, 4) ** 0.5 / (2 - is_target)
        pairs = math.ceil((2 if len(rows) > _SMALL else 4) * effort) if is_target else 1
        folds: list[Ints] = [np.arange(size) + pair % _FOLDS * size for pair in range(pairs)]
        learner = _Learner(column, layout, layout.design(rows), y, weights / weights.mean(), pace)
        jobs = [(fold, *own) for fold in folds for own in zip(learner.scales, rng.spawn(2), strict=True)]
        members = in_parallel(lambda job: learner.member(*job), jobs, fewest=2, threads=table.threads)
        found = _weighed(replace(found, members=members), learner, folds[:_FOLDS])
        untuned, alone = (judged(replace(found, share=share)) for share in (0.0, 1.0))
        found = replace(found, share=_share(column, untuned, alone, weights[: alone.shape[1]], _LEAD))
        gain = _plain_loss(column, alone) / max(_plain_loss(column, untuned), 1e-300)
        found = replace(found, importance=found.importance * min(gain, 1))
        if 0 < found.share < 1 and not column.levels:
            # Two forecasts that are each wide enough make a mixture that is too wide.
            scored = judged(found)
            power = scored.shape[1] / (scored.shape[1] + _WIDTH_ROWS) / found.share
            found = replace(found, width=found.width * _width(scored, weights[: scored.shape[1]]) ** power)
    if is_target and n_held:
        found = replace(found, figures=_figures(column, judged(found), weights))
        if not found.members:
            found = replace(found, importance=_untuned_importance(table.judged, j, hidden, y))
    found = replace(found, members=[own for own in found.members if own.weight * found.share])
    scales = [layout.split(member.parameters)[2] for member in found.members]
    largest = np.vstack([np.zeros(len(layout.terms), np.float32), *scales]).max(axis=0)
    return found.of_terms(np.r_[True, largest[1:] > _FADED])


def _even(members: Sequence[TunedMember]) -> list[TunedMember]:
    total = sum(member.weight for member in members)
    return [member._replace(weight=member.weight / total) for member in members if member.weight]


class _Learner:
    """The rows that have the target. The two members of a pair take ``scales``: raw, and logs if it is skewed."""

    def __init__(
        self, column: Column, layout: Layout, design: Design, y: Floats, weights: Floats, effort: float
    ) -> None:
        self.column, self.layout, self.design, self.y, self.weights = column, layout, design, y, weights
        self.scales: list[Scale | None] = [None, None]
        if not column.levels:
            tally = Tally.of(column, y, weights)
            raw = tally.with_spikes(tally.raw())
            self.scales = [raw, tally.with_spikes(tally.log()) if tally.is_skewed else raw]
        n, slots = design.places.shape
        self.batch = 128 if n > _SMALL else 64
        steps = _STEPS * math.sqrt(max(n / _USUAL_ROWS, 1) * min(_USUAL_SLOTS / slots, 1))
        steps = effort * min(steps, _EPOCHS * n / self.batch)
        self.steps = _SCALE_PERIOD * math.ceil(steps / (_ROUNDS * _SCALE_PERIOD))
        self.counts = np.bincount(design.places.ravel(), design.values.ravel() != 0, design.n_features)

    def _start(self, rng: np.random.Generator) -> Floats:
        """Only the lines and the columns of few levels start off zero."""
        terms, outputs = self.layout.terms, self.layout.outputs
        sizes = np.array(
            [1.0 if t.kind == "line" else 0.3 * (t.kind == "codes" and t.scale == 1) for t in terms]
        )
        sizes = (
            sizes[self.layout.term_of_feature] * (self.counts > 0) / math.sqrt(len({t.column for t in terms}))
        )
        intercepts = np.zeros(outputs)
        if classes := self.layout.classes:
            intercepts[:classes] = np.log(np.bincount(self.y.astype(np.intp), self.weights, classes) + 0.5)
        else:
            intercepts[-2 * COMPONENTS :] = np.linspace([-0.3, -1], [0.3, 0], COMPONENTS).T.ravel()
        spreads = np.repeat([WIDTH**-0.5, 0, 0.01, 0], np.array([WIDTH, 1, outputs, outputs]) * WIDTH)
        spreads = np.r_[sizes.repeat(WIDTH), spreads]
        drawn = spreads * rng.standard_normal(len(spreads))
        return np.concatenate([drawn, intercepts, [term.scale for term in terms]])

    def member(self, held: Ints, scale: Scale | None, rng: np.random.Generator) -> TunedMember:
        """The running mean of the parameters, from the round in which it did best on the ``held`` rows."""
        parameters, targets, least_sd = self._start(rng).astype(np.float32), self.y, 1.0
        if scale:
            lower, upper = map(scale.forward, self.column.edges(self.y))
            targets, least_sd = (lower + upper) / 2, max(0.2 * float(np.quantile(upper - lower, 0.1)), 1e-3)
        mean = best = TunedMember(parameters.copy(), 1.0, scale, least_sd)
        shape, rest = (
            (_ROUNDS, self.steps, self.batch),
            np.delete(np.arange(len(self.y), dtype=np.int32), held),
        )
        passes = np.tile(rest, (math.prod(shape) // len(rest) + 1, 1))
        order = np.resize(rng.permuted(passes, axis=1), shape)
        done = np.arange(1, _ROUNDS * self.steps + 1).reshape(shape[:2]) / (_ROUNDS * self.steps)
        rates = (_RATE * np.minimum(_ROUNDS * done, 1) * (1.02 - done)).astype(np.float32)
        of_scales = np.s_[:, _SCALE_PERIOD - 1 :: _SCALE_PERIOD]
        order[of_scales], rates[of_scales] = rng.choice(held, order[of_scales].shape), -rates[of_scales]
        fixed = [
            own.astype(np.float32)
            for own in (targets, self.weights, np.sqrt(np.minimum(self.counts / _COMMON, 1)))
        ]
        moments, design, error, losses = (
            np.zeros((2, len(parameters)), np.float32),
            self.design.take(held),
            1.0,
            [np.inf],
        )
        for rows, own_rates in zip(order, rates, strict=True):
            # The squared error counts as much as the likelihood, which alone neglects the rows that are hard.
            how = int(rng.integers(2**62)), _MASKED, 1 / error, math.log(least_sd)
            squares = kernel().tune(
                self.design, rows, own_rates, *fixed, self.layout.column_of_slot, how, parameters, *moments
            )
            error = squares / rows.size + 1e-7
            mean = mean._replace(
                parameters=(mean.parameters + parameters) / 2 if len(losses) > 1 else parameters.copy()
            )
            losses.append(_loss(self.column, self.judged([mean], design, self.y[held]), self.weights[held]))
            best = mean if losses[-1] < min(losses[:-1]) else best
            if len(losses) - 1 - np.nanargmin(losses) >= _PATIENCE:
                break
        # Half precision loses nothing that shows, and halves the file.
        return best._replace(parameters=best.parameters.clip(-6e4, 6e4).astype(np.float16).astype(np.float32))

    def judged(self, members: Sequence[TunedMember], design: Design, y: Floats) -> Floats:
        if self.column.levels:
            return _scored(LevelForecast(self.column, probabilities(members, design)), y)
        return _scored(Forecast(self.column, np.ones(len(y)), 0.0, mixtures(members, design)), y)


def _scored(forecast: Forecast | LevelForecast, y: Floats) -> Floats:
    """(4, n): each row's error and likelihood, and the forecast's probabilities below its cell's two ends."""
    if isinstance(forecast, LevelForecast):
        likelihoods = forecast.probabilities[np.arange(len(y)), y.astype(np.intp)]
        return np.array([forecast.best() != y, likelihoods, likelihoods, likelihoods])
    column = forecast.column
    half = np.where(column.is_discrete(y), column.half, 1e-4 * column.spread)
    lower, upper = map(ndtr, forecast.scores(y, half))
    width = np.where(np.isin(y, column.spikes), 1, np.minimum(2 * half / column.spread, 1))
    return np.array([(forecast.mean() - y) / column.spread, (upper - lower) / width, lower, upper])


def _judged(ensemble: Ensemble, j: int, hidden: Floats, y: Floats) -> Floats:
    return _scored(ensemble.forecasts(hidden, [j], FOR_MEANS)[j], y)


def _loss(column: Column, scored: Floats, weights: Floats, likelihood: float = 0.5) -> float:
    """In nats a row. For a number, the ``likelihood`` has a share, and the log of the error the rest."""
    surprise = -np.average(np.log(scored[1] + _SURPRISE), weights=weights)
    error = np.log(np.average(scored[0] ** 2, weights=weights) + 1e-30) / 2
    return float(surprise if column.levels else likelihood * surprise + (1 - likelihood) * error)


def _share(column: Column, first: Floats, second: Floats, weights: Floats, lead: float = 0.0) -> float:
    """Of the second in a mixture of two forecasts: the mean of the shares, by how well each does."""
    shares = np.linspace(0, 1, 21)
    losses = np.array([_loss(column, first + share * (second - first), weights, 0.15) for share in shares])
    squares = np.square(first[0]) + np.square(second[0]) + 1e-30
    # Where a few rows make most of the error, they are all the evidence that there is.
    rows = len(weights) if column.levels else min(3 * squares.sum() ** 2 / (squares @ squares), len(weights))
    share = float(normalised((lead * shares - _KEENNESS * rows * losses)[None])[0] @ shares)
    return share if _LEAST_SHARE < share < 1 - _LEAST_SHARE else float(round(share))


def _weighed(tuned: Tuned, learner: _Learner, folds: list[Ints]) -> Tuned:
    """With the weights of the two scales, the width, and the columns' importance."""
    column, members, held = learner.column, list(tuned.members), np.concatenate(folds)
    designs, weights = [learner.design.take(fold) for fold in folds], learner.weights[held]

    def judged(own: Sequence[Sequence[TunedMember]]) -> Floats:
        parts = zip(own, designs, folds, strict=False)
        return np.hstack(
            [learner.judged(_even(pair), design, learner.y[fold]) for pair, design, fold in parts]
        )

    if learner.scales[0] is not learner.scales[1]:
        raw, logs = (judged([[own] for own in members[i::2]]) for i in (0, 1))
        share = _share(column, raw, logs, weights)
        members = [own._replace(weight=share if i % 2 else 1 - share) for i, own in enumerate(members)]
    members = [own._replace(weight=own.weight / sum(m.weight for m in members)) for own in members]
    pairs = [members[i : i + 2] for i in range(0, len(members), 2)]
    width = 1.0 if column.levels else _width(judged(pairs), weights)
    # The held-out rows chose the scales and the round, and so flatter a pair. Averaging more pairs makes up for that.
    width *= 1 + (len(folds) == 1) / math.sqrt(len(held))
    width **= len(held) / (len(held) + _WIDTH_ROWS)
    if not column.levels and len(folds) > 1:
        # All the members together are wider than a pair by as much as they disagree, and err less by nearly as much.
        spreads = [
            np.hstack([_variances(_even(own), design) for own, design in zip(groups, designs, strict=False)])
            for groups in (pairs, [members] * len(folds))
        ]
        width *= float(np.clip(np.median(spreads[0] / spreads[1]), 0.6, 1)) ** 0.8
    n, slots = designs[0].places.shape
    own = np.arange(
        min(n, _IMPORTANCE_ROWS, max(_FEWEST_ROWS, int(_IMPORTANCE_WORK / slots / len(tuned.importance))))
    )
    design, losses = designs[0].take(own), np.zeros(len(tuned.importance))
    for j in range(len(losses)):
        # The rows are in random order, so the next row's cell is a shuffle.
        slot = learner.layout.column_of_slot == j
        places, values = (np.where(slot, np.roll(part, 1, axis=0), part) for part in design[:2])
        scored = learner.judged(
            _even(members[:2]), design._replace(places=places, values=values), learner.y[own]
        )
        losses[j] = _plain_loss(column, scored)
    return replace(tuned, members=members, width=width, importance=_rises(losses, tuned.column))


def _variances(members: Sequence[TunedMember], design: Design) -> Floats:
    return np.asarray(sum(normals.variances(len(design.places)) for _, normals in mixtures(members, design)))


def _width(scored: Floats, weights: Floats) -> float:
    """How wide the 90% intervals should have been, in normal scores. Ranks are spread evenly over their cells."""
    ranks = scored[2] + np.arange(1, len(weights) + 1) * 0.618034 % 1 * (scored[3] - scored[2])
    reach = np.quantile(np.abs(ranks - 0.5), 0.9, weights=weights, method="inverted_cdf")
    return float(np.clip(ndtri(0.5 + min(reach, 0.499)) / ndtri(0.95), 0.5, 2))


def _plain_loss(column: Column, scored: Floats) -> float:
    return float(np.mean(0.1 - np.log(scored[1] + _SURPRISE) if column.levels else scored[0] ** 2))


def _rises(losses: Floats, j: int) -> Floats:
    """To shuffle the target's own column changes nothing."""
    return np.asarray(np.maximum(losses / (losses[j] + 1e-12) - 1, 0))


def _untuned_importance(ensemble: Ensemble, j: int, hidden: Floats, y: Floats) -> Floats:
    d, own = hidden.shape[1], slice(min(len(hidden), _FEWEST_ROWS // 4))
    rows = np.where(np.eye(d, dtype=bool)[:, None], np.roll(hidden[own], 1, axis=0), hidden[own]).reshape(
        -1, d
    )
    scored = _judged(ensemble, j, rows, np.tile(y[own], d))
    return _rises(np.array([_plain_loss(ensemble.columns[j], part) for part in np.hsplit(scored, d)]), j)


def _figures(column: Column, scored: Floats, weights: Floats) -> dict[str, float]:
    errors, likelihoods, lower, upper = scored
    if column.levels:
        cells = {"log_loss": -np.log(likelihoods + 1e-6), "accuracy": 1 - errors}
    else:
        cells = {"rmse": np.square(errors * column.spread), "coverage": (upper >= 0.05) & (lower <= 0.95)}
    figures = {name: float(np.average(own, weights=weights[: len(errors)])) for name, own in cells.items()}
    return {"rows": len(errors)} | {name: x**0.5 if name == "rmse" else x for name, x in figures.items()}
