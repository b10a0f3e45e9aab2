"""Bearer token authentication of every call."""

from contextlib import closing

import pyarrow as pa
import pytest
from pyarrow import flight

from napari_biotensor.protocol import wire_pb2
from tests.server.helpers import fetch_flight_info


@pytest.mark.parametrize("headers", [[], [(b"authorization", b"Bearer wrong")]])
def test_every_call_except_health_requires_token(writable_server, headers):
    options = flight.FlightCallOptions(headers=headers)
    descriptor = flight.FlightDescriptor.for_path("sources")
    roi_read = wire_pb2.RoiRead(array_id=writable_server.get_array_id())
    catalog_query = wire_pb2.CatalogQuery(sql="SELECT 1")
    tickets = [
        fetch_flight_info(writable_server).endpoints[0].ticket,
        flight.Ticket(wire_pb2.TensorTicket(roi_read=roi_read).SerializeToString()),
        flight.Ticket(wire_pb2.TensorTicket(catalog_query=catalog_query).SerializeToString()),
    ]
    with closing(flight.connect(writable_server.url)) as client:
        assert list(client.do_action("health", options))
        action_names = writable_server.server._actions.keys() - {"health"}
        calls = [
            lambda: client.list_actions(options),
            lambda: list(client.list_flights(options=options)),
            lambda: client.get_flight_info(descriptor, options),
            lambda: client.do_put(descriptor, pa.schema({"data": pa.uint8()}), options)[0].close(),
            *(
                lambda ticket=ticket: client.do_get(ticket, options).read_all()
                for ticket in tickets
            ),
            *(lambda name=name: list(client.do_action(name, options)) for name in action_names),
        ]
        for call in calls:
            with pytest.raises(flight.FlightUnauthenticatedError):
                call()
