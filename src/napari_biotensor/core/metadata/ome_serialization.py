"""Serialize a transform and channels as OME-Zarr attributes."""

from collections.abc import Sequence

import numpy as np

from napari_biotensor.core import axes
from napari_biotensor.core.metadata.ome_parsing import Channel, Metadata
from napari_biotensor.core.pyramid import Level
from napari_biotensor.core.transform import AxisCalibration, Transform

_AXIS_TYPE_BY_ROLE = {
    "t": "time",
    "c": "channel",
    "s": "channel",
    "z": "space",
    "y": "space",
    "x": "space",
}


def build_ome_attributes(
    transform: Transform, channels: Sequence[Channel] = (), reduced_levels: Sequence[Level] = ()
) -> Metadata:
    """Return the `multiscales` attribute and, if there are `channels`, the `omero` attribute.

    The layout is that of OME-Zarr 0.5. Each level has a positive scale, and the direction follows
    as a transform of all levels: a scale for flips, and otherwise an affine as in version 0.6.
    """
    direction = transform.direction_matrix
    base = transform.with_direction(np.eye(len(direction)))
    base = base.with_offset(np.linalg.solve(direction, transform.offset))
    levels = [base, *(base.resample(level.origin, level.spacing) for level in reduced_levels)]
    datasets = []
    for level_index, level in enumerate(levels):
        transforms = [{"type": "scale", "scale": [axis.step for axis in level.axes]}]
        if level.offset.any():
            transforms.append({"type": "translation", "translation": level.offset.tolist()})
        datasets.append({"path": str(level_index), "coordinateTransformations": transforms})
    axis_entries = list(map(_serialize_axis, transform.dim_labels, transform.axes))
    multiscale: Metadata = {"axes": axis_entries, "datasets": datasets}
    if not transform.is_diagonal:
        affine = np.pad(direction, [(0, 0), (0, 1)]).tolist()
        multiscale["coordinateTransformations"] = [{"type": "affine", "affine": affine}]
    elif transform.direction:
        signs = np.diag(direction).tolist()
        multiscale["coordinateTransformations"] = [{"type": "scale", "scale": signs}]
    attributes: Metadata = {"multiscales": [multiscale]}
    if channels:
        attributes["omero"] = {"channels": [_serialize_channel(channel) for channel in channels]}
    return attributes


def _serialize_axis(label: str, calibration: AxisCalibration) -> Metadata:
    orientation = calibration.orientation
    entry = {
        "name": label,
        "type": _AXIS_TYPE_BY_ROLE.get(axes.get_role(label) or ""),
        "unit": calibration.unit,
        "orientation": orientation and {"type": "anatomical", "value": orientation},
    }
    return {key: value for key, value in entry.items() if value}


def _serialize_channel(channel: Channel) -> Metadata:
    entry: Metadata = {"label": channel.name} if channel.name else {}
    if channel.color:
        entry["color"] = bytes(channel.color).hex().upper()
    if channel.window:
        start, end = channel.window
        entry["window"] = {"start": start, "end": end, "min": start, "max": end}
    if channel.active is not None:
        entry["active"] = channel.active
    if channel.inverted:
        entry["inverted"] = True
    if channel.lookup_table:
        entry["lookupTable"] = b"".join(map(bytes, channel.lookup_table)).hex().upper()
    return entry
