"""Storage, validation and revision checks of annotations."""

from dataclasses import replace

import numpy as np
import pytest
from biopb.image import ROI, RoiAnnotation
from google.protobuf import json_format
from pyarrow import flight

import napari_biotensor as bt
from napari_biotensor.protocol import wire_pb2
from tests.support import official, servers
from tests.support.annotations import GEOMETRIES


@pytest.fixture
def running(start_server, plane):
    return start_server(plane[0])


def test_every_geometry_round_trips_with_official_client(running):
    array_id = running.get_array_id()
    plugin_rois = [
        bt.Roi(geometry, "plugin", f"é{index}", {0: index}, '{"a": 1}')
        for index, geometry in enumerate(GEOMETRIES)
    ]
    running.client.put_rois(array_id, plugin_rois)
    with official.create_official_client(running.url, servers.TOKEN) as client:
        messages = sorted(client.list_rois(array_id, "plugin").rois, key=lambda roi: roi.label)
        assert [json_format.MessageToDict(message.roi) for message in messages] == GEOMETRIES
        assert [(dict(message.plane), message.props_json, message.rev) for message in messages] == [
            (roi.plane, roi.props_json, 1) for roi in plugin_rois
        ]
        official_rois = [
            RoiAnnotation(
                roi_id=str(index), set_name="official", roi=json_format.ParseDict(geometry, ROI())
            )
            for index, geometry in enumerate(GEOMETRIES)
        ]
        assert len(client.put_rois(array_id, official_rois).stored) == len(GEOMETRIES)
        assert [roi.geometry for roi in running.client.rois(array_id, "official")] == GEOMETRIES
        assert len(client.delete_rois(array_id, set_name="plugin").deleted) == len(GEOMETRIES)
        roi_sets = client.list_rois(array_id).sets
        assert [(roi_set.set_name, roi_set.count) for roi_set in roi_sets] == [("official", 6)]
    boxes = running.client.query("SELECT bbox FROM rois WHERE shape_kind = 'rectangle'")
    assert boxes.to_pylist() == [{"bbox": [10, 20, 50, 80.5]}]


def test_put_with_outdated_revision_reports_conflict(running):
    client, array_id = running.client, running.get_array_id()
    first, second = client.put_rois(array_id, map(bt.Roi, GEOMETRIES[:2])).stored
    client.put_rois(array_id, [replace(first, label="earlier edit")])
    edited_rois = [replace(roi, label="later edit") for roi in (first, second)]
    assert client.put_rois(array_id, edited_rois).conflicts == (first.roi_id,)
    assert {roi.roi_id: roi.label for roi in client.rois(array_id)} == {
        first.roi_id: "earlier edit",
        second.roi_id: "later edit",
    }


def test_delete_with_empty_ids_deletes_nothing(running):
    client, array_id = running.client, running.get_array_id()
    client.put_rois(array_id, [bt.Roi(GEOMETRIES[0])])
    assert client.delete_rois(array_id, []) == client.delete_rois(array_id, [""]) == ()
    assert len(client.rois(array_id)) == 1


@pytest.mark.parametrize(
    "invalid_roi",
    [
        bt.Roi({"mask": {}}),
        bt.Roi({}),
        bt.Roi({"polygon": {"points": [{}, {}]}}),
        bt.Roi({"point": {"x": "NaN"}}),
        bt.Roi({"text": {"text": " "}}),
        bt.Roi(GEOMETRIES[0], "@ome"),
        bt.Roi(GEOMETRIES[0], roi_id="a,b"),
    ],
)
def test_invalid_annotation_rejects_entire_batch(running, invalid_roi):
    with pytest.raises(bt.InvalidRequestError, match="refused"):
        running.client.put_rois(running.get_array_id(), [bt.Roi(GEOMETRIES[0]), invalid_roi])
    assert running.client.rois(running.get_array_id()) == []


def test_annotations_persist_after_server_is_killed(plane, tmp_path):
    with servers.ServerProcess(plane[0], "--state-dir", tmp_path / "state") as server:
        client = bt.connect(server.url)
        array_id = client.tensors()[0].array_id
        stored_rois = client.put_rois(array_id, map(bt.Roi, GEOMETRIES)).stored
        server.kill()
        server.start()
        assert client.rois(array_id) == sorted(stored_rois, key=lambda roi: roi.roi_id)


def test_edit_of_a_deleted_annotation_conflicts_and_a_copy_does_not(start_server, plane):
    client = start_server(plane[0], writable=True).client
    array_id, other_id = client.tensors()[0].array_id, client.upload(plane[1], "other").array_id
    (roi,) = client.put_rois(array_id, [bt.Roi(GEOMETRIES[0])]).stored
    client.delete_rois(array_id, [roi.roi_id])
    assert client.put_rois(array_id, [replace(roi, label="edit")]).conflicts == (roi.roi_id,)
    assert not client.rois(array_id)
    assert client.put_rois(other_id, [roi]).stored
    assert client.put_rois(array_id, [replace(roi, rev=0)]).stored


