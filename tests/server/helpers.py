"""Test data and requests that several server test modules use."""

import tifffile

from napari_biotensor.protocol import wire_pb2
from tests.support import images

PIXELS = images.make_noise((3, 600, 600))


def write_tiff(path, pixels=PIXELS):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, pixels, photometric="minisblack")
    return path


def list_tensor_names(client):
    return [tensor.name for tensor in client.tensors()]


def fetch_flight_info(running, search="a.zarr", **options):
    """Return the FlightInfo, with endpoints, of the first tensor that matches `search`."""
    return fetch_tensor_plan(running, running.get_array_id(search), **options)


def fetch_tensor_plan(running, array_id, **options):
    """Return the FlightInfo, with endpoints, of the tensor `array_id`."""
    request = wire_pb2.TensorReadOption(array_id=array_id, **options)
    request.fields.paths.append("endpoints")
    return running.client.connection.get_flight_info(request)[1]
