"""Opening layers from a script. Qt is imported only if the viewer has a window."""

from napari import Viewer
from napari.components import ViewerModel
from napari.layers import Image, Labels

from napari_biotensor.client.api import Client
from napari_biotensor.layers.loading.layer_data import open_layers
from napari_biotensor.layers.loading.open_tensor import WITH_LABELS
from napari_biotensor.layers.viewer.insertion import get_layer_manager


def add_layers(
    viewer: ViewerModel, client: Client, array_id: str, *, labels: bool = False
) -> list[Image | Labels]:
    """Open a tensor as layers, like ``viewer.open(link)`` but through a given client.

    Parameters
    ----------
    viewer : napari.components.ViewerModel
        The viewer to add the layers to.
    client : Client
        A client of the tensor's server.
    array_id : str
        Tensor identifier, as listed by `Client.tensors`.
    labels : bool, default False
        Also add the image's label sets.

    Returns
    -------
    list of napari.layers.Image or napari.layers.Labels
        A layer for each channel, then one for each label set.
    """
    if isinstance(viewer, Viewer):
        from napari_biotensor.gui.controllers.viewer import get_viewer_controller

        get_viewer_controller(viewer)  # It draws the layers progressively.
    options = {"open": WITH_LABELS} if labels else {}
    link = client.connection.link.with_array_id(array_id, **options)
    requests = open_layers(client, client.describe(array_id, metadata=True), link)
    return get_layer_manager(viewer).add_layers(requests)
