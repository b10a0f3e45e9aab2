"""Select a region of one level of a tensor, and read it block by block."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import closing
from dataclasses import dataclass
from functools import partial

from napari_biotensor.client.arrays.lazy_view import LazyView
from napari_biotensor.client.chunks.reader import LevelReader
from napari_biotensor.client.scheduling.requests import Priority
from napari_biotensor.client.tensor_info import TensorInfo
from napari_biotensor.client.transforms import get_transform
from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.core import grid
from napari_biotensor.core.grid import Box, Pixels, Shape
from napari_biotensor.core.pyramid import Level
from napari_biotensor.core.transform import Transform
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.system.cancellation import CancellationToken
from napari_biotensor.system.thread_pool import run_in_background

# Called as `progress(completed_bytes, total_bytes)`. It cancels by raising.
ProgressCallback = Callable[[int, int], None]

# Target size of a block: large enough to be read at full throughput.
_TARGET_BLOCK_BYTES = 32 * 2**20
_MAX_READ_AHEAD = 16


@dataclass(frozen=True)
class TensorRegion:
    """A box of one level of a tensor, with its lazy pixels and its transform."""

    info: TensorInfo
    view: LazyView
    # In pixels of the level.
    box: Box
    transform: Transform


def select_region(
    connection: Connection,
    info: TensorInfo,
    level: Level,
    region: Box | None,
    image: TensorInfo | None = None,
) -> TensorRegion:
    """Select `region` of `level`, without reading pixels. `image` is that of a label set.

    `region` is in full-resolution pixels, and is rounded outward to pixels of the level.
    """
    box, first_center = map_region_to_level(region, info.shape, level)
    view = LazyView(LevelReader(connection, info, level)).select_box(box)
    transform = get_transform(info, image).resample(first_center, level.spacing)
    return TensorRegion(info, view, box, transform)


def map_region_to_level(
    region: Sequence[slice] | None, full_shape: Shape, level: Level
) -> tuple[Box, list[float]]:
    """Return the box of `level` that covers `region`, and the centre of its first pixel.

    `region` and the centre are in full-resolution pixels.
    """
    spans = zip(_normalize_region(region, full_shape), level.spacing, level.shape, strict=True)
    box = tuple(
        slice(min(int(span.start // step), size - 1), min(math.ceil(span.stop / step), size))
        for span, step, size in spans
    )
    first_center = [
        origin + span.start * step
        for span, step, origin in zip(box, level.spacing, level.origin, strict=True)
    ]
    return box, first_center


def _normalize_region(region: Sequence[slice] | None, shape: Shape) -> Box:
    """Convert NumPy-style slices of the last axes to a box. Leading axes are selected in full."""
    spans = [slice(None)] * (len(shape) - len(region or ())) + list(region or ())
    if len(spans) != len(shape) or not all(
        isinstance(span, slice) and span.step in (None, 1) for span in spans
    ):
        raise InvalidRequestError(
            f"region must be at most {len(shape)} slices with step 1; got {region=}."
        )
    box = tuple(slice(*span.indices(size)[:2]) for span, size in zip(spans, shape, strict=True))
    if any(span.start >= span.stop for span in box):
        raise InvalidRequestError(f"{region=} selects no pixel of an image of shape {shape}.")
    return box


def iter_block_boxes(shape: Shape, chunk_shape: Shape, itemsize: int) -> Iterator[Box]:
    """Tile `shape` with chunk-aligned blocks that are large enough for full read throughput."""
    block_shape = list(grid.clip_chunk_shape(chunk_shape, shape))
    for axis in reversed(range(len(shape))):
        chunk_count = max(1, _TARGET_BLOCK_BYTES // (math.prod(block_shape) * itemsize))
        block_shape[axis] = min(block_shape[axis] * chunk_count, shape[axis])
    return (box for _, box in grid.iter_tiles(grid.make_full_box(shape), block_shape))


def iter_blocks(
    view: LazyView,
    progress: ProgressCallback | None = None,
    priority: Priority = Priority.READ,
    boxes: Iterable[Box] | None = None,
) -> Iterator[tuple[Box, Pixels]]:
    """Read `view` in `boxes`, by default in large blocks, and yield each box with its pixels."""
    completed_bytes = 0
    boxes = boxes or iter_block_boxes(view.shape, get_chunk_shape(view), view.dtype.itemsize)
    with closing(read_boxes(view, boxes, priority)) as blocks:
        for box, pixels in blocks:
            yield box, pixels
            completed_bytes += pixels.nbytes
            if progress:
                progress(completed_bytes, view.nbytes)


def read_boxes(
    view: LazyView, boxes: Iterable[Box], priority: Priority
) -> Generator[tuple[Box, Pixels]]:
    """Yield each box of `view` with its pixels. Later boxes are read while the caller works."""
    cancellation = CancellationToken()
    reads: deque[tuple[Box, int, Future[Pixels]]] = deque()
    try:
        for box in boxes:
            selection = view.select_box(box)
            read = run_in_background(partial(selection.read_pixels, priority, cancellation))
            reads.append((box, selection.nbytes, read))
            nbytes = sum(nbytes for _, nbytes, _ in reads)
            if len(reads) > 1 and (nbytes > _TARGET_BLOCK_BYTES or len(reads) > _MAX_READ_AHEAD):
                completed_box, _, read = reads.popleft()
                yield completed_box, read.result()
        for box, _, read in reads:
            yield box, read.result()
    finally:
        cancellation.cancel()


def get_chunk_shape(view: LazyView) -> Shape:
    """Return the shape of a full chunk of `view`, whose first chunk may be partial."""
    return tuple(max(lengths[:2]) for lengths in view.get_dask_chunks(view.reader.chunk_shape))
