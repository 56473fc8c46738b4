"""The background: one more component, which is uniform in the numeric columns."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from gaussmix._types import Floats
from gaussmix.data import RowBlock
from gaussmix.stats import Scores, log_weights


class Noise(NamedTuple):
    """A box on the transformed scale, by its (d,) centre and widths, and its log odds against all other components.

    Its density holds outside the box too, so that a new row far from everything is noise. Measurement errors leave
    a flat density as it is, and an interval has the share of the box that it covers.

    Attributes:
        probabilities: (L,). Of the categorical columns' levels.
    """

    centre: Floats
    widths: Floats
    log_odds: float = 0.0
    probabilities: Floats = np.empty(0)

    @property
    def shares(self) -> tuple[float, float]:
        """The weight of the other components, and its own."""
        rest, own = np.exp(-np.logaddexp(0, [self.log_odds, -self.log_odds])).tolist()
        return rest, own

    @property
    def box(self) -> Floats:
        """(2, d). The low and the high corner."""
        return self.centre + np.outer([-0.5, 0.5], self.widths)

    def packed(self) -> Floats:
        """As ``stats.NOISE`` has it."""
        return np.hstack([self.log_odds, np.log(self.widths), self.centre, log_weights(self.probabilities)])

    def marginal(self, columns: list[int], levels: list[int]) -> Noise:
        return Noise(self.centre[columns], self.widths[columns], self.log_odds, self.probabilities[levels])

    def ends(self, block: RowBlock) -> Floats:
        """(2, n, d). Where in the box each cell lies, given its row. Both ends of an exact cell are NaN."""
        ends = np.where(np.isnan(block.values), self.box[:, None], np.nan)
        if block.bounds is not None:
            rows, slots = np.nonzero(block.bounds[..., 0] >= 0)
            columns = block.bounds[rows, slots, 0].astype(np.intp)
            ends[:, rows, columns] = block.bounds[rows, slots, 1:].T.clip(*self.box[:, columns])
        return ends

    def log_density(self, block: RowBlock) -> Floats:
        """(n,)."""
        if block.bounds is None:
            logs: Floats = -(~np.isnan(block.values) @ np.log(self.widths))
        else:
            low, high = self.ends(block)
            logs = log_weights(np.nan_to_num(high - low, nan=1) / self.widths).sum(axis=1)
        if block.codes is not None:
            logs = logs + np.append(log_weights(self.probabilities), 0)[block.codes].sum(axis=1)
        return logs if block.labels is None else np.where(block.labels < 0, logs, -np.inf)

    def draw_gaps(self, block: RowBlock, rng: np.random.Generator) -> Floats:
        low, high = self.ends(block)
        return np.asarray(np.where(np.isnan(low), block.values, low + (high - low) * rng.random(low.shape)))

    def added_to(self, scores: Scores, block: RowBlock) -> Scores:
        """The scores of the whole model, from those of the other components."""
        own = self.log_odds + self.log_density(block)
        both = np.logaddexp(scores.logpdf, own)
        with np.errstate(invalid="ignore"):
            rest = np.nan_to_num(np.exp(scores.logpdf - both), nan=1)
            share = np.nan_to_num(np.exp(own - both))
        whole = Scores(both - np.logaddexp(0, self.log_odds))
        if scores.labels is not None:
            best = rest * scores.certainty
            labels = np.where(share > best, -1, scores.labels)
            whole = whole._replace(labels=labels, certainty=np.maximum(share, best))
        if scores.posterior is not None:
            whole = whole._replace(posterior=np.column_stack([rest[:, None] * scores.posterior, share]))
        if scores.filled is not None:
            (low, high), rest, share = self.ends(block), rest[:, None], share[:, None]
            errors = 0.0 if block.errors is None else block.errors
            errors = errors.diagonal(axis1=1, axis2=2) if np.ndim(errors) == 3 else errors  # type: ignore[union-attr]
            means = np.where(np.isnan(low), block.values, low / 2 + high / 2)
            variances = np.where(np.isnan(low), errors, np.square(high - low) / 12)
            whole = whole._replace(
                filled=np.where(means == scores.filled, means, rest * scores.filled + share * means),
                variances=rest * scores.variances
                + share * (variances + rest * np.square(means - scores.filled)),
            )
        return whole
