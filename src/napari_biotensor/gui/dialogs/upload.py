"""The dialog of the "Upload layer…" command."""

from functools import partial
from typing import NamedTuple

from napari.layers import Labels, Layer
from qtpy.QtWidgets import QApplication, QComboBox, QLineEdit

from napari_biotensor.client.api import Client
from napari_biotensor.client.formatting import format_bytes
from napari_biotensor.client.tensor_info import TensorInfo
from napari_biotensor.errors import BiotensorError, UploadError
from napari_biotensor.gui.controllers.viewer import ViewerController
from napari_biotensor.gui.dialogs.base import FormDialog
from napari_biotensor.gui.tasks.task import Task
from napari_biotensor.layers.loading.layer_binding import PixelLayer
from napari_biotensor.layers.saving.upload import (
    find_base_id,
    get_full_resolution_data,
    list_label_limitations,
    list_target_images,
    prepare_label_upload,
    prepare_tensor_upload,
)
from napari_biotensor.protocol.array_ids import get_short_name
from napari_biotensor.protocol.upload_names import validate_upload_name


class _UploadChoice(NamedTuple):
    """One entry of the "Upload as" combo box."""

    text: str
    # None for the bundled server.
    client: Client | None = None
    # The image that the upload is attached to, or None for the scratch space.
    image_layer: PixelLayer | None = None
    is_label_set: bool = False
    is_version: bool = False


class UploadDialog(FormDialog):
    """Prompts for a name and a target, and uploads a layer as a tensor or a label set."""

    def __init__(self, controller: ViewerController, layer: Layer) -> None:
        data = get_full_resolution_data(layer)
        super().__init__(controller, "Upload layer")
        self._layer = layer
        self._choices = _list_upload_choices(controller, layer)
        self.name_field = QLineEdit(layer.name)
        self.target_combo = QComboBox()
        self.target_combo.addItems([choice.text for choice in self._choices])
        self.form_layout.addRow("Name", self.name_field)
        self.form_layout.addRow("Upload as", self.target_combo)
        size = format_bytes(data.size * data.dtype.itemsize)
        self._summary = f"{' × '.join(map(str, data.shape))}, {data.dtype}, {size}"
        self.target_combo.currentIndexChanged.connect(self._show_summary)
        self._show_summary(0)
        self.add_buttons({"Upload": self._start_upload})

    def _show_summary(self, index: int) -> None:
        is_label_set = self._choices[index].is_label_set
        limitations = list_label_limitations(self._layer, is_label_set=is_label_set)
        self.message_label.setText("\n".join([self._summary, *limitations]))

    def _start_upload(self) -> None:
        choice = self._choices[self.target_combo.currentIndex()]
        name = self.name_field.text().strip()
        validate_upload_name(name, is_label_set=choice.is_label_set)
        if choice.is_label_set and choice.image_layer is not None:
            arguments = prepare_label_upload(
                self.viewer, self._layer, choice.image_layer, as_version=choice.is_version
            )
        else:
            arguments = prepare_tensor_upload(self._layer, choice.image_layer)
        controller = self.controller
        has_started = False

        def show_progress(task: Task, uploaded_chunks: int, total_chunks: int) -> None:
            nonlocal has_started
            has_started = True
            task.show_progress(
                f"{task.title}: {uploaded_chunks:,} of {total_chunks:,} chunks",
                uploaded_chunks / total_chunks,
            )

        def upload_under_free_name(task: Task) -> TensorInfo:
            nonlocal name
            while True:
                try:
                    return upload_data(task)
                except UploadError as error:
                    if error.reason != "name_taken":
                        raise
                    name = _ask_for_name(task, str(error), name, is_label_set=choice.is_label_set)
                    task.title = f"Uploading {name}"

        def upload_data(task: Task) -> TensorInfo:
            client = choice.client or controller.services.local_server.get_client()
            return client.upload(
                arguments.data,
                name,
                # Retry resumes only an upload that this task started, never another client's.
                resume=has_started,
                progress=partial(show_progress, task),
                cancel=task.cancel_event,
                confirm=lambda warning: task.ask_confirmation(warning, "Upload anyway"),
                **arguments.options,
            )

        def on_success(info: TensorInfo) -> None:
            controller.catalog_modified.emit()
            controller.notifications.show_message(
                info.link,
                f"{get_short_name(info.array_id)} is uploaded.",
                buttons={"Copy link": lambda: QApplication.clipboard().setText(info.link)},
            )

        controller.notifications.start_task(f"Uploading {name}", upload_under_free_name, on_success)


def _ask_for_name(task: Task, problem: str, name: str, *, is_label_set: bool) -> str:
    """Prompt until the user enters a valid name."""
    while True:
        fields = {"input_label": "Name", "input_text": name, "is_input_secret": False}
        name = task.ask_user(problem, "Upload", **fields).input_text.strip()
        try:
            validate_upload_name(name, is_label_set=is_label_set)
        except BiotensorError as error:
            problem = str(error)
        else:
            return name


def _list_upload_choices(controller: ViewerController, layer: Layer) -> list[_UploadChoice]:
    """Return the possible targets for `layer`. The first is the default."""
    target_images = list_target_images(controller.viewer, layer)
    choices = []
    if isinstance(layer, Labels):
        for image_layer, binding in target_images:
            if base_id := find_base_id(layer, binding.tensor.info):
                text = f"New version of {get_short_name(base_id)}"
                choices.append(
                    _UploadChoice(
                        text, binding.tensor.client, image_layer, is_label_set=True, is_version=True
                    )
                )
            text = f"Label set of {binding.tensor.title}"
            choices.append(
                _UploadChoice(text, binding.tensor.client, image_layer, is_label_set=True)
            )
    for image_layer, binding in target_images:
        text = f"Image beside {binding.tensor.title}"
        choices.append(_UploadChoice(text, binding.tensor.client, image_layer))
    client = controller.browsed_client
    if client and not controller.services.local_server.owns_link(client.connection.link):
        choices.append(_UploadChoice(f"Scratch space of {client.connection.link.address}", client))
    choices.append(_UploadChoice("Scratch space of this computer"))
    return choices
