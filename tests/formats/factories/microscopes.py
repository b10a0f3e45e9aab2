"""Write DeltaVision, Olympus, NDTiff and MetaMorph files, from descriptions of their layouts."""

import io
import json
import struct

import numpy as np
import tifffile

_SECTOR_BYTES = 4096
_END_OF_CHAIN, _NO_ENTRY = 0xFFFFFFFE, 0xFFFFFFFF


def write_deltavision(path, pixels, voxel_size, wavelengths=(0,)):
    """Write uint16 `pixels` with the axes t, z, c, y, x."""
    times, depth, channels, height, width = pixels.shape
    header = bytearray(1024)
    struct.pack_into("<4i", header, 0, width, height, times * depth * channels, 6)
    struct.pack_into("<3i3f", header, 28, 1, 1, 1, *voxel_size[::-1])
    header[96:98] = b"\xa0\xc0"
    struct.pack_into("<2h", header, 180, times, 1)
    struct.pack_into(f"<{1 + len(wavelengths)}h", header, 196, channels, *wavelengths)
    path.write_bytes(header + pixels.astype("<u2").tobytes())


def _encode_settings(sections):
    lines = [
        line
        for name, values in sections.items()
        for line in (f"[{name}]", *(f"{key}={value}" for key, value in values.items()))
    ]
    return b"\xff\xfe" + "\r\n".join([*lines, ""]).encode("utf-16-le")


def write_olympus(path, pixels, voxel_size, dyes=("",), missing_planes=()):
    """Write `pixels`, with the axes c, z, y, x, as OIB or OIF by the suffix of `path`."""
    depth_nm = [1000.0, 1000.0 + 1000 * voxel_size[0] * (pixels.shape[1] - 1)]
    sections = {
        "ProfileSaveInfo": {"Name": '"test"', "Version": '"2.0.0.0"'},
        "Axis 3 Parameters Common": {
            "AxisCode": '"Z"', "PixUnit": '"nm"', "MaxSize": pixels.shape[1],
            "StartPosition": depth_nm[0], "EndPosition": depth_nm[1],
        },
        "Reference Image Parameter": {
            "HeightConvertValue": voxel_size[1], "HeightUnit": '"um"',
            "WidthConvertValue": voxel_size[2], "WidthUnit": '"um"',
        },
        **{f"Channel {i + 1} Parameters": {"DyeName": f'"{dye}"'} for i, dye in enumerate(dyes)},
    }  # fmt: skip
    files = {}
    for channel, z in np.ndindex(pixels.shape[:2]):
        if (channel, z) not in missing_planes:
            tifffile.imwrite(stream := io.BytesIO(), pixels[channel, z], metadata=None)
            files[f"s_C{channel + 1:03}Z{z + 1:03}.tif"] = stream.getvalue()
    if path.suffix == ".oif":
        path.write_bytes(_encode_settings(sections))
        (directory := path.with_name(f"{path.name}.files")).mkdir()
        for name, content in files.items():
            (directory / name).write_bytes(content)
        return
    files = {"a.oif": _encode_settings(sections)} | {
        f"a.oif.files/{n}": c for n, c in files.items()
    }
    names = {f"Stream{index:05}": name for index, name in enumerate(files)}
    index = _encode_settings({"OibSaveInfo": {"MainFileName": "Stream00000", **names}})
    streams = {"OibInfo.txt": index} | dict(zip(names, files.values(), strict=True))
    path.write_bytes(_encode_compound_file(streams))


