"""Chunk tickets do not depend on the state of their server, and grant only what was signed."""

import pytest
from pyarrow import flight

from napari_biotensor.protocol import tickets, wire_pb2
from napari_biotensor.server.flight import tickets as server_tickets
from tests.server.helpers import fetch_flight_info


def test_ticket_is_valid_on_another_server_of_same_files(start_server, plane):
    directory, _ = plane
    first, second = start_server(directory), start_server(directory)
    ticket = fetch_flight_info(first, "plane", scale_hint=[2, 2]).endpoints[0].ticket.ticket
    expected = first.client.connection.fetch_table(ticket)
    assert second.client.connection.fetch_table(ticket) == expected


def test_signed_stub_reads_only_its_chunks_until_it_expires(writable_server, monkeypatch):
    def fetch_stub():
        request = wire_pb2.TensorReadOption(
            array_id=writable_server.get_array_id("huge"),
            slice_hint=wire_pb2.SliceHint(start=[0, 0], stop=[1, 1]),
            fields={"paths": ["endpoints", "ticket_stub"]},
        )
        _, info = writable_server.client.connection.get_flight_info(request)
        return wire_pb2.TensorDescriptor.FromString(info.descriptor.command).ticket_stub

    stub, first_chunk = fetch_stub(), tickets.encode_indices([(0, 0)])
    features = wire_pb2.TensorTicket(features_of="scratch/@fields/a").SerializeToString()
    monkeypatch.setattr(server_tickets, "_GRANT_TTL_SECONDS", 0)
    refused_tickets = [
        stub + tickets.encode_indices([(0, 0), (0, 1)]),
        stub + first_chunk + features,
        fetch_stub() + first_chunk,
    ]
    with flight.connect(writable_server.url) as client:
        assert client.do_get(flight.Ticket(stub + first_chunk)).read_all().num_rows
        for ticket in refused_tickets:
            with pytest.raises(flight.FlightUnauthenticatedError):
                client.do_get(flight.Ticket(ticket)).read_all()
