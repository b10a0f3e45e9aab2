"""An upload as a served tensor."""

from pathlib import Path
from typing import Any

import numpy as np

from napari_biotensor.core.grid import Box, Pixels
from napari_biotensor.formats import registry
from napari_biotensor.formats.model import ImageSpec, StoredLevel, Tensor
from napari_biotensor.protocol.array_ids import is_label_set_id
from napari_biotensor.server.storage.label_versions import UploadVersion
from napari_biotensor.server.tensors.content_version import make_stale_error
from napari_biotensor.server.tensors.served_tensor import ServedTensor, add_label_source


def build_layout(spec: ImageSpec) -> dict[str, Any]:
    """Return the `UploadRecord.layout` of a new upload."""
    return {
        "dim_labels": spec.dim_labels,
        "shape": spec.shape,
        "dtype": spec.dtype.str,
        "chunk_shape": spec.chunk_shape,
        "physical_scale": [axis.scale for axis in spec.transform.axes],
        "physical_unit": [axis.unit for axis in spec.transform.axes],
        "format": 2,
    }


def is_from_version_1(layout: dict[str, Any]) -> bool:
    return "format" not in layout


def open_upload_tensor(
    array_id: str, token: str, layout: dict[str, Any], store_path: Path | None
) -> ServedTensor:
    """Open the store of an upload. `store_path` is None for a discarded one."""
    if store_path is None:
        tensor = _make_discarded_tensor(layout)
    else:
        tensor = registry.open_dataset(registry.ZARR, str(store_path)).tensors[0]
    metadata = tensor.metadata
    return ServedTensor(
        array_id,
        "ome-zarr",
        tensor,
        add_label_source(metadata, array_id) if is_label_set_id(array_id) else metadata,
        UploadVersion(token, tensor.header_files, store_path, layout.get("origin")),
        fixed_chunk_shape=tuple(layout["chunk_shape"]),
        fixed_calibration=tuple(
            zip(layout["physical_scale"], layout["physical_unit"], strict=True)
        ),
        is_from_version_1=is_from_version_1(layout),
        origin_token=layout.get("origin", token),
    )


def _make_discarded_tensor(layout: dict[str, Any]) -> Tensor:
    """Return a tensor with `layout` that can be described, but raises when it is read."""

    def read_box(box: Box) -> Pixels:
        raise make_stale_error()

    level = StoredLevel(tuple(layout["shape"]), tuple(layout["chunk_shape"]), read_box)
    return Tensor("", tuple(layout["dim_labels"]), np.dtype(layout["dtype"]), (level,), ())
