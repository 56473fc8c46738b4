"""A command's arguments, and the checks on its outputs that are made before any long work."""

import os
from contextlib import AbstractContextManager
from dataclasses import fields
from types import SimpleNamespace
from typing import Any

from gaussmix.atomic import descriptor, require_writable, same_file
from gaussmix.files import Dialect, open_table
from gaussmix.files.folders import expand
from gaussmix.files.table import Table
from gaussmix.files.writers import Writer, writing


class Flags(SimpleNamespace):
    """Each argument and option is an attribute, under its name in ``commands``."""

    files: tuple[str, ...] = ()
    model_path = ""
    json_lines = verbatim = False
    censored: tuple[str, ...] = ()

    @property
    def reading(self) -> dict[str, Any]:
        """Those that say how to read the file."""
        return {field.name: vars(self)[field.name] for field in fields(Dialect) if field.name in vars(self)}

    @property
    def reads_pipe(self) -> bool:
        special = (os.path.exists(p) and not (os.path.isfile(p) or os.path.isdir(p)) for p in self.files)
        return "-" in self.files or any(special)

    def open_table(self) -> Table:
        return open_table(self.files, Dialect(**self.reading))

    def writing(self, path: str | None) -> AbstractContextManager[Writer]:
        """Rows go to standard output if the path is None or ``-``."""
        self.check_output(path := None if path == "-" else path)
        return writing(path, self.json_lines, self.verbatim)

    def check_output(self, path: str | None, may_overwrite: bool = True) -> None:
        """Refuse a file that cannot be written, or that is one of the inputs. None is standard output."""
        if path is not None:
            require_writable(path)
        streamed = path is None or descriptor(path) is not None
        inputs = (file for given in filter(None, (self.model_path, *self.files)) for file in expand(given))
        may_overwrite &= not streamed
        if not (may_overwrite and self.overwrite) and (clash := same_file(path, inputs)):
            remedy = (
                "Choose another name, or pass --overwrite." if may_overwrite else "Send it to another file."
            )
            raise ValueError(f"The output would overwrite the input {clash}. {remedy}")

    def check_model_outputs(self, checkpoint: str | None = None) -> None:
        self.check_output(self.output)
        if checkpoint:
            self.check_output(checkpoint, may_overwrite=False)
        if self.report is not None:
            from gaussmix.report import check_path

            check_path(self.report, self.files)
            if os.path.realpath(self.report) in map(
                os.path.realpath, filter(None, (self.output, checkpoint))
            ):
                raise ValueError(
                    f"{self.report} is named for two outputs. Give the report a name of its own."
                )
