"""What crosses the seam: components go down to the rows, statistics and scores come back.

Every array has a leading axis of m models, so that one pass serves a batch of them.

What a feature needs beyond Gaussians travels as *extras*: named arrays of shape (m, k, ...). A back end reads
those of ``Components`` and fills in those of ``Stats``, a rule does the reverse, and all between just carries them.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeAlias, cast

import numpy as np

from gaussmix._types import Floats, Ints, Mask
from gaussmix.covariance import Form, pooled

Extras: TypeAlias = Mapping[str, Floats]
NO_EXTRAS: Extras = {}
# (m, k, L), for the levels of all categorical columns: their log probabilities go down, and their counts come up.
LEVELS = "levels"
# Fields of the rows that a back end may read.
LABELS, ERRORS, BOUNDS = "labels", "errors", "bounds"
# A request in which each model has its own rows.
RANGES = "ranges"
# Student's t components: (m, k) degrees of freedom ν go down. A row at squared distance δ with p observed cells
# then counts r u, not r, in ``first`` and ``scatter``, where u = (ν + p) / (ν + δ). Up come (m, k, 4) sums of
# r times: u, ν, and the first two derivatives of the log density in ν.
TAILS = "tails"
# One more component, which is uniform. (m, 1, 1 + 2d + L) go down: its log odds against all the others, the log of
# each column's width, their centres, and its levels' log probabilities. Its (m, 1) count comes up. ``evaluate`` scores
# rows given that they are not noise.
NOISE = "noise"
# Covariances L Lᵀ + the diagonal of the form: (m, k, q, d) loadings Lᵀ go down. For a row's q factors z, up come
# (m, k, q, d + q + 1) sums of r z (x − centre, z, 1)ᵀ. ``Moments`` holds new loadings, and the variances left over.
LOADINGS = "loadings"
# Weights that are a multinomial logit in the rows' q covariates z. (m, k, 2 + 2q) go down: minus the log of the common
# weight, the logit at an origin, its slopes, and that origin. With t = (1, z − origin), the logit's probabilities π and
# w = Σ r, up come (m, k, 1 + q, 3 + q): the sums of 2 w π (1 − π) t tᵀ and of (r − w π) t, and the count
# times the logits. ``Moments`` holds the first of those, the logits that Newton's method aims at, and the present ones.
GATE = "covariates"
# Means that are linear in the rows' p predictors x. (m, k, p, d + 1) go down: the slopes, and the origin at which each
# component has its ``means``. With u = x − origin, up come (m, k, p, d + p + 2): sums of r u (y − centre, u, 1)ᵀ,
# and the count times the origin. ``Moments`` holds new slopes, origins and the predictors' covariance.
# Its ``covs`` are those of the residuals.
SLOPES = "predictors"
EVERY_FEATURE = frozenset([BOUNDS, ERRORS, GATE, LABELS, LEVELS, LOADINGS, NOISE, RANGES, SLOPES, TAILS])


def blank_sums(extras: Extras) -> dict[str, Floats]:
    """Zeros for what comes up, given what goes down."""
    trailing: dict[str, tuple[int, ...]] = {TAILS: (4,), NOISE: ()}
    if GATE in extras:
        trailing[GATE] = (terms := extras[GATE].shape[2] // 2), terms + 2
    return {
        name: np.zeros(part.shape[:2] + trailing.get(name, part.shape[2:])) for name, part in extras.items()
    }


def log_weights(weights: Floats) -> Floats:
    """Return the logs, with −inf and no warning for 0."""
    if np.count_nonzero(weights) == weights.size:
        return np.log(weights)
    return np.log(weights, out=np.full(weights.shape, -np.inf), where=weights > 0)


@dataclass(slots=True)
class Components:
    """A batch of m mixtures, as a back end reads them.

    Component j scores a row as ``log_weights[j] + Σ log Uii − ½‖(x − means[j]) U‖² − (d/2) log 2π``.

    Attributes:
        log_weights: (m, k). They need not be normalised. A component at −inf is absent, which
            lets models of different sizes share a batch.
        means: (m, k, d).
        factors: The upper-triangular U with precision U Uᵀ, as a stack of this ``form``.
        extras: The parameters of other features.
    """

    log_weights: Floats
    means: Floats
    factors: Floats
    form: Form
    extras: Extras = field(default_factory=dict)

    def pick(self, models: Mask | slice) -> Components:
        extras = {name: part[models] for name, part in self.extras.items()}
        return Components(
            self.log_weights[models], self.means[models], self.factors[models], self.form, extras
        )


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
        extras: Other features' sums of r times something.
    """

    centres: Floats
    form: Form
    counts: Floats
    first: Floats
    scatter: Floats
    loglik: Floats
    log_certainty: Floats
    extras: Extras = field(default_factory=dict, kw_only=True)

    def __add__(self, other: Stats) -> Stats:
        sums = map(np.add, self.sums(), other.sums())
        extras = {name: part + other.extras[name] for name, part in self.extras.items()}
        return Stats(self.centres, self.form, *sums, extras=extras)

    def sums(self) -> tuple[Floats, ...]:
        return self.counts, self.first, self.scatter, self.loglik, self.log_certainty


class Moments(NamedTuple):
    """Each component's weight (m, k), mean (m, k, d) and covariance about that mean, and its extras a row."""

    counts: Floats
    means: Floats
    covs: Floats
    form: Form
    extras: Extras = NO_EXTRAS

    def arrays(self) -> list[Floats]:
        return [self.counts, self.means, self.covs, *self.extras.values()]

    def merged(self, other: Moments) -> Moments:
        """The moments of two sets of rows together. Either may have one component, to merge with each."""
        form, counts, apart = self.form, self.counts + other.counts, other.means - self.means
        share = other.counts / np.maximum(counts, 1e-300)
        far = own = form.per_matrix(share)
        between = (1 - own) * form.outer(apart)
        if form is Form.TIED:
            far = form.per_matrix(form.rows_behind(other.counts) / form.rows_behind(counts))
            between = pooled(between, other.counts)
        covs = self.covs + far * (other.covs - self.covs + between)
        extras = {
            name: part + (share.T * (other.extras[name] - part).T).T for name, part in self.extras.items()
        }
        return Moments(counts, self.means + share[..., None] * apart, covs, form, extras)


