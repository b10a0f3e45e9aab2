"""The selection and the overlay of an ImageJ TIFF, as the annotation set "@imagej"."""

import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from roifile import ROI_SUBTYPE, ROI_TYPE, ImagejRoi

from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.core.polygons import group_rings, join_rings
from napari_biotensor.formats.model import Tensor
from napari_biotensor.protocol import roi_geometry
from napari_biotensor.protocol.roi_geometry import Geometry
from napari_biotensor.protocol.roi_properties import format_color, format_properties, make_style
from napari_biotensor.protocol.rois import Roi

SET_NAME = "@imagej"
_LINE_TYPES = (ROI_TYPE.LINE, ROI_TYPE.FREELINE, ROI_TYPE.POLYLINE, ROI_TYPE.ANGLE)
# ImageJ puts integers at the corners of pixels for areas, and at their centers for all else.
_AREA_OFFSET = 0.5


def add_imagej_rois(tensor: Tensor, imagej: Metadata) -> Tensor:
    """Return `tensor` with the ROIs in the entries `imagej`, except those that cannot be read."""
    overlays = imagej.get("Overlays", [])
    contents = overlays if isinstance(overlays, list) else [overlays]
    sizes = tuple(int(imagej.get(key, 1)) for key in ("frames", "slices", "channels"))
    if sizes == (1, 1, 1):
        sizes = (1, int(imagej.get("images", 1)), 1)
    rois: list[Roi] = []
    for content in filter(None, [imagej.get("ROI"), *contents]):
        with suppress(ValueError, struct.error, RuntimeError, IndexError):
            rois += list(_iter_rois(ImagejRoi.frombytes(bytes(content)), sizes))
    return replace(tensor, rois=rois)


def _iter_rois(roi: ImagejRoi, sizes: tuple[int, ...]) -> Iterator[Roi]:
    style = make_style(
        edge_color=_parse_color(roi.stroke_color), face_color=_parse_color(roi.fill_color)
    )
    # Positions count from 1, and 0 means every index.
    positions = zip("tzc", (roi.t_position, roi.z_position, roi.c_position), strict=True)
    plane = {role: position - 1 for role, position in positions if position > 0}
    plane = plane or _to_plane(roi.position, sizes)
    for index, geometry in enumerate(_list_geometries(roi)):
        point_position = 0 if roi.counter_positions is None else roi.counter_positions[index]
        own_plane = _to_plane(int(point_position), sizes) or plane
        yield Roi(geometry, SET_NAME, roi.name, own_plane, format_properties(style))


def _list_geometries(roi: ImagejRoi) -> list[Geometry]:
    if roi.subtype == ROI_SUBTYPE.IMAGE:
        return []
    if roi.roitype == ROI_TYPE.POINT:
        points = np.asarray(roi.coordinates(), float).tolist()
        return [{"point": roi_geometry.make_point(point)} for point in points]
    if roi.roitype in _LINE_TYPES:
        width = roi.float_stroke_width or roi.stroke_width
        return [roi_geometry.make_polyline(np.asarray(roi.coordinates(), float).tolist(), width)]
    if roi.roitype in (ROI_TYPE.RECT, ROI_TYPE.OVAL) and not roi.composite:
        bounds: list[float] = [roi.left, roi.top, roi.right, roi.bottom]
        if roi.subpixelrect:
            bounds = [roi.xd, roi.yd, roi.xd + roi.widthd, roi.yd + roi.heightd]
        low, high = np.reshape(bounds, (2, 2)) - _AREA_OFFSET
        if roi.subtype == ROI_SUBTYPE.TEXT and roi.text.strip():
            return [
                {"text": {"at": roi_geometry.make_point(low.tolist()), "text": roi.text.strip()}}
            ]
        if roi.roitype == ROI_TYPE.RECT:
            return [roi_geometry.make_rectangle(low.tolist(), high.tolist())]
        return [roi_geometry.make_ellipse(((low + high) / 2).tolist(), ((high - low) / 2).tolist())]
    paths = (np.asarray(path, float) - _AREA_OFFSET for path in roi.coordinates(multi=True))
    rings = [[(x, y) for x, y in path.tolist()] for path in paths if len(path) >= 3]
    rings = [ring[:-1] if ring[0] == ring[-1] else ring for ring in rings]
    return [roi_geometry.make_polygon(join_rings(group_rings(rings)))] if rings else []


def _to_plane(position: int, sizes: tuple[int, ...]) -> dict[str, int]:
    """Return the plane of a page, whose `position` counts from 1."""
    if position < 1:
        return {}
    return dict(zip("tzc", map(int, np.unravel_index(position - 1, sizes)), strict=True))


def _parse_color(argb: bytes | None) -> str | None:
    return format_color(argb[1:] + argb[:1]) if argb and any(argb) else None
