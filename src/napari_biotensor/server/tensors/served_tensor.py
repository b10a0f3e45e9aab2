"""A tensor as the protocol presents it: its chunk grid, its pyramid and its calibration."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from typing import TypeVar

import numpy as np

from napari_biotensor.core import grid
from napari_biotensor.core.absent_planes import AbsentPlanes
from napari_biotensor.core.chunking import (
    choose_computed_chunk,
    choose_tile_shape,
    choose_transfer_chunk,
)
from napari_biotensor.core.downsampling import AREA, NEAREST, STORED, parse_method
from napari_biotensor.core.dtypes import to_native_dtype
from napari_biotensor.core.grid import Box, Index, Pixels, Shape
from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.core.metadata.transform_parsing import parse_transform
from napari_biotensor.core.pyramid import Level, build_pyramid, make_computed_level, matches_factors
from napari_biotensor.core.transform import Transform
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.formats.model import StoredBlocks, StoredLevel, Tensor, truncate_frames
from napari_biotensor.formats.stored_levels import describe_stored_levels
from napari_biotensor.protocol.array_ids import get_image_id, is_label_set_id
from napari_biotensor.protocol.chunks.codecs import LOSSY_CODECS
from napari_biotensor.server.tensors.content_version import ContentVersion

T = TypeVar("T")

# All input pixels of one averaged output pixel must be in memory at the same time.
MAX_AREA_PIXELS = 2**24


@dataclass(frozen=True, eq=False)
class ServedTensor:
    """A scanned or uploaded tensor, with its array id and content version."""

    array_id: str
    source_type: str
    tensor: Tensor
    metadata: Metadata
    version: ContentVersion
    # Raises if a path is outside the served roots.
    check_paths: Callable[[Iterable[str]], None] = lambda paths: None
    # For an upload: the chunk shape, and the scale and unit of each axis, that it was created with.
    fixed_chunk_shape: Shape | None = None
    fixed_calibration: tuple[tuple[float, str], ...] | None = None
    # Whether it is an upload that version 1 stored.
    is_from_version_1: bool = False
    # For an upload: the token of the first upload with which it shares chunks, or else its own.
    origin_token: str = ""

    @property
    def has_former_layout(self) -> bool:
        """Whether version 1 served its pixels at other indices."""
        return bool(self.tensor.version_1 and self.tensor.version_1.layout)

    @cached_property
    def transform(self) -> Transform:
        transform = parse_transform(self.metadata, self.tensor.dim_labels, self.tensor.field)
        if self.fixed_calibration is None:
            return transform
        entries = zip(transform.axes, self.fixed_calibration, strict=True)
        return replace(transform, axes=tuple(axis.with_scale(*size) for axis, size in entries))

    @cached_property
    def absent_planes(self) -> AbsentPlanes | None:
        mask = self.tensor.levels[0].absent_planes
        if mask is None or not mask.any():
            return None
        return AbsentPlanes(
            mask.shape, np.packbits(mask).tobytes(), self.tensor.fills_absent_planes
        )

    @cached_property
    def chunk_shape(self) -> Shape:
        """The transfer chunk shape of level 0."""
        return self.fixed_chunk_shape or self._choose_chunk_shape(self.tensor.levels[0])

    @cached_property
    def levels(self) -> tuple[Level, ...]:
        """The pyramid, of stored and computed levels."""
        return self._build_pyramid(level for level, _ in self._stored_levels)

    @cached_property
    def integer_levels(self) -> tuple[Level, ...]:
        """The pyramid for clients that locate a level's pixels by its integer factors."""
        shape = self.tensor.shape
        return self._build_pyramid(
            level
            for level, _ in self._stored_levels
            if matches_factors(level.shape, level.factors, shape)
        )

    def _build_pyramid(self, stored_levels: Iterable[Level]) -> tuple[Level, ...]:
        tensor = self.tensor
        stored = list(stored_levels) if len(tensor.levels) > 1 else []
        is_label_set = is_label_set_id(self.array_id) or "image-label" in self.metadata
        return build_pyramid(stored, tensor.dim_labels, tensor.shape, is_label_set=is_label_set)

    @cached_property
    def _served_levels(self) -> dict[tuple[Shape, str], "ServedLevel"]:
        """The levels of the pyramid, by their factors and method."""
        keys = ((level.factors, level.method) for level in self.levels)
        return {key: self._create_level(*key) for key in keys}

    def select_version(self, token: bytes) -> "ServedTensor":
        """Return the tensor with the frames that it had at `token`, or raise if it has changed."""
        self.version.verify_token(token)
        frame_count = self.version.get_frame_count(token)
        if frame_count is None or frame_count == self.tensor.shape[0]:
            return self
        return self._truncate(frame_count)

    @cached_property
    def _truncate(self) -> Callable[[int], "ServedTensor"]:
        return lru_cache(4)(lambda count: replace(self, tensor=truncate_frames(self.tensor, count)))

    def get_level(self, factors: Sequence[int], method: str) -> "ServedLevel":
        """Return the level for a request's `scale_hint` and `reduction_method`."""
        return self._served_levels.get((tuple(factors), method)) or self._create_level(
            factors, method
        )

    def _create_level(self, factors: Sequence[int], method: str) -> "ServedLevel":
        shape = self.tensor.shape
        base_level = self.tensor.levels[0]
        factors = tuple(factors) or (1,) * len(shape)
        method = parse_method(method)
        if len(factors) != len(shape):
            raise InvalidRequestError(
                f"scale_hint must have length ndim ({len(shape)}); got {factors}.", "scale_rank"
            )
        if min(factors, default=1) < 1:
            raise InvalidRequestError(
                f"scale_hint must have only positive factors; got {factors}.", "scale_not_positive"
            )
        if math.prod(factors) == 1:
            return ServedLevel(self, Level(factors, NEAREST, shape), base_level, self.chunk_shape)
        if method == STORED:
            if factors not in self._stored_levels_by_factors:
                raise InvalidRequestError(
                    f"No level is stored at scale_hint={factors}.", "no_level"
                )
            return ServedLevel(self, *self._stored_levels_by_factors[factors])
        if method == AREA and math.prod(factors) > MAX_AREA_PIXELS:
            raise InvalidRequestError(
                f"At most {MAX_AREA_PIXELS:,} pixels can be averaged into one; "
                f"got scale_hint={factors}.",
                "scale_too_large",
            )
        level = make_computed_level(shape, factors, method)
        # A client derives the grid of a level that is not advertised from that of level 0.
        chunk_shape = grid.clip_chunk_shape(self.chunk_shape, level.shape)
        if level in self.levels:
            chunk_shape = choose_computed_chunk(
                self.tensor.dim_labels, level.shape, self.chunk_shape, factors
            )
        return ServedLevel(self, level, base_level, chunk_shape)

    @cached_property
    def _stored_levels(self) -> list[tuple[Level, StoredLevel]]:
        return list(zip(describe_stored_levels(self.tensor), self.tensor.levels, strict=True))

    @cached_property
    def _stored_levels_by_factors(self) -> dict[Shape, tuple[Level, StoredLevel, Shape]]:
        """The stored levels that are in the pyramid, each with its transfer chunk shape."""
        return {
            level.factors: (level, stored, self._choose_chunk_shape(stored))
            for level, stored in self._stored_levels
            if level in self.levels
        }

    def _choose_chunk_shape(self, level: StoredLevel) -> Shape:
        if level.is_assembled:
            return level.block_shape
        tensor = self.tensor
        return choose_transfer_chunk(
            tensor.dim_labels, level.shape, level.block_shape, tensor.dtype.itemsize
        )


