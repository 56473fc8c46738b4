"""Members that were tuned to predict one column: a learned map of the inputs, then a gate and regressions."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussmix import _native
from gaussmix._types import Floats, Ints, Mask
from gaussmix.backends.native import NativeBackend
from gaussmix.data import Column, RowBlock, Schema
from gaussmix.learning.forecasts import Forecast, LevelForecast, Normals
from gaussmix.learning.members.scales import Scale
from gaussmix.learning.terms import KINDS, Features, Singles, Term
from gaussmix.models.blocks import Elliptical, Slopes
from gaussmix.models.covariances import ByVariances
from gaussmix.models.design import Design
from gaussmix.models.gates import Logit
from gaussmix.models.line import Line

# kTunedWidth and kTunedComponents of the kernel, whose outputs come in blocks of 16.
WIDTH, COMPONENTS, _BLOCK = 64, 7, 16
# The map's directions, which are the gate's covariates and the regressions' predictors.
_VIEW = Design(Schema.of(2 * WIDTH, tuple(f"v{i}" for i in range(2 * WIDTH))).columns)
# Without columns whose importance adds up to this, the tuned members hand half their share to the untuned ones.
HALVING_LOSS = 0.4
# Tuned members learn much of their tails themselves, and need less of the flare by this share.
_OWN_TAILS = 0.6
# A wide component, which serves rows that lack columns, keeps a slight weight in all. Narrowing takes it out of the
# quantiles, and without this limit it would still make most of the variance of a sharp forecast.
_FAR_TAIL = 1e-3
# What is measured of a number, and of levels.
FIGURES = ("rmse", "coverage"), ("log_loss", "accuracy")


def kernel() -> _native.Tuner:
    return _native.Tuner(NativeBackend()._engine(0))


class TunedParameters(NamedTuple):
    """Views of a member's flat array, in the order of ``Layout`` in native/kernels/tuned.hpp.

    The outputs are the logits of classes. For a number, they are a mean that the components share, then their logits,
    and then their own means.
    """

    table: Singles
    mixing: Singles
    bias: Singles
    slopes: Singles
    intercepts: Singles
    log_sds: Singles
    scales: Singles


@dataclass(frozen=True)
class Network:
    """What the members of one column have in common: their inputs, and how many classes they tell, or 0."""

    terms: Sequence[Term]
    classes: int

    @cached_property
    def term_of_feature(self) -> Ints:
        return np.repeat(np.arange(len(self.terms)), [term.n_features for term in self.terms])

    @cached_property
    def term_of_slot(self) -> NDArray[np.int32]:
        return np.repeat(np.arange(len(self.terms), dtype=np.int32), [term.n_slots for term in self.terms])

    @cached_property
    def column_of_slot(self) -> NDArray[np.int32]:
        """The constant's is −1."""
        return np.array([-1, *(term.column for term in self.terms[1:])], np.int32)[self.term_of_slot]

    @cached_property
    def _shapes(self) -> list[tuple[int, ...]]:
        outputs = -(-max(self.classes, 1) // _BLOCK) * _BLOCK
        of_map = [(len(self.term_of_feature), WIDTH), (WIDTH, WIDTH), (WIDTH,)]
        return [*of_map, (2 * WIDTH, outputs), (outputs,), (_BLOCK,), (len(self.terms),)]

    @cached_property
    def ends(self) -> Ints:
        return np.cumsum([np.prod(shape) for shape in self._shapes])

    def split(self, flat: Singles) -> TunedParameters:
        return TunedParameters(*map(np.reshape, np.split(flat, self.ends[:-1]), self._shapes))

    @cached_property
    def _packed(self) -> tuple[Floats, Floats, Floats]:
        table = [(t.column, KINDS.index(t.kind), len(t.knots), t.period, t.unit) for t in self.terms]
        heights = [t.heights if t.kind == "line" else t.knots for t in self.terms]
        return np.array(table, float), np.concatenate([t.knots for t in self.terms]), np.concatenate(heights)

    def hide(self, values: Singles, lacking: Mask) -> None:
        """Clear the (n, slots) values of the (n, columns) cells that are ``lacking``. The constant stays."""
        values[:, 1:][lacking[:, self.column_of_slot[1:]]] = 0

    def features(self, rows: Floats) -> Features:
        shape = len(rows), len(self.term_of_slot)
        places, values = np.empty(shape, np.int32), np.empty(shape, np.float32)
        kernel().encode(np.ascontiguousarray(rows), *self._packed, places, values)
        places[:, 0], values[:, 0] = 0, 1
        return Features(
            places, values, self.term_of_slot, len(self.term_of_feature), len(self.terms), self.classes
        )


@dataclass(frozen=True)
class TunedMember:
    """A mixture of regressions in a learned view, on the ``scale`` of a numeric target. Classes need the gate alone."""

    network: Network
    parameters: Singles
    weight: float = 1.0
    scale: Scale | None = None

    def view(self, features: Features) -> RowBlock:
        view = np.empty((len(features.places), 2 * WIDTH))
        kernel().view(features, self.parameters, view)
        return RowBlock(view[:, :0], covariates=view, predictors=view)

    @cached_property
    def _coefficients(self) -> Floats:
        """(outputs, 1 + directions)."""
        own = self.network.split(self.parameters)
        return np.column_stack([own.intercepts, own.slopes.T]).astype(float)

    @cached_property
    def gate(self) -> Logit:
        classes = self.network.classes
        logits = self._coefficients[:classes] if classes else self._coefficients[1 : 1 + COMPONENTS]
        even = np.full(len(logits), 1 / len(logits))
        return Logit(even, np.log(even), _VIEW, logits, np.zeros(2 * WIDTH))

    @cached_property
    def regressions(self) -> Elliptical:
        means = self._coefficients[0] + self._coefficients[1 + COMPONENTS : 1 + 2 * COMPONENTS]
        logs = self.network.split(self.parameters).log_sds[:COMPONENTS, None].astype(float)
        slopes = Slopes(_VIEW, means[:, 1:, None], np.zeros((1, 2 * WIDTH)))
        return Elliptical(means[:, :1], ByVariances(np.exp(-logs)), slopes=slopes)

    def probabilities(self, features: Features) -> Floats:
        """(n, classes)."""
        return np.exp(self.gate.log_weights(self.view(features)).T)

    def line(self, features: Features) -> Line:
        rows = self.view(features)
        means, sds = self.regressions.centres(rows)[..., 0], self.regressions.covariances.roots
        return Line(np.exp(self.gate.log_weights(rows)), means, sds)


def averaged(
    members: Sequence[TunedMember], column: Column, features: Features, width: float = 1.0, flare: float = 0.0
) -> Forecast | LevelForecast:
    total = sum(member.weight for member in members)
    weighted = [(member.weight / total, member) for member in members if member.weight]
    if column.levels:
        return LevelForecast(column, np.asarray(sum(w * own.probabilities(features) for w, own in weighted)))
    views = [
        (scale, Normals.of_lines([(w, own.line(features)) for w, own in weighted if own.scale is scale]))
        for scale in {id(own.scale): own.scale for _, own in weighted if own.scale}.values()
    ]
    return Forecast(column, np.full(len(features.places), width), flare, views, _FAR_TAIL)


@dataclass(frozen=True)
class Tuned:
    """What was done for one column.

    Attributes:
        share: The members' share of the column's forecast. The untuned ones have the rest.
        width: What calibrates their intervals.
        importance: (columns,). How much shuffling each column adds to the held-out loss, as a multiple of the
            untuned members' loss. The column itself, which is never given, stands for any that a marginal left out.
        figures: On held-out rows: "rows", and the ``FIGURES``.
        is_target: Whether the user named the column.
        absent: Columns that are not given. A gap in any other may tell something, as it did in the learned rows.
    """

    column: int
    network: Network
    members: Sequence[TunedMember]
    share: float
    width: float
    importance: Floats
    figures: dict[str, float]
    is_target: bool
    absent: tuple[int, ...] = ()

    def forecast(self, column: Column, rows: Floats, flare: float) -> Forecast | LevelForecast:
        features = self.network.features(rows)
        self.network.hide(features.values, self._lacking(rows))
        return averaged(self.members, column, features, self.width, flare * (1 - _OWN_TAILS * self.share))

    def kept(self, rows: Floats) -> Floats:
        """How much of its share it keeps in each row, which may lack columns that matter."""
        return np.asarray(1 / (1 + np.square(self._lacking(rows) @ self.importance / HALVING_LOSS)))

    def _lacking(self, rows: Floats) -> Mask:
        lacking: Mask = np.isnan(rows) & self._never_missing
        lacking[:, list(self.absent)] = True
        return lacking

    @cached_property
    def _never_missing(self) -> Mask:
        """The columns whose features for a gap were never trained."""
        terms = self.network.terms
        lasts = np.cumsum([term.n_features for term in terms]) - 1
        tables = [self.network.split(member.parameters).table for member in self.members]
        trained = {i for table in tables for i in np.flatnonzero(table[lasts].any(axis=1)).tolist() if i}
        gappy = [terms[i].column for i in trained if terms[i].kind != "hats"]
        return ~np.isin(range(len(self.importance)), gappy)

    def of_terms(self, terms: dict[int, Term]) -> "Tuned":
        """With only the terms in these places, which ascend."""
        network, kept = Network(list(terms.values()), self.network.classes), list(terms)
        members = []
        for member in self.members:
            table, *dense, scales = self.network.split(member.parameters)
            parts = table[np.isin(self.network.term_of_feature, kept)], *dense, scales[kept]
            members.append(replace(member, network=network, parameters=np.concatenate(parts, axis=None)))
        return replace(self, network=network, members=members)

    def of_columns(self, kept: list[int]) -> "Tuned":
        """The figures were of forecasts from all the columns, and go."""
        terms = {
            i: term._replace(column=kept.index(term.column)) if i else term
            for i, term in enumerate(self.network.terms)
            if not i or term.column in kept
        }
        importance, j = self.importance[kept], kept.index(self.column)
        importance[j] += np.delete(self.importance, kept).sum()
        return replace(self.of_terms(terms), column=j, importance=importance, figures={})
