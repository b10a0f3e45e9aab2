"""A copy of the content of a Shapes or Points layer, and its conversion to annotations."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import orjson
import pandas as pd
from napari.layers import Layer, Points, Shapes
from pandas.util import hash_array

from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.layers.annotations import styles
from napari_biotensor.layers.annotations.geometry import LINE_TYPES, POINT, RoiShape, to_geometry
from napari_biotensor.layers.annotations.layer_data import ID_FEATURE, LABEL_FEATURE
from napari_biotensor.layers.annotations.planes import list_plane_axes
from napari_biotensor.layers.viewer import coordinates
from napari_biotensor.protocol.roi_geometry import Geometry
from napari_biotensor.protocol.roi_properties import STYLE_KEY, format_properties

# The geometry, the label, the plane and the `props_json` of an annotation.
RoiContent = tuple[Geometry, str, dict[Any, int], str]


class LayerSnapshot:
    """The shapes of `layer`, and their transform to the pixels of `image`, or to its own.

    Create it on the GUI thread. Its methods can run on any thread.
    """

    def __init__(self, layer: Shapes | Points, image: Layer | None) -> None:
        self._name, self._is_points = layer.name, isinstance(layer, Points)
        count = len(layer.data)
        if not isinstance(layer, Shapes):
            self.shape_types = [POINT] * count
            self._vertices, vertex_counts = np.array(layer.data, float), np.ones(count, int)
        else:
            self.shape_types = list(layer.shape_type)
            self._vertices = np.concatenate([np.empty((0, layer.ndim)), *layer.data])
            vertex_counts = np.array(list(map(len, layer.data)), int)
        # The index of each shape's first vertex, followed by the number of vertices.
        self._offsets = np.concatenate([[0], np.cumsum(vertex_counts)])
        features = layer.features[:count].reset_index(drop=True).rename(columns=str)
        self.roi_ids = _to_texts(features.get(ID_FEATURE), count)
        self._features = features.drop(columns=ID_FEATURE, errors="ignore").copy()
        self._styles = styles.read_styles(layer, count)
        self._world_basis = coordinates.get_world_basis(layer)
        basis = np.vstack([np.zeros(layer.ndim), np.eye(layer.ndim)])
        if image is not None:
            basis = coordinates.transform_between_layers(layer, basis, image)
        self._origin, self._steps = basis[0], basis[1:] - basis[0]
        plane_axes = list_plane_axes(layer if image is None else image) if count else []
        self._plane_axes = plane_axes[len(plane_axes) + 2 - basis.shape[1] :]

    @cached_property
    def keys(self) -> list[int]:
        """A hash of each shape, which changes with all that is saved of it, except its id."""
        starts, counts = self._offsets[:-1], np.diff(self._offsets)
        if not len(starts):
            return []
        # A change of the layer's transform moves every shape.
        positions = np.arange(len(self._vertices)) - np.repeat(starts, counts)
        hashes = hash_array(positions) + hash_array(self._world_basis.ravel()).sum()
        for column in self._vertices.T:
            hashes = hash_array(hashes + hash_array(column))
        keys = np.add.reduceat(hashes, starts) + hash_array(np.array(self.shape_types, object))
        for name, column in [*self._features.items(), *self._styles.add_prefix("\0").items()]:
            keys += _hash_column(str(name), column)
        return list(keys.tolist())

    def list_limitations(self) -> list[str]:
        """Return a sentence for each part of the layer that is not saved as it is."""
        limitations = []
        for name, column in self._features.items():
            if name == STYLE_KEY:
                limitations.append(f"The feature {name!r} is left out: rename it to keep it.")
            elif column.dtype.kind == "f" and np.isinf(column).any():
                limitations.append(f"Infinite values of {name!r} are saved as missing.")
            elif column.dtype.kind not in "biuf" and not _is_json(column):
                limitations.append(f"The values of {name!r} are saved as text.")
        for shape_type, adjective in (("rectangle", "Rotated"), ("ellipse", "Sheared")):
            indices = [i for i, other in enumerate(self.shape_types) if other == shape_type]
            if any("polygon" in geometry for geometry in self._build_geometries(indices)):
                limitations.append(f"{adjective} {shape_type}s are saved as polygons.")
        return limitations

    def build_contents(self, indices: Sequence[int]) -> list[RoiContent]:
        """Return the content of the shapes at `indices`. Raise if any is not on one plane."""
        geometries, planes = self._build_geometries(indices), self._build_planes(indices)
        labels = self._get_texts(LABEL_FEATURE, indices)
        return list(zip(geometries, labels, planes, self._build_properties(indices), strict=True))

    @cached_property
    def _pixels(self) -> coordinates.PointArray:
        return np.asarray(self._vertices @ self._steps + self._origin)

    @property
    def _length_factor(self) -> float:
        """Widths and sizes scale like a step of one pixel along the layer's last axis."""
        return round(float(np.linalg.norm(self._steps[-1])), 9)

    def _get_texts(self, feature: str, indices: Sequence[int]) -> list[str]:
        column = self._features.get(feature)
        return _to_texts(None if column is None else column.take(indices), len(indices))

    def _build_geometries(self, indices: Sequence[int]) -> list[Geometry]:
        if self._is_points:
            points = self._pixels[indices, None, -2:].tolist()
            captions = self._get_texts(styles.CAPTION_FEATURE, indices)
            return [
                to_geometry(RoiShape(POINT, p, 0, c)) for p, c in zip(points, captions, strict=True)
            ]
        widths = (self._styles["edge_width"] * self._length_factor).tolist()
        offsets = self._offsets
        return [
            to_geometry(
                RoiShape(
                    self.shape_types[i], self._pixels[offsets[i] : offsets[i + 1], -2:], widths[i]
                )
            )
            for i in indices
        ]

    def _build_planes(self, indices: Sequence[int]) -> list[dict[Any, int]]:
        planes: list[dict[Any, int]] = [{} for _ in indices]
        for axis, column in zip(self._plane_axes, self._pixels.T, strict=False):
            lows = np.minimum.reduceat(column.round(), self._offsets[:-1])[indices]
            highs = np.maximum.reduceat(column.round(), self._offsets[:-1])[indices]
            if not np.all((lows == highs) & (lows >= 0) & (lows < axis.size)):
                raise InvalidRequestError(
                    f"A shape or point of {self._name!r} is not on a single {axis.label} plane of "
                    "the image: remove it."
                )
            if axis.key is not None:
                for plane, index in zip(planes, lows.astype(int).tolist(), strict=True):
                    plane[axis.key] = index
        return planes

    def _build_properties(self, indices: Sequence[int]) -> list[str]:
        rows: list[dict[str, Any]] = [{} for _ in indices]
        text_names = [LABEL_FEATURE, *[styles.CAPTION_FEATURE] * self._is_points]
        for name, column in self._features.take(indices).items():
            is_text_omitted = name in text_names
            for row, value in zip(rows, _to_values(column), strict=True):
                if value is not None and not (is_text_omitted and isinstance(value, str)):
                    row[str(name)] = value
        table = self._styles.take(indices)
        keys = list(table.columns)
        styles_by_values: dict[tuple[Any, ...], dict[str, Any]] = {}
        shape_types = [self.shape_types[index] for index in indices]
        all_values = zip(shape_types, *(table[key].tolist() for key in keys), strict=True)
        for row, values in zip(rows, all_values, strict=True):
            if (style := styles_by_values.get(values)) is None:
                entries = dict(zip(keys, values[1:], strict=True))
                style = styles_by_values[values] = self._build_style(values[0], entries)
            if style:
                row[STYLE_KEY] = style
            else:
                row.pop(STYLE_KEY, None)
        return list(map(format_properties, rows))

    def _build_style(self, shape_type: str, entries: dict[str, Any]) -> dict[str, Any]:
        """Return those of `entries` that are neither defaults nor part of the geometry."""
        defaults = styles.POINT_DEFAULTS if self._is_points else styles.SHAPE_DEFAULTS
        for key in entries.keys() & set(styles.LENGTH_KEYS):
            entries[key] *= self._length_factor
        if shape_type in LINE_TYPES:
            del entries["edge_width"]
        style = {key: value for key, value in entries.items() if value != defaults[key]}
        if self._is_points and "edge_color" in style:  # Alone, it would also fill the point.
            style["face_color"] = entries["face_color"]
        return style


