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


def test_degrees_of_freedom_at_their_floor_are_noted():
    rng = np.random.default_rng(0)
    assert "floor of 1 in component 0" in note(gx.fit(rng.standard_t(0.5, 500), tails="t"), "dof_floor")
    assert not note(gx.fit(rng.standard_t(2, 500), tails="t"), "dof_floor")


def answers(levels):
    return np.random.default_rng(0).integers(0, levels, (300, len(levels)))


# Three classes on four yes/no items have fewer parameters than cells, and are still not identified (Goodman 1974).
@pytest.mark.parametrize(("levels", "k"), [([2, 2], 2), ([6, 6], 2), ([2, 2, 2], 3), ([2] * 4, 3), ([5], 2)])
def test_latent_classes_that_are_not_identified_say_so(levels, k):
    with pytest.warns(gx.InputWarning, match="not identified"):
        fit = gx.fit(answers(levels), k, categorical="all", effort=0, tol=1e-3)
    assert note(fit, "unidentified")
    assert np.isinf(fit.standard_errors(answers(levels), 2).weights).all()


@pytest.mark.parametrize(
    ("levels", "k"), [([2, 2], 1), ([2] * 3, 2), ([2] * 5, 5), ([3] * 3, 3), ([2] * 9, 6)]
)
def test_identified_latent_classes_get_no_such_note(levels, k):
    assert not note(gx.fit(answers(levels), k, categorical="all", effort=0, tol=1e-3), "unidentified")


def test_too_few_brackets_are_noted():
    table = {"low": [np.nan, 0, 1] * 20, "high": [0, 1, np.nan] * 20}
    assert not note(gx.fit(table, 1, intervals={"x": ("low", "high")}), "unidentified")
    with pytest.warns(gx.InputWarning, match="5 parameters cannot be told from a table of 3 cells"):
        gx.fit(table, 2, intervals={"x": ("low", "high")}, effort=0, tol=1e-3)


def test_columns_that_are_never_seen_together_are_noted():
    rows = np.random.default_rng(0).normal(size=(100, 3))
    rows[:50, 0] = rows[50:, 2] = np.nan
    fit = gx.fit(rows)
    assert "column 0 and column 2" in note(fit, "unseen_pair")
    assert np.argwhere(np.isinf(fit.standard_errors(rows, 3).covs[0])).tolist() == [[0, 2], [2, 0]]
    assert not note(gx.fit(rows, covariance="diag"), "unseen_pair")


def test_too_many_factors_are_noted():
    rows = np.random.default_rng(0).normal(size=(100, 6))
    assert note(gx.fit(rows, rank=4, tol=1e-2), "loadings")
    assert not note(gx.fit(rows, rank=3, tol=1e-2), "loadings")


def test_a_noise_density_that_adds_up_to_more_than_1_is_noted():
    rows = np.random.default_rng(0).normal(size=(300, 2))
    even = 1 / np.ptp(rows, axis=0).prod()
    notes = {
        noise: {note.code: note for note in gx.fit(rows, noise=noise).notes}
        for noise in (True, even / 2, 3 * even)
    }
    assert "adds up to 3, not 1" in notes[3 * even]["noise_density"]
    assert "noise_density" not in notes[True] | notes[even / 2]
