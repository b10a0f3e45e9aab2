"""The ROIs in OME-XML, as the annotation set "@ome"."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from napari_biotensor.core.metadata.coercion import as_list, get_nested, parse_float
from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.core.polygons import Ellipse, build_ellipse
from napari_biotensor.formats.model import Tensor
from napari_biotensor.protocol import roi_geometry
from napari_biotensor.protocol.roi_geometry import Geometry
from napari_biotensor.protocol.roi_properties import format_color, format_properties, make_style
from napari_biotensor.protocol.rois import Roi

SET_NAME = "@ome"
_SHAPE_KEYS = ("points", "labels", "lines", "polylines", "polygons", "rectangles", "ellipses")
_NUMBER_PATTERN = re.compile(r"[-+]?[\d.]+(?:[eE][-+]?\d+)?")


def add_ome_rois(tensors: list[Tensor], document: Metadata) -> list[Tensor]:
    """Give each tensor the ROIs that its image references, or all if there is only one image."""
    rois_by_id = {get_nested(roi, "id"): roi for roi in document.get("rois", ())}
    if not rois_by_id:
        return tensors

    def add_rois(tensor: Tensor) -> Tensor:
        references = as_list(get_nested(tensor.metadata, "images", 0, "roi_refs"))
        roi_ids = [get_nested(reference, "id") for reference in references]
        if len(document.get("images", ())) == 1:
            roi_ids = list(rois_by_id)
        entries = (rois_by_id.get(roi_id) for roi_id in roi_ids)
        return replace(tensor, rois=[roi for entry in entries for roi in _iter_shapes(entry)])

    return list(map(add_rois, tensors))


def _iter_shapes(entry: object) -> Iterator[Roi]:
    for key in _SHAPE_KEYS:
        for shape in as_list(get_nested(entry, "union", key)):
            if not isinstance(shape, dict) or not (geometry := _parse_geometry(key, shape)):
                continue
            plane = {role: shape[f"the_{role}"] for role in "tcz" if f"the_{role}" in shape}
            style = make_style(
                edge_color=_parse_color(shape.get("stroke_color")),
                face_color=_parse_color(shape.get("fill_color")),
            )
            label = str(get_nested(entry, "name") or shape.get("text", ""))
            yield Roi(geometry, SET_NAME, label, plane, format_properties(style))


def _parse_geometry(key: str, shape: Metadata) -> Geometry | None:
    def get_numbers(*names: str) -> list[float]:
        return [parse_float(shape.get(name)) or 0.0 for name in names]

    matrix = np.eye(2, 3)
    for row, column in np.ndindex(2, 3):
        value = parse_float(get_nested(shape, "transform", f"a{row}{column}"))
        matrix[row, column] = matrix[row, column] if value is None else value
    linear = matrix[:, :2]

    def to_pixels(coordinates: object) -> list[list[float]]:
        """OME puts integers at the corners of pixels."""
        return list(
            (np.reshape(np.array(coordinates), (-1, 2)) @ linear.T + matrix[:, 2] - 0.5).tolist()
        )

    x, y = get_numbers("x", "y")
    if key in ("points", "labels"):
        point = roi_geometry.make_point(to_pixels([x, y])[0])
        text = str(shape.get("text", "")).strip() if key == "labels" else ""
        return {"text": {"at": point, "text": text}} if text else {"point": point}
    if key == "lines":
        return roi_geometry.make_polyline(to_pixels(get_numbers("x1", "y1", "x2", "y2")))
    if key == "rectangles":
        right, bottom = np.add([x, y], get_numbers("width", "height"))
        corners = to_pixels([x, y, right, y, right, bottom, x, bottom])
        if linear[0, 1] or linear[1, 0]:
            return roi_geometry.make_polygon(corners)
        return roi_geometry.make_rectangle(np.min(corners, 0).tolist(), np.max(corners, 0).tolist())
    if key == "ellipses":
        ((x, y),) = to_pixels([x, y])
        ellipse = build_ellipse((x, y), (linear * get_numbers("radius_x", "radius_y")).T)
        if isinstance(ellipse, Ellipse):
            return roi_geometry.make_ellipse(*ellipse)
        return roi_geometry.make_polygon(ellipse)
    numbers = list(map(parse_float, _NUMBER_PATTERN.findall(str(shape.get("points", "")))))
    if None in numbers or len(numbers) % 2 or len(numbers) < (6 if key == "polygons" else 4):
        return None
    make_geometry = roi_geometry.make_polygon if key == "polygons" else roi_geometry.make_polyline
    return make_geometry(to_pixels(numbers))


def _parse_color(value: object) -> str | None:
    """OME packs RGBA into a signed 32-bit integer."""
    return format_color((value % 2**32).to_bytes(4)) if isinstance(value, int) else None
