"""A model, and what is known about its fit, as text or as one JSON object."""

from dataclasses import replace
from typing import Any

from gaussmix import Fit, Mixture, Selection
from gaussmix.cli.console import print_json, print_table, say_notes
from gaussmix.cli.matching import model_columns

_LEADERS = 5


def print_fit(fit: Fit, selection: Selection | None, as_json: bool) -> None:
    if as_json:
        print_json(
            _as_object(fit.model, fit._record()) | ({"selection": selection.table} if selection else {})
        )
        return
    if selection:
        print(selection.summary(_LEADERS), end="\n\n")
    print(replace(fit, notes=()).summary())


def print_model(model: Mixture, record: dict[str, Any], matrices: bool, as_json: bool) -> None:
    if as_json:
        print_json(_as_object(model, record))
        return
    record = {"k": len(model), **record}
    notes = record.pop("notes", None)
    say_notes(map(str, notes) if isinstance(notes, list) else ())
    print_table(
        [[key, f"{value:.3f}" if isinstance(value, float) else value] for key, value in record.items()]
    )
    print(f"\n{model._table(whole=True)}")
    names = model_columns(model)
    for j in range(len(model) if matrices else 0):
        print(f"\nCovariance of component {j}")
        print_table([["", *names], *([name, *row] for name, row in zip(names, model[j].cov, strict=True))])


def _as_object(model: Mixture, record: dict[str, Any]) -> dict[str, Any]:
    return record | {
        "columns": model_columns(model),
        "k": len(model),
        "weights": model.weights.tolist(),
        "means": model.means.tolist(),
        "covs": model.covs.tolist(),
    }
