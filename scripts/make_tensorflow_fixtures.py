"""Write the checkpoints in tests/formats/checkpoints, and the values TensorFlow restores.

TensorFlow is not a dependency of this project, so run this script in a separate environment:

    python -m venv /tmp/tf && /tmp/tf/bin/pip install tensorflow-cpu "numpy<2.4"
    /tmp/tf/bin/python scripts/make_tensorflow_fixtures.py
"""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "tests" / "formats" / "checkpoints"
RNG = np.random.default_rng(0)
DTYPES = (
    "float16", "bfloat16", "float32", "float64", "int8", "int16", "int32", "int64",
    "uint8", "uint16", "uint32", "uint64", "bool", "complex64", "complex128",
)  # fmt: skip


def make_random_tensor(shape, dtype="float32"):
    values = RNG.uniform(0 if dtype[0] in "ub" else -100, 100, shape)
    if dtype.startswith("complex"):
        values = values + 1j * RNG.uniform(-100, 100, shape)
    return tf.cast(values > 50 if dtype == "bool" else values, dtype)


def save_checkpoint(prefix, entries):
    """Save `entries` of `(name, slice_spec, tensor)`. An empty `slice_spec` means no slicing."""
    names, slices, tensors = map(list, zip(*entries, strict=True))
    tf.raw_ops.SaveV2(
        prefix=str(prefix), tensor_names=names, shape_and_slices=slices, tensors=tensors
    )


def save_sharded_checkpoint(prefix, shards):
    with tempfile.TemporaryDirectory() as directory:
        shard_prefixes = [f"{directory}/part{index}" for index in range(len(shards))]
        for shard_prefix, entries in zip(shard_prefixes, shards, strict=True):
            save_checkpoint(shard_prefix, entries)
        tf.raw_ops.MergeV2Checkpoints(
            checkpoint_prefixes=shard_prefixes,
            destination_prefix=str(prefix),
            delete_old_dirs=False,
        )


def to_numpy(tensor):
    """Return `tensor` as a NumPy array, with bfloat16 converted to float32."""
    return tf.cast(tensor, tf.float32).numpy() if tensor.dtype == tf.bfloat16 else tensor.numpy()


def restore_tensor(prefix, name, dtype):
    return tf.raw_ops.RestoreV2(
        prefix=str(prefix), tensor_names=[name], shape_and_slices=[""], dtypes=[dtype]
    )[0]


def save_expected_values(prefix):
    """Restore the numeric tensors of a checkpoint, and save them to `prefix`.npz."""
    expected = {}
    for name, dtype in tf.train.load_checkpoint(str(prefix)).get_variable_to_dtype_map().items():
        if dtype == tf.variant:
            element_dtype = tf.as_dtype(name.rpartition("/")[2])
            items = tf.raw_ops.TensorListStack(
                input_handle=restore_tensor(prefix, name, dtype),
                element_shape=-1,
                element_dtype=element_dtype,
            )
            expected |= {f"{name}/{index}": item for index, item in enumerate(to_numpy(items))}
        elif dtype != tf.string:
            expected[name] = to_numpy(restore_tensor(prefix, name, dtype))
    np.savez_compressed(f"{prefix}.npz", **expected)


def main():
    shutil.rmtree(OUTPUT_DIRECTORY, ignore_errors=True)
    OUTPUT_DIRECTORY.mkdir()
    dtype_entries = [(f"typed/{dtype}", "", make_random_tensor((2, 3), dtype)) for dtype in DTYPES]
    other_entries = [
        ("conv/kernel", "", make_random_tensor((3, 3, 2, 4))),
        ("step", "", tf.constant(7, tf.int64)),
        ("note", "", tf.constant(["not", "numbers"])),
    ]
    shards = [dtype_entries[:8], dtype_entries[8:], other_entries]
    save_sharded_checkpoint(OUTPUT_DIRECTORY / "sharded", shards)
    # The slice starts 64 and 8192 are the smallest that take 2 and 3 bytes in a slice key.
    matrix = make_random_tensor((70, 3))
    vector = tf.cast(tf.range(8200) % 7, tf.int8)
    first_shard = [("tall", "70 3 0,64:-", matrix[:64]), ("long", "8200 0,8192", vector[:8192])]
    second_shard = [
        ("tall", "70 3 64,6:0,1", matrix[64:, :1]),
        ("tall", "70 3 64,6:1,2", matrix[64:, 1:]),
        ("long", "8200 8192,8", vector[8192:]),
    ]
    save_sharded_checkpoint(OUTPUT_DIRECTORY / "sliced", [first_shard, second_shard])
    tensor_lists = [
        tf.raw_ops.TensorListFromTensor(
            tensor=make_random_tensor((2, 2, 3), dtype), element_shape=[2, 3]
        )
        for dtype in DTYPES
    ]
    variant_entries = [
        (f"list/{dtype}", "", tensor_list)
        for dtype, tensor_list in zip(DTYPES, tensor_lists, strict=True)
    ]
    save_checkpoint(OUTPUT_DIRECTORY / "variant", variant_entries)
    for name in ("sharded", "sliced", "variant"):
        save_expected_values(OUTPUT_DIRECTORY / name)
    print(f"Written with TensorFlow {tf.__version__} in {OUTPUT_DIRECTORY}")


if __name__ == "__main__":
    main()
