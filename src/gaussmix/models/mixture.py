"""Mixtures: what their components add to the verbs, and the three ways to build one by hand."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from gaussmix._types import ColumnKey, Floats, Ints, Names, Seed
from gaussmix.data import checked_names, positions
from gaussmix.errors import require_memory
from gaussmix.models import checks, storing
from gaussmix.models.algebra.low_rank import LowRank
from gaussmix.models.blocks import Categorical, Elliptical
from gaussmix.models.covariances import is_covariance, of_covariances, of_factors
from gaussmix.models.distribution import WITHOUT_INPUTS, Distribution
from gaussmix.models.gates import Constant
from gaussmix.models.gaussian import Gaussian
from gaussmix.models.model import read_only, row_wise
from gaussmix.models.model_file import Fields
from gaussmix.models.noise import Noise
from gaussmix.models.parts import Parts
from gaussmix.models.transforms import inverse_rows


class MixtureModel(Distribution):
    """k components, which can say where a row belongs. ``m[i]`` is one of them, and ``len(m)`` is k."""

    def _like(self, parts: Parts) -> MixtureModel:
        return assembled(parts)

    @classmethod
    def _from_record(cls, fields: Fields) -> Any:
        parts = storing.from_record(fields)
        return MixedMixture._holding(parts) if fields["kind"] == "mixed" else assembled(parts)

    @property
    def weights(self) -> Floats:
        """(k,). With ``noise_weight`` they add up to 1."""
        return read_only(self._parts.weights)

    @property
    def clusters(self) -> Ints:
        """(k,). The cluster of each component, in which ``predict`` and ``posterior`` answer.

        Each component is a cluster of its own, unless the model was fitted with ``shape="any"``.
        """
        return self._parts.clusters.copy()

    @property
    def n_clusters(self) -> int:
        """The number of components, or fewer under ``shape="any"``."""
        return int(self._parts.clusters.max()) + 1

    @property
    def means(self) -> Floats:
        """(k, numeric). Under a transform these are true means, not centres mapped back. A t gives its centre."""
        return read_only(self._parts.moments[0] if self._transforms else self._means)

    @cached_property
    def covs(self) -> Floats:
        """(k, numeric, numeric), whatever the family. A t's is not finite with 2 degrees of freedom or fewer."""
        if self._dof is None and not self._transforms:
            return self.scales
        return read_only(self._parts.whole.of_components()[1][0].copy())

    @property
    def scales(self) -> Floats:
        """(k, numeric, numeric), on the transformed scale: the scale matrices of t's, or else the covariances."""
        own = self._covariances
        if own.covs.ndim == 2:
            size = 8.0 * own.covs.size * own.covs.shape[1]
            require_memory(size, "Writing the covariances out in full", "Take a marginal first.")
        return own.matrices(read_only(own.covs), len(self))

    @property
    def loadings(self) -> Floats | None:
        """The L of covariances L Lᵀ + a diagonal: (k, d, rank). None where ``rank`` is."""
        return read_only(own.loadings).mT if isinstance(own := self._covariances, LowRank) else None

    @property
    def noise_variances(self) -> Floats | None:
        """The diagonals that go with ``loadings``: (k, d), or None."""
        return read_only(own.noise) if isinstance(own := self._covariances, LowRank) else None

    @property
    def dof(self) -> Floats:
        """The degrees of freedom: (k,). A Gaussian's are infinite."""
        return read_only(np.full(len(self), np.inf) if self._dof is None else self._dof)

    @property
    def noise_weight(self) -> float:
        """What ``weights`` lack of 1. Noise has the label −1, and the last column of ``posterior``."""
        return self._noise.shares[1] if self._noise else 0.0

    @property
    def noise_box(self) -> Floats | None:
        """The low and the high corner, (2, numeric), or None. The noise is uniform there, once transformed."""
        maps = {i: transform for i, transform in enumerate(self._parts.transforms) if transform}
        return None if self._noise is None else inverse_rows(self._noise.box, maps)

    @property
    def probabilities(self) -> dict[ColumnKey, Floats]:
        """For each categorical column, the probability of each level in each component: (k, levels)."""
        table = read_only(self._probabilities)
        return {self._schema.key(j): table[:, span] for j, span in self._schema.spans.items()}

    @property
    def covariate_terms(self) -> tuple[str, ...]:
        """What the columns of ``logit`` multiply: "intercept", each number, and each level but the first."""
        return ("intercept", *(design.terms if (design := self._parts.gate.design) else ()))

    @property
    def logit(self) -> Floats:
        """(k, covariate_terms). The log odds of each component against component 0 are linear in these terms."""
        return read_only(self._parts.gate.logit)

    @property
    def predictor_terms(self) -> tuple[str, ...]:
        """What the last axis of ``coefficients`` multiplies, as ``covariate_terms`` does for ``logit``."""
        return ("intercept", *(slopes.design.terms if (slopes := self._parts.numbers.slopes) else ()))

    @property
    def coefficients(self) -> Floats:
        """(k, numeric, predictor_terms). Each component's regressions, on the transformed scale."""
        return read_only(self._parts.numbers.coefficients)

    @cached_property
    def gaussians(self) -> Any:
        """The mixture of the numeric columns on their transformed scale, or None if there are none."""
        parts = self._parts
        if not parts.numbers.d:
            return None
        return assembled(parts.unmapped().marginal(self._schema.numeric, parts.numbers))

    @cached_property
    def _base(self) -> Any:
        """As ``gaussians``, with plain Gaussians at the components' centres and scales, and nothing else."""
        if not (own := self.gaussians):
            return None
        numbers = Elliptical(self._means, self._covariances)
        return Mixture._holding(replace(own._parts.averaged(), numbers=numbers, noise=None))

    def _with(self, **parts: Any) -> MixtureModel:
        return assembled(replace(self._parts, **parts))

    def __len__(self) -> int:
        return self._parts.k

    def __getitem__(self, component: int) -> Any:
        if not -len(self) <= operator.index(component) < len(self):
            raise IndexError(f"There is no component {component}: they run from 0 to {len(self) - 1}.")
        parts = self._parts.pick(operator.index(component) % len(self))
        return Gaussian._holding(parts) if parts.is_plain else assembled(parts)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    @row_wise
    def posterior(self, X: Any, *, error_cov: Any = None, intervals: Any = None) -> Any:
        """The probability of each cluster given each row: (n, d) to (n, n_clusters). The options are as in ``fit``.

        >>> import gaussmix as gx
        >>> gx.Mixture([0.5, 0.5], [0, 4], [1, 1]).posterior([2, 5]).round(3)
        array([[0.5, 0.5],
               [0. , 1. ]])
        """
        return self._scores(X, error_cov, intervals, posterior=True).posterior

    @row_wise
    def predict(self, X: Any, *, error_cov: Any = None, intervals: Any = None) -> Any:
        """The most probable cluster of each row: (n, d) to (n,) integers. The options are as in ``fit``.

        >>> import gaussmix as gx
        >>> gx.Mixture([0.5, 0.5], [0, 4], [1, 1]).predict([1, 5])
        array([0, 1])
        """
        return self._scores(X, error_cov, intervals, labels=True).labels

    def modes(self) -> Floats:
        """The local maxima of the density, the highest first: (m, d). There may be fewer than k, or more.

        >>> Mixture([0.5, 0.5], [-0.5, 0.5], [1, 1]).modes().round(9) + 0
        array([[0.]])
        """
        self._parts.refuse_all_but("modes", "tails", "noise", "covariates")
        if self._d == 1:
            _, points, heights = self._line("modes").turning_points(41)
            return points[::2, None][np.argsort(-heights[::2], kind="stable")]
        return self._parts.whole.mode_finder().all_modes()

    def boundaries(self, *, tails: bool = False) -> Floats:
        """The points, ascending, at which ``predict`` of a one-column model changes.

        Far out, the widest component always takes over again. ``tails`` adds the points beyond the outermost means.

        >>> Mixture([0.5, 0.5], [0, 4], [1, 1]).boundaries()
        array([2.])
        """
        line, logs = self._line("boundaries"), self._parts.gate.logs
        logs = logs + np.log(self._noise.shares[0]) if self._noise else logs
        points = line.boundaries(logs, self._parts.clusters)
        points = points if tails else points[(points >= line.means.min()) & (points <= line.means.max())]
        return line.transform.inverse(points) if line.transform else points

    def estimate_entropy(self, n: int = 100_000, seed: Seed = None) -> tuple[float, float]:
        """The entropy in nats, by Monte Carlo from n draws: ``(value, stderr)``."""
        self._parts.refuse_all_but("estimate_entropy", *WITHOUT_INPUTS)
        return _mean_and_error(-self.logpdf(self.sample(checks.count(n, "n", 2), seed)))

    def estimate_kl(self, other: Distribution, n: int = 100_000, seed: Seed = None) -> tuple[float, float]:
        """KL(self ‖ other) in nats, by Monte Carlo from n draws: ``(value, stderr)``.

        >>> m = Mixture([0.5, 0.5], [0, 4], [1, 1])
        >>> m.estimate_kl(m, seed=0)
        (0.0, 0.0)
        """
        self._parts.refuse_all_but("estimate_kl", *WITHOUT_INPUTS)
        other = self._aligned(other, "estimate_kl")
        rows = self.sample(checks.count(n, "n", 2), seed)
        return _mean_and_error(self.logpdf(rows) - other.logpdf(rows))


