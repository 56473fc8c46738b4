"""What ``observe`` gives for many rows."""

import operator
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from gaussmix._stored import stored
from gaussmix._types import Floats
from gaussmix.models.covariances import ByPrecision, inverse_upper
from gaussmix.models.model import read_only


@stored
class Posteriors:
    """The distribution of x given each of n rows by itself. ``posteriors[i]`` is row i's, as a model.

    Attributes:
        weights: (n, k). Each component's probability. A Gaussian has k = 1.
        means: (n, k, d). Each component's mean.
        log_evidence: (n,). The log density of each row of y.
    """

    def __init__(self, logs: Floats, means: Floats, factors: Floats, prior: Any) -> None:
        """``logs`` are of weight × evidence. ``factors`` are (n, k, d, d), with 1 along an axis that shares them."""
        top = logs.max(axis=1, keepdims=True)
        if len(far := np.flatnonzero(~(top > -np.inf))):
            raise ValueError(f"Row {far[0]} of y is so far out that its distance overflows. Check it.")
        shares = np.exp(logs - top)
        total = shares.sum(axis=1, keepdims=True)
        self.weights, self.log_evidence = read_only(shares / total), read_only((top + np.log(total))[:, 0])
        self.means, self._logs, self._factors, self._prior = read_only(means), logs, factors, prior

    def _state(self) -> dict[str, Any]:
        return {"logs": self._logs, "means": self.means, "factors": self._factors, "prior": self._prior}

    @classmethod
    def _from_state(cls, record: dict[str, Any]) -> "Posteriors":
        return cls(**record)

    def __len__(self) -> int:
        return len(self.means)

    def __getitem__(self, row: int) -> Any:
        logs, factors = self._logs[operator.index(row)], self._factors[row if len(self._factors) > 1 else 0]
        return self._prior._weighed(logs, self.means[row], ByPrecision(factors))

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"Posteriors of {len(self):,} rows in {self.means.shape[2]} columns"

    @cached_property
    def covs(self) -> Floats:
        """Each component's covariance: (n, k, d, d). Shared ones take no memory."""
        inverse = inverse_upper(self._factors)
        return np.broadcast_to(inverse.mT @ inverse, self.means.shape + self.means.shape[-1:])

    @cached_property
    def mean(self) -> Floats:
        """(n, d)."""
        return read_only(np.einsum("nk,nkd->nd", self.weights, self.means))

    @property
    def cov(self) -> Floats:
        """(n, d, d)."""
        apart = (self.means - self.mean[:, None]) * np.sqrt(self.weights)[..., None]
        cov: Floats = np.einsum("nk,nkij->nij", self.weights, self.covs) + apart.mT @ apart
        return cov

    @property
    def std(self) -> Floats:
        """(n, d)."""
        squares = self.covs.diagonal(axis1=2, axis2=3) + np.square(self.means - self.mean[:, None])
        std: Floats = np.sqrt(np.einsum("nk,nkd->nd", self.weights, squares))
        return std
