"""Export a tensor from a server to an OME-Zarr or OME-TIFF file, with its calibration."""

import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Unpack

from napari_biotensor.client.api import Client, check_upload_ready
from napari_biotensor.client.arrays.region import (
    ProgressCallback,
    TensorRegion,
    get_chunk_shape,
    iter_blocks,
    select_region,
)
from napari_biotensor.client.connecting import ConnectionOptions, create_client
from napari_biotensor.client.label_features import fetch_features
from napari_biotensor.client.scheduling.requests import Priority
from napari_biotensor.client.tensor_info import TensorInfo, get_level
from napari_biotensor.client.transforms import find_image_info
from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.core import axes, grid
from napari_biotensor.core.grid import Box
from napari_biotensor.core.metadata.ome_parsing import Metadata, parse_channels
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.formats.model import ImageSpec
from napari_biotensor.opening import resolve_tensor_link
from napari_biotensor.protocol.array_ids import get_field
from napari_biotensor.system.pasted_text import expand_path, strip_quotes
from napari_biotensor.transfer.output_files import (
    check_output_path,
    find_limitation,
    is_tiff_path,
    stage_output,
    warn_of_limitation,
)

# One comma-separated item of a region string, such as "z=10", "y=0:512" or ":100".
_REGION_ITEM_PATTERN = re.compile(
    r"(?:(?P<axis>[^=]+)=)?(?P<start>-?\d+)?(?P<colon>:(?P<stop>-?\d+)?)?"
)
_SEPARATOR_PATTERN = re.compile(r"\s*([=:,])\s*")


def export(
    link: str | os.PathLike[str],
    path: str | os.PathLike[str],
    *,
    level: int = 0,
    region: Sequence[slice] | str | None = None,
    image: str | int | None = None,
    token: str | None = None,
    progress: ProgressCallback | None = None,
    **options: Unpack[ConnectionOptions],
) -> Path:
    """Save a tensor, or a region of one level, to a new file with its calibration.

    Parameters
    ----------
    link : str or path-like
        A link to the tensor, a path or a store's address, as for `open`.
    path : str or path-like
        The output, ending in ``.ome.zarr`` or ``.ome.tif``. It is never overwritten.
    level : int, default 0
        Index into the pyramid: 0 is full resolution, and -1 is the coarsest level.
    region : sequence of slice or str, optional
        In full-resolution pixels: slices for the last axes, or text such as
        "z=10,y=0:512,x=0:512". By default, the entire tensor.
    image : str or int, optional
        The name or index of the image, if the file has several.
    token : str, optional
        The server's token, as for `connect`.
    progress : callable, optional
        Called as ``progress(done, total)`` with byte counts. Raising cancels the export.
    **options
        `timeout`, `tls_ca`, `tls_fingerprint` and `allow_plaintext`; see `ConnectionOptions`.

    Returns
    -------
    pathlib.Path
        The output path.

    Raises
    ------
    InvalidRequestError
        If `path` exists or has another suffix, or `region` or `level` is invalid.

    Warns
    -----
    ExportWarning
        Before writing, if other programs will not read the axes, dtype or orientation.
    """
    parsed_link = resolve_tensor_link(link, image)
    client = create_client(parsed_link, token, **options)
    info = client.describe(parsed_link.array_id, metadata=True)
    return export_tensor(client, info, path, level, region, progress)


def export_tensor(
    client: Client,
    info: TensorInfo,
    path: str | os.PathLike[str],
    level: int = 0,
    region: Sequence[slice] | str | None = None,
    progress: ProgressCallback | None = None,
    report_limitation: Callable[[str], object] = warn_of_limitation,
) -> Path:
    """Implement `export` for an existing `client`. `info` must include the metadata.

    `report_limitation` is told what the file cannot hold before it is written, and may raise.
    """
    path = Path(expand_path(path))
    check_output_path(path)
    check_upload_ready(info)
    tensor_region = select_region(
        client.connection,
        info,
        get_level(info.pyramid, level),
        _parse_region(region, info),
        find_image_info(client.connection, info),
    )
    spec = build_image_spec(client.connection, tensor_region, path.name.partition(".")[0])
    has_gaps = info.absent_planes and info.absent_planes.are_filled
    gap_limitations = ["zeros for the tiles that were never acquired"] if has_gaps else []
    if limitation := find_limitation(path, spec, gap_limitations):
        report_limitation(limitation)
    with stage_output(path) as temporary_path:
        write_region = _write_tiff if is_tiff_path(path) else _write_zarr
        write_region(temporary_path, spec, tensor_region, progress)
    return path


