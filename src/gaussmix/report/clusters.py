"""The report of a fit or a selection."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from gaussmix.data import column_names
from gaussmix.engine.batch import Fitted
from gaussmix.errors import InputWarning, Note, warn
from gaussmix.inference.record import FitRecord, SelectionRecord
from gaussmix.inference.reopening import is_of, reopened
from gaussmix.inference.table import ResultTable
from gaussmix.models.display import counted
from gaussmix.plot._style import look
from gaussmix.report import page, pictures, views, wording
from gaussmix.report.profiles import Profiles
from gaussmix.report.review import CLEAR, Review, blamed, review

_LEADERS = 6
# Of the table of coefficients.
_MOST_CLUSTERS, _MOST_RESPONSES = 10, 6
_ROLES = {
    "labels": "Known classes",
    "error_cov": "Measurement errors",
    "intervals": "Ends of intervals",
    "covariates": "Covariates",
    "predictors": "Predictors",
}
# The notes that may overturn the result are repeated at the top, without the remedies that name options.
_ALARMING = ("unsound", "wild_rows", "sentinel", "mostly_noise", "range", "unidentified", "survey_weights")
_UNSETTLED = "The fit stopped before it had settled, so its numbers may still be off."
_OTHER_ROWS = (
    "These are not the rows that were fitted. The sizes, pictures and odd rows describe the rows given here."
)


def write_fit(
    result: FitRecord | SelectionRecord,
    path: page.Path,
    data: Any,
    voice: page.Voice | None = None,
    tables: Iterable[ResultTable] = (),
    **by_row: Any,
) -> None:
    """``by_row`` are ``sample_weight`` and the options that give the rows fields, where the fit did not keep them."""
    fit, voice = result.best if isinstance(result, SelectionRecord) else result, voice or page.Voice()
    page.check_path(path, page.paths_in(data, fit._call))
    model, profiles = fit.model, Profiles(fit.model)
    view = [j for j in profiles.ranked if j not in model._levels][: views.MOST_COLUMNS]
    # Sizes are sums of the weights as they were given.
    with reopened(fit, data, weight_kind="counts", **by_row) as source:
        weights = (source.places and source.places.weight) or by_row.get("sample_weight")
        if weights is None and fit._call:
            weights = fit._call.options.get("sample_weight")
        found, survey = review(model, source, view), source.survey
        n_cells = survey.n_rows * model._d - int(found.gaps.sum())
        odd = page.odd_rows(blamed(model, found), profiles.names, source.places, data, n_cells)
        alerts = [] if is_of(fit, source) else [_OTHER_ROWS]
    for alert in alerts:
        warn(alert, InputWarning)
    alerts = [finding.alert for finding in voice.findings if finding.alert] + alerts
    alerts += [_UNSETTLED] * (not fit.converged)
    alerts += [note.spelt(lambda *_: None) for note in map(Note, fit.notes) if note.code in _ALARMING]
    roles = {name: _ROLES.get(f.option, f.what) for f in source.fields.values() for name in f.columns}
    roles |= {weights: "Weights"} if isinstance(weights, str) else {}
    columns = source.places.columns if source.places else _names_in(data)
    chose = fit._call is not None and fit._call.function == "select"
    any_shape = bool(fit._settings.shape)
    page.write(
        path,
        "clusters.html",
        source=source.places and source.places.source,
        fit=fit,
        survey=survey,
        weighted=not np.isclose(survey.total, survey.n_rows) or weights is not None,
        alerts=alerts,
        colour=lambda c: look(c).colour,
        clear=CLEAR,
        clear_share=found.clear.sum() / survey.total,
        n_gaps=int(found.gaps.sum()),
        clusters=_sizes(fit, profiles, found),
        n_unlisted=fit.k - len(profiles.listed),
        telling=[profiles.names[j] for j in profiles.shown[:3] if profiles.separations[j] > 0.1],
        profiles=profiles.pictures(),
        tables=profiles.tables(),
        n_untabled=model._d - len(profiles.shown),
        views=view and not model._parts.numbers.slopes and views.views(fit, found, view),
        designs={
            option: (views.against(option, model, found, view), _coefficients(option, model))
            for option in reversed(model._parts.designs)
        },
        n_drawn=len(found.drawn),
        rough=[name for field in source.fields.values() for name in field.makes],
        odd=odd,
        model=_model_facts(fit),
        chose=chose,
        findings=voice.findings,
        results=[(own.title, own._cells(), list(map(voice.spell, own.notes))) for own in tables],
        selection=_comparison(result) if isinstance(result, SelectionRecord) and not any_shape else None,
        any_shape=any_shape,
        cuts=result.table if isinstance(result, SelectionRecord) and any_shape else None,
        columns=page.grouped(
            {"name": name, "kind": _kind(model, j), "limits": "", "gaps": found.gaps[j]}
            for j, name in enumerate(profiles.names)
        ),
        n_columns=model._d,
        left_out=page.left_out(columns, profiles.names, roles) if model.names else {},
        notes=list(map(voice.spell, fit.notes)),
        repeat=voice.repeat(fit._call, "selection" if chose else "fit"),
    )


def _names_in(data: Any) -> Any:
    return getattr(data, "columns", ()) if hasattr(data, "__dask_graph__") else column_names(data) or ()


def _sizes(fit: FitRecord, profiles: Profiles, found: Review) -> list[dict[str, Any]]:
    sizes = found.sizes
    return [
        {
            "number": c,
            "label": str(fit.classes[c]) if 0 <= c < len(fit.classes) else None,
            "size": sizes[c],
            "share": sizes[c] / sizes.sum(),
            "bar": sizes[c] / sizes.max(),
            "placed": found.clear[c] / sizes[c] if sizes[c] else None,
            "marks": profiles.marks(c) if c >= 0 else [],
        }
        for c in profiles.listed + [-1] * bool(fit.model.noise_weight)
    ]


def _kind(model: Fitted, j: int) -> str:
    if j in model._levels:
        return f"categories, {counted(len(model._levels[j]), 'level')}"
    return f"numbers, transformed ({model._transforms[j]})" if j in model._transforms else "numbers"


def _coefficients(option: str, model: Fitted) -> list[tuple[str, list[str]]]:
    """Each term, with its value in each cluster."""
    terms, values = list(model.covariate_terms), model.logit
    if option == "predictors":
        responses = map(model._schema.key, model._schema.numeric[:_MOST_RESPONSES])
        terms = [f"{response}: {term}" for response in responses for term in model.predictor_terms]
        values = model.coefficients.reshape(len(model), -1)
    return [(term, list(map(wording.number, values[:_MOST_CLUSTERS, i]))) for i, term in enumerate(terms)]


def _model_facts(fit: FitRecord) -> dict[str, Any]:
    model = fit.model
    return {
        "shapes": wording.shapes(fit.covariance, fit.rank, len(fit._centre), fit.k),
        "has_numbers": bool(len(fit._centre)),
        "tails": [] if model._dof is None else [f"{dof:.3g}" for dof in model.dof],
        "noise": model.noise_weight > 0,
        "transformed": bool(model.transforms),
        "errors": "error_cov" in dict(fit._fields),
        "components": model._parts.joins and len(model),
        "tries": fit._searched[0],
    }


def _comparison(selection: SelectionRecord) -> dict[str, Any]:
    best, criterion, table = selection.best, selection.criterion, selection.table
    scored = [row for row in table if row[criterion] is not None]

    def described(row: dict[str, Any]) -> dict[str, Any]:
        tails = row.get("tails")
        shapes = wording.shapes(row["covariance"], row.get("rank"), len(best._centre), row["k"])
        shapes += "" if not tails else ", heavy tails" if tails == "t" else f", heavy tails (t of {tails:g})"
        behind = row[criterion] - scored[0][criterion]
        lead = wording.lead(behind, criterion)
        return row | {"shapes": shapes, "score": row[criterion], "behind": behind, "lead": lead}

    rival = next((row for row in scored if row["k"] != best.k), None)
    leaders = scored[:_LEADERS] + [row for row in scored[_LEADERS:] if row is rival]
    sizes = sorted({row["k"] for row in table})
    return {
        "criterion": criterion.upper(),
        "meaning": wording.CRITERIA[criterion],
        "n_tried": len(table),
        "n_failed": sum(row[criterion] is None and not row["abandoned"] for row in table),
        "n_abandoned": sum(row["abandoned"] for row in table),
        "sizes": sizes,
        "leaders": list(map(described, leaders)),
        "rival": rival and described(rival),
        "picture": pictures.scores(selection) if len(sizes) > 1 and scored else None,
    }