class Scores(NamedTuple):
    """One model's results for each row, on the rows' device. What was not asked for is None.

    Attributes:
        logpdf: (n,). Not finite where a row is infinite, or so far away that its square overflows.
        labels: (n,) int64. The most probable component, the first of equals.
        certainty: (n,). That component's probability; it comes with ``labels``.
        posterior: (n, k).
        filled: (n, d) float64. The rows, with conditional means in the gaps, or in every cell if they have errors.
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

    Attributes:
        length: All rows, used or not.
        n_rows: Used rows.
        n_missing: Gaps in used rows.
        total: The weight of used rows.
        observed: (d,). The weight of each column's observed cells.
        mean: (d,). Their weighted mean, or 0 where there are none.
        squares: (d,). Their weighted sum of squares about that mean.
        infinite: The (row, column) of the first infinite cell with a weight, if any. The sums then mean nothing.
        levels: (L,). The weight of each level of the categorical columns, which the (d,) arrays leave out.
        effective_rows: Kish's effective number of used rows, (Σw)² / Σw², where a source has made the survey.
        whole_weights: Whether all their weights are whole numbers.
    """

    length: int
    n_rows: int
    n_missing: int
    total: float
    observed: Floats
    mean: Floats
    squares: Floats
    infinite: tuple[int, int] | None = None
    levels: Floats = field(default_factory=lambda: np.zeros(0))
    effective_rows: float = 0.0
    whole_weights: bool = True

    @staticmethod
    def of_ranges(rows: Any, ranges: Ints, totals: Floats, columns: Floats) -> Survey:
        """The surveys of m ranges as one, from their (3, m) rows, gaps and weights and their (3, m, d) columns.

        Each number is then (m, 1) and each array (m, 1, d), so that they broadcast over a batch's components.
        """
        parts: list[Any] = [np.diff(ranges), *totals[:2, :, None].astype(np.int64), totals[2, :, None]]
        effective: Any = parts[1]
        if rows.weights is not None:
            with np.errstate(all="ignore"):
                squares = np.append(np.square(rows.frequencies), 0)
                squares = np.add.reduceat(squares, ranges.ravel())[::2, None]
                effective = np.fmin(np.square(parts[3]) / squares, effective)
        return replace(Survey(*parts, *columns[:, :, None]), effective_rows=effective)

    @property
    def row_weight(self) -> float:
        """The weight that counts as one row. Small weights leave the effective rows, so a few heavy ones are few."""
        rows = self.effective_rows + (self.effective_rows == 0) * self.n_rows
        return cast(float, np.minimum(1.0, self.total / rows))

    @property
    def variance(self) -> Floats:
        return self.squares / self.observed

    @property
    def _moments(self) -> Moments:
        """Each column as a component of its own, since it has a weight of its own."""
        variance = self.squares / np.maximum(self.observed, 1e-300)
        return Moments(self.observed[None], self.mean[None, :, None], variance[None, :, None], Form.DIAGONAL)

    def __add__(self, later: Survey) -> Survey:
        with np.errstate(invalid="ignore", over="ignore"):
            both = self._moments.merged(later._moments)
            observed, mean, squares = both.counts[0], both.means.ravel(), both.counts[0] * both.covs.ravel()
        moved = later.infinite and (self.length + later.infinite[0], later.infinite[1])
        concentration = sum(
            (part.total / (self.total + later.total)) ** 2 / part.effective_rows
            for part in (self, later)
            if part.effective_rows
        )
        return Survey(
            self.length + later.length,
            self.n_rows + later.n_rows,
            self.n_missing + later.n_missing,
            self.total + later.total,
            observed,
            mean,
            squares,
            self.infinite or moved,
            self.levels + later.levels,
            1 / concentration if concentration else 0.0,
            self.whole_weights and later.whole_weights,
        )

    def scaled(self, factor: float) -> Survey:
        """That of the same rows, with each weight multiplied."""
        sums = {name: factor * getattr(self, name) for name in ("total", "observed", "squares", "levels")}
        return replace(self, **sums, whole_weights=False)


class Request(NamedTuple):
    """What ``accumulate`` is to add up.

    Attributes:
        components: The batch of models.
        centres: (m, k, d). Where to take the moments about; None means the components' means.
        labels: (m, n) int32. A component for each row, in place of responsibilities. The
            components then serve only to fill gaps, and ``loglik`` and ``log_certainty`` are 0.
        ranges: (m, 2) int64. Each model's first row and the row after its last, where it is not to read them
            all. ``labels`` is then (1, n), and serves every model.
    """

    components: Components
    centres: Floats | None = None
    labels: Ints | None = None
    ranges: Ints | None = None


def criteria(loglik: Any, log_certainty: Any, n_parameters: Any, total: Any) -> dict[str, Any]:
    """BIC, AIC, ICL and the sample-adjusted BIC, for numbers or for arrays of them. Lower is better."""
    log: Any = np.log if isinstance(total, np.ndarray) else math.log
    bic = n_parameters * log(total) - 2 * loglik
    sabic = n_parameters * log((total + 2) / 24) - 2 * loglik
    return {"bic": bic, "aic": 2 * n_parameters - 2 * loglik, "icl": bic - 2 * log_certainty, "sabic": sabic}
