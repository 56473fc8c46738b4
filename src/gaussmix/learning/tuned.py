"""Members that were tuned to predict one column: mixtures of regressions behind a logit gate, in a learned view."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussmix import _native
from gaussmix._types import Floats, Ints
from gaussmix.backends.native import NativeBackend
from gaussmix.learning.forecasts import Normals
from gaussmix.learning.members.member import normalised
from gaussmix.learning.members.scales import Scale
from gaussmix.learning.terms import KINDS, Term

Singles = NDArray[np.float32]
# kTunedWidth and kTunedComponents of the kernel, whose outputs come in blocks of 16.
WIDTH, COMPONENTS, _BLOCK = 64, 5, 16
# Without columns whose importance adds up to this, the tuned members hand half their share to the untuned ones.
_HALVING_LOSS = 0.4
# What is measured of a number, and of levels.
FIGURES = ("rmse", "coverage"), ("log_loss", "accuracy")


def kernel() -> _native.Tuner:
    return _native.Tuner(NativeBackend()._engine(0))


@dataclass(frozen=True)
class Layout:
    """Where a member's parameters lie in one flat array, as ``Layout`` in native/kernels/tuned.hpp has them."""

    terms: Sequence[Term]
    classes: int

    @property
    def outputs(self) -> int:
        return -(-max(self.classes, 1) // _BLOCK) * _BLOCK

    @cached_property
    def term_of_feature(self) -> Ints:
        return np.repeat(np.arange(len(self.terms)), [term.n_features for term in self.terms])

    @cached_property
    def term_of_slot(self) -> NDArray[np.int32]:
        return np.repeat(np.arange(len(self.terms), dtype=np.int32), [term.n_slots for term in self.terms])

    @cached_property
    def column_of_slot(self) -> NDArray[np.int32]:
        return np.array([-1, *(term.column for term in self.terms[1:])], np.int32)[self.term_of_slot]

    @cached_property
    def size(self) -> int:
        return (
            (len(self.term_of_feature) + WIDTH + 1 + 2 * self.outputs) * WIDTH
            + self.outputs
            + len(self.terms)
        )

    def split(self, flat: Singles) -> tuple[Singles, Singles, Singles]:
        """Views of the (features, WIDTH) table, of the dense maps, and of the terms' scales."""
        table, dense, scales = np.split(
            flat, [len(self.term_of_feature) * WIDTH, len(flat) - len(self.terms)]
        )
        return table.reshape(-1, WIDTH), dense, scales

    @cached_property
    def _packed(self) -> tuple[Floats, Floats, Floats]:
        table = [(t.column, KINDS.index(t.kind), len(t.knots), t.period, t.unit) for t in self.terms]
        heights = [t.heights if t.kind == "line" else t.knots for t in self.terms]
        return np.array(table, float), np.concatenate([t.knots for t in self.terms]), np.concatenate(heights)

    def design(self, rows: Floats) -> "Design":
        shape = len(rows), len(self.term_of_slot)
        places, values = np.empty(shape, np.int32), np.empty(shape, np.float32)
        kernel().encode(np.ascontiguousarray(rows), *self._packed, places, values)
        places[:, 0], values[:, 0] = 0, 1
        return Design(
            places, values, self.term_of_slot, len(self.term_of_feature), len(self.terms), self.classes
        )


class Design(NamedTuple):
    """Rows as (n, slots) features and their values."""

    places: NDArray[np.int32]
    values: Singles
    term_of_slot: NDArray[np.int32]
    n_features: int
    n_terms: int
    classes: int

    def take(self, rows: Ints) -> "Design":
        return self._replace(places=self.places[rows], values=self.values[rows])


class TunedMember(NamedTuple):
    """``scale`` is that of a numeric target, on which no component is narrower than ``least_sd``."""

    parameters: Singles
    weight: float = 1.0
    scale: Scale | None = None
    least_sd: float = 1.0

    def outputs(self, design: Design) -> Floats:
        found = np.empty((len(design.places), -(-max(design.classes, 1) // _BLOCK) * _BLOCK), np.float32)
        kernel().answer(design, self.parameters, found)
        return found.astype(float)


def probabilities(members: Sequence[TunedMember], design: Design) -> Floats:
    """(n, classes)."""
    return np.asarray(
        sum(own.weight * normalised(own.outputs(design)[:, : design.classes]) for own in members)
    )


def mixtures(members: Sequence[TunedMember], design: Design) -> list[tuple[Scale, Normals]]:
    """Each row's mixture on each of the members' scales."""
    found, n, k = [], len(design.places), COMPONENTS
    for scale in {id(member.scale): member.scale for member in members if member.scale}.values():
        own = [member for member in members if member.scale is scale]
        out = np.concatenate([member.outputs(design) for member in own])
        shares = normalised(out[:, 1 : 1 + k]) * np.repeat([member.weight for member in own], n)[:, None]
        means, sds = (
            out[:, :1] + out[:, 1 + k : -k],
            np.maximum(np.exp(np.minimum(out[:, -k:], 1)), own[0].least_sd),
        )
        rows = np.arange(len(out) * k) // k % n
        found.append((scale, Normals(rows, shares.ravel(), means.ravel(), sds.ravel())))
    return found


@dataclass(frozen=True)
class Tuned:
    """What was done for one column.

    Attributes:
        share: The members' share of the column's forecast. The untuned ones have the rest.
        width: What calibrates their intervals.
        importance: (columns,). How much shuffling each column adds to the held-out loss, as a multiple of the
            untuned members' loss.
        figures: On held-out rows: "rows", and the ``FIGURES``.
        is_target: Whether the user named the column.
        absent: Columns that are not given. A gap in any other may tell something, as it did in the learned rows.
    """

    column: int
    layout: Layout
    members: Sequence[TunedMember]
    share: float
    width: float
    importance: Floats
    figures: dict[str, float]
    is_target: bool
    absent: tuple[int, ...] = ()

    def design(self, rows: Floats) -> tuple[Design, Floats]:
        """Also returns the members' share of each row's forecast."""
        design, lacking = self.layout.design(rows), np.isnan(rows) & self._never_missing
        if self.absent:
            lacking[:, self.absent] = True
        # The constant's column is −1.
        design.values[np.c_[lacking, np.zeros(len(rows), bool)][:, self.layout.column_of_slot]] = 0
        return design, self._share_without(lacking @ self.importance)

    def _share_without(self, lost: Any) -> Any:
        return self.share / (1 + np.square(lost / _HALVING_LOSS))

    @cached_property
    def _never_missing(self) -> NDArray[np.bool_]:
        """The features for their gaps were never trained."""
        found, terms = np.ones(len(self.importance), bool), self.layout.terms
        lasts = np.cumsum([term.n_features for term in terms]) - 1
        for member in self.members:
            trained = self.layout.split(member.parameters)[0][lasts].any(axis=1)
            found[
                [t.column for t, own in zip(terms[1:], trained[1:], strict=True) if own and t.kind != "hats"]
            ] = False
        return found

    def of_terms(self, kept: NDArray[np.bool_]) -> "Tuned":
        layout = replace(
            self.layout, terms=[t for t, own in zip(self.layout.terms, kept, strict=True) if own]
        )
        members = []
        for member in self.members:
            table, dense, scales = self.layout.split(member.parameters)
            flat = np.r_[table[kept[self.layout.term_of_feature]].ravel(), dense, scales[kept]]
            members.append(member._replace(parameters=flat))
        return replace(self, layout=layout, members=members)

    def of_columns(self, kept: list[int]) -> "Tuned":
        """The figures were of forecasts from all the columns, and go."""
        cut = self.of_terms(np.array([True, *(term.column in kept for term in self.layout.terms[1:])]))
        first, *rest = cut.layout.terms
        layout = replace(cut.layout, terms=[first, *(t._replace(column=kept.index(t.column)) for t in rest)])
        lost = max(self.importance.sum() - self.importance[kept].sum(), 0)
        return replace(
            cut,
            column=kept.index(self.column),
            layout=layout,
            share=float(self._share_without(lost)),
            importance=self.importance[kept],
            figures={},
        )
