"""The calibration and channels in the private metadata of microscopes and slide scanners."""

import html
import re
from collections.abc import Callable
from typing import Any, NamedTuple
from xml.etree import ElementTree

from tifffile import TIFF, TiffFile, TiffPageSeries, read_ndtiff_index

from napari_biotensor.core.metadata.coercion import as_list, as_text, get_nested, parse_float
from napari_biotensor.core.metadata.ome_parsing import Channel
from napari_biotensor.core.transform import AxisCalibration
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.metadata import (
    make_calibration,
    make_calibration_from_positions,
    make_color,
    make_positioned_calibration,
)
from napari_biotensor.formats.readers.tiff.resolution import parse_tag_calibration

NDTIFF_INDEX_NAME = "NDTiff.index"
_METASERIES_PROPERTY_PATTERN = re.compile(r'id="([^"]*)"[^<>]*? value="([^"]*)"')
_PHILIPS_SPACING_PATTERN = re.compile(r'Name="DICOM_PIXEL_SPACING"[^<>]*>([^<]*)')
_GEOTIFF_METER = 9001
# The image width to which Zeiss's "pixel size" refers, unlike its "image pixel size".
_ZEISS_REFERENCE_WIDTH = 1024

Calibration = dict[str, AxisCalibration]


class VendorMetadata(NamedTuple):
    """The calibration by tifffile's axis code, and the channels."""

    calibration: Calibration
    channels: tuple[Channel, ...] = ()