class Mixture(MixtureModel):
    """An immutable mixture of k Gaussians in d columns: weights (k,), means (k, d), covs (k, d, d).

    For diagonal covariances, ``covs`` may be (k, d) variances. Where k = d, an array that could also be one
    shared covariance matrix is refused. With one column, means and variances may be flat.
    ``m[i]`` is a component, and ``len(m)`` is k.

    >>> Mixture([0.25, 0.75], [0, 10], [1, 4], names=["x"])
    Mixture of 2 Gaussians in 1 column (mean ± sd)
    component      0       1
    weight      0.25    0.75
    x          0 ± 1  10 ± 2
    """

    _KIND = "mixture"

    def __init__(
        self, weights: ArrayLike, means: ArrayLike, covs: ArrayLike, names: Iterable[str] | None = None
    ) -> None:
        shares = checks.mixing_weights(weights)
        centres, stack = checks.finite(means, "means"), checks.finite(covs, "covs")
        k = len(shares)
        centres = centres[:, None] if centres.shape == (k,) else centres
        if centres.ndim != 2 or len(centres) != k or not centres.size:
            raise ValueError(
                f"means has shape {centres.shape}, and {k} weights need shape ({k}, d): a row each."
            )
        d = centres.shape[1]
        stack = stack[:, None] if d == 1 and stack.shape == (k,) else stack
        if stack.shape not in ((k, d, d), (k, d)):
            raise ValueError(
                f"covs has shape {stack.shape}, and means of shape {(k, d)} need {(k, d, d)}: a whole matrix each. "
                f"For diagonal ones, give {(k, d)} variances."
            )
        if k == d > 1 and stack.ndim == 2 and is_covariance(stack):
            raise ValueError(
                f"covs has shape {(k, d)}, and could be each component's variances or one matrix for all. Give whole "
                f"matrices: covs[:, :, None] * np.eye({d}) for the first, or [covs] * {k} for the second."
            )
        named = checked_names(names, d)
        numbers = Elliptical(centres, of_covariances(stack, named))
        self._hold(Parts.of_numbers(Constant.of(shares), numbers, named))

    @classmethod
    def from_loadings(
        cls,
        weights: ArrayLike,
        means: ArrayLike,
        loadings: ArrayLike,
        noise_variances: ArrayLike,
        names: Iterable[str] | None = None,
    ) -> Mixture:
        """With covariances L Lᵀ + a diagonal, from (k,) weights, (k, d) means, (k, d, q) L and (k, d) diagonals.

        >>> Mixture.from_loadings([1], [[0, 0]], [[[1], [2]]], [[1, 1]]).covs
        array([[[2., 2.],
                [2., 5.]]])
        """
        shares, centres = checks.mixing_weights(weights), checks.finite(means, "means")
        if centres.ndim != 2 or len(centres) != len(shares):
            raise ValueError(
                f"means has shape {centres.shape}. Give a row for each of {len(shares)} weights."
            )
        covariances = LowRank.checked(loadings, noise_variances, *centres.shape)
        return cls._of(shares, centres.copy(), covariances, checked_names(names, centres.shape[1]))

    @classmethod
    def _from_factors(
        cls, weights: Floats, means: Floats, covs: Floats | None, factors: Floats, names: Names
    ) -> Mixture:
        """Unchecked, from compact stacks: (k, d), (1, d, d) or (k, d, d)."""
        return cls._of(weights, means, of_factors(factors, covs), names)


