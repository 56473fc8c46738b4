"""Input that could be taken for something else is read rightly or refused."""

from collections import deque

import numpy as np
import pandas as pd
import pytest
from making import two_blobs

import gaussmix as gx

pytestmark = pytest.mark.filterwarnings("ignore::gaussmix.InputWarning")
ROWS = two_blobs() * [1, 3]
FRAME = pd.DataFrame(ROWS, columns=["a", "b"]).assign(note="text")


def test_reordered_columns_without_a_header_keep_their_identity(tmp_path):
    np.save(tmp_path / "rows.npy", ROWS)
    assert gx.fit(tmp_path / "rows.npy", columns=[1, 0]).model.names == ("x1", "x0")


def test_numpys_header_and_comments(tmp_path):
    np.savetxt(tmp_path / "rows.txt", ROWS, header="a b")
    assert gx.fit(tmp_path / "rows.txt").model.names == ("a", "b")


def test_text_files_in_partition_folders_and_in_other_orders(tmp_path):
    for year, part in ((2020, FRAME[:100]), (2021, FRAME[100:][["note", "b", "a"]])):
        (tmp_path / f"year={year}").mkdir()
        part.to_csv(tmp_path / f"year={year}" / "rows.csv", index=False)
    assert gx.fit(str(tmp_path / "year=*" / "rows.csv")).loglik == pytest.approx(gx.fit(ROWS).loglik)


def test_single_values_for_reading_options(tmp_path):
    (tmp_path / "rows.csv").write_text("a\n1\n-999\n7\n3\n")
    with gx.open_files(tmp_path / "rows.csv", missing=-999, skip_lines=4) as data:
        assert gx.fit(data).model.mean == pytest.approx(2)


@pytest.mark.parametrize("rows", [deque(ROWS), [row for _, row in FRAME[["a", "b"]].iterrows()]])
def test_rows_one_by_one_are_not_taken_for_a_column(rows):
    with pytest.raises(ValueError, match="one row or a chunk"):
        gx.fit(rows)


def test_a_number_is_not_taken_for_every_weight():
    with pytest.raises(ValueError, match="column's name"):
        gx.fit(ROWS, sample_weight=1)


def test_chunks_are_matched_to_a_model_by_name():
    fit = gx.fit(FRAME, 2, columns=["b", "a"])
    assert gx.fit([FRAME[:70], FRAME[70:]], init=fit.model).loglik == pytest.approx(fit.loglik)


@pytest.mark.parametrize("option", ["sample_weight", "init"])
def test_values_for_each_row_need_rows_in_one_order(option):
    class Shuffled:
        rng = np.random.default_rng(0)

        def __iter__(self):
            yield from np.split(self.rng.permutation(ROWS), 2)

    with pytest.raises(ValueError, match="another order"):
        gx.fit(Shuffled(), 2, **{option: np.arange(200) % 2})


def test_the_bootstrap_knows_its_data():
    with pytest.raises(ValueError, match="other values"):
        gx.fit(ROWS, 2).standard_errors(ROWS[:, ::-1])
