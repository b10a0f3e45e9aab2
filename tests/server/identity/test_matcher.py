"""Work follows its image through changes to the files, and never reaches another image."""

import os
import shutil
import sys
from contextlib import contextmanager

import h5py
import numpy as np
import pytest
import tifffile
import zarr

import napari_biotensor as bt
from napari_biotensor.server.discovery import residency
from tests.server.identity.conftest import POINT
from tests.support import images, servers

PIXELS = images.make_noise((3, 20, 30))
OTHER_PIXELS = images.make_noise((3, 20, 30), seed=1)
BLANK = np.zeros((3, 20, 30), "u2")


def rename_file(data):
    (data / "d/a.npy").rename(data / "d/b.npy")


def rename_directory(data):
    (data / "d").rename(data / "e")


def move_to_another_disk(data):
    shutil.copytree(data / "d", data / "e")
    shutil.rmtree(data / "d")


def copy_without_times_and_delete(data):
    shutil.copyfile(data / "d/a.npy", data / "b.npy")
    (data / "d/a.npy").unlink()


def save_again(data):
    np.save(data / "d/new.npy", np.asfortranarray(PIXELS).astype(">u2"))
    (data / "d/new.npy").replace(data / "d/a.npy")


def assign_another_inode(data):
    shutil.copy2(data / "d/a.npy", data / "d/.a")
    (data / "d/.a").replace(data / "d/a.npy")


def append_planes(data):
    np.save(data / "d/a.npy", np.concatenate([PIXELS, OTHER_PIXELS]))


def append_and_move(data):
    append_planes(data)
    rename_directory(data)


def edit_one_pixel(data):
    pixels = PIXELS.copy()
    pixels[0, 0, 0] += 1
    np.save(data / "d/a.npy", pixels)


def copy_file(data):
    shutil.copy2(data / "d/a.npy", data / "b.npy")


def link_file(data):
    os.link(data / "d/a.npy", data / "b.npy")


def rename_and_reuse_name(data):
    rename_file(data)
    np.save(data / "d/a.npy", OTHER_PIXELS)


def rename_and_put_copy_in_its_place(data):
    rename_file(data)
    shutil.copy2(data / "d/b.npy", data / "d/a.npy")


def overwrite_with_other_image(data):
    np.save(data / "d/a.npy", OTHER_PIXELS)


def crop_image(data):
    np.save(data / "d/a.npy", PIXELS[:, :10])


def copy_twice_and_delete(data):
    copy_file(data)
    shutil.copy2(data / "d/a.npy", data / "c.npy")
    (data / "d/a.npy").unlink()


def change_files(workspace, change, is_running):
    if is_running:
        change(workspace.data)
        workspace.scan_files()
    else:
        workspace.close()
        change(workspace.data)
        workspace.start_server()


@pytest.mark.parametrize("is_running", [True, False])
@pytest.mark.parametrize(
    ("change", "expected_name"),
    [
        (rename_file, "d/b.npy"),
        (rename_directory, "e/a.npy"),
        (move_to_another_disk, "e/a.npy"),
        (copy_without_times_and_delete, "b.npy"),
        (save_again, "d/a.npy"),
        (assign_another_inode, "d/a.npy"),
        (append_planes, "d/a.npy"),
        (append_and_move, "e/a.npy"),
        (edit_one_pixel, "d/a.npy"),
        (copy_file, "d/a.npy"),
        (link_file, "d/a.npy"),
        (rename_and_reuse_name, "d/b.npy"),
        (rename_and_put_copy_in_its_place, "d/b.npy"),
    ],
)
def test_work_and_id_follow_the_image(workspace, change, expected_name, is_running):
    workspace.save_array("d/a.npy", PIXELS)
    workspace.start_server()
    array_id = workspace.add_work("a.npy")
    change_files(workspace, change, is_running)
    assert workspace.list_names_with_work() == [expected_name]
    assert workspace.find_image(expected_name).array_id == array_id
    np.testing.assert_array_equal(workspace.client.open(array_id)[1:3], PIXELS[1:])
    assert not workspace.list_statuses()


