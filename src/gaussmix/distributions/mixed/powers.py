"""Box-Cox and Yeo-Johnson, continued so that they reach the whole line."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gaussmix._types import Floats
from gaussmix.distributions.mixed.bounds import Transform, make_floats


def _power(u: Any, exponent: float) -> Any:
    """(exp(exponent u) − 1) / exponent, which is u itself at 0."""
    return np.expm1(exponent * u) / exponent if abs(exponent) > 1e-100 else u


def _root(z: Any, exponent: float) -> Any:
    """The inverse of ``_power``, infinite beyond its range."""
    return np.log1p(np.maximum(exponent * z, -1)) / exponent if abs(exponent) > 1e-100 else z


def _power_by_exponent(u: Any, exponent: float) -> Any:
    t = exponent * u
    series = 1 / 2 + t * (1 / 3 + t * (1 / 8 + t * (1 / 30 + t * (1 / 144 + t / 840))))
    with np.errstate(invalid="ignore", divide="ignore"):
        return u * u * np.where(np.abs(t) < 0.02, series, (t * np.exp(t) - np.expm1(t)) / (t * t))


@dataclass(frozen=True)
class Power(Transform):
    """What the two families of powers share.

    A power may map its domain onto only a half-line, and a Gaussian would then put mass on values that do
    not exist. So beyond ``span``, on that side alone, it goes on with the same slope: as a straight line, or
    as a log towards a bound at 0.
    """

    exponent: float
    centre: float
    span: tuple[float, float] | None

    def __post_init__(self) -> None:
        make_floats(self, "exponent", "centre")
        if not math.isfinite(self.exponent) or not self.domain[0] < self.centre < math.inf:
            raise ValueError(f"{self!r} needs a finite exponent, and a centre inside its domain.")
        if self.span is not None:
            ends = np.asarray(self.span)
            if not (
                ends.shape == (2,)
                and ends.dtype.kind in "fiu"
                and self.domain[0] < ends[0] <= ends[1] < math.inf
            ):
                raise ValueError(f"{self!r} needs a span of two ascending values inside its domain.")
            object.__setattr__(self, "span", (float(ends[0]), float(ends[1])))

    @abstractmethod
    def _textbook(self, x: Any) -> Any: ...

    @abstractmethod
    def _textbook_inverse(self, z: Any) -> Any: ...

    @abstractmethod
    def _log_ratio(self, x: Any) -> Any:
        """The log Jacobian is (exponent − 1) times this."""

    @abstractmethod
    def by_exponent(self, x: Floats) -> tuple[Floats, Floats]:
        """The derivatives of ``forward`` and ``log_jacobian`` in the exponent, for values within ``span``."""

    @property
    @abstractmethod
    def _knots(self) -> tuple[float, float]:
        """Between these the textbook formula holds."""

    @property
    def _is_onto(self) -> bool:
        return self.span is not None or replace(self, span=(1, 1))._knots == self.domain

    @property
    def _kinks(self) -> Floats:
        joints = np.array([*self._knots, 0.0])
        return self.forward(joints[~self.outside(joints)])

    def _slope(self, x: float) -> Any:
        return np.exp((self.exponent - 1) * self._log_ratio(x))

    def _to_knots(self, x: Floats) -> Floats:
        return np.clip(x, *self._knots)

    def forward(self, x: Floats) -> Floats:
        low, high = self._knots
        with np.errstate(over="ignore"):
            z: Floats = self._textbook(self._to_knots(x))
            if high < math.inf:
                z = z + self._slope(high) * np.maximum(x - high, 0)
            if low > self.domain[0]:
                below = np.minimum(x, low)
                z = z + self._slope(low) * (low * np.log(below / low) if low > 0 else below - low)
        return z

    def log_jacobian(self, x: Floats) -> Floats:
        logs: Floats = (self.exponent - 1) * self._log_ratio(self._to_knots(x))
        low = self._knots[0]
        return logs - np.log(np.minimum(x, low) / low) if low > 0 else logs

    def _inverse(self, z: Floats) -> Floats:
        low, high = self._knots
        x = self._to_knots(self._textbook_inverse(z))
        if high < math.inf:
            beyond = (z - self._textbook(high)) / self._slope(high)
            x = np.where(beyond > 0, high + beyond, x)
        if low > self.domain[0]:
            beyond = (z - self._textbook(low)) / self._slope(low)
            x = np.where(beyond < 0, low * np.exp(beyond / low) if low > 0 else low + beyond, x)
        return x

    def __str__(self) -> str:
        return f"{self.name} {self.exponent:.3g}"


# The inverse of a power is singular at the end of its range, so quadrature panels shrink towards a knot.
_TOWARDS = np.array([1, 1 / 4, 1 / 16, 1 / 64, 1 / 512, 1 / 4096])


@dataclass(frozen=True)
class BoxCox(Power):
    """(x^λ − 1) / λ for positive x, shifted and scaled to have the value 0 and the slope 1 at ``centre``.

    Args:
        exponent: λ.
        centre: A typical value. It keeps the digits that a large exponent would lose.
        span: The least and the greatest value of the data, between which the formula holds as it stands.
            A model needs it unless λ is 0.

    >>> BoxCox(0.5).forward(np.array([1.0, 9.0]))
    array([0., 4.])
    """

    name = "box-cox"
    exponent: float = 1.0
    centre: float = 1.0
    span: tuple[float, float] | None = None

    @property
    def domain(self) -> tuple[float, float]:
        return 0.0, math.inf

    @property
    def _knots(self) -> tuple[float, float]:
        low, high = self.span or self.domain
        return low if self.exponent > 0 else 0.0, high if self.exponent < 0 else math.inf

    def _log_ratio(self, x: Any) -> Any:
        return np.log(x / self.centre)

    def _textbook(self, x: Any) -> Any:
        return self.centre * _power(self._log_ratio(x), self.exponent)

    def _textbook_inverse(self, z: Any) -> Any:
        return self.centre * np.exp(_root(z / self.centre, self.exponent))

    def by_exponent(self, x: Floats) -> tuple[Floats, Floats]:
        u = self._log_ratio(x)
        return self.centre * _power_by_exponent(u, self.exponent), u

    @property
    def _bends(self) -> Floats:
        low, high = self._knots
        if self.exponent > 0:
            return self.forward(low * np.r_[1e-10, 1e-3, _TOWARDS ** (-1 / max(self.exponent, 1))])
        return self.forward(high * _TOWARDS ** (1 / max(-self.exponent, 1))) if self.exponent else np.empty(0)


@dataclass(frozen=True)
class YeoJohnson(Power):
    """Box-Cox of 1 + x for x ≥ 0, and its mirror image with the exponent 2 − λ below, so that any value will do.

    The arguments are those of :class:`BoxCox`. A model needs ``span`` unless λ is from 0 to 2.

    >>> YeoJohnson(0.5).forward(np.array([0.0, 8.0]))
    array([0., 4.])
    """

    name = "yeo-johnson"
    exponent: float = 1.0
    centre: float = 0.0
    span: tuple[float, float] | None = None

    @property
    def domain(self) -> tuple[float, float]:
        return -math.inf, math.inf

    @property
    def _knots(self) -> tuple[float, float]:
        low, high = self.span or self.domain
        return (
            min(low, 0.0) if self.exponent > 2 else -math.inf,
            max(high, 0.0) if self.exponent < 0 else math.inf,
        )

    @property
    def _side(self) -> tuple[float, float, float, Any]:
        """The centre's sign, the exponent on its side of 0, log(1 + |centre|), and the stretch of the far side."""
        sign, log = math.copysign(1, self.centre), math.log1p(abs(self.centre))
        own = self.exponent if sign > 0 else 2 - self.exponent
        return sign, own, log, np.exp((1 - own) * log)

    @staticmethod
    def _logs(x: Any) -> tuple[Any, Any]:
        return np.log1p(np.maximum(x, 0)), np.log1p(np.maximum(-x, 0))

    def _log_ratio(self, x: Any) -> Any:
        return np.copysign(np.log1p(np.abs(x)), x) - math.copysign(math.log1p(abs(self.centre)), self.centre)

    def _textbook(self, x: Any) -> Any:
        sign, own, log, stretch = self._side
        near, far = self._logs(sign * x)
        return sign * (math.exp(log) * _power(near - log, own) - stretch * _power(far, 2 - own))

    def _textbook_inverse(self, z: Any) -> Any:
        sign, own, log, stretch = self._side
        past_zero = (math.exp(log) * _power(-log, own) - sign * z) / stretch
        near = np.expm1(_root(sign * z / math.exp(log), own) + log)
        return sign * np.where(past_zero > 0, -np.expm1(_root(past_zero, 2 - own)), near)

    def by_exponent(self, x: Floats) -> tuple[Floats, Floats]:
        sign, own, log, stretch = self._side
        near, far = self._logs(sign * x)
        across = stretch * (log * _power(far, 2 - own) + _power_by_exponent(far, 2 - own))
        return math.exp(log) * _power_by_exponent(near - log, own) + across, self._log_ratio(x)

    @property
    def _bends(self) -> Floats:
        # Each side bends as Box-Cox does: near 0 under a positive exponent, and else near its knot.
        low, high = self._knots
        sides = [
            (1 + knot) * _TOWARDS ** (1 / max(-own, 1)) if own < 0 else _TOWARDS ** (-1 / max(own, 1))
            for own, knot in ((self.exponent, high), (2 - self.exponent, -low))
        ]
        return self.forward(np.unique(np.r_[0, np.maximum(sides[0] - 1, 0), np.minimum(1 - sides[1], 0)]))
