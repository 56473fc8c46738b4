"""Telling the caller how a fit is getting on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from gaussmix._stored import stored


@stored
class Progress(NamedTuple):
    """What a ``progress`` callback receives.

    Attributes:
        stage: "searching", "fitting", "selecting", "validating" or "resampling".
        done: Rounds, steps, families or resamples finished so far.
        total: The most that the stage can take. It may end sooner.
    """

    stage: str
    done: int
    total: int


Report = Callable[[str, int, int], None]
ProgressOption = bool | Callable[[Progress], object] | None


def silent(stage: str, done: int, total: int) -> None:
    pass


def bars_on_stderr(*columns: Any) -> Any:
    """rich's progress bars, where standard error is a terminal or a notebook. They leave nothing behind."""
    from rich.console import Console
    from rich.progress import Progress as Bars

    class Terminal(Console):
        def show_cursor(self, show: bool = True) -> bool:
            """It is never hidden, since a process that is killed or suspended could not show it again."""
            return show and super().show_cursor()

    console = Terminal(stderr=True)
    hidden = not (console.is_terminal or console.is_jupyter)
    return Bars(
        *columns,
        console=console,
        transient=True,
        disable=hidden,
        redirect_stdout=False,
        redirect_stderr=False,
    )


@contextmanager
def reporting(progress: ProgressOption) -> Iterator[Report]:
    """True draws a bar on standard error, if that is a terminal or a notebook."""
    if callable(progress):

        def call(stage: str, done: int, total: int) -> None:
            progress(Progress(stage, done, total))

        yield call
    elif progress is True:
        with bars_on_stderr() as bars:
            task = bars.add_task("reading")
            yield lambda stage, done, total: bars.update(task, description=stage, completed=done, total=total)
    elif not progress:
        yield silent
    else:
        raise ValueError(f"progress must be True, False or a function of one argument, not {progress!r}.")
