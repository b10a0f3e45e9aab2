"""Oversized and malformed requests result in typed errors."""

from contextlib import suppress

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_biotensor as bt
from napari_biotensor.protocol import wire_pb2
from tests.server.helpers import fetch_flight_info, fetch_tensor_plan

INTEGER_LISTS = st.lists(st.sampled_from([-1, 0, 1, 2, 3, 40, 2**31, 2**62]), max_size=4)


def make_mutation_strategy(content):
    """Return a strategy of random bytes, or of `content` with up to three bytes replaced."""

    def apply_edits(edits):
        mutated = bytearray(content)
        for offset, value in edits:
            mutated[offset] = value
        return bytes(mutated)

    edit = st.tuples(st.integers(0, len(content) - 1), st.integers(0, 255))
    return st.one_of(st.binary(max_size=40), st.lists(edit, max_size=3).map(apply_edits))


def test_requests_that_exceed_limits_are_rejected(writable_server):
    with pytest.raises(bt.InvalidRequestError, match="chunks"):
        fetch_flight_info(writable_server, "huge")
    with pytest.raises(bt.InvalidRequestError, match="averaged"):
        fetch_flight_info(writable_server, "huge", scale_hint=[2**20] * 2, reduction_method="area")
    connection = writable_server.client.connection
    oversized_fields = [
        {"shape": [2**40, 2**20]},
        {"shape": [1] * 33},
        {"shape": [2], "metadata_json": " " * 2**25},
    ]
    for fields in oversized_fields:
        request = wire_pb2.TensorDescriptor(
            array_id="zarr://scratch/@fields/x", dtype="<u2", **fields
        )
        with pytest.raises(bt.InvalidRequestError):
            connection.call_action("add_tensor", request, wire_pb2.TensorDescriptor)


@pytest.fixture(scope="module")
def array_id(writable_server):
    return writable_server.get_array_id("a.zarr")


@settings(max_examples=100)
@given(data=st.data())
def test_malformed_requests_raise_only_typed_errors(writable_server, array_id, caplog, data):
    connection = writable_server.client.connection
    valid_ticket = fetch_tensor_plan(writable_server, array_id).endpoints[0].ticket.ticket
    ticket = data.draw(make_mutation_strategy(valid_ticket))
    action = data.draw(st.sampled_from(sorted(writable_server.server._actions)))
    options = {
        "scale_hint": data.draw(INTEGER_LISTS),
        "slice_hint": wire_pb2.SliceHint(
            start=data.draw(INTEGER_LISTS), stop=data.draw(INTEGER_LISTS)
        ),
        "reduction_method": data.draw(st.sampled_from(["", "area", "precompute", "x"])),
    }
    descriptor = wire_pb2.TensorDescriptor(
        array_id="zarr://scratch/@fields/" + data.draw(st.text(max_size=3)),
        shape=data.draw(INTEGER_LISTS),
        chunk_shape=data.draw(INTEGER_LISTS),
        dtype=data.draw(st.sampled_from(["<u2", "|O", "", "(2,)u1", "U3"])),
        metadata_json=data.draw(st.sampled_from(["", "[", "[]", '{"multiscales": [{"axes": 3}]}'])),
    )
    calls = [
        lambda: connection.fetch_table(ticket),
        lambda: list(connection.stream_action(action, data.draw(st.binary(max_size=20)))),
        lambda: fetch_tensor_plan(writable_server, array_id, **options),
        lambda: connection.call_action("add_tensor", descriptor, wire_pb2.TensorDescriptor),
        lambda: connection.put_batch(
            wire_pb2.PutCommand(chunk_ticket=ticket), pa.record_batch({"data": [1]})
        ),
    ]
    for call in calls:
        with suppress(
            bt.InvalidRequestError, bt.NotFoundError, bt.UploadError, bt.ContentChangedError
        ):
            call()
    assert not caplog.records
