"""Tests for the data types and the external data of ONNX tensors."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from tests.formats.factories import models
from tests.formats.helpers import assert_array_equal, read_pixels

WEIGHTS = np.arange(12, dtype="f4").reshape(3, 4)


def test_scalars_and_bfloat16_are_served_and_strings_are_skipped(data_directory, serve_images):
    arrays = {
        "scalar": np.int64(7),
        "bfloat16": WEIGHTS.astype(ml_dtypes.bfloat16),
        "strings": np.array(["a"], object),
    }
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in arrays.items()]
    models.write_onnx(data_directory / "m.onnx", tensors)
    images = serve_images()
    assert images.keys() == {"scalar", "bfloat16"}
    assert "strings" in images["scalar"].metadata["not_served"]
    assert_array_equal(images["scalar"].pixels, np.int64(7))
    assert_array_equal(images["bfloat16"].pixels, WEIGHTS)


@pytest.mark.parametrize("location", ["weights.bin", "../weights.bin"])
def test_external_data_is_read_only_inside_served_directory(
    data_directory, serve_image, get_source_error, location
):
    tensor = numpy_helper.from_array(WEIGHTS, "w")
    (data_directory / location).write_bytes(b"skip" + tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, location, offset=4, length=WEIGHTS.nbytes)
    tensor.ClearField("raw_data")
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], [tensor]))
    (data_directory / "m.onnx").write_bytes(model.SerializeToString())
    if location.startswith(".."):
        assert "outside" in get_source_error()
    else:
        assert_array_equal(serve_image().pixels, WEIGHTS)


@pytest.mark.parametrize(
    ("data_type", "values", "dtype"),
    [
        (TensorProto.INT64, [-(2**40), 3, 0], "i8"),
        (TensorProto.FLOAT16, [-1.5, 0.25, 3], "f2"),
        (TensorProto.BFLOAT16, [-1.5, 0.25, 3], "f4"),
        (TensorProto.INT4, [-8, 7, -1], "i1"),
        (TensorProto.UINT4, [15, 0, 9], "u1"),
    ],
)
@pytest.mark.parametrize("is_raw", [False, True])
def test_varint_and_packed_values_are_decoded(tmp_path, data_type, values, dtype, is_raw):
    tensor = helper.make_tensor("a", data_type, [1, 3], values)
    if is_raw:
        tensor = numpy_helper.from_array(numpy_helper.to_array(tensor))
    (tmp_path / "a.pb").write_bytes(tensor.SerializeToString())
    assert_array_equal(read_pixels(tmp_path / "a.pb"), np.array([values], dtype))
