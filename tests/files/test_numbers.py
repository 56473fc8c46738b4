"""The decimal mark, the codes for gaps, and which words are labels."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from gaussmix.files import Dialect, open_table


@pytest.mark.parametrize("other", ["192.168.100.101", "1.234.567", '"3,7"', '"1.234,5"'])
def test_unused_columns_have_no_vote(other, read):
    content = f"a,other\n4.988,{other}\n5.125,{other}\n"
    for options in {"columns": "a"}, {"exclude": "other"}:
        assert read(content, **options)[1].ravel().tolist() == [4.988, 5.125]


def test_addresses_are_not_numbers(read):
    names, rows, _ = read("a,host\n4.988,192.168.100.101\n5.125,10.100.100.200\n")
    assert (names, rows.ravel().tolist()) == (("a",), [4.988, 5.125])


def test_each_column_has_the_mark_that_it_shows(read, out_of_core):
    _, rows, notes = read("a,b\n" + '1.5,"2,25"\n1.125,"3,125"\n' * 300)
    assert rows.tolist() == [[1.5, 2.25], [1.125, 3.125]] * 300
    assert "others have points" in notes


@pytest.mark.parametrize(
    "content",
    ["a;b\n1.5;1\n2.5;1\n3,5;1\n", "a;b\n1,5;1\n2,5;1\n3.5;1\n", "a;b\n" + "1.250;1\n" * 999 + "1;2,5\n"],
)
def test_marks_that_contradict_those_above_are_refused(content, read, out_of_core):
    with pytest.raises(ValueError, match="does not fit the decimal mark"):
        read(content)


def test_a_part_that_shows_no_mark_follows_the_one_before(read, tmp_path):
    paths = [tmp_path / "1.csv", tmp_path / "2.csv"]
    paths[0].write_text("a;b\n1.234,5;1\n")
    paths[1].write_text("b;a\n2;3.750\n")
    assert read(paths)[1].tolist() == [[1234.5, 1], [3750, 2]]


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_workbooks_numbers_are_never_parsed(decimal, read, tmp_path):
    book = openpyxl.Workbook()
    for row in ["a", "b"], [1.125, "2,5"], ["3,25", 2.375], [1e-7, "1.234,5"], [7, None]:
        book.active.append(row)
    book.save(path := tmp_path / "t.xlsx")
    expected = [[1.125, 2.5], [3.25, 2.375], [1e-7, 1234.5], [7, np.nan]]
    np.testing.assert_array_equal(read(path, decimal=decimal)[1], expected)
    with open_table(path, Dialect(decimal=decimal)) as table:
        assert next(table.batches()).settled([0]).plain(0).to_pylist() == ["1.125", "3.25", "1e-07", "7"]


@pytest.mark.parametrize("form", ["parquet", "npy"])
@pytest.mark.parametrize(
    ("dtype", "code", "neighbour"),
    [
        ("f4", -999.9, -999.8),
        ("f2", -99.9, -99.5),
        ("f8", -999.9, -999.90001),
        ("i8", 2**53 + 1, 2**53),
        ("u1", 255, 25),
    ],
)
def test_a_code_is_compared_in_the_columns_own_type(dtype, code, neighbour, form, read, tmp_path):
    frame, path = (
        pd.DataFrame({"a": np.array([code, neighbour], dtype), "b": [1.0, 2.0]}),
        tmp_path / f"t.{form}",
    )
    frame.to_parquet(path) if form == "parquet" else np.save(path, frame.to_records(index=False))
    np.testing.assert_array_equal(read(path, missing=[code, "-1e40"])[1][:, 0], [np.nan, float(frame.a[1])])


@pytest.mark.parametrize(
    ("gap", "missing", "expected"),
    [
        ("", [], ["NA", "None", None, None]),
        ("NA", [], [None, "None", None, None]),
        ("1", ["None"], ["NA", None, None, None]),
    ],
)
def test_a_word_is_a_label_unless_the_numbers_gaps_are_spelt_so(gap, missing, expected, tmp_path):
    (path := tmp_path / "t.csv").write_text(f"a,kind\n1,NA\n2, None\n3,\n4,?\n{gap},x\n5,y\n6,z\n")
    with open_table(path, Dialect(missing=missing)) as table:
        assert (table.holds_labels(0), table.holds_labels(1)) == (False, True)
        assert next(table.batches()).labels(1).to_pylist()[:4] == expected
