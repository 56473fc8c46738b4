"""A saved model comes back to the bit, and a damaged one is refused."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from making import TYPES, direct_logpdf, random_mixture, two_blobs

import gaussmix as gx
from gaussmix.distributions.model_file import VERSION, from_text

SAMPLES = Path(__file__).with_name("model_files")
TEXT = (SAMPLES / "v1-fit.json").read_text()


def models():
    full = random_mixture(3, 2)
    yield from (gx.fit(two_blobs(), 2, covariance=kind, effort=0).model for kind in TYPES)
    yield from (full, full[1], gx.Gaussian.from_precision([0, 1], [[2, 1], [1, 3]], names=["é", '"']))
    yield random_mixture(3, 3, separation=40).condition({0: 0})


def test_scores_come_back_to_the_bit(tmp_path):
    for model in models():
        model.save(tmp_path / "model.json")
        loaded = gx.load(tmp_path / "model.json")
        assert (type(loaded), loaded.names) == (type(model), model.names)
        assert (loaded.logpdf(two_blobs() * 9) == model.logpdf(two_blobs() * 9)).all()


def test_every_version_has_a_sample_that_opens():
    paths = sorted(SAMPLES.glob("*.json"))
    assert {path.name.split("-")[0] for path in paths} == {f"v{n + 1}" for n in range(VERSION)}
    for path in paths:
        model, fields = gx.load(path), json.loads(path.read_text())
        covs = [np.diag(cov) if np.ndim(cov) == 1 else cov for cov in fields["covs"]]
        stated = gx.Mixture(
            fields["weights"], fields["means"], np.broadcast_to(covs, (len(fields["weights"]), 2, 2))
        )
        rows = stated.sample(5, seed=0)
        assert model.names == (tuple(fields["names"]) if "names" in fields else None)
        np.testing.assert_allclose(model.logpdf(rows), direct_logpdf(stated, rows), rtol=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": VERSION + 1}, "newer.*Upgrade"),
        ({"format": "other"}, "not a gaussmix model"),
        ({"weights": [0.5, 0.7]}, "add up"),
        ({"means": [[0, 0]]}, "means has shape"),
        ({"covs": [[[1, 0], [0, 1]]] * 2}, "does not agree"),
        ({"names": ["a", "a"]}, "'a'"),
    ],
)
def test_inconsistent_files(change, message):
    with pytest.raises(ValueError, match=message):
        from_text(json.dumps(json.loads(TEXT) | change), "model.json")


def test_files_cut_short():
    for length in range(0, len(TEXT.rstrip()), 7):
        with pytest.raises(ValueError, match="cut short"):
            from_text(TEXT[:length], "model.json")


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    gx.Gaussian(1, 1).save(tmp_path / "model.json")
    monkeypatch.setattr("os.replace", full_disk)
    with pytest.raises(OSError, match="space"):
        gx.Gaussian(2, 1).save(tmp_path / "model.json")
    assert [gx.load(path).mean for path in tmp_path.iterdir()] == [1]


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4) | st.just(10**400)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=8,
)


@settings(max_examples=600)
@given(st.sampled_from(sorted(SAMPLES.glob("*.json"))), st.data())
def test_any_damage_is_refused_or_harmless(path, data):
    holder = fields = json.loads(path.read_text())
    key = data.draw(st.sampled_from([*fields, "log_weights", "precisions"]))
    while isinstance(inner := holder[key] if holder is not fields else fields.get(key), list) and data.draw(
        st.booleans()
    ):
        holder, key = inner, data.draw(st.integers(0, len(inner) - 1))
    holder[key] = data.draw(VALUES)
    try:
        model, _ = from_text(json.dumps(fields), "model.json")
    except ValueError as error:
        message = str(error)
    else:
        message = "model.json" if not np.isnan(model.logpdf([[0, 0]])).any() else "NaN"
    assert message.startswith("model.json")
