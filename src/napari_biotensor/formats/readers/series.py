"""Read the files that a pattern names as one tensor, from their listing and one header."""

import hashlib
import math
import os
import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice, product
from operator import attrgetter
from threading import Lock
from typing import Any

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from napari_biotensor.core import axes, grid
from napari_biotensor.core.frames import count_complete_frames
from napari_biotensor.core.grid import Box, Index
from napari_biotensor.core.member_layout import OMITTED_MEMBERS
from napari_biotensor.core.metadata.ome_parsing import Channel
from napari_biotensor.core.metadata.ome_serialization import build_ome_attributes
from napari_biotensor.core.transform import AxisCalibration
from napari_biotensor.errors import InvalidRequestError, NotFoundError, ReadError
from napari_biotensor.formats import registry
from napari_biotensor.formats.error_translation import translate_read_errors
from napari_biotensor.formats.level_composition import make_absent_error, mark_absent_frames
from napari_biotensor.formats.metadata import SPACING_TOLERANCE
from napari_biotensor.formats.model import (
    Dataset,
    PathCheck,
    Tensor,
    squeeze_axes,
    to_canonical_order,
)
from napari_biotensor.formats.virtual.assembly import Assembly, Member
from napari_biotensor.formats.virtual.composition import MemberImage
from napari_biotensor.protocol.series.listing import SeriesListing, list_series
from napari_biotensor.protocol.series.pattern import parse_pattern, shorten_pattern

_MAX_OPEN_FILES = 256
_MAX_NAMED_FILES = 20
# A directory's time can stay the same across changes within this many seconds.
_TIMESTAMP_RESOLUTION = 0.02
_COARSE_TIMESTAMP_RESOLUTION = 2.0
# A file counts as written once it has not changed for the first time, and can be read. After the
# second time, it is not checked.
_SETTLE_TIME, _WRITE_TIMEOUT = 0.15, 600.0
_MAX_CHECKED_FILES = 2


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """List the directory of the pattern `path`, and read the header of its first file."""
    directory, name = os.path.split(path)
    listing_time, directory_stamp = time.time(), _read_stamp(directory)
    try:
        listing = list_series(parse_pattern(name), _iter_names(directory))
    except (InvalidRequestError, NotFoundError) as error:
        raise ReadError(str(error)) from error
    files = _SeriesFiles(directory, listing, check_paths, listing_time, directory_stamp)
    return Dataset(path, "series", (files.build_tensor(),), {}, (directory,), shorten_pattern(name))


class _PathList(Sequence[str]):
    """The paths of `names`, which are built when they are needed."""

    def __init__(self, prefix: str, names: NDArray[np.bytes_]) -> None:
        self._prefix, self._names = prefix, names

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return tuple(_PathList(self._prefix, self._names[index]))
        return self._prefix + os.fsdecode(self._names[index])