class RobustMixture(MixtureModel):
    """An immutable mixture of k Student's t components, or with one more for noise, or both.

    The verbs are those of :class:`Mixture`. Noise has the label −1, and the last column of ``posterior``.

    Args:
        weights: (k,). With ``noise_weight``, they add up to 1.
        means: (k, d). The centres, which are means where there is more than 1 degree of freedom.
        scales: (k, d, d). The covariances of Gaussians. A t's covariance is dof / (dof − 2) times this.
        dof: The degrees of freedom, one number or (k,). None means Gaussians.
        noise_box: (2, d). The low and the high corner of the box in which the noise is uniform.

    >>> model = RobustMixture([0.3, 0.6], [0, 10], [1, 4], dof=5, noise_weight=0.1, noise_box=[-50, 50])
    >>> model.predict([1, 9, 40])
    array([ 0,  1, -1])
    """

    _KIND = "robust"

    def __init__(
        self,
        weights: ArrayLike,
        means: ArrayLike,
        scales: ArrayLike,
        dof: ArrayLike | None = None,
        *,
        noise_weight: float = 0.0,
        noise_box: ArrayLike | None = None,
        names: Iterable[str] | None = None,
    ) -> None:
        share, noise = checks.one_value(noise_weight, "noise_weight"), None
        if not 0 <= share < 1 or (share > 0) != (noise_box is not None):
            raise ValueError(
                "Noise needs a noise_weight above 0 and below 1, and a noise_box. Give both or neither."
            )
        own = checks.mixing_weights(np.append(checks.vector(weights, "weights"), share))[:-1]
        base = Mixture(own / own.sum(), means, scales, names)
        if noise_box is not None:
            box = checks.finite(noise_box, "noise_box")
            box = box[:, None] if box.ndim == 1 else box
            if box.shape != (2, base._d) or not (box[0] < box[1]).all():
                raise ValueError(
                    f"noise_box needs shape (2, {base._d}): a low corner, and then a higher one."
                )
            noise = Noise(box.mean(axis=0), box[1] - box[0], float(np.log(share / (1 - share))))
        elif dof is None:
            raise ValueError("There is neither dof nor noise. Give one of them, or make it a Mixture.")
        numbers = base._parts.numbers._replace(dof=None if dof is None else checks.dof(dof, len(base)))
        self._hold(replace(base._parts, numbers=numbers, noise=noise))


