"""The examples in the installed package's docstrings give what they show."""

import doctest
import importlib
import pkgutil
from pathlib import Path

import pytest

import gaussmix

MODULES = [
    module.name
    for module in pkgutil.walk_packages(gaussmix.__path__, "gaussmix.")
    if ".gpu." not in module.name and not module.name.endswith("__main__")
]


@pytest.mark.filterwarnings("ignore:More than 20 figures")
def test_docstring_examples(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    finder, runner = doctest.DocTestFinder(), doctest.DocTestRunner(verbose=False)
    found = [test for name in ["gaussmix", *MODULES] for test in finder.find(importlib.import_module(name))]
    # Running a docstring, even an empty one, looks up every source file on disk again.
    results = [runner.run(test) for test in found if test.examples]
    assert sum(result.attempted for result in results) > 50
    assert not any(result.failed for result in results)
