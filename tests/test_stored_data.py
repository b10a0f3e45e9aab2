"""Everything that version 1 of the stored formats wrote opens under the same array ids.

`data/stored-data-v1.zip` holds a home directory and its images, written by commit 721396a with
the archive's `generate.py`. Never regenerate it: a new format version gets another archive.
"""

import hashlib
import itertools
import json
import shutil
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pytest
from napari.components import ViewerModel

import napari_biotensor as bt
from napari_biotensor.gui.controllers import recent_locations
from napari_biotensor.gui.controllers.services import get_default_services
from tests.support import images as test_images
from tests.support import servers
from tests.support.version_1 import (
    ARCHIVED_IMAGES,
    get_v1_source_id,
    get_v1_url,
    replace_in_databases,
)

ARCHIVE = Path(__file__).parent / "data" / "stored-data-v1.zip"
ARCHIVED_ADDRESS = "127.0.0.1:35235"
CELLS = np.arange(2 * 3 * 20 * 30, dtype="u2").reshape(2, 3, 20, 30)
MASK = (CELLS[0] % 5).astype("u1")

pytestmark = pytest.mark.usefixtures("plugin")


@dataclass
class StoredData:
    images: Path
    data_directory: Path
    shared_state: Path
    cells_id: str
    photo_id: str


def get_v1_state_name(path):
    return hashlib.sha256(repr([get_v1_url(path)]).encode()).hexdigest()[:16]


def replace_in_json_files(directory, old, new):
    for file in directory.rglob("*.json"):
        file.write_text(file.read_text("utf-8").replace(old, new), "utf-8")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """The archive, with the path hashes that version 1 would have written in `tmp_path`."""
    with zipfile.ZipFile(ARCHIVE) as archive:
        archive.extractall(tmp_path)
    images, data_directory = tmp_path.resolve() / "images", tmp_path / "home" / "data"
    source_ids = []
    for prefix, name in (("zarr", "cells.zarr"), ("picture", "photo.png")):
        archived_id = get_v1_source_id(prefix, f"{ARCHIVED_IMAGES}/{name}")
        source_ids.append(get_v1_source_id(prefix, images / name))
        replace_in_json_files(data_directory, archived_id, source_ids[-1])
        replace_in_databases(data_directory, archived_id, source_ids[-1])
    replace_in_databases(data_directory, get_v1_url(ARCHIVED_IMAGES), get_v1_url(images))
    shared_state = (data_directory / "shared" / get_v1_state_name(ARCHIVED_IMAGES)).rename(
        data_directory / "shared" / get_v1_state_name(images)
    )
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path / "home"))
    yield StoredData(images, data_directory, shared_state, *source_ids)
    get_default_services().local_server.stop()


@pytest.fixture
def personal_client(stored):
    with bt.serve(stored.images) as server:
        yield bt.connect(server.url)


@pytest.fixture
def shared_server(stored):
    """The shared server with its stored certificate. Stored addresses name its new port."""
    certificate = stored.shared_state / "tls.pem"
    with servers.ServerProcess(stored.images, "--tls-cert", certificate) as server:
        address, trusted = f"127.0.0.1:{server.port}", stored.data_directory / "trusted"
        replace_in_json_files(stored.data_directory, ARCHIVED_ADDRESS, address)
        (trusted / f"{quote(ARCHIVED_ADDRESS)}.json").rename(trusted / f"{quote(address)}.json")
        yield server


