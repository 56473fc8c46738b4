"""Box-Cox and Yeo-Johnson, continued so that they reach the whole line."""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from gaussmix._types import Floats
from gaussmix.models.transforms.bounds import Transform, make_floats

# A straight continuation has at least this share of the mean slope over the span. Where a power has gone flat,
# its own slope would throw draws thousands of times as far out as the data.
_LEAST_SLOPE = 0.25
# The inverse of a power is singular just beyond a knot, so quadrature panels shrink towards it by these steps.
_TOWARDS = np.array([1 / 4, 1 / 20, 1 / 128, 1 / 1024, 1 / 16384])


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
    not exist. So beyond ``span``, on that side alone, it goes on as a straight line, or as a log towards a
    bound at 0.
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
        return self.span is not None or 0 <= self.exponent <= (0 if self.domain[0] == 0 else 2)

    @property
    def _kinks(self) -> Floats:
        joints = np.array([*self._knots, 0.0])
        return self.forward(joints[~self.outside(joints)])

    @property
    def _bends(self) -> Floats:
        ends = self.forward(np.array(self.span or (self.centre, self.centre)))
        reach, low = np.ptp(ends) * _TOWARDS, self._knots[0]
        points = [self._kinks]
        # Yeo-Johnson around 0, and the log of Box-Cox, bend on a scale of their own.
        if self.domain[0] < 0:
            points.append(self.forward(self._to_knots(np.r_[1 - _TOWARDS**-0.75, _TOWARDS**-0.75 - 1])))
        elif low > 0:
            points.append(self.forward(low * np.array([1e-10, 1e-3])))
        for end, knot, inwards in zip(ends, self._knots, (1, -1), strict=True):
            points.append(end + inwards * reach[: 0 if knot in self.domain else None])
        return np.unique(np.concatenate(points))

    def _slope(self, knot: float) -> Any:
        """Of the continuation from a knot."""
        own = np.exp((self.exponent - 1) * self._log_ratio(knot))
        low, high = self.span or (knot, knot)
        if low == high or (knot == low and self.domain[0] == 0):
            return own
        return max(own, _LEAST_SLOPE * (self._textbook(high) - self._textbook(low)) / (high - low))

    def _to_knots(self, x: Floats) -> Floats:
        return np.clip(x, *self._knots)

    def forward(self, x: Floats) -> Floats:
        (low, high), bound = self._knots, self.domain[0]
        with np.errstate(over="ignore"):
            z: Floats = self._textbook(self._to_knots(x))
            if high < math.inf:
                z = z + self._slope(high) * np.maximum(x - high, 0)
            if low > bound:
                below = np.minimum(x, low)
                z = z + self._slope(low) * (low * np.log(below / low) if bound == 0 else below - low)
        return z

    def log_jacobian(self, x: Floats) -> Floats:
        (low, high), bound = self._knots, self.domain[0]
        logs: Floats = (self.exponent - 1) * self._log_ratio(self._to_knots(x))
        if high < math.inf:
            logs = np.where(x > high, np.log(self._slope(high)), logs)
        if low > bound:
            logs = np.where(
                x < low,
                logs - np.log(np.minimum(x, low) / low) if bound == 0 else np.log(self._slope(low)),
                logs,
            )
        return logs

    def _log_jacobian_slope(self, x: Floats) -> Floats:
        (low, high), is_positive = self._knots, self.domain[0] == 0
        ratio = 1 / (x if is_positive else 1 + np.abs(x))
        return np.where(x < low, -1.0 * is_positive, np.where(x > high, 0, self.exponent - 1)) * ratio

    def _inverse(self, z: Floats) -> Floats:
        (low, high), bound = self._knots, self.domain[0]
        x = self._to_knots(self._textbook_inverse(z))
        if high < math.inf:
            beyond = (z - self._textbook(high)) / self._slope(high)
            x = np.where(beyond > 0, high + beyond, x)
        if low > bound:
            beyond = (z - self._textbook(low)) / self._slope(low)
            x = np.where(beyond < 0, low * np.exp(beyond / low) if bound == 0 else low + beyond, x)
        return x

    def __str__(self) -> str:
        return f"{self.name} {self.exponent:.3g}"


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
        if self.span is None:
            return self.domain
        # Across 0 from the bulk of the data, a flattening power is as good as bounded.
        (low, high), exponent = self.span, self.exponent
        return (
            low if exponent > (1 if low + high > 0 else 2) else -math.inf,
            high if exponent < (1 if low + high < 0 else 0) else math.inf,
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
