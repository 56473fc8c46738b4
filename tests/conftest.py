import json
import os
import signal
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import gaussmix as gx

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
# A shell starts its background jobs with Ctrl-C ignored, and some tests press it.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if os.name != "posix" and (mark := item.get_closest_marker("posix")):
        pytest.skip(f"Windows lacks {mark.args[0]}")


@pytest.fixture(scope="session")
def shared_data():
    """The folder of reference data, which lies beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("GAUSSMIX_REQUIRE_SHARED") else pytest.skip
        stop("the reference data (../shared/data) is not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def reference(shared_data):
    return json.loads((shared_data / "reference.json").read_text())


@pytest.fixture(scope="session")
def dataset(shared_data, reference):
    """Return a reference set's complete rows, in the columns that its reference values use."""

    def read(name):
        entry = reference["mclust"][name]
        path = shared_data / entry["file"]
        header = path.read_text().splitlines()[0].split(",")
        columns = [header.index(column) for column in entry["columns"]]
        rows = np.genfromtxt(path, delimiter=",", skip_header=1, usecols=columns)
        return np.delete(rows, entry["dropped_rows"], axis=0)

    return read


@pytest.fixture(scope="session")
def truth():
    covs = [[[1, 0.6, 0], [0.6, 2, -0.5], [0, -0.5, 1]], np.diag([0.5, 1, 3]), 0.6 * np.eye(3) + 0.4]
    return gx.Mixture([0.5, 0.3, 0.2], [[0, 0, 0], [4, 1, -3], [-2, 5, 2]], covs, names=["a", "b", "c"])


@pytest.fixture(scope="session")
def start(truth):
    return gx.Mixture(np.full(3, 1 / 3), truth.means + 0.7, [2 * np.eye(3)] * 3)


@pytest.fixture(scope="session")
def gappy(truth):
    """3,000 rows with gaps, some of them empty, and weights, some of them 0."""
    rng, rows = np.random.default_rng(1), truth.sample(3000, seed=0)
    rows[rng.random(rows.shape) < 0.15] = np.nan
    weights = rng.gamma(2, size=len(rows)) * (rng.random(len(rows)) > 0.1)
    rows.flags.writeable = weights.flags.writeable = False
    return rows, weights


@pytest.fixture(scope="session")
def assert_same():
    def check(model, expected, tolerance=1e-10):
        for part in ("weights", "means", "covs"):
            np.testing.assert_allclose(getattr(model, part), getattr(expected, part), rtol=0, atol=tolerance)

    return check
