"""A model's columns, whatever its kind: how a file's cells reach the model, and how its answers come back."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gaussmix._types import Mask
from gaussmix.data.columns import listing
from gaussmix.data.levels import nfc
from gaussmix.files.censored import with_highs
from gaussmix.files.numbers import PLAIN_NUMBER, Cells, nulled
from gaussmix.files.table import Batch, is_text
from gaussmix.models.model import Model


class ModelColumn:
    """A column of numbers, unless a subclass says otherwise.

    Attributes:
        levels: The values that it can take, if it is categorical.
        keeps_type: Whether its gaps get values of the column's own type, as opposed to any real number.
    """

    def __init__(self, name: str, levels: Sequence[Any] = (), keeps_type: bool = False) -> None:
        self.name, self.levels, self.keeps_type = name, levels, keeps_type or bool(levels)

    def typed_in(self, text: str) -> Any:
        """The value of some text on the command line."""
        if not (re.match(PLAIN_NUMBER, text.strip()) and math.isfinite(value := float(text))):
            raise ValueError(
                f"--given needs a finite number with a decimal point, as in {self.name}=1.5, not {text!r}."
            )
        if self.levels and value not in self.levels:
            raise self._no_level(text)
        return self.levels[self.levels.index(value)] if self.levels else value

    def spelt(self, values: Cells) -> Cells:
        """The model's values as the file would write them."""
        return values

    def _no_level(self, text: str) -> ValueError:
        return ValueError(f"{self.name!r} has no level {text!r}. Give one of {listing(self.levels)}.")


class NotNumbers(ModelColumn, ABC):
    """A column whose cells are not read as numbers."""

    @abstractmethod
    def read(self, batch: Batch, position: int) -> Cells:
        """The cells as the model takes them, with nulls for gaps."""


class Date(NotNumbers):
    """A column of dates or times, which the model reads from text itself."""

    _example = ""

    def typed_in(self, text: str) -> Any:
        return text.strip()

    def read(self, batch: Batch, position: int) -> Cells:
        cells = batch.labels(position)
        if not is_text(cells.type):
            return cells
        cells = nulled(cells, pc.is_in(pc.ascii_lower(cells), pa.array(sorted(batch.table.notation.missing))))
        self._example = self._example or "".join(cells.drop_null()[:1].to_pylist())
        return cells

    def spelt(self, values: Cells) -> Cells:
        if not re.match(r"\d{4}-|$", self._example):
            return values.cast(pa.string())
        needless = r"\.0+$" if ":" in self._example else r"( 00:00:00)?(\.0+)?$"
        text = pc.replace_substring_regex(values.cast(pa.string()), needless, "", max_replacements=1)
        return pc.replace_substring(text, " ", "T") if re.search(r"\dT\d", self._example) else text


class Label(NotNumbers):
    """A column of text or of truth values. A cell stands for the level that it spells."""

    def __init__(self, name: str, levels: Sequence[Any]) -> None:
        super().__init__(name, levels)
        self._is_bool = all(isinstance(level, bool) for level in levels)
        self._exact = {spell(str(level)): level for spell in (nfc, str) for level in levels}
        # Truth values have several spellings, and one file may store as text what another does not.
        self._truths = {key.lower(): v for key, v in self._exact.items() if key.lower() in ("true", "false")}
        self._spellings: dict[str, Any] = {}

    def _level(self, text: str) -> Any:
        # The apostrophe is the guard that CSV gets before a sign.
        for key in text, nfc(text.strip()), nfc(re.sub(r"^'(?=[=+\-@])", "", text)):
            if key in self._exact:
                return self._exact[key]
        return self._truths.get(text.strip().lower())

    def typed_in(self, text: str) -> Any:
        if (level := self._level(text)) is None:
            raise self._no_level(text)
        return level

    def read(self, batch: Batch, position: int) -> Cells:
        cells = batch.columns[position].cast(pa.string()).combine_chunks().dictionary_encode()
        gaps, given = batch.table.gaps(position).missing, batch.table.gaps(position).given
        values: list[Any] = []
        for text in cells.dictionary.to_pylist():
            level = self._level(text)
            if text.strip() in given or (level is None and text.strip().lower() in gaps):
                values.append(None)
            elif level is not None:
                self._spellings.setdefault(str(level).lower() if self._is_bool else str(level), text)
                values.append(level if self._is_bool else str(level))
            elif self._is_bool and text.strip().lower() not in ("true", "false"):
                row = pc.index(cells.dictionary_decode(), text).as_py()
                raise ValueError(f"{batch.where(row, position)}: {text!r} is neither true nor false.")
            else:
                values.append(text.strip().lower() == "true" if self._is_bool else text)
        return pa.chunked_array([pa.array(values, pa.bool_() if self._is_bool else pa.string())]).take(
            cells.indices
        )

    def spelt(self, values: Cells) -> Cells:
        if not self._is_bool:
            return values
        return pc.if_else(values, *(self._spellings.get(word, word) for word in ("true", "false")))


