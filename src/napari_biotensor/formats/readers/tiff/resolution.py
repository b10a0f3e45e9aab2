"""The calibration in a TIFF page's resolution tags."""

import math

from tifffile import RESUNIT, TiffPage

from napari_biotensor.core.metadata import units
from napari_biotensor.core.transform import AxisCalibration
from napari_biotensor.formats.metadata import make_calibration

_RESOLUTION_UNITS = {
    RESUNIT.INCH: "inch",
    RESUNIT.CENTIMETER: "cm",
    RESUNIT.MILLIMETER: "mm",
    RESUNIT.MICROMETER: "um",
}
_MICROMETERS_PER_INCH = 25_400
# Screen and printer resolutions that programs write regardless of the actual pixel size.
_DEFAULT_DPI_VALUES = (
    1, 72, 75, 90, 96, 100, 120, 144, 150, 180, 192, 200, 220, 240, 300, 330, 350, 360, 400, 600,
    1200,
)  # fmt: skip


def parse_tag_calibration(page: TiffPage) -> dict[str, AxisCalibration]:
    """Return the calibration in the resolution tags, unless they have default values."""
    # TIFF defines a missing unit as inches, but writers omit it when the image is uncalibrated.
    unit = _RESOLUTION_UNITS.get(page.tags.valueof("ResolutionUnit"), "")
    steps = {axis: get_pixel_step(page, axis) for axis in "YX"}
    if all(_is_measured(step, unit) for step in steps.values()):
        return {axis: make_calibration(step, unit) for axis, step in steps.items()}
    # Without a true size, the tags still give the shape of a pixel.
    if not all(steps.values()) or math.isclose(steps["Y"], steps["X"], rel_tol=1e-3):
        return {}
    return {"Y": make_calibration(steps["Y"] / steps["X"], "")}


def _is_measured(step: float, unit: str) -> bool:
    size = units.to_standard_scale(step, unit)
    if not size or step == 1:
        return False
    dpi = _MICROMETERS_PER_INCH / size[0]
    return all(abs(dpi - default_dpi) >= 0.5 for default_dpi in _DEFAULT_DPI_VALUES)


def get_pixel_step(page: TiffPage, axis: str) -> float:
    """Return the inverse of the XResolution or YResolution tag, or 0 if it is missing."""
    pixel_count, length = page.tags.valueof(f"{axis}Resolution", default=(0, 1))[:2]
    return float(length / pixel_count) if pixel_count else 0.0
