"""The controller of one napari window. It exists whether or not the dock is open."""

from functools import partial
from typing import TYPE_CHECKING

from napari import Viewer
from qtpy.QtCore import QObject, QTimer, Signal

from napari_biotensor.client.api import Client
from napari_biotensor.client.formatting import format_omitted_members
from napari_biotensor.core.member_layout import OMITTED_MEMBERS
from napari_biotensor.gui.controllers import recent_locations
from napari_biotensor.gui.controllers.contrast_sampler import ContrastSampler
from napari_biotensor.gui.controllers.layer_monitor import LayerMonitor
from napari_biotensor.gui.controllers.layer_opener import LayerOpener
from napari_biotensor.gui.controllers.offline_copies import OfflineCopyController
from napari_biotensor.gui.controllers.progressive_drawing import (
    ProgressiveDrawing,
    supports_progressive_drawing,
)
from napari_biotensor.gui.controllers.services import PluginServices, get_default_services
from napari_biotensor.gui.controllers.sharing import ShareController
from napari_biotensor.gui.editing.editor import LabelEditor
from napari_biotensor.gui.editing.manager import LabelEditingManager
from napari_biotensor.gui.experiment.acquisition import AcquisitionFollower
from napari_biotensor.gui.experiment.member_tracker import MemberTracker
from napari_biotensor.gui.napari_compat import get_main_window
from napari_biotensor.gui.tasks.notifications import NotificationCenter
from napari_biotensor.gui.tasks.task_runner import TaskRunner
from napari_biotensor.layers.loading.layer_binding import LayerBinding, PixelLayer
from napari_biotensor.layers.napari_compat import unwrap_proxy
from napari_biotensor.layers.settings import PLUGIN_NAME
from napari_biotensor.layers.viewer.insertion import get_layer_manager, set_loaded_features
from napari_biotensor.protocol.links import parse_link

if TYPE_CHECKING:
    from napari_biotensor.gui.widgets.dock import Browser

# A task that finishes within this time does not open the dock.
_DOCK_DELAY_MS = 700


class ViewerController(QObject):
    """Owns the window's other controllers, and opens the dock when there is a notification."""

    # This process has written to a server, whose `health` may not report the change.
    catalog_modified = Signal()

    def __init__(self, viewer: Viewer, services: PluginServices) -> None:
        window = get_main_window(viewer)
        super().__init__(window)
        self.viewer = viewer
        self.services = services
        self.layer_manager = get_layer_manager(viewer)
        self.runner = TaskRunner()
        self.destroyed.connect(self.runner.close)
        self.notifications = notifications = NotificationCenter(self.runner, self)
        self.offline_copies = OfflineCopyController(
            services.authenticator, notifications, self.runner
        )
        self.opener = LayerOpener(viewer, services, notifications, self.offline_copies, self.runner)
        self.sharing = ShareController(notifications, self)
        # The client of the server that the dock shows.
        self.browsed_client: Client | None = None
        self.drawing: ProgressiveDrawing | None = None
        if supports_progressive_drawing(viewer):
            self.drawing = ProgressiveDrawing(viewer, self.runner, self)
        self._monitor = LayerMonitor(viewer, notifications, self.runner, self.drawing or (), self)
        self._monitor.reload_requested.connect(self.opener.reload_tensor)
        self.follower = AcquisitionFollower(viewer, self._monitor, notifications, self)
        self._contrast_sampler = ContrastSampler(viewer, notifications, self.runner, self)
        self.members = MemberTracker(viewer, self)
        self.label_editing = LabelEditingManager(
            viewer, notifications, self.runner, self.opener, self.catalog_modified.emit, self
        )
        self._last_link = ""
        self.layer_manager.watch_layers(self._on_layer_added)
        self._announced: set[object] = set()
        self._dock_timer = QTimer(self, singleShot=True, interval=_DOCK_DELAY_MS)
        self._dock_timer.timeout.connect(self._announce_notifications)
        notifications.changed.connect(self._on_notifications_changed)
        report_exit = partial(_report_server_exit, self.runner, notifications)
        services.local_server.exited.connect(report_exit)
        window.destroyed.connect(lambda: services.local_server.exited.disconnect(report_exit))
        window.destroyed.connect(partial(_release_journals, self.label_editing.editors))
        window.destroyed.connect(partial(_stop_tasks, self.runner, notifications))

    def show_browser(self) -> "Browser":
        """Open or raise the dock, and return its widget."""
        dock, widget = self.viewer.window.add_plugin_dock_widget(PLUGIN_NAME, "Browser")
        dock.show()
        dock.raise_()
        browser: Browser = widget
        return browser

    def _on_layer_added(self, layer: PixelLayer, binding: LayerBinding) -> None:
        tensor = binding.tensor
        if tensor.has_pending_features:
            self.notifications.start_task(
                f"Loading the features of {tensor.title}",
                lambda _: tensor.load_features(),
                partial(set_loaded_features, layer),
            )
        if not binding.channel:
            self.label_editing.offer_abandoned_edits(tensor)
        if tensor.link != self._last_link and not tensor.info.is_label_set:
            self._last_link = tensor.link
            recent_locations.add_recent_image(parse_link(tensor.link), tensor.title)
            if omitted := tensor.info.metadata.get(OMITTED_MEMBERS):
                text = format_omitted_members(tensor.title, omitted)
                self.notifications.show_message(tensor, text)

    def _on_notifications_changed(self) -> None:
        notifications = self.notifications.notifications.values()
        self._announced &= self._get_notification_ids()
        if any(notification.severity != "busy" for notification in notifications):
            self._announce_notifications()
        elif not notifications:
            self._dock_timer.stop()
        elif not self._dock_timer.isActive():
            self._dock_timer.start()

    def _announce_notifications(self) -> None:
        """Open the dock once for each notification, so that the user can close it again."""
        if new_ids := self._get_notification_ids() - self._announced:
            self._announced |= new_ids
            self.runner.post_to_gui(self.show_browser)

    def _get_notification_ids(self) -> set[object]:
        notifications = self.notifications.notifications
        return {(key, notification.severity) for key, notification in notifications.items()}


def get_viewer_controller(viewer: Viewer) -> ViewerController:
    """Return the viewer's controller, which is created on first use."""
    viewer = unwrap_proxy(viewer)
    controller: ViewerController | None = get_main_window(viewer).findChild(ViewerController)
    return controller or ViewerController(viewer, get_default_services())


def _report_server_exit(runner: TaskRunner, notifications: NotificationCenter, text: str) -> None:
    runner.post_to_gui(
        partial(notifications.show_message, _report_server_exit, text, is_error=True)
    )


def _release_journals(editors: list[LabelEditor]) -> None:
    for editor in editors:
        editor.paint.session.journal.close()


def _stop_tasks(runner: TaskRunner, notifications: NotificationCenter) -> None:
    runner.close()
    notifications.blockSignals(True)
    notifications.close()