@pytest.mark.parametrize("is_running", [True, False])
@pytest.mark.parametrize(
    ("pixels", "change", "status"),
    [
        (PIXELS, overwrite_with_other_image, "replaced"),
        (PIXELS, crop_image, "replaced"),
        (PIXELS, copy_twice_and_delete, "missing"),
        (BLANK, move_to_another_disk, "missing"),
        (BLANK, overwrite_with_other_image, "replaced"),
    ],
)
def test_work_is_unattached_in_doubt(workspace, pixels, change, status, is_running):
    workspace.save_array("d/a.npy", pixels)
    workspace.start_server()
    array_id = workspace.add_work("a.npy")
    change_files(workspace, change, is_running)
    assert (workspace.list_names_with_work(), workspace.list_statuses()) == ([], [status])
    with pytest.raises(bt.NotFoundError):
        workspace.client.describe(array_id)
    assert not workspace.client.query("FROM rois").num_rows


@pytest.mark.parametrize("pixels", [PIXELS, BLANK])
def test_identical_files_that_swap_names_keep_their_own_work(workspace, pixels):
    first, second = workspace.save_array("a.npy", pixels), workspace.data / "b.npy"
    shutil.copy2(first, second)
    workspace.start_server()
    workspace.add_work("a.npy")
    workspace.close()
    temporary = first.rename(workspace.data / "t")
    second.rename(first)
    temporary.rename(second)
    workspace.start_server()
    assert workspace.list_names_with_work() == ["b.npy"]


def test_identical_files_are_told_apart_by_path_at_another_mount_point(workspace, tmp_path):
    shutil.copy2(workspace.save_array("x/a.npy"), workspace.save_array("y/a.npy"))
    workspace.start_server()
    workspace.add_work("y/a.npy")
    workspace.close()
    mount_point = shutil.copytree(workspace.data, tmp_path / "mount/data")
    shutil.rmtree(workspace.data)
    workspace.start_server(mount_point)
    assert workspace.list_names_with_work() == ["y/a.npy"]


def test_hard_link_does_not_take_the_work_of_a_file_that_is_not_served(workspace):
    workspace.save_array("d/a.npy", PIXELS)
    workspace.start_server()
    workspace.add_work("a.npy")
    workspace.close()
    link_file(workspace.data)
    workspace.start_server(workspace.data / "b.npy")
    assert not workspace.list_names_with_work()
    workspace.start_server()
    assert workspace.list_names_with_work() == ["d/a.npy"]


def test_store_with_a_damaged_chunk_keeps_its_work_until_it_is_repaired(workspace):
    chunk = images.write_ome_zarr(workspace.data / "a.zarr", PIXELS[0], "yx") / "0/0.0"
    content = chunk.read_bytes()
    workspace.start_server()
    array_id = workspace.add_work("a.zarr")
    workspace.close()
    chunk.write_bytes(b"damaged")
    workspace.start_server()
    (source,) = workspace.client.sources("a.zarr")
    assert (source.source_id, bool(source.error), workspace.list_statuses()) == (array_id, True, [])
    chunk.write_bytes(content)
    workspace.scan_files()
    assert workspace.list_names_with_work() == ["a.zarr"]


def test_old_link_resolves_before_any_scan_and_without_work(workspace):
    workspace.save_array("d/a.npy", PIXELS)
    workspace.start_server()
    link = workspace.running.get_link()
    rename_and_reuse_name(workspace.data)
    np.testing.assert_array_equal(bt.open(link), PIXELS)


def test_replaced_file_is_detected_by_a_request_and_restoring_it_returns_the_work(workspace):
    workspace.save_array("d/a.npy", PIXELS)
    workspace.start_server()
    array_id = workspace.add_work("a.npy")
    overwrite_with_other_image(workspace.data)
    with pytest.raises(bt.NotFoundError, match="Another image has replaced"):
        workspace.client.rois(array_id)
    workspace.save_array("d/a.npy", PIXELS)
    workspace.scan_files()
    assert workspace.list_names_with_work() == ["d/a.npy"]


def test_truncated_file_keeps_its_work_until_it_is_complete(workspace):
    path = workspace.save_array("a.npy", PIXELS)
    workspace.start_server()
    workspace.add_work("a.npy")
    path.write_bytes(b"\x93NUM")
    workspace.scan_files()
    assert workspace.client.sources("a.npy")[0].error and not workspace.list_statuses()
    workspace.save_array("a.npy", PIXELS)
    workspace.scan_files()
    assert workspace.list_names_with_work() == ["a.npy"]


