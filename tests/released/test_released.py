"""What each release promised still holds: its names, pickles, model files and checkpoints."""

import io
import json
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from released import make

import gaussmix as gx

HERE = Path(__file__).parent
RECORDED = {path.parent.name: json.loads(path.read_text()) for path in HERE.glob("*/answers.json")}
# A newer scikit-learn warns of every estimator that an older one pickled.
pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle")


def each(pattern):
    paths = sorted(HERE.glob(f"*/{pattern}"))
    return pytest.mark.parametrize("path", paths, ids=[f"{path.parent.name}-{path.stem}" for path in paths])


def recorded(path):
    return RECORDED[path.parent.name][path.name.partition(".")[0]]


def assert_same(found, then, tolerance=1e-9):
    for now, before in zip(found, then, strict=True):
        np.testing.assert_allclose(now, before, rtol=tolerance, atol=tolerance)


class OnlyRecords(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("gaussmix") or (module, name) == ("gaussmix._stored", "restore")
        return super().find_class(module, name)


def through_a_record(thing):
    return OnlyRecords(io.BytesIO(pickle.dumps(thing))).load()


@each("signatures.json")
def test_every_released_call_is_still_valid(path):
    today = make.signatures()
    # Users get these from a function, and never make one.
    results = {f"gaussmix.{name}" for name in ("Fit", "GroupFits", "TableModel", "Merging", "RatioTest")}
    for name, then in json.loads(path.read_text()).items():
        assert name in today
        if then is None or name in results:
            continue
        now = today[name]
        by_place = [parameter for parameter in then if parameter[1].startswith("POSITIONAL")]
        assert now[: len(by_place)] == by_place, name
        assert all(parameter in now for parameter in then if not parameter[1].startswith("VAR")), name
        added = [parameter for parameter in now if parameter not in then]
        assert all(default is not None or kind.startswith("VAR") for _, kind, default in added), name


@each("*.pickle")
def test_a_released_pickle_gives_the_same_answers(path):
    opened, then = pickle.loads(path.read_bytes()), recorded(path)
    for thing in through_a_record(opened), opened:
        # A prior answers by a new fit, whose default scale comes from a short run over the gaps.
        assert_same(make.answers(thing), then["answers"], 1e-7 if path.stem == "prior" else 1e-9)
        if "later" in then:
            assert_same(make.later_answers(thing), then["later"])
        if not isinstance(thing, gx.Fit):
            # Further fitting stops at a tolerance, and so repeats less closely.
            assert_same(make.sequel(thing), then["sequel"], 5e-3)


@pytest.mark.parametrize("release", RECORDED)
@pytest.mark.parametrize("name", make.FITS)
def test_a_released_fit_is_refitted_with_its_own_options(release, name):
    old, rows = pickle.loads((HERE / release / f"fit-{name}.pickle").read_bytes()), make.table()
    new = gx.fit(rows, 2, **make.FITS[name])
    assert_same(old.standard_errors(rows, 8), new.standard_errors(rows, 8), 5e-3)


@each("*.model.json")
def test_a_released_model_file_gives_the_same_answers(path):
    answers = make.answers(gx.load(path))
    assert_same(answers, recorded(path)["answers"][-len(answers) :])


@each("checkpoint-*.json")
def test_a_released_checkpoint_is_resumed(path, tmp_path):
    data, options = make.checkpointed()[path.stem.removeprefix("checkpoint-")]
    earlier = json.loads(path.read_text())["fit"]["checkpoint"]["history"]
    fit = gx.fit(data, 2, checkpoint=shutil.copy(path, tmp_path), **options)
    assert fit.history[: len(earlier) - 1].tolist() == earlier[:-1]
    assert fit.loglik == pytest.approx(recorded(path), abs=1e-2)


def test_released_pickles_open_in_a_new_process_and_leave_no_old_modules():
    code = """if True:
        import importlib, importlib.util, pickle, sys
        for reloaded in range(3):
            for load in pickle.load, lambda file: pickle._Unpickler(file).load():
                assert [load(open(path, "rb")).n_rows for path in sys.argv[1:]] == [120, 300, 120, 300]
            for gone in "gaussmix.distributions", "gaussmix.linalg", "gaussmix.fitting.batch":
                assert gone not in sys.modules and importlib.util.find_spec(gone) is None
                for statement in f"import {gone}", f"importlib.import_module({gone!r})":
                    try:
                        exec(statement)
                    except ModuleNotFoundError:
                        continue
                    sys.exit(statement)
            assert sum("gaussmix" in type(finder).__module__ for finder in sys.meta_path) == 1
            for name in [name for name in sys.modules if name.startswith("gaussmix") and "_native" not in name]:
                del sys.modules[name]
    """
    paths = [
        HERE / release / f"{name}.pickle" for release in RECORDED for name in ("fit-prior", "stream-full")
    ]
    subprocess.run([sys.executable, "-c", code, *paths], check=True)


def test_threads_open_released_pickles_together():
    stored = (HERE / "645ff2e" / "selection.pickle").read_bytes()
    with ThreadPoolExecutor(4) as pool:
        assert {selection.best.k for selection in pool.map(pickle.loads, [stored] * 40)} == {2}


def test_a_pickle_from_a_later_release_asks_for_an_upgrade():
    restore, (kind, version, record) = gx.Prior().__reduce__()
    for later in (kind, version + 1), ("Novelty", version):
        with pytest.raises(ValueError, match="Upgrade gaussmix"):
            restore(*later, record)


class OwnMixture(gx.Mixture):
    pass


def test_a_users_subclass_keeps_its_class():
    again = pickle.loads(pickle.dumps(OwnMixture([1], [[2]], [[[3]]])))
    assert (type(again), again.mean) == (OwnMixture, 2)
