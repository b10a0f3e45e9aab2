"""Chunks from remote servers are reused across processes, and only while they are valid."""

import subprocess
import sys

import numpy as np
import pytest
import zarr

import napari_biotensor as bt
from napari_biotensor.client.chunks import disk_cache
from napari_biotensor.client.context import get_default_context
from tests.support import images


@pytest.fixture
def remote_plane(start_remote_server, plane):
    """The proxy and the link of a remote image that has been read once, and its pixels."""
    directory, pixels = plane
    proxy, client = start_remote_server(directory)
    link = client.describe(client.tensors()[0].array_id).link
    np.asarray(bt.open(link))
    get_default_context().chunk_cache.clear()
    proxy.take_byte_counts()
    return proxy, link, pixels


def list_cached_files():
    return list(disk_cache.open_disk_cache().directory.glob("*/*"))


def test_another_process_moves_under_two_percent_of_the_bytes(remote_plane):
    proxy, link, pixels = remote_plane
    script = "import sys, napari_biotensor as bt; print(bt.open(sys.argv[1]).sum().compute())"
    assert int(subprocess.check_output([sys.executable, "-c", script, link])) == pixels.sum()
    assert sum(proxy.take_byte_counts()) < 0.02 * pixels.nbytes


def test_only_the_rewritten_chunk_is_fetched_again(remote_plane, plane):
    proxy, link, pixels = remote_plane
    pixels[-1, -1] = zarr.open_array(plane[0] / "plane.zarr/0")[-1, -1] = 9999
    np.testing.assert_array_equal(bt.open(link), pixels)
    assert proxy.take_byte_counts()[0] < pixels.nbytes / 8


def test_damaged_files_are_replaced(remote_plane):
    proxy, link, pixels = remote_plane
    for path in list_cached_files():
        path.write_bytes(path.read_bytes()[:-100] + bytes(100))
    for is_repaired in (False, True):
        get_default_context().chunk_cache.clear()
        np.testing.assert_array_equal(bt.open(link), pixels)
        assert (proxy.take_byte_counts()[0] < 0.02 * pixels.nbytes) == is_repaired


def test_cached_chunks_are_not_given_to_a_caller_with_a_wrong_token(remote_plane):
    with pytest.raises(bt.AuthenticationError):
        np.asarray(bt.open(remote_plane[1], token="wrong"))


def test_disabling_empties_the_cache_and_applies_to_open_arrays(remote_plane):
    _, link, pixels = remote_plane
    array = bt.open(link)
    np.asarray(array[0])
    assert list_cached_files()
    disk_cache.write_cache_settings(disk_cache.DiskCacheSettings(is_enabled=False))
    np.testing.assert_array_equal(array, pixels)
    assert not list_cached_files()


def test_own_server_is_not_cached(start_server, plane, tmp_path, monkeypatch):
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path / "home"))
    np.asarray(bt.open(start_server(plane[0]).get_link()))
    assert not list_cached_files()


@pytest.mark.parametrize(("version", "expected_count"), [(b"v1", 4), (b"", 8)])
def test_another_vendor_is_cached_if_it_gives_a_version(upstream, version, expected_count):
    pixels = images.make_noise((8, 8))
    link = upstream.add_tensor("a", pixels, "yx", chunk=(4, 4), version=version)
    for _ in range(2):
        get_default_context().chunk_cache.clear()
        np.testing.assert_array_equal(bt.open(link), pixels)
    assert upstream.count_requests("chunk") == expected_count
    upstream.add_tensor("a", pixels + 1, "yx", chunk=(4, 4), version=version and b"v2")
    np.testing.assert_array_equal(bt.open(link), pixels + 1)
