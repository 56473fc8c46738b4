"""Which columns an argument names, and where a model's columns stand in a file."""

import math
import re
from collections.abc import Sequence
from typing import Any

import click

from gaussmix.cli.flags import Flags
from gaussmix.data import Column, listing, positions
from gaussmix.data.levels import level_numbers
from gaussmix.data.measured import ErrorColumns
from gaussmix.files.choice import Choice, locate
from gaussmix.files.numbers import PLAIN_NUMBER
from gaussmix.files.table import Table
from gaussmix.models.display import counted


def is_learned(model: Any) -> bool:
    """Whether ``learn`` made it, in which case it has no clusters."""
    return hasattr(model, "kinds")


def columns_of(model: Any) -> list[Column]:
    """A model without names has x0, x1 and so on, as a file without a header has."""
    return list(model._schema.columns)


def inputs_of(model: Any) -> list[Column]:
    """Its covariates and predictors."""
    return [] if is_learned(model) or not model._parts.designs else list(model._parts.inputs.columns)


def names_of(columns: Sequence[Column]) -> list[str]:
    return [column.name for column in columns]


def listed(values: Sequence[str] | str | None, names: Sequence[str]) -> list[Any]:
    """Split ``a,b``, unless a column is called that.

    Digits that name no column are a position. It gives way to the column's name, unless another has that too.
    """
    known, found = set(names), list[Any]()
    for value in [values] if isinstance(values, str) else values or ():
        for part in [value] if value in known else value.split(","):
            if part in known or (part := part.strip()) in known or not re.fullmatch("-?[0-9]+", part):
                found.append(part)
            else:
                (j,) = positions(int(part), None, len(names))
                found.append(names[j] if names.count(names[j]) == 1 else j)
    return found


def single(value: str | None, names: Sequence[str], flag: str) -> Any:
    """The one column that a flag names, or None."""
    if len(found := listed(value, names)) > 1:
        raise ValueError(f"{flag} takes one column, not {listing(found)}.")
    return found[0] if found else None


def listed_positions(values: Sequence[str], names: Sequence[str]) -> list[int]:
    return positions(listed(values, names), names, len(names))


def assignments(
    values: Sequence[str], names: Sequence[str], flag: str, example: str
) -> list[tuple[int, str]]:
    """Split ``a=1``, ``a=1,b=2`` and ``a,b=1``. A name or a value may itself hold a comma or an equals sign."""
    pairs = []
    for value in values:
        parts = value.split(",")
        whole = value.rpartition("=")[0] in names or not all("=" in part for part in parts)
        for part in [value] if whole else parts:
            name = max((name for name in names if part.startswith(f"{name}=")), key=len, default=None)
            if not (name := name or part.partition("=")[0]) or name == part:
                raise ValueError(
                    f"{flag} needs a column and a value, as in {names[0]}={example}, not {part!r}."
                )
            pairs += [(j, part[len(name) + 1 :]) for j in listed_positions([name], names)]
    positions([j for j, _ in pairs], names, len(names))  # refuses a column that comes twice
    return pairs


def given_values(values: Sequence[str], model: Any) -> dict[int, Any]:
    """``--given``, by position among the model's columns and then its inputs."""
    own, inputs = columns_of(model), inputs_of(model)
    texts = dict(assignments(values, names_of(own + inputs), "--given", "1.5"))
    if texts.keys() >= set(range(len(own))):
        raise ValueError("--given names all the model's columns, which leaves none free. Leave one out.")
    if absent := [column.name for j, column in enumerate(inputs, len(own)) if j not in texts]:
        raise ValueError(f"The model depends on {listing(absent)}. Add --given {absent[0]}=...")
    return {j: _value((own + inputs)[j], text) for j, text in texts.items()}


def _value(column: Column, text: str) -> Any:
    if column.dates:
        return text.strip()
    if column.levels:
        if (number := max(level_numbers([text, text.strip()], column.values))) < 0:
            raise ValueError(f"{column.name!r} has no level {text!r}. Give one of {listing(column.levels)}.")
        return column.values[number]
    if not (re.match(PLAIN_NUMBER, text.strip()) and math.isfinite(value := float(text))):
        raise ValueError(
            f"--given needs a finite number with a decimal point, as in {column.name}=1.5, not {text!r}."
        )
    return value


def error_columns(flags: Flags, names: Sequence[str]) -> ErrorColumns | None:
    """``--errors`` or ``--error-cov``, as ``a_sd,b_sd`` or ``a=a_sd``. One column may serve several."""
    sds, variances = flags.error_cov, flags.variances
    if sds and variances:
        raise click.UsageError("Give --errors (standard deviations) or --error-cov (variances), not both.")
    if not (values := sds or variances):
        return None

    def checked(some: Sequence[str]) -> list[str]:
        return [names[positions(one, names, len(names))[0]] for one in listed(some, names)]

    if not any("=" in value and value not in names for value in values):
        return ErrorColumns(checked(values), deviations=bool(sds))
    pairs = assignments(values, names, *(("--errors", "its_sd") if sds else ("--error-cov", "its_variance")))
    return ErrorColumns({names[j]: checked([own])[0] for j, own in pairs}, deviations=bool(sds))


def find_columns(table: Table, wanted: Sequence[str], named: bool, stand_ins: Sequence[str]) -> list[int]:
    """Return the positions of the wanted columns: as listed, by name, or in order where a side has no names."""
    names = table.names()
    if stand_ins:
        found = locate(table, listed(stand_ins, names))
        if len(found) != len(wanted):
            raise ValueError(
                f"--file-columns lists {counted(len(found), 'column')}. List one for each of {listing(wanted)}."
            )
        return found
    spelt = spellings(table, wanted)
    absent = [name for name in wanted if name not in spelt]
    if not absent and (named or table.header or len(names) == len(wanted)):
        table.notes += [
            f"Took {own!r} for the model's {name!r}." for name, own in spelt.items() if own != name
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
