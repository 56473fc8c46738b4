"""What all reports share: where one may be written, what it says of its data, and the filling of a template."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from gaussmix import __version__
from gaussmix.atomic import replacing, require_writable, same_file
from gaussmix.calls import Call
from gaussmix.data.arrays import is_instance
from gaussmix.files.folders import expand
from gaussmix.files.places import RowPlaces
from gaussmix.inference.record import Finding
from gaussmix.models.display import counted
from gaussmix.report import wording
from gaussmix.report.review import OddCell

Path = str | os.PathLike[str]

MOST_LISTED = 60
# Control codes, halves of characters, and the codes that would reverse the text after them.
_UNSHOWN = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# A cell is marked if a table of its size would hold one so rare less often than this.
_BY_CHANCE = 0.05


class Voice(NamedTuple):
    """How an interface words a note, the command that it was given, and the further checks that it ran."""

    spell: Callable[[str], str] = str
    command: Sequence[str] = ()
    findings: Sequence[Finding] = ()

    def repeat(self, call: Call | None, result: str) -> dict[str, Any]:
        if self.command:
            return {"code": wording.shell(self.command), "shell": True, "variables": [], "unseeded": False}
        if call is None:
            return {"code": None}
        return {
            "code": f"import gaussmix as gx\n\n{result} = {wording.python(call)}",
            "shell": False,
            "variables": wording.variables(call),
            "unseeded": not isinstance(call.options.get("seed", 0), int),
        }


def paths_in(*given: Any) -> list[str]:
    """The paths among some data, or in the calls that read it."""
    found: list[str] = []
    for data in given:
        while isinstance(data := getattr(data, "_call", None) or data, Call):
            data = data.data
        listed = data if isinstance(data, list | tuple) and not hasattr(data, "_fields") else [data]
        if listed and isinstance(listed[0], str | os.PathLike):
            found += map(os.fspath, listed)
    return found


def check_path(path: Path, inputs: Iterable[str]) -> None:
    """Refuse a file that cannot be written, that would be taken for another format, or that is an input."""
    if not isinstance(path, str | os.PathLike):
        raise ValueError(f"A report takes its path first, as in report('out.html', data), not {path!r:.40}.")
    require_writable(path := os.fspath(path))
    for given in inputs:
        files = []
        with suppress(ValueError):  # what was fitted may be gone by now
            files = expand(given)
        if clash := same_file(path, files):
            raise ValueError(f"The report would overwrite the input {clash}. Choose another name.")
    if path == "-" or os.path.splitext(path)[1].lower() not in ("", ".html", ".htm"):
        raise ValueError(f"A report is a web page, so its name must end in .html, unlike {path!r}.")


def odd_rows(
    cells: Sequence[OddCell], names: Sequence[str], places: RowPlaces | None, data: Any, n_cells: int
) -> dict[str, Any]:
    """Rows are called what the user would look them up by."""
    if places:
        unit, labels = places.of(0).unit, [places.label(cell.position) for cell in cells]
        counting = f"{unit.capitalize()}s are numbered as in the file, from 1."
    elif is_instance(data, "pandas", "DataFrame") or is_instance(data, "pandas", "Series"):
        unit, labels = "index", [str(data.index[cell.position]) for cell in cells]
        counting = "Rows are named by the frame’s index."
    else:
        unit, labels, counting = "row", [str(cell.position) for cell in cells], "Rows are counted from 0."
    rows = [
        {
            "label": label,
            "cluster": cell.cluster,
            "column": names[cell.column],
            "value": wording.cell(cell.value),
            "expected": wording.estimate(cell.expected, cell.value),
            "rarity": wording.rarity(cell.tail),
            "striking": cell.tail * n_cells < _BY_CHANCE,
        }
        for label, cell in zip(labels, cells, strict=True)
    ]
    return {"rows": rows, "unit": unit.capitalize(), "counting": counting, "n_cells": n_cells}


def grouped(columns: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    """Columns that differ in nothing but their ``name`` share a line."""
    lines: dict[tuple[Any, ...], dict[str, Any]] = {}
    for column in columns:
        key = column["kind"], column["limits"], column["gaps"]
        lines.setdefault(key, column | {"names": []})["names"].append(column["name"])
    return list(lines.values())


def left_out(columns: Iterable[Any], used: Sequence[str], roles: Mapping[str, str]) -> dict[str, list[str]]:
    """The data's other columns, under what each served for."""
    groups: dict[str, list[str]] = {}
    own = set(used)
    for name in map(str, columns):
        if name not in own:
            groups.setdefault(roles.get(name, "Columns left out"), []).append(name)
    return groups


def _visible(value: Any) -> Any:
    """Markup, which only the templates make, is of another type."""
    return _UNSHOWN.sub(lambda found: ascii(found[0])[1:-1], value) if type(value) is str else value


def write(path: Path, template: str, **facts: Any) -> None:
    environment = Environment(
        loader=PackageLoader("gaussmix.report"),
        autoescape=True,
        undefined=StrictUndefined,
        finalize=_visible,
    )
    for spell in wording.count, wording.percent, wording.short, wording.score, counted:
        environment.filters[spell.__name__] = spell
    environment.filters["basename"] = lambda label: os.path.basename(label.rstrip(os.sep)) or label
    page = environment.get_template(template).render(version=__version__, most_listed=MOST_LISTED, **facts)
    with replacing(path) as file:
        file.write(page.encode())
