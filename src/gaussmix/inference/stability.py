"""How often each cluster comes back under the bootstrap (Hennig 2007)."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import numpy as np

from gaussmix._stored import stored
from gaussmix._types import Floats, Seed
from gaussmix.backends.threads import blas_kept_aside
from gaussmix.data import listing
from gaussmix.errors import require_memory
from gaussmix.inference.bootstrap import refits
from gaussmix.inference.memberships import posteriors
from gaussmix.inference.record import FitRecord
from gaussmix.inference.reopening import fitted_rows
from gaussmix.models import checks
from gaussmix.models.display import aligned, counted
from gaussmix.models.joins import jaccard
from gaussmix.progress import ProgressOption, reporting

# Hennig's limits for the Jaccard similarity.
_RECOVERED, _TRUSTED, _DISSOLVED = 0.75, 0.6, 0.5


@stored
@dataclass(frozen=True, eq=False, repr=False)
class Stability:
    """What :meth:`Fit.stability` found. A cluster is the rows that ``predict`` gives to one component.

    Attributes:
        similarities: (resamples, k), with a last column for any noise. Each cluster's Jaccard similarity with the
            most similar cluster of a refit: the rows in both, as a share of those in either. Without rows it is 0.
        noise: Whether the last column is the noise's.
    """

    similarities: Floats
    noise: bool = False

    @property
    def jaccard(self) -> Floats:
        """(k,). The mean similarity. From 0.85 a cluster is highly stable, and below 0.6 it is not to be trusted."""
        return cast(Floats, self.similarities.mean(axis=0))

    @property
    def recovered(self) -> Floats:
        """(k,). The share of the resamples in which the similarity is above 0.75."""
        return cast(Floats, (self.similarities > _RECOVERED).mean(axis=0))

    @property
    def dissolved(self) -> Floats:
        """(k,). The share of the resamples in which it is 0.5 or less."""
        return cast(Floats, (self.similarities <= _DISSOLVED).mean(axis=0))

    @property
    def _alert(self) -> str | None:
        """What must be said first, if the check has failed."""
        jaccard = self.jaccard[: len(self.jaccard) - self.noise]
        if not len(failed := np.flatnonzero(jaccard < _TRUSTED)):
            return None
        which = f"clusters {listing(failed.tolist())} do" if failed[1:].size else f"cluster {failed[0]} does"
        return (
            f"The stability check failed: {which} not come back when the rows are resampled (mean Jaccard "
            f"similarity down to {jaccard.min():.2f}, where {_TRUSTED} is the least to trust)."
        )

    def summary(self) -> str:
        """A line for each cluster."""
        resamples, classes = self.similarities.shape
        names = [*map(str, range(classes - self.noise)), *["noise"] * self.noise]
        figures = zip(names, self.jaccard, self.recovered, self.dissolved, strict=True)
        lines = [[name, f"{mean:.3f}", f"{back:.0%}", f"{gone:.0%}"] for name, mean, back, gone in figures]
        table = aligned([["cluster", "Jaccard", "recovered", "dissolved"], *lines])
        return "\n".join(filter(None, [f"Stability in {counted(resamples, 'resample')}", table, self._alert]))

    def __repr__(self) -> str:
        return self.summary()


def stability(
    fit: FitRecord, data: Any, resamples: int, seed: Seed, by_row: Mapping[str, Any], progress: ProgressOption
) -> Stability:
    resamples, rng = checks.count(resamples, "resamples", 1), checks.generator(seed)
    require_memory(8.0 * resamples * (fit.k + 1), f"{resamples:,} resamples", "Ask for fewer.")
    held = fitted_rows(fit, data, **by_row)
    weights, likeliest = held.rows.frequencies[held.rows.used], partial(np.argmax, axis=1)
    own, classes = posteriors(fit.model, held, likeliest), fit.k + (noise := bool(fit.model._noise))
    found = np.empty((resamples, classes))
    with reporting(progress) as report, blas_kept_aside(len(fit._centre)):
        for done, (refit, _) in enumerate(refits(fit, held, resamples, rng, afresh=True)):
            both = np.bincount(own * classes + posteriors(refit, held, likeliest), weights, classes**2)
            found[done] = jaccard(both.reshape(classes, -1).astype(np.float64))
            report("resampling", done + 1, resamples)
    return Stability(found, noise)
