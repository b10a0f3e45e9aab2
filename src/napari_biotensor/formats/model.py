"""The data model that all formats share: a dataset has tensors, and a tensor has stored levels."""

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from napari_biotensor.core import axes
from napari_biotensor.core.absent_planes import PlaneMask
from napari_biotensor.core.grid import Box, Pixels, Shape, clip_chunk_shape
from napari_biotensor.core.metadata.ome_parsing import Channel, Metadata
from napari_biotensor.core.metadata.transform_parsing import parse_transform
from napari_biotensor.core.transform import Transform
from napari_biotensor.protocol.rois import Roi
from napari_biotensor.protocol.wire_pb2 import BlockEncoding

if TYPE_CHECKING:
    import pyarrow as pa

# Takes paths that a dataset's metadata references. Raises `ReadError` if any may not be read.
PathCheck = Callable[[Iterable[str]], None]
# The key in `Dataset.metadata` that maps the name of each skipped entry to the reason.
NOT_SERVED = "not_served"


def list_no_files(box: Box) -> Iterable[str]:
    return ()


@dataclass(frozen=True)
class StoredBlocks:
    """The compressed blocks of a level, in a codec that a client can decode."""

    # The shape of a block, whose values are in C order. It can exceed that of the level.
    shape: Shape
    encoding: BlockEncoding
    # Returns the bytes of the block that starts with each box. They are empty for a block that
    # consists of the fill value. Must be thread-safe.
    read_blocks: Callable[[Sequence[Box]], list[bytes]]


class RemoteFiles(Protocol):
    """The files of a store at a URL, each with a stamp that changes with its content."""

    @property
    def change_time_ns(self) -> int:
        """A time after which a file has been seen to change; 0 if none has."""

    def get_stamps(self, keys: Sequence[str]) -> list[bytes]:
        """Return the stamps that the files had when they were last requested."""

    def refresh_metadata(self, keys: Sequence[str]) -> None:
        """Request the current stamps of metadata files."""

    def refresh_chunks(self, keys: Sequence[str]) -> None:
        """Request the current stamps of chunk files."""


class FrameFiles(Protocol):
    """The files of a tensor that can grow along its first axis, whose indices are its frames."""

    # Changes with the set of files, if the header files do not.
    listing_key: str

    def get_layout_key(self, frame_count: int) -> str:
        """Return a hash of all that defines the pixels of the first frames, except their files."""

    def find_frame(self, path: str) -> int | None:
        """Return the first frame in a file or a directory, or None if it belongs to no frame."""

    def count_frames(self) -> tuple[int, int]:
        """Return the current `FrameStatus.complete_count` and `FrameStatus.final_count`."""

    def get_write_deadline(self, frame: int) -> float:
        """Return the time until which the incomplete `frame` must not be read with fill values."""

    def is_outdated(self) -> bool:
        """Return whether opening the dataset again could find other frames."""


@dataclass(frozen=True)
class StoredLevel:
    """One resolution level as it is stored in the file."""

    shape: Shape
    # The smallest unit of decoding; 1 along an axis that can be split at any index.
    block_shape: Shape
    # Returns the pixels of a box, in any byte order. Must be thread-safe.
    read_box: Callable[[Box], Pixels]
    # Returns the files that a box is read from, excluding `Tensor.header_files`.
    list_files: Callable[[Box], Iterable[str]] = list_no_files
    # Downsampling factors relative to level 0, as the file declares them.
    # If None, they are derived from the shapes.
    factors: tuple[float, ...] | None = None
    # If not None, decoding these blocks must give exactly the result of `read_box`.
    blocks: StoredBlocks | None = None
    # The center of the first pixel in level-0 pixels. If None, it is the center of a block.
    origin: tuple[float, ...] | None = None
    absent_planes: PlaneMask | None = dataclasses.field(default=None, compare=False)
    # Whether it is a reduced level of a virtual tensor, which is slow to read and worth caching.
    is_assembled: bool = False


@dataclass(frozen=True)
class TileGrid:
    """The stage positions of a tensor's tiles, which its transform does not describe."""

    # The labels of the axes that enumerate the tiles. Without any, the tensor is one tile.
    dim_labels: tuple[str, ...]
    # For each tile in C order: its y and x in pixels from the tensor's origin, or None if absent.
    offsets: tuple[tuple[float, float] | None, ...]


@dataclass(frozen=True)
class FormerLayout:
    """The axes that version 1 gave a tensor, if its pixels have other indices now."""

    dim_labels: tuple[str, ...]
    shape: Shape
    # Converts former indices to current ones. Both arrays have one row for each axis.
    map_indices: Callable[[Pixels], Pixels]


