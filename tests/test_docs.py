"""The manual's examples run. A page's ```python blocks share one namespace; ```{code-block} ones are left out."""

import re
import shlex
import shutil
import subprocess
import sys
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


@pytest.mark.filterwarnings("error::gaussmix.ConvergenceWarning", "error::gaussmix.CollapseWarning")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    matplotlib.use("agg")
    exec(
        compile("\n".join(BLOCK.findall(page.read_text("utf-8"))), page.name, "exec"), {"__name__": "example"}
    )
    plt.close("all")


def test_the_commands_in_the_readme_run(tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    commands = re.findall(
        r"^(?:pip install \. && )?(gaussmix .*)", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE
    )
    assert len(commands) > 5
    for command in commands:
        subprocess.run([sys.executable, "-m", *shlex.split(command, comments=True)], cwd=tmp_path, check=True)
