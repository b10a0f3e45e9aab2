"""The strip at the top of the canvas that shows that the view is not final."""

from qtpy.QtCore import QEvent, QObject, QRect, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

_BAR_HEIGHT = 3
_TEXT_MARGIN = 5
# The bar is visible before the first tile has arrived.
_MIN_FRACTION = 0.04
_BAR_COLOR = QColor("#2f9bff")
_TRACK_COLOR = QColor("#1b3a57")
_ERROR_COLOR = QColor("#8f2323")


class LoadingIndicator(QWidget):
    """A progress bar or, after a failure, a line of text. It is not part of the canvas's image."""

    def __init__(self, canvas: QWidget) -> None:
        super().__init__(canvas)
        self.error_text = ""
        self._fraction = 0.0
        self._canvas = canvas
        # Under a widget that is not opaque, Qt would draw the canvas again.
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        self.setAccessibleName("The view is still loading")
        canvas.installEventFilter(self)
        self.hide()

    def show_progress(self, fraction: float, error_text: str) -> None:
        if self.isHidden() or (fraction, error_text) != (self._fraction, self.error_text):
            self._fraction, self.error_text = fraction, error_text
            self._fit_canvas()
            self.show()
            self.update()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self._fit_canvas()
        return False

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), _ERROR_COLOR if self.error_text else _TRACK_COLOR)
            if self.error_text:
                painter.setPen(Qt.GlobalColor.white)
                painter.drawText(self._get_text_rect(), Qt.TextFlag.TextWordWrap, self.error_text)
            else:
                width = round(self.width() * max(self._fraction, _MIN_FRACTION))
                painter.fillRect(0, 0, width, _BAR_HEIGHT, _BAR_COLOR)

    def _get_text_rect(self) -> QRect:
        bounds = QRect(_TEXT_MARGIN, _TEXT_MARGIN, self._canvas.width() - 2 * _TEXT_MARGIN, 0)
        return self.fontMetrics().boundingRect(bounds, Qt.TextFlag.TextWordWrap, self.error_text)

    def _fit_canvas(self) -> None:
        height = self._get_text_rect().bottom() + _TEXT_MARGIN if self.error_text else _BAR_HEIGHT
        self.setGeometry(0, 0, self._canvas.width(), height)
