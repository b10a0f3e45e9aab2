"""Content versions change with the files, and reads of an outdated version fail."""

import os
import shutil

import numpy as np
import pytest
import zarr
from imagecodecs import zstd_encode

import napari_biotensor as bt
from napari_biotensor.server.tensors import content_version
from tests.server.helpers import PIXELS, write_tiff
from tests.support import images, servers
from tests.support.official import create_official_client


def write_image(path, pixels, chunks=None):
    """Write a TIFF file if `path` has a suffix, and otherwise an OME-Zarr store."""
    if path.suffix:
        write_tiff(path, pixels)
    else:
        images.write_ome_zarr(path, pixels, "zyx", chunks=chunks)


def delete_image(path):
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def replace_image(path):
    shutil.move(path, path.parent.parent / "old")
    write_image(path, PIXELS + 1)


def test_rewritten_chunk_and_appended_plane_change_version(start_server, tmp_path):
    store = images.write_ome_zarr(tmp_path / "a", PIXELS, "tyx", chunks=(1, 600, 600))
    running = start_server(store)
    client, array_id = running.client, running.get_array_id()
    versions = {client.describe(array_id).content_version}
    array = zarr.open_array(store / "0")
    np.asarray(client.open(array_id, -1))
    array[1] = 5
    versions.add(client.describe(array_id).content_version)
    assert (np.asarray(client.open(array_id)[1]) == 5).all()
    array.append(PIXELS[:1])
    versions.add(client.describe(array_id).content_version)
    assert len(versions) == 3
    assert client.describe(array_id).shape == (4, 600, 600)


@pytest.mark.parametrize("name", ["a.tif", "store"])
@pytest.mark.parametrize("modify_image", [delete_image, replace_image])
def test_open_array_raises_after_its_files_change(start_server, tmp_path, name, modify_image):
    path = tmp_path / "data" / name
    write_image(path, PIXELS, chunks=(1, 600, 600))
    array = bt.open(start_server(path.parent).get_link())
    np.testing.assert_array_equal(array[0, :9], PIXELS[0, :9])
    modify_image(path)
    with pytest.raises((bt.ContentChangedError, bt.NotFoundError)):
        np.asarray(array)


@pytest.mark.parametrize("name", ["a.npy", "store"])
def test_open_array_raises_after_a_write_that_restores_the_time(start_server, tmp_path, name):
    file = path = tmp_path / name
    if path.suffix:
        np.save(path, PIXELS)
    else:
        images.write_ome_zarr(path, PIXELS, "zyx", chunks=(1, 600, 600), version="0.5")
        file = path / "0/c/2/0/0"
    array = bt.open(start_server(path).get_link())
    np.testing.assert_array_equal(array[0, :9], PIXELS[0, :9])
    status = file.stat()
    with file.open("r+b") as stream:
        if path.suffix:
            np.save(stream, PIXELS + 1)
        else:
            stream.write(zstd_encode(PIXELS[2] + 1))
            stream.truncate()
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(bt.ContentChangedError):
        np.asarray(array[2])


def test_renamed_file_is_a_new_version_under_the_same_link(start_server, tmp_path):
    path = write_tiff(tmp_path / "data/a.tif")
    link = start_server(path.parent).get_link()
    array = bt.open(link)
    np.testing.assert_array_equal(array[0, :9], PIXELS[0, :9])
    path.rename(path.with_stem("b"))
    with pytest.raises(bt.ContentChangedError):
        np.asarray(array)
    np.testing.assert_array_equal(bt.open(link), PIXELS)


def test_open_array_follows_its_store_to_another_directory(start_server, tmp_path):
    path = tmp_path / "data/day 1/store"
    write_image(path, PIXELS, chunks=(1, 600, 600))
    array = bt.open(start_server(tmp_path / "data").get_link())
    np.testing.assert_array_equal(array[0, :9], PIXELS[0, :9])
    path.parent.rename(tmp_path / "data/renamed")
    np.testing.assert_array_equal(array, PIXELS)


@pytest.fixture
def large_store(tmp_path, monkeypatch):
    """A store with more files than a request can traverse, in nested directories."""
    monkeypatch.setattr(content_version, "_TRAVERSAL_TIMEOUT", 0)
    pixels = np.ones((2, 1280, 1280), "u1")
    return images.write_ome_zarr(tmp_path / "a", pixels, "tyx", chunks=(1, 64, 64), version="0.5")


def overwrite_last_chunk(store):
    """Fill the last chunk with 9, in place, which changes the time of no directory."""
    chunk = zstd_encode(np.full((64, 64), 9, "u1"))
    (store / "0/c/1/19/19").write_bytes(chunk)


def write_last_chunk(store):
    zarr.open_array(store / "0")[1, -64:, -64:] = 9


@pytest.mark.parametrize("write_chunk", [overwrite_last_chunk, write_last_chunk])
@pytest.mark.parametrize("level", [0, -1])
def test_open_after_a_write_to_a_large_store_sees_it(
    start_remote_server, large_store, write_chunk, level
):
    _, client = start_remote_server(large_store)
    array_id = client.tensors()[0].array_id
    old_array = client.open(array_id, level)
    assert np.asarray(old_array[1]).max() == 1
    write_chunk(large_store)
    assert np.asarray(client.open(array_id, level)[1])[-1, -1] == 9
    with pytest.raises(bt.ContentChangedError):
        np.asarray(old_array)


def test_computed_level_on_disk_is_validated_after_a_restart(start_server, large_store):
    running = start_server(large_store)
    assert np.asarray(running.client.open(running.get_array_id(), -1)).max() == 1
    overwrite_last_chunk(large_store)
    running = start_server(large_store)
    assert np.asarray(running.client.open(running.get_array_id(), -1)).max() == 9


def test_official_client_sees_a_write_to_a_large_store(start_server, large_store):
    running = start_server(large_store)
    array_id = running.get_array_id()
    with create_official_client(running.url, servers.TOKEN, cache_bytes=2**28) as client:
        assert np.asarray(client.get_tensor(array_id)[1]).max() == 1
        overwrite_last_chunk(large_store)
        assert np.asarray(client.get_tensor(array_id)[1]).max() == 9


def test_unchanged_large_store_keeps_its_version_across_restarts(start_server, large_store):
    def get_version_from_new_server():
        running = start_server(large_store)
        return running.client.describe(running.get_array_id()).content_version

    assert get_version_from_new_server() == get_version_from_new_server()


@pytest.mark.parametrize("has_etags", [True, False])
def test_store_at_a_url_is_never_stale_or_mixed(start_remote_server, tmp_path, has_etags):
    store = images.write_ome_zarr(tmp_path / "web/a.zarr", PIXELS, "zyx", chunks=(1, 600, 600))
    with servers.serve_http(store.parent, has_etags=has_etags) as (url, _):
        _, client = start_remote_server(f"{url}/a.zarr")
        array_id = client.tensors()[0].array_id
        old_array = client.open(array_id)
        np.testing.assert_array_equal(old_array[0], PIXELS[0])
        zarr.open_array(store / "0")[...] = PIXELS + 1
        with pytest.raises(bt.ContentChangedError):
            np.asarray(old_array[1])
        np.testing.assert_array_equal(client.open(array_id), PIXELS + 1)
