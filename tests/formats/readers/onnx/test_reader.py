"""Tests for assembling ONNX tensors from segments."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from tests.formats.factories import models
from tests.formats.helpers import assert_array_equal

WEIGHTS = np.arange(12, dtype="f4").reshape(3, 4)


def make_segment(begin, end):
    message = numpy_helper.from_array(WEIGHTS.ravel()[begin:end], "w")
    message.dims[:] = WEIGHTS.shape
    message.segment.begin, message.segment.end = begin, end
    return message


@pytest.mark.parametrize("is_standalone", [False, True])
def test_segments_are_served_as_one_tensor(data_directory, serve_image, is_standalone):
    segments = [make_segment(5, 12), make_segment(0, 5)]
    if is_standalone:
        for index, segment in enumerate(segments):
            onnx.save_tensor(segment, data_directory / f"{index}.pb")
    else:
        models.write_onnx(data_directory / "m.onnx", segments)
    assert_array_equal(serve_image().pixels, WEIGHTS)


@pytest.mark.parametrize(
    ("begin", "expected_text"),
    [(7, "gap: no segment contains [5, 7)"), (3, "overlap: two segments contain [3, 5)")],
)
def test_gap_or_overlap_error_names_range(data_directory, get_source_error, begin, expected_text):
    models.write_onnx(data_directory / "m.onnx", [make_segment(0, 5), make_segment(begin, 12)])
    assert expected_text in get_source_error()
