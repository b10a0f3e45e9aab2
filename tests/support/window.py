"""A driver that operates a real napari window through mouse and keyboard events."""

import numpy as np
from napari._qt.utils import QImg2array
from qtpy.QtCore import QMetaObject, QMimeData, QPoint, QPointF, Qt, QTimer, QUrl
from qtpy.QtGui import QDragEnterEvent, QDropEvent
from qtpy.QtWidgets import QApplication, QFileDialog, QLineEdit

from napari_biotensor.gui.controllers.viewer import get_viewer_controller
from napari_biotensor.gui.dialogs.base import FormDialog
from napari_biotensor.gui.napari_compat import get_main_window

_LEFT_BUTTON = Qt.MouseButton.LeftButton
_NO_MODIFIER = Qt.KeyboardModifier.NoModifier
_WAIT_TIMEOUT_MS = 30_000


def drop_on_widget(widget, *, urls=(), text=None, mime_data=None):
    """Drop `mime_data`, `text` or `urls` on `widget`, and return whether it accepted the drag."""
    if mime_data is None:
        mime_data = QMimeData()
        if text:
            mime_data.setText(text)
        else:
            mime_data.setUrls([QUrl(url) for url in urls])
    event_arguments = (Qt.DropAction.CopyAction, mime_data, _LEFT_BUTTON, _NO_MODIFIER)
    enter_event = QDragEnterEvent(QPoint(9, 9), *event_arguments)
    QApplication.sendEvent(widget, enter_event)
    if enter_event.isAccepted():
        QApplication.sendEvent(widget, QDropEvent(QPointF(9, 9), *event_arguments))
    return enter_event.isAccepted()


def get_displayed_pixels(layer):
    """Return the slice that napari holds for `layer`, placeholders included."""
    return layer._slice.image.raw


def call_from_napari(function, *arguments):
    """Call `function` from a module of napari's interface, as its status bar or a button does."""
    scope = {"__name__": "napari.components", "function": function, "arguments": arguments}
    return eval("function(*arguments)", scope)


