"""The installed program, as a process among others."""

import gzip
import json
import os
import signal
import subprocess
import sys
import sysconfig
import time
from pathlib import Path
from subprocess import PIPE

import pytest

PROGRAM = os.path.join(sysconfig.get_path("scripts"), "gaussmix")


def program(line, **options):
    return subprocess.run(
        [PROGRAM, *line.split()], **{"stdout": PIPE, "stderr": PIPE, "timeout": 120, **options}
    )


@pytest.mark.parametrize("ending", ["sav", "dta"])
def test_the_program_writes_spss_and_stata_files(ending):
    import pyreadstat

    program(f"predict model.json penguins.csv -o scored.{ending}", check=True)
    assert getattr(pyreadstat, f"read_{ending}")(f"scored.{ending}")[1].number_rows == 344


def test_pandas_is_loaded_only_for_what_needs_it():
    import pandas as pd

    timed = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    assert b"pandas.core" not in program("impute model.json penguins.csv", env=timed, check=True).stderr
    months = pd.period_range("2024-01", periods=4, freq="M")
    pd.DataFrame({"x": [1.0, 2, 4, 8], "month": months}).to_parquet("t.parquet")
    assert b"Left out 'month'" in program("fit t.parquet -k 1 -o m.json", check=True).stderr
    assert b"\n2,2024-02," in program("predict m.json t.parquet", check=True).stdout


def test_from_a_pipe_to_every_result():
    packed = gzip.compress(Path("penguins.csv").read_bytes())
    fit = program("fit - -k 3 --exclude year --json -o new.json", input=packed, check=True)
    assert json.loads(fit.stdout)["n_rows"] == 342
    assert b"\x1b" not in fit.stderr
    assert b"10558.1" in program("show new.json", check=True).stdout
    for line, n_lines, word in [
        ("predict new.json -", 345, b"log_density"),
        ("condition new.json --given flipper_length_mm=210", 4, b"body_mass_g"),
        ("impute new.json -", 345, b"4201.75"),
        ("sample new.json -n 7", 8, b"bill_depth_mm"),
    ]:
        out = program(line, input=packed, check=True).stdout
        assert (out.count(b"\n"), word in out) == (n_lines, True), line
    program("plot new.json - --columns 0,1 -o p.png", input=packed, check=True)
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_help_loads_no_library_but_click():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "gaussmix", "--help"], capture_output=True
    )
    assert b"Examples:" in result.stdout
    assert not any(name in result.stderr for name in (b"numpy", b"pyarrow", b"rich", b"matplotlib"))


def test_a_closed_pipe_is_quiet():
    with subprocess.Popen(
        [PROGRAM, "sample", "model.json", "-n", "9999999"], stdout=PIPE, stderr=PIPE
    ) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.parametrize("name", ["SIGKILL", "SIGTERM", "SIGINT"])
@pytest.mark.posix("signals between processes")
def test_a_kill_during_a_write_leaves_the_old_file(name, folder):
    ending = signal.Signals[name]
    Path("out.csv").write_text("old", encoding="utf-8")
    command = [PROGRAM, "sample", "model.json", "-n", "99999999", "-o", "out.csv"]
    # A shell's background jobs ignore SIGINT, and their children would too.
    hear = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    with subprocess.Popen(command, stderr=PIPE, preexec_fn=hear) as process:
        while process.poll() is None and not any(path.stat().st_size for path in folder.glob(".partial-*")):
            time.sleep(0.02)
        process.send_signal(ending)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode in (-ending, 128 + ending)
    assert Path("out.csv").read_text(encoding="utf-8") == "old"
    assert ending == signal.SIGKILL or len(os.listdir(folder)) == 3


@pytest.mark.posix("limits on file size")
def test_a_disk_that_fills(folder):
    import resource

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))

    result = program("predict model.json penguins.csv -o out.csv", preexec_fn=limit)
    # A note may come first, since Python's buffer can hold the whole output until the file is closed.
    said = [line for line in result.stderr.splitlines() if not line.startswith(b"Note: ")]
    assert (result.returncode, said) == (1, [b"Error: out.csv: File too large."])
    assert len(os.listdir(folder)) == 2


def test_a_pipe_gets_every_letter_and_no_argument_is_expanded():
    text = (
        Path("penguins.csv")
        .read_text(encoding="utf-8")
        .replace("body_mass_g", "体重")
        .replace("year", "%PATH%")
    )
    Path("t.csv").write_text(text.replace("sex", "*"), encoding="utf-8")
    fit = program("fit t.cs? -k 1 --exclude %PATH% --exclude *", check=True)
    assert "体重" in fit.stdout.decode()
    assert b"%PATH%" not in fit.stdout
    assert "重さ" in program("fit t.csv --exclude 重さ").stderr.decode()


def test_appending_to_the_input_is_refused():
    with open("penguins.csv", "ab") as file:
        assert b"overwrite the input" in program("predict model.json penguins.csv", stdout=file).stderr


@pytest.mark.posix("pseudo-terminals")
def test_a_terminal_gets_bars_and_no_codes_from_the_file():
    import pty

    Path("t.csv").write_text(
        Path("penguins.csv").read_text(encoding="utf-8").replace("Adelie", "\x1b]0;title\x07"),
        encoding="utf-8",
    )

    def on_terminal(line):
        ours, theirs = pty.openpty()
        environment = os.environ | {"TERM": "xterm"}
        with subprocess.Popen([PROGRAM, *line.split()], stdout=theirs, stderr=theirs, env=environment):
            os.close(theirs)
            shown = b""
            try:
                while block := os.read(ours, 65536):
                    shown += block
            except OSError:  # how Linux says that the other end has closed
                pass
        os.close(ours)
        return shown

    shown = on_terminal("fit t.csv -k 2")
    assert b"344 rows\x1b" in shown.replace(b"\r\n", b"")
    assert b"\x1b[?25l" not in shown  # the cursor is never hidden
    shown = on_terminal("predict model.json t.csv")
    assert b"\\x1b]0;title" in shown
    assert b"\x1b" not in shown


@pytest.mark.parametrize("closed", [(1,), (2,), (0, 1, 2)])
@pytest.mark.posix("preexec_fn")
def test_a_closed_stream_does_not_cost_the_file(closed):
    result = program(
        "impute model.json penguins.csv -o out.csv", preexec_fn=lambda: list(map(os.close, closed))
    )
    assert (result.returncode, Path("out.csv").read_text(encoding="utf-8").count("\n")) == (0, 345)


@pytest.mark.posix("preexec_fn")
def test_rows_that_go_nowhere_are_an_error_and_notes_are_not():
    result = program("sample model.json", preexec_fn=lambda: os.close(1))
    assert (result.returncode, result.stderr) == (1, b"Error: standard output: Bad file descriptor.\n")
    with open("penguins.csv", encoding="utf-8") as unwritable:
        result = program("impute model.json penguins.csv", stderr=unwritable)
    assert (result.returncode, result.stdout.count(b"\n")) == (0, 345)


@pytest.mark.posix("SIGSTOP")
def test_a_write_that_a_signal_cuts_short_is_finished():
    command = [PROGRAM, "sample", "model.json", "-n", "50000"]
    with subprocess.Popen(command, stdout=PIPE, env=os.environ | {"PYTHONUNBUFFERED": "1"}) as process:
        text = process.stdout.read(1000)
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        process.send_signal(signal.SIGCONT)
        assert (text + process.stdout.read()).count(b"\n") == 50_001
