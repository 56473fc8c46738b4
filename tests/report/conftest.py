import base64
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

from gaussmix.cli import run
from gaussmix.report import pictures, views


class Page:
    """A report's text, as a reader sees it."""

    def __init__(self, path):
        self.soup = BeautifulSoup(Path(path).read_text(encoding="utf-8"), "html.parser")

    def text(self, selector):
        return " ".join(" ".join(part.get_text() for part in self.soup.select(selector)).split())

    def table(self, selector):
        lines = self.soup.select(f"{selector} tbody tr")
        return [[" ".join(cell.get_text().split()) for cell in line.select("th, td")] for line in lines]

    @property
    def code(self):
        return self.soup.select_one("#repeat code").get_text()

    @property
    def figures(self):
        urls = [image["src"].removeprefix("data:image/svg+xml;base64,") for image in self.soup.select("img")]
        return [ElementTree.fromstring(base64.b64decode(url)) for url in urls]

    @property
    def labels(self):
        return {text.text for figure in self.figures for text in figure.findall(".//{*}text")}


@pytest.fixture(scope="session")
def read():
    return Page


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Write a result's report in the test's own folder, and read it."""
    monkeypatch.chdir(tmp_path)

    def report(result, data, **arrays):
        result.report("report.html", data, **arrays)
        return Page("report.html")

    return report


@pytest.fixture
def without_figures(monkeypatch):
    """Drawing takes most of the time."""
    for module in (pictures, views):
        monkeypatch.setattr(module, "picture", lambda *_: pictures.Picture("", 1, 1))


@pytest.fixture
def table():
    """Clusters of 120 and 80 rows, in which x and y go together. Row 7 breaks that, with no extreme cell."""
    rng, far = np.random.default_rng(0), np.arange(200) >= 120
    x = rng.normal(size=200) + 10 * far
    frame = pd.DataFrame({"x": 20 + x, "y": 50 + x + 0.3 * rng.normal(size=200)}).round(2)
    frame.loc[7] = 21.0, 48.0
    return frame.assign(kind=np.where(far, "far", "near"))


@pytest.fixture(scope="session")
def awkward(tmp_path_factory):
    """Both kinds of report, from the command line, of a table whose every text could be mistaken for something."""
    rng, group, folder = np.random.default_rng(0), np.arange(90) % 2, tmp_path_factory.mktemp("awkward")
    numeric = ["<script>alert(1)</script>", r"$\frac{a$ & $b_$", "体重 الوزن", "W" * 300, "{{7*7}}\x01\u202e"]
    frame = pd.DataFrame({name: (rng.normal(size=90) + 6 * group).round(2) for name in numeric})
    frame["<b>"] = np.where(group, "<img src=x>", "$x$ ]]>")
    frame.to_csv(file := folder / "$HOME & 'a' 表.csv", index=False)
    for command in (["fit", "-k", "2", "--categorical", "auto"], ["learn", "--effort", "0.1"]):
        assert run([*command, str(file), "--report", str(folder / f"{command[0]}.html")]) == 0
    return folder
