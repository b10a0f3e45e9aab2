"""Helpers that query a running server through the client, and compare the results."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytest

import napari_biotensor as bt
from napari_biotensor.core import grid
from napari_biotensor.core.metadata import units
from napari_biotensor.core.metadata.ome_parsing import parse_channels
from napari_biotensor.core.metadata.transform_parsing import parse_transform
from napari_biotensor.formats import registry
from napari_biotensor.formats.error_translation import translate_read_errors
from napari_biotensor.protocol.array_ids import SCRATCH_SOURCE_ID, get_field


@dataclass
class ServedImage:
    """The pixels and metadata of the tensor `array_id`, as `client` receives them."""

    client: bt.Client
    array_id: str

    @cached_property
    def info(self):
        return self.client.describe(self.array_id, metadata=True)

    @property
    def field(self):
        return get_field(self.array_id)

    @property
    def labels(self):
        """The axis labels in lower case, separated by spaces."""
        return " ".join(self.info.dim_labels).lower()

    @property
    def array(self):
        return self.client.open(self.array_id)

    @property
    def pixels(self):
        return np.asarray(self.array)

    @property
    def levels(self):
        return [np.asarray(level) for level in self.client.pyramid(self.array_id)]

    @property
    def pixel_sizes(self):
        """The pixel size of each calibrated axis by label, in micrometers or seconds."""
        info = self.info
        entries = zip(self.labels.split(), info.physical_scale, info.physical_unit, strict=True)
        return {
            label: (units.to_standard_unit(scale, unit) or (scale,))[0]
            for label, scale, unit in entries
            if scale and unit
        }

    @property
    def offsets(self):
        return self.transform.offset.tolist()

    @property
    def transform(self):
        return parse_transform(self.metadata, self.info.dim_labels, self.field)

    @property
    def metadata(self):
        return self.info.metadata

    @property
    def channels(self):
        return parse_channels(self.metadata, self.field)


def get_images(server, name_prefix=""):
    """Return the images, by field, of the only source whose name starts with `name_prefix`."""
    source = get_single_source(server, name_prefix)
    assert source.error is None
    images = [ServedImage(server.client, tensor.array_id) for tensor in source.tensors]
    return {image.field: image for image in images}


def get_single_image(server, name_prefix=""):
    (image,) = get_images(server, name_prefix).values()
    return image


def get_single_source(server, name_prefix=""):
    sources = filter(is_file_source, server.client.sources())
    (match,) = [source for source in sources if source.name.startswith(name_prefix)]
    return match


def is_file_source(source):
    return source.source_id != SCRATCH_SOURCE_ID


def get_source_error(server, name_prefix=""):
    """Return the error of the only matching source, asserting that it failed and has no tensors."""
    source = get_single_source(server, name_prefix)
    assert (source.unresolved_reason, source.tensors) == ("failed", ())
    return source.error


def assert_array_equal(actual, expected):
    """Assert equal values, shape and dtype, with `expected` converted to native byte order."""
    expected = np.asarray(expected)
    native = expected.astype(expected.dtype.newbyteorder("="))
    np.testing.assert_array_equal(actual, native, strict=True)


def to_approx(expected):
    """Return `expected` with a relative tolerance that allows for float32 header values."""
    return pytest.approx(expected, rel=1e-6)


def open_dataset(path):
    """Open `path` in this process, which is much faster than through a server's worker."""
    return registry.open_dataset(registry.detect_format(str(path)), str(path))


def read_pixels(path, tensor_index=0):
    """Return level 0 of a tensor of `open_dataset(path)`, in native byte order."""
    tensor = open_dataset(path).tensors[tensor_index]
    with translate_read_errors(str(path)):
        pixels = tensor.levels[0].read_box(grid.make_full_box(tensor.shape))
    return pixels.astype(pixels.dtype.newbyteorder("="))
