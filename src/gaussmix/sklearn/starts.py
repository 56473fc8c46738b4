"""scikit-learn's four starts, from the same random numbers, as moments for a first M-step."""

import math
from functools import cached_property

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gaussmix._types import Floats, Ints, Rows
from gaussmix.backends.native import NativeBackend
from gaussmix.covariance import Form
from gaussmix.data import RowBlock
from gaussmix.engine.loop import moments_near, partition_moments
from gaussmix.errors import warn
from gaussmix.search.sample import Sample
from gaussmix.sklearn.estimator import Random
from gaussmix.sklearn.parameters import ArrayLayout
from gaussmix.sources.base import ArraySource
from gaussmix.stats import Components, Moments

# The defaults of scikit-learn's KMeans.
_LLOYD_STEPS = 300
_LLOYD_TOLERANCE = 1e-4


class Initialiser:
    """``source`` holds only rows that count: none is empty or has weight 0."""

    def __init__(self, source: ArraySource, layout: ArrayLayout) -> None:
        self.source, self.layout, self.k, self.form = source, layout, layout.k, layout.family.form
        self.weights, self.backend = source.rows.weights, NativeBackend()

    @cached_property
    def _sample(self) -> Sample:
        return Sample(self.source, self.source.survey.length, 0, self.backend)

    @cached_property
    def _rows(self) -> Rows:
        """k-means takes no gaps, so it sees their expected values."""
        survey = self.source.survey
        return self._sample.filled if survey.n_missing else self.source.rows.values

    @property
    def rounding(self) -> Floats:
        """The variance that rounding alone can give each column: (d,)."""
        survey = self.source.survey
        variances = np.square(4e-16 * np.hypot(survey.mean, np.sqrt(survey.variance)))
        return np.full_like(variances, variances.mean()) if self.layout.kind == "spherical" else variances

    def overall_covariance(self) -> Floats:
        """Of all the rows, as a stack of one."""
        if self.source.survey.n_missing:
            return self._sample.overall(self.form).covs
        return self._as_one(self.source).covs

    def draw(self, method: str, rng: Random) -> Moments:
        n, k = len(self._rows), self.k
        if method == "random":
            return self._shared_out(rng.uniform(size=(n, k)))
        if method == "random_from_data":
            chances = None if self.weights is None else self.weights / self.weights.sum()
            return self._single_rows(rng.choice(n, size=k, replace=False, p=chances))
        chosen = self._plus_plus(rng)
        if method == "k-means++":
            return self._single_rows(chosen)
        tolerance = _LLOYD_TOLERANCE * float(self.source.survey.variance.sum()) / self.layout.d
        labels = self.backend.lloyd(self._rows, self.weights, chosen, _LLOYD_STEPS, tolerance)
        self._warn_if_fewer(found := int(np.count_nonzero(np.bincount(labels))))
        if found < k or self.source.survey.n_missing:
            return self._of(labels)
        seeds = np.ascontiguousarray(self._rows[chosen], np.float64)
        return moments_near(self.source, labels[None], seeds[None], self.form)

    def around(self, means: Floats, method: str, rng: Random) -> Moments:
        """Each of the (k, d) means gets the weight and covariance of the rows nearest to it."""
        if len(np.unique(means, axis=0)) == self.k:
            labels = self._nearest(means)
            counts, centres, covs, form, _ = self._of(labels)
            few = np.bincount(labels, minlength=self.k) <= (self.layout.d if self.form is Form.FULL else 1)
            if self.form is not Form.TIED:
                # A mean with too few rows of its own borrows the covariance of all the data.
                covs[:, few] = self.overall_covariance() if few.any() else 0
            return Moments(np.where(counts > 0, counts, counts.sum() / len(labels)), centres, covs, form)
        # Equal means would never part. The clusters of the usual start go to the means that suit them.
        from scipy.optimize import linear_sum_assignment
        from scipy.spatial.distance import cdist

        counts, centres, covs, form, _ = self.draw(method, rng)
        order = linear_sum_assignment(cdist(means, centres[0], "sqeuclidean"))[1]
        return Moments(
            counts[:, order], centres[:, order], covs if form is Form.TIED else covs[:, order], form
        )

    def _plus_plus(self, rng: Random) -> Ints:
        """The positions of k rows, by greedy k-means++. It uses its draws as scikit-learn does."""
        n, trials = len(self._rows), 2 + int(math.log(self.k))
        draws = rng.random(1 + (self.k - 1) * trials)
        if self.weights is None:
            first = int(draws[0] * n)
        else:
            running = np.cumsum(self.weights)
            first = int(running.searchsorted(draws[0] * running[-1], side="right"))
        later = draws[1:].reshape(self.k - 1, trials)
        return self.backend.seed_centres(self._rows, self.weights, min(first, n - 1), later)

    def _of(self, labels: Ints) -> Moments:
        return partition_moments(self.source, labels[None], self.k, self.form)

    def _as_one(self, source: ArraySource) -> Moments:
        return partition_moments(source, np.zeros((1, source.survey.length), np.int32), 1, self.form)

    def _nearest(self, means: Floats) -> Ints:
        spheres = Components(np.zeros((1, self.k)), means[None], np.ones((1, *means.shape)), Form.DIAGONAL)
        # Distances must stand out from the normalising constant, whatever the units.
        spheres.factors /= np.sqrt(self.source.survey.variance.mean()) or 1
        labels: Ints = self.source.backend.evaluate(RowBlock(self._rows), spheres, labels=True).labels
        return labels.astype(np.int32)

    def _single_rows(self, chosen: Ints) -> Moments:
        means, d = self._rows[chosen].astype(np.float64), self.layout.d
        self._warn_if_fewer(len(np.unique(means, axis=0)))
        if self.layout.kind == "tied":
            return self._of(self._nearest(means))._replace(means=means[None])
        return Moments(
            np.ones((1, self.k)), means[None], np.zeros((1, *self.form.shape(self.k, d))), self.form
        )

    def _shared_out(self, shares: Floats) -> Moments:
        """The moments under (n, k) responsibilities, once each row's are normalised."""
        scale = (1 if self.weights is None else self.weights) / shares.sum(axis=1)
        parts = [
            self._as_one(ArraySource(RowBlock(self.source.rows.values, share * scale)))[:3]
            for share in shares.T
        ]
        counts, means, covs = (np.concatenate(part, axis=1) for part in zip(*parts, strict=True))
        return Moments(counts, means, self.form.shared_out(covs, counts), self.form)

    def _warn_if_fewer(self, found: int) -> None:
        if found < self.k:
            warn(
                f"Number of distinct clusters in the start ({found}) is below n_components ({self.k}), because "
                "rows repeat. The other components are spare: ask for fewer.",
                ConvergenceWarning,
            )
