import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SHELL = re.compile(r"^```(?:sh|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^(?:\$ |pip install \. && )?gaussmix ([^#\n]*)", re.MULTILINE)


def commands(page):
    return COMMAND.findall("".join(SHELL.findall(page.read_text("utf-8"))))


PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if commands(page)]


def test_the_pages_with_commands_are_found():
    assert {"README.md", "command-line.md", "study.md"} <= {page.name for page in PAGES}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_run(cli, page):
    shutil.copytree(ROOT / "examples", "examples")
    for line in commands(page):
        result = cli(line)
        assert "Warning" not in result.err
        assert Path(line.split()[-1]).stat().st_size if " -o " in line else result.out
