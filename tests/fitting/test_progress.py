"""The bar shares a terminal with the user's program."""

import io
import sys

from gaussmix.progress import reporting


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_the_bar_leaves_the_streams_and_the_cursor_alone(monkeypatch):
    out, terminal = io.StringIO(), Terminal()
    monkeypatch.setattr(sys, "stdout", out)
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    with reporting(True) as report:
        report("fitting", 1, 2)
        print("the user's line")
        assert sys.stderr is terminal
    assert out.getvalue() == "the user's line\n"
    assert "fitting" in terminal.getvalue()
    assert "\x1b[?25l" not in terminal.getvalue()
