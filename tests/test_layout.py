"""The source stays easy to find one's way in."""

from collections import Counter
from pathlib import Path

TESTS = Path(__file__).parent
SOURCE = TESTS.parent / "src" / "gaussmix"
MOST_MODULES = 16


def test_no_folder_has_too_many_modules():
    modules = [path for root in (SOURCE, TESTS) for path in root.rglob("*.py") if path.stem != "__init__"]
    sizes = Counter(path.parent for path in modules)
    assert sizes[SOURCE]
    assert not {folder: size for folder, size in sizes.items() if size > MOST_MODULES}


def test_tests_mirror_the_source():
    folders = {path.parent.relative_to(TESTS) for path in TESTS.rglob("test_*.py")}
    # The released version's calls and files belong to no one package.
    assert {folder for folder in folders if not (SOURCE / folder).is_dir()} <= {Path("released")}
