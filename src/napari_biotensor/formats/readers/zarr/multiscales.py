"""Build the tensor of one entry of an OME-Zarr group's `multiscales`."""

import json
import math
import re
from threading import Lock
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from napari_biotensor.core import axes, grid
from napari_biotensor.core.grid import MAX_NDIM
from napari_biotensor.core.metadata import zarr_transforms
from napari_biotensor.core.metadata.coercion import as_list, as_text, get_nested
from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.core.metadata.transform_parsing import parse_transform
from napari_biotensor.core.metadata.zarr_transforms import TRANSFORMS_KEY, make_geometry_key
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.model import Tensor, mark_changed, mark_reshaped, rearrange_axes
from napari_biotensor.formats.readers.zarr.frames import build_growing_tensor
from napari_biotensor.formats.readers.zarr.node import ZarrNode
from napari_biotensor.formats.readers.zarr.store import ZarrArray, ZarrStore

# Before OME-Zarr 0.3, every image had these axes and no "axes" attribute.
_IMPLICIT_AXES = ("t", "c", "z", "y", "x")
# Drafts have a suffix, as in "0.6.dev4" or "0.4-dev-spatialdata".
_SUPPORTED_VERSION_PATTERN = re.compile(r"0\.[1-6](?!\d)")


def build_image_tensor(
    store: ZarrStore, node: ZarrNode, multiscale: Metadata, field: str
) -> Tensor:
    """Return the tensor of `multiscale`, an entry of the attributes of `node`."""
    version = as_text(node.ome_version or multiscale.get("version"))
    if version and not _SUPPORTED_VERSION_PATTERN.match(version):
        raise ReadError(f"OME-Zarr version {version} is not supported; expected 0.1 to 0.6.")
    if _has_array_parameters(multiscale):
        multiscale = inline_parameters(store, node, multiscale)
    arrays = _open_levels(store, node, multiscale)
    shape = arrays[0].level.shape
    entries = zarr_transforms.list_axes(multiscale) or list(_IMPLICIT_AXES[-len(shape) :])
    if len(entries) != len(shape):
        raise ReadError(
            f"{node.path or 'The image'} has {len(entries)} axis names; expected {len(shape)}."
        )
    had_implicit_axes = "axes" not in multiscale and "coordinateSystems" in multiscale
    entries = [entry if isinstance(entry, dict) else {"name": entry} for entry in entries]
    if "biotensor" not in node.attributes:
        entries = _remove_placeholder_z_unit(multiscale, _rename_axes_by_type(entries), shape)
    multiscale = {**multiscale, "axes": entries}
    dim_labels = tuple(zarr_transforms.list_axis_names(entries))
    metadata = {**node.attributes, "multiscales": [multiscale]}
    transform = parse_transform(metadata, dim_labels, field)
    tensor = build_growing_tensor(store, field, dim_labels, node, arrays, metadata)
    if transform.direction or had_implicit_axes:
        tensor = mark_changed(tensor)
    # OME-Zarr prescribes the axes and their order, so `create_ome_zarr` records the original ones.
    original_labels = get_nested(node.attributes, "biotensor", "dim_labels")
    if isinstance(original_labels, list) and set(original_labels) >= set(dim_labels):
        new_axes = [dim_labels.index(n) if n in dim_labels else n for n in original_labels]
        return rearrange_axes(tensor, new_axes)
    former_labels = _IMPLICIT_AXES[-len(shape) :]
    if had_implicit_axes and len(shape) <= len(_IMPLICIT_AXES) and former_labels != dim_labels:
        return mark_reshaped(tensor, former_labels, shape)
    return tensor


def inherit_world(label_multiscale: Metadata, image: ZarrNode, label: ZarrNode) -> Metadata:
    """Add the transforms by which a label set of OME-Zarr 0.6 follows its image into the world."""
    image_multiscale = image.attributes["multiscales"][0]
    names = zarr_transforms.list_axis_names(zarr_transforms.list_axes(image_multiscale))
    label_names = zarr_transforms.list_axis_names(zarr_transforms.list_axes(label_multiscale))
    if (
        "coordinateSystems" not in image_multiscale
        or zarr_transforms.list_shared_transforms(label_multiscale)
        or "biotensor" in label.attributes
        or names != label_names
    ):
        return label_multiscale
    to_world = zarr_transforms.compute_shared_matrix(image_multiscale)
    to_image = np.eye(len(names) + 1)
    for transform in as_list(image_multiscale.get(TRANSFORMS_KEY)):
        for end in ("input", "output"):
            if image.join_path(as_text(get_nested(transform, end, "path"))) == label.path:
                link = zarr_transforms.compose_transforms([transform], names)
                if link is not None:
                    to_image = link if end == "input" else np.asarray(np.linalg.inv(link), float)
    if to_world is None or np.array_equal(to_world @ to_image, np.eye(len(names) + 1)):
        return label_multiscale
    affine = {"type": "affine", "affine": (to_world @ to_image)[:-1].tolist()}
    world_axes = zarr_transforms.list_world_axes(image_multiscale)
    entries = [{**entry, "name": name} for entry, name in zip(world_axes, names, strict=True)]
    return {**label_multiscale, "axes": entries, TRANSFORMS_KEY: [affine]}