def test_uploads_keep_ids_pixels_and_calibration(stored, personal_client):
    expected = {
        "scratch/@fields/ratio é": CELLS[1] / 4,
        f"{stored.cells_id}/@fields/denoised": CELLS[0] + 1,
        f"{stored.cells_id}/@labels/nuclei": MASK[None],
        f"{stored.photo_id}/@labels/outline": MASK[0],
    }
    catalog_ids = {tensor.array_id for tensor in personal_client.tensors()}
    assert catalog_ids == {stored.cells_id, stored.photo_id, *expected}
    for array_id, pixels in expected.items():
        np.testing.assert_array_equal(
            np.asarray(personal_client.open(array_id)), pixels, strict=True
        )
    (layer,) = bt.add_layers(ViewerModel(), personal_client, "scratch/@fields/ratio é")
    assert (list(layer.scale), list(layer.translate)) == ([2, 0.5, 0.5], [4, 10, 20])
    assert (layer.name, layer.colormap.name, layer.contrast_limits) == ("GFP", "green", [0, 900])


def test_a_pending_upload_resumes(personal_client):
    status = personal_client.describe("scratch/@fields/pending").upload_status
    assert (status.state, status.uploaded_chunks, status.expected_chunks) == ("PENDING", 7, 30)
    pixels = CELLS.reshape(30, 6, 20)
    info = personal_client.upload(pixels, "pending", dim_labels="zyx", resume=True)
    np.testing.assert_array_equal(bt.open(info.link), pixels)


def test_annotations_keep_every_field(stored, personal_client):
    assert [
        (roi.roi_id, roi.geometry, roi.set_name, roi.label, roi.plane, roi.props_json, roi.rev)
        for roi in personal_client.rois(stored.cells_id)
    ] == [
        ("a", {"point": {"x": 12, "y": 7.5}}, "spots", "mitosis", {1: 2}, '{"score": 3}', 1),
        ("b", {"text": {"at": {"x": 1, "y": 2}, "text": "µ"}}, "notes", "", {}, "", 1),
    ]


def test_a_share_keeps_its_token_certificate_and_label_set(stored, shared_server):
    token = (stored.shared_state / "token").read_text()
    # With an explicit token, only the stored fingerprint makes the certificate trusted.
    labels = bt.connect(shared_server.url, token).open(f"{stored.cells_id}/@labels/shared cells")
    np.testing.assert_array_equal(labels, 2 * MASK[None])
    (trust_file,) = (stored.data_directory / "trusted").iterdir()
    trust_file.unlink()
    with pytest.raises(bt.UntrustedServerError):
        bt.connect(shared_server.url, token)


def test_an_offline_copy_opens_without_its_server(stored, shared_server):
    shared_server.kill()
    (copy,) = bt.offline_copies()
    assert (copy.title, copy.link) == ("cells", f"{shared_server.url}/{stored.cells_id}")
    *channels, labels = ViewerModel().open(
        f"{copy.link}?open=with-labels", plugin="napari-biotensor"
    )
    np.testing.assert_array_equal([layer.data for layer in channels], CELLS)
    np.testing.assert_array_equal(labels.data, 2 * MASK)
    assert labels.name.startswith("shared cells (offline copy of 2027-01-0")
    assert list(labels.scale) == [2, 0.5, 0.5]


def test_recent_locations_are_listed(stored):
    assert recent_locations.list_locations()[:2] == [
        f"grpc+tls://{ARCHIVED_ADDRESS}",
        ARCHIVED_IMAGES,
    ]


def test_new_records_have_the_version_1_keys(stored, shared_server):
    """Processes of both versions can share a home directory."""
    (copy_record,) = stored.data_directory.glob("Offline copies/*/biotensor-copy.json")
    archived_keys = json.loads(copy_record.read_bytes()).keys()
    bt.offline_copies()[0].remove()
    bt.keep_offline(f"{shared_server.url}/{stored.cells_id}")
    (copy_record,) = stored.data_directory.glob("Offline copies/*/biotensor-copy.json")
    assert json.loads(copy_record.read_bytes()).keys() == archived_keys
    (server_record,) = (stored.data_directory / "running").iterdir()
    assert json.loads(server_record.read_bytes()).keys() == {
        *("format", "host", "port", "token", "pid", "started", "fingerprint")
    }


