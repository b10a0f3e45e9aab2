"""Read Leica LIF and LOF files as one tensor per series, directly from the series' memory block."""

import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from liffile import LifFile, LifFileType

from napari_biotensor.core.metadata.coercion import parse_float
from napari_biotensor.core.metadata.ome_parsing import Channel, Metadata, parse_color
from napari_biotensor.core.transform import AxisCalibration
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.io import raw
from napari_biotensor.formats.level_composition import stack_levels
from napari_biotensor.formats.metadata import (
    build_image_metadata,
    center_calibration,
    make_calibration,
    make_positioned_calibration,
    make_window,
)
from napari_biotensor.formats.model import (
    NOT_SERVED,
    Dataset,
    PathCheck,
    Tensor,
    TileGrid,
    mark_changed,
    squeeze_axes,
)

logging.getLogger("liffile").setLevel(logging.CRITICAL)

# Keyed by the `DimID` attribute.
_AXIS_LABELS = {
    "1": "x", "2": "y", "3": "z", "4": "t", "5": "emission", "6": "rotation",
    "7": "xt_slice", "8": "t_slice", "9": "excitation", "10": "tile", "11": "loop",
}  # fmt: skip
_RGB_CHANNEL_TAGS = ["1", "2", "3"]
# These lookup tables are at full intensity, unlike the CSS colors with the same names.
_LUT_COLOR_NAMES = {"green": "lime", "gray": "white", "grey": "white"}
_DESCRIPTION_XPATH = "Data/Image/ImageDescription"


def read_dataset(path: str, check_paths: PathCheck) -> Dataset:
    """Read the XML header and the memory block offsets of the LIF file at `path`."""
    with LifFile(path) as lif:
        if lif.type not in (LifFileType.LIF, LifFileType.LOF):
            raise ReadError(f"{os.path.basename(path)} is a Leica file, but not a LIF or LOF file.")
        root = lif.xml_element
        blocks = {name: (block.offset, block.size) for name, block in lif.memory_blocks.items()}
    tensors = []
    skip_reasons = {}
    # Traverse the XML, since liffile's image list omits series with duplicate names.
    for name, element in _iter_elements(root.find("Element"), ""):
        memory = element.find("Memory")
        if memory is None and lif.type == LifFileType.LOF:  # It has a single memory block.
            memory = Element("Memory", MemoryBlockID=next(iter(blocks)))
        if element.find("Data/SingleMoleculeDetection[@IsImage='true']") is not None:
            skip_reasons[name] = "FLIM photon data is not supported."
        elif element.find(_DESCRIPTION_XPATH) is None or memory is None:
            continue
        elif memory.get("Size") == "0":
            skip_reasons[name] = "The series has no pixel data."
        elif memory.get("MemoryBlockID") not in blocks:
            raise raw.make_truncation_error(path)
        else:
            offset, size = blocks[memory.attrib["MemoryBlockID"]]
            raw.check_file_size(path, offset + size)
            try:
                tensors.append(_build_tensor(path, name, element, offset, size))
            except ReadError as error:
                skip_reasons[name] = str(error)
    return Dataset(path, "lif", tuple(tensors), {NOT_SERVED: skip_reasons} if skip_reasons else {})


def _iter_elements(element: Element | None, name: str) -> Iterator[tuple[str, Element]]:
    """Yield `element` and its descendants, each with its slash-separated name."""
    if element is not None:
        yield name, element
        for child in element.iterfind("Children/Element"):
            yield from _iter_elements(child, f"{name}/{child.get('Name', '')}".strip("/"))


def _build_tensor(path: str, name: str, element: Element, offset: int, size: int) -> Tensor:
    """Return the tensor of a series whose memory block has `size` bytes at `offset`."""
    descriptions = element.iterfind(f"{_DESCRIPTION_XPATH}/Dimensions/DimensionDescription")
    dimensions = [description.attrib for description in descriptions]
    dimensions.sort(key=lambda dim: -int(dim["BytesInc"]))
    labels = tuple(_AXIS_LABELS.get(dim["DimID"], f"dim{dim['DimID']}") for dim in dimensions)
    shape = tuple(int(dim["NumberOfElements"]) for dim in dimensions)
    strides = [int(dim["BytesInc"]) for dim in dimensions]
    channel_elements = element.findall(f"{_DESCRIPTION_XPATH}/Channels/ChannelDescription")
    channel_tags = sorted(channel.get("ChannelTag", "") for channel in channel_elements)
    is_rgb = channel_tags == _RGB_CHANNEL_TAGS
    if is_rgb:
        channel_elements.sort(key=lambda channel: channel.attrib["ChannelTag"])
    last_offset = sum((count - 1) * stride for count, stride in zip(shape, strides, strict=True))
    channel_levels = []
    for channel in channel_elements:
        start = int(channel.attrib["BytesInc"])
        channel_dtype = _get_dtype(channel)
        min_size = start + last_offset + channel_dtype.itemsize
        if min_size > size:
            raise ReadError(
                f"The series has {size} bytes of pixel data; expected at least {min_size}."
            )
        channel_levels.append(raw.make_level(path, offset + start, channel_dtype, shape, strides))
    dtype = np.result_type(*map(_get_dtype, channel_elements))
    level = stack_levels(channel_levels, dtype)
    tensor = squeeze_axes(Tensor(name, ("s" if is_rgb else "c", *labels), dtype, (level,), (path,)))
    dimensions_by_label = dict(zip(labels, dimensions, strict=True))
    calibration = _parse_calibration(element, dimensions_by_label)
    if any(axis.offset or axis.scale < 0 for axis in calibration.values()):
        tensor = mark_changed(tensor, has_new_origin=True)
    channels = () if is_rgb else _parse_channels(element, channel_elements)
    metadata = build_image_metadata(tensor.dim_labels, calibration, channels)
    metadata["lif"] = _build_format_metadata(element, dimensions_by_label)
    return replace(tensor, metadata=metadata, tiles=_build_tile_grid(tensor, element, calibration))


