"""A container's limits, on made-up control groups, and what each system does in its own way."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import gaussmix as gx
from gaussmix import _platform
from gaussmix.backends.threads import default_threads

MIB = 2**20
MACHINE = _platform.physical_memory()
VERSION_1 = "5:memory:/docker/a:b\n4:cpu,cpuacct:/docker/a:b\n1:name=systemd:/\n0::/"


@pytest.fixture
def container(tmp_path, monkeypatch):
    def enter(membership, files):
        for name, text in (files | {"membership": membership}).items():
            if text is not None:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(_platform, "_MEMBERSHIP", tmp_path / "membership")
        monkeypatch.setattr(_platform, "_GROUPS", tmp_path)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
        _platform.memory.cache_clear(), _platform._quota.cache_clear()

    yield enter
    _platform.memory.cache_clear(), _platform._quota.cache_clear()


def version_1(quota, memory):
    cpu = {"cpu,cpuacct/cpu.cfs_quota_us": quota, "cpu,cpuacct/cpu.cfs_period_us": 100_000}
    return cpu | {"memory/memory.limit_in_bytes": memory}


@pytest.mark.parametrize(
    ("membership", "files", "processors", "memory"),
    [
        (None, {}, 64, MACHINE),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64, MACHINE),
        ("0::/", {"cpu.max": "250000 100000", "memory.max": MIB}, 3, MIB),
        ("0::/", {"cpu.max": "10000 100000", "memory.max": ""}, 1, MACHINE),
        ("0::/", {"cpu.max": "9000000 100000", "memory.max": 2**60}, 64, MACHINE),
        ("0::/a/b", {"a/cpu.max": "4 1", "a/b/cpu.max": "8 1", "a/b/memory.max": MIB, "c/cpu.max": "1 1"}, 4, MIB),
        (VERSION_1, version_1(200_000, MIB), 2, MIB),
        (VERSION_1, version_1(-1, 2**63 - 4096), 64, MACHINE),
    ],
)  # fmt: skip
def test_the_tightest_limit_counts(container, membership, files, processors, memory):
    container(membership, files)
    assert (_platform.processors(), _platform.memory()) == (processors, memory)


def test_threads_and_requests_keep_to_the_limits(container, monkeypatch):
    container("0::/", {"cpu.max": "100000 100000", "memory.max": 128 * MIB})
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    assert default_threads() == 1
    with pytest.raises(ValueError, match=r"may use 0\.12 GiB"):
        gx.Gaussian(0, 1).sample(20_000_000)


def test_threads_read_one_file_at_their_own_offsets(tmp_path):
    data = bytes(range(256)) * 64  # with the bytes that text mode would change
    (tmp_path / "file").write_bytes(data)

    def read(offset):
        buffer = bytearray(300)
        return buffer[: _platform.read_at(file, memoryview(buffer), offset)]

    offsets = range(0, len(data), 7)
    with open(tmp_path / "file", "rb", buffering=0) as file, ThreadPoolExecutor(4) as pool:
        file.seek(5)
        assert list(pool.map(read, offsets)) == [data[offset : offset + 300] for offset in offsets]
        assert file.tell() == 5
