"""The `Client` class."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from threading import Event
from typing import TYPE_CHECKING, Any, Self

import pyarrow as pa

from napari_biotensor import errors
from napari_biotensor.client.annotations import SavedRois, delete_rois, put_rois, read_rois
from napari_biotensor.client.arrays.lazy_view import LazyView
from napari_biotensor.client.catalog.queries import SourceEntry, TensorEntry, run_query
from napari_biotensor.client.catalog.search import search_catalog
from napari_biotensor.client.catalog.sources import (
    AddedSources,
    add_source,
    remove_source,
    resolve_source,
)
from napari_biotensor.client.chunks.reader import LevelReader
from napari_biotensor.client.formatting import format_upload_status
from napari_biotensor.client.label_features import fetch_features
from napari_biotensor.client.tensor_info import (
    TensorInfo,
    describe_tensor,
    get_level,
    warn_of_filled_planes,
    with_label_pyramid,
)
from napari_biotensor.client.transport.connection import Connection
from napari_biotensor.client.unattached import (
    UnattachedWork,
    delete_work,
    list_unattached_work,
    relink_work,
)
from napari_biotensor.core.metadata.ome_parsing import Channel
from napari_biotensor.protocol import extensions
from napari_biotensor.protocol.array_ids import (
    FIELDS_MARKER,
    LABELS_MARKER,
    SCRATCH_SOURCE_ID,
    get_short_name,
    get_source_id,
    is_label_set_id,
)
from napari_biotensor.protocol.rois import Roi
from napari_biotensor.protocol.upload_names import validate_upload_name
from napari_biotensor.system.pasted_text import expand_path

if TYPE_CHECKING:
    import pandas as pd

    from napari_biotensor.client.arrays.dask_array import TensorArray


class Client:
    """A client of one tensor server, returned by `connect`.

    Threads can share a client. As a context manager, it closes its connection on exit.
    """

    def __init__(self, connection: Connection) -> None:
        self.connection = connection

    @property
    def url(self) -> str:
        """The server's address, such as "grpc://host:8815"."""
        return self.connection.link.server_url

    def __repr__(self) -> str:
        return f"Client({self.url!r})"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection. Arrays that are still in use reconnect when they are read."""
        self.connection.close()

    def health(self) -> dict[str, Any]:
        """Fetch the server's status.

        Returns
        -------
        dict
            The reply to the protocol's `health` action, with keys such as "writable".
        """
        return self.connection.fetch_health()

    def query(self, sql: str) -> pa.Table:
        """Run a SELECT statement on the catalog.

        Parameters
        ----------
        sql : str
            One statement in DuckDB's dialect.

        Returns
        -------
        pyarrow.Table
            At most 100,000 rows.

        Raises
        ------
        InvalidRequestError
            If the server refuses the statement.
        """
        return run_query(self.connection, sql)

    def sources(self, search: str = "", *, wait: bool = True) -> list[SourceEntry]:
        """List the files and stores in the catalog, including those that cannot be read.

        Parameters
        ----------
        search : str, optional
            Words that must all occur in a source's path or in the names of its tensors,
            ignoring case and accents; or a source id.
        wait : bool, default True
            Wait for the server's first scan, so that the list is complete.

        Returns
        -------
        list of SourceEntry
            In natural order.
        """
        return [match.source for match in search_catalog(self.connection, search, wait=wait)]

    def tensors(self, search: str = "", *, wait: bool = True) -> list[TensorEntry]:
        """List the tensors in the catalog.

        Parameters
        ----------
        search : str, optional
            Words that must all occur in a tensor's path or name, ignoring case and accents;
            or a source id or array id.
        wait : bool, default True
            Wait for the server's first scan, so that the list is complete.

        Returns
        -------
        list of TensorEntry
            In the natural order of their sources.
        """
        matches = search_catalog(self.connection, search, wait=wait)
        return [tensor for match in matches for tensor in match.tensors]

    def describe(
        self, array_id: str, *, metadata: bool = False, residency: bool = False
    ) -> TensorInfo:
        """Fetch the current description of a tensor.

        Parameters
        ----------
        array_id : str
            Tensor identifier, as listed by `tensors`.
        metadata : bool, default False
            Include the OME metadata, which can be large.
        residency : bool, default False
            Check whether the files are stored locally on the server.

        Returns
        -------
        TensorInfo

        Raises
        ------
        NotFoundError
            If the server has no tensor `array_id`.
        """
        fields = ["pyramid", "upload_status"]
        if residency:
            fields.append("is_resident")
        if not metadata:
            info = describe_tensor(self.connection, array_id, fields)
            # Other servers can have a pixel size that is only in the metadata.
            if any(info.physical_scale) or self.connection.supports(
                extensions.DESCRIPTOR_CALIBRATION
            ):
                return info
        return describe_tensor(self.connection, array_id, [*fields, "metadata_json"])

    def pyramid(self, array_id: str, *, labels: bool = False) -> list[TensorArray]:
        """Open every resolution level of a tensor, without reading pixels.

        Parameters
        ----------
        array_id : str
            Tensor identifier, as listed by `tensors`.
        labels : bool, default False
            Treat the values as label ids, so that no level is computed by averaging.

        Returns
        -------
        list of TensorArray
            Lazy dask arrays, finest first.

        Raises
        ------
        NotFoundError
            If the server has no tensor `array_id`.
        UploadError
            If the tensor is an upload that is pending or was discarded.
        """
        from napari_biotensor.client.arrays.dask_array import TensorArray

        info = describe_tensor(self.connection, array_id, ["pyramid", "upload_status"])
        check_upload_ready(info)
        warn_of_filled_planes(info)
        if labels:
            info = with_label_pyramid(info)
        return [
            TensorArray(LazyView(LevelReader(self.connection, info, level)))
            for level in info.pyramid
        ]

    def open(self, array_id: str, level: int = 0, *, labels: bool = False) -> TensorArray:
        """Open one resolution level of a tensor, without reading pixels.

        Parameters
        ----------
        array_id : str
            Tensor identifier, as listed by `tensors`.
        level : int, default 0
            Index into the pyramid: 0 is full resolution, and -1 is the coarsest level.
        labels : bool, default False
            Treat the values as label ids, so that no level is computed by averaging.

        Returns
        -------
        TensorArray
            A lazy dask array.

        Raises
        ------
        InvalidRequestError
            If `level` is out of range.
        """
        return get_level(self.pyramid(array_id, labels=labels), level)

    def upload(
        self,
        data: Any,
        name: str,
        *,
        labels_of: str | None = None,
        corner: Sequence[int] | None = None,
        base: str | None = None,
        features: pd.DataFrame | Mapping[str, Any] | None = None,
        colors: Mapping[Any, Sequence[int]] | None = None,
        source: str | None = None,
        dim_labels: Sequence[str] | None = None,
        physical_scale: Sequence[float] | None = None,
        physical_unit: Sequence[str] | str | None = None,
        offset: Sequence[float] | None = None,
        direction: Sequence[Sequence[float]] | None = None,
        orientation: Sequence[str] | None = None,
        channels: Sequence[Channel] = (),
        ttl_seconds: int | None = None,
        resume: bool = False,
        progress: Callable[[int, int], None] | None = None,
        cancel: Event | None = None,
        confirm: Callable[[str], bool] | None = None,
    ) -> TensorInfo:
        """Store an array on the server under a new name.

        Without `labels_of` or `source`, the array goes to the server's scratch space.

        Parameters
        ----------
        data : array-like
            A NumPy, dask or other sliceable array. It is read one chunk at a time.
        name : str
            Name of the new tensor. It must be valid as a file name.
        labels_of : str, optional
            Array id of the image to which `data` is added as a label set.
        corner : sequence of int, optional
            For labels that cover part of the image: the image index of their first pixel, for
            each axis of `data`. The rest of the label set is background, or is that of `base`.
        base : str, optional
            Array id of a label set of the image. The upload becomes a new version of it, in which
            `data` replaces the labels that it covers. The base is not changed.
        features : pandas.DataFrame or dict of arrays, optional
            A row for each label, whose value is in the column "index". A version keeps the rows
            of `base` for all other labels.
        colors : dict, optional
            RGB or RGBA, from 0 to 255, by label. The key None stands for all other labels.
        source : str, optional
            Id of a source, or of one of its tensors, to which `data` is added as a field.
        dim_labels : sequence of str, optional
            A name for each axis of `data`, such as "zyx".
        physical_scale : sequence of float, optional
            Pixel size along each axis of `data`; 0 means unknown. Requires `physical_unit`.
        physical_unit : str or sequence of str, optional
            Unit of `physical_scale` and `offset`, for all axes or for each.
        offset : sequence of float, optional
            Position of the first pixel's centre along each world axis.
        direction : matrix of float, optional
            Column i is the unit vector of axis i of `data` in the world, so that a pixel is at
            ``offset + direction @ (physical_scale * index)``. By default, the identity.
        orientation : sequence of str, optional
            Anatomical direction of each world axis, such as "right-to-left"; "" for none.
        channels : sequence of Channel, optional
            Name and display settings of each channel.
        ttl_seconds : int, optional
            Time after which the server deletes the upload. By default it is kept.
        resume : bool, default False
            Continue a pending upload of this name: send only missing or different chunks.
        progress : callable, optional
            Called as ``progress(completed_chunks, total_chunks)``, from other threads.
        cancel : threading.Event, optional
            When set, the upload stops and is discarded.
        confirm : callable, optional
            Called with a message, before any pixel is sent, if the server would drop the
            calibration or the features, shorten the lifetime, or need all of `base`. Return
            True to continue. By default the message is issued as an `UploadWarning`.

        Returns
        -------
        TensorInfo
            The new tensor.

        Raises
        ------
        InvalidRequestError
            If the arguments are inconsistent with each other or with the image.
        UploadError
            If `name` is taken, or the server is read-only or cannot store the data.
        UploadCancelledError
            If `cancel` was set, or `confirm` returned False.
        """
        from napari_biotensor.client.uploads import input_array, label_content, versions, workflow

        if labels_of and source:
            raise errors.InvalidRequestError(
                f"Pass either labels_of or source, not both; got {labels_of=}, {source=}."
            )
        label_options = {"corner": corner, "base": base, "features": features, "colors": colors}
        for option, value in label_options.items():
            if value is not None and not labels_of:
                raise errors.InvalidRequestError(f"{option} requires labels_of.")
        if ttl_seconds is not None and not 0 < ttl_seconds < 2**32:
            raise errors.InvalidRequestError(
                f"ttl_seconds must be positive, or None to keep the upload; got {ttl_seconds}."
            )
        validate_upload_name(name, is_label_set=bool(labels_of))
        if labels_of:
            image = self.describe(labels_of, metadata=bool(base))
            if is_label_set_id(image.array_id):
                raise errors.InvalidRequestError(
                    f"{labels_of=} is a label set; expected the id of an image."
                )
            array_id = image.array_id + LABELS_MARKER + name
            array = input_array.prepare_label_set(data, dim_labels, image, corner)
        else:
            array_id = get_source_id(source or SCRATCH_SOURCE_ID) + FIELDS_MARKER + name
            array = input_array.prepare_field(data, dim_labels)
        transform = input_array.prepare_transform(
            array, physical_scale, physical_unit, offset, direction, orientation
        )
        request = workflow.UploadRequest(array_id, array, transform, tuple(channels), ttl_seconds)
        version = None
        if base is not None:
            base_info = self.describe(base, metadata=True)
            check_upload_ready(base_info)
            patch = versions.to_patch(array, base_info.dtype)
            version = versions.LabelVersion(self.connection, base_info, image, [patch])
        return workflow.run_upload(
            self.connection,
            label_content.add_label_content(self.connection, request, version, features, colors),
            resume=resume,
            progress=progress,
            cancel=cancel,
            confirm=confirm or workflow.warn_and_accept,
        )

    def features(self, array_id: str) -> pd.DataFrame:
        """Fetch the feature table of a label set.

        Parameters
        ----------
        array_id : str
            Identifier of the label set.

        Returns
        -------
        pandas.DataFrame
            A row for each label, whose value is in the column "index". It is empty if the set
            has no features.
        """
        table = fetch_features(self.connection, self.describe(array_id, metadata=True))
        return (pa.table({}) if table is None else table).to_pandas()

    def discard(self, array_id: str, reason: str = "") -> None:
        """Delete a pending or finished upload, with its annotations.

        Parameters
        ----------
        array_id : str
            Identifier of the upload.
        reason : str, optional
            Shown to clients that try to open it.

        Raises
        ------
        NotFoundError
            If `array_id` is not an upload. Served files are never deleted.
        """
        from napari_biotensor.client.uploads.workflow import set_upload_state

        if set_upload_state(self.connection, array_id, "DISCARDED", reason) is None:
            raise errors.NotFoundError(f"{array_id=} is not an upload, so it cannot be discarded.")

    def rois(self, array_id: str, set_name: str = "") -> list[Roi]:
        """Fetch a tensor's annotations.

        Parameters
        ----------
        array_id : str
            Identifier of the annotated tensor.
        set_name : str, optional
            The set to fetch. By default, all but the read-only sets in the image's file, which
            are "@ome" and "@imagej".

        Returns
        -------
        list of Roi
            In order of creation.
        """
        return read_rois(self.connection, array_id, set_name)

    def put_rois(self, array_id: str, rois: Iterable[Roi]) -> SavedRois:
        """Add annotations, or replace those that were read with `rois`.

        Parameters
        ----------
        array_id : str
            Identifier of the annotated tensor.
        rois : iterable of Roi
            An annotation replaces the stored one with its `roi_id`, unless that has changed
            since revision `rev`.

        Returns
        -------
        SavedRois

        Raises
        ------
        InvalidRequestError
            If any geometry is invalid, or a `plane` is outside the tensor. Nothing is stored.
        """
        return put_rois(self.connection, array_id, rois)

    def delete_rois(self, array_id: str, roi_ids: Sequence[str]) -> tuple[str, ...]:
        """Delete annotations.

        Parameters
        ----------
        array_id : str
            Identifier of the annotated tensor.
        roi_ids : sequence of str
            Ids of the annotations to delete.

        Returns
        -------
        tuple of str
            The ids that existed.
        """
        return delete_rois(self.connection, array_id, roi_ids)

    def list_unattached_work(self) -> list[UnattachedWork]:
        """List the uploads and annotations whose image is gone, or was replaced by another.

        Returns
        -------
        list of UnattachedWork
            One for each such image.
        """
        return list_unattached_work(self.connection)

    def relink_work(self, image_id: str, target_id: str) -> None:
        """Attach unattached work to an image. Its uploads get ids under that image.

        Parameters
        ----------
        image_id : str
            The `image_id` of an entry of `list_unattached_work`.
        target_id : str
            Array id of the image that the work belongs to.

        Raises
        ------
        InvalidRequestError
            If a label set does not have the image's shape.
        UploadError
            If the image already has an upload of the same name, or the server is read-only.
        """
        relink_work(self.connection, image_id, target_id)

    def delete_work(self, image_id: str) -> None:
        """Permanently delete the uploads and annotations of an unattached image.

        Parameters
        ----------
        image_id : str
            The `image_id` of an entry of `list_unattached_work`.

        Raises
        ------
        NotFoundError
            If `image_id` has no unattached work.
        """
        delete_work(self.connection, image_id)

    def add_source(
        self, path: str | os.PathLike[str], progress: Callable[[int, str], None] | None = None
    ) -> AddedSources:
        """Make the server scan and serve a path.

        Parameters
        ----------
        path : str or path-like
            A file or directory on the server's machine.
        progress : callable, optional
            Called as ``progress(added_count, current_path)``. Raising cancels the scan.

        Returns
        -------
        AddedSources
        """
        path = os.fspath(path)
        if self.connection.is_local and "://" not in path:
            path = os.path.abspath(expand_path(path))
        return add_source(self.connection, path, progress)

    def remove_source(self, url: str) -> tuple[str, ...]:
        """Stop serving a path that `add_source` added. Its files are not modified.

        Parameters
        ----------
        url : str
            The path's ``dnd://`` URL in the catalog.

        Returns
        -------
        tuple of str
            Ids of the removed sources.
        """
        return remove_source(self.connection, url)

    def resolve(
        self, source_id: str, progress: Callable[[float, int], None] | None = None
    ) -> SourceEntry:
        """Make the server download a cloud placeholder, or retry a source that failed.

        Parameters
        ----------
        source_id : str
            Source identifier, as listed by `sources`.
        progress : callable, optional
            Called as ``progress(elapsed_seconds, total_bytes)``. Raising ends the wait, but not
            the download.

        Returns
        -------
        SourceEntry
            The source, with its tensors.
        """
        return resolve_source(self.connection, source_id, progress)


def check_upload_ready(info: TensorInfo) -> None:
    """Raise `UploadError` for an upload that is not READY, even if its chunks are cached."""
    status = info.upload_status
    if status and status.state != "READY":
        raise errors.UploadError(
            f"{get_short_name(info.array_id)!r} cannot be opened: "
            f"its upload is {format_upload_status(status)}.",
            status.state.lower(),
        )
