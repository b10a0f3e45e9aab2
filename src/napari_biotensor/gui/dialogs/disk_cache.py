"""The dialog of the "Disk cache settings…" menu entry."""

from functools import partial

from qtpy.QtWidgets import QCheckBox, QDoubleSpinBox

from napari_biotensor.client.chunks import disk_cache
from napari_biotensor.gui.controllers.viewer import ViewerController
from napari_biotensor.gui.dialogs.base import FormDialog


class DiskCacheDialog(FormDialog):
    """Edits the settings of the disk cache, and clears it.

    They are not in napari's preferences, because scripts and the command line follow them too.
    """

    def __init__(self, controller: ViewerController) -> None:
        super().__init__(controller, "Disk cache settings")
        settings = disk_cache.read_cache_settings()
        self.enabled_checkbox = QCheckBox("Keep pixels from remote servers on this computer")
        self.enabled_checkbox.setChecked(settings.is_enabled)
        self.size_field = QDoubleSpinBox()
        self.size_field.setRange(0.01, disk_cache.MAX_CACHE_GIB)
        self.size_field.setSuffix(" GiB")
        self.size_field.setValue(settings.max_gib)
        self.size_field.setEnabled(settings.is_enabled)
        self.enabled_checkbox.toggled.connect(self.size_field.setEnabled)
        self.form_layout.addRow(self.enabled_checkbox)
        self.form_layout.addRow("Size limit", self.size_field)
        self.add_buttons({"Save": self._save_settings, "Clear": self._clear_cache})
        self._show_usage()

    def _show_usage(self, *_: object) -> None:
        self.message_label.setText(disk_cache.format_cache_usage())

    def _save_settings(self) -> bool:
        """Start saving, which may delete many files. The dialog closes when that has finished."""
        is_enabled, max_gib = self.enabled_checkbox.isChecked(), self.size_field.value()
        settings = disk_cache.DiskCacheSettings(is_enabled, max_gib)
        write_settings = partial(disk_cache.write_cache_settings, settings)
        self.run_request("save", write_settings, lambda _: self.accept())
        return False

    def _clear_cache(self) -> bool:
        clear_cache = disk_cache.open_disk_cache().clear
        self.run_request("clear", clear_cache, self._show_usage)
        return False
