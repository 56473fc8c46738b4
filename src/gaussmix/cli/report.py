"""A model, and what is known about its fit, as text or as one JSON object."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from gaussmix import Fit, ResultTable, Selection
from gaussmix.cli.columns import columns_of, is_learned
from gaussmix.cli.console import print_json, print_table, say_notes
from gaussmix.inference.record import Finding

_LEADERS = 5


def print_fit(
    fit: Fit,
    selection: Selection | None,
    as_json: bool,
    findings: Iterable[Finding],
    tables: dict[str, ResultTable],
) -> None:
    if as_json:
        more = ({"selection": selection.table} if selection else {}) | tables
        print_json(_as_object(fit.model, fit._record()) | more | {own.key: own.value for own in findings})
        return
    fit = replace(fit, notes=())  # they have gone to standard error
    if selection:
        print(replace(selection, best=fit).summary(_LEADERS), end="\n\n")
    print(fit.summary(), *(own.text for own in findings), *tables.values(), sep="\n\n")


def print_model(model: Any, record: dict[str, Any], matrices: bool, as_json: bool) -> None:
    if is_learned(model):
        if matrices:
            raise ValueError("A learned model has no clusters. Leave --covariances out.")
        print_learned(model, as_json)
        return
    if as_json:
        print_json(_as_object(model, record))
        return
    record = {"k": model.n_clusters, **record}
    notes = record.pop("notes", None)
    say_notes(map(str, notes) if isinstance(notes, list) else ())
    print_table(
        [[key, f"{value:.3f}" if isinstance(value, float) else value] for key, value in record.items()]
    )
    print(f"\n{model._table(whole=True)}")
    names = [column.name for column in columns_of(model) if not column.levels]
    for j in range(len(model) if matrices and names else 0):
        print(f"\nCovariance of component {j}")
        print_table([["", *names], *([name, *row] for name, row in zip(names, model.covs[j], strict=True))])


def print_learned(model: Any, as_json: bool) -> None:
    say_notes(model.notes)
    if as_json:
        facts = {"columns": model.names, "kinds": model.kinds, "levels": model.levels, "n_rows": model.n_rows}
        print_json(facts | {"notes": model.notes})
    else:
        print(with_notes(model, ()).summary())


def with_notes(model: Any, notes: Iterable[str]) -> Any:
    """A learned model with other notes."""
    scope = model._scope
    return type(model)(scope._replace(origin=scope.origin._replace(notes=tuple(notes))))


def _as_object(model: Any, record: dict[str, Any]) -> dict[str, Any]:
    columns = columns_of(model)
    described = record | {
        "columns": [column.name for column in columns],
        "k": model.n_clusters,
        "weights": model.weights.tolist(),
        "means": model.means.tolist(),
    }
    if model._parts.joins:
        described["clusters"] = model.clusters.tolist()
    if "covariates" in model._parts.designs:
        described |= {"covariate_terms": model.covariate_terms, "logit": model.logit.tolist()}
    if "predictors" in model._parts.designs:
        described |= {"predictor_terms": model.predictor_terms, "coefficients": model.coefficients.tolist()}
    if model.rank:
        described |= {"loadings": model.loadings.tolist(), "noise_variances": model.noise_variances.tolist()}
    else:
        described["covs"] = model.covs.tolist()
    if model._parts.is_robust:
        box = None if model.noise_box is None else model.noise_box.tolist()
        described |= {} if model.rank else {"scales": model.scales.tolist()}
        described |= {"dof": model.dof.tolist(), "noise_weight": model.noise_weight, "noise_box": box}
    if not model._parts.is_mixed:
        return described

    def by_name(values: dict[Any, Any], spelt: Callable[[Any], Any]) -> dict[str, Any]:
        return {key if model.names else columns[key].name: spelt(value) for key, value in values.items()}

    return described | {
        "numeric": [column.name for column in columns if not column.levels],
        "levels": by_name(model.levels, list),
        "probabilities": by_name(model.probabilities, lambda table: table.tolist()),
        "transforms": by_name(model.transforms, str),
    }
