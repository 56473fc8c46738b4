"""A mistake is one clear message and loses nothing. Text from a file stays text."""

import csv
import io
import os
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("fit absent.csv", 1, "Cannot read absent.csv"),
        ("fit penguins.csv -k 0", 2, "from 1 up"),
        ("fit penguins.csv -k three", 2, "a range"),
        ("fit penguins.csv -k 1-999999999999", 2, "At most 1,000"),
        ("fit penguins.csv -k 999999999999", 1, "fewer"),
        ("fit penguins.csv -k 2 --covariance round", 1, "round"),
        ("fit penguins.csv -k 2 --tol nan", 1, "tol"),
        ("fit penguins.csv --exclude yaer", 1, "no column 'yaer'"),
        ("fit penguins.csv --columns sex", 1, "line 2, column 'sex'"),
        ("fit penguins.csv --delimiter ab", 1, "one character"),
        ("fit penguins.csv -o absent/m.json", 1, "no folder"),
        ("fit penguins.csv -o .", 1, "is a folder"),
        ("fit penguins.csv --checkpoint c.json", 2, "one -k"),
        ("fit penguins.csv --transform sqrt", 2, "bounds such as 0..1"),
        ("fit penguins.csv --transform sex=log", 1, "not among the columns fitted"),
        ("fit penguins.csv --categorical sxe", 1, "no column 'sxe'"),
        ("fit penguins.csv --weight-column year,sex", 1, "takes one column"),
        ("fit penguins.csv --labels sex,island", 1, "takes one column"),
        ("fit penguins.csv --labels sxe", 1, "no column 'sxe'"),
        ("fit penguins.csv -k 2 --resamples 9", 2, "Add --estimates"),
        ("fit penguins.csv --tails heavy", 2, "none,t,4"),
        ("condition model.json --given 0=1 --quantiles low", 2, "between 0 and 1"),
        ("sample model.json -o rows.png", 1, "Use .csv"),
        ("fit model.json", 1, "model.json"),
        (
            "show absent.json",
            1,
            "absent.json: No such file" if os.name == "posix" else "Error: absent.json: ",
        ),
        ("predict penguins.csv model.json", 1, "not a gaussmix model"),
        ("predict model.json penguins.csv -o out.xls", 1, "Use .csv"),
        ("predict model.json penguins.csv --file-columns year", 1, "one for each"),
        ("condition model.json", 2, "--given"),
        ("condition model.json penguins.csv", 1, "--target"),
        ("condition model.json --given mass=1", 1, "no column 'mass'"),
        ("condition model.json --given body_mass_g=heavy", 1, "finite number"),
        ("condition model.json --given 0=1 --given 0=2", 1, "more than once"),
        ("condition model.json --given 0=1,1=1,2=1,3=1", 1, "none free"),
        ("condition model.json --given 0=1 --target 0", 1, "both given and a target"),
        ("condition model.json --given 0=1 --quantiles 95", 2, "between 0 and 1"),
        ("impute model.json penguins.csv --sd --draws 2", 2, "one of"),
        ("sample model.json -n 1000000000000", 1, "too many"),
        ("plot model.json -o picture.bmp", 2, ".png, .svg or .pdf"),
        ("plot model.json --kind clusters --columns 0 -o p.png", 1, "2 columns"),
    ],
)
def test_a_mistake(line, status, message, cli, folder):
    result = cli(line, status=status)
    assert result.out == ""
    assert result.err.count("Error: ") == 1
    assert message in result.err
    assert sorted(os.listdir(folder)) == ["model.json", "penguins.csv"]


def test_a_table_too_wide_for_full_covariances(cli):
    np.savetxt("wide.csv", np.random.default_rng(0).normal(size=(3, 50_000)), "%.2f", ",")
    assert re.search("GiB of memory.*diag", cli("fit wide.csv -k 9", status=1).err)


@pytest.mark.parametrize("command", ["fit -k 1", "predict model.json", "impute model.json"])
def test_an_input_is_not_overwritten_unasked(command, cli):
    before = Path("penguins.csv").read_bytes()
    (os.symlink if os.name == "posix" else os.link)("penguins.csv", "link.csv")
    for source, output in ("penguins.csv", "./penguins.csv"), ("p*.csv", "link.csv"):
        assert "--overwrite" in cli(f"{command} {source} -o {output}", status=1).err
    assert Path("penguins.csv").read_bytes() == before
    cli(f"{command} penguins.csv -o penguins.csv --overwrite")
    assert Path("penguins.csv").read_bytes() != before


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_a_failure_halfway_leaves_the_old_output(output, cli, folder):
    header, _, body = Path("penguins.csv").read_text(encoding="utf-8").partition("\n")
    Path("penguins.csv").write_text(f"{header}\n{body * 80}a,b,1,2,oops,4,c,2007\n", encoding="utf-8")
    Path(output).write_text("old", encoding="utf-8")
    assert "line 27522" in cli(f"predict model.json penguins.csv -o {output}", status=1).err
    assert Path(output).read_text(encoding="utf-8") == "old"
    assert len(os.listdir(folder)) == 3


def test_escape_codes_and_markup_do_not_reach_the_terminal(cli):
    Path("t.csv").write_text("\x1b[31ma,[bold]b[/],\x1b]0;c\x07\n1,2,x\n2,1,y\n4,4,z\n", encoding="utf-8")
    lines = "fit t.csv -k 1 -o m.json", "show m.json --covariances", "condition m.json --given 1=2"
    for result in [*map(cli, lines), cli("fit t.csv --columns q", status=1)]:
        assert not re.search("[\x1b\x07]", result.out + result.err)
        assert "\\x1b[31ma" in result.out + result.err
    assert "[bold]b[/]" in cli("show m.json").out


def test_a_spreadsheet_runs_nothing_in_the_csv(cli):
    notes = ["=1+1", "+A1", "@SUM(1)", "-2+3", "\t=1", "x;=1", "-5", "-", 'a "b",\nc']
    guarded = ["'=1+1", "'+A1", "'@SUM(1)", "'-2+3", "'\t=1", *notes[5:]]
    frame = pd.DataFrame({"=x": -(np.arange(1.0, 10) ** 2), "note": notes})
    frame.to_csv("t.csv", index=False)
    cli("fit t.csv -k 1 -o m.json")
    out = cli("predict m.json t.csv").out
    header, *rows = csv.reader(io.StringIO(out))
    assert header[0] == "'=x"
    assert [row[1] for row in rows] == guarded
    assert [float(row[0]) for row in rows] == frame["=x"].tolist()
    assert '"x;=1"' in out
    cli("predict m.json t.csv -o out.parquet")
    assert pd.read_parquet("out.parquet").note.tolist() == notes
