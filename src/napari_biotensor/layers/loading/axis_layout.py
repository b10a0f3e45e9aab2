"""The mapping of a tensor's axes to the axes and world coordinates of a napari layer."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from napari_biotensor.client.arrays.lazy_view import AxisIndexer, NewAxis
from napari_biotensor.client.tensor_info import TensorInfo
from napari_biotensor.client.transforms import get_transform
from napari_biotensor.core import axes
from napari_biotensor.core.grid import Box, Shape
from napari_biotensor.core.transform import AxisCalibration, Transform

PIXEL_UNIT = "pixel"
# More layers would make the layer list unusable, so a longer channel axis remains a slider.
MAX_CHANNEL_LAYERS = 128


@dataclass(frozen=True)
class LayerAxis:
    """One axis of a layer, in micrometres, seconds or pixels."""

    label: str
    size: int
    # Index of the tensor's axis, or None if the layer broadcasts the tensor along this axis.
    tensor_axis: int | None
    scale: float = 1.0
    unit: str = PIXEL_UNIT
    offset: float = 0.0
    # The anatomical direction of the world axis, if it has one.
    orientation: str = ""


@dataclass(frozen=True)
class AxisLayout:
    """The axes of a tensor's layers, and the tensor axes that are not among them."""

    axes: tuple[LayerAxis, ...]
    # The tensor axis that is split into one layer per index.
    channel_axis: int | None
    # The tensor axis that holds RGB(A) samples.
    rgb_axis: int | None
    # The `Transform.direction` of `axes`. It mixes only the last two.
    direction: tuple[tuple[float, ...], ...] = ()

    @property
    def shape(self) -> Shape:
        return tuple(axis.size for axis in self.axes)

    @property
    def plane_axes(self) -> tuple[int, ...]:
        """The tensor axes that are displayed in 2-D."""
        return tuple(axis.tensor_axis for axis in self.axes[-2:] if axis.tensor_axis is not None)

    @property
    def transform(self) -> Transform:
        entries = (AxisCalibration(a.scale, a.unit, a.offset, a.orientation) for a in self.axes)
        return Transform(tuple(axis.label for axis in self.axes), tuple(entries), self.direction)

    def get_transform_arguments(self) -> dict[str, object]:
        """Return the layer arguments that position the layer in world coordinates."""
        return {
            "axis_labels": tuple(axis.label for axis in self.axes),
            **_decompose_matrix(self.transform),
            "units": tuple(axis.unit for axis in self.axes),
            "translate": tuple(axis.offset for axis in self.axes),
        }

    def get_indexers(self, level_shape: Shape, channel: int) -> list[AxisIndexer]:
        """Return the indexers that select the layer of `channel` from a level."""
        indexers: list[AxisIndexer] = [
            channel if axis == self.channel_axis else 0 for axis in range(len(level_shape))
        ]
        for axis in (*(layer_axis.tensor_axis for layer_axis in self.axes), self.rgb_axis):
            if axis is not None:
                indexers[axis] = range(level_shape[axis])
        insert_index = len(indexers) if self.rgb_axis is None else self.rgb_axis
        for layer_axis in reversed(self.axes):
            if layer_axis.tensor_axis is None:
                indexers.insert(insert_index, NewAxis(layer_axis.size))
            else:
                insert_index = layer_axis.tensor_axis
        return indexers

    def to_layer_values(self, values: Any, default: int) -> tuple[Any, ...]:
        """Select `values` of the tensor's axes for the layer's. A broadcast axis gets `default`."""
        return tuple(default if a.tensor_axis is None else values[a.tensor_axis] for a in self.axes)

    def to_tensor_box(self, layer_box: Box, tensor_shape: Shape) -> Box:
        """Convert a box of the layer to a box of the tensor that includes every channel."""
        spans = {axis.tensor_axis: span for axis, span in zip(self.axes, layer_box, strict=True)}
        return tuple(spans.get(axis, slice(0, size)) for axis, size in enumerate(tensor_shape))


