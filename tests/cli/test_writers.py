"""What is only carried comes out as it went in, and what is written can be read back."""

import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.utils.escape import unescape

import gaussmix as gx
from gaussmix.cli import rows
from gaussmix.files.writers import workbook

CODES = [
    *[
        "007",
        "+441234567890",
        "+44 (0)20 7946-0958",
        "+1-555-0100",
        "45E678",
        "12E3",
        "1e5",
        "0x1F",
        "1.",
        ".5",
    ],
    *[
        "9007199254740993",
        "-9223372036854775807",
        "0.12345678901234567890",
        "192.168.100.200",
        "3,7",
        "1,234",
    ],
    *[
        " 12",
        "12 ",
        "1 234",
        "inf",
        "None",
        "-",
        "--",
        "#5",
        "%",
        "'7",
        'a "b"',
        "x;y",
        "a\tb",
        "two\nlines",
        "two\r\nlines",
        "é温",
    ],
    *[
        "http://example.com/a?b=1",
        "mailto:a@b.c",
        "{=1+1}",
        "<r><t>x</t></r>",
        "a&amp;",
        "#DIV/0!",
        "1-2",
        "😀",
    ],
    *["2020-02-30", "1899-12-31", "bell\x07", "_x0041_", "_x005F_"],
]


@pytest.fixture(autouse=True)
def plane(folder):
    gx.Gaussian([0, 0], [[1, 0.5], [0.5, 1]], names=["a", "b"]).save("g.json")


def save(path, columns, **options):
    """With the model's columns last, and a gap in the first row."""
    n = len(next(iter(columns.values())))
    columns = {**columns, "a": [f"{i}.5" for i in range(n)], "b": ["", *["1"] * (n - 1)]}
    with open(path, "w", encoding="utf-8", newline="") as file:
        csv.writer(file, **options).writerows([list(columns), *zip(*columns.values(), strict=True)])


def value_of(cell):
    """openpyxl leaves the format's escapes, such as _x000D_, to its caller."""
    assert cell.data_type not in ("f", "e")
    assert cell.hyperlink is None
    return unescape(cell.value) if cell.data_type == "s" else cell.value


def read(path):
    if path.endswith(".parquet"):
        return pq.read_table(path).to_pydict()
    if path.endswith(".xlsx"):
        columns = openpyxl.load_workbook(path).active.iter_cols()
        return {name.value: list(map(value_of, cells)) for name, *cells in columns}
    with open(path, encoding="utf-8", newline="") as file:
        if path.endswith(".jsonl"):
            lines = list(map(json.loads, file))
        else:
            lines = list(csv.DictReader(file, delimiter="\t" if path.endswith(".tsv") else ","))
    return {name: [line[name] for line in lines] for name in lines[0]}


@pytest.mark.parametrize("output", ["out.csv", "out.tsv", "out.jsonl", "out.parquet", "out.xlsx"])
@pytest.mark.parametrize("command", ["predict", "impute", "condition --target b"])
def test_carried_cells_survive(command, output, cli):
    rng = np.random.default_rng(len(command + output))
    columns = {f"only{j}": [code] * 9 for j, code in enumerate(CODES)}
    columns |= {f"late{j}": ["12"] * 8 + [code] for j, code in enumerate(CODES)}
    columns |= {f"mixed{j}": rng.choice(CODES, 9).tolist() for j in range(10)}
    columns["version"] = ["1.9"] * 8 + ["1.10"]
    columns = {name: columns[name] for name in rng.permutation(list(columns)).tolist()}
    save("in.csv", columns, quoting=csv.QUOTE_ALL)
    cli(f"{command} g.json in.csv -o {output}")
    assert {name: cells for name, cells in read(output).items() if name in columns} == columns
    cli(f"predict g.json {output} -o again.csv")
    assert {name: cells for name, cells in read("again.csv").items() if name in columns} == columns


