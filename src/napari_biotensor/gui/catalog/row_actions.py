"""The actions for the selected catalog rows."""

from collections.abc import Sequence
from functools import partial

from qtpy.QtWidgets import QApplication, QMenu

from napari_biotensor.client.api import Client
from napari_biotensor.client.catalog.directories import list_directory_sources
from napari_biotensor.client.catalog.queries import SourceEntry
from napari_biotensor.gui.catalog.rows import CatalogRow
from napari_biotensor.gui.controllers import annotations
from napari_biotensor.gui.controllers.link_opening import download_source
from napari_biotensor.gui.controllers.viewer import ViewerController
from napari_biotensor.gui.dialogs.series import SeriesDialog
from napari_biotensor.gui.tasks.task import Callback, Task
from napari_biotensor.layers.loading.open_tensor import AS_LABELS, AS_RGB, WITH_LABELS
from napari_biotensor.local_server import LocalServer
from napari_biotensor.protocol.array_ids import get_source_id, is_attachment_id
from napari_biotensor.protocol.links import Link
from napari_biotensor.protocol.locations import get_public_location


class RowActions:
    """The context menu actions for one selection of rows."""

    def __init__(
        self, controller: ViewerController, client: Client, rows: Sequence[CatalogRow]
    ) -> None:
        self._controller = controller
        self._client = client
        self._rows = rows
        self._tensor_rows = [row for row in rows if row.is_tensor]
        self._local_server = controller.services.local_server
        self._server_link = client.connection.link

    def open_rows(self, **options: str) -> None:
        """Open the tensors with the link `options`, load annotation sets, and resolve sources."""
        batch_key = object()
        for row in self._rows:
            if row.is_tensor:
                link = self._server_link.with_array_id(row.id, **options)
                self._controller.opener.open_link(link, self._client, row.name, batch_key=batch_key)
            elif row.plate_id:
                link = self._server_link.with_array_id(row.plate_id)
                self._controller.opener.open_link(link, self._client, row.name, batch_key=batch_key)
            elif row.row_type == "rois":
                annotations.load_annotations(self._controller, self._client, row.id, row.name)
            elif row.row_type == "unresolved":
                self._resolve_source(row)

    def populate_menu(self, menu: QMenu) -> None:
        """Add all actions to `menu`, and disable those that do not apply to the rows."""
        tensor_rows = self._tensor_rows
        has_tensors = bool(tensor_rows)
        has_labels = any(row.has_labels for row in tensor_rows)
        can_open_as_rgb = has_tensors and all(row.can_open_as_rgb for row in tensor_rows)
        rows = self._rows
        is_local = bool(rows) and self._local_server.owns_link(self._server_link)
        is_remote = has_tensors and not is_local
        can_group = len(tensor_rows) == len(rows) or [row.row_type for row in rows] == ["directory"]
        is_upload = len(tensor_rows) == 1 and is_attachment_id(tensor_rows[0].id)
        entries: list[tuple[str, Callback, bool]] = [
            ("Open", self.open_rows, any(row.can_open for row in self._rows)),
            ("Open with labels", partial(self.open_rows, open=WITH_LABELS), has_labels),
            ("Open as labels", partial(self.open_rows, open=AS_LABELS), has_tensors),
            ("Open as RGB", partial(self.open_rows, open=AS_RGB), can_open_as_rgb),
            ("Open as series…", self._open_series_dialog, is_local and can_group),
            ("Forget series", self._forget_series, is_local and all(r.series_url for r in rows)),
            ("Copy link", self._copy_links, has_tensors),
            ("Copy Python", self._copy_python_snippet, len(tensor_rows) == 1),
            ("Keep offline…", self._create_offline_copies, is_remote),
            ("Delete upload…", self._delete_upload, is_upload),
        ]
        for text, callback, is_enabled in entries:
            menu.addAction(text, callback).setEnabled(is_enabled)

    def _resolve_source(self, row: CatalogRow) -> None:
        def fetch_source(task: Task) -> SourceEntry:
            if row.needs_download:
                return download_source(self._client, row.id, row.name, task)
            return self._client.resolve(row.id)

        def on_success(source: SourceEntry) -> None:
            self._controller.catalog_modified.emit()
            if len(source.images) == 1:
                link = self._server_link.with_array_id(source.images[0].array_id)
                self._controller.opener.open_link(link, self._client, row.name)

        key = self._server_link.with_array_id(row.id)
        self._controller.notifications.start_task(
            f"Reading {row.name}", fetch_source, on_success, key=key
        )

    def _open_series_dialog(self) -> None:
        rows, connection, server = self._rows, self._client.connection, self._local_server

        def list_paths() -> list[str]:
            ids = [get_source_id(row.id) for row in rows]
            if rows[0].row_type == "directory":
                matches = list_directory_sources(connection, rows[0].id, 0, 1)
                ids = [match.source.source_id for match in matches]
            return list(map(server.locate_source, dict.fromkeys(ids)))

        SeriesDialog(self._controller, list_paths).open()

    def _forget_series(self) -> None:
        """Stop listing the series. Their files and their stored work stay."""
        urls, controller = [row.series_url for row in self._rows], self._controller
        controller.notifications.start_task(
            "Forgetting the series",
            lambda _: list(map(self._client.remove_source, urls)),
            lambda _: controller.catalog_modified.emit(),
        )

    def _copy_links(self) -> None:
        links = [str(self._server_link.with_array_id(row.id)) for row in self._tensor_rows]
        QApplication.clipboard().setText("\n".join(links))

    def _copy_python_snippet(self) -> None:
        link = self._server_link.with_array_id(self._tensor_rows[0].id)
        QApplication.clipboard().setText(build_python_snippet(link, self._local_server))

    def _create_offline_copies(self) -> None:
        for row in self._tensor_rows:
            link = self._server_link.with_array_id(row.id)
            self._controller.offline_copies.start_copy(link, row.name, self._client)

    def _delete_upload(self) -> None:
        (row,) = self._tensor_rows

        def confirm_and_discard(task: Task) -> None:
            task.ask_user(
                f"Delete {row.name} from the server, for everyone? This cannot be undone.", "Delete"
            )
            self._client.discard(row.id, "Deleted in napari.")

        controller = self._controller
        controller.notifications.start_task(
            f"Deleting {row.name}",
            confirm_and_discard,
            lambda _: controller.catalog_modified.emit(),
        )


def build_python_snippet(link: Link, local_server: LocalServer) -> str:
    """Return Python code that opens the tensor `link`.

    The bundled server's address changes with every start, so the code starts a new server.
    """
    if local_server.owns_link(link):
        location = local_server.locate_source(get_source_id(link.array_id))
        argument = repr(get_public_location(location)) if location else ""
        connect_code = f"server = bt.serve({argument})\nclient = bt.connect(server.url)"
    else:
        connect_code = f"client = bt.connect({link.server_url!r})  # token=..., if it needs one"
    return (
        f"import napari_biotensor as bt\n\n{connect_code}\n"
        f"info = client.describe({link.array_id!r})\n"
        "levels = client.pyramid(info.array_id)  # dask arrays, finest first\n"
    )
