"""From what the first two releases pickled, which was their objects' attributes, to today's records.

Nothing here calls a method of a pickled part, so it does not matter whether today's code still has that class.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from gaussmix._stored import KINDS, VERSION, Record, class_of, field_names, kind_of, restore

_RENAMED = {"MixedConditional": "Conditional", "RobustConditional": "Conditional"}


class _Gone:
    """Keeps the attributes of an object whose class is gone. A named tuple becomes a plain one."""

    DIAGONAL = TIED = FULL = None

    def __new__(cls, *fields: Any) -> Any:
        return fields if fields else object.__new__(cls)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state[1] if isinstance(state, tuple) else state)


def stand_in(name: str) -> Any:
    kind = _RENAMED.get(name, name)
    return class_of(kind) if kind in KINDS else _Gone


def converted(blank: Any, state: Record) -> Record:
    """The attributes of today's object, for a blank one that an unpickler has made."""
    cls, kind = type(blank), kind_of(type(blank))
    record = _CONVERTERS.get(kind, dict)(state)
    if not hasattr(cls, "_from_state"):
        record = {name: record[name] for name in field_names(cls) if name in record}
    return dict(vars(restore(cls, VERSION, record)))


def _note(state: Record) -> Record:
    text, remedies, values = state["_parts"]
    return {"text": text, "remedies": remedies, "values": values, "code": state["code"]}


def _settings(state: Record) -> Record:
    return {"choose": "likelihood"} | state


def _selection(state: Record) -> Record:
    later = dict.fromkeys(("sabic", "relative_entropy", "smallest_class"))
    table = []
    for place, row in enumerate(state["table"]):
        # Only the winner was sure to be finished. The options that were compared follow the reason.
        keys = list(row)
        before = {key: row[key] for key in keys[: keys.index("reason")]}
        table.append(before | (later | before) | {"abandoned": place > 0 and row["loglik"] is not None} | row)
    return state | {"table": table}


def _groups(state: Record) -> Record:
    batches, survey = [], state["_survey"]
    for covariance, n_parameters, groups, found in state["_candidates"]:
        estimate, loglik, _, log_certainty, flaw, converged, _, history, steadying, collapse, stand_ins = (
            found
        )
        ending = loglik, log_certainty, converged, history, flaw, collapse, stand_ins, steadying
        batches.append((covariance, n_parameters, groups, *estimate[:4], *ending))
    sizes = survey.n_rows[:, 0], survey.n_missing[:, 0], survey.total[:, 0], survey.mean[:, 0]
    record = {name: state[f"_{name}"] for name in ("layout", "columns", "keys", "reasons", "settings")}
    return record | {"notes": state["notes"], "sizes": sizes, "batches": batches, "fits": {}}


def _gaussians(kind: str) -> Callable[[Record], Record]:
    def record(state: Record) -> Record:
        if "_spread" not in state:
            return {key: value for key, value in state.items() if key != "roots"}
        weights, means, spread = state["_weights"], state["_means"], state["_spread"]
        logs, factors = state["_components"].log_weights[0], spread.factors
        if (covs := vars(spread).get("covs")) is None:
            inverse = np.linalg.inv(factors) if factors.ndim == 3 else 1 / factors
            covs = inverse.mT @ inverse if factors.ndim == 3 else inverse**2
        return {
            "version": 1,
            "kind": kind,
            "names": state["_names"],
            "weights": weights,
            "log_weights": [None if log == -math.inf else log for log in logs.tolist()],
            "structure": "diag" if factors.ndim == 2 else "full" if len(factors) == len(means) else "tied",
            "means": means,
            "covs": covs,
            "precisions": spread._known.get("precisions"),
            "precision_factors": factors,
        }

    return record


def _conditional(state: Record) -> Record:
    return {"model": state["_model"], "given": state["_given"]}


def _posteriors(state: Record) -> Record:
    prior = state["_make"].__self__
    return {"logs": state["_logs"], "means": state["means"], "factors": state["_factors"], "prior": prior}


def _table_conditional(state: Record) -> Record:
    """It held the parts of its model, which become a model file's fields."""
    (ensemble, origin, given, known, _), free = state["_given"], state["_free"][2]
    names, members = [column.name for column in ensemble.columns], ensemble.members
    upper = np.triu_indices(members[0].means.shape[1])
    of_column = (
        "name kind dtype zone pandas_type ordered categories dates levels shares step origin low high spikes "
        "centre spread layout"
    )

    def own(part: Any, keys: str) -> Record:
        found = {key: vars(part)[key] for key in keys.split() if key in vars(part)}
        unset = (None, (), math.inf, -math.inf)
        return {key: x for key, x in found.items() if isinstance(x, np.ndarray) or x not in unset}

    fields = own(ensemble, "widths reserve weights draw_weights column_weights") | {
        "version": 2,
        "kind": "table",
        # The given columns' own order is kept beside the model.
        "names": [names[j] for j in (*sorted(given), *free)],
        "given": {name: x for name, x in zip(names, known.tolist(), strict=True) if not math.isnan(x)},
        "table": dict(zip(("names", "container", "n_rows", "n_used", "notes"), origin, strict=True)),
        "columns": [own(column, of_column) for column in ensemble.columns],
        "order": list(members[0].view.order),
        "views": {m.view.name: [own(part, "x z classes points") for part in m.view.maps] for m in members},
        "members": [
            own(member, "weights means")
            | {"view": member.view.name, "factors": member.factors[:, *upper]}
            | {"shares": list(member.shares.values())}
            for member in members
        ],
    }
    return {"model": class_of("TableModel")._from_state(fields), "given": [names[j] for j in given]}


def _stream(state: Record) -> Record:
    def learner(old: Any) -> Record | None:
        if old is None:
            return None
        (rule, _, _, fewest), guide, recent, whole, rows = old
        # A steadied rule stood in for columns that have no variance of their own.
        plain, blur = (rule.plain, rule.steadying[0]) if "steadying" in vars(rule) else (rule, None)
        return {
            "floor": plain.regulariser[1],
            "stand_ins": blur,
            "fewest": fewest,
            "rows": rows,
            "recent": tuple(recent[:3]),
            "whole": tuple(whole[:3]),
            "guide": tuple(guide[:4]),
            "memory": guide[7],
        }

    def seen(old: Any) -> Record | None:
        if old is None:
            return None
        names, observed, n_rows, held, learnt, *later = old
        before_shock, heir = later or (None, None)
        return {
            "names": names,
            "observed": observed,
            "n_rows": n_rows,
            "held": [part if isinstance(part, tuple) else (part.values, part.weights) for part in held],
            "learner": learner(learnt),
            "before_shock": before_shock,
            "heir": seen(heir),
        }

    names = "k", "covariance", "forgetting", "init", "columns", "settings", "rng"
    searched, provisional = state["_provisional"] or (0, None)
    return {name: state[f"_{name}"] for name in names} | {
        "seen": seen(state["_seen"]),
        "provisional": provisional and (searched, learner(provisional)),
    }


_CONVERTERS: dict[str, Callable[[Record], Record]] = {
    "Note": _note,
    "Settings": _settings,
    "Selection": _selection,
    "GroupFits": _groups,
    "Gaussian": _gaussians("gaussian"),
    "Mixture": _gaussians("mixture"),
    "Conditional": _conditional,
    "Posteriors": _posteriors,
    "TableConditional": _table_conditional,
    "Stream": _stream,
}
