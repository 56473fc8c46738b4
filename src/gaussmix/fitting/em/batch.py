"""What the loop carries for each model of a batch. Every array has the models as its first axis."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from gaussmix._types import Floats, Ints, Mask, Names
from gaussmix.distributions import Mixture
from gaussmix.linalg import Form, as_form, form_of, log_weights, outer, per_matrix, pooled
from gaussmix.stats import Components, Stats

Batch = TypeVar("Batch", bound=tuple[Any, ...])


class Moments(NamedTuple):
    """Each component's weight (m, k), mean (m, k, d) and covariance about that mean, in any form."""

    counts: Floats
    means: Floats
    covs: Floats

    @staticmethod
    def of(stats: Stats) -> "Moments":
        counts, scatter = stats.counts, stats.scatter
        all_present = counts.all()
        divisors = counts if all_present else np.where(counts > 0, counts, 1.0)
        shifts = stats.first / divisors[..., None]
        if scatter.shape[1] == counts.shape[1]:
            covs = scatter / per_matrix(divisors, scatter) - outer(shifts, scatter)
            if not all_present:
                # An empty component borrows the others' covariance, and so stays well defined.
                covs = np.where(per_matrix(counts > 0, covs), covs, pooled(covs, counts))
        else:
            between = (stats.first.swapaxes(1, 2) @ shifts)[:, None]
            covs = (scatter - (between + between.swapaxes(2, 3)) / 2) / counts.sum(axis=1)[
                :, None, None, None
            ]
        return Moments(counts, stats.centres + shifts, covs)

    def about(self, points: Floats) -> "Moments":
        """The second moments about other points than the means."""
        apart = outer(self.means - points, self.covs)
        return Moments(self.counts, points, self.covs + self.like_covs(apart, self.counts))

    def like_covs(self, stack: Floats, counts: Floats) -> Floats:
        """Pool one matrix a component, if the covariances are pooled."""
        return pooled(stack, counts) if self.covs.shape[1] == 1 else stack


class Estimate(NamedTuple):
    """A batch of models.

    Attributes:
        weights: (m, k). 0 for a component that is absent.
        means: (m, k, d).
        covs: A stack in any form.
        factors: Their precision Cholesky factors.
        log_weights: (m, k). What the E-step adds to each log density; for plain EM, log(weights).
        penalty: (m,). The objective less the log-likelihood.
        status: (m, k) or (m, 1). 0, FLOORED or SINGULAR, for each covariance.
        memory: (m, ...). The rule's own, from one step to the next. It is (m, 0) in a start.
    """

    weights: Floats
    means: Floats
    covs: Floats
    factors: Floats
    log_weights: Floats
    penalty: Floats
    status: NDArray[np.int8]
    memory: Floats

    @staticmethod
    def of(model: Mixture, form: Form) -> "Estimate":
        """A batch of one, in a form that gives at least the statistics that ``form`` needs."""
        weights, own = model.weights[None], form_of(model._components.factors)
        form = Form.FULL if (own, form) == (Form.TIED, Form.DIAGONAL) else max(own, form)
        covs, factors = (
            as_form(stack, form, weights.size)
            for stack in (model._spread.covs[None], model._components.factors)
        )
        status = np.zeros(covs.shape[:2], np.int8)
        return Estimate(
            weights,
            model.means[None],
            covs,
            factors,
            log_weights(weights),
            np.zeros(1),
            status,
            np.empty((1, 0)),
        )

    @property
    def components(self) -> Components:
        return Components(self.log_weights, self.means, self.factors)

    def mixture(self, order: Ints | slice, names: Names) -> Mixture:
        """The first model, with these of its components."""
        own = slice(None) if form_of(self.covs) is Form.TIED else order
        return Mixture._from_factors(
            self.weights[0, order], self.means[0, order], self.covs[0, own], self.factors[0, own], names
        )


def pick(batch: Batch, models: Ints | Mask | slice | list[int]) -> Batch:
    """Some models of a batch, which is a named tuple of arrays and of other batches."""
    if isinstance(models, slice):
        return type(batch)(
            *[pick(part, models) if isinstance(part, tuple) else part[models] for part in batch]
        )
    places = np.asarray(models)
    return _taken(batch, places.nonzero()[0] if places.dtype == bool else places)


def _taken(batch: Batch, places: Ints) -> Batch:
    return type(batch)(
        *[_taken(part, places) if isinstance(part, tuple) else part.take(places, 0) for part in batch]
    )


def trimmed(estimate: Estimate, k: int) -> Estimate:
    """Drop the padding after the first k components, and with it the rule's memory."""
    own: list[Any] = [np.ascontiguousarray(part[:, :k]) if part.ndim > 1 else part for part in estimate]
    return Estimate(*own)._replace(memory=np.empty((len(estimate.weights), 0)))


def join(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    fields = zip(*batches, strict=True)
    return type(batches[0])(
        *(join(parts) if isinstance(parts[0], tuple) else np.concatenate(parts) for parts in fields)
    )


def overwrite(batch: Batch, models: Ints, source: Batch) -> None:
    """Copy the chosen models from another batch of the same size."""
    for part, other in zip(batch, source, strict=True):
        if isinstance(part, tuple):
            overwrite(part, models, other)
        else:
            part[models] = other.take(models, 0)