def _open_levels(store: ZarrStore, node: ZarrNode, multiscale: Metadata) -> list[ZarrArray]:
    """Open the levels that exist, each with its spacing and origin relative to the first."""
    paths = [node.join_path(str(entry["path"])) for entry in multiscale["datasets"]]
    level_nodes = list(map(store.read_node, paths))
    if not level_nodes or level_nodes[0] is None:
        raise ReadError(f"The full-resolution array of {node.path or 'the image'} is missing.")
    geometries = _compute_level_geometries(multiscale, len(level_nodes[0].document["shape"]))
    base, *others = (
        store.open_array(entry, *geometry)
        for entry, geometry in zip(level_nodes, geometries, strict=True)
        if entry
    )
    ndim = len(base.level.shape)
    return [base, *(a for a in others if len(a.level.shape) == ndim and a.dtype == base.dtype)]


@cached(LRUCache(16), lambda multiscale, ndim: (make_geometry_key(multiscale), ndim), Lock())
def _compute_level_geometries(
    multiscale: Metadata, ndim: int
) -> list[tuple[tuple[float, ...], ...]]:
    """Return the factors and the origin of each level, or () where they are unknown."""
    names = zarr_transforms.list_axis_names(zarr_transforms.list_axes(multiscale)) or [""] * ndim
    matrices = [
        zarr_transforms.compose_transforms(
            zarr_transforms.list_level_transforms(multiscale, index), names
        )
        for index in range(len(multiscale["datasets"]))
    ]
    geometries: list[tuple[tuple[float, ...], ...]] = []
    for matrix in matrices:
        if matrices[0] is None or matrix is None or len(names) != ndim:
            geometries.append(())
            continue
        relative = np.linalg.solve(matrices[0], matrix).round(9)
        factors, origin = np.diag(relative)[:-1].tolist(), (relative[:-1, -1] + 0.0).tolist()
        geometries.append((tuple(factors), tuple(origin)))
    return geometries


def _has_array_parameters(multiscale: Metadata) -> bool:
    """Return whether anything but a level has a path, which is much faster than a traversal."""
    return json.dumps(multiscale).count('"path"') > len(multiscale["datasets"])


def inline_parameters(store: ZarrStore, node: ZarrNode, value: Any) -> Any:
    """Return `value` with the parameters of each transform that are in an array put inline."""
    if isinstance(value, list):
        return [inline_parameters(store, node, item) for item in value]
    if not isinstance(value, dict):
        return value
    transform_type, path = value.get("type"), value.get("path")
    if (
        transform_type not in zarr_transforms.PARAMETRIC_TYPES
        or path is None
        or transform_type in value
    ):
        return {key: inline_parameters(store, node, item) for key, item in value.items()}
    array_node = store.read_node(node.join_path(str(path)))
    level = store.open_array(array_node).level if array_node and array_node.is_array else None
    if level is None or math.prod(level.shape) > (MAX_NDIM + 1) ** 2:
        raise ReadError(
            f"The {transform_type} of {node.path or 'the image'} is missing from {path!r}."
        )
    values = level.read_box(grid.make_full_box(level.shape))
    parameters = values.ravel() if transform_type in ("scale", "translation") else values
    return {k: v for k, v in value.items() if k != "path"} | {transform_type: parameters.tolist()}


def _rename_axes_by_type(entries: list[Metadata]) -> list[Metadata]:
    """Rename channel and time axes with unrecognized names, such as "ch", to "c" and "t".

    OME-Zarr identifies an axis by its type, but the protocol identifies it by its name.
    """
    names = zarr_transforms.list_axis_names(entries)
    renamed = []
    for entry, name in zip(entries, names, strict=True):
        role = {"channel": "c", "time": "t"}.get(str(entry.get("type")))
        is_renamed = role and axes.get_role(name) is None and axes.find_axis(role, names) is None
        renamed.append({**entry, "name": role} if is_renamed else entry)
    return renamed


def _remove_placeholder_z_unit(
    multiscale: Metadata, entries: list[Metadata], shape: grid.Shape
) -> list[Metadata]:
    """Remove the unit of a singleton z axis with scale 1 and offset 0.

    Writers must specify a z scale even for a single plane, and use 1 if it is unknown.
    """
    names = zarr_transforms.list_axis_names(entries)
    z_axis = axes.find_axis("z", names)
    if z_axis is None or shape[z_axis] != 1:
        return entries
    depth = parse_transform({"multiscales": [{**multiscale, "axes": entries}]}, names, "").axes[
        z_axis
    ]
    if (depth.scale, depth.offset) != (1, 0):
        return entries
    unitless = {key: value for key, value in entries[z_axis].items() if key != "unit"}
    return [*entries[:z_axis], unitless, *entries[z_axis + 1 :]]
