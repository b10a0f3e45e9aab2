"""The size limit, integrity and permissions of the disk cache."""

import os
import shutil
import stat
import subprocess
import sys
from types import SimpleNamespace

import pytest

from napari_biotensor.system.disk_cache import DiskCache
from tests.support import servers

ENTRY = bytes(range(250)) * 32
WRITER_SCRIPT = """
import itertools, pathlib, sys
from napari_biotensor.system.disk_cache import DiskCache
cache = DiskCache(pathlib.Path(sys.argv[1]), 2**22)
for key in itertools.cycle(range(40)):
    cache.store_entry("g", key, [bytes([key]) * 200_000])
    cache.evict_entries()
"""


@pytest.fixture
def cache(tmp_path):
    return DiskCache(tmp_path / "cache", 160_000)


def list_entry_files(cache):
    return list(cache.directory.glob("*/*"))


def test_cache_stays_within_size_limit_and_retains_used_entries(cache):
    for key in range(100):
        cache.store_entry("g", key, [ENTRY])
        for path in list_entry_files(cache):  # File times are coarser than this loop.
            os.utime(path, (path.stat().st_mtime - 1,) * 2)
        assert cache.load_entry("g", 0) == ENTRY
        cache.evict_entries()
    assert sum(path.stat().st_size for path in list_entry_files(cache)) <= 160_000
    assert cache.load_entry("g", 99) == ENTRY and cache.load_entry("g", 1) is None


def test_expendable_entries_do_not_displace_others(cache):
    cache.store_entry("g", "viewed", [ENTRY])
    for key in range(100):
        cache.store_entry("g", key, [ENTRY], is_expendable=True)
        cache.evict_entries()
    assert cache.load_entry("g", "viewed") == ENTRY


def test_cache_gives_up_its_space_on_a_full_disk(cache, monkeypatch):
    cache.store_entry("g", 0, [ENTRY])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(total=10**9, free=10**7))
    cache.store_entry("g", 1, [ENTRY])
    assert len(list_entry_files(cache)) == 1
    cache.evict_entries()
    assert not list_entry_files(cache)


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-1], lambda data: b"x" + data[1:]]
)
def test_damaged_entry_is_a_miss(cache, damage):
    cache.store_entry("g", 0, [ENTRY])
    (path,) = list_entry_files(cache)
    path.write_bytes(damage(path.read_bytes()))
    assert cache.load_entry("g", 0) is None


def test_entry_under_another_name_is_a_miss(cache):
    for key in range(2):
        cache.store_entry("g", key, [ENTRY, bytes([key])])
    os.replace(*list_entry_files(cache))
    assert cache.load_entry("g", 0) is None and cache.load_entry("g", 1) is None


def test_clear_deletes_one_group_or_all(cache):
    for group in "ab":
        cache.store_entry(group, 0, [ENTRY])
    cache.clear("a")
    assert [cache.has_entry(group, 0) for group in "ab"] == [False, True]
    assert cache.get_used_bytes() == 8192
    cache.clear()
    assert not list_entry_files(cache) and cache.get_used_bytes() == 0


@pytest.mark.skipif(os.name == "nt", reason="Windows has no permission bits")
def test_only_the_owner_has_access(cache):
    cache.store_entry("g", 0, [ENTRY])
    paths = [cache.directory, *cache.directory.rglob("*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o700, 0o600}


def test_concurrent_writers_that_are_killed_leave_only_valid_entries(tmp_path):
    cache = DiskCache(tmp_path, 2**22)
    writers = [subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT, tmp_path]) for _ in range(2)]
    try:
        for key in [*range(40)] * 2:
            entry = servers.wait_until(lambda key=key: cache.load_entry("g", key))
            assert entry == bytes([key]) * 200_000
    finally:
        for writer in writers:
            writer.kill()
            writer.wait()
    for key in range(40):
        assert cache.load_entry("g", key) in (None, bytes([key]) * 200_000)
    cache.evict_entries()
    assert sum(path.stat().st_size for path in list_entry_files(cache)) <= 2**22 + 400_000
