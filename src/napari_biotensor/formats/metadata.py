"""Build tensor metadata from the calibration and channel values in a file's header."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from napari_biotensor.core.metadata import units
from napari_biotensor.core.metadata.coercion import parse_float
from napari_biotensor.core.metadata.ome_parsing import Channel, Color, Metadata
from napari_biotensor.core.metadata.ome_serialization import build_ome_attributes
from napari_biotensor.core.transform import AxisCalibration, Transform

# Relative tolerance for uniform spacing: positions are stored with few digits, and clocks jitter.
SPACING_TOLERANCE = 0.03


def build_image_metadata(
    dim_labels: Sequence[str],
    calibration: Mapping[str, AxisCalibration],
    channels: Sequence[Channel] = (),
    spatial_transform: Transform | None = None,
) -> Metadata:
    """Return OME-Zarr attributes for a tensor with the axes `dim_labels`.

    `calibration` is keyed by axis label, and a negative scale in it is a flip. Axes without an
    entry are uncalibrated. `spatial_transform` takes precedence for the axes that it has.
    """
    transform = Transform.from_axes(dim_labels, calibration)
    if spatial_transform:
        spatial = spatial_transform.select_axes(dim_labels)
        entries = zip(dim_labels, spatial.axes, transform.axes, strict=True)
        merged_axes = tuple(
            spatial_axis if label in spatial_transform.dim_labels else axis
            for label, spatial_axis, axis in entries
        )
        transform = replace(spatial, axes=merged_axes)
    return build_ome_attributes(transform, channels)


def make_calibration(step: object, unit: str, offset_pixels: float = 0.0) -> AxisCalibration:
    """Return the calibration of an axis whose first pixel is `offset_pixels` steps from 0.

    The sign of `step` is ignored. Unless `unit` is a length or a time, the result has no unit.
    """
    magnitude = abs(parse_float(step) or 0.0)
    scale, standard_unit = units.to_standard_scale(magnitude, unit) or (magnitude, "")
    if not standard_unit and scale == 1:
        return AxisCalibration(offset=offset_pixels + 0.0)
    # Adding 0.0 turns -0.0 into 0.0.
    return AxisCalibration(scale, standard_unit, offset_pixels * scale + 0.0)


def make_positioned_calibration(step: object, unit: str, position: object) -> AxisCalibration:
    """Return the calibration of an axis that starts at `position`. A negative `step` is a flip."""
    signed_step = parse_float(step) or 0.0
    if not signed_step:
        return AxisCalibration()
    axis = AxisCalibration(signed_step, unit, parse_float(position) or 0.0)
    return axis.to_standard_units() or replace(axis, unit="")


def center_calibration(axis: AxisCalibration, size: int, center_um: object) -> AxisCalibration:
    """Return `axis`, which has `size` pixels, with its middle at a stage position."""
    center = parse_float(center_um)
    if center is None or axis.unit != units.MICROMETER:
        return axis
    return replace(axis, offset=center - axis.scale * (size - 1) / 2)


def make_calibration_from_positions(positions: Sequence[float], unit: str) -> AxisCalibration:
    """Return a calibration whose step is the spacing of `positions`.

    The axis is uncalibrated if the spacing is not uniform, since no single scale is then correct.
    """
    step = find_uniform_step(positions)
    return make_calibration(step, unit) if step else AxisCalibration()


def find_uniform_step(positions: Sequence[float]) -> float:
    """Return the signed distance between consecutive `positions`, or 0 unless it is uniform."""
    if len(positions) < 2:
        return 0.0
    step = (positions[-1] - positions[0]) / (len(positions) - 1)
    return step if np.allclose(np.diff(positions), step, rtol=SPACING_TOLERANCE, atol=0) else 0.0


def make_window(start: object, end: object, scale: float = 1.0) -> tuple[float, float] | None:
    """Return the display range `(start, end)` times `scale`, or None if it is invalid or empty."""
    low, high = parse_float(start), parse_float(end)
    return None if low is None or high is None or low >= high else (low * scale, high * scale)


def make_color(components: Sequence[object], scale: float = 1.0) -> Color | None:
    """Return the RGB color in the first three `components`, or None if they are not numbers.

    `scale` converts the components to the range from 0 to 255.
    """
    values = [value for value in map(parse_float, components[:3]) if value is not None]
    if len(values) < 3:
        return None
    red, green, blue = (min(max(round(value * scale), 0), 255) for value in values)
    return red, green, blue
