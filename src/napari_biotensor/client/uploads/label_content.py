"""The base, the features and the colors of an uploaded label set."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from napari_biotensor.client.label_features import fetch_features, merge_features
from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.client.uploads.versions import LabelVersion
from napari_biotensor.client.uploads.workflow import UploadRequest
from napari_biotensor.core.metadata.label_colors import build_image_label, parse_label_colors
from napari_biotensor.protocol import extensions
from napari_biotensor.protocol.label_features import to_feature_table


def add_label_content(
    connection: Connection,
    request: UploadRequest,
    version: LabelVersion | None,
    features: Any = None,
    colors: Mapping[Any, Sequence[int]] | None = None,
) -> UploadRequest:
    """Return `request` with `features` and `colors`. A version has those of its base under them."""
    table, text_columns = (None, []) if features is None else to_feature_table(features)
    if version:
        request = replace(request, array=version.to_upload_array(), version=version)
        colors = parse_label_colors(version.base.metadata) | dict(colors or {})
        can_inherit = connection.supports(extensions.LABEL_VERSIONS)
        is_needed = table is not None or not can_inherit
        if is_needed and (base_table := fetch_features(connection, version.base)) is not None:
            table = base_table if table is None else merge_features(base_table, table)
            table = None if table is base_table and can_inherit else table
    image_label = build_image_label(colors or {})
    return replace(request, image_label=image_label, features=table, text_columns=text_columns)
