"""Rubin's rules: one answer from the analyses of several completed tables."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gaussmix._stored import stored
from gaussmix.data.arrays import is_instance
from gaussmix.models import checks


@stored
class Pooled(NamedTuple):
    """Each field has the form of one table's estimate: a number, an array, a dict or a Series.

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

        estimate, stderr, dof = (_numbers(part) for part in self[:3])
        reach = stderr * stdtrit(dof, (1 + checks.probabilities(probability, "probability")) / 2)
        return _like(self.estimate, estimate - reach), _like(self.estimate, estimate + reach)

    @property
    def p_value(self) -> Any:
        """Of the two-sided t test that the estimate's true value is 0."""
        from scipy.special import stdtr

        estimate, stderr, dof = (_numbers(part) for part in self[:3])
        with np.errstate(divide="ignore", invalid="ignore"):
            return _like(self.estimate, 2 * stdtr(dof, -np.abs(estimate / stderr)))


def pool(estimates: Any, variances: Any, dof: float = math.inf) -> Pooled:
    """Combine m analyses by Rubin's rules.

    Args:
        estimates: (m,) or (m, p) numbers, or for each analysis a dict or a pandas Series, which are matched by name.
        variances: Their squared standard errors, in the same form.
        dof: The degrees of freedom that an analysis of complete data would have. It matters for small tables
            (Barnard and Rubin 1999).

    >>> pooled = pool([{"slope": 9.0}, {"slope": 10.0}, {"slope": 11.0}], [{"slope": 1.0}] * 3)
    >>> pooled.estimate, round(pooled.stderr["slope"], 3), round(pooled.p_value["slope"], 4)
    ({'slope': 10.0}, 1.528, 0.0006)
    """
    estimates, variances = (_analyses(given) for given in (estimates, variances))
    first = estimates[0] if isinstance(estimates, list) and estimates and _is_named(estimates[0]) else None
    values, within = (
        checks.finite(given if first is None else _by_name(given, list(first.keys()), name), name)
        for given, name in ((estimates, "estimates"), (variances, "variances"))
    )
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
        parts = values.mean(axis=0), np.sqrt(total), 1 / (share**2 / (m - 1) + observed), share
    return Pooled(*(_like(first, part) for part in parts))


def _analyses(given: Any) -> Any:
    if is_instance(given, "pandas", "DataFrame"):
        return [row for _, row in given.iterrows()]
    return list(given) if isinstance(given, tuple | Iterator) else given


def _is_named(one: Any) -> bool:
    return isinstance(one, Mapping) or is_instance(one, "pandas", "Series")


def _by_name(analyses: Any, names: list[Any], what: str) -> Any:
    for place, one in enumerate(analyses):
        if _is_named(one) and (differing := set(names) ^ set(one.keys())):
            raise ValueError(
                f"Analysis {place} of {what} and the first estimates differ in {min(differing, key=str)!r}. "
                "Give each the same names."
            )
    return [[one[name] for name in names] if _is_named(one) else one for one in analyses]


def _numbers(part: Any) -> Any:
    return np.array(list(part.values())) if isinstance(part, Mapping) else np.asarray(part)


def _like(first: Any, values: Any) -> Any:
    if isinstance(first, Mapping):
        return dict(zip(first, values.tolist(), strict=True))
    return type(first)(values, first.index) if _is_named(first) else values
