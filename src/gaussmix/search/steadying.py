"""How much a fit that collapses is steadied: only in the components and directions that need it.

The search pulls every component towards the pooled covariance, which tells clusters from noise but would misstate
a tight one. Everything here takes a batch of models.
"""

from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.covariance import Form
from gaussmix.engine.batch import overwrite, pick
from gaussmix.engine.loop import State
from gaussmix.engine.rules.steady import Steadying
from gaussmix.search.final import FinalRuns, Runs, Start
from gaussmix.search.sample import AT_FLOOR, Sample
from gaussmix.search.soundness import coarse_first_variances
from gaussmix.stats import Moments, Survey

# A target stays within so many standard errors of what the component's own rows say.
_STANDARD_ERRORS = 3.0
# Across an exact relation, a target has this share of the column's variance. The estimate then has about 1e-4 of it.
_ACROSS_RELATION = 1e-2
# Targets have settled once new ones would change no covariance by more than this share, in any direction.
_SETTLED = 0.05
# A round narrows a component that was too wide about a hundredfold, so these reach the variance floor.
_MOST_ROUNDS = 8
# A lighter steadying has kept the search's clusters if it leaves this share of the rows in them.
_SAME_CLUSTERS = 0.9


class _Collapse(NamedTuple):
    """For each covariance, (m, k or 1, d): the columns that vary less than their rounding or not at all."""

    constant: Mask
    tied: Mask  # given the coarser columns
    flat: Mask  # likewise, and not at all

    @staticmethod
    def of(sample: Sample, moments: Moments) -> "_Collapse":
        form, rounding, floor = moments.form, sample.scales.least_blur, AT_FLOOR * sample.floor
        left = coarse_first_variances(sample, moments.covs, form)
        present = form.rows_behind(moments.counts)[..., None] > 0
        constant = form.diagonals(moments.covs) < np.maximum(rounding, floor)
        return _Collapse(constant, present & (left < rounding), left < floor)


def steadied(final: FinalRuns, winners: State) -> Runs:
    """Blur only the columns that have collapsed, which distorts least, unless the clusters then slide away."""
    sample, runs = final.problem.sample, _settled(final, winners, 0.0)
    if not sample.scales.blur.any():
        return runs  # with nothing to blur, a second try would repeat the first
    positions, owners = sample.members()
    moved = sample.labels(runs.state.estimate.components) != sample.labels(winners.estimate.components)
    slid = np.bincount(owners, moved[positions]) > (1 - _SAME_CLUSTERS) * np.bincount(owners)
    if slid.all():
        return _settled(final, winners, sample.scales.blur)
    if slid.any():
        final = final.of(tables := np.flatnonzero(slid))
        again = _settled(final, pick(winners, slid), final.problem.sample.scales.blur)
        overwrite(runs, slid, again._replace(tables=tables))
    return runs


def _settled(final: FinalRuns, winner: State, least_blur: Floats | float) -> Runs:
    """Converge from the search's winners, and again in each table whose result calls for another steadying.

    A winner's tight components are too wide, and so hold rows that are not theirs.
    """

    def converge(steadying: Steadying, start: State, tables: Ints) -> Runs:
        # A prior pulls by itself.
        steadying = Steadying(steadying.blur) if final.problem.settings.prior else steadying
        return final.of(tables).converge_all(Start(start.estimate, steadying))._replace(tables=tables)

    sample, survey = final.problem.sample, final.problem.survey
    collapse = _Collapse.of(sample, winner.moments)
    steadying = _steadying(sample, survey, winner.moments, collapse, least_blur)
    # A copy, since the runs hold their starts, and are overwritten.
    every = np.arange(len(winner.objective))
    ran = converge(steadying, pick(winner, every), every)
    for _ in range(_MOST_ROUNDS):
        # Gaps are filled from the steadied model, which would hide a collapse again.
        state = ran.state
        collapse = _Collapse(*map(np.logical_or, collapse, _Collapse.of(sample, state.moments)))
        other = _steadying(sample, survey, state.moments, collapse, least_blur)
        if not (moved := _differ(steadying, other, state) & (state.objective > -np.inf)).any():
            break
        if moved.all():
            steadying, ran = other, converge(other, state, np.flatnonzero(moved))
        else:
            overwrite(steadying, moved, some := pick(other, moved))
            overwrite(ran, moved, converge(some, pick(state, moved), np.flatnonzero(moved)))
    return ran


def _steadying(
    sample: Sample, survey: Survey, moments: Moments, collapse: _Collapse, least_blur: Floats | float
) -> Steadying:
    """Each target is the pooled covariance, moved into the range that the component's own rows allow."""
    # A blurred column is blurred in every component, or rows would favour the sharper ones.
    tied = (
        collapse.tied.any(axis=1, keepdims=True) if sample.floor.ndim > 1 else collapse.tied.any(axis=(0, 1))
    )
    blur = np.maximum(tied * sample.scales.least_blur, least_blur)
    usual, form = sample.steadying(blur, survey)._replace(weight_pull=0.0), moments.form
    pooled = usual.target_for(moments)
    wide = np.maximum(form.diagonals(pooled), np.maximum(sample.scales.least_blur, sample.floor))
    rows = np.maximum(form.rows_behind(moments.counts) / survey.row_weight - 1, 1e-2)[..., None]
    slack = np.exp(_STANDARD_ERRORS * np.sqrt(2 / rows))
    own = np.where(collapse.constant, wide, form.diagonals(moments.covs) + usual.blur)
    variances = wide.clip(own / slack, own * slack)
    if form is Form.DIAGONAL:
        return usual._replace(target=variances)
    # From here on, each column is in units of the target's standard deviation.
    units, correlations = form.outer(np.sqrt(variances)), pooled / form.outer(np.sqrt(wide))
    form.diagonals(correlations)[...] = 1
    root, covs = np.linalg.cholesky(np.nan_to_num(correlations)), np.nan_to_num(moments.covs / units)
    form.diagonals(covs)[...] = (1 + _ACROSS_RELATION * collapse.flat) * own / variances
    whitening = np.linalg.inv(root)
    ratios, axes = np.linalg.eigh(whitening @ covs @ whitening.mT)
    # Chance thins the thinnest of d directions by (1 − √(d / n))² (Marchenko and Pastur).
    by_chance = np.square(np.maximum(1 - np.sqrt(blur.shape[-1] / rows), 1e-8))
    halves = root @ axes * np.sqrt(np.clip(ratios * slack / by_chance, 1e-14, 1))[..., None, :]
    return usual._replace(target=halves @ halves.mT * units)


def _differ(old: Steadying, new: Steadying, state: State) -> Mask:
    assert old.target is not None
    assert new.target is not None
    form, counts, factors = state.estimate.form, state.moments.counts, state.estimate.factors
    pulled, rows = form.rows_behind(new.pull * (counts > 0)), form.rows_behind(counts + new.pull)
    share = pulled / np.where(rows > 0, rows, 1)
    change = form.per_matrix(share) * (new.target - old.target)
    form.diagonals(change)[...] += new.blur - old.blur
    change = change * np.square(factors) if form is Form.DIAGONAL else factors.mT @ change @ factors
    differ: Mask = (np.abs(change) > _SETTLED).reshape(len(change), -1).any(axis=1)
    return differ
