"""``gaussmix show``: a model, and what is known about its fit, as text or as one JSON object."""

from collections.abc import Callable, Iterable
from typing import Any

from gaussmix.cli.columns import columns_of, is_learned, names_of
from gaussmix.cli.console import print_json, print_table, say_notes
from gaussmix.cli.flags import Flags
from gaussmix.models import model_file
from gaussmix.models.mixture import as_mixture


def main(flags: Flags) -> None:
    saved, record = model_file.read(flags.model_path)
    model: Any = as_mixture(saved)
    if is_learned(model) and flags.covariances:
        raise ValueError("A learned model has no clusters. Leave --covariances out.")
    if is_learned(model):
        print_learned(model, flags.as_json)
    elif flags.as_json:
        print_json(as_object(model, record or {}))
    else:
        _print_mixture(model, {"k": model.n_clusters} | (record or {}), flags.covariances)


def _print_mixture(model: Any, record: dict[str, Any], matrices: bool) -> None:
    notes = record.pop("notes", None)
    say_notes(map(str, notes) if isinstance(notes, list) else ())
    print_table([[key, f"{own:.3f}" if isinstance(own, float) else own] for key, own in record.items()])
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


def as_object(model: Any, record: dict[str, Any]) -> dict[str, Any]:
    columns = columns_of(model)
    described = record | {
        "columns": names_of(columns),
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
