"""Save arrays as a pyramidal OME-Zarr or OME-TIFF file, a block at a time."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from napari_biotensor.client.arrays.region import ProgressCallback, iter_block_boxes
from napari_biotensor.core import axes, grid
from napari_biotensor.core.array_image import ArrayImage
from napari_biotensor.core.downsampling import AREA, NEAREST, downsample_array
from napari_biotensor.core.grid import Box, Pixels, Shape
from napari_biotensor.core.pyramid import Level, build_pyramid, make_computed_level
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.formats.model import ImageSpec
from napari_biotensor.formats.writers.ome_tiff import write_ome_tiff
from napari_biotensor.formats.writers.ome_zarr import (
    LevelWriter,
    create_ome_zarr,
    write_labels_group,
)
from napari_biotensor.transfer.output_files import (
    check_output_path,
    find_limitation,
    is_tiff_path,
    make_unique_name,
    stage_output,
)

_CHUNK_SIDE = 512
_MAX_BLOCK_BYTES = 256 * 2**20
# The characters that some file system or Zarr does not allow in a name.
_UNSAFE_NAME_PATTERN = re.compile(r'^[._ ]+|[. ]+$|[\0-\x1f<>:"/\\|?*]')
_MAX_NAME_LENGTH = 60


def save_pyramid_file(
    path: Path,
    image: ArrayImage,
    label_sets: Sequence[ArrayImage],
    progress: ProgressCallback,
    *,
    replace_file: bool,
) -> None:
    """Write `image` and its `label_sets`. If `progress` raises, `path` is left as it was."""
    level_count = len(build_pyramid((), *_get_layout(image), is_label_set=False))
    total_bytes = sum(
        math.prod(level.shape) * entry.dtype.itemsize
        for entry in (image, *label_sets)
        for level in _list_levels(entry, level_count)
    )
    completed_bytes = 0

    def report_block(pixels: Pixels) -> None:
        nonlocal completed_bytes
        completed_bytes += pixels.nbytes
        progress(completed_bytes, total_bytes)

    with stage_output(path, replace_file=replace_file) as temporary_path:
        if is_tiff_path(path):
            # A TIFF has its levels one after another, so the reduced ones wait in a store.
            cascade = _Cascade(temporary_path.with_name("levels"), image, level_count, report_block)
            write_ome_tiff(temporary_path, cascade.spec, cascade.read_boxes, cascade.levels[1:])
            return
        _Cascade(temporary_path, image, level_count, report_block).write_store()
        names = _make_directory_names(label_sets)
        for name, label_set in zip(names, label_sets, strict=True):
            directory = temporary_path / "labels" / name
            _Cascade(directory, label_set, level_count, report_block).write_store()
        if names:
            write_labels_group(temporary_path, names)


def check_pyramid_file(
    path: Path, image: ArrayImage, label_sets: Sequence[ArrayImage], *, replace_file: bool
) -> str:
    """Raise `InvalidRequestError` if the file cannot be written. Return its limitation, or ""."""
    check_output_path(path, replace_file=replace_file)
    if label_sets and is_tiff_path(path):
        raise InvalidRequestError(
            "An OME-TIFF holds an image or its labels, not both: save as .ome.zarr, or one by one."
        )
    return find_limitation(path, _build_spec(image))


class _Cascade:
    """Reads the levels of an image in order. Each block is downsampled into the next level."""

    def __init__(
        self,
        directory: Path,
        image: ArrayImage,
        level_count: int,
        report_block: Callable[[Pixels], None],
    ) -> None:
        self.spec, self.levels = _build_spec(image), _list_levels(image, level_count)
        self._image, self._report_block = image, report_block
        create_ome_zarr(directory, self.spec, self.levels[1:])
        self._writers = [
            LevelWriter(directory, self.spec.dim_labels, i) for i in range(level_count)
        ]

    def read_boxes(self, level_index: int, boxes: Iterable[Box]) -> Iterator[tuple[Box, Pixels]]:
        """Yield `boxes` with their pixels. They start at even indices, and cover the level."""
        for box in boxes:
            pixels = self._writers[level_index][box] if level_index else self._image.read_box(box)
            if level_index + 1 < len(self.levels):
                factors, shape = self.levels[1].factors, self.levels[level_index + 1].shape
                reduced = downsample_array(pixels, factors, self.levels[1].method)
                self._writers[level_index + 1][grid.downscale_box(box, factors, shape)] = reduced
            self._report_block(pixels)
            yield box, pixels

    def write_store(self) -> None:
        itemsize = self.spec.dtype.itemsize
        for level_index, level in enumerate(self.levels):
            boxes = iter_block_boxes(level.shape, self._choose_block_shape(), itemsize)
            for box, pixels in self.read_boxes(level_index, boxes):
                if not level_index:
                    self._writers[0][box] = pixels

    def _choose_block_shape(self) -> Shape:
        """Return whole output chunks that cover an input chunk, so that it is decoded once."""
        chunk_shape = self.spec.chunk_shape
        counts = grid.ceil_div(self._image.chunk_shape, chunk_shape)
        block_shape = tuple(size * count for size, count in zip(chunk_shape, counts, strict=True))
        is_small = math.prod(block_shape) * self.spec.dtype.itemsize <= _MAX_BLOCK_BYTES
        return block_shape if is_small else chunk_shape


def _get_layout(image: ArrayImage) -> tuple[tuple[str, ...], Shape]:
    return image.transform.dim_labels, image.shape


def _list_levels(image: ArrayImage, level_count: int) -> list[Level]:
    plane_axes = axes.get_plane_axes(*_get_layout(image))
    method = AREA if image.image_label is None else NEAREST
    return [
        make_computed_level(
            image.shape,
            [2**index if axis in plane_axes else 1 for axis in range(len(image.shape))],
            method,
        )
        for index in range(level_count)
    ]


def _build_spec(image: ArrayImage) -> ImageSpec:
    dim_labels, shape = _get_layout(image)
    plane_axes = (
        *axes.get_plane_axes(dim_labels, shape),
        axes.find_samples_axis(dim_labels, shape),
    )
    chunk_shape = [_CHUNK_SIDE if axis in plane_axes else 1 for axis in range(len(shape))]
    chunks = grid.clip_chunk_shape(chunk_shape, shape)
    spec = ImageSpec(image.name, dim_labels, shape, image.dtype, chunks, image.transform)
    return replace(
        spec, channels=image.channels, image_label=image.image_label, features=image.features
    )


def _make_directory_names(label_sets: Sequence[ArrayImage]) -> list[str]:
    names: list[str] = []
    for label_set in label_sets:
        name = _UNSAFE_NAME_PATTERN.sub("-", label_set.name[:_MAX_NAME_LENGTH]) or "labels"
        names.append(make_unique_name(name, names, f"-{len(names) + 1}"))
    return names
