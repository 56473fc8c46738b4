"""The plain records of a fit and a selection. The public classes add the methods that need the rows again."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

from gaussmix._types import Floats
from gaussmix.calls import Call
from gaussmix.engine.batch import Fitted
from gaussmix.engine.rules.steady import Steadying
from gaussmix.errors import printable
from gaussmix.models.display import counted
from gaussmix.search.settings import Settings
from gaussmix.stats import criteria

# The criterion of a selection among clusters of any shape.
VALLEYS = "valleys"

_SPREAD = "Each ± is the standard deviation of a component's rows, not a standard error."


@dataclass(frozen=True, eq=False, repr=False)
class FitRecord:
    """:class:`gaussmix.Fit` describes the public fields."""

    model: Fitted
    covariance: str
    n_rows: int
    n_missing: int
    loglik: float
    n_parameters: int
    n_iter: int
    converged: bool
    history: Floats
    notes: tuple[str, ...]
    _total: float
    _centre: Floats
    _log_certainty: float
    _settings: Settings
    _steadying: Steadying | None = None
    _searched: tuple[int, int] = (0, 0)
    classes: tuple[Any, ...] = ()
    # Each option that gave the rows a field, with its value if that named columns.
    _fields: tuple[tuple[str, Any], ...] = ()
    _call: Call | None = None
    weight_kind: str = "counts"

    def __post_init__(self) -> None:
        self.history.flags.writeable = False

    @property
    def k(self) -> int:
        """The number of clusters. Each is one component, except under ``shape="any"``."""
        return self.model.n_clusters

    @property
    def rank(self) -> int | None:
        """The number of factors, if the covariances are L Lᵀ + a diagonal. ``covariance`` is then the diagonal's."""
        return self.model.rank

    @property
    def effective_rows(self) -> float:
        """The n of the criteria: the rows, the sum of their counts, or (Σw)² / Σw² for sampling weights."""
        return self._total

    @property
    def _criteria(self) -> dict[str, float]:
        return criteria(self.loglik, self._log_certainty, self.n_parameters, self._total)

    @property
    def bic(self) -> float:
        """n_parameters × log n − 2 × loglik, where n is ``effective_rows``. Lower is better."""
        return self._criteria["bic"]

    @property
    def aic(self) -> float:
        """2 × n_parameters − 2 × loglik. Lower is better."""
        return self._criteria["aic"]

    @property
    def icl(self) -> float:
        """BIC plus a penalty for each row whose component is in doubt. Lower is better."""
        return self._criteria["icl"]

    @property
    def sabic(self) -> float:
        """The sample-adjusted BIC, which has (n + 2) / 24 in place of n. Lower is better."""
        return self._criteria["sabic"]

    def _require_parameters(self) -> None:
        if self.model._parts.joins:
            raise ValueError(
                "These clusters have several components each, whose parameters mean nothing one by one. "
                "Use stability for the clusters, or relate for their columns' means."
            )

    def _has_note(self, code: str) -> bool:
        return any(getattr(note, "code", None) == code for note in self.notes)

    def _record(self) -> dict[str, Any]:
        """All but the model and the history, as plain values that JSON can hold."""
        names = "k covariance n_rows n_missing loglik bic aic icl n_parameters n_iter converged".split()  # noqa: SIM905
        names += ["classes"] * bool(self.classes)
        names += ["weight_kind", "effective_rows"] * (self.weight_kind == "sampling")
        names += ["rank"] * bool(self.rank)
        return {name: getattr(self, name) for name in names} | {"notes": list(self.notes)}

    @property
    def _intervals(self) -> dict[str, Any]:
        """The fit's ``intervals``, if any, as a keyword for the model's verbs."""
        return {option: asked for option, asked in self._fields if option == "intervals"}

    def summary(self) -> str:
        """The fit as text: its size, criteria and components."""
        return self._text(whole=True)

    def __repr__(self) -> str:
        return self._text(whole=False)

    def _text(self, *, whole: bool) -> str:
        gaps = f" with {counted(self.n_missing, 'missing cell')}" if self.n_missing else ""
        if self.weight_kind == "sampling":
            gaps += f", which sampling weights make worth {self._total:,.1f}"
        runs, steps = self._searched
        kind = f"{self.covariance} covariance" if len(self._centre) else "latent classes"
        kind = f"rank {self.rank} plus {kind}" if self.rank else kind
        size = counted(len(self.model), "component")
        size = f"{counted(self.k, 'cluster')} of {size}" if self.model._parts.joins else size
        search = f" from the best of {runs:,} tries ({steps:,} steps of search)" if runs > 1 else ""
        lines = [
            f"Fit of {size} ({kind}) to {counted(self.n_rows, 'row')}{gaps}",
            f"{'Converged' if self.converged else 'Not converged'} after {counted(self.n_iter, 'step')}{search}, "
            f"with {counted(self.n_parameters, 'parameter')}",
            f"log-likelihood {self.loglik:.3f}   BIC {self.bic:.3f}   AIC {self.aic:.3f}   ICL {self.icl:.3f}",
            "",
            self.model._table(whole=whole),
            *[_SPREAD]
            * bool(len(self._centre) and self.model._dof is None and not self.model._parts.numbers.slopes),
        ]
        return "\n".join(lines + [""] * bool(self.notes) + [printable(note) for note in self.notes])


@dataclass(frozen=True, eq=False, repr=False)
class SelectionRecord:
    """:class:`gaussmix.Selection` describes the fields."""

    best: FitRecord
    table: list[dict[str, Any]]
    criterion: str


def listed_options(row: dict[str, Any]) -> list[str]:
    """The options that a row of the table names. They follow its reason."""
    return list(row)[list(row).index("reason") + 1 :]


def spelt(value: str | float | None) -> str:
    return "none" if value is None else value if isinstance(value, str) else f"{value:g}"


class Finding(NamedTuple):
    """A further analysis of a fit: its key and value in JSON, its text, and what of it may overturn the fit."""

    key: str
    value: Any
    text: str
    alert: str | None = None
