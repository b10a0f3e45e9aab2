"""The dialog of "Share folder…"."""

from qtpy.QtWidgets import QCheckBox

from napari_biotensor.gui.controllers.viewer import ViewerController
from napari_biotensor.gui.dialogs.base import FormDialog
from napari_biotensor.gui.widgets.notification_panel import create_plain_label


class ShareDialog(FormDialog):
    """Asks what colleagues may see and do, and starts sharing `directory`."""

    def __init__(self, controller: ViewerController, directory: str) -> None:
        super().__init__(controller, "Share folder")
        self._directory = directory
        self.work_checkbox = QCheckBox("Include a copy of my labels and annotations")
        self.uploads_checkbox = QCheckBox("Accept uploads from colleagues")
        for widget in (create_plain_label(directory), self.work_checkbox, self.uploads_checkbox):
            self.form_layout.addRow(widget)
        self.message_label.setText(
            "Anyone on your network who has the token can see every image in this folder and its "
            "subfolders, and any work that was shared on them before. Sharing ends when you stop "
            "it or close napari."
        )
        self.add_buttons({"Share": self._start_sharing})

    def _start_sharing(self) -> None:
        self.controller.sharing.start_sharing(
            self._directory,
            include_work=self.work_checkbox.isChecked(),
            accept_uploads=self.uploads_checkbox.isChecked(),
        )
