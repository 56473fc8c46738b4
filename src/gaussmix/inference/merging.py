"""Clusters of several components, merged by entropy (Baudry, Raftery, Celeux, Lo and Gottardo 2010)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from gaussmix._stored import stored
from gaussmix._types import Floats, Ints
from gaussmix.engine.batch import Fitted
from gaussmix.inference.memberships import TINY, Scorer, entropy_of
from gaussmix.inference.record import FitRecord
from gaussmix.inference.reopening import opened_for, reopened, scaled
from gaussmix.models import checks
from gaussmix.models.display import aligned, counted
from gaussmix.models.joins import Joins, summed
from gaussmix.sources.base import Block, Source
from gaussmix.sources.labels import classes_of
from gaussmix.sources.options import RowOptions

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


Group: TypeAlias = tuple[int, ...]

# Each merger takes a pass.
_MOST_COMPONENTS = 1000
# Two equal Gaussians overlap so much at 3.9 standard deviations, where 1 row in 40 goes to the wrong one.
_DISTINCT = 0.1
# Where both of a pair have less than this share of a row, it adds nothing to a sum of float64.
_NEGLIGIBLE = 1e-18


@stored
@dataclass(frozen=True, eq=False, repr=False)
class Merging:
    """A model's k components merged two at a time, and the clusters at one stage of that.

    Attributes:
        model: The mixture, whose density is as it was.
        merges: For each of the k − 1 steps, the two groups of components that it joins.
        entropy: (k,). −Σ z log z over the rows' probabilities z of each cluster, after 0, 1, ... steps.
        overlap: (k − 1,). What each step takes from the entropy, as a share of what it would take if the two groups
            could not be told apart.
        suggested: The clusters that are left when the next pair's overlap is first below 0.1.
        clusters: How many clusters ``groups``, ``predict`` and ``posterior`` use.
    """

    model: Fitted
    merges: tuple[tuple[Group, Group], ...]
    entropy: Floats
    overlap: Floats
    suggested: int
    clusters: int

    def cut(self, clusters: int) -> Merging:
        """The same mergers, stopped at another number of clusters."""
        return replace(self, clusters=_clusters_wanted(clusters, len(self.model)))

    @cached_property
    def _joins(self) -> Joins:
        pairs = np.array([(first[0], second[0]) for first, second in self.merges], np.intp).reshape(-1, 2)
        return Joins.cut(pairs, np.maximum.accumulate(1 - self.overlap), self.model.weights, self.clusters)

    @property
    def groups(self) -> tuple[Group, ...]:
        """The components of each cluster, the heaviest cluster first."""
        return self._joins.groups

    @property
    def weights(self) -> Floats:
        """(clusters,)."""
        return np.bincount(self._joins.clusters, self.model.weights)  # type: ignore[return-value]

    def posterior(self, X: Any, *, error_cov: Any = None, intervals: Any = None) -> Any:
        """The probability of each cluster given each row: (n, d) to (n, clusters), and a last column for any noise."""
        return self.model._with(joins=self._joins).posterior(X, error_cov=error_cov, intervals=intervals)

    def predict(self, X: Any, *, error_cov: Any = None, intervals: Any = None) -> Any:
        """The most probable cluster of each row, or −1 for noise: (n, d) to (n,) integers."""
        return self.model._with(joins=self._joins).predict(X, error_cov=error_cov, intervals=intervals)

    def summary(self) -> str:
        """The steps and the clusters, as text."""
        k, steps = len(self.model), [["clusters", "entropy", "overlap", ""]]
        steps.append([str(k), f"{self.entropy[0]:.3f}", "", ""])
        for step in range(1, k):
            steps.append([str(k - step), f"{self.entropy[step]:.3f}", f"{self.overlap[step - 1]:.3f}", ""])
        joined = ["joins", "", *(" with ".join(map(_spelt, pair)) for pair in self.merges)]
        clusters = [["cluster", "weight"], *([str(j), f"{w:.4g}"] for j, w in enumerate(self.weights))]
        head = f"{counted(k, 'component')} merged into {counted(self.clusters, 'cluster')} by entropy"
        head += " (as suggested)" if self.clusters == self.suggested else f" ({self.suggested} suggested)"
        members = ["components", *map(_spelt, self.groups)]
        return f"{head}\n{_beside(steps, joined)}\n\n{_beside(clusters, members)}"

    def __repr__(self) -> str:
        return self.summary()


def _spelt(group: Group) -> str:
    return "+".join(map(str, group))


def _beside(cells: list[list[str]], texts: list[str]) -> str:
    lines = aligned(cells, 0).splitlines()
    return "\n".join(f"{line}  {text}".rstrip() for line, text in zip(lines, texts, strict=True))


def _clusters_wanted(clusters: object, k: int) -> int:
    if (count := checks.count(clusters, "clusters", 1)) > k:
        raise ValueError(
            f"{counted(k, 'component')} cannot be merged into {count:,} clusters. Ask for fewer."
        )
    return count


def clusters_of(groups: Sequence[Sequence[int]]) -> Ints:
    """Each component's place among these groups."""
    return np.repeat(range(len(groups)), list(map(len, groups)))[np.argsort(np.concatenate(groups))]


