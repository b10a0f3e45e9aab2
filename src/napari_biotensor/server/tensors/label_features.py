"""The feature table of a served label set, from its feature file or its OME-Zarr `properties`."""

from functools import lru_cache

import pyarrow as pa

from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.formats.error_translation import translate_read_errors
from napari_biotensor.formats.feature_files import count_feature_rows, read_feature_file
from napari_biotensor.protocol import label_features
from napari_biotensor.server.tensors.served_tensor import ServedTensor


def describe_features(served: ServedTensor) -> tuple[int, Metadata]:
    """Return the number of rows that are not in the metadata, and the metadata to send."""
    metadata = served.metadata
    row_count = len(label_features.list_properties(metadata))
    if row_count > label_features.MAX_INLINE_ROWS:
        image_label = {k: v for k, v in metadata["image-label"].items() if k != "properties"}
        return row_count, metadata | {"image-label": image_label}
    if row_count or not (path := find_feature_file(served)):
        return 0, metadata
    try:
        return count_feature_rows(path), metadata
    except (OSError, pa.ArrowException):  # The pixels still open, and reading the table fails.
        return label_features.MAX_INLINE_ROWS + 1, metadata


def read_features(served: ServedTensor) -> pa.Table | None:
    if path := find_feature_file(served):
        with translate_read_errors("The feature table"):
            return label_features.validate_features(read_feature_file(path))
    return _convert_properties(served)


def find_feature_file(served: ServedTensor) -> str | None:
    """Return the path of the feature file, or None if the features are not in one."""
    path = served.tensor.feature_file
    if not label_features.has_feature_file(path, served.metadata):
        return None
    served.check_paths([path])
    return path


@lru_cache(2)
def _convert_properties(served: ServedTensor) -> pa.Table | None:
    return label_features.from_properties(served.metadata)
