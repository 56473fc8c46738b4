"""Where output goes, and checks on its path that are made before any long work."""

import os
from collections.abc import Iterable
from typing import NamedTuple


class Destination(NamedTuple):
    """Where rows go, and how. A ``path`` of None is standard output."""

    path: str | None
    as_json: bool
    verbatim: bool
    overwrite: bool

    def check(self, inputs: Iterable[str]) -> None:
        check_destination(self.path, inputs, self.overwrite)


def check_destination(output: str | None, inputs: Iterable[str], overwrite: bool) -> None:
    """Refuse a file that cannot be written, or that is one of the inputs. None is standard output."""
    from gaussmix.atomic import descriptor, require_writable, same_file
    from gaussmix.files.folders import expand

    if output is not None:
        require_writable(output)
    streamed = output is None or descriptor(output) is not None
    files = (file for given in inputs for file in expand(given))
    if (streamed or not overwrite) and (path := same_file(output, files)):
        remedy = "Send it to another file." if streamed else "Choose another name, or pass --overwrite."
        raise ValueError(f"The output would overwrite the input {path}. {remedy}")


def check_report(report: str | None, inputs: Iterable[str], *outputs: str | None) -> None:
    """``outputs`` are the command's other files."""
    if report is not None:
        from gaussmix.report import check_path

        check_path(report, inputs)
        if os.path.realpath(report) in (os.path.realpath(path) for path in outputs if path):
            raise ValueError(f"{report} is named for two outputs. Give the report a name of its own.")


def is_stream(path: str) -> bool:
    return path == "-" or (os.path.exists(path) and not (os.path.isfile(path) or os.path.isdir(path)))
