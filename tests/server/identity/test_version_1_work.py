"""Work of version 1 stays on its pixel when it is read, relinked or copied before its migration."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

from napari_biotensor.server.discovery.source_registry import SourceRegistry
from tests.support.version_1 import ARCHIVED_IMAGES, get_v1_source_id, replace_in_databases

ARCHIVE = Path(__file__).parents[2] / "data" / "moved-images-v1.zip"
# Version 1 served the channels of this file as its last axis.
NAME = "yxc.tif"
ARCHIVED_ID = get_v1_source_id("tiff", f"{ARCHIVED_IMAGES}/{NAME}")


@pytest.fixture
def personal_directory(tmp_path, monkeypatch):
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path / "home"))
    return tmp_path / "home/data/personal"


def locate_brightest_pixel(client, image_id):
    pixels = np.asarray(client.open(image_id))
    return list(np.unravel_index(pixels.argmax(), pixels.shape))


def locate_annotation(client, image_id):
    (roi,) = client.rois(image_id)
    return [roi.plane[0], roi.geometry["point"]["y"], roi.geometry["point"]["x"]]


def locate_label(client, image_id):
    (index,) = np.argwhere(np.asarray(client.open(f"{image_id}/@labels/marker"))).tolist()
    return index


def check_work_is_on_brightest_pixel(running):
    arguments = running.client, running.get_array_id()
    expected = locate_brightest_pixel(*arguments)
    assert locate_annotation(*arguments) == locate_label(*arguments) == expected


@pytest.mark.parametrize("locate_work", [locate_annotation, locate_label])
def test_work_that_is_read_during_the_first_scan_is_migrated(
    start_server, personal_directory, tmp_path, monkeypatch, locate_work
):
    path = tmp_path / "images" / NAME
    replace_in_databases(personal_directory, ARCHIVED_ID, get_v1_source_id("tiff", path))
    # The server calls this when the scan has ended.
    monkeypatch.setattr(SourceRegistry, "sample_adopted_images", lambda _: None)
    running = start_server(path, state_directory=personal_directory)
    arguments = running.client, running.get_array_id()
    assert locate_work(*arguments) == locate_brightest_pixel(*arguments)


def test_relinked_work_is_migrated(start_server, personal_directory, tmp_path):
    path = tmp_path / "images" / NAME
    running = start_server(path, state_directory=personal_directory, writable=True)
    unattached_ids = (work.image_id for work in running.client.list_unattached_work())
    (owner_id,) = (image_id for image_id in unattached_ids if image_id.startswith(ARCHIVED_ID))
    running.client.relink_work(owner_id, running.get_array_id())
    check_work_is_on_brightest_pixel(running)


def test_copied_personal_work_is_migrated(start_server, personal_directory, tmp_path):
    path = tmp_path / "images" / NAME
    replace_in_databases(personal_directory, ARCHIVED_ID, get_v1_source_id("tiff", path))
    check_work_is_on_brightest_pixel(start_server(path, copy_personal_work=True))
    check_work_is_on_brightest_pixel(start_server(path, state_directory=personal_directory))
