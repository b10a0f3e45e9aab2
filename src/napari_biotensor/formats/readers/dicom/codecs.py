"""A pydicom decoder plugin that uses imagecodecs for the JPEG variants that Pillow lacks.

pydicom's built-in plugins for them require additional packages, one of which is under the GPL.
pydicom looks up `decode` and `is_available` in this module by name.
"""

from collections.abc import Callable
from typing import Any

import imagecodecs
from pydicom import uid
from pydicom.pixels.decoders.base import get_decoder

from napari_biotensor.core.grid import Pixels


def _decode_lossless_jpeg(data: bytes) -> Pixels:
    # Equal input and output color spaces disable color conversion.
    return imagecodecs.jpeg8_decode(data, colorspace="unknown", outcolorspace="unknown")


_DECODERS: dict[str, Callable[[bytes], Pixels]] = {
    uid.JPEGExtended12Bit: imagecodecs.jpeg8_decode,
    uid.JPEGLossless: _decode_lossless_jpeg,
    uid.JPEGLosslessSV1: _decode_lossless_jpeg,
    uid.JPEGLSLossless: imagecodecs.jpegls_decode,
    uid.JPEGLSNearLossless: imagecodecs.jpegls_decode,
    uid.JPEG2000Lossless: imagecodecs.jpeg2k_decode,
    uid.JPEG2000: imagecodecs.jpeg2k_decode,
    uid.HTJ2KLossless: imagecodecs.jpeg2k_decode,
    uid.HTJ2KLosslessRPCL: imagecodecs.jpeg2k_decode,
    uid.HTJ2K: imagecodecs.jpeg2k_decode,
}


def register_decoders() -> None:
    """Add this plugin to pydicom's decoder for every transfer syntax in `_DECODERS`."""
    for syntax in _DECODERS:
        get_decoder(syntax).add_plugin("napari-biotensor", (__name__, "decode"))


def is_available(syntax: str) -> bool:
    """Return whether this plugin can decode the transfer syntax with the UID `syntax`."""
    return syntax in _DECODERS


def decode(data: bytes, runner: Any) -> bytes:
    """Decode the compressed frame `data` for pydicom's `DecodeRunner`."""
    pixels = _DECODERS[runner.transfer_syntax](data)
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", 0)
    return pixels.astype(runner.pixel_dtype).tobytes()
