"""``labels=``: the rows whose component is known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gaussmix._types import Ints
from gaussmix.data import RowBlock, listing
from gaussmix.data.frames import ArrayFrame, as_frame
from gaussmix.data.levels import Level, Levels, Tally, coded
from gaussmix.data.vectors import Cells
from gaussmix.errors import InputError, InputWarning, Note, warn
from gaussmix.sources.base import Block, Field, Source
from gaussmix.stats import LABELS


class Labels(Field):
    """``classes`` are the sorted labels, and component j is the j-th of them."""

    key, option, what, holds_labels = LABELS, "labels", "labels", True

    def __init__(self, labels: Any) -> None:
        self.classes: tuple[Level, ...] = ()
        # What each of the cells that ``attach`` gets stands for, and which class that is.
        self._cells, self._numbers = np.zeros(0), np.zeros(0, np.int32)
        if isinstance(labels, str):
            self.columns, self.categories, self.asked = [labels], [labels], labels
            return
        cells = _as_column(labels)
        levels = Tally.of(cells, "labels").listed()
        self.given = coded(cells, levels)
        self._number(levels, np.arange(len(levels)))

    def settle(self, numeric: Sequence[str], own: Source, levels: Levels) -> None:
        if levels:
            self._number(levels[0], np.arange(len(levels[0])))
        elif self.columns:
            # A source that was already open has read them as numbers.
            values = own.reduce(_tally).listed()
            self._number([int(x) if float(x).is_integer() else x for x in values], np.array(values))

    def _number(self, levels: Sequence[Level], cells: Any) -> None:
        self.classes = tuple(level for level in levels if level != "")
        numbers = {level: j for j, level in enumerate(self.classes)}
        self._cells = cells
        self._numbers = np.array([*(numbers.get(level, -1) for level in levels), -1], np.int32)

    def attach(self, rows: RowBlock, cells: Any, start: int) -> RowBlock:
        # A gap sorts last.
        return replace(rows, labels=self._numbers[self._cells.searchsorted(cells.reshape(-1))])

    def check(self, source: Source) -> None:
        seen = {label for label, _ in source.reduce(partial(_first_rows, 1))}
        if unused := [label for j, label in enumerate(self.classes) if j not in seen]:
            raise ValueError(
                f"Every row with the label {listing(unused)} is empty or has weight 0. Make those labels gaps."
            )
        if -1 in self.classes and (0 in self.classes or len(self.classes) > 2):
            text = "The label -1 is taken as a class of its own. If it means unknown, make those labels gaps."
            warn(Note(text, code="minus_one"), InputWarning)


def sizes_for_labels(source: Source, sizes: list[int], *, implied: bool) -> list[int]:
    """Those of these ascending k that have a component for each class. If ``implied``, they give way."""
    if sizes[-1] < (least := len(classes_of(source))) and not implied:
        raise InputError(
            f"There are {least:,} distinct labels, and each needs a component, but k is {sizes[-1]:,}.",
            "Set {k} or more.",
            k=least,
        )
    return [k for k in sizes if k >= least] or [least]


def classes_of(source: Source) -> tuple[Level, ...]:
    labels = source.fields.get(LABELS)
    return labels.classes if isinstance(labels, Labels) else ()


def labelled_positions(source: Source, most: int) -> Ints:
    """Where up to ``most`` used rows of each class stand, however the rows are cut into blocks."""
    labels, positions = np.array(source.reduce(partial(_first_rows, most)), np.int64).reshape(-1, 2).T
    return positions[_firsts(labels, most)]


def _firsts(labels: Ints, most: int) -> Ints:
    order = labels.argsort(kind="stable")
    return np.sort(order[np.arange(len(order)) - labels[order].searchsorted(labels[order]) < most])


def _first_rows(most: int, block: Block) -> list[tuple[int, int]]:
    rows = np.flatnonzero((block.rows.labels >= 0) & block.rows.used)
    rows = rows[_firsts(block.rows.labels[rows], most)]
    return list(zip(block.rows.labels[rows].tolist(), (block.start + rows).tolist(), strict=True))


def _tally(block: Block) -> Tally:
    return Tally.of(Cells.of(block.rows.values[:, 0]), "labels")


def _as_column(labels: Any) -> Cells:
    labels = labels.compute() if hasattr(labels, "dask") else labels
    frame = as_frame(labels) or ArrayFrame(labels, "labels")
    if len(frame.labels) != 1 or not frame.shape:
        raise ValueError(f"labels has shape {frame.shape}. Give one label for each row, or a column's name.")
    return frame.cells(0)
