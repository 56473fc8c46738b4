"""The part of a report that says what the model is, and why it won."""

from __future__ import annotations

from typing import Any

from gaussmix.inference.record import FitRecord, SelectionRecord
from gaussmix.report import pictures, wording

_LEADERS = 6


def model_facts(fit: FitRecord) -> dict[str, Any]:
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


def selection_facts(selection: SelectionRecord) -> dict[str, Any]:
    best, criterion, table = selection.best, selection.criterion, selection.table
    scored = [row for row in table if row[criterion] is not None]

    def described(row: dict[str, Any]) -> dict[str, Any]:
        tails = row.get("tails")
        shapes = wording.shapes(row["covariance"], row.get("rank"), len(best._centre), row["k"])
        shapes += "" if not tails else ", heavy tails" if tails == "t" else f", heavy tails (t of {tails:g})"
        behind = row[criterion] - scored[0][criterion]
        return row | {
            "shapes": shapes,
            "score": row[criterion],
            "behind": behind,
            "lead": wording.lead(behind, criterion),
        }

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
