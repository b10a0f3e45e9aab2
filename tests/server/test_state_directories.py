"""Which work a shared server shows, with the default state directories."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest

import napari_biotensor as bt
from napari_biotensor.protocol.array_ids import get_short_name
from napari_biotensor.server.state_directories import get_personal_directory, get_shared_directory
from tests.support import images
from tests.support.servers import ServerProcess, run_server

POINT = bt.Roi({"point": {"x": 1, "y": 1}})
MASK = np.ones((8, 8), "u1")


@pytest.fixture
def directories(tmp_path, monkeypatch):
    monkeypatch.setenv("NAPARI_BIOTENSOR_HOME", str(tmp_path / "home"))
    for seed, name in enumerate("ab"):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / f"{name}.npy", images.make_noise((8, 8), seed=seed))
    return tmp_path / "a", tmp_path / "b"


def run_shared_server(*directories):
    state_directory = get_shared_directory(list(map(str, directories)))
    return run_server(*directories, state_directory=state_directory, writable=True)


def add_work(url, name):
    client = bt.connect(url)
    image_id = client.tensors(f"{name}.npy")[0].array_id
    client.upload(MASK, f"mask {name}", labels_of=image_id)
    scratch_id = client.upload(MASK * ord(name), "result").array_id
    client.upload(MASK, "outline", labels_of=scratch_id)
    for array_id in (image_id, scratch_id):
        client.put_rois(array_id, [bt.Roi(POINT.geometry, label=name)])


def summarize_work(url):
    """Return the name, first pixel and annotation labels of each upload and annotated image."""
    client = bt.connect(url)
    summary = {
        (
            get_short_name(tensor.array_id).split(" (")[0],
            int(np.asarray(client.open(tensor.array_id))[0, 0])
            if "/@" in tensor.array_id
            else None,
            "".join(roi.label for roi in client.rois(tensor.array_id)),
        )
        for tensor in client.tensors()
    }
    assert client.query("FROM rois").num_rows == sum(len(labels) for _, _, labels in summary)
    return summary - {("", None, "")}


def list_image_work(name):
    return {("", None, name), (f"mask {name}", 1, "")}


def list_all_work(name):
    return list_image_work(name) | {("result", ord(name), name), ("outline", 1, "")}


def test_server_shows_the_work_of_each_subset_of_its_paths(directories):
    for directory in directories:
        with run_shared_server(directory) as server:
            add_work(server.url, directory.name)
            assert summarize_work(server.url) == list_all_work(directory.name)
    with ServerProcess(*directories) as server:
        assert summarize_work(server.url) == list_all_work("a") | list_all_work("b")


def test_personal_work_is_reported_and_shared_only_as_a_copy_on_request(directories):
    with bt.serve(*directories) as personal_server:
        add_work(personal_server.url, "a")
        client = bt.connect(personal_server.url)
        client.put_rois(client.tensors("b.npy")[0].array_id, [bt.Roi(POINT.geometry, label="b")])
        expected = summarize_work(personal_server.url)
    renamed = directories[0].rename(directories[0].with_name("renamed"))
    with ServerProcess(renamed) as server:
        assert not summarize_work(server.url)
        assert "on 1 served image are private" in server.kill()
    for _ in range(2):
        with ServerProcess(renamed, "--copy-personal-work") as server:
            assert summarize_work(server.url) == list_image_work("a")
            assert len(bt.connect(server.url).tensors()) == 2
    with run_shared_server(directories[1]) as server:
        assert not summarize_work(server.url)
    with bt.serve(renamed, directories[1]) as personal_server:
        assert summarize_work(personal_server.url) == expected


def test_copying_personal_work_again_keeps_the_edits_of_the_share(directories, tmp_path):
    with run_server(directories[0], state_directory=get_personal_directory()) as personal:
        personal.client.put_rois(personal.get_array_id(), [POINT, POINT])
    options = {"state_directory": tmp_path / "state", "copy_personal_work": True}
    with run_server(directories[0], **options) as shared:
        client, image_id = shared.client, shared.get_array_id()
        edited, deleted = client.rois(image_id)
        expected = client.put_rois(image_id, [replace(edited, label="edited")]).stored
        client.delete_rois(image_id, [deleted.roi_id])
    with run_server(directories[0], **options) as shared:
        assert shared.client.rois(image_id) == list(expected)


def test_copied_upload_whose_name_is_taken_keeps_its_own_work(directories, tmp_path):
    def add_field(state_directory, value):
        with run_server(directories[0], state_directory=state_directory, writable=True) as running:
            client, image_id = running.client, running.get_array_id()
            field_id = client.upload(MASK * value, "result", source=image_id).array_id
            client.upload(MASK * value, "outline", labels_of=field_id)
            client.put_rois(field_id, [replace(POINT, label=str(value))])
            client.put_rois(image_id, [replace(POINT, label=str(value), roi_id="first")])
            return image_id

    image_id = add_field(get_personal_directory(), 2)
    add_field(tmp_path / "state", 3)
    options = {"state_directory": tmp_path / "state", "copy_personal_work": True}
    with run_server(directories[0], **options) as running:
        client = running.client
        assert sorted(roi.label for roi in client.rois(image_id)) == ["2", "3"]
        for name, value in (("result (2)", 2), ("result", 3)):
            field_id = f"{image_id}/@fields/{name}"
            assert [roi.label for roi in client.rois(field_id)] == [str(value)]
            for array_id in (field_id, f"{field_id}/@labels/outline"):
                np.testing.assert_array_equal(client.open(array_id), MASK * value)


def test_scratch_upload_keeps_its_id_when_one_of_the_same_name_is_discarded(directories):
    for directory in directories:
        with run_shared_server(directory) as running:
            running.client.upload(MASK * ord(directory.name), "result")
    with run_shared_server(*directories) as running:
        client = running.client
        first_id, second_id = (tensor.array_id for tensor in client.tensors("result"))
        client.discard(first_id)
        with suppress(bt.NotFoundError):  # A client repeats a call whose reply was lost.
            client.discard(first_id)
        assert [tensor.array_id for tensor in client.tensors("result")] == [second_id]
        assert np.asarray(client.open(second_id))[0, 0] == ord("b")
