"""Read a BigDataViewer XML file, whose views are in an HDF5 file or an N5 container.

Views that differ only in their channel or time point, and have one registration, form one tensor.
"""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial, reduce
from itertools import count, takewhile
from typing import Any, NamedTuple
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from napari_biotensor.core.grid import Box, Index, Pixels
from napari_biotensor.core.metadata.coercion import parse_float
from napari_biotensor.core.metadata.ome_parsing import Channel
from napari_biotensor.core.transform import Matrix, Transform
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.level_composition import (
    convert_level,
    make_absent_error,
    make_frame_level,
    mark_absent_frames,
)
from napari_biotensor.formats.metadata import build_image_metadata
from napari_biotensor.formats.model import Dataset, PathCheck, StoredLevel, Tensor, squeeze_axes
from napari_biotensor.formats.orientation import make_spatial_transform
from napari_biotensor.formats.registry import N5_METADATA_FILE


class _View(NamedTuple):
    """The pixels of one setup at one time point."""

    levels: list[StoredLevel]
    dtype: np.dtype[Any]
    header_files: list[str]
    data_paths: list[str]


class _Setup(NamedTuple):
    id: int
    element: Element
    channel_name: str
    # The attributes other than the channel, such as (("angle", "0"), ("tile", "3")).
    attributes: tuple[tuple[str, str], ...]


