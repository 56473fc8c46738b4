"""Rubin's rules: one answer from the analyses of several completed tables."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from gaussmix._stored import stored
from gaussmix.models import checks

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


@stored
class Pooled(NamedTuple):
    """Each field has the shape of one table's estimate.

    Attributes:
        estimate: The mean of the estimates.
        stderr: Its standard error, within and between tables.
        dof: The degrees of freedom of its t distribution.
        missing_share: The share of the variance that is due to the gaps.
    """

    estimate: Any
    stderr: Any
    dof: Any
    missing_share: Any

    def interval(self, probability: float = 0.95) -> tuple[Any, Any]:
        """The lower and the upper end of the confidence interval."""
        from scipy.special import stdtrit

        reach = self.stderr * stdtrit(self.dof, (1 + checks.probabilities(probability, "probability")) / 2)
        return self.estimate - reach, self.estimate + reach


def pool(estimates: ArrayLike, variances: ArrayLike, dof: float = math.inf) -> Pooled:
    """Combine m analyses: ``estimates`` is (m,) or (m, p), and ``variances`` their squared standard errors.

    ``dof`` is the degrees of freedom that an analysis of complete data would have. It matters for small
    tables (Barnard and Rubin 1999).

    >>> pooled = pool([9.0, 10.0, 11.0], [1.0, 1.0, 1.0])
    >>> float(pooled.estimate), round(float(pooled.stderr), 3)
    (10.0, 1.528)
    """
    values, within = checks.finite(estimates, "estimates"), checks.finite(variances, "variances")
    if values.shape != within.shape or not values.ndim or len(values) < 2:
        raise ValueError(
            f"estimates has shape {values.shape} and variances {within.shape}. "
            "Give both a row for each of at least two completed tables."
        )
    if (within < 0).any() or not dof > 0:
        raise ValueError("variances must be at least 0, and dof above 0. Pass squared standard errors.")
    m = len(values)
    between = (1 + 1 / m) * values.var(axis=0, ddof=1)
    total = within.mean(axis=0) + between
    share = between / np.where(total > 0, total, 1)
    with np.errstate(divide="ignore"):
        observed = 0 if dof == math.inf else (dof + 3) / ((dof + 1) * dof * (1 - share))
        return Pooled(values.mean(axis=0), np.sqrt(total), 1 / (share**2 / (m - 1) + observed), share)
