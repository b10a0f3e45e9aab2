"""Read a box of a level from its compressed blocks, in the way that a client decodes them."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np

from napari_biotensor.core import grid
from napari_biotensor.core.dtypes import to_native_dtype
from napari_biotensor.core.grid import Box, Pixels, Shape
from napari_biotensor.formats.model import StoredBlocks
from napari_biotensor.protocol.chunks.encoded import EncodedChunk, join_blocks


def read_encoded_chunks(blocks: StoredBlocks, chunk_boxes: Sequence[Box]) -> list[EncodedChunk]:
    """Return the blocks that cover each of `chunk_boxes`, which start at block boundaries."""
    box_lists = [[box for _, box in grid.iter_tiles(box, blocks.shape)] for box in chunk_boxes]
    contents = iter(blocks.read_blocks([box for boxes in box_lists for box in boxes]))
    return [
        join_blocks(
            blocks.encoding, blocks.shape, list(islice(contents, len(boxes))), is_stored=True
        )
        for boxes in box_lists
    ]


def read_box(blocks: StoredBlocks, shape: Shape, dtype: np.dtype[Any], box: Box) -> Pixels:
    """Decode the blocks that overlap `box`, in a level of `shape`, and return that box."""
    block_ranges = grid.downscale_box(box, blocks.shape, shape)
    aligned_box = grid.upscale_box(block_ranges, blocks.shape, shape)
    (chunk,) = read_encoded_chunks(blocks, [aligned_box])
    pixels = chunk.decode_pixels(grid.get_box_shape(aligned_box), to_native_dtype(dtype))
    return np.asarray(pixels[grid.to_relative_box(box, grid.get_box_start(aligned_box))])
