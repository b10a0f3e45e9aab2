"""Upload an image file to a server."""

import os
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from napari_biotensor.client.api import Client
from napari_biotensor.client.formatting import strip_suffixes
from napari_biotensor.client.tensor_info import TensorInfo
from napari_biotensor.client.uploads.input_array import to_upload_options
from napari_biotensor.core.frames import wait_for_writer
from napari_biotensor.core.grid import Box, Pixels
from napari_biotensor.core.metadata.label_colors import parse_label_colors
from napari_biotensor.core.metadata.ome_parsing import Metadata, parse_channels
from napari_biotensor.core.metadata.transform_parsing import parse_transform
from napari_biotensor.errors import (
    AbsentPlaneWarning,
    InvalidRequestError,
    NotFoundError,
    ReadError,
)
from napari_biotensor.formats import registry
from napari_biotensor.formats.error_translation import translate_read_errors
from napari_biotensor.formats.feature_files import read_feature_file
from napari_biotensor.formats.model import Tensor
from napari_biotensor.protocol.array_ids import FIELDS_MARKER, LABELS_MARKER
from napari_biotensor.protocol.label_features import from_properties, has_feature_file
from napari_biotensor.system.pasted_text import expand_path


@dataclass(frozen=True)
class _FileArray:
    """An array-like view of a file's level 0, which reads pixels on demand."""

    path: str
    tensor: Tensor

    def __getattr__(self, name: str) -> Any:
        return getattr(self.tensor, name)

    @property
    def ndim(self) -> int:
        return len(self.tensor.shape)

    def __getitem__(self, box: Box) -> Pixels:
        with translate_read_errors(self.path):
            return self.tensor.levels[0].read_box(box)


def upload_file(
    client: Client,
    file: str | os.PathLike[str],
    target: str,
    *,
    name: str = "",
    as_labels: bool = False,
    image: str | None = None,
    dim_labels: Sequence[str] = (),
    **options: Any,
) -> TensorInfo:
    """Upload one image of `file`, with its calibration and channels.

    `target` is "" for the scratch space, the id of an existing tensor or source, or the array id
    of the new tensor. `image` is the field to upload, if the file has several. `options` are
    passed to `Client.upload`.
    """
    path = os.path.abspath(expand_path(file))
    tensor, metadata = _open_image(path, image)
    _check_frames_written(path, tensor)
    absent_mask = tensor.levels[0].absent_planes
    if tensor.fills_absent_planes and absent_mask is not None and absent_mask.any():
        message = "The upload has zeros for the tiles that were never acquired."
        warnings.warn(message, AbsentPlaneWarning, stacklevel=2)
    for marker in (LABELS_MARKER, FIELDS_MARKER):
        if marker in target and not (name or as_labels):
            target, _, name = target.rpartition(marker)
            as_labels = marker == LABELS_MARKER
    if as_labels and not target:
        raise InvalidRequestError("--labels requires a link to an image; got a link to a server.")
    transform = parse_transform(metadata, tensor.dim_labels, tensor.field)
    if as_labels:
        if has_feature_file(tensor.feature_file, metadata):
            with translate_read_errors(tensor.feature_file):
                table = read_feature_file(tensor.feature_file).replace_schema_metadata()
        else:
            table = from_properties(metadata)
        options |= {
            "labels_of": target,
            "features": table,
            "colors": parse_label_colors(metadata),
        }
    else:
        options |= {
            "source": target or None,
            "channels": parse_channels(metadata, tensor.field),
        }
        if transform.is_calibrated or transform.direction or transform.offset.any():
            options |= to_upload_options(transform)
    name = name or strip_suffixes(os.path.basename(path))
    return client.upload(
        _FileArray(path, tensor), name, dim_labels=dim_labels or tensor.dim_labels, **options
    )


def _check_frames_written(path: str, tensor: Tensor) -> None:
    def get_write_timeout() -> float:
        if not tensor.frames or (count := tensor.frames.count_frames()[0]) == tensor.shape[0]:
            return 0.0
        return tensor.frames.get_write_deadline(count) - time.time()

    if not wait_for_writer(get_write_timeout):
        raise ReadError(
            f"{os.path.basename(path)} is still being written: upload it when it is complete.",
            "incomplete_frame",
        )


def _open_image(path: str, field: str | None) -> tuple[Tensor, Metadata]:
    """Return the tensor `field` and its metadata. If `field` is None, return the only image."""
    if not os.path.exists(path):
        raise NotFoundError(f"The path {path} does not exist.")
    file_name = os.path.basename(path)
    file_format = registry.detect_format(path)
    if file_format is None:
        raise InvalidRequestError(f"{file_name} is not in a supported format.")
    dataset = registry.open_dataset(file_format, path)
    if field is None:
        matches = [tensor for tensor in dataset.tensors if "@labels/" not in tensor.field]
    else:
        matches = [tensor for tensor in dataset.tensors if tensor.field == field]
    if len(matches) != 1:
        fields = ", ".join(repr(tensor.field) for tensor in dataset.tensors[:10])
        actual = "no value" if field is None else repr(field)
        raise InvalidRequestError(
            f"--image must select one image of {file_name} ({fields}); got {actual}."
        )
    return matches[0], dataset.metadata | matches[0].metadata
