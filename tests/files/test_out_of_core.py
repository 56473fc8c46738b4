"""Files and chunks give the answer that memory gives, and fail clearly when they cannot."""

import errno
import io
import os
import sqlite3
import tempfile
import threading
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gaussmix as gx
from gaussmix.files.formats import arrow, npy
from gaussmix.sources.base import ArraySource
from gaussmix.sources.chunks import overlapped

CUTS = [0, 0, 1, 700, 700, 1900, 3000]
START = gx.Mixture([0.3, 0.3, 0.4], [[0, 1, 0], [4, 4, 5], [9, 8, 9]], [np.eye(3)] * 3)


@pytest.fixture(scope="module")
def frame():
    """Sorted by cluster, with gaps and weights."""
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(3000, 3)) + np.repeat([0, 5, 10], 1000)[:, None]
    rows[rng.random(rows.shape) < 0.1] = np.nan
    return pd.DataFrame(rows, columns=list("abc")).assign(w=rng.integers(0, 7, 3000) / 2)


@pytest.fixture(autouse=True)
def small_batches(monkeypatch, out_of_core):
    monkeypatch.setattr(arrow, "BATCH_CELLS", 2048)
    monkeypatch.setattr(npy, "BATCH_CELLS", 2048)


def pieces(frame):
    return [frame[start:stop] for start, stop in pairwise(CUTS)]


def saved(path, write):
    write(path)
    return path


def parts(frame, folder, name, write):
    for number, piece in enumerate(pieces(frame), 7):
        path = folder / name.format(number)
        path.parent.mkdir(exist_ok=True)
        write(piece[piece.columns[::-1]] if number == 9 else piece, path)
    return folder


def to_csv(frame, path, **options):
    frame.to_csv(path, index=False, **options)


def to_parquet(frame, path):
    frame.to_parquet(path, index=False, row_group_size=450)


class Refilled:
    """Hands out one array again and again, as a reader with a buffer does."""

    def __init__(self, frame):
        self.records = frame.to_records(index=False)

    def __iter__(self):
        buffer = self.records[:100].copy()
        for start in range(0, len(self.records), 100):
            buffer[:] = self.records[start : start + 100]
            yield buffer


class Query:
    """SQLite refuses any thread but the one that connected."""

    def __init__(self, frame):
        self.connection = sqlite3.connect(":memory:")
        frame.to_sql("t", self.connection, index=False)

    def __iter__(self):
        return pd.read_sql("select * from t", self.connection, chunksize=800)


KINDS = {
    "Parquet": lambda f, tmp: saved(tmp / "t.parquet", lambda path: to_parquet(f, path)),
    "folder": lambda f, tmp: parts(f, tmp, "part-{}.parquet", to_parquet),
    "glob": lambda f, tmp: str(parts(f, tmp, "{}.pq", to_parquet) / "*.pq"),
    "list": lambda f, tmp: [parts(f, tmp, "{}.pq", to_parquet) / f"{n}.pq" for n in range(7, 13)],
    "CSV": lambda f, tmp: saved(tmp / "t.csv", lambda path: to_csv(f, path)),
    "CSV glob": lambda f, tmp: str(parts(f, tmp, "{}.csv", to_csv) / "*.csv"),
    "European CSV": lambda f, tmp: saved(tmp / "t.gz", lambda path: to_csv(f, path, sep=";", decimal=",")),
    "npy": lambda f, tmp: saved(tmp / "t.npy", lambda path: np.save(path, f.to_records(index=False))),
    "pandas chunks": lambda f, _: pieces(f),
    "reordered chunks": lambda f, _: [f[:5], f[5:][["w", "c", "a", "b"]]],
    "polars chunks": lambda f, _: [pl.from_pandas(piece) for piece in pieces(f)],
    "Arrow batches": lambda f, _: pa.table(f).to_batches(999),
    "refilled buffer": lambda f, _: Refilled(f),
    "database": lambda f, _: Query(f),
}


def assert_same(fit, expected, tolerance=1e-10):
    assert (fit.n_rows, fit.n_missing) == (expected.n_rows, expected.n_missing)
    assert fit.loglik == pytest.approx(expected.loglik, rel=tolerance)
    for name in "weights", "means", "covs":
        np.testing.assert_allclose(getattr(fit.model, name), getattr(expected.model, name), 0, tolerance)


@pytest.mark.filterwarnings("ignore::gaussmix.ConvergenceWarning", "ignore::gaussmix.InputWarning")
@pytest.mark.parametrize("kind", KINDS)
def test_every_source_agrees_with_memory(kind, frame, tmp_path):
    options = {"init": START, "max_iter": 5, "tol": 0, "accelerate": False, "sample_weight": "w"}
    fit = gx.fit(KINDS[kind](frame, tmp_path), **options)
    assert fit.model.names == ("a", "b", "c")
    assert_same(fit, gx.fit(frame, **options))


