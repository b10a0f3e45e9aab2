"""The `--json` output. Scripts depend on these keys."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from napari_biotensor.client.catalog.queries import TensorEntry
    from napari_biotensor.client.tensor_info import TensorInfo, UploadStatus
    from napari_biotensor.client.unattached import UnattachedWork
    from napari_biotensor.core.pyramid import Level


def serialize_entry(entry: TensorEntry, link: str) -> dict[str, Any]:
    """Return one item of the output of `ls --json`."""
    return {
        "array_id": entry.array_id,
        "name": entry.name,
        "source_url": entry.source_url,
        "dim_labels": entry.dim_labels,
        "shape": entry.shape,
        "dtype": str(entry.dtype),
        "link": link,
    }


def serialize_info(info: TensorInfo) -> dict[str, Any]:
    """Return the output of `info --json`."""
    return {
        "array_id": info.array_id,
        "link": info.link,
        "dim_labels": info.dim_labels,
        "shape": info.shape,
        "dtype": str(info.dtype),
        "chunk_shape": info.chunk_shape,
        "pyramid": [_serialize_level(level) for level in info.pyramid],
        "physical_scale": info.physical_scale,
        "physical_unit": info.physical_unit,
        "content_version": info.content_version.hex() if info.content_version else None,
        "upload_status": info.upload_status and _serialize_upload_status(info.upload_status),
        "is_resident": info.is_resident,
        "ttl_seconds": info.ttl_seconds,
        "metadata": info.metadata,
        "source_name": info.source_name,
        "has_siblings": info.has_siblings,
    }


def serialize_work(work: UnattachedWork) -> dict[str, Any]:
    """Return one item of the output of `unattached --json`."""
    return {
        "image_id": work.image_id,
        "source_url": work.source_url,
        "status": work.status,
        "upload_ids": work.upload_ids,
        "annotation_count": work.annotation_count,
        "candidates": work.candidates,
    }


def _serialize_level(level: Level) -> dict[str, Any]:
    return {
        "factors": level.factors,
        "method": level.method,
        "shape": level.shape,
        "native": level.native,
        "chunk_shape": level.chunk_shape,
    }


def _serialize_upload_status(status: UploadStatus) -> dict[str, Any]:
    return {
        "state": status.state,
        "expected_chunks": status.expected_chunks,
        "uploaded_chunks": status.uploaded_chunks,
        "reason": status.reason,
    }
