"""Selecting the server that the dock shows, and polling its health."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from qtpy.QtCore import QObject, QTimer, Signal

from napari_biotensor.client.api import Client
from napari_biotensor.client.catalog.queries import SourceEntry
from napari_biotensor.client.transport.connection import UNREACHABLE
from napari_biotensor.errors import LinkError, ServerUnavailableError
from napari_biotensor.gui.controllers import recent_locations
from napari_biotensor.gui.controllers.authentication import Authenticator
from napari_biotensor.gui.controllers.link_opening import find_dataset
from napari_biotensor.gui.controllers.local_server import serve_offline_copies, serve_sample
from napari_biotensor.gui.controllers.viewer import ViewerController
from napari_biotensor.gui.tasks.task import Notification, Task, format_error
from napari_biotensor.gui.tasks.task_runner import TaskRunner
from napari_biotensor.layers.loading.open_tensor import WITH_LABELS, OpenTensor
from napari_biotensor.local_server import ServedLocation, get_default_id
from napari_biotensor.protocol import extensions
from napari_biotensor.protocol.links import Link, is_link, parse_link
from napari_biotensor.protocol.locations import (
    get_location_name,
    get_public_location,
    is_file_location,
    normalize_location,
)
from napari_biotensor.transfer.samples.datasets import (
    CELLS_SAMPLE,
    SAMPLES_DIRECTORY_NAME,
    ensure_samples,
)

_HEALTH_POLL_INTERVAL_MS = 1000
# For servers without the LIVE_CATALOG extension, which do not report catalog changes.
_FALLBACK_REFRESH_INTERVAL_SECONDS = 15
# A change in any of these `health` fields means that the catalog has changed.
_CATALOG_VERSION_FIELDS = ("catalog_generation", "annotation_generation", "source_count")


class ConnectionController(QObject):
    """Holds the client of the browsed server, and reports changes to its catalog."""

    # Emitted with the text for the address bar.
    location_changed = Signal(str)
    catalog_changed = Signal()
    # Emitted with the name of a directory that was added to the bundled server.
    directory_added = Signal(str)

    def __init__(self, controller: ViewerController, runner: TaskRunner, parent: QObject) -> None:
        super().__init__(parent)
        self.client: Client | None = None
        self._controller = controller
        self._notifications = controller.notifications
        self._runner = runner
        self._local_server = controller.services.local_server
        self._authenticator = controller.services.authenticator
        self._catalog_version: object = None
        self._unreachable_key = (self, "unreachable")
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._poll_health)
        self._timer.start(_HEALTH_POLL_INTERVAL_MS)
        controller.catalog_modified.connect(self.catalog_changed)

    def open_address(self, text: str, *, browse_server: bool = True) -> None:
        """Open a link, a `host:port` or a path.

        With `browse_server`, a link to a tensor also switches the dock to that tensor's server.
        """
        text = text.strip()
        if text == recent_locations.THIS_COMPUTER:
            self._notifications.start_task(
                "Starting the server",
                lambda _: serve_offline_copies(self._local_server),
                self._set_client,
                key=self,
            )
        elif is_file_location(text):
            self.serve_paths([text])
        elif text:
            self._open_link(text, browse_server)

    def restore_location(self) -> None:
        """Browse the last location, unless another is being opened, or it needs a prompt."""
        location = recent_locations.get_last_location()

        def connect_to_location() -> Client:
            if is_file_location(location):
                return self._local_server.serve_path(location).client
            return _connect_to_link(self._authenticator, parse_link(location), None)

        def on_success(client: Client) -> None:
            if self.client is None and self not in self._notifications.notifications:
                self._set_client(client, location)
                self.directory_added.emit(get_location_name(location))

        # On failure, the welcome page stays, and offers the location.
        if location and not self.client and not self._notifications.notifications:
            self._runner.run_request("restore", connect_to_location, on_success, format_error)

    def serve_paths(self, paths: Sequence[str], *, location: str = "") -> None:
        """Add `paths` to the bundled server and browse it. Open each path that is one image.

        The address bar then shows the path, or `location`.
        """

        def add_paths(task: Task) -> list[tuple[ServedLocation, SourceEntry | None]]:
            serve_offline_copies(self._local_server)
            return [find_dataset(self._local_server, path, task) for path in paths]

        def on_success(results: list[tuple[ServedLocation, SourceEntry | None]]) -> None:
            batch_key = object()
            for served, source in results:
                self._set_client(served.client, location or get_public_location(served.location))
                self.directory_added.emit(served.name)
                if source and len(source.choices) <= 1:
                    link = served.client.connection.link.with_array_id(get_default_id(source))
                    opener = self._controller.opener
                    opener.open_link(link, served.client, served.name, batch_key=batch_key)

        title = f"Reading {get_location_name(normalize_location(paths[0]))}"
        self._notifications.start_task(title, add_paths, on_success, key=self)

    def show_samples(self, *, open_first: bool = False) -> None:
        """Browse the sample data. With `open_first`, also open the cells sample."""

        def serve_first_sample(task: Task) -> tuple[Client, str]:
            return serve_sample(self._local_server, CELLS_SAMPLE)

        def on_success(result: tuple[Client, str]) -> None:
            client, array_id = result
            self._set_client(client)
            self.directory_added.emit(SAMPLES_DIRECTORY_NAME)
            if open_first:
                link = client.connection.link.with_array_id(array_id, open=WITH_LABELS)
                self._controller.opener.open_link(link, client, "Cells")
            # Generating the other samples takes several seconds on first use.
            self._notifications.start_task(
                "Making more samples",
                lambda _: self._local_server.serve_path(ensure_samples()),
                lambda _: None,
            )

        self._notifications.start_task(
            "Making the samples", serve_first_sample, on_success, key=self
        )

    def forget_server(self) -> None:
        """Disconnect from a remote server, and delete its credentials and its recent location."""
        if self.client and not self._local_server.owns_link(link := self.client.connection.link):
            recent_locations.remove_recent_location(link.server_url)
            recent_locations.remove_recent_images(link.server_url)
            self._runner.run_request(
                "forget",
                partial(self._authenticator.forget_server, link),
                lambda _: None,
                format_error,
            )
            self.disconnect_server()
            self.location_changed.emit("")

    def disconnect_server(self) -> None:
        """Stop connecting and polling, and clear `client`."""
        self._notifications.stop_task(self)
        self._notifications.set_notification(self._unreachable_key, None)
        self._runner.discard_request(self)
        self.client = self._controller.browsed_client = None

    def report_unreachable(self, error: Exception) -> None:
        """Show `error` until the next successful poll, which then emits `catalog_changed`."""
        self._catalog_version = None
        if self._unreachable_key not in self._notifications.notifications:
            text = f"{format_error(error)} Reconnecting by itself…"
            self._notifications.set_notification(
                self._unreachable_key, Notification(text, "error", {"Retry": self._poll_health})
            )

    def _open_link(self, text: str, browse_server: bool) -> None:
        try:
            link = parse_link(text)
        except LinkError as error:
            self._notifications.stop_task(self)
            self._notifications.show_message(self, str(error), is_error=True)
            return
        self._notifications.set_notification(LinkError, None)
        if link.array_id:
            self._notifications.stop_task(self)
            self._notifications.set_notification(self, None)
            on_opened = self._browse_tensor_server if browse_server else None
            self._controller.opener.open_link(link, on_opened=on_opened)
        else:
            connect = _connect_to_link if is_link(text) else _connect_with_tls_fallback
            self._notifications.start_task(
                f"Connecting to {link.address}",
                partial(connect, self._authenticator, link),
                self._set_client,
                key=self,
            )

    def _browse_tensor_server(self, tensor: OpenTensor) -> None:
        is_browsed = self.client and self.client.url == tensor.client.url
        if not tensor.original_link and not is_browsed:
            self._set_client(tensor.client)

    def _set_client(self, client: Client, location: str = "") -> None:
        if not location:
            link = client.connection.link
            is_local = self._local_server.owns_link(link)
            location = recent_locations.THIS_COMPUTER if is_local else link.server_url
        if location != recent_locations.THIS_COMPUTER:
            recent_locations.add_recent_location(location)
        self.disconnect_server()
        self.client = self._controller.browsed_client = client
        self._catalog_version = None
        self.location_changed.emit(location)

    def _poll_health(self) -> None:
        if self.client and self not in self._runner:
            self._runner.run_request(
                self, self.client.health, self._on_health_received, self.report_unreachable
            )

    def _on_health_received(self, health: dict[str, Any]) -> None:
        version = [health.get(name) for name in _CATALOG_VERSION_FIELDS]
        if self.client and not self.client.connection.supports(extensions.LIVE_CATALOG):
            version.append(time.monotonic() // _FALLBACK_REFRESH_INTERVAL_SECONDS)
        self._notifications.set_notification(self._unreachable_key, None)
        if version != self._catalog_version:
            self._catalog_version = version
            self.catalog_changed.emit()


def _connect_to_link(authenticator: Authenticator, link: Link, task: Task | None) -> Client:
    return authenticator.connect_to_server(
        link, lambda client: client.connection.check_token(), task
    )[0]


def _connect_with_tls_fallback(authenticator: Authenticator, link: Link, task: Task) -> Client:
    """Connect without TLS, then with it, because a bare `host:port` has no scheme."""
    for candidate_link in (link, replace(link, tls=True)):
        try:
            return _connect_to_link(authenticator, candidate_link, task)
        except ServerUnavailableError as error:
            if error.reason != UNREACHABLE:
                raise
    raise ServerUnavailableError(
        f"No image server answers at {link.address}: check the address, and that it is running."
    )
