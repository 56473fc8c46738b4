"""A folder or a glob gives the table's rows, once each, or a refusal."""

import json
import os

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


def part(path, *values, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame({"a": values}, **options).to_parquet(path)


def log(folder, *commits, start=0):
    (folder / "_delta_log").mkdir()
    for number, actions in enumerate(commits, start):
        (folder / "_delta_log" / f"{number:020}.json").write_text("\n".join(map(json.dumps, actions)))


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


@pytest.mark.parametrize("pattern", ["", "*.parquet"])
def test_a_delta_log_decides_which_files_count(pattern, read, tmp_path):
    for name, value in ("old", 100), ("new one", 1), ("uncommitted", 200):
        part(tmp_path / f"{name}.parquet", value, value + 1)
    old, new = {"path": "old.parquet"}, {"path": "new%20one.parquet"}
    log(tmp_path, [{"add": old}], [{"add": new}, {"remove": old}])
    assert read(tmp_path / pattern)[1].ravel().tolist() == [1, 2]


@pytest.mark.parametrize(
    ("action", "start", "reason"),
    [
        ({"add": {"path": "0.parquet", "deletionVector": {"cardinality": 1}}}, 0, "deletes rows"),
        ({"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, 0, "renames"),
        ({"add": {"path": "0.parquet"}}, 10, "back to its start"),
        ({"add": {"path": "gone.parquet"}}, 0, "not there"),
        ([], 0, "cannot be read"),
    ],
)
def test_a_delta_log_that_cannot_be_followed(action, start, reason, read, tmp_path):
    part(tmp_path / "0.parquet", 1, 2)
    log(tmp_path, [action], start=start)
    with pytest.raises(ValueError, match=reason):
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
