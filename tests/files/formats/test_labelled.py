"""SPSS, Stata and SAS files, Arrow IPC, surveys' second headers, and files that are no table."""

import datetime
import gzip
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

import gaussmix as gx
from gaussmix.files import Dialect, open_table
from gaussmix.files.formats import labelled

NAN = np.nan
OFTEN = {1: "never", 2: "sometimes", 3: "always", 9: "refused"}
SURVEY = pd.DataFrame({"often": [3, 1, 9, 2, 3], "age": [20, 999, 31.5, NAN, 44], "town": [*"ab", "", *"ca"]})


@pytest.fixture
def survey(tmp_path):
    pyreadstat.write_sav(
        SURVEY.astype({"often": float}),
        path := tmp_path / "survey.sav",
        variable_value_labels={"often": OFTEN, "age": {999: "unknown"}},
        missing_ranges={"often": [9], "age": [{"lo": 900, "hi": 999}]},
    )
    return path


def labels(path, position, **options):
    with open_table(path, Dialect(**options)) as table:
        parts = [batch.labels(position).combine_chunks() for batch in table.batches()]
    return [cell for part in parts for cell in part.to_pylist()], parts[-1]


@pytest.mark.parametrize("cells", [1 << 21, 4])
def test_spss_labels_and_missing_codes(cells, survey, read, monkeypatch):
    monkeypatch.setattr(labelled, "BATCH_CELLS", cells)
    names, rows, _ = read(survey)
    assert names == ("age",)
    np.testing.assert_array_equal(rows.ravel(), [20, NAN, 31.5, NAN, 44])
    values, last = labels(survey, 0)
    assert values == ["always", "never", None, "sometimes", "always"]
    assert (last.dictionary.to_pylist(), last.type.ordered) == (["never", "sometimes", "always"], True)
    assert labels(survey, 2)[0] == ["a", "b", None, "c", "a"]
    np.testing.assert_array_equal(read(survey, columns="often")[1].ravel(), [3, 1, NAN, 2, 3])


@pytest.mark.parametrize("code", [3, "always"])
def test_a_labelled_answer_may_be_declared_a_gap(code, survey):
    values, last = labels(survey, 0, missing={"often": code})
    assert values == [None, "never", None, "sometimes", None]
    assert last.dictionary.to_pylist() == ["never", "sometimes"]


def test_stata_labels_tagged_gaps_and_dates(tmp_path, read):
    frame = pd.DataFrame({"often": [3, "a", 1], "ends": [1, 4, 7], "twice": [1, 2, 1], "day": [0.0, 366, 1]})
    pyreadstat.write_dta(
        frame,
        path := tmp_path / "t.dta",
        variable_value_labels={
            "often": {3: "always", 1: "never", "a": "refused"},
            "ends": {1: "low", 7: "high"},
            "twice": {1: "other", 2: "other"},
        },
        missing_user_values={"often": ["a"]},
        variable_format={"day": "%tdDD/NN/CCYY"},
    )
    assert read(path)[0] == ("ends",)
    assert labels(path, 0)[0] == ["always", None, "never"]
    assert labels(path, 2)[0] == ["1 other", "2 other", "1 other"]
    assert labels(path, 3)[0][1] == datetime.date(1961, 1, 1)


@pytest.mark.parametrize(
    ("write", "options"),
    [("sav", {"compress": True}), ("sav", {"row_compress": True}), ("por", {}), ("xport", {}), ("dta", {})],
)
def test_each_kind_by_its_content(write, options, tmp_path, read):
    frame = pd.DataFrame({"A": [1.5, NAN, 3], "B": [2.0, 4, 8]})
    getattr(pyreadstat, f"write_{write}")(frame, path := tmp_path / "table", **options)
    for content in path, gzip.compress(path.read_bytes()):
        names, rows, _ = read(content)
        assert names == ("A", "B")
        np.testing.assert_array_equal(rows, frame)


@pytest.mark.parametrize("write", ["sav", "dta"])
def test_a_file_that_was_cut_short(write, tmp_path, read):
    getattr(pyreadstat, f"write_{write}")(pd.DataFrame({"a": np.arange(900.0)}), path := tmp_path / "table")
    with pytest.raises(ValueError, match="cut short"):
        read(path.read_bytes()[:-2000])