def build_tensor_layout(
    info: TensorInfo, *, as_labels: bool = False, image: TensorInfo | None = None
) -> AxisLayout:
    """Return the layout of a tensor's layers. With `as_labels`, it has no RGB axis.

    With the `image` of a label set, it keeps every axis, to be matched with the image's.
    """
    transform = get_transform(info, image).align_with_planes()
    dim_labels, shape = info.dim_labels, info.shape
    samples_axis = axes.find_samples_axis(dim_labels, shape)
    is_rgb = samples_axis == len(shape) - 1 and len(shape) > 2 and info.dtype.kind in "iuf"
    rgb_axis = samples_axis if is_rgb and not as_labels else None
    channel_axis = _find_channel_axis(info, rgb_axis)
    layer_axes = [
        _build_layer_axis(label, size, axis, calibration)
        for axis, (label, size, calibration) in enumerate(
            zip(dim_labels, shape, transform.axes, strict=True)
        )
        if axis not in (rgb_axis, channel_axis)
    ]
    # napari aligns the axes of layers from the right, so only leading axes may be dropped.
    while len(layer_axes) > 2 and not image:
        if layer_axes[0].size > 1 or layer_axes[0].unit != PIXEL_UNIT:
            break
        del layer_axes[0]
    # A layer needs at least two axes.
    missing_count = max(0, 2 - len(layer_axes))
    padding_axes = [LayerAxis(label, 1, None) for label in ("row", "column")[:missing_count]]
    layer_axes = [*padding_axes, *layer_axes]
    direction = transform.select_axes([axis.label for axis in layer_axes]).direction
    return AxisLayout(tuple(layer_axes), channel_axis, rgb_axis, direction)


def build_label_set_layout(info: TensorInfo, image: TensorInfo) -> AxisLayout:
    """Return a label set's layout with the axes of `image`, broadcast along those that it lacks.

    If its axes cannot be matched to the image's, the label set is laid out independently.
    """
    label_layout = build_tensor_layout(info, as_labels=True, image=image)
    image_layout = build_tensor_layout(image)
    axes_by_label = {axes.normalize_label(axis.label): axis for axis in label_layout.axes}
    matches = [axes_by_label.get(axes.normalize_label(axis.label)) for axis in image_layout.axes]
    order = [axis.tensor_axis for axis in matches if axis and axis.tensor_axis is not None]
    has_extra_axis = any(axis not in matches and axis.size > 1 for axis in label_layout.axes)
    if has_extra_axis or order != sorted(order) or None in matches[-2:]:
        return build_tensor_layout(info, as_labels=True)
    aligned_axes, signs = [], []
    image_signs = np.diag(image_layout.transform.direction_matrix)
    for label_axis, image_axis, sign in zip(matches, image_layout.axes, image_signs, strict=True):
        is_broadcast = label_axis is None or _should_broadcast(info, label_axis, image_axis)
        aligned_axes.append(replace(image_axis, tensor_axis=None) if is_broadcast else label_axis)
        signs.append(sign if is_broadcast else None)
    transform = label_layout.transform.select_axes([axis.label for axis in image_layout.axes])
    direction = transform.direction_matrix
    for axis, sign in enumerate(signs[:-2]):
        direction[axis, axis] = sign or direction[axis, axis]
    return replace(
        label_layout,
        axes=tuple(filter(None, aligned_axes)),
        direction=transform.with_direction(direction).direction,
    )


def _should_broadcast(info: TensorInfo, label_axis: LayerAxis, image_axis: LayerAxis) -> bool:
    """A single index applies to all of the image's, unless the image has grown since an upload."""
    has_grown = info.upload_status and axes.get_role(image_axis.label) not in ("c", "s")
    return label_axis.size == 1 < image_axis.size and not has_grown


def _decompose_matrix(transform: Transform) -> dict[str, object]:
    """Return the `scale`, `rotate` and `shear` whose product is the linear part of `transform`.

    Flips are in `rotate`, so that `layer.scale` is always a pixel size, as plugins assume.
    """
    scale = [axis.step for axis in transform.axes]
    if not transform.direction:
        return {"scale": tuple(scale)}
    direction = transform.direction_matrix
    rotation, shear = np.linalg.qr(direction)
    if np.allclose(direction.T @ direction, np.eye(len(scale)), rtol=0, atol=1e-12):
        return {"scale": tuple(scale), "rotate": direction}
    lengths = np.diag(shear)
    return {
        "scale": tuple((abs(lengths) * scale).tolist()),
        "rotate": rotation * np.sign(lengths),
        "shear": np.sign(lengths)[:, None] * shear / abs(lengths),
    }


def _find_channel_axis(info: TensorInfo, rgb_axis: int | None) -> int | None:
    for role in ("s", "c"):
        axis = axes.find_axis(role, info.dim_labels)
        if axis is not None and axis != rgb_axis and info.shape[axis] <= MAX_CHANNEL_LAYERS:
            return axis
    return None


def _build_layer_axis(
    label: str, size: int, tensor_axis: int, calibration: AxisCalibration
) -> LayerAxis:
    name = axes.get_role(label) or label
    scale, unit, offset = calibration.step, calibration.unit, calibration.offset
    if not calibration.to_standard_units():
        # A size without a unit keeps its ratio to the others. One in hertz, say, is not a size.
        if name == "c" or (unit and name not in ("z", "y", "x")):
            scale, offset = 1.0, offset / scale
        unit = PIXEL_UNIT
    return LayerAxis(name, size, tensor_axis, scale, unit, offset, calibration.orientation)