@pytest.mark.parametrize("output", ["out.jsonl", "out.parquet", "out.xlsx"])
def test_carried_numbers_become_numbers(output, cli):
    x = np.random.default_rng(0).normal(size=3) * [1, 1e-9, 1e20]
    columns = {"n": ["3", "NA", "-999"], "price": ["1.50", "", "2.25"], "shortest": list(map(str, x))}
    save("in.csv", columns | {"numpy": [f"{value:.18e}" for value in x]})
    cli(f"predict g.json in.csv --missing -999 -o {output}")
    got = read(output)
    assert repr(got["n"]) == "[3, None, -999]"
    assert (got["price"], got["shortest"], got["numpy"]) == ([1.5, None, 2.25], list(x), list(x))


def test_a_workbook_keeps_text_apart_from_numbers(cli):
    pd.DataFrame({"a": [1.5, 2], "b": [1, 2], "code": ["12", "34"], "n": [12, "NA"]}).to_excel(
        "in.xlsx", index=False
    )
    cli("predict g.json in.xlsx -o out.jsonl")
    assert (read("out.jsonl")["code"], read("out.jsonl")["n"]) == (["12", "34"], [12, None])


@pytest.mark.parametrize("output", ["out.parquet", "out.xlsx"])
def test_a_late_cell_decides_a_whole_column(output, cli, monkeypatch):
    monkeypatch.setattr(rows, "BATCH_CELLS", 16)
    columns = {"code": ["1.50", "NA"] * 5 + ["07"], "x": ["1"] * 10 + ["1.5"], "late": [""] * 10 + ["2"]}
    save("in.csv", columns)
    cli(f"predict g.json in.csv -o {output}")
    got = read(output)
    assert (got["code"], got["x"], got["late"]) == (columns["code"], [1] * 10 + [1.5], [None] * 10 + [2])


def test_verbatim_leaves_formulas_and_a_guarded_name_is_found_again(cli):
    gx.Gaussian(0, 1, names=["-log10 p"]).save("p.json")
    Path("in.csv").write_text("-log10 p,who\n1,@ann\n", encoding="utf-8")
    assert cli("impute p.json in.csv --verbatim").out == "-log10 p,who\n1,@ann\n"
    cli("impute p.json in.csv -o out.csv")
    assert Path("out.csv").read_text(encoding="utf-8") == "'-log10 p,who\n1,'@ann\n"
    assert "log_density" in cli("predict p.json out.csv").out


TYPED = {
    "id": pa.array([2**63 - 1, None]),
    "when": pa.array([1_700_000_000_123_456_789, None], pa.timestamp("ns")),
    "day": pa.array([datetime.date(2020, 2, 29), None]),
    "wait": pa.array([1500, None], pa.duration("ns")),
    "money": pa.array([Decimal("12345678901234567.10"), None]),
    "view": pa.array(["007", None], pa.string_view()),
    "kind": pa.array(["1", None]).dictionary_encode(),
    "bytes": pa.array([b"ab", None]),
}
GAPPY = {"a": [1.0, 2.0], "b": [None, 1.0]}


def test_typed_cells_survive(cli):
    nested = pa.array([[{"t": 1}], None], pa.list_(pa.struct([("t", pa.timestamp("ns"))])))
    pq.write_table(pa.table(GAPPY | TYPED | {"nested": nested}), "in.parquet")
    cli("impute g.json in.parquet -o out.parquet")
    assert pq.read_table("out.parquet").drop("b") == pq.read_table("in.parquet").drop("b")
    first = json.loads(cli("impute g.json in.parquet --json --draws 2").out.splitlines()[1])
    assert first["nested"] == [{"t": "1970-01-01 00:00:00.000000001"}]
    pq.write_table(pa.table(GAPPY | TYPED), "in.parquet")
    spelt = ["9223372036854775807", "2023-11-14 22:13:20.123456789", "2020-02-29", "1500ns"]
    spelt += ["12345678901234567.10", "007", "1", "ab"]
    assert [str(first[name]) for name in TYPED] == spelt
    assert cli("impute g.json in.parquet").out.splitlines()[1].split(",")[2:] == spelt


