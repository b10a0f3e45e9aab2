"""The controls for the order and the filters of the gallery."""

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QCheckBox, QComboBox, QHBoxLayout, QWidget

from napari_biotensor.gui.catalog.gallery_view import SORT_KEYS, GalleryOptions


class GalleryBar(QWidget):
    """A sort order, a format and a has-labels filter."""

    options_changed = Signal(GalleryOptions)

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.sort_combo = QComboBox(accessibleName="Order")
        self.sort_combo.addItems(SORT_KEYS)
        self.format_combo = QComboBox(accessibleName="Format")
        self.labels_checkbox = QCheckBox("Has labels")
        self.set_formats([])
        layout = QHBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.sort_combo, 1)
        layout.addWidget(self.format_combo, 1)
        layout.addWidget(self.labels_checkbox)
        for signal in (
            self.sort_combo.currentIndexChanged,
            self.format_combo.activated,
            self.labels_checkbox.toggled,
        ):
            signal.connect(self._emit_options)

    def set_formats(self, format_names: list[str]) -> None:
        """Offer `format_names`, and the selected format even if no image has it."""
        selected_name = self.format_combo.currentData() or ""
        self.format_combo.clear()
        for name in sorted({"", selected_name, *format_names}):
            self.format_combo.addItem(name.upper().replace("ZARR", "Zarr") or "All formats", name)
        self.format_combo.setCurrentIndex(self.format_combo.findData(selected_name))

    def _emit_options(self) -> None:
        self.options_changed.emit(
            GalleryOptions(
                self.sort_combo.currentText(),
                self.format_combo.currentData(),
                self.labels_checkbox.isChecked(),
            )
        )
