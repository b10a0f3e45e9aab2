"""An image whose pixels are in arrays of any kind, such as those of napari layers."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_biotensor.core import grid
from napari_biotensor.core.grid import Box, Pixels, Shape
from napari_biotensor.core.metadata.ome_parsing import Channel, Metadata
from napari_biotensor.core.transform import Transform


@dataclass(frozen=True)
class ArrayImage:
    """Arrays of one shape, which are stacked along `channel_axis` if there are several."""

    name: str
    arrays: tuple[Any, ...]
    channel_axis: int | None
    transform: Transform
    channels: tuple[Channel, ...] = ()
    # The OME-Zarr `image-label` attribute of a label set; None for an image.
    image_label: Metadata | None = None
    # The Arrow table of a label set's features, if it has any.
    features: Any = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.result_type(*(array.dtype for array in self.arrays)).newbyteorder("=")

    @property
    def shape(self) -> Shape:
        return self._insert_channel_axis(self.arrays[0].shape, len(self.arrays))

    @property
    def chunk_shape(self) -> Shape:
        """The chunks of a dask or Zarr array; a single pixel for other arrays."""
        array = self.arrays[0]
        chunks = getattr(array, "chunksize", None) or getattr(array, "chunks", None)
        return self._insert_channel_axis(
            chunks if isinstance(chunks, tuple) else (1,) * array.ndim, 1
        )

    def read_box(self, box: Box) -> Pixels:
        if (axis := self.channel_axis) is None:
            return np.asarray(self.arrays[0][box], self.dtype)
        pixels = np.empty(grid.get_box_shape(box), self.dtype)
        for target, array in zip(np.moveaxis(pixels, axis, 0), self.arrays[box[axis]], strict=True):
            target[...] = np.asarray(array[box[:axis] + box[axis + 1 :]])
        return pixels

    def _insert_channel_axis(self, sizes: Shape, channel_size: int) -> Shape:
        sizes, axis = tuple(map(int, sizes)), self.channel_axis
        return sizes if axis is None else (*sizes[:axis], channel_size, *sizes[axis:])
