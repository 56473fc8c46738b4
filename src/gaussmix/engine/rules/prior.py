"""Priors, as pulls on the moments: normal-inverse-Wishart (Fraley and Raftery 2007), or a model to adapt."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gaussmix._stored import stored
from gaussmix._types import Floats
from gaussmix.covariance import LOG_2PI, Form
from gaussmix.engine.batch import Estimate
from gaussmix.engine.rule import Around, Pull, Stages, adopted
from gaussmix.models import Gaussian, Mixture
from gaussmix.models.mixture import as_mixture

# The usual relevance factor of speaker recognition.
_RELEVANCE = 16.0


@stored
@dataclass(frozen=True)
class Prior:
    """A prior on each component: Σ is inverse-Wishart(dof, scale), and μ is N(mean, Σ / shrinkage).

    Pass it as ``fit(..., prior=)``, where ``True`` means ``Prior()`` and a Mixture means ``Prior(model=...)``.

    Attributes:
        shrinkage: How many rows the prior's mean is worth.
        dof: Degrees of freedom, above d − 1. None means d + 2.
        mean: (d,). None means the data's mean.
        scale: (d, d), or (d,) for a diagonal. None means the data's covariance divided by k^(2/d).
        model: A Mixture to adapt, in place of the four above. Each component is drawn towards its own original,
            so the rows may be fewer than the components.
        relevance: How many rows each of the model's components is worth. None means 16.

    >>> import gaussmix as gx
    >>> gx.fit([1.0, 3.0], prior=gx.Prior(mean=[2], scale=[6], dof=3)).model.covs
    array([[[1.]]])
    >>> general = gx.Mixture([0.5, 0.5], [0, 100], [1, 1])
    >>> gx.fit([2.0], prior=gx.Prior(model=general, relevance=3)).model.means.ravel()
    array([  0.5, 100. ])
    """

    shrinkage: float = 0.01
    dof: float | None = None
    mean: ArrayLike | None = None
    scale: ArrayLike | None = None
    model: Mixture | None = None
    relevance: float | None = None

    def __post_init__(self) -> None:
        if self.model is None:
            if self.relevance is not None:
                raise ValueError("relevance says how much a model is worth. Give model too, or leave it out.")
            return
        if not isinstance(self.model, Mixture | Gaussian) or self.model.rank:
            raise ValueError(
                "The prior's model must be a Mixture of Gaussians, without a low rank, categories or transforms, "
                f"not {self.model!r:.80}. Of a Fit, give fit.model."
            )
        if self.shrinkage != Prior.shrinkage or any(x is not None for x in (self.dof, self.mean, self.scale)):
            raise ValueError(
                "A prior with a model takes only relevance. Leave out shrinkage, dof, mean and scale."
            )
        relevance = _RELEVANCE if self.relevance is None else self.relevance
        if not (isinstance(relevance, Real) and 0 < relevance < math.inf):
            raise ValueError(f"relevance must be a finite number above 0, not {relevance!r:.80}.")
        object.__setattr__(self, "model", as_mixture(self.model))
        object.__setattr__(self, "relevance", float(relevance))


class Conjugate(NamedTuple):
    """A prior with its defaults filled in. ``scale`` is a stack of one, shared out among k if ``divided``."""

    shrinkage: float
    dof: float
    mean: Floats
    scale: Floats
    divided: bool

    @staticmethod
    def resolve(prior: Prior, data_mean: Floats, data_cov: Floats) -> Conjugate:
        d = len(data_mean)
        dof = d + 2 if prior.dof is None else prior.dof
        if not (0 <= prior.shrinkage < np.inf and d - 1 < dof < np.inf):
            raise ValueError(
                f"The prior needs a shrinkage of at least 0 and dof above d − 1 = {d - 1}: {prior}."
            )
        mean = data_mean if prior.mean is None else np.array(prior.mean, np.float64, ndmin=1)
        if mean.shape != (d,) or not np.isfinite(mean).all():
            raise ValueError(
                f"The prior's mean must be {d} finite numbers, one a column, not {prior.mean!r}."
            )
        if prior.scale is None:
            return Conjugate(prior.shrinkage, dof, mean, data_cov, True)
        scale = np.array(prior.scale, np.float64, ndmin=1)
        if scale.shape not in ((d,), (d, d)):
            raise ValueError(f"The prior's scale must have shape {(d,)} or {(d, d)}, not {scale.shape}.")
        checked = Gaussian(mean, np.diag(scale) if scale.ndim == 1 else scale).cov
        return Conjugate(prior.shrinkage, dof, mean, checked[None, None], False)

    def scale_as(self, form: Form) -> Floats:
        own = Form.of(self.scale)
        return own.diagonals(self.scale) if form is Form.DIAGONAL else own.dense(self.scale, 1)

    @property
    def pull(self) -> Pull:
        """Its objective is the log posterior, up to a constant."""
        rows = self.dof + self.mean.shape[-1] + 2
        return Pull(rows, self.scale / rows, self.shrinkage, self.mean, divided=self.divided)


@dataclass(frozen=True)
class Adapted(Around):
    """Each component has already seen ``relevance`` rows of the original's own.

    The means and covariances are those of Reynolds, Quatieri and Dunn (2000). The objective is the log-likelihood
    less ``relevance`` times each component's KL divergence from its original, and k times that of the weights.
    """

    original: Mixture
    relevance: float

    def fewest_rows(self, d: int) -> int:
        return 0

    @cached_property
    def stages(self) -> Stages:
        original, rows = self.original, self.relevance
        own, weights = original._covariances, original.weights
        diagonal = self.form is Form.DIAGONAL or own.dense.covs.ndim == 2
        # For the weights, all the original's rows are shared out as it would share them.
        counts = rows * len(original) * weights
        entropies = -counts * np.log(weights, np.zeros(len(weights)), where=weights > 0)
        offset = original._d * (1 - LOG_2PI) / 2 - own.log_peaks + entropies / rows
        target = own.variances if diagonal else own.dense.covs
        pull = Pull(
            rows, target[None], rows, original.means[None], None, counts[None], offset[None], revives=True
        )
        return self.inner.stages | {"pulls": (pull,)}

    def adopt(self, estimate: Estimate) -> Estimate:
        return adopted(self.stages, estimate)
