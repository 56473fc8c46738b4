"""A folder or a glob gives the table's rows, once each, or a refusal."""

import os
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


def part(path, *values, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame({"a": values}, **options).to_parquet(path)


@pytest.mark.parametrize("pattern", ["", "*", "**", "*/*"])
def test_parts_with_no_suffix_beside_bookkeeping(pattern, read, tmp_path):
    part(tmp_path / "day=1" / "000000_0", 1, 2)
    part(tmp_path / "day=2" / "part.parquet", 5)
    part(tmp_path / "_temporary" / "part.parquet", 9)
    for name in "_SUCCESS", "day=1/_SUCCESS", "_metadata", "day=2/.part.parquet.crc":
        (tmp_path / name).touch()
    assert read(tmp_path / pattern)[1].ravel().tolist() == [1, 2, 5]


@pytest.mark.posix("links without privileges")
def test_other_files_are_named_and_a_loop_of_links_is_not_followed(read, tmp_path):
    part(tmp_path / "in" / "0.parquet", 1, 2)
    (tmp_path / "more.csv").write_text("a\n3\n")
    (tmp_path / "in" / "back").symlink_to(tmp_path)
    _, rows, notes = read(tmp_path)
    assert (rows.ravel().tolist(), "Passed over 'more.csv'" in notes) == ([1, 2], True)


@pytest.mark.parametrize("indexes", [(None, [7, 3, 4]), ([7, 3, 4], None)])
def test_pandas_stores_an_index_in_some_parts_only(indexes, read, tmp_path):
    for number, index in enumerate(indexes):
        part(tmp_path / f"{number}.parquet", 1, 5, number, index=index)
    names, rows, _ = read(tmp_path)
    assert (names, rows.ravel().tolist()) == (("a",), [1, 5, 0, 1, 5, 1])


def test_an_index_that_lost_its_metadata(read, tmp_path):
    pq.write_table(pa.table({"a": [1, 2], "__index_level_0__": [7, 3]}), tmp_path / "0.parquet")
    assert read(tmp_path)[0] == ("a",)


@pytest.fixture
def delta(tmp_path):
    deltalake = pytest.importorskip("deltalake")

    def write(mode="append", options=None, **columns):
        deltalake.write_deltalake(tmp_path, pa.table(columns), mode=mode, **options or {})
        return deltalake.DeltaTable(tmp_path)

    return write


@pytest.mark.parametrize("pattern", ["", "*.parquet"])
def test_a_delta_log_decides_which_files_count(pattern, delta, read, tmp_path):
    delta(a=[100, 101])
    delta("overwrite", a=[1, 2]).create_checkpoint()
    (tmp_path / "_delta_log" / f"{0:020}.json").unlink()
    part(tmp_path / "uncommitted.parquet", 200, 201)
    assert read(tmp_path / pattern)[1].ravel().tolist() == [1, 2]


def test_a_delta_table_that_gained_a_column(delta, read, tmp_path):
    delta(options={"partition_by": "day"}, a=[1, 2], day=[1, 1])
    delta(options={"schema_mode": "merge"}, a=[5], b=[7], day=[2])
    names, rows, _ = read(tmp_path)
    assert names == ("a", "b")
    np.testing.assert_array_equal(rows, [[1, np.nan], [2, np.nan], [5, 7]])
    assert read(tmp_path, columns="day")[1].ravel().tolist() == [1, 1, 2]


def test_a_delta_table_that_cannot_be_read(delta, read, tmp_path, monkeypatch):
    delta(a=[1, 2])
    next(tmp_path.glob("*.parquet")).unlink()
    with pytest.raises(ValueError, match="not there"):
        read(tmp_path)
    (tmp_path / "_delta_log" / f"{0:020}.json").write_text("[")
    with pytest.raises(ValueError, match="cannot be read"):
        read(tmp_path)
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(ValueError, match=r"gaussmix\[delta\]"):
        read(tmp_path)


def test_an_iceberg_table_is_refused(read, tmp_path):
    part(tmp_path / "data" / "0.parquet", 1, 2)
    (tmp_path / "metadata").mkdir()
    (tmp_path / "metadata" / "v1.metadata.json").touch()
    with pytest.raises(ValueError, match="Iceberg"):
        read(tmp_path / "data")


@pytest.mark.posix("names that are bytes")
def test_names_that_are_not_utf_8(read, tmp_path):
    part(tmp_path / "t" / "0.parquet", 1, 2)
    folder = (tmp_path / "t").rename(tmp_path / os.fsdecode(b"town=Orl\xe9ans"))
    for path in folder / "0.parquet", tmp_path:
        assert read(path)[1].ravel().tolist() == [1, 2]
