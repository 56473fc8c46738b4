"""``BayesianGaussianMixture``: variational Bayes."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
from sklearn import mixture

from gaussmix._types import Floats, Rows
from gaussmix.engine.batch import Estimate
from gaussmix.engine.rule import Rule
from gaussmix.engine.rules.likelihood import Regulariser
from gaussmix.engine.rules.prior import Conjugate
from gaussmix.engine.rules.variational import Posterior, VariationalBayes, wishart_shapes
from gaussmix.sklearn.estimator import SEEDS, RandomSeed
from gaussmix.sklearn.mixture import Bound, MixtureEstimator
from gaussmix.sklearn.parameters import ArrayLayout, shaped
from gaussmix.sklearn.starts import Initialiser


@dataclass(eq=False, repr=False)
class BayesianGaussianMixture(MixtureEstimator, mixture.BayesianGaussianMixture):  # type: ignore[misc]
    """scikit-learn's ``BayesianGaussianMixture``, with gaps and ``sample_weight``.

    It takes the arguments of :class:`GaussianMixture`, less the three ``*_init``, and has its attributes.
    ``tol`` applies to the whole lower bound, not to its mean.

    Args:
        weight_concentration_prior_type: "dirichlet_process" or "dirichlet_distribution".
        weight_concentration_prior: Lower values empty more components. None means 1 / k.
        mean_precision_prior: How many rows ``mean_prior`` is worth. None means 1.
        mean_prior: (d,). None means the data's mean.
        degrees_of_freedom_prior: Above d − 1. None means d.
        covariance_prior: (d, d) if full or tied, (d,) if diag, a number if spherical. None means the data's.

    Attributes:
        weight_concentration_: (k,), or a pair of them for the Dirichlet process.
        mean_precision_: (k,).
        degrees_of_freedom_: (k,), or a number if tied.

    Each prior that was used is kept under its argument's name, with an underscore added.

    >>> import gaussmix as gx
    >>> rows = gx.Mixture([0.5, 0.5], [0, 20], [1, 1]).sample(400, seed=0)
    >>> fitted = BayesianGaussianMixture(n_components=5, random_state=0).fit(rows)
    >>> int((fitted.weights_ > 0.02).sum())
    2
    """

    _parameter_constraints: ClassVar[dict[str, Any]] = (
        mixture.BayesianGaussianMixture._parameter_constraints | {"random_state": SEEDS}
    )

    _: KW_ONLY
    n_components: int = 1
    covariance_type: str = "full"
    tol: float = 1e-3
    reg_covar: float = 1e-6
    max_iter: int = 100
    n_init: int = 1
    init_params: str = "kmeans"
    weight_concentration_prior_type: str = "dirichlet_process"
    weight_concentration_prior: float | None = None
    mean_precision_prior: float | None = None
    mean_prior: Any = None
    degrees_of_freedom_prior: float | None = None
    covariance_prior: Any = None
    random_state: RandomSeed = None
    warm_start: bool = False
    verbose: int = 0
    verbose_interval: int = 10

    @property
    def _sticks(self) -> bool:
        return self.weight_concentration_prior_type == "dirichlet_process"

    @property
    def _structure(self) -> tuple[str, ...]:
        return self.covariance_type, self.weight_concentration_prior_type

    def _working_rows(self, rows: Rows) -> Rows:
        # tol applies to a sum over all rows, which float32 rounding would swamp.
        return rows.astype(np.float64, copy=False)

    def _rule(self, starts: Initialiser, regulariser: Regulariser) -> tuple[Rule, Bound]:
        layout, survey, (_, k, d) = starts.layout, starts.source.survey, starts.layout
        self.weight_concentration_prior_ = self.weight_concentration_prior or 1 / k
        self.mean_precision_prior_ = self.mean_precision_prior or 1.0
        self.degrees_of_freedom_prior_ = dof = self.degrees_of_freedom_prior or d
        if dof <= d - 1:
            raise ValueError(f"degrees_of_freedom_prior is {dof:g}, and {d} columns need more than {d - 1}.")
        mean = survey.mean if self.mean_prior is None else shaped(self.mean_prior, "mean_prior", (d,))
        prior = Conjugate(self.mean_precision_prior_, dof, mean, self._scale(starts), False)
        rule = VariationalBayes(
            layout.family,
            regulariser,
            prior,
            self.weight_concentration_prior_,
            survey.total,
            sticks=self._sticks,
            wisharts=True,
        )
        return rule, lambda before, after: float(rule.bound_after_update(before, after.estimate)[0])

    def _scale(self, starts: Initialiser) -> Floats:
        one = starts.layout._replace(k=1)
        if self.covariance_prior is not None:
            given = shaped(self.covariance_prior, "covariance_prior", _prior_shape(one))
            return one.definite(given.reshape(one.shape), "covariance_prior")
        unbiased = starts.overall_covariance() * (1 + 1 / max(starts.source.survey.total - 1, 1))
        return one.family.estimate(np.ones((1, 1)), unbiased, one.family.form)

    def _keep(
        self, estimate: Estimate, rule: VariationalBayes, layout: ArrayLayout, dtype: np.dtype[Any]
    ) -> None:
        self._publish(estimate, layout, np.dtype(np.float64))
        one = layout._replace(k=1)
        self.mean_prior_ = rule.prior.mean.astype(dtype)
        self.covariance_prior_ = one.compact(rule.prior.scale).reshape(_prior_shape(one))[()]
        # A warm start with no steps has only the posterior that it was given.
        if estimate.memory.size:
            concentration, mean_precision, dof, _ = rule.posterior(estimate.memory)
            self.weight_concentration_ = (
                tuple(concentration[0].T.copy()) if self._sticks else concentration[0, 0]
            )
            self.mean_precision_ = mean_precision[0]
            self.degrees_of_freedom_ = dof[0, 0] if layout.kind == "tied" else dof[0]

    def _offsets(self, layout: ArrayLayout) -> Floats:
        def read(name: str, *shape: int) -> Floats:
            return shaped(getattr(self, name), name, shape)

        k, sticks = layout.k, self._sticks
        concentration = (
            read("weight_concentration_", 2, k).T if sticks else read("weight_concentration_", k)[None]
        )
        dof = read("degrees_of_freedom_") if layout.kind == "tied" else read("degrees_of_freedom_", k)
        posterior = Posterior(
            concentration[None], read("mean_precision_", k)[None], dof.reshape(1, -1), sticks
        )
        return posterior.offsets(wishart_shapes(posterior.dof, layout.d))

    def _as_estimate(self, rule: Rule) -> Estimate:
        return super()._as_estimate(rule)._replace(log_weights=self._offsets(self._layout()))


def _prior_shape(one: ArrayLayout) -> tuple[int, ...]:
    return one.shape if one.kind == "tied" else one.shape[1:]
