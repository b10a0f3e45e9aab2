"""Build valid OME-Zarr attributes for any tensor, and record what they cannot express.

OME-Zarr allows a time axis, one channel or custom axis, and two or three space axes, in that order.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_biotensor.core import axes
from napari_biotensor.core.metadata.ome_parsing import PLACEHOLDERS_KEY, Channel, Metadata
from napari_biotensor.core.metadata.ome_serialization import build_ome_attributes
from napari_biotensor.core.metadata.zarr_transforms import TRANSFORMS_KEY
from napari_biotensor.core.pyramid import Level
from napari_biotensor.formats.model import ImageSpec

# The schema version of the "biotensor" attribute, this project's extension to OME-Zarr.
EXTENSION_VERSION = 2
_SAMPLE_CHANNELS = (
    Channel("Red", (255, 0, 0)),
    Channel("Green", (0, 255, 0)),
    Channel("Blue", (0, 0, 255)),
    Channel("Alpha", (255, 255, 255), active=False),
)
_PLACEHOLDER_COLORS = ("FF00FF", "00FF00", "00FFFF", "FFFF00", "FF0000", "0000FF")


def assign_axis_types(spec: ImageSpec) -> dict[int, str | None] | None:
    """Return the OME-Zarr type of each axis to store, in stored order. None is a custom type.

    Axes of length 1 are omitted where there are too many. Return None if the rest do not fit.
    """
    labels, shape = spec.dim_labels, spec.shape
    plane_axes = axes.get_plane_axes(labels, shape)
    if len(plane_axes) < 2:
        return None
    # Long axes choose first, then those with a role, then those that are nearest to the plane.
    other_axes = sorted(
        (axis for axis in range(len(shape)) if axis not in plane_axes),
        key=lambda axis: (shape[axis] == 1, axes.get_role(labels[axis]) is None, -axis),
    )
    axes_by_slot: dict[str, int] = {}
    for axis in other_axes:
        role = axes.get_role(labels[axis])
        if role is not None:
            slots = ["c" if role == "s" else role]
        elif axes.is_default_label(labels[axis]):
            slots = ["z", "c", "t"] if len(other_axes) > 1 else ["c"]
        else:
            slots = ["c"]
        free_slots = [slot for slot in slots if slot in "tcz" and slot not in axes_by_slot]
        if free_slots:
            axes_by_slot[free_slots[0]] = axis
        elif shape[axis] > 1 or spec.transform.axes[axis].scale or spec.transform.offset[axis]:
            return None
    has_channels = "c" in axes_by_slot and axes.get_role(labels[axes_by_slot["c"]])
    types = {"t": "time", "c": "channel" if has_channels else None, "z": "space"}
    slot_types = {axes_by_slot[slot]: types[slot] for slot in types if slot in axes_by_slot}
    return slot_types | dict.fromkeys(plane_axes, "space")


def build_group_attributes(
    spec: ImageSpec, reduced_levels: Sequence[Level], types: dict[int, str | None] | None
) -> Metadata:
    """Return the attributes of the image group. `types` is the result of `assign_axis_types`.

    Without `types`, the group is plain Zarr, and the extension has the OME-Zarr entries.
    """
    order = list(types or range(len(spec.shape)))

    def to_stored_order(values: Sequence[Any]) -> tuple[Any, ...]:
        return tuple(values[axis] for axis in order)

    transform = replace(spec.transform, dim_labels=spec.dim_labels).to_standard_units()
    levels = [
        replace(level, spacing=to_stored_order(level.spacing), origin=to_stored_order(level.origin))
        for level in reduced_levels
    ]
    stored_transform = transform.select_axes(to_stored_order(spec.dim_labels))
    attributes = build_ome_attributes(stored_transform, spec.channels, levels)
    multiscale = attributes["multiscales"][0]
    multiscale["name"] = spec.name
    if spec.image_label is not None:
        attributes["image-label"] = spec.image_label
        _add_translations(multiscale)
    extension: Metadata = {"format": EXTENSION_VERSION, "dim_labels": spec.dim_labels}
    if types is None:
        return {"biotensor": extension | {"attributes": attributes}}
    for entry, axis_type in zip(multiscale["axes"], types.values(), strict=True):
        entry |= {"type": axis_type} if axis_type else {}
    if (samples_axis := axes.find_samples_axis(spec.dim_labels, spec.shape)) is not None:
        extension["attributes"] = {"omero": attributes.get("omero", {})}
        sample_channels = _SAMPLE_CHANNELS[: spec.shape[samples_axis]]
        attributes["omero"] = build_ome_attributes(transform, sample_channels)["omero"]
    for index, channel in enumerate(attributes.get("omero", {}).get("channels", ())):
        _complete_channel(channel, index, len(attributes["omero"]["channels"]), spec.dtype)
    if not stored_transform.is_diagonal:
        _convert_to_version_06(multiscale)
    version = "0.5" if stored_transform.is_diagonal else "0.6"
    return {"ome": {"version": version, **attributes}, "biotensor": extension}


def _add_translations(multiscale: Metadata) -> None:
    """State a translation of 0, since a label set without one takes that of its image."""
    for dataset in multiscale["datasets"]:
        if len(dataset[TRANSFORMS_KEY]) == 1:
            offset = [0.0] * len(multiscale["axes"])
            dataset[TRANSFORMS_KEY].append({"type": "translation", "translation": offset})


def _complete_channel(channel: Metadata, index: int, count: int, dtype: np.dtype[Any]) -> None:
    """Add the color and the window that OME-Zarr requires, and mark them as placeholders."""
    limits = np.iinfo(dtype) if dtype.kind in "iu" else None
    low, high = (int(limits.min), int(limits.max)) if limits else (0, 1)
    color = _PLACEHOLDER_COLORS[index % len(_PLACEHOLDER_COLORS)] if count > 1 else "FFFFFF"
    defaults = {"color": color, "window": {"start": low, "end": high, "min": low, "max": high}}
    if missing_keys := [key for key in defaults if key not in channel]:
        channel |= {key: defaults[key] for key in missing_keys} | {PLACEHOLDERS_KEY: missing_keys}


def _convert_to_version_06(multiscale: Metadata) -> None:
    """Only version 0.6 has rotations. It names the spaces that each transform connects."""
    axis_entries = multiscale.pop("axes")
    own_axes = [{k: v for k, v in entry.items() if k != "orientation"} for entry in axis_entries]
    multiscale["coordinateSystems"] = [
        {"name": "intrinsic", "axes": own_axes},
        {"name": "world", "axes": axis_entries},
    ]
    multiscale[TRANSFORMS_KEY][0] |= {"input": {"name": "intrinsic"}, "output": {"name": "world"}}
    for dataset in multiscale["datasets"]:
        steps = dataset[TRANSFORMS_KEY]
        transform = {"type": "sequence", "transformations": steps} if len(steps) > 1 else steps[0]
        ends = {"input": {"path": dataset["path"]}, "output": {"name": "intrinsic"}}
        dataset[TRANSFORMS_KEY] = [transform | ends]
