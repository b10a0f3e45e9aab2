"""Hashes of some pixels of an image, which recognize it after its file has been rewritten."""

import hashlib
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from napari_biotensor.core import axes, grid
from napari_biotensor.core.dtypes import to_native_dtype
from napari_biotensor.core.grid import Box
from napari_biotensor.core.label_sets import is_same_or_grown
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.error_translation import translate_read_errors
from napari_biotensor.formats.model import Dataset, Tensor
from napari_biotensor.server.discovery import residency
from napari_biotensor.server.discovery.records import SourceRecord

_PATCH_COUNT = 5
# More patches are tried while too many are blank.
_MAX_PATCH_COUNT = 15
_PATCH_SIDE = 128
# The patches of a tensor up to this size cover all of it.
_MAX_COVERED_BYTES = 8 * 2**20
_MAX_HEADER_FILES = 8
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
# The hash of a patch whose pixels are all equal, which says nothing about the image.
_BLANK = ""


class Evidence(NamedTuple):
    """The number of patches by how they compare with their hash."""

    equal_count: int = 0
    different_count: int = 0
    # Patches that were blank and no longer are, as in a running acquisition.
    filled_count: int = 0

    def is_not_contradicted(self) -> bool:
        return self.equal_count >= self.different_count

    def is_mostly_equal(self) -> bool:
        return self.equal_count > 0 and self.is_not_contradicted()

    def is_extended(self) -> bool:
        return self.equal_count > 0 and not self.different_count

    def is_identical(self) -> bool:
        return self.is_extended() and not self.filled_count


@dataclass(frozen=True)
class ImageSamples:
    """The samples of those tensors of a source that have stored work. The fields are stored."""

    # By field: shape, dtype, and patches as [start, stop, hash].
    tensors: dict[str, dict[str, Any]]
    # The files that were read, relative to the source's path, and their sizes and times.
    files: list[str]
    signature: str

    def read_signature(self, path: str) -> str:
        """Return the current signature of the sampled files, if the source is at `path`."""
        return _read_signature(path, self.files)

    def fits_record(self, record: SourceRecord) -> bool:
        """Return whether `record` has every sampled tensor, with the same or a grown shape."""
        tensors = {tensor["field"]: tensor for tensor in record.tensors}
        return all(
            (tensor := tensors.get(field))
            and tensor["dtype"] == sampled["dtype"]
            and is_same_or_grown(tensor["dim_labels"], tensor["shape"], sampled["shape"])
            for field, sampled in self.tensors.items()
        )

    def compare_pixels(self, dataset: Dataset) -> list[Evidence]:
        """Return the evidence for each sampled tensor. Raise `ReadError` if one is unreadable."""
        tensors = {tensor.field: tensor for tensor in dataset.tensors}
        if not self.tensors.keys() <= tensors.keys():
            raise ReadError("The file is being written: try again in a moment.")
        return [
            _compare_patches(tensors[field], sampled["patches"], dataset.path)
            for field, sampled in self.tensors.items()
        ]


def take_samples(dataset: Dataset, fields: Iterable[str]) -> ImageSamples:
    """Sample the tensors `fields` of `dataset`."""
    sampled_fields = set(fields)
    tensors = [tensor for tensor in dataset.tensors if tensor.field in sampled_fields]
    files = {
        os.path.relpath(file, dataset.path)
        for tensor in tensors
        if not tensor.remote_files
        for file in _list_sampled_files(tensor)
    }
    # Read before the pixels, so that a concurrent write leads to another comparison.
    signature = _read_signature(dataset.path, sorted(files))
    sampled_tensors = {tensor.field: _sample_tensor(tensor, dataset.path) for tensor in tensors}
    return ImageSamples(sampled_tensors, sorted(files), signature)


def _list_sampled_files(tensor: Tensor) -> Iterator[str]:
    yield from tensor.header_files[:_MAX_HEADER_FILES]
    for box in _choose_boxes(tensor):
        first_pixel = tuple(slice(span.start, span.start + 1) for span in box)
        yield from tensor.levels[0].list_files(first_pixel)


