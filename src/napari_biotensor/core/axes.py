"""The role of an axis (time, channel, z, y, x or color samples), derived from its label."""

import re
from collections.abc import Sequence
from functools import lru_cache

_LABELS_BY_ROLE = {
    "t": ("t", "time", "frame", "frames"),
    "c": ("c", "channel", "channels", "band", "bands"),
    "z": ("z", "depth", "plane", "planes", "slice"),
    "y": ("y", "height", "row", "rows"),
    "x": ("x", "width", "col", "cols", "column", "columns"),
    "s": ("s", "samples"),
}
_ROLE_BY_LABEL = {label: role for role, labels in _LABELS_BY_ROLE.items() for label in labels}
_TRAILING_ROLES = ("z", "y", "x", "s")


@lru_cache(1024)
def get_role(label: str) -> str | None:
    """Return "t", "c", "z", "y", "x" or "s"; None if the protocol defines no role for `label`."""
    return _ROLE_BY_LABEL.get(label.strip().lower())


def normalize_label(label: str) -> str:
    """Return the role of `label`, or `label` itself if it has none."""
    return get_role(label) or label


def find_axis(role: str, labels: Sequence[str]) -> int | None:
    """Return the first axis whose label has `role`, or None."""
    return next((axis for axis, label in enumerate(labels) if get_role(label) == role), None)


def find_samples_axis(labels: Sequence[str], shape: Sequence[int]) -> int | None:
    """Return the RGB or RGBA axis, or None. It needs both the role "s" and a size of 3 or 4."""
    axis = find_axis("s", labels)
    return axis if axis is not None and shape[axis] in (3, 4) else None


def get_plane_axes(labels: Sequence[str], shape: Sequence[int]) -> tuple[int, ...]:
    """Return the displayed axes: y and x, or else the last two that are not channels or samples."""
    y, x = find_axis("y", labels), find_axis("x", labels)
    if y is not None and x is not None:
        return y, x
    excluded_axes = (find_samples_axis(labels, shape), find_axis("c", labels))
    return tuple(axis for axis in range(len(shape)) if axis not in excluded_axes)[-2:]


def get_canonical_order(labels: Sequence[str], shape: Sequence[int]) -> tuple[int, ...]:
    """Return the permutation to `[..., z, y, x, s]`, or the identity if `labels` are ambiguous."""
    roles = [get_role(label) for label in labels]
    stored_order = range(len(shape))
    if any(roles.count(role) > 1 for role in _TRAILING_ROLES) or (
        "s" in roles and find_samples_axis(labels, shape) is None
    ):
        return tuple(stored_order)
    position_by_role = {role: position for position, role in enumerate(_TRAILING_ROLES)}
    return tuple(sorted(stored_order, key=lambda axis: position_by_role.get(roles[axis] or "", -1)))


def make_default_labels(ndim: int) -> tuple[str, ...]:
    """Return the labels "dim0", "dim1" and so on."""
    return tuple(f"dim{axis}" for axis in range(ndim))


def is_default_label(label: str) -> bool:
    """Return whether `label` only numbers its axis, or the pages of a file."""
    return re.fullmatch(r"(dim|page)\d*", label) is not None
