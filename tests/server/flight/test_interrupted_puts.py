"""A DoPut call that ends before all of its rows have been sent changes nothing."""

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import flight

import napari_biotensor as bt
from napari_biotensor.protocol import roi_rows, wire_pb2
from tests.support import servers

POINT = bt.Roi({"point": {"x": 1, "y": 1}})
ID_SCHEMA = pa.schema({"roi_id": pa.string()})


@pytest.fixture
def running_server(tmp_path):
    with servers.run_server(state_directory=tmp_path, token=None, writable=True) as running_server:
        yield running_server


@pytest.fixture
def array_id(running_server):
    """The id of an upload with three annotations."""
    array_id = running_server.client.upload(np.ones((4, 4), "u1"), "a").array_id
    running_server.client.put_rois(array_id, [POINT] * 3)
    return array_id


def open_stream(client, command, schema, timeout=None):
    descriptor = flight.FlightDescriptor.for_command(command.SerializeToString())
    return client.do_put(descriptor, schema, flight.FlightCallOptions(timeout=timeout))


def send_until_timeout(running_server, command, schema, batches):
    """Send `batches` without ending the stream, and return when the server has handled that."""
    with flight.connect(running_server.url) as client:
        writer, reader = open_stream(client, command, schema, timeout=0.2)
        with pytest.raises(flight.FlightError), writer:
            for batch in batches:
                writer.write(batch)
            reader.read()
    running_server.server.shutdown()


def count_rois(running_server, array_id):
    return len(running_server.server.services.annotations.read_rois(array_id))


def test_deletion_whose_ids_never_arrive_deletes_nothing(running_server, array_id):
    command = wire_pb2.PutCommand(roi_delete=wire_pb2.RoiDelete(array_id=array_id))
    send_until_timeout(running_server, command, ID_SCHEMA, [])
    assert count_rois(running_server, array_id) == 3


def test_deletion_with_fewer_ids_than_announced_is_refused(running_server, array_id):
    command = wire_pb2.PutCommand(roi_delete=wire_pb2.RoiDelete(array_id=array_id))
    schema = ID_SCHEMA.with_metadata({"row_count": "1"})
    with flight.connect(running_server.url) as client:
        writer, _ = open_stream(client, command, schema)
        with pytest.raises(flight.FlightError, match="after 0 ids"):
            writer.close()
    roi_id = running_server.client.rois(array_id)[0].roi_id
    running_server.client.connection.put_batch(command, pa.record_batch([[roi_id]], schema))
    assert count_rois(running_server, array_id) == 2


def test_first_batch_of_interrupted_annotations_is_not_stored(running_server, array_id):
    command = wire_pb2.PutCommand(roi_put=wire_pb2.RoiPut(array_id=array_id))
    batch = roi_rows.from_rois(array_id, [POINT])
    send_until_timeout(running_server, command, batch.schema, [batch])
    assert count_rois(running_server, array_id) == 3


def test_first_batch_of_interrupted_features_is_not_stored(running_server, array_id, tmp_path):
    request = wire_pb2.TensorDescriptor(
        array_id=f"zarr://{array_id}/@labels/mask", shape=[4, 4], dtype="|u1"
    )
    pending = running_server.client.connection.call_action("add_tensor", request, type(request))
    command = wire_pb2.PutCommand(
        features_of=pending.array_id, content_version=pending.content_version
    )
    batch = pa.record_batch({"index": [1], "area": [2.0]})
    send_until_timeout(running_server, command, batch.schema, [batch])
    assert not list(tmp_path.rglob("*.parquet"))
