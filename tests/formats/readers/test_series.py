"""File series, through the bundled server."""

import os

import numpy as np
import pytest
import tifffile
from napari.components import ViewerModel
from numpy.testing import assert_array_equal

import napari_biotensor as bt
from napari_biotensor.formats import registry
from napari_biotensor.layers.settings import PLUGIN_NAME
from tests.support import images, servers

PIXELS = images.make_noise((11, 2, 3, 20, 30))
PATTERN = "img_t{t}_z{z}_c{c}.tif"


@pytest.fixture
def directory(tmp_path):
    return images.write_series(tmp_path / "data", PIXELS, "img_t{0}_z{2:03}_c{1}.tif")


def add_series(client, directory):
    result = client.add_source(directory / PATTERN)
    return (*result.added, *result.already_present)[0]


def test_pattern_opens_calibrated_in_numeric_order(directory, plugin, monkeypatch):
    monkeypatch.chdir(directory.parent)
    assert_array_equal(bt.open(f"data/{PATTERN}"), PIXELS)
    layers = ViewerModel().open(list(directory.iterdir()), stack=True, plugin=PLUGIN_NAME)
    assert [layer.name for layer in layers] == ["C1", "C2"]
    assert (layers[0].axis_labels, list(layers[0].scale)) == (tuple("tzyx"), [1, 1, 0.5, 0.5])


def test_opening_reads_one_header(directory, start_server, monkeypatch):
    for path in directory.iterdir():  # New files are also checked for being complete.
        os.utime(path, (0, 0))
    paths, open_dataset = [], registry.open_dataset
    monkeypatch.setattr(registry, "open_dataset", lambda *a: paths.append(a[1]) or open_dataset(*a))
    client = start_server(allow_add=True).client
    info = client.describe(add_series(client, directory), metadata=True, residency=True)
    assert (info.shape, info.is_resident) == (PIXELS.shape, True)
    assert [path for path in paths if "{" not in path] == [str(directory / "img_t1_z001_c1.tif")]


def test_missing_and_mismatched_files_are_named_and_shift_nothing(directory, start_server):
    for path in [*directory.glob("img_t3_*"), directory / "img_t5_z002_c1.tif"]:
        path.unlink()
    tifffile.imwrite(directory / "img_t7_z001_c1.tif", PIXELS[0, 0, 0, :9])
    client = start_server(allow_add=True).client
    info = client.describe(add_series(client, directory), metadata=True)
    array = client.open(info.array_id)
    assert_array_equal(array[7:], PIXELS[7:])
    assert_array_equal(array[4, :, 2], PIXELS[4, :, 2])
    assert info.absent_planes.mask.sum() == len(info.metadata["omitted_members"]) == 7
    with pytest.raises(bt.ReadError, match=r"img_t5_z002_c1\.tif is missing"):
        np.asarray(array[4, 0, 1])
    with pytest.raises(bt.ReadError, match=r"img_t7_z001_c1\.tif does not fit .* 9 × 30"):
        np.asarray(array[6, 0, 0])


def test_series_is_remembered_beside_its_files_until_it_is_forgotten(
    directory, start_server, tmp_path
):
    options = {"allow_add": True, "state_directory": tmp_path / "state"}
    with servers.run_server(directory, **options) as server:
        file_ids = {entry.array_id for entry in server.client.tensors()}
        assert len(file_ids) == 66
        series_id = add_series(server.client, directory)
        assert server.client.add_source(directory / "other{t}.tif").failed
    with servers.run_server(directory, **options) as server:
        assert {entry.array_id for entry in server.client.tensors()} == {*file_ids, series_id}
        server.client.remove_source(server.client.sources(series_id)[0].url)
    assert len(start_server(directory, **options).client.tensors()) == 66


def test_labels_follow_a_renamed_directory_but_not_a_copy(directory, start_server, tmp_path):
    client = start_server(allow_add=True, writable=True).client
    series_id = add_series(client, directory)
    labels_id = client.upload(PIXELS[:, :1] % 3, "cells", labels_of=series_id).array_id
    copy = images.write_series(tmp_path / "copy", PIXELS, "img_t{0}_z{2:03}_c{1}.tif")
    assert add_series(client, copy) != series_id
    assert add_series(client, directory.rename(tmp_path / "renamed")) == series_id
    assert_array_equal(client.open(labels_id), PIXELS[:, :1] % 3)


def test_series_stays_open_when_its_directory_is_added(directory, start_server):
    client = start_server(allow_add=True).client
    array = client.open(series_id := add_series(client, directory))
    client.add_source(directory)
    (directory / "notes.txt").write_text("unrelated")
    assert_array_equal(array, PIXELS)
    servers.wait_until(lambda: client.sources(series_id)[0].url == f"dnd://data/{PATTERN}")


def test_server_without_allow_add_refuses_a_series(directory, start_server):
    with pytest.raises(bt.InvalidRequestError, match="allow-add"):
        add_series(start_server(directory).client, directory)


def test_series_stays_listed_while_the_watcher_waits_for_its_directory(directory, start_server):
    server = start_server(directory / PATTERN)
    (entry,) = server.client.tensors()
    removed_paths, sources = [], server.server.services.sources
    sources.remove_path = removed_paths.append
    images.write_series(directory, PIXELS[:1], "img_t12_z{2:03}_c{1}.tif")
    servers.wait_until(lambda: server.client.tensors(entry.array_id)[0].shape[0] == 12)
    assert removed_paths == []


@pytest.mark.parametrize(
    ("metadata", "fits"),
    [({"spacing": 2.01}, True), ({"spacing": 3}, False), ({"axes": "CYX"}, False)],
)
def test_file_with_other_axes_or_z_spacing_is_an_error(tmp_path, metadata, fits):
    volume, defaults = PIXELS[0, 0], {"axes": "ZYX", "spacing": 2, "unit": "um"}
    for index, entries in enumerate([defaults, defaults | metadata]):
        tifffile.imwrite(tmp_path / f"t{index}.tif", volume, imagej=True, metadata=entries)
    (tensor,) = registry.open_dataset(registry.SERIES, str(tmp_path / "t{t}.tif")).tensors
    box = np.s_[1:2, 0:3, 0:20, 0:30]
    if fits:
        assert_array_equal(tensor.levels[0].read_box(box)[0], volume)
    else:
        with pytest.raises(bt.ReadError, match=r"t1\.tif does not fit"):
            tensor.levels[0].read_box(box)
