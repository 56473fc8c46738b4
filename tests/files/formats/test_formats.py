"""What is particular to one format, and the limits of each."""

import gzip
import io
import re
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gaussmix as gx
from gaussmix.files import Dialect, open_table, records
from gaussmix.files.formats import json_lines

ARFF = """% A comment, first
@RELATION 'two flowers'

@attribute 'sepal length' NUMERIC
@attribute width real [0.0, 9.0]
% Another
@attribute note string
@attribute class {1,2}
@DATA
5.1, 3.5, 'it\\'s, long', 1
% Among the rows
?,3,plain,2
4.5,2,?,?
%
"""


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def workbook(**cells):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in ["a", "b"], [1.25, 2], [3, 5], [7, 1]:
        book.active.append(row)
    book.active["Z1048576"].number_format = "0.00"  # formatted, but empty
    for place, value in cells.items():
        book.create_sheet("far").append(["a"])
        book["far"][place] = value
    book.save(file)
    return file.getvalue()


def test_arff(read, tmp_path):
    names, rows, _ = read(ARFF)
    assert names == ("sepal length", "width")
    np.testing.assert_array_equal(rows, [[5.1, 3.5], [np.nan, 3], [4.5, 2]])
    with open_table(tmp_path / "table.csv", Dialect()) as table:
        batch = next(table.batches())
        assert batch.labels(2).to_pylist() == ["it's, long", "plain", None]
        assert batch.labels(3).to_pylist() == ["1", "2", None]
    with pytest.raises(ValueError, match="sparse"):
        read(ARFF.partition("5.1")[0] + "{0 1, 3 2}\n")


def test_json_lines(read, monkeypatch):
    monkeypatch.setattr(json_lines, "BLOCK", 100)
    content = '{"a": 1, "b": null, "id": "007"}\n\n' * 9 + '{"b": 1.125, "a": "NA"}\n{"a": 2.5, "b": "3,5"}'
    names, rows, _ = read(content)
    assert names == ("a", "b")
    np.testing.assert_array_equal(rows, [[1, np.nan]] * 9 + [[np.nan, 1.125], [2.5, 3.5]])
    for line, message in ('{"c": 1}', "line 21 has the key 'c'"), ('{"a": 1', "line 21 is not a whole"):
        with pytest.raises(ValueError, match=message):
            read(f"{content}\n{line}")
    with pytest.raises(ValueError, match="one JSON document"):
        read('[\n {"a": 1},\n {"a": 2}\n]')


@pytest.mark.parametrize("codec", ["zstd", "lz4", "zip"])
def test_compression(codec, read):
    text = b"a,b\n" + b"1,2\n3,5\n" * 50
    packed = (
        zipped({"t.csv": text, "__MACOSX/._t.csv": "x"}) if codec == "zip" else pa.compress(text, codec, True)
    )
    assert read(packed)[1].tolist() == [[1, 2], [3, 5]] * 50
    with pytest.raises(ValueError, match="cut short"):
        read(packed[:-5])


def test_checksums_are_verified(read):
    values, file = np.arange(50) / 7, io.BytesIO()
    pq.write_table(pa.table({"a": values}), file, write_page_checksum=True, compression="none")
    with zipfile.ZipFile(io.BytesIO(workbook())) as archive:
        stored = zipped({name: archive.read(name) for name in archive.namelist()})
    for content, old, new in (
        (file.getvalue(), values[5].tobytes(), values[6].tobytes()),
        (stored, b"1.25", b"7.25"),
    ):
        read(content)
        with pytest.raises(ValueError, match="damaged"):
            read(content.replace(old, new, 1))


@pytest.mark.filterwarnings("ignore:Stored array in format")
@pytest.mark.parametrize(
    "names", [("größe", "b"), ("größe\xa0", "温度"), tuple(f"column_{j}" for j in range(600))]
)
def test_the_names_of_npy_fields(names, read):
    np.save(file := io.BytesIO(), np.ones(2, [(name, "f8") for name in names]))
    assert read(file.getvalue())[0] == names


