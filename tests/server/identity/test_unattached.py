"""Listing, relinking and deleting unattached work, and who can see it."""

import shutil

import numpy as np
import pytest

import napari_biotensor as bt
from tests.server.identity.conftest import POINT
from tests.support import images, servers


@pytest.fixture
def replaced_id(workspace):
    """The id of the replaced `a.npy`, which had a label set, a field and annotations."""
    workspace.save_array("a.npy")
    workspace.save_array("small.npy", np.ones((3, 9, 9)))
    workspace.start_server()
    array_id = workspace.add_work("a.npy")
    workspace.client.put_rois(f"{array_id}/@labels/mask", [POINT])
    workspace.client.upload(np.ones((2, 2)), "result", source=array_id)
    workspace.save_array("a.npy", seed=1)
    workspace.scan_files()
    return array_id


def test_relinked_work_appears_on_the_image_and_then_follows_it(workspace, replaced_id):
    client, new_id = workspace.client, workspace.find_image("a.npy").array_id
    url = (workspace.data / "a.npy").as_uri()
    upload_ids = (f"{replaced_id}/@labels/mask", f"{replaced_id}/@fields/result")
    expected = bt.UnattachedWork(replaced_id, url, "replaced", upload_ids, 2, {new_id: url})
    assert client.list_unattached_work() == [expected]
    client.put_rois(new_id, [POINT])
    client.relink_work(replaced_id, new_id)
    (workspace.data / "a.npy").rename(workspace.data / "b.npy")
    workspace.start_server()
    client = workspace.client
    assert (workspace.list_names_with_work(), workspace.list_statuses()) == (["b.npy"], [])
    assert [len(client.rois(new_id)), len(client.rois(f"{new_id}/@labels/mask"))] == [2, 1]
    assert np.asarray(client.open(f"{new_id}/@fields/result")).sum() == 4


def test_refused_relink_changes_nothing(workspace, replaced_id):
    client = workspace.client
    expected = client.list_unattached_work()
    with pytest.raises(bt.InvalidRequestError, match="does not fit"):
        client.relink_work(replaced_id, workspace.find_image("small.npy").array_id)
    new_id = workspace.add_work("a.npy", "MASK")
    with pytest.raises(bt.UploadError, match="already has"):
        client.relink_work(replaced_id, new_id)
    with pytest.raises(bt.InvalidRequestError, match="only to an image"):
        client.relink_work(replaced_id, f"{new_id}/@labels/MASK")
    assert client.list_unattached_work() == expected


def test_only_unattached_work_can_be_deleted(workspace, replaced_id):
    with pytest.raises(bt.NotFoundError):
        workspace.client.delete_work(workspace.add_work("small.npy"))
    workspace.client.delete_work(replaced_id)
    assert (workspace.list_names_with_work(), workspace.list_statuses()) == (["small.npy"], [])
    assert len(list((workspace.state / "uploads").iterdir())) == 1


def test_work_on_a_path_that_is_not_served_is_invisible(workspace, replaced_id, tmp_path):
    label_id = f"{workspace.add_work('small.npy')}/@labels/mask"
    (tmp_path / "other").mkdir()
    workspace.start_server(tmp_path / "other")
    client = workspace.client
    assert not (client.tensors() or client.list_unattached_work() or client.query("FROM rois"))
    for call in (client.describe, client.rois, client.open):
        with pytest.raises(bt.NotFoundError):
            call(label_id)
    with pytest.raises(bt.NotFoundError):
        client.delete_work(replaced_id)
    with pytest.raises(bt.NotFoundError):
        client.discard(label_id)
    workspace.start_server()
    assert workspace.list_names_with_work() == ["small.npy"]


def test_work_of_a_replaced_store_at_an_added_url_is_listed(start_server, tmp_path):
    store = images.write_ome_zarr(tmp_path / "a.zarr", images.make_noise((8, 8)), "yx")
    running = start_server(is_personal=True, allow_add=True)
    with servers.serve_http(tmp_path) as (url, _):
        running.client.add_source(f"{url}/a.zarr")
        image_id = running.get_array_id()
        running.client.put_rois(image_id, [POINT])
        shutil.rmtree(store)
        images.write_ome_zarr(store, images.make_noise((6, 6), seed=1), "yx")
        with pytest.raises(bt.NotFoundError):
            running.client.describe(image_id)
        assert [work.image_id for work in running.client.list_unattached_work()] == [image_id]