def test_large_tiff_keeps_its_work_when_it_is_compressed(workspace):
    pixels = images.make_noise((5, 1024, 1024))
    tifffile.imwrite(workspace.data / "a.tif", pixels, photometric="minisblack")
    workspace.start_server()
    workspace.add_work("a.tif")
    tifffile.imwrite(workspace.data / "a.tif", pixels, photometric="minisblack", compression="lzw")
    workspace.scan_files()
    assert workspace.list_names_with_work() == ["a.tif"]
    tifffile.imwrite(workspace.data / "a.tif", pixels[::-1] + 1, photometric="minisblack")
    workspace.scan_files()
    assert workspace.list_statuses() == ["replaced"]


@pytest.mark.usefixtures("short_scan_intervals")
def test_store_loses_its_work_with_its_chunks_and_regains_it(workspace):
    store = images.write_ome_zarr(workspace.data / "a.zarr", PIXELS, "zyx", chunks=(1, 20, 30))
    workspace.start_server()
    workspace.add_work("a.zarr")
    zarr.open_array(store / "0")[:] = OTHER_PIXELS
    assert servers.wait_until(workspace.list_statuses) == ["replaced"]
    assert not workspace.list_names_with_work()
    zarr.open_array(store / "0")[:] = PIXELS
    servers.wait_until(lambda: not workspace.list_statuses())
    store.rename(workspace.data / "b.zarr")
    workspace.start_server()
    assert workspace.list_names_with_work() == ["b.zarr"]


def test_renamed_placeholder_keeps_its_work_without_being_read(workspace, monkeypatch):
    path = workspace.save_array("a.npy")
    workspace.start_server()
    array_id = workspace.add_work("a.npy")
    workspace.close()
    path = path.rename(workspace.data / "b.npy")
    monkeypatch.setattr(residency, "is_placeholder", lambda file, _: file.endswith(".npy"))
    with record_opened_files() as opened_files:
        workspace.start_server()
        (source,) = workspace.client.sources("b.npy")
    assert (source.source_id, source.unresolved_reason) == (array_id, "needs_recall")
    assert opened_files and str(path) not in opened_files


@contextmanager
def record_opened_files():
    """Yield a list of every path that Python code opens. An audit hook cannot be removed."""
    opened_files, active_lists = [], []
    sys.addaudithook(
        lambda event, arguments: (
            event == "open" and active_lists and opened_files.append(str(arguments[0]))
        )
    )
    active_lists.append(opened_files)
    try:
        yield opened_files
    finally:
        active_lists.clear()


def test_remote_store_keeps_its_work_under_a_renewed_signature(workspace):
    store = images.write_ome_zarr(workspace.data / "a.zarr", PIXELS, "zyx")
    with servers.serve_http(workspace.data) as (url, _):
        workspace.start_server(f"{url}/a.zarr?signature=1")
        array_id = workspace.add_work("a.zarr")
        workspace.start_server(f"{url}/a.zarr?signature=2")
        assert workspace.client.rois(array_id)
        zarr.open_array(store / "0")[:] = OTHER_PIXELS
        workspace.start_server(f"{url}/a.zarr?signature=2")
        assert workspace.list_statuses() == ["replaced"]
        assert not workspace.client.rois(workspace.find_image("a.zarr").array_id)
    assert b"signature=" not in b"".join(
        file.read_bytes() for file in workspace.state.glob("*.sqlite*")
    )


def test_blank_image_follows_the_other_images_of_its_file(workspace):
    path = workspace.data / "a.h5"

    def write_datasets(first_pixels):
        with h5py.File(path, "w") as file:
            file["first"], file["second"] = first_pixels, BLANK

    write_datasets(PIXELS)
    workspace.start_server()
    array_ids = [tensor.array_id for tensor in workspace.client.tensors()]
    for array_id in array_ids:
        workspace.client.put_rois(array_id, [POINT])
    write_datasets(PIXELS)
    assert [len(workspace.client.rois(array_id)) for array_id in array_ids] == [1, 1]
    write_datasets(OTHER_PIXELS)
    workspace.scan_files()
    assert workspace.list_statuses() == ["replaced", "replaced"]
