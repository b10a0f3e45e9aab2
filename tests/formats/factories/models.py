"""Write ONNX models, and TensorFlow bundles that TensorFlow itself would not produce."""

import struct

import google_crc32c
import onnx
from onnx import helper

from napari_biotensor.formats.readers.tensorflow import bundle_pb2
from napari_biotensor.formats.readers.tensorflow.index import mask_checksum

# TensorFlow's DataType values by dtype code.
_DATA_TYPES = {"f4": 1, "i4": 3, "u2": 17, "c8": 8}


def write_onnx(path, initializers, nodes=(), **options):
    model = helper.make_model(helper.make_graph(list(nodes), "graph", [], [], list(initializers)))
    onnx.save(model, path, **options)
    return path


def encode_varint(value):
    if value < 128:
        return bytes([value])
    return bytes([value & 127 | 128]) + encode_varint(value >> 7)


def encode_block(entries):
    """Return a LevelDB block of key-value `entries`, without prefix compression."""
    body = b"".join(
        b"\0" + encode_varint(len(key)) + encode_varint(len(value)) + key + value
        for key, value in entries
    )
    return body + struct.pack("<II", 0, 1)


def encode_table(blocks, compression=0):
    """Return an index file with valid checksums for `blocks`, even if those are corrupt."""
    content = b""

    def append_block(data, compression_type):
        nonlocal content
        handle = encode_varint(len(content)) + encode_varint(len(data))
        data += bytes([compression_type])
        content += data + struct.pack("<I", mask_checksum(google_crc32c.value(data)))
        return handle

    handles = [(b"~%d" % i, append_block(data, compression)) for i, data in enumerate(blocks)]
    footer = append_block(encode_block([]), 0) + append_block(encode_block(handles), 0)
    return content + footer.ljust(40, b"\0") + struct.pack("<Q", 0xDB4775248B80FB57)


def write_bundle(path, arrays, dims=None, **header):
    """Write `arrays` by name. `dims` overrides an array's shape with `(size, axis_name)` pairs."""
    entries = [(b"", bundle_pb2.Header(num_shards=1, **header).SerializeToString())]
    shard = b""
    for name, array in sorted(arrays.items()):
        content = array.tobytes()
        array_dims = (dims or {}).get(name) or [(size, "") for size in array.shape]
        entry = bundle_pb2.Entry(
            dtype=_DATA_TYPES[array.dtype.str[1:]],
            shape={"dim": [{"size": size, "name": label} for size, label in array_dims]},
            offset=len(shard),
            size=len(content),
            crc32c=mask_checksum(google_crc32c.value(content)),
        )
        entries.append((name.encode(), entry.SerializeToString()))
        shard += content
    path.with_suffix(".data-00000-of-00001").write_bytes(shard)
    path.write_bytes(encode_table([encode_block(entries)]))
    return path