@dataclass(frozen=True)
class Version1View:
    """How version 1 presented a tensor that has since changed in its values or geometry.

    The server uses this to keep the work that was stored against it in place.
    """

    # Whether the first pixel was at its current position, and not at 0.
    has_origin: bool = True
    layout: FormerLayout | None = None


@dataclass(frozen=True)
class Tensor:
    """One array of a dataset. `levels` starts with the full resolution."""

    # The part of the array id after the source id. Empty for a source's only image.
    field: str
    dim_labels: tuple[str, ...]
    dtype: np.dtype[Any]
    levels: tuple[StoredLevel, ...]
    # The few files that define the tensor. A change to any of them is a new content version.
    header_files: tuple[str, ...]
    # Additional files and directories that contain its pixels. There may be millions of files.
    data_paths: Sequence[str] = ()
    # Metadata, including calibration, in a layout that `core.metadata.ome_parsing` reads.
    # Its keys override those of `Dataset.metadata`.
    metadata: Metadata = dataclasses.field(default_factory=dict)
    # For a store at a URL: its files, and the keys that correspond to `header_files`.
    # `StoredLevel.list_files` then returns keys.
    remote_files: RemoteFiles | None = None
    header_keys: tuple[str, ...] = ()
    # Whether corrupt data may crash the native decoder that `StoredLevel.read_box` calls.
    has_unsafe_codec: bool = False
    # Whether `data_paths` have headers too, so that the tensor is reopened if one changes.
    has_headers_in_data: bool = False
    # Whether absent planes read as zeros, and not as errors.
    fills_absent_planes: bool = False
    # None if version 1 presented the tensor in the same way, or could not read it.
    version_1: Version1View | None = None
    tiles: TileGrid | None = None
    frames: FrameFiles | None = None
    # Whether it combines the dataset's other tensors, beside which the catalog does not list it.
    is_virtual: bool = False
    # The annotations in the file. Their planes are keyed by axis role.
    rois: Sequence[Roi] = ()
    # For a label set in a directory: the path that its feature file has, if there is one.
    feature_file: str = ""

    @property
    def shape(self) -> Shape:
        """The shape of level 0."""
        return self.levels[0].shape


@dataclass(frozen=True)
class Dataset:
    """The tensors and metadata of one source, which may consist of several files."""

    # The file or directory that identifies the dataset. It may differ from the opened path.
    path: str
    source_type: str
    tensors: tuple[Tensor, ...]
    metadata: Metadata = dataclasses.field(default_factory=dict)
    # Other files and directories that were read to describe it. They are not separate sources.
    members: tuple[str, ...] = ()
    # The name to display, if that of `path` says nothing about the content.
    display_name: str = ""

    def get_transform(self, tensor: Tensor) -> Transform:
        return parse_transform(self.metadata | tensor.metadata, tensor.dim_labels, tensor.field)


@dataclass(frozen=True)
class ImageSpec:
    """The properties of an image that a writer needs in addition to its pixels."""

    name: str
    dim_labels: tuple[str, ...]
    shape: Shape
    dtype: np.dtype[Any]
    chunk_shape: Shape
    transform: Transform
    channels: tuple[Channel, ...] = ()
    # The OME-Zarr `image-label` attribute. If it is not None, the image is a label set.
    image_label: Metadata | None = None
    # The feature table of a label set.
    features: "pa.Table | None" = None


def rearrange_axes(tensor: Tensor, new_axes: Sequence[int | str]) -> Tensor:
    """Return `tensor` with its axes reordered, inserted or removed.

    An integer in `new_axes` selects an existing axis, and a string inserts an axis of length 1
    with that label. Axes that are not selected must have length 1.
    """
    if list(new_axes) == list(range(len(tensor.dim_labels))):
        return tensor
    return replace(
        tensor,
        dim_labels=tuple(
            axis if isinstance(axis, str) else tensor.dim_labels[axis] for axis in new_axes
        ),
        levels=tuple(_rearrange_level(level, new_axes) for level in tensor.levels),
        frames=tensor.frames if list(new_axes[:1]) == [0] else None,
    )


def truncate_frames(tensor: Tensor, frame_count: int) -> Tensor:
    """Return `tensor` as it was when its first axis had the length `frame_count`."""

    def truncate_level(level: StoredLevel) -> StoredLevel:
        shape, mask = (frame_count, *level.shape[1:]), level.absent_planes
        return replace(
            level,
            shape=shape,
            block_shape=clip_chunk_shape(level.block_shape, shape),
            absent_planes=None if mask is None else mask[:frame_count],
        )

    return replace(tensor, levels=tuple(map(truncate_level, tensor.levels)))


