"""What the loop carries for each model of a batch. Every array has the models as its first axis."""

from collections.abc import Callable, Sequence
from operator import itemgetter, methodcaller
from typing import Any, NamedTuple, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from gaussmix import _native
from gaussmix._types import Floats, Ints, Mask, Names
from gaussmix.covariance import Form
from gaussmix.models import Mixture, MixtureModel
from gaussmix.stats import NO_EXTRAS, Components, Extras, Moments, log_weights

# Weights that agree to so many places differ only by how far EM has converged.
_WEIGHT_DIGITS = 6

Fitted: TypeAlias = MixtureModel
Batch = TypeVar("Batch", bound=tuple[Any, ...])


class Estimate(NamedTuple):
    """A batch of models.

    Attributes:
        weights: (m, k). 0 for a component that is absent.
        means: (m, k, d).
        covs: A stack of this ``form``.
        factors: Their precision Cholesky factors.
        log_weights: (m, k). What the E-step adds to each log density; for plain EM, log(weights).
        penalty: (m,). The objective less the log-likelihood.
        status: (m, k) or (m, 1). For each covariance: 0, or 1 if it was raised to its floor, or SINGULAR.
        memory: (m, ...). The rule's own, from one step to the next. It is (m, 0) in a start.
        extras: The parameters of other features, as the back end reads them.
    """

    weights: Floats
    means: Floats
    covs: Floats
    factors: Floats
    log_weights: Floats
    penalty: Floats
    status: NDArray[np.int8]
    memory: Floats
    form: Form
    extras: Extras = NO_EXTRAS

    @staticmethod
    def of(model: Fitted, form: Form) -> "Estimate":
        """The Gaussians or t's as a batch of one, in a form that gives at least the statistics that ``form`` needs."""
        whole, weights = model._covariances.dense, model._parts.gate.weights[None]
        own = whole.components(model._parts.gate.logs, np.ascontiguousarray(model._means))
        covs, factors = whole.covs[None], own.factors
        if not own.means.size:
            form = own.form
        elif form is not own.form:
            # Only whole matrices can hold the model and also tell a rule of another form all that it needs.
            form = Form.FULL
            covs, factors = (np.ascontiguousarray(own.form.dense(s, weights.size)) for s in (covs, factors))
        rest = np.zeros(1), np.zeros(covs.shape[:2], np.int8), np.empty((1, 0))
        return Estimate(weights, own.means, covs, factors, log_weights(weights), *rest, form, own.extras)

    @staticmethod
    def without_columns(weights: Floats) -> "Estimate":
        """A batch of one, for rows that have no numeric column."""
        none, logs = np.empty((1, len(weights), 0)), log_weights(weights)[None]
        rest = np.zeros(1), np.zeros(logs.shape, np.int8), np.empty((1, 0))
        return Estimate(weights[None], none, none, none, logs, *rest, Form.DIAGONAL)

    @property
    def components(self) -> Components:
        return Components(self.log_weights, self.means, self.factors, self.form, self.extras)

    @property
    def variances(self) -> Floats:
        return self.form.diagonals(self.covs)

    def bare(self) -> "Estimate":
        """The same models under the plain likelihood."""
        return self._replace(log_weights=log_weights(self.weights), penalty=np.zeros(len(self.weights)))

    def order(self) -> Ints:
        """The first model's components, the heaviest first. Equal weights go by their means."""
        first: Ints = self.orders()[0]
        return first

    def orders(self) -> Ints:
        """(m, k). ``order`` for each model."""
        columns, weights = self.means.transpose(2, 0, 1)[::-1], self.weights
        return np.lexsort((*columns, -weights.round(_WEIGHT_DIGITS), weights == 0))

    def mixture(self, order: Ints | slice, names: Names) -> Mixture:
        """The first model, with these of its components."""
        own = slice(None) if self.form is Form.TIED else order
        return Mixture._from_factors(
            self.weights[0, order], self.means[0, order], self.covs[0, own], self.factors[0, own], names
        )


class State(NamedTuple):
    """Models, and what a pass under them found. A model that failed has an objective of −inf."""

    estimate: Estimate
    moments: Moments
    loglik: Floats
    log_certainty: Floats
    objective: Floats


_native.use_records((Form.DIAGONAL, Form.TIED, Form.FULL), Components, Moments, Estimate, State)


def on_gaussian_scale(model: Fitted) -> Fitted:
    """The model of the transformed rows, which is what the loop fits."""
    return model._like(model._parts.unmapped())


def _mapped(change: Callable[[Any], Any], batch: Any) -> Any:
    """Change each array of a batch, which is a named tuple of arrays, forms, extras and other batches."""
    if isinstance(batch, tuple):
        parts = [change(part) if type(part) is np.ndarray else _mapped(change, part) for part in batch]
        return tuple.__new__(type(batch), parts)
    return {name: change(part) for name, part in batch.items()} if batch and type(batch) is dict else batch


def _zipped(combine: Callable[[Any], Any], batches: Sequence[Any]) -> Any:
    """Combine the matching arrays of several batches."""
    first = batches[0]
    if isinstance(first, tuple):
        fields = zip(*batches, strict=True)
        parts = [combine(own) if type(own[0]) is np.ndarray else _zipped(combine, own) for own in fields]
        return tuple.__new__(type(first), parts)
    if first and type(first) is dict:
        return {name: combine([batch[name] for batch in batches]) for name in first}
    return first


def pick(batch: Batch, models: Ints | Mask | slice | list[int]) -> Batch:
    """Some models of a batch."""
    if isinstance(models, slice):
        return cast(Batch, _mapped(itemgetter(models), batch))
    places = np.asarray(models)
    places = places.nonzero()[0] if places.dtype == bool else places
    return cast(Batch, _mapped(methodcaller("take", places, 0), batch))


def of_components(batch: Batch, which: slice | list[int]) -> Batch:
    return cast(Batch, _mapped(lambda part: part[:, which].copy() if part.ndim > 1 else part, batch))


def join(batches: Sequence[Batch]) -> Batch:
    return batches[0] if len(batches) == 1 else cast(Batch, _zipped(np.concatenate, batches))


def overwrite(batch: Batch, models: Ints | Mask, values: Batch) -> None:
    """Put a smaller batch in the places of the chosen models."""
    _zipped(lambda pair: pair[0].__setitem__(models, pair[1]), (batch, values))
