"""The report of a learned model."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np

from gaussmix._types import Floats
from gaussmix.calls import Call, Variable
from gaussmix.data import Schema, aligned
from gaussmix.errors import InputWarning, warn
from gaussmix.files.columns import reading_for
from gaussmix.files.places import RowPlaces
from gaussmix.files.table import Table
from gaussmix.inference.reopening import as_opened
from gaussmix.learning import summary
from gaussmix.learning.review import TableReview
from gaussmix.report import page, pictures
from gaussmix.sources.batches import batches, opened

_MOST_DRAWN_COLUMNS, _MOST_DOTS = 48, 2000
_KINDS = {
    "continuous": "numbers",
    "rounded": "rounded numbers",
    "count": "counts",
    "boolean": "yes or no",
    "categorical": "categories",
    "date": "dates",
}


def write_learned(
    model: Any, path: page.Path, data: Any, voice: page.Voice | None = None, sample_weight: Any = None
) -> None:
    call: Call | None = vars(model).get("_call")
    page.check_path(path, page.paths_in(data, call))
    voice, scope, own = voice or page.Voice(), model._scope, model._columns
    if not np.isnan(scope.known).all():
        raise ValueError(
            "This model holds columns at given values, so it is of no table. Report the whole model."
        )
    weights = call.options.get("sample_weight") if call and sample_weight is None else sample_weight
    weights = aligned(weights, data, "sample_weight")
    if isinstance(weights, Variable):
        raise ValueError(
            "The model had an array for sample_weight, and keeps none. Pass it again, as sample_weight=."
        )
    names = [column.name for column in own]
    with ExitStack() as stack:
        table = as_opened(data, call, stack)
        table = stack.enter_context(opened(table))
        places = RowPlaces(table) if isinstance(table, Table) else getattr(table, "places", None)
        places = places if isinstance(places, RowPlaces) else None
        found = TableReview(model, _encoded(table, scope.schema, weights, places))
        n_cells = round((found.n_rows * len(own) - int(found.gaps.sum())) * found.n_scored / found.n_rows)
        odd = page.odd_rows(found.blamed(), names, places, data, n_cells)
        in_file = places if found.is_learned else None
        rules = summary.listed_rules(scope, in_file.label if in_file else str)
    alerts = []
    if not found.is_learned:
        alerts = [f"The model was learned from {model.n_rows:,} rows, and these are {found.n_rows:,} others."]
        warn(alerts[0], InputWarning)
    bars = {j: one for j in range(len(own)) if (one := found.bars(j))}
    worst = sorted(bars, key=lambda j: -bars[j].distance)
    shown, panels = sorted(worst[:_MOST_DRAWN_COLUMNS]), []
    for j in shown:
        levels = [] if (top := bars[j].levels) is None else [summary.spelt(own[j], [i]) for i in top.tolist()]
        picture = pictures.real_and_drawn(bars[j], levels, own[j].dates)
        more = len(own[j].levels) - len(levels)
        panels.append({"name": names[j], "picture": picture, "distance": bars[j].distance, "more": more})
    page.write(
        path,
        "learned.html",
        source=places and places.source,
        alerts=alerts,
        found=found,
        origin=scope.origin,
        n_mixtures=len(scope.ensemble.members),
        n_gaps=int(found.gaps.sum()),
        weighted=weights is not None or bool(places and places.weight),
        panels=panels,
        worst=(names[worst[0]], bars[worst[0]].distance),
        colours=(pictures.REAL, pictures.DRAWN),
        pair=_pair(model, found, shown),
        odd=odd,
        targets=summary.targets(scope),
        rules=rules,
        rows_counted="Rows are numbered as in the file." if in_file else "Rows are counted from 0.",
        n_columns=len(own),
        columns=page.grouped(
            {"name": c.name, "kind": _KINDS.get(c.kind, c.kind), "gaps": gaps, "limits": summary.details(c)}
            for c, gaps in zip(own, found.gaps, strict=True)
        ),
        left_out=page.left_out(
            scope.origin.names, names, {weights: "Weights"} if isinstance(weights, str) else {}
        ),
        notes=list(map(voice.spell, model.notes)),
        repeat=voice.repeat(call, "model"),
    )


def _encoded(
    data: Any, schema: Schema, weights: Any, places: RowPlaces | None
) -> Iterator[tuple[Floats, Floats]]:
    """The table once more, as (n, d) rows with their (n,) weights."""
    reading = reading_for(data, schema) if isinstance(data, Table) else None
    for frame, own, batch in batches(data, weights, reading):
        if places and batch is not None:
            places.see(batch)
        yield schema.encode(frame, unseen=-1, warns=False), np.ones(frame.n_rows) if own is None else own


def _pair(model: Any, found: TableReview, among: list[int]) -> pictures.Picture | None:
    if (pair := found.closest_pair(among)) is None:
        return None
    real, columns = found.real[:, pair], [model._columns[j] for j in pair]
    real = real[~np.isnan(real).any(axis=1)][:_MOST_DOTS]
    titles, dates = [c.name for c in columns], [c.dates for c in columns]
    return pictures.scatters(real, found.drawn[: len(real), pair], titles, dates)
