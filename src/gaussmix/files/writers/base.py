"""What every output format does."""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from gaussmix.files.numbers import Array
from gaussmix.files.table import decoded, is_numeric


class Writer(ABC):
    """Takes tables with the same columns, one after another.

    Attributes:
        keeps_text: Whether a number may stay as it was typed.
        on_terminal: Whether the rows go straight to a person.
        from_text: Whether the input had no types, so that its dates and truth values are text.
        untyped: The positions of text columns whose file had no types, so that they may be numbers.
        texts: Those among them that are known to be text after all.
        may_vary: Whether a column's type may differ between tables, as between the parts of a folder.
        metadata: What the input says of itself, such as which column is pandas' index.
    """

    keeps_text = False
    from_text = False
    untyped: Collection[int] = ()
    may_vary = False
    metadata: Mapping[bytes, bytes] | None = None

    def __init__(self, file: Any) -> None:
        self._file, self.texts = file, set[int]()
        self.on_terminal = file.isatty()

    def expect(self, n_rows: int) -> None:  # noqa: B027 (most formats have no limit)
        """Refuse now if so many rows will not fit."""

    def write(self, names: Sequence[str], columns: Sequence[Array], added: Sequence[tuple[str, Any]]) -> None:
        """Write carried columns and then new ones, whose names give way to those already taken. Their NaN is a gap."""
        labels: list[str] = []
        taken, own = set(names), set()
        for position, name in enumerate([*names, *(name for name, _ in added)]):
            label, copy = name, 1
            # Only a typed format needs the carried names to differ.
            if position >= len(names) or (name in own and not self.keeps_text):
                while label in taken:
                    label = f"{name}_{(copy := copy + 1)}"
            labels.append(label)
            taken.add(label)
            own.add(name)
        new = (
            values if isinstance(values, pa.Array | pa.ChunkedArray) else pa.array(values, from_pandas=True)
            for _, values in added
        )
        self._write(pa.table([*columns, *new], labels))

    @abstractmethod
    def _write(self, table: Any) -> None: ...

    def finish(self) -> None:
        self._file.flush()


def unwrapped(cells: Array) -> Array:
    """The values of categories and of Arrow's extension types, with UUIDs as they are spelt."""
    cells = decoded(cells)
    if not isinstance(cells.type, pa.BaseExtensionType):
        return cells
    stored = cells.cast(cells.type.storage_type)
    if cells.type == pa.uuid():
        return pa.chunked_array(
            [[own and str(uuid.UUID(bytes=own)) for own in stored.to_pylist()]], pa.string()
        )
    if cells.type.extension_name == "pandas.period":
        return pa.chunked_array([pa.array(cells.to_pandas().astype("string"), pa.string(), from_pandas=True)])
    return stored.cast(pa.bool_()) if cells.type == pa.bool8() else stored


def plain(name: str, cells: Array, holder: str) -> Array:
    """As numbers, truth values, times without a zone, or text."""
    try:
        kind = (cells := unwrapped(cells)).type
        is_time = pa.types.is_date(kind) or (pa.types.is_timestamp(kind) and not kind.tz)
        return cells if is_numeric(kind) or is_time or kind in (pa.bool_(), pa.null()) else as_text(cells)
    except pa.ArrowException:
        raise unwritable(name, cells, holder) from None


def unwritable(name: str, cells: Array, holder: str) -> ValueError:
    return ValueError(
        f"Column {name!r} holds {cells.type}, which {holder} cannot. Write Parquet: -o rows.parquet."
    )


def as_text(cells: Array) -> Array:
    """Arrow's spelling, which leaves out the unit of a duration."""
    text = (cells := unwrapped(cells)).cast(pa.string())
    return (
        pc.binary_join_element_wise(text, cells.type.unit, "") if pa.types.is_duration(cells.type) else text
    )


def retyped(cells: Array, change: Callable[[Any], Any]) -> Array:
    """Cast the plain values in a column, however deeply they are nested, to ``change(their type)``."""

    def changed(kind: Any) -> Any:
        if pa.types.is_struct(kind):
            return pa.struct([field.with_type(changed(field.type)) for field in kind])
        if pa.types.is_map(kind):
            key, item = changed(kind.key_type), changed(kind.item_type)
            return kind if (key, item) == (kind.key_type, kind.item_type) else pa.map_(key, item)
        if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
            value = changed(kind.value_type)
            return kind if value == kind.value_type else pa.large_list(value)
        return change(kind)

    wanted = changed(cells.type)
    return cells if wanted == cells.type else cells.cast(wanted)
