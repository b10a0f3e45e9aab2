"""`TensorArray` as a dask array."""

import copy
import os
import pickle
import subprocess
import sys

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

import napari_biotensor as bt

QUERY_PLANNING_SCRIPT = """
import pickle, sys
import dask.array as da
import numpy as np
import napari_biotensor as bt

assert da.array_expr_enabled()
array = bt.open(sys.argv[1])
pixels = np.asarray(array)
assert isinstance(array, da.Array) and array.chunks == array[:].chunks
assert np.array_equal((array[100:, ::3] + 1).compute(), pixels[100:, ::3] + 1)
assert np.array_equal(pickle.loads(pickle.dumps(array)).T.compute(), pixels.T)
uploaded = bt.connect(sys.argv[1]).upload(array // 2, "halved")
assert np.array_equal(np.asarray(bt.open(uploaded.link)), pixels // 2)
print(array.sum().compute())
"""


def test_dask_operations_work_with_query_planning(start_server, plane):
    directory, pixels = plane
    link = start_server(directory, writable=True).get_link()
    output = subprocess.check_output(
        [sys.executable, "-c", QUERY_PLANNING_SCRIPT, link],
        env=os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"},
    )
    assert int(output) == pixels.sum()


@settings(max_examples=30)
@given(st.lists(st.integers(-11, 10), min_size=1, max_size=6), numpy_strategies.arrays(bool, 13))
def test_advanced_indexing_matches_numpy(volume, row_indices, mask):
    link, pixels = volume
    array = bt.open(link)
    np.testing.assert_array_equal(array[:, row_indices], pixels[:, row_indices])
    np.testing.assert_array_equal(array[..., mask].compute(), pixels[..., mask])


def test_array_supports_dask_operations_copying_and_pickling(volume):
    link, pixels = volume
    array = bt.open(link)
    assert isinstance(array, da.Array)
    assert (array + 1).max().compute() == pixels.max() + 1
    for array_copy in (pickle.loads(pickle.dumps(array)), copy.deepcopy(array), array.persist()):
        np.testing.assert_array_equal(array_copy, pixels)
    with pytest.raises(IndexError):
        array[5]


def test_item_assignment_does_not_affect_other_arrays(volume):
    link, pixels = volume
    array = bt.open(link)
    array[0] = 7
    assert (np.asarray(array[0]) == 7).all()
    np.testing.assert_array_equal(bt.open(link), pixels)
