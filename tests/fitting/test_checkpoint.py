"""A fit that is stopped goes on from its checkpoint, and a file that is not its own is left alone."""

import errno
import json
import os
import signal
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest

import gaussmix as gx
from gaussmix.models import model_file
from gaussmix.models.model_file import as_text

TIGHT = {"tol": 1e-12, "effort": 0}
pytestmark = pytest.mark.filterwarnings("ignore::gaussmix.ConvergenceWarning")


@pytest.fixture(scope="module")
def rows():
    """Clusters that overlap, so that EM takes many steps."""
    return gx.Mixture([0.6, 0.4], [[0, 0], [2.2, 1]], [np.eye(2), [[2, 0.5], [0.5, 1]]]).sample(2000, seed=0)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "fit.json"


def interrupt(data, path, step=3, **options):
    def press_ctrl_c(progress):
        if progress[:2] == ("fitting", step):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        gx.fit(data, checkpoint=path, progress=press_ctrl_c, **options)


def steps_saved(path):
    return len(json.loads(path.read_text())["fit"]["checkpoint"]["history"]) - 1


@pytest.mark.parametrize(
    "options",
    [
        *({"covariance": name} for name in ("full", "tied", "diag", "spherical", "VEE", "VVE", "EEV")),
        {"prior": True},
        {"prior": gx.Prior(2, 5, np.zeros(2), [1, 2])},
        {"fixed": {"weights": [0.3, 0.7]}},
        {"fixed": {"means": [[2, 1], [0, 0]]}},
        {"init": gx.Mixture([0.5, 0.5], [[3, 1], [0, 0]], [np.eye(2)] * 2), "fixed": "covs"},
        {"init": np.arange(2000) % 2, "reg": 0.01},
        {"sample_weight": np.arange(2000) % 3},
        {"method": "variational"},
    ],
    ids=lambda options: "-".join(options),
)
def test_ctrl_c_then_the_same_call(rows, path, options, assert_same):
    options = {"k": 2, **TIGHT, **options}
    whole = gx.fit(rows, **options)
    interrupt(rows, path, **options)
    assert steps_saved(path) == 3
    seen = []
    resumed = gx.fit(rows, checkpoint=path, progress=seen.append, **options)
    assert seen[0][:2] == ("fitting", 3)
    assert resumed.converged
    assert resumed.history[-1] == pytest.approx(whole.history[-1], abs=1e-6)
    np.testing.assert_allclose(resumed.history[:3], whole.history[:3], rtol=1e-14)
    assert resumed.n_iter == steps_saved(path) == len(resumed.history) - 1
    assert_same(resumed.model, whole.model, 1e-4)
    assert os.listdir(path.parent) == [path.name]


MORE_OPTIONS = {
    "tails": {"tails": "t"},
    "noise": {"noise": True},
    "rank": {"rank": 1},
    "labels": {"labels": "known"},
    "error_cov": {"error_cov": {"x": "error"}},
    "intervals": {"intervals": {"x": ("x", "high")}},
    "log": {"transform": {"z": "log"}},
    "power": {"transform": {"z": "box-cox"}},
    "weights": {"sample_weight": "error"},
}


@pytest.fixture(scope="module")
def table(rows):
    rng, (x, y) = np.random.default_rng(0), rows[:400].T
    known, high = np.where(np.arange(400) < 10, x > 1, np.nan), x + (rng.random(400) < 0.1)
    z = np.exp(0.3 * (x + rng.normal(size=400)))
    return {"x": x, "y": y, "z": z, "known": known, "error": rng.uniform(0.1, 0.3, 400), "high": high}


@pytest.mark.parametrize("name", MORE_OPTIONS)
def test_every_option_resumes_and_is_told_apart(table, path, name):
    shared = {"k": 2, "columns": list("xyz"), "tol": 1e-9, "effort": 0.2}
    options, seen = shared | MORE_OPTIONS[name], []
    whole = gx.fit(table, **options)
    interrupt(table, path, 1, **options)
    with pytest.raises(ValueError, match=r"differs in|of other data"):
        gx.fit(table, checkpoint=path, **shared)
    resumed = gx.fit(table, checkpoint=path, progress=seen.append, **options)
    assert seen[0][:2] == ("fitting", 1)
    assert resumed.loglik == pytest.approx(whole.loglik, abs=0.01)
    assert np.sort(gx.load(path).weights) == pytest.approx(np.sort(resumed.model.weights))
    assert gx.fit(table, checkpoint=path, **options).loglik == pytest.approx(resumed.loglik, abs=1e-3)


