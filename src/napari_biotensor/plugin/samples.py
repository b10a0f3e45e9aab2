"""The entries of File > Open Sample."""

from napari_biotensor.gui.controllers.link_opening import prepare_link
from napari_biotensor.gui.controllers.local_server import serve_sample
from napari_biotensor.gui.controllers.services import get_default_services
from napari_biotensor.layers.loading.layer_data import LayerData
from napari_biotensor.layers.loading.open_tensor import WITH_LABELS
from napari_biotensor.layers.napari_compat import find_reader_caller
from napari_biotensor.layers.viewer.camera import request_camera_focus
from napari_biotensor.plugin.link_reading import to_layer_data
from napari_biotensor.transfer.samples.datasets import CELLS_SAMPLE, SLIDE_SAMPLE, TIMELAPSE_SAMPLE


def open_cells() -> list[LayerData]:
    return _open_sample(CELLS_SAMPLE)


def open_timelapse() -> list[LayerData]:
    return _open_sample(TIMELAPSE_SAMPLE)


def open_slide() -> list[LayerData]:
    return _open_sample(SLIDE_SAMPLE)


def _open_sample(name: str) -> list[LayerData]:
    services = get_default_services()
    client, array_id = serve_sample(services.local_server, name)
    link = client.connection.link.with_array_id(array_id, open=WITH_LABELS)
    requests = prepare_link(link, services, client=client)
    request_camera_focus(requests)
    return to_layer_data(requests, link, find_reader_caller())
