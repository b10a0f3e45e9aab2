"""Convert a TIFF's palette or color space to RGB, and find the display colors of a gray image."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, TiffPage, TiffPageSeries

from napari_biotensor.core.grid import Box, Pixels
from napari_biotensor.core.metadata.ome_parsing import Channel, apply_lookup_table
from napari_biotensor.formats.model import StoredLevel, Tensor

# Values of `TiffPageSeries.kind` for which pixels are measurements, and a palette is for display.
_QUANTITATIVE_FORMATS = ("imagej", "ome", "mmstack", "lsm", "stk", "fluoview", "sis", "nih")
# The decoders for these compressions convert interleaved YCbCr to RGB.
_RGB_OUTPUT_COMPRESSIONS = (
    COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.JPEG2000, COMPRESSION.APERIO_JP2000_YCBC
)  # fmt: skip
_CMYK_INK_SET = 1


def is_decoded_as_rgb(page: TiffPage) -> bool:
    return page.photometric == PHOTOMETRIC.RGB or (
        page.photometric == PHOTOMETRIC.YCBCR
        and page.compression in _RGB_OUTPUT_COMPRESSIONS
        and page.planarconfig == PLANARCONFIG.CONTIG
    )


def convert_to_rgb(tensor: Tensor, series: TiffPageSeries) -> Tensor | None:
    """Return `tensor`, whose last axes are a page's, in RGB. Return None if it is not converted."""
    page, dtype = series.keyframe, tensor.dtype
    convert: Callable[[Pixels], Pixels]
    if is_decoded_as_rgb(page) or dtype.kind not in "ub":
        return None
    if (palette := _get_palette(page)) is not None:
        if series.kind in _QUANTITATIVE_FORMATS or _is_gray(palette) or page.samplesperpixel != 1:
            return None
        convert, dtype = lambda samples: np.take(palette, samples[..., 0], axis=0), palette.dtype
    elif series.kind in _QUANTITATIVE_FORMATS or page.samplesperpixel < 3 or dtype.kind != "u":
        return None
    elif page.photometric == PHOTOMETRIC.YCBCR:
        convert = _make_ycbcr_converter(page, np.iinfo(dtype).max)
    elif page.photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.ICCLAB):
        convert = partial(_convert_lab, is_signed=page.photometric == PHOTOMETRIC.CIELAB)
    elif (
        page.photometric == PHOTOMETRIC.SEPARATED
        and page.samplesperpixel >= 4
        and page.tags.valueof("InkSet", _CMYK_INK_SET) == _CMYK_INK_SET
    ):
        convert = _convert_cmyk
    else:
        return None
    axis = len(tensor.shape) - (5 if page.shaped[0] > 1 else 1)
    levels = tuple(_convert_samples(level, axis, dtype, convert) for level in tensor.levels)
    return replace(tensor, dtype=dtype, levels=levels)


def apply_page_display(channel: Channel, page: TiffPage) -> Channel:
    """Add the palette or the inversion of a page with one sample to `channel`."""
    if (palette := _get_palette(page)) is not None:
        channel = apply_lookup_table(channel, palette)
        # The entries of a palette belong to particular values.
        if channel.lookup_table and channel.window is None:
            return replace(channel, window=(0.0, len(palette) - 1.0))
    return (
        replace(channel, inverted=True) if page.photometric == PHOTOMETRIC.MINISWHITE else channel
    )


def was_served_as_rgb(series: TiffPageSeries) -> bool:
    """Return whether version 1 applied the palette of `series`."""
    is_quantitative = series.kind in _QUANTITATIVE_FORMATS and series.kind not in ("sis", "nih")
    return series.keyframe.photometric == PHOTOMETRIC.PALETTE and not is_quantitative


def _get_palette(page: TiffPage) -> Pixels | None:
    colormap = page.colormap
    # ImageJ also writes the table of a 16-bit or floating-point image, which is not a palette.
    is_used = page.photometric == PHOTOMETRIC.PALETTE or page.is_imagej
    if colormap is None or not is_used or np.ndim(colormap) != 2:
        return None
    # TIFF specifies 16-bit entries, but some writers store 8-bit ones.
    return np.asarray(colormap >> 8 if colormap.max() > 255 else colormap, np.uint8).T


def _is_gray(palette: Pixels) -> bool:
    return bool((palette == palette[:, :1]).all())


def _convert_samples(
    level: StoredLevel, axis: int, dtype: np.dtype[Any], convert: Callable[[Pixels], Pixels]
) -> StoredLevel:
    def with_item(values: tuple[Any, ...], value: Any) -> tuple[Any, ...]:
        return (*values[:axis], value, *values[axis + 1 :])

    def read_box(box: Box) -> Pixels:
        samples = level.read_box(with_item(box, slice(0, level.shape[axis])))
        rgb = convert(np.moveaxis(samples, axis, -1))[..., box[axis]]
        if rgb.dtype.kind == "f":
            rgb = np.clip(np.round(rgb), 0, np.iinfo(dtype).max).astype(dtype)
        return np.moveaxis(rgb, -1, axis)

    shape, block_shape = with_item(level.shape, 3), with_item(level.block_shape, 3)
    return replace(level, shape=shape, block_shape=block_shape, read_box=read_box, blocks=None)


def _convert_cmyk(samples: Pixels) -> Pixels:
    max_value = np.iinfo(samples.dtype).max
    reflectance = 1 - samples[..., :4].astype(np.float32) / max_value
    return np.asarray(reflectance[..., :3] * reflectance[..., 3:] * max_value)


def _convert_lab(samples: Pixels, is_signed: bool) -> Pixels:
    from skimage.color import lab2xyz, xyz2rgb

    max_value = np.iinfo(samples.dtype).max
    # a* and b* are in two's complement in CIELAB, and offset by half the range in ICCLAB.
    chroma = samples[..., 1:3] ^ (max_value // 2 + 1) if is_signed else samples[..., 1:3]
    lab = np.concatenate(
        [samples[..., :1] * (100 / max_value), chroma * (256 / (max_value + 1)) - 128], axis=-1
    )
    # Below this limit, the color has a negative z, for which the conversion would warn.
    lab[..., 2] = np.minimum(lab[..., 2], (lab[..., 0] + 16) / 116 * 200 - 1e-9)
    return np.asarray(xyz2rgb(lab2xyz(lab)) * max_value)


def _make_ycbcr_converter(page: TiffPage, max_value: int) -> Callable[[Pixels], Pixels]:
    def read_rationals(name: str, default: list[float]) -> Pixels:
        values = page.tags.valueof(name)
        return np.divide(values[::2], values[1::2]) if values else np.array(default)

    red, green, blue = read_rationals("YCbCrCoefficients", [0.299, 0.587, 0.114])
    middle = (max_value + 1) // 2
    default_references = [0.0, max_value, middle, max_value, middle, max_value]
    black, white = read_rationals("ReferenceBlackWhite", default_references).reshape(3, 2).T
    gains = np.array([max_value, middle - 1, middle - 1]) / (white - black)
    to_red, to_blue = np.array([1, 0, 2 - 2 * red]), np.array([1, 2 - 2 * blue, 0])
    to_green = (np.array([1, 0, 0]) - red * to_red - blue * to_blue) / green
    matrix = (np.array([to_red, to_green, to_blue]) * gains).T.astype(np.float32)
    return lambda samples: (samples[..., :3] - black.astype(np.float32)) @ matrix
