import re
import shutil
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_commands_in_the_manual_run(cli):
    shutil.copytree(ROOT / "examples", "examples")
    lines = re.findall(r"^\$ gaussmix (.*)", (ROOT / "docs/command-line.md").read_text("utf-8"), re.MULTILINE)
    assert len(lines) >= 8
    for line in lines:
        result = cli(line)
        assert "Warning" not in result.err
        assert Path(line.split()[-1]).stat().st_size if " -o " in line else result.out


def test_the_commands_in_the_readme_run(cli):
    shutil.copytree(ROOT / "examples", "examples")
    lines = re.findall(
        r"(?m)^(?:pip install \. && )?gaussmix ([^#\n]*)", (ROOT / "README.md").read_text("utf-8")
    )
    assert len(lines) > 5
    for line in lines:
        result = cli(line)
        assert result.out or Path(line.split()[-1]).stat().st_size
