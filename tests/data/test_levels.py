"""Levels keep their values and types, and agree however the rows are held or cut."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

import gaussmix as gx
from gaussmix.data import Schema, as_block
from gaussmix.sources.options import RowOptions

NAMES = ("kind", "x", "flag", "size")
LEVELS = {0: ("NA", "None", "a"), 2: (False, True), 3: (2, 10)}
CELLS = {
    "kind": ["a", "a", None, "None", "NA", "a"],
    "x": [1.0, None, 3.0, 4.0, 5.0, 7.0],
    "flag": [True, True, True, False, None, False],
    "size": [10, 10, 10, None, 2, 2],
}
CODES = [[2, 4, 6], [2, 4, 6], [-1, 4, 6], [1, 3, -1], [0, -1, 5], [2, 3, 5]]
FRAME = pd.DataFrame(CELLS).convert_dtypes().astype({"x": float})
TABLES = {
    "dict": lambda: CELLS,
    "pandas": lambda: pd.DataFrame(CELLS),
    "nullable": lambda: FRAME,
    "category": lambda: FRAME.astype(
        {"kind": pd.CategoricalDtype(["NA", "spare", "None", "a"], ordered=True)}
    ),
    "polars": lambda: pl.DataFrame(CELLS),
    "enum": lambda: pl.DataFrame(CELLS).cast({"kind": pl.Enum(["NA", "None", "a"]), "size": pl.Int8}),
    "arrow": lambda: pa.table(CELLS),
    "dictionary": lambda: pa.concat_tables(
        pa.table(CELLS)[part].set_column(0, "kind", pa.array(CELLS["kind"][part]).dictionary_encode())
        for part in (slice(2), slice(2, 6))
    ),
    "objects": lambda: np.array(list(CELLS.values()), object).T,
    "lists": lambda: [list(row) for row in zip(*CELLS.values(), strict=True)],
}
SOURCES = TABLES | {
    "chunks": lambda: [FRAME[:2], FRAME[:0], pl.DataFrame(CELLS)[2:5, ::-1], pd.DataFrame(CELLS)[5:]],
    "dask": lambda: dd.from_pandas(FRAME, 3),
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_finds_the_same_levels_and_codes(kind):
    with RowOptions(categorical=[3, 0, 2]).unweighted(SOURCES[kind]()) as source:
        assert source.levels == LEVELS
        assert [type(source.levels[j][0]) for j in (0, 2)] == [str, bool]
        rows, survey = source.take(np.arange(6)), source.survey
    assert_array_equal(rows.codes, CODES)
    assert_array_equal(rows.values[:, 0], np.array(CELLS["x"], float))
    assert (survey.n_rows, survey.n_missing, survey.mean[0]) == (6, 4, 4)
    assert_array_equal(survey.levels, [1, 1, 3, 2, 3, 2, 3])


@pytest.mark.parametrize("kind", SOURCES)
def test_true_means_text_flags_and_categories(kind):
    with RowOptions(categorical=True).unweighted(SOURCES[kind]()) as source:
        assert source.levels == {0: LEVELS[0], 2: LEVELS[2]}


@pytest.mark.parametrize("kind", TABLES)
def test_filled_cells_keep_their_type(kind):
    table = TABLES[kind]()
    rows = (schema := Schema.of(4, NAMES, LEVELS)).encode(table)
    assert_array_equal(as_block(rows, LEVELS).codes, CODES)
    filled = schema.restore(table, rows, np.nan_to_num(rows, nan=1))
    assert_array_equal(schema.encode(filled), np.nan_to_num(rows, nan=1))
    if isinstance(table, pd.DataFrame):
        assert filled.dtypes.equals(table.dtypes)
    elif hasattr(table, "schema"):
        assert filled.schema == table.schema


def test_an_unseen_level_counts_as_a_gap_but_is_not_overwritten():
    table, schema = pd.DataFrame({"kind": ["a", "new", None]}), Schema.of(1, ("kind",), {0: ("a", "b")})
    with pytest.warns(gx.InputWarning, match="not seen 'new' in column 'kind'"):
        rows = schema.encode(table)
    assert_array_equal(rows[:, 0], [0, np.nan, np.nan])
    assert schema.restore(table, rows, np.nan_to_num(rows, nan=1)).kind.tolist() == [
        "a",
        "new",
        "b",
    ]


def test_intervals_come_back_as_intervals():
    table = pd.DataFrame({"band": pd.cut([1, 7, np.nan], [0, 5, 10])})
    with RowOptions(categorical=True).unweighted(table) as source:
        assert source.levels == {0: ("(0, 5]", "(5, 10]")}
    rows = (schema := Schema.of(1, ("band",), source.levels)).encode(table)
    filled = schema.restore(table, rows, np.nan_to_num(rows, nan=1))
    pd.testing.assert_frame_equal(filled, pd.DataFrame({"band": pd.cut([1, 7, 7], [0, 5, 10])}))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"id": [f"r{i}" for i in range(50)]}, {}, "Column 'id' has 50 levels in 50 rows.*identifier"),
        (
            [{"id": np.arange(i, i + 600).astype(str).repeat(3)} for i in (0, 600)],
            {},
            "'id' has more than 1,000",
        ),
        ({"a": [None, None], "x": [1, 2]}, {"categorical": "a"}, "Every cell of column 'a' is missing"),
        (
            {"a": ["u"], "x": [1]},
            {"categorical": "a", "columns": "x"},
            "'a' is categorical, but is not among",
        ),
        ({"a": ["u"]}, {"categorical": "b"}, "no column 'b'"),
        (pd.DataFrame({"a": [[1], [2]]}), {"categorical": "a"}, "column 'a' are not single values"),
        ({"a": ["u", "v"], "x": [1, np.inf]}, {}, "Row 1, column 'x' is infinite"),
    ],
)
def test_refusals_name_the_column(data, options, message):
    with (
        pytest.raises(ValueError, match=message),
        RowOptions(**{"categorical": True} | options).unweighted(data) as source,
    ):
        source.survey  # noqa: B018


def test_a_table_of_counts_is_no_identifier():
    with RowOptions(categorical=True, sample_weight="n").unweighted(
        {"a": list("abcdefghijklm"), "n": [9] * 13}
    ) as source:
        assert len(source.levels[0]) == 13
