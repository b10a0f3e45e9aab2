"""The item model of a catalog tree.

The rows are stored in `QStandardItem` objects, so that Qt's layout makes no calls into Python.
"""

from collections.abc import Iterator, Sequence

from qtpy.QtCore import QModelIndex, Qt
from qtpy.QtGui import QStandardItem, QStandardItemModel

from napari_biotensor.gui.catalog.rows import LOADING_ROW, CatalogRow

_ROW_ROLE = Qt.ItemDataRole.UserRole


class CatalogTreeModel(QStandardItemModel):
    """A tree of `CatalogRow`. `LOADING_ROW` is the placeholder for children not yet fetched."""

    def reset_root(self, root_row: CatalogRow) -> None:
        """Remove all rows, and make `root_row` the invisible root."""
        self.removeRows(0, self.rowCount())
        self.root_row = root_row
        self.appendRow(_create_item(LOADING_ROW))

    def get_row(self, index: QModelIndex) -> CatalogRow:
        """Return the row at `index`, or the root row if `index` is invalid."""
        row: CatalogRow = index.data(_ROW_ROLE) if index.isValid() else self.root_row
        return row

    def get_child_rows(self, parent: QModelIndex) -> list[CatalogRow]:
        """Return the children of `parent`, except `LOADING_ROW`."""
        rows = map(self.get_row, self.iter_child_indexes(parent))
        return [row for row in rows if row.row_type != "loading"]

    def iter_child_indexes(self, parent: QModelIndex) -> Iterator[QModelIndex]:
        return (self.index(position, 0, parent) for position in range(self.rowCount(parent)))

    def append_page(self, parent: QModelIndex, rows: Sequence[CatalogRow]) -> list[QModelIndex]:
        """Replace the trailing `LOADING_ROW` of `parent` with `rows`, and return their indexes."""
        parent_item = self._get_item(parent)
        loading_position = parent_item.rowCount() - 1
        for row in rows:
            parent_item.appendRow(_create_item(row))
        parent_item.removeRow(loading_position)
        return [self.index(loading_position + offset, 0, parent) for offset in range(len(rows))]

    def merge_rows(self, parent: QModelIndex, rows: Sequence[CatalogRow]) -> list[QModelIndex]:
        """Make `rows` the children of `parent`, and return the indexes of the inserted rows.

        The items of the rows that remain are reused.
        """
        parent_item = self._get_item(parent)
        new_keys = {row.key for row in rows}
        old_rows = [self.get_row(index) for index in self.iter_child_indexes(parent)]
        for position in reversed(range(len(old_rows))):
            if old_rows[position].key not in new_keys:
                parent_item.removeRow(position)
        # A stack, with the next retained row at the end.
        retained_rows = [row for row in reversed(old_rows) if row.key in new_keys]
        inserted_positions = []
        for position, row in enumerate(rows):
            if not retained_rows or retained_rows[-1].key != row.key:
                # PySide transfers ownership of the item only in the overload that takes a list.
                parent_item.insertRow(position, [_create_item(row)])
                inserted_positions.append(position)
            elif retained_rows.pop() != row:
                _update_item(parent_item.child(position), row)
        parent_item.removeRows(len(rows), len(retained_rows))
        return [self.index(position, 0, parent) for position in inserted_positions]

    def _get_item(self, index: QModelIndex) -> QStandardItem:
        item = self.itemFromIndex(index) if index.isValid() else self.invisibleRootItem()
        assert item is not None
        return item


def _create_item(row: CatalogRow) -> QStandardItem:
    flags = Qt.ItemFlag.NoItemFlags
    if row.row_type != "loading":
        flags |= Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable
    if row.is_tensor:
        flags |= Qt.ItemFlag.ItemIsDragEnabled
    item = QStandardItem()
    item.setFlags(flags)
    _update_item(item, row)
    return item


def _update_item(item: QStandardItem | None, row: CatalogRow) -> None:
    assert item is not None
    item.setData(row, _ROW_ROLE)
    item.setText(row.name)
    if not row.has_children:
        item.removeRows(0, item.rowCount())
    elif not item.rowCount():
        item.appendRow(_create_item(LOADING_ROW))
