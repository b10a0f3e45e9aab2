"""The map of a plate's wells, which moves the camera."""

from qtpy.QtCore import QPointF, QRectF, QSize, Qt, Signal
from qtpy.QtGui import QColor, QKeyEvent, QMouseEvent, QPainter, QPaintEvent
from qtpy.QtWidgets import QWidget

from napari_biotensor.layers.viewer.members import MemberView, Well

_MAX_CELL_SIDE = 22
_MAX_HEIGHT = 240
# The room that a name needs.
_LABEL_SIDE = 15
_DIRECTION_BY_KEY: dict[int, tuple[int, int]] = {
    Qt.Key.Key_Left: (0, -1),
    Qt.Key.Key_Right: (0, 1),
    Qt.Key.Key_Up: (-1, 0),
    Qt.Key.Key_Down: (1, 0),
}


class WellGrid(QWidget):
    """A click shows a well. An arrow key shows the same part of the next well."""

    well_changed = Signal()

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.view: MemberView | None = None
        self.well: Well | None = None
        self.accent_color = QColor()
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setAccessibleName("Wells")
        self.setToolTip("Click a well, and step through the wells with the arrow keys")

    def set_view(self, view: MemberView | None) -> None:
        self.view = view
        self.updateGeometry()
        self._set_well(None)

    def follow_camera(self) -> None:
        """Select the well at the camera's centre, if one is selected."""
        if self.view and self.well:
            well = self.view.find_central_well()
            if well != self.well and well in self.view.layout.members_by_well:
                self._set_well(well)

    def get_cell_rect(self, well: Well) -> QRectF:
        side = self._get_cell_side(self.width())
        return QRectF(_LABEL_SIDE + well[1] * side, _LABEL_SIDE + well[0] * side, side, side)

    def sizeHint(self) -> QSize:
        row_count = len(self.view.layout.row_names) if self.view else 0
        parent = self.parentWidget()
        side = self._get_cell_side(parent.width() if parent else self.width())
        return QSize(0, _LABEL_SIDE + round(row_count * side))

    def mousePressEvent(self, event: QMouseEvent) -> None:
        for well in self.view.layout.members_by_well if self.view else ():
            if self.view and self.get_cell_rect(well).contains(QPointF(event.pos())):
                self._set_well(well)
                self.view.show_well(well)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if not (self.view and (direction := _DIRECTION_BY_KEY.get(event.key()))):
            super().keyPressEvent(event)
            return
        wells, source = sorted(self.view.layout.members_by_well), self.well
        if source is None:
            self._set_well(wells[0])
            self.view.show_well(wells[0])
            return
        # Left and right wrap to the next row, and up and down to the next column.
        wells.sort(key=lambda well: well[::-1] if direction[0] else well)
        index = wells.index(source) + sum(direction)
        if 0 <= index < len(wells):
            self._set_well(wells[index])
            self.view.move_between_wells(source, wells[index])

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.view is None:
            return
        layout, text_color = self.view.layout, self.palette().windowText().color()
        side = self._get_cell_side(self.width())
        stride = 1 + int((_LABEL_SIDE - 4) // side)
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            font = painter.font()
            font.setPixelSize(9)
            painter.setFont(font)
            flags = Qt.AlignmentFlag.AlignCenter | Qt.TextFlag.TextDontClip
            for row, name in list(enumerate(layout.row_names))[::stride]:
                top = self.get_cell_rect((row, 0)).top()
                painter.drawText(QRectF(0, top, _LABEL_SIDE, side), flags, name)
            for column, name in list(enumerate(layout.column_names))[::stride]:
                left = self.get_cell_rect((0, column)).left()
                painter.drawText(QRectF(left, 0, side, _LABEL_SIDE), flags, name)
            painter.setPen(Qt.PenStyle.NoPen)
            for row in range(len(layout.row_names)):
                for column in range(len(layout.column_names)):
                    text_color.setAlpha(130 if (row, column) in layout.members_by_well else 20)
                    is_selected = (row, column) == self.well
                    painter.setBrush(self.accent_color if is_selected else text_color)
                    painter.drawEllipse(self.get_cell_rect((row, column)).adjusted(1, 1, -1, -1))

    def _get_cell_side(self, width: int) -> float:
        if self.view is None:
            return _MAX_CELL_SIDE
        column_count, row_count = (
            len(self.view.layout.column_names),
            len(self.view.layout.row_names),
        )
        return max(
            1, min(_MAX_CELL_SIDE, (width - _LABEL_SIDE) / column_count, _MAX_HEIGHT / row_count)
        )

    def _set_well(self, well: Well | None) -> None:
        self.well = well
        self.update()
        self.well_changed.emit()
