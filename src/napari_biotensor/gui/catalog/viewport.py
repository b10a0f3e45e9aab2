"""The rows that are on screen, for both the tree and the gallery."""

from collections.abc import Callable

from qtpy.QtCore import QModelIndex, QPoint
from qtpy.QtWidgets import QAbstractItemView


def list_visible_indexes(
    view: QAbstractItemView,
    first_position: QPoint,
    get_adjacent_index: Callable[[QModelIndex, int], QModelIndex],
) -> list[QModelIndex]:
    """Return the indexes from `first_position` to the viewport's end; none if `view` is hidden."""
    indexes = []
    index = view.indexAt(first_position)
    while (
        view.isVisible()
        and index.isValid()
        and view.visualRect(index).top() < view.viewport().height()
    ):
        indexes.append(index)
        index = get_adjacent_index(index, 1)
    return indexes
