"""Add, remove and resolve a server's sources."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa

from napari_biotensor.client.catalog.queries import SourceEntry, parse_source_row
from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.errors import IncompatibleServerError
from napari_biotensor.protocol import wire_pb2

# In seconds. Scans and downloads stream their progress, and keepalive detects a stopped server.
_LONG_ACTION_TIMEOUT = 24 * 3600.0


@dataclass(frozen=True)
class AddedSources:
    """The result of `Client.add_source`.

    Attributes
    ----------
    added : tuple of str
        Ids of the new sources.
    already_present : tuple of str
        Ids of the sources at the path that were served before.
    removed : tuple of str
        Ids of the sources whose files no longer exist.
    failed : dict of str to str
        The error message for each path that cannot be read.
    """

    added: tuple[str, ...]
    already_present: tuple[str, ...]
    removed: tuple[str, ...]
    failed: dict[str, str]


def add_source(
    connection: Connection, path: str, progress: Callable[[int, str], None] | None
) -> AddedSources:
    """Make the server scan and serve `path`. See `Client.add_source`."""
    request = wire_pb2.AddSourceRequest(url=path, cloud=True).SerializeToString()
    with _open_action_stream(connection, "add_source", request) as replies:
        for reply in replies:
            message = connection.parse_message(wire_pb2.AddSourceStreamMessage, reply)
            if message.HasField("result"):
                result = message.result
                failed = {failure.path: failure.reason for failure in result.failed}
                return AddedSources(
                    tuple(result.added),
                    tuple(result.already_present),
                    tuple(result.removed),
                    failed,
                )
            if progress:
                progress(message.progress.added_count, message.progress.current_path)
    raise _make_missing_result_error(connection, "add_source")


def remove_source(connection: Connection, url: str) -> tuple[str, ...]:
    """Stop serving the added path `url`, and return the ids of the removed sources."""
    request = wire_pb2.RemoveSourceRequest(root_url=url)
    result = connection.call_action("remove_source", request, wire_pb2.RemoveSourceResult)
    return tuple(result.removed)


def resolve_source(
    connection: Connection, source_id: str, progress: Callable[[float, int], None] | None
) -> SourceEntry:
    """Make the server download or retry the source `source_id`. See `Client.resolve`."""
    with _open_action_stream(connection, "resolve", source_id.encode()) as replies:
        for reply in replies:
            message = connection.parse_message(wire_pb2.ResolveStreamMessage, reply)
            if message.HasField("source_row"):
                table = pa.ipc.open_stream(message.source_row).read_all()
                return parse_source_row(connection, table.to_pylist()[0])
            if progress:
                progress(message.progress.elapsed_seconds, message.progress.target_bytes)
    raise _make_missing_result_error(connection, "resolve")


def _open_action_stream(
    connection: Connection, action: str, body: bytes
) -> "closing[Generator[bytes]]":
    # Closing the stream is the only way to cancel it, so a callback cancels by raising.
    return closing(connection.stream_action(action, body, _LONG_ACTION_TIMEOUT))


def _make_missing_result_error(connection: Connection, action: str) -> IncompatibleServerError:
    return IncompatibleServerError(
        f"{connection.link} closed the stream for {action=} without a result: try again."
    )
