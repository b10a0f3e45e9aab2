"""Read OME-Zarr images, label sets and plates, and plain Zarr arrays and groups."""

from collections.abc import Iterator
from dataclasses import replace

from napari_biotensor.core import axes
from napari_biotensor.core.metadata.coercion import get_nested
from napari_biotensor.core.metadata.zarr_transforms import UnsupportedTransformError
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.error_translation import extract_error_message, get_display_name
from napari_biotensor.formats.model import NOT_SERVED, Dataset, PathCheck, Tensor
from napari_biotensor.formats.readers import ome_xml
from napari_biotensor.formats.readers.zarr.frames import build_growing_tensor
from napari_biotensor.formats.readers.zarr.multiscales import build_image_tensor, inherit_world
from napari_biotensor.formats.readers.zarr.node import ZarrNode
from napari_biotensor.formats.readers.zarr.scene import Scene
from napari_biotensor.formats.readers.zarr.store import ZarrStore

_MAX_GROUP_DEPTH = 16
_OME_XML_NAME = "METADATA.ome.xml"
_UNPOSITIONED_REASON = (
    "No affine transformation of the same axes leads to the scene's world, so the image is in its "
    "own coordinate system."
)


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the metadata of the Zarr store at `path`, which is a directory or a URL."""
    return read_store(ZarrStore(path), path)


def read_store(store: ZarrStore, path: str) -> Dataset:
    root = store.read_root()
    if root is None:
        name = get_display_name(path)
        raise ReadError(f"There is no Zarr array or group at {name}.")
    skip_reasons: dict[str, str] = {}
    tensors = list(_iter_tensors(store, root, skip_reasons, depth=0))
    if root.path or "bioformats2raw.layout" in root.attributes:
        tensors = _attach_ome_xml(store, root, tensors)
    if "plate" in root.attributes:
        source_type = "ome-zarr-hcs"
    elif any("multiscales" in tensor.metadata for tensor in tensors):
        source_type = "ome-zarr"
    else:
        source_type = "zarr"
    metadata = root.attributes | ({NOT_SERVED: skip_reasons} if skip_reasons else {})
    return Dataset(path, source_type, tuple(tensors), metadata, tuple(store.accessed_paths))


def _iter_tensors(
    store: ZarrStore,
    node: ZarrNode,
    skip_reasons: dict[str, str],
    depth: int,
    scene: Scene | None = None,
) -> Iterator[Tensor]:
    """Yield the tensors under `node` recursively, and add unsupported arrays to `skip_reasons`."""
    if node.is_array:
        try:
            yield _build_array_tensor(store, node)
        except ValueError as error:  # Strings, records, or a codec that tensorstore lacks.
            skip_reasons[node.path or "the array"] = extract_error_message(error)
    elif "multiscales" in node.attributes:
        first, *others = node.attributes["multiscales"]
        if scene and (positioned := scene.position_image(node)):
            first = positioned
            node = replace(node, attributes=node.attributes | {"multiscales": [first, *others]})
        elif scene:
            skip_reasons[f"the position of {node.path} in the scene"] = _UNPOSITIONED_REASON
        try:
            yield build_image_tensor(store, node, first, node.path)
        except UnsupportedTransformError as error:
            if not depth:
                raise
            skip_reasons[node.path] = str(error)
            return
        yield from _iter_label_sets(store, node, skip_reasons)
        for index, multiscale in enumerate(others, 1):
            field = f"{node.path}/multiscale {index}".lstrip("/")
            yield build_image_tensor(store, node, multiscale, field)
    # Skip AnnData tables, which are stored next to images as many small arrays.
    elif depth < _MAX_GROUP_DEPTH and not {"encoding-type", "tables"} & node.attributes.keys():
        scene = Scene(store, node) if "scene" in node.attributes else scene
        for child in _iter_children(store, node):
            yield from _iter_tensors(store, child, skip_reasons, depth + 1, scene)


def _iter_children(store: ZarrStore, node: ZarrNode) -> Iterator[ZarrNode]:
    """Yield the wells of a plate, the images of a well, or the children of any other group."""
    entries = get_nested(node.attributes, "plate", "wells")
    entries = entries or get_nested(node.attributes, "well", "images")
    names = [str(entry["path"]) for entry in entries] if entries else store.list_children(node)
    for name in names:
        if child := store.read_node(node.join_path(name)):
            yield child


def _iter_label_sets(
    store: ZarrStore, image: ZarrNode, skip_reasons: dict[str, str]
) -> Iterator[Tensor]:
    group = store.read_node(image.join_path("labels"))
    if group is None:
        return
    for name in map(str, group.attributes.get("labels") or store.list_children(group)):
        node = store.read_node(group.join_path(name))
        if node is not None and "multiscales" in node.attributes:
            field = f"{image.path}/@labels/{name}".lstrip("/")
            multiscale = inherit_world(node.attributes["multiscales"][0], image, node)
            try:
                yield build_image_tensor(store, node, multiscale, field)
            except UnsupportedTransformError as error:
                skip_reasons[field] = str(error)


def _build_array_tensor(store: ZarrStore, node: ZarrNode) -> Tensor:
    array = store.open_array(node)
    names = tuple(map(str, node.attributes.get("_ARRAY_DIMENSIONS") or array.dimension_names))
    if len(names) != len(array.level.shape) or not all(names):
        names = axes.make_default_labels(len(array.level.shape))
    return build_growing_tensor(store, node.path, names, node, [array], node.attributes)


def _attach_ome_xml(store: ZarrStore, root: ZarrNode, tensors: list[Tensor]) -> list[Tensor]:
    """Add the OME-XML image of each bioformats2raw series, which has image and channel names."""
    xml = store.read_metadata_file(_OME_XML_NAME if root.path else f"OME/{_OME_XML_NAME}")
    images = ome_xml.parse_document(xml).get("images", []) if xml else []
    group = store.read_node(root.join_path("OME"))
    series = group.attributes.get("series") if group else None
    if series is None and "plate" in root.attributes:
        series = [tensor.field for tensor in tensors if "@labels/" not in tensor.field]
    paths = [root.join_path(str(name)) for name in series or range(len(images))]
    images_by_path = dict(zip(paths, images, strict=False))
    return [
        replace(tensor, metadata={**tensor.metadata, "images": [images_by_path[tensor.field]]})
        if tensor.field in images_by_path
        else tensor
        for tensor in tensors
    ]