def test_a_sheet_gets_excels_types_only_where_they_lose_nothing(cli):
    moment = datetime.datetime(2021, 3, 4, 5, 6, 7, 89000)
    kept = {
        "float": [0.1 + 0.2, 1.5e-30],
        "whole": [-999_999_999_999_999, None],
        "truth": [False, None],
        "moment": [moment, datetime.datetime(1900, 3, 1)],
        "=name": ["=1+1", "@A1"],
        "typed text": ["2020-02-29", "2021-01-01"],
    }
    changed = {
        "odd": ([-np.inf, np.nan], ["-inf", None]),
        "past 2^53": ([2**53 + 1, 7], ["9007199254740993", "7"]),
        "price": ([Decimal("1.10"), Decimal("-0.07")], [1.1, -0.07]),
        "early": ([datetime.date(1900, 2, 28), None], ["1900-02-28", None]),
        "zoned": ([moment.replace(tzinfo=datetime.UTC), None], ["2021-03-04 05:06:07.089000Z", None]),
    }
    given = GAPPY | TYPED | kept | {name: cells for name, (cells, _) in changed.items()}
    pq.write_table(pa.table(given), "in.parquet")
    cli("impute g.json in.parquet -o out.xlsx")
    got = read("out.xlsx")
    expected = kept | {name: cells for name, (_, cells) in changed.items()}
    assert repr({name: got[name] for name in expected}) == repr(expected)
    spelt = ["9223372036854775807", "2023-11-14 22:13:20.123456789", datetime.datetime(2020, 2, 29), "1500ns"]
    assert [got[name] for name in TYPED] == [
        [x, None] for x in (*spelt, "12345678901234567.10", "007", "1", "ab")
    ]
    cli("impute g.json out.xlsx -o again.xlsx")
    again = read("again.xlsx")
    assert {name for name in got if repr(again[name]) != repr(got[name])} == {"typed text"}


def test_dates_and_truth_values_in_text_reach_a_sheet_as_such(cli, monkeypatch):
    monkeypatch.setattr(rows, "BATCH_CELLS", 8)
    columns = {"day": ["2020-02-29", "NA", "2021-01-01 12:00:00"], "truth": ["TRUE", "", "false"]}
    save("in.csv", columns | {"both": ["2020-02-29", "NA", "true"], "country": ["NA"] * 3})
    cli("impute g.json in.csv -o out.xlsx")
    got = read("out.xlsx")
    assert got["day"] == [datetime.datetime(2020, 2, 29), None, datetime.datetime(2021, 1, 1, 12)]
    assert repr(got["truth"]) == "[True, None, False]"
    assert (got["both"], got["country"]) == (["2020-02-29", "NA", "true"], ["NA"] * 3)


def test_a_sheet_keeps_every_bit_of_a_number(cli):
    for output in "out.xlsx", "out.parquet":
        cli(f"sample g.json -n 300 --seed 0 -o {output}")
    assert read("out.xlsx") == read("out.parquet")
    assert cli("impute g.json out.xlsx --json").out == cli("impute g.json out.parquet --json").out


def test_what_a_sheet_cannot_hold_is_refused_and_the_old_file_stays(cli, monkeypatch):
    save("in.csv", {"text": ["x" * 32_767, "😀" * 16_383]})
    cli("impute g.json in.csv -o out.xlsx")
    assert read("out.xlsx")["text"] == ["x" * 32_767, "😀" * 16_383]
    before = Path("out.xlsx").read_bytes()
    save("long.csv", {"text": ["x", "😀" * 16_384]})
    pq.write_table(pa.table(GAPPY | {"list": [[1], [2]]}), "nested.parquet")
    monkeypatch.setattr(workbook, "MOST_COLUMNS", 5)
    for line, message in {
        "sample g.json -n 1048576": "holds 1,048,575 rows",
        "impute g.json long.csv": "Row 2 of column 'text' is longer than the 32,767",
        "predict g.json in.csv": "holds 5 columns, and there are 6",
        "impute g.json nested.parquet": "Column 'list' holds list",
    }.items():
        assert message in cli(f"{line} -o out.xlsx", status=1).err
    monkeypatch.setattr(workbook, "MOST_ROWS", 2)
    assert "holds 1 rows" in cli("impute g.json in.csv -o out.xlsx", status=1).err
    assert "compressed already" in cli("sample g.json -o out.xlsx.gz", status=1).err
    assert Path("out.xlsx").read_bytes() == before
    assert not list(Path().glob(".partial*"))


