"""The position of a Labels layer on the pixel grid of an image."""

from typing import Any

import numpy as np
from napari.components import ViewerModel
from napari.layers import Layer

from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.layers.loading.layer_binding import PixelLayer, require_layer_binding
from napari_biotensor.layers.viewer import coordinates

# Scales are often entered or stored with few digits.
_ALIGNMENT_TOLERANCE_PIXELS = 0.1


def align_labels(
    viewer: ViewerModel, layer: Layer, data: Any, image: PixelLayer
) -> tuple[Any, list[int]]:
    """Return the `data` of `layer` in the index order of `image`, and the index of its start."""
    image_shape = [int(size) for size in image.level_shapes[0]]
    missing_ndim = len(image_shape) - data.ndim
    if missing_ndim < 0:
        cause = f"it has {data.ndim} axes and the image has {len(image_shape)}"
        raise _make_alignment_error(layer, image, cause)
    if corners := _find_source_corners(viewer, layer, image, data.shape):
        if len(corners) > 1:
            raise _make_alignment_error(layer, image, "its plane or extract cannot be determined")
        return data, list(corners.pop())
    data, start = _place_on_grid(layer, data, image)
    if min(start) < 0 or np.any(np.add(start, data.shape) > image_shape[missing_ndim:]):
        raise _make_alignment_error(layer, image, "it extends beyond the image")
    if max(image_shape[:missing_ndim], default=1) == 1:
        return data, [*[0] * missing_ndim, *start]
    extracts = _list_extracts(viewer, image, [1] * missing_ndim + list(data.shape))
    corners = {corner for _, corner in extracts if list(corner[missing_ndim:]) == start}
    if len(corners) != 1:
        raise _make_alignment_error(layer, image, "its plane or extract cannot be determined")
    return data, list(corners.pop())


def _find_source_corners(
    viewer: ViewerModel, layer: Layer, image: PixelLayer, shape: tuple[int, ...]
) -> set[tuple[int, ...]]:
    """Return where the image or the extracts start from whose pixels `layer` may be computed.

    Analysis plugins often copy none of the transform to their result, or only the scale, or the
    scale and the offset. Its shape then identifies the source.
    """
    image_shape = [int(size) for size in image.level_shapes[0]]
    padded_shape = [1] * (len(image_shape) - len(shape)) + list(shape)
    sources = _list_extracts(viewer, image, padded_shape)
    if padded_shape == image_shape:
        sources = [(image, (0,) * len(image_shape))]
    matrix, offset = coordinates.get_linear_matrix(layer), coordinates.get_world_basis(layer)[0]
    is_identity = np.array_equal(matrix, np.eye(layer.ndim)) and not offset.any()
    corners = set()
    for source, corner in sources:
        has_scale = np.array_equal(matrix, np.diag(source.scale[-layer.ndim :]))
        has_offset = np.array_equal(offset, source.translate[-layer.ndim :])
        is_turned = not np.array_equal(source.rotate, np.eye(source.ndim))
        # A region at 0 with the image's scale can also be meant to be where it is displayed.
        lacks_offset = not offset.any() and (source is image or _is_outside(layer, image))
        if is_identity or (has_scale and (lacks_offset or (has_offset and is_turned))):
            corners.add(corner)
    return corners


def _is_outside(layer: Layer, image: Layer) -> bool:
    """Return whether the first pixel of `layer` is not a pixel of `image`."""
    (index,) = coordinates.transform_between_layers(layer, np.zeros(layer.ndim), image)
    is_on_grid = np.allclose(index, np.round(index), rtol=0, atol=_ALIGNMENT_TOLERANCE_PIXELS)
    return not is_on_grid or index.min() < -0.5 or any(index > image.extent.data[1, -len(index) :])


def _place_on_grid(layer: Layer, data: Any, image: PixelLayer) -> tuple[Any, list[int]]:
    """Flip and transpose `data` to match its displayed position, and return it with its start."""
    lengths = np.maximum(np.subtract(data.shape, 1), 1)
    # The first pixel, and the last one along each axis.
    points = np.vstack([np.zeros(data.ndim), np.diag(lengths)])
    image_points = coordinates.transform_between_layers(layer, points, image)
    first = np.round(image_points[0])
    # Row i is the step in the image for one step along axis i of the layer.
    steps = np.round((image_points[1:] - first) / lengths[:, None])
    is_permutation = np.array_equal(steps @ steps.T, np.eye(data.ndim))
    expected_points = first + points @ steps
    if not (
        is_permutation
        and np.allclose(image_points, expected_points, rtol=0, atol=_ALIGNMENT_TOLERANCE_PIXELS)
    ):
        cause = "its pixels do not coincide with the image's full-resolution pixels"
        raise _make_alignment_error(layer, image, cause)
    start = first + np.subtract(data.shape, 1) @ np.minimum(steps, 0)
    if not np.array_equal(steps, np.eye(data.ndim)):
        flipped = data[tuple(slice(None, None, int(sign)) for sign in steps.sum(axis=1))]
        data = flipped.transpose(abs(steps).argmax(axis=0).tolist())
    return data, start.astype(int).tolist()


def _list_extracts(
    viewer: ViewerModel, image: Layer, shape: list[int]
) -> list[tuple[Layer, tuple[int, ...]]]:
    """Return the full-resolution extracts of `image` that have `shape`, each with its start."""
    link = require_layer_binding(image).tensor.info.link
    extracts = []
    for layer in viewer.layers:
        provenance = layer.metadata.get("biotensor", {})
        if provenance.get("image") == link and provenance.get("level") == 0:
            region = provenance["region"]
            if [stop - start for start, stop in region] == shape:
                extracts.append((layer, tuple(start for start, _ in region)))
    return extracts


def _make_alignment_error(layer: Layer, image: Layer, cause: str) -> InvalidRequestError:
    return InvalidRequestError(
        f"{layer.name!r} cannot be a label set of {image.name!r}, because {cause}: give it the "
        "scale and offset of the image or of a full-resolution extract, or upload it as a "
        "separate image.",
        "bad_shape",
    )
