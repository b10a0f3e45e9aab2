"""Format a tensor's properties as text, for the command line and the dock."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from napari_biotensor.client.catalog.queries import SourceEntry, TensorEntry
from napari_biotensor.client.tensor_info import TensorInfo, UploadStatus
from napari_biotensor.client.transforms import get_transform
from napari_biotensor.client.unattached import UnattachedWork
from napari_biotensor.core import axes
from napari_biotensor.core.downsampling import AREA, NEAREST
from napari_biotensor.core.metadata import units
from napari_biotensor.core.metadata.ome_parsing import parse_channels, parse_image_name
from napari_biotensor.core.metadata.zarr_transforms import UnsupportedTransformError
from napari_biotensor.core.pyramid import Level
from napari_biotensor.protocol.array_ids import get_field, get_short_name, is_attachment_id

_SUFFIX_PATTERN = re.compile(r"(?<=.)(\.(companion|ome|nii))*\.[a-z][a-z0-9]{0,7}$", re.IGNORECASE)
_MAX_LISTED_MEMBERS = 5
_NOUN_BY_AXIS = {"t": "time point", "c": "channel", "z": "plane", "s": "sample"} | {
    noun: noun for noun in ("page", "tile", "position", "frame", "wavelength", "view", "phase")
}
# For each standard unit: the display units and their sizes in that unit, largest first.
_DISPLAY_UNITS = {
    units.MICROMETER: (("m", 1e6), ("mm", 1e3), ("µm", 1.0), ("nm", 1e-3)),
    units.SECOND: (("h", 3600.0), ("min", 60.0), ("s", 1.0), ("ms", 1e-3)),
}


def strip_suffixes(file_name: str) -> str:
    """Remove the extension, including compound ones such as ".ome.tif" and ".nii.gz"."""
    return _SUFFIX_PATTERN.sub("", file_name)


def format_title(info: TensorInfo, source: SourceEntry | None) -> str:
    """Return the file name, followed by the image name if the file has several images."""
    tensor_name = get_short_name(info.array_id)
    file_name = source.name if source else info.source_name
    has_siblings = len(source.images) > 1 if source else info.has_siblings
    if not file_name or is_attachment_id(info.array_id):
        return tensor_name or info.array_id
    layout = info.member_layout
    if layout.well_pitch if layout else not has_siblings:
        return strip_suffixes(file_name)
    image_name = parse_image_name(info.metadata, get_field(info.array_id)) or tensor_name
    return f"{strip_suffixes(file_name)} {image_name}"


def format_omitted_members(title: str, reasons_by_name: Mapping[str, str]) -> str:
    """Name the first few images or files that a virtual tensor lacks."""
    names = list(reasons_by_name)
    listed = ", ".join(names[:_MAX_LISTED_MEMBERS])
    others = " and others" if len(names) > _MAX_LISTED_MEMBERS else ""
    return f"{title} lacks {listed}{others}. {reasons_by_name[names[0]]}"


def format_bytes(byte_count: int) -> str:
    """Format a size in binary units, such as "1.5 MiB"."""
    for power, unit in reversed(list(enumerate(("KiB", "MiB", "GiB", "TiB", "PiB"), 1))):
        if (value := byte_count / 1024**power) >= 1:
            decimals = 0 if value >= 100 else 1
            return f"{value:.{decimals}f} {unit}"
    return f"{byte_count} B"


def format_shape(dim_labels: Sequence[str], shape: Sequence[int]) -> str:
    """Format a shape as "T120 C2 Z64 Y1024 X768". Non-plane axes of length 1 are omitted."""
    labels = dim_labels if len(dim_labels) == len(shape) else axes.make_default_labels(len(shape))
    if axes.find_axis("y", labels) is None or axes.find_axis("x", labels) is None:
        return " × ".join(map(str, shape)) or "one value"
    plane_axes = axes.get_plane_axes(labels, shape)
    samples_axis = axes.find_samples_axis(labels, shape)
    parts = []
    for axis, (label, length) in enumerate(zip(labels, shape, strict=True)):
        if length > 1 and axis not in (*plane_axes, samples_axis):
            separator = "" if axes.get_role(label) else " "
            parts.append(f"{format_axis_label(label)}{separator}{length}")
    parts += [f"{format_axis_label(labels[axis])}{shape[axis]}" for axis in plane_axes]
    if samples_axis is not None:
        parts.append("RGBA"[: shape[samples_axis]])
    return " ".join(filter(None, parts))


def format_dimensions(dim_labels: Sequence[str], shape: Sequence[int]) -> str:
    """Format a shape as "3 channels, 24 planes, 768 × 1024", with the width before the height."""
    labels = dim_labels if len(dim_labels) == len(shape) else axes.make_default_labels(len(shape))
    if axes.find_axis("y", labels) is None or axes.find_axis("x", labels) is None:
        return format_shape(labels, shape)
    plane_axes = axes.get_plane_axes(labels, shape)
    samples_axis = axes.find_samples_axis(labels, shape)
    parts = [] if samples_axis is None else ["RGBA"[: shape[samples_axis]]]
    for axis, (label, length) in enumerate(zip(labels, shape, strict=True)):
        if length > 1 and axis not in (*plane_axes, samples_axis):
            parts.append(format_axis_length(label, length))
    return ", ".join([*parts, " × ".join(str(shape[axis]) for axis in reversed(plane_axes))])


def format_axis_length(label: str, length: int) -> str:
    noun = _NOUN_BY_AXIS.get(axes.get_role(label) or label.lower())
    return format_count(length, noun) if noun else f"{length:,} × {label}"


def format_summary(tensor: TensorEntry) -> str:
    """Format a catalog entry as "3 channels, 24 planes, 768 × 1024, 0.26 µm"."""
    dimensions = format_dimensions(tensor.dim_labels, tensor.shape)
    if tensor.pixel_size is None:
        return dimensions
    return f"{dimensions}, {format_quantity(tensor.pixel_size, units.MICROMETER)}"


def format_axis_label(label: str) -> str:
    """Return the capital letter of a standard axis, or else `label` unchanged."""
    return (axes.get_role(label) or "").upper() or label


def format_quantity(value: float, unit: str) -> str:
    """Format a length or a duration in the unit that suits its magnitude."""
    standard_quantity = units.to_standard_unit(value, unit)
    if standard_quantity is None:
        return f"{value:.4g} {unit or '(no unit)'}"
    standard_value, standard_unit = standard_quantity
    display_unit, unit_size = _select_display_unit(standard_value, standard_unit)
    return f"{standard_value / unit_size:.4g} {display_unit}"


def _select_display_unit(value: float, standard_unit: str) -> tuple[str, float]:
    display_units = _DISPLAY_UNITS[standard_unit]
    for name, size in display_units:
        # The standard unit is used from 0.05 up: microscopists write 0.1 µm, not 100 nm.
        min_value = 0.05 if size == 1 else size
        if abs(value) >= min_value:
            return name, size
    return display_units[-1]


def format_properties(info: TensorInfo) -> dict[str, list[str]]:
    """Return the constant properties of a tensor, as lines of text by heading."""
    lengths, voxel_sizes, extents = [], [], []
    for label, length, scale, unit in zip(
        info.dim_labels, info.shape, info.physical_scale, info.physical_unit, strict=True
    ):
        name = format_axis_label(label)
        lengths.append(f"{name} {length}")
        if scale:
            voxel_sizes.append(f"{name} {format_quantity(scale, unit)}")
        if scale and unit:
            extents.append(f"{name} {format_quantity(length * scale, unit)}")
    channels = () if info.is_label_set else parse_channels(info.metadata, get_field(info.array_id))
    sections = {
        "Axes": [", ".join(lengths) or "none"],
        "Data": [f"{info.dtype}, {format_bytes(info.nbytes)}"],
        "Voxel": [", ".join(voxel_sizes) or "not calibrated"],
        "Extent": [", ".join(extents)],
        **_format_geometry(info),
        "Absent": [f"{info.absent_planes} are missing"] if info.absent_planes else [],
        "Channels": [", ".join(channel.name for channel in channels if channel.name)],
        "Levels": [_format_level(info, level) for level in info.pyramid],
        "Chunks": [" × ".join(map(str, info.chunk_shape))],
    }
    return {heading: lines for heading, lines in sections.items() if any(lines)}


def _format_geometry(info: TensorInfo) -> dict[str, list[str]]:
    """Return the position and the orientation of a tensor's layers."""
    try:
        transform = get_transform(info)
    except UnsupportedTransformError as error:
        return {"Orientation": [str(error)]}
    aligned = transform.align_with_planes()
    names = list(map(format_axis_label, info.dim_labels))
    positions = [
        f"{name} {format_quantity(axis.offset, axis.unit)}"
        for name, axis in zip(names, aligned.axes, strict=True)
        if axis.offset and axis.unit
    ]
    directions = [
        f"{name} {axis.orientation.replace('-', ' ')}"
        for name, axis in zip(names, aligned.axes, strict=True)
        if axis.orientation
    ]
    lines = [", ".join(directions)] if directions else []
    if transform.is_oblique:
        lines.append("oblique: shown along its own slicing axes")
    elif not transform.is_diagonal:
        lines.append("turned within its plane")
    elif transform.direction and not directions:
        flipped = [name for axis, name in enumerate(names) if transform.direction[axis][axis] < 0]
        lines.append(f"flipped along {', '.join(flipped)}")
    if not directions and {"nifti", "dicom", "nrrd"} & info.metadata.keys():
        lines.append("the file does not state the patient's left and right")
    return {"Origin": [", ".join(positions)], "Orientation": lines}


