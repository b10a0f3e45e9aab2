"""Evaluate the `coordinateTransformations` of OME-Zarr 0.4 to 0.6 as homogeneous matrices."""

import hashlib
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_biotensor.core.metadata.coercion import as_list, as_text, get_nested, parse_float
from napari_biotensor.core.transform import Matrix
from napari_biotensor.errors import ReadError

TRANSFORMS_KEY = "coordinateTransformations"
_GEOMETRY_KEYS = ("axes", "coordinateSystems", "datasets", TRANSFORMS_KEY)
# The types whose parameters are under a key of the same name, or in an array at "path".
PARAMETRIC_TYPES = ("scale", "translation", "rotation", "affine")
_MAX_NESTING_DEPTH = 8


class UnsupportedTransformError(ReadError):
    """A transform is valid, but does not map the image to the same axes linearly."""

    def __init__(self, description: str) -> None:
        super().__init__(
            f"The image has {description}, which is not supported: "
            "its pixels could not be positioned correctly.",
            "unsupported_transform",
        )


def get_intrinsic_name(multiscale: Any) -> str:
    """Return the name of the coordinate system that all levels share, or "" before version 0.6."""
    return get_system_name(get_nested(multiscale, "datasets", 0, TRANSFORMS_KEY, 0, "output"))


def make_geometry_key(multiscale: Any) -> bytes:
    """Return a hash of the entries of `multiscale` that define its axes and transforms."""
    entries = [get_nested(multiscale, key) for key in _GEOMETRY_KEYS]
    return hashlib.blake2b(pickle.dumps(entries), digest_size=16).digest()


def list_axes(multiscale: Any) -> list[Any]:
    """Return the axes of a `multiscales` entry: strings before version 0.4, and then objects."""
    name = get_intrinsic_name(multiscale)
    return (
        as_list(get_nested(multiscale, "axes"))
        or find_system_axes(multiscale, name)
        or as_list(get_nested(multiscale, "coordinateSystems", 0, "axes"))
    )


def list_axis_names(axis_entries: Any) -> list[str]:
    return [
        axis if isinstance(axis, str) else as_text(get_nested(axis, "name"))
        for axis in as_list(axis_entries)
    ]


def list_level_transforms(multiscale: Any, level: int) -> list[Any]:
    """Return the transforms from the array of `level` to the space that all levels share."""
    return _select_chain(as_list(get_nested(multiscale, "datasets", level, TRANSFORMS_KEY)))


def list_shared_transforms(multiscale: Any) -> list[Any]:
    """Return the transforms from the space that all levels share to the world."""
    name = get_intrinsic_name(multiscale)
    transforms = [
        transform
        for transform in as_list(get_nested(multiscale, TRANSFORMS_KEY))
        # The others lead to this image, or relate it to its label sets.
        if not name or get_system_name(get_nested(transform, "input")) in ("", name)
        if not any(get_nested(transform, end, "path") for end in ("input", "output"))
    ]
    return _select_chain(transforms)


def list_world_axes(multiscale: Any) -> list[Any]:
    """Return the axes of the world, in the order of `list_axes` if they have the same names."""
    own_axes = list_axes(multiscale)
    world_axes = _list_output_axes(multiscale)
    if "coordinateSystems" not in multiscale or len(world_axes) != len(own_axes):
        return own_axes
    return [world_axes[index] for index in _get_world_order(multiscale)]


def compute_world_matrix(multiscale: Any) -> Matrix | None:
    """Return the matrix from level 0 to the world, or None if a transform is malformed."""
    names = list_axis_names(list_axes(multiscale))
    level_matrix = compose_transforms(list_level_transforms(multiscale, 0), names)
    shared_matrix = compute_shared_matrix(multiscale)
    return None if level_matrix is None or shared_matrix is None else shared_matrix @ level_matrix


def compute_shared_matrix(multiscale: Any) -> Matrix | None:
    """Return the matrix of `list_shared_transforms`, with the rows of `list_world_axes`."""
    names = list_axis_names(list_axes(multiscale))
    matrix = compose_transforms(list_shared_transforms(multiscale), names)
    return None if matrix is None else matrix[[*_get_world_order(multiscale), len(names)]]


def has_transform_type(transforms: Any, *types: str) -> bool:
    """Return whether `transforms`, or a sequence among them, has one of `types`."""
    return any(
        get_nested(step, "type") in types
        for transform in as_list(transforms)
        for step in (transform, *as_list(get_nested(transform, "transformations")))
    )


def compose_transforms(
    transforms: Sequence[Any], names: Sequence[str], depth: int = 0
) -> Matrix | None:
    """Return the product of `transforms` of the axes `names`, or None if one is malformed."""
    matrix = np.eye(len(names) + 1)
    for transform in transforms:
        step = (
            _evaluate_transform(transform, names, depth + 1) if depth < _MAX_NESTING_DEPTH else None
        )
        if step is None:
            return None
        with np.errstate(over="ignore", invalid="ignore"):
            matrix = step @ matrix
    return matrix if np.isfinite(matrix).all() else None


