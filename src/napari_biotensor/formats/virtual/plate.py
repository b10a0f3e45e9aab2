"""Lay out the fields of an OME-Zarr plate, and their label sets, in a grid of wells."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from napari_biotensor.core.grid import Shape
from napari_biotensor.core.member_layout import OMITTED_MEMBERS, MemberLayout, serialize_layout
from napari_biotensor.core.metadata.coercion import as_list, get_nested
from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.core.natural_order import get_natural_key
from napari_biotensor.formats.model import Dataset, Tensor
from napari_biotensor.formats.virtual.composition import (
    MAX_PLANE_SIDE,
    MemberImage,
    has_plane,
    tile_images,
)
from napari_biotensor.protocol.array_ids import LABELS_MARKER, PLATE_FIELD

# Corners are multiples of this, so that a label set at a lower resolution has integer corners too.
_ALIGNMENT = 16
# The gaps between fields and between wells, as fractions of their sizes. Labels and annotations
# that are stored on a plate depend on these three values.
_FIELD_GAP, _WELL_GAP = 0.01, 0.12
_MISMATCH_REASON = "Its axes, channels, pixel size or pixel type differ from the other fields'."


def iter_plate_tensors(dataset: Dataset) -> Iterator[Tensor]:
    """Yield the tensor of the entire plate, and then one for each name of a label set."""
    plate = dataset.metadata["plate"]
    all_images = [
        MemberImage.from_tensor(tensor, dataset)
        for tensor in dataset.tensors
        if tensor.field.count("/") == 2 and has_plane(tensor)
    ]
    if not all_images:
        return
    images, omitted = _select_compatible(all_images)
    layout = _compute_layout(plate, images)
    plane_shape = np.multiply(layout.well_pitch, (len(layout.row_names), len(layout.column_names)))
    if plane_shape.max() > MAX_PLANE_SIDE:
        return
    offset = images[0].transform.offset
    offset[images[0].plane_axes] = 0
    transform = images[0].transform.with_offset(offset)
    origin = images[0]._replace(transform=transform)
    label_sets = list(_iter_label_sets(dataset, images, layout, origin, plane_shape, omitted))
    metadata = serialize_layout(layout) | ({OMITTED_MEMBERS: omitted} if omitted else {})
    corners = layout.starts.tolist()
    image = tile_images(PLATE_FIELD, images, corners, plane_shape.tolist(), transform, metadata)
    for tensor in (image, *label_sets):
        # One directory stands for thousands of arrays, and for the wells that may be added.
        data_paths = (dataset.path,) if tensor.data_paths else ()
        yield replace(tensor, data_paths=data_paths, has_headers_in_data=bool(data_paths))


def _select_compatible(images: list[MemberImage]) -> tuple[list[MemberImage], dict[str, str]]:
    """Return the images of the most frequent kind, and the reason for omitting each other one."""
    keys = [image.compatibility_key for image in images]
    ((common_key, _),) = Counter(keys).most_common(1)
    pairs = list(zip(images, keys, strict=True))
    omitted = {image.tensor.field: _MISMATCH_REASON for image, key in pairs if key != common_key}
    return [image for image, key in pairs if key == common_key], omitted


def _compute_layout(plate: Metadata, images: Sequence[MemberImage]) -> MemberLayout:
    """Use the declared rows, columns and field count, so that a new well moves no other."""
    names = [image.tensor.field for image in images]
    rows, columns, fields = zip(*(name.split("/") for name in names), strict=True)
    row_names, column_names = (
        _list_names(plate, "rows", rows),
        _list_names(plate, "columns", columns),
    )
    slots = _assign_slots(list(zip(rows, columns, strict=True)), fields)
    declared_count = get_nested(plate, "field_count")
    slot_count = max(max(slots) + 1, declared_count if isinstance(declared_count, int) else 0)
    slots_per_row = math.ceil(math.sqrt(slot_count))
    slot_grid = math.ceil(slot_count / slots_per_row), slots_per_row
    plane_shapes = np.array([image.plane_shape for image in images])
    field_pitch = _add_gap(plane_shapes.max(axis=0).tolist(), _FIELD_GAP)
    well_pitch = _add_gap(np.multiply(field_pitch, slot_grid).tolist(), _WELL_GAP)
    wells = np.transpose([list(map(row_names.index, rows)), list(map(column_names.index, columns))])
    corners = wells * well_pitch + np.transpose(np.divmod(slots, slots_per_row)) * field_pitch
    boxes = tuple(map(tuple, np.hstack([corners, plane_shapes]).tolist()))
    return MemberLayout(tuple(names), boxes, row_names, column_names, well_pitch)


def _list_names(plate: Metadata, key: str, used_names: Sequence[str]) -> tuple[str, ...]:
    """Return the declared names of the rows or columns if they cover `used_names`, or those."""
    declared = tuple(str(get_nested(entry, "name")) for entry in as_list(get_nested(plate, key)))
    if set(used_names) <= set(declared):
        return declared
    return tuple(sorted(set(used_names), key=lambda name: (len(name), get_natural_key(name))))


def _assign_slots(wells: Sequence[tuple[str, str]], fields: Sequence[str]) -> list[int]:
    """Return each field's slot in its well: by name, unless the wells use different names."""
    names = sorted(set(fields), key=get_natural_key)
    if len(names) <= 2 * max(Counter(wells).values()):
        return list(map(names.index, fields))
    counts: Counter[tuple[str, str]] = Counter()
    slots = []
    for well in wells:
        slots.append(counts[well])
        counts[well] += 1
    return slots