@dataclass(frozen=True)
class ServedLevel:
    """One level of a served tensor, stored or computed."""

    served: ServedTensor
    level: Level
    # The stored level that is read. For a computed level, this is level 0.
    source: StoredLevel
    chunk_shape: Shape

    @property
    def is_computed(self) -> bool:
        return self.level.is_reduced and not self.level.native

    @property
    def is_derived(self) -> bool:
        """Whether each chunk is reduced from many more pixels or files, and is therefore cached."""
        return self.is_computed or self.source.is_assembled

    @cached_property
    def tile_shape(self) -> Shape:
        """The shape of the chunks of the second grid, which is for views."""
        tensor, blocks = self.served.tensor, None if self.is_computed else self.source.blocks
        is_lossy = blocks and blocks.encoding.codec in LOSSY_CODECS
        return choose_tile_shape(
            tensor.dim_labels,
            self.level.shape,
            self.chunk_shape if self.is_computed else self.source.block_shape,
            self.chunk_shape,
            # Each part of a remote block would download all of it.
            can_cut_blocks=not (is_lossy or tensor.remote_files),
        )

    def get_chunk_box(self, index: Index) -> Box:
        return grid.get_chunk_box(index, self.chunk_shape, self.level.shape)

    def get_aligned_blocks(self, chunk_shape: Shape) -> StoredBlocks | None:
        """Return the stored blocks, if each chunk of `chunk_shape` consists of entire blocks."""
        blocks = None if self.is_computed else self.source.blocks
        is_aligned = blocks and all(
            size % block_size == 0 or size >= level_size
            for size, block_size, level_size in zip(
                chunk_shape, blocks.shape, self.level.shape, strict=True
            )
        )
        return blocks if is_aligned else None

    def list_files(self, box: Box) -> list[str]:
        """Return the data files that `box` of this level depends on."""
        if self.is_computed:
            box = grid.upscale_box(box, self.level.factors, self.source.shape)
        return list(self.source.list_files(box))

    def fetch_stamps(self, boxes: Sequence[Box], version: bytes) -> list[bytes]:
        """Return the current stamp of each box of this level, without reading its pixels."""
        file_lists = list(map(self.list_files, boxes))
        self.served.version.prepare_read(version)
        self.served.version.refresh_files({file for files in file_lists for file in files})
        return self.served.version.stamp_chunks(version, file_lists)

    def read_verified(
        self, read: Callable[[], T], source_boxes: Sequence[Box], version: bytes
    ) -> tuple[T, list[bytes]]:
        """Call `read`, which reads `source_boxes` of `source`; return its result and their stamps.

        Raise `ContentChangedError` unless the data belongs to `version`.
        """
        file_lists = [list(self.source.list_files(box)) for box in source_boxes]
        self.served.check_paths({file for files in file_lists for file in files})
        self.served.version.prepare_read(version)
        try:
            result = read()
        finally:
            # Verified after the read, to detect a concurrent write. If the read failed because of
            # that write, `ContentChangedError` replaces its error.
            stamps = self.served.version.stamp_chunks(version, file_lists)
        return result, stamps

    def read_source(self, box: Box, version: bytes) -> Pixels:
        """Read `box` of `source` in native byte order. Raise unless it belongs to `version`."""
        pixels, _ = self.read_verified(partial(self.source.read_box, box), [box], version)
        return pixels.astype(to_native_dtype(pixels.dtype), copy=False)


def add_label_source(metadata: Metadata, array_id: str) -> Metadata:
    """Return a label set's `metadata` with its image's array id as the `image-label` source."""
    image_label = metadata.get("image-label")
    if not isinstance(image_label, dict):
        image_label = {}
    source = {"image": get_image_id(array_id)}
    return {**metadata, "image-label": {**image_label, "source": source}}
