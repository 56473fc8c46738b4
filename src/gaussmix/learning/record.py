"""A learned model as a record of plain values and arrays, and back, with every field checked."""

from dataclasses import asdict, replace
from typing import Any, cast

import numpy as np

from gaussmix._stored.tables import of_version_2
from gaussmix._types import Floats
from gaussmix.data import Column, checked_names
from gaussmix.data.frames import CONTAINERS
from gaussmix.learning.calibration import Calibration
from gaussmix.learning.drawing import Chain
from gaussmix.learning.ensemble import Ensemble
from gaussmix.learning.members.member import Member
from gaussmix.learning.members.scales import Scale
from gaussmix.learning.members.views import Coding, View
from gaussmix.learning.rules import TableRules
from gaussmix.learning.sampling import Origin
from gaussmix.learning.scope import Scope
from gaussmix.learning.terms import KINDS, Term
from gaussmix.learning.tuned import FIGURES, Network, Tuned, TunedMember
from gaussmix.models.model_file import Fields, numbers, only

_KEYS = (
    "names",
    "given",
    "table",
    "columns",
    "order",
    "widths",
    "reserve",
    "weights",
    "draw_weights",
    "column_weights",
    "views",
    "members",
    "calibration",
    "halves",
    "n_distinct",
    "rules",
    "chain",
    "tuned",
)
_TUNED_KEYS = ("column", "share", "width", "importance", "figures", "is_target")
# A factor's entries are rounded to this many of their standard errors at most, which adds 1% to their variance.
_ROUNDING, _MOST_ROUNDING = 0.5, 1 / 32


def of_scope(scope: Scope) -> Fields:
    scope = scope.trimmed()
    ensemble = scope.ensemble
    views = {member.view.name: member.view for member in (*ensemble.members, *ensemble.halves)}
    calibration = ensemble.calibration._asdict()
    return {
        "version": 3,
        "kind": "table",
        "names": [column.name for column in scope.columns],
        "given": {c.name: x for c, x in zip(ensemble.columns, scope.known.tolist(), strict=True) if x == x},
        "table": scope.origin._asdict(),
        "columns": [column.record() for column in ensemble.columns],
        "order": list(ensemble.members[0].view.order),
        "widths": calibration.pop("widths"),
        "calibration": calibration,
        "n_distinct": ensemble.n_rows,
        "reserve": ensemble.reserve,
        "weights": ensemble.weights,
        "draw_weights": ensemble.draw_weights,
        "column_weights": ensemble.column_weights,
        "views": {name: [asdict(own) for own in view.maps] for name, view in views.items()},
        "members": [_of_member(member) for member in ensemble.members],
        "halves": [_of_member(member) for member in ensemble.halves],
        "tuned": [_of_tuned(own) for own in ensemble.tuned],
        "rules": scope.chain.rules.record(),
        "chain": scope.chain.record(),
    }


def rounded(ensemble: Ensemble) -> Ensemble:
    """With no more digits than its rows can tell, so that its file is small and gives the same answers."""

    def single(part: Floats) -> Floats:
        return part.astype(np.float32).astype(float)

    def coarse(member: Member) -> Member:
        sds = np.linalg.norm(member.covariances.roots, axis=2)[:, :, None]
        errors = np.minimum(_ROUNDING / np.sqrt(member.weights * ensemble.n_rows), _MOST_ROUNDING)
        steps = 2 ** np.floor(np.log2(errors[:, None, None] / sds)) / np.where(np.eye(sds.shape[1]), 16, 1)
        factors = single(np.round(member.factors / steps) * steps + 0.0)
        shares = {j: single(_coarse_shares(own)) for j, own in member.shares.items()}
        return Member(member.view, member.weights, single(member.means), factors, shares)

    members, halves = (list(map(coarse, own)) for own in (ensemble.members, ensemble.halves))
    return replace(ensemble, members=members, halves=halves)