def _add_gap(shape: Sequence[int], fraction: float) -> Shape:
    return tuple(math.ceil(size * (1 + fraction) / _ALIGNMENT) * _ALIGNMENT for size in shape)


def _iter_label_sets(
    dataset: Dataset,
    images: Sequence[MemberImage],
    layout: MemberLayout,
    origin: MemberImage,
    plane_shape: np.typing.NDArray[np.int64],
    omitted: dict[str, str],
) -> Iterator[Tensor]:
    """Yield the plate's label sets, and add those that cannot be placed to `omitted`."""
    index_by_field = {name: index for index, name in enumerate(layout.names)}
    sets_by_name: dict[str, list[MemberImage]] = defaultdict(list)
    for tensor in dataset.tensors:
        field, marker, name = tensor.field.partition(LABELS_MARKER)
        if marker and field in index_by_field and has_plane(tensor):
            sets_by_name[name].append(MemberImage.from_tensor(tensor, dataset))
    for name, all_label_sets in sets_by_name.items():
        label_sets, mismatches = _select_compatible(all_label_sets)
        omitted |= mismatches
        members, corners, factors = [], [], None
        for label_set in label_sets:
            index = index_by_field[label_set.tensor.field.partition(LABELS_MARKER)[0]]
            own_factors = _find_label_factors(label_set, images[index])
            factors = factors or own_factors
            if own_factors and own_factors == factors:
                members.append(label_set)
                corners.append((layout.starts[index] // own_factors).tolist())
            else:
                omitted[label_set.tensor.field] = "It does not cover exactly its field."
        if factors:
            first = members[0]
            spacing = np.ones(len(origin.tensor.shape))
            spacing[origin.plane_axes] = factors
            scaled = origin.transform.resample((spacing - 1) / 2, spacing.tolist())
            # Its other axes, such as z, can have another spacing than the image's.
            own_axes = list(first.transform.axes)
            for axis, image_axis in zip(first.plane_axes, origin.plane_axes, strict=True):
                own_axes[axis] = scaled.axes[image_axis]
            yield tile_images(
                f"{PLATE_FIELD}{LABELS_MARKER}{name}",
                members,
                corners,
                (plane_shape // factors).tolist(),
                replace(first.transform, axes=tuple(own_axes), has_origin=True),
                {"image-label": {}},
            )


def _find_label_factors(label_set: MemberImage, image: MemberImage) -> Shape | None:
    """Return the y and x factors by which `label_set` is a level of `image`, if it is one."""
    factors = []
    for size, label_size in zip(image.plane_shape, label_set.plane_shape, strict=True):
        factor = max(1, round(size / label_size))
        if _ALIGNMENT % factor or abs(size / factor - label_size) >= 1:
            return None
        factors.append(factor)
    return tuple(factors)