# Runs the migration, and kills its own process before the file operation or statement of an index.
KILLED_MIGRATION_SCRIPT = """
import itertools, os, sqlite3, sys
from napari_biotensor.server import state_directories
from napari_biotensor.server.storage import annotations, upload_database, work_import

step_indices, connect = itertools.count(), sqlite3.connect

def take_step():
    if next(step_indices) == int(sys.argv[1]):
        os._exit(9)

def connect_traced(*arguments, **options):
    connection = connect(*arguments, **options)
    connection.set_trace_callback(lambda sql: sql.startswith(("INSERT", "COMMIT")) and take_step())
    return connection

sqlite3.connect = connect_traced
sys.addaudithook(lambda event, _: event in ("os.rename", "os.remove") and take_step())
directory = state_directories.get_shared_work_directory()
stores = upload_database.UploadDatabase(directory), annotations.AnnotationStore(directory)
work_import.migrate_shared_work(directory, *stores)
"""


def test_killed_migration_loses_and_duplicates_nothing(stored):
    # A second share of the same images, whose label set has the name of the first one's.
    other_state = stored.shared_state.with_name(get_v1_state_name(stored.images / "photo.png"))
    shutil.copytree(stored.data_directory / "personal", other_state)
    replace_in_databases(other_state, "nuclei", "shared cells")
    for step_index in itertools.count():
        command = [sys.executable, "-c", KILLED_MIGRATION_SCRIPT, str(step_index)]
        if (status := subprocess.run(command, check=False).returncode) != 9:
            break
    assert (status, step_index > 4) == (0, True)
    assert [file.parent.name for file in stored.data_directory.glob("shared/*/uploads.sqlite")] == [
        "work"
    ]
    with servers.ServerProcess(stored.images, stored.images / "photo.png", "--writable") as server:
        client = bt.connect(server.url)
        label_ids = [t.array_id for t in client.tensors("cells.zarr") if t.is_label_set]
        assert sorted(int(np.asarray(client.open(array_id)).max()) for array_id in label_ids) == [
            4,
            8,
        ]
        assert sorted(roi.roi_id for roi in client.rois(stored.cells_id)) == ["a", "b"]
        np.testing.assert_array_equal(client.open("scratch/@fields/ratio é"), CELLS[1] / 4)
        assert client.describe("scratch/@fields/pending").upload_status.uploaded_chunks == 7
        pixels = CELLS.reshape(30, 6, 20)
        info = client.upload(pixels, "pending", dim_labels="zyx", resume=True)
        np.testing.assert_array_equal(bt.open(info.link), pixels)


def test_migration_waits_for_a_server_that_still_uses_the_directory(stored):
    array_id = f"{stored.cells_id}/@labels/shared cells"
    with closing(sqlite3.connect(stored.shared_state / "uploads.sqlite")) as database:
        database.execute("SELECT * FROM uploads").fetchall()
        with servers.ServerProcess(stored.images) as server:
            assert "left for the next start" in server.kill()
        assert list((stored.shared_state / "uploads").iterdir())
    with servers.ServerProcess(stored.images) as server:
        np.testing.assert_array_equal(bt.connect(server.url).open(array_id), 2 * MASK[None])


def test_work_follows_its_image_once_that_has_been_served(stored):
    with bt.serve(stored.images) as server:
        bt.connect(server.url).tensors()
    with bt.serve(stored.images.rename(stored.images.with_name("renamed"))) as server:
        client = bt.connect(server.url)
        assert not client.list_unattached_work()
        assert len(client.rois(stored.cells_id)) == 2


def test_work_is_not_adopted_by_an_image_of_another_shape(stored):
    test_images.write_ome_zarr(stored.images / "cells.zarr", CELLS[..., :9], "czyx")
    with bt.serve(stored.images) as server:
        client = bt.connect(server.url)
        assert len(client.tensors("cells.zarr")) == 1
        (work,) = client.list_unattached_work()
        assert (work.image_id, work.status, work.annotation_count) == (
            stored.cells_id,
            "replaced",
            2,
        )
