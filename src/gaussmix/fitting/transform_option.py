"""From ``transform=`` to a transform for each column, placed on the data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gaussmix.data import positions
from gaussmix.errors import InputError
from gaussmix.models.transforms import Power, Transform, transform_named
from gaussmix.search.exponents import exponent_range
from gaussmix.search.problem import Problem
from gaussmix.sources.transformed import Extremes, TransformedSource


def transforms_for(option: Any, raw: Problem, start: Mapping[int, Transform]) -> dict[int, Transform]:
    """By position among the numeric columns. ``start`` has an earlier model's, by position among all."""
    width = raw.d + len(raw.source.levels)
    if option is None:
        wanted = dict(start)
    elif isinstance(option, Mapping):
        wanted = dict(
            zip(positions(list(option), raw.names, width), map(transform_named, option.values()), strict=True)
        )
    else:
        wanted = dict.fromkeys(raw.numeric, transform_named(option))
    if start and {j: (type(t), t.domain) for j, t in wanted.items()} != {
        j: (type(t), t.domain) for j, t in start.items()
    }:
        raise InputError(
            "The start has other transforms than those asked for.", "Leave out {transform}, or {init}."
        )
    if categorical := sorted(set(wanted) - set(raw.numeric)):
        name = raw.names[categorical[0]] if raw.names else categorical[0]
        raise InputError(
            f"The column {name!r} is categorical, and cannot be transformed.", "Leave it out of {transform}."
        )
    transforms = {raw.numeric.index(j): transform for j, transform in sorted((start or wanted).items())}
    if not any(isinstance(transform, Power) for transform in transforms.values()):
        return transforms
    # A cell outside its domain is refused here, before it could become the end of a span.
    TransformedSource(raw.source, transforms).log_jacobian  # noqa: B018
    ends, middle = raw.source.reduce(Extremes.of), raw.sample.scales.middle
    for j, power in transforms.items():
        if isinstance(power, Power):
            if ends.low[j] == ends.high[j]:
                raise InputError(
                    f"The {raw.label(j)} has one value, so no power suits it better than another.",
                    "Leave it out of {transform}.",
                )
            placed = replace(
                power, centre=power.centre if start else middle[j], span=(ends.low[j], ends.high[j])
            )
            transforms[j] = replace(placed, exponent=np.clip(placed.exponent, *exponent_range(placed)))
    return transforms
