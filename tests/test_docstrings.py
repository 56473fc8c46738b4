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
    results = [
        doctest.testmod(importlib.import_module(name), verbose=False) for name in ["gaussmix", *MODULES]
    ]
    assert sum(result.attempted for result in results) > 50
    assert not any(result.failed for result in results)
