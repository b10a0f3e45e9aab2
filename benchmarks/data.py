"""Synthetic images with the compression ratio of micrographs. Files are cached between runs."""

import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import tifffile
import zarr
from scipy import ndimage

from tests.formats.factories import vendors
from tests.support import images

CACHE_DIRECTORY = Path(tempfile.gettempdir(), "napari-biotensor-benchmarks")
TISSUE_PATH = Path(__file__).parents[2] / "shared/corpus/svs/CMU-1-Small-Region.svs"
# This part of the slide has no blank glass.
_TISSUE_REGION = np.s_[900:2700, 900:1400]
_PATTERN_SIDE = 2039


@cache
def _make_pattern(dtype):
    rng = np.random.default_rng(0)
    y, x = np.ogrid[:_PATTERN_SIDE, :_PATTERN_SIDE]
    intensity = 60 + 50 * np.sin(y / 37) * np.sin(x / 53)
    return rng.poisson(intensity * (1 if dtype == "u1" else 8)).astype(dtype)


def make_pixels(shape, dtype="u2"):
    """Return a deterministic image of `shape`. A last axis of size 3 is RGB."""
    if shape[-1] == 3:
        return np.stack([np.roll(make_pixels(shape[:-1], dtype), 9 * i, -1) for i in range(3)], -1)
    if len(shape) > 2:
        plane = make_pixels(shape[1:], dtype)
        return np.stack([np.roll(plane, 7 * i, -1) for i in range(shape[0])])
    padding = [(0, max(0, size - _PATTERN_SIDE)) for size in shape]
    return np.pad(_make_pattern(dtype), padding, "wrap")[: shape[0], : shape[1]]


def ensure_cached_file(name, write_file):
    """Return the path of the cached file `name`. If it is missing, call `write_file(path)`."""
    path = CACHE_DIRECTORY / name
    if not path.exists():
        temporary_directory = CACHE_DIRECTORY / "incomplete"
        shutil.rmtree(temporary_directory, ignore_errors=True)
        temporary_directory.mkdir(parents=True)
        write_file(temporary_directory / name)
        (temporary_directory / name).rename(path)
    return path


def _make_levels(shape, dtype):
    levels = [make_pixels(shape, dtype)]
    while max(levels[-1].shape[:2]) > 1024:
        levels.append(levels[-1][::2, ::2])
    return levels


def ensure_zarr_slide(side, dtype="u2", chunk_side=512, codec="lz4"):
    """Return the path of a YX OME-Zarr pyramid, compressed with blosc-lz4 or with zstd."""

    def write_file(path):
        levels = _make_levels((side, side), dtype)
        # These are zarr-python's default codecs for the two versions.
        version = {"lz4": "0.4", "zstd": "0.5"}[codec]
        chunk_shape = (chunk_side, chunk_side)
        images.write_ome_zarr(
            path, levels, "yx", scale=[0.5, 0.5], chunks=chunk_shape, version=version
        )

    return ensure_cached_file(f"slide-{side}-{dtype}-{chunk_side}-{codec}.zarr", write_file)


def ensure_zarr_movie(frame_count, side, dtype="u2", chunk_side=512):
    """Return the path of a TYX OME-Zarr store whose chunks are one frame deep."""

    def write_file(path):
        frames = make_pixels((frame_count, side, side), dtype)
        chunk_shape = (1, chunk_side, chunk_side)
        images.write_ome_zarr(path, frames, "tyx", scale=[1, 0.5, 0.5], chunks=chunk_shape)

    return ensure_cached_file(f"movie-{frame_count}-{side}-{dtype}-{chunk_side}.zarr", write_file)


def ensure_zarr_volume(depth, side, chunk_side):
    """Return the path of a ZYX OME-Zarr store with cubic chunks."""

    def write_file(path):
        volume = make_pixels((depth, side, side))
        images.write_ome_zarr(path, volume, "zyx", scale=[1, 0.5, 0.5], chunks=(chunk_side,) * 3)

    return ensure_cached_file(f"cubes-{depth}-{side}-{chunk_side}.zarr", write_file)


def ensure_tiff_slide(side, *, is_rgb=False, has_pyramid=True):
    """Return the path of a tiled TIFF, compressed with JPEG if `is_rgb` and with zstd otherwise."""

    def write_file(path):
        levels = _make_levels((side, side, 3), "u1") if is_rgb else _make_levels((side, side), "u2")
        levels = levels if has_pyramid else levels[:1]
        options = {"tile": (512, 512), "compression": "jpeg" if is_rgb else "zstd"}
        with tifffile.TiffWriter(path, bigtiff=True) as tiff:
            tiff.write(levels[0], subifds=len(levels) - 1, metadata=None, **options)
            for level in levels[1:]:
                tiff.write(level, subfiletype=1, metadata=None, **options)

    return ensure_cached_file(f"slide-{side}-{is_rgb}-{has_pyramid}.tif", write_file)


def ensure_tiff_movie(frame_count, side):
    """Return the path of a TYX TIFF, compressed with zstd."""

    def write_file(path):
        frames = make_pixels((frame_count, side, side))
        tifffile.imwrite(path, frames, compression="zstd", metadata={"axes": "TYX"})

    return ensure_cached_file(f"movie-{frame_count}-{side}.tif", write_file)


