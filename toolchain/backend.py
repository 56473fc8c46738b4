"""The build back end: scikit-build-core's, with a compiler from PyPI for a machine that has none.

GAUSSMIX_COMPILER=zig takes that compiler regardless, and GAUSSMIX_COMPILER=system never does.
"""

import os
import platform
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from scikit_build_core import build
from scikit_build_core.build import (  # noqa: F401 (hooks that compile nothing)
    build_sdist,
    get_requires_for_build_sdist,
    prepare_metadata_for_build_editable,
    prepare_metadata_for_build_wheel,
)

HERE = Path(__file__).resolve().parent
ZIG = "ziglang>=0.17.1,<0.18"  # each minor release changes how flags are read


def _candidates():
    """CXX alone if it is set. Otherwise Python's own compiler, then the usual names."""
    if os.environ.get("CXX"):
        return [os.environ["CXX"]]
    # MSVC lacks vector extensions, and MinGW's GCC does not align the stack for AVX.
    if sys.platform == "win32":
        return []
    # Without Apple's tools, /usr/bin/c++ is a stub that opens a window.
    if sys.platform == "darwin" and not _succeeds(["xcode-select", "--print-path"]):
        return []
    own = (sysconfig.get_config_var("CXX") or "").split()[:1]
    return list(dict.fromkeys([*own, "c++", "g++", "clang++"]))


def _succeeds(command, folder=None):
    try:
        return not subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True
        ).returncode
    except OSError:
        return False


def _builds_probe(compiler):
    command = [compiler] if os.path.isfile(compiler) else shlex.split(compiler, posix=os.name == "posix")
    flags = shlex.split(f"{os.environ.get('CXXFLAGS', '')} {os.environ.get('LDFLAGS', '')}")
    with tempfile.TemporaryDirectory() as folder:
        return _succeeds([*command, *flags, "-std=c++20", HERE / "probe.cpp", "-o", "probe"], folder)


@cache
def system_compiler():
    """The first compiler here that can build the core, or None for Zig's."""
    wish = os.environ.get("GAUSSMIX_COMPILER", "")
    if wish not in ("", "system", "zig"):
        sys.exit(f"GAUSSMIX_COMPILER is {wish!r}. Set it to system or zig, or leave it unset.")
    found = None if wish == "zig" else next(filter(_builds_probe, _candidates()), None)
    if found is None and wish == "system":
        sys.exit("Found no GCC or Clang that builds C++20. Name one with CXX, or unset GAUSSMIX_COMPILER.")
    return found


def _require_headers():
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        sys.exit(
            f"{sys.executable} came without its headers (Python.h), which the build needs. Install python3-dev "
            "(Debian, Ubuntu) or python3-devel (Fedora, RHEL), or use a Python from conda, uv or python.org."
        )


def _requirements(hook, config_settings):
    _require_headers()
    if system_compiler():
        return hook(config_settings)
    os.environ["CMAKE_GENERATOR"] = "Ninja"
    return [*hook(config_settings), ZIG]


def _zig_target():
    """Python's own architecture, which under emulation is not the machine's."""
    if sys.platform == "win32":
        processor = {"win-amd64": "x86_64", "win-arm64": "aarch64", "win32": "x86"}[sysconfig.get_platform()]
        return f"{processor}-windows-gnu"
    if sys.platform == "darwin":
        return f"{platform.machine().replace('arm64', 'aarch64')}-macos.11.0"
    return "native"


@contextmanager
def _compiler_chosen():
    if compiler := system_compiler():
        os.environ["CXX"] = compiler
        # Visual Studio's generator would pass over CXX.
        if sys.platform == "win32":
            os.environ.setdefault("CMAKE_GENERATOR", "Ninja")
        yield
        return
    if not (package := find_spec("ziglang")):
        sys.exit(f"Found no GCC or Clang that builds C++20. Install one, or run: pip install '{ZIG}'")
    print("Compiling with Zig's Clang, from PyPI. That takes a few minutes.", flush=True)
    # Zig would leave a cache in the home folder, which may not even be writable.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        os.environ.setdefault("ZIG_GLOBAL_CACHE_DIR", folder)
        os.environ.update(
            CMAKE_GENERATOR="Ninja",
            CMAKE_TOOLCHAIN_FILE=str(HERE / "zig.cmake"),
            ZIG=str(Path(package.origin).with_name("zig.exe" if sys.platform == "win32" else "zig")),
            ZIG_LOCAL_CACHE_DIR=folder,
            ZIG_TARGET=_zig_target(),
            SKBUILD_INSTALL_STRIP="false",  # Zig has done that, and there may be no such program
        )
        yield


def get_requires_for_build_wheel(config_settings=None):
    return _requirements(build.get_requires_for_build_wheel, config_settings)


def get_requires_for_build_editable(config_settings=None):
    return _requirements(build.get_requires_for_build_editable, config_settings)


build_wheel = _compiler_chosen()(build.build_wheel)
build_editable = _compiler_chosen()(build.build_editable)
