"""Which compiler a build asks for. `.ci/packages` and `.ci/windows` do the building."""

import os
import runpy
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def asks_for_zig(monkeypatch):
    def ask(**settings):
        kept = {name: value for name, value in os.environ.items() if name not in ("CXX", "GAUSSMIX_COMPILER")}
        monkeypatch.setattr(os, "environ", kept | settings)
        monkeypatch.chdir(ROOT)
        requirements = runpy.run_path("toolchain/backend.py")["get_requires_for_build_wheel"]()
        return any(requirement.startswith("ziglang") for requirement in requirements)

    return ask


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("c++"), reason="needs Linux and a compiler")
def test_the_systems_compiler_comes_first(asks_for_zig):
    assert not asks_for_zig()
    assert asks_for_zig(GAUSSMIX_COMPILER="zig")
    assert asks_for_zig(CXXFLAGS="-nostdinc++")  # as with a compiler too old for <span>


@pytest.mark.parametrize("compiler", ["no-such-compiler", sys.executable], ids=["absent", "useless"])
def test_zig_stands_in_unless_that_is_forbidden(asks_for_zig, compiler):
    assert asks_for_zig(CXX=compiler)
    with pytest.raises(SystemExit, match="Found no GCC or Clang"):
        asks_for_zig(CXX=compiler, GAUSSMIX_COMPILER="system")


def test_mistakes_are_named_before_anything_is_compiled(asks_for_zig, monkeypatch, tmp_path):
    with pytest.raises(SystemExit, match="system or zig"):
        asks_for_zig(GAUSSMIX_COMPILER="msvc")
    monkeypatch.setattr(sysconfig, "get_path", lambda _: tmp_path)
    with pytest.raises(SystemExit, match="python3-dev"):
        asks_for_zig()