@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_ipc(new, read):
    table, sink = pa.table({"a": [1.0, None, 3], "name": [*"xyz"]}), pa.BufferOutputStream()
    with new(sink, table.schema) as writer:
        writer.write_table(table, 2)
    content = sink.getvalue().to_pybytes()
    np.testing.assert_array_equal(read(content)[1].ravel(), [1, NAN, 3])
    with pytest.raises(ValueError, match="cut short"):
        read(content[:-30])


@pytest.mark.parametrize(
    "content",
    [
        np.random.default_rng(0).bytes(3000),
        pickle.dumps(np.arange(200.0)),
        b"SQLite format 3\0" + bytes(200) + b"a,b\n1,2\n" * 50,
        b"%PDF-1.4\n%\xe2\xe3\xcf\xd3\n1 0 obj\n" + np.random.default_rng(0).bytes(900),
        b"\x89HDF\r\n\x1a\n" + np.arange(99.0).tobytes(),
        np.arange(500.0).tobytes(),
    ],
    ids=["random", "pickle", "SQLite", "PDF", "HDF5", "doubles"],
)
def test_a_binary_file_is_called_that(content, tmp_path):
    (path := tmp_path / "t.csv").write_bytes(content)
    for verb in gx.fit, gx.learn:
        with pytest.raises(ValueError, match="binary file of an unknown kind"):
            verb(path)


@pytest.mark.parametrize(
    ("head", "row", "names"),
    [
        ("ID,Cycle?,Swim?\n,Response,Response", "Yes,No", ["Cycle?", "Swim?"]),
        ("ID,Age,Why?\n,Open-Ended Response,Open-Ended Response", "31,Because", ["Age", "Why?"]),
        ("ID,Swim?,Drinks,\n,Response,Tea,Milk", "No,Tea,Milk", ["Swim?", "Drinks Tea", "Drinks Milk"]),
        ("ID,Drinks,,\n,Tea,Milk,Other", "Tea,,Rum", ["Drinks Tea", "Drinks Milk", "Drinks Other"]),
        ("ID,Rate,,Age\n,Food,Price,Response", "4,2,31", ["Rate Food", "Rate Price", "Age"]),
        ('ID,Q1\nResponse ID,Do you swim?\n"{""ImportId"":""id""}","{""ImportId"":""Q1""}"', "No", ["Q1"]),
        ("ID,Kind,Note", "Response,None", ["Kind", "Note"]),
    ],
)
@pytest.mark.parametrize("prefix", ["", "R_"])
def test_a_survey_with_a_second_header(head, row, names, prefix, tmp_path):
    ids = [f"{prefix}{7000 - 13 * i}" for i in range(30)]
    (path := tmp_path / "t.csv").write_text(head + "".join(f"\n{own},{row}" for own in ids))
    with open_table(path, Dialect()) as table:
        assert table.names() == ["ID", *names]
        assert next(table.batches()).columns[0].to_pylist() == ids


def test_a_sas_table_takes_its_labels_from_the_catalogue_beside_it(tmp_path, monkeypatch):
    """No open library writes either file, so a transport file and a Stata file stand in for them."""
    pyreadstat.write_xport(pd.DataFrame({"arm": [2.0, 1, 2]}), rows := str(tmp_path / "rows"))
    pyreadstat.write_dta(pd.DataFrame({"arm": [1]}), labels := str(tmp_path / "labels"))

    def read_table(_, **options):
        columns, about = pyreadstat.read_xport(rows, **options)
        about.variable_to_label = {"arm": "ARM"}
        return columns, about

    catalogue = pyreadstat.read_dta(labels)
    catalogue[1].value_labels = {"ARM": {1.0: "placebo", 2.0: "drug"}}
    monkeypatch.setattr(pyreadstat, "read_sas7bdat", read_table)
    monkeypatch.setattr(pyreadstat, "read_sas7bcat", lambda *_, **__: catalogue)
    (tmp_path / "trial.sas7bdat").write_bytes(b"\0" * 12 + b"\xc2\xea\x81\x60")
    (tmp_path / "formats.sas7bcat").touch()
    with open_table(tmp_path / "trial.sas7bdat", Dialect()) as table:
        assert next(table.batches()).labels(0).to_pylist() == ["drug", "placebo", "drug"]
        assert "formats.sas7bcat" in table.notes[0]
