"""The base class of the plugin's dialogs."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import TypeVar

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QDialog, QFormLayout, QHBoxLayout, QPushButton, QVBoxLayout

from napari_biotensor.errors import BiotensorError
from napari_biotensor.gui.controllers.viewer import ViewerController
from napari_biotensor.gui.napari_compat import get_main_window
from napari_biotensor.gui.tasks.task import Callback, format_error
from napari_biotensor.gui.tasks.task_runner import TaskRunner
from napari_biotensor.gui.widgets.notification_panel import create_plain_label

T = TypeVar("T")


class FormDialog(QDialog):
    """A form that stays open, and shows the error, if a button raises `BiotensorError`."""

    def __init__(self, controller: ViewerController, title: str) -> None:
        super().__init__(get_main_window(controller.viewer))
        self.controller = controller
        self.viewer = controller.viewer
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setMinimumWidth(420)
        self.form_layout = QFormLayout()
        self.message_label = create_plain_label()
        self.buttons: dict[str, QPushButton] = {}
        self._button_layout = QHBoxLayout()
        layout = QVBoxLayout(self)
        layout.addLayout(self.form_layout)
        layout.addWidget(self.message_label, 1)
        layout.addLayout(self._button_layout)
        self._button_layout.addStretch()
        self._runner = TaskRunner()
        self.destroyed.connect(self._runner.close)

    def run_request(
        self, key: Hashable, function: Callable[[], T], on_success: Callable[[T], object]
    ) -> None:
        """Call `function` in the background, and show its error as the dialog's message."""
        self._runner.run_request(key, function, on_success, self.show_error)

    def show_error(self, error: Exception) -> None:
        self.message_label.setText(format_error(error))

    def add_buttons(self, callbacks: dict[str, Callback], close_label: str = "Cancel") -> None:
        """Add a button for each label in `callbacks`, and one that only closes the dialog.

        The dialog closes after a callback, unless the callback returns False.
        """
        for label, callback in {**callbacks, close_label: lambda: None}.items():
            self.buttons[label] = button = QPushButton(label)
            button.clicked.connect(partial(self._on_button_clicked, callback))
            self._button_layout.addWidget(button)

    def _on_button_clicked(self, callback: Callback, *_: object) -> None:
        try:
            if callback() is not False:
                self.accept()
        except BiotensorError as error:
            self.show_error(error)