def _evaluate_transform(transform: Any, names: Sequence[str], depth: int) -> Matrix | None:
    transform_type, ndim = as_text(get_nested(transform, "type")), len(names)
    parameters = get_nested(transform, transform_type)
    matrix = np.eye(ndim + 1)
    match transform_type:
        case "identity":
            return matrix
        case "sequence":
            steps = as_list(get_nested(transform, "transformations"))
            return compose_transforms(steps, names, depth)
        case "bijection":
            return compose_transforms([get_nested(transform, "forward")], names, depth)
        case "byDimension":
            return _evaluate_by_dimension(transform, names, depth)
        case "scale" | "translation":
            if (vector := _parse_rows([parameters])) is None or vector.shape != (1, ndim):
                return None
            if transform_type == "scale":
                return np.diag([*np.where(vector[0], vector[0], 1), 1])
            matrix[:-1, -1] = vector[0]
            return matrix
        case "mapAxis" if _is_index_list(parameters, ndim) and len(parameters) == ndim:
            return matrix[[*parameters, ndim]]
        case "rotation" | "affine" if (rows := _parse_rows(parameters)) is not None:
            if transform_type == "rotation":
                rows = np.pad(rows, [(0, 0), (0, 1)])
            return _embed_affine(transform, rows, names)
        case "":
            return None
    raise UnsupportedTransformError(f"a coordinate transformation of type {transform_type!r}")


def _embed_affine(transform: Any, rows: Matrix, names: Sequence[str]) -> Matrix:
    """Return `rows` as a square matrix. SpatialData names the axes of its rows and columns."""
    output_names, input_names = (
        list_axis_names(get_nested(transform, end, "axes")) or list(names)
        for end in ("output", "input")
    )
    if (
        sorted(output_names) != sorted(input_names)
        or not set(input_names) <= set(names)
        or rows.shape not in [(len(output_names) + extra, len(input_names) + 1) for extra in (0, 1)]
    ):
        raise UnsupportedTransformError("an 'affine' transformation that adds or removes an axis")
    matrix = np.eye(len(names) + 1)
    columns = [*map(names.index, input_names), len(names)]
    matrix[np.ix_(list(map(names.index, output_names)), columns)] = rows[: len(output_names)]
    return matrix


def _evaluate_by_dimension(transform: Any, names: Sequence[str], depth: int) -> Matrix | None:
    ndim = len(names)
    matrix = np.diag([*[0.0] * ndim, 1])
    for item in as_list(get_nested(transform, "transformations")):
        inputs, outputs = (
            get_nested(item, f"{end}Axes") or get_nested(item, f"{end}_axes")
            for end in ("input", "output")
        )
        is_valid = _is_index_list(inputs, ndim) and _is_index_list(outputs, ndim)
        if not is_valid or len(inputs) != len(outputs):
            raise UnsupportedTransformError("a 'byDimension' transformation that changes its axes")
        child = get_nested(item, "transformation") or item
        block = compose_transforms([child], [names[index] for index in inputs], depth)
        if block is None:
            return None
        matrix[np.ix_(outputs, [*inputs, ndim])] = block[:-1]
    return matrix


def _is_index_list(values: Any, ndim: int) -> bool:
    return isinstance(values, list) and all(type(i) is int and 0 <= i < ndim for i in values)


def _parse_rows(rows: Any) -> Matrix | None:
    values = [list(map(parse_float, as_list(row))) for row in as_list(rows)]
    is_valid = len(set(map(len, values))) == 1 and not any(None in row for row in values)
    return np.array(values, float) if is_valid else None


def _select_chain(transforms: list[Any]) -> list[Any]:
    """Transforms that each name an output space are alternatives, of which the first is used."""
    are_alternatives = all(get_nested(transform, "output") for transform in transforms)
    return transforms[:1] if are_alternatives else list(transforms)


def _get_world_order(multiscale: Any) -> list[int]:
    names = list_axis_names(list_axes(multiscale))
    world_names = list_axis_names(_list_output_axes(multiscale))
    if len(set(names)) == len(names) and sorted(world_names) == sorted(names):
        return list(map(world_names.index, names))
    return list(range(len(names)))


def _list_output_axes(multiscale: Any) -> list[Any]:
    output = get_nested(list_shared_transforms(multiscale), 0, "output")
    return find_system_axes(multiscale, get_system_name(output))


def get_system_name(reference: Any) -> str:
    """A coordinate system is referenced by an object or, in drafts of 0.6, by its name."""
    return reference if isinstance(reference, str) else as_text(get_nested(reference, "name"))


def find_system_axes(multiscale: Any, name: str) -> list[Any]:
    systems = as_list(get_nested(multiscale, "coordinateSystems"))
    matches = (system for system in systems if get_nested(system, "name") == name)
    return as_list(get_nested(next(matches, None), "axes"))
