"""Write CZI, ND2, LIF and Imaris files. Only CZI has a library that can write it."""

import struct
import zlib
from xml.etree.ElementTree import Element, SubElement, tostring

import h5py
import numpy as np
from pylibCZIrw import czi


def write_czi(path, tiles, compression=None, **metadata):
    """Write `tiles` of `(pixels, options)`, with the options `plane`, `location` and `scene`."""
    with czi.create_czi(str(path), compression_options=compression) as writer:
        for pixels, options in tiles:
            writer.write(pixels, **options)
        writer.write_metadata(**metadata)
    return path


def _encode_lite_variant(name, value):
    """Encode a named value in Nikon's binary CLxLiteVariant format."""
    encoded_name = f"{name}\0".encode("utf-16-le")
    if isinstance(value, dict | list):
        pairs = value.items() if isinstance(value, dict) else [("", item) for item in value]
        body = b"".join(_encode_lite_variant(*pair) for pair in pairs)
        type_code = 11
        data = struct.pack("<IQ", len(value), 14 + len(encoded_name) + len(body))
        data += body + bytes(8 * len(value))
    elif isinstance(value, str):
        type_code = 8
        data = f"{value}\0".encode("utf-16-le")
    else:
        type_code, value_format = {bool: (1, "?"), int: (3, "I"), float: (6, "d")}[type(value)]
        data = struct.pack(f"<{value_format}", value)
    return bytes([type_code, len(encoded_name) // 2]) + encoded_name + data


def _encode_nd2_chunk(name, data, name_size):
    header = struct.pack("<IIQ", 0x0ABECEDA, name_size, len(data))
    return header + name.ljust(name_size, b"\0") + data


def make_time_loop(count, requested_ms, measured_ms):
    periods = {"dPeriod": requested_ms, "dAvgPeriodDiff": measured_ms}
    return {"eType": 1, "uLoopPars": {"uiCount": count, "dStart": 0.0, "dDuration": 0.0, **periods}}


def make_position_loop(names):
    points = [{"dPosX": 100.0 * i, "dPosY": 5.0, "dPosName": name} for i, name in enumerate(names)]
    return {"eType": 2, "uLoopPars": {"uiCount": len(names), "Points": points}}


def make_z_loop(count, step):
    return {"eType": 4, "uLoopPars": {"uiCount": count, "dZStep": step}}


def write_nd2(
    path,
    frames,
    loops=(),
    channels=(("A", 0xFFFFFF),),
    pixel_size=0.0,
    *,
    is_compressed=False,
    missing_frames=(),
):
    """Write `frames` with the axes frame, y, x, component. A channel is `(name, 0xBBGGRR)`."""
    _, height, width, component_count = frames.shape
    row_bytes = -(-width * component_count * frames.itemsize // 4) * 4
    attributes = {
        "uiWidth": width, "uiWidthBytes": row_bytes, "uiHeight": height, "uiComp": component_count,
        "uiBpcInMemory": 8 * frames.itemsize, "uiBpcSignificant": 8 * frames.itemsize,
        "uiSequenceCount": len(frames), "eCompression": 0 if is_compressed else 2,
    }  # fmt: skip
    planes = {
        f"a{index}": {
            "sDescription": name,
            "uiColor": color,
            "pFluorescentProbe": {"m_sName": name},
            "uiCompCount": component_count // len(channels),
        }
        for index, (name, color) in enumerate(channels)
    }
    picture_metadata = {
        "bCalibrated": bool(pixel_size), "dCalibration": pixel_size, "dTimeAbsolute": 2459486.0,
        "dXPos": 0.0, "dYPos": 0.0, "dZPos": 0.0,
        "sPicturePlanes": {"uiCount": len(channels), "sPlaneNew": planes},
    }  # fmt: skip
    chunks = {
        b"ImageAttributesLV!": _encode_lite_variant("SLxImageAttributes", attributes),
        b"ImageMetadataSeqLV|0!": _encode_lite_variant("SLxPictureMetadata", picture_metadata),
    }
    experiment = None
    for loop in reversed(loops):
        experiment = {**loop, "ppNextLevelEx": [experiment]} if experiment else loop
    if experiment:
        chunks[b"ImageMetadataLV!"] = _encode_lite_variant("SLxExperiment", experiment)
    for index, frame in enumerate(frames):
        data = b"".join(row.tobytes().ljust(row_bytes, b"\0") for row in frame)
        if index not in missing_frames:
            payload = zlib.compress(data) if is_compressed else data
            chunks[b"ImageDataSeq|%d!" % index] = bytes(8) + payload
    chunk_map = b""
    with open(path, "wb") as file:
        version = b"Ver3.0".ljust(64, b"\0")
        file.write(_encode_nd2_chunk(b"ND2 FILE SIGNATURE CHUNK NAME01!", version, 32))
        for name, data in chunks.items():
            chunk_map += name + struct.pack("<QQ", file.tell(), len(data))
            file.write(_encode_nd2_chunk(name, data, 4072))
        chunk_map += b"ND2 CHUNK MAP SIGNATURE 0000001!" + struct.pack("<Q", file.tell())
        file.write(_encode_nd2_chunk(b"ND2 FILEMAP SIGNATURE NAME 0001!", chunk_map, 32))
    return path


_LIF_DIMENSION_IDS = {"x": 1, "y": 2, "z": 3, "t": 4, "e": 5, "m": 10}


def make_lif_series(name, pixels, axes, steps=None, channels=({},)):
    """Return the XML element and the bytes of a series, for `write_lif`.

    `axes` has one letter per axis of `pixels`, and `steps` is in meters or seconds.
    """

    def add_element(parent, tag, attributes):
        return SubElement(parent, tag, {key: str(value) for key, value in attributes.items()})

    element = Element("Element", Name=name)
    image = SubElement(SubElement(element, "Data"), "Image")
    description = SubElement(image, "ImageDescription")
    strides = dict(zip(axes, np.ascontiguousarray(pixels).strides, strict=True))
    channels_element = SubElement(description, "Channels")
    for index, overrides in enumerate(channels):
        attributes = {
            "DataType": int(pixels.dtype.kind == "f"), "ChannelTag": 0, "LUTName": "Gray",
            "Resolution": 8 * pixels.itemsize, "BytesInc": index * strides.get("c", 0),
            "NameOfMeasuredQuantity": "", "Min": 0, "Max": 1, "Unit": "", "IsLUTInverted": 0,
            "BitInc": 0, **overrides,
        }  # fmt: skip
        channel = add_element(channels_element, "ChannelDescription", attributes)
        if "dye" in overrides:
            dye = SubElement(channel, "ChannelProperty")
            SubElement(dye, "Key").text = "DyeName"
            SubElement(dye, "Value").text = overrides["dye"]
    dimensions_element = SubElement(description, "Dimensions")
    for axis, size in zip(axes, pixels.shape, strict=True):
        if axis != "c":
            attributes = {
                "DimID": _LIF_DIMENSION_IDS[axis], "NumberOfElements": size,
                "BytesInc": strides[axis], "Length": (steps or {}).get(axis, 0) * (size - 1),
                "Origin": 0, "BitInc": 0, "Unit": "s" if axis == "t" else "m",
            }  # fmt: skip
            add_element(dimensions_element, "DimensionDescription", attributes)
    return element, pixels.tobytes()


def write_lif(path, *all_series):
    """Write a LIF file that contains the results of `make_lif_series`."""
    root = Element("LMSDataContainerHeader", Version="2")
    children = SubElement(SubElement(root, "Element", Name="project"), "Children")
    blocks = b""
    for index, (element, data) in enumerate(all_series):
        name = f"MemBlock_{index}"
        SubElement(element, "Memory", Size=str(len(data)), MemoryBlockID=name)
        children.append(element)
        blocks += struct.pack("<IIBQBI", 0x70, 0, 0x2A, len(data), 0x2A, len(name))
        blocks += name.encode("utf-16-le") + data
    xml = tostring(root, encoding="unicode").encode("utf-16-le")
    path.write_bytes(struct.pack("<IIBI", 0x70, len(xml) + 5, 0x2A, len(xml) // 2) + xml + blocks)
    return path


def write_imaris(path, levels, voxel_size=None, chunks=(4, 16, 16), info=None):
    """Write `levels` with the axes t, c, z, y, x. `voxel_size` is in z, y, x order."""

    def set_attributes(group, attributes):
        for key, value in attributes.items():
            group.attrs[key] = np.frombuffer(str(value).encode(), "S1")

    with h5py.File(path, "w") as file:
        for index, level in enumerate(levels):
            shape = level.shape[2:]
            padding = [(0, -length % chunk) for length, chunk in zip(shape, chunks, strict=True)]
            sizes = {f"ImageSize{axis}": size for axis, size in zip("ZYX", shape, strict=True)}
            for time, channel in np.ndindex(level.shape[:2]):
                name = f"DataSet/ResolutionLevel {index}/TimePoint {time}/Channel {channel}"
                padded = np.pad(level[time, channel], padding, constant_values=99)
                file.create_dataset(f"{name}/Data", data=padded, chunks=chunks, compression=1)
                set_attributes(file[name], sizes)
        extents = {"Unit": "um"}
        for axis, step in enumerate((voxel_size or ())[::-1]):
            extents[f"ExtMin{axis}"] = 10
            extents[f"ExtMax{axis}"] = 10 + step * levels[0].shape[-1 - axis]
        for name, attributes in {"Image": extents, **(info or {})}.items():
            set_attributes(file.create_group(f"DataSetInfo/{name}"), attributes)
    return path
