"""The uniform component."""

from __future__ import annotations

from typing import NamedTuple, cast

import numpy as np

from gaussmix._types import Floats, Rows
from gaussmix.models import record
from gaussmix.stats import Scores


class Noise(NamedTuple):
    """A box, by its (d,) centre and widths, and its log odds against all other components.

    Its density holds outside the box too, so that a new row far from everything is noise.
    """

    centre: Floats
    widths: Floats
    log_odds: float = 0.0

    @property
    def shares(self) -> tuple[float, float]:
        """The weight of the other components, and its own."""
        rest, own = np.exp(-np.logaddexp(0, [self.log_odds, -self.log_odds])).tolist()
        return rest, own

    def marginal(self, columns: list[int]) -> Noise:
        return Noise(self.centre[columns], self.widths[columns], self.log_odds)

    def log_density(self, rows: Rows) -> Floats:
        """Of each row's observed cells."""
        return cast(Floats, -(~np.isnan(rows) @ np.log(self.widths)))

    def draw(self, n: int, rng: np.random.Generator) -> Floats:
        return self.centre + self.widths * rng.uniform(-0.5, 0.5, (n, len(self.centre)))

    def added_to(self, scores: Scores, rows: Rows) -> Scores:
        """The scores of the whole model, from those of the other components. It leaves out ``variances``."""
        own = self.log_odds + self.log_density(rows)
        both = np.logaddexp(scores.logpdf, own)
        rest, share = np.exp(scores.logpdf - both), np.exp(own - both)
        whole = Scores(both - np.logaddexp(0, self.log_odds))
        if scores.labels is not None:
            best = rest * scores.certainty
            whole = whole._replace(
                labels=np.where(share > best, -1, scores.labels), certainty=np.maximum(share, best)
            )
        if scores.posterior is not None:
            whole = whole._replace(posterior=np.column_stack([rest[:, None] * scores.posterior, share]))
        if scores.filled is not None:
            blend = rest[:, None] * scores.filled + share[:, None] * self.centre
            whole = whole._replace(filled=np.where(np.isnan(rows), blend, rows))
        return whole

    @staticmethod
    def from_record(fields: object, d: int) -> Noise:
        if not isinstance(fields, dict):
            raise ValueError("noise is not an object. Give it a centre, widths and log_odds.")
        record.only(fields, Noise._fields, "noise")
        centre, widths = (record.numbers(fields, key, (d,)) for key in ("centre", "widths"))
        if widths.min() <= 0:
            raise ValueError(f"The noise has a width of {widths.min():g}. Make each one positive.")
        return Noise(centre, widths, float(record.numbers(fields, "log_odds", ())))
