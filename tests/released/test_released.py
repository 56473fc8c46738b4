"""What a release promised still holds: its names, its pickles and its checkpoints."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from released import make

import gaussmix as gx

FOLDER = Path(__file__).parent / "0.1.0"
RECORDED = json.loads((FOLDER / "answers.json").read_text())
PICKLES = sorted(path.stem for path in FOLDER.glob("*.pickle"))
# A newer scikit-learn warns of every estimator that an older one pickled.
pytestmark = pytest.mark.filterwarnings("ignore:Trying to unpickle")


def opened(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


def assert_same(found, recorded, tolerance):
    for now, then in zip(found, recorded, strict=True):
        np.testing.assert_allclose(now, then, rtol=tolerance, atol=tolerance)


def test_every_released_call_is_still_valid():
    today = make.signatures()
    for name, then in json.loads((FOLDER / "signatures.json").read_text()).items():
        assert name in today
        if then is None:
            continue
        now = today[name]
        by_place = [parameter for parameter in then if parameter[1].startswith("POSITIONAL")]
        assert now[: len(by_place)] == by_place, name
        assert all(parameter in now for parameter in then), name
        added = [parameter for parameter in now if parameter not in then]
        assert all(default is not None or kind.startswith("VAR") for _, kind, default in added), name


@pytest.mark.parametrize("name", PICKLES)
def test_a_released_pickle_gives_the_same_answers(name):
    thing = opened(name)
    assert_same(make.answers(thing), RECORDED[name]["answers"], 1e-9)
    assert_same(make.answers(pickle.loads(pickle.dumps(thing))), RECORDED[name]["answers"], 1e-9)
    # Further fitting stops at a tolerance, and so repeats less closely.
    assert_same(make.sequel(thing), RECORDED[name]["sequel"], 5e-3)


def test_released_pickles_open_in_a_process_that_has_imported_nothing():
    code = "import pickle, sys\nfor path in sys.argv[1:]: print(pickle.load(open(path, 'rb')).n_rows)"
    paths = [FOLDER / "fit-prior.pickle", FOLDER / "stream-full.pickle"]
    assert subprocess.check_output([sys.executable, "-c", code, *paths]).split() == [b"120", b"300"]


@pytest.mark.parametrize("name", make.FITS)
def test_a_released_checkpoint_is_resumed(name, tmp_path):
    path = Path(shutil.copy(FOLDER / f"checkpoint-{name}.json", tmp_path))
    earlier = json.loads(path.read_text())["fit"]["checkpoint"]["history"]
    fit = gx.fit(make.table(), 2, checkpoint=path, **make.FITS[name])
    assert fit.history[: len(earlier) - 1].tolist() == earlier[:-1]
    assert fit.loglik == pytest.approx(RECORDED[f"checkpoint-{name}"], abs=1e-2)
