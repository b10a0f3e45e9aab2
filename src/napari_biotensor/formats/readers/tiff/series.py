"""Select the images and pyramid levels of a TIFF file, excluding its associated images.

Associated images are slide labels, macro images, overviews and thumbnails.
"""

import re

from tifffile import TiffFile, TiffPageSeries

# Values of `TiffPageSeries.kind` for files with one image. Other series are associated images.
_SINGLE_IMAGE_FORMATS = ("svs", "ndpi", "qpi", "lsm", "philips")
_ASSOCIATED_IMAGE_NAMES = ("label", "macro", "map", "thumbnail", "overview", "probability")
# The ImageDescription of associated images in Aperio, Philips, Ventana and Akoya files.
_ASSOCIATED_IMAGE_PATTERN = re.compile(
    r"\A(Aperio [^\n]*\n)?(label|macro|thumbnail)(\Z| \d| -|[ _]image)"
    r"|<ImageType>(Label|Overview|Thumbnail)<",
    re.IGNORECASE,
)
# Hamamatsu's magnification tag, whose value is negative for the macro image and the map.
_NDPI_SOURCE_LENS_TAG = 65421
_MACRO_SUBFILE_FLAG = 8


def list_image_series(tiff: TiffFile) -> list[list[TiffPageSeries]]:
    """Return the pyramid levels of each image, starting with the full resolution."""
    pyramids = []
    for series in tiff.series:
        if series.kind in ("ome", "mmstack", "imagej"):
            pyramids.append(list(series.levels))
            continue
        base, *candidates = series.levels
        candidates = [level for level in candidates if not _is_associated_image(level)]
        # tifffile treats any page of half the size as a level, even if it is a different image.
        if not _is_associated_image(base):
            pyramids.append([base, *filter(_is_pyramid_level, candidates)])
            candidates = [level for level in candidates if not _is_pyramid_level(level)]
        pyramids += [[level] for level in candidates]
    if tiff.series and tiff.series[0].kind in _SINGLE_IMAGE_FORMATS:
        return pyramids[:1]
    full_resolution = [levels for levels in pyramids if not levels[0].keyframe.is_reduced]
    return full_resolution or pyramids


def _is_associated_image(series: TiffPageSeries) -> bool:
    page = series.keyframe
    # The names of "shaped" and "lsm" series are user-defined, so they do not indicate the type.
    has_associated_name = (
        series.kind not in ("shaped", "lsm") and series.name.lower() in _ASSOCIATED_IMAGE_NAMES
    )
    return bool(
        has_associated_name
        or page.subfiletype & _MACRO_SUBFILE_FLAG
        or _ASSOCIATED_IMAGE_PATTERN.search(page.description)
        or (series.kind == "ndpi" and page.tags.valueof(_NDPI_SOURCE_LENS_TAG, 0) < 0)
    )


def _is_pyramid_level(series: TiffPageSeries) -> bool:
    page = series.keyframe
    return (
        page.is_reduced or page.is_subifd or page.is_tiled or series.kind in _SINGLE_IMAGE_FORMATS
    )
