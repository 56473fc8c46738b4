"""Finding a model's columns in a file."""

import re
from collections.abc import Sequence
from typing import Any

from gaussmix.cli.columns import typed_in
from gaussmix.cli.options import assignments, listed_columns
from gaussmix.data import Column, listing, positions
from gaussmix.files.choice import Choice, locate
from gaussmix.files.table import Table
from gaussmix.models.display import counted


def find_columns(table: Table, wanted: Sequence[str], named: bool, columns: Sequence[str]) -> list[int]:
    """Return the positions of the wanted columns: as listed, by name, or in order where a side has no names."""
    names = table.names()
    if columns:
        found = locate(table, listed_columns(columns, names))
        if len(found) != len(wanted):
            raise ValueError(
                f"--file-columns lists {len(found)} columns. List one for each of {listing(wanted)}."
            )
        return found
    spelt = spellings(table, wanted)
    absent = [name for name in wanted if name not in spelt]
    if not absent and (named or table.header or len(names) == len(wanted)):
        table.notes += [
            f"Took {spelt[name]!r} for the model's {name!r}." for name in wanted if spelt[name] != name
        ]
        found = locate(table, list(spelt.values()))
        if named and not table.header:
            table.notes.append(
                f"Took columns {listing(found)}, counted from 0, for the model's {listing(wanted)}."
            )
        return found
    if named and table.header:
        raise ValueError(
            f"{table.label} lacks the model's column {listing(absent)}; it has {listing(names)}. "
            f"Rename its columns, or list with --file-columns those that stand for {listing(wanted)}."
        )
    found = list(range(len(names))) if len(names) == len(wanted) else numeric_columns(table)
    if len(found) != len(wanted):
        raise ValueError(
            f"The model reads {counted(len(wanted), 'column')} and {table.label} has {len(found)} with numbers, and "
            f"they have no names in common. List with --file-columns those that stand for {listing(wanted)}."
        )
    table.notes.append(f"Took {listing([names[j] for j in found])} for the model's {listing(wanted)}.")
    return found


def numeric_columns(table: Table) -> list[int]:
    return Choice(table, None, (), None).columns()


def spellings(table: Table, wanted: Sequence[str]) -> dict[str, str]:
    """The file's name for each wanted column that it has. Case and word breaks may differ, if only one fits."""
    names = set(table.names())
    loose: dict[str, list[str]] = {}
    for name in names - set(wanted):
        loose.setdefault(_loosely(name), []).append(name)
    fits = {name: [name] if name in names else loose.get(_loosely(name), []) for name in wanted}
    return {name: found[0] for name, found in fits.items() if len(found) == 1}


def _loosely(name: str) -> str:
    return re.sub(r"[\s_.]+", " ", name.casefold())


def model_positions(values: Sequence[str], names: Sequence[str]) -> list[int]:
    return positions(listed_columns(values, names), names, len(names))


def given_values(values: Sequence[str], columns: Sequence[Column]) -> dict[int, Any]:
    """Read ``a=1`` or ``a=1,b=2`` as values by the model's positions."""
    names = [column.name for column in columns]
    pairs = assignments(values, names, "--given", "1.5")
    places = model_positions([name for name, _ in pairs], names)
    if len(places) != len(pairs):
        raise ValueError("--given needs a value for each column: --given a=1 --given b=2.")
    if len(places) == len(names):
        raise ValueError("--given names all the model's columns, which leaves none free. Leave one out.")
    return {j: typed_in(columns[j], text) for j, (_, text) in zip(places, pairs, strict=True)}
