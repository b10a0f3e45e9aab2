"""Build the tensor that has open images side by side, or along a new first axis."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from napari_biotensor.core import axes, grid
from napari_biotensor.core.absent_planes import ABSENT_PLANE, PlaneMask
from napari_biotensor.core.grid import Box, Index, Pixels, Shape
from napari_biotensor.core.metadata.ome_parsing import Channel, Metadata, parse_channels
from napari_biotensor.core.metadata.ome_serialization import build_ome_attributes
from napari_biotensor.core.transform import Transform
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.model import Dataset, StoredLevel, Tensor
from napari_biotensor.formats.virtual.assembly import Assembly, Member, index_members

# A longer side results from invalid positions, and not from a stage.
MAX_PLANE_SIDE = 2**26
_SCALE_DIGITS = 5


class MemberImage(NamedTuple):
    """A tensor with y and x axes, and its parsed metadata."""

    tensor: Tensor
    transform: Transform
    channels: tuple[Channel, ...]

    @classmethod
    def from_tensor(cls, tensor: Tensor, dataset: Dataset) -> "MemberImage":
        transform = _to_standard_units(dataset.get_transform(tensor))
        metadata = dataset.metadata | tensor.metadata
        return cls(tensor, transform, parse_channels(metadata, tensor.field))

    @property
    def plane_axes(self) -> list[int]:
        return list(axes.get_plane_axes(self.tensor.dim_labels, self.tensor.shape))

    @property
    def plane_shape(self) -> Shape:
        return tuple(self.tensor.shape[axis] for axis in self.plane_axes)

    @property
    def compatibility_key(self) -> Hashable:
        """Equal for images whose pixels mean the same, so that one tensor can hold them."""
        tensor, transform = self.tensor, self.transform
        labels = zip(tensor.dim_labels, tensor.shape, transform.axes, strict=True)
        entries = tuple(
            (label, size)
            if axes.get_role(label) in ("c", "s")
            # The measured interval of a time axis differs slightly between positions.
            else (label, axes.get_role(label) != "t" and f"{axis.scale:.{_SCALE_DIGITS}g}")
            for label, size, axis in labels
        )
        names = tuple(channel.name for channel in self.channels)
        return entries, tensor.dtype.kind, tensor.dtype.itemsize, transform.direction, names


_to_standard_units = lru_cache(16)(Transform.to_standard_units)


def has_plane(tensor: Tensor) -> bool:
    has_axes = all(axes.find_axis(role, tensor.dim_labels) is not None for role in "yx")
    return has_axes and 0 not in tensor.shape


def tile_images(
    field: str,
    images: Sequence[MemberImage],
    corners: Sequence[Sequence[int]],
    plane_shape: Sequence[int],
    transform: Transform,
    metadata: Metadata,
) -> Tensor:
    """Return the tensor that has each image at the y and x of its corner, later ones on top."""
    y_axis, x_axis = images[0].plane_axes
    shape = list(_get_max_shape(images))
    shape[y_axis], shape[x_axis] = plane_shape
    members = []
    for image, (y, x) in zip(images, corners, strict=True):
        corner = [0] * len(shape)
        corner[y_axis], corner[x_axis] = y, x
        members.append(_make_member(image.tensor, tuple(corner)))
    is_label_set = "image-label" in metadata
    assembly = Assembly(images[0].tensor, tuple(shape), index_members(members), is_label_set, True)
    mask = _stack_absent_planes(images)
    mask = None if mask is None else np.asarray(mask.any(axis=0))
    tensor = _build_tensor(field, assembly, images, transform, mask)
    return replace(tensor, metadata=tensor.metadata | metadata, fills_absent_planes=True)


def stack_images(field: str, images: Sequence[MemberImage], axis_label: str) -> Tensor:
    """Return the tensor whose first axis selects an image. Smaller images are padded with 0."""
    first = images[0]
    members = [
        _make_member(image.tensor, (index, *[0] * len(first.tensor.shape)))
        for index, image in enumerate(images)
    ]
    shape = (len(images), *_get_max_shape(images))
    transform = first.transform.select_axes((axis_label, *first.tensor.dim_labels))
    offset = transform.offset
    offset[np.add(first.plane_axes, 1)] = 0
    assembly = Assembly(first.tensor, shape, index_members(members))
    mask = _stack_absent_planes(images)
    tensor = _build_tensor(field, assembly, images, transform.with_offset(offset), mask)
    if mask is None or tensor.fills_absent_planes:
        return tensor
    return replace(tensor, levels=tuple(_reject_planes(level, mask) for level in tensor.levels))


def _reject_planes(level: StoredLevel, mask: PlaneMask) -> StoredLevel:
    """Return `level` with an error for the planes in `mask`, which would be padded with 0."""

    def read_box(box: Box) -> Pixels:
        spans = zip(box, mask.shape, strict=True)
        if mask[tuple(span if size > 1 else slice(None) for span, size in spans)].any():
            raise ReadError("This plane was never acquired at this position.", ABSENT_PLANE)
        return level.read_box(box)

    return replace(level, read_box=read_box)


def _make_member(tensor: Tensor, corner: Index) -> Member:
    return Member(corner, (1,) * (len(corner) - len(tensor.shape)) + tensor.shape, lambda: tensor)


def _get_max_shape(images: Sequence[MemberImage]) -> Shape:
    return tuple(map(max, zip(*(image.tensor.shape for image in images), strict=True)))


def _stack_absent_planes(images: Sequence[MemberImage]) -> PlaneMask | None:
    """Return, for each image, the planes that it lacks or that are beyond its end."""
    max_shape, y_axis = _get_max_shape(images), images[0].plane_axes[0]
    mask_shape = (*max_shape[:y_axis], *[1] * (len(max_shape) - y_axis))
    masks = None
    for index, image in enumerate(images):
        shape, mask = image.tensor.shape[:y_axis], image.tensor.levels[0].absent_planes
        if mask is not None or shape != max_shape[:y_axis]:
            masks = np.zeros((len(images), *mask_shape), bool) if masks is None else masks
            masks[index] = True
            masks[index][grid.make_full_box(shape)] = False if mask is None else mask
    return masks


def _build_tensor(
    field: str,
    assembly: Assembly,
    images: Sequence[MemberImage],
    transform: Transform,
    absent_planes: PlaneMask | None,
) -> Tensor:
    first, tensors = images[0].tensor, [image.tensor for image in images]
    base_level, *reduced_levels = assembly.build_levels()
    channels = [_merge_channel(c) for c in zip(*(i.channels for i in images), strict=True)]
    return Tensor(
        field,
        transform.dim_labels,
        first.dtype,
        (replace(base_level, absent_planes=absent_planes), *reduced_levels),
        first.header_files,
        tuple(dict.fromkeys(path for tensor in tensors for path in tensor.data_paths)),
        build_ome_attributes(transform, channels),
        first.remote_files,
        first.header_keys,
        has_unsafe_codec=any(tensor.has_unsafe_codec for tensor in tensors),
        has_headers_in_data=bool(first.data_paths)
        and any(tensor.header_files != first.header_files for tensor in tensors),
        fills_absent_planes=first.fills_absent_planes,
        is_virtual=True,
    )


def _merge_channel(channels: Sequence[Channel]) -> Channel:
    """Return the first of `channels`, with a window that includes all of theirs."""
    windows = [channel.window for channel in channels if channel.window]
    if len(windows) < len(channels):
        return replace(channels[0], window=None)
    starts, ends = zip(*windows, strict=True)
    return replace(channels[0], window=(min(starts), max(ends)))
