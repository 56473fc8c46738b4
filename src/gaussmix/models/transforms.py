"""Rising maps from a skewed or bounded column to the whole line, where it is modelled as Gaussian."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, ClassVar

import numpy as np

from gaussmix._types import Floats, Mask, Names
from gaussmix.data import RowBlock
from gaussmix.errors import InputError, column_label, infinite_value

# A straight continuation has at least this share of the mean slope over the span. Where a power has gone flat,
# its own slope would throw draws thousands of times as far out as the data.
_LEAST_SLOPE = 0.25
# The inverse of a power is singular just beyond a knot, so quadrature panels shrink towards it by these steps.
_TOWARDS = np.array([1 / 4, 1 / 20, 1 / 128, 1 / 1024, 1 / 16384])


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
        _make_floats(self, "low", "high")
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


def _make_floats(transform: Transform, *fields: str) -> None:
    for field in fields:
        value = getattr(transform, field)
        if isinstance(value, bool) or not isinstance(value, Real) or 1e308 < abs(value) < math.inf:  # type: ignore[operator]
            raise ValueError(f"A transform's {field} must be a number, not {value!r:.40}.")
        object.__setattr__(transform, field, float(value))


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
        _make_floats(self, "exponent", "centre")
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


def transform_named(name: object) -> Transform:
    """From "log", "box-cox", "yeo-johnson" or bounds ``(low, high)``, of which one may be None or infinite."""
    known = {"log": Bounds(0), BoxCox.name: BoxCox(), YeoJohnson.name: YeoJohnson()}
    if isinstance(name, Transform):
        return name
    if isinstance(name, str) and name.lower() in known:
        return known[name.lower()]
    if isinstance(name, tuple | list | np.ndarray) and np.shape(name) == (2,):
        low, high = name
        return Bounds(-math.inf if low is None else low, math.inf if high is None else high)
    raise ValueError(
        f'A transform is "log", "box-cox", "yeo-johnson" or bounds (low, high), not {name!r:.80}.'
    )


def checked_transform(transform: Transform, label: str) -> Transform:
    if not transform._is_onto:
        raise ValueError(
            f"The transform of {label}, {transform}, reaches only part of the line. "
            "Give it a span: the least and the greatest value of the data."
        )
    with np.errstate(all="ignore"):
        if not np.isfinite(
            [*transform._kinks, *transform.log_jacobian(transform.inverse(transform._kinks))]
        ).all():
            raise ValueError(f"The transform of {label}, {transform}, overflows. Give it a milder exponent.")
    return transform


def forward_block(
    block: RowBlock, transforms: Mapping[int, Transform], names: Names, first_row: int = 0
) -> tuple[RowBlock, Floats]:
    """A float64 copy on the transformed scale, intervals too, and the log Jacobian of each row's exact cells."""
    moved, logs = np.array(block.values, np.float64), np.zeros(len(block))
    bounds = None if block.bounds is None else block.bounds.copy()
    for j, transform in transforms.items():
        x, rough = moved[:, j].copy(), np.empty(0, np.intp)
        if bounds is not None:
            rough, slots = np.nonzero(bounds[..., 0] == j)
            given, stand_ins = bounds[rough, slots, 1:], x[rough]
            ends = bounds[rough, slots, 1:] = transform.forward_ends(given)
            # An interval that covers the domain is a gap. One that misses it is refused by its nearer end.
            whole, missed = (ends == [-np.inf, np.inf]).all(axis=1), ends == [np.inf, -np.inf]
            bounds[rough[whole], slots[whole], 0] = -1
            x[rough] = np.where(missed[:, 0], given[:, 0], np.where(missed[:, 1], given[:, 1], np.nan))
        if (outside := transform.outside(x)).any():
            row = int(outside.argmax())
            raise _outside(float(x[row]), transform, first_row + row, j, names)
        logs += np.where(np.isnan(x), 0, transform.log_jacobian(x))
        # A value whose power overflows is far away, but it is not infinite.
        moved[:, j] = np.clip(transform.forward(x), -1e300, 1e300)
        if len(rough):
            middles, finite = transform.forward_ends(stand_ins), np.where(np.isinf(ends[:, 0]), *ends.T[::-1])
            moved[rough, j] = np.where(whole, np.nan, np.where(np.isinf(middles), finite, middles))
    return replace(block, values=moved, bounds=bounds), logs


def inverse_rows(rows: Floats, transforms: Mapping[int, Transform]) -> Floats:
    """Turn (n, d) rows back into the user's units, in place."""
    for j, transform in transforms.items():
        rows[:, j] = transform.inverse(rows[:, j])
    return rows


def _outside(value: float, transform: Transform, row: int, column: int, names: Names) -> ValueError:
    if math.isinf(value):
        return infinite_value(row, column, names)
    low, high = transform.domain
    allowed = [f"above {low:.15g}"] * (low > -math.inf) + [f"below {high:.15g}"] * (high < math.inf)
    return InputError(
        f"Row {row}, {column_label(column, names)} is {value:.15g}, and its transform takes only values "
        f"{' and '.join(allowed)}. Correct the cell, or make it a gap, or fit with wider bounds or yeo-johnson.",
        code="outside-domain",
    )