def select_index(tensor: Tensor, axis: int, index: int) -> Tensor:
    """Return the slice of `tensor` at `index` along `axis`, with `axis` removed."""

    def to_source_box(box: Box) -> Box:
        return (*box[:axis], slice(index, index + 1), *box[axis + 1 :])

    def slice_level(level: StoredLevel) -> StoredLevel:
        mask = level.absent_planes
        return replace(
            level,
            read_box=lambda box: level.read_box(to_source_box(box)),
            list_files=lambda box: level.list_files(to_source_box(box)),
            blocks=level.blocks and _map_block_boxes(level.blocks, to_source_box),
            absent_planes=None if mask is None else mask.take([index], axis, mode="clip"),
        )

    retained_axes = [other for other in range(len(tensor.shape)) if other != axis]
    sliced = replace(tensor, levels=tuple(map(slice_level, tensor.levels)))
    return rearrange_axes(sliced, retained_axes)


def squeeze_axes(tensor: Tensor) -> Tensor:
    """Return `tensor` without its axes of length 1, except for y and x."""
    retained_axes = [
        axis
        for axis, (label, size) in enumerate(zip(tensor.dim_labels, tensor.shape, strict=True))
        if size != 1 or axes.get_role(label) in ("y", "x")
    ]
    return rearrange_axes(tensor, retained_axes)


def to_canonical_order(tensor: Tensor) -> Tensor:
    """Return `tensor` with its axes in the order that the protocol requires."""
    return rearrange_axes(tensor, axes.get_canonical_order(tensor.dim_labels, tensor.shape))


def mark_changed(tensor: Tensor, *, has_new_origin: bool = False) -> Tensor:
    """Return `tensor` with a `version_1`, which records that it was presented differently."""
    view = tensor.version_1 or Version1View()
    return replace(
        tensor, version_1=replace(view, has_origin=view.has_origin and not has_new_origin)
    )


def mark_reshaped(tensor: Tensor, former_labels: Sequence[str], former_shape: Shape) -> Tensor:
    """Record that version 1 read the values of `tensor`, in C order, with other axes.

    Neither `tensor` nor the former axes are in canonical order yet.
    """
    former_order = axes.get_canonical_order(former_labels, former_shape)
    order = list(axes.get_canonical_order(tensor.dim_labels, tensor.shape))

    def map_indices(indices: Pixels) -> Pixels:
        flat_indices = np.ravel_multi_index(tuple(indices[np.argsort(former_order)]), former_shape)
        return np.array(np.unravel_index(flat_indices, tensor.shape))[order]

    labels = tuple(former_labels[axis] for axis in former_order)
    layout = FormerLayout(labels, tuple(former_shape[axis] for axis in former_order), map_indices)
    return replace(tensor, version_1=replace(tensor.version_1 or Version1View(), layout=layout))


def _rearrange_level(level: StoredLevel, new_axes: Sequence[int | str]) -> StoredLevel:
    stored_axes = range(len(level.shape))
    order = [axis for axis in new_axes if isinstance(axis, int)]
    order += [axis for axis in stored_axes if axis not in new_axes]

    def rearrange_values(values: Sequence[Any], default: int = 1) -> tuple[Any, ...]:
        return tuple(default if isinstance(axis, str) else values[axis] for axis in new_axes)

    def to_stored_box(box: Box) -> Box:
        return tuple(
            box[new_axes.index(axis)] if axis in new_axes else slice(0, 1) for axis in stored_axes
        )

    def read_box(box: Box) -> Pixels:
        pixels = level.read_box(to_stored_box(box)).transpose(order)
        return pixels.reshape([span.stop - span.start for span in box])

    blocks = level.blocks
    if blocks:
        # A block's bytes stay valid only if its axes of length above 1 keep their order.
        long_axes = [axis for axis in stored_axes if blocks.shape[axis] > 1]
        has_same_layout = long_axes == [axis for axis in new_axes if axis in long_axes]
        blocks = replace(blocks, shape=rearrange_values(blocks.shape))
        blocks = _map_block_boxes(blocks, to_stored_box) if has_same_layout else None
    mask = level.absent_planes
    return StoredLevel(
        rearrange_values(level.shape),
        rearrange_values(level.block_shape),
        read_box,
        lambda box: level.list_files(to_stored_box(box)),
        level.factors and rearrange_values(level.factors),
        blocks,
        level.origin and rearrange_values(level.origin, default=0),
        None if mask is None else mask.transpose(order).reshape(rearrange_values(mask.shape)),
        level.is_assembled,
    )


def _map_block_boxes(blocks: StoredBlocks, map_box: Callable[[Box], Box]) -> StoredBlocks:
    return replace(blocks, read_blocks=lambda boxes: blocks.read_blocks(list(map(map_box, boxes))))
