"""The graph of small trees that draws one column's class, given the bins of the columns before it."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from gaussmix import _native
from gaussmix._types import Floats, Ints, Mask
from gaussmix.data.clues import FEWEST_ROWS
from gaussmix.models.model_file import Fields, numbers

Bins = NDArray[np.uint8]
# The bin of a gap, and that of a code or of a level that is too rare to have its own.
GAP, OTHER = 255, 254
# What a split must gain, in nats, beyond the luck of choosing a cut: so much, and more for the log of the features.
_PENALTY, _LUCK_OF_FEATURES = 1.0, 0.75


class Trees(NamedTuple):
    """As ``native/trees.cpp`` lays them out: (nodes, 4) and (sets, 32)."""

    nodes: NDArray[np.int32]
    sets: Bins

    @staticmethod
    def grown(features: Bins, nominal: Mask, classes: Ints, weights: Floats) -> Trees:
        """From (features, n) bins. A row of class −1 is left out, and no leaf has fewer than five."""
        used = np.flatnonzero(classes >= 0)
        bins, own = np.ascontiguousarray(features.T[used]), classes[used].astype(np.int32)
        penalty = _PENALTY + _LUCK_OF_FEATURES * float(np.log(len(features)))
        nodes, sets = _native.grow_trees(
            bins, nominal.astype(np.uint8), own, weights[used], FEWEST_ROWS, penalty
        )
        return Trees(
            np.frombuffer(nodes, np.int32).reshape(-1, 4), np.frombuffer(sets, np.uint8).reshape(-1, 32)
        )

    def draw(self, features: Bins, rng: np.random.Generator) -> Ints:
        classes = np.empty(features.shape[1], np.int32)
        _native.draw_classes(self.nodes, self.sets, features, rng.random(len(classes)), classes)
        return classes

    def record(self) -> Fields:
        """By columns, and with distances for the nodes that follow, which compress well."""
        nodes = self.nodes.T.copy()
        nodes[2:] -= np.arange(nodes.shape[1], dtype=np.int32) * (nodes[2:] >= 0)
        return {"nodes": nodes, "sets": self.sets}

    @staticmethod
    def from_record(fields: Fields, n_classes: int) -> Trees:
        """Drawing checks the rest."""
        own = numbers(fields, "nodes").astype(np.int32).reshape(4, -1)
        own[2:] += np.arange(own.shape[1], dtype=np.int32) * (own[2:] >= 0)
        if own[2:].min() < -n_classes:
            raise ValueError("A tree draws a class that its column lacks. Undo any edit.")
        return Trees(own.T.copy(), numbers(fields, "sets").astype(np.uint8).reshape(-1, 32))