def _coarse_shares(shares: Floats) -> Floats:
    """To eight bits. The largest of each row makes up the difference."""
    fractions, exponents = np.frexp(shares)
    coarse: Floats = np.ldexp(np.round(fractions * 256) / 256, exponents)
    coarse[np.arange(len(coarse)), coarse.argmax(axis=1)] += 1 - coarse.sum(axis=1)
    return coarse


def _of_member(member: Member) -> Fields:
    return {
        "view": member.view.name,
        "weights": member.weights,
        "means": member.means,
        "factors": member.factors[:, *np.triu_indices(member.means.shape[1])],
        "shares": np.hstack([np.empty((len(member.weights), 0)), *member.shares.values()]),
    }


def _of_tuned(tuned: Tuned) -> Fields:
    return {key: getattr(tuned, key) for key in _TUNED_KEYS} | {
        "terms": [term._asdict() for term in tuned.network.terms],
        "members": [
            {
                "parameters": own.parameters.astype(float),
                "weight": own.weight,
                "scale": own.scale and asdict(own.scale),
            }
            for own in tuned.members
        ],
    }


def _require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} is not as `save` wrote it. Undo any edit.")


def _shares(fields: Fields, key: str, shape: tuple[int, ...], least: float = 0.0) -> Floats:
    found = numbers(fields, key, shape)
    _require((found >= least).all() and np.allclose(found.sum(axis=-1), 1), key)
    return found


def scope_of(fields: Fields) -> Scope:
    only(fields, _KEYS)
    try:
        return _scope(fields)
    except (KeyError, TypeError, AttributeError, IndexError, ArithmeticError) as error:
        raise ValueError(f"A field is absent or of the wrong type ({error!r:.100}). Undo any edit.") from None


def _scope(fields: Fields) -> Scope:
    fields = of_version_2(fields) if fields["version"] == 2 else fields
    columns = list(map(Column.from_record, fields["columns"]))
    names = list(checked_names([column.name for column in columns], len(columns)) or ())
    order = fields["order"]
    of_levels = [bool(columns[j].levels) for j in order]
    _require(
        sorted(order) == list(range(len(columns))) and of_levels == sorted(of_levels, reverse=True), "order"
    )
    views = {
        name: View(name, columns, [_map(*pair) for pair in zip(maps, columns, strict=True)], order)
        for name, maps in fields["views"].items()
    }
    members = [_member(own, views[own["view"]]) for own in fields["members"]]
    _require(0 < fields["reserve"] < 1, "reserve")
    weights, in_draws = (_shares(fields, key, (len(members),)) for key in ("weights", "draw_weights"))
    by_column = _shares(fields, "column_weights", (len(columns), len(members)))
    halves = [_member(own, views[own["view"]]) for own in fields.get("halves", ())]
    n_rows = fields.get("n_distinct", 0)
    _require(type(n_rows) is int and n_rows >= 0, "n_distinct")
    origin = Origin(**fields["table"])
    origin = origin._replace(names=tuple(map(str, origin.names)), notes=tuple(map(str, origin.notes)))
    _require(
        origin.container in (*CONTAINERS, "records") and type(origin.n_rows) is type(origin.n_used) is int,
        "table",
    )
    shown, given = fields["names"], fields["given"]
    _require(shown and len({*shown, *given} & set(names)) == len(shown) + len(given), "names")
    known = np.array([given.get(name, np.nan) for name in names], float)
    for column, x in zip(columns, known, strict=True):
        _require(
            np.isnan(x) or (x in range(len(column.levels)) if column.levels else np.isfinite(x)), "given"
        )
    calibration, reserve = _calibration(fields, len(columns)), fields["reserve"]
    tuned = [_tuned(own, columns) for own in fields.get("tuned", ())]
    ensemble = Ensemble(
        columns, members, weights, in_draws, by_column, calibration, reserve, halves, n_rows, tuned
    )
    chain = Chain.from_record(
        TableRules.from_record(columns, fields.get("rules", [])), fields.get("chain", [])
    )
    return Scope(ensemble, origin, [names.index(name) for name in shown], known, chain)


