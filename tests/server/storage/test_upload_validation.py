"""Validation of `add_tensor` requests."""

import numpy as np
import pytest
from pyarrow import flight

import napari_biotensor as bt
from napari_biotensor.protocol import wire_pb2
from tests.support import official, servers


@pytest.mark.parametrize("name", ["..", "a/../../b", "a\\b", "", "x" * 300, "a\0b"])
def test_invalid_upload_name_is_rejected_and_creates_no_store(start_server, tmp_path, name):
    running = start_server(state_directory=tmp_path, writable=True)
    with (
        official.create_official_client(running.url, servers.TOKEN) as client,
        pytest.raises((flight.FlightError, ValueError)),
    ):
        client.setup_array_upload(f"zarr://scratch/@fields/{name}", np.ones((2, 2)))
    assert list(tmp_path.glob("uploads/*")) == []


def create_upload(client, **fields):
    request = wire_pb2.TensorDescriptor(**{"shape": [3, 40, 40], "dtype": "|u1"} | fields)
    return client.connection.call_action("add_tensor", request, wire_pb2.TensorDescriptor)


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("@labels/x", {"shape": [3, 40, 41]}, "label set of this image"),
        ("@labels/x", {"dim_labels": "zxy"}, "label set of this image"),
        ("@labels/x", {"dtype": "<i4"}, "unsigned"),
        ("@fields/x", {"dim_labels": "zxy"}, "must end with"),
        ("@fields/x", {"dim_labels": "yyx"}, "distinct"),
        ("@fields/x", {"physical_scale": [1, 1], "physical_unit": ["um"] * 2}, "length ndim"),
        ("@fields/x", {"physical_scale": [1, -1, 1], "physical_unit": ["um"] * 3}, "negative"),
        ("@fields/x", {"ttl_seconds": 0}, "ttl_seconds"),
    ],
)
def test_upload_with_inconsistent_fields_is_refused(writable_server, name, fields, message):
    array_id = f"zarr://{writable_server.get_array_id('a.zarr')}/{name}"
    with pytest.raises(bt.InvalidRequestError, match=message):
        create_upload(writable_server.client, array_id=array_id, **fields)


def test_version_whose_dtype_cannot_hold_the_base_is_refused(start_server, tmp_path):
    client = start_server(state_directory=tmp_path, writable=True).client
    pixels = np.full((3, 40, 40), 256, "u2")
    image_id = client.upload(pixels, "a").array_id
    base = create_upload(client, array_id=f"zarr://{image_id}/@labels/base", dtype="<u2")
    client.upload(pixels, "base", labels_of=image_id, resume=True)
    with pytest.raises(bt.InvalidRequestError, match="cannot hold"):
        create_upload(
            client,
            array_id=f"zarr://{image_id}/@labels/narrow",
            base_id=base.array_id,
            base_snapshot=base.snapshot,
        )
    assert len(list((tmp_path / "uploads").iterdir())) == 2