def test_a_sorted_file_is_searched_as_a_whole(frame, tmp_path):
    path = KINDS["Parquet"](frame[list("abc")], tmp_path)
    fit = gx.fit(path, 3)
    np.testing.assert_allclose(np.sort(fit.model.means[:, 0]), [0, 5, 10], atol=0.15)
    assert_same(fit, gx.fit(frame[list("abc")], 3), 1e-7)
    assert gx.select(path, range(1, 5), covariance="spherical").best.k == 3


@pytest.mark.parametrize("order", "CF")
def test_plain_arrays_on_disk(order, frame, tmp_path):
    rows = np.asarray(frame.to_numpy()[:, :3], order=order)
    np.save(path := tmp_path / "t.npy", rows)
    expected = gx.fit(rows, init=START)
    for data in path, np.load(path, mmap_mode="r"), pieces(rows):
        assert_same(gx.fit(data, init=START), expected, 1e-8)


def test_float32_stays_float32(frame, tmp_path):
    source = gx.open_files(KINDS["folder"](frame.astype("float32"), tmp_path))
    assert {chunk.values.dtype for chunk in source.chunks()} == {np.dtype("float32")}


def test_partition_folders_are_columns_and_markers_are_not_data(frame, tmp_path, read):
    parts(frame, tmp_path, "day={}/data.parquet", to_parquet)
    (tmp_path / "_SUCCESS").touch()
    to_parquet(frame, tmp_path / "_checkpoint.parquet")
    names, rows, notes = read(tmp_path)
    assert (names, len(rows)) == (tuple("abcw"), 3000)
    assert "'day'" in notes
    assert np.unique(read(tmp_path, columns=["day"])[1]).tolist() == [8, 9, 11, 12]


def test_files_with_other_columns_are_refused(frame, tmp_path):
    to_parquet(frame, tmp_path / "1.parquet")
    to_parquet(frame.drop(columns="b"), tmp_path / "2.parquet")
    with pytest.raises(ValueError, match="different columns, such as 'b'"):
        gx.fit(tmp_path)


def test_a_late_point_among_decimal_commas_is_refused(read):
    with pytest.raises(ValueError, match="line 3002, column 'b'"):
        read("a;b\n" + "1,5;2\n" * 3000 + "1;3.750\n")


def test_a_small_file_is_held_in_memory(frame, tmp_path, monkeypatch):
    monkeypatch.undo()
    assert isinstance(gx.open_files(KINDS["Parquet"](frame, tmp_path)), ArraySource)


@pytest.mark.parametrize("kind", ["Parquet", "folder", "npy"])
@pytest.mark.parametrize(
    "change",
    ["rewrite", "truncate", pytest.param("remove", marks=pytest.mark.posix("removal of open files"))],
)
def test_a_file_that_changes_between_passes(kind, change, frame, tmp_path):
    data = KINDS[kind](frame, tmp_path)
    victim = sorted(tmp_path.iterdir())[0]

    def meddle(progress):
        if change == "rewrite":
            KINDS[kind](frame + 1, tmp_path)
        elif change == "truncate":
            os.truncate(victim, 100)
        else:
            victim.unlink(missing_ok=True)

    with pytest.raises(ValueError, match="changed during the fit"):
        gx.fit(data, init=START, sample_weight="w", tol=0, progress=meddle)


@pytest.mark.posix("files with no name")
def test_the_spool_has_no_name_and_is_closed(frame, tmp_path, monkeypatch):
    path, files, make = KINDS["CSV"](frame, tmp_path), [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **how: files.append(make(**how)) or files[-1])

    def interrupt(progress):
        assert os.fstat(files[0].fileno()).st_nlink == 0
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gx.fit(path, 2, progress=interrupt)
    path.write_text(path.read_text() + "1,2,oops,4\n")
    with pytest.raises(ValueError, match="oops"):
        gx.fit(path, 2)
    assert [file.closed for file in files] == [True, True]


def test_a_full_disk(frame, tmp_path, monkeypatch):
    class Full(io.BytesIO):
        def write(self, data):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: Full())
    with pytest.raises(OSError, match=r"temporary copy of .*No space.*TMPDIR"):
        gx.fit(KINDS["CSV"](frame, tmp_path))


def test_a_one_shot_iterator_is_pointed_to_streaming(frame):
    class Spent:
        chunks = iter(pieces(frame))

        def __iter__(self):
            return self.chunks

    for data in iter(pieces(frame)), Spent():
        with pytest.raises(ValueError, match="partial_fit"):
            gx.fit(data, 2)


