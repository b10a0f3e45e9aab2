"""The widgets that display notifications in the dock: progress, questions and errors."""

from collections.abc import Hashable
from functools import partial

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QCheckBox,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QProgressBar,
    QPushButton,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from napari_biotensor.gui.tasks.notifications import NotificationCenter
from napari_biotensor.gui.tasks.task import Notification

_MAX_VISIBLE_NOTIFICATIONS = 4
_PROGRESS_BAR_STEPS = 1000


def create_plain_label(text: str = "") -> QLabel:
    """Return a label that never interprets its text as HTML, and never widens the dock."""
    label = QLabel(text, wordWrap=True, textFormat=Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    policy = QSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
    policy.setHeightForWidth(True)
    label.setSizePolicy(policy)
    return label


class NotificationFrame(QFrame):
    """Displays one notification, with its input fields and buttons."""

    def __init__(self, notification: Notification) -> None:
        super().__init__()
        self.notification = notification
        self.label = create_plain_label()
        # The style sheet selects frames by this name.
        self.setObjectName(f"notification_{notification.severity}")
        self.input_field = QLineEdit(
            notification.input_text, placeholderText=notification.input_label
        )
        if notification.is_input_secret:
            self.input_field.setEchoMode(QLineEdit.EchoMode.Password)
        self.checkbox = QCheckBox(notification.checkbox_label)
        self.progress_bar = QProgressBar(textVisible=False)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(8, 5, 5, 5)
        layout.setSpacing(4)
        layout.addWidget(self.label)
        if notification.input_label:
            layout.addWidget(self.input_field)
        if notification.checkbox_label:
            layout.addWidget(self.checkbox)
        button_layout = QHBoxLayout()
        layout.addLayout(button_layout)
        is_busy = notification.severity == "busy"
        button_layout.addWidget(self.progress_bar if is_busy else QLabel(), 1)
        self.buttons = {name: QPushButton(name, autoDefault=True) for name in notification.buttons}
        for name, button in self.buttons.items():
            button.clicked.connect(partial(self._on_button_clicked, name))
            button_layout.addWidget(button)
        default_name = next(iter(notification.buttons))
        self.input_field.returnPressed.connect(partial(self._on_button_clicked, default_name))
        self.show_notification(notification)

    def can_display(self, notification: Notification) -> bool:
        """Return whether this frame can be reused for `notification`.

        Progress updates reuse the frame, so that its Cancel button is not replaced during a click.
        """
        is_progress_update = notification.severity == self.notification.severity == "busy"
        return notification is self.notification or is_progress_update

    def show_notification(self, notification: Notification) -> None:
        """Update the text and the progress bar."""
        self.notification = notification
        self.label.setText(notification.text)
        self.progress_bar.setMaximum(0 if notification.fraction is None else _PROGRESS_BAR_STEPS)
        self.progress_bar.setValue(round((notification.fraction or 0) * _PROGRESS_BAR_STEPS))

    def _on_button_clicked(self, name: str, *_: object) -> None:
        self.notification.input_text = self.input_field.text()
        self.notification.is_checked = self.checkbox.isChecked()
        self.notification.buttons[name]()


class NotificationPanel(QWidget):
    """Displays the first few notifications, with priority for questions, and counts the rest."""

    def __init__(self, notification_center: NotificationCenter, parent: QWidget) -> None:
        super().__init__(parent)
        self.frames: dict[Hashable, NotificationFrame] = {}
        self._notification_center = notification_center
        self._overflow_label = create_plain_label()
        self._layout = QVBoxLayout(self)
        self._layout.setContentsMargins(0, 0, 0, 0)
        self._layout.setSpacing(4)
        self._layout.addWidget(self._overflow_label)
        notification_center.changed.connect(self._update_frames)
        self._update_frames()

    def _update_frames(self) -> None:
        notifications = self._notification_center.notifications
        keys = sorted(notifications, key=lambda key: notifications[key].severity != "question")
        visible_keys = keys[:_MAX_VISIBLE_NOTIFICATIONS]
        for key, frame in list(self.frames.items()):
            if key not in visible_keys or not frame.can_display(notifications[key]):
                del self.frames[key]
                frame.hide()
                frame.deleteLater()
        for key in visible_keys:
            if key not in self.frames:
                self.frames[key] = frame = NotificationFrame(notifications[key])
                self._layout.insertWidget(self._layout.count() - 1, frame)
                if notifications[key].input_label:
                    frame.input_field.setFocus()
            self.frames[key].show_notification(notifications[key])
        hidden_count = len(notifications) - len(visible_keys)
        self._overflow_label.setText(f"and {hidden_count} more")
        self._overflow_label.setVisible(hidden_count > 0)
        self.setVisible(bool(notifications))
