"""Move the labels and annotations that version 1 stored to the new indices of their pixels.

Each step can be repeated after a crash: a label set is replaced in one transaction, and a moved
annotation is marked.
"""

import secrets
import shutil
from collections.abc import Iterator

import numpy as np

from napari_biotensor.core import axes, grid
from napari_biotensor.core.chunking import choose_transfer_chunk
from napari_biotensor.core.grid import Pixels
from napari_biotensor.core.label_sets import get_label_set_layout
from napari_biotensor.core.metadata.transform_parsing import parse_transform
from napari_biotensor.errors import UploadError
from napari_biotensor.formats.error_translation import translate_write_errors
from napari_biotensor.formats.model import FormerLayout, ImageSpec, Tensor
from napari_biotensor.protocol import wire_pb2
from napari_biotensor.protocol.array_ids import LABELS_MARKER, get_short_name
from napari_biotensor.protocol.roi_geometry import get_points
from napari_biotensor.server.storage.annotations import AnnotationStore
from napari_biotensor.server.storage.upload_database import READY, UploadRecord
from napari_biotensor.server.storage.upload_store import UploadStore
from napari_biotensor.server.storage.upload_tensors import (
    build_layout,
    is_from_version_1,
    open_upload_tensor,
)
from napari_biotensor.server.tensors.content_version import REVISED_PREFIX


def migrate_work(
    image_id: str, image: Tensor, uploads: UploadStore, annotations: AnnotationStore
) -> None:
    """Migrate the work of `image`, to which this version has stored none yet."""
    layout = image.version_1 and image.version_1.layout
    if not layout:
        return
    former_shape = get_label_set_layout(layout.dim_labels, layout.shape)[1]
    for upload in uploads.list_all_uploads():
        if (
            upload.array_id.startswith(image_id + LABELS_MARKER)
            and upload.state == READY
            and is_from_version_1(upload.layout)
            and tuple(upload.layout["shape"]) == former_shape
        ):
            with translate_write_errors(
                lambda cause: UploadError(f"Labels cannot be moved: {cause}.")
            ):
                _migrate_label_set(upload, image, layout, uploads)
    annotations.rewrite_rois(image_id, lambda message: _migrate_roi(message, image, layout))


def _migrate_label_set(
    upload: UploadRecord, image: Tensor, layout: FormerLayout, uploads: UploadStore
) -> None:
    from napari_biotensor.formats.writers.ome_zarr import LevelWriter, create_ome_zarr

    old_path = uploads.database.get_store_path(upload.token)
    old = open_upload_tensor(upload.array_id, upload.token, upload.layout, old_path)
    dim_labels, shape = get_label_set_layout(image.dim_labels, image.shape)
    # Labels that varied along an axis that is now the channel axis keep that axis.
    last_index = np.subtract(old.tensor.shape, 1)[:, None]
    channel_axis = axes.find_axis("c", dim_labels)
    if channel_axis is not None and next(_map_indices(last_index, image, layout))[channel_axis, 0]:
        shape = (*shape[:channel_axis], image.shape[channel_axis], *shape[channel_axis + 1 :])
    dtype = old.tensor.dtype
    chunk_shape = choose_transfer_chunk(dim_labels, shape, (1,) * len(shape), dtype.itemsize)
    transform = parse_transform(image.metadata, dim_labels, image.field)
    image_label = old.tensor.metadata.get("image-label", {})
    name = get_short_name(upload.array_id)
    spec = ImageSpec(name, dim_labels, shape, dtype, chunk_shape, transform, (), image_label)
    token = secrets.token_hex(8)
    obsolete_path = new_path = uploads.database.get_store_path(token)
    try:
        create_ome_zarr(new_path, spec)
        writer = LevelWriter(new_path, dim_labels)
        for _, box in grid.iter_tiles(grid.make_full_box(old.tensor.shape), old.chunk_shape):
            values = old.tensor.levels[0].read_box(box)
            indices = np.array(np.nonzero(values)) + np.array(grid.get_box_start(box))[:, None]
            for new_indices in _map_indices(indices, image, layout):
                # The rest are other channels, or the padding of a slide's tiles.
                is_inside = np.less(new_indices.T, shape).all(axis=1)
                writer.scatter_values(new_indices[:, is_inside], values[values != 0][is_inside])
        if uploads.database.replace_store(upload, token, build_layout(spec)):
            obsolete_path = old_path
    finally:
        shutil.rmtree(obsolete_path, ignore_errors=True)
    uploads.reload_uploads()


def _map_indices(label_indices: Pixels, image: Tensor, layout: FormerLayout) -> Iterator[Pixels]:
    """Yield the new label indices, once for each former channel, to all of which labels applied."""
    samples_axis = axes.find_samples_axis(layout.dim_labels, layout.shape)
    indices = (
        label_indices if samples_axis is None else np.insert(label_indices, samples_axis, 0, 0)
    )
    channel_axis = axes.find_axis("c", layout.dim_labels)
    new_samples_axis = axes.find_samples_axis(image.dim_labels, image.shape)
    for channel in range(1 if channel_axis is None else layout.shape[channel_axis]):
        if channel_axis is not None:
            indices = np.insert(np.delete(indices, channel_axis, 0), channel_axis, channel, 0)
        new_indices = layout.map_indices(indices)
        yield (
            new_indices if new_samples_axis is None else np.delete(new_indices, new_samples_axis, 0)
        )


def _migrate_roi(message: wire_pb2.RoiAnnotation, image: Tensor, layout: FormerLayout) -> None:
    if message.drawn_against_version.startswith(REVISED_PREFIX.encode()):
        return
    message.drawn_against_version = REVISED_PREFIX.encode() + message.drawn_against_version
    points = get_points(message.roi)[: 1 if message.roi.HasField("ellipse") else None]
    former_plane_axes = list(axes.get_plane_axes(layout.dim_labels, layout.shape))
    start = np.array([message.plane.get(axis, 0) for axis in range(len(layout.shape))])
    start[former_plane_axes] = np.round([points[0].y, points[0].x])
    last = np.subtract(layout.shape, 1)
    start = np.clip(start, 0, last)
    # An axis that the annotation did not name stays unnamed, so that it still applies to all.
    free_axes = sorted(set(range(len(last))) - {*message.plane, *former_plane_axes})
    ends = np.repeat(start[:, None], 2, axis=1)
    ends[free_axes, 1] = last[free_axes]
    first, other = layout.map_indices(ends).T
    plane_axes = list(axes.get_plane_axes(image.dim_labels, image.shape))
    shift_y, shift_x = (first[plane_axes] - start[former_plane_axes]).tolist()
    for point in points:
        point.y += shift_y
        point.x += shift_x
    message.plane.clear()
    for axis in range(len(first)):
        if axis not in plane_axes and first[axis] == other[axis] and image.shape[axis] > 1:
            message.plane[axis] = int(first[axis])
