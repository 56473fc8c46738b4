"""A code for a gap may hold in one column only."""

import numpy as np
import pandas as pd
import pytest

import gaussmix as gx

NAN = np.nan
FRAME = pd.DataFrame({"q1": [1, 9, 8, 2], "age": [9, 8, 30, 40]})


@pytest.fixture(params=["csv", "parquet", "xlsx", "feather", "dta", "parts"])
def path(request, tmp_path):
    path = tmp_path / f"t.{request.param}"
    if request.param == "parts":
        FRAME[:2].to_csv(tmp_path / "1.csv", index=False)
        FRAME[2:][["age", "q1"]].to_csv(tmp_path / "2.csv", index=False)
        return tmp_path / "*.csv"
    options = {"feather": {}, "dta": {"write_index": False}}.get(request.param, {"index": False})
    getattr(FRAME, "to_" + {"xlsx": "excel", "dta": "stata"}.get(request.param, request.param))(
        path, **options
    )
    return path


@pytest.mark.parametrize("missing", [{"q1": [8, 9]}, {0: ("8", 9.0)}, "q1=8,9", ["q1=8", "q1=9"]])
def test_codes_for_one_column(missing, path, read):
    np.testing.assert_array_equal(read(path, missing=missing)[1], [[1, 9], [NAN, 8], [NAN, 30], [2, 40]])


def test_codes_for_one_column_of_categories(path):
    with gx.open_files(path, missing=["q1=9,age=8", "40"], categorical="all") as data:
        assert [list(own) for own in data.levels.values()] == [[1, 2, 8], [9, 30]]


def test_words_for_one_column(read):
    text = "q1,age\nrefused,5\nrefused,6\nrefused,7\n2,8\n"
    np.testing.assert_array_equal(read(text, missing={"q1": "refused"})[1][:, 0], [NAN, NAN, NAN, 2])
    with pytest.raises(ValueError, match="line 6, column 'age': 'refused'"):
        read(text + "3,refused\n", missing={"q1": "refused"})


@pytest.mark.parametrize("missing", [{"q2": 9}, "q2=9", {5: 9}])
def test_a_column_that_is_not_there(missing, read):
    with pytest.raises(ValueError, match="cannot take that code"):
        read("q1,age\n1,2\n3,5\n", missing=missing)


def test_a_point_among_codes_is_no_level(tmp_path):
    (path := tmp_path / "t.csv").write_text("q1,q2\n1,yes\n.,no\n2,.\n.a,no\n")
    with gx.open_files(path, categorical="all") as data:
        assert [list(own) for own in data.levels.values()] == [[1, 2], ["no", "yes"]]


def test_codes_that_are_mostly_digits_are_text(read):
    tickets = [f"PC {17000 + i}" if i % 4 == 0 else str(340_000 + 7 * i) for i in range(40)]
    text = "ticket,fare\n" + "".join(f"{ticket},{i % 7}.5\n" for i, ticket in enumerate(tickets))
    assert read(text)[0] == ("fare",)


def test_a_file_too_wide_to_learn_is_refused_before_its_rows_are_parsed(tmp_path):
    (path := tmp_path / "t.csv").write_text(("1," * 1999 + "1\n") * 30 + "a ragged row\n")
    with pytest.raises(ValueError, match="2,000 columns, and learn takes at most 1,000"):
        gx.learn(path)


def test_a_models_categories_are_read_as_the_command_line_reads_them(tmp_path):
    rows = "".join(f"{i % 5},{'ab'[i % 2]}\n" for i in range(30))
    (tmp_path / "fitted.csv").write_text(f"x,kind\n{rows}1,\n")
    (tmp_path / "same.csv").write_text(f"x,kind\n{rows}1,N/A\n")
    table = gx.learn(tmp_path / "fitted.csv", effort=0.1).impute(tmp_path / "same.csv")
    assert table["kind"][-1].as_py() in ("a", "b")
