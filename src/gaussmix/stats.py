"""What crosses the seam: components go down to the rows, statistics and scores come back.

Every array has a leading axis of m models, so that one pass serves a batch of them. A stack of
matrices has one of three forms, told apart by shape: diagonal (m, k, d), tied (m, 1, d, d) or
full (m, k, d, d).
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gaussmix._types import Floats, Ints


@dataclass(slots=True)
class Components:
    """A batch of m mixtures, as a back end reads them.

    Component j scores a row as ``log_weights[j] + Σ log Uii − ½‖(x − means[j]) U‖² − (d/2) log 2π``.

    Attributes:
        log_weights: (m, k). They need not be normalised. A component at −inf is absent, which
            lets models of different sizes share a batch.
        means: (m, k, d).
        factors: The upper-triangular U with precision U Uᵀ, in any of the three forms.
    """

    log_weights: Floats
    means: Floats
    factors: Floats


@dataclass(slots=True)
class Stats:
    """Weighted sums over rows, in float64. Blocks merge by addition.

    Attributes:
        centres: (m, k, d). The points about which the moments are taken.
        counts: (m, k). Σ r, where r is a row's weight times its responsibility.
        first: (m, k, d). Σ r (x − centre).
        scatter: Σ r (x − centre)(x − centre)ᵀ in the form of the factors; tied adds the
            components up. A gap adds its conditional mean and covariance.
        loglik: (m,). Σ weight × log density.
        log_certainty: (m,). Σ weight × log of the largest responsibility, for ICL.
    """

    centres: Floats
    counts: Floats
    first: Floats
    scatter: Floats
    loglik: Floats
    log_certainty: Floats

    def __add__(self, other: Stats) -> Stats:
        return Stats(
            self.centres,
            self.counts + other.counts,
            self.first + other.first,
            self.scatter + other.scatter,
            self.loglik + other.loglik,
            self.log_certainty + other.log_certainty,
        )


class Scores(NamedTuple):
    """One model's results for each row, on the rows' device. What was not asked for is None.

    Attributes:
        logpdf: (n,). Not finite where a row is infinite, or so far away that its square overflows.
        labels: (n,) int64. The most probable component, the first of equals.
        certainty: (n,). That component's probability; it comes with ``labels``.
        posterior: (n, k).
        filled: (n, d) float64. The rows, with conditional means in the gaps.
        variances: (n, d). The variance of each filled cell, 0 where observed; it comes with ``filled``.
    """

    logpdf: Any
    labels: Any = None
    certainty: Any = None
    posterior: Any = None
    filled: Any = None
    variances: Any = None


@dataclass(slots=True)
class Survey:
    """What a fit must know about the rows before it starts. Blocks merge by addition.

    A row is *used* if its weight is positive and it has an observed cell.

    Attributes:
        length: All rows, used or not.
        n_rows: Used rows.
        n_missing: Gaps in used rows.
        total: The weight of used rows.
        observed: (d,). The weight of each column's observed cells.
        mean: (d,). Their weighted mean, or 0 where there are none.
        squares: (d,). Their weighted sum of squares about that mean.
        infinite: The (row, column) of the first infinite cell, if any. The sums then mean nothing.
    """

    length: int
    n_rows: int
    n_missing: int
    total: float
    observed: Floats
    mean: Floats
    squares: Floats
    infinite: tuple[int, int] | None = None

    @property
    def variance(self) -> Floats:
        return self.squares / self.observed

    def __add__(self, later: Survey) -> Survey:
        observed = self.observed + later.observed
        share = np.divide(later.observed, observed, out=np.zeros_like(observed), where=observed > 0)
        with np.errstate(invalid="ignore", over="ignore"):
            step = later.mean - self.mean
            mean = self.mean + share * step
            squares = self.squares + later.squares + self.observed * share * step * step
        moved = later.infinite and (self.length + later.infinite[0], later.infinite[1])
        return Survey(
            self.length + later.length,
            self.n_rows + later.n_rows,
            self.n_missing + later.n_missing,
            self.total + later.total,
            observed,
            mean,
            squares,
            self.infinite or moved,
        )


class Request(NamedTuple):
    """What ``accumulate`` is to add up.

    Attributes:
        components: The batch of models.
        centres: (m, k, d). Where to take the moments about; None means the components' means.
        labels: (m, n) int32. A component for each row, in place of responsibilities. The
            components then serve only to fill gaps, and ``loglik`` and ``log_certainty`` are 0.
    """

    components: Components
    centres: Floats | None = None
    labels: Ints | None = None