def parse_vendor_metadata(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata | None:
    """Return the metadata of the first vendor whose format `tiff` has, or None."""
    parsers = (parse for flag, parse in _PARSERS.items() if getattr(tiff, f"is_{flag}"))
    return next(filter(None, (parse(tiff, series) for parse in parsers)), None)


def _from_pixel_size(height: Any, width: Any, unit: str, **others: Any) -> VendorMetadata | None:
    """Return None unless both sizes are stated. Instruments write 1 meter if they are not."""
    sizes = [parse_float(height), parse_float(width)]
    if not all(sizes) or (unit == "m" and sizes == [1, 1]):
        return None
    calibration = {"Y": make_calibration(height, unit), "X": make_calibration(width, unit)}
    return VendorMetadata(calibration | others)


def _parse_lsm(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata:
    info = tiff.lsm_metadata or {}
    calibration = {axis: make_calibration(info.get(f"VoxelSize{axis}"), "m") for axis in "ZYX"}
    calibration["T"] = make_calibration(info.get("TimeIntervall"), "s")
    names = get_nested(info, "ChannelColors", "ColorNames") or ()
    colors = get_nested(info, "ChannelColors", "Colors") or ()
    pairs = zip(names, colors, strict=False)
    return VendorMetadata(calibration, tuple(Channel(name, make_color(c)) for name, c in pairs))


def _parse_aperio(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata | None:
    size = get_nested(re.search(r"\|\s*MPP\s*=\s*([\d.,]+)", series.keyframe.description), 1)
    return _from_pixel_size(size, size, "um")


def _parse_metaseries(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata:
    """Parse MetaMorph's and ImageXpress's XML. Their resolution tags are for printing."""
    # Not `metaseries_metadata`, which fails on any number that has a decimal comma.
    values = dict(_METASERIES_PROPERTY_PATTERN.findall(series.keyframe.description))
    unit = html.unescape(values.get("spatial-calibration-units", ""))
    calibration = {
        axis: make_calibration(values.get(f"spatial-calibration-{axis.lower()}"), unit)
        for axis in "YX"
        if values.get("spatial-calibration-state") == "on"
    }
    name = html.unescape(values.get("_IllumSetting_", "")) if len(series) == 1 else ""
    channel = Channel(name, inverted=values.get("photonegative-mode") == "on")
    return VendorMetadata(calibration, (channel,))


def _parse_stk(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata:
    info = tiff.stk_metadata or {}
    unit = as_text(info.get("CalibrationUnits"))
    calibration = {
        axis: make_calibration(info.get(f"{axis}Calibration"), unit)
        for axis in "YX"
        if info.get("SpatialCalibration")
    }
    calibration["Z"] = make_calibration(get_nested(info, "ZDistance", 0), "um")
    if (times := info.get("DatetimeCreated")) is not None:
        calibration["T"] = make_calibration_from_positions((times - times[0]).astype(float), "ns")
    return VendorMetadata(calibration)


def _parse_fluoview(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata:
    codes = TIFF.MM_DIMENSIONS
    return VendorMetadata(
        {
            code: make_calibration(step, unit)
            for name, _, _, step, unit in get_nested(tiff.fluoview_metadata, "Dimensions") or ()
            if (code := codes.get(name.upper(), "")) in ("T", "Z", "Y", "X")
        }
    )


def _parse_olympus_sis(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata | None:
    info = tiff.sis_metadata or {}
    return _from_pixel_size(info.get("pixelsizey"), info.get("pixelsizex"), "m")


def _parse_zeiss_sem(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata | None:
    info, width = tiff.sem_metadata or {}, series.keyframe.imagewidth
    for key, factor in (
        ("ap_image_pixel_size", 1.0),
        ("ap_pixel_size", _ZEISS_REFERENCE_WIDTH / width),
    ):
        # tifffile leaves a value with a decimal comma joined to its unit.
        value, _, unit = " ".join(map(str, info.get(key, ())[1:])).partition(" ")
        if size := parse_float(value):
            return _from_pixel_size(size * factor, size * factor, unit)
    return None


def _parse_fei(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata | None:
    scan = get_nested(tiff.fei_metadata, "Scan") or get_nested(tiff.fei_metadata, "EScan")
    return _from_pixel_size(get_nested(scan, "PixelHeight"), get_nested(scan, "PixelWidth"), "m")


def _parse_tvips(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata | None:
    info = tiff.tvips_metadata or {}
    return _from_pixel_size(info.get("PixelSizeY"), info.get("PixelSizeX"), "nm")


def _parse_eer(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata | None:
    info = tiff.eer_metadata or {}
    sizes = (info.get(f"sensorPixelSize.{side}") for side in ("height", "width"))
    return _from_pixel_size(next(sizes), next(sizes), "m")


def _parse_pilatus(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata | None:
    sizes = get_nested(tiff.pilatus_metadata, "Pixel_size")
    return _from_pixel_size(get_nested(sizes, 1), get_nested(sizes, 0), "m")


def _parse_nih_image(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata | None:
    info = tiff.nih_metadata or {}
    if not (pixels_per_unit := parse_float(info.get("XScale"))):
        return None
    aspect_ratio = parse_float(info.get("PixelAspectRatio")) or 1.0
    unit = as_text(info.get("XUnit"))
    return _from_pixel_size(aspect_ratio / pixels_per_unit, 1 / pixels_per_unit, unit)


def _parse_streak(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata:
    scaling = get_nested(tiff.streak_metadata, "Scaling") or {}
    return VendorMetadata(
        {
            axis: make_calibration(
                scaling.get(f"Scaling{axis}Scale"), as_text(scaling.get(f"Scaling{axis}Unit"))
            )
            for axis in "YX"
            if scaling.get(f"Scaling{axis}Type") == 1  # Type 2 is a table of positions.
        }
    )


def _parse_geotiff(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata | None:
    info = tiff.geotiff_metadata or {}
    if info.get("ProjLinearUnitsGeoKey") != _GEOTIFF_METER:
        return None
    sizes = info.get("ModelPixelScale")
    return VendorMetadata(
        {axis: make_calibration(get_nested(sizes, index), "m") for index, axis in enumerate("XY")}
    )


def _parse_scanimage(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata:
    info = get_nested(tiff.scanimage_metadata, "FrameData") or {}
    calibration = parse_tag_calibration(series.keyframe)
    z_step = info.get("SI.hStackManager.actualStackZStepSize")
    calibration["Z"] = make_calibration(z_step or info.get("SI.hStackManager.stackZStepSize"), "um")
    period = parse_float(info.get("SI.hRoiManager.scanFramePeriod")) or 0.0
    averaged_count = parse_float(info.get("SI.hScan2D.logAverageFactor")) or 1.0
    # With fast z scanning, the frames of this axis belong to different planes.
    if not info.get("SI.hFastZ.enable"):
        calibration["T"] = make_calibration(period * averaged_count, "s")
    return VendorMetadata(calibration)


def _parse_philips(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata | None:
    xml = tiff.philips_metadata or ""
    levels_xml = xml[max(xml.find("PIIM_PIXEL_DATA_REPRESENTATION_SEQUENCE"), 0) :]
    text = html.unescape(get_nested(_PHILIPS_SPACING_PATTERN.search(levels_xml), 1) or "")
    sizes = text.replace('"', " ").split()
    return _from_pixel_size(get_nested(sizes, 0), get_nested(sizes, 1), "mm")


def _parse_leica_scn(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata | None:
    for image in ElementTree.fromstring(tiff.scn_metadata or "").iterfind(".//{*}image"):
        view = image.find("{*}view")
        pages = {level.get("ifd") for level in image.iterfind("{*}pixels/{*}dimension")}
        if view is not None and str(series.keyframe.index) in pages:
            calibration = {}
            for axis, size in ("Y", series.keyframe.imagelength), ("X", series.keyframe.imagewidth):
                step = (parse_float(view.get(f"size{axis}")) or 0.0) / size
                position = (parse_float(view.get(f"offset{axis}")) or 0.0) + step / 2
                calibration[axis] = make_positioned_calibration(step, "nm", position)
            return VendorMetadata(calibration)
    return None


def _parse_ventana(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata | None:
    pages = (tiff.pages.first, series.keyframe)
    xml = " ".join(str(page.tags.valueof("XMP", "")) for page in pages)
    if re.search(r'Overlap[XY]="-?[1-9]', xml):
        raise ReadError("This Ventana slide has overlapping tiles, which are not supported.")
    size = get_nested(re.search(r'ScanRes="([^"]*)"', xml), 1)
    return _from_pixel_size(size, size, "um")


def _parse_qptiff(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata:
    channels = []
    for frame in filter(None, series) if "C" in series.axes else ():
        root = ElementTree.fromstring(frame.aspage().description)
        biomarker = root.findtext("Biomarker", "").strip() or root.findtext("Biomarker/Name")
        color = make_color(root.findtext("Color", "").split(","))
        channels.append(Channel(biomarker or root.findtext("Name", ""), color))
    return VendorMetadata(parse_tag_calibration(series.keyframe), tuple(channels))


def _parse_micromanager(tiff: TiffFile, series: TiffPageSeries) -> VendorMetadata | None:
    if series.kind not in ("mmstack", "ndtiff"):
        return None
    # Ignore ImageJ's unit: Micro-Manager writes µm there, but a resolution in centimeters.
    summary = get_nested(tiff.micromanager_metadata, "Summary") or {}
    calibration = parse_tag_calibration(series.keyframe)
    if size := parse_float(summary.get("PixelSize_um")):
        calibration |= dict.fromkeys("YX", make_calibration(size, "um"))
    calibration["Z"] = make_calibration(summary.get("z-step_um"), "um")
    names = as_list(summary.get("ChNames"))
    if series.kind == "ndtiff":  # In tifffile's order, which is that of their first planes.
        entries = read_ndtiff_index(f"{tiff.filehandle.dirname}/{NDTIFF_INDEX_NAME}")
        values = dict.fromkeys(plane_axes.get("channel") for plane_axes, *_ in entries)
        names = [value for value in values if isinstance(value, str)] or names
    argb_by_name = dict(zip(as_list(summary.get("ChNames")), as_list(summary.get("ChColors"))))  # noqa: B905
    channels = []
    for name in names:
        argb = argb_by_name.get(name)
        color = make_color((argb % 2**24).to_bytes(3)) if isinstance(argb, int) else None
        channels.append(Channel(as_text(name), color))
    return VendorMetadata(calibration, tuple(channels))


# By the suffix of the `TiffFile` property that detects the format.
_PARSERS: dict[str, Callable[[TiffFile, TiffPageSeries], VendorMetadata | None]] = {
    "lsm": _parse_lsm,
    "svs": _parse_aperio,
    "metaseries": _parse_metaseries,
    "stk": _parse_stk,
    "fluoview": _parse_fluoview,
    "sis": _parse_olympus_sis,
    "sem": _parse_zeiss_sem,
    "fei": _parse_fei,
    "tvips": _parse_tvips,
    "eer": _parse_eer,
    "pilatus": _parse_pilatus,
    "nih": _parse_nih_image,
    "streak": _parse_streak,
    "geotiff": _parse_geotiff,
    "scanimage": _parse_scanimage,
    "philips": _parse_philips,
    "scn": _parse_leica_scn,
    "bif": _parse_ventana,
    "qpi": _parse_qptiff,
    "mmstack": _parse_micromanager,
    "ndtiff": _parse_micromanager,
}
