"""The metadata of one group or array of a Zarr store."""

from dataclasses import dataclass

from napari_biotensor.core.metadata.ome_parsing import Metadata
from napari_biotensor.errors import ReadError


@dataclass(frozen=True)
class ZarrNode:
    """The metadata of a group or an array."""

    # Relative to the root of the store.
    path: str
    # The user attributes, without the "ome" wrapper of OME-Zarr 0.5.
    attributes: Metadata
    # The content of zarr.json or .zarray.
    document: Metadata
    # The keys of its metadata files.
    header_keys: tuple[str, ...]
    # The version under the key "ome", from OME-Zarr 0.5.
    ome_version: str = ""

    @property
    def is_array(self) -> bool:
        return "shape" in self.document

    def join_path(self, name: str) -> str:
        """Return the store path of `name` under this node. Raise `ReadError` if it has ".."."""
        components = [part for part in name.replace("\\", "/").split("/") if part not in ("", ".")]
        if ".." in components:
            raise ReadError(f"The path {name!r} in the metadata points outside the store.")
        return "/".join([self.path, *components]).strip("/")
