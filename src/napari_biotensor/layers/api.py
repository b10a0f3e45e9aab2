"""The dock's layer operations, for scripts."""

from collections.abc import Sequence

from napari.components import ViewerModel
from napari.layers import Image, Labels

from napari_biotensor.client.tensor_info import TensorInfo
from napari_biotensor.layers.loading.layer_binding import require_layer_binding
from napari_biotensor.layers.saving.extract import plan_extract
from napari_biotensor.layers.saving.upload import prepare_label_upload
from napari_biotensor.layers.viewer.coordinates import get_view_box
from napari_biotensor.layers.viewer.insertion import add_layer
from napari_biotensor.layers.viewer.view_links import build_view_link


def extract(
    viewer: ViewerModel,
    layer: Image | Labels,
    region: Sequence[slice] | None = None,
    level: int = 0,
) -> Image | Labels:
    """Copy a region of a layer into an in-memory layer at the same position.

    Parameters
    ----------
    viewer : napari.components.ViewerModel
        The viewer to add the new layer to.
    layer : napari.layers.Image or napari.layers.Labels
        A layer that was opened from a tensor server.
    region : sequence of slice, optional
        Slices for the layer's last axes, in full-resolution pixels. By default, the current view.
    level : int, default 0
        Index into the pyramid: 0 is full resolution, and -1 is the coarsest level.

    Returns
    -------
    napari.layers.Image or napari.layers.Labels
        The new layer.

    Raises
    ------
    InvalidRequestError
        If `region` is empty, or larger than the free memory.
    """
    box = get_view_box(viewer, layer) if region is None else tuple(region)
    return add_layer(viewer, plan_extract(layer, box, level).read_layer_data())


def upload_labels(
    viewer: ViewerModel,
    labels: Labels,
    image: Image | Labels,
    name: str = "",
    *,
    as_version: bool = True,
) -> TensorInfo:
    """Store a Labels layer as a label set of an image, at the position where it is displayed.

    Its features and colours are stored with it.

    Parameters
    ----------
    viewer : napari.components.ViewerModel
        The viewer that contains both layers.
    labels : napari.layers.Labels
        Labels for the entire image, or for a full-resolution extract of it.
    image : napari.layers.Image
        A layer of the image, opened from a tensor server.
    name : str, optional
        Name of the label set. By default, the name of `labels`.
    as_version : bool, default True
        If `labels` is an extract of a label set of the image, store a new version of that entire
        set. Otherwise, the new set is background outside `labels`.

    Returns
    -------
    TensorInfo
        The new label set.

    Raises
    ------
    InvalidRequestError
        If the pixels of `labels` do not coincide with the image's full-resolution pixels.
    """
    arguments = prepare_label_upload(viewer, labels, image, as_version=as_version)
    client = require_layer_binding(image).tensor.client
    return client.upload(arguments.data, name or labels.name, **arguments.options)


def view_link(viewer: ViewerModel, layer: Image | Labels) -> str:
    """Return a link that opens a layer's image with the current view.

    Parameters
    ----------
    viewer : napari.components.ViewerModel
        The viewer whose position, zoom, planes, visible channels and contrast are recorded.
    layer : napari.layers.Image or napari.layers.Labels
        A layer that was opened from a tensor server.

    Returns
    -------
    str
        The link. It contains no token.
    """
    return build_view_link(viewer, layer)
