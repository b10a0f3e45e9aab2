"""Access Zarr 2 and 3 groups and arrays through tensorstore, in a directory or at a URL."""

import json
import math
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import count, takewhile
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import numpy as np
import tensorstore as ts

from napari_biotensor.core.metadata.coercion import as_text, get_nested
from napari_biotensor.core.metadata.ome_parsing import Metadata, unwrap_ome_attributes
from napari_biotensor.errors import ReadError
from napari_biotensor.formats.feature_files import FILE_NAME as FEATURE_FILE_NAME
from napari_biotensor.formats.model import StoredLevel, Tensor
from napari_biotensor.formats.readers.zarr.array import ArrayFormat, ChunkFiles, read_local_file
from napari_biotensor.formats.readers.zarr.node import ZarrNode
from napari_biotensor.formats.readers.zarr.remote import (
    RemoteZarrFiles,
    make_denial_error,
)
from napari_biotensor.protocol.chunks.plain import MAX_CHUNK_BYTES

# By default tensorstore retries for many minutes, long after the client has timed out.
_RETRY_POLICY = {"max_retries": 2, "initial_delay": "200ms", "max_delay": "1s"}
_CONTEXT = ts.Context({"http_request_retries": _RETRY_POLICY, "s3_request_retries": _RETRY_POLICY})
# A chunk over `MAX_CHUNK_BYTES` is served in several messages. The cache lets it be decoded once.
_CACHING_CONTEXT = ts.Context({"cache_pool": {"total_bytes_limit": 2**30}}, parent=_CONTEXT)


@dataclass(frozen=True)
class ZarrArray:
    """An open array."""

    node: ZarrNode
    level: StoredLevel
    dtype: np.dtype[Any]
    dimension_names: tuple[str, ...]
    # None in a zip file.
    files: ChunkFiles | None = None


