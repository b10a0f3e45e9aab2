"""Reading a file, a directory or a remote store for a script, a window or a drop."""

import warnings
from functools import partial

from napari import Viewer

from napari_biotensor.gui.controllers.link_opening import find_dataset, prepare_link
from napari_biotensor.gui.controllers.services import get_default_services
from napari_biotensor.gui.tasks.task import Task
from napari_biotensor.layers.loading.layer_data import LayerData
from napari_biotensor.layers.loading.layer_request import LayerRequest
from napari_biotensor.layers.loading.open_tensor import WITH_LABELS
from napari_biotensor.layers.napari_compat import ReaderCaller
from napari_biotensor.local_server import ServedLocation, get_default_id
from napari_biotensor.plugin.link_reading import apply_layer_type, to_layer_data
from napari_biotensor.protocol.links import Link
from napari_biotensor.protocol.locations import get_location_name


def read_file(path: str, caller: ReaderCaller) -> list[LayerData]:
    """Return the layer data of the image at `path`, or nothing if a task or the dock opens it."""
    viewer, services = caller.viewer, get_default_services()
    if caller.is_interactive and isinstance(viewer, Viewer):
        _start_opening(viewer, path, caller)
        return []
    served = services.local_server.serve_path(path)
    source = services.local_server.find_dataset(served)
    if source is None and isinstance(viewer, Viewer):
        _browse_directory(viewer, served.location)
        return []
    if source is None:
        raise served.make_directory_error()
    if len(source.images) > 1 and not source.plate:
        warnings.warn(
            f"The file has {len(source.images)} images, of which the first is opened. To choose, "
            "use the browser, or `Client.tensors` and `add_layers`.",
            stacklevel=1,
        )
    link = _make_link(served, get_default_id(source), caller)
    return to_layer_data(prepare_link(link, services, client=served.client), link, caller)


def _start_opening(viewer: Viewer, path: str, caller: ReaderCaller) -> None:
    from napari_biotensor.gui.controllers.viewer import get_viewer_controller
    from napari_biotensor.gui.dialogs.image_choice import ImageChoiceDialog

    controller = get_viewer_controller(viewer)
    services = controller.services

    def prepare_requests(task: Task) -> list[LayerRequest]:
        served, source = find_dataset(services.local_server, path, task)
        if source and len(source.choices) <= 1:
            link = _make_link(served, get_default_id(source), caller)
            return prepare_link(link, services, task, served.client)
        if source:
            images = [*source.virtual_images, *source.images] or source.choices
            choices = [(image, _make_link(served, image.array_id, caller)) for image in images]
            controller.runner.post_to_gui(
                lambda: ImageChoiceDialog(controller, served, choices).open()
            )
        else:
            controller.runner.post_to_gui(partial(_browse_directory, viewer, served.location))
        return []

    name = get_location_name(path)
    controller.opener.start_opening(name, prepare_requests, key=path, batch_key=caller.paths)


def _browse_directory(viewer: Viewer, path: str) -> None:
    from napari_biotensor.gui.controllers.viewer import get_viewer_controller

    get_viewer_controller(viewer).show_browser().open_address(path)


def _make_link(served: ServedLocation, array_id: str, caller: ReaderCaller) -> Link:
    link = served.client.connection.link.with_array_id(array_id, open=WITH_LABELS)
    return apply_layer_type(link, caller)
