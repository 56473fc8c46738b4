import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

import gaussmix as gx
from gaussmix.cli import run

PENGUINS = Path(__file__).parents[2] / "examples" / "penguins.csv"


@pytest.fixture(scope="session")
def penguin_fit():
    return gx.fit(gx.open_files(PENGUINS, exclude="year"), 3)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, penguin_fit):
    """Each test works in a folder that holds penguins.csv and model.json."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(PENGUINS, tmp_path)
    penguin_fit.save("model.json")
    return tmp_path


@pytest.fixture
def model(penguin_fit):
    return penguin_fit.model


@pytest.fixture
def cli(capsys):
    """Run a command line in this process, and require that status."""

    def cli(line, *more, status=0):
        ended = run([*line.split(), *more])
        out, err = capsys.readouterr()
        assert ended == status, err
        return SimpleNamespace(out=out, err=err)

    return cli
