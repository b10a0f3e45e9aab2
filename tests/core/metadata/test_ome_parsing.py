"""Parsing of arbitrary JSON_VALUES as OME metadata."""

from contextlib import suppress

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from napari_biotensor.core.metadata.label_colors import parse_label_colors
from napari_biotensor.core.metadata.ome_parsing import (
    parse_channels,
    parse_image_name,
)
from napari_biotensor.core.metadata.transform_parsing import parse_transform
from napari_biotensor.core.metadata.zarr_transforms import UnsupportedTransformError

METADATA_KEYS = "multiscales axes datasets coordinateTransformations type scale translation affine rotation mapAxis sequence transformations name unit omero channels color window start end label images pixels image-label colors rgba label-value physical_size_x planes id".split()  # noqa: E501, SIM905
JSON_VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.floats()
    | st.integers()
    | st.sampled_from([*METADATA_KEYS, "y", "um"]),
    lambda children: (
        st.lists(children, max_size=3)
        | st.dictionaries(st.sampled_from(METADATA_KEYS), children, max_size=4)
    ),
    max_leaves=25,
)


@given(st.dictionaries(st.sampled_from(METADATA_KEYS), JSON_VALUES))
def test_arbitrary_metadata_parses_without_error_to_finite_calibration(metadata):
    with suppress(UnsupportedTransformError):
        transform = parse_transform(metadata, tuple("cyx"), "")
        assert transform.matrix.shape == (3, 3)
        assert np.isfinite([*transform.matrix, transform.offset]).all()
    parse_channels(metadata, "")
    parse_label_colors(metadata)
    parse_image_name(metadata, "")