class _SeriesFiles:
    """The members of a series, which are opened when they are read, and its `FrameFiles`."""

    def __init__(
        self,
        directory: str,
        listing: SeriesListing,
        check_paths: PathCheck,
        listing_time: float,
        directory_stamp: tuple[int, ...],
    ) -> None:
        self._prefix = os.path.join(directory, "")
        self._listing = listing
        self._check_paths = check_paths
        self._listing_time = listing_time
        self._directory_stamp = directory_stamp
        self._paths = _PathList(self._prefix, listing.names)
        self.listing_key = hashlib.blake2b(listing.names.data, digest_size=8).hexdigest()
        self._first = self._open_file(self._paths[0])
        # A z axis follows the axes of the files. The series then has no frames.
        labels, shape = self._get_labels(), (*listing.file_indices.shape, *self._first.tensor.shape)
        self._first_axis = axes.get_canonical_order(labels, shape)[0]
        self._frame_count = shape[self._first_axis]

    def build_tensor(self) -> Tensor:
        listing, first, labels = self._listing, self._first, self._get_labels()
        stack_shape = listing.file_indices.shape
        assembly = Assembly(first.tensor, (*stack_shape, *first.tensor.shape), self._find_members)
        base_level, *reduced_levels = assembly.build_levels()
        base_level = mark_absent_frames(base_level, listing.file_indices < 0, stack_shape)
        channels = first.channels
        if (axis := axes.find_axis("c", listing.dim_labels)) is not None:
            values = listing.values[axis]
            channels = tuple(Channel(f"C{text}" if text.isdecimal() else text) for text in values)
        tensor = Tensor(
            "", labels, first.tensor.dtype, (base_level, *reduced_levels), self._paths[:1]
        )
        tensor = to_canonical_order(tensor)
        metadata = build_ome_attributes(first.transform.select_axes(tensor.dim_labels), channels)
        metadata["series"] = {
            label: list(values) if len(values) <= _MAX_NAMED_FILES else [values[0], "…", values[-1]]
            for label, values in zip(listing.dim_labels, listing.values, strict=True)
        }
        if missing_names := list(islice(listing.iter_missing_names(), _MAX_NAMED_FILES)):
            reason = "The planes of a missing file are empty, and the others keep their positions."
            metadata[OMITTED_MEMBERS] = dict.fromkeys(missing_names, reason)
        return replace(
            tensor,
            data_paths=self._paths,
            metadata=metadata,
            has_unsafe_codec=first.tensor.has_unsafe_codec,
            frames=self,
        )

    def get_layout_key(self, frame_count: int) -> str:
        values = list(self._listing.values)
        if self._first_axis == 0:
            values[0] = values[0][:frame_count]
        # A number's padding can differ once its file exists.
        texts = [[text.lstrip("0") for text in axis_values] for axis_values in values]
        text = repr((texts, _get_member_key(self._first)))
        return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()

    def find_frame(self, path: str) -> int | None:
        match = self._listing.pattern.regex.fullmatch(path, len(self._prefix))
        if match is None or self._first_axis:
            return 0 if match else None
        return self._frames_by_text.get(match[self._listing.pattern_indices[0] + 1].lstrip("0"))

    def count_frames(self) -> tuple[int, int]:
        count = self._frame_count
        if self._first_axis == 0:
            count = count_complete_frames(count, self._is_complete)
        return count, count

    def get_write_deadline(self, frame: int) -> float:
        return 0.0  # A missing or truncated file raises an error.

    def is_outdated(self) -> bool:
        stamp = _read_stamp(self._prefix)
        resolution = _TIMESTAMP_RESOLUTION if stamp[-1] % 10**9 else _COARSE_TIMESTAMP_RESOLUTION
        return (
            stamp != self._directory_stamp or abs(self._listing_time - stamp[-1] / 1e9) < resolution
        )

    @cached_property
    def _frames_by_text(self) -> dict[str, int]:
        return {text.lstrip("0"): index for index, text in enumerate(self._listing.values[0])}

    def _get_labels(self) -> tuple[str, ...]:
        own_labels = self._first.tensor.dim_labels
        for label in self._listing.dim_labels:
            if axes.normalize_label(label) in map(axes.normalize_label, own_labels):
                name = os.path.basename(self._paths[0])
                raise ReadError(f"{name} has its own axis {label}: give the series' another name.")
        return (*self._listing.dim_labels, *own_labels)

    def _is_complete(self, frame: int) -> bool:
        file_indices = np.ravel(self._listing.file_indices[frame])
        if file_indices.min() < 0:
            return False
        paths = [self._paths[index] for index in file_indices]
        ages = sorted((time.time() - _read_stamp(path)[-1] / 1e9, path) for path in paths)
        if abs(ages[0][0]) < _SETTLE_TIME:
            return False
        return all(
            age > _WRITE_TIMEOUT or self._is_readable(path)
            for age, path in ages[:_MAX_CHECKED_FILES]
        )

    def _is_readable(self, path: str) -> bool:
        try:
            _read_last_pixel(path, self._load_file(path))
        except ReadError:
            return False
        return True

    def _find_members(self, box: Box) -> Iterator[Member]:
        stack_shape, shape = self._listing.file_indices.shape, self._first.tensor.shape
        ranges = (range(size)[span] for size, span in zip(stack_shape, box, strict=False))
        for index in product(*ranges):
            path = self._prefix + self._listing.get_name(index)
            corner = (*index, *[0] * len(shape))
            yield Member(
                corner, (1,) * len(index) + shape, partial(self._load_member, index, path), path
            )

    def _load_member(self, index: Index, path: str) -> Tensor:
        if self._listing.file_indices[index] < 0:
            raise make_absent_error(path, "is missing, because there is no such file")
        return self._load_file(path)

    def _load_file(self, path: str) -> Tensor:
        image = self._open_file(path)
        if _get_member_key(image) != _get_member_key(self._first):
            format_properties = _format_member
        elif not _has_same_axes(image, self._first):
            format_properties = _format_axes
        else:
            return image.tensor
        name, first_name = map(os.path.basename, (path, self._paths[0]))
        raise ReadError(
            f"{name} does not fit the series: it has {format_properties(image)}, and {first_name} "
            f"has {format_properties(self._first)}."
        )

    def _open_file(self, path: str) -> MemberImage:
        self._check_paths([path])
        return _open_image(path, _read_stamp(path))


