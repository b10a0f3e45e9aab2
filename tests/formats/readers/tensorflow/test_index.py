"""Property tests for parsing the .index file of a TensorFlow bundle."""

from contextlib import suppress

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import napari_biotensor as bt
from napari_biotensor.core import grid
from napari_biotensor.formats import registry
from tests.formats.factories import models

WEIGHTS = np.arange(12, dtype="f4").reshape(3, 4)


@settings(max_examples=300)
@given(
    st.lists(st.tuples(st.integers(0, 999), st.integers(0, 255)), min_size=1, max_size=4),
    st.booleans(),
)
def test_corrupt_index_raises_read_error_or_gives_correct_values(
    data_directory, edits, has_valid_checksums
):
    path = models.write_bundle(data_directory / "c.index", {"a": WEIGHTS, "b": WEIGHTS})
    content = bytearray(path.read_bytes())
    if has_valid_checksums:
        # Corrupt only the first block and recompute its checksum, to reach the entry parser.
        content = content[: content.index(b"\0\0\0\0\1\0\0\0") + 8]
    for offset, value in edits:
        content[offset % len(content)] = value
    path.write_bytes(models.encode_table([bytes(content)]) if has_valid_checksums else content)
    with suppress(bt.ReadError):
        for tensor in registry.open_dataset(registry.detect_format(str(path)), str(path)).tensors:
            values = tensor.levels[0].read_box(grid.make_full_box(tensor.shape))
            actual_bytes = values.astype(values.dtype.newbyteorder("<")).tobytes()
            assert actual_bytes == WEIGHTS.tobytes() or has_valid_checksums