class ZarrStore:
    """A read-only Zarr hierarchy at `location`, which is a directory or an HTTP or S3 URL."""

    def __init__(self, location: str) -> None:
        self._directory = None if "://" in location else location
        self._kvstore = ts.KvStore.open(_build_kvstore_spec(location), context=_CONTEXT).result()
        self._remote_files = None if self._directory else RemoteZarrFiles(self._kvstore)
        # The local directories and metadata files that were looked up, including missing ones.
        self.accessed_paths: list[str] = []
        self._visited_directories: set[str] = set()
        # The fields of a plate have thousands of metadata files, of which only a few differ.
        self._parse_json = cache(json.loads)
        # By the id of a result of `_parse_json`, which keeps that alive.
        self._formats_by_document: dict[int, ArrayFormat] = {}

    def read_bytes(self, key: str) -> bytes | None:
        """Return the value of `key`, or None if it does not exist."""
        if self._remote_files:
            return self._remote_files.read_file(key)
        return read_local_file(f"{self._directory}/{key}")

    def read_metadata_file(self, key: str) -> bytes | None:
        """Return `read_bytes(key)`, and record the file in `accessed_paths`."""
        self.accessed_paths += self._to_local_paths(key)
        return self.read_bytes(key)

    def read_node(self, path: str) -> ZarrNode | None:
        """Return the group or array at `path`, or None if it has no metadata file."""
        documents, prefix = {}, f"{path}/".lstrip("/")
        for name in ("zarr.json", ".zarray", ".zattrs", ".zgroup"):
            if content := self.read_bytes(prefix + name):
                documents[name] = self._parse_json(content)
                if name in ("zarr.json", ".zattrs"):
                    break
        header_keys = tuple([prefix + name for name in documents])
        self.accessed_paths += self._to_local_paths(path, *header_keys)
        if not documents:
            return None
        document = documents.get("zarr.json") or documents.get(".zarray") or {}
        attributes = document.get("attributes") or documents.get(".zattrs") or {}
        if not attributes:
            return ZarrNode(path, {}, document, header_keys)
        version = as_text(get_nested(attributes, "ome", "version"))
        # What `create_ome_zarr` could not put in valid OME-Zarr attributes.
        own_attributes = get_nested(attributes, "biotensor", "attributes") or {}
        attributes = unwrap_ome_attributes(attributes) | own_attributes
        return ZarrNode(path, attributes, document, header_keys, version)

    def read_root(self) -> ZarrNode | None:
        """Return the root group or array, or None if there is none."""
        # Early releases of bioformats2raw wrote the store to a subdirectory, next to its OME-XML.
        root = self.read_node("") or self.read_node("data.zarr")
        if root is None and self._remote_files and self._remote_files.denies_missing_keys:
            raise make_denial_error()
        return root

    def list_children(self, node: ZarrNode) -> list[str]:
        """Return the child names of `node`, starting with the numeric ones in numeric order."""
        if self._directory is None:
            # HTTP has no directory listing, but series and fields are numbered from 0.
            candidates = map(str, count())
            return list(takewhile(lambda name: self.read_node(node.join_path(name)), candidates))
        directory = os.path.join(self._directory, node.path)
        # A symbolic link can point to a group that has already been visited.
        if os.path.realpath(directory) in self._visited_directories:
            return []
        self._visited_directories.add(os.path.realpath(directory))
        with os.scandir(directory) as entries:
            names = [
                entry.name for entry in entries if entry.is_dir() and not entry.name.startswith(".")
            ]
        return sort_names(names)

    def open_array(
        self,
        node: ZarrNode,
        factors: tuple[float, ...] | None = None,
        origin: tuple[float, ...] | None = None,
    ) -> ZarrArray:
        """Open the array at `node`. Raise `ValueError` if tensorstore does not support it."""
        document = self._complete_document(node)
        if (array_format := self._formats_by_document.get(id(document))) is None:
            array = self._open_tensorstore(node.path, document, _CONTEXT)
            array_format = ArrayFormat.from_array(array, document)
            self._formats_by_document[id(document)] = array_format
        context = _CACHING_CONTEXT if array_format.chunk_bytes > MAX_CHUNK_BYTES else _CONTEXT
        # The files of a remote store are identified by their keys.
        prefix = f"{node.path}/".lstrip("/")
        if self._directory:
            prefix = self._to_local_paths(node.path)[0] + os.sep
        files = ChunkFiles(
            array_format,
            prefix,
            partial(self._open_tensorstore, node.path, document, context),
            self._remote_files,
            partial(self._check_not_deleted, node),
        )
        level, dtype = files.build_level(factors, origin), array_format.dtype
        return ZarrArray(node, level, dtype, array_format.dimension_names, files)

    def resize_array(self, array: ZarrArray, length: int) -> ZarrArray:
        """Open `array` as if its first axis had `length`."""
        document = array.node.document | {"shape": [length, *array.level.shape[1:]]}
        node = replace(array.node, document=self._parse_json(json.dumps(document)))
        return self.open_array(node, array.level.factors, array.level.origin)

    def build_tensor(
        self,
        field: str,
        dim_labels: tuple[str, ...],
        node: ZarrNode,
        arrays: Sequence[ZarrArray],
        metadata: Metadata,
    ) -> Tensor:
        """Return the tensor that `node` defines, whose levels are `arrays`."""
        nodes = [node, *(array.node for array in arrays)]
        header_keys = tuple(dict.fromkeys(key for entry in nodes for key in entry.header_keys))
        return Tensor(
            field,
            dim_labels,
            arrays[0].dtype,
            tuple(array.level for array in arrays),
            self._to_local_paths(*header_keys),
            self._to_local_paths(*(array.node.path for array in arrays)),
            metadata,
            self._remote_files,
            header_keys,
            feature_file=next(iter(self._to_local_paths(node.join_path(FEATURE_FILE_NAME))), ""),
        )

    def _check_not_deleted(self, node: ZarrNode) -> None:
        """A deleted store reads as fill values. For local files, timestamps detect that."""
        if self.read_node(node.path) is None:
            raise ReadError("The store no longer exists at its URL.")

    def _complete_document(self, node: ZarrNode) -> Metadata:
        """Return `node.document`, with the "dimension_separator" that OME-Zarr 0.2 implies."""
        document = node.document
        is_declared = document.get("zarr_format") == 3 or "dimension_separator" in document
        if not is_declared and len(document["shape"]) > 1 and self._has_nested_chunks(node):
            document = self._parse_json(json.dumps(document | {"dimension_separator": "/"}))
        return document

    def _has_nested_chunks(self, node: ZarrNode) -> bool:
        if self._directory is None:
            ndim = len(node.document["shape"])
            return ndim == 5 and self.read_bytes(node.join_path("0/0/0/0/0")) is not None
        with os.scandir(os.path.join(self._directory, node.path)) as entries:
            return next((entry.is_dir() for entry in entries if entry.name[0].isdigit()), False)

    def _open_tensorstore(
        self, path: str, document: Metadata, context: ts.Context
    ) -> ts.TensorStore:
        driver = "zarr3" if document.get("zarr_format") == 3 else "zarr"
        kvstore = self._kvstore / f"{path}/" if path else self._kvstore
        metadata = {key: value for key, value in document.items() if key != "attributes"}
        # Early releases of bioformats2raw wrote the fill value as a string.
        if metadata.get("fill_value") == "0":
            metadata["fill_value"] = 0
        spec = {"driver": driver, "metadata": metadata}
        return ts.open(
            spec, kvstore=kvstore, read=True, open=True, assume_metadata=True, context=context
        ).result()

    def _to_local_paths(self, *keys: str) -> tuple[str, ...]:
        """Return the file system paths of `keys`, or an empty tuple for a remote store."""
        if self._directory is None:
            return ()
        return tuple([f"{self._directory}/{key}".rstrip("/").replace("/", os.sep) for key in keys])


def sort_names(names: Iterable[str]) -> list[str]:
    """Sort `names`, starting with the numeric ones in numeric order."""
    return sorted(names, key=lambda name: (len(name) if name.isdigit() else math.inf, name))


def _build_kvstore_spec(location: str) -> Metadata:
    if "://" not in location:
        return {"driver": "file", "path": f"{location}/"}
    url = urlsplit(location)
    path = unquote(url.path).strip("/") + "/"
    if url.scheme != "s3":
        query = f"?{url.query}" if url.query else ""
        return {"driver": "http", "base_url": f"{url.scheme}://{url.netloc}/{query}", "path": path}
    options = dict(parse_qsl(url.query))
    # Specify the credentials explicitly, since the default queries every credential provider.
    credentials = (
        {"type": "profile", "profile": options["profile"]}
        if "profile" in options
        else {"type": "anonymous"}
    )
    spec = {
        "driver": "s3",
        "bucket": url.netloc,
        "path": path.lstrip("/"),
        "aws_credentials": credentials,
        "aws_region": options.get("region"),
        "endpoint": options.get("endpoint"),
    }
    return {key: value for key, value in spec.items() if value is not None}