def _tuned(fields: Fields, columns: list[Column]) -> Tuned:
    places, terms, scales = range(len(columns)), [], dict[bytes, Scale]()
    for own in fields["terms"]:
        knots = numbers(own, "knots")
        sizes = [float(numbers(own, key, ())) for key in ("period", "unit", "scale")]
        heights = numbers(own, "heights", knots.shape if own["kind"] == "line" else (0,))
        rises = knots.ndim == 1 and len(knots) > (own["kind"] != "codes") and (np.diff(knots) > 0).all()
        _require(rises and own["kind"] in KINDS and own["column"] in places, "A tuned term")
        terms.append(Term(int(own["column"]), own["kind"], knots, heights, *sizes))
    column = columns[j := places.index(fields["column"])]
    network, members = Network(terms, len(column.levels)), []
    for own in fields["members"]:
        # Members on one scale share it.
        scale = None if column.levels else cast(Scale, _map(own["scale"], column))
        scale = scale and scales.setdefault(np.r_[scale.x, scale.z].tobytes(), scale)
        parameters = numbers(own, "parameters", (network.ends[-1],))
        _require(own["weight"] > 0 and np.abs(parameters).max() < 1e5, "A tuned member")
        members.append(TunedMember(network, parameters.astype(np.float32), own["weight"], scale))
    importance = numbers(fields, "importance", (len(columns),))
    figures = {key: float(numbers(fields["figures"], key, ())) for key in fields["figures"]}
    share, width = (float(numbers(fields, key, ())) for key in ("share", "width"))
    sound = terms and 0 <= share <= 1 and width > 0 and importance.min() >= 0
    sound = sound and (not figures or set(figures) == {"rows", *FIGURES[bool(column.levels)]})
    _require(sound and np.isclose(sum(own.weight for own in members), bool(members)), "tuned")
    return Tuned(j, network, members, share, width, importance, figures, fields["is_target"] is True)


def _calibration(fields: Fields, d: int) -> Calibration:
    found = Calibration.of_widths(numbers(fields, "widths", (d,)))
    own = found._asdict() | fields.get("calibration", {})
    variances, fences = numbers(own, "variances", (d,)), numbers(own, "fences", (d, 4))
    _require((found.widths > 0).all(), "widths")
    sound = (variances > 0).all() and (np.diff(fences) > 0).all() and 0 <= own["flare"] <= 1
    _require(sound and type(own["n_columns"]) is int and own["n_columns"] >= d, "calibration")
    return Calibration(found.widths, variances, fences, own["flare"], own["n_columns"])


def _map(fields: Fields, column: Column) -> Scale | Coding:
    what = f"The view of column {column.name!r:.80}"
    if column.levels:
        classes, points = numbers(fields, "classes", (len(column.levels),)), numbers(fields, "points")
        _require(points.ndim == 2 and points.size and set(classes) == set(range(len(points))), what)
        return Coding(classes.astype(np.int64), points)
    x = numbers(fields, "x")
    z = numbers(fields, "z", (x.size,))
    _require(x.ndim == 1 and len(x) > 1 and (np.diff([x, z]) > 0).all(), what)
    return Scale(x, z)


def _member(fields: Fields, view: View) -> Member:
    k, d = len(numbers(fields, "weights")), len(view.owners)
    means, entries = numbers(fields, "means", (k, d)), numbers(fields, "factors", (k, d * (d + 1) // 2))
    factors = np.zeros((k, d, d))
    factors[:, *np.triu_indices(d)] = entries
    _require((factors.diagonal(axis1=1, axis2=2) > 0).all(), "factors")
    sizes = [len(coding.points) for coding in view.codings.values()]
    table = numbers(fields, "shares", (k, sum(sizes))) if sizes else np.empty((k, 0))
    shares = dict(zip(view.codings, np.hsplit(table, np.cumsum(sizes[:-1], dtype=int)), strict=False))
    _require((table > 0).all() and np.allclose([own.sum(axis=1) for own in shares.values()], 1), "shares")
    return Member(view, _shares(fields, "weights", (k,), 1e-320), means, factors, shares)
