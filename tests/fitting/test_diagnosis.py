"""Each note is made where it is due, its remedy helps, and clean data gets none."""

import numpy as np
import pytest
from making import TYPES, random_mixture, two_blobs, with_gaps

import gaussmix as gx

pytestmark = pytest.mark.filterwarnings("ignore::gaussmix.CollapseWarning")


def note(fit, code):
    return next((note for note in fit.notes if note.code == code), None)


@pytest.mark.parametrize("seed", range(12))
def test_clean_data_gets_no_note(seed):
    rng = np.random.default_rng(seed)
    k, d, n = rng.integers(1, 5), rng.integers(1, 7), rng.choice([300, 2000, 20_000])
    rows = with_gaps(random_mixture(k, d, seed, 6).sample(n, seed=seed).round(2), 0.1 * (seed % 2))
    assert gx.fit(rows, k).notes == ()


@pytest.mark.parametrize("covariance", TYPES)
@pytest.mark.parametrize(("n", "wild"), [(300, -60), (300, -999), (40_000, 2000)])
def test_a_wild_cell_is_named_by_its_position(n, wild, covariance):
    rows = np.random.default_rng(0).normal(size=(n, 3)) + 12 * (np.arange(n) % 2)[:, None]
    rows[3], rows[217, 1] = np.nan, wild
    found = note(gx.fit(rows, 2, covariance=covariance), "wild_rows")
    assert "row 217" in found
    assert f"column 1 is {wild}" in found
    rows[217, 1] = np.nan
    mended = gx.fit(rows, 2, covariance=covariance)
    assert mended.notes == ()
    np.testing.assert_allclose(np.einsum("kii->ki", mended.model.covs), 1, rtol=0.3)


@pytest.mark.parametrize("code", [9999, -200, -9])
def test_a_code_for_gaps_is_named(code, tmp_path):
    rows = np.where(np.random.default_rng(0).random((200, 2)) < 0.2, code, 5 * two_blobs().round(2) + 20)
    np.savetxt(tmp_path / "t.csv", rows, "%g", ",", header="a,b", comments="")
    assert f"missing={code}" in note(gx.fit(tmp_path / "t.csv", 2), "sentinel")
    mended = gx.fit(gx.open_files(tmp_path / "t.csv", missing=code), 2)
    assert mended.notes == ()
    np.testing.assert_allclose(np.sort(mended.model.means[:, 0]), [20, 70], atol=2)


def test_weights_that_are_shares():
    counts, edges = np.histogram(gx.Mixture([0.6, 0.4], [0, 5], [1, 0.5]).sample(10_000, seed=0), 60)
    centres = (edges[1:] + edges[:-1]) / 2
    assert note(gx.select(centres, range(1, 5), sample_weight=counts / counts.sum()).best, "weights")
    mended = gx.select(centres, range(1, 5), sample_weight=counts).best
    assert (mended.k, mended.notes) == (2, ())


def test_a_column_that_one_component_never_saw():
    rows = np.c_[two_blobs()[20:], np.random.default_rng(0).normal(size=180)]
    rows[:80, 2] = np.nan
    assert "Component 1 has next to no values in column 2" in note(gx.fit(rows, 2), "unseen_column")
    assert gx.fit(rows[:, :2], 2).notes == ()


def test_too_few_rows_to_choose():
    assert note(gx.select(np.random.default_rng(0).normal(size=(10, 3))).best, "few_rows")


def test_a_winner_at_the_end_of_the_range():
    rows = random_mixture(4, 2, separation=12).sample(400, seed=0)
    assert "largest" in note(gx.select(rows, range(1, 4), covariance="full").best, "range")
    assert "smallest" in note(gx.select(rows, range(5, 8), covariance="full").best, "range")
    widened = gx.select(rows, range(1, 8), covariance="full").best
    assert (widened.k, widened.notes) == (4, ())