def format_status(info: TensorInfo) -> dict[str, list[str]]:
    """Return the residency, upload state and expiry in `info`, as lines of text by heading."""
    sections = {}
    if info.is_resident is not None:
        sections["Bytes"] = [format_residency(info.is_resident)]
    if info.upload_status:
        sections["Upload"] = [format_upload_status(info.upload_status)]
    if info.ttl_seconds is not None:
        sections["Expires"] = [format_expiry(info.ttl_seconds)]
    return sections


def format_residency(is_resident: bool) -> str:
    return "on the server's disk" if is_resident else "in the cloud: the server must download it"


def format_upload_status(status: UploadStatus) -> str:
    if status.state == "PENDING":
        return f"in progress, {status.uploaded_chunks:,} of {status.expected_chunks:,} chunks"
    if status.state == "READY":
        return "ready"
    return f"discarded: {status.reason or 'no reason given'}"


def format_expiry(ttl_seconds: int) -> str:
    """Return the local date and time `ttl_seconds` from now."""
    return f"{datetime.now() + timedelta(seconds=ttl_seconds):%Y-%m-%d %H:%M}"


def format_unresolved_reason(source: SourceEntry) -> str:
    """Return a message that explains why `source` lists no tensors."""
    messages = {"needs_recall": "In the cloud; not downloaded yet.", "pending": "Not read yet."}
    return source.error or messages.get(source.unresolved_reason or "", "Cannot be read.")


def _format_level(info: TensorInfo, level: Level) -> str:
    plane_axes = axes.get_plane_axes(info.dim_labels, info.shape)
    lengths = [
        str(level.shape[axis])
        for axis, factor in enumerate(level.factors)
        if axis in plane_axes or factor > 1
    ]
    method = {AREA: "averaged", NEAREST: "sampled"}.get(level.method, level.method)
    provenance = "stored" if level.native or not level.is_reduced else f"computed, {method}"
    return f"{' × '.join(lengths) or '1'} ({provenance})"


def format_count(count: int, noun: str) -> str:
    """Format `count` with the singular or the regular plural of `noun`."""
    suffix = "" if count == 1 else "s"
    return f"{count:,} {noun}{suffix}"


def format_work_content(work: UnattachedWork) -> str:
    """Return text such as "nuclei, denoised, 3 annotations"."""
    counts = [format_count(work.annotation_count, "annotation")] if work.annotation_count else []
    return ", ".join([*map(get_short_name, work.upload_ids), *counts])
