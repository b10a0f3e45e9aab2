"""Painting a catalog row: a thumbnail or icon, the name with badges, and a line of details."""

import html

from napari.utils.theme import Theme
from qtpy.QtCore import QMarginsF, QModelIndex, QRect, QRectF, QSize, Qt
from qtpy.QtGui import QColor, QFont, QFontInfo, QFontMetrics, QHelpEvent, QPainter
from qtpy.QtWidgets import (
    QAbstractItemView,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QToolTip,
)

from napari_biotensor.client.formatting import strip_suffixes
from napari_biotensor.gui.catalog import badges
from napari_biotensor.gui.catalog.badges import Badge
from napari_biotensor.gui.catalog.gallery_view import GalleryView
from napari_biotensor.gui.catalog.rows import CatalogRow
from napari_biotensor.gui.catalog.status_poller import StatusPoller
from napari_biotensor.gui.catalog.tree_view import CatalogTreeView

# In pixels.
_SPACING = 4
_BADGE_SIZE = 15
_CELL_WIDTH = 100
# For the details line and the row icons.
_SECONDARY_OPACITY = 0.65


class RowDelegate(QStyledItemDelegate):
    """Paints the rows of one tree, and shows their tooltips."""

    def __init__(
        self, tree: CatalogTreeView | GalleryView, status_poller: StatusPoller, theme: Theme
    ) -> None:
        super().__init__(tree)
        self.theme = theme
        # The ids of the tensors that have a layer in the viewer.
        self.open_array_ids: set[str] = set()
        self._tree = tree
        self._status_poller = status_poller

    def get_badges(self, row: CatalogRow) -> list[Badge]:
        """Return the badges of `row`, from left to right."""
        if not row.is_tensor:
            return []
        status_badges = badges.get_status_badges(self._status_poller.get_status(row.id))
        # Nearly every row of the bundled server would have this one.
        status_badges = [badge for badge in status_badges if badge != badges.THIS_COMPUTER_BADGE]
        if (row.plate_id or row.id) in self.open_array_ids:
            return [badges.OPEN_BADGE, *status_badges]
        return status_badges

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex) -> QSize:
        return QSize(100, 2 * option.fontMetrics.height() + 3 * _SPACING)

    def helpEvent(
        self,
        event: QHelpEvent,
        view: QAbstractItemView,
        option: QStyleOptionViewItem,
        index: QModelIndex,
    ) -> bool:
        if not index.isValid():
            return False
        row = self._tree.row_model.get_row(index)
        lines = [row.path or row.name, row.detail, *(badge.text for badge in self.get_badges(row))]
        # Qt parses any tooltip that resembles HTML, so every tooltip is escaped HTML.
        tooltip = f"<p>{'<br>'.join(map(html.escape, lines))}</p>"
        QToolTip.showText(event.globalPos(), tooltip, view)
        return True

    def paint(
        self, painter: QPainter | None, option: QStyleOptionViewItem, index: QModelIndex
    ) -> None:
        assert painter is not None
        row = self._tree.row_model.get_row(index)
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        if option.state & QStyle.StateFlag.State_Selected:
            painter.fillRect(option.rect, QColor(self.theme.current.as_hex()))
        self._paint_row(painter, option, row)
        painter.restore()

    def _paint_row(self, painter: QPainter, option: QStyleOptionViewItem, row: CatalogRow) -> None:
        rect = option.rect.adjusted(2, _SPACING - 1, -_SPACING, 1 - _SPACING)
        thumbnail_rect = QRect(rect.topLeft(), QSize(rect.height(), rect.height()))
        self._paint_thumbnail(painter, thumbnail_rect, row)
        rect.setLeft(rect.left() + rect.height() + 2 * _SPACING)
        name_rect = rect.adjusted(0, 0, 0, -rect.height() // 2)
        detail_rect = rect.adjusted(0, rect.height() // 2, 0, 0)
        detail = row.detail
        for badge in reversed(self.get_badges(row)):
            color = badges.get_theme_color(badge.color_role, self.theme)
            badge_rect = QRectF(
                name_rect.right() - _BADGE_SIZE,
                name_rect.center().y() - _BADGE_SIZE // 2,
                _BADGE_SIZE,
                _BADGE_SIZE,
            )
            badges.paint_icon(painter, badge_rect, badge.icon_name, color)
            name_rect.setRight(name_rect.right() - _BADGE_SIZE - _SPACING)
            if badge.fraction is not None:
                detail = f"Uploading, {badge.fraction:.0%} · {detail}"
                bar_rect = QRectF(rect.left(), rect.bottom() + 1, rect.width() * badge.fraction, 2)
                painter.fillRect(bar_rect, QColor(color))
            elif badge.icon_name == "discarded":
                detail = badge.text
        if row.row_type == "loading":
            name_rect = rect
        font = QFont(option.font)
        painter.setPen(QColor(self.theme.text.as_hex()))
        painter.setFont(font)
        _draw_elided_text(painter, name_rect, row.name, Qt.TextElideMode.ElideMiddle)
        font.setPixelSize(round(QFontInfo(font).pixelSize() * 0.9))
        painter.setFont(font)
        painter.setOpacity(_SECONDARY_OPACITY)
        _draw_elided_text(painter, detail_rect, detail, Qt.TextElideMode.ElideRight)

    def _paint_thumbnail(self, painter: QPainter, rect: QRect, row: CatalogRow) -> None:
        """Paint the central square of the row's thumbnail, or its icon if it has no thumbnail."""
        thumbnail = self._status_poller.get_thumbnail(row.id) if row.is_tensor else None
        if thumbnail:
            crop_size = min(thumbnail.width(), thumbnail.height())
            crop_rect = QRect(0, 0, crop_size, crop_size)
            crop_rect.moveCenter(thumbnail.rect().center())
            painter.drawImage(rect, thumbnail, crop_rect)
        elif row.row_type != "loading":
            painter.setOpacity(_SECONDARY_OPACITY)
            icon_rect = QRectF(rect).marginsRemoved(QMarginsF(*[rect.width() / 5] * 4))
            color = self.theme.text.as_hex()
            badges.paint_icon(painter, icon_rect, row.row_type, color, stroke_width=0.9)
            painter.setOpacity(1.0)


class CellDelegate(RowDelegate):
    """Paints the cells of the gallery: a thumbnail with badges, above the name."""

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex) -> QSize:
        return QSize(_CELL_WIDTH, _CELL_WIDTH + option.fontMetrics.height())

    def _paint_row(self, painter: QPainter, option: QStyleOptionViewItem, row: CatalogRow) -> None:
        rect = option.rect.adjusted(_SPACING, _SPACING, -_SPACING, -2)
        self._paint_thumbnail(
            painter, QRect(rect.topLeft(), QSize(rect.width(), rect.width())), row
        )
        badge_rect = QRectF(rect.right() + 1 - _BADGE_SIZE, rect.top(), _BADGE_SIZE, _BADGE_SIZE)
        for badge in reversed(self.get_badges(row)):
            painter.fillRect(badge_rect, QColor(self.theme.background.as_hex()))
            color = badges.get_theme_color(badge.color_role, self.theme)
            badges.paint_icon(painter, badge_rect, badge.icon_name, color)
            badge_rect.translate(-_BADGE_SIZE, 0)
        painter.setPen(QColor(self.theme.text.as_hex()))
        name_rect = rect.adjusted(0, rect.width(), 0, 0)
        _draw_elided_text(
            painter, name_rect, strip_suffixes(row.name), Qt.TextElideMode.ElideMiddle
        )


def _draw_elided_text(painter: QPainter, rect: QRect, text: str, mode: Qt.TextElideMode) -> None:
    single_line = " ".join(text.splitlines())
    elided_text = QFontMetrics(painter.font()).elidedText(single_line, mode, rect.width())
    painter.drawText(rect, Qt.AlignmentFlag.AlignVCenter, elided_text)
