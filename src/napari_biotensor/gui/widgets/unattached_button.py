"""The dock's button that appears while the browsed server has unattached work."""

from qtpy.QtWidgets import QPushButton

from napari_biotensor.client.formatting import format_count
from napari_biotensor.client.unattached import UnattachedWork
from napari_biotensor.gui.controllers.viewer import ViewerController
from napari_biotensor.gui.dialogs.unattached_work import UnattachedWorkDialog
from napari_biotensor.gui.tasks.task import format_error
from napari_biotensor.gui.tasks.task_runner import TaskRunner


class UnattachedWorkButton(QPushButton):
    """Shows the number of images whose work is unattached, and opens the dialog."""

    def __init__(self, controller: ViewerController, runner: TaskRunner) -> None:
        super().__init__(toolTip="Labels and annotations whose image is gone or was replaced")
        self._controller = controller
        self._runner = runner
        self.clicked.connect(self.open_dialog)
        self.hide()

    def refresh_count(self) -> None:
        client = self._controller.browsed_client
        if client is None:
            self.hide()
        else:
            self._runner.run_request(
                self, client.list_unattached_work, self._show_count, format_error
            )

    def open_dialog(self) -> None:
        if client := self._controller.browsed_client:
            UnattachedWorkDialog(self._controller, client).open()

    def _show_count(self, entries: list[UnattachedWork]) -> None:
        image_count = sum(work.status != "unknown" for work in entries)
        self.setText(f"Unattached work of {format_count(image_count, 'image')}…")
        self.setVisible(image_count > 0)
