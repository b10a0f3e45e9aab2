"""Position the images of an OME-Zarr 0.6 scene, whose transforms form a graph of spaces."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from napari_biotensor.core.metadata import zarr_transforms
from napari_biotensor.core.metadata.coercion import as_list, as_text, get_nested
from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.core.metadata.zarr_transforms import TRANSFORMS_KEY, UnsupportedTransformError
from napari_biotensor.core.transform import Matrix
from napari_biotensor.formats.readers.zarr.multiscales import inline_parameters
from napari_biotensor.formats.readers.zarr.node import ZarrNode
from napari_biotensor.formats.readers.zarr.store import ZarrStore

# A coordinate system: the path of the group that defines it, and its name.
_System = tuple[str, str]
_WORLD_NAME = "world of the scene"


class Scene:
    """The coordinate systems of a scene. Its world is the first that it defines or maps to."""

    def __init__(self, store: ZarrStore, node: ZarrNode) -> None:
        self._matrices_by_axes: dict[tuple[str, ...], dict[_System, Matrix]] = {}
        attributes = inline_parameters(store, node, node.attributes["scene"])
        self._edges = list(_iter_edges(node, attributes))
        system = get_nested(attributes, "coordinateSystems", 0)
        self._world_axes = as_list(get_nested(system, "axes"))
        self._world = (node.path, as_text(get_nested(system, "name")))
        if not system and self._edges:
            self._world = self._edges[0][1]
        self._paths = {path for *systems, _ in self._edges for path, _ in systems}
        # A route between two images can pass through the coordinate systems of a third.
        for image in filter(None, map(store.read_node, sorted(self._paths))):
            multiscale = get_nested(image.attributes, "multiscales", 0)
            self._edges += _iter_edges(image, inline_parameters(store, image, multiscale))
            if not system and image.path == self._world[0]:
                self._world_axes = zarr_transforms.find_system_axes(multiscale, self._world[1])

    def position_image(self, image: ZarrNode) -> Metadata | None:
        """Return the image's first `multiscales` entry, with its transform to the scene's world.

        Return None if no supported transforms lead there.
        """
        multiscale: Metadata = image.attributes["multiscales"][0]
        if image.path not in self._paths:
            return multiscale
        own_axes = zarr_transforms.list_axes(multiscale)
        name = zarr_transforms.get_intrinsic_name(multiscale)
        axis_names = tuple(zarr_transforms.list_axis_names(own_axes))
        if axis_names not in self._matrices_by_axes:
            self._matrices_by_axes[axis_names] = self._compute_matrices(axis_names)
        matrix = self._matrices_by_axes[axis_names].get((image.path, name))
        if matrix is None or len(self._world_axes) != len(own_axes):
            return None
        ends = {"input": {"name": name}, "output": {"name": _WORLD_NAME}}
        to_world = {"type": "affine", "affine": matrix[:-1].tolist(), **ends}
        world = {"name": _WORLD_NAME, "axes": self._world_axes}
        return multiscale | {
            "coordinateSystems": [*as_list(multiscale.get("coordinateSystems")), world],
            TRANSFORMS_KEY: [to_world, *as_list(multiscale.get(TRANSFORMS_KEY))],
        }

    def _compute_matrices(self, axis_names: tuple[str, ...]) -> dict[_System, Matrix]:
        """Return the matrix to the world from each system that is connected to it."""
        neighbors: dict[_System, list[tuple[_System, Matrix]]] = {}
        for source, target, transform in self._edges:
            with suppress(UnsupportedTransformError, np.linalg.LinAlgError):
                matrix = zarr_transforms.compose_transforms([transform], axis_names)
                if matrix is not None:
                    inverse = np.asarray(np.linalg.inv(matrix), float)
                    neighbors.setdefault(source, []).append((target, inverse))
                    neighbors.setdefault(target, []).append((source, matrix))
        matrices = {self._world: np.eye(len(axis_names) + 1)}
        queue = [self._world]
        for system in queue:
            for neighbor, to_system in neighbors.get(system, ()):
                if neighbor not in matrices:
                    matrices[neighbor] = matrices[system] @ to_system
                    queue.append(neighbor)
        return matrices


def _iter_edges(node: ZarrNode, attributes: Any) -> Iterator[tuple[_System, _System, Any]]:
    for transform in as_list(get_nested(attributes, TRANSFORMS_KEY)):
        source, target = (
            (
                node.join_path(as_text(get_nested(reference, "path"))),
                zarr_transforms.get_system_name(reference),
            )
            for reference in (get_nested(transform, "input"), get_nested(transform, "output"))
        )
        yield source, target, transform