def columns_of(model: Model) -> list[ModelColumn]:
    """A model without names has x0, x1 and so on, as a file without a header has."""
    learned = {column.name: column for column in model._columns} if is_learned(model) else {}  # type: ignore[attr-defined]
    found, all_levels = list[ModelColumn](), model.levels
    for j, name in enumerate(model.names or (f"x{j}" for j in range(model._d))):
        levels, own = all_levels.get(name if model.names else j, ()), learned.get(name)
        if own and own.dates:
            found.append(Date(name, levels, keeps_type=True))
        elif any(isinstance(level, str | bool) for level in levels):
            found.append(Label(name, levels))
        else:
            found.append(ModelColumn(name, levels, own is not None and pa.types.is_integer(own.arrow_type)))
    return found


def is_learned(model: Model) -> bool:
    """Whether ``learn`` made it, in which case it has no clusters."""
    return hasattr(model, "kinds")


class Given(NamedTuple):
    """Some rows, as any model of their columns takes them, and where their cells are unknown: (n, d).

    ``options`` are the arguments that a model's verbs need to read them.
    """

    rows: Any
    gaps: Mask
    options: Mapping[str, Any] = {}

    def n_vacant(self) -> int:
        """The rows that have no value, and no limit either."""
        if not self.options:
            return int(self.gaps.all(axis=1).sum())
        return int(np.all([own.is_null(nan_is_null=True) for own in unpacked(self.rows)], axis=0).sum())


def read(
    batch: Batch,
    positions: Sequence[int],
    columns: Sequence[ModelColumn],
    as_table: bool,
    censored: Sequence[int] = (),
) -> Given:
    """Without ``as_table``, all columns are numbers and the rows are an array, which is quicker."""
    numeric = [p for p, column in zip(positions, columns, strict=True) if not isinstance(column, NotNumbers)]
    numbers, highs = with_highs(batch, numeric, censored)
    if censored and not as_table:
        places, gaps = list(map(numeric.index, censored)), np.isnan(numbers)
        gaps[:, places] |= np.isnan(highs)
        intervals = {j: (j, len(numeric) + i) for i, j in enumerate(places)}
        return Given(np.column_stack([numbers, highs]), gaps, {"intervals": intervals})
    if not as_table:
        return Given(numbers, np.isnan(numbers))
    each = (pa.array(values, from_pandas=True) for values in numbers.T)
    pairs = zip(positions, columns, strict=True)
    cells = [column.read(batch, p) if isinstance(column, NotNumbers) else next(each) for p, column in pairs]
    table = pa.table(cells, [column.name for column in columns])
    gaps = np.column_stack([own.is_null().to_numpy() for own in table.columns])
    pairs_by_name = {}
    for j, own in zip(map(positions.index, censored), highs.T, strict=True):
        name, gaps[:, j] = columns[j].name, gaps[:, j] | np.isnan(own)
        table, pairs_by_name[name] = table.append_column(f"{name} (high)", [own]), (name, f"{name} (high)")
    return Given(table, gaps, {"intervals": pairs_by_name} if censored else {})


def unpacked(answer: Any) -> list[Cells]:
    """The columns of a model's answer, which is an Arrow table, a structured array or an (n, d) one."""
    if isinstance(answer, pa.Table):
        return list(answer.columns)
    parts = [answer[name] for name in answer.dtype.names] if answer.dtype.names else answer.T
    return [pa.chunked_array([as_arrow(part)]) for part in parts]


def as_arrow(values: Any) -> Any:
    """Levels that mix text and numbers become text."""
    if isinstance(values, np.ndarray) and values.dtype != object:
        return pa.array(values)
    is_mixed = len({type(value) for value in values} - {type(None)}) > 1
    return pa.array([None if v is None else str(v) for v in values] if is_mixed else list(values))
