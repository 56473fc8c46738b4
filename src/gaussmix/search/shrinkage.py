"""Mixtures whose covariances are shrunk, so that a few rows a column are enough to impute from."""

from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats
from gaussmix.engine.batch import Estimate
from gaussmix.engine.loop import RemainingGain, run
from gaussmix.engine.rule import Rule
from gaussmix.engine.rules.families import Family
from gaussmix.engine.rules.likelihood import MaximumLikelihood, Regulariser
from gaussmix.engine.rules.prior import Conjugate
from gaussmix.models import Mixture
from gaussmix.search.problem import Problem
from gaussmix.search.race import Search
from gaussmix.search.settings import Settings
from gaussmix.search.soundness import CollapseCheck
from gaussmix.search.starts import Starts
from gaussmix.search.tuning import Round
from gaussmix.sources.base import Source

# The imputer fits hundreds of models to choose among, so each gets a brief search.
_STARTS, _MOST_STEPS = 3, 100
# The prior on each mean is worth so many rows, which only keeps an empty component's finite.
_MEAN_ROWS = 0.01


class Hyperparameters(NamedTuple):
    """``shrinkage`` is how many rows of uncorrelated columns the covariances are averaged with."""

    k: int
    covariance: str
    shrinkage: float


class ShrunkFits:
    """Fits to one source, each run until the gain still to come is ``tol`` a row."""

    def __init__(self, source: Source, most: int, tol: float, rng: np.random.Generator) -> None:
        self.source, self.tol, self.d = source, tol, len(source.survey.mean)
        family, seed = Family.named("full", self.d), int(rng.integers(2**63))
        self.problem = Problem(source, Settings(), most, family, seed)
        self.sample = self.problem.sample
        self.problem.starts = Starts(self.sample, in_units=False)
        self._found: dict[Hyperparameters, Estimate] = {}

    def model(self, chosen: Hyperparameters) -> Mixture:
        estimate = self._estimate(chosen)
        return estimate.mixture(np.argsort(-estimate.weights[0], kind="stable"), self.source.names)

    def _estimate(self, chosen: Hyperparameters) -> Estimate:
        if chosen not in self._found:
            self._found[chosen] = self._fit(chosen)
        return self._found[chosen]

    def _fit(self, chosen: Hyperparameters) -> Estimate:
        k, covariance, rows = chosen
        if covariance == "full" and k > 1:
            # A component's own covariance leans on the tied one, which is a far better guess than the diagonal.
            tied = self._estimate(chosen._replace(covariance="tied"))
            rule = self._rule(covariance, tied.covs[:, :1], 2 * self.d + rows)
            return self._finished(rule, rule.start(tied.mixture(slice(None), None)))
        variances = (self.source.survey.variance + self.sample.floor) / k ** (2 / self.d)
        rule = self._rule(covariance, variances[None, None], rows / k)
        search = Search(self.problem, rule, CollapseCheck(self.sample, 0, steadied=True))
        raced = search.race(*search.starts([k], _STARTS), [Round(_STARTS, _MOST_STEPS, self.tol)])
        best = raced.best(1).state.estimate
        return best if self.sample.is_all else self._finished(rule, best)

    def _rule(self, covariance: str, target: Floats, rows: float) -> Rule:
        """Each component's covariance is averaged with so many rows of the target."""
        prior = Conjugate(_MEAN_ROWS, rows - self.d - 2, self.source.survey.mean, rows * target, False)
        regulariser = Regulariser(0.0, self.sample.floor, self.sample.backend)
        return MaximumLikelihood(Family.named(covariance, self.d), regulariser, prior)

    def _finished(self, rule: Rule, start: Estimate) -> Estimate:
        stop = RemainingGain(self.tol * self.source.survey.total)
        return run(self.source, rule, start, max_iter=_MOST_STEPS, stop=stop, accelerate=True).state.estimate