def _encode_compound_file(streams):
    """Return a version 4 compound file with a flat directory, and without a mini stream."""

    def encode_entry(name, entry_type, sibling, child, start, size):
        fields = (
            2 * len(name) + 2,
            entry_type,
            1,
            _NO_ENTRY,
            sibling,
            child,
            b"",
            0,
            0,
            0,
            start,
            size,
        )
        return struct.pack("<64sHBBIII16sIQQIQ", name.encode("utf-16-le"), *fields)

    def append_sectors(content):
        start, count = len(table), -(-len(content) // _SECTOR_BYTES)
        table.extend([*range(start + 1, start + count), _END_OF_CHAIN])
        sectors.append(content.ljust(count * _SECTOR_BYTES, b"\0"))
        return start

    table, sectors = [], []
    entries = encode_entry("Root Entry", 5, _NO_ENTRY, 1, _END_OF_CHAIN, 0)
    for number, (name, content) in enumerate(streams.items(), 1):
        sibling = number + 1 if number < len(streams) else _NO_ENTRY
        entries += encode_entry(name, 2, sibling, _NO_ENTRY, append_sectors(content), len(content))
    directory_start = append_sectors(entries)
    table_bytes = np.array(table, "<u4").tobytes()
    table_sectors = [len(table) + index for index in range(-(-len(table_bytes) // _SECTOR_BYTES))]
    header = bytes.fromhex("d0cf11e0a1b11ae1") + struct.pack(
        "<16s6H10I", b"", 0x3E, 4, 0xFFFE, 12, 6, 0, 0, 0, len(table_sectors), directory_start,
        0, 0, _END_OF_CHAIN, 0, _END_OF_CHAIN, 0,
    )  # fmt: skip
    header += np.array(table_sectors, "<u4").tobytes()
    padded_table = table_bytes.ljust(len(table_sectors) * _SECTOR_BYTES, b"\xff")
    return header.ljust(_SECTOR_BYTES, b"\xff") + b"".join(sectors) + padded_table


def write_ndtiff(path, planes, plane_metadata=None, **summary):
    """Write `planes`, a list of (axes, uint16 pixels), and the index in the directory of `path`."""
    text = json.dumps(summary).encode()
    text = text.ljust(len(text) + len(text) % 2)
    content = b"II*\0" + struct.pack("<6I", 28 + len(text), 483729, 3, 2, 2355492, len(text)) + text
    parts, index, offset = [content], b"", len(content)
    for number, (axes, pixels) in enumerate(planes, 1):
        height, width = pixels.shape
        start = offset + 2 + 10 * 12 + 4
        metadata = json.dumps(plane_metadata[number - 1] if plane_metadata else {"a": 1}).encode()
        size = len(metadata := metadata.ljust(len(metadata) + len(metadata) % 2))
        offset = start + pixels.nbytes + size
        tags = {256: width, 257: height, 258: 16, 259: 1, 262: 1, 273: start, 277: 1, 278: height}
        entries = [struct.pack("<HHII", code, 4, 1, value) for code, value in tags.items()]
        entries += [struct.pack("<HHII", 279, 4, 1, pixels.nbytes)]
        entries += [struct.pack("<HHII", 51123, 2, size, offset - size)]
        parts += [
            struct.pack("<H", 10),
            *entries,
            struct.pack("<I", offset * (number < len(planes))),
        ]
        parts += [pixels.astype("<u2").tobytes(), metadata]
        for field in (json.dumps(axes).encode(), path.name.encode()):
            index += struct.pack("<I", len(field)) + field
        index += struct.pack("<8I", start, width, height, 1, 0, offset - size, size, 0)
    path.write_bytes(b"".join(parts))
    path.with_name("NDTiff.index").write_bytes(index)


def write_stk(path, volume, pixel_size, z_step):
    """Write a MetaMorph stack: one page, whose private tags describe the planes that follow it."""
    count, height, width = volume.shape
    start = 8 + volume.nbytes
    values = struct.pack("<2I", round(pixel_size * 1000), 1000) + struct.pack("<I4s", 3, b"um")
    settings = struct.pack("<8I", 3, 1, 4, start, 5, start, 6, start + 8)
    planes = struct.pack("<6I", round(z_step * 1000), 1000, 2459486, 0, 2459486, 0) * count
    tags = [
        (256, 4, 1, width), (257, 4, 1, height), (258, 3, 1, 16), (259, 3, 1, 1), (262, 3, 1, 1),
        (273, 4, 1, 8), (278, 4, 1, height), (279, 4, 1, volume[0].nbytes),
        (33628, 4, 4, start + len(values)), (33629, 5, count, start + len(values + settings)),
    ]  # fmt: skip
    data = volume.astype("<u2").tobytes() + values + settings + planes
    directory = b"".join(struct.pack("<HHII", *tag) for tag in tags)
    header = b"II*\0" + struct.pack("<I", 8 + len(data))
    path.write_bytes(header + data + struct.pack("<H", len(tags)) + directory + bytes(4))
