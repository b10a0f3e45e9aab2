"""Resumption and freshness of offline copies."""

import errno
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import zarr

import napari_biotensor as bt
from napari_biotensor.client.arrays import region
from napari_biotensor.client.context import get_default_context
from napari_biotensor.protocol.annotation_file import read_annotation_file
from napari_biotensor.protocol.links import parse_link
from napari_biotensor.transfer import offline
from tests.support import images
from tests.support.upstream import UpstreamServer

PIXELS = images.make_noise((6, 64, 64))


@pytest.fixture
def upstream(tmp_path, monkeypatch):
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path))
    with UpstreamServer() as server:
        yield server


def test_interrupted_copy_resumes_and_preserves_levels_and_calibration(
    upstream, start_server, monkeypatch
):
    monkeypatch.setattr(region, "_TARGET_BLOCK_BYTES", 1)
    level_1_pixels = images.make_noise((6, 32, 32), seed=1)
    tensor_options = {
        "scale": [2, 0.5, 0.5],
        "unit": ["um"] * 3,
        "native": [((1, 1, 1), PIXELS), ((1, 2, 2), level_1_pixels)],
    }
    link = upstream.add_tensor("a", PIXELS, "ZYX", chunk=(1, 64, 64), **tensor_options)

    def interrupt_after_half(completed_bytes, total_bytes):
        if completed_bytes > total_bytes / 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bt.keep_offline(link, progress=interrupt_after_half)
    assert [copy.copied_at for copy in bt.offline_copies()] == [None]
    assert start_server(offline.get_copies_directory()).client.sources() == []
    get_default_context().chunk_cache.clear()
    copy = bt.keep_offline(link)
    chunks = [request.detail for request in upstream.requests if request.kind == "chunk"]
    assert len(set(chunks)) == 12
    # Blocks that were read ahead are requested again, but not the four that were written.
    assert [chunks.count(chunk) for chunk in sorted(set(chunks))[:4]] == [1] * 4
    copy_server = start_server(copy.directory)
    assert copy_server.client.describe(copy_server.get_array_id()).physical_scale == (2, 0.5, 0.5)
    levels = copy_server.client.pyramid(copy_server.get_array_id())
    for level, expected in zip(levels, (PIXELS, level_1_pixels), strict=True):
        np.testing.assert_array_equal(level, expected)


@pytest.mark.parametrize(
    ("copied_version", "current_version", "expected"),
    [(b"1", b"1", "current"), (b"1", b"2", "outdated"), (None, None, "unknown")],
)
def test_get_freshness_compares_content_versions(
    upstream, copied_version, current_version, expected
):
    copy = bt.keep_offline(upstream.add_tensor("a", PIXELS, "zyx", version=copied_version))
    upstream.add_tensor("a", PIXELS, "zyx", version=current_version)
    originals = offline.describe_originals(bt.connect(upstream.url), "a")
    assert copy.get_freshness(originals) == expected


def test_copy_of_an_upload_is_not_taken_for_its_image(start_server, plane, tmp_path, monkeypatch):
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path / "home"))
    running = start_server(plane[0], writable=True)
    image_link = running.get_link()
    upload = running.client.upload(np.ones((8, 8), "u1"), "result", source=running.get_array_id())
    bt.keep_offline(upload.link)
    assert offline.find_copy(parse_link(image_link)) is None
    bt.keep_offline(image_link)
    assert {copy.link for copy in bt.offline_copies()} == {image_link, upload.link}


def test_copy_has_the_annotations_and_keeps_offline_edits_through_an_update(
    start_server, tmp_path, monkeypatch
):
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path / "home"))
    client = start_server(writable=True).client
    image = client.upload(PIXELS, "a", dim_labels="zyx")
    label_id = client.upload(PIXELS > 9, "mask, 1", labels_of=image.array_id).array_id
    points = [
        bt.Roi({"point": {"x": 1, "y": 2}}, "cells", label, {0: 3}, '{"a": 1}') for label in "abcd"
    ]
    originals = client.put_rois(image.array_id, points[:3]).stored
    client.put_rois(label_id, points[:1])
    copy = bt.keep_offline(image.link)
    local_client = start_server(copy.directory).client
    copy_id, label_copy_id = (tensor.array_id for tensor in local_client.tensors())
    assert sorted(local_client.rois(copy_id), key=lambda roi: roi.label) == list(originals)
    assert [roi.label for roi in local_client.rois(label_copy_id)] == ["a"]
    assert local_client.put_rois(copy_id, [replace(originals[0], label="edited")]).stored
    local_client.delete_rois(copy_id, [originals[1].roi_id])
    client.put_rois(image.array_id, points[3:])
    assert bt.keep_offline(image.link) == copy
    assert sorted(roi.label for roi in local_client.rois(copy_id)) == ["c", "d", "edited"]
    assert local_client.query("FROM rois").num_rows == 4


@pytest.mark.parametrize("next_version", [b"2", b"3"])
def test_copy_that_was_interrupted_at_its_last_step_is_finished(
    upstream, monkeypatch, next_version
):
    link = upstream.add_tensor("a", PIXELS, "zyx", version=b"1")
    first_copy, rename = bt.keep_offline(link), Path.rename

    def refuse_to_publish(path, target):
        if target == first_copy.directory and not path.name.startswith(".removed"):
            raise PermissionError(errno.EACCES, "The directory is in use")
        return rename(path, target)

    upstream.add_tensor("a", PIXELS + 1, "zyx", version=b"2")
    with monkeypatch.context() as patch, pytest.raises(bt.BiotensorError, match="in use"):
        patch.setattr(Path, "rename", refuse_to_publish)
        bt.keep_offline(link)
    assert offline.find_copy(parse_link(link)) == first_copy
    upstream.add_tensor("a", PIXELS + 1, "zyx", version=next_version)
    copy = bt.keep_offline(link)
    assert list(offline.get_copies_directory().iterdir()) == [first_copy.directory]
    np.testing.assert_array_equal(zarr.open_array(copy.directory / "0"), PIXELS + 1)


def test_failed_refresh_keeps_the_annotations_of_a_copy(start_server, tmp_path, monkeypatch):
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path / "home"))
    client = start_server(writable=True).client
    image = client.upload(PIXELS, "a")
    client.put_rois(image.array_id, [bt.Roi({"point": {"x": 1, "y": 2}})])
    copy = bt.keep_offline(image.link)

    def fail_query(*_):
        raise bt.ReadError("The database is locked.")

    monkeypatch.setattr(client.connection, "fetch_table", fail_query)
    with pytest.raises(bt.ReadError, match="locked"):
        offline.update_annotations(copy, client)
    assert len(read_annotation_file(copy.directory)[""]) == 1


def test_label_sets_get_distinct_directories_whatever_their_names(
    start_server, tmp_path, monkeypatch
):
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path / "home"))
    client, names = start_server(writable=True).client, ["a_ (2)", "a,", "a;", "zarr.json"]
    image = client.upload(PIXELS[0], "a", dim_labels="yx")
    for label, name in enumerate(names, 1):
        client.upload(np.full(image.shape, label, "u1"), name, labels_of=image.array_id)
    copy = bt.keep_offline(image.link)
    stores = [copy.directory / "labels" / copy.label_sets[name] for name in names]
    assert [zarr.open_array(store / "0")[0, 0] for store in stores] == [1, 2, 3, 4]
