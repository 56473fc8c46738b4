import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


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