# Takes a setup id and a time point, and returns None for a view that is not stored.
_ViewOpener = Callable[[int, int], _View | None]


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the XML file at `path`, and the structure of the container that it names."""
    root = ElementTree.parse(path).getroot()
    loader = root.find("SequenceDescription/ImageLoader")
    loader_format = "" if loader is None else loader.get("format", "")
    if loader is None or loader_format not in ("bdv.hdf5", "bdv.n5"):
        raise ReadError(
            f"{os.path.basename(path)} uses BigDataViewer's loader {loader_format!r}, which is not "
            "supported: save it as HDF5 or N5."
        )
    name = loader.findtext(loader_format.removeprefix("bdv."), "").strip().replace("\\", "/")
    base_directory = os.path.join(os.path.dirname(path), root.findtext("BasePath", ".").strip())
    container = os.path.normpath(os.path.join(base_directory, name))
    check_paths([container])
    if not os.path.exists(container):
        raise ReadError(f"{os.path.basename(container)}, which has the pixels, is missing.")
    with ExitStack() as stack:
        if loader_format == "bdv.n5":
            open_view: _ViewOpener = partial(_open_n5_view, container)
        else:
            from napari_biotensor.formats.readers.hdf5.links import Hdf5LinkResolver

            resolver = stack.enter_context(Hdf5LinkResolver(check_paths))
            open_view = partial(_open_hdf5_view, resolver, container)
        tensors = _build_tensors(path, root, open_view)
    # The container stays a source of its own, as a file that an HDF5 link names does.
    return Dataset(path, "bigdataviewer", tuple(tensors))


def _build_tensors(path: str, root: Element, open_view: _ViewOpener) -> list[Tensor]:
    setups = _parse_setups(root)
    times_by_setup: dict[int, dict[int, Matrix]] = defaultdict(dict)
    for registration in root.iterfind("ViewRegistrations/ViewRegistration"):
        setup = setups[int(registration.attrib["setup"])]
        matrix = _parse_registration(registration, setup.element)
        times_by_setup[setup.id][int(registration.attrib["timepoint"])] = matrix
    all_times = sorted({time for matrices in times_by_setup.values() for time in matrices})
    # By attributes, size, time points and registration: the channels of one tensor.
    groups: dict[tuple[Any, ...], list[_Setup]] = defaultdict(list)
    for setup in setups.values():
        matrices = {time: matrix.tobytes() for time, matrix in times_by_setup[setup.id].items()}
        is_static = len(set(matrices.values())) == 1
        for time in sorted(matrices)[: 1 if is_static else None]:
            times = tuple(all_times) if is_static else (time,)
            groups[setup.attributes, setup.element.findtext("size"), times, matrices[time]].append(
                setup
            )
    tensors = []
    for (_, _, times, matrix_bytes), channels in groups.items():
        views = [[open_view(setup.id, time) for setup in channels] for time in times]
        if tensor := _stack_views(path, views):
            matrix = np.frombuffer(matrix_bytes).reshape(4, 4)
            names = [Channel(setup.channel_name) for setup in channels]
            transform = _to_transform(matrix, channels[0].element)
            metadata = build_image_metadata(tensor.dim_labels, {}, names, transform)
            field = f"setup {channels[0].id}" + (
                f" t {times[0]}" if len(times) < len(all_times) else ""
            )
            tensors.append(
                replace(tensor, field=field if len(groups) > 1 else "", metadata=metadata)
            )
    return tensors


def _parse_setups(root: Element) -> dict[int, _Setup]:
    channel_names = {
        element.findtext("id"): element.findtext("name", "")
        for element in root.iterfind(".//ViewSetups/Attributes[@name='channel']/Channel")
    }
    setups = {}
    for element in root.iterfind(".//ViewSetups/ViewSetup"):
        setup_id = int(element.findtext("id", ""))
        attributes = {item.tag: item.text or "" for item in element.iterfind("attributes/*")}
        channel = attributes.pop("channel", None)
        attributes.pop("displaysettings", None)
        # Without a channel attribute, nothing says that two setups show the same volume.
        key = (("setup", str(setup_id)),) if channel is None else tuple(sorted(attributes.items()))
        name = channel_names.get(channel, "")
        name = element.findtext("name", "") if name in ("", channel) else name
        setups[setup_id] = _Setup(setup_id, element, "" if name.isdigit() else name, key)
    return setups


def _parse_numbers(text: str | None) -> list[float]:
    return [parse_float(word) or 0.0 for word in (text or "").split()]


def _parse_registration(registration: Element, setup: Element) -> Matrix:
    """Return the matrix from x, y and z indices to the world, in the unit of the voxel size."""
    matrices = [
        np.vstack([np.reshape(_parse_numbers(element.text), (3, 4)), [0, 0, 0, 1]])
        for element in registration.iterfind("ViewTransform/affine")
    ] or [np.eye(4)]
    # The last transform is applied first, and is the calibration. Its unit is arbitrary.
    calibration = np.linalg.norm(matrices[-1][:3, :3], axis=0)
    voxel_size = np.array(_parse_numbers(setup.findtext("voxelSize/size")) or calibration)
    if not voxel_size.all():
        voxel_size = calibration
    if np.allclose(calibration, calibration[0]):  # It leaves out the anisotropy.
        matrices.append(np.diag([*(voxel_size / voxel_size[0]), 1]))
    to_unit = np.diag([*[voxel_size[0] / calibration[0]] * 3, 1])
    return np.asarray(reduce(np.matmul, matrices, to_unit))


def _to_transform(matrix: Matrix, setup: Element) -> Transform:
    unit = setup.findtext("voxelSize/unit", "")
    transform = make_spatial_transform(matrix[2::-1, 2::-1], matrix[2::-1, 3], unit)
    if transform is None:
        raise ReadError("A view's registration cannot be inverted.")
    return transform


def _stack_views(path: str, views: list[list[_View | None]]) -> Tensor | None:
    """Return the tensor whose time points and channels are `views`, or None if none is stored."""
    flat_views = [view for channels in views for view in channels]
    stored_views = list(filter(None, flat_views))
    if not stored_views:
        return None
    first, stack_shape = stored_views[0], (len(views), len(views[0]))
    dtype = np.result_type(*{view.dtype for view in stored_views})

    def make_level(level_index: int) -> StoredLevel:
        def read_volume(index: Index, box: Box) -> Pixels:
            if (view := views[index[0]][index[1]]) is None:
                raise make_absent_error(path)
            return view.levels[level_index].read_box(box)

        def list_files(box: Box) -> list[str]:
            selected = (view for channels in views[box[0]] for view in channels[box[1]] if view)
            return [
                file for view in selected for file in view.levels[level_index].list_files(box[2:])
            ]

        volume = first.levels[level_index]
        level = make_frame_level(stack_shape, volume.shape, dtype, read_volume, volume.block_shape)
        level = mark_absent_frames(level, [view is None for view in flat_views], stack_shape)
        factors = volume.factors and (1, 1, *volume.factors)
        return replace(level, list_files=list_files, factors=factors)

    def is_shared(index: int) -> bool:
        shapes = {
            view.levels[index].shape if index < len(view.levels) else () for view in stored_views
        }
        return shapes != {()} and len(shapes) == 1

    levels = tuple(map(make_level, takewhile(is_shared, count())))
    if not levels:
        raise ReadError("The views of one setup have different sizes, which is not supported.")
    header_files = tuple(dict.fromkeys([path, *first.header_files]))
    all_paths = (file for view in stored_views for file in (*view.header_files, *view.data_paths))
    data_paths = tuple(sorted(set(all_paths) - set(header_files)))
    return squeeze_axes(Tensor("", tuple("tczyx"), dtype, levels, header_files, data_paths))


def _open_hdf5_view(resolver: Any, container: str, setup_id: int, time: int) -> _View | None:
    from napari_biotensor.formats.readers.hdf5.links import decode_attribute, make_hdf5_level

    root = resolver.open_file(container)
    name = f"t{time:05}/s{setup_id:02}"
    if f"t{time:05}" not in root or f"s{setup_id:02}" not in resolver.resolve_node(
        root, f"t{time:05}"
    ):
        return None
    setup_group = resolver.resolve_node(root, f"s{setup_id:02}")
    resolutions = resolver.resolve_node(setup_group, "resolutions")
    factor_files = resolver.find_source_files(resolutions)
    all_factors = resolutions[...].tolist()
    datasets = [resolver.resolve_node(root, f"{name}/{i}/cells") for i in range(len(all_factors))]
    levels = [
        replace(make_hdf5_level(dataset), factors=tuple(factors[::-1]))
        for dataset, factors in zip(datasets, all_factors, strict=True)
    ]
    dtype = np.dtype(datasets[0].dtype.str)
    # Unless the setup states another type, signed 16-bit storage holds unsigned values.
    if dtype.name == "int16" and decode_attribute(setup_group.attrs.get("dataType", "")) != "int16":
        dtype = np.dtype(np.uint16)
        levels = [convert_level(level, lambda box: box.astype(np.uint16)) for level in levels]
    files = {container}.union(factor_files, *map(resolver.find_source_files, datasets))
    return _View(levels, dtype, sorted(files), [])


def _open_n5_view(container: str, setup_id: int, time: int) -> _View | None:
    from napari_biotensor.formats.readers.n5 import open_n5_level, read_attributes

    setup_directory = os.path.join(container, f"setup{setup_id}")
    candidates = (os.path.join(setup_directory, f"timepoint{time}", f"s{i}") for i in count())
    directories = list(takewhile(os.path.isdir, candidates))
    if not directories:
        return None
    opened = list(map(open_n5_level, directories))
    all_factors = read_attributes(setup_directory).get("downsamplingFactors", [])
    levels = [
        replace(level, factors=tuple(all_factors[index][::-1]))
        if index < len(all_factors)
        else level
        for index, (level, _) in enumerate(opened)
    ]
    return _View(
        levels, opened[0][1], [os.path.join(directories[0], N5_METADATA_FILE)], directories
    )