class MixedMixture(MixtureModel):
    """An immutable mixture with categorical or transformed columns.

    Within a component the numeric columns are jointly Gaussian once transformed, and each categorical column is
    independent of all others. The verbs are those of :class:`Mixture`, and answer in the user's units. Means and
    covariances cover the columns in ``numeric``.

    Args:
        gaussians: A Mixture of the numeric columns on their transformed scale, or (k,) weights if there are none.
            A RobustMixture brings its t components and its noise, whose levels are as common as in the rest.
        levels: ``{column: values}`` for the categorical columns.
        probabilities: ``{column: (k, levels)}`` for the same columns.
        transforms: ``{column: "log", bounds (low, high), or a transform from another model}``.
        names: All columns. By default, those of ``gaussians`` and then those of ``levels``.

    >>> import gaussmix as gx
    >>> logs = gx.Mixture([0.5, 0.5], [0, 2], [0.25, 0.25], names=["pay"])
    >>> MixedMixture(logs, levels={"job": ["a", "b"]}, probabilities={"job": [[0.9, 0.1], [0.2, 0.8]]},
    ...              transforms={"pay": "log"})
    MixedMixture of 2 components in 2 columns (mean ± sd, or probability)
    component              0             1
    weight               0.5           0.5
    pay (log)  1.133 ± 0.604  8.373 ± 4.46
    job = a            0.900         0.200
    job = b            0.100         0.800
    """

    _KIND = "mixed"

    def __init__(
        self,
        gaussians: Distribution | ArrayLike,
        *,
        levels: Mapping[Any, Any] | None = None,
        probabilities: Mapping[Any, ArrayLike] | None = None,
        transforms: Mapping[Any, Any] | None = None,
        names: Iterable[str] | None = None,
    ) -> None:
        base = gaussians if isinstance(gaussians, Distribution) else None
        if base is not None and base._parts.is_mixed:
            raise ValueError("gaussians has categories or transforms of its own. Give its .gaussians.")
        gate = Constant.of(checks.mixing_weights(gaussians)) if base is None else base._parts.gate
        weights = gate.weights
        levels, probabilities, transforms = levels or {}, probabilities or {}, transforms or {}
        if not all(isinstance(part, Mapping) for part in (levels, probabilities, transforms)):
            raise ValueError("levels, probabilities and transforms are dicts, with a column for each key.")
        if set(levels) != set(probabilities) or not (levels or base):
            raise ValueError("levels and probabilities need the same columns, and the model at least one.")
        own = () if base is None else base.names
        d = len(levels) + (0 if base is None else base._d)
        if names is None and own is not None and all(isinstance(column, str) for column in levels):
            names = (*own, *levels)
        named = checked_names(names, d)
        columns = dict(zip(positions(list(levels), named, d), levels, strict=True))
        schema, table = storing.checked_columns(
            (len(weights), d),
            named,
            {j: (levels[column], probabilities[column]) for j, column in columns.items()},
            dict(zip(positions(list(transforms), named, d), transforms.values(), strict=True)),
        )
        if base and own and named and (numeric := schema.pick(schema.numeric).names) != own:
            base = base.marginal(numeric or ())
        numbers = base._parts.numbers if base else Elliptical.empty(len(weights))
        noise = base._noise._replace(probabilities=weights @ table) if base and base._noise else None
        self._hold(Parts(schema, gate, numbers, Categorical(table), noise))


def assembled(parts: Parts) -> MixtureModel:
    """The parts in the class that users know them by."""
    return (MixedMixture if parts.is_mixed else RobustMixture if parts.is_robust else Mixture)._holding(parts)


def as_mixture(model: Any) -> Any:
    """A Gaussian as a mixture of one. Anything else stays as it is."""
    return Mixture._holding(model._parts) if isinstance(model, Gaussian) else model


def _mean_and_error(values: Floats) -> tuple[float, float]:
    return float(values.mean()), float(values.std(ddof=1) / np.sqrt(len(values)))