@cached(LRUCache(_MAX_OPEN_FILES), lock=Lock())
def _open_image(path: str, stamp: tuple[int, ...]) -> MemberImage:
    name = os.path.basename(path)
    file_format = registry.detect_file_format(path) if os.path.isfile(path) else None
    if file_format is None or file_format.is_native:
        raise ReadError(f"{name} is missing, or is not in a format that a series can have.")
    dataset = registry.open_dataset(file_format, path)
    if len(dataset.tensors) > 1 or set(dataset.members) - {path}:
        raise ReadError(f"{name} has several images or spans several files: open it by itself.")
    image = MemberImage.from_tensor(dataset.tensors[0], dataset)
    tensor = squeeze_axes(image.tensor)
    return MemberImage(tensor, image.transform.select_axes(tensor.dim_labels), image.channels)


@cached(LRUCache(_MAX_OPEN_FILES), lambda path, _: (path, _read_stamp(path)), Lock())
def _read_last_pixel(path: str, tensor: Tensor) -> None:
    with translate_read_errors(path):
        tensor.levels[0].read_box(
            grid.make_box(np.subtract(tensor.shape, 1).tolist(), tensor.shape)
        )


def _get_member_key(image: MemberImage) -> Hashable:
    return image.tensor.shape, _format_member(image), image.transform.direction


def _has_same_axes(image: MemberImage, other: MemberImage) -> bool:
    """Return whether the axis roles and the z spacing are equal, where both images state them."""
    roles, other_roles = (map(axes.get_role, i.tensor.dim_labels) for i in (image, other))
    if any(a and b and a != b for a, b in zip(roles, other_roles, strict=True)):
        return False
    spacings = [_get_z_calibration(i).scale for i in (image, other)]
    return not all(spacings) or math.isclose(*spacings, rel_tol=SPACING_TOLERANCE)


def _get_z_calibration(image: MemberImage) -> AxisCalibration:
    axis = axes.find_axis("z", image.transform.dim_labels)
    return AxisCalibration() if axis is None else image.transform.axes[axis]


def _format_axes(image: MemberImage) -> str:
    depth = _get_z_calibration(image)
    spacing = f" with a z spacing of {depth.scale:.4g} {depth.unit}".rstrip() if depth.scale else ""
    return f"the axes {', '.join(image.tensor.dim_labels)}{spacing}"


def _format_member(image: MemberImage) -> str:
    tensor = image.tensor
    sizes = (image.transform.axes[axis] for axis in image.plane_axes)
    pixel_size = " × ".join(f"{axis.scale:.4g} {axis.unit}".strip() for axis in sizes if axis.scale)
    shape = " × ".join(map(str, tensor.shape))
    return f"{shape} {tensor.dtype.name} pixels" + (f" of {pixel_size}" if pixel_size else "")


def _iter_names(directory: str) -> Iterator[str]:
    with os.scandir(directory) as entries:
        yield from map(attrgetter("name"), entries)


def _read_stamp(path: str) -> tuple[int, ...]:
    """Return values that change with the file at `path`. The last is its modification time."""
    try:
        status = os.stat(path)
    except OSError:
        return (0,)
    return status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns
