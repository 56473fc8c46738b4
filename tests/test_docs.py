"""The manual's examples run. A page's ```python blocks share one namespace; ```{code-block} ones are left out."""

import re
import shutil
from importlib import import_module
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if BLOCK.search(page.read_text("utf-8"))
]


def has_skl2onnx():
    """Its version 1.20 does not import beside scikit-learn 1.10."""
    try:
        return bool(import_module("skl2onnx"))
    except ImportError:
        return False


@pytest.mark.filterwarnings("error::gaussmix.ConvergenceWarning", "error::gaussmix.CollapseWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    blocks = [
        own for own in BLOCK.findall(page.read_text("utf-8")) if "skl2onnx" not in own or has_skl2onnx()
    ]
    exec(compile("\n".join(blocks), page.name, "exec"), {"__name__": "example"})
    plt.close("all")
