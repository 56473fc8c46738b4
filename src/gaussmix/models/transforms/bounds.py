"""What a transform is, and the one for a column with bounds."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from gaussmix._types import Floats, Mask


class Transform(ABC):
    """A rising map of a column's domain onto the whole line. It works cell by cell, and passes NaN through."""

    name: ClassVar[str]

    @property
    @abstractmethod
    def domain(self) -> tuple[float, float]:
        """The values lie strictly between these."""

    @abstractmethod
    def forward(self, x: Floats) -> Floats:
        """From the user's units to the Gaussian scale."""

    @abstractmethod
    def log_jacobian(self, x: Floats) -> Floats:
        """The log of the slope of ``forward``."""

    @abstractmethod
    def _log_jacobian_slope(self, x: Floats) -> Floats: ...

    def pulled_back(self, x: Floats, slopes: Floats) -> Floats:
        """The slopes of a log density at x, from those on the Gaussian scale."""
        with np.errstate(over="ignore"):
            return slopes * np.exp(self.log_jacobian(x)) + self._log_jacobian_slope(x)

    @abstractmethod
    def _inverse(self, z: Floats) -> Floats: ...

    @property
    @abstractmethod
    def _bends(self) -> Floats:
        """Points of the Gaussian scale between which ``inverse`` is smooth enough for a short quadrature."""

    @property
    def _kinks(self) -> Floats:
        """Points of the Gaussian scale at which the formula changes."""
        return np.empty(0)

    @property
    def _is_onto(self) -> bool:
        return True

    def inverse(self, z: Floats) -> Floats:
        """Back to the user's units. Rounding never puts the value of a finite z on a bound."""
        low, high = self.domain
        with np.errstate(all="ignore"):
            x = self.inside(self._inverse(z))
        return np.where(z == -np.inf, low, np.where(z == np.inf, high, x)) if np.isinf(z).any() else x

    def forward_ends(self, x: Floats) -> Floats:
        """As ``forward``, for the ends of ranges. One that lies outside the domain is infinite."""
        outside, beyond = self.outside(x), np.where(x <= self.domain[0], -np.inf, np.inf)
        return np.where(outside, beyond, self.forward(np.where(outside, np.nan, x)))

    def inside(self, x: Floats) -> Floats:
        """The nearest values in the domain, clear of the subnormal numbers that a division would flush to 0."""
        low, high = self.domain
        return np.clip(
            x, np.nextafter(low, high) if low else 1e-300, np.nextafter(high, low) if high else -1e-300
        )

    def outside(self, x: Floats) -> Mask:
        """Which values are not in the domain."""
        return (x <= self.domain[0]) | (x >= self.domain[1])


@dataclass(frozen=True)
class Bounds(Transform):
    """The logit between two bounds, or the log of the distance from one. ``Bounds(0, inf)`` is the log.

    >>> Bounds(0, 10).inverse(np.array([0.0]))
    array([5.])
    """

    name = "bounds"
    low: float = -math.inf
    high: float = math.inf

    def __post_init__(self) -> None:
        make_floats(self, "low", "high")
        if not self.low < self.high or (math.isinf(self.low) and math.isinf(self.high)):
            raise ValueError(
                f"The bounds are {self.domain}. Give a low one below a high one, at least one of them finite."
            )

    @property
    def domain(self) -> tuple[float, float]:
        return self.low, self.high

    def _log_distances(self, x: Floats) -> tuple[Any, Any]:
        """From each bound, or 0 where there is none."""
        return (
            np.log(x - self.low) if self.low > -math.inf else 0.0,
            np.log(self.high - x) if self.high < math.inf else 0.0,
        )

    def forward(self, x: Floats) -> Floats:
        above, below = self._log_distances(x)
        return np.asarray(above - below)

    def log_jacobian(self, x: Floats) -> Floats:
        above, below = self._log_distances(x)
        width = self.high - self.low
        return np.asarray((math.log(width) if width < math.inf else 0.0) - above - below)

    def _log_jacobian_slope(self, x: Floats) -> Floats:
        return 1 / (self.high - x) - 1 / (x - self.low)

    def _inverse(self, z: Floats) -> Floats:
        if (width := self.high - self.low) == math.inf:
            return np.asarray(self.low + np.exp(z) if self.high == math.inf else self.high - np.exp(-z))
        # Measured from the nearer bound, which keeps the digits of a value close to it.
        distance = width / (1 + np.exp(np.abs(z)))
        return np.asarray(np.where(z < 0, self.low + distance, self.high - distance))

    @property
    def _bends(self) -> Floats:
        return np.array([-24.0, -10, -3, 0, 3, 10, 24] if self.high - self.low < math.inf else [])

    def __str__(self) -> str:
        if self.high == math.inf:
            return f"above {self.low:g}" if self.low else "log"
        return f"below {self.high:g}" if self.low == -math.inf else f"{self.low:g} to {self.high:g}"


def make_floats(transform: Transform, *fields: str) -> None:
    for field in fields:
        value = getattr(transform, field)
        if isinstance(value, bool) or not isinstance(value, Real) or 1e308 < abs(value) < math.inf:  # type: ignore[operator]
            raise ValueError(f"A transform's {field} must be a number, not {value!r:.40}.")
        object.__setattr__(transform, field, float(value))
