"""Combine the images of one file that have different stage positions."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from napari_biotensor.core.member_layout import MemberLayout, serialize_layout
from napari_biotensor.core.metadata.ome_parsing import parse_image_name
from napari_biotensor.formats.model import Dataset, Tensor, select_index
from napari_biotensor.formats.virtual.composition import (
    MAX_PLANE_SIDE,
    MemberImage,
    has_plane,
    stack_images,
    tile_images,
)
from napari_biotensor.protocol.array_ids import MOSAIC_FIELD, POSITIONS_FIELD, is_attachment_id


def iter_mosaics(dataset: Dataset) -> Iterator[Tensor]:
    """Yield a mosaic for each tile scan, and a mosaic and a stack for each group of positions."""
    groups: dict[Hashable, list[MemberImage]] = defaultdict(list)
    for tensor in dataset.tensors:
        if is_attachment_id(f"/{tensor.field}") or not has_plane(tensor):
            continue
        name = parse_image_name(dataset.metadata | tensor.metadata, tensor.field) or tensor.field
        image = MemberImage.from_tensor(tensor, dataset)
        tiles = list(_iter_tiles(image._replace(tensor=replace(tensor, field=name))))
        if tensor.tiles and tensor.tiles.dim_labels:
            yield from _build_mosaic(f"{tensor.field} {MOSAIC_FIELD}".strip(), tiles)
        elif tiles:
            groups[tiles[0].compatibility_key] += tiles
    for images in groups.values():
        for mosaic in _build_mosaic(MOSAIC_FIELD, images):
            yield mosaic
            yield stack_images(POSITIONS_FIELD, images, "position")


def _iter_tiles(image: MemberImage) -> Iterator[MemberImage]:
    """Yield each tile of `image` with its own transform, or `image` if it has no tiles."""
    tensor = image.tensor
    if tensor.tiles is None:
        yield image
        return
    labels = tensor.tiles.dim_labels
    indices = product(*(range(tensor.shape[tensor.dim_labels.index(label)]) for label in labels))
    transform = image.transform.select_axes([n for n in tensor.dim_labels if n not in labels])
    for number, (index, offset) in enumerate(zip(indices, tensor.tiles.offsets, strict=True)):
        if offset is None:
            continue
        tile = replace(tensor, field=f"tile {number}") if labels else tensor
        for label, coordinate in zip(labels, index, strict=True):
            tile = select_index(tile, tile.dim_labels.index(label), coordinate)
        yield _move_origin(image._replace(tensor=tile, transform=transform), offset)


def _move_origin(image: MemberImage, plane_offset: Sequence[float]) -> MemberImage:
    origin = np.zeros(len(image.tensor.shape))
    origin[image.plane_axes] = plane_offset
    return image._replace(transform=image.transform.resample(origin, [1] * len(origin)))


def _build_mosaic(field: str, images: Sequence[MemberImage]) -> Iterator[Tensor]:
    """Yield the mosaic of `images`, each at the nearest pixel, unless all have one position."""
    if len(images) < 2:
        return
    first = images[0]
    offsets = np.array([image.transform.offset for image in images]) - first.transform.offset
    corners = np.rint(np.linalg.solve(first.transform.matrix, offsets.T)[first.plane_axes].T)
    origin = corners.min(axis=0)
    plane_shapes = np.array([image.plane_shape for image in images])
    plane_shape = (corners - origin + plane_shapes).max(axis=0)
    if not (corners.any() and plane_shape.max() <= MAX_PLANE_SIDE):
        return
    corners = (corners - origin).astype(int)
    boxes = tuple(map(tuple, np.hstack([corners, plane_shapes]).tolist()))
    layout = MemberLayout(tuple(image.tensor.field for image in images), boxes)
    yield tile_images(
        field,
        images,
        corners.tolist(),
        plane_shape.astype(int).tolist(),
        _move_origin(first, origin.tolist()).transform,
        serialize_layout(layout),
    )