def _to_texts(column: "pd.Series[Any] | None", count: int) -> list[str]:
    """Return the values of a feature, with "" for any that is not a string."""
    if column is None:
        return [""] * count
    return [value if isinstance(value, str) else "" for value in column.tolist()]


def _to_values(column: "pd.Series[Any]") -> list[Any]:
    """Return the values of a feature as JSON values, with None for any that is missing."""
    is_missing = np.isinf(column) | column.isna() if column.dtype.kind == "f" else column.isna()
    values: list[Any] = column.tolist()
    if column.dtype.kind not in "biuf":
        values = values if _is_json(column) else list(map(str, values))
        values = [None if isinstance(value, str) and not value else value for value in values]
    for index in np.flatnonzero(is_missing).tolist():
        values[index] = None
    return values


def _is_json(column: "pd.Series[Any]") -> bool:
    options = orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_PASSTHROUGH_DATETIME
    try:
        orjson.dumps(column.dropna().tolist(), option=options)
    except TypeError:
        return False
    return True


def _hash_column(name: str, column: "pd.Series[Any]") -> np.ndarray:
    """Hash each value with `name`. A missing value gives 0, like a missing column."""
    values = column.infer_objects()
    if values.dtype.kind in "biuf":
        hashes, is_present = hash_array(values.to_numpy(float, na_value=np.nan)), values.notna()
    else:
        texts = (
            values.astype(object).fillna("").map(str)
            if values.dtype == object
            else values.astype(str).fillna("")
        )
        indices, distinct_texts = pd.factorize(texts)
        hashes, is_present = hash_array(np.array(distinct_texts, object))[indices], texts != ""
    return np.where(is_present, hash_array(hashes + hash_array(np.array([name], object))), 0)
