"""Reading a link for a script, a window or a drop. Qt is imported only if there is a window."""

from napari import Viewer

from napari_biotensor.errors import LinkError, UploadError
from napari_biotensor.gui.controllers.link_opening import prepare_link
from napari_biotensor.gui.controllers.services import get_default_services
from napari_biotensor.layers.loading.layer_data import LayerData, build_layer_data
from napari_biotensor.layers.loading.layer_request import LayerRequest
from napari_biotensor.layers.loading.open_tensor import AS_LABELS
from napari_biotensor.layers.napari_compat import ReaderCaller
from napari_biotensor.layers.viewer.insertion import get_layer_manager
from napari_biotensor.protocol.links import Link, parse_link, parse_tensor_link

# A drop that takes longer continues as a task, so that napari stays responsive.
_DROP_TIMEOUT_SECONDS = 0.15


def read_link(text: str, caller: ReaderCaller) -> list[LayerData]:
    """Return the layer data of a link, or nothing if the dock takes it over."""
    if not isinstance(caller.viewer, Viewer):
        link = apply_layer_type(parse_tensor_link(text), caller)
        return to_layer_data(prepare_link(link, get_default_services()), link, caller)

    from napari_biotensor.gui.controllers.viewer import get_viewer_controller

    controller = get_viewer_controller(caller.viewer)
    try:
        link = apply_layer_type(parse_link(text), caller)
    except LinkError as error:
        if not caller.is_interactive:
            raise
        controller.notifications.show_message(LinkError, str(error), is_error=True)
        return []
    if not link.array_id:
        controller.show_browser().open_address(text)
        return []
    if caller.is_interactive:
        task = controller.opener.open_link(link, batch_key=caller.paths)
        # Layers that are returned would precede those of the earlier links.
        requests = task.take_result(_DROP_TIMEOUT_SECONDS) if len(caller.paths) < 2 else None
        return to_layer_data(requests, link, caller) if requests else []
    try:
        return to_layer_data(prepare_link(link, controller.services), link, caller)
    except UploadError as error:
        if error.reason != "pending":
            raise
        controller.opener.open_link(link)
        return []


def to_layer_data(
    requests: list[LayerRequest], link: Link, caller: ReaderCaller
) -> list[LayerData]:
    """Return the layer data of `requests`, which napari then adds to the calling viewer."""
    if caller.viewer is None:
        return [build_layer_data(request) for request in requests]
    if isinstance(caller.viewer, Viewer):
        from napari_biotensor.gui.controllers.viewer import get_viewer_controller

        controller = get_viewer_controller(caller.viewer)
        controller.offline_copies.report_copy_status(link, requests[0].tensor)
    # napari applies the caller's own `visible` argument.
    show = "visible" not in caller.layer_arguments
    return get_layer_manager(caller.viewer).prepare_layers(requests, show=show)


def apply_layer_type(link: Link, caller: ReaderCaller) -> Link:
    if caller.layer_type == "labels":
        return link.with_array_id(link.array_id, open=AS_LABELS)
    return link
