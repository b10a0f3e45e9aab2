"""Conversion of annotations to the data and arguments of Shapes and Points layers."""

import math
from collections.abc import Sequence
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np
import orjson
import pandas as pd
from napari.layers import Layer

from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.layers.annotations.geometry import POINT, RoiShape, to_roi_shape
from napari_biotensor.layers.annotations.planes import PlaneAxis
from napari_biotensor.layers.annotations.styles import CAPTION_FEATURE, Style, build_style_arguments
from napari_biotensor.layers.viewer import coordinates
from napari_biotensor.protocol.roi_properties import STYLE_KEY, parse_properties
from napari_biotensor.protocol.rois import Roi
from napari_biotensor.system.garbage_collection import pause_garbage_collection

ID_FEATURE = "roi_id"
LABEL_FEATURE = "label"
_MAX_COUNTS = {"shapes": 200_000, "points": 5_000_000}
# A new shape gets these, by the kind of a feature's dtype, and not the values of another shape.
_FEATURE_DEFAULTS = {"f": np.nan, "i": 0, "u": 0, "b": False}


class AnnotationLayerData(NamedTuple):
    """The annotations of one layer, which has no transform yet."""

    data: Any
    arguments: dict[str, Any]
    layer_type: Literal["shapes", "points"]
    rois: list[Roi]

    def to_tuple(self, image: Layer | None) -> tuple[Any, dict[str, Any], str]:
        """Return napari's layer data tuple, with the transform of `image`."""
        if image is None:
            return self.data, self.arguments, self.layer_type
        ndim = self.arguments["ndim"]
        transform = {
            key: getattr(image, key)[-ndim:]
            for key in ("scale", "translate", "units", "axis_labels")
        }
        transform["rotate"] = image.rotate[-ndim:, -ndim:]
        transform["shear"] = coordinates.get_shear_matrix(image)[-ndim:, -ndim:]
        transform["affine"] = image.affine.affine_matrix[-ndim - 1 :, -ndim - 1 :]
        return self.data, self.arguments | transform, self.layer_type


@pause_garbage_collection()
def build_annotation_data(
    name: str, rois: Sequence[Roi], plane_axes: Sequence[PlaneAxis]
) -> list[AnnotationLayerData]:
    """Return up to one Shapes and one Points layer, without the ROIs that napari cannot display."""
    groups: dict[bool, tuple[list[Roi], list[RoiShape]]] = {False: ([], []), True: ([], [])}
    for roi in rois:
        if shape := to_roi_shape(roi.geometry):
            group_rois, shapes = groups[shape.shape_type == POINT]
            group_rois.append(roi)
            shapes.append(shape)
    return [_build_layer_data(name, *group, plane_axes) for group in groups.values() if group[0]]


def _build_layer_data(
    name: str, rois: list[Roi], shapes: list[RoiShape], plane_axes: Sequence[PlaneAxis]
) -> AnnotationLayerData:
    is_points = shapes[0].shape_type == POINT
    layer_type: Literal["shapes", "points"] = "points" if is_points else "shapes"
    indices, planes = _broadcast_to_planes(rois, plane_axes, _MAX_COUNTS[layer_type])
    features, styles, style_indices = _parse_rois(rois, shapes)
    features = features.take(indices).reset_index(drop=True)
    arguments = build_style_arguments(styles, style_indices[indices], features, is_points=is_points)
    ndim = planes.shape[1] + 2
    arguments |= {
        "name": f"{name} points" if is_points else name,
        "ndim": ndim,
        "axis_labels": [*(axis.label for axis in plane_axes), "y", "x"][-ndim:],
        "features": features,
        "feature_defaults": {
            column: _FEATURE_DEFAULTS.get(dtype.kind, "")
            for column, dtype in features.dtypes.items()
        },
    }
    data: Any
    if is_points:
        data = np.hstack([planes, np.array([shape.vertices[0] for shape in shapes])[indices]])
    else:
        shapes = [shapes[index] for index in indices]
        data = [
            np.hstack([np.tile(plane, (len(shape.vertices), 1)), shape.vertices])
            for plane, shape in zip(planes, shapes, strict=True)
        ]
        arguments["shape_type"] = [shape.shape_type for shape in shapes]
    return AnnotationLayerData(data, arguments, layer_type, rois)


def _parse_rois(rois: list[Roi], shapes: list[RoiShape]) -> tuple[pd.DataFrame, list[Style], Any]:
    """Return the features of `rois`, their distinct styles, and the index of each one's style."""
    rows = [parse_properties(roi.props_json) for roi in rois]
    index_by_style: dict[bytes, int] = {}
    style_indices = []
    for row, shape in zip(rows, shapes, strict=True):
        style = row.pop(STYLE_KEY, None)
        style = style if isinstance(style, dict) else {}
        if shape.width:
            style["edge_width"] = shape.width
        style_indices.append(index_by_style.setdefault(orjson.dumps(style), len(index_by_style)))
    properties = pd.DataFrame(rows, pd.RangeIndex(len(rows)))
    own_columns: dict[str, list[Any]] = {
        ID_FEATURE: [roi.roi_id for roi in rois],
        LABEL_FEATURE: [roi.label for roi in rois],
    }
    if shapes[0].shape_type == POINT:
        own_columns[CAPTION_FEATURE] = [shape.caption for shape in shapes]
    for name in properties.columns.intersection(list(own_columns)):
        # A label or a caption that is not text is stored as a property.
        pairs = list(zip(own_columns[name], rows, strict=True))
        if name == ID_FEATURE or any(value and name in row for value, row in pairs):
            properties = properties.rename(columns={name: f"{name} (property)"})
        else:
            own_columns[name] = [row.get(name, value) for value, row in pairs]
            del properties[name]
    features = pd.concat([pd.DataFrame(own_columns), properties], axis=1)
    return features, list(map(orjson.loads, index_by_style)), np.array(style_indices)


def _broadcast_to_planes(
    rois: list[Roi], plane_axes: Sequence[PlaneAxis], max_count: int
) -> tuple[Any, coordinates.PointArray]:
    """Return the index of a ROI for every plane that it applies to, and each such plane.

    napari broadcasts a layer only along the leading axes that it lacks, so only those are omitted.
    """
    keys = {key for roi in rois for key in roi.plane}
    slider_axes = list(plane_axes)
    while slider_axes and slider_axes[0].key not in keys:
        del slider_axes[0]
    if not slider_axes:
        return np.arange(len(rois)), np.empty((len(rois), 0))
    indices: list[int] = []
    planes: list[tuple[int, ...]] = []
    for index, roi in enumerate(rois):
        ranges = [
            [roi.plane[axis.key]] if axis.key in roi.plane else range(axis.size)
            for axis in slider_axes
        ]
        if len(planes) + math.prod(map(len, ranges)) > max_count:
            raise InvalidRequestError(
                f"The annotation set needs more than {max_count:,} shapes in one layer: split it."
            )
        planes += product(*ranges)
        indices += [index] * (len(planes) - len(indices))
    return np.array(indices), np.array(planes, float)