def build_image_spec(connection: Connection, region: TensorRegion, name: str) -> ImageSpec:
    """Return the description of `region` that the file writers need."""
    info, shape = region.info, region.view.shape
    channels = () if info.is_label_set else parse_channels(info.metadata, get_field(info.array_id))
    if (channel_axis := axes.find_axis("c", info.dim_labels)) is not None:
        channels = channels[region.box[channel_axis]]
    return ImageSpec(
        name,
        info.dim_labels,
        shape,
        info.dtype,
        grid.clip_chunk_shape(get_chunk_shape(region.view), shape),
        region.transform,
        channels,
        _build_image_label(info.metadata) if info.is_label_set else None,
        fetch_features(connection, info),
    )


def _build_image_label(metadata: Metadata) -> Metadata:
    image_label = metadata.get("image-label")
    if not isinstance(image_label, dict):
        return {}
    # "source" is an array id, which has no meaning in a file. "properties" are the features.
    return {key: value for key, value in image_label.items() if key not in ("source", "properties")}


def _write_zarr(
    path: Path, spec: ImageSpec, region: TensorRegion, progress: ProgressCallback | None
) -> None:
    from napari_biotensor.formats.writers.ome_zarr import LevelWriter, create_ome_zarr

    create_ome_zarr(path, spec)
    writer = LevelWriter(path, region.info.dim_labels)
    for box, pixels in iter_blocks(region.view, progress, Priority.BULK):
        writer[box] = pixels


def _write_tiff(
    path: Path, spec: ImageSpec, region: TensorRegion, progress: ProgressCallback | None
) -> None:
    from napari_biotensor.formats.writers.ome_tiff import write_ome_tiff

    write_ome_tiff(
        path, spec, lambda _, boxes: iter_blocks(region.view, progress, Priority.BULK, boxes)
    )


def _parse_region(region: Sequence[slice] | str | None, info: TensorInfo) -> Box | None:
    """Convert `region` to slices. In a string, unnamed items are aligned with the last axes."""
    if region is None:
        return None
    if not isinstance(region, str):
        return tuple(region)
    # A space that does not adjoin a separator is kept, so that "0 4" is refused and not read as 4.
    items = _SEPARATOR_PATTERN.sub(r"\1", strip_quotes(region).strip("[] ")).split(",")
    labels = [axes.normalize_label(label).lower() for label in info.dim_labels]
    spans: dict[int, slice] = {}
    for default_axis, item in enumerate(items, len(labels) - len(items)):
        match = _REGION_ITEM_PATTERN.fullmatch(item)
        label = axes.normalize_label(match["axis"]).lower() if match and match["axis"] else None
        axis = labels.index(label) if label in labels else -1 if label else default_axis
        has_span = match and (match["start"] or match["colon"])
        if not (match and has_span) or min(axis, default_axis) < 0 or axis in spans:
            raise InvalidRequestError(
                f"region has the invalid item {item!r}; expected items such as z=10 or y=0:512, "
                f"at most one for each of the axes {', '.join(info.dim_labels)}."
            )
        start = int(match["start"]) if match["start"] else None
        stop = int(match["stop"]) if match["stop"] else None
        if start is not None and not match["colon"]:
            stop = None if start == -1 else start + 1
        spans[axis] = slice(start, stop)
    return tuple(spans.get(axis, slice(None)) for axis in range(len(labels)))
