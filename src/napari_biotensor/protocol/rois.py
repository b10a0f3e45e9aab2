"""An annotation, and its conversion to a protobuf message."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any

from napari_biotensor.core import axes
from napari_biotensor.core.grid import Shape
from napari_biotensor.protocol import wire_pb2
from napari_biotensor.protocol.roi_geometry import (
    Geometry,
    make_roi_error,
    parse_geometry,
)

DEFAULT_SET = "default"
# Sets that come from an image file have names with this prefix, and are read-only.
RESERVED_SET_PREFIX = "@"
MAX_ROIS_PER_TENSOR = 1_000_000
_PLANE_ROLES = ("t", "c", "z")


@dataclass(frozen=True, slots=True)
class Roi:
    """An annotation of a tensor.

    Coordinates are level-0 pixels, with integers at pixel centres. The server sets `roi_id`
    if it is empty, `rev` and the two timestamps.

    Attributes
    ----------
    geometry : dict
        The shape in the protocol's JSON form, such as ``{"point": {"x": 3, "y": 4}}``.
    set_name : str
        The set that the annotation belongs to.
    label : str
        Free text.
    plane : dict
        Index by axis position. The annotation applies to every index of an absent axis. An
        axis can also be named by its role, "t", "c" or "z", as `read_geojson` does.
    props_json : str
        Further properties, as JSON.
    roi_id : str
        Identifier, unique within the tensor.
    rev : int
        Revision, which increases with each write.
    drawn_against_version : bytes or None
        The tensor's content version when the annotation was drawn.
    created_at_unix_ms : int
        Time of creation.
    updated_at_unix_ms : int
        Time of the last write.
    dim_labels : tuple of str
        The axes of the tensor that it was read from, which give `plane` its meaning.
    """

    geometry: Geometry
    set_name: str = DEFAULT_SET
    label: str = ""
    plane: dict[Any, int] = field(default_factory=dict)
    props_json: str = ""
    roi_id: str = ""
    rev: int = 0
    drawn_against_version: bytes | None = None
    created_at_unix_ms: int = 0
    updated_at_unix_ms: int = 0
    dim_labels: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @property
    def kind(self) -> str:
        """The type of the geometry, such as "point"."""
        return next(iter(self.geometry), "")


def resolve_plane(
    plane: Mapping[Any, int],
    dim_labels: Sequence[str],
    shape: Shape,
    source_labels: Sequence[str] = (),
) -> dict[int, int]:
    """Return `plane` by axis position. Raise `InvalidRequestError` if it is outside the tensor.

    `source_labels` are the axes that the positions in `plane` refer to, if not `dim_labels`.
    """
    resolved = {}
    for key, index in plane.items():
        axis = axes.find_axis(key, dim_labels) if key in _PLANE_ROLES else key
        if source_labels != dim_labels and key in range(len(source_labels)):
            axis = _match_axis(int(key), source_labels, dim_labels)
        if axis is None and index == 0:  # The tensor has no such axis.
            continue
        is_integer = isinstance(axis, Integral) and isinstance(index, Integral)
        if axis is None or not (is_integer and 0 <= axis < len(shape) and 0 <= index < shape[axis]):
            raise make_roi_error(
                f"plane={dict(plane)} is outside the tensor of shape {shape} "
                f"and axes {tuple(dim_labels)}"
            )
        resolved[axis] = index
    return resolved


def _match_axis(axis: int, source_labels: Sequence[str], dim_labels: Sequence[str]) -> int | None:
    """Return the axis of `dim_labels` with the same name, or else one that is only renamed."""
    source_names = list(map(axes.normalize_label, source_labels))
    names = list(map(axes.normalize_label, dim_labels))
    if source_names[axis] in names:
        return names.index(source_names[axis])
    return axis if len(names) == len(source_names) and names[axis] not in source_names else None


def make_roi_ids(count: int) -> list[str]:
    """Return new ids that sort in order, and so keep the order of annotations of one write."""
    prefix = secrets.token_hex(12)
    return [f"{prefix}{index:08x}" for index in range(count)]


def check_roi_count(roi_count: int) -> None:
    if roi_count > MAX_ROIS_PER_TENSOR:
        raise make_roi_error(
            f"a tensor can have at most {MAX_ROIS_PER_TENSOR:,}; got {roi_count:,}"
        )


def to_message(array_id: str, roi: Roi) -> wire_pb2.RoiAnnotation:
    """Convert an annotation of `array_id` to a protobuf message, and validate its geometry."""
    return wire_pb2.RoiAnnotation(
        roi_id=roi.roi_id,
        array_id=array_id,
        set_name=roi.set_name,
        label=roi.label,
        roi=parse_geometry(roi.geometry),
        plane=roi.plane,
        props_json=roi.props_json,
        drawn_against_version=roi.drawn_against_version,
        rev=roi.rev,
        created_at_unix_ms=roi.created_at_unix_ms,
        updated_at_unix_ms=roi.updated_at_unix_ms,
    )