class WindowDriver:
    """Operates one viewer and its dock."""

    def __init__(self, viewer, qtbot):
        self.viewer = viewer
        self.qtbot = qtbot
        self.canvas = viewer.window._qt_viewer
        self._dock = None

    @property
    def dock(self):
        """The dock widget, which is opened on first use."""
        if self._dock is None:
            self._dock = get_viewer_controller(self.viewer).show_browser()
        return self._dock

    @property
    def tree(self):
        return self.dock.catalog.current_view

    @property
    def dialog(self):
        """The only visible `FormDialog`."""
        dialogs = get_main_window(self.viewer).findChildren(FormDialog)
        (visible_dialog,) = [dialog for dialog in dialogs if dialog.isVisible()]
        return visible_dialog

    @property
    def indicator(self):
        return get_viewer_controller(self.viewer).drawing.indicator

    def wait_until_loaded(self):
        """Process events until the canvas has drawn the final pixels of the current view."""
        self.grab_frame()
        self.wait_until(
            lambda: all(layer.loaded for layer in self.viewer.layers) and self.indicator.isHidden()
        )

    def wait_until(self, condition):
        """Process events until `condition()` is truthy, and return that value."""
        value = None

        def check_condition():
            nonlocal value
            value = condition()
            return bool(value)

        self.qtbot.waitUntil(check_condition, timeout=_WAIT_TIMEOUT_MS)
        return value

    def wait_for_layers(self, count):
        """Wait until there are `count` layers, at least one of them visible, and return them."""
        layers = self.viewer.layers
        self.wait_until(lambda: len(layers) == count and any(layer.visible for layer in layers))
        return list(layers)

    def type_text(self, field, text, *, press_enter=True):
        """Replace the content of `field` with `text`."""
        field.selectAll()
        if text and text.isascii():
            self.qtbot.keyClicks(field, text)
        else:
            field.setText(text)
        if press_enter:
            self.qtbot.keyClick(field, Qt.Key.Key_Return)

    def enter_address(self, address):
        self.type_text(self.dock.address_bar, str(address))

    def get_row_names(self):
        """Return the names of the rows in the tree's viewport."""
        return [index.data() for index in self.tree.get_visible_indexes()]

    def wait_for_row(self, name):
        """Wait until the row `name` is in the viewport, and return its model index."""
        return self.wait_until(
            lambda: [index for index in self.tree.get_visible_indexes() if index.data() == name]
        )[0]

    def get_row(self, name):
        """Return the `CatalogRow` of the row `name`, once it is in the viewport."""
        index = self.wait_for_row(name)
        return self.tree.row_model.get_row(index)

    def click_row(self, name, modifier=_NO_MODIFIER, *, double_click=False):
        position = self.tree.visualRect(self.wait_for_row(name)).center()
        self.qtbot.mouseClick(self.tree.viewport(), _LEFT_BUTTON, modifier, position)
        if double_click:
            self.qtbot.mouseDClick(self.tree.viewport(), _LEFT_BUTTON, modifier, position)

    def press_key(self, key_name):
        """Send the key `Qt.Key.Key_<key_name>` to the tree."""
        self.qtbot.keyClick(self.tree, getattr(Qt.Key, f"Key_{key_name}"))

    def expand_row(self, name):
        self.click_row(name)
        self.press_key("Right")

    def click_button(self, button):
        self.qtbot.mouseClick(button, _LEFT_BUTTON)

    def choose_action(self, menu, text):
        """Open `menu`, and click its action `text`, which must be enabled."""
        menu.popup(QPoint(20, 20))
        (action,) = [action for action in menu.actions() if action.text() == text]
        assert action.isEnabled()
        position = menu.actionGeometry(action).center()
        self.qtbot.mouseClick(menu, _LEFT_BUTTON, _NO_MODIFIER, position)

    def trigger_menu(self, *texts):
        """Trigger the entry of napari's menu bar whose submenus and action start with `texts`."""
        menu = get_main_window(self.viewer).menuBar()
        for text in texts:
            action = next(a for a in menu.actions() if a.text().replace("&", "").startswith(text))
            if menu := action.menu():
                menu.aboutToShow.emit()
        assert action.isEnabled()
        action.trigger()

    def answer_file_dialog(self, path, name_filter=""):
        """Make the next file dialog select `path`, and the filter that contains `name_filter`."""

        def fill_dialog():
            dialog = QApplication.activeModalWidget()
            if not isinstance(dialog, QFileDialog):
                QTimer.singleShot(10, fill_dialog)
                return
            if name_filter:
                dialog.selectNameFilter(next(f for f in dialog.nameFilters() if name_filter in f))
            dialog.findChild(QLineEdit, "fileNameEdit").setText(str(path))
            QMetaObject.invokeMethod(dialog, "accept")

        QTimer.singleShot(0, fill_dialog)

    def drag_on_canvas(self, *world_points):
        """Drag the mouse through the world coordinates (y, x) of `world_points`."""
        widget, camera = self.canvas.canvas.native, self.viewer.scene.camera
        offsets = np.subtract(world_points, camera.center[-2:]) * camera.zoom
        points = [
            QPoint(round(x + widget.width() / 2), round(y + widget.height() / 2))
            for y, x in offsets
        ]
        self.qtbot.mousePress(widget, _LEFT_BUTTON, _NO_MODIFIER, points[0])
        for point in points[1:]:
            self.qtbot.wait(30)  # napari throttles mouse moves.
            self.qtbot.mouseMove(widget, point)
        self.qtbot.wait(30)
        self.qtbot.mouseRelease(widget, _LEFT_BUTTON, _NO_MODIFIER, points[-1])

    def get_notification_texts(self):
        return [frame.label.text() for frame in self.dock.notification_panel.frames.values()]

    def wait_for_notification(self, substring):
        """Wait for a notification whose text contains `substring`, and return its frame."""
        frames = self.dock.notification_panel.frames
        return self.wait_until(
            lambda: [frame for frame in frames.values() if substring in frame.label.text()]
        )[0]

    def answer_notification(self, substring, button_label):
        """Wait for a notification whose text contains `substring`, and click a button of it."""
        self.click_button(self.wait_for_notification(substring).buttons[button_label])

    def get_badges(self, name):
        """Return the badges of the row `name`, by icon name."""
        row = self.get_row(name)
        return {badge.icon_name: badge for badge in self.tree.itemDelegate().get_badges(row)}

    def get_details_text(self):
        return self.dock.catalog.details_panel.toPlainText()

    def take_screenshot(self):
        """Return the RGB pixels of the canvas, once all visible layers are loaded."""
        self.wait_until(lambda: all(layer.loaded for layer in self.viewer.layers if layer.visible))
        return self.viewer.screenshot(canvas_only=True, flash=False)[..., :3]

    def grab_frame(self):
        """Return the RGB pixels that the canvas draws now, placeholders included."""
        return QImg2array(self.canvas.canvas.native.grabFramebuffer())[..., :3]

    def get_color_at(self, y, x, frame=None):
        """Return the RGB color in `frame` or a screenshot, at the world coordinates `y` and `x`."""
        screenshot = self.take_screenshot() if frame is None else frame
        camera = self.viewer.scene.camera
        offset = np.subtract((y, x), camera.center[-2:]) * camera.zoom
        pixel_index = (offset + np.divide(screenshot.shape[:2], 2)).astype(int)
        return screenshot[tuple(pixel_index)].tolist()