def merge_components(
    model: FitRecord | Fitted,
    data: Any,
    clusters: int | None = None,
    *,
    sample_weight: ArrayLike | str | None = None,
) -> Merging:
    """Join components into clusters, at each step the two whose merger leaves the rows least in doubt.

    A cluster that is skewed or bent takes several Gaussians. This finds which belong together, in k passes.

    Args:
        model: Any kind of mixture, or a Fit, which reads the rows as it did: with its weights, ``labels``,
            ``error_cov`` and ``intervals``. Noise stays apart.
        data: Rows of any kind that ``fit`` takes, usually those that were fitted.
        clusters: Where to stop. None stops before the first pair that is distinct.

    >>> import gaussmix as gx
    >>> model = gx.Mixture([0.4, 0.3, 0.3], [0, 2, 12], [1, 4, 1])
    >>> merged = gx.merge_components(model, model.sample(500, seed=0))
    >>> merged.groups, merged.predict([0, 3, 11])
    (((0, 1), (2,)), array([0, 0, 1]))
    """
    fit, mixture = model if isinstance(model, FitRecord) else None, getattr(model, "model", model)
    if not isinstance(mixture, Fitted):
        raise ValueError(f"Only a Fit or a mixture has components to merge, not a {type(mixture).__name__}.")
    mixture = mixture._with(joins=None) if mixture._parts.joins else mixture
    if (k := len(mixture)) > _MOST_COMPONENTS:
        raise ValueError(f"The model has {k:,} components, and at most {_MOST_COMPONENTS:,} can be merged.")
    clusters = None if clusters is None else _clusters_wanted(clusters, k)
    rows: dict[str, Any] = {"sample_weight": sample_weight, "weight_kind": "counts"}
    if fit and (lost := [option for option, asked in fit._fields if asked is None]):
        raise ValueError(
            f"This needs {lost[0]} again, and a fit keeps no array. Fit a table, with {lost[0]} naming its columns."
        )
    with reopened(fit, data, **rows) if fit else opened_for(mixture, data, RowOptions(**rows)) as source:
        if classes_of(source) != (fit.classes if fit else ()):
            raise ValueError("This data has other labels than the fit had. Pass fit.model, which reads none.")
        merges, entropy, overlap = _hierarchy(scaled(source, mixture), Scorer.of(mixture, source), k)
    suggested = k - int(np.append(overlap < _DISTINCT, True).argmax())
    return Merging(mixture, merges, entropy, overlap, suggested, clusters or suggested)


def _hierarchy(source: Source, scorer: Scorer, k: int) -> tuple[Any, Floats, Floats]:
    groups: list[Group] = [(component,) for component in range(k)]
    merges: list[tuple[Group, Group]] = []
    overlap: list[float] = []
    entropy, newest = [], None
    while True:
        sums = source.reduce(partial(_sums, scorer, groups, newest))
        found, sizes = sums[:-2], sums[-2]
        entropy.append(sums[-1, 0])
        if not np.isfinite(sums).all():
            raise ValueError(
                "Some row is impossible under every component. Check its values, or leave it out."
            )
        if len(groups) == 1:
            return tuple(merges), np.array(entropy), np.array(overlap)
        if newest is None:
            gains = found + found.T
        else:
            gains[newest] = gains[:, newest] = found[0]
        np.fill_diagonal(gains, -1)
        # A component without rows has nothing to gain, and would be counted as a cluster to the end.
        if is_empty := sizes.min() < source.survey.row_weight / 2:
            newest, other = sorted((int(sizes.argmin()), int(gains[sizes.argmin()].argmax())))
        else:
            newest, other = sorted(divmod(int(gains.argmax()), len(groups)))
        overlap.append(1.0 if is_empty else gains[newest, other] / _gain(sizes[newest], sizes[other]))
        merges.append((groups[newest], groups[other]))
        groups[newest] = tuple(sorted(groups[newest] + groups.pop(other)))
        gains = np.delete(np.delete(gains, other, 0), other, 1)


def _gain(a: Any, b: Any) -> Any:
    """(a + b) log(a + b) − a log a − b log b, without cancellation."""
    less = np.minimum(a, b)
    ratio = np.maximum(less / np.maximum(np.maximum(a, b), TINY), TINY)
    return (a + b) * np.log1p(ratio) - less * np.log(ratio)


def _sums(scorer: Scorer, groups: list[Group], newest: int | None, block: Block) -> Floats:
    """What mergers would gain, then a row of the groups' sizes, and last one of their entropy.

    Only the ``newest`` group's gains have changed. Without one, a pair's gain is the sum of its two entries.
    """
    k, clusters = len(groups), clusters_of(groups)
    sums = np.zeros(((k if newest is None else 1) + 2, k))
    for posterior, weights in scorer.posteriors(block):
        posterior = summed(posterior, clusters)
        shares = posterior[:, :k]
        sums[-2] += np.einsum("i,ij->j", weights, shares)
        sums[-1] += entropy_of(posterior, weights)
        if newest is not None:
            sums[0] += np.einsum("i,ij->j", weights, _gain(shares[:, newest, None], shares))
            continue
        # A row adds to a pair through the larger of the two, and few components are large in any one row.
        for j in range(k):
            rows = np.flatnonzero(shares[:, j] > _NEGLIGIBLE)
            others, own = shares[rows], shares[rows, j, None]
            is_larger = (own > others) | ((own == others) & (np.arange(k) > j))
            sums[j] += np.einsum("i,ij->j", weights[rows], _gain(own, others) * is_larger)
    return sums
