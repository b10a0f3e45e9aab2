"""Opening paths and remote stores through the one bundled server of this process."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from napari_biotensor.client.api import Client
from napari_biotensor.client.catalog.queries import SourceEntry, find_source
from napari_biotensor.client.context import get_default_context
from napari_biotensor.errors import InvalidRequestError, NotFoundError, ReadError
from napari_biotensor.launcher import SupervisedServer
from napari_biotensor.protocol import locations
from napari_biotensor.protocol.array_ids import get_field, get_source_id
from napari_biotensor.protocol.links import Link, is_loopback
from napari_biotensor.system.directories import get_data_directory
from napari_biotensor.system.server_registry import find_server_record

ScanProgress = Callable[[int, str], None]
_MAX_LISTED_IMAGES = 12


class ServedLocation(NamedTuple):
    """A path or a remote store that the bundled server has added."""

    location: str
    client: Client
    source_ids: tuple[str, ...]

    @property
    def name(self) -> str:
        return locations.get_location_name(self.location)

    def make_directory_error(self) -> InvalidRequestError:
        return InvalidRequestError(f"{self.name} is a folder, not an image: name a file in it.")


class LocalServer(SupervisedServer):
    """The bundled server, which also answers the links of its predecessors."""

    def serve_path(
        self, path: str | os.PathLike[str], progress: ScanProgress | None = None
    ) -> ServedLocation:
        """Add a file, a directory or a store's URL. Raise `ReadError` if it is unreadable."""
        location = locations.normalize_location(path)
        client = self.get_client()
        region, endpoint = os.getenv("AWS_REGION", ""), os.getenv("AWS_ENDPOINT_URL", "")
        url = locations.add_s3_options(location, region=region, endpoint=endpoint)
        result = client.add_source(url, progress)
        served = ServedLocation(location, client, (*result.added, *result.already_present))
        is_file_failure = len(result.failed) == 1 and not os.path.isdir(location)
        if not served.source_ids and (is_file_failure or location in result.failed):
            reason = next(iter(result.failed.values()))
            raise ReadError(f"{served.name} cannot be read. {reason}")
        return served

    def find_dataset(self, served: ServedLocation) -> SourceEntry | None:
        """Return the source of a file, a store or a DICOM series; None for another directory."""
        is_directory = os.path.isdir(served.location)
        source = None
        if len(served.source_ids) == 1 or (served.source_ids and not is_directory):
            source = find_source(served.client.connection, served.source_ids[0])
        if source and is_directory and source.source_type != "dicom":
            directory = Path(served.location).resolve()
            is_dataset = directory.is_relative_to(self.locate_source(source.source_id))
            source = source if is_dataset else None
        if source is None and not is_directory:
            raise NotFoundError(f"{served.name} is not in a format that can be read.")
        return source

    def find_image_link(self, path: str | os.PathLike[str], image: str | int | None) -> Link:
        """Serve `path`, and return the link of its only image, or of that name or index."""
        served = self.serve_path(path)
        source = self.find_dataset(served)
        if source is None:
            raise served.make_directory_error()
        link, images = served.client.connection.link, source.images or source.choices
        if image is None and (source.plate or len(images) <= 1):
            return link.with_array_id(get_default_id(source))
        ids_by_name = {str(index): entry.array_id for index, entry in enumerate(images)}
        entries = [*source.virtual_images, *images]
        ids_by_field = {get_field(entry.array_id): entry.array_id for entry in entries}
        ids_by_name |= ids_by_field if isinstance(image, str) else {}
        if str(image) not in ids_by_name:
            listed = [
                *map(repr, list(ids_by_field)[:_MAX_LISTED_IMAGES]),
                *["…"] * (len(entries) > _MAX_LISTED_IMAGES),
            ]
            raise InvalidRequestError(
                f"image must be the name or the index of one of the {len(images)} images of "
                f"{served.name} ({', '.join(listed)}); got {image!r}."
            )
        return link.with_array_id(ids_by_name[str(image)])

    def locate_source(self, source_id: str) -> str:
        """Return the path or URL at which a source was last served, or "" if it is unknown."""
        replies = self.get_client().connection.stream_action("locate_source", source_id.encode())
        return os.fsdecode(b"".join(replies))

    def renew_link(self, link: Link) -> Link:
        """Return `link` at the current port, if a bundled server that has exited made it."""
        if (
            link.tls
            or not is_loopback(link.host)
            or self.owns_link(link)
            or not _get_port_marker(link.port).exists()
            or find_server_record(link.host, link.port)
        ):
            return link
        if location := self.locate_source(get_source_id(link.array_id)):
            self.serve_path(location)
        current = self.get_client().connection.link
        return replace(link, host=current.host, port=current.port)

    def _start_process(self, port: int) -> Link:
        link = super()._start_process(port)
        with suppress(OSError):  # Without the marker, its links work until it exits.
            _get_port_marker(link.port).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            _get_port_marker(link.port).touch()
        return link


def get_default_id(source: SourceEntry) -> str:
    """Return the id of the first choice. That of a cloud placeholder asks before a download."""
    return next((entry.array_id for entry in source.choices), source.source_id)


@cache
def get_local_server() -> LocalServer:
    """Return the process-wide server, which starts on first use."""
    return LocalServer(get_default_context())


def _get_port_marker(port: int) -> Path:
    return get_data_directory() / "bundled-ports" / str(port)