def test_chunks_may_be_shuffled_but_not_changed(frame):
    rng, rows = np.random.default_rng(0), frame.to_numpy()[:, :3]

    class Chunks:
        def __init__(self, make):
            self.make = make

        def __iter__(self):
            return iter(np.array_split(self.make(), 4))

    assert_same(gx.fit(Chunks(lambda: rng.permutation(rows)), init=START), gx.fit(rows, init=START), 1e-7)
    with pytest.raises(ValueError, match="changed between passes"):
        gx.fit(Chunks(lambda: rng.normal(size=(100, 2))), 2)


def test_a_bad_chunk_is_named(frame):
    with pytest.raises(ValueError, match=r"Chunk 1: .*'b'"):
        gx.fit([frame, frame.drop(columns="b")])
    with pytest.raises(ValueError, match=r"Chunk 1: .*shape \(3, 3\)"):
        gx.fit([np.eye(2), np.eye(3)])


def test_reading_overlaps_computing_and_stays_a_few_chunks_ahead():
    second_is_read, fetched = threading.Event(), []

    def items():
        for item in range(50):
            fetched.append(item)
            if item == 1:
                second_is_read.set()
            yield item

    for item, waited in overlapped(lambda item: (item, second_is_read.wait(10)), items()):
        assert waited
        assert len(fetched) <= item + 4
    assert len(fetched) == 50


@pytest.mark.filterwarnings("ignore::gaussmix.InputWarning")
def test_digits_that_are_labels_keep_their_spelling_all_through_long_files(tmp_path, monkeypatch):
    monkeypatch.setattr("gaussmix.files.formats.text.FIRST_BLOCK", 4000)
    monkeypatch.setattr("gaussmix.files.formats.text.BLOCK", 4000)
    levels = {"zip": ("02134", "10001"), "answer": (1, 2), "account": (str(2**62), str(2**62 + 1))}
    table = pd.DataFrame({name: own * 1000 for name, own in levels.items()})
    table["x"] = np.random.default_rng(0).normal(size=2000).round(3)
    table.to_csv(first := tmp_path / "a.csv", index=False)
    table.iloc[:, ::-1].to_csv(second := tmp_path / "b.csv", index=False)
    for paths in first, [first, second]:
        with gx.open_files(paths, categorical=list(levels)) as source:
            assert source.levels == dict(enumerate(levels.values()))
        assert list(gx.fit_groups(paths, 1, by="zip", columns="x")) == ["02134", "10001"]
        assert gx.learn(paths, effort=0.01).levels["zip"] == ("02134", "10001")


@pytest.mark.filterwarnings("ignore::gaussmix.InputWarning")
@pytest.mark.parametrize("block", [4000, 1 << 20])
def test_codes_that_first_show_far_down_a_file_keep_their_spelling(tmp_path, monkeypatch, block):
    monkeypatch.setattr("gaussmix.files.formats.text.FIRST_BLOCK", block)
    monkeypatch.setattr("gaussmix.files.formats.text.BLOCK", block)
    late = {"zip": ["007", "7"], "account": [str(2**62), str(2**62 + 1)], "dose": ["05", "5"]}
    table = pd.DataFrame({name: ["7", "8"] * 2600 + own * 200 for name, own in late.items()})
    table.loc[100, "dose"], table.loc[3, "zip"] = "7.5", None
    table["x"] = np.random.default_rng(0).normal(size=len(table)).round(3)
    table.to_csv(path := tmp_path / "a.csv", index=False)
    model = gx.learn(path, effort=0.1)
    assert model.levels["zip"] == ("007", "7", "8")
    assert model.levels["account"] == (*late["account"], "7", "8")
    assert "dose" not in model.levels
    filled = model.marginal(["x", "dose"]).impute(path)
    assert list(pa.table(filled)["zip"].to_pylist()[-402:]) == list(table["zip"][-402:])


@pytest.mark.parametrize("categorical", [None, "w"])
@pytest.mark.parametrize("ending", ["csv", "parquet", "feather"])
def test_weights_that_are_listed_among_the_columns_are_fitted_too(tmp_path, out_of_core, ending, categorical):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"w": rng.integers(1, 4, 500), "x": rng.normal(size=500).round(3), "y": 0.5})
    getattr(table, f"to_{ending}")(path := tmp_path / f"a.{ending}")
    options = {"columns": ["w", "x"], "categorical": categorical}
    expected = gx.fit(table.loc[table.index.repeat(table["w"])], 1, **options)
    for data in table, path:
        found = gx.fit(data, 1, sample_weight="w", **options)
        assert (found.model.names, found.model.levels) == (("w", "x"), expected.model.levels)
        assert found.loglik == pytest.approx(expected.loglik)
