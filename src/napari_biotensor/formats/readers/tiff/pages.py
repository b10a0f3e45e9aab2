"""Read a box from a TIFF series, decoding only the segments (strips or tiles) that it overlaps."""

import math
import operator
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from itertools import groupby, product
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from tifffile import TiffFrame, TiffPage, TiffPageSeries

from napari_biotensor.core import grid
from napari_biotensor.core.grid import Box, Index, Pixels, Shape
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.io import blocks as block_io
from napari_biotensor.formats.io import raw
from napari_biotensor.formats.io.frame_cache import decode_frame
from napari_biotensor.formats.level_composition import make_absent_error, mark_absent_frames
from napari_biotensor.formats.model import StoredBlocks, StoredLevel
from napari_biotensor.formats.readers.tiff import ifd, ndpi
from napari_biotensor.formats.readers.tiff.encoding import find_block_encoding
from napari_biotensor.protocol.chunks.encoded import MAX_BLOCK_BYTES

# The axes of `TiffPage.shaped`: planar samples, depth, y, x, interleaved samples.
_PAGE_AXIS_CODES = "SZYXS"


class _PageLocation(NamedTuple):
    """The file of a page, and the byte offsets and sizes of its segments."""

    path: str
    offsets: Sequence[int]
    sizes: Sequence[int]
    keyframe: TiffPage
    # The offset of its IFD, if that may differ from the keyframe's; otherwise 0.
    ifd_offset: int = 0


