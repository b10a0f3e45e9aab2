"""Read PNG and JPEG images. Their DPI value is a print setting, and is not used as calibration."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from PIL.Image import Image
from PIL.JpegImagePlugin import JpegImageFile
from PIL.PngImagePlugin import PngImageFile

from napari_biotensor.core.grid import Pixels
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.io import raw
from napari_biotensor.formats.io.frame_cache import decode_frame
from napari_biotensor.formats.level_composition import make_frame_level
from napari_biotensor.formats.model import Dataset, PathCheck, Tensor, mark_changed, squeeze_axes
from napari_biotensor.formats.orientation import EXIF_ORIENTATION_TAG, orient_tensor

# These formats do not support partial decoding.
MAX_DECODED_BYTES = 2**31
_PNG_MAGIC = b"\x89PNG"
_JPEG_MAGIC = b"\xff\xd8"
# The bit depth is one byte at this offset, and the color type is the next byte.
_PNG_BIT_DEPTH_OFFSET = 24
# Keyed by PNG color type: grayscale, RGB, palette, grayscale with alpha, RGBA.
_PNG_SAMPLE_COUNTS = {0: 1, 2: 3, 3: 3, 4: 2, 6: 4}
_PNG_GRAYSCALE, _PNG_PALETTE = 0, 3

# The shape, the dtype, a function that decodes the image, and its Exif orientation.
_ImageInfo = tuple[tuple[int, int, int], np.dtype[Any], Callable[[], Pixels], object]


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the header of the PNG or JPEG file at `path`, detecting the format by content."""
    name = os.path.basename(path)
    header = raw.read_range(path, 0, _PNG_BIT_DEPTH_OFFSET + 2)
    if header.startswith(_PNG_MAGIC):
        source_type = "png"
        shape, dtype, decode, orientation = _read_png_info(path, *header[_PNG_BIT_DEPTH_OFFSET:])
    elif header.startswith(_JPEG_MAGIC):
        source_type = "jpeg"
        shape, dtype, decode, orientation = _read_jpeg_info(path)
    else:
        raise ReadError(f"{name} is neither a PNG nor a JPEG image.")
    nbytes = math.prod(shape) * dtype.itemsize
    if nbytes > MAX_DECODED_BYTES:
        raise ReadError(f"{name} decodes to more than 2 GiB: save it as a tiled TIFF.")
    level = make_frame_level(
        (), shape, dtype, lambda _, box: decode_frame(path, (), nbytes, decode)[box]
    )
    labels = ("y", "x", "s" if shape[-1] > 2 else "c")
    tensor = squeeze_axes(Tensor("", labels, dtype, (level,), (path,)))
    has_gray_palette = header[-1] == _PNG_PALETTE and shape[-1] == 1
    if source_type == "png" and (has_gray_palette or _is_packed_gray(*header[-2:])):
        tensor = mark_changed(tensor)
    return Dataset(path, source_type, (orient_tensor(tensor, orientation),))


def _is_packed_gray(bit_depth: int, color_type: int) -> bool:
    return color_type == _PNG_GRAYSCALE and bit_depth in (2, 4)


def _read_png_info(path: str, bit_depth: int, color_type: int) -> _ImageInfo:
    with PngImageFile(path) as image:
        sample_count = _PNG_SAMPLE_COUNTS[color_type]
        if color_type == _PNG_PALETTE and "transparency" in image.info:
            sample_count += 1
        elif color_type == _PNG_PALETTE and image.palette:
            colors = np.frombuffer(bytes(image.palette.palette), np.uint8).reshape(-1, 3)
            sample_count = 1 if (colors == colors[:, :1]).all() else 3
        # `image.getexif` would decode the pixels, to find metadata after them.
        orientation = Image.getexif(image).get(EXIF_ORIENTATION_TAG)
        shape = (image.height, image.width, sample_count)
    dtype: np.dtype[Any]
    if bit_depth == 1 and color_type == _PNG_GRAYSCALE:
        dtype = np.dtype("?")
    else:
        dtype = np.dtype("u2" if bit_depth == 16 else "u1")

    def decode_image() -> Pixels:
        # Use imagecodecs, since Pillow reduces 16-bit color to 8 bits.
        pixels = imagecodecs.png_decode(Path(path).read_bytes())
        if _is_packed_gray(bit_depth, color_type):  # The decoder scales its values up to 255.
            pixels = pixels // (255 // (2**bit_depth - 1))
        return pixels.reshape(*shape[:2], -1)[..., :sample_count].astype(dtype, copy=False)

    return shape, dtype, decode_image, orientation


def _read_jpeg_info(path: str) -> _ImageInfo:
    with JpegImageFile(path) as image:
        mode = "L" if image.mode == "L" else "RGB"
        shape = (image.height, image.width, len(mode))
        orientation = image.getexif().get(EXIF_ORIENTATION_TAG)

    def decode_image() -> Pixels:
        with JpegImageFile(path) as image:
            return np.asarray(image.convert(mode)).reshape(shape)

    return shape, np.dtype("u1"), decode_image, orientation
