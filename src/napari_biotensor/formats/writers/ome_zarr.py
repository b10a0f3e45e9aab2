"""Create OME-Zarr images and write their pixels box by box."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import tensorstore as ts

from napari_biotensor.core import axes, grid
from napari_biotensor.core.grid import Box, Pixels, Shape
from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.core.pyramid import Level
from napari_biotensor.formats.feature_files import write_feature_file
from napari_biotensor.formats.model import ImageSpec
from napari_biotensor.formats.writers.ome_zarr_metadata import (
    assign_axis_types,
    build_group_attributes,
)

_BYTES_CODEC = {"name": "bytes", "configuration": {"endian": "little"}}
_IMAGE_BLOSC_OPTIONS = {"cname": "zstd", "clevel": 1, "shuffle": "shuffle", "blocksize": 2**18}
# LZ4 still compresses labels about 50:1, in a sixth of the time.
_LABEL_BLOSC_OPTIONS = {"cname": "lz4", "clevel": 1, "shuffle": "noshuffle"}


def create_ome_zarr(directory: Path, spec: ImageSpec, reduced_levels: Sequence[Level] = ()) -> None:
    """Create an image whose pixels are all 0. Use `LevelWriter` to write them.

    Parameters
    ----------
    directory : Path
        The directory of the image group.
    spec : ImageSpec
        The shape, dtype, axes and metadata of level 0.
    reduced_levels : sequence of Level
        The pyramid levels after level 0.
    """
    spec = replace(spec, dim_labels=_make_labels_unique(spec.dim_labels))
    types = assign_axis_types(spec)
    order = list(types or range(len(spec.shape)))
    blosc_options = _IMAGE_BLOSC_OPTIONS if spec.image_label is None else _LABEL_BLOSC_OPTIONS

    def to_stored_order(values: Sequence[Any]) -> list[Any]:
        return [values[axis] for axis in order]

    for level_index, shape in enumerate([spec.shape, *(level.shape for level in reduced_levels)]):
        chunk_shape = to_stored_order(grid.clip_chunk_shape(spec.chunk_shape, shape))
        metadata = {
            "shape": to_stored_order(shape),
            "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
            "data_type": spec.dtype.name,
            "codecs": [_BYTES_CODEC, {"name": "blosc", "configuration": blosc_options}],
            "dimension_names": to_stored_order(spec.dim_labels),
        }
        array_spec = _build_array_spec(directory, level_index)
        ts.open({**array_spec, "metadata": metadata}, create=True).result()
    if spec.features is not None:
        from napari_biotensor.protocol.label_features import to_properties

        if properties := to_properties(spec.features):
            spec = replace(spec, image_label={**(spec.image_label or {}), "properties": properties})
        else:
            write_feature_file(directory, spec.features)
    _write_group(directory, build_group_attributes(spec, reduced_levels, types))


def write_labels_group(image_directory: Path, names: Sequence[str]) -> None:
    """Write the group that lists the label sets `names` under `image_directory/labels`."""
    attributes = json.loads((image_directory / "zarr.json").read_bytes())["attributes"]
    version = attributes.get("ome", {}).get("version", "0.5")
    _write_group(image_directory / "labels", {"ome": {"version": version, "labels": list(names)}})


class LevelWriter:
    """A writer for one level of an image that `create_ome_zarr` has created.

    `writer[box] = pixels` takes the axes in the order of `dim_labels`, and returns when the data
    is on disk.
    """

    def __init__(self, directory: Path, dim_labels: Sequence[str], level: int = 0) -> None:
        array_spec = _build_array_spec(directory, level)
        array = ts.open(array_spec, recheck_cached_metadata="open").result()
        labels = _make_labels_unique(dim_labels)
        for label in set(labels) - set(array.domain.labels):  # It has length 1, and is not stored.
            array = array[ts.d[0][ts.newaxis].label[label]]
            array = array[ts.d[label][0:1]]
        self._array = array[ts.d[labels].transpose[:]]

    @property
    def chunk_shape(self) -> Shape:
        return tuple(size or 1 for size in self._array.chunk_layout.write_chunk.shape or ())

    def scatter_values(self, indices: Pixels, values: Pixels) -> None:
        """Write `values` at the pixels whose indices are the columns of `indices`."""
        if len(values):
            self._array.vindex[tuple(indices)].write(values).result()

    def __getitem__(self, box: Box) -> Pixels:
        pixels: Pixels = self._array[box].read().result()
        return pixels

    def __setitem__(self, box: Box, pixels: Pixels) -> None:
        # A write of several chunks would fail at the first error, and go on creating files while
        # the caller deletes the output.
        start = grid.get_box_start(box)
        writes = [
            self._array[part].write(
                pixels[grid.to_relative_box(part, start)],
                can_reference_source_data_indefinitely=True,
            )
            for _, part in grid.iter_tiles(box, self.chunk_shape)
        ]
        try:
            for write in writes:
                write.result()
        finally:
            for write in writes:
                write.exception()


def _make_labels_unique(dim_labels: Sequence[str]) -> tuple[str, ...]:
    """Number the axes whose names are empty or repeated. Zarr identifies an axis by its name."""
    names = list(map(axes.normalize_label, dim_labels))
    return tuple(
        label if label and names.index(names[axis]) == axis else f"{label or 'dim'}{axis}"
        for axis, label in enumerate(dim_labels)
    )


def _build_array_spec(directory: Path, level: int) -> Metadata:
    return {"driver": "zarr3", "kvstore": {"driver": "file", "path": f"{directory / str(level)}/"}}


def _write_group(directory: Path, attributes: Metadata) -> None:
    document = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    kvstore = ts.KvStore.open({"driver": "file", "path": f"{directory}/"}).result()
    kvstore.write("zarr.json", json.dumps(document, indent=1)).result()
