"""`open`, and the resolution of the link, path or URL that it and other functions take."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Unpack

from napari_biotensor.client.connecting import ConnectionOptions, create_client
from napari_biotensor.errors import InvalidRequestError
from napari_biotensor.local_server import get_local_server
from napari_biotensor.protocol.links import Link, parse_tensor_link
from napari_biotensor.protocol.locations import is_file_location

if TYPE_CHECKING:
    from napari_biotensor.client.arrays.dask_array import TensorArray


def open(
    link: str | os.PathLike[str],
    level: int = 0,
    *,
    image: str | int | None = None,
    token: str | None = None,
    labels: bool = False,
    **options: Unpack[ConnectionOptions],
) -> TensorArray:
    """Open one resolution level of an image, without reading pixels.

    Parameters
    ----------
    link : str or path-like
        A link such as ``grpc://host:8815/array_id``, the path of an image, or the ``http(s)://``
        or ``s3://`` address of an OME-Zarr store. The last two start the bundled server.
    level : int, default 0
        Index into the pyramid: 0 is full resolution, and -1 is the coarsest level.
    image : str or int, optional
        The name or index of the image, if the file has several.
    token : str, optional
        The server's token, as for `connect`.
    labels : bool, default False
        Treat the values as label ids, so that no level is computed by averaging.
    **options
        `timeout`, `tls_ca`, `tls_fingerprint` and `allow_plaintext`; see `ConnectionOptions`.

    Returns
    -------
    TensorArray
        A lazy dask array.
    """
    parsed_link = resolve_tensor_link(link, image)
    client = create_client(parsed_link, token, **options)
    return client.open(parsed_link.array_id, level, labels=labels)


def resolve_tensor_link(location: str | os.PathLike[str], image: str | int | None = None) -> Link:
    """Return the current link of the tensor at `location`: a link, a path or a store's URL."""
    text = os.fspath(location)
    # A link to a tensor has a slash, so other text is the name of a file.
    is_file_name = bool(text.strip()) and not {"/", ":"} & set(text)
    if isinstance(location, os.PathLike) or is_file_name or is_file_location(text):
        return get_local_server().find_image_link(text, image)
    if image is not None:
        raise InvalidRequestError(f"image={image!r} applies to a file; a link names its image.")
    return get_local_server().renew_link(parse_tensor_link(text))