class TiffPageReader:
    """A reader for one level of a series. It stores byte offsets, and keeps no file open."""

    def __init__(self, series: TiffPageSeries, main_path: str) -> None:
        keyframe = series.keyframe
        if keyframe.dtype is None:
            raise ReadError(f"{os.path.basename(main_path)} has an unsupported sample format.")
        self.dtype: np.dtype[Any] = keyframe.dtype
        self._page_shape: Shape = keyframe.shaped
        self._stack_shape, self.axis_codes = _get_stack_layout(series, series.kind == "shaped")
        # Version 1 took the rows and columns of a page for y and x, whatever their names.
        _, self.former_axis_codes = _get_stack_layout(series, renames_plane=False)
        self._pages = _locate_pages(series, math.prod(self._stack_shape))
        self._main_path = main_path
        # The path and the offset of each IFD that has been found to match its keyframe.
        self._checked_ifds: set[tuple[str, int]] = set()
        self._strides = raw.get_c_strides(self._page_shape, self.dtype.itemsize)
        keyframes = {id(page.keyframe): page.keyframe for page in self._pages if page}
        # Each file of a series has its own keyframe, and so its own compression and segments.
        self._decoders = {
            key: _make_decoder(page) for key, page in keyframes.items() if not page.is_final
        }
        if keyframe.is_final:
            page_block_shape = raw.get_block_shape(self._page_shape, self._strides)
        else:
            page_block_shape = _get_segment_shape(keyframe)
        self.shape = (*self._stack_shape, *self._page_shape)
        block_shape = (1,) * len(self._stack_shape) + page_block_shape
        self.level = StoredLevel(
            self.shape,
            grid.clip_chunk_shape(block_shape, self.shape),
            self._read_box,
            self._list_files,
        )
        is_absent = [page is None for page in self._pages[: math.prod(self._stack_shape)]]
        self.fills_absent_planes = series.kind == "ndtiff" and _lacks_only_tiles(series, is_absent)
        self.level = mark_absent_frames(self.level, is_absent, self._stack_shape)
        if blocks := self._find_blocks([keyframe, *keyframes.values()]):
            self.level = replace(self.level, blocks=blocks)
            if keyframe.jpegheader:
                self.level = replace(
                    self.level,
                    block_shape=grid.clip_chunk_shape(blocks.shape, self.shape),
                    read_box=partial(block_io.read_box, blocks, self.shape, self.dtype),
                )
        self.external_paths = tuple({page.path for page in self._pages if page} - {main_path})

    def _find_blocks(self, keyframes: Sequence[TiffPage]) -> StoredBlocks | None:
        """Return the level's blocks, if all pages have the same encoding that a client decodes."""
        page = keyframes[0]
        if len({(other.shaped, _get_segment_shape(other)) for other in keyframes}) > 1:
            return None
        block_shape = ndpi.choose_block_shape(page) if page.jpegheader else _get_segment_shape(page)
        if not block_shape or math.prod(block_shape) * self.dtype.itemsize > MAX_BLOCK_BYTES:
            return None
        row_length = math.prod(block_shape[-2:])
        encoding, *others = (find_block_encoding(keyframe, row_length) for keyframe in keyframes)
        if encoding is None or any(other != encoding for other in others):
            return None
        stack_block_shape = (1,) * len(self._stack_shape)
        read_blocks = partial(self._read_blocks, block_shape)
        return StoredBlocks(stack_block_shape + block_shape, encoding, read_blocks)

    def _read_blocks(self, block_shape: Shape, boxes: Sequence[Box]) -> list[bytes]:
        grid_shape = grid.ceil_div(self._page_shape, block_shape)

        def read_block(file: BinaryIO, page: _PageLocation, box: Box) -> bytes:
            self._check_layout(file, page)
            if page.keyframe.jpegheader:
                return ndpi.read_block(
                    file, page.keyframe, page.offsets, page.sizes, box, block_shape
                )
            grid_index = list(map(operator.floordiv, grid.get_box_start(box), block_shape))
            index = _to_flat_index(grid_index, grid_shape)
            return raw.read_at(file, page.offsets[index], page.sizes[index])

        located_boxes = [(page, box) for box in boxes for _, page in self._iter_pages(box)]
        blocks = []
        for path, group in groupby(located_boxes, lambda entry: entry[0].path):
            with open(path, "rb", buffering=0) as file:
                blocks += [read_block(file, page, box[-len(block_shape) :]) for page, box in group]
        return blocks

    def _list_files(self, box: Box) -> list[str]:
        """Return the files that `box` is read from, excluding the main file."""
        if not self.external_paths:
            return []
        return sorted({page.path for _, page in self._iter_pages(box)} - {self._main_path})

    def _read_box(self, box: Box) -> Pixels:
        """Return the pixels in `box`. Raise `ReadError` if it includes a missing page."""
        allocate = np.zeros if self.fills_absent_planes else np.empty
        pixels = allocate(grid.get_box_shape(box), self.dtype)
        for output_index, page in self._iter_pages(box):
            is_segmented = id(page.keyframe) in self._decoders
            read_page = self._read_segments if is_segmented else self._read_raw_page
            with open(page.path, "rb") as file:
                self._check_layout(file, page)
                read_page(file, page, box[len(output_index) :], pixels[output_index])
        return pixels

    def _check_layout(self, file: BinaryIO, page: _PageLocation) -> None:
        """Raise `ReadError` unless `page` matches the level and is stored like its keyframe."""
        keyframe = page.keyframe
        if (keyframe.shaped, keyframe.dtype) != (self._page_shape, self.dtype):
            raise ReadError(
                f"{os.path.basename(page.path)} has pages of shape {keyframe.shape} and "
                f"dtype {keyframe.dtype}, unlike the first file of its image."
            )
        if page.ifd_offset and (page.path, page.ifd_offset) not in self._checked_ifds:
            read_tags = partial(ifd.read_layout_tags, file, keyframe.parent.tiff)
            if read_tags(page.ifd_offset) != read_tags(keyframe.offset):
                raise ReadError(
                    f"This page of {os.path.basename(page.path)} has a size, dtype or compression "
                    "unlike the first page of its stack, which is not supported."
                )
            self._checked_ifds.add((page.path, page.ifd_offset))

    def _iter_pages(self, box: Box) -> Iterator[tuple[Index, _PageLocation]]:
        """Yield the pages in `box`, each with its stack index relative to `box`."""
        stack_box = box[: len(self._stack_shape)]
        for index in product(*(range(span.start, span.stop) for span in stack_box)):
            page = self._pages[_to_flat_index(index, self._stack_shape)]
            if page is not None:
                yield tuple(i - span.start for i, span in zip(index, stack_box, strict=True)), page
            elif not self.fills_absent_planes:
                raise make_absent_error(
                    self._main_path, "was never written, or its file is missing"
                )

    def _read_raw_page(self, file: BinaryIO, page: _PageLocation, box: Box, out: Pixels) -> None:
        stored_dtype = self.dtype.newbyteorder(page.keyframe.parent.byteorder)
        fetch_bytes = partial(raw.read_at, file)
        out[...] = raw.read_box(fetch_bytes, page.offsets[0], stored_dtype, self._strides, box)

    def _read_segments(self, file: BinaryIO, page: _PageLocation, box: Box, out: Pixels) -> None:
        segment_shape = _get_segment_shape(page.keyframe)
        grid_shape = grid.ceil_div(self._page_shape, segment_shape)
        nbytes = math.prod(segment_shape) * self.dtype.itemsize
        for grid_index, intersection in grid.iter_tiles(box, segment_shape):
            index = _to_flat_index(grid_index, grid_shape)
            target_box = grid.to_relative_box(intersection, grid.get_box_start(box))
            if not page.sizes[index]:  # Sparse files omit empty tiles.
                out[target_box] = page.keyframe.nodata
                continue
            decode = partial(self._decode_segment, file, page, index)
            segment = decode_frame(page.path, page.offsets[index], nbytes, decode)
            corner = [i * size for i, size in zip(grid_index, segment_shape, strict=True)]
            out[target_box] = segment[grid.to_relative_box(intersection, corner)[1:]]

    def _decode_segment(self, file: BinaryIO, page: _PageLocation, index: int) -> Pixels:
        data = raw.read_at(file, page.offsets[index], page.sizes[index])
        segment, _, _ = self._decoders[id(page.keyframe)](data, index)
        return np.asarray(segment)


