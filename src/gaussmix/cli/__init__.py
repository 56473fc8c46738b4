"""The ``gaussmix`` program. Its commands translate arguments and hold no mathematics."""

import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

import click

from gaussmix import __version__
from gaussmix._platform import CLOSED_PIPE, ENDINGS, end_by_closed_pipe, standard_stream
from gaussmix.cli.commands import COMMANDS
from gaussmix.cli.console import say


@click.group(commands=COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="gaussmix")
def program() -> None:
    """Find clusters in a table (fit) or model all of it (learn), then predict, fill gaps, sample and plot.

    \b
    Examples:
      gaussmix fit penguins.csv --exclude year -o model.json
      gaussmix learn penguins.csv -o model.json
      gaussmix predict model.json penguins.csv -o clusters.csv
      gaussmix condition model.json --given flipper_length_mm=210
      gaussmix impute model.json penguins.csv -o filled.csv
      gaussmix plot model.json penguins.csv -o clusters.png

    Results go to standard output, and notes to standard error. Each command has its own --help.
    """


def run(arguments: Sequence[str] | None = None, prepare: Callable[[], None] | None = None) -> int:
    """Run one command and return its exit status: 1 for bad input, 2 for bad arguments."""
    try:
        # Click would expand patterns and variables in every argument, columns' names too. Files do their own.
        status = program.main(
            arguments, "gaussmix", standalone_mode=False, windows_expand_args=False, obj=prepare
        )
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        return error.exit_code
    except BrokenPipeError:
        return CLOSED_PIPE
    except click.Abort:
        say("Interrupted.")
        return 128 + signal.SIGINT
    except MemoryError:
        say("Error: Out of memory. Use fewer columns or components, or --covariance diag.")
        return 1
    except (ValueError, OSError, ImportError) as error:
        say(f"Error: {_explained(error)}")
        return 1
    return status or 0


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}." if error.filename else error.strerror
    return str(error)


class _NoPandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name, name=name)


def _load_arrow_without_pandas() -> None:
    """Arrow looks for pandas once, and loading it takes longer than most commands do. Others may still import it."""
    import pyarrow

    sys.meta_path.insert(0, finder := _NoPandas())
    pyarrow.array([0])
    sys.meta_path.remove(finder)


def main() -> NoReturn:
    """Set the process up as a command-line tool, and run."""
    # Unwinding removes a half-written output.
    for ending in ENDINGS:
        if signal.getsignal(ending) == signal.SIG_DFL:
            signal.signal(ending, lambda number, _: sys.exit(128 + number))
    _open_standard_streams()
    status = run(prepare=_load_arrow_without_pandas)
    if status == CLOSED_PIPE:
        end_by_closed_pipe()
    # Python would try again to write what a full disk refused, and change the status.
    for number in (1, 2) if status else (2,):
        os.dup2(os.open(os.devnull, os.O_WRONLY), number)
    sys.exit(status)


def _open_standard_streams() -> None:
    # The next file opened would take a closed stream's number. Its stand-in drops notes, and refuses rows.
    for stream, mode in (sys.stdin, os.O_WRONLY), (sys.stdout, os.O_RDONLY), (sys.stderr, os.O_WRONLY):
        if stream is None:
            os.open(os.devnull, mode)
    # Without a buffer, as under PYTHONUNBUFFERED, a write that a signal cuts short loses the rest.
    sys.stdout = standard_stream(1, sys.stdout.encoding if sys.stdout else None)
    sys.stderr = standard_stream(2, sys.stderr.encoding if sys.stderr else None)
