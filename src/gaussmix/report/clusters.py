"""The report of a fit or a selection."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from gaussmix.data import column_names
from gaussmix.errors import InputWarning, Note, warn
from gaussmix.inference.contrasts import Contrasts
from gaussmix.inference.record import FitRecord, SelectionRecord
from gaussmix.inference.reopening import is_of, reopened
from gaussmix.inference.review import CLEAR, Review, blamed, review
from gaussmix.inference.table import ResultTable
from gaussmix.plot._style import look
from gaussmix.report import designs, page, pictures, views, wording
from gaussmix.report.choice import model_facts, selection_facts

_MOST_CLUSTERS, _MOST_COLUMNS, _MOST_LEVELS, _MOST_PLOTTED = 60, 20, 6, 24
_CLUSTERS_A_TABLE = 6
# In overall standard deviations: what is worth a mention, and what is worth a "very".
_NOTABLE, _MARKED = 0.4, 1.2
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
    contrasts = Contrasts(fit.model)
    numeric = set(contrasts.numeric)
    view = [j for j in contrasts.telling() if j in numeric][: views.MOST_COLUMNS]
    has_lines = bool(fit.model._parts.numbers.slopes)
    # Sizes are sums of the weights as they were given.
    with reopened(fit, data, weight_kind="counts", **by_row) as source:
        weights = (source.places and source.places.weight) or by_row.get("sample_weight")
        if weights is None and fit._call:
            weights = fit._call.options.get("sample_weight")
        found, survey = review(fit.model, source, view), source.survey
        told = _Clusters(fit, contrasts, found)
        n_cells = survey.n_rows * fit.model._d - int(found.gaps.sum())
        odd = page.odd_rows(blamed(fit.model, found), told.names, source.places, data, n_cells)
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
        clear=CLEAR,
        clear_share=found.clear.sum() / survey.total,
        n_gaps=int(found.gaps.sum()),
        clusters=told.rows(),
        n_unlisted=fit.k - len(told.listed),
        telling=[told.names[j] for j in told.telling[:3] if contrasts.separations[j] > 0.1],
        profiles=told.profiles(),
        tables=told.tables(),
        n_untabled=fit.model._d - len(told.telling),
        views=view and not has_lines and views.views(fit, found, view),
        designs=designs.sections(fit.model, found, view),
        n_drawn=len(found.drawn),
        rough=[name for field in source.fields.values() for name in field.makes],
        odd=odd,
        model=model_facts(fit),
        chose=chose,
        findings=voice.findings,
        results=[(own.title, own._cells(), list(map(voice.spell, own.notes))) for own in tables],
        selection=selection_facts(result) if isinstance(result, SelectionRecord) and not any_shape else None,
        any_shape=any_shape,
        cuts=result.table if isinstance(result, SelectionRecord) and any_shape else None,
        columns=page.grouped(told.columns()),
        n_columns=fit.model._d,
        left_out=page.left_out(columns, told.names, roles) if fit.model.names else {},
        notes=list(map(voice.spell, fit.notes)),
        repeat=voice.repeat(fit._call, "selection" if chose else "fit"),
    )


def _names_in(data: Any) -> Any:
    return getattr(data, "columns", ()) if hasattr(data, "__dask_graph__") else column_names(data) or ()


class _Clusters:
    """The parts of the page that describe the clusters."""

    def __init__(self, fit: FitRecord, contrasts: Contrasts, found: Review) -> None:
        self._fit, self._contrasts, self._found, model = fit, contrasts, found, fit.model
        self.names = list(model.names or (f"column {j}" for j in range(model._d)))
        self.listed = sorted(np.argsort(-model._parts.profile[0], kind="stable")[:_MOST_CLUSTERS].tolist())
        self.telling = contrasts.telling()[:_MOST_COLUMNS]
        self._levels = model._levels
        self._means, self._sds = contrasts.in_units

    def _label(self, f: int) -> str:
        column, level = self._contrasts.traits[f]
        return self.names[column] + ("" if level is None else f" = {self._levels[column][level]}")

    def _value(self, c: int, f: int) -> str:
        if self._contrasts.traits[f].level is not None:
            return wording.percent(self._means[c, f])
        return self._number(self._means[c, f], f)

    def _number(self, x: float, f: int) -> str:
        """A column has the same places in every cluster: enough, within reason, for the tightest."""
        overall, tightest = self._sds[-1, f], self._sds[:, f].min()
        return wording.number(x, min(overall, max(10 * tightest, overall / 10)), 3)

    def _mark(self, c: int, f: int) -> dict[str, str]:
        shift, is_level = self._contrasts.shifts[c, f], self._contrasts.traits[f].level is not None
        word = ("very " if abs(shift) > _MARKED else "") + ("high" if shift > 0 else "low")
        word = ("mostly" if self._means[c, f] > 0.5 else "more often") if is_level else word
        return {"word": word, "name": self._label(f), "value": self._value(c, f)}

    def rows(self) -> list[dict[str, Any]]:
        sizes, classes = self._found.sizes, self._fit.classes
        return [
            {
                "number": c,
                "label": str(classes[c]) if 0 <= c < len(classes) else None,
                "colour": look(c).colour,
                "size": sizes[c],
                "share": sizes[c] / sizes.sum(),
                "bar": sizes[c] / sizes.max(),
                "placed": self._found.clear[c] / sizes[c] if sizes[c] else None,
                "marks": [self._mark(c, f) for f in self._contrasts.marks(c, _NOTABLE, 3)] if c >= 0 else [],
            }
            for c in self.listed + [-1] * bool(self._fit.model.noise_weight)
        ]

    def _traits(self) -> list[int]:
        """Those of the telling columns, with the commonest of many levels."""
        by_column: dict[int, list[int]] = {j: [] for j in self.telling}
        for f, trait in enumerate(self._contrasts.traits):
            by_column.get(trait.column, []).append(f)
        commonest = (
            sorted(own, key=lambda f: -self._means[-1, f])[:_MOST_LEVELS] for own in by_column.values()
        )
        return [f for own in commonest for f in sorted(own)]

    def profiles(self) -> dict[str, pictures.Picture]:
        contrasts, traits, drawn = self._contrasts, self._traits(), {}
        if self._fit.k > 1 and (own := [f for f in traits if contrasts.traits[f].level is None]):
            part = np.ix_(self.listed, own)
            labels = list(map(self._label, own))
            drawn["numbers"] = pictures.profile(
                labels, self.listed, contrasts.shifts[part], contrasts.spreads[part]
            )
        if own := [f for f in traits if contrasts.traits[f].level is not None][:_MOST_PLOTTED]:
            labels = list(map(self._label, own))
            drawn["levels"] = pictures.profile(labels, self.listed, self._means[np.ix_(self.listed, own)])
        return drawn

    def tables(self) -> list[dict[str, Any]]:
        """Averages, for a few clusters at a time. None stands for all clusters together."""

        def entry(c: int | None, f: int) -> dict[str, Any]:
            is_number, line = self._contrasts.traits[f].level is None, -1 if c is None else c
            shift = 0 if c is None else self._contrasts.shifts[c, f]
            return {
                "value": self._value(line, f),
                "spread": self._number(self._sds[line, f], f) if is_number else None,
                "tint": "high" if shift >= _NOTABLE else "low" if shift <= -_NOTABLE else "",
            }

        heads, traits = [*self.listed, None] if self._fit.k > 1 else [None], self._traits()
        size = -(-len(heads) // -(-len(heads) // _CLUSTERS_A_TABLE))
        return [
            {
                "heads": [(c, None if c is None else look(c).colour) for c in some],
                "lines": [(self._label(f), [entry(c, f) for c in some]) for f in traits],
            }
            for some in (heads[start : start + size] for start in range(0, len(heads), size))
        ]

    def columns(self) -> list[dict[str, Any]]:
        transforms = self._fit.model._transforms

        def kind(j: int) -> str:
            if j in self._levels:
                return f"categories, {wording.counted(len(self._levels[j]), 'level')}"
            return f"numbers, transformed ({transforms[j]})" if j in transforms else "numbers"

        return [
            {"name": name, "kind": kind(j), "limits": "", "gaps": self._found.gaps[j]}
            for j, name in enumerate(self.names)
        ]
