"""Compatibility of the server with the unmodified official client."""

import dask.array as da
import numpy as np
import pytest
from biopb.tensor import ChunkBounds

from tests.support import images, official, reference, servers

LEVEL_0 = images.make_noise((2, 5, 700, 650))
LEVEL_1 = images.make_noise((2, 5, 350, 325), seed=1)


@pytest.fixture
def running(start_server, tmp_path):
    images.write_ome_zarr(
        tmp_path / "data/a.zarr",
        [LEVEL_0, LEVEL_1],
        "czyx",
        scale=[1, 2, 0.5, 0.5],
        chunks=(1, 1, 256, 256),
    )
    return start_server(tmp_path / "data", writable=True, allow_add=True)


@pytest.fixture
def client(running):
    with official.create_official_client(running.url, servers.TOKEN) as client:
        yield client


def test_client_lists_and_describes_tensors(running, client):
    (row,) = client.query("SELECT * FROM sources WHERE len(tensors) > 0").to_pylist()
    descriptor = client.get_descriptor(row["tensors"][0]["array_id"], with_residency=True)
    assert (tuple(descriptor.shape), list(descriptor.dim_labels)) == (LEVEL_0.shape, list("czyx"))
    assert list(descriptor.physical_scale)[1:] == [2, 0.5, 0.5] and descriptor.is_resident
    assert [tuple(level.shape) for level in descriptor.pyramid] == [LEVEL_0.shape, LEVEL_1.shape]
    root_listing = client.catalog_children()
    child_listing = client.catalog_children(root_listing["folders"][0]["key"])
    assert row["source_id"] in str(root_listing) + str(child_listing)


def test_client_reads_sliced_scaled_and_stored_levels(running, client):
    array_id = running.get_array_id()
    box = (slice(1, 2), slice(1, 4), slice(300, 601), slice(12, 500))
    np.testing.assert_array_equal(client.get_tensor(array_id), LEVEL_0)
    np.testing.assert_array_equal(client.get_tensor(array_id, box), LEVEL_0[box])
    for factors in [(1, 1, 2, 2), (1, 2, 3, 3), (1, 1, 16, 16)]:
        for method in ("nearest", "area"):
            scaled = client.get_tensor(array_id, None, factors, method)
            np.testing.assert_array_equal(
                scaled, reference.downsample_reference(LEVEL_0, factors, method)
            )
    np.testing.assert_array_equal(
        client.get_tensor(array_id, None, (1, 1, 2, 2), "precompute"), LEVEL_1
    )
    box = (slice(0, 2), slice(0, 5), slice(520, 700), slice(528, 640))
    stored = client.get_tensor(array_id, box, (1, 1, 2, 2), "precompute")
    np.testing.assert_array_equal(stored, LEVEL_1[..., 260:350, 264:320])


def test_client_uploads_polls_and_discards_tensors(running, client):
    image = da.from_array(LEVEL_0[0], (1, 400, 400))
    labels = images.make_noise((1, *LEVEL_0.shape[1:]), "u4")
    field = client.setup_array_upload("zarr://scratch/@fields/a", image, dim_labels=list("zyx"))
    assert client.get_upload_status(field.array_id)["state"] == "PENDING"
    assert client.upload_array(field, image)["state"] == "READY"
    np.testing.assert_array_equal(running.client.open(field.array_id), LEVEL_0[0])
    label_set = client.setup_array_upload(
        f"zarr://{running.get_array_id('a.zarr')}/@labels/n", labels
    )
    client.upload_array(label_set, da.from_array(labels))
    np.testing.assert_array_equal(client.get_tensor(label_set.array_id), labels)
    client.set_upload_status(field, "DISCARDED", "wrong run")
    status = client.get_upload_status(field.array_id)
    assert (status["state"], status["reason"]) == ("DISCARDED", "wrong run")


def test_chunk_with_wrong_shape_or_dtype_is_rejected(client):
    template = np.zeros((8, 8), "u2")
    descriptor = client.setup_array_upload("zarr://scratch/@fields/a", template)
    for invalid_chunk in (template.astype("f4"), template[:4]):
        with pytest.raises(Exception, match=r"refused|dtype|shape"):
            client.upload_chunk(descriptor, ChunkBounds(start=[0, 0], stop=[8, 8]), invalid_chunk)
    assert client.get_upload_status(descriptor.array_id)["uploaded_chunks"] == 0


def test_client_adds_and_removes_path(running, client, tmp_path):
    images.write_ome_zarr(tmp_path / "more/b.zarr", LEVEL_1, "czyx")
    (source_id,) = client.register_local_path(str(tmp_path / "more")).added
    np.testing.assert_array_equal(client.get_tensor(source_id), LEVEL_1)
    assert list(client.deregister_local_path("dnd://more").removed) == [source_id]
    assert running.client.tensors("b.zarr") == []
