"""The dialog of the "Extract…" command."""

from functools import partial
from itertools import chain
from pathlib import Path

from napari.layers import Layer
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QComboBox, QFileDialog, QHBoxLayout, QLabel, QSpinBox

from napari_biotensor.client.formatting import format_bytes, format_properties
from napari_biotensor.core import grid
from napari_biotensor.core.grid import Box
from napari_biotensor.errors import BiotensorError, InvalidRequestError
from napari_biotensor.gui.controllers.viewer import ViewerController
from napari_biotensor.gui.dialogs.base import FormDialog
from napari_biotensor.layers.loading.layer_binding import PixelLayer, require_layer_binding
from napari_biotensor.layers.saving.extract import plan_extract
from napari_biotensor.layers.viewer import coordinates, insertion
from napari_biotensor.transfer.export import export_tensor

_VIEW_REGION = "Current view"
_SHAPE_REGION = "Drawn shape"
_FULL_REGION = "Whole image"
_MAX_FIELD_VALUE = 2**31
_SUFFIX_BY_FILTER = {"OME-TIFF (*.ome.tif)": ".ome.tif", "OME-Zarr (*.ome.zarr)": ".ome.zarr"}


class ExtractDialog(FormDialog):
    """Reads a region of a layer, at one pyramid level, into a new layer or a file."""

    def __init__(self, controller: ViewerController, layer: Layer) -> None:
        if not isinstance(layer, PixelLayer):
            raise InvalidRequestError("Only Image and Labels layers can be extracted: select one.")
        self._layer = layer
        self._tensor = require_layer_binding(layer).tensor
        super().__init__(controller, f"Extract from {layer.name}")
        self._shapes_layer = coordinates.find_shapes_layer(self.viewer)
        self.region_combo = QComboBox()
        self.level_combo = QComboBox()
        self.all_planes_checkbox = QCheckBox("All planes")
        if self._shapes_layer is not None:
            self.region_combo.addItem(_SHAPE_REGION)
        self.region_combo.addItems([_VIEW_REGION, _FULL_REGION])
        if self._shapes_layer is not None and not self._shapes_layer.selected_data:
            self.region_combo.setCurrentText(_VIEW_REGION)
        for level, description in enumerate(format_properties(self._tensor.info)["Levels"]):
            self.level_combo.addItem(f"{level}: {description}")
        self.form_layout.addRow("Region", self.region_combo)
        self.form_layout.addRow("Level", self.level_combo)
        # By layer axis, the first and the last index to extract.
        self.range_fields = self._create_range_fields()
        if self.range_fields:
            self.form_layout.addRow("", self.all_planes_checkbox)
        for signal in (
            self.region_combo.currentIndexChanged,
            self.level_combo.currentIndexChanged,
            self.all_planes_checkbox.toggled,
        ):
            signal.connect(self._update_size_message)
        self.add_buttons({"Add as layer": self._add_layer, "Save as file…": self._choose_file})
        self._update_size_message()

    def save_file(self, path: Path) -> None:
        """Start a task that exports the selected region to `path`, with all channels."""
        tensor = self._tensor
        notifications = self.controller.notifications
        level = self.level_combo.currentIndex()
        box = tensor.layout.to_tensor_box(self._get_selected_box(), tensor.info.shape)
        export_region = partial(export_tensor, tensor.client, tensor.info, path, level, box)
        notifications.start_task(
            f"Saving {path.name}",
            lambda task: export_region(
                task.report_bytes, partial(task.ask_user, accept_label="Save")
            ),
            lambda saved_path: notifications.show_confirmation(saved_path, f"Saved {saved_path}"),
        )

    def _create_range_fields(self) -> dict[int, tuple[QSpinBox, QSpinBox]]:
        """Add a row for each axis outside the canvas's plane, set to what is displayed."""
        dims, layer_axes = self.viewer.dims, self._tensor.layout.axes
        offset = dims.ndim - len(layer_axes)
        (position,) = coordinates.to_pixels(self._layer, dims.point, dims.units)
        plane_axes = sorted(dims.displayed)[-2:]
        fields_by_axis = {}
        for index, axis in enumerate(layer_axes):
            if axis.size == 1 or index + offset in plane_axes:
                continue
            is_displayed = index + offset in dims.displayed
            values = (0, axis.size - 1) if is_displayed else (round(position[index]),) * 2
            fields_by_axis[index] = first, last = QSpinBox(), QSpinBox()
            for field, value in zip((first, last), values, strict=True):
                field.setRange(0, min(axis.size, _MAX_FIELD_VALUE) - 1)
                field.setValue(max(0, min(value, field.maximum())))
                field.valueChanged.connect(self._update_size_message)
            row = QHBoxLayout()
            row.addWidget(first, 1)
            row.addWidget(QLabel("to"))
            row.addWidget(last, 1)
            label = QLabel(f"{axis.label} from", textFormat=Qt.TextFormat.PlainText)
            self.form_layout.addRow(label, row)
        return fields_by_axis

    def _get_selected_box(self) -> Box:
        region = self.region_combo.currentText()
        if region == _FULL_REGION:
            return grid.make_full_box(self._tensor.layout.shape)
        if region == _SHAPE_REGION and self._shapes_layer is not None:
            box = coordinates.get_shape_box(self.viewer, self._layer, self._shapes_layer)
        else:
            box = coordinates.get_view_box(self.viewer, self._layer, all_planes=True)
        spans = list(box)
        for axis, fields in self.range_fields.items():
            first, last = sorted(field.value() for field in fields)
            if self.all_planes_checkbox.isChecked():
                first, last = 0, self._tensor.layout.shape[axis] - 1
            spans[axis] = slice(first, last + 1)
        return tuple(spans)

    def _update_size_message(self) -> None:
        is_partial = self.region_combo.currentText() != _FULL_REGION
        self.all_planes_checkbox.setEnabled(is_partial)
        for field in chain(*self.range_fields.values()):
            field.setEnabled(is_partial and not self.all_planes_checkbox.isChecked())
        level = self.level_combo.currentIndex()
        try:
            plan = plan_extract(self._layer, self._get_selected_box(), level)
        except BiotensorError as error:
            self.message_label.setText(str(error))
            return
        text = f"{' × '.join(map(str, plan.view.shape))} pixels, {format_bytes(plan.nbytes)}."
        channel_count = self._tensor.channel_count
        if channel_count > 1:
            file_size = format_bytes(plan.nbytes * channel_count)
            text += f" A file gets all {channel_count} channels: {file_size}."
        self.message_label.setText(text)

    def _add_layer(self) -> None:
        plan = plan_extract(self._layer, self._get_selected_box(), self.level_combo.currentIndex())
        self.controller.notifications.start_task(
            f"Extracting {self._layer.name}",
            lambda task: plan.read_layer_data(task.report_bytes),
            partial(insertion.add_layer, self.viewer),
        )

    def _choose_file(self) -> bool:
        """Prompt for a path and save to it. Return False if the user cancels."""
        self._get_selected_box()  # Raises for an invalid region, before the file dialog opens.
        # The export never overwrites a file, so the file dialog must not offer to.
        path, name_filter = QFileDialog.getSaveFileName(
            self,
            "Save as",
            "",
            ";;".join(_SUFFIX_BY_FILTER),
            options=QFileDialog.Option.DontConfirmOverwrite,
        )
        if not path:
            return False
        if not path.lower().endswith((".tif", ".tiff", ".zarr")):
            path += _SUFFIX_BY_FILTER[name_filter]
        self.save_file(Path(path))
        return True