def test_pandas_gets_back_its_index_and_types(cli):
    frame = pd.DataFrame(
        {"a": [1.0, 2.0], "b": pd.array([None, 1], "Int64"), "n": pd.array([1, None], "Int8")}
    )
    frame.set_axis([7, 3]).to_parquet("in.parquet")
    cli("impute g.json in.parquet -o out.parquet")
    expected = frame.assign(b=[0.5, 1]).set_axis([7, 3])
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected)
    filled = gx.load("g.json").impute(pq.read_table("in.parquet"))
    pd.testing.assert_frame_equal(filled.to_pandas(), expected)


def test_parts_whose_types_differ(cli):
    Path("in").mkdir()
    pq.write_table(pa.table(GAPPY | {"note": [None, None], "x": [1, 2]}), "in/0.parquet")
    pq.write_table(pa.table(GAPPY | {"note": ["u", "v"], "x": [0.5, 3]}), "in/1.parquet")
    cli("predict g.json in -o out.parquet")
    assert (read("out.parquet")["note"], read("out.parquet")["x"]) == ([None, None, "u", "v"], [1, 2, 0.5, 3])


def test_json_lines_whose_types_show_late(cli, monkeypatch):
    from gaussmix.files.formats import json_lines

    monkeypatch.setattr(json_lines, "BLOCK", 50)
    lines = [{"a": 1, "b": 1, "note": None, "x": 1}] * 5 + [{"a": 1, "b": 1, "note": "u", "x": 0.5}]
    Path("in.jsonl").write_text("\n".join(map(json.dumps, lines)), encoding="utf-8")
    cli("predict g.json in.jsonl -o out.parquet")
    assert (read("out.parquet")["note"][-2:], read("out.parquet")["x"][-2:]) == ([None, "u"], [1, 0.5])


@pytest.mark.parametrize("ending", ["gz", "bz2", "xz", "zst", "lz4"])
def test_a_compressed_name_gets_compressed_rows(ending, cli):
    cli(f"sample g.json --seed 0 -o out.csv.{ending}")
    module = {"gz": gzip, "bz2": bz2, "xz": lzma}.get(ending)
    with (module.open if module else pa.input_stream)(f"out.csv.{ending}") as file:
        assert file.read().decode() == cli("sample g.json --seed 0").out
    assert cli(f"impute g.json out.csv.{ending}").out == cli("sample g.json --seed 0").out


@pytest.mark.parametrize("output", ["out.csv.br", "out.tar.gz", "out.csv.gz.gz", "out.xlsm"])
def test_a_format_that_is_not_written_is_refused(output, cli):
    assert "Cannot write the format" in cli(f"sample g.json -o {output}", status=1).err


def test_batches_allow_for_added_columns_and_long_text(cli, monkeypatch):
    from gaussmix.files.writers.text import Text

    sizes = []
    monkeypatch.setattr(Text, "_write", lambda _, t: sizes.append((len(t) * t.num_columns, t.nbytes)))
    monkeypatch.setattr(rows, "BATCH_CELLS", 1000)
    monkeypatch.setattr(rows, "_BATCH_BYTES", 50_000)
    gx.Mixture([0.01] * 100, np.arange(100.0), np.ones(100), names=["a"]).save("many.json")
    save("in.csv", {"text": ["x" * 2000] * 50})
    cli("predict many.json in.csv --probabilities")
    cli("impute g.json in.csv --draws 10")
    assert (np.max(sizes, axis=0) <= [1000, 55_000]).all()


def test_a_title_with_a_control_code_is_well_formed_svg(cli):
    from xml.dom import minidom

    cli("plot g.json -o p.svg --title", "\x1b[31mred")
    assert "\\x1b[31mred" in minidom.parse(io.BytesIO(Path("p.svg").read_bytes())).toxml()
