"""The dialog of the "Save annotations…" command."""

from napari.layers import Layer, Points, Shapes
from qtpy.QtWidgets import QComboBox, QLineEdit

from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.gui.controllers.annotations import save_annotations
from napari_biotensor.gui.controllers.viewer import ViewerController
from napari_biotensor.gui.dialogs.base import FormDialog
from napari_biotensor.gui.widgets.notification_panel import create_plain_label
from napari_biotensor.layers.annotations.snapshot import LayerSnapshot
from napari_biotensor.layers.saving.upload import list_target_images
from napari_biotensor.protocol.rois import DEFAULT_SET, RESERVED_SET_PREFIX


class AnnotationsDialog(FormDialog):
    """Prompts for the image and the annotation set that a Shapes or Points layer is saved to."""

    def __init__(self, controller: ViewerController, layer: Layer) -> None:
        self._target_images = list_target_images(controller.viewer, layer)
        if not isinstance(layer, Shapes | Points) or not self._target_images:
            raise InvalidRequestError("Select a Shapes or Points layer, with its image open.")
        self._layer = layer
        super().__init__(controller, "Save annotations")
        baseline = controller.layer_manager.annotation_baselines.get(layer)
        self.name_field = QLineEdit(
            (baseline.set_name if baseline else layer.name).lstrip(RESERVED_SET_PREFIX)
        )
        self.image_combo = QComboBox()
        for index, (_, binding) in enumerate(self._target_images):
            self.image_combo.addItem(binding.tensor.title)
            if baseline and binding.tensor.info.link == baseline.link:
                self.image_combo.setCurrentIndex(index)
        self.form_layout.addRow("Image", self.image_combo)
        self.form_layout.addRow("Set", self.name_field)
        limitations = LayerSnapshot(
            layer, self._target_images[self.image_combo.currentIndex()][0]
        ).list_limitations()
        if limitations:
            self.form_layout.addRow(create_plain_label(" ".join(limitations)))
        self.add_buttons({"Save": self._save_annotations})

    def _save_annotations(self) -> None:
        image_layer, _ = self._target_images[self.image_combo.currentIndex()]
        set_name = self.name_field.text().strip() or DEFAULT_SET
        save_annotations(self.controller, self._layer, image_layer, set_name)
