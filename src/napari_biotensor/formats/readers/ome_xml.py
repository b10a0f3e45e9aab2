"""Convert OME-XML to the protocol's JSON: snake-case keys, and lists for repeatable elements."""

import re
from contextlib import suppress
from typing import Any
from xml.etree import ElementTree

from napari_biotensor.core.metadata.coercion import parse_float
from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.core.metadata.transform_parsing import PLANE_STEPS_KEY, XML_KEYS_BY_ROLE
from napari_biotensor.formats.metadata import find_uniform_step

_SHAPE_TAGS = ("Point", "Label", "Line", "Polyline", "Polygon", "Rectangle", "Ellipse")
# The JSON key of each repeatable element.
_LIST_KEYS = {
    "Image": "images",
    "Channel": "channels",
    "Instrument": "instruments",
    "Objective": "objectives",
    "Detector": "detectors",
    "Experimenter": "experimenters",
    "Plate": "plates",
    "Well": "wells",
    "WellSample": "well_samples",
    "ROI": "rois",
    "ROIRef": "roi_refs",
    **{tag: f"{tag.lower()}s" for tag in _SHAPE_TAGS},
}
# Pixel data locations and raw vendor metadata can take megabytes, and a viewer needs neither.
_SKIPPED_TAGS = ("TiffData", "BinData", "Plane", "StructuredAnnotations")
# These attributes remain strings even if their values are numeric.
_TEXT_ATTRIBUTES = ("ID", "Name", "SerialNumber", "Model", "Text")
_OME_START_PATTERN = re.compile(r"<(\w+:)?OME[\s>]")
_OME_ELEMENT_PATTERN = re.compile(r".*</(\w+:)?OME\s*>", re.DOTALL)
_BARE_AMPERSAND_PATTERN = re.compile(r"&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[\da-fA-F]+);)")
_CONTROL_CHARACTER_PATTERN = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f]|&#(?:[0-8]|x0?[0-8]);")
_ATTRIBUTE_PATTERN = re.compile(r'="[^"]*"')


def parse_document(xml: str | bytes) -> Metadata:
    """Parse an OME-XML document into JSON-compatible values."""
    document: Metadata = _convert_element(ElementTree.fromstring(xml))
    return document


def repair_syntax(xml: str) -> str | None:
    """Return the OME element in `xml` as well-formed XML, or None if that is not possible.

    Writers forget to escape names, and append padding or comments of their own.
    """
    start = _OME_START_PATTERN.search(xml)
    match = _OME_ELEMENT_PATTERN.match(xml, start.start()) if start else None
    if match is None:
        return None
    text = _BARE_AMPERSAND_PATTERN.sub("&amp;", _CONTROL_CHARACTER_PATTERN.sub("", match[0]))
    escaped = _ATTRIBUTE_PATTERN.sub(lambda value: value[0].replace("<", "&lt;"), text)
    for candidate in (match[0], text, escaped):
        with suppress(ElementTree.ParseError):
            ElementTree.fromstring(candidate)
            return candidate
    return None


def list_external_files(xml: str | bytes) -> list[str]:
    """Return the names of the files that contain planes, except for the file containing `xml`."""
    root = ElementTree.fromstring(xml)
    document_uuid = root.get("UUID", "")
    references = root.iterfind(".//{*}UUID[@FileName]")
    names = (uuid.attrib["FileName"] for uuid in references if uuid.text != document_uuid)
    return list(dict.fromkeys(names))


def decode_document(xml: bytes) -> str:
    """Decode `xml` with the character encoding that it declares."""
    return ElementTree.tostring(ElementTree.fromstring(xml), encoding="unicode")


def _convert_element(element: ElementTree.Element) -> Any:
    if not element.attrib and not len(element):
        return (element.text or "").strip()
    converted: Metadata = {
        _to_snake_case(name): value if name in _TEXT_ATTRIBUTES else _parse_value(value)
        for name, value in element.attrib.items()
        if not name.startswith("{")
    }
    for child in element:
        tag = child.tag.rpartition("}")[2]
        if tag in _SKIPPED_TAGS:
            continue
        if tag in _LIST_KEYS:
            converted.setdefault(_LIST_KEYS[tag], []).append(_convert_element(child))
        else:
            converted.setdefault(_to_snake_case(tag), _convert_element(child))
    if element.tag.rpartition("}")[2] == "Pixels":
        converted |= _summarize_planes(element.findall("{*}Plane"))
    return converted


def _summarize_planes(planes: list[ElementTree.Element]) -> Metadata:
    """Return the first plane, which gives the position of the image, and the steps from it."""
    planes_by_index = {
        tuple(parse_float(plane.get(f"The{code}")) or 0 for code in "TZC"): plane
        for plane in planes
    }
    if not planes_by_index:
        return {}
    first_index = min(planes_by_index)
    first_plane, steps = _convert_element(planes_by_index[first_index]), {}
    for axis, (role, attribute) in enumerate([("t", "DeltaT"), ("z", "PositionZ")]):
        positions = []
        index = list(first_index)
        while (plane := planes_by_index.get(tuple(index))) is not None:
            if (position := parse_float(plane.get(attribute))) is None:
                break
            positions.append(position)
            index[axis] += 1
        if step := find_uniform_step(positions):
            steps[role] = step
        # An acquisition that starts with a later plane has no position for the first.
        key = XML_KEYS_BY_ROLE[role][1]
        if first_index[axis] and positions:
            first_plane[key] = positions[0] - first_index[axis] * step if step else None
    return {"planes": [first_plane]} | ({PLANE_STEPS_KEY: steps} if steps else {})


def _parse_value(text: str) -> Any:
    """Return `text` as an int, float or bool if possible, and otherwise unchanged."""
    if re.fullmatch(r"-?\d{1,18}", text):
        return int(text)
    value = None if "," in text else parse_float(text)  # A comma can also separate values.
    return {"true": True, "false": False}.get(text, text) if value is None else value


def _to_snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