def test_text_of_a_text_shape_is_limited(running):
    roi = bt.Roi({"text": {"at": {"x": 1, "y": 1}, "text": "a" * 65_537}})
    with pytest.raises(bt.InvalidRequestError, match="text must have at most 65,536"):
        running.client.put_rois(running.get_array_id(), [roi])


@pytest.mark.parametrize("value", [float("nan"), np.float32("inf")])
def test_coordinate_that_is_not_finite_is_refused(running, value):
    with pytest.raises(bt.InvalidRequestError, match="not finite"):
        running.client.put_rois(running.get_array_id(), [bt.Roi({"point": {"x": value, "y": 1}})])


def test_many_annotations_keep_their_order(running):
    client, array_id = running.client, running.get_array_id()
    rois = [bt.Roi({"point": {"x": index, "y": 0.1}}, label=str(index)) for index in range(20_000)]
    stored = client.put_rois(array_id, rois).stored
    assert client.rois(array_id) == list(stored)
    assert [(roi.geometry, roi.label) for roi in stored] == [(r.geometry, r.label) for r in rois]


def test_more_than_the_limit_is_refused_and_replacing_is_not(running, monkeypatch):
    client, array_id = running.client, running.get_array_id()
    with pytest.raises(bt.InvalidRequestError, match="at most 1,000,000; got 1,000,001"):
        client.put_rois(array_id, [bt.Roi({})] * 1_000_001)
    monkeypatch.setattr("napari_biotensor.protocol.rois.MAX_ROIS_PER_TENSOR", 2)
    stored = client.put_rois(array_id, map(bt.Roi, GEOMETRIES[:2])).stored
    with pytest.raises(bt.InvalidRequestError, match="at most 2; got 3"):
        client.put_rois(array_id, [bt.Roi(GEOMETRIES[0])])
    assert len(client.put_rois(array_id, stored).stored) == len(client.rois(array_id)) == 2


def test_reference_reads_the_annotations_of_only_its_tensor_without_a_token(start_server, plane):
    running = start_server(plane[0], writable=True)
    array_id = running.get_array_id()
    other_id = running.client.upload(plane[1], "other").array_id
    running.client.put_rois(array_id, [bt.Roi(GEOMETRIES[0], "a"), bt.Roi(GEOMETRIES[1], "b")])
    with official.create_official_client(running.url, servers.TOKEN) as client:
        reference = client.get_tensor(array_id, output="pb")
        assert {"total_entries", "total_bytes", "hits"} <= client.cache_stats().keys()
    assert not reference.auth_token
    assert [roi.set_name for roi in client.list_rois_from_pb(reference, "b").rois] == ["b"]
    command = flight.FlightInfo.deserialize(reference.flight_info).descriptor.command
    ticket = wire_pb2.TensorTicket.FromString(
        wire_pb2.TensorDescriptor.FromString(command).roi_ticket
    )
    ticket.roi_read.array_id = other_id
    with flight.connect(running.url) as raw, pytest.raises(flight.FlightUnauthenticatedError):
        raw.do_get(flight.Ticket(ticket.SerializeToString())).read_all()


def test_prune_deletes_only_annotations_whose_image_has_been_gone_for_long(tmp_path):
    (tmp_path / "data").mkdir()
    for index, name in enumerate(("gone", "kept")):
        np.save(tmp_path / "data" / f"{name}.npy", np.full((8, 8 + index), index))
    arguments = tmp_path / "data", "--state-dir", tmp_path / "state", "--writable"
    (tmp_path / "token").write_text(servers.TOKEN)
    with servers.ServerProcess(*arguments, "--token-file", tmp_path / "token") as server:
        client = bt.connect(server.url)
        gone_id, kept_id = (tensor.array_id for tensor in client.tensors())
        for array_id in (gone_id, kept_id):
            client.put_rois(array_id, map(bt.Roi, GEOMETRIES))
        server.kill()
        (tmp_path / "data" / "gone.npy").unlink()
        server.start()
        with official.create_official_client(server.url, servers.TOKEN) as official_client:
            assert not official_client.prune_rois(1, apply=True).unseen
            report = official_client.prune_rois(0)
            assert [(entry.array_id, entry.count) for entry in report.unseen] == [(gone_id, 6)]
            assert (report.deleted, official_client.prune_rois(0, apply=True).deleted) == (0, 6)
        assert (len(client.rois(kept_id)), client.list_unattached_work()) == (6, [])


def test_revisions_and_conflicts_come_from_the_reply_of_the_base_protocol(
    start_server, plane, monkeypatch
):
    monkeypatch.setattr("napari_biotensor.protocol.extensions.ALL", ())
    running = start_server(plane[0])
    client, array_id = running.client, running.get_array_id()
    first, second = client.put_rois(array_id, map(bt.Roi, GEOMETRIES[:2])).stored
    assert client.rois(array_id) == [first, second]
    saved = client.put_rois(array_id, [replace(first, rev=9), second])
    assert (saved.conflicts, [roi.rev for roi in saved.stored]) == ((first.roi_id,), [2])
