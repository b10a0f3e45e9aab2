"""Adapt an array to the axis order and dtype that an upload requires, preserving its values."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_biotensor.client.tensor_info import TensorInfo
from napari_biotensor.core import axes, grid
from napari_biotensor.core.dtypes import PIXEL_KINDS, to_native_dtype
from napari_biotensor.core.grid import Box, Pixels, Shape
from napari_biotensor.core.label_sets import get_label_set_layout
from napari_biotensor.core.transform import AxisCalibration, Transform
from napari_biotensor.errors import InvalidRequestError


@dataclass(frozen=True)
class UploadArray:
    """The input array `data`, with the axes, shape and dtype that are declared to the server."""

    data: Any
    dim_labels: tuple[str, ...]
    shape: Shape
    dtype: np.dtype[Any]
    # For each upload axis, the axis of `data`; None for an inserted axis of length 1.
    input_axes: tuple[int | None, ...]
    # The part of `shape` outside which all pixels are background; None means all of `shape`.
    foreground_box: Box | None = None

    def reorder_values(self, values: Sequence[Any], default: Any) -> tuple[Any, ...]:
        """Map `values` from the axes of `data` to the upload axes; inserted axes get `default`."""
        return tuple(default if axis is None else values[axis] for axis in self.input_axes)

    def to_input_box(self, box: Box) -> Box:
        """Convert `box` from the upload axes to the axes of `data`."""
        return tuple(
            box[self.input_axes.index(axis)] if axis in self.input_axes else slice(0, 1)
            for axis in range(self.data.ndim)
        )

    def convert_block(self, block: Any, shape: Shape) -> Pixels:
        """Convert a block of `data` to the upload's axis order and dtype, and to `shape`."""
        pixels = np.asarray(block)
        retained_axes = [axis for axis in self.input_axes if axis is not None]
        dropped_axes = [axis for axis in range(pixels.ndim) if axis not in retained_axes]
        has_declared_dtype = to_native_dtype(pixels.dtype) == to_native_dtype(self.data.dtype)
        if pixels.size != np.prod(shape) or not has_declared_dtype:
            raise InvalidRequestError(
                f"data returned a block of dtype {pixels.dtype} and shape {pixels.shape}; expected "
                f"{self.data.dtype} and {shape}: correct the dtype and chunks that it declares."
            )
        pixels = pixels.transpose(retained_axes + dropped_axes).reshape(shape)
        with np.errstate(invalid="ignore"):
            converted = np.ascontiguousarray(pixels, self.dtype)
        if pixels.dtype.kind != self.dtype.kind and not np.array_equal(converted, pixels):
            invalid_value = pixels[converted != pixels].flat[0]
            raise InvalidRequestError(
                f"Labels must be non-negative integers; got {invalid_value}: relabel them.",
                "bad_labels",
            )
        return converted


class _PaddedLabels:
    """The labels `data` of a region at `corner`, lazily padded with zeros to `shape`."""

    def __init__(
        self,
        data: Any,
        dim_labels: Sequence[str] | None,
        corner: Sequence[int],
        target_dim_labels: Sequence[str],
        shape: Shape,
    ) -> None:
        self.shape = shape
        self.ndim = len(shape)
        self.dtype = data.dtype
        target_names = [axes.normalize_label(label) for label in target_dim_labels]
        if dim_labels:
            input_names = [axes.normalize_label(label) for label in dim_labels]
        else:
            input_names = target_names[-data.ndim :]
        if len(input_names) != data.ndim:
            raise InvalidRequestError(
                f"data has {data.ndim} axes, but the image's labels have {len(target_names)}: "
                "pass dim_labels.",
                "bad_shape",
            )
        spans = {
            name: slice(int(start), int(start) + size)
            for name, start, size in zip(input_names, corner, data.shape, strict=True)
            if name in target_names or (start, size) != (0, 1)
        }
        # An omitted axis is unambiguous only if its length is 1. Otherwise its span is empty,
        # which fails the bounds check.
        self.box = tuple(
            spans.get(name, slice(0, 1 if size == 1 else 0))
            for name, size in zip(target_names, shape, strict=True)
        )
        is_in_bounds = all(
            0 <= span.start < span.stop <= size for span, size in zip(self.box, shape, strict=True)
        )
        has_target_order = list(spans) == [name for name in target_names if name in spans]
        if not is_in_bounds or not has_target_order:
            image_sizes = ", ".join(
                f"{name} {size}" for name, size in zip(target_names, shape, strict=True)
            )
            raise InvalidRequestError(
                f"Labels of shape {tuple(data.shape)} at corner={tuple(corner)} are not within "
                f"the image, whose axes are {image_sizes}.",
                "bad_shape",
            )
        self._data = data
        # For each axis of `data`, the axis of `shape`; None if the label set does not have it.
        self._target_axes = [
            target_names.index(name) if name in target_names else None for name in input_names
        ]

    def __getitem__(self, box: Box) -> Pixels:
        block = np.zeros(grid.get_box_shape(box), self.dtype)
        intersection = grid.intersect_boxes(box, self.box)
        if min(grid.get_box_shape(intersection)) < 1:
            return block
        data_box = grid.to_relative_box(intersection, grid.get_box_start(self.box))
        block_box = grid.to_relative_box(intersection, grid.get_box_start(box))
        key = tuple(slice(None) if axis is None else data_box[axis] for axis in self._target_axes)
        block[block_box] = np.reshape(self._data[key], grid.get_box_shape(intersection))
        return block


