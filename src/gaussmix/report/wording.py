"""Numbers, calls and statistical terms as a reader would have them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from gaussmix._platform import shell_word
from gaussmix.calls import Call, Variable
from gaussmix.engine.rules.families import ALIASES
from gaussmix.models.display import counted

_LINE = 88
_LONGEST_TEXT = 80
# Beyond these, a number is written with an exponent.
_PLAIN = 1e-5, 1e15
_RAREST = 1e-9

CRITERIA = {
    "bic": "BIC, a score that rewards a close fit and charges for each number that the model has to estimate",
    "aic": "AIC, a score that rewards a close fit and charges lightly for each number that the model has to estimate",
    "sabic": "the adjusted BIC, a score that rewards a close fit and charges for each number that the model estimates",
    "icl": "ICL, a score that rewards a close fit and charges for complexity and for clusters that overlap",
    "cv": "cross-validation, which scores how well each model predicts rows that it was not fitted to",
}


def count(n: float) -> str:
    """A number of rows, which weights may make fractional."""
    return f"{n:,.0f}" if n == round(n) or n >= 100 else f"{n:.3g}"


def percent(share: float) -> str:
    """It is 0% or 100% only if it is so to a billionth."""
    if 1e-9 < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 - 1e-9 else f"{share:.0%}"


def short(text: str, most: int = _LONGEST_TEXT) -> str:
    """Long names often differ only at their ends."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"


def number(x: float, scale: float | None = None, digits: int = 4) -> str:
    """To the last place that gives ``scale``, or x itself, so many digits."""
    scale = abs(scale if scale and math.isfinite(scale) else x)
    if not x or not math.isfinite(x):
        return "0" if not x else "undefined"
    places = digits - 1 - math.floor(math.log10(scale))
    if _PLAIN[0] <= max(abs(x), scale) < _PLAIN[1]:
        text = f"{x:z,.{min(max(places, 0), 12)}f}"
    else:
        text = f"{x:.{min(max(places + math.floor(math.log10(abs(x))), 0), 15)}e}"
    return text.replace("-", "−")


def score(x: float) -> str:
    return f"{x:z,.1f}".replace("-", "−")


def cell(value: Any) -> str:
    """A value, or the ends of an interval."""
    if isinstance(value, tuple):
        low, high = cell(value[0]), cell(value[1])
        if math.isinf(value[0]) or math.isinf(value[1]):
            return f"below {high}" if math.isinf(value[0]) else f"above {low}"
        return f"{low} to {high}"
    if not isinstance(value, float):
        return short(str(value))
    # Seven digits hide the noise of float32, and a large number keeps two decimals.
    return f"{value:.{min(max(7, len(f'{abs(value):.0f}') + 2), 15)}g}"


def estimate(value: Any, found: Any) -> str:
    """With the digits that show how far it is from what was ``found``."""
    if not isinstance(value, float) or value.is_integer():
        return cell(value)
    distance = abs(value - found) if isinstance(found, float) else math.inf
    return number(value, min(abs(value), 10 * distance), 3).replace(",", "").replace("−", "-")


def rarity(tail: float) -> str:
    if tail < _RAREST:
        return "under 1 in a billion"
    return "ordinary" if tail > 0.2 else f"1 in {float(f'{1 / tail:.2g}'):,.0f}"


def shapes(covariance: str, rank: int | None, n_numeric: int, k: int) -> str:
    """A covariance family in words."""
    volume, shape, orientation = list(ALIASES.get(covariance, covariance))
    if not n_numeric:
        return "categories only"
    if rank:
        return f"columns linked by {counted(rank, 'factor')}"
    kind = "round" if shape == "I" else "oval along the axes" if orientation == "I" else "tilted oval"
    if n_numeric == 1:
        return "bell curve" if k == 1 else f"bell curves of {'one width' if volume == 'E' else 'any width'}"
    own = [
        word for word, letter in (("size", volume), ("shape", shape), ("tilt", orientation)) if letter == "V"
    ]
    listed = " and ".join(", ".join(own).rsplit(", ", 1))
    return kind if k == 1 else f"{kind}, own {listed}" if own else f"{kind}, all alike"


def lead(margin: float, criterion: str) -> str | None:
    """Kass and Raftery's (1995) grades for twice a log Bayes factor, which only the BIC and its kin stand for."""
    if criterion not in ("bic", "sabic", "icl"):
        return None
    return "next to no lead" if margin < 2 else "a modest lead" if margin < 6 else "a clear lead"


def shell(command: Sequence[str]) -> str:
    def quoted(word: str) -> str:
        if word.isprintable():
            return shell_word(word)
        raw = word.encode(errors="surrogateescape")
        return "$'" + "".join(chr(b) if chr(b).isalnum() and b < 128 else f"\\x{b:02x}" for b in raw) + "'"

    return " ".join(map(quoted, command))


def python(call: Call, indent: str = "") -> str:
    options = [f"{name}={_literal(value)}" for name, value in call.options.items()]
    inner = indent + "    "
    parts = [python(call.data, inner) if isinstance(call.data, Call) else _literal(call.data), *options]
    if len(line := f"gx.{call.function}({', '.join(parts)})") <= _LINE - len(indent):
        return line
    return f"gx.{call.function}(\n" + "".join(f"{inner}{part},\n" for part in parts) + f"{indent})"


def _literal(value: Any) -> str:
    if isinstance(value, Variable):
        return value.name
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_literal(key)}: {_literal(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        items = ", ".join(map(_literal, value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    return f"float('{value}')" if isinstance(value, float) and not math.isfinite(value) else repr(value)


def variables(call: Call) -> list[str]:
    """What the reader must supply to repeat a call."""
    inner = variables(call.data) if isinstance(call.data, Call) else []
    return inner + [
        value.name for value in (call.data, *call.options.values()) if isinstance(value, Variable)
    ]
