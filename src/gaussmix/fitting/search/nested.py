"""Where clusters overlap, the search goes on through ever larger samples.

A small sample cannot tell such clusters apart, and its components fit its noise by their shapes and sizes. EM takes
hundreds of passes to undo that, if it ever does. Components that are held alike can only move, and find the clusters.
"""

from typing import NamedTuple

import numpy as np

from gaussmix.fitting.em.batch import Estimate, join, pick
from gaussmix.fitting.em.loop import expect, run
from gaussmix.fitting.em.stopping import RemainingGain
from gaussmix.fitting.search import tuning
from gaussmix.fitting.search.race import Ranking, Search
from gaussmix.fitting.search.soundness import Flaw
from gaussmix.sources.base import Source
from gaussmix.sources.pool import Pool


class _Tried(NamedTuple):
    """A model, and its log-likelihood on rows that it was not fitted to."""

    estimate: Estimate
    score: float


def on_nested_samples(search: Search, pool: Pool, ranking: Ranking) -> Ranking:
    """Offer the leader a rival that is first held stiff, and then let go as far as fresh rows approve."""
    k, leader = int(ranking.sizes[0]), pick(ranking.state.estimate, slice(1))
    doubt = -ranking.state.log_certainty[0] / ranking.state.moments.counts[0].sum()
    if not (stiffened := search.stiffened) or ranking.flaws[0] == Flaw.FAILED or doubt < tuning.LITTLE_DOUBT:
        return ranking
    small, large = (pool.part(int(share * pool.size)) for share in tuning.NESTED_SHARES)

    def fitted(source: Source, estimate: Estimate, stiffness: float, steps: int) -> Estimate:
        total = source.survey.total
        rule = stiffened(stiffness * total / k) if stiffness else search.rule
        stop = RemainingGain(tuning.NESTED_TOL * total, accelerated=True)
        # One step first, since the objective of another rule's model means nothing here.
        start = expect(source, rule.update(expect(source, estimate).moments, estimate.memory))
        outcome = run(source, rule, start, max_iter=steps, stop=stop, accelerate=True)
        search.steps += int(outcome.n_iter[0])
        return outcome.state.estimate

    def tried(estimate: Estimate, stiffness: float, steps: int) -> _Tried:
        estimate = fitted(large, estimate, stiffness, steps)
        on_all, on_own = (float(expect(rows, estimate.bare()).objective[0]) for rows in (pool.source, large))
        return _Tried(estimate, on_all - on_own if on_own > -np.inf else on_own)

    stiffest, *looser = tuning.STIFFNESSES
    rival = tried(fitted(small, leader, stiffest, tuning.STIFF_STEPS[0]), stiffest, tuning.STIFF_STEPS[1])
    for stiffness in looser:
        if not rival.score < (freer := tried(rival.estimate, stiffness, tuning.LOOSER_STEPS)).score:
            break
        rival = freer
    own = tried(leader, 0.0, tuning.LOOSER_STEPS)
    # Two fits of one optimum differ by about so much.
    by_chance = search.rule.n_parameters(k, leader.means.shape[2]) ** 0.5 * pool.row_weight
    for best in (rival, own) if rival.score > own.score + by_chance else (own,):
        found = search.contest(pool.source, search.rule.adopt(best.estimate), ranking.sizes[:1], [])
        if found.flaws[0] <= ranking.flaws[0]:
            return join([found, pick(ranking, slice(1))])
    return ranking