def prepare_field(data: Any, dim_labels: Sequence[str] | None) -> UploadArray:
    """Validate `data` for upload as a field, and put its axes in canonical order."""
    data = _to_sliceable_array(data)
    _check_length("dim_labels", dim_labels or None, data.ndim)
    labels = tuple(dim_labels or axes.make_default_labels(data.ndim))
    order = axes.get_canonical_order(labels, data.shape)
    shape = tuple(int(data.shape[axis]) for axis in order)
    return UploadArray(
        data, tuple(labels[axis] for axis in order), shape, to_native_dtype(data.dtype), order
    )


def prepare_label_set(
    data: Any, dim_labels: Sequence[str] | None, image: TensorInfo, corner: Sequence[int] | None
) -> UploadArray:
    """Validate `data` for upload as a label set of `image`, and map its axes to the image's.

    `data` may omit the image's channel axis, and any axis of length 1.
    """
    data = _to_sliceable_array(data)
    _check_length("dim_labels", dim_labels or None, data.ndim)
    _check_length("corner", corner, data.ndim)
    target_dim_labels, shape = get_label_set_layout(image.dim_labels, image.shape)
    if corner is not None:
        padded_labels = _PaddedLabels(data, dim_labels, corner, target_dim_labels, shape)
        if padded_labels.box == grid.make_full_box(shape):
            array = prepare_label_set(data, dim_labels, image, corner=None)
        else:
            array = prepare_label_set(padded_labels, None, image, corner=None)
        return replace(array, foreground_box=padded_labels.box)
    # Only the axes that are longer than 1 are matched.
    target_axes = [axis for axis, size in enumerate(shape) if size > 1]
    data_axes = [axis for axis, size in enumerate(data.shape) if size > 1]
    if dim_labels:
        data_axes = _order_by_name(
            {axis: dim_labels[axis] for axis in data_axes},
            [target_dim_labels[axis] for axis in target_axes],
        )
    if [shape[axis] for axis in target_axes] != [data.shape[axis] for axis in data_axes]:
        expected = ", ".join(f"{target_dim_labels[axis]} {shape[axis]}" for axis in target_axes)
        raise InvalidRequestError(
            f"Labels of shape {tuple(data.shape)} do not match the image; expected {expected}.",
            "bad_shape",
        )
    if data.dtype.kind == "c":
        raise InvalidRequestError(
            f"Labels must be non-negative integers; got dtype {data.dtype}.", "bad_labels"
        )
    dtype = np.dtype("u4" if data.dtype.kind == "f" else f"u{data.dtype.itemsize}")
    data_axis_by_target_axis = dict(zip(target_axes, data_axes, strict=True))
    input_axes = tuple(data_axis_by_target_axis.get(axis) for axis in range(len(shape)))
    return UploadArray(data, target_dim_labels, shape, dtype, input_axes)