def _make_decoder(keyframe: TiffPage) -> Callable[[bytes, int], Any]:
    """Create the segment decoder eagerly, since tifffile may need the open file to select it."""
    handle = keyframe.parent.filehandle
    with ExitStack() as stack:
        if handle.closed:
            handle.open()
            stack.callback(handle.close)
        tables, header = keyframe.jpegtables, keyframe.jpegheader
        return partial(keyframe.decode, jpegtables=tables, jpegheader=header)


def _to_flat_index(index: Sequence[int], shape: Sequence[int]) -> int:
    flat_index = 0
    for i, size in zip(index, shape, strict=True):
        flat_index = flat_index * size + i
    return flat_index


def _get_segment_shape(page: TiffPage) -> Shape:
    sample_count = page.shaped[-1]
    if page.is_tiled:
        return 1, page.tiledepth, page.tilelength, page.tilewidth, sample_count
    return 1, 1, min(page.rowsperstrip, page.imagelength), page.imagewidth, sample_count


def _lacks_only_tiles(series: TiffPageSeries, is_page_absent: list[bool]) -> bool:
    """Return whether the same cells of a grid of rows and columns are absent from every plane."""
    if is_page_absent != [page is None for page in series]:  # Some are truncated.
        return False
    stack_ndim = series.ndim - series.keyframe.ndim
    is_absent = np.reshape(is_page_absent, series.shape[:stack_ndim])
    other_axes = tuple(axis for axis in range(stack_ndim) if series.axes[axis] not in "JK")
    return bool(np.array_equal(is_absent.any(other_axes), is_absent.all(other_axes)))


def _get_stack_layout(series: TiffPageSeries, renames_plane: bool) -> tuple[Shape, str]:
    """Return the shape of the stack of pages, and the tifffile codes of the stack and page axes."""
    page_shape = series.keyframe.shaped
    # Singleton axes are ignored in both the series and the page.
    sizes = [size for size in series.shape if size > 1]
    codes = [code for size, code in zip(series.shape, series.axes, strict=True) if size > 1]
    page_axes = [axis for axis, size in enumerate(page_shape) if size > 1]
    stack_ndim = len(sizes) - len(page_axes)
    if stack_ndim < 0 or sizes[stack_ndim:] != [page_shape[axis] for axis in page_axes]:
        return (series.size // series.keyframe.size,), "I" + _PAGE_AXIS_CODES
    page_codes = list(_PAGE_AXIS_CODES)
    for axis, code in zip(page_axes, codes[stack_ndim:], strict=True):
        if code != "Q" and (renames_plane or not {page_codes[axis], code} & {"Y", "X"}):
            page_codes[axis] = code
    if renames_plane:  # A page axis of length 1 must not repeat a name that the series uses.
        page_codes = [
            "Q" if size == 1 and code in codes else code
            for size, code in zip(page_shape, page_codes, strict=True)
        ]
    return tuple(sizes[:stack_ndim]), "".join(codes[:stack_ndim] + page_codes)


def _has_unread_tags(page: TiffPage | TiffFrame) -> bool:
    """Return whether `page` has a standard IFD, and takes its tags from another in its file."""
    keyframe = page.keyframe
    is_inherited = page.is_frame and keyframe is not None and keyframe.parent is page.parent
    # LSM stores two values of BitsPerSample at an offset, although they fit into the entry.
    is_standard = not (page.parent.tiff.is_ndpi or page.parent.is_lsm)
    return is_inherited and is_standard and not page.is_virtual


def _locate_pages(series: TiffPageSeries, page_count: int) -> list[_PageLocation | None]:
    """Return the page locations, with None for missing pages. Raise if too little remains."""
    keyframe = series.keyframe
    pages: list[_PageLocation | None] = []
    if keyframe.is_final and series.dataoffset is not None:
        # Contiguous data. This includes ImageJ files over 4 GB, which have only one IFD.
        path, size = keyframe.parent.filehandle.path, keyframe.nbytes
        offsets = range(series.dataoffset, series.dataoffset + page_count * size, size)
        pages = [_PageLocation(path, (offset,), (size,), keyframe) for offset in offsets]
    else:
        for page in series:
            location = None
            if page is not None and (keyframe.is_tiled or any(page.databytecounts)):
                location = _PageLocation(
                    page.parent.filehandle.path,
                    page.dataoffsets,
                    page.databytecounts,
                    page.keyframe or keyframe,
                    page.offset if _has_unread_tags(page) else 0,
                )
            pages.append(location)
    pages += [None] * (page_count - len(pages))
    get_file_size = cache(os.path.getsize)
    truncated_paths = {
        index: page.path
        for index, page in enumerate(pages)
        if page and max(map(operator.add, page.offsets, page.sizes)) > get_file_size(page.path)
    }
    # These formats are written during an acquisition, which may have stopped within a plane.
    is_acquisition = series.kind in ("ome", "mmstack", "ndtiff")
    pages = [None if index in truncated_paths else page for index, page in enumerate(pages)]
    if truncated_paths and not (is_acquisition and any(pages)):
        raise raw.make_truncation_error(next(iter(truncated_paths.values())))
    return pages
