"""Access to the attributes of a DICOM header."""

from typing import Any

import pydicom

from napari_biotensor.core.metadata.coercion import parse_float


def get_functional_group(header: Any, frame_index: int, group_keyword: str) -> Any:
    """Return a frame's per-frame or shared group in an enhanced file, and otherwise `header`."""
    for keyword, index in (
        ("PerFrameFunctionalGroupsSequence", frame_index),
        ("SharedFunctionalGroupsSequence", 0),
    ):
        groups = header.get(keyword) or ()
        if index < len(groups) and (items := groups[index].get(group_keyword)):
            return items[0]
    return header


def parse_floats(value: Any) -> tuple[float, ...]:
    values = value if isinstance(value, pydicom.multival.MultiValue | list) else [value]
    return tuple(parsed for parsed in map(parse_float, values) if parsed is not None)
