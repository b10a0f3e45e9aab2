"""The annotation in which an exported OME-TIFF keeps what OME-XML has no attribute for.

That is its exact transform, the names of its axes, its dtype and its display settings.
"""

import json
from dataclasses import replace
from typing import Any

from napari_biotensor.core import axes
from napari_biotensor.core.dtypes import parse_dtype
from napari_biotensor.core.metadata.coercion import get_nested
from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.core.metadata.ome_serialization import build_ome_attributes
from napari_biotensor.core.metadata.transform_parsing import XML_KEYS_BY_ROLE
from napari_biotensor.formats.level_composition import convert_tensor
from napari_biotensor.formats.model import ImageSpec, Tensor, rearrange_axes

NAMESPACE = "napari-biotensor/image/1"
# The attributes of the pixel sizes, in the order of `XML_KEYS_BY_ROLE`.
_SIZE_ATTRIBUTES = ("TimeIncrement", "PhysicalSizeZ", "PhysicalSizeY", "PhysicalSizeX")


def build_annotation(spec: ImageSpec, axis_codes: str, pixels: dict[str, Any]) -> dict[str, str]:
    """Return tifffile's `MapAnnotation`. `pixels` has the standard attributes of the image."""
    transform = replace(spec.transform, dim_labels=spec.dim_labels).to_standard_units()
    attributes = build_ome_attributes(transform, spec.channels)
    if spec.image_label is not None:
        attributes["image-label"] = spec.image_label
    record = {
        "sizes": dict(zip(axis_codes, spec.shape, strict=True)),
        "pixel_sizes": [pixels.get(name) for name in _SIZE_ATTRIBUTES],
        "dim_labels": spec.dim_labels,
        "dtype": spec.dtype.name,
        "attributes": attributes,
    }
    return {"Namespace": NAMESPACE, "image": json.dumps(record)}


def apply_annotation(tensor: Tensor, image: Metadata, text: str) -> Tensor:
    """Return `tensor`, whose axes are OME's, as it was exported. `text` is its annotation.

    The annotation is ignored if another program has since cropped or recalibrated the image.
    """
    record = json.loads(text)
    sizes = dict(zip(tensor.dim_labels, tensor.shape, strict=True))
    pixel_sizes = [get_nested(image, "pixels", key) for key, _ in XML_KEYS_BY_ROLE.values()]
    if dict.fromkeys(sizes, 1) | record["sizes"] != sizes or pixel_sizes != record["pixel_sizes"]:
        return tensor
    if not all(map(axes.get_role, record["dim_labels"])):
        tensor = rearrange_axes(tensor, list(map(tensor.dim_labels.index, record["sizes"])))
        tensor = replace(tensor, dim_labels=tuple(record["dim_labels"]))
    if (dtype := parse_dtype(record["dtype"])) != tensor.dtype:
        tensor = convert_tensor(tensor, dtype, lambda pixels: pixels.astype(dtype))
    return replace(tensor, metadata=tensor.metadata | record["attributes"])
