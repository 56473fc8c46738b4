"""Telling the caller how a fit is getting on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple


class Progress(NamedTuple):
    """What a ``progress`` callback receives.

    Attributes:
        stage: "searching", "fitting" or "selecting".
        done: Rounds, steps or families finished so far.
        total: The most that the stage can take. It may end sooner.
    """

    stage: str
    done: int
    total: int


Report = Callable[[str, int, int], None]
ProgressOption = bool | Callable[[Progress], object] | None


def silent(stage: str, done: int, total: int) -> None:
    pass


@contextmanager
def reporting(progress: ProgressOption) -> Iterator[Report]:
    """True draws a bar on standard error, if that is a terminal or a notebook."""
    if callable(progress):

        def call(stage: str, done: int, total: int) -> None:
            progress(Progress(stage, done, total))

        yield call
    elif progress is True:
        from rich.console import Console
        from rich.progress import Progress as Bars

        console = Console(stderr=True)
        with Bars(
            console=console, transient=True, disable=not (console.is_terminal or console.is_jupyter)
        ) as bars:
            task = bars.add_task("reading")
            yield lambda stage, done, total: bars.update(task, description=stage, completed=done, total=total)
    elif not progress:
        yield silent
    else:
        raise ValueError(f"progress must be True, False or a function of one argument, not {progress!r}.")
