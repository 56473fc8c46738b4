"""What a person sees: results on standard output, notes and progress on standard error."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import click

from gaussmix._json import as_json
from gaussmix._platform import shell_word


def say(message: str) -> None:
    from gaussmix.errors import printable

    with suppress(OSError):  # a note that cannot be shown must not cost the result
        print("\n".join(map(printable, message.split("\n"))), file=sys.stderr)


def in_flags(message: str | BaseException) -> str:
    """The library's remedies name its arguments. Here they are the flags of the running command."""
    from gaussmix.errors import Note, note_of

    return (Note(message) if isinstance(message, str) else note_of(message)).spelt(_flag)


def voice(findings: Iterable[Any] = ()) -> Any:
    """How a report speaks of the running command."""
    from gaussmix.report import Voice

    return Voice(in_flags, click.get_current_context().meta["command"], tuple(findings))


def _flag(name: str, value: Any) -> str | None:
    name = "censored" if name == "intervals" else name
    for option in click.get_current_context().command.params:
        if option.name == name and isinstance(option, click.Option):
            if value is None or isinstance(value, bool):
                return (option.opts if value is not False else option.secondary_opts)[-1]
            values = value if isinstance(value, list | tuple) else [value]
            return " ".join(f"{option.opts[-1]} {shell_word(str(one))}" for one in values)
    return None


def say_notes(notes: Iterable[str | Warning], heading: str = "Note") -> None:
    """A command says each thing once, though it be both a warning and a note."""
    said = click.get_current_context().meta.setdefault("said", set())
    for text in map(in_flags, notes):
        if text not in said:
            said.add(text)
            say(f"{heading}: {text}")


def print_json(result: object) -> None:
    print(as_json(result))


def print_table(rows: Sequence[Sequence[object]]) -> None:
    from gaussmix.errors import printable
    from gaussmix.models.display import aligned

    print(aligned([[f"{c:.6g}" if isinstance(c, float) else printable(str(c)) for c in row] for row in rows]))


@contextmanager
def counting_rows(verb: str, total: int | None, *, shown: bool = True) -> Iterator[Callable[[int], None]]:
    """Yield a function that moves a bar to so many rows. There is a bar only on a terminal."""
    if not (shown and sys.stderr.isatty()):
        yield lambda _: None
        return
    from rich.progress import BarColumn

    from gaussmix.progress import bars_on_stderr

    with bars_on_stderr(verb, BarColumn(), "{task.completed:,} rows") as bar:
        task = bar.add_task(verb, total=total)
        yield lambda done: bar.update(task, completed=done)
