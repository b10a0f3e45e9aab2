"""Validation and padding of the labels that are uploaded."""

import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import napari_biotensor as bt
from tests.support import images


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (
            {"dim_labels": "zyx"},
            r"dim_labels must have length data.ndim \(2\); got dim_labels='zyx'",
        ),
        ({"dim_labels": "x", "corner": (0, 0)}, "dim_labels must have length"),
        ({"corner": (0, 0, 0)}, r"corner must have length data.ndim \(2\)"),
    ],
)
def test_label_upload_rejects_arguments_of_the_wrong_length(
    start_server, plane, arguments, message
):
    directory, pixels = plane
    server = start_server(directory, writable=True)
    with pytest.raises(bt.InvalidRequestError, match=message):
        server.client.upload(pixels > 9, "mask", labels_of=server.get_array_id(), **arguments)
    assert server.client.query("FROM uploads").num_rows == 0


def test_region_labels_are_stored_at_corner_without_allocating_the_image(start_server, tmp_path):
    store = images.write_sparse_zarr(tmp_path / "data/slide", (400_000, 400_000))
    client = start_server(store, writable=True).client
    image_id = client.tensors()[0].array_id
    labels = images.make_noise((1500, 700), "i4", max_value=9)
    info = client.upload(labels, "part", labels_of=image_id, corner=(300_000, 1000))
    padded_region = np.asarray(client.open(info.array_id)[299_990:301_510, 990:1710])
    np.testing.assert_array_equal(padded_region, np.pad(labels, 10))
    with pytest.raises(bt.InvalidRequestError, match="are not within the image"):
        client.upload(labels, "out", labels_of=image_id, corner=(399_000, 0))


@pytest.mark.parametrize("value", [-1, 0.5])
def test_negative_and_fractional_labels_are_rejected(server, value):
    labels = np.full((3, 1100, 1100), value)
    with pytest.raises(bt.InvalidRequestError, match="non-negative integers"):
        server.client.upload(labels, "bad", labels_of=server.get_array_id("cells"))
    assert len(server.client.tensors()) == 1


@pytest.mark.parametrize(
    ("image_labels", "dim_labels", "expected_order"),
    [
        (("page", "y", "x"), "tczyx", (0, 1, 2)),
        ("tczyx", ("z", "dim1", "dim2"), (0, 1, 2)),
        ("tczyx", ("y", "x", "page"), (2, 0, 1)),
        ("tczyx", "xyz", (2, 1, 0)),
    ],
)
def test_label_axes_that_the_image_lacks_take_its_remaining_axes_in_order(
    start_server, image_labels, dim_labels, expected_order
):
    client, cube = start_server(writable=True).client, images.make_noise((4, 4, 4))
    image_pixels = np.array(cube, ndmin=len(image_labels))
    image_id = client.upload(image_pixels, "a", dim_labels=image_labels).array_id
    labels = np.array(cube, ndmin=len(dim_labels))
    info = client.upload(labels, "cells", labels_of=image_id, dim_labels=dim_labels)
    stored = np.squeeze(np.asarray(client.open(info.array_id)))
    np.testing.assert_array_equal(stored, cube.transpose(expected_order))


def test_sparse_matrix_is_not_replaced_by_its_nonzero_values(start_server):
    client = start_server(writable=True).client
    with pytest.raises(bt.InvalidRequestError, match="data returned a block of dtype object"):
        client.upload(sparse.csr_array(np.eye(5)), "a")
    assert client.tensors() == []


def test_dask_array_with_a_wrongly_declared_dtype_is_not_truncated(start_server):
    client = start_server(writable=True).client
    halves = da.ones((4, 4), dtype="u1").map_blocks(lambda block: block / 2, dtype="u1")
    with pytest.raises(bt.InvalidRequestError, match="block of dtype float64"):
        client.upload(halves, "a")
    assert client.tensors() == []
