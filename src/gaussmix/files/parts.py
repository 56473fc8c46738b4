"""Several files that hold one table."""

import os
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from itertools import takewhile
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from gaussmix.data.arrow import UNNAMED_INDEX
from gaussmix.files.dialect import Dialect
from gaussmix.files.records import quoted
from gaussmix.files.table import Batch, Kind, Table


class JoinedTable(Table):
    """Files with the same columns, one after another. Folders called ``key=value`` add a column each."""

    def __init__(
        self, label: str, paths: list[str], dialect: Dialect, open_file: Callable[[str, Dialect], Table]
    ) -> None:
        super().__init__(label, dialect)
        self.paths, self._open_file = paths, open_file
        # Folders above these are no part of the table. On Windows, files need not share even a drive.
        levels = zip(*map(_steps, [label] if os.path.isdir(label) else paths), strict=False)
        self._depth = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
        with self._open_file(paths[0], dialect) as first:
            self._first, self.notation, self.is_text = first, first.notation, first.is_text
        self._width, self.metadata = len(first.kinds), first.metadata
        self._keys = [key for key in self._partition(paths[0]) if first.header and key not in first.header]
        self.header = first.header and (*first.header, *self._keys)
        self.kinds = first.kinds + [Kind.LABELS] * len(self._keys)
        self._narrow = np.zeros(len(self.kinds), bool)
        if first.n_rows is not None:
            self.n_rows, self._narrow[: self._width] = 0, True
            for part, order in self._parts():
                self.n_rows += part.n_rows or 0
                self._narrow[: self._width] &= [
                    j is not None and part.precision([j]) is np.float32 for j in order
                ]
                self._learn_kinds(part, order)

    def precision(self, positions: Sequence[int]) -> type[np.floating[Any]]:
        return np.float32 if self._narrow[list(positions)].all() else np.float64

    def batches(self, positions: Sequence[int] | None = None) -> Iterator[Batch]:
        stored = [j for j in (range(self._width) if positions is None else positions) if j < self._width]
        earlier = self._first.notation
        for part, order in self._parts():
            part.notation.follow(earlier)
            earlier, values = part.notation, self._partition(part.label)
            there = {j: place for j in stored if (place := order[j]) is not None}
            # Messages and decimal marks go by the columns' positions in the first file.
            view = copy(part)
            view.header, view.kinds, view._own_gaps, view.converted = self.header, self.kinds, {}, set()
            for batch in part.batches(None if positions is None else list(there.values()) or None):
                absent = pa.chunked_array([pa.nulls(len(batch))])
                columns = {j: batch.columns[there[j]] if j in there else absent for j in stored}
                typed = {j: batch.typed[place] for j, place in there.items() if place in batch.typed}
                for j, key in enumerate(self._keys, self._width):
                    if positions is None or j in positions:
                        columns[j] = pa.chunked_array(
                            [pa.repeat(pa.scalar(values.get(key), pa.string()), len(batch))]
                        )
                self._learn_kinds(part, order)
                yield Batch(view, columns, batch.places, typed)
                part.converted = {place for j, place in there.items() if j in view.converted}
            self.notes += [note for note in part.notes if note not in self.notes]

    def _learn_kinds(self, part: Table, order: Sequence[int | None]) -> None:
        for j, there in enumerate(order):
            if self.kinds[j] is Kind.EMPTY and there is not None:
                self.kinds[j] = part.kinds[there]

    def _parts(self) -> Iterator[tuple[Table, Sequence[int | None]]]:
        """Open each file in turn, and say where it keeps the first file's columns."""
        expected, needed = self._first.header, _stored_always(self._first)
        for path in self.paths:
            with self._open_file(path, self.dialect) as part:
                if part.header == expected and len(part.kinds) == self._width:
                    yield part, range(self._width)
                elif part.header and expected and sorted(_stored_always(part)) == sorted(set(needed)):
                    places = {name: j for j, name in enumerate(part.header)}
                    yield part, list(map(places.get, expected))
                else:
                    odd = sorted(set(_stored_always(part)) ^ set(needed))
                    raise ValueError(
                        f"{path} and {self.paths[0]} have different columns"
                        f"{f', such as {quoted(odd[0])}' if odd else ''}. Give only files of one table."
                    )

    def _partition(self, path: str) -> dict[str, str]:
        folders = _steps(path)[self._depth : -1]
        pairs = ([unquote(os.fsencode(side)) for side in f.split("=", 1)] for f in folders if "=" in f)
        return {key: "" if value == "__HIVE_DEFAULT_PARTITION__" else value for key, value in pairs}


def _steps(path: str) -> tuple[str, ...]:
    return Path(os.path.abspath(path)).parts


def _stored_always(table: Table) -> list[str]:
    """The names, but for pandas' unnamed index, which a part lacks if it happens to be a range."""
    return [name for name in table.header or () if not UNNAMED_INDEX.fullmatch(name)]