def ensure_tissue_slide(side, tile_side):
    """Return the path of a JPEG pyramid of real tissue, repeated from a public Aperio slide."""

    def write_file(path):
        tissue = tifffile.imread(TISSUE_PATH)[_TISSUE_REGION]
        padding = [(0, side - size) for size in tissue.shape[:2]] + [(0, 0)]
        levels = [np.pad(tissue, padding, "symmetric")]
        while len(levels[-1]) > 1024:
            levels.append(levels[-1][::2, ::2])
        options = {"tile": (tile_side, tile_side), "compression": "jpeg", "metadata": None}
        options["compressionargs"] = {"level": 80}
        with tifffile.TiffWriter(path) as tiff:
            tiff.write(levels[0], subifds=len(levels) - 1, **options)
            for level in levels[1:]:
                tiff.write(level, subfiletype=1, **options)

    return ensure_cached_file(f"tissue-{side}-{tile_side}.tif", write_file)


def ensure_uncompressed_plane(side, suffix):
    """Return the path of one uncompressed plane, in a ".tif", ".czi" or ".nd2" file."""
    writers = {
        ".tif": tifffile.imwrite,
        ".czi": lambda path, pixels: vendors.write_czi(path, [(pixels, {})]),
        ".nd2": lambda path, pixels: vendors.write_nd2(path, pixels[None, ..., None]),
    }
    return ensure_cached_file(
        f"plane-{side}{suffix}", lambda path: writers[suffix](path, make_pixels((side, side)))
    )


def ensure_zarr_stack(channel_count, *, has_labels=False):
    """Return the path of a CZYX pyramid of 22 planes of 4096², which all look different."""

    def make_levels(plane, count):
        shifts = np.random.default_rng(1).integers(0, 4096, (count, 22, 2))
        pixels = np.array([[np.roll(plane, shift, (0, 1)) for shift in row] for row in shifts])
        return [pixels[..., ::step, ::step] for step in (1, 2, 4, 8, 16)]

    def write_file(path):
        rng = np.random.default_rng(0)
        field = sum(
            ndimage.zoom(rng.random((count, count)), 4096 / count, order=1) / weight
            for count, weight in ((16, 1.5), (128, 3))
        )
        channels = [
            {"color": color, "window": {"start": 0, "end": 1000, "min": 0, "max": 65535}}
            for color in ("00FF00", "FF0000", "0000FF")[:channel_count]
        ]
        options = {"scale": [1, 2, 0.5, 0.5], "chunks": (1, 1, 512, 512)}
        levels = make_levels(rng.poisson(1000 * field).astype("u2"), channel_count)
        attributes = {"omero": {"channels": channels}}
        images.write_ome_zarr(path, levels, "czyx", attributes=attributes, **options)
        if has_labels:
            labels = ndimage.label(field > 0.6)[0].astype("u4")
            images.add_label_set(path, "cells", make_levels(labels, 1), "czyx", **options)

    return ensure_cached_file(f"stack-{channel_count}-{has_labels}.zarr", write_file)


def ensure_small_tiffs():
    """Return a directory of 10,000 TIFFs with different pixels, in 20 subdirectories."""

    def write_tiffs(directory):
        pixels = make_pixels((64, 64))
        for index in range(10_000):
            subdirectory = directory / str(index % 20)
            subdirectory.mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(subdirectory / f"{index}.tif", pixels + index)

    return ensure_cached_file("small-tiffs", write_tiffs)


def ensure_plate(field_count=9, side=1024):
    """Return the path of a 384-well plate with 3 channels, whose fields have four levels."""

    def write_file(path):
        pixels = make_pixels((3, side, side))
        levels = [pixels[:, ::factor, ::factor] for factor in (1, 2, 4, 8)]
        rows, columns = "ABCDEFGHIJKLMNOP", range(1, 25)
        images.write_plate(
            path,
            {f"A/1/{index}": levels for index in range(field_count)},
            "cyx",
            rows=rows,
            columns=columns,
            scale=[1, 0.65, 0.65],
            chunks=lambda shape: (1, *shape[1:]),
        )
        plate = zarr.open_group(path)
        wells = [
            {"path": f"{row}/{column}", "rowIndex": rows.index(row), "columnIndex": column - 1}
            for row in rows
            for column in columns
        ]
        for well in wells[1:]:
            plate.require_group(well["path"].split("/")[0])
            # Hard links keep 30 GB of pixels within 50 MB.
            shutil.copytree(path / "A/1", path / well["path"], copy_function=os.link)
        plate.attrs["plate"] |= {"wells": wells, "field_count": field_count}

    return ensure_cached_file(f"plate-{field_count}-{side}.zarr", write_file)


def ensure_series(file_count):
    """Return the pattern of `file_count` TIFFs of 512² pixels, with 10 planes and 2 channels."""

    def write_directory(path):
        path.mkdir()
        for t, z, c in np.ndindex(file_count // 20, 10, 2):
            file = path / f"img_t{t:05}_z{z:03}_c{c}.tif"
            if t:
                os.link(path / f"img_t00000_z{z:03}_c{c}.tif", file)
            else:
                tifffile.imwrite(file, make_pixels((512, 512)))

    return ensure_cached_file(f"series-{file_count}", write_directory) / "img_t{t}_z{z}_c{c}.tif"
