"""A saved model comes back to the bit, and a damaged one is refused."""

import copy
import json
import os
import pickle
import random
from pathlib import Path

import numpy as np
import pytest
from making import TYPES, direct_logpdf, random_mixture, two_blobs
from mixed_models import mixed

import gaussmix as gx
from gaussmix.models.model_file import VERSION, as_text, from_text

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
        assert as_text(pickle.loads(pickle.dumps(model))._record()) == as_text(model._record())


def test_every_version_has_a_sample_that_opens():
    paths = sorted(SAMPLES.glob("*.json"))
    assert {path.name.split("-")[0] for path in paths} == {f"v{n + 1}" for n in range(VERSION)}
    for path in SAMPLES.glob("v1-*.json"):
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
        ({"weights": [True, False]}, "true or false"),
        ({"kind": "mixed"}, "In version 1"),
        ({"fit": {"loglik": float("nan")}}, "not finite"),
        ({"fit": {"n_rows": "many"}}, "n_rows cannot be"),
        ({"fit": {"notes": [1]}}, "notes cannot be"),
        ({"precisions": [[[1, 0], [0, 1]]] * 2}, "precisions does not agree"),
    ],
)
def test_inconsistent_files(change, message):
    with pytest.raises(ValueError, match=message):
        from_text(json.dumps(json.loads(TEXT) | change), "model.json")


@pytest.mark.parametrize("kind", ["both", "latent", "powers"])
def test_the_samples_of_version_2(kind):
    model, truth = gx.load(SAMPLES / f"v2-{kind}.json"), mixed(kind)
    assert (model.names, repr(model.levels), model.transforms) == (
        truth.names,
        repr(truth.levels),
        truth.transforms,
    )
    assert model.summary() == truth.summary()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"weights"', '"tails": 4, "weights"', "unknown key 'tails'"),
        ('"weights"', '"kind": "mixed", "weights"', "'kind' twice"),
        ('"levels"', '"ordered": true, "levels"', "'job' has the unknown key 'ordered'"),
        ('"low": 0.0}', '"low": 0.0, "shift": 1}', "unknown key 'shift'"),
        ('"bounds", "low": 0.0}', '"box-cox", "exponent": 1}', "span"),
        ('"bounds"', '"sqrt"', "sqrt"),
        ('"high": 10.0', '"high": -1', "bounds"),
        ('"None"', "null", "levels of column 'job'"),
        ("[0.7, 0.2, 0.1]", "[0.7, 0.2, 0.2]", "add up to 1"),
        ("{}, ", "", "names must be 4"),
    ],
)
def test_inconsistent_files_of_version_2(old, new, message):
    with pytest.raises(ValueError, match=message):
        from_text((SAMPLES / "v2-both.json").read_text().replace(old, new, 1), "model.json")


def test_plain_models_still_write_version_1(tmp_path):
    mixed("both").marginal("age").save(tmp_path / "model.json")
    assert json.loads((tmp_path / "model.json").read_text())["version"] == 1


def test_files_cut_short():
    for length in range(0, len(TEXT.rstrip()), 7):
        with pytest.raises(ValueError, match="cut short"):
            from_text(TEXT[:length], "model.json")


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full_disk(*_):
        raise OSError("No space left on device")

    gx.Gaussian(1, 1).save(tmp_path / "model.json")
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="space"):
        gx.Gaussian(2, 1).save(tmp_path / "model.json")
    assert [gx.load(path).mean for path in tmp_path.iterdir()] == [1]


ODD = [
    None,
    True,
    0,
    -1,
    2,
    0.5,
    1e-320,
    1e-160,
    1e160,
    1e308,
    -1e308,
    10**400,
    np.nan,
    np.inf,
    "",
    "1",
    "\ud800",
]
ODD += [
    [],
    {},
    [[]],
    [1, 2],
    [[1], [2, 3]],
    {"a": 1},
    "diag",
    "tied",
    "gaussian",
    "mixed",
    "box-cox",
    400,
    -400,
]


def damaged(fields, rng):
    """Change, delete or add one entry at any depth."""
    holder = fields
    while True:
        keys = [*holder, "log_weights", "precisions"] if isinstance(holder, dict) else range(len(holder))
        key = rng.choice(keys)
        inner = holder.get(key) if isinstance(holder, dict) else holder[key]
        if not (isinstance(inner, list | dict) and inner and rng.random() < 0.85):
            break
        holder = inner
    if inner is not None and rng.random() < 0.2:
        del holder[key]
    else:
        holder[key] = copy.deepcopy(rng.choice(ODD))
    return fields


@pytest.mark.parametrize("path", sorted(SAMPLES.glob("*.json")), ids=lambda path: path.stem)
def test_any_damage_is_refused_or_harmless(path):
    rng, text, refusals = random.Random(0), path.read_text(), []
    for _ in range(int(os.environ.get("GAUSSMIX_FUZZ", 300))):
        fields = json.loads(text)
        for _ in range(rng.choice([1, 1, 2])):
            damaged(fields, rng)
        try:
            model, fit = from_text(json.dumps(fields), "model.json")
        except ValueError as error:
            refusals.append(str(error))
            continue
        with np.errstate(all="ignore"):
            assert model.summary().encode()
            inputs = model._parts.inputs.columns if hasattr(model, "logit") and model._parts.designs else ()
            plain = model.condition({own.name: (*own.levels, 0.0)[0] for own in inputs}) if inputs else model
            assert not np.isnan(plain.logpdf(plain.sample(2, seed=0))).any(), fields
        assert from_text(as_text(model._record() | {"fit": fit}), "again")[0].summary() == model.summary()
    assert refusals
    assert all(message.startswith("model.json") and message.isprintable() for message in refusals)