def prepare_transform(
    array: UploadArray,
    physical_scale: Sequence[float] | None,
    physical_unit: Sequence[str] | str | None,
    offset: Sequence[float] | None,
    direction: Sequence[Sequence[float]] | None,
    orientation: Sequence[str] | None,
) -> Transform | None:
    """Validate the transform of the axes of `array.data`, and map it to the upload axes."""
    if all(arg is None for arg in (physical_scale, physical_unit, offset, direction, orientation)):
        return None
    ndim = array.data.ndim
    if physical_scale is None or physical_unit is None:
        raise InvalidRequestError(
            "physical_scale and physical_unit must be passed together, and offset, direction and "
            f"orientation require both; got {physical_scale=}, {physical_unit=}, {offset=}."
        )
    unit_names = [physical_unit] * ndim if isinstance(physical_unit, str) else physical_unit
    offsets = [0.0] * ndim if offset is None else offset
    if not len(physical_scale) == len(unit_names) == len(offsets) == ndim:
        raise InvalidRequestError(
            f"physical_scale, physical_unit and offset must have length data.ndim ({ndim}), "
            f"with 0 for an unknown size; got {physical_scale=}, {physical_unit=}, {offset=}."
        )
    _check_length("orientation", orientation, ndim)
    calibration = [
        AxisCalibration(float(scale), str(unit) if scale else "", float(axis_offset), str(name))
        for scale, unit, axis_offset, name in zip(
            physical_scale, unit_names, offsets, orientation or [""] * ndim, strict=True
        )
    ]
    transform = Transform(array.dim_labels, array.reorder_values(calibration, AxisCalibration()))
    if direction is None:
        return transform
    matrix = np.asarray(direction, float)
    if matrix.shape != (ndim, ndim) or not np.isfinite(matrix).all() or not np.linalg.det(matrix):
        raise InvalidRequestError(
            f"direction must be an invertible matrix of shape ({ndim}, {ndim}); got {direction=}."
        )
    # Each inserted axis takes its row and column from the identity.
    padded = np.eye(ndim + len(array.shape))
    padded[:ndim, :ndim] = matrix
    order = [ndim + i if axis is None else axis for i, axis in enumerate(array.input_axes)]
    return transform.with_direction(padded[np.ix_(order, order)])


def is_dask_array(data: Any) -> bool:
    """Check the type without importing dask, which takes longer than a small upload."""
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(data, module.Array)


def _order_by_name(labels_by_axis: dict[int, str], target_labels: Sequence[str]) -> list[int]:
    """Order axes as `target_labels`. Those without a match fill the other positions in order."""
    unmatched = {axis: axes.normalize_label(label) for axis, label in labels_by_axis.items()}
    matches: dict[int, int] = {}
    for position, name in enumerate(map(axes.normalize_label, target_labels)):
        if name in unmatched.values():
            matches[position] = next(axis for axis in unmatched if unmatched[axis] == name)
            del unmatched[matches[position]]
    order = list(unmatched)
    for position, axis in matches.items():
        order.insert(position, axis)
    return order


def _check_length(name: str, values: Sequence[Any] | None, ndim: int) -> None:
    if values is not None and len(values) != ndim:
        raise InvalidRequestError(
            f"{name} must have length data.ndim ({ndim}); got {name}={values!r}.", "bad_shape"
        )


def _to_sliceable_array(data: Any) -> Any:
    """Validate `data`. An array-like object is not converted, so it is never loaded in full."""
    # Unwrap containers such as `xarray.DataArray`. A sparse array's `data` has another shape.
    wrapped_array: Any = getattr(data, "data", None)
    is_array = isinstance(wrapped_array, np.ndarray) or is_dask_array(wrapped_array)
    if is_array and wrapped_array.shape == getattr(data, "shape", None):
        data = wrapped_array
    if not isinstance(getattr(data, "dtype", None), np.dtype) or not hasattr(data, "ndim"):
        data = np.asarray(data)
    if data.dtype.kind not in PIXEL_KINDS:
        raise InvalidRequestError(f"data must have a numeric dtype; got {data.dtype}.", "bad_dtype")
    if not all(size > 0 for size in data.shape) or data.ndim == 0:
        raise InvalidRequestError(
            "data must have at least one axis, and a known, positive size on every axis; "
            f"got shape {data.shape}.",
            "bad_shape",
        )
    return data


def to_upload_options(transform: Transform) -> dict[str, Any]:
    """Return the arguments of `Client.upload` that record `transform`."""
    return {
        "physical_scale": [axis.scale for axis in transform.axes],
        "physical_unit": [axis.unit for axis in transform.axes],
        "offset": transform.offset.tolist(),
        "direction": transform.direction or None,
        "orientation": [axis.orientation for axis in transform.axes],
    }
