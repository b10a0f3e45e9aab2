"""Conversion and validation of annotations, and the calls that transfer them."""

import numpy as np
import pytest
from pyarrow import flight

import napari_biotensor as bt
from napari_biotensor.client import annotations
from napari_biotensor.client.transport import connection
from napari_biotensor.protocol import roi_rows, rois

POINT = {"point": {"x": 1, "y": 2}}


@pytest.fixture
def server(start_server, plane):
    return start_server(plane[0])


def test_numpy_scalars_are_stored_as_numbers(server):
    geometry = {"point": {"x": np.float32(1.5), "y": np.int64(2)}}
    roi = bt.Roi(geometry, plane={np.int64(0): np.uint8(3)})
    (stored,) = server.client.put_rois(server.get_array_id(), [roi]).stored
    assert (stored.geometry, stored.plane) == ({"point": {"x": 1.5, "y": 2}}, {0: 3})


@pytest.mark.parametrize(
    ("roi", "message"),
    [
        (bt.Roi(POINT, plane={7: 99}), r"plane=\{7: 99\} is outside .* \(700, 900\)"),
        (bt.Roi(POINT, plane={0: 700}), "outside"),
        (bt.Roi(POINT, plane={0: -1}), "outside"),
        (bt.Roi(POINT, plane={"z": 1}), "outside"),
        (bt.Roi(POINT, plane={0: 1.5}), "outside"),
        (bt.Roi({"point": {"x": 1j, "y": 2}}), "complex 1j"),
        (bt.Roi(POINT, label=5), "invalid value"),
    ],
)
def test_invalid_annotation_is_rejected_and_nothing_is_stored(server, roi, message):
    with pytest.raises(bt.InvalidRequestError, match=message):
        server.client.put_rois(server.get_array_id(), [bt.Roi(POINT), roi])
    assert server.client.rois(server.get_array_id()) == []


def test_plane_of_another_tensor_is_matched_by_axis_name(start_server):
    client = start_server(writable=True).client
    source_id, stack_id, series_id = (
        client.upload(np.ones(shape, "u1"), labels, dim_labels=labels).array_id
        for labels, shape in [("tczyx", (1, 1, 4, 8, 8)), ("zyx", (4, 8, 8)), ("tyx", (4, 8, 8))]
    )
    client.put_rois(source_id, [bt.Roi(POINT, plane={"t": 0, "z": 3})])
    client.put_rois(stack_id, client.rois(source_id))
    assert [roi.plane for roi in client.rois(stack_id)] == [{0: 3}]
    with pytest.raises(bt.InvalidRequestError, match="outside"):
        client.put_rois(series_id, client.rois(source_id))
    # With as many axes, one that has only been renamed keeps its position.
    client.put_rois(series_id, client.rois(stack_id))
    assert [roi.plane for roi in client.rois(series_id)] == [{0: 3}]


def test_one_id_is_not_taken_for_a_sequence_of_characters(server):
    client, array_id = server.client, server.get_array_id()
    client.put_rois(array_id, [bt.Roi(POINT, roi_id=roi_id) for roi_id in ("1", "2", "12")])
    with pytest.raises(bt.InvalidRequestError, match="roi_ids must be"):
        client.delete_rois(array_id, "12")
    assert len(client.rois(array_id)) == 3


def test_write_that_would_exceed_the_limit_is_refused_before_it_is_sent(server, monkeypatch):
    client, array_id = server.client, server.get_array_id()
    monkeypatch.setattr(rois, "MAX_ROIS_PER_TENSOR", 5)
    monkeypatch.setattr(annotations, "_MIN_PRECHECKED_COUNT", 1)
    stored = client.put_rois(array_id, [bt.Roi(POINT)] * 4).stored
    assert len(client.put_rois(array_id, [*stored, bt.Roi(POINT)]).stored) == 5
    monkeypatch.setattr(client.connection, "put_batch", None)
    with pytest.raises(bt.InvalidRequestError, match="at most 5; got 7"):
        annotations.send_rois(client.connection, array_id, [bt.Roi(POINT)] * 2, ["a", "b"])


def test_read_makes_no_other_call(server, monkeypatch):
    array_id = server.get_array_id()
    monkeypatch.setattr(connection, "_LIVENESS_CHECK_DELAY", 60)
    monkeypatch.setattr(server.client.connection, "stream_action", None)
    assert server.client.rois(array_id) == []


def test_truncated_reply_of_another_server_is_refused(upstream):
    table = roi_rows.SCHEMA.with_metadata({"truncated": "true"}).empty_table()
    upstream.do_get = lambda *_: flight.RecordBatchStream(table)
    with pytest.raises(bt.ReadError, match="truncated"):
        bt.connect(upstream.url).rois("a")
