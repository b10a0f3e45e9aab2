"""List, relink and delete stored work whose image is gone or replaced."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from napari_biotensor.client.catalog.search import wait_for_first_scan
from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.errors import IncompatibleServerError
from napari_biotensor.protocol import extensions


@dataclass(frozen=True)
class UnattachedWork:
    """The uploads and annotations of an image that the server no longer has.

    Attributes
    ----------
    image_id : str
        The array id that the image had, for `Client.relink_work` and `Client.delete_work`.
    source_url : str
        Where the image was last seen.
    status : {"missing", "replaced", "unknown"}
        Whether there is no file there, or a different image. "unknown" means that only the name
        of its folder is known: opening that folder attaches the work again.
    upload_ids : tuple of str
        Array ids of its label sets and other uploads. They can still be opened.
    annotation_count : int
        Number of its annotations.
    candidates : dict of str to str
        Served images with the same name or fingerprint that the work fits: the source URL of
        each, by array id.
    """

    image_id: str
    source_url: str
    status: Literal["missing", "replaced", "unknown"]
    upload_ids: tuple[str, ...]
    annotation_count: int
    candidates: dict[str, str]


def list_unattached_work(connection: Connection) -> list[UnattachedWork]:
    """Return the unattached work; none if the server lacks the extension."""
    if not connection.supports(extensions.UNATTACHED_WORK):
        return []
    reply = _call_action(connection, extensions.UNATTACHED_WORK)
    try:
        return [_parse_entry(entry) for entry in json.loads(reply)["entries"]]
    except (ValueError, LookupError, TypeError) as error:
        raise connection.make_protocol_error(error) from error


def relink_work(connection: Connection, image_id: str, target_id: str) -> None:
    _call_action(connection, extensions.RELINK_WORK, image_id=image_id, target_id=target_id)


def delete_work(connection: Connection, image_id: str) -> None:
    _call_action(connection, extensions.DELETE_WORK, image_id=image_id)


def _call_action(connection: Connection, action: str, **arguments: str) -> bytes:
    if not connection.supports(extensions.UNATTACHED_WORK):
        raise IncompatibleServerError(f"{connection.link} does not keep unattached work.")
    wait_for_first_scan(connection)
    return b"".join(connection.stream_action(action, json.dumps(arguments).encode()))


def _parse_entry(entry: dict[str, Any]) -> UnattachedWork:
    return UnattachedWork(
        entry["image_id"],
        entry["source_url"],
        entry["status"],
        tuple(entry["upload_ids"]),
        int(entry["annotation_count"]),
        dict(entry["candidates"]),
    )
