"""The table of a selection that journals ask for: one family, with every k in order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from gaussmix.calls import Variable
from gaussmix.fitting.selection.ratio_test import likelihood_ratio_test
from gaussmix.inference.record import FitRecord
from gaussmix.inference.table import ResultTable

Row = dict[str, Any]
_MODEL = "covariance", "rank", "tails"


def enumeration(
    best: FitRecord,
    table: list[Row],
    data: Any,
    resamples: int | None,
    keywords: Row,
    select: Callable[..., Any],
) -> ResultTable:
    model = {key: table[0][key] for key in _MODEL if key in table[0]}
    rows = [row for row in table if all(row[key] == value for key, value in model.items())]
    sizes, p_values = sorted(row["k"] for row in rows), {}
    if data is not None:
        options = _options(best, keywords | model)
        if any(row["abandoned"] for row in rows):
            rows = select(data, sizes, **options).table
        tested = [k for k in sizes if k > 1 and resamples is not None]
        p_values = {
            k: likelihood_ratio_test(data, k - 1, resamples=resamples or 0, **options).p_value for k in tested
        }
    elif resamples is not None:
        raise ValueError("The test needs the rows. Pass the data that was fitted.")
    notes = ["p_value is the bootstrap test of k against k − 1."] * bool(p_values)
    if any(row["abandoned"] for row in rows):
        notes.append("An abandoned row has the scores of a short run. Pass the data to finish it.")
    family = "latent classes" if not len(best._centre) else f"{best.covariance} covariances"
    return ResultTable(_in_order(rows, p_values), f"Enumeration, with {family}", notes)


def _options(best: FitRecord, keywords: Row) -> Row:
    """Those of the selection, with ``keywords`` in the place of what it could not keep."""
    options = (best._call.options if best._call else {}) | keywords
    if lost := [name for name, value in options.items() if isinstance(value, Variable)]:
        raise ValueError(f"The selection keeps no copy of {lost[0]}. Pass it again, as {lost[0]}=.")
    return {name: value for name, value in options.items() if name not in ("k", "criterion")}


def _in_order(rows: Sequence[Row], p_values: dict[int, float]) -> list[Row]:
    return [
        {key: row[key] for key in ("k", "loglik", "n_parameters", "aic", "bic", "sabic")}
        | {"caic": None if row["bic"] is None else row["bic"] + row["n_parameters"]}
        | {"entropy": row["relative_entropy"], "smallest_class": row["smallest_class"]}
        | {"p_value": p_values.get(row["k"]), "remark": remark(row) or None}
        for row in sorted(rows, key=lambda row: row["k"])
    ]


def remark(row: Row) -> str:
    state = "abandoned" if row["abandoned"] else "" if row["converged"] or row["reason"] else "not converged"
    return ": ".join(filter(None, (state, row["reason"])))
