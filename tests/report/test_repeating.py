"""The command on a page gives the same result again."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import gaussmix as gx
from gaussmix.cli import run

pytestmark = pytest.mark.usefixtures("report", "without_figures")


@pytest.mark.skipif(
    os.name != "posix" or not shutil.which("bash"), reason="the command is quoted for a POSIX shell"
)
@pytest.mark.parametrize(
    "command", [["fit", "-k", "3-4", "--covariance", "full", "--seed", "5"], ["learn", "--effort", "0.1"]]
)
def test_the_shell_command(command, table, read):
    name, file = "it's $y `id`\t\\", '-a "b" * é\n.csv'
    table.rename(columns={"y": name}).to_csv(file, index=False)
    assert (
        run([*command, "--columns", "x", "--columns", name, "-o", "m.json", "--report", "r.html", "--", file])
        == 0
    )
    code, before = read("r.html").code, {path: path.read_bytes() for path in map(Path, ["m.json", "r.html"])}
    for path in before:
        path.unlink()
    # A real shell splits the words, and this process runs them.
    words = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {code}"]).decode().split("\0")
    assert (words[0], run(words[1:-1])) == ("gaussmix", 0)
    assert {path: path.read_bytes() for path in before} == before


@pytest.mark.filterwarnings("ignore::gaussmix.InputWarning", "ignore::gaussmix.CollapseWarning")
def test_the_python_call(table, report):
    table.assign(y=table.y.mask(table.index == 3, -999), w=1 + table.index % 3).to_csv("t.csv", index=False)
    weights, opened = np.linspace(1, 2, 200), gx.open_files("t.csv", missing=["-999"], weight_column="w")
    cases = [
        (
            "fit",
            gx.fit(opened, np.int64(3), covariance="VEV", seed=4, transform={"x": (0, np.inf)}),
            "t.csv",
            {},
        ),
        ("fit", gx.fit(table, 3, sample_weight=weights, categorical=True), table, {"sample_weight": weights}),
        ("selection", gx.select(table, range(3, 5), covariance=("diag",), columns=["y", "x"]), table, {}),
        ("model", gx.learn(Path("t.csv"), effort=0.1, exclude=["w"], seed=2), "t.csv", {}),
        ("model", gx.learn(opened, effort=0.1), "t.csv", {}),
    ]
    for name, result, data, arrays in cases:
        page = report(result, data, **arrays)
        exec(page.code, scope := {"data": data, **arrays})
        for one, path in ((result, "first.json"), (scope[name], "second.json")):
            getattr(one, "best", one).save(path)
        assert Path("first.json").read_bytes() == Path("second.json").read_bytes()
        assert not page.soup.select(".alert:-soup-contains('not the rows', 'others')")
        assert ("-999" in page.text("#odd")) == (result is cases[3][1])


def test_a_page_admits_what_it_cannot_repeat(table, report):
    assert "No fixed seed" in report(gx.fit(table[["x"]], 2, seed=None), table).text("#repeat")
    gx.learn(table[:30], effort=0.1).save("model.json")
    assert "was not kept" in report(gx.load("model.json"), table[:30]).text("#repeat")


def test_further_checks_join_the_page_and_leave_json_clean(table, read, capsys):
    table.to_csv("t.csv", index=False)
    assert run("fit t.csv -k 3 --merge 2 --stability 2 --json --report r.html".split()) == 0  # noqa: SIM905
    assert json.loads(capsys.readouterr().out)["k"] == 3
    assert "merged into 2 clusters" in read("r.html").text("#checks")
    assert "Stability in 2 resamples" in read("r.html").text("#checks")


def test_a_page_opens_with_a_failed_stability_check(table, read):
    rows = np.random.default_rng(0).normal(size=(200, 4))
    for name, values in ("blob", rows), ("apart", rows + 20 * (np.arange(200) % 4)[:, None]):
        np.save(f"{name}.npy", values)
        assert run(f"fit {name}.npy -k 4 --covariance EEI --stability 4 --report {name}.html".split()) == 0
    assert read("blob.html").text(".alert").startswith("The stability check failed")
    assert "check failed" not in Path("apart.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit t.csv --report t.csv --overwrite", "overwrite the input"),
        ("fit t.csv -o r.html --report r.html", "two outputs"),
        ("learn - --report r.html", "Save the pipe to a file"),
    ],
)
def test_mistakes_are_refused_before_the_fit(line, message, capsys):
    Path("t.csv").write_text("not a table")
    assert run(line.split())
    assert message in capsys.readouterr().err
    assert os.listdir() == ["t.csv"]
