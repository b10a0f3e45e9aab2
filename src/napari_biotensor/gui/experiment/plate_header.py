"""The names of a plate's rows or columns, along an edge of the canvas."""

from itertools import pairwise

from qtpy.QtCore import QEvent, QObject, QRectF, Qt
from qtpy.QtGui import QColor, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_biotensor.layers.viewer.members import MemberView

_THICKNESS = 20
_BACKGROUND_COLOR = QColor("#1c1f24")


class PlateHeader(QWidget):
    """The row names if `axis` is 0, or else the column names. It is not in the canvas's image."""

    def __init__(self, canvas: QWidget, axis: int) -> None:
        super().__init__(canvas)
        self._canvas = canvas
        self._axis = axis
        self._view: MemberView | None = None
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setAttribute(Qt.WidgetAttribute.WA_TransparentForMouseEvents)
        canvas.installEventFilter(self)
        self.hide()

    def set_view(self, view: MemberView | None) -> None:
        self._view = view
        self._fit_canvas()
        self.setVisible(view is not None)
        self.lower()  # The loading indicator stays on top.
        self.update()

    def list_labels(self) -> list[tuple[str, float]]:
        """Return each visible name, and its position: the middle of its visible part."""
        if self._view is None:
            return []
        layout, length = self._view.layout, (self.height(), self.width())[self._axis]
        names = (layout.row_names, layout.column_names)[self._axis]
        edges = self._view.get_canvas_edges(self._axis)
        stride = 1 + int(_THICKNESS // max(abs(edges[1] - edges[0]), 1e-9))
        spans = list(zip(names, pairwise(edges.clip(_THICKNESS, length).tolist()), strict=True))
        return [(name, (a + b) / 2) for name, (a, b) in spans[::stride] if a != b]

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self._fit_canvas()
        return False

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), _BACKGROUND_COLOR)
            painter.setPen(Qt.GlobalColor.white)
            for name, position in self.list_labels():
                rect = QRectF(self.rect())
                if self._axis:
                    rect.moveLeft(position - rect.width() / 2)
                else:
                    rect.moveTop(position - rect.height() / 2)
                painter.drawText(rect, Qt.AlignmentFlag.AlignCenter, name)

    def _fit_canvas(self) -> None:
        if self._axis:
            self.setGeometry(0, 0, self._canvas.width(), _THICKNESS)
        else:
            self.setGeometry(0, 0, _THICKNESS, self._canvas.height())
