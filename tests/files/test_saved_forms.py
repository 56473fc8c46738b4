"""Each ordinary way of saving a table gives the clean file's numbers."""

import bz2
import csv
import gzip
import io
import lzma
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"


@pytest.fixture(params=["penguins", "faithful"])
def path(request):
    return (
        PENGUINS if request.param == "penguins" else request.getfixturevalue("shared_data") / "faithful.csv"
    )


@pytest.fixture
def frame(path):
    return pd.read_csv(path)


def as_csv(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n", **options})


def with_line(frame, position, line, **options):
    lines = as_csv(frame, **options).splitlines()
    lines.insert(position, line)
    return "\n".join(lines) + "\n"


def binary(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def bare(frame, delimiter=","):
    return delimiter * (frame.shape[1] - 1)


def accented(frame):
    return frame.assign(site=np.resize(["Île Rosée", "Köln Süd", "Año Nuevo"], len(frame)))


def workbook(frame, *, cover=False, **options):
    def write(file):
        with pd.ExcelWriter(file, engine="openpyxl") as book:
            if cover:
                pd.DataFrame({"Read me": ["Field season", "Do not edit"]}).to_excel(book, sheet_name="About")
            frame.to_excel(book, sheet_name="Data", index=False, **options)
            if options:
                book.sheets["Data"]["A1"] = "Measurements, 2009"

    return binary(write)


FORMS = {
    "clean": as_csv,
    "semicolons": lambda f: as_csv(f, sep=";"),
    "tabs": lambda f: as_csv(f, sep="\t"),
    "bars": lambda f: as_csv(f, sep="|"),
    "single spaces": lambda f: as_csv(f, sep=" ", na_rep="NA"),
    "space-aligned": lambda f: f.to_string(index=False),
    "space-aligned with row labels": lambda f: f.to_string(),
    "space-aligned with spaces in cells": lambda f: accented(f).to_string(index=False, col_space=20),
    "decimal commas and semicolons": lambda f: as_csv(f.round(3), sep=";", decimal=","),
    "decimal commas and tabs": lambda f: as_csv(f, sep="\t", decimal=","),
    "decimal commas in quotes": lambda f: as_csv(f, decimal=","),
    "sep= line": lambda f: with_line(f, 0, "sep=;", sep=";"),
    "every cell quoted": lambda f: as_csv(f, quoting=csv.QUOTE_ALL),
    "exponents": lambda f: as_csv(f, float_format="%.10E"),
    "BOM": lambda f: as_csv(f).encode("utf-8-sig"),
    "UTF-16": lambda f: as_csv(accented(f), sep="\t", lineterminator="\r\n").encode("utf-16"),
    "UTF-16 without a BOM": lambda f: as_csv(f).encode("utf-16-le"),
    "UTF-16 big-endian": lambda f: ("\ufeff" + as_csv(f)).encode("utf-16-be"),
    "Windows code page": lambda f: as_csv(accented(f), sep=";", decimal=",").encode("cp1252"),
    "CRLF": lambda f: as_csv(f, lineterminator="\r\n"),
    "CR": lambda f: as_csv(f, lineterminator="\r"),
    "mixed line ends": lambda f: as_csv(f).replace("\n", "\r\n", 40),
    "no final line end": lambda f: as_csv(f).rstrip("\n"),
    "title": lambda f: "Field measurements, second season\n\n" + as_csv(f),
    "title padded with delimiters": lambda f: f"Survey{bare(f)}\n{bare(f)}\n" + as_csv(f),
    "metadata": lambda f: "Exported:,2024-03-01\nRows:,272\n\n" + as_csv(f),
    "comments": lambda f: "# made by hand\n# units: mm, g\n" + with_line(f, 30, "# a pause"),
    "blank line": lambda f: with_line(f, 5, ""),
    "line of spaces": lambda f: with_line(f, 5, "   "),
    "empty rows at the end": lambda f: as_csv(f) + f"{bare(f)}\n" * 300 + "\n\n",
    "padded cells": lambda f: as_csv(f).replace(",", " ,  "),
    "trailing delimiter": lambda f: as_csv(f).replace("\n", ",\n"),
    "row labels": lambda f: as_csv(f, index=True),
    "R's row labels": lambda f: as_csv(f, index=True, index_label=False, sep="\t"),
    "line break in a cell": lambda f: as_csv(
        f.assign(remark=np.resize(['said "so",\nthen left', "-"], len(f)))
    ),
    **{
        word: lambda f, word=word: as_csv(f, na_rep=word)
        for word in ("NA", "N/A", "null", "#N/A", "NaN", ".", ".a")
    },
    "gzip": lambda f: gzip.compress(as_csv(f).encode()),
    "bzip2": lambda f: bz2.compress(as_csv(f).encode(), 5),
    "xz": lambda f: lzma.compress(as_csv(f).encode()),
    "Parquet": lambda f: binary(f.to_parquet),
    "Parquet with an index": lambda f: binary(f.set_axis(np.arange(len(f)) ** 2).to_parquet),
    "gzipped Parquet": lambda f: gzip.compress(binary(f.to_parquet)),
    "Feather": lambda f: binary(f.to_feather),
    "Stata": lambda f: binary(lambda file: f.to_stata(file, write_index=False, version=118)),
    "old Stata": lambda f: binary(lambda file: f.to_stata(file, write_index=False, version=114)),
    "xlsx": workbook,
    "xlsx under a title": lambda f: workbook(f, startrow=3, startcol=2),
    "xlsx behind a cover sheet": lambda f: workbook(f, cover=True),
    "structured npy": lambda f: binary(
        lambda file: np.save(file, f.select_dtypes("number").to_records(False))
    ),
}

UNNAMED = {
    "no header": lambda x: as_csv(pd.DataFrame(x), header=False),
    "no header, decimal commas": lambda x: as_csv(pd.DataFrame(x), header=False, sep=";", decimal=","),
    "savetxt": lambda x: binary(lambda file: np.savetxt(file, x)),
    "npy": lambda x: binary(lambda file: np.save(file, np.ascontiguousarray(x))),
    "npy by columns": lambda x: binary(lambda file: np.save(file, np.asfortranarray(x))),
    "big-endian npy": lambda x: binary(lambda file: np.save(file, x.astype(">f8"))),
}


@pytest.mark.parametrize("size", ["small", "large"])
@pytest.mark.parametrize("form", FORMS)
def test_form(form, size, frame, read, request):
    if size == "large":
        request.getfixturevalue("out_of_core")
    numeric = frame.select_dtypes("number")
    names, rows, _ = read(FORMS[form](frame))
    assert names == tuple(numeric.columns)
    np.testing.assert_array_equal(rows, numeric.to_numpy(float))


@pytest.mark.parametrize("form", UNNAMED)
def test_form_without_names(form, frame, read):
    expected = frame.select_dtypes("number").to_numpy(float)
    names, rows, _ = read(UNNAMED[form](expected))
    assert names is None
    np.testing.assert_array_equal(rows, expected)


def test_an_empty_row_between_others_is_a_row_of_gaps(frame, read):
    _, rows, _ = read(with_line(frame, 3, bare(frame)))
    assert np.isnan(rows[2]).all()
    np.testing.assert_array_equal(np.delete(rows, 2, 0), frame.select_dtypes("number").to_numpy(float))


@pytest.mark.parametrize(("delimiter", "late"), [(",", "2.5"), (";", "2,5")])
def test_a_decimal_after_many_integers(delimiter, late, read):
    _, rows, _ = read(f"a{delimiter}b\n" + f"123456{delimiter}7\n" * 200_000 + f"{late}{delimiter}1\n")
    assert rows[-2:].tolist() == [[123456, 7], [2.5, 1]]


def test_a_column_that_begins_empty_is_kept(read, out_of_core):
    names, rows, _ = read("a,b\n" + "1,\n" * 5000 + "2,3.5\n")
    assert names == ("a", "b")
    assert np.isnan(rows[:-1, 1]).all()
    assert rows[-1].tolist() == [2, 3.5]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x\n1\n2.5\n", [[1], [2.5]]),
        ("1\n2.5\n", [[1], [2.5]]),
        ("mass\n3,6\n2\n1,85\n", [[3.6], [2], [1.85]]),
        ("a,b\n1,2\n", [[1, 2]]),
        ("1,2\n", [[1, 2]]),
        ('a,b\n"1,234,567",2\n"1,000",3\n', [[1234567, 2], [1000, 3]]),
        ("a;b\n1.234,5;2\n−3,5;1 000\n", [[1234.5, 2], [-3.5, 1000]]),
        ("a,b\nmm,g\n1,2\n3,4\n", [[1, 2], [3, 4]]),
        ("# a b\n1 2\n3 4\n", [[1, 2], [3, 4]]),
        ("0,1\n0.5,1.5\n2.5,3.5\n", [[0.5, 1.5], [2.5, 3.5]]),
        ("NA,1\n2,3\n4,5\n", [[np.nan, 1], [2, 3], [4, 5]]),
        ("red,1,2\nblue,3,4\nred,5,6\n", [[1, 2], [3, 4], [5, 6]]),
        ("land,2019,2020\nA,1.5,2\nB,3,4\n", [[1.5, 2], [3, 4]]),
        ('name,x\n"Doe, J",1\n"Roe, R",2\n', [[1], [2]]),
        ("when,x\n2024-01-02 10:00:00,1.5\n2024-01-03 11:00:00,2\n", [[1.5], [2]]),
    ],
)
def test_small_tables(text, expected, read):
    np.testing.assert_array_equal(read(text)[1], expected)


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Ü£", "utf-8"),
        ("tamaño del año", "cp1252"),
        ("Größe", "cp1252"),
        ("température °C", "cp1252"),
        ("Länge µm", "cp1252"),
        ("температура воды", "cp1251"),
    ],
)
def test_names_in_a_code_page(name, encoding, read):
    assert read(f"{name};b\n1;2\n3;5\n".encode(encoding))[0] == (name, "b")


def test_a_guessed_code_page_is_shown_and_can_be_overruled(read):
    content = "año;b\n1;2\n3;5\n".encode("cp1252")  # as good a word in cp1250
    names, _, notes = read(content)
    assert f"as in {names[0]!r}. If that is wrong, pass encoding=" in notes
    assert read(content, encoding="cp1252")[0] == ("año", "b")


def test_a_named_sheet(read):
    book = openpyxl.Workbook()
    for title, scale in ("one", 1), ("two", 10):
        sheet = book.create_sheet(title)
        for row in [["a"], [scale], [3 * scale], [2 * scale]]:
            sheet.append(row)
    content = binary(book.save)
    _, rows, notes = read(content)
    assert rows.ravel().tolist() == [1, 3, 2]
    assert "Read sheet 'one'" in notes
    assert read(content, sheet="two")[1].ravel().tolist() == [10, 30, 20]
    with pytest.raises(ValueError, match=r"no sheet 'three'.*'two'"):
        read(content, sheet="three")
