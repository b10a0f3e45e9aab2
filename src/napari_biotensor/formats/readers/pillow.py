"""Read the other picture formats of Pillow: BMP, GIF, WebP, JPEG 2000, Netpbm and Targa."""

import math
import os
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL import Image, ImageMode

from napari_biotensor.core.grid import Box, Index, Pixels
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.io.frame_cache import decode_frame
from napari_biotensor.formats.level_composition import make_frame_level
from napari_biotensor.formats.model import Dataset, PathCheck, Tensor, squeeze_axes
from napari_biotensor.formats.orientation import EXIF_ORIENTATION_TAG, orient_tensor

_FORMATS = ("BMP", "GIF", "WEBP", "JPEG2000", "PPM", "TGA")
_UNCONVERTED_MODES = ("1", "L", "I", "I;16", "F", "RGB", "RGBA")
_JPEG_2000_SIZE_MARKER = b"\xff\x4f\xff\x51"


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the header of the picture at `path`. The frames of an animation are pages."""
    with Image.open(path, formats=_FORMATS) as image:
        source_type, frame_count = str(image.format).lower(), getattr(image, "n_frames", 1)
        mode = _choose_mode(image)
        shape = (image.height, image.width, len(ImageMode.getmode(mode).bands))
        orientation = image.getexif().get(EXIF_ORIENTATION_TAG)
    dtype = np.dtype(ImageMode.getmode(mode).typestr)
    if source_type == "jpeg2000":
        dtype = _read_jpeg_2000_dtype(path)
    elif source_type == "ppm":
        dtype = _read_netpbm_dtype(path, mode)

    def decode_image(frame: int) -> Pixels:
        if source_type == "jpeg2000":  # Pillow would reduce or rescale values of over 8 bits.
            return imagecodecs.jpeg2k_decode(Path(path).read_bytes()).reshape(shape)
        with Image.open(path, formats=_FORMATS) as image:
            image.seek(frame)
            image.load()
            # Pillow drops the palette of such a frame, and would return its indices.
            if mode == "L" and frame and image.mode != "L":
                name = os.path.basename(path)
                raise ReadError(f"Frame {frame} of {name} has colors, but its first frame is gray.")
            return np.asarray(image.convert(mode)).astype(dtype).reshape(shape)

    def read_frame(index: Index, box: Box) -> Pixels:
        nbytes = math.prod(shape) * dtype.itemsize
        return decode_frame(path, index, nbytes, lambda: decode_image(index[0]))[box]

    level = make_frame_level((frame_count,), shape, dtype, read_frame)
    tensor = Tensor("", ("page", "y", "x", "s"), dtype, (level,), (path,), has_unsafe_codec=True)
    return Dataset(path, source_type, (orient_tensor(squeeze_axes(tensor), orientation),))


def _choose_mode(image: Image.Image) -> str:
    if image.mode in _UNCONVERTED_MODES:
        return image.mode
    if image.has_transparency_data:
        return "RGBA"
    # Each later frame of an animation can have a palette of its own.
    if image.mode != "P" or getattr(image, "n_frames", 1) > 1:
        return "RGB"
    colors = np.reshape(image.getpalette() or [], (-1, 3))
    return "L" if (colors == colors[:, :1]).all() else "RGB"


def _read_jpeg_2000_dtype(path: str) -> np.dtype[Any]:
    with open(path, "rb") as file:
        header = file.read(2**16)
    # The first component's sign and precision follow 38 bytes of sizes.
    precision = header[header.index(_JPEG_2000_SIZE_MARKER) + len(_JPEG_2000_SIZE_MARKER) + 38]
    itemsize = next(size for size in (1, 2, 4) if precision % 128 < 8 * size)
    return np.dtype(f"{'i' if precision >= 128 else 'u'}{itemsize}")


def _read_netpbm_dtype(path: str, mode: str) -> np.dtype[Any]:
    """Refuse the files whose values Pillow would rescale to 8 or 16 bits."""
    with Image.open(path, formats=_FORMATS) as image:
        arguments = image.tile[0].args
    max_value = arguments[-1] if isinstance(arguments, tuple) and mode not in ("1", "F") else None
    if max_value not in (None, 65535 if mode == "I" else 255):
        name = os.path.basename(path)
        raise ReadError(f"{name} has a maximum value of {max_value}, which is not supported.")
    return np.dtype("u2" if mode == "I" else ImageMode.getmode(mode).typestr)
