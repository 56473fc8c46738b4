"""The options that must be matched to the data: a start, a model as the prior, held values and transforms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar, cast

import numpy as np

from gaussmix._types import Ints, Names
from gaussmix.data import positions
from gaussmix.data.levels import numeric_positions
from gaussmix.engine.batch import Estimate, Fitted, on_gaussian_scale
from gaussmix.engine.loop import from_partition
from gaussmix.engine.rules.likelihood import Fixed
from gaussmix.errors import InputError, column_label
from gaussmix.fitting.combinations import refuse
from gaussmix.fitting.options import HOLDABLE, Options, value_in
from gaussmix.models import Mixture
from gaussmix.models.transforms import Transform, transform_named
from gaussmix.search.exponents import exponent_range, powers_of
from gaussmix.search.problem import Problem
from gaussmix.sources import Source
from gaussmix.sources.transformed import Extremes, TransformedSource

Kind = TypeVar("Kind", bound=Fitted)


def posed(
    source: Source, k: int, options: Options
) -> tuple[Problem, Fitted | Ints | None, dict[int, Transform]]:
    """The problem of one model on the untransformed rows, its start if one was given, and its transforms."""
    settings, start, values = options.settings, options.init, options.fixed
    n, d = source.survey.n_rows, len(source.survey.mean)
    if (prior := settings.prior) and prior.model is not None:
        refuse({"prior:a model": True, "categorical": source.levels})
        matched = matched_model(prior.model, k, source.names, d, "the prior")
        settings = replace(settings, prior=replace(prior, model=matched))
    elif k > n:
        raise ValueError(f"k is {k:,}, but there are only {n:,} rows to fit. Ask for fewer components.")
    (family,) = options.families(d)
    raw = Problem(source, settings, k, family, options.search_seed)
    own: Mapping[int, Transform] = {}
    asked = {"init": start is not None, "checkpoint": options.checkpoint, "fixed": values}
    if isinstance(start, Fitted):
        model = _matched_start(start, k, source)
        raw.names = source.names or (model.names if model._d == d + len(source.levels) else None)
        start, own = on_gaussian_scale(model), model._transforms
        asked["init:an untransformed model"] = not own
        asked["init:a model of another rank"] = model.rank != options.ranks[0]
    transforms = transforms_for(options.transform, raw, own)
    # What is held at a start's own values is on the fit's scale, unless an exponent moves that.
    on_scale = cast(Fitted, options.init) if own and not powers_of(transforms) else None
    asked["fixed:means or covs"] = any(
        on_scale is None or not np.array_equal(values[name], value_in(on_scale, name))
        for name in values.keys() - {"weights"}
    )
    refuse(raw.asked(transforms) | asked | {f"fixed:{name}": True for name in values})
    if values:
        held, start = _holding(values, k, d, start)
        raw.settings = replace(settings, fixed=held)
    return raw, start, transforms


def _holding(
    values: Mapping[str, Any], k: int, d: int, start: Fitted | Ints | None
) -> tuple[Fixed, Fitted | Ints | None]:
    """The held values, checked, and the start with them in place."""
    # Latent classes have only weights to hold.
    shape = k, max(d, 1)
    if isinstance(start, Fitted) and start._base is not None:
        rest = {name: value_in(start._base, name) for name in HOLDABLE}
    else:
        rest = {
            "weights": np.full(k, 1 / k),
            "means": np.zeros(shape),
            "covs": np.broadcast_to(np.eye(shape[1]), (*shape, shape[1])),
        }
    own = Mixture(**(rest | dict(values)))
    if own.means.shape != shape:
        raise ValueError(f"fixed describes means of shape {own.means.shape}, and this fit has {shape}.")
    parts = zip(HOLDABLE, (own.weights, own.means, own._covariances.covs), strict=True)
    held = Fixed(*(part[None].copy() if name in values else None for name, part in parts))
    if not isinstance(start, Fitted):
        return held, start
    numbers = start._parts.numbers._replace(means=own._means) if d else start._parts.numbers
    numbers = numbers._replace(covariances=own._covariances) if "covs" in values else numbers
    return held, start._with(gate=own._parts.gate, numbers=numbers)


def matched_model(model: Kind, k: int, names: Names, d: int, what: str = "init") -> Kind:
    if len(model) != k:
        raise ValueError(
            f"k is {k}, but {what} has {len(model)} components. Leave k out, or make them agree."
        )
    if model._d != d:
        raise ValueError(f"The data has {d} columns, but {what} has {model._d}. Give both the same columns.")
    return cast(Kind, model.marginal(names)) if names and model.names and names != model.names else model


def _matched_start(model: Fitted, k: int, source: Source) -> Fitted:
    """As ``matched_model``, where either may have categories. A Mixture then covers the numeric columns."""
    d, names, levels = len(source.survey.mean), source.names, source.levels
    if not model._parts.is_mixed:
        numeric = names and tuple(names[j] for j in numeric_positions(len(names), levels))
        return matched_model(model, k, numeric, d)
    model = matched_model(model, k, names, d + len(levels))
    if differing := set(model._levels) ^ set(levels):
        label = column_label(min(differing), names)
        raise InputError(
            f"The start and the data disagree on whether {label} is categorical.",
            "Make {categorical} agree with {init}.",
        )
    return model


def from_labels(problem: Problem, labels: Ints) -> Estimate:
    n, k = problem.survey.length, problem.k
    if len(labels) != n:
        raise ValueError(
            f"init has {len(labels):,} labels, and the data has {n:,} rows. Give one for each row."
        )
    if labels.max() >= k:
        raise ValueError(
            f"init has the label {labels.max()} in row {labels.argmax()}, but k is {k}. Use 0 to {k - 1}."
        )
    if not (sizes := np.bincount(labels, minlength=k)).all():
        raise ValueError(f"init gives component {sizes.argmin()} no rows. Use every label from 0 to {k - 1}.")
    start = from_partition(problem.source, problem.rule(), labels[None], k)
    problem.source.require_order("the labels in init")
    return start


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
    own, asked = ({j: (type(one), one.domain) for j, one in each.items()} for each in (start, wanted))
    if own and own != asked:
        raise InputError(
            "The start has other transforms than those asked for.", "Leave out {transform}, or {init}."
        )
    if categorical := sorted(set(wanted) - set(raw.numeric)):
        name = raw.names[categorical[0]] if raw.names else categorical[0]
        raise InputError(
            f"The column {name!r} is categorical, and cannot be transformed.", "Leave it out of {transform}."
        )
    transforms = {raw.numeric.index(j): transform for j, transform in sorted((start or wanted).items())}
    if not (powers := powers_of(transforms)):
        return transforms
    # A cell outside its domain is refused here, before it could become the end of a span.
    TransformedSource(raw.source, transforms).log_jacobian  # noqa: B018
    ends, middle = raw.source.reduce(Extremes.of), raw.sample.scales.middle
    for j, power in powers.items():
        if ends.low[j] == ends.high[j]:
            raise InputError(
                f"The {raw.label(j)} has one value, so no power suits it better than another.",
                "Leave it out of {transform}.",
            )
        placed = replace(power, centre=power.centre if start else middle[j], span=(ends.low[j], ends.high[j]))
        transforms[j] = replace(placed, exponent=np.clip(placed.exponent, *exponent_range(placed)))
    return transforms
