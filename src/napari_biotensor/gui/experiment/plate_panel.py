"""The dock's section for the displayed plate."""

from qtpy.QtGui import QResizeEvent
from qtpy.QtWidgets import QComboBox, QHBoxLayout, QPushButton, QSizePolicy, QVBoxLayout, QWidget

from napari_biotensor.gui.controllers.viewer import ViewerController
from napari_biotensor.gui.experiment.well_grid import WellGrid
from napari_biotensor.layers.loading.open_tensor import WITH_LABELS
from napari_biotensor.layers.viewer.camera import fit_camera_to_layers
from napari_biotensor.protocol.array_ids import get_source_id, make_array_id


class PlatePanel(QWidget):
    """The well grid, and the fields of the selected well. It is hidden without a plate."""

    def __init__(self, controller: ViewerController, parent: QWidget) -> None:
        super().__init__(parent)
        self._controller = controller
        self.well_grid = WellGrid(self)
        self.well_grid.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.field_box = QComboBox(placeholderText="Click a well")
        self.open_button = QPushButton("Open field", toolTip="Open this field as its own layers")
        self.overview_button = QPushButton("Whole plate")
        row_layout = QHBoxLayout()
        row_layout.addWidget(self.field_box, 1)
        row_layout.addWidget(self.open_button)
        row_layout.addWidget(self.overview_button)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(self.well_grid)
        layout.addLayout(row_layout)
        self.well_grid.well_changed.connect(self._list_fields)
        self.open_button.clicked.connect(self._open_field)
        self.overview_button.clicked.connect(self._show_plate)
        controller.members.view_changed.connect(self._show_view)
        controller.members.camera_moved.connect(self.well_grid.follow_camera)
        self._show_view()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self.well_grid.updateGeometry()

    def _show_view(self) -> None:
        view = self._controller.members.view
        self.well_grid.set_view(view if view and view.layout.well_pitch else None)
        self.setVisible(self.well_grid.view is not None)

    def _list_fields(self) -> None:
        view, well = self.well_grid.view, self.well_grid.well
        previous_index = self.field_box.currentIndex()
        self.field_box.clear()
        if view and well:
            for member in view.layout.members_by_well[well]:
                name = view.layout.names[member]
                text = f"{view.format_well(well)}, field {name.rpartition('/')[2]}"
                self.field_box.addItem(text, name)
            self.field_box.setCurrentIndex(max(0, min(previous_index, self.field_box.count() - 1)))
        self.open_button.setEnabled(bool(well))

    def _open_field(self) -> None:
        if view := self.well_grid.view:
            client, source_id = view.tensor.client, get_source_id(view.tensor.info.array_id)
            array_id = make_array_id(source_id, self.field_box.currentData())
            link = client.connection.link.with_array_id(array_id, open=WITH_LABELS)
            self._controller.opener.open_link(link, client, self.field_box.currentText())

    def _show_plate(self) -> None:
        if view := self.well_grid.view:
            self.well_grid.set_view(view)
            point = view.viewer.dims.point
            fit_camera_to_layers(view.viewer, [view.layer])
            view.viewer.dims.point = point
