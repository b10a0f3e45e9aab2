"""Reconcile a TIFF's OME-XML with its pages, and give each series the metadata of its image."""

import math
from collections.abc import Iterator
from dataclasses import replace
from xml.etree import ElementTree

from tifffile import PHOTOMETRIC, TiffPage, TiffPageSeries

from napari_biotensor.core.metadata.coercion import as_text, get_nested, parse_float
from napari_biotensor.core.metadata.ome_parsing import Metadata, parse_channels
from napari_biotensor.core.metadata.ome_serialization import build_ome_attributes
from napari_biotensor.core.metadata.transform_parsing import PLANE_STEPS_KEY, parse_transform
from napari_biotensor.errors import ReadError
from napari_biotensor.formats import ome_annotation
from napari_biotensor.formats.model import Tensor, mark_changed, rearrange_axes
from napari_biotensor.formats.readers.tiff.colors import apply_page_display

_OME_AXES = ("T", "C", "Z", "Y", "X")


def repair_layout(xml: str, first_page: TiffPage) -> str:
    """Return `xml` with the `TiffData` that it lacks, and with the size of a cropped page."""
    root = ElementTree.fromstring(xml)
    all_pixels = root.findall("{*}Image/{*}Pixels")
    if root.find(".//{*}TiffData") is None:
        page_index = 0
        for pixels in all_pixels:
            sizes = (int(parse_float(pixels.get(f"Size{code}")) or 1) for code in "TCZ")
            count = max(1, math.prod(sizes) // first_page.samplesperpixel)
            tag = pixels.tag.replace("Pixels", "TiffData")
            ElementTree.SubElement(pixels, tag, IFD=str(page_index), PlaneCount=str(count))
            page_index += count
    if len(all_pixels) == 1:
        _update_plane_size(all_pixels[0], first_page)
    return ElementTree.tostring(root, encoding="unicode")


def _update_plane_size(pixels: ElementTree.Element, page: TiffPage) -> None:
    height, width = (parse_float(pixels.get(f"Size{code}")) or 1.0 for code in "YX")
    if (height, width) == (page.imagelength, page.imagewidth):
        return
    pixels.attrib |= {"SizeY": str(page.imagelength), "SizeX": str(page.imagewidth)}
    for plane in pixels.findall("{*}Plane"):
        pixels.remove(plane)
    # With the same aspect ratio, the page may have been resized, and its pixel size is unknown.
    if abs(page.imagelength - height * page.imagewidth / width) < 1:
        for code in "YX":
            pixels.attrib.pop(f"PhysicalSize{code}", None)


def find_annotation(xml: str) -> str | None:
    """Return the text that `ome_annotation.build_annotation` stored in `xml`, if there is one."""
    if ome_annotation.NAMESPACE not in xml:
        return None
    xpath = f".//{{*}}MapAnnotation[@Namespace='{ome_annotation.NAMESPACE}']//{{*}}M"
    return ElementTree.fromstring(xml).findtext(xpath)


def match_ome_images(
    all_series: list[TiffPageSeries], images: list[Metadata]
) -> Iterator[Metadata]:
    """Yield the OME image of each series. tifffile preserves order but skips empty images."""
    if len(all_series) == len(images):
        yield from images
        return
    remaining_images = iter(images)
    names = [image.get("name") for image in images]
    for series in all_series:
        matches = (image for image in remaining_images if as_text(image.get("name")) == series.name)
        match = next(matches, None)
        if match is None or names.count(match.get("name")) > 1:
            raise ReadError(
                f"The OME-XML lists {len(images)} images, but {len(all_series)} are stored, "
                "and they cannot be matched by name."
            )
        yield match


def apply_ome_metadata(tensor: Tensor, image: Metadata, page: TiffPage) -> Tensor:
    """Return `tensor` with all five OME axes, and with the id and the metadata of `image`."""
    labels = tensor.dim_labels
    new_axes: list[int | str] = [
        labels.index(label) if label in labels else label for label in _OME_AXES
    ]
    new_axes += [axis for axis, label in enumerate(labels) if label not in _OME_AXES]
    tensor = rearrange_axes(tensor, new_axes)
    field, metadata = str(image.get("id", "Image")), {"images": [image]}
    transform = parse_transform(metadata, tensor.dim_labels, field)
    channels = parse_channels(metadata, field)
    if channels and (
        page.photometric == PHOTOMETRIC.MINISWHITE
        or (page.photometric == PHOTOMETRIC.PALETTE and len(channels) == 1)
    ):
        displays = [apply_page_display(channel, page) for channel in channels]
        metadata["omero"] = build_ome_attributes(transform, displays)["omero"]
    tensor = replace(tensor, field=field, metadata=metadata)
    has_new_depth = get_nested(image, "pixels", PLANE_STEPS_KEY, "z") and not get_nested(
        image, "pixels", "physical_size_z"
    )
    return mark_changed(tensor) if transform.direction or has_new_depth else tensor