def _sample_tensor(tensor: Tensor, path: str) -> dict[str, Any]:
    patches: list[tuple[list[int], list[int], str]] = []
    for box in _choose_boxes(tensor):
        if sum(digest != _BLANK for _, _, digest in patches) == _PATCH_COUNT:
            break
        with suppress(ReadError):
            if (digest := _hash_patch(tensor, box, path)) is not None:
                patches.append(
                    (list(grid.get_box_start(box)), list(grid.get_box_stop(box)), digest)
                )
    dtype = to_native_dtype(tensor.dtype).str
    return {"shape": list(tensor.shape), "dtype": dtype, "patches": patches}


def _choose_boxes(tensor: Tensor) -> list[Box]:
    shape = tensor.shape
    if math.prod(shape) * tensor.dtype.itemsize <= _MAX_COVERED_BYTES:
        slab_shape = list(shape)
        for axis in [axis for axis, size in enumerate(shape) if size >= _PATCH_COUNT][:1]:
            slab_shape[axis] = math.ceil(shape[axis] / _PATCH_COUNT)
        tiles = grid.iter_tiles(grid.make_full_box(shape), tuple(slab_shape)) if all(shape) else ()
        return [box for _, box in tiles]
    plane_axes = axes.get_plane_axes(tensor.dim_labels, shape)
    sides = [min(size, _PATCH_SIDE if axis in plane_axes else 1) for axis, size in enumerate(shape)]
    boxes = []
    for index in range(_MAX_PATCH_COUNT):
        # A low-discrepancy sequence, from the center of the plane that is acquired first.
        fractions = (
            (0.5 * (axis in plane_axes) + index * _GOLDEN_RATIO ** (1 / (axis + 1))) % 1
            for axis in range(len(shape))
        )
        boxes.append(
            tuple(
                slice(start := int(fraction * (size - side + 1)), start + side)
                for fraction, size, side in zip(fractions, shape, sides, strict=True)
            )
        )
    return boxes


def _hash_patch(tensor: Tensor, box: Box, path: str) -> str | None:
    """Return the hash of `box`, or None if reading it would download a cloud placeholder."""
    level = tensor.levels[0]
    files = () if tensor.remote_files else level.list_files(box)
    if any(residency.is_resident([file]) is False for file in files):
        return None
    with translate_read_errors(path):
        pixels = np.ascontiguousarray(level.read_box(box), to_native_dtype(tensor.dtype))
    content = pixels.reshape(-1).view(np.uint8)
    # Compared as bytes, because NaN differs from itself.
    if np.array_equal(content[pixels.itemsize :], content[: -pixels.itemsize]):
        return _BLANK
    return hashlib.sha256(content.data).hexdigest()[:24]


def _compare_patches(tensor: Tensor, patches: list[Any], path: str) -> Evidence:
    pairs, errors = [], []
    for start, stop, old_digest in patches:
        try:
            digest = _hash_patch(tensor, grid.make_box(start, stop), path)
        except ReadError as error:
            errors.append(error)
        else:
            pairs += [] if digest is None else [(old_digest, digest)]
    if errors and not any(old != _BLANK for old, _ in pairs):
        raise errors[0]
    return Evidence(
        equal_count=sum(_BLANK != old == new for old, new in pairs),
        different_count=sum(_BLANK != old != new for old, new in pairs),
        filled_count=sum(_BLANK == old != new for old, new in pairs),
    )


def _read_signature(path: str, files: Iterable[str]) -> str:
    """Hash the sizes and modification times, which unlike change times survive a rename."""
    hasher = hashlib.blake2b(digest_size=8)
    for file in files:
        with suppress(OSError):
            status = os.stat(os.path.normpath(os.path.join(path, file)))
            hasher.update(b"%d %d" % (status.st_size, status.st_mtime_ns))
        hasher.update(b";")
    return hasher.hexdigest()
