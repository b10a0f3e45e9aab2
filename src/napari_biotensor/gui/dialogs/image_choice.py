"""The dialog that asks which images of a file to open."""

from collections.abc import Sequence

from qtpy.QtWidgets import QListWidget

from napari_biotensor.client.catalog.queries import TensorEntry
from napari_biotensor.client.formatting import format_summary
from napari_biotensor.gui.controllers.viewer import ViewerController
from napari_biotensor.gui.dialogs.base import FormDialog
from napari_biotensor.local_server import ServedLocation
from napari_biotensor.protocol.array_ids import get_field
from napari_biotensor.protocol.links import Link


class ImageChoiceDialog(FormDialog):
    """Lists the images of `served`, each with its link, and opens the selected ones."""

    def __init__(
        self,
        controller: ViewerController,
        served: ServedLocation,
        choices: Sequence[tuple[TensorEntry, Link]],
    ) -> None:
        super().__init__(controller, f"Open {served.name}")
        self._served = served
        self._links = [link for _, link in choices]
        self.image_list = QListWidget(uniformItemSizes=True, spacing=4)
        self.image_list.setSelectionMode(QListWidget.SelectionMode.ExtendedSelection)
        for image, _ in choices:
            name = image.image_name or get_field(image.array_id) or image.name
            self.image_list.addItem(f"{name}\n{format_summary(image)}")
        self.image_list.setCurrentRow(0)
        self.form_layout.addRow(self.image_list)
        self.message_label.setText(f"Select one or several of these {len(choices):,} images.")
        self.add_buttons({"Open": self._open_images, "Show in browser": self._browse_file})
        self.image_list.itemDoubleClicked.connect(lambda _: self.buttons["Open"].click())

    def _open_images(self) -> None:
        batch_key = object()
        for row in sorted(index.row() for index in self.image_list.selectedIndexes()):
            link = self._links[row]
            self.controller.opener.open_link(link, self._served.client, batch_key=batch_key)

    def _browse_file(self) -> None:
        self.controller.show_browser().open_address(self._served.location)