def test_a_stray_cell_is_refused_before_its_sheet_is_loaded(read):
    content = workbook(XFD1048576="x")
    assert read(content)[1].tolist() == [[1.25, 2], [3, 5], [7, 1]]
    with pytest.raises(ValueError, match="'far' reaches to XFD1048576"):
        read(content, sheet="far")


@pytest.mark.parametrize("delimiter", ", ")
@pytest.mark.parametrize("place", range(4))
def test_blank_lines_are_never_split(place, delimiter, read, monkeypatch):
    split = records.Splitter.tidy
    seen = []
    monkeypatch.setattr(records.Splitter, "tidy", lambda self, line: seen.append(line) or split(self, line))
    lines = [f"a{delimiter}b\n", f"1.5{delimiter}2\n", f"3{delimiter}x\n"]
    lines.insert(place, "\n" * 3_000_000)
    with pytest.raises(ValueError, match=f"line {3 if place == 3 else 3_000_003}, column 'b'"):
        read(gzip.compress("".join(lines).encode(), 1))
    assert len(seen) < 100


def test_endless_comments_are_refused(read):
    content = "#\n" * 30_000 + "a\n1\n"
    with pytest.raises(ValueError, match="more than 20,000 lines of comments"):
        read(content)
    assert read(content, skip_rows=30_000)[1].item() == 1


def test_rows_of_bare_delimiters_keep_their_place(read, out_of_core):
    _, rows, _ = read("a,b\n1,2\n" + ",\n" * 3000 + "3,5\n" + ",\n" * 3000)
    assert (len(rows), rows[-1].tolist(), np.isnan(rows[1:-1]).all()) == (3002, [3, 5], True)


def test_a_wide_table(read):
    rows = np.arange(6000).reshape(3, 2000) ** 2 % 97
    content = "".join(",".join(map(str, row)) + "\n" for row in [[f"c{j}" for j in range(2000)], *rows])
    np.testing.assert_array_equal(read(content)[1], rows)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_the_first_accent_may_come_late(encoding, tmp_path, out_of_core):
    (path := tmp_path / "t.csv").write_bytes(
        ("a,town\r\n" + "1,Bonn\r\n" * 3000 + "2,Köln\r\n").encode(encoding)
    )
    with open_table(path, Dialect()) as table:
        towns = [town for batch in table.batches() for town in batch.labels(1).to_pylist()]
    assert towns == ["Bonn"] * 3000 + ["Köln"]


def test_an_encoding_that_cannot_be_told_names_the_option(read, out_of_core):
    with pytest.raises(ValueError, match=re.escape("with encoding=")):
        read("a,é\n".encode() + b"1,x\n" * 3000 + "2,é\n".encode("cp1252"))


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_line_breaks_in_a_cell_keep_their_spelling(ending, tmp_path, out_of_core):
    cells = ["one\r\ntwo\nthree", "plain", "old\rMac\r", "\r\n\r\n"] * 150
    lines = ["a,t", *(f'{i},"{cell}"' for i, cell in enumerate(cells))]
    (path := tmp_path / "t.csv").write_bytes(ending.join(lines).encode())
    with open_table(path, Dialect()) as table:
        assert [cell for batch in table.batches() for cell in batch.columns[1].to_pylist()] == cells


def test_nested_json_values_are_no_categories(tmp_path):
    rows = [f'{{"x": {i}, "tags": [{i}], "kind": "{"ab"[i % 2]}"}}\n' for i in range(9)]
    (tmp_path / "t.jsonl").write_text("".join(rows))
    with gx.open_files(tmp_path / "t.jsonl", categorical=True) as source:
        assert source.names == ("x", "kind")


@pytest.mark.parametrize("control", ["\0", "\x01"])
def test_a_control_code_in_plain_text_does_not_settle_the_encoding(control, tmp_path):
    text = f"a,town\n1,Bonn{control}\n" + "1,Bonn\n" * 20_000 + "2,Köln\n" * 2
    (tmp_path / "t.csv").write_bytes(text.encode())
    with gx.open_files(tmp_path / "t.csv", categorical="town") as source:
        assert "Köln" in source.levels[1]
