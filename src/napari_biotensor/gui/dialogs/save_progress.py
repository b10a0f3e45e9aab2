"""The progress of File > Save. It is modal, so that no layer is edited while it is written."""

import warnings
from collections.abc import Callable
from threading import Event

from qtpy.QtCore import QEventLoop, Qt, QTimer
from qtpy.QtWidgets import QMessageBox, QProgressDialog, QWidget

from napari_biotensor.client.arrays.region import ProgressCallback
from napari_biotensor.client.formatting import format_bytes
from napari_biotensor.gui.tasks.task import TaskCancelledError
from napari_biotensor.gui.widgets.notification_panel import create_plain_label
from napari_biotensor.system.thread_pool import run_in_background

_POLL_INTERVAL_MS = 20
_STEP_COUNT = 1000


def run_with_dialog(
    parent: QWidget, title: str, limitation: str, save_file: Callable[[ProgressCallback], None]
) -> bool:
    """Ask about `limitation`, and run `save_file` in a thread. Return False if it is cancelled."""
    try:
        if limitation:
            _confirm_limitation(parent, title, limitation)
        _wait_for_file(parent, title, save_file)
    except TaskCancelledError:
        # napari reports a writer that returns no path as a failure, and appends its warnings.
        warnings.warn("It was cancelled, and nothing was written.", stacklevel=1)
        return False
    return True


def _confirm_limitation(parent: QWidget, title: str, limitation: str) -> None:
    buttons = QMessageBox.StandardButton
    box = QMessageBox(
        QMessageBox.Icon.Question, title, limitation, buttons.Save | buttons.Cancel, parent
    )
    box.setTextFormat(Qt.TextFormat.PlainText)
    answer = box.exec()
    box.deleteLater()
    if answer != buttons.Save:
        raise TaskCancelledError


def _wait_for_file(
    parent: QWidget, title: str, save_file: Callable[[ProgressCallback], None]
) -> None:
    cancel_event, loop = Event(), QEventLoop()
    completed_bytes, total_bytes = 0, 0

    def record_progress(completed: int, total: int) -> None:
        nonlocal completed_bytes, total_bytes
        completed_bytes, total_bytes = completed, total
        if cancel_event.is_set():
            raise TaskCancelledError

    def update_dialog() -> None:
        if future.done():
            loop.quit()
        elif total_bytes and not cancel_event.is_set():
            dialog.setLabelText(
                f"{title}: {format_bytes(completed_bytes)} of {format_bytes(total_bytes)}"
            )
            dialog.setValue(_STEP_COUNT * completed_bytes // (total_bytes + 1))

    dialog = QProgressDialog(parent, maximum=_STEP_COUNT, minimumWidth=420, windowTitle=title)
    dialog.setLabel(create_plain_label(title))
    dialog.setWindowModality(Qt.WindowModality.ApplicationModal)
    dialog.canceled.connect(cancel_event.set)
    dialog.show()
    timer = QTimer(dialog, interval=_POLL_INTERVAL_MS)
    timer.timeout.connect(update_dialog)
    future = run_in_background(lambda: save_file(record_progress))
    timer.start()
    loop.exec()
    timer.stop()
    dialog.hide()
    dialog.deleteLater()
    future.result()