def _build_tile_grid(
    tensor: Tensor, element: Element, calibration: dict[str, AxisCalibration]
) -> TileGrid | None:
    positions = _parse_stage_positions(element)
    size_by_label = dict(zip(tensor.dim_labels, tensor.shape, strict=True))
    is_calibrated = all(label in size_by_label and calibration[label].unit for label in "yx")
    if not is_calibrated or size_by_label.get("tile") != len(positions):
        return None
    y_offsets, x_offsets = (
        [
            center_calibration(axis, size_by_label[label], position[label] * 1e6).offset
            / axis.scale
            for position in positions
        ]
        for label, axis in (("y", calibration["y"]), ("x", calibration["x"]))
    )
    return TileGrid(("tile",), tuple(zip(y_offsets, x_offsets, strict=True)))


def _parse_calibration(
    element: Element, dimensions: dict[str, dict[str, str]]
) -> dict[str, AxisCalibration]:
    calibration = {
        label: make_calibration(_get_step(dimension), dimension.get("Unit", ""))
        for label, dimension in dimensions.items()
        if label in ("x", "y", "t")
    }
    if depth := dimensions.get("z"):
        unit, origin = depth.get("Unit", ""), depth.get("Origin")
        calibration["z"] = make_positioned_calibration(_get_step(depth), unit, origin)
    # The tiles of a tile scan have different positions, which one transform cannot hold.
    center = next(iter(_parse_stage_positions(element)), {})
    if int(dimensions.get("tile", {}).get("NumberOfElements", 1)) == 1 and any(center.values()):
        for label, position in center.items():
            if label in calibration:
                size = int(dimensions[label]["NumberOfElements"])
                calibration[label] = center_calibration(calibration[label], size, position * 1e6)
    return calibration


def _parse_stage_positions(element: Element) -> list[dict[str, float]]:
    """Return the center of each field of view in meters, along the image's x and y axes."""
    scan = element.find("Data/Image/Attachment[@Name='TileScanInfo'][Tile]")
    settings = element.find("Data/Image//*[@StagePosX]") if scan is None else scan
    if settings is None:
        return []
    sources, prefix = ([settings], "StagePos") if scan is None else (scan.findall("Tile"), "Pos")
    labels = "yx" if settings.get("SwapXY") == "1" else "xy"
    return [
        {
            label: (parse_float(source.get(prefix + axis)) or 0.0)
            * (-1 if settings.get(f"Flip{axis}") == "1" else 1)
            for label, axis in zip(labels, "XY", strict=True)
        }
        for source in sources
    ]


def _get_dtype(channel: Element) -> np.dtype[Any]:
    bit_depth = int(channel.attrib["Resolution"])
    itemsize = next((size for size in (1, 2, 4) if bit_depth <= 8 * size), 8)
    return np.dtype(f"<{'f' if channel.get('DataType') == '1' else 'u'}{itemsize}")


def _get_step(dimension: dict[str, str]) -> float:
    """Return the element spacing. `Length` is the distance from the first element to the last."""
    step_count = int(dimension["NumberOfElements"]) - 1
    return (parse_float(dimension.get("Length")) or 0.0) / step_count if step_count else 0.0


def _parse_channels(element: Element, channel_elements: list[Element]) -> list[Channel]:
    scalings = element.findall("Data/Image/Attachment/ChannelScalingInfo")
    channels = []
    for index, channel in enumerate(channel_elements):
        dye = channel.findtext("ChannelProperty[Key='DyeName']/Value", "")
        lut_name = channel.get("LUTName", "").lower()
        color = parse_color(_LUT_COLOR_NAMES.get(lut_name, lut_name))
        window = None
        if len(scalings) == len(channel_elements) and _get_dtype(channel).kind == "u":
            limits = scalings[index].get("BlackValue"), scalings[index].get("WhiteValue")
            window = make_window(*limits, scale=2 ** int(channel.attrib["Resolution"]) - 1)
        is_inverted = channel.get("IsLUTInverted") == "1"
        channels.append(Channel(dye.removeprefix("Leica/"), color, window, inverted=is_inverted))
    return channels


def _build_format_metadata(element: Element, dimensions: dict[str, dict[str, str]]) -> Metadata:
    tiles = element.iterfind("Data/Image/Attachment[@Name='TileScanInfo']/Tile")
    return {
        "axes": {
            label: {
                "origin": parse_float(dimension.get("Origin")),
                "step": _get_step(dimension),
                "unit": dimension.get("Unit", ""),
            }
            for label, dimension in dimensions.items()
        },
        "tiles": [{key: parse_float(value) for key, value in tile.items()} for tile in tiles],
    }
