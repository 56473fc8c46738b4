"""The options of a fit that do not depend on its data, checked."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from numbers import Real

from gaussmix._stored import stored
from gaussmix.engine.rules.likelihood import Fixed
from gaussmix.engine.rules.prior import Prior
from gaussmix.models import checks


@stored
@dataclass(frozen=True)
class Settings:
    max_iter: int = 1000
    tol: float | None = None
    reg: float | None = None
    accelerate: bool = True
    effort: float = 1.0
    prior: Prior | None = None
    method: str = "em"
    fixed: Fixed = field(default_factory=Fixed)
    threads: int | None = None
    choose: str = "likelihood"
    tails: str | float | None = None
    noise: bool | float = False
    # The highest that will be fitted.
    rank: int = 0
    shape: str | None = None

    def __post_init__(self) -> None:
        checks.count(self.max_iter, "max_iter")
        for name, value in (("tol", self.tol), ("reg", self.reg)):
            if value is not None and not (isinstance(value, Real) and 0 <= float(value) < math.inf):
                raise ValueError(f"{name} must be a finite number of at least 0, or None, not {value!r}.")
        if not (isinstance(self.effort, Real) and 0 <= self.effort <= 1000):
            raise ValueError(
                f"effort must be a number from 0 to 1000, where 1 is usual, not {self.effort!r}."
            )
        if self.method not in ("em", "variational"):
            raise ValueError(f"method must be 'em' or 'variational', not {self.method!r}.")
        if not isinstance(self.shape, str | None) or self.shape not in (None, "any"):
            raise ValueError(f"shape must be 'any', or None for Gaussian clusters, not {self.shape!r:.80}.")
        if self.choose not in ("steady", "likelihood"):
            raise ValueError(f"choose must be 'steady' or 'likelihood', not {self.choose!r}.")

    @property
    def is_steady(self) -> bool:
        """Variational Bayes, held covariances and an adapted model are steady already."""
        return self.choose == "steady" and self.method == "em" and self.fixed.covs is None and not self.adapts

    @property
    def adapts(self) -> bool:
        return self.prior is not None and self.prior.model is not None

    @property
    def may_steady(self) -> bool:
        """Whether the result may be a steadied estimate. A prior's own scale holds the covariances already."""
        return self.is_steady and self.reg != 0 and (self.prior is None or self.prior.scale is None)

    @property
    def is_robust(self) -> bool:
        return bool(self.tails or self.noise)

    @property
    def holds_values(self) -> bool:
        return any(part is not None for part in self.fixed)
