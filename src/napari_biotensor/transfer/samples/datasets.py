"""The sample files, which are generated on first use."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from napari_biotensor.core import grid
from napari_biotensor.core.downsampling import AREA, downsample_array
from napari_biotensor.core.grid import Box, Pixels
from napari_biotensor.core.metadata.ome_parsing import Channel, Metadata
from napari_biotensor.core.pyramid import make_computed_level
from napari_biotensor.core.transform import AxisCalibration, Transform
from napari_biotensor.errors import BiotensorError
from napari_biotensor.formats.error_translation import translate_write_errors
from napari_biotensor.formats.model import ImageSpec
from napari_biotensor.formats.writers.ome_tiff import write_ome_tiff
from napari_biotensor.formats.writers.ome_zarr import (
    LevelWriter,
    create_ome_zarr,
    write_labels_group,
)
from napari_biotensor.system.directories import get_cache_directory
from napari_biotensor.system.staging import create_staging_directory
from napari_biotensor.transfer.samples import synthetic

SAMPLES_DIRECTORY_NAME = "Samples"
CELLS_SAMPLE = "Cells.ome.zarr"
TIMELAPSE_SAMPLE = "Migrating cells.ome.tif"
SLIDE_SAMPLE = "Tissue slide.ome.tif"
# Increment this when the samples change, because existing files are never regenerated.
_SAMPLES_VERSION = 1


def _make_write_error(cause: str) -> BiotensorError:
    return BiotensorError(f"The samples cannot be written to {get_cache_directory()}: {cause}.")


@translate_write_errors(_make_write_error)
def ensure_samples(*names: str) -> Path:
    """Generate the missing samples among `names` (by default, all), and return their directory."""
    directory = get_cache_directory() / f"samples-{_SAMPLES_VERSION}" / SAMPLES_DIRECTORY_NAME
    directory.mkdir(parents=True, exist_ok=True)
    for name in names or _WRITER_BY_NAME:
        if not (directory / name).exists():
            with create_staging_directory(directory.parent) as temporary_directory:
                _WRITER_BY_NAME[name](Path(temporary_directory, name))
                # Another window may have generated the same sample concurrently.
                if not (directory / name).exists():
                    shutil.move(Path(temporary_directory, name), directory / name)
    return directory


def _write_cells(path: Path) -> None:
    pixels, labels = synthetic.generate_cells()
    calibration = (
        AxisCalibration(),
        *(AxisCalibration(size, "micrometer") for size in synthetic.CELLS_VOXEL_SIZE),
    )
    channels = (
        Channel("DNA", (40, 120, 255)),
        Channel("Membrane", (0, 255, 0)),
        Channel("Mitochondria", (255, 0, 255)),
    )
    stores: list[tuple[Path, Pixels, tuple[Channel, ...], Metadata | None]] = [
        (path, pixels, channels, None),
        (path / "labels" / "nuclei", labels[None], (), {}),
    ]
    for store, data, store_channels, image_label in stores:
        chunk_shape = (1, 1, *data.shape[2:])
        spec = ImageSpec(
            store.stem,
            tuple("czyx"),
            data.shape,
            data.dtype,
            chunk_shape,
            Transform(tuple("czyx"), calibration),
            store_channels,
            image_label,
        )
        create_ome_zarr(store, spec)
        LevelWriter(store, spec.dim_labels)[grid.make_full_box(data.shape)] = data
    write_labels_group(path, ["nuclei"])


def _write_timelapse(path: Path) -> None:
    pixels = synthetic.generate_migrating_cells()
    calibration = (
        AxisCalibration(30, "second"),
        AxisCalibration(0.65, "micrometer"),
        AxisCalibration(0.65, "micrometer"),
    )
    spec = ImageSpec(
        "Migrating cells",
        tuple("tyx"),
        pixels.shape,
        pixels.dtype,
        (),
        Transform(tuple("tyx"), calibration),
    )
    write_ome_tiff(path, spec, partial(_slice_boxes, [pixels]), compression="none")


def _write_slide(path: Path) -> None:
    levels = [synthetic.generate_tissue()]
    shape = levels[0].shape
    reduced_levels = [make_computed_level(shape, (factor, factor, 1), AREA) for factor in (2, 4, 8)]
    for _ in reduced_levels:
        levels.append(downsample_array(levels[-1], (2, 2, 1), AREA))
    calibration = (
        AxisCalibration(0.5, "micrometer"),
        AxisCalibration(0.5, "micrometer"),
        AxisCalibration(),
    )
    spec = ImageSpec(
        "Tissue slide",
        tuple("yxs"),
        shape,
        np.dtype(np.uint8),
        (),
        Transform(tuple("yxs"), calibration),
    )
    write_ome_tiff(path, spec, partial(_slice_boxes, levels), reduced_levels, "jpeg")


def _slice_boxes(
    levels: list[Pixels], level_index: int, boxes: Iterable[Box]
) -> Iterator[tuple[Box, Pixels]]:
    return ((box, levels[level_index][box]) for box in boxes)


_WRITER_BY_NAME: dict[str, Callable[[Path], None]] = {
    CELLS_SAMPLE: _write_cells,
    TIMELAPSE_SAMPLE: _write_timelapse,
    SLIDE_SAMPLE: _write_slide,
}