def test_plain_em_goes_on_exactly(rows, path, assert_same):
    options = {"k": 2, "tol": 0, "accelerate": False, "effort": 0}
    gx.fit(rows, max_iter=4, checkpoint=path, **options)
    resumed = gx.fit(da.from_array(rows, 700), max_iter=9, checkpoint=path, **options)
    whole = gx.fit(rows, max_iter=9, **options)
    assert_same(resumed.model, whole.model, 1e-12)
    np.testing.assert_allclose(resumed.history, whole.history, rtol=1e-13)
    assert gx.load(path).logpdf(rows).sum() == pytest.approx(whole.loglik, rel=1e-13)


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x + 1.7e9,
        lambda x: x * 1e-60,
        lambda x: np.c_[x, x.sum(axis=1), np.full(len(x), 0.1)],
        lambda x: np.where(np.arange(x.size).reshape(x.shape) % 7, x, np.nan),
        lambda x: np.tile(x, (70, 1)).astype(np.float32),
    ],
)
def test_awkward_rows_are_known_again_in_other_partitions(rows, path, change):
    data = change(rows)
    first = gx.fit(data, 2, effort=0, max_iter=3, checkpoint=path)
    resumed = gx.fit(np.array_split(data, 7), 2, effort=0, max_iter=5, tol=0, checkpoint=path)
    np.testing.assert_array_equal(resumed.history[:3], first.history[:3])
    assert resumed.n_iter == 5


CHILD = """
import sys, time, numpy as np, gaussmix as gx
def slowly(progress):
    if progress.stage == "fitting":
        print(progress.done, flush=True)
        time.sleep(0.05 if progress.done < 8 else 60)
gx.fit(np.load(sys.argv[1]), 2, tol=1e-12, effort=0, checkpoint=sys.argv[2], progress=slowly)
"""


def test_a_killed_process(rows, path, assert_same):
    np.save(data := path.with_name("rows.npy"), rows)
    with subprocess.Popen([sys.executable, "-c", CHILD, data, path], stdout=subprocess.PIPE) as child:
        try:
            assert b"7" in map(bytes.strip, child.stdout)
        finally:
            child.kill()
    assert child.returncode == (-signal.SIGKILL if os.name == "posix" else 1)
    whole, seen = gx.fit(rows, 2, **TIGHT), []
    assert steps_saved(path) <= 8 < whole.n_iter
    resumed = gx.fit(rows, 2, checkpoint=path, progress=seen.append, **TIGHT)
    assert {progress.stage for progress in seen} == {"fitting"}
    assert resumed.loglik == pytest.approx(whole.loglik, abs=1e-6)
    assert_same(resumed.model, whole.model, 1e-4)


def test_ctrl_c_during_a_write(rows, path, monkeypatch):
    write = model_file.write

    def interrupted(*arguments):
        monkeypatch.setattr(model_file, "write", write)
        raise KeyboardInterrupt

    monkeypatch.setattr(model_file, "write", interrupted)
    with pytest.raises(KeyboardInterrupt):
        gx.fit(rows, 2, checkpoint=path, **TIGHT)
    assert steps_saved(path) == 0


def test_a_full_disk_keeps_the_earlier_checkpoint(rows, path, monkeypatch):
    interrupt(rows, path, k=2, **TIGHT)
    before = path.read_bytes()

    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match=r"checkpoint .* could not be written \(No space left") as caught:
            gx.fit(rows, 2, checkpoint=path, **TIGHT)
    assert caught.value.errno == errno.ENOSPC
    assert path.read_bytes() == before
    assert os.listdir(path.parent) == [path.name]
    assert gx.fit(rows, 2, checkpoint=path, **TIGHT).converged


@pytest.mark.parametrize(
    "option",
    [
        {"k": 3},
        {"covariance": "diag"},
        {"reg": 0.1},
        {"seed": 1},
        {"effort": 0.1},
        {"prior": True},
        {"fixed": {"weights": [0.5, 0.5]}},
        {"init": np.arange(2000) % 2},
        {"method": "variational"},
    ],
    ids=lambda option: "-".join(option),
)
def test_other_options_are_refused(rows, path, option):
    interrupt(rows, path, k=2, **TIGHT)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"differs in {next(iter(option))}\\."):
        gx.fit(rows, checkpoint=path, **({"k": 2} | TIGHT | option))
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "change",
    [
        lambda x: x[1:],
        lambda x: x[:, :1],
        lambda x: x[:, ::-1],
        lambda x: x + 1e-3 * np.eye(len(x), 2),
        lambda x: np.c_[x[:, 0], x[::-1, 1]],
    ],
)
def test_other_data_is_refused(rows, path, change):
    interrupt(rows, path, k=2, **TIGHT)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="of other data"):
        gx.fit(change(rows), 2, checkpoint=path, **TIGHT)
    assert path.read_bytes() == before


def test_other_files_are_left_alone(rows, path):
    interrupt(rows, path, k=2, **TIGHT)
    text = path.read_text()
    damaged = [text[:200], text.replace('"history": [', '"history": [null, '), text.replace('"data"', '"x"')]
    for content in ["a,b\n1,2\n", '{"a": 1}', as_text(gx.Gaussian(0, 1)._record()), *damaged]:
        path.write_text(content)
        with pytest.raises(ValueError, match="is not a whole checkpoint"):
            gx.fit(rows, 2, checkpoint=path, **TIGHT)
        assert path.read_text() == content


def test_places_that_cannot_hold_it(rows, tmp_path):
    for place in (tmp_path, "", True):
        with pytest.raises(ValueError, match="must be the name of a file"):
            gx.fit(rows, checkpoint=place)
    with pytest.raises(FileNotFoundError, match="could not be written"):
        gx.fit(rows, checkpoint=tmp_path / "absent" / "fit.json")
