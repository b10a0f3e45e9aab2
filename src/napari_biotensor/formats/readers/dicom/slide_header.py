"""The position of the frames of a whole-slide DICOM instance, which are tiles of one matrix."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from napari_biotensor.core.grid import Shape, ceil_div
from napari_biotensor.core.metadata.coercion import get_nested, parse_float
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.readers.dicom.attributes import get_functional_group, parse_floats


@dataclass(frozen=True, eq=False)
class SlideInstance:
    """One file of a slide: all or a part of one level, or an associated image."""

    # The third value of ImageType: "VOLUME" for a level, or else such as "LABEL".
    flavor: str
    pyramid_uid: str
    matrix_shape: Shape
    # For each frame: the index in `optical_paths`, the index in `depths`, the tile row and column.
    tiles: NDArray[np.intp] = field(repr=False)
    # The identifier and the description of each.
    optical_paths: tuple[tuple[str, str], ...]
    # In micrometers.
    depths: tuple[float, ...]
    # The position of the first pixel along the y and x axes of the matrix, in millimeters.
    origin: tuple[float, float]
    # Whether each of its planes has all tiles, in this file or in the others of its concatenation.
    is_full: bool


def parse_slide_instance(header: Any, frame_count: int) -> SlideInstance | None:
    """Return the layout of the tiles, or None if `header` is not that of a tiled image."""
    if not header.get("TotalPixelMatrixRows"):
        return None
    matrix_shape = (int(header.TotalPixelMatrixRows), int(header.TotalPixelMatrixColumns))
    paths = tuple(
        (str(item.get("OpticalPathIdentifier", "")), str(item.get("OpticalPathDescription") or ""))
        for item in header.get("OpticalPathSequence") or [{}]
    )
    corner = get_nested(header.get("TotalPixelMatrixOriginSequence"), 0) or {}
    x, y, z = (parse_float(corner.get(f"{a}OffsetInSlideCoordinateSystem")) or 0.0 for a in "XYZ")
    is_full = header.get("DimensionOrganizationType") == "TILED_FULL"
    if is_full or "PerFrameFunctionalGroupsSequence" not in header:
        tiles, depths = _list_full_tiles(header, matrix_shape, len(paths), frame_count)
        depths = depths + z
    else:
        tiles, depths = _list_sparse_tiles(header, [name for name, _ in paths], frame_count)
    cosines = parse_floats(header.get("ImageOrientationSlide"))
    row, column = np.reshape(cosines, (2, 3))[:, :2] if len(cosines) == 6 else np.eye(2)
    return SlideInstance(
        str(get_nested(header.get("ImageType"), 2) or "VOLUME"),
        str(header.get("PyramidUID", "")),
        matrix_shape,
        tiles,
        paths,
        tuple(depths.tolist()),
        (float(column @ (x, y)), float(row @ (x, y))),
        is_full,
    )


def _list_full_tiles(
    header: Any, matrix_shape: Shape, path_count: int, frame_count: int
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """The frames fill the columns, then the rows, the focal planes and the optical paths."""
    plane_count = int(header.get("TotalPixelMatrixFocalPlanes") or 1)
    grid_shape = (path_count, plane_count, *ceil_div(matrix_shape, (header.Rows, header.Columns)))
    first_frame = int(header.get("ConcatenationFrameOffsetNumber") or 0)
    indices = np.arange(first_frame, first_frame + frame_count)
    measures = get_functional_group(header, 0, "PixelMeasuresSequence")
    spacing_mm = parse_float(measures.get("SpacingBetweenSlices"))
    step = 1000 * spacing_mm if spacing_mm else np.nan if plane_count > 1 else 0.0
    depths = np.arange(plane_count, dtype=np.float64) * step
    return np.array(np.unravel_index(indices, grid_shape)).T, depths


def _list_sparse_tiles(
    header: Any, path_names: list[str], frame_count: int
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    rows = []
    for index in range(frame_count):
        position = get_functional_group(header, index, "PlanePositionSlideSequence")
        optical_path = get_functional_group(header, index, "OpticalPathIdentificationSequence")
        rows.append(
            (
                path_names.index(str(optical_path.get("OpticalPathIdentifier", path_names[0]))),
                parse_float(position.get("ZOffsetInSlideCoordinateSystem")) or 0.0,
                (position.RowPositionInTotalImagePixelMatrix - 1) / header.Rows,
                (position.ColumnPositionInTotalImagePixelMatrix - 1) / header.Columns,
            )
        )
    tiles = np.array(rows)
    depths, tiles[:, 1] = np.unique(tiles[:, 1], return_inverse=True)
    if (tiles % 1).any() or tiles.min() < 0:
        raise ReadError("This slide's tiles are not on a regular grid, which is not supported.")
    return tiles.astype(np.intp), depths
